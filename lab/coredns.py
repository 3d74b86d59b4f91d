"""Real CoreDNS on a kubeadm cluster, installed by kubeadm's own phase."""

import json

from lab import images, kubelets, programs
from lab.boxes import Box
from lab.kubeadm import Kubeadm

ADDRESS = "10.96.0.10"
RESOLVER = "/run/systemd/resolve/resolv.conf"

# CoreDNS 1.8.4 would watch a version of EndpointSlices that is gone, so it watches none.
_COREFILE = """
.:53 {
    errors
    health
    ready
    kubernetes cluster.local in-addr.arpa ip6.arpa {
        noendpoints
    }
    forward . /etc/resolv.conf
    loop
}
"""
_UPSTREAM = ".:53 {\n    template ANY ANY {\n        rcode NXDOMAIN\n    }\n}\n"


def image() -> images.Image:
    return images.Image("coredns:1.8.4", {"/coredns": programs.path("coredns")}, ["/coredns"])


def start_upstream(box: Box) -> None:
    """A name server outside the cluster. It knows no name, and says so."""
    box.run(
        f"""cat > /run/Corefile
        setsid {programs.path("coredns")} -conf /run/Corefile <&- >/dev/null 2>&1 &
        echo $! > /run/upstream.pid""",
        stdin=_UPSTREAM,
    )


def install(cluster: Kubeadm, upstream: Box, node: str) -> None:
    """One pod, on that node. The cluster needs kube-proxy. It returns when the pod is ready."""
    cluster.load(image(), node)
    for box in cluster.lab.nodes.values():
        kubelets.write(box, RESOLVER, f"nameserver {upstream.address}\n")
        settings = (
            f"resolvConf: {RESOLVER}\\nclusterDomain: cluster.local\\nclusterDNS: [{ADDRESS}]"
        )
        box.run(f"sed -i 's|^resolvConf:.*|{settings}|' /var/lib/kubelet/config.yaml")
        box.run("systemctl restart kubelet")
    cluster.phases(cluster.api_servers[0], "addon coredns")
    container = {"name": "coredns", "image": image().name, "command": ["/coredns"]}
    spec = {
        "containers": [container],
        "nodeSelector": {"kubernetes.io/hostname": node},
        "terminationGracePeriodSeconds": 0,
    }
    patch = {"spec": {"replicas": 1, "strategy": {"type": "Recreate", "rollingUpdate": None}}}
    patch["spec"]["template"] = {"spec": spec}
    within = ("--namespace", "kube-system")
    corefile = json.dumps({"data": {"Corefile": _COREFILE}})
    cluster.kubectl(*within, "patch", "configmap/coredns", "--patch", corefile)
    cluster.kubectl(*within, "patch", "deployment/coredns", "--patch", json.dumps(patch))
    cluster.kubectl(*within, "rollout", "status", "deployment/coredns", "--timeout=120s")
