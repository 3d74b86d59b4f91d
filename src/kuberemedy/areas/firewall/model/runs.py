"""Cuts a long chain into runs of rules that a walk can take at once.

Rule by rule, each match rebuilds the set of packets that are left, and that set keeps growing.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from socket import inet_aton
from typing import NamedTuple

from kuberemedy.areas.firewall.model import ranges
from kuberemedy.areas.firewall.model.actions import Continue, Decide, Jump, Meaning, Return
from kuberemedy.areas.firewall.model.conditions import Header
from kuberemedy.areas.firewall.model.fields import DST, SRC
from kuberemedy.areas.firewall.model.packets import NONE, Field, PacketSet
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.ruleset import Rule
from kuberemedy.core.errors import InputError

LONG = 64
_ADDRESSES = (*SRC.values(), *DST.values())
# kube-proxy's rule for a Service's address. What this matches can be read without an error.
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_PORT = r"(?:\d{1,4}|[1-5]\d{4}|6[0-4]\d{3})"
_TO_A_SERVICE = re.compile(
    rf"-d ((?:{_OCTET}\.){{3}}{_OCTET})/32 -p (tcp|udp|sctp)"
    rf'(?: -m comment --comment "\w[^"\\]*+")? -m \2 --dport {_PORT} -j KUBE-[\w-]++',
    re.ASCII,
)


class AddressList:
    """Rules that differ only in one source or destination, such as bans."""

    def __init__(self, steps: list[Meaning], positions: range) -> None:
        tests = [each for each in map(_address_test, steps) if each]
        self.field: Field = tests[0].field
        self._values = dict(zip(positions, (test.values for test in tests), strict=True))
        others = (each for each in steps[0].conditions if each is not tests[0])
        every = Header(self.field, ranges.union(self._values.values()))
        # What all the rules do together.
        self.meaning = Meaning((*others, every), steps[0].action)
        # A packet that two rules match would enter a called chain twice.
        self.is_one_rule = not isinstance(steps[0].action, Jump) or (
            ranges.size(every.values) == sum(map(ranges.size, self._values.values()))
        )

    def naming(self, addresses: Ranges) -> Iterator[int]:
        """The positions of the rules that name one of the addresses."""
        return naming(((position, own) for position, (own,) in self._values.items()), addresses)

    def after(self, position: int) -> Meaning:
        """What the rules below the position do together."""
        *others, every = self.meaning.conditions
        assert isinstance(every, Header)
        if isinstance(self.meaning.action, Jump):
            above = ranges.union(v for p, v in self._values.items() if p <= position)
            every = Header(self.field, ranges.subtract(every.values, above))
        return Meaning((*others, every), self.meaning.action)


class _Part(NamedTuple):
    matched: PacketSet
    taken: PacketSet
    halves: "tuple[_Part, _Part] | None" = None


class Run(NamedTuple):
    positions: range
    # No rule calls a chain or changes a packet.
    is_plain: bool = False
    addresses: AddressList | None = None
    # Each rule is for one IPv4 destination. It is not read until a packet may be for that one.
    destinations: Sequence[tuple[int, int]] = ()


def naming(spans: Iterable[tuple[int, tuple[int, int]]], addresses: Ranges) -> Iterator[int]:
    """Of positions that each have a span of addresses, those whose span has one of `addresses`."""
    lows = [low for low, _ in addresses]
    for position, (low, high) in spans:
        index = bisect_right(lows, high)
        if index and addresses[index - 1][1] >= low:
            yield position


def first_matches(
    matched: Sequence[PacketSet], steps: Sequence[Meaning]
) -> tuple[list[PacketSet], PacketSet]:
    """What each rule of a plain run gets of the packets that it matches, and what they all take."""
    shares: list[PacketSet] = []

    def halved(first: int, end: int) -> _Part:
        if end - first == 1:
            takes = not isinstance(steps[first].action, Continue)
            return _Part(matched[first], matched[first] if takes else NONE)
        middle = (first + end) // 2
        above, below = halved(first, middle), halved(middle, end)
        return _Part(above.matched | below.matched, above.taken | below.taken, (above, below))

    def share(part: _Part, gone: PacketSet) -> None:
        if part.halves is None:
            shares.append(part.matched - gone)
            return
        above, below = part.halves
        share(above, gone & above.matched)
        share(below, (gone & below.matched) | (above.taken & below.matched))

    if not matched:
        return [], NONE
    # The last rule often matches all that is left, which would make every part above it costly.
    end = len(matched) - 1
    others = halved(0, end) if end else _Part(NONE, NONE)
    if end:
        share(others, NONE)
    return [*shares, matched[end] - others.taken], others.taken | halved(end, end + 1).taken


def of(rules: tuple[Rule, ...]) -> list[Run]:
    return _cut(rules) if len(rules) >= LONG else [Run(range(1, len(rules) + 1))]


@lru_cache(maxsize=16)
def _cut(rules: tuple[Rule, ...]) -> list[Run]:
    runs: list[Run] = []
    done = end = 0
    for is_service, group in groupby((_TO_A_SERVICE.fullmatch(rule.text) for rule in rules), bool):
        found = list(group)
        start, end = end, end + len(found)
        if is_service and len(found) >= LONG:
            runs += _by_meaning(rules[done:start], done + 1)
            spans = [(int.from_bytes(inet_aton(each[1])),) * 2 for each in found if each]
            runs.append(Run(range(start + 1, end + 1), destinations=spans))
            done = end
    return runs + _by_meaning(rules[done:], done + 1)


def _by_meaning(rules: tuple[Rule, ...], first: int) -> list[Run]:
    try:
        steps = [rule.meaning for rule in rules]
    except InputError:
        # A rule that cannot be read is an error only if a packet reaches it.
        return [Run(range(first, first + len(rules)))]
    kinds: list[AddressList | bool] = []
    for shape, group in groupby(steps, _shape):
        same = list(group)
        if shape and len(same) >= LONG:
            positions = range(first + len(kinds), first + len(kinds) + len(same))
            kinds += [AddressList(same, positions)] * len(same)
        else:
            kinds += (isinstance(step.action, Decide | Return | Continue) for step in same)
    runs, start = [], first
    for kind, members in groupby(kinds):
        positions = range(start, start := start + len(list(members)))
        is_plain = isinstance(steps[positions[0] - first].action, Decide | Return | Continue)
        addresses = kind if isinstance(kind, AddressList) else None
        runs.append(Run(positions, is_plain and len(positions) >= LONG, addresses))
    return runs


def _address_test(step: Meaning) -> Header | None:
    for each in step.conditions:
        if type(each) is Header and each.field in _ADDRESSES and len(each.values) == 1:
            return each
    return None


def _shape(step: Meaning) -> object:
    """The rule without its address. None if it cannot be in a list of addresses."""
    test = _address_test(step)
    if test is None or not isinstance(step.action, Decide | Return | Jump):
        return None
    others = tuple(each for each in step.conditions if each is not test)
    # A called chain may change marks, but no rule changes a header and then goes on.
    headers = (getattr(each, "inner", each) for each in others)
    if isinstance(step.action, Jump) and not all(type(each) is Header for each in headers):
        return None
    return test.field, others, step.action
