"""Builds sets of packets. diagrams.py stores and combines them.

Each fact that the model cannot decide becomes an `unknown` field. Like any bit of a header, it is
true for some packets and false for others. So the rest of the model needs no three-valued logic.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from itertools import count
from weakref import WeakValueDictionary

from kuberemedy.areas.firewall.model.diagrams import (
    ALL,
    LAST_RANK,
    NONE,
    Field,
    PacketSet,
    diagram,
    union,
)
from kuberemedy.areas.firewall.model.ranges import Ranges

__all__ = [
    "ALL",
    "NONE",
    "Field",
    "PacketSet",
    "intersection",
    "overlap",
    "union",
    "unknown",
    "where",
]


_unknown_fields: WeakValueDictionary[Hashable, Field] = WeakValueDictionary()
# The newest unknown is tested first, so that adding one never recurses through the older.
_unknown_ranks = count(LAST_RANK - 1, -1)


def where(field: Field, values: Ranges) -> PacketSet:
    """The packets whose field has one of the values."""
    intervals = [] if values and values[0][0] == 0 else [(0, NONE)]
    for low, high in values:
        intervals.append((low, ALL))
        if high < field.top:
            intervals.append((high + 1, NONE))
    return diagram(field, intervals)


def unknown(key: Hashable, values: Ranges = ((1, 1),), top: int = 1) -> PacketSet:
    """The packets for which an unknown fact is true. Equal keys name the same fact."""
    field = _unknown_fields.get(key)
    if field is None:
        field = _unknown_fields[key] = Field("unknown", next(_unknown_ranks), top, is_unknown=True)
    return where(field, values)


def intersection(sets: Iterable[PacketSet]) -> PacketSet:
    """Begins with the last field, so that each set only adds a node above the others."""
    packets = ALL
    for each in sorted(sets, key=lambda each: -each.field.rank):
        packets = each & packets
    return packets


def overlap(sets: Iterable[PacketSet]) -> PacketSet:
    """The packets that are in two or more of the sets."""
    seen = twice = NONE
    for packets in sets:
        twice |= seen & packets
        seen |= packets
    return twice
