"""Faults to put on a lab."""

from pathlib import Path

from lab import calico, firewalld
from lab.boxes import Pod
from lab.cluster import Lab
from lab.kubeadm import Kubeadm

EXAMPLE = Path(__file__).parent.parent / "examples" / "accept-below-drop.rules"
KUBELET, API_SERVER, BGP, WEB = 10250, 6443, 179, 8080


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


def accept_below_drop_in_a_cluster(cluster: Kubeadm) -> None:
    """The same rules, below those of a real kube-proxy. Only the kubelets are cut off."""
    rules = "".join(line for line in EXAMPLE.read_text().splitlines(True) if "KUBE-" not in line)
    ssh = "-A INPUT -p tcp -m tcp --dport 22 "
    control_plane = "-A INPUT -p tcp -m multiport --dports 2379,2380,6443 -j ACCEPT\n"
    for name, node in cluster.lab.nodes.items():
        own = rules.replace(ssh, control_plane + ssh) if name in cluster.members else rules
        node.run("iptables-restore --noflush", stdin=own)


def peer_port_closed(cluster: Kubeadm, name: str) -> None:
    """After `accept_below_drop_in_a_cluster`. Open connections go on, so the quorum holds."""
    node = cluster.lab[name]
    # Line 0 is the chain's policy.
    place = next(
        n for n, rule in enumerate(node.run("iptables -S INPUT").splitlines()) if "2380" in rule
    )
    node.run(f"iptables -I INPUT {place} -p tcp --dport 2380 -j REJECT")


def calico_on_firewalld(
    lab: Lab, backend: firewalld.Backend, *, vxlan: bool = True
) -> dict[str, Pod]:
    """Stock firewalld on every node, which rejects the pods' traffic and the nodes' ports."""
    pods = calico.wire_pods(lab, vxlan=vxlan)
    for name, node in lab.nodes.items():
        firewalld.start(node, backend)
        calico.install_rules(node)
        node.listen(KUBELET)
        pods[name].listen(WEB)
        pods[name].listen(calico.DENIED_BY_POLICY)
    return pods


def default_deny(lab: Lab) -> None:
    """Every node drops all that is new, but SSH. Rules that are there already stay."""
    for node in lab.nodes.values():
        node.run(
            """iptables -A INPUT -i lo -j ACCEPT
            iptables -A INPUT -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
            iptables -A INPUT -p tcp --dport 22 -j ACCEPT
            iptables -P INPUT DROP; iptables -P FORWARD DROP"""
        )
