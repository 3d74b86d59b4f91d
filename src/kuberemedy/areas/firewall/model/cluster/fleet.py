"""The segments of live nodes, from their real addresses and routes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.cluster import diversions, pod_paths, pod_segments
from kuberemedy.areas.firewall.model.cluster.flows import NEIGHBOURS, Flow
from kuberemedy.areas.firewall.model.cluster.network import Network, local_routes
from kuberemedy.areas.firewall.model.cluster.nodes import Node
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
    over_loopback,
    own_pods,
    routed,
    ways_to,
)
from kuberemedy.areas.firewall.model.fields import DST, IN, SRC
from kuberemedy.areas.firewall.model.packets import Field, where
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.state import Host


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
        # Each node whose own rules use source NAT, with the first node of its class.
        self._translating = {
            node: first
            for first, *others in groups
            if first.ruleset and diversions.changes_sources(first.ruleset)
            for node in (first, *others)
        }
        self._as_nodes = {f: self._seen_as_nodes(f) for f in flows if f.kind == "pod-to-pod"}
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
        translated = self._new_sources(flow, self._to_nodes)
        for node in flow.senders:
            new = (
                ranges.intersect(translated.get(node, ()), node.routing.local(flow.family))
                if node in translated
                else ()
            )
            for way in ways_to(node, targets, flow.family):
                sources = to_all if way.to is targets else to_some[way.to]
                sources.append(new[0][0] if new else flow.source_of(node, way.source))
        return [(to, ranges.of(*values)) for to, values in [(targets, to_all), *to_some.items()]]

    def _new_sources(
        self, flow: Flow, sent: Callable[[Flow, Node, Host], Iterable[Segment]]
    ) -> dict[Node, Ranges]:
        """The senders that apply source NAT to the flow, each with its `new_source`."""
        found: dict[Node, Ranges] = {}
        for node in self._senders[flow].intersection(self._translating.values()):
            for segment in sent(flow, node, host_of(node, flow.family)):
                if node.ruleset and segment.stage == "first":
                    new = diversions.new_source(node.ruleset, segment)
                    found |= {} if new is None else {node: new}
        return {node: found[first] for node, first in self._translating.items() if first in found}

    def _seen_as_nodes(self, flow: Flow) -> Ranges:
        """The addresses that pods' packets for other pods get from their node, outside a tunnel."""

        def on_the_wire(flow: Flow, node: Node, host: Host) -> Iterator[Segment]:
            pods = self._pods_of(node, flow.family)
            for remote in self._other_pods(node, flow.family):
                if not ranges.intersect(
                    remote.devices, pod_paths.tunnel_devices(node, self._network)
                ):
                    yield from connection(flow, "sender", host, pods, remote)

        found = self._new_sources(flow, on_the_wire).items()
        return ranges.union(new or ranges.of(node.address[flow.family]) for node, new in found)

    def _seen_pods(self, flow: Flow, groups: Sequence[Sequence[Node]]) -> tuple[set[Node], Ranges]:
        """The nodes that do not masquerade their pods, and the addresses of those pods."""
        nodes: set[Node] = set()
        for node, *others in groups:
            if node in self._senders[flow] and node.ruleset:
                segments = self._from_pods(flow, node, host_of(node, flow.family))
                first = (each for each in segments if each.stage == "first")
                if any(diversions.keeps_source(node.ruleset, each) for each in first):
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

    def _to_nodes(self, flow: Flow, node: Node, host: Host) -> Iterator[Segment]:
        for way in ways_to(node, flow.targets, flow.family):
            others = Endpoint(ranges.subtract(way.to, host.local_sources), devices(way.device))
            source = Endpoint(ranges.of(flow.source_of(node, way.source)))
            sent = connection(flow, "sender", host, source, others)
            # After the first packet, a Service's connection is one with its endpoint.
            yield from self._among(way.to, islice(sent, 1 if flow.is_translated else None))

    def _between_nodes(self, flow: Flow, node: Node, host: Host) -> Iterator[Segment]:
        sends = node in self._senders[flow]
        yield from self._to_nodes(flow, node, host) if sends else ()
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
        yield from self._among(flow.targets, neighbours(flow, host, own, peers))
        # Pods find their gateway in the same way, unless a plugin's own rules or programs decide.
        network = self._network
        if 6 in network.pods and not (
            network.has_rules_per_pod or pod_paths.bypasses_routes(node, network)
        ):
            gateways, pods = (
                ranges.of(*pod_paths.own_sources(node, network, flow)),
                self._pods_of(node, 6),
            )
            if pods.addresses and local_routes(node, network, 6):
                yield from neighbours(flow, host, gateways, pods)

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
        for segment in self._from_pods(flow, node, host) if sends else ():
            yield self._by_way_back(segment, node) if segment.stage == "reply" else segment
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

    def _by_way_back(self, replies: Segment, node: Node) -> Segment:
        """A node answers a pod that is not masqueraded by its route to pods: through the tunnel."""
        flow, network = replies.flow, self._network
        ways = ranges.union(pod_paths.of(node, network, flow.family).to_others)
        is_tunnelled = ways and not ranges.subtract(ways, pod_paths.tunnel_devices(node, network))
        if (
            node not in self._unmasked[flow][0]
            or not is_tunnelled
            or pod_paths.bypasses_routes(node, network)
        ):
            return replies
        return replace(replies, packets=replies.packets.ignoring([IN]) & where(IN, ways))

    def _other_pods(self, node: Node, family: int) -> list[Endpoint]:
        others = pod_paths.remote_pods(node, self._network, family)
        ways = pod_paths.of(node, self._network, family).to_others
        return [Endpoint(others, way or devices(None)) for way in ways]

    def _between_pods(self, flow: Flow, node: Node, host: Host) -> Iterator[Segment]:
        family, pods = flow.family, self._pods_of(node, flow.family)
        found: list[Segment] = []
        for remote in self._other_pods(node, flow.family):
            found += connection(flow, "receiver", host, remote, pods)
            found += connection(flow, "sender", host, pods, remote)
        found += connection(flow, "receiver", host, pods, pods)
        yield from self._for_some_pods(found, SRC[family], DST[family])
        masked = self._as_nodes[flow]
        for nodes in routed(node, host, masked) if masked else ():
            sent = self._among(masked, connection(flow, "receiver", host, nodes, pods))
            yield from self._towards_pods(replace(each, is_masqueraded=True) for each in sent)

    def _for_some_pods(self, found: Iterable[Segment], *ends: Field) -> Iterator[Segment]:
        """A plugin that we do not know may rightly allow only the addresses of running pods."""
        return (segment.with_unstated(() if self._network.plugin else ends) for segment in found)

    def _pods_to_services(self, flow: Flow, node: Node, host: Host) -> Iterator[Segment]:
        pods = self._pods_of(node, flow.family)
        found = pod_segments.to_translated_services(flow, node, host, pods)
        return self._for_some_pods(found, SRC[flow.family])

    def _to_own_pods(self, flow: Flow, node: Node, host: Host) -> Iterator[Segment]:
        pods = self._pods_of(node, flow.family)
        for source in pod_paths.own_sources(node, self._network, flow):
            found = connection(flow, "sender", host, Endpoint(ranges.of(source)), pods)
            yield from self._towards_pods(found)

    def _nodes_to_pods(self, flow: Flow, node: Node, host: Host) -> Iterator[Segment]:
        family, network = flow.family, self._network
        sends = node in self._senders[flow]
        for source, to in pod_paths.to_other_pods(node, network, flow) if sends else ():
            found = connection(flow, "sender", host, Endpoint(ranges.of(source)), to)
            yield from self._towards_pods(found)
        by_tunnel, by_wire = (ranges.subtract(c, host.local_sources) for c in self._callers[flow])
        tunnels, ways = pod_paths.tunnel_devices(node, network), []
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


def _callers(flow: Flow, network: Network) -> tuple[Ranges, Ranges]:
    """The senders' addresses for pods: those that they use in a tunnel, and the others."""
    found: dict[bool, list[int]] = {True: [], False: []}
    for node in flow.senders:
        tunnels = pod_paths.tunnel_devices(node, network)
        for source, to in pod_paths.to_other_pods(node, network, flow):
            found[bool(ranges.intersect(to.devices, tunnels))].append(source)
    return ranges.of(*found[True]), ranges.of(*found[False])


def _over_loopback(flow: Flow, node: Node, host: Host) -> Iterator[Segment]:
    return over_loopback(flow, host, ranges.of(flow.address_of(node)))
