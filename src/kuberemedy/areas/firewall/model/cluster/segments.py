"""Breaks each flow into segments: sets of packets that one node's firewall must let through.

A segment holds all of a node's peers at once. So the work grows with the number of nodes, and not
with the number of pairs.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.cluster import pod_addresses
from kuberemedy.areas.firewall.model.cluster.flows import Flow, Group, uses_ipvs
from kuberemedy.areas.firewall.model.cluster.network import Network, local_pods
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.cluster.routes import Way
from kuberemedy.areas.firewall.model.fields import DPORT, DST, IN, OUT, SPORT, SRC, TCP, UDP
from kuberemedy.areas.firewall.model.packets import ALL, Field, PacketSet, where
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.ruleset import Rule
from kuberemedy.areas.firewall.model.shadow import everything_matched
from kuberemedy.areas.firewall.model.state import Host
from kuberemedy.areas.firewall.model.traffic import first_packets, later_packets

Role = Literal["sender", "receiver"]
Hooks = tuple[str, ...]
Stage = Literal["first", "reply", "later"]

INBOUND: Hooks = ("PREROUTING", "INPUT")
OUTBOUND: Hooks = ("OUTPUT", "POSTROUTING")
THROUGH = ("PREROUTING", "FORWARD", "POSTROUTING")
# Blocking one port of pods may be deliberate. So we check HTTPS, DNS, and one unassigned port: no
# rule names that one, so it stands for all the ports that no rule names.
_POD_PORTS = ranges.of(443, 23917)
POD_SAMPLE = first_packets(TCP, _POD_PORTS) | first_packets(UDP, ranges.of(53))
# The devices on which a packet may leave after DNAT.
FORWARDED_TO = fields.interfaces_except("lo", "docker+", "br-+")
# With more peers than this, a repair's rule includes the node's own address. See `peers_in`.
FEW = 8
_NEIGHBOUR_TYPES = ranges.of(*(kind << 8 for kind in fields.NEIGHBOUR_MESSAGES))
_SOLICITED = fields.networks(["ff02::1:ff00:0/104"], 6)
_VIRTUAL_DEVICES = ("lo", "cali+", "cni+", "docker+", "br-+", "lxc+", "veth+")
# Where a packet between two nodes' own addresses may arrive: on no device of a pod network.
BETWEEN_NODES = fields.interfaces_except(
    *_VIRTUAL_DEVICES, "flannel+", "tunl0", "vxlan.calico", "vxlan-v6.calico", "cilium_host",
    "cilium_net", "cilium_vxlan", "cilium_geneve", "weave", "kube-bridge", "antrea-gw0",
)  # fmt: skip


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
    # The peers are pods that arrive with their node's address.
    is_masqueraded: bool = False
    # A block leaves the flow undecided: the paste may be an excerpt, or of a host in another role.
    is_tentative: bool = False

    @property
    def peer_field(self) -> Field:
        """The field that holds the address of the flow's other end."""
        is_from_peer = (self.role == "receiver") != (self.stage == "reply")
        return (SRC if is_from_peer else DST)[self.flow.family]

    @property
    def are_peers_pods(self) -> bool:
        if self.role == "receiver":
            return self.flow.is_from_pods and not self.is_masqueraded
        return self.flow.is_to_pods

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
        is_most = every > FEW and 2 * ranges.size(some) > every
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
    host = Host(family, local, local, node.routing.broadcasts(family), reverse_path_holds=True)
    return replace(host, listening=frozenset(node.facts.listening))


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
    host, for_replies = receiving(host, client), receiving(host, server)
    ports = _POD_PORTS if flow.is_to_pods else flow.ports
    opening = POD_SAMPLE if flow.protocol is None else first_packets(flow.protocol, ports)
    # If a pod's device or a route is not known exactly, it may be any of the candidates.
    yield Segment(flow, role, hooks, forwards & opening, host, "first", (SPORT, IN, OUT))
    if flow.protocol == TCP or flow.kind == "pod-to-pod":
        back_hooks, backwards = crossing(server, client, flow.family)
        replies = backwards & later_packets(ports, is_reply=True)
        yield Segment(flow, role, back_hooks, replies, for_replies, "reply", (DPORT, IN, OUT))
        later = forwards & later_packets(ports, is_reply=False)
        yield Segment(flow, role, hooks, later, host, "later", (SPORT, IN, OUT))


