"""Breaks each flow into segments: sets of packets that one node's firewall must let through.

A segment holds all of a node's peers at once. So the work grows with the number of nodes, and not
with the number of pairs.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.cluster import pod_addresses, pod_paths
from kuberemedy.areas.firewall.model.cluster.flows import (
    LOOPBACK,
    NEIGHBOURS,
    Flow,
    Group,
    uses_ipvs,
)
from kuberemedy.areas.firewall.model.cluster.network import Network, local_pods
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.cluster.routes import Way
from kuberemedy.areas.firewall.model.fields import DPORT, DST, IN, OUT, SPORT, SRC, TCP, UDP
from kuberemedy.areas.firewall.model.packets import ALL, Field, PacketSet, union, where
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.ruleset import Rule, Ruleset
from kuberemedy.areas.firewall.model.shadow import everything_matched
from kuberemedy.areas.firewall.model.state import Host
from kuberemedy.areas.firewall.model.traffic import first_packets, later_packets
from kuberemedy.areas.firewall.model.walk import Walk

Role = Literal["sender", "receiver"]
Hooks = tuple[str, ...]
Stage = Literal["first", "reply", "later"]

INBOUND: Hooks = ("PREROUTING", "INPUT")
OUTBOUND: Hooks = ("OUTPUT", "POSTROUTING")
THROUGH = ("PREROUTING", "FORWARD", "POSTROUTING")
# Blocking one port between pods may be deliberate, so we check only HTTPS (webhooks) and DNS.
POD_SAMPLE = first_packets(TCP, ranges.of(443)) | first_packets(UDP, ranges.of(53))
# With more peers than this, a repair's rule includes the node's own address. See `peers_in`.
_FEW = 8
_NEIGHBOUR_TYPES = ranges.of(*(kind << 8 for kind in fields.NEIGHBOUR_MESSAGES))
_SOLICITED = fields.networks(["ff02::1:ff00:0/104"], 6)
_VIRTUAL_DEVICES = ("lo", "cali+", "cni+", "docker+", "br-+", "lxc+", "veth+")


@dataclass(frozen=True, eq=False)
class Segment:
    flow: Flow
    role: Role
    hooks: Hooks
    packets: PacketSet
    host: Host
    stage: Stage = "first"
    # Fields whose real value we do not know. A verdict that depends on them is undecided.
    unstated: tuple[Field, ...] = ()
    # The node's own addresses, if the flow has them among many other peers.
    itself: Ranges = ()

    @property
    def peer_field(self) -> Field:
        """The field that holds the address of the flow's other end."""
        is_from_peer = (self.role == "receiver") != (self.stage == "reply")
        return (SRC if is_from_peer else DST)[self.flow.family]

    @property
    def peer_group(self) -> Group:
        senders, receivers = self.flow.groups
        return senders if self.role == "receiver" else receivers

    def with_unstated(self, more: Iterable[Field]) -> "Segment":
        return replace(self, unstated=(*self.unstated, *more))

    def peers_in(self, packets: PacketSet) -> Ranges:
        """The peers' addresses in the packets.

        If those are most of many peers, the node's own address is added. All nodes then get the
        same rule and the same message, and not each a list of all the others.
        """
        some = packets.values(self.peer_field)
        if not self.itself:
            return some
        every = ranges.size(self.packets.values(self.peer_field))
        is_most = every > _FEW and 2 * ranges.size(some) > every
        return ranges.union([some, self.itself]) if is_most else some


class Endpoint(NamedTuple):
    """One end of a connection as a node sees it: some addresses, behind some devices."""

    addresses: Ranges
    # Empty for the node itself.
    devices: Ranges = ()
    # The devices that the node's routes to it use, if it does not arrive on those.
    way_back: Ranges = ()


def host_of(node: Node, family: int) -> Host:
    own = [node.address[family]] if family in node.address else []
    local = ranges.union([node.routing.local(family), ranges.of(*own)])
    return Host(family, local, local, node.routing.broadcasts(family), reverse_path_holds=True)


def devices(name: str | None) -> Ranges:
    return fields.interfaces(name) if name else fields.interfaces_except(*_VIRTUAL_DEVICES)


