"""Explains a pasted journal, a component's log, or an error from kubectl."""

import posixpath
import re
from dataclasses import astuple, dataclass

from ansible_collections.kuberemedy.k8s.plugins.module_utils.host import logs

from kuberemedy.core.findings import Finding
from kuberemedy.core.snapshot import Document
from kuberemedy.inputs import pastes
from kuberemedy.kube import manifests
from kuberemedy.kube.staticpod.logs import unwrapped

_FIX = "`kuberemedy fix -i INVENTORY` checks the node, and repairs this where it can."
_MARGIN = r"^[^\w\n]{0,20}"
_IS_A_LOG = re.compile(
    r"\b(?:kubelet|containerd)(?:\[\d+\]: |\.service(?:: | - ))"
    r"|\b[IWEF]\d{4} [\d:.]+ +\d+ (?:kubelet\w*|run|server"
    r"|leaderelection|authentication|instance|reflector|options|pod_workers|log)\.go:"
    rf'|{_MARGIN}Error: (?:unknown flag: --|invalid argument ".{{0,200}}" for "--|"kube-)',
    re.MULTILINE,
)
_IS_KUBECTLS = re.compile(
    _MARGIN + r"(?:The connection to the server \S+ was refused|Unable to connect to the server: "
    r"|error: You must be logged in to the server)",
    re.MULTILINE,
)
_IS_UP = re.compile(r"(?:k3s|rke2) is up and running.*")
# A fault that is not fatal counts only if the log still shows it at its end.
_RECENT_LINES = 25


@dataclass(frozen=True)
class _Sign:
    pattern: str
    # These three may hold \1, for the pattern's first group.
    subject: str
    summary: str
    remedy: str


