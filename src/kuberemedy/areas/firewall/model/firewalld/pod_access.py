"""What firewalld lets pods reach on their node now, read from its chains."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.cluster import segments
from kuberemedy.areas.firewall.model.cluster.checks import Check
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.fields import CT_STATE, DPORT, DST, IN, SRC, TCP_FLAGS, CtState
from kuberemedy.areas.firewall.model.firewalld import layout, rich_rules
from kuberemedy.areas.firewall.model.firewalld.rich_rules import Match
from kuberemedy.areas.firewall.model.packets import NONE, PacketSet, union, where
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.ruleset import Ruleset, Table
from kuberemedy.areas.firewall.model.state import Host
from kuberemedy.areas.firewall.model.walk import Outcome, Walk

NEW = where(CT_STATE, ranges.of(CtState.NEW))
# No rich rule can name these.
_INEXPRESSIBLE = (IN, CT_STATE, TCP_FLAGS)
_LIMIT = re.compile(r"limit rate (\d+/[smhd])")


class Arrivals(NamedTuple):
    """The pods' addresses, each with the interfaces by which its packets reach the node."""

    packets: PacketSet
    # Whether the addresses tell this node's pods from the others.
    identifies_local_pods: bool


def arrivals(node: Node, checks: Sequence[Check], pods: Ranges, family: int) -> Arrivals:
    flows = (each for each in checks if each.flow.is_from_pods)
    first = [
        segment
        for each in flows
        for segment in each.segments
        if (segment.stage, segment.flow.family) == ("first", family)
    ]
    itself = segments.host_of(node, family).local_sources
    sent = ranges.union(
        segment.packets.values(SRC[family]) for segment in first if segment.role == "sender"
    )
    local = ranges.intersect(pods, ranges.union([sent, itself]))
    remote = ranges.subtract(pods, local) or pods
    wire = segments.devices(node.main_device(family))
    ways = [where(SRC[family], remote) & where(IN, wire)]
    for segment in first:
        is_local = not ranges.subtract(segment.packets.values(SRC[family]), local)
        sources = where(SRC[family], local if is_local else remote)
        ways.append(sources & where(IN, segment.packets.values(IN)))
    # The pods' network may include the node's own network, as Calico's default often does.
    for each in node.routing.addresses:
        if each.family == family and each.device != "lo":
            neighbours = ranges.subtract(ranges.intersect(each.subnet, pods), local)
            ways.append(where(SRC[family], neighbours) & where(IN, fields.interfaces(each.device)))
    return Arrivals(union(ways) & NEW, local != pods)


@dataclass
class Access:
    """Each set holds the packets that one of firewalld's rules decides, on any interface."""

    allowed: list[PacketSet] = field(default_factory=list)
    # By rate, such as 3/m.
    limited: dict[str, list[PacketSet]] = field(default_factory=dict)
    # What a rule refuses by name.
    denied: list[PacketSet] = field(default_factory=list)
    # By where it is sent: the port and the address, either of which may be empty.
    forwarded: dict[tuple[str, str], list[PacketSet]] = field(default_factory=dict)
    # The part of `allowed` that passes only by some devices, or on a condition that is not known.
    by_device: PacketSet = NONE
    doubtful: PacketSet = NONE
    zones: list[str] = field(default_factory=list)

    @property
    def everything(self) -> PacketSet:
        return union([*self.allowed, *(p for each in self.limited.values() for p in each)])

    def matches(self, family: int) -> tuple[list[Match], list[Match]]:
        """The matches of the rules that refuse, and of the accepting rules after them.

        A closing rule would refuse the first too, but a later fix must see them as deliberate.
        """
        named = rich_rules.covering(self.denied, family)
        denials = [each for each in named if not each.packets & self.everything]
        refused = union(each.packets for each in denials)
        return denials, rich_rules.covering(self.allowed, family, within=refused)

    def changed(self, *, without: PacketSet, added: PacketSet) -> "Access":
        limited = {rate: [p - without for p in each] for rate, each in self.limited.items()}
        return replace(
            self,
            allowed=[*(each - without for each in self.allowed), added],
            limited=limited,
            denied=[each - added for each in self.denied],
        )


def of(table: Table, packets: PacketSet, family: int) -> Access:
    found, outcomes = Access(), outcomes_in(table, packets, family, "INPUT")
    accepted = union(each.packets for each in outcomes if each.verdict == "accept")
    certain = accepted - (packets - accepted).ignoring()
    for outcome in outcomes:
        assert outcome.place is not None
        owner, rule = layout.owner_of(outcome.place.chain), outcome.place.rule
        unsure = (outcome.packets.ignoring() - certain).ignoring(_INEXPRESSIBLE)
        limit = _LIMIT.search(rule.text) if rule else None
        if outcome.verdict != "accept":
            if owner and owner.part and layout.is_deliberate(outcome, family, "INPUT"):
                found.denied.append(outcome.packets.ignoring(_INEXPRESSIBLE))
        elif limit:
            found.limited.setdefault(limit[1], []).append(unsure)
            found.allowed.append((outcome.packets & certain).ignoring(_INEXPRESSIBLE))
        else:
            found.allowed.append(outcome.packets.ignoring(_INEXPRESSIBLE))
            found.doubtful |= unsure
    found.denied = [each - found.everything for each in found.denied]
    found.by_device = (found.everything & (packets - accepted.ignoring())).ignoring(_INEXPRESSIBLE)
    found.zones = sorted({each.name for each in _owners(outcomes) if each.kind == "zone"})
    for outcome in outcomes_in(table, packets, family, "PREROUTING"):
        if outcome.state.dnat:
            sent = dict(outcome.state.rewritten)
            to = () if outcome.state.redirected else sent.get(DST[family], ())
            address = fields.address_text(to[0][0], family) if to else ""
            target = fields.ports_text(sent.get(DPORT, ())), address
            found.forwarded.setdefault(target, []).append(outcome.packets.ignoring(_INEXPRESSIBLE))
    return found


def outcomes_in(table: Table, packets: PacketSet, family: int, hook: str) -> list[Outcome]:
    """In firewalld's table alone. No pod is taken to have a MAC address that a rule names."""
    chains = {
        name: replace(chain, rules=tuple(r for r in chain.rules if "ether saddr" not in r.text))
        for name, chain in table.chains.items()
    }
    alone = Ruleset((replace(table, chains=chains),))
    outcomes = Walk(alone, Host(family, reverse_path_holds=True)).follow(packets, [hook]).outcomes
    return [each for each in outcomes if each.place or each.state.dnat]


def _owners(outcomes: Iterable[Outcome]) -> Iterator[layout.Owner]:
    places = (place for each in outcomes for place in (*each.via, each.place) if place)
    return filter(None, (layout.owner_of(place.chain) for place in places))