def crossing(source: Endpoint, to: Endpoint, family: int) -> tuple[Hooks, PacketSet]:
    """The hooks that packets between two endpoints cross, and those packets."""
    packets = where(SRC[family], source.addresses) & where(DST[family], to.addresses)
    packets &= where(IN, source.devices) if source.devices else ALL
    packets &= where(OUT, to.way_back or to.devices) if to.devices else ALL
    hooks = THROUGH if to.devices else INBOUND
    return hooks if source.devices else OUTBOUND, packets


def connection(
    flow: Flow, role: Role, host: Host, client: Endpoint, server: Endpoint
) -> Iterator[Segment]:
    """The first packet, and for TCP also the reply and a later packet."""
    if not (client.addresses and server.addresses):
        return
    hooks, forwards = crossing(client, server, flow.family)
    host, for_replies = _receiving(host, client), _receiving(host, server)
    opening = POD_SAMPLE if flow.protocol is None else first_packets(flow.protocol, flow.ports)
    # If a pod's device or a route is not known exactly, it may be any of the candidates.
    yield Segment(flow, role, hooks, forwards & opening, host, "first", (SPORT, IN, OUT))
    if flow.protocol == TCP:
        back_hooks, backwards = crossing(server, client, flow.family)
        replies = backwards & later_packets(flow.ports, is_reply=True)
        yield Segment(flow, role, back_hooks, replies, for_replies, "reply", (DPORT, IN, OUT))
        later = forwards & later_packets(flow.ports, is_reply=False)
        yield Segment(flow, role, hooks, later, host, "later", (SPORT, IN, OUT))


def _receiving(host: Host, sender: Endpoint) -> Host:
    strays = ranges.subtract(sender.devices, sender.way_back) if sender.way_back else ()
    return replace(host, strays=where(IN, strays)) if strays else host


def _to_services(flow: Flow, node: Node, host: Host, pods: Endpoint) -> Iterator[Segment]:
    """IPVS takes a Service's packets only after INPUT has accepted them."""
    family, by_port = flow.family, defaultdict[tuple[int, int], list[int]](list)
    for address, protocol, port in pod_addresses.service_ports(node, family):
        by_port[protocol, port].append(address)
    sent = union(
        first_packets(protocol, ranges.of(port)) & where(DST[family], ranges.of(*addresses))
        for (protocol, port), addresses in by_port.items()
    )
    known = pod_addresses.cluster_ips(node, family)
    if pods.addresses and (known or node.is_pasted):
        own = known or ranges.subtract(fields.ORDINARY_ADDRESSES[family], host.local_sources)
        host = replace(host, local_destinations=ranges.union([host.local_destinations or (), own]))
        hooks, packets = crossing(pods, Endpoint(own), family)
        packets &= sent or POD_SAMPLE
        unstated = (SPORT, IN, OUT, *(() if known else (DST[family],)))
        yield Segment(flow, "receiver", hooks, packets, _receiving(host, pods), "first", unstated)


def of_pasted_pods(
    flow: Flow, node: Node, network: Network, host: Host, here: Endpoint
) -> Iterator[Segment]:
    """The first packets of a pods' flow, where only the node's rules are known."""
    family, known = flow.family, network.pods.get(flow.family, ())
    addresses = known or fields.ORDINARY_ADDRESSES[family]
    own = pod_addresses.with_own_rules(node, network.pods).get(family, addresses)
    pods = Endpoint(own, network.pod_interfaces, pod_paths.way_back(network))
    remote = Endpoint(addresses, fields.interfaces(*network.tunnels) or devices(None))
    ends: tuple[Field, ...] = (SRC[family], DST[family])
    if flow.is_to_services:
        found = [_to_services(flow, node, host, pods)]
        ends = () if known else (SRC[family],)
    elif flow.kind == "pod-to-node":
        found = [connection(flow, "receiver", host, pods, here)]
        # Which of the nodes' addresses is this node's own is never known.
        ends = (DST[family],) if known else ends
    else:
        host = replace(host, local_destinations=())
        found = [
            connection(flow, "receiver", host, remote, pods),
            connection(flow, "sender", host, pods, remote),
        ]
        # A plugin that we do not know may allow only the addresses of running pods.
        ends = () if known and network.plugin else ends
    return (s.with_unstated(ends) for each in found for s in each if s.stage == "first")


