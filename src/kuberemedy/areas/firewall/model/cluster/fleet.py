"""The segments of live nodes, from their real addresses and routes."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.cluster import (
    diversions,
    pod_paths,
    pod_segments,
    services,
)
from kuberemedy.areas.firewall.model.cluster.flows import (
    NEIGHBOURS,
    Flow,
    uses_ipvs,
)
from kuberemedy.areas.firewall.model.cluster.network import (
    Network,
    devices_to_other_pods,
    local_pods,
    local_routes,
)
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.cluster.routes import Route
from kuberemedy.areas.firewall.model.cluster.segments import (
    FEW,
    Endpoint,
    Segment,
    addresses_of,
    connection,
    devices,
    host_of,
    neighbours,
    nodeport_segment,
    on_main_device,
    own_pods,
    routed,
    ways_to,
)
from kuberemedy.areas.firewall.model.fields import DST, SRC
from kuberemedy.areas.firewall.model.packets import Field
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.ruleset import Ruleset
from kuberemedy.areas.firewall.model.state import Host
from kuberemedy.areas.firewall.model.walk import Walk


def _arriving(node: Node, host: Host, peers: Ranges, own: int) -> Iterator[Endpoint]:
    """Other nodes, each on the device by which its packets for this address come in."""
    routing = node.routing
    arrival = routing.arrival_device(own, host.family)
    for way in routing.ways_to(ranges.subtract(peers, host.local_sources), host.family):
        if not (arrival and way.device) or way.device in (arrival, *routing.tunnels):
            yield Endpoint(way.to, devices(way.device))
        else:
            back = () if node.facts.routes_by_source else devices(way.device)
            yield Endpoint(way.to, devices(arrival), back)


class Fleet:
    """`groups` are the nodes' equivalence classes. Only each first node's rules are walked."""

    def __init__(
        self, groups: Sequence[Sequence[Node]], network: Network, flows: Sequence[Flow]
    ) -> None:
        nodes = [node for group in groups for node in group]
        self._network, self._flows = network, flows
        self._is_large = len(nodes) > FEW
        self._cluster = {
            family: ranges.union([addresses_of(nodes, family), network.pods.get(family, ())])
            for family in (4, 6)
        }
        self._senders = {flow: set(flow.senders) for flow in flows}
        self._receivers = {flow: set(flow.receivers) for flow in flows}
        self._sources = {flow: self._real_sources(flow) for flow in flows if flow.kind == "node"}
        self._callers = {f: _callers(f, network) for f in flows if f.kind == "node-to-pod"}
        to_nodes = (f for f in flows if f.kind == "pod-to-node" and not f.is_to_services)
        self._unmasked = {flow: self._seen_pods(flow, groups) for flow in to_nodes}
        self._masked = {flow: self._masquerading(flow) for flow in self._unmasked}

    def segments(self, node: Node) -> list[Segment]:
        builders = {
            "node": self._between_nodes,
            "pod-to-node": self._pods_to_nodes,
            "pod-to-pod": self._between_pods,
            "pod-to-service": self._pods_to_services,
            "node-to-pod": self._nodes_to_pods,
            "node-to-own-pod": self._to_own_pods,
            "loopback": _over_loopback,
            "nodeport": self._nodeports,
        }
        hosts = {family: host_of(node, family) for family in node.address}
        found: list[Segment] = []
        for flow in self._flows:
            if node in self._senders[flow] or node in self._receivers[flow]:
                build = self._neighbours if flow.name == NEIGHBOURS else builders[flow.kind]
                found += build(flow, node, hosts[flow.family])
        return found

    def _real_sources(self, flow: Flow) -> list[tuple[Ranges, Ranges]]:
        """Pairs of some receivers, and the source addresses that the senders use for them."""
        targets = flow.targets
        to_all: list[int] = []
        to_some: dict[Ranges, list[int]] = defaultdict(list)
        for node in flow.senders:
            for way in ways_to(node, targets, flow.family):
                sources = to_all if way.to is targets else to_some[way.to]
                sources.append(flow.source_of(node, way.source))
        return [(to, ranges.of(*values)) for to, values in [(targets, to_all), *to_some.items()]]

    def _seen_pods(self, flow: Flow, groups: Sequence[Sequence[Node]]) -> tuple[set[Node], Ranges]:
        """The nodes that do not masquerade their pods, and the addresses of those pods."""
        nodes: set[Node] = set()
        for node, *others in groups:
            if node in self._senders[flow] and node.ruleset:
                segments = self._from_pods(flow, node, host_of(node, flow.family))
                if any(_keeps_its_source(node.ruleset, s) for s in segments if s.stage == "first"):
                    nodes.update([node, *others])
        return nodes, ranges.union(own_pods(n, self._network, flow.family) for n in nodes)

    def _masquerading(self, flow: Flow) -> Ranges:
        """The nodes that masquerade their pods, unless a flow of the node covers the pods' flow."""
        nodes = self._senders[flow] - self._unmasked[flow][0]
        service = ("node", flow.family, flow.protocol, flow.ports)
        for other in self._flows:
            is_same = (other.kind, other.family, other.protocol, other.ports) == service
            if is_same and self._receivers[flow] <= self._receivers[other]:
                nodes -= self._senders[other]
        return addresses_of(nodes, flow.family)

    def _among(self, peers: Ranges, segments: Iterable[Segment]) -> Iterator[Segment]:
        """In a large cluster, notes in each segment whether the node is among its own peers."""
        for segment in segments:
            itself = ranges.intersect(segment.host.local_sources, peers) if self._is_large else ()
            yield replace(segment, itself=itself) if itself else segment

    def _between_nodes(self, flow: Flow, node: Node, host: Host) -> Iterator[Segment]:
        sends = node in self._senders[flow]
        for way in ways_to(node, flow.targets, flow.family) if sends else ():
            others = Endpoint(ranges.subtract(way.to, host.local_sources), devices(way.device))
            source = Endpoint(ranges.of(flow.source_of(node, way.source)))
            yield from self._among(way.to, connection(flow, "sender", host, source, others))
        if node not in self._receivers[flow]:
            return
        own = flow.shared or ranges.of(flow.address_of(node))
        sources = [values for to, values in self._sources[flow] if ranges.intersect(to, own)]
        peers = ranges.union([*sources, flow.outside])
        if flow.shared:
            # A virtual IP counts as the node's own even while another node has it.
            host = replace(host, local_destinations=ranges.union([host.local_sources, own]))
        here, over_lo = Endpoint(own), Endpoint(own, fields.LO)
        is_by_route = flow.outside or flow.shared
        ways = routed(node, host, peers) if is_by_route else _arriving(node, host, peers, own[0][0])
        for clients in ways:
            yield from self._among(peers, connection(flow, "receiver", host, clients, here))
        if flow.with_itself and sends and not ranges.subtract(own, host.local_sources):
            yield from connection(flow, "receiver", host, over_lo, here)
            yield from connection(flow, "sender", host, here, over_lo)

    def _neighbours(self, flow: Flow, node: Node, host: Host) -> Iterator[Segment]:
        own, peers = ranges.of(node.address[6]), on_main_device(node, host, flow.targets)
        return self._among(flow.targets, neighbours(flow, host, own, peers))

    def _pods_of(self, node: Node, family: int) -> Endpoint:
        paths = pod_paths.of(node, self._network, family)
        return Endpoint(own_pods(node, self._network, family), paths.own, paths.way_back)

    def _from_pods(self, flow: Flow, node: Node, host: Host) -> Iterator[Segment]:
        targets, pods = flow.targets, self._pods_of(node, flow.family)
        for others in routed(node, host, targets):
            yield from self._among(targets, connection(flow, "sender", host, pods, others))

    def _pods_to_nodes(self, flow: Flow, node: Node, host: Host) -> Iterator[Segment]:
        family, sends = flow.family, node in self._senders[flow]
        if flow.is_to_services:
            yield from pod_segments.to_ipvs_services(flow, node, host, self._pods_of(node, family))
            return
        yield from self._from_pods(flow, node, host) if sends else ()
        if node not in self._receivers[flow]:
            return
        here, pods = Endpoint(ranges.of(flow.address_of(node))), self._pods_of(node, family)
        yield from connection(flow, "receiver", host, pods, here) if sends else ()
        unmasked, everyone = self._unmasked[flow]
        if any(other is not node for other in unmasked):
            remote = ranges.subtract(everyone, pods.addresses) or everyone
            yield from connection(flow, "receiver", host, on_main_device(node, host, remote), here)
        masked = self._masked[flow]
        for others in routed(node, host, masked):
            yield from self._among(masked, connection(flow, "receiver", host, others, here))

    def _between_pods(self, flow: Flow, node: Node, host: Host) -> Iterator[Segment]:
        family, pods = flow.family, self._pods_of(node, flow.family)
        everyone = ranges.subtract(self._network.pods[family], host.local_sources)
        others = ranges.subtract(everyone, local_pods(node, self._network, family)) or everyone
        found: list[Segment] = []
        for way in pod_paths.of(node, self._network, family).to_others:
            remote = Endpoint(others, way or devices(None))
            found += connection(flow, "receiver", host, remote, pods)
            found += connection(flow, "sender", host, pods, remote)
        found += connection(flow, "receiver", host, pods, pods)
        return self._for_some_pods(found, SRC[family], DST[family])

    def _for_some_pods(self, found: Iterable[Segment], *ends: Field) -> Iterator[Segment]:
        """A plugin that we do not know may rightly allow only the addresses of running pods."""
        return (segment.with_unstated(() if self._network.plugin else ends) for segment in found)

    def _pods_to_services(self, flow: Flow, node: Node, host: Host) -> Iterator[Segment]:
        pods = self._pods_of(node, flow.family)
        found = pod_segments.to_translated_services(flow, node, host, pods)
        return self._for_some_pods(found, SRC[flow.family])

    def _to_own_pods(self, flow: Flow, node: Node, host: Host) -> Iterator[Segment]:
        pods = self._pods_of(node, flow.family)
        for source in own_sources(node, self._network, flow):
            found = connection(flow, "sender", host, Endpoint(ranges.of(source)), pods)
            yield from self._towards_pods(found)

    def _nodes_to_pods(self, flow: Flow, node: Node, host: Host) -> Iterator[Segment]:
        family, network = flow.family, self._network
        for source, to in to_other_pods(node, network, flow) if node in self._senders[flow] else ():
            found = connection(flow, "sender", host, Endpoint(ranges.of(source)), to)
            yield from self._towards_pods(found)
        by_tunnel, by_wire = (ranges.subtract(c, host.local_sources) for c in self._callers[flow])
        tunnels, ways = _tunnels(node, network), []
        for way in pod_paths.of(node, network, family).to_others:
            if ranges.intersect(way, tunnels):
                ways.append(Endpoint(by_tunnel, way))
            elif by_wire:
                ways += routed(node, host, by_wire)
        pods = self._pods_of(node, family)
        for clients in dict.fromkeys(ways):
            yield from self._towards_pods(connection(flow, "receiver", host, clients, pods))

    def _towards_pods(self, found: Iterable[Segment]) -> Iterator[Segment]:
        for segment in found:
            pods = (SRC if segment.stage == "reply" else DST)[segment.flow.family]
            yield from self._for_some_pods([segment], pods)

    def _nodeports(self, flow: Flow, node: Node, host: Host) -> Iterator[Segment]:
        found = nodeport_segment(flow, node, host, self._cluster[flow.family])
        return self._among(flow.outside, found)


