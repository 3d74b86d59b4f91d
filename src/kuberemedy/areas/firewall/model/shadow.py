"""Finds dead rules, which no packet reaches, and rules that earlier rules partly override.

Every result is certain. If the model cannot decide an earlier rule, the later rule counts as alive.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from kuberemedy.areas.firewall.model import actions, fields, ranges
from kuberemedy.areas.firewall.model.actions import Action, Decide, Jump, Meaning, Return
from kuberemedy.areas.firewall.model.fields import CT_STATE, IN, CtState
from kuberemedy.areas.firewall.model.packets import (
    NONE,
    Field,
    PacketSet,
    intersection,
    union,
    where,
)
from kuberemedy.areas.firewall.model.ruleset import Chain, Place, Rule, Table
from kuberemedy.areas.firewall.model.state import Host, Mark, State, View
from kuberemedy.areas.firewall.model.stops import Index, Stop

_NEW_FROM_OUTSIDE = where(CT_STATE, ranges.of(CtState.NEW)) - where(IN, fields.LO)
# The work for one table, in rules that are looked at: so much, and so much more for each rule.
_WORK, _WORK_PER_RULE = 10_000, 8
# The most earlier rules that are combined to show that one rule is dead.
_MOST_STOPS = 300
_MOST_BLAMED = 6


class Shadow(NamedTuple):
    place: Place
    is_dead: bool
    by: tuple[Place, ...]


@dataclass
class _Budget:
    left: int
    unanalysed: list[Place]


def shadows(
    table: Table,
    skips: Callable[[str], object] = lambda _: False,
    unanalysed: list[Place] | None = None,
) -> Iterator[Shadow]:
    """`skips` names the chains that are neither examined nor looked into.

    The rules that would cost too much count as alive, and are added to `unanalysed`.
    """
    chains = [c for c in table.chains.values() if not (table.manager or skips(c.name))]
    work = (_WORK + _WORK_PER_RULE * sum(len(c.rules) for c in chains)) * len(table.families)
    budget = _Budget(work, [] if unanalysed is None else unanalysed)
    for chain in (each for each in chains if len(each.rules) > 1):
        found = [dict(_ChainAnalysis(table, f, skips, budget).run(chain)) for f in table.families]
        for place in sorted({p for each in found for p in each}, key=lambda p: p.position or 0):
            yield from _in_all_families([each[place] for each in found if place in each])


def _in_all_families(found: list[Shadow]) -> Iterator[Shadow]:
    """A rule for both IP versions is dead only if it is dead in both."""
    is_dead = all(each.is_dead for each in found)
    by = tuple(dict.fromkeys(p for each in found if each.is_dead == is_dead for p in each.by))
    if by:
        yield Shadow(found[0].place, is_dead, by)


def everything_matched(rule: Rule, family: int) -> PacketSet:
    """Every packet that the rule could match, on any host and with any history."""
    return _matched(rule.meaning, open_view(family))


def verdict_of(place: Place) -> str | None:
    """`accept` or `block`. None for any other rule, such as a jump."""
    action = actions.final(place.rule.meaning.action) if place.rule else None
    if not isinstance(action, Decide) or action.verdict == "unknown":
        return None
    return "accept" if action.verdict == "accept" else "block"


def open_view(family: int, epoch: int = 0, visit: object = None) -> View:
    """How a rule sees any packet, on any host and with any marks."""
    # ipsets are left unknown. Their members change, so an empty set does not make a rule dead.
    host, state = _anything(family, epoch)
    return View(host, {}, "", state, {}, visit)


@lru_cache(maxsize=8)
def _anything(family: int, epoch: int) -> tuple[Host, State]:
    state = State(Mark.anything(("mark", epoch)), Mark.anything(("connmark", epoch)), epoch=epoch)
    return Host(family, any_packet=True), state


def _leaves_chain(action: Action) -> bool:
    return isinstance(action, Return) or (isinstance(action, Jump) and not action.comes_back)


def _matched(step: Meaning, view: View) -> PacketSet:
    return intersection([condition.select(view) for condition in step.conditions])


class _ChainAnalysis:
    def __init__(
        self, table: Table, family: int, skips: Callable[[str], object], budget: _Budget
    ) -> None:
        self._table = table
        self._skips = skips
        self._family = family
        self._budget = budget
        self._stops: list[Stop] = []
        self._epoch = 0
        self._visit = 0
        self._entered: set[tuple[str, PacketSet, int]] = set()
        self._is_incomplete = False

    def run(self, chain: Chain) -> Iterator[tuple[Place, Shadow]]:
        """Yields every rule that matches a packet of this family. `by` may be empty."""
        entries = []
        for position, rule in enumerate(chain.rules, 1):
            place = Place(self._table, chain.name, position)
            matched = self._match(rule.meaning)
            entries.append((place, matched, len(self._stops), self._is_incomplete))
            # No rule comes after the last, so what that one stops does not matter.
            is_last = position == len(chain.rules)
            for action, packets in () if is_last else self._parts(rule.meaning.action, matched):
                if _leaves_chain(action):
                    self._stop(packets, place)
                else:
                    self._note(action, place, packets)
        index = Index(self._stops, self._family)
        for place, matched, earlier, is_incomplete in entries:
            if not matched:
                continue
            used = self._cover(index, matched, earlier)
            if used:
                by = self._blamed(index, place, matched, used)
                yield place, Shadow(place, True, tuple(dict.fromkeys(stop.place for stop in by)))
                continue
            if used is None or is_incomplete:
                self._budget.unanalysed.append(place)
            yield place, Shadow(place, False, _opponents(index, place, matched, earlier))

    def _stop(self, packets: PacketSet, place: Place) -> None:
        self._stops.append(Stop(len(self._stops), packets, place, verdict_of(place)))

    def _match(self, step: Meaning) -> PacketSet:
        self._visit += 1
        return _matched(step, open_view(self._family, self._epoch, self._visit))

    def _parts(self, action: Action, matched: PacketSet) -> Iterator[tuple[Action, PacketSet]]:
        """A rule's simple actions. This is lazy, so that each test sees the changes before it."""
        if isinstance(action, actions.InTurn):
            for step in action.steps:
                yield from self._parts(step.action, matched & self._match(step))
        elif isinstance(action, actions.OneOf):
            # A map reads its key once, even if one of its jumps then changes the key.
            view = open_view(self._family, self._epoch, self._visit)
            for step in action.steps:
                taken = matched & _matched(step, view)
                matched -= taken
                yield from self._parts(step.action, taken)
        elif matched:
            yield action, matched

    def _note(self, action: Action, place: Place, matched: PacketSet) -> None:
        is_followed = isinstance(action, Jump) and not self._skips(action.chain)
        if isinstance(action, Jump) and is_followed and self._budget.left > 0:
            self._descend(self._table.chains[action.chain], matched)
        elif (
            isinstance(action, Jump | actions.Change) or getattr(action, "verdict", "") == "unknown"
        ):
            self._is_incomplete |= is_followed
            # The marks may have changed, so earlier tests of them no longer apply.
            self._epoch += 1
        elif not isinstance(action, actions.Continue):
            self._stop(matched, place)

    def _descend(self, chain: Chain, entering: PacketSet) -> None:
        if (chain.name, entering, self._epoch) in self._entered:
            return
        self._entered.add((chain.name, entering, self._epoch))
        self._budget.left -= len(chain.rules)
        # Those that leave are joined only when a later rule stops something.
        left: list[PacketSet] = []
        for position, rule in enumerate(chain.rules, 1):
            if left and not isinstance(rule.meaning.action, Return):
                entering, left = entering - union(left), []
            matched = entering & self._match(rule.meaning)
            for action, packets in self._parts(rule.meaning.action, matched):
                if not isinstance(action, Return):
                    self._note(action, Place(self._table, chain.name, position), packets)
                if _leaves_chain(action):
                    left.append(packets)

    def _cover(self, index: Index, packets: PacketSet, earlier: int) -> list[Stop] | None:
        """Earlier rules that together stop all the packets.

        It is empty if some packets get through, and None if the answer would cost too much.
        """
        # For most rules, any one packet shows that they are alive.
        if index.first_to_stop(packets.sample(), earlier) is None:
            return []
        used: list[Stop] = []
        remaining = packets
        while remaining:
            packet = ((remaining & _NEW_FROM_OUTSIDE) or remaining).sample()
            stop = index.first_to_stop(packet, earlier)
            if stop is None:
                return []
            if len(used) >= _MOST_STOPS or (used and self._budget.left <= 0):
                whole = (s for s in index.meeting(packets, earlier) if not packets - s.packets)
                last = next(whole, None) if self._budget.left > 0 else None
                self._budget.left -= earlier
                return [*used, last] if last else None
            self._budget.left -= bool(used)
            used.append(stop)
            remaining -= stop.packets
        return used

    def _blamed(
        self, index: Index, place: Place, packets: PacketSet, used: list[Stop]
    ) -> list[Stop]:
        """The rules that make a rule dead, after any that give its packets the other verdict."""
        needed, verdict = _needed(packets, used), verdict_of(place)
        fresh = packets & _NEW_FROM_OUTSIDE
        if not (fresh and verdict) or any(stop.verdict != verdict for stop in needed):
            return needed
        if not fresh - used[0].packets and used[0].verdict != verdict:
            return [used[0], *needed]
        # An exception to a rule is also meant for a copy of that rule.
        is_copy = needed[0].packets is packets and fresh - union(s.packets for s in used[:-1])
        if verdict == "accept" or is_copy:
            return needed
        return [*self._accepting(index, fresh, max(stop.number for stop in needed)), *needed]

    def _accepting(self, index: Index, packets: PacketSet, earlier: int) -> list[Stop]:
        """The first few ACCEPTs that really get some of the packets."""
        found: list[Stop] = []
        for stop in index.meeting(packets, earlier, "accept"):
            shared = stop.packets & packets
            if shared and not self._cover(index, shared, stop.number):
                found.append(stop)
            if len(found) == _MOST_BLAMED:
                break
        return found


def _opponents(index: Index, place: Place, packets: PacketSet, earlier: int) -> tuple[Place, ...]:
    """Earlier rules with the other verdict that name some of the same ports or addresses."""
    verdict = verdict_of(place)
    other = "block" if verdict == "accept" else "accept"
    if verdict is None or not index.has(other, earlier):
        return ()
    stops = index.meeting(packets, earlier, other, in_a_named_field=True)
    tested, fresh = packets.fields(), NONE
    found = []
    for stop in stops:
        fresh = fresh or packets & _NEW_FROM_OUTSIDE
        if stop.packets.meets(fresh) and _has_no_new_unknown(stop.packets, tested):
            found.append(stop.place)
    return tuple(dict.fromkeys(found))


def _needed(packets: PacketSet, used: list[Stop]) -> list[Stop]:
    if not packets - used[-1].packets:
        return used[-1:]
    needed = list(used)
    for stop in used[:20]:
        others = [other for other in needed if other is not stop]
        if not packets - union(other.packets for other in others):
            needed = others
    return needed


def _has_no_new_unknown(packets: PacketSet, known: set[Field]) -> bool:
    return all(field in known for field in packets.fields() if field.is_unknown)