# The first that matches wins, so a cause stands before what follows from it.
_SIGNS = (
    _Sign(
        r"Failed (?:at step EXEC spawning|to locate executable) (/[^\s:]+)",
        r"\1",
        r"systemd cannot run \1, so the service does not start",
        "Correct ExecStart in the unit or its drop-in. Then run `systemctl daemon-reload`.",
    ),
    _Sign(
        r"invalid kernel flag: ([\w/]+)",
        r"\1",
        r"The sysctl \1 is not what the kubelet requires under protectKernelDefaults, so it exits",
        "Set each sysctl that the line names, also in /etc/sysctl.d.",
    ),
    _Sign(
        r"unknown flag: (--?[\w-]+)",
        r"\1",
        r"The program does not know the flag \1, so it exits",
        r"Correct or remove \1: in kubeadm-flags.env or a drop-in for the kubelet, and otherwise in"
        " the manifest.",
    ),
    _Sign(
        r"unrecognized feature gate: (\w+)",
        r"\1",
        r"The program does not know the feature gate \1, so it exits",
        r"Correct or remove \1.",
    ),
    _Sign(
        r'admission-plugins plugin \\?"(\w+)\\?" is unknown',
        r"\1",
        r"The API server does not know the admission plugin \1, so it exits",
        r"Correct \1 in its manifest. If the plugin was removed, first set up what replaces it.",
    ),
    _Sign(
        r"no space left on device",
        "disk",
        "A disk of the node is full, so nothing can be written to it",
        "Free some space. `df -h` and `df -i` show which disk it is.",
    ),
    _Sign(
        r"(?i)running with swap on is not supported",
        "swap",
        "The node has swap on, so the kubelet exits",
        "Run `swapoff -a`, and comment out the swap line in /etc/fstab.",
    ),
    _Sign(
        r"configured to not run on a host using cgroup v1",
        "failCgroupV1",
        "The node uses cgroup v1, which this kubelet refuses, so it exits",
        "Boot the node with cgroup v2, or give the kubelet `failCgroupV1: false`.",
    ),
    _Sign(
        r"cgroup driver.* is different from|expected cgroupsPath to be of format",
        "cgroupDriver",
        "The kubelet and the container runtime use different cgroup drivers, so pods do not start",
        "Give both the same driver. On a node with systemd, that is `systemd`.",
    ),
    _Sign(
        r"unknown service runtime\.\w+\.(?:Runtime|Image)Service",
        "cri",
        "containerd does not serve CRI, so the kubelet cannot run pods",
        "Take `cri` out of disabled_plugins in /etc/containerd/config.toml, and restart it.",
    ),
    _Sign(
        r"dial unix:? (/\S+?): connect",
        r"\1",
        r"No container runtime answers at \1, so the kubelet cannot run pods",
        "Start the runtime, or correct the kubelet's containerRuntimeEndpoint.",
    ),
    _Sign(
        r"failed to load [kK]ubelet config file,? (?:path: )?(/[^\s,]+)",
        r"\1",
        r"The kubelet cannot load \1, so it exits",
        "Correct the file as the log says. Before a node joins a cluster, this is normal.",
    ),
    _Sign(
        r"bootstrap client certificate (?:in \S+ )?is expired",
        "kubelet.conf",
        "The kubelet's client certificate has expired, so it cannot log in to the API server",
        "Have a new certificate signed on a control-plane node.",
    ),
    _Sign(
        r"x509: certificate has expired or is not yet valid",
        "certificate",
        "A certificate has expired, or a clock is wrong, so the connection is refused",
        "Check the clocks. Then run `kubeadm certs check-expiration` on each control-plane node.",
    ),
    _Sign(
        r"x509: certificate is (?:valid for .*?, not|not valid for any names, but wanted to match)"
        r" ([\w.:-]*\w)",
        r"\1",
        r"The server's certificate is not valid for \1, so clients refuse it",
        r"Use an address that the certificate names, or make a certificate that names \1.",
    ),
    _Sign(
        r"x509: certificate signed by unknown authority",
        "certificate-authority",
        "The server's certificate is from another CA than the client trusts, so it is refused",
        "The kubeconfig may be from an earlier cluster. Copy /etc/kubernetes/admin.conf again.",
    ),
    _Sign(
        r"private key does not match public key",
        "key",
        "A certificate does not match its private key, so the program cannot use it",
        "Put the matching key back, or make a new pair.",
    ),
    _Sign(
        r"You must be logged in to the server|err=\\?\"Unauthorized|: Unauthorized",
        "login",
        "The API server refuses this login, so every request with it fails",
        "Its client certificate or token may have expired, or may be from another cluster.",
    ),
    _Sign(
        r"listen tcp\d? \S*:(\d+): bind: address already in use",
        r"tcp/\1",
        r"Another process listens on port \1, so the program exits",
        r"`ss -ltnp 'sport = :\1'` shows the process.",
    ),
    _Sign(
        r"listen tcp\d? (\S+):\d+: bind: cannot assign requested address",
        r"\1",
        r"The node does not have the address \1, so the program exits",
        "Give the node its old address again, or change it in the manifests and the certificates.",
    ),
    _Sign(
        r'(?:get|pull) sandbox image \\*"([^"\\]+)',
        r"\1",
        r"The sandbox image \1 cannot be pulled, so no pod can start",
        "Correct sandbox_image in /etc/containerd/config.toml, or load the image on the node.",
    ),
    _Sign(
        r"open (/\S*resolv\S*): no such file",
        r"\1",
        r"The kubelet's resolvConf, \1, does not exist, so no pod can start",
        "Start systemd-resolved, or correct resolvConf in the kubelet's configuration.",
    ),
    _Sign(
        r"(?:open|stat) (/[^\s:]+): no such file or directory",
        r"\1",
        r"The program cannot find \1",
        "Put the file back. A static pod sees only the folders that its manifest mounts.",
    ),
    _Sign(
        r"cni plugin not initialized|cni config uninitialized|No CNI configuration file",
        "cni",
        "The node has no CNI configuration, so it is NotReady",
        "Install the network plugin, or read the log of its pod on this node.",
    ),
    _Sign(
        r"Error creating leases: error creating storage factory|Addr: \\?\"\S+:2379.*refused",
        "etcd",
        "The API server cannot reach etcd, so it exits",
        "Check that etcd runs, and that --etcd-servers names it.",
    ),
    _Sign(
        r"(?:server|tcp) (?:localhost|127\.0\.0\.1|\[::1\]):8080\b.*refused",
        "kubeconfig",
        "kubectl has no kubeconfig, so it tries localhost:8080",
        "Set KUBECONFIG. On a control-plane node, root can use /etc/kubernetes/admin.conf.",
    ),
    _Sign(
        r"(?:to the server|dial tcp) (?:\S+):(\d+)(?: was|: connect: connection) refused",
        r"tcp/\1",
        r"Nothing listens at the API server's port \1, so requests to it fail",
        "The API server is down, or a firewall rejects the port. Its node's kubelet, etcd, manifest"
        " and certificates are the usual causes.",
    ),
    _Sign(
        r"dial tcp \S+: (?:i/o timeout|connect: no route to host)|TLS handshake timeout",
        "timeout",
        "The API server does not answer, so requests to it fail",
        "Check that its node is up, still has that address, and has no firewall in the way.",
    ),
    _Sign(
        r"Active: (inactive|failed) ",
        "service",
        r"The service is \1, so no pod can start on this node",
        "Start it with `systemctl enable --now`. If it stops again, its journal shows why.",
    ),
    _Sign(
        r"Active: activating \(auto-restart\)",
        "service",
        "The service keeps exiting, so no pod can start on this node",
        "Its journal shows why: give the output of `journalctl -u SERVICE --no-pager -n 100`.",
    ),
)


