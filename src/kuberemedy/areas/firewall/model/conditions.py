"""The tests that a rule makes. Each test selects the set of packets that pass it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import and_
from typing import Protocol

from kuberemedy.areas.firewall.model import fields, ipsets, ranges
from kuberemedy.areas.firewall.model.fields import CT_STATE, DPORT, DST, IN, SPORT, SRC, CtState
from kuberemedy.areas.firewall.model.packets import (
    ALL,
    NONE,
    Field,
    PacketSet,
    union,
    unknown,
    where,
)
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.state import View

_WITH_PORTS = where(fields.PROTOCOL, ranges.of(*fields.PORT_PROTOCOLS))


class Condition(Protocol):
    def select(self, view: View) -> PacketSet:
        """The packets that pass."""

    @property
    def doubt(self) -> str:
        """What is not known, in words. It is shown if a verdict depends on this test."""


@dataclass(frozen=True)
class Header:
    """A field has one of some values."""

    field: Field
    values: Ranges

    @cached_property
    def _as_sent(self) -> PacketSet:
        return where(self.field, self.values)

    def select(self, view: View) -> PacketSet:
        return view.where(self.field, self.values) if self.field in view.fixed else self._as_sent

    @property
    def doubt(self) -> str:
        return f"the {self.field.name} is not known"


@dataclass(frozen=True)
class Original(Header):
    """A field had one of some values when the connection began, before any NAT."""

    def select(self, view: View) -> PacketSet:
        earlier = unknown((self.field, self.values, "original"))
        if view.host.any_packet:
            return earlier
        known = view.where(CT_STATE, ranges.of(CtState.NEW))
        if self.field in (SPORT, DPORT):
            # For other protocols, conntrack keeps something else in the ports' place.
            known &= _WITH_PORTS
        return (known & self._as_sent) | (earlier - known)


@dataclass(frozen=True)
class Not:
    inner: Condition

    def select(self, view: View) -> PacketSet:
        return ~self.inner.select(view)

    @property
    def doubt(self) -> str:
        return self.inner.doubt


@dataclass(frozen=True)
class AnyOf:
    choices: tuple[Condition, ...]

    def select(self, view: View) -> PacketSet:
        return union(choice.select(view) for choice in self.choices)

    @property
    def doubt(self) -> str:
        return _likeliest_doubt(self.choices)


@dataclass(frozen=True)
class AllOf:
    parts: tuple[Condition, ...]

    def select(self, view: View) -> PacketSet:
        return reduce(and_, (part.select(view) for part in self.parts), ALL)

    @property
    def doubt(self) -> str:
        return _likeliest_doubt(self.parts)


def any_of(choices: Sequence[Condition]) -> Condition:
    return choices[0] if len(choices) == 1 else AnyOf(tuple(choices))


def _likeliest_doubt(conditions: tuple[Condition, ...]) -> str:
    never_known = (each for each in conditions if isinstance(each, Undecidable | Unpredictable))
    return next((each.doubt for each in (*never_known, *conditions)), "")


@dataclass(frozen=True, eq=False)
class Rows(AnyOf):
    """Many combinations of header values, such as a map of every Service. It caches."""

    tested: tuple[Field, ...]
    _selected: dict[Hashable, PacketSet] = field(default_factory=dict, repr=False)

    def select(self, view: View) -> PacketSet:
        key = tuple(view.fixed.get(each) for each in self.tested)
        if key not in self._selected:
            self._selected[key] = super().select(view)
        return self._selected[key]


@dataclass(frozen=True)
class IsFamily:
    """The packet is of this IP version. In an `inet` table, `ip saddr` implies such a test."""

    family: int
    doubt = ""

    def select(self, view: View) -> PacketSet:
        return ALL if view.host.family == self.family else NONE


@dataclass(frozen=True)
class MarkIs:
    value: int
    mask: int
    of_connection: bool = False
    doubt = "the mark is not known"

    def select(self, view: View) -> PacketSet:
        mark = view.state.connmark if self.of_connection else view.state.mark
        return mark.equals(self.value, self.mask)


@dataclass(frozen=True)
class Translated:
    """The connection's destination (DNAT) or source (SNAT) was changed."""

    kind: str

    def select(self, view: View) -> PacketSet:
        if view.state.dnat if self.kind == "DNAT" else view.state.snat:
            return ALL if view.host.any_packet else ~self._left_as_sent(view)
        return TRACKED.select(view) & unknown(self.kind) if view.host.any_packet else NONE

    def _left_as_sent(self, view: View) -> PacketSet:
        """The kernel does not count NAT that leaves the address and the port as they were."""
        is_destination, host = self.kind == "DNAT", view.host
        address, port = (DST, DPORT) if is_destination else (SRC, SPORT)
        new = dict(view.state.rewritten)
        packets = where(port, new[port]) if port in new else ALL
        addresses = new.get(address[host.family])
        if is_destination and view.state.redirected and host.local_destinations is not None:
            addresses = ranges.union([host.local_destinations, fields.LOOPBACK[host.family]])
        elif addresses == ((0, address[host.family].top),):
            return NONE
        if addresses is None:
            return packets
        packets &= where(address[host.family], addresses)
        return packets if ranges.size(addresses) == 1 else packets & unknown((self, addresses))

    @property
    def doubt(self) -> str:
        return f"it is not known whether {self.kind} changed the connection"


