"""What is known about a packet, apart from the headers that it was sent with."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from kuberemedy.areas.firewall.model import ranges
from kuberemedy.areas.firewall.model.packets import ALL, NONE, Field, PacketSet, unknown, where
from kuberemedy.areas.firewall.model.ranges import Ranges

MARK_BITS = 0xFFFFFFFF


class Mark(NamedTuple):
    """A 32-bit mark: `(something unknown & unknown_bits) ^ value`."""

    value: int = 0
    unknown_bits: int = 0
    origin: Hashable = None

    @classmethod
    def anything(cls, origin: Hashable) -> Mark:
        return cls(0, MARK_BITS, origin)

    def changed(self, value: int, mask: int) -> Mark:
        """As `--set-xmark`: clear the mask's bits, then flip the value's."""
        return Mark((self.value & ~mask) ^ value, self.unknown_bits & ~mask, self.origin)

    def equals(self, value: int, mask: int) -> PacketSet:
        differing = self.value ^ value
        if value & ~mask or differing & mask & ~self.unknown_bits:
            return NONE
        packets, unknown_bits = ALL, mask & self.unknown_bits
        for bit in range(unknown_bits.bit_length()):
            if unknown_bits >> bit & 1:
                is_set = unknown((self.origin, bit))
                packets &= is_set if differing >> bit & 1 else ~is_set
        return packets


class State(NamedTuple):
    """What the rules so far have done to a packet."""

    mark: Mark = Mark()
    connmark: Mark = Mark()
    rewritten: tuple[tuple[Field, Ranges], ...] = ()
    dnat: bool = False
    snat: bool = False
    redirected: bool = False
    untracked: bool = False
    # conntrack missed an earlier packet of the handshake, so it calls this one INVALID.
    is_out_of_turn: bool = False
    changed_sets: frozenset[str] = frozenset()
    # Changes when a target alters something that the model does not follow, such as the TTL.
    # A match after that change then counts as a different fact from a match before it.
    epoch: int = 0


@dataclass(frozen=True)
class Host:
    """What is known of the machine, as far as one set of packets needs it."""

    family: int
    local_sources: Ranges = ()
    # None where the machine's addresses are not known.
    local_destinations: Ranges | None = None
    broadcasts: Ranges = ()
    # The packets are known to arrive on the interface that routes back to their source.
    reverse_path_holds: bool = False
    # The exceptions to that: these packets arrive on another interface.
    strays: PacketSet = NONE
    # The packets are all possible packets, and earlier hooks may have done anything to them.
    any_packet: bool = False
    # Its open TCP ports. Empty if they are not known.
    listening: frozenset[int] = frozenset()


@dataclass(frozen=True)
class IpSet:
    """An ipset's definition and members, as `ipset save` prints them."""

    name: str
    kind: str
    family: int
    netmask: int | None = None
    members: list[tuple[str, bool]] = field(default_factory=list)
    matches: dict[Hashable, PacketSet | None] = field(default_factory=dict, compare=False)


class View(NamedTuple):
    """A packet as one rule sees it."""

    host: Host
    ipsets: Mapping[str, IpSet]
    hook: str
    state: State
    # Fields whose value here is not the one that the packet was sent with, as after DNAT.
    fixed: Mapping[Field, Ranges]
    # The jumps that led here. A random match may give another answer on a second visit.
    visit: Hashable = None

    def where(self, field: Field, values: Ranges) -> PacketSet:
        actual = self.fixed.get(field)
        if actual is None:
            return where(field, values)
        outside = ranges.subtract(actual, values)
        if not outside:
            return ALL
        return NONE if outside == actual else unknown((field, actual, values))
