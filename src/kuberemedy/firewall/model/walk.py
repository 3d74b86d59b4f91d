"""Follows a set of packets through the hooks and chains, as the kernel would."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from kuberemedy.firewall.model import fields, ranges
from kuberemedy.firewall.model.actions import (
    Change,
    Continue,
    Decide,
    Jump,
    Return,
    Translate,
    Verdict,
)
from kuberemedy.firewall.model.conditions import AddressType
from kuberemedy.firewall.model.fields import CT_STATE, IN, OUT, CtState
from kuberemedy.firewall.model.packets import NONE, Field, PacketSet, where
from kuberemedy.firewall.model.ruleset import CONNTRACK_PRIORITY, Chain, Place, Rule, Ruleset, Table
from kuberemedy.firewall.model.state import Host, State, View

_FIRST_PACKETS = where(CT_STATE, ranges.of(CtState.NEW))


class Outcome(NamedTuple):
    """The fate of some packets, which are always given with the headers they were sent with."""

    verdict: Verdict
    packets: PacketSet
    state: State
    # For accepted packets, the filter table's decision; None if there was no such table.
    place: Place | None = None
    # The jumps that led to the place. For a policy, the rule that left the chain early.
    via: tuple[Place, ...] = ()
    doubt: str = ""


class Doubt(NamedTuple):
    place: Place
    reason: str


@dataclass
class Walk:
    """One walk's results. `unstated` are header fields whose real value is not known."""

    ruleset: Ruleset
    host: Host
    unstated: Collection[Field] = ()
    outcomes: list[Outcome] = field(default_factory=list)
    # Every rule that matched some packet, and every policy that applied, in order.
    path: list[Place] = field(default_factory=list)
    doubts: list[tuple[Field, Doubt]] = field(default_factory=list)

    def follow(self, packets: PacketSet, hooks: Iterable[str], state: State | None = None) -> Walk:
        """Walks the hooks in turn. The hook `ROUTED` is INPUT or FORWARD, by destination."""
        alive = [Outcome("accept", packets, state or State())]
        for hook in hooks:
            alive = self._route(alive) if hook == "ROUTED" else self._hook(hook, alive)
        self.outcomes += alive
        return self

    def _route(self, alive: list[Outcome]) -> list[Outcome]:
        staying, passing = [], []
        for outcome in alive:
            view = self._view("PREROUTING", 0, outcome.state)
            local = AddressType(is_source=False, kind="LOCAL").select(view)
            staying.append(outcome._replace(packets=outcome.packets & local))
            passing.append(outcome._replace(packets=outcome.packets - local))
        return self._hook("INPUT", staying) + self._hook("FORWARD", passing)

    def _hook(self, hook: str, alive: list[Outcome]) -> list[Outcome]:
        for table, chain in self.ruleset.base_chains(self.host.family, hook):
            merged: dict[Outcome, PacketSet] = {}
            for before in alive:
                for after in self._base_chain(table, chain, before):
                    if after.verdict != "accept":
                        self.outcomes.append(after)
                    elif after.packets:
                        key = after._replace(packets=NONE)
                        merged[key] = merged.get(key, NONE) | after.packets
            alive = [key._replace(packets=packets) for key, packets in merged.items()]
        return [outcome for outcome in alive if outcome.packets]

    def _base_chain(self, table: Table, chain: Chain, before: Outcome) -> list[Outcome]:
        entering = before.packets
        if table.name == "nat":
            # NAT sees a connection's first packet, and only until something translates it.
            state = before.state
            translated = state.snat if chain.hook in ("INPUT", "POSTROUTING") else state.dnat
            entering = NONE if translated or state.untracked else entering & _FIRST_PACKETS
        decided = _ChainWalk(self, table, chain).run(entering, before.state)
        keeps_credit = table.name != "filter" or bool(before.place and before.place.position)
        return [before._replace(packets=before.packets - entering)] + [
            after._replace(place=before.place, via=before.via)
            if after.verdict == "accept" and keeps_credit
            else after
            for after in decided
        ]

    def _view(self, hook: str, priority: int, state: State, visit: object = None) -> View:
        fixed = dict(state.rewritten)
        if hook in ("PREROUTING", "INPUT"):
            fixed[OUT] = fields.NO_INTERFACE
        elif hook == "OUTPUT":
            fixed[IN] = fields.NO_INTERFACE
        if state.untracked:
            fixed[CT_STATE] = ranges.of(CtState.UNTRACKED)
        elif priority < CONNTRACK_PRIORITY and hook in ("PREROUTING", "OUTPUT"):
            fixed[CT_STATE] = ranges.of(CtState.INVALID)
        return View(self.host, self.ruleset.ipsets, hook, state, fixed, visit)


