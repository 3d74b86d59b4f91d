"""The workloads that every other pod depends on."""

import re

from kuberemedy.kube import workloads
from kuberemedy.kube.objects import Objects
from kuberemedy.kube.workloads import Workload

PLUGIN, DNS, PROXY = "the CNI plugin", "DNS", "kube-proxy"
_NAMES = {
    PLUGIN: re.compile(
        r"(rke2-)?(calico-(node|typha)|canal|cilium|(kube-)?flannel(-ds.*)?|weave-net|aws-node"
        r"|antrea-agent|kube-router|kindnet|ovnkube-node|kube-ovn-cni|azure-cns|anetd)"
    ),
    DNS: re.compile("coredns|kube-dns|node-local-dns"),
    PROXY: re.compile("kube-proxy"),
}


def of(objects: Objects) -> list[tuple[str, Workload]]:
    return [(role, each) for role in _NAMES for each in workloads.every(objects) if _is(role, each)]


def _is(role: str, workload: Workload) -> bool:
    item, patterns = workload.object, [_NAMES[role]]
    # Alone, these would also match a plugin's helper, or an application's own CoreDNS.
    if role == PLUGIN and item.kind == "DaemonSet":
        patterns.append(re.compile(r".*\bcni\b.*"))
    if role == DNS and item.namespace == "kube-system":
        patterns.append(re.compile(".*-coredns"))
    names = (item.name, workload.labels.get("k8s-app", ""))
    return any(pattern.fullmatch(name) for pattern in patterns for name in names)
