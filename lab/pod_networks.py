"""Pod networks of no known name: routed, bridged, and bridged with a VXLAN overlay.

The real `ptp` and `bridge` plugins wire the pods. A pod is a network namespace: no kubelet runs.
"""

import json
from typing import Literal

from lab import programs
from lab.boxes import Box, Pod
from lab.cluster import Lab

Kind = Literal["routed", "bridged", "vxlan"]
# The first three numbers of a node's pod network, and that node's address.
Peers = list[tuple[str, str]]

POD_CIDR = "10.244.0.0/16"
VXLAN_PORT = 4790


def wire(lab: Lab, kind: Kind) -> dict[str, Pod]:
    """One pod on each node."""
    blocks = {name: f"10.244.{number}" for number, name in enumerate(lab.nodes, 1)}
    pods = {}
    for name, node in lab.nodes.items():
        pods[name] = add(node, blocks[name], 2, kind)
        peers = [(blocks[other], lab[other].address) for other in lab.nodes if other != name]
        if kind == "vxlan":
            node.run(tunnel("overlay0", VXLAN_PORT, blocks[name], peers))
        node.run(routes(peers, "overlay0" if kind == "vxlan" else ""))
    return pods


def add(node: Box, block: str, number: int, kind: Kind) -> Pod:
    """The plugin gives out addresses in order, so `number` must be the next one."""
    plugin = programs.path("ptp" if kind == "routed" else "bridge")
    pod = Pod(node, f"{block}.{number}")
    addresses = {"subnet": f"{block}.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
    network = {
        "cniVersion": "1.0.0",
        "name": "lab",
        "type": plugin.name,
        "bridge": "pods0",
        "isGateway": True,
        "ipam": {"type": "host-local", **addresses},
    }
    node.run(
        f"CNI_COMMAND=ADD CNI_CONTAINERID=pod{number} CNI_NETNS=/proc/{pod.pid}/ns/net"
        f" CNI_IFNAME=eth0 CNI_PATH={plugin.parent} {plugin}",
        stdin=json.dumps(network),
    )
    return pod


def tunnel(device: str, port: int, own: str, peers: Peers) -> str:
    """The commands that make a VXLAN device which knows its peers."""

    def mac(block: str) -> str:
        return f"66:00:00:00:00:{int(block.rpartition('.')[2]):02x}"

    lines = [
        f"ip link add name {device} address {mac(own)} up"
        f" type vxlan id 4096 dstport {port} dev eth0 nolearning",
        f"ip address add {own}.0/32 dev {device}",
    ]
    for block, address in peers:
        lines.append(f"ip neighbour add {block}.0 lladdr {mac(block)} dev {device}")
        lines.append(f"bridge fdb add {mac(block)} dev {device} dst {address}")
    return "\n".join(lines)


def routes(peers: Peers, tunnel_device: str = "") -> str:
    """The commands that add a route to each other node's pods."""
    return "\n".join(
        f"ip route add {block}.0/24 via "
        + (f"{block}.0 dev {tunnel_device} onlink" if tunnel_device else address)
        for block, address in peers
    )
