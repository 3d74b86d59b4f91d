"""The configuration that kubeadm is given on a node."""

from collections.abc import Mapping

import yaml

from lab import images, kubelets
from lab.boxes import Box

POD_NETWORK = "192.168.0.0/16"
_KUBEADM = "kubeadm.k8s.io/v1beta4"
# With these zeros, kube-proxy leaves the machine's connection tracking as it is.
_KUBE_PROXY = {
    "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
    "kind": "KubeProxyConfiguration",
    "oomScoreAdj": 0,
    "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
}


def text(node: Box, first: Box, etcd_image: str, etcd_flags: Mapping[str, str]) -> str:
    etcd = {
        "imageTag": etcd_image.rpartition(":")[2],
        "extraArgs": [{"name": name, "value": value} for name, value in etcd_flags.items()],
    }
    own = {
        "apiVersion": _KUBEADM,
        "kind": "InitConfiguration",
        "localAPIEndpoint": {"advertiseAddress": node.address},
        "nodeRegistration": {
            "name": node.name,
            "criSocket": kubelets.KUBELET_CONFIG["containerRuntimeEndpoint"],
        },
    }
    cluster = {
        "apiVersion": _KUBEADM,
        "kind": "ClusterConfiguration",
        "kubernetesVersion": images.kubernetes_version(),
        "imageRepository": images.REPOSITORY,
        "controlPlaneEndpoint": f"{first.address}:6443",
        "networking": {"podSubnet": POD_NETWORK},
        "etcd": {"local": etcd},
    }
    return yaml.safe_dump_all([own, cluster, kubelets.KUBELET_CONFIG, _KUBE_PROXY])
