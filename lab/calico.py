"""A STAND-IN for Calico, which cannot be run here: pods wired, and rules laid out, as it does."""

from pathlib import Path

from lab import pod_networks
from lab.boxes import PYTHON, Box, Pod
from lab.cluster import Lab

POD_CIDR = "192.168.0.0/16"
DENIED_BY_POLICY = 6379

_FELIX = Path(__file__).with_name("stand_ins") / "felix"


def install_rules(node: Box) -> None:
    """Leaves /run/felix, which does it again, as Calico's next sync after a reload would."""
    script = f"set -- {POD_CIDR} {DENIED_BY_POLICY}\n{_FELIX.read_text()}"
    node.run("cat > /run/felix; sh /run/felix", stdin=script)


def wire_pods(lab: Lab, *, vxlan: bool = False, cross_subnet: bool = False) -> dict[str, Pod]:
    """One pod on each node, with the routes that BGP, or the VXLAN overlay, would give.

    In CrossSubnet mode the tunnel exists, but the nodes share a subnet, so no route uses it.
    With /run/pod-python as its interpreter, an Ansible module runs in the node's pod.
    """
    blocks = {name: f"192.168.{number}" for number, name in enumerate(lab.nodes, 1)}
    pods = {}
    for name, node in lab.nodes.items():
        pods[name] = pod = Pod(node, f"{blocks[name]}.5")
        device = f"cali{pod.address.replace('.', '')}"
        node.run(
            f"""echo 1 > /proc/sys/net/ipv4/ip_forward
            ip link add name {device} type veth peer name eth0 netns {pod.pid}
            ip link set {device} address ee:ee:ee:ee:ee:ee up
            ip route add {pod.address}/32 dev {device}
            ip route add blackhole {blocks[name]}.0/24"""
        )
        pod.run(
            f"""ip address add {pod.address}/32 dev eth0; ip link set eth0 up
            ip neighbour add 169.254.1.1 lladdr ee:ee:ee:ee:ee:ee dev eth0
            ip route add 169.254.1.1 dev eth0; ip route add default via 169.254.1.1"""
        )
        python = f'#!/bin/sh\nexec nsenter --net=/proc/{pod.pid}/ns/net {PYTHON} "$@"\n'
        node.run("cat > /run/pod-python; chmod +x /run/pod-python", stdin=python)
        peers = [(blocks[other], lab[other].address) for other in lab.nodes if other != name]
        if vxlan:
            node.run(pod_networks.tunnel("vxlan.calico", 4789, blocks[name], peers))
        through = "vxlan.calico" if vxlan and not cross_subnet else ""
        node.run(f"{pod_networks.routes(peers, through)}\n[ ! -e /run/felix ] || sh /run/felix")
    return pods
