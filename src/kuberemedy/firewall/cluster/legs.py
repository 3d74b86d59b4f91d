"""Breaks each flow into legs: sets of packets that one node's firewall must let through.

A leg holds all of a node's peers at once, so the work grows with the fleet, not its square.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kuberemedy.firewall.cluster.flows import NEIGHBOURS, Flow
from kuberemedy.firewall.cluster.network import Network, local_pods
from kuberemedy.firewall.cluster.nodes import Node
from kuberemedy.firewall.model import fields, ranges
from kuberemedy.firewall.model.fields import (
    CT_STATE,
    DPORT,
    DST,
    ICMP_TYPE,
    IN,
    OUT,
    PROTOCOL,
    SPORT,
    SRC,
    TCP,
    UDP,
    CtState,
)
from kuberemedy.firewall.model.packets import ALL, NONE, Field, PacketSet, union, where
from kuberemedy.firewall.model.ranges import Ranges
from kuberemedy.firewall.model.ruleset import Rule
from kuberemedy.firewall.model.shadow import everything_matched
from kuberemedy.firewall.model.state import Host
from kuberemedy.firewall.model.traffic import first_packets, later_packets
from kuberemedy.firewall.model.walk import Walk

Role = Literal["sender", "receiver"]
Stage = Literal["first", "reply", "later"]

INBOUND = ("PREROUTING", "INPUT")
OUTBOUND = ("OUTPUT", "POSTROUTING")
THROUGH = ("PREROUTING", "FORWARD", "POSTROUTING")
# All ports would make a fault of any deliberate block, so a webhook's and DNS's stand for them.
POD_SAMPLE = first_packets(TCP, ranges.of(443)) | first_packets(UDP, ranges.of(53))
_NEIGHBOUR_TYPES = ranges.of(*(kind << 8 for kind in fields.NEIGHBOUR_MESSAGES))
_SOLICITED = fields.networks(["ff02::1:ff00:0/104"], 6)
_ANY_WIRE = fields.interfaces_except("lo", "cali+", "cni+", "docker+", "br-+", "lxc+", "veth+")


@dataclass(frozen=True, eq=False)
class Leg:
    flow: Flow
    role: Role
    hooks: tuple[str, ...]
    packets: PacketSet
    host: Host
    stage: Stage = "first"
    # Fields whose real value we do not know. A verdict that depends on them is undecided.
    unstated: tuple[Field, ...] = ()

    @property
    def peer_field(self) -> Field:
        """The field that holds the address of the flow's other end."""
        is_from_peer = (self.role == "receiver") != (self.stage == "reply")
        return (SRC if is_from_peer else DST)[self.flow.family]


@dataclass(frozen=True)
class Side:
    """One end of a connection as a node sees it: some addresses, behind some devices."""

    addresses: Ranges
    # Empty for the node itself.
    devices: Ranges = ()


def host_of(node: Node, family: int) -> Host:
    own = [node.address[family]] if family in node.address else []
    local = ranges.union([node.routing.local(family), ranges.of(*own)])
    return Host(family, local, local, node.routing.broadcasts(family), reverse_path_holds=True)


def devices(name: str | None) -> Ranges:
    return fields.interfaces(name) if name else _ANY_WIRE


def crossing(source: Side, destination: Side, family: int) -> tuple[tuple[str, ...], PacketSet]:
    """The hooks that packets between two sides cross, and their addresses and devices."""
    packets = where(SRC[family], source.addresses) & where(DST[family], destination.addresses)
    packets &= where(IN, source.devices) if source.devices else ALL
    packets &= where(OUT, destination.devices) if destination.devices else ALL
    hooks = THROUGH if destination.devices else INBOUND
    return hooks if source.devices else OUTBOUND, packets


def connection(
    flow: Flow, role: Role, host: Host, client: Side, server: Side, *, first_only: bool = False
) -> Iterator[Leg]:
    if not (client.addresses and server.addresses):
        return
    hooks, forwards = crossing(client, server, flow.family)
    opening = POD_SAMPLE if flow.protocol is None else first_packets(flow.protocol, flow.ports)
    # Where a pod's device or a route is not known exactly, any of the candidates may be it.
    leg = Leg(flow, role, hooks, forwards & opening, host, unstated=(SPORT, IN, OUT))
    yield leg
    if flow.protocol == TCP and not first_only:
        back_hooks, backwards = crossing(server, client, flow.family)
        replies = backwards & later_packets(flow.ports, is_reply=True)
        yield replace(
            leg, hooks=back_hooks, packets=replies, stage="reply", unstated=(DPORT, IN, OUT)
        )
        yield replace(
            leg, packets=forwards & later_packets(flow.ports, is_reply=False), stage="later"
        )