def from_outside(flow: Flow, node: Node, sources: Ranges, own: int) -> list[Segment]:
    """The flow to one of the node's addresses, from those sources that are not the node's own."""
    host = host_of(node, flow.family)
    flow = replace(flow, outside=ranges.subtract(sources, host.local_sources))
    ways = routed(node, host, sources)
    here = Endpoint(ranges.of(own))
    return [each for way in ways for each in connection(flow, "receiver", host, way, here)]


def over_loopback(flow: Flow, host: Host, own: Ranges) -> Iterator[Segment]:
    host = replace(host, local_sources=own, local_destinations=own)
    yield from connection(flow, "receiver", host, Endpoint(own, fields.LO), Endpoint(own))
    yield from connection(flow, "sender", host, Endpoint(own), Endpoint(own, fields.LO))


def receiving(host: Host, sender: Endpoint) -> Host:
    strays = ranges.subtract(sender.devices, sender.way_back) if sender.way_back else ()
    return replace(host, strays=where(IN, strays)) if strays else host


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
    _, packets = crossing(on_main_device(node, host, sources), Endpoint(own), family)
    packets &= where(OUT, FORWARDED_TO)
    unstated = (SPORT, IN, OUT, DST[family], *(() if flow.outside else (SRC[family],)))
    if ports:
        packets &= first_packets(flow.protocol, ports)
        yield Segment(flow, "receiver", ("PREROUTING", "ROUTED"), packets, host, unstated=unstated)


def on_main_device(node: Node, host: Host, addresses: Ranges) -> Endpoint:
    """The addresses that are not the node's own, behind the device of its cluster address."""
    others = ranges.subtract(addresses, host.local_sources)
    return Endpoint(others, devices(node.main_device(host.family)))


def behind_its_route(node: Node, address: int, family: int) -> Endpoint:
    route = node.routing.route_to(address, family)
    return Endpoint(ranges.of(address), devices(route.device if route else None))


def routed(node: Node, host: Host, addresses: Ranges) -> Iterator[Endpoint]:
    """The addresses that are not the node's own, each behind the device that its route names."""
    ways = node.routing.ways_to(ranges.subtract(addresses, host.local_sources), host.family)
    return (Endpoint(way.to, devices(way.device)) for way in ways)


def _ports_named(rules: Sequence[Rule], protocol: int, family: int) -> Ranges:
    wanted = where(fields.PROTOCOL, ranges.of(protocol))
    matched = (everything_matched(rule, family) & wanted for rule in rules)
    return ranges.union(packets.values(DPORT) for packets in matched if DPORT in packets.fields())


def addresses_of(nodes: Iterable[Node], family: int) -> Ranges:
    return ranges.of(*(node.address[family] for node in nodes if family in node.address))


def own_pods(node: Node, network: Network, family: int) -> Ranges:
    pods = local_pods(node, network, family)
    if network.has_rules_per_pod:
        named = pod_addresses.with_own_rules(node, network.pods).get(family, ())
        running = ranges.union([named, fields.networks(node.facts.pods, family)])
        pods = ranges.intersect(pods, running)
    return ranges.subtract(pods, host_of(node, family).local_sources)


def ways_to(node: Node, targets: Ranges, family: int) -> list[Way]:
    """A multicast goes out on the cluster's own device, and not by the default route."""
    if ranges.intersect(targets, fields.MULTICAST[family]):
        return [Way(targets, node.main_device(family), None)]
    return node.routing.ways_to(targets, family)