def own_sources(node: Node, network: Network, flow: Flow) -> list[int]:
    """The addresses from which the node sends to its own pods."""
    routes = (r for r in local_routes(node, network, flow.family) if r.device)
    pods = network.pods[flow.family]
    own = {source_by(node, r, flow.family) for r in routes if ranges.intersect(r.to, pods)}
    return sorted(own) or [node.address[flow.family]]


def to_other_pods(node: Node, network: Network, flow: Flow) -> Iterator[tuple[int, Endpoint]]:
    """Each address from which the node sends to other nodes' pods, with those pods."""
    family, local = flow.family, host_of(node, flow.family).local_sources
    everyone = ranges.subtract(network.pods[family], local)
    others = ranges.subtract(everyone, local_pods(node, network, family)) or everyone
    names = devices_to_other_pods(node, network, family)
    routes = [r for r in node.routing.routes[family] if r.device in names]
    inside = (r for r in routes if not ranges.subtract(r.to, network.pods[family]))
    ways = {(source_by(node, route, family), route.device) for route in inside}
    for source, device in sorted(ways, key=str):
        yield source, Endpoint(others, devices(device))
    if not (ways or network.tunnels):
        yield node.address[family], Endpoint(others, devices(node.main_device(family)))


def _callers(flow: Flow, network: Network) -> tuple[Ranges, Ranges]:
    """The senders' addresses for pods: those that they use in a tunnel, and the others."""
    found: dict[bool, list[int]] = {True: [], False: []}
    for node in flow.senders:
        tunnels = _tunnels(node, network)
        for source, to in to_other_pods(node, network, flow):
            found[bool(ranges.intersect(to.devices, tunnels))].append(source)
    return ranges.of(*found[True]), ranges.of(*found[False])