def neighbours(flow: Flow, host: Host, own: Ranges, peers: Endpoint) -> Iterator[Segment]:
    """IPv6 neighbour discovery. Unlike ARP, it crosses the firewall. conntrack ignores it."""
    messages = where(fields.PROTOCOL, ranges.of(fields.ICMPV6))
    messages &= where(fields.ICMP_TYPE, _NEIGHBOUR_TYPES)
    messages &= where(fields.CT_STATE, ranges.of(fields.CtState.UNTRACKED))
    hooks, packets = crossing(peers, Endpoint(ranges.union([own, _SOLICITED])), 6)
    yield Segment(flow, "receiver", hooks, packets & messages, host, unstated=(IN, OUT))
    to_peers = Endpoint(ranges.union([peers.addresses, _SOLICITED]), peers.devices)
    hooks, packets = crossing(Endpoint(own), to_peers, 6)
    yield Segment(flow, "sender", hooks, packets & messages, host, unstated=(IN, OUT))


def nodeport_segment(flow: Flow, node: Node, host: Host, cluster: Ranges) -> Iterator[Segment]:
    """A NodePort's packets go through FORWARD, or through INPUT in kube-proxy's IPVS mode."""
    if node.ruleset is None or flow.protocol is None:
        return
    family, tables = flow.family, node.ruleset.tables_of(flow.family)
    nat = {c.name: c for table in tables if table.name == "nat" for c in table.chains.values()}
    is_ipvs = uses_ipvs(node, family)
    ports = flow.ports if is_ipvs or flow.outside else ()
    services = [t.chains.get("services") for t in tables if t.manager == "Kubernetes"]
    rules = [r for c in services if c for r in c.rules if "@service-nodeports" in r.text]
    if ("KUBE-NODEPORTS" in nat or rules) and not is_ipvs:
        rules += nat["KUBE-NODEPORTS"].rules if "KUBE-NODEPORTS" in nat else ()
        ports = () if node.is_pasted else _ports_named(rules, flow.protocol, family)
    sources = flow.outside or ranges.subtract(fields.ORDINARY_ADDRESSES[family], cluster)
    own = ranges.of(node.address[family]) if node.address else fields.ORDINARY_ADDRESSES[family]
    _, packets = crossing(_on_main_device(node, host, sources), Endpoint(own), family)
    packets &= where(OUT, fields.interfaces_except("lo", "docker+", "br-+"))
    unstated = (SPORT, IN, OUT, DST[family], *(() if flow.outside else (SRC[family],)))
    if ports:
        packets &= first_packets(flow.protocol, ports)
        yield Segment(flow, "receiver", ("PREROUTING", "ROUTED"), packets, host, unstated=unstated)


def _on_main_device(node: Node, host: Host, addresses: Ranges) -> Endpoint:
    """The addresses that are not the node's own, behind the device of its cluster address."""
    others = ranges.subtract(addresses, host.local_sources)
    return Endpoint(others, devices(node.main_device(host.family)))


def routed(node: Node, host: Host, addresses: Ranges) -> Iterator[Endpoint]:
    """The addresses that are not the node's own, each behind the device that its route names."""
    ways = node.routing.ways_to(ranges.subtract(addresses, host.local_sources), host.family)
    return (Endpoint(way.to, devices(way.device)) for way in ways)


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


def _ports_named(rules: Sequence[Rule], protocol: int, family: int) -> Ranges:
    wanted = where(fields.PROTOCOL, ranges.of(protocol))
    matched = (everything_matched(rule, family) & wanted for rule in rules)
    return ranges.union(packets.values(DPORT) for packets in matched if DPORT in packets.fields())