def nodeport_leg(flow: Flow, node: Node, host: Host, cluster: Ranges) -> Iterator[Leg]:
    """kube-proxy forwards a NodePort, except in its IPVS mode, which takes it in."""
    if node.ruleset is None or flow.protocol is None:
        return
    tables = node.ruleset.tables_of(flow.family)
    nat = {c.name: c for table in tables if table.name == "nat" for c in table.chains.values()}
    is_ipvs = "kube-ipvs0" in node.routing.links or "KUBE-NODE-PORT" in nat
    ports = flow.ports if is_ipvs or flow.outside else ()
    services = [t.chains.get("services") for t in tables if t.manager == "Kubernetes"]
    rules = [r for c in services if c for r in c.rules if "@service-nodeports" in r.text]
    if ("KUBE-NODEPORTS" in nat or rules) and not is_ipvs:
        rules += nat["KUBE-NODEPORTS"].rules if "KUBE-NODEPORTS" in nat else ()
        ports = () if node.is_pasted else _ports_named(rules, flow.protocol, flow.family)
    family = flow.family
    sources = flow.outside or ranges.subtract(fields.ORDINARY_ADDRESSES[family], cluster)
    own = ranges.of(node.address[family]) if node.address else fields.ORDINARY_ADDRESSES[family]
    device = node.routing.device_of(own[0][0], family)
    _, packets = crossing(
        Side(ranges.subtract(sources, host.local_sources), devices(device)), Side(own), family
    )
    packets &= where(OUT, fields.interfaces_except("lo", "docker+", "br-+"))
    unstated = (SPORT, IN, OUT, DST[family], *(() if flow.outside else (SRC[family],)))
    if ports:
        packets &= first_packets(flow.protocol, ports)
        yield Leg(flow, "receiver", ("PREROUTING", "ROUTED"), packets, host, unstated=unstated)


def _ports_named(rules: Sequence[Rule], protocol: int, family: int) -> Ranges:
    wanted = where(PROTOCOL, ranges.of(protocol))
    matched = (everything_matched(rule, family) & wanted for rule in rules)
    return ranges.union(packets.values(DPORT) for packets in matched if DPORT in packets.fields())


