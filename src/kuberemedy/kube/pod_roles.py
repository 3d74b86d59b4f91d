"""The workloads that every other pod depends on."""

import re

from kuberemedy.kube import workloads
from kuberemedy.kube.objects import Objects
from kuberemedy.kube.workloads import Workload

PLUGIN, DNS = "the CNI plugin", "DNS"
_NAMES = {
    PLUGIN: re.compile(
        r"(rke2-)?(calico-(node|typha)|canal|cilium|(kube-)?flannel(-ds.*)?|weave-net|aws-node"
        r"|antrea-agent|kube-router|kindnet|ovnkube-node|kube-ovn-cni|azure-cns|anetd|.*\bcni\b.*)"
    ),
    DNS: re.compile(r"(.*-)?coredns|kube-dns|node-local-dns"),
    "kube-proxy": re.compile("kube-proxy"),
}


def of(objects: Objects) -> list[tuple[str, Workload]]:
    return [
        (role, each)
        for role, pattern in _NAMES.items()
        for each in workloads.every(objects)
        if any(map(pattern.fullmatch, (each.object.name, each.labels.get("k8s-app", ""))))
    ]
