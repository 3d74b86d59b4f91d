"""The outages. They are our own, and include some that kuberemedy has no repair for."""

import random
from dataclasses import dataclass
from itertools import combinations

from lab import certificate_faults, firewalld
from lab import faults as rules
from lab.control_plane_faults import KUBELET_FLAGS, MANIFESTS
from lab.network_faults import drop
from lab.outages import faults
from lab.outages.faults import (
    KUBELET_CONFIG,
    Fault,
    both,
    edit,
    ended,
    expired,
    flags,
    kubectl,
    manifest,
    met_by_a_pod,
    of_ingress,
    shell,
    undone_by,
    with_etcd_stopped,
)


@dataclass(frozen=True)
class Outage:
    name: str
    breaks: str
    """How the name begins of a check of the judge's that must fail."""
    cause: str
    """A pattern. An error names the cause if its host, subject and summary match it."""
    make: Fault
    control_planes: int = 1


_API, _SCHEDULER, _MANAGER = "kube-apiserver", "kube-scheduler", "kube-controller-manager"
_CONTAINERD = "/etc/containerd/config.toml"
_DNS, _SHELL = "scale -nkube-system deployment/coredns", "scale -nlab deployment/shell"
_AUDIT = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]"
_WIPE = "rm -r /var/lib/etcd/member"
_CUT = "truncate -s 20000 /var/lib/etcd/member/snap/db"
_DNAT = "PREROUTING -p udp --dport 53 -j DNAT --to 10.22.76.13:5399"
_RUNC = "$(readlink -f /usr/bin/runc)"
_SCHEDULERS_ROLE = "clusterrolebinding system:kube-scheduler"
_NFT = "table inet site { chain in { type filter hook input priority 0; tcp dport 10250 drop; }; }"

