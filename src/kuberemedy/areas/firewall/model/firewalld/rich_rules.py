"""Writes sets of packets as firewalld's rich rules."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.fields import DPORT, DST, ICMP_TYPE, PROTOCOL, SPORT, SRC
from kuberemedy.areas.firewall.model.firewalld import layout
from kuberemedy.areas.firewall.model.packets import ALL, NONE, Field, PacketSet, union, where
from kuberemedy.areas.firewall.model.ranges import Ranges

CLOSING_PRIORITY = 32000
# The messages that can begin an exchange. firewalld accepts errors as related, before any zone.
_ICMP_TYPES = {
    4: {
        8: "echo-request",
        9: "router-advertisement",
        10: "router-solicitation",
        13: "timestamp-request",
    },
    6: {
        128: "echo-request",
        133: "router-solicitation",
        134: "router-advertisement",
        135: "neighbour-solicitation",
        136: "neighbour-advertisement",
    },
}
_WITH_PORTS = {fields.TCP: "tcp", fields.UDP: "udp", fields.SCTP: "sctp", 33: "dccp"}


@dataclass(frozen=True)
class Match:
    """What one rich rule matches. An empty network or range is any."""

    family: int
    source: str = ""
    destination: str = ""
    protocol: int | None = None
    ports: str = ""
    source_ports: str = ""
    icmp_type: int | None = None

    @property
    def packets(self) -> PacketSet:
        found = ALL if self.protocol is None else where(PROTOCOL, ranges.of(self.protocol))
        for field, network in ((SRC, self.source), (DST, self.destination)):
            if network:
                found &= where(field[self.family], fields.networks([network], self.family))
        for port, span in ((DPORT, self.ports), (SPORT, self.source_ports)):
            if span:
                found &= where(port, fields.ports(span))
        if self.icmp_type is not None:
            found &= where(ICMP_TYPE, _codes(self.icmp_type))
        return found

    def rule(self, action: str, priority: int = 0) -> str:
        return " ".join(filter(None, [self.head(priority), self._element(), action]))

    def head(self, priority: int = 0) -> str:
        """The rule up to its addresses."""
        words = ["rule", f'priority="{priority}"' if priority else "", f'family="ipv{self.family}"']
        for end, network in (("source", self.source), ("destination", self.destination)):
            if network:
                short = network.removesuffix(f"/{fields.ADDRESS_BITS[self.family]}")
                words.append(f'{end} address="{short}"')
        return " ".join(filter(None, words))

    def _element(self) -> str:
        if self.protocol is None:
            return ""
        if self.icmp_type is not None:
            return f'icmp-type name="{_ICMP_TYPES[self.family][self.icmp_type]}"'
        name = _WITH_PORTS.get(self.protocol) or fields.protocol_name(self.protocol)
        if self.ports:
            return f'port port="{self.ports}" protocol="{name}"'
        if self.source_ports:
            return f'source-port port="{self.source_ports}" protocol="{name}"'
        return f'protocol value="{name}"'


def closing_rule(network: str, family: int, priority: int = CLOSING_PRIORITY) -> str:
    """Rejects whatever no earlier rule accepts from a network."""
    return Match(family, network).rule(f'reject type="{layout.CLOSING_REJECTS[family]}"', priority)


def expressible(family: int) -> PacketSet:
    """All packets, except those of protocols that this IP version does not use."""
    other = fields.ICMP_OF[6 if family == 4 else 4]
    return ~where(PROTOCOL, ranges.of(0, other))


def covering(parts: list[PacketSet], family: int, *, within: PacketSet = NONE) -> list[Match]:
    """A few matches that cover all the parts, and if possible nothing else outside `within`.

    No rule can name both ports of a packet, so a part that needs both gets a wider match.
    """
    room = union([within, *parts]) | ~expressible(family)
    found: list[Match] = []
    covered = NONE
    for part in parts:
        for box in (part & expressible(family)).boxes():
            for match in _matches(_widened(box, room, family), family):
                if match.packets - covered:
                    found.append(match)
                    covered |= match.packets
    return found


def _codes(icmp_type: int) -> Ranges:
    return ((icmp_type << 8, icmp_type << 8 | 0xFF),)


def _widened(box: dict[Field, Ranges], room: PacketSet, family: int) -> dict[Field, Ranges]:
    """Earlier rules cut holes in what a later one decides. This fills those that are in `room`."""

    def packets(of: dict[Field, Ranges]) -> PacketSet:
        return ~union(~where(field, values) for field, values in of.items())

    for field in (SPORT, ICMP_TYPE, DST[family], DPORT, PROTOCOL):
        rest = {other: values for other, values in box.items() if other is not field}
        is_needed = field is PROTOCOL and {SPORT, DPORT, ICMP_TYPE} & box.keys()
        if not (is_needed or packets(rest) - room):
            box = rest
    rest = {other: values for other, values in box.items() if other is not SRC[family]}
    every = ((0, SRC[family].top),)
    sources = ranges.subtract(every, (packets(rest) - room).values(SRC[family]))
    return {**box, SRC[family]: sources}


def _matches(box: dict[Field, Ranges], family: int) -> Iterator[Match]:
    sources = fields.cidrs(box[SRC[family]], family)
    destinations = fields.cidrs(box[DST[family]], family) if DST[family] in box else [""]
    for source, destination in product(sources, destinations):
        match = Match(family, source, destination)
        if PROTOCOL not in box:
            yield match
        for low, high in box.get(PROTOCOL, ()):
            for number in range(low, high + 1):
                yield from _of_protocol(replace(match, protocol=number), box)


def _of_protocol(match: Match, box: dict[Field, Ranges]) -> Iterator[Match]:
    if match.protocol in _WITH_PORTS and DPORT in box:
        yield from (replace(match, ports=fields.ports_text((span,))) for span in box[DPORT])
    elif match.protocol in _WITH_PORTS and SPORT in box:
        yield from (replace(match, source_ports=fields.ports_text((span,))) for span in box[SPORT])
    elif match.protocol == fields.ICMP_OF[match.family] and ICMP_TYPE in box:
        kinds = _ICMP_TYPES[match.family]
        named = (each for each in kinds if ranges.intersect(_codes(each), box[ICMP_TYPE]))
        yield from (replace(match, icmp_type=each) for each in named)
    else:
        yield match
