"""Finds the rules that may stop some packets, among very many."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from heapq import merge
from itertools import accumulate
from operator import or_
from typing import NamedTuple

from kuberemedy.areas.firewall.model.fields import DPORT, DST, PROTOCOL, SRC
from kuberemedy.areas.firewall.model.packets import Field, PacketSet
from kuberemedy.areas.firewall.model.ruleset import Place

# A page's masks take memory by the square of its size.
_PAGE = 4096
# The lowest and the highest value of each field that some packets restrict.
Bounds = dict[Field, tuple[int, int]]


class Stop(NamedTuple):
    """Packets that certainly go no further in the chain, and the rule that stops them."""

    number: int
    packets: PacketSet
    place: Place
    verdict: str | None


class Index:
    """In each method, only the stops whose number is below `earlier` count."""

    def __init__(self, stops: Sequence[Stop], family: int) -> None:
        self._fields = (SRC[family], DST[family], DPORT, PROTOCOL)
        self._first = {stop.verdict: stop.number for stop in reversed(stops)}
        rows = [(stop, self._bounds(stop.packets)) for stop in stops]
        # With close addresses on one page, most questions need only that page.
        rows.sort(key=lambda row: [row[1].get(field, (-1, 0)) for field in self._fields])
        pages = (rows[start : start + _PAGE] for start in range(0, len(rows), _PAGE))
        self._pages = [_Page(page, self._fields) for page in pages]

    def has(self, verdict: str, earlier: int) -> bool:
        return self._first.get(verdict, earlier) < earlier

    def first_to_stop(self, packet: dict[Field, int], earlier: int) -> Stop | None:
        bounds = {field: (packet.get(field, 0),) * 2 for field in self._fields}
        stops = self._within(bounds, earlier, None, ())
        return next((stop for stop in stops if stop.packets.holds(packet)), None)

    def meeting(
        self,
        packets: PacketSet,
        earlier: int,
        verdict: str | None = None,
        *,
        in_a_named_field: bool = False,
    ) -> Iterable[Stop]:
        """The stops that may overlap the packets, in their order.

        With `in_a_named_field`, only those that name a port or an address where the packets do.
        """
        if not in_a_named_field:
            return self._within(self._bounds(packets), earlier, verdict, ())
        tested = packets.fields()
        named = [field for field in self._fields if field in tested and field is not PROTOCOL]
        return self._within(self._bounds(packets), earlier, verdict, named) if named else ()

    def _bounds(self, packets: PacketSet) -> Bounds:
        tested = packets.fields()
        values = ((field, packets.values(field)) for field in self._fields if field in tested)
        return {f: (spans[0][0], spans[-1][1]) for f, spans in values if spans != ((0, f.top),)}

    def _within(
        self, bounds: Bounds, earlier: int, verdict: str | None, named: Sequence[Field]
    ) -> Iterable[Stop]:
        masks = ((page, page.mask(bounds, earlier, verdict, named)) for page in self._pages)
        found = [page.of(mask) for page, mask in masks if mask]
        return found[0] if len(found) == 1 else merge(*found) if found else ()


class _Page:
    """Some stops. A set of them is a bit mask."""

    def __init__(self, rows: list[tuple[Stop, Bounds]], indexed: Sequence[Field]) -> None:
        rows = sorted(rows, key=lambda row: row[0].number)
        self._stops = [stop for stop, _ in rows]
        self._numbers = [stop.number for stop in self._stops]
        self._spans = {f: _Spans(f, [bounds.get(f) for _, bounds in rows]) for f in indexed}
        self._with_verdict: dict[str | None, int] = defaultdict(int)
        for bit, stop in enumerate(self._stops):
            self._with_verdict[stop.verdict] |= 1 << bit

    def mask(
        self, bounds: Bounds, earlier: int, verdict: str | None, named: Sequence[Field]
    ) -> int:
        mask = self._with_verdict[verdict] if verdict else -1
        for field, (low, high) in bounds.items():
            mask &= self._spans[field].overlapping(low, high)
            if not mask:
                return 0
        if named:
            mask &= reduce(or_, (self._spans[field].restricting for field in named))
        return mask & (1 << bisect_left(self._numbers, earlier)) - 1

    def of(self, mask: int) -> Iterator[Stop]:
        while mask:
            lowest = mask & -mask
            yield self._stops[lowest.bit_length() - 1]
            mask ^= lowest


class _Spans:
    """The lowest and highest value of one field in each stop."""

    def __init__(self, field: Field, spans: Sequence[tuple[int, int] | None]) -> None:
        lows: dict[int, int] = defaultdict(int)
        highs: dict[int, int] = defaultdict(int)
        self.restricting = 0
        for bit, span in enumerate(spans):
            low, high = span or (0, field.top)
            lows[low] |= 1 << bit
            highs[high] |= 1 << bit
            self.restricting |= bool(span) << bit
        self._lows, self._highs = sorted(lows), sorted(highs)
        self._started = list(accumulate(map(lows.__getitem__, self._lows), or_, initial=0))
        self._ended = list(accumulate(map(highs.__getitem__, self._highs), or_, initial=0))

    def overlapping(self, low: int, high: int) -> int:
        if high < self._lows[0] or low > self._highs[-1]:
            return 0
        started = self._started[bisect_right(self._lows, high)]
        return started & ~self._ended[bisect_left(self._highs, low)]