# From the top down, which is the order in which two can be made together.
# fmt: off
AREAS = {
    "hooks": [
        Outage("helm-killed", "helm records", "shop.*pending", faults.helm_was_killed),
        Outage("hook-left-over", "helm hooks", "migrate", faults.hook_failed),
    ],
    "ingress": [
        Outage("entry-deleted", "ingress", "tcp-services", of_ingress(
            lambda site: site.patch("-nedge configmap/tcp-services", {"data": None}))),
        Outage("entry-has-pods-port", "ingress", "lab/shell.*22", of_ingress(
            lambda site: site.patch("-nedge cm/tcp-services", {"data": {"22": "lab/shell:22"}}))),
        Outage("port-not-in-service", "ingress", "Service.*door", of_ingress(
            lambda site: site.patch(
                "-nedge service/door", {"spec": {"ports": [{"port": 22, "$patch": "delete"}]}}))),
        Outage("controller-flag-gone", "ingress", "--tcp-services-configmap", of_ingress(
            lambda site: site.run_controller_with())),
        Outage("backend-scaled-down", "ingress", "lab/shell has no ready endpoint",
               kubectl(f"{_SHELL} --replicas=0", f"{_SHELL} --replicas=1")),
    ],
    "network": [
        # Of one device, since the plugin turns ip_forward on again for the judge's next pod.
        Outage("forwarding-off", "pods", "worker-c.*eth0.forwarding",
               shell("worker-c", "sysctl -w net.ipv4.conf.eth0.forwarding=0")),
        Outage("bridge-unfiltered", "dns worker-b", "worker-b.*bridge-nf-call",
               shell("worker-b", "sysctl -w net.bridge.bridge-nf-call-iptables=0")),
        Outage("route-deleted", "pods", "worker-c.*route", lambda site: site["worker-c"].run(
            f"ip route delete {site.network.blocks['worker-b']}.0/24")),
        Outage("filter-between-nodes", "exec worker-c", "worker-c.*10250.*between",
               lambda site: drop(site.lab, f"ip daddr {site['worker-c'].address} tcp dport 10250")),
        Outage("large-packets-lost", "pods", "MTU|large", lambda site: drop(
            site.lab, "ip daddr 192.168.0.0/16 ip length > 1400")),
        Outage("kube-proxy-frozen", "deploy on worker-c", "worker-c.*kube-proxy",
               shell("worker-c", "kill -STOP $(pidof kube-proxy)")),
        Outage("dns-scaled-down", "dns", "DNS.*no (ready )?pod",
               kubectl(f"{_DNS} --replicas=0", f"{_DNS} --replicas=1")),
        Outage("dns-service-deleted", "dns", "Service", faults.dns_service_deleted),
        Outage("dns-diverted", "dns worker-c", "worker-c.*NAT",
               undone_by("worker-c", f"iptables -t nat -I {_DNAT}", f"iptables -t nat -D {_DNAT}")),
        Outage("link-throttled", "pods worker-b to worker-c", "worker-c.*qdisc", undone_by(
            "worker-c", "tc qdisc add dev eth0 root tbf rate 500kbit burst 4kb latency 400ms",
            "tc qdisc delete dev eth0 root")),
        Outage("dns-loop", "dns", "loop|to itself", faults.dns_loop),
        Outage("dns-upstream-dead", "upstream dns", "upstream", lambda site: drop(
            site.lab, f"ip daddr {site.network.upstream.address}")),
    ],
    "admission": [
        Outage("webhook-scaled-down", "deploy", "check.gate", faults.webhook()),
        Outage("webhook-uninstalled", "deploy", "check.gate", faults.webhook(is_installed=False)),
        Outage("webhook-for-everything", "deploy", "check.gate",
               faults.webhook(for_everything=True)),
        Outage("api-service-uninstalled", "namespace", "metrics.k8s.io", faults.dead_api_service),
        Outage("policy-fails", "deploy", "no-tests", faults.policy_that_fails),
    ],
    "control plane": [
        Outage("api-flag-removed", "api", "--insecure-port", flags(_API, "--insecure-port=0")),
        Outage("api-file-not-mounted", "api", "audit.yaml", both(
            shell("control-a", f"echo '{_AUDIT}' > /etc/kubernetes/audit.yaml"),
            flags(_API, "--audit-policy-file=/etc/kubernetes/audit.yaml", "--audit-log-path=-"))),
        Outage("api-wrong-etcd-port", "api", "--etcd-servers",
               manifest(_API, "127.0.0.1:2379", "127.0.0.1:2397")),
        Outage("api-image-missing", "api", "kube-apiserver:v9",
               manifest(_API, f"{_API}:v1", f"{_API}:v9")),
        Outage("api-address-type", "exec", "--kubelet-preferred-address-types", both(
            manifest(_API, "InternalIP,ExternalIP,Hostname", "ExternalIP"), faults.api_is_back)),
        Outage("scheduler-unbound", "deploy", "kube-scheduler", met_by_a_pod(kubectl(
            f"delete {_SCHEDULERS_ROLE}",
            f"create {_SCHEDULERS_ROLE} --clusterrole=system:{_SCHEDULER}"
            f" --user=system:{_SCHEDULER}"))),
        Outage("manager-flag-typo", "deploy", "--cluster-cidrr",
               manifest(_MANAGER, "--cluster-cidr=", "--cluster-cidrr=")),
        Outage("scheduler-moved-away", "deploy", "kube-scheduler.*manifest|manifest.*kube-sched",
               shell("control-a", f"mv {MANIFESTS}/{_SCHEDULER}.yaml /etc/kubernetes/")),
    ],
    "etcd": [
        Outage("etcd-bad-flag", "etcd", "--quota-backend-bytes",
               flags("etcd", "--quota-backend-bytes=8GB")),
        Outage("etcd-wrong-folder", "etcd", "/var/lib/etcd",
               manifest("etcd", "path: /var/lib/etcd\n", "path: /var/lib/etcd-new\n")),
        Outage("etcd-full", "etcd", "NOSPACE|full|quota", faults.full_store),
        Outage("member-wiped", "etcd control-c", "control-c.*data",
               with_etcd_stopped("control-c", _WIPE), 3),
        Outage("member-corrupt", "etcd control-b", "control-b.*(data|corrupt|damaged)",
               with_etcd_stopped("control-b", _CUT), 3),
        # Of two that are wiped, one can rejoin by itself, since the next leader never knew it.
        Outage("quorum-lost", "etcd control-a", "quorum|data", both(
            with_etcd_stopped("control-b", _CUT), with_etcd_stopped("control-c", _CUT)), 3),
    ],
    "certificates": [
        Outage("all-expired", "api", "expired",
               lambda site: certificate_faults.expire_everything(site.cluster)),
        Outage("api-expired", "api", "apiserver.crt.*expired",
               expired("control-a", "pki/apiserver.crt")),
        Outage("api-to-kubelet-expired", "exec", "apiserver-kubelet-client.*expired",
               both(expired("control-a", "pki/apiserver-kubelet-client.crt"), ended(_API))),
        Outage("etcd-expired", "etcd", "server.crt.*expired",
               both(expired("control-a", "pki/etcd/server.crt"), ended("etcd"))),
        Outage("scheduler-expired", "deploy", "scheduler.conf.*expired",
               both(expired("control-a", "scheduler.conf"), ended(_SCHEDULER))),
        Outage("kubelet-expired", "deploy on worker-c", "worker-c.*expired", both(
            expired("worker-c", "kubelet.conf"), shell("worker-c", "systemctl restart kubelet"))),
    ],
    "node": [
        Outage("all-cordoned", "deploy", "cordoned",
               kubectl("cordon -lkubernetes.io/os", "uncordon -lkubernetes.io/os")),
        Outage("max-pods-reached", "deploy on worker-c", "maxPods.*worker-c",
               met_by_a_pod(edit("worker-c", KUBELET_CONFIG, "$a maxPods: 3", "kubelet"))),
        Outage("runc-unusable", "deploy on worker-c", "worker-c.*runc", met_by_a_pod(
            undone_by("worker-c", f"mount --bind /dev/null {_RUNC}", f"umount {_RUNC}"))),
        Outage("kubelet-stopped", "exec worker-c", "worker-c.*kubelet.*(stopped|not running)",
               shell("worker-c", "systemctl stop kubelet")),
        Outage("kubelet-frozen", "exec worker-c", "worker-c.*kubelet does not answer",
               shell("worker-c", "kill -STOP $(pidof kubelet)")),
        Outage("kubelet-flag-removed", "exec worker-b", "worker-b.*--network-plugin",
               edit("worker-b", KUBELET_FLAGS, 's/="/="--network-plugin=cni /', "kubelet")),
        Outage("kubelet-gate-removed", "exec worker-c", "worker-c.*CSIMigration", edit(
            "worker-c", KUBELET_CONFIG, "s/^featureGates:/&\\n  CSIMigration: true/", "kubelet")),
        Outage("static-pod-path", "api", "staticPodPath",
               edit("control-a", KUBELET_CONFIG, "s|/manifests|/manifest|", "kubelet")),
        Outage("containerd-stopped", "exec worker-c", "worker-c.*containerd",
               shell("worker-c", "systemctl stop containerd")),
        Outage("cri-disabled", "exec worker-c", "worker-c.*(CRI|disabled_plugins)", edit(
            "worker-c", _CONTAINERD, 's/^disabled_plugins = ./&"io.containerd.grpc.v1.cri",/',
            "containerd")),
        Outage("sandbox-image-missing", "deploy on worker-c", "worker-c.*pause:9",
               edit("worker-c", _CONTAINERD, "s/pause:3/pause:9/", "containerd")),
        Outage("cni-config-deleted", "deploy on worker-c", "worker-c.*(CNI|/etc/cni)",
               shell("worker-c", "rm /etc/cni/net.d/*")),
        Outage("disk-full", "deploy on worker-c", "worker-c.*full", faults.disk_full),
    ],
    "firewall": [
        Outage("accept-below-drop", "exec worker", "10250",
               lambda site: rules.accept_below_drop_in_a_cluster(site.cluster)),
        Outage("default-deny", "exec worker", "10250|6443",
               lambda site: rules.default_deny(site.lab)),
        Outage("api-port-dropped", "reach api", "control-a.*6443",
               shell("control-a", "iptables -I INPUT ! -i lo -p tcp --dport 6443 -j DROP")),
        Outage("forward-policy-drop", "pods", "worker-c.*[Pp]od",
               shell("worker-c", "iptables -P FORWARD DROP")),
        Outage("nftables-drop", "exec worker-c", "worker-c.*10250",
               shell("worker-c", f"nft '{_NFT}'")),
        Outage("firewalld-started", "exec worker-c", "worker-c.*(10250|[Pp]od)",
               lambda site: firewalld.start(site["worker-c"])),
        Outage("ufw-enabled", "exec worker-c", "worker-c.*(10250|[Pp]od)",
               shell("worker-c", "ufw allow 22/tcp; ufw --force enable")),
        Outage("peer-port-dropped", "etcd control-c", "control-c.*2380", shell(
            "control-c", "iptables -I INPUT -p tcp -m multiport --ports 2380 -j DROP"), 3),
    ],
}
# fmt: on

OUTAGES = {outage.name: outage for outages in AREAS.values() for outage in outages}
AREA_OF = {outage.name: area for area, outages in AREAS.items() for outage in outages}


def pairs(seed: int, count: int) -> list[str]:
    """Each is `FIRST+SECOND`: of two areas, on the cluster with one control-plane node."""
    names = [name for name, outage in OUTAGES.items() if outage.control_planes == 1]
    every = [f"{a}+{b}" for a, b in combinations(names, 2) if AREA_OF[a] != AREA_OF[b]]
    return random.Random(seed).sample(every, count)
