"""The devices by which pods' packets enter and leave a node."""

from typing import NamedTuple

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.cluster.network import (
    Network,
    devices_to_other_pods,
    local_routes,
)
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.ranges import Ranges


class PodPaths(NamedTuple):
    # The node's own pods send on these devices. Routes lead to them by `way_back`, if there is one.
    own: Ranges
    way_back: Ranges
    # The devices of each way to other nodes' pods. They are empty if they are not known.
    to_others: tuple[Ranges, ...]


def way_back(network: Network) -> Ranges:
    return fields.interfaces(network.gateway_device) if network.gateway_device else ()


def of(node: Node, network: Network, family: int) -> PodPaths:
    main = node.main_device(family)
    own = ranges.subtract(network.pod_interfaces, fields.interfaces(main or ""))
    back = way_back(network)
    if back and any(r.device and r.gateway is None for r in local_routes(node, network, family)):
        back = ()  # Each pod has a route of its own.
    tunnels = node.routing.tunnels
    present = [name for name in network.tunnels if name in node.routing.links]
    routed = devices_to_other_pods(node, network, family)
    # WireGuard's routes are in a table of their own, which comes before the one that we read.
    encrypted = [name for name in present if name in tunnels and tunnels[name].kind == "wireguard"]
    if routed and not encrypted:
        return PodPaths(own, back, tuple(map(fields.interfaces, routed)))
    names = encrypted or present or ([main] if main else [])
    return PodPaths(own, back, (fields.interfaces(*names),))