TRACKED = Header(CT_STATE, ranges.of(CtState.NEW, CtState.ESTABLISHED, CtState.RELATED))


@dataclass(frozen=True)
class AddressType:
    """The routing table's class of the source or destination, as `-m addrtype` sees it."""

    is_source: bool
    kind: str
    doubt = "the node's own addresses are not known"

    def select(self, view: View) -> PacketSet:
        family = view.host.family
        address = (SRC if self.is_source else DST)[family]
        multicast = view.where(address, fields.MULTICAST[family])
        broadcast = view.where(
            address, ranges.union([fields.BROADCAST[family], view.host.broadcasts])
        )
        if view.state.redirected and not self.is_source:
            multicast = broadcast = NONE
        elif view.host.any_packet:
            broadcast |= unknown((address, "broadcast")) - multicast
        if self.kind in ("MULTICAST", "BROADCAST"):
            return multicast if self.kind == "MULTICAST" else broadcast
        if self.kind not in ("LOCAL", "UNICAST"):
            return unknown((address, self.kind)) if view.host.any_packet else NONE
        local = view.where(address, fields.LOOPBACK[family]) | self._local(view, address)
        if self.kind == "LOCAL":
            return local - multicast - broadcast
        # For IPv6 the kernel looks at the address, not at the routes, to see if it is unicast.
        return ~multicast if family == 6 else ~(local | multicast | broadcast)

    def _local(self, view: View, address: Field) -> PacketSet:
        host = view.host
        if host.any_packet:
            return unknown((address, "local"))
        if self.is_source:
            if view.hook == "OUTPUT":
                return ALL
            return view.where(address, host.local_sources) | view.where(IN, fields.LO)
        if view.hook == "INPUT" or view.state.redirected:
            return ALL
        if view.hook == "FORWARD":
            return NONE
        if host.local_destinations is None:
            return unknown((address, "local", view.state.rewritten))
        return view.where(address, host.local_destinations)


@dataclass(frozen=True)
class AddressTypes(AnyOf):
    """A list of classes. For IPv6, all the classes that need no route lookup must match."""

    choices: tuple[AddressType, ...]

    def select(self, view: View) -> PacketSet:
        if view.host.family == 4:
            return super().select(view)
        shown = [c for c in self.choices if c.kind in ("UNICAST", "MULTICAST", "UNSPEC")]
        routed = tuple(choice for choice in self.choices if choice not in shown)
        return AllOf((*shown, *([AnyOf(routed)] if routed else []))).select(view)


@dataclass(frozen=True)
class SentTo:
    """The packet was sent as a BROADCAST or a MULTICAST. NAT does not change that."""

    kind: str
    doubt = AddressType.doubt

    def select(self, view: View) -> PacketSet:
        as_sent = view._replace(state=view.state._replace(redirected=False), fixed={})
        return AddressType(False, self.kind).select(as_sent)


SENT_TO_HOST = Not(AnyOf((SentTo("BROADCAST"), SentTo("MULTICAST"))))


@dataclass(frozen=True)
class InSet:
    name: str
    directions: tuple[str, ...]

    def select(self, view: View) -> PacketSet:
        is_stale = self.name in view.state.changed_sets
        members = None if is_stale else ipsets.select(self.name, self.directions, view)
        if members is None:
            return unknown((self, view.state.rewritten, view.state.epoch))
        return members

    @property
    def doubt(self) -> str:
        return f"the members of ipset {self.name} are not known (`ipset save` prints them)"


@dataclass(frozen=True)
class ReversePath:
    doubt: str = "the reverse-path check depends on the node's routes"
    # A loose check asks only for some route back, on any interface.
    is_loose: bool = False

    def select(self, view: View) -> PacketSet:
        if not view.host.reverse_path_holds:
            return unknown(self)
        return ALL if self.is_loose else ~view.host.strays


LOOSE_REVERSE_PATH = ReversePath(
    "the loose reverse-path check depends on the node's routes", is_loose=True
)


@dataclass(frozen=True)
class Unusual:
    """A test that no ordinary first packet passes, such as one for an IPv6 extension header."""

    text: str

    def select(self, view: View) -> PacketSet:
        return unknown(self) if view.host.any_packet else NONE

    @property
    def doubt(self) -> str:
        return f"{self.text} depends on the packet"


@dataclass(frozen=True)
class Undecidable:
    """A fact about the packet that the model does not have, such as its MAC address."""

    text: str
    doubt: str = field(compare=False)

    @classmethod
    def of(cls, text: str) -> Undecidable:
        return cls(text, f"kuberemedy cannot evaluate `{text[:120]}`")

    def select(self, view: View) -> PacketSet:
        return unknown((self.text, view.hook, view.state.rewritten, view.state.epoch))


@dataclass(frozen=True, eq=False)
class Unpredictable:
    """A test that may give another answer each time, such as a rate limit."""

    doubt: str

    def select(self, view: View) -> PacketSet:
        return unknown((self, view.hook, view.visit))


@dataclass(frozen=True)
class Drawn:
    """A random number or a hash, from 0 to `top`, has one of some values."""

    generator: Hashable
    values: Ranges
    top: int
    doubt = "the rule uses a random number or a hash, which differs for each connection"

    def select(self, view: View) -> PacketSet:
        return unknown((self.generator, view.hook, view.visit), self.values, self.top)