class Fleet:
    """The segments of live nodes, from their real addresses and routes.

    `groups` are the nodes' equivalence classes. Only the rules of each first node are walked.
    """

    def __init__(
        self, groups: Sequence[Sequence[Node]], network: Network, flows: Sequence[Flow]
    ) -> None:
        nodes = [node for group in groups for node in group]
        self._network, self._flows = network, flows
        self._is_large = len(nodes) > _FEW
        self._cluster = {
            family: ranges.union([addresses_of(nodes, family), network.pods.get(family, ())])
            for family in (4, 6)
        }
        self._senders = {flow: set(flow.senders) for flow in flows}
        self._receivers = {flow: set(flow.receivers) for flow in flows}
        self._sources = {flow: self._real_sources(flow) for flow in flows if flow.kind == "node"}
        to_nodes = (f for f in flows if f.kind == "pod-to-node" and not f.is_to_services)
        self._unmasked = {flow: self._seen_pods(flow, groups) for flow in to_nodes}
        self._masked = {flow: self._masquerading(flow) for flow in self._unmasked}

    def segments(self, node: Node) -> list[Segment]:
        builders = {
            "node": self._between_nodes,
            "pod-to-node": self._pods_to_nodes,
            "pod-to-pod": self._between_pods,
            "nodeport": self._nodeports,
        }
        hosts = {family: host_of(node, family) for family in node.address}
        found: list[Segment] = []
        for flow in self._flows:
            if node in self._senders[flow] or node in self._receivers[flow]:
                build = self._neighbours if flow.name == NEIGHBOURS else builders[flow.kind]
                build = _over_loopback if flow.name == LOOPBACK and flow.bound else build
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
        own, peers = ranges.of(node.address[6]), _on_main_device(node, host, flow.targets)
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
            yield from _to_services(flow, node, host, self._pods_of(node, family))
            return
        yield from self._from_pods(flow, node, host) if sends else ()
        if node not in self._receivers[flow]:
            return
        here, pods = Endpoint(ranges.of(flow.address_of(node))), self._pods_of(node, family)
        yield from connection(flow, "receiver", host, pods, here) if sends else ()
        unmasked, everyone = self._unmasked[flow]
        if any(other is not node for other in unmasked):
            remote = ranges.subtract(everyone, pods.addresses) or everyone
            yield from connection(flow, "receiver", host, _on_main_device(node, host, remote), here)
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
        # A plugin that we do not know may rightly allow only the addresses of running pods.
        unknown = () if self._network.plugin else (SRC[family], DST[family])
        return (segment.with_unstated(unknown) for segment in found)

    def _nodeports(self, flow: Flow, node: Node, host: Host) -> Iterator[Segment]:
        found = nodeport_segment(flow, node, host, self._cluster[flow.family])
        return self._among(flow.outside, found)


def _over_loopback(flow: Flow, node: Node, host: Host) -> Iterator[Segment]:
    own = ranges.of(flow.address_of(node))
    host = replace(host, local_sources=own, local_destinations=own)
    yield from connection(flow, "receiver", host, Endpoint(own, fields.LO), Endpoint(own))
    yield from connection(flow, "sender", host, Endpoint(own), Endpoint(own, fields.LO))


def addresses_of(nodes: Iterable[Node], family: int) -> Ranges:
    return ranges.of(*(node.address[family] for node in nodes if family in node.address))


def own_pods(node: Node, network: Network, family: int) -> Ranges:
    pods = local_pods(node, network, family)
    if network.has_rules_per_pod:
        named = pod_addresses.with_own_rules(node, network.pods).get(family, ())
        running = ranges.union([named, fields.networks(node.facts.pods, family)])
        pods = ranges.intersect(pods, running)
    return ranges.subtract(pods, host_of(node, family).local_sources)


def layout_of(node: Node, network: Network, flows: Sequence[Flow]) -> Hashable:
    """What decides a node's segments, apart from its addresses and its routes to other nodes."""
    routing, found = node.routing, list[Hashable]()
    for family, address in node.address.items():
        found.append(pod_paths.of(node, network, family) if family in network.pods else None)
        found += (routing.arrival_device(address, family), uses_ipvs(node, family))
        found.append(network.has_rules_per_pod and own_pods(node, network, family))
    for flow in (each for each in flows if each.family in node.address):
        if flow.kind == "node" and (flow.bound or flow.shared):
            targets = flow.targets
            ways = ways_to(node, targets, flow.family)
            found += ((way.to is targets or way.to, way.device) for way in ways)
            found.append(routing.device_of(flow.address_of(node), flow.family))
            found.append(ranges.intersect(flow.shared, routing.local(flow.family)))
        if flow.balancers:
            found.append(flow.ports[0][0] in node.facts.listening)
    return tuple(found)


def ways_to(node: Node, targets: Ranges, family: int) -> list[Way]:
    """A multicast goes out on the cluster's own device, and not by the default route."""
    if ranges.intersect(targets, fields.MULTICAST[family]):
        return [Way(targets, node.main_device(family), None)]
    return node.routing.ways_to(targets, family)


def _keeps_its_source(ruleset: Ruleset, segment: Segment) -> bool:
    """Whether the packets leave the node without being masqueraded."""
    outcomes = Walk(ruleset, segment.host).follow(segment.packets, ["POSTROUTING"]).outcomes
    # If the answer depends on an ipset that could not be read, masquerading is the more likely.
    return not any(each.packets for each in outcomes if each.state.snat)