class _Leaving(NamedTuple):
    """Packets that leave a chain undecided, by RETURN, goto or its end."""

    packets: PacketSet
    state: State
    by: Place | None


class _ChainWalk:
    """The way through one base chain and all that it calls."""

    def __init__(self, walk: Walk, table: Table, base: Chain) -> None:
        self._walk = walk
        self._table = table
        self._base = base
        self._hook = base.hook or ""
        self._decided: list[Outcome] = []

    def run(self, packets: PacketSet, state: State) -> list[Outcome]:
        if not packets:
            return []
        policy = Place(self._table, self._base.name, None)
        verdict = self._base.policy or "unknown"
        doubt = "" if self._base.policy else f"the input does not show all of {self._base.name}"
        for left in self._chain(self._base, {state: packets}, ()):
            self._walk.path.append(policy)
            via = (left.by,) if left.by else ()
            self._decided.append(Outcome(verdict, left.packets, left.state, policy, via, doubt))
        return self._decided

    def _chain(
        self, chain: Chain, alive: dict[State, PacketSet], via: tuple[Place, ...]
    ) -> list[_Leaving]:
        leaving: list[_Leaving] = []
        visit = tuple(place.rule for place in via)
        views: dict[State, View] = {}
        for position, rule in enumerate(chain.rules, 1):
            if not alive:
                break
            place = Place(self._table, chain.name, position)
            matched = {}
            for state, packets in alive.items():
                if state not in views:
                    views[state] = self._walk._view(self._hook, self._base.priority, state, visit)
                if selected := self._match(rule, place, packets, views[state]):
                    matched[state] = selected
            if not matched:
                continue
            self._walk.path.append(place)
            if isinstance(rule.meaning.action, Continue):
                continue
            alive = {s: rest for s, p in alive.items() if (rest := p - matched.get(s, NONE))}
            for going_on in self._act(rule, place, matched, via):
                if going_on.by:
                    leaving.append(going_on)
                else:
                    alive[going_on.state] = alive.get(going_on.state, NONE) | going_on.packets
        return leaving + [_Leaving(packets, state, None) for state, packets in alive.items()]

    def _match(self, rule: Rule, place: Place, packets: PacketSet, view: View) -> PacketSet:
        splitting = []
        for condition in rule.meaning.conditions:
            selected = condition.select(view)
            narrowed = packets & selected
            if not narrowed:
                return NONE
            if narrowed is not packets:
                splitting.append((condition, selected))
            packets = narrowed
        if not isinstance(rule.meaning.action, Continue):
            self._walk.doubts += [
                (tested, Doubt(place, condition.doubt))
                for condition, selected in splitting
                for tested in sorted(selected.fields(), key=lambda each: each.rank)
                if tested.is_unknown or tested in self._walk.unstated
            ]
        return packets

    def _act(
        self, rule: Rule, place: Place, matched: dict[State, PacketSet], via: tuple[Place, ...]
    ) -> list[_Leaving]:
        """What is still undecided after the rule. Those with no `by` stay in the chain."""
        action = rule.meaning.action
        if isinstance(action, Jump):
            back = self._chain(self._table.chains[action.chain], matched, (*via, place))
            return [each._replace(by=None if action.comes_back else place) for each in back]
        if isinstance(action, Return):
            return [_Leaving(packets, state, place) for state, packets in matched.items()]
        if isinstance(action, Change):
            return [_Leaving(p, action.applied(s, id(rule)), None) for s, p in matched.items()]
        for state, packets in matched.items():
            if isinstance(action, Translate):
                translated = action.applied(state, self._hook)
                self._decided.append(Outcome("accept", packets, translated, place, via))
            elif isinstance(action, Decide):
                self._decided.append(
                    Outcome(action.verdict, packets, state, place, via, action.doubt)
                )
        return []
