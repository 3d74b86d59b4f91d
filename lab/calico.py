"""A STAND-IN for Calico, which cannot be run here: pods wired, and rules laid out, as it does."""

from collections.abc import Iterable

from lab.boxes import PYTHON, Box, Pod
from lab.cluster import Lab

POD_CIDR = "192.168.0.0/16"
ACCEPT_MARK = "0x10000/0x10000"

# From Calico 3.16 its chains only mark what policy allows. The ACCEPT is last in FORWARD.
_RULES = f"""*filter
:cali-FORWARD - [0:0]
:cali-INPUT - [0:0]
:cali-fw-pod - [0:0]
:cali-tw-pod - [0:0]
-I INPUT 1 -m comment --comment "cali:input" -j cali-INPUT
-I FORWARD 1 -m comment --comment "cali:forward" -j cali-FORWARD
-A FORWARD -m comment --comment "cali:accept" -m mark --mark {ACCEPT_MARK} -j ACCEPT
-A cali-FORWARD -j MARK --set-xmark 0x0/0x10000
-A cali-FORWARD -i cali+ -j cali-fw-pod
-A cali-FORWARD -o cali+ -j cali-tw-pod
-A cali-INPUT -i cali+ -j ACCEPT
-A cali-fw-pod -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A cali-fw-pod -j MARK --set-xmark {ACCEPT_MARK}
-A cali-tw-pod -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A cali-tw-pod -p tcp -m tcp --dport 6379 -m comment --comment "a NetworkPolicy" -j DROP
-A cali-tw-pod -j MARK --set-xmark {ACCEPT_MARK}
COMMIT
*nat
:cali-nat-outgoing - [0:0]
-A POSTROUTING -j cali-nat-outgoing
-A cali-nat-outgoing -s {POD_CIDR} -m set ! --match-set cali40all-ipam-pools dst -j MASQUERADE
COMMIT
"""
DENIED_BY_POLICY = 6379


def install_rules(node: Box) -> None:
    """Leaves /run/felix, which does it again, as Calico's next sync after a reload would."""
    script = f"""ipset -exist create cali40all-ipam-pools hash:net
        ipset -exist add cali40all-ipam-pools {POD_CIDR}
        iptables-save | grep -q cali-FORWARD || iptables-restore --noflush <<'END'\n{_RULES}END"""
    node.run("cat > /run/felix; sh -e /run/felix", stdin=script)


def wire_pods(lab: Lab, *, vxlan: bool = False) -> dict[str, Pod]:
    """One pod on each node, with the routes that BGP, or the VXLAN overlay, would give.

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
        node.run("\n".join(_overlay(blocks[name], peers) if vxlan else _routes(peers)))
    return pods


def _routes(peers: list[tuple[str, str]]) -> Iterable[str]:
    return (f"ip route add {block}.0/24 via {address}" for block, address in peers)


def _overlay(own: str, peers: list[tuple[str, str]]) -> Iterable[str]:
    def mac(block: str) -> str:
        return f"66:00:00:00:00:{int(block.rpartition('.')[2]):02x}"

    yield (
        f"ip link add name vxlan.calico address {mac(own)} up"
        " type vxlan id 4096 dstport 4789 dev eth0 nolearning"
    )
    yield f"ip address add {own}.0/32 dev vxlan.calico"
    for block, address in peers:
        yield f"ip neighbour add {block}.0 lladdr {mac(block)} dev vxlan.calico"
        yield f"bridge fdb add {mac(block)} dev vxlan.calico dst {address}"
        yield f"ip route add {block}.0/24 via {block}.0 dev vxlan.calico onlink"