def is_log(text: str) -> bool:
    if "[debug] " in text or "level=DEBUG" in text or pastes.is_plain_save(text):
        return False
    return not manifests.kinds_in(text) and bool(
        _IS_A_LOG.search(text) or _IS_KUBECTLS.search(text)
    )


def redacted(text: str) -> str:
    """Only the lines that `explain` reads."""
    kept = logs.safe(logs.since_start(text.splitlines())[-2000:])
    return "\n".join(kept) if is_log("\n".join(kept)) else "\n".join(logs.safe(text.splitlines()))


def explain(document: Document) -> Finding:
    name = posixpath.basename(document.name)
    # k3s and RKE2 log many errors on their way up.
    text = _IS_UP.split(document.text)[-1]
    lines = logs.since_start([line for line, _ in unwrapped(text) if line])
    reason = logs.why_it_exited(lines)
    recent = logs.safe(lines[-_RECENT_LINES:])
    errors = [line for line in recent if not re.match(r"I\d{4} ", line)]
    program = "The kubelet" if re.search(r"\bkubelet\[\d+\]: ", document.text) else "The program"
    # An exit has one reason. The lines before it only help where that reason says too little.
    is_vague = "bootstrap-kubelet.conf" in reason or not reason
    for sign in _SIGNS:
        for line in reversed(errors) if is_vague else [reason]:
            if (found := re.search(sign.pattern, line)) and (reason or "stat" not in sign.pattern):
                subject, summary, remedy = map(found.expand, astuple(sign)[1:])
                if own := re.search(r" (k3s|rke2)\[\d+\]: ", document.text):
                    check = f"{own[1]} certificate check"
                    remedy = remedy.replace("kubeadm certs check-expiration", check)
                return _error(name, subject, summary.replace("The program", program), remedy, line)
    if reason or (reason := "".join(filter(_IS_KUBECTLS.search, recent))):
        return _error(name, name, f"{program} fails", "Follow the line of its log.", reason)
    summary = "The log does not end in a fault that kuberemedy knows, and may still show one."
    remedy = "Diagnose the cluster itself, with -i INVENTORY."
    return Finding.not_checked("health.log-unclear", name, name, summary, remedy)


def _error(name: str, subject: str, summary: str, remedy: str, line: str) -> Finding:
    return Finding(
        id="health.log-shows-fault",
        severity="error",
        host=name,
        subject=subject.removesuffix("/"),
        summary=f"{summary}.",
        evidence=[line],
        remedy=f"{remedy} {_FIX}",
    )