def _tunnels(node: Node, network: Network) -> Ranges:
    return fields.interfaces(*network.tunnels, *node.routing.tunnels, network.gateway_device)


def source_by(node: Node, route: Route | None, family: int) -> int:
    """The address that the node sends from on this route."""
    own = route and (route.source or node.routing.address_on(route.device, family))
    return own or node.address[family]


def _over_loopback(flow: Flow, node: Node, host: Host) -> Iterator[Segment]:
    own = ranges.of(flow.address_of(node))
    host = replace(host, local_sources=own, local_destinations=own)
    yield from connection(flow, "receiver", host, Endpoint(own, fields.LO), Endpoint(own))
    yield from connection(flow, "sender", host, Endpoint(own), Endpoint(own, fields.LO))


def layout_of(node: Node, network: Network, flows: Sequence[Flow]) -> Hashable:
    """What decides a node's segments, apart from its addresses and its routes to other nodes."""
    routing, found = node.routing, list[Hashable]()
    for family, address in node.address.items():
        found.append(pod_paths.of(node, network, family) if family in network.pods else None)
        found += (routing.arrival_device(address, family), uses_ipvs(node, family))
        found.append(network.has_rules_per_pod and own_pods(node, network, family))
    for flow in (each for each in flows if each.family in node.address):
        if flow.kind == "node-to-pod" and node in flow.senders:
            found += (to.devices for _, to in to_other_pods(node, network, flow))
        if flow.kind == "pod-to-service":
            found.append(services.samples(node, flow.family))
        if flow.kind == "node" and (flow.bound or flow.shared):
            targets = flow.targets
            ways = ways_to(node, targets, flow.family)
            found += ((way.to is targets or way.to, way.device) for way in ways)
            found.append(routing.device_of(flow.address_of(node), flow.family))
            found.append(ranges.intersect(flow.shared, routing.local(flow.family)))
        if flow.balancers:
            found.append(flow.ports[0][0] in node.facts.listening)
    if node.ruleset and (named := diversions.ports_named(node.ruleset)):
        sampled = ranges.of(*(s.port for f in node.address for s in services.samples(node, f)))
        ports = ranges.union([named, sampled, *(f.ports for f in flows if f.kind != "nodeport")])
        found.append(ranges.intersect(ports, ranges.of(*node.facts.listening)))
    return tuple(found)


def _keeps_its_source(ruleset: Ruleset, segment: Segment) -> bool:
    """Whether the packets leave the node without being masqueraded."""
    outcomes = Walk(ruleset, segment.host).follow(segment.packets, ["POSTROUTING"]).outcomes
    # If the answer depends on an ipset that could not be read, masquerading is the more likely.
    return not any(each.packets for each in outcomes if each.state.snat)
