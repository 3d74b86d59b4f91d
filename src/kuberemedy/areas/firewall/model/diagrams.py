"""Sets of packets, as interval decision diagrams.

A node of a diagram tests one field, and has a child for each interval of that field's values.
Equal sets are the same object, so a set tests a field only if the field really matters. This
lets the model say "unknown" only where the verdict depends on something unknown.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from itertools import chain, compress, repeat
from operator import gt, lt
from weakref import WeakValueDictionary

from kuberemedy.areas.firewall.model import ranges
from kuberemedy.areas.firewall.model.ranges import Ranges

LAST_RANK = 1 << 62
_MANY = 200
# The most intervals in a node for one range of values.
_ONE_RANGE = 3


class Field:
    """One dimension of a packet. Diagrams test fields in order of rank."""

    __slots__ = ("__weakref__", "is_unknown", "name", "rank", "top")

    def __init__(self, name: str, rank: int, top: int, *, is_unknown: bool = False) -> None:
        self.name = name
        self.rank = rank
        self.top = top
        self.is_unknown = is_unknown

    def __repr__(self) -> str:
        return self.name


class PacketSet:
    """An immutable set of packets. Build one from ALL, `where` and `unknown`."""

    __slots__ = ("__weakref__", "children", "field", "starts")

    def __init__(
        self, field: Field, starts: tuple[int, ...], children: tuple[PacketSet, ...]
    ) -> None:
        self.field = field
        self.starts = starts
        self.children = children

    def __bool__(self) -> bool:
        return self is not NONE

    def __and__(self, other: PacketSet) -> PacketSet:
        return _combine(_both, self, other)

    def __or__(self, other: PacketSet) -> PacketSet:
        return _combine(_either, self, other)

    def __sub__(self, other: PacketSet) -> PacketSet:
        return _combine(_first_only, self, other)

    def __invert__(self) -> PacketSet:
        return ALL - self

    def ignoring(self, fields: Collection[Field] = ()) -> PacketSet:
        """The packets that are in the set for some value of these fields and of the unknowns."""
        seen: dict[PacketSet, PacketSet] = {}

        def project(node: PacketSet) -> PacketSet:
            if not node.children:
                return node
            if node.field.is_unknown:
                return ALL
            if node not in seen:
                children = [project(child) for child in node.children]
                seen[node] = (
                    union(children)
                    if node.field in fields
                    else diagram(node.field, zip(node.starts, children, strict=True))
                )
            return seen[node]

        return project(self)

    def values(self, field: Field) -> Ranges:
        """Every value that the field has in some packet of the set."""
        found: list[tuple[int, int]] = []
        seen, waiting = {NONE}, [self]
        while waiting:
            node = waiting.pop()
            if node in seen:
                continue
            seen.add(node)
            if node.field.rank < field.rank:
                waiting += node.children
            elif node.field is field:
                found += [span for span, child in node._intervals() if child is not NONE]
            else:
                return ((0, field.top),)
        return ranges.merge(found)

    def has_any(self, field: Field, values: Ranges) -> bool:
        """Whether the field has one of the values in some packet. It builds no diagram."""
        seen, waiting = {NONE}, [self]
        while waiting:
            node = waiting.pop()
            if node in seen:
                continue
            seen.add(node)
            if node.field.rank < field.rank:
                waiting += node.children
            elif node.field is not field:
                return bool(values)
            else:
                for low, high in values:
                    index = bisect_right(node.starts, low)
                    # Two neighbouring intervals are never both empty.
                    if node.children[index - 1] is not NONE or (
                        index < len(node.starts) and node.starts[index] <= high
                    ):
                        return True
        return False

    def meets(self, other: PacketSet) -> bool:
        """Whether some packet is in both. This builds no diagram, and stops at the first."""
        seen, waiting = set(), [(self, other)]
        while waiting:
            left, right = pair = waiting.pop()
            if left is NONE or right is NONE or pair in seen:
                continue
            if left is ALL or right is ALL or left is right:
                return True
            seen.add(pair)
            if right.field.rank < left.field.rank:
                left, right = right, left
            if left.field is not right.field:
                waiting += zip(left.children, repeat(right))
                continue
            if len(left.starts) < len(right.starts):
                left, right = right, left
            for (low, high), child in right._intervals():
                if child is not NONE:
                    first, last = bisect_right(left.starts, low), bisect_right(left.starts, high)
                    waiting += zip(left.children[first - 1 : last], repeat(child))
        return False

    def fields(self) -> set[Field]:
        """The fields on which membership depends."""
        seen, waiting = {self}, [self]
        while waiting:
            fresh = set(waiting.pop().children) - seen
            seen |= fresh
            waiting += fresh
        return {node.field for node in seen if node.children}

    def boxes(self) -> Iterator[dict[Field, Ranges]]:
        """The set as disjoint products of values. A field that is absent has any value."""
        if self is ALL:
            yield {}
        spans_by_child: dict[PacketSet, list[tuple[int, int]]] = {}
        for span, child in self._intervals():
            spans_by_child.setdefault(child, []).append(span)
        for child, spans in spans_by_child.items():
            for box in child.boxes():
                yield {self.field: tuple(spans), **box}

    def sample(self) -> dict[Field, int]:
        """One packet of a set that is not empty. A field that is absent is 0."""
        packet, node = {}, self
        while node.children:
            index = next(index for index, child in enumerate(node.children) if child)
            packet[node.field] = node.starts[index]
            node = node.children[index]
        return packet

    def holds(self, packet: Mapping[Field, int]) -> bool:
        node = self
        while node.children:
            node = node.child_at(packet.get(node.field, 0))
        return node is ALL

    def child_at(self, value: int) -> PacketSet:
        return self.children[bisect_right(self.starts, value) - 1]

    def _intervals(self) -> Iterator[tuple[tuple[int, int], PacketSet]]:
        ends = [start - 1 for start in self.starts[1:]]
        ends.append(self.field.top)
        return zip(zip(self.starts, ends, strict=False), self.children, strict=True)


_LEAF = Field("leaf", LAST_RANK, 0)
ALL = PacketSet(_LEAF, (), ())
NONE = PacketSet(_LEAF, (), ())
_interned: WeakValueDictionary[Hashable, PacketSet] = WeakValueDictionary()


def union(sets: Iterable[PacketSet]) -> PacketSet:
    """Joins the sets in pairs. Adding them one by one would rebuild a growing diagram."""
    level = list(dict.fromkeys(sets)) or [NONE]
    if len(level) > _MANY:
        # Sets of one shape, with close values, have a small union.
        level.sort(key=_shape)
    while len(level) > 1:
        odd_one = level[-1:] if len(level) % 2 else []
        level = [a | b for a, b in zip(level[::2], level[1::2], strict=False)] + odd_one
    return level[0]


def _shape(packets: PacketSet) -> tuple[list[tuple[int, bool]], list[int]]:
    tests, values = [], []
    while packets.children:
        first = 0 if packets.children[0] else 1
        tests.append((packets.field.rank, len(packets.starts) > _ONE_RANGE))
        values.append(packets.starts[first])
        packets = packets.children[first]
    return tests, values


def diagram(field: Field, intervals: Iterable[tuple[int, PacketSet]]) -> PacketSet:
    starts: list[int] = []
    children: list[PacketSet] = []
    for start, child in intervals:
        if not children or child is not children[-1]:
            starts.append(start)
            children.append(child)
    return _interned_node(field, tuple(starts), tuple(children))


def _interned_node(
    field: Field, starts: tuple[int, ...], children: tuple[PacketSet, ...]
) -> PacketSet:
    if len(children) == 1:
        return children[0]
    key = (field, starts, children)
    node = _interned.get(key)
    if node is None:
        node = _interned[key] = PacketSet(field, starts, children)
    return node


# An operation returns its result if it need not look inside the operands, and otherwise None.
Operation = Callable[[PacketSet, PacketSet], PacketSet | None]
_CACHE_SIZE = 1 << 17
_cache: dict[tuple[Operation, PacketSet, PacketSet], PacketSet] = {}


def _both(left: PacketSet, right: PacketSet) -> PacketSet | None:
    if left is right or right is ALL or left is NONE:
        return left
    return right if left is ALL or right is NONE else None


def _either(left: PacketSet, right: PacketSet) -> PacketSet | None:
    if left is right or right is NONE or left is ALL:
        return left
    return right if left is NONE or right is ALL else None


def _first_only(left: PacketSet, right: PacketSet) -> PacketSet | None:
    if left is right or right is ALL or left is NONE:
        return NONE
    return left if right is NONE else None


def _combine(operation: Operation, left: PacketSet, right: PacketSet) -> PacketSet:
    result = operation(left, right)
    if result is None:
        result = _cache.get((operation, left, right))
    if result is not None:
        return result
    if len(_cache) > _CACHE_SIZE:
        _cache.clear()
    if (left.field if left.field.rank < right.field.rank else right.field).is_unknown:
        return _combine_unknowns(operation, left, right)
    if left.field.rank < right.field.rank:
        made = {child: _combine(operation, child, right) for child in dict.fromkeys(left.children)}
        result = _with_children(left, made)
    elif right.field.rank < left.field.rank:
        made = {child: _combine(operation, left, child) for child in dict.fromkeys(right.children)}
        result = _with_children(right, made)
    else:
        result = _merged(operation, left, right)
    _cache[operation, left, right] = result
    return result


def _with_children(node: PacketSet, made: dict[PacketSet, PacketSet]) -> PacketSet:
    children = tuple(map(made.__getitem__, node.children))
    if len(set(made.values())) < len(made):
        return diagram(node.field, zip(node.starts, children, strict=True))
    return node if children == node.children else _interned_node(node.field, node.starts, children)


def _merged(operation: Operation, left: PacketSet, right: PacketSet) -> PacketSet:
    """Combines two nodes of one field. Intervals that the smaller does not change are copied."""
    is_left_large = len(left.starts) >= len(right.starts)
    large, small = (left, right) if is_left_large else (right, left)
    if len(small.starts) > 5 + len(large.starts) // 32:
        kinds = {*left.children, *right.children}
        if len(kinds) == 2 and NONE in kinds:
            return _merged_lists(operation, left, right)
    starts: list[int] = []
    children: list[PacketSet] = []
    ends = (*small.starts[1:], small.field.top + 1)
    for start, end, child in zip(small.starts, ends, small.children, strict=True):
        plain = operation(large, child) if is_left_large else operation(child, large)
        if plain is not None and plain is not large:
            if not children or plain is not children[-1]:
                starts.append(start)
                children.append(plain)
            continue
        first = bisect_right(large.starts, start) - 1
        last = bisect_left(large.starts, end, first)
        for index in range(first, last if plain is None else first + 1):
            new = large.children[index]
            if plain is None:
                pair = (new, child) if is_left_large else (child, new)
                new = _combine(operation, *pair)
            if not children or new is not children[-1]:
                starts.append(large.starts[index] if index > first else start)
                children.append(new)
        if plain is large:
            starts += large.starts[first + 1 : last]
            children += large.children[first + 1 : last]
    return _interned_node(left.field, tuple(starts), tuple(children))


def _merged_lists(operation: Operation, left: PacketSet, right: PacketSet) -> PacketSet:
    """For two nodes whose children are NONE and one other set in turn, as in lists of addresses.

    They are long, and are merged very often, so this has no loop in Python.
    """
    child = left.children[0] or left.children[1]
    end = left.field.top + 1
    lows: list[int] = []
    ends: list[int] = []
    for node, inside in ((left, child), (right, NONE if operation is _first_only else child)):
        edges, first = (*node.starts, end), node.children[0] is not inside
        lows += edges[first:-1:2]
        ends += edges[first + 1 :: 2]
    lows.sort()
    ends.sort()
    # Where the next interval starts after one ends, neither has the values. Where before, both do.
    if operation is _either:
        spans = compress(zip(ends, lows[1:], strict=False), map(gt, lows[1:], ends))
        starts = (lows[0], *chain.from_iterable(spans), ends[-1])
    else:
        spans = compress(zip(lows[1:], ends, strict=False), map(lt, lows[1:], ends))
        starts = tuple(chain.from_iterable(spans))
    starts = starts[:-1] if starts[-1:] == (end,) else starts
    starts, pair = (starts, (child, NONE)) if starts[:1] == (0,) else ((0, *starts), (NONE, child))
    return _interned_node(left.field, starts, (pair * (len(starts) // 2 + 1))[: len(starts)])


def _combine_unknowns(operation: Operation, left: PacketSet, right: PacketSet) -> PacketSet:
    """Does not recurse, because each undecidable match makes a diagram one level deeper."""
    stack = [_Pending(left, right)]
    while True:
        top = stack[-1]
        for pair in top.pairs:
            child = operation(*pair)
            if child is None:
                child = _cache.get((operation, *pair))
            if child is None:
                stack.append(_Pending(*pair))
                break
            top.children.append(child)
        else:
            result = diagram(top.field, zip(top.starts, top.children, strict=True))
            _cache[operation, top.left, top.right] = result
            stack.pop()
            if not stack:
                return result
            stack[-1].children.append(result)


class _Pending:
    """Two nodes, cut into the intervals of their first field in which neither changes."""

    __slots__ = ("children", "field", "left", "pairs", "right", "starts")

    def __init__(self, left: PacketSet, right: PacketSet) -> None:
        self.left, self.right = left, right
        self.children: list[PacketSet] = []
        self.pairs: Iterator[tuple[PacketSet, PacketSet]]
        if left.field.rank < right.field.rank:
            self.field, self.starts = left.field, left.starts
            self.pairs = zip(left.children, repeat(right))
        elif right.field.rank < left.field.rank:
            self.field, self.starts = right.field, right.starts
            self.pairs = zip(repeat(left), right.children)
        else:
            self.field, self.starts = left.field, tuple(sorted({*left.starts, *right.starts}))
            self.pairs = ((left.child_at(start), right.child_at(start)) for start in self.starts)
