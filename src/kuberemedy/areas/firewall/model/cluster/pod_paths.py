"""The devices and addresses by which a node sends to pods, and receives from them."""

from collections.abc import Iterator
from typing import NamedTuple

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.cluster.flows import Flow
from kuberemedy.areas.firewall.model.cluster.network import (
    Network,
    devices_to_other_pods,
    has_ebpf,
    local_pods,
    local_routes,
)
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.cluster.routes import Route
from kuberemedy.areas.firewall.model.cluster.segments import Endpoint, devices, host_of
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


def remote_pods(node: Node, network: Network, family: int) -> Ranges:
    """The pods of other nodes. All pods, if no route tells the node's own apart."""
    everyone = ranges.subtract(network.pods[family], host_of(node, family).local_sources)
    return ranges.subtract(everyone, local_pods(node, network, family)) or everyone


def own_sources(node: Node, network: Network, flow: Flow) -> list[int]:
    """The addresses from which the node sends to its own pods."""
    routes = (r for r in local_routes(node, network, flow.family) if r.device)
    pods = network.pods[flow.family]
    own = {source_by(node, r, flow.family) for r in routes if ranges.intersect(r.to, pods)}
    return sorted(own) or [node.address[flow.family]]


def to_other_pods(node: Node, network: Network, flow: Flow) -> Iterator[tuple[int, Endpoint]]:
    """Each address from which the node sends to other nodes' pods, with those pods."""
    family, others = flow.family, remote_pods(node, network, flow.family)
    names = devices_to_other_pods(node, network, family)
    routes = [r for r in node.routing.routes[family] if r.device in names]
    inside = (r for r in routes if not ranges.subtract(r.to, network.pods[family]))
    ways = {(source_by(node, route, family), route.device) for route in inside}
    for source, device in sorted(ways, key=str):
        yield source, Endpoint(others, devices(device))
    if not (ways or network.tunnels):
        yield node.address[family], Endpoint(others, devices(node.main_device(family)))


def bypasses_routes(node: Node, network: Network) -> bool:
    """An eBPF program may answer, translate or deliver a pod's packets itself."""
    return network.plugin == "cilium" or has_ebpf(node)


def tunnel_devices(node: Node, network: Network) -> Ranges:
    return fields.interfaces(*network.tunnels, *node.routing.tunnels, network.gateway_device)


def source_by(node: Node, route: Route | None, family: int) -> int:
    """The address that the node sends from on this route."""
    own = route and (route.source or node.routing.address_on(route.device, family))
    return own or node.address[family]
