"""Faults to put on a lab."""

from pathlib import Path

from lab import calico
from lab.cluster import Lab

EXAMPLE = Path(__file__).parent.parent / "examples" / "accept-below-drop.rules"
KUBELET, API_SERVER, BGP = 10250, 6443, 179


def accept_below_drop(lab: Lab) -> None:
    """On every node the kubelet's ACCEPT is below a DROP-all, and BGP has none at all.

    The kernels, rules and connections are real. Plain listeners STAND IN for the kubelet,
    the API server and BIRD.
    """
    for name, node in lab.nodes.items():
        node.run("iptables-restore", stdin=EXAMPLE.read_text())
        calico.install_rules(node)
        node.listen(KUBELET)
        node.listen(BGP)
        if "kube_control_plane" in lab.groups[name]:
            node.run("iptables -I INPUT 6 -p tcp -m multiport --dports 2379,2380,6443 -j ACCEPT")
            node.listen(API_SERVER)
