"""The lines of a log that show a known fault, and what each means."""

from dataclasses import dataclass

# The prefixes of firewalld's and ufw's lines in the kernel's log.
_DROPPED = r"(?:_REJECT: |_DROP: |\[UFW BLOCK\] )\"?"
_POD_DEVICE = r"(?:cni\d|flannel|cali|tunl0|vxlan\.calico|cilium_|lxc[0-9a-f]{12}|weave|kube-)\S*"
_PRIVATE = r"(?:10|192\.168|172\.(?:1[6-9]|2\d|3[01]))\.[\d.]+"
_NODE_PORTS = "6443|10250|2379|2380|179|4789|8472"


@dataclass(frozen=True)
class Sign:
    pattern: str
    # These three may hold \1 and so on, for the pattern's groups.
    subject: str
    summary: str
    remedy: str


# Only one program of a cluster says each of these, so one such line is enough to know a log by.
DISTINCT = (
    Sign(
        r'(?m)^(?!.*no space left).*delete the (CPU|memory) manager checkpoint file \\*"(/[^"\\]+)',
        r"\2",
        r"The \1 manager's state in \2 is damaged or does not fit the kubelet's settings, so the"
        " kubelet exits",
        r"Drain the node if you can. Then move \2 aside, and restart the kubelet.",
    ),
    Sign(
        r"Failed to start cAdvisor.{0,9}inotify_init: too many open files",
        "fs.inotify.max_user_instances",
        "The node has no inotify instance left, so the kubelet exits",
        "Raise the sysctl fs.inotify.max_user_instances, also in /etc/sysctl.d.",
    ),
    Sign(
        r"Failed to start cAdvisor.{0,9}inotify_add_watch \S+: no space left",
        "fs.inotify.max_user_watches",
        "The node has no inotify watch left, so the kubelet exits",
        "Raise the sysctl fs.inotify.max_user_watches, also in /etc/sysctl.d. No disk is full.",
    ),
    Sign(
        r"failed to recover state: failed to (?:reserve|get metadata)(?!.*no space left)",
        "/var/lib/containerd",
        "containerd's records of its containers are damaged, so it exits and no pod can start",
        "Drain the node if you can. Stop the kubelet and containerd, move /var/lib/containerd"
        " aside, and reboot. The node must then pull all its images again.",
    ),
    Sign(
        r"cidr (\S+/\d+) is out the range",
        "--cluster-cidr",
        r"A Node's podCIDR, \1, is outside --cluster-cidr, so the controller manager exits",
        "Set a --cluster-cidr that holds every Node's podCIDR. Or drain and delete that Node, and"
        " restart its kubelet: a podCIDR cannot be changed.",
    ),
    Sign(
        r"authentication handshake failed: .{0,50}x509: certificate has expired",
        "etcd/server.crt",
        "The certificate of a gRPC server has expired, or a clock is wrong, so it is refused: for"
        " the API server, that server is etcd",
        "Check the clocks. Then run `kubeadm certs check-expiration` on each node of etcd.",
    ),
    Sign(
        r"authentication handshake failed: remote error: tls: (?:bad|expired) certificate",
        "apiserver-etcd-client.crt",
        "A gRPC server refuses the client's certificate: for the API server, that server is etcd",
        "Check that the file of --etcd-certfile has not expired, and is signed by etcd's CA.",
    ),
    Sign(
        r"plugin/loop: (?:Loop \(|Seen )",
        "coredns",
        "CoreDNS forwards queries to itself, so it exits and pods cannot resolve names",
        "The node's resolv.conf may name a local address, such as 127.0.0.53. Set the kubelet's"
        " resolvConf to a file with real servers, such as /run/systemd/resolve/resolv.conf.",
    ),
    Sign(
        r"(/\S{0,200}Corefile):(\d+) - Error during parsing",
        "Corefile",
        r"Line \2 of the Corefile is not valid, so CoreDNS does not load it",
        "Correct it with `kubectl -n kube-system edit configmap coredns`.",
    ),
    Sign(
        r'bridge addr: \\*"([\w.-]+)\\*" already has an IP address different from ([\w.:/]*\d)',
        r"\1",
        r"The bridge \1 has an address outside the node's pod network, \2, so no pod can start",
        r"Drain the node, and run `ip link delete \1` on it. The network plugin makes it again.",
    ),
    Sign(
        r"no IP addresses available in range set: ([\w.:-]*\w)",
        r"\1",
        r"The node has no free pod address in \1, so no new pod can start on it",
        "If it runs fewer pods than that, move aside the files in /var/lib/cni/networks whose"
        " containers are gone.",
    ),
    Sign(
        r"(?:complete list of server APIs:|couldn't get resource list for) ([\w.-]+)/(v\w+): "
        r"(?:the server is currently unable|stale GroupVersion)",
        r"APIService/\2.\1",
        r"The APIService \2.\1 is down, so requests for it fail and no namespace can be deleted",
        "`kubectl get apiservices` shows each that is down. Fix its pods, or delete the APIService"
        " if its product was uninstalled.",
    ),
    Sign(
        r"error looking up service account ([\w-]+/[\w.-]+): serviceaccount \S+ not found",
        r"ServiceAccount/\1",
        r"The ServiceAccount \1 does not exist, so the pods that name it cannot be created",
        "Create it. For a Helm hook, make it a hook too, with a lower weight than the Job:"
        " `kuberemedy diagnose CHART` checks the order.",
    ),
    # A healthy firewall logs strangers' packets too, and late ones of connections that have ended.
    Sign(
        rf"{_DROPPED}IN=({_POD_DEVICE}) OUT=(?!.* (?:ACK|RST) )",
        r"\1",
        r"The node's firewall drops packets from the pod network on \1, so pods' connections fail",
        "Allow the pods' addresses, also for forwarded traffic. With firewalld, put them in the"
        " zone `trusted`.",
    ),
    Sign(
        rf"{_DROPPED}IN=.* SRC=({_PRIVATE}) .* DPT=({_NODE_PORTS}) (?!.*\b(?:ACK|RST) )",
        r"port \2",
        r"The node's firewall drops packets from \1 to port \2, which a cluster's nodes need",
        r"If \1 is a node of the cluster, open that port to it.",
    ),
)
# Any program may say these.
_OF_A_LOG = (
    Sign(
        r"Failed (?:at step EXEC spawning|to locate executable) (/[^\s:]+)",
        r"\1",
        r"systemd cannot run \1, so the service does not start",
        "Correct ExecStart in the unit or its drop-in. Then run `systemctl daemon-reload`.",
    ),
    Sign(
        r"invalid kernel flag: ([\w/]+)",
        r"\1",
        r"The sysctl \1 is not what the kubelet requires under protectKernelDefaults, so it exits",
        "Set each sysctl that the line names, also in /etc/sysctl.d.",
    ),
    Sign(
        r"unknown flag: (--?[\w-]+)",
        r"\1",
        r"The program does not know the flag \1, so it exits",
        r"Correct or remove \1: in kubeadm-flags.env or a drop-in for the kubelet, and otherwise in"
        " the manifest.",
    ),
    Sign(
        r"unrecognized feature gate: (\w+)",
        r"\1",
        r"The program does not know the feature gate \1, so it exits",
        r"Correct or remove \1.",
    ),
    Sign(
        r'admission-plugins plugin \\?"(\w+)\\?" is unknown',
        r"\1",
        r"The API server does not know the admission plugin \1, so it exits",
        r"Correct \1 in its manifest. If the plugin was removed, first set up what replaces it.",
    ),
    Sign(
        r"no space left on device",
        "disk",
        "A disk of the node is full, so nothing can be written to it",
        "Free some space. `df -h` and `df -i` show which disk it is.",
    ),
    Sign(
        r"(?i)running with swap on is not supported",
        "swap",
        "The node has swap on, so the kubelet exits",
        "Run `swapoff -a`, and comment out the swap line in /etc/fstab.",
    ),
    Sign(
        r"configured to not run on a host using cgroup v1",
        "failCgroupV1",
        "The node uses cgroup v1, which this kubelet refuses, so it exits",
        "Boot the node with cgroup v2, or give the kubelet `failCgroupV1: false`.",
    ),
    Sign(
        r"cgroup driver.* is different from|expected cgroupsPath to be of format",
        "cgroupDriver",
        "The kubelet and the container runtime use different cgroup drivers, so pods do not start",
        "Give both the same driver. On a node with systemd, that is `systemd`.",
    ),
    Sign(
        r"unknown service runtime\.\w+\.(?:Runtime|Image)Service",
        "cri",
        "containerd does not serve CRI, so the kubelet cannot run pods",
        "Take `cri` out of disabled_plugins in /etc/containerd/config.toml, and restart it.",
    ),
    Sign(
        r"dial unix:? (/\S+?): connect",
        r"\1",
        r"No container runtime answers at \1, so the kubelet cannot run pods",
        "Start the runtime, or correct the kubelet's containerRuntimeEndpoint.",
    ),
    Sign(
        r"failed to load [kK]ubelet config file,? (?:path: )?(/[^\s,]+)",
        r"\1",
        r"The kubelet cannot load \1, so it exits",
        "Correct the file as the log says. Before a node joins a cluster, this is normal.",
    ),
    Sign(
        r"bootstrap client certificate (?:in \S+ )?is expired",
        "kubelet.conf",
        "The kubelet's client certificate has expired, so it cannot log in to the API server",
        "Have a new certificate signed on a control-plane node.",
    ),
    Sign(
        r"x509: certificate has expired or is not yet valid",
        "certificate",
        "A certificate has expired, or a clock is wrong, so the connection is refused",
        "Check the clocks. Then run `kubeadm certs check-expiration` on each control-plane node.",
    ),
    Sign(
        r"x509: certificate is (?:valid for .*?, not|not valid for any names, but wanted to match)"
        r" ([\w.:-]*\w)",
        r"\1",
        r"The server's certificate is not valid for \1, so clients refuse it",
        r"Use an address that the certificate names, or make a certificate that names \1.",
    ),
    Sign(
        r"x509: certificate signed by unknown authority",
        "certificate-authority",
        "The server's certificate is from another CA than the client trusts, so it is refused",
        "The kubeconfig may be from an earlier cluster. Copy /etc/kubernetes/admin.conf again.",
    ),
    Sign(
        r"private key does not match public key",
        "key",
        "A certificate does not match its private key, so the program cannot use it",
        "Put the matching key back, or make a new pair.",
    ),
    Sign(
        r"You must be logged in to the server|err=\\?\"Unauthorized|: Unauthorized",
        "login",
        "The API server refuses this login, so every request with it fails",
        "Its client certificate or token may have expired, or may be from another cluster.",
    ),
    Sign(
        r"listen tcp\d? \S*:(\d+): bind: address already in use",
        r"tcp/\1",
        r"Another process listens on port \1, so the program exits",
        r"`ss -ltnp 'sport = :\1'` shows the process.",
    ),
    Sign(
        r"listen tcp\d? (\S+):\d+: bind: cannot assign requested address",
        r"\1",
        r"The node does not have the address \1, so the program exits",
        "Give the node its old address again, or change it in the manifests and the certificates.",
    ),
    Sign(
        r'(?:get|pull) sandbox image \\*"([^"\\]+)',
        r"\1",
        r"The sandbox image \1 cannot be pulled, so no pod can start",
        "Correct sandbox_image in /etc/containerd/config.toml, or load the image on the node.",
    ),
    Sign(
        r"open (/\S*resolv\S*): no such file",
        r"\1",
        r"The kubelet's resolvConf, \1, does not exist, so no pod can start",
        "Start systemd-resolved, or correct resolvConf in the kubelet's configuration.",
    ),
    Sign(
        r"(?:open|stat) (/[^\s:]+): no such file or directory",
        r"\1",
        r"The program cannot find \1",
        "Put the file back. A static pod sees only the folders that its manifest mounts.",
    ),
    Sign(
        r"cni plugin not initialized|cni config uninitialized|No CNI configuration file",
        "cni",
        "The node has no CNI configuration, so it is NotReady",
        "Install the network plugin, or read the log of its pod on this node.",
    ),
    Sign(
        r"Error creating leases: error creating storage factory|Addr: \\?\"\S+:2379.*refused",
        "etcd",
        "The API server cannot reach etcd, so it exits",
        "Check that etcd runs, and that --etcd-servers names it.",
    ),
    Sign(
        r"(?:server|tcp) (?:localhost|127\.0\.0\.1|\[::1\]):8080\b.*refused",
        "kubeconfig",
        "kubectl has no kubeconfig, so it tries localhost:8080",
        "Set KUBECONFIG. On a control-plane node, root can use /etc/kubernetes/admin.conf.",
    ),
    Sign(
        r"(?:to the server|dial tcp) (?:\S+):(\d+)(?: was|: connect: connection) refused",
        r"tcp/\1",
        r"Nothing listens at the API server's port \1, so requests to it fail",
        "The API server is down, or a firewall rejects the port. Its node's kubelet, etcd, manifest"
        " and certificates are the usual causes.",
    ),
    Sign(
        r"dial tcp \S+: (?:i/o timeout|connect: no route to host)|TLS handshake timeout",
        "timeout",
        "The API server does not answer, so requests to it fail",
        "Check that its node is up, still has that address, and has no firewall in the way.",
    ),
    Sign(
        r"Active: (inactive|failed) ",
        "service",
        r"The service is \1, so no pod can start on this node",
        "Start it with `systemctl enable --now`. If it stops again, its journal shows why.",
    ),
    Sign(
        r"Active: activating \(auto-restart\)",
        "service",
        "The service keeps exiting, so no pod can start on this node",
        "Its journal shows why: give the output of `journalctl -u SERVICE --no-pager -n 100`.",
    ),
)
# The first that matches wins, so a cause stands before what follows from it.
SIGNS = (*DISTINCT, *_OF_A_LOG)
