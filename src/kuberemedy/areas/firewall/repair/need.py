"""Who needs a flow. A repair that newly allows more than this needs --allow."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.cluster.flows import NEIGHBOURS, Group, stated_networks
from kuberemedy.areas.firewall.model.cluster.network import Network
from kuberemedy.areas.firewall.model.cluster.nodes import Node, subnets
from kuberemedy.areas.firewall.model.cluster.segments import (
    INBOUND,
    OUTBOUND,
    Segment,
    addresses_of,
)
from kuberemedy.areas.firewall.model.fields import CT_STATE, DPORT, DST, PROTOCOL, SPORT, SRC
from kuberemedy.areas.firewall.model.packets import ALL, NONE, Field, PacketSet, union, where
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.settings import Settings

_PRIVATE = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"]
PRIVATE = {family: fields.networks(_PRIVATE, family) for family in (4, 6)}


@dataclass(frozen=True)
class Addresses:
    """The cluster's addresses, by family."""

    nodes: dict[int, Ranges]
    pods: dict[int, Ranges]
    # The networks that the operator gave for a group of nodes.
    stated: dict[int, dict[Group, Ranges]]
    # The nodes' subnets. Only private ones: a public one has other people's hosts.
    subnets: dict[int, list[tuple[int, int]]]
    narrow_moved_rules: bool = True
    is_plugin_known: bool = True
    services: dict[int, Ranges] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, nodes: Sequence[Node], network: Network, settings: Settings) -> "Addresses":
        stated = {family: stated_networks(settings, family) for family in (4, 6)}
        every = {f: ranges.union([*stated[f].values(), addresses_of(nodes, f)]) for f in (4, 6)}
        own = {
            f: [each for each in subnets(nodes, f) if not ranges.subtract((each,), PRIVATE[f])]
            for f in (4, 6)
        }
        is_narrow, is_known = settings.narrow_moved_rules, bool(network.plugin)
        return cls(every, network.pods, stated, own, is_narrow, is_known, network.services)

    def is_unknown(self, segment: Segment, field: Field) -> bool:
        """Whether it is not known which addresses one end of a segment may have."""
        are_known = segment.flow.family in self.pods and _holds_pods(segment, field)
        return field in segment.unstated and not are_known

    def with_future_peers(self, segment: Segment, field: Field, values: Ranges) -> Ranges:
        """Adds to one end of a segment the addresses that new pods and nodes will have."""
        flow = segment.flow
        pods = self.pods.get(flow.family, ())
        if _holds_pods(segment, field):
            return pods
        if flow.is_to_services and field is not segment.peer_field:
            return ranges.union([values, self.services.get(flow.family, ())])
        if flow.kind == "pod-to-node" and ranges.intersect(values, pods):
            values = ranges.union([values, pods])
        if field is not segment.peer_field:
            return values
        stated = self.stated[flow.family][segment.peer_group]
        return ranges.union([values, tuple(n for n in stated if ranges.intersect((n,), values))])


def _holds_pods(segment: Segment, field: Field) -> bool:
    """Whether only pods are at this end. A pod that calls a node may arrive masqueraded."""
    flow = segment.flow
    if (field is SRC[flow.family]) == (segment.stage == "reply"):
        return flow.is_to_pods
    return flow.kind in ("pod-to-pod", "pod-to-service") and not segment.is_masqueraded


def at_hook(
    segments: Iterable[Segment], hook: str, known: Addresses, *, has_placeholder: bool
) -> PacketSet:
    """The packets that the segments need at a hook. `ROUTED` is the whole way in, with DNAT."""
    return union(
        _service(segment) & _ends(segment, hook, known, has_placeholder) for segment in segments
    )


def _own_end(segment: Segment, hook: str) -> Field | None:
    """Where the hook sees only the node's own packets, any of its addresses will do."""
    family = segment.flow.family
    if segment.flow.is_to_services:
        return None
    if segment.flow.kind == "nodeport" or (
        segment.hooks == INBOUND and hook in ("INPUT", "ROUTED")
    ):
        return DST[family]
    return SRC[family] if (segment.hooks, hook) == (OUTBOUND, "OUTPUT") else None


def _service(segment: Segment) -> PacketSet:
    flow = segment.flow
    if flow.protocol is None:
        return ALL
    packets = where(PROTOCOL, ranges.of(flow.protocol))
    if flow.name == NEIGHBOURS:
        messages = ranges.merge((kind << 8, kind << 8 | 255) for kind in fields.NEIGHBOUR_MESSAGES)
        return packets & where(fields.ICMP_TYPE, messages)
    if segment.stage == "reply":
        packets &= where(CT_STATE, ranges.of(fields.CtState.ESTABLISHED))
        return packets if flow.is_to_pods else packets & where(SPORT, flow.ports)
    if flow.is_to_pods:
        return packets
    ports = ranges.union([flow.ports, segment.packets.values(DPORT)])
    return packets & where(DPORT, ports)


def _ends(segment: Segment, hook: str, known: Addresses, has_placeholder: bool) -> PacketSet:
    flow, family = segment.flow, segment.flow.family
    if flow.name == NEIGHBOURS:
        return ALL  # The routers need it too, and it never leaves the link.
    packets, own = ALL, _own_end(segment, hook)
    if flow.kind == "pod-to-pod" and hook == "INPUT":
        # A tunnel or a bridge gives the node itself an address among its pods'.
        if not segment.host.local_destinations:
            return NONE
        packets -= where(DST[family], segment.host.local_destinations)
    for field in (end for end in (SRC[family], DST[family]) if end is not own):
        values = segment.packets.values(field)
        if known.is_unknown(segment, field):
            values = values if has_placeholder else ()
        elif field is segment.peer_field:
            values = ranges.union([values, segment.itself, flow.outside])
            values = known.with_future_peers(segment, field, values)
        else:
            values = known.with_future_peers(segment, field, values)
        packets &= where(field, values)
    return packets