class Fleet:
    """The legs of live nodes, from their real addresses and routes."""

    def __init__(self, nodes: Sequence[Node], network: Network) -> None:
        self._nodes = nodes
        self._network = network

    def addresses(self, family: int) -> Ranges:
        return _addresses(self._nodes, family)

    def legs(self, flows: Sequence[Flow]) -> dict[Node, list[Leg]]:
        found: dict[Node, list[Leg]] = defaultdict(list)
        builders = {
            "node": self._between_nodes,
            "pod-to-node": self._pods_to_nodes,
            "pod-to-pod": self._between_pods,
            "nodeport": self._nodeports,
        }
        for flow in flows:
            build = self._neighbours if flow.name == NEIGHBOURS else builders[flow.kind]
            for node, legs in build(flow):
                found[node] += legs if node.ruleset else ()
        return found

    def _between_nodes(self, flow: Flow) -> Iterator[tuple[Node, Iterator[Leg]]]:
        family = flow.family
        targets = _addresses(flow.receivers, family)
        # The addresses that senders really send from, by the receivers that they send to.
        sources: dict[Ranges, list[int]] = defaultdict(list)
        for node in flow.senders:
            own, host = node.address[family], host_of(node, family)
            for way in node.routing.ways_to(targets, family):
                sources[way.to].append(way.source or own)
                others = Side(ranges.subtract(way.to, host.local_sources), devices(way.device))
                yield (
                    node,
                    connection(flow, "sender", host, Side(ranges.of(way.source or own)), others),
                )
        merged = {to: ranges.of(*values) for to, values in sources.items()}
        senders = set(flow.senders)
        for node in flow.receivers:
            own, host = node.address[family], host_of(node, family)
            peers = [values for to, values in merged.items() if ranges.contains(to, own)]
            clients = ranges.subtract(ranges.union([*peers, flow.outside]), host.local_sources)
            here, over_lo = Side(ranges.of(own)), Side(ranges.of(own), fields.LO)
            for way in node.routing.ways_to(clients, family):
                yield (
                    node,
                    connection(flow, "receiver", host, Side(way.to, devices(way.device)), here),
                )
            if flow.with_itself and node in senders:
                yield node, connection(flow, "receiver", host, over_lo, here)
                yield node, connection(flow, "sender", host, here, over_lo)

    def _neighbours(self, flow: Flow) -> Iterator[tuple[Node, Iterator[Leg]]]:
        """Unlike ARP, it crosses the firewall. The kernel does not track it."""
        messages = where(PROTOCOL, ranges.of(fields.ICMPV6)) & where(ICMP_TYPE, _NEIGHBOUR_TYPES)
        messages &= where(CT_STATE, ranges.of(CtState.UNTRACKED))
        everyone = _addresses(flow.receivers, 6)
        for node in flow.receivers:
            own, host = ranges.of(node.address[6]), host_of(node, 6)
            wire = devices(node.routing.device_of(node.address[6], 6))
            peers = ranges.subtract(everyone, host.local_sources)
            ways: list[tuple[Role, Side, Side]] = [
                ("receiver", Side(peers, wire), Side(ranges.union([own, _SOLICITED]))),
                ("sender", Side(own), Side(ranges.union([peers, _SOLICITED]), wire)),
            ]
            for role, source, destination in ways:
                hooks, packets = crossing(source, destination, 6)
                yield (
                    node,
                    iter([Leg(flow, role, hooks, packets & messages, host, unstated=(IN, OUT))]),
                )

    def _pods_of(self, node: Node, family: int) -> Side:
        pods = local_pods(node, self._network, family)
        own = host_of(node, family).local_sources
        return Side(ranges.subtract(pods, own), fields.interfaces(*self._network.pod_devices))

    def _pods_to_nodes(self, flow: Flow) -> Iterator[tuple[Node, Iterator[Leg]]]:
        family = flow.family
        targets = _addresses(flow.receivers, family)
        unmasked: dict[Node, Ranges] = {}
        for node in flow.senders:
            host, pods = host_of(node, family), self._pods_of(node, family)
            for way in node.routing.ways_to(ranges.subtract(targets, host.local_sources), family):
                legs = list(
                    connection(flow, "sender", host, pods, Side(way.to, devices(way.device)))
                )
                yield node, iter(legs)
                if legs and _leaves_unmasked(node, legs[0]):
                    unmasked[node] = pods.addresses
        senders = set(flow.senders)
        everyone = ranges.union(unmasked.values())
        for node in flow.receivers:
            own, host = node.address[family], host_of(node, family)
            here, pods = Side(ranges.of(own)), self._pods_of(node, family)
            if node in senders:
                yield node, connection(flow, "receiver", host, pods, here)
            if any(other is not node for other in unmasked):
                remote = ranges.subtract(everyone, pods.addresses) or everyone
                wire = devices(node.routing.device_of(own, family))
                others = Side(ranges.subtract(remote, host.local_sources), wire)
                yield node, connection(flow, "receiver", host, others, here)

    def _between_pods(self, flow: Flow) -> Iterator[tuple[Node, Iterator[Leg]]]:
        family = flow.family
        everyone = self._network.pods[family]
        for node in flow.receivers:
            host, pods = host_of(node, family), self._pods_of(node, family)
            others = ranges.subtract(everyone, host.local_sources)
            wire = node.routing.device_of(node.address[family], family)
            tunnels = [name for name in self._network.tunnels if name in node.routing.links]
            remote = Side(
                ranges.subtract(others, pods.addresses) or others,
                fields.interfaces(*tunnels) or devices(wire),
            )
            yield node, connection(flow, "receiver", host, remote, pods)
            yield node, connection(flow, "sender", host, pods, remote)
            yield node, connection(flow, "receiver", host, pods, pods)

    def _nodeports(self, flow: Flow) -> Iterator[tuple[Node, Iterator[Leg]]]:
        family = flow.family
        cluster = ranges.union([self.addresses(family), self._network.pods.get(family, ())])
        for node in flow.receivers:
            yield node, nodeport_leg(flow, node, host_of(node, family), cluster)


def _addresses(nodes: Sequence[Node], family: int) -> Ranges:
    return ranges.of(*(node.address[family] for node in nodes if family in node.address))


def _leaves_unmasked(node: Node, leg: Leg) -> bool:
    """Whether the pods' own addresses are seen at the other end, once the node lets them out."""
    if node.ruleset is None:
        return False
    outcomes = Walk(node.ruleset, leg.host).follow(leg.packets, ["POSTROUTING"]).outcomes
    # An ipset that could not be read leaves it open. Masquerading is then the likelier.
    return union(o.packets for o in outcomes if o.state.snat) is NONE
