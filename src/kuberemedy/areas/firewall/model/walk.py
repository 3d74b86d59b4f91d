"""Follows a set of packets through the hooks and chains, as the kernel would."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from kuberemedy.areas.firewall.model import actions, fields, ranges, runs
from kuberemedy.areas.firewall.model.actions import Action, Meaning
from kuberemedy.areas.firewall.model.conditions import AddressType, Header
from kuberemedy.areas.firewall.model.fields import CT_STATE, DST, IN, OUT, CtState
from kuberemedy.areas.firewall.model.packets import ALL, NONE, Field, PacketSet, unknown, where
from kuberemedy.areas.firewall.model.ruleset import CONNTRACK_PRIORITY, Chain, Place, Ruleset, Table
from kuberemedy.areas.firewall.model.state import Host, State, View

_FIRST_PACKETS = where(CT_STATE, ranges.of(CtState.NEW))
# A device's own chains see a packet just before it is received, and just after it is sent.
_WITH_DEVICES = {"PREROUTING": ("INGRESS", "PREROUTING"), "POSTROUTING": ("POSTROUTING", "EGRESS")}
_DEVICE_OF = {"INGRESS": IN, "EGRESS": OUT}
# Chains that each call the next one twice double the work at every level.
_MOST_CALLS = 1000
_TOO_MANY_CALLS = actions.Decide("unknown", "there are too many ways through the chains to follow")
_MOST_EXACT, _MOST_NAMED = 256, 8


class Outcome(NamedTuple):
    """What happens to some packets. `packets` has their headers as they were sent, before NAT."""

    verdict: actions.Verdict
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
    # If true, a packet that DNAT sends to another host goes through FORWARD, not INPUT.
    reroutes: bool = False
    outcomes: list[Outcome] = field(default_factory=list)
    # Every rule that matched some packet, and every policy that applied, in order.
    path: list[Place] = field(default_factory=list)
    doubts: list[tuple[Field, Doubt]] = field(default_factory=list)

    def follow(self, packets: PacketSet, hooks: Iterable[str], state: State | None = None) -> Walk:
        """Walks the hooks in turn. The hook `ROUTED` is INPUT or FORWARD, by destination."""
        alive = [Outcome("accept", packets, state or State())]
        for hook in (each for named in hooks for each in _WITH_DEVICES.get(named, (named,))):
            if hook == "INPUT" and self.reroutes and self.host.local_destinations is not None:
                straight = self._hook(hook, [each for each in alive if not each.state.dnat])
                alive = straight + self._route([each for each in alive if each.state.dnat])
            else:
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
        if chain.hook in _DEVICE_OF:
            entering &= self._on_devices(table, chain, _DEVICE_OF[chain.hook])
        if chain.is_nat:
            # NAT sees a connection's first packet, and only until something translates it.
            state = before.state
            translated = state.snat if chain.hook in ("INPUT", "POSTROUTING") else state.dnat
            entering = NONE if translated or state.untracked else entering & _FIRST_PACKETS
        decided = _ChainWalk(self, table, chain).run(entering, before.state)

        def keeps_place(after: Outcome) -> bool:
            is_earlier_enough = bool(before.place) and _rank(before) >= _rank(after)
            return is_earlier_enough or not table.is_filter(chain)

        return [before._replace(packets=before.packets - entering)] + [
            after._replace(place=before.place, via=before.via)
            if after.verdict == "accept" and keeps_place(after)
            else after
            for after in decided
        ]

    def _on_devices(self, table: Table, chain: Chain, device: Field) -> PacketSet:
        place = Place(table, chain.name, None)
        if chain.devices is None:
            packets = unknown((table.label, chain.name))
            reason = "nft's JSON does not show the chain's devices (`nft list ruleset` prints them)"
        else:
            packets = where(device, fields.interfaces(*chain.devices))
            reason = f"the {device.name} is not known"
        self.doubts += [(tested, Doubt(place, reason)) for tested in self._unknown_fields(packets)]
        return packets

    def _unknown_fields(self, packets: PacketSet) -> list[Field]:
        tested = sorted(packets.fields(), key=lambda each: each.rank)
        return [each for each in tested if each.is_unknown or each in self.unstated]

    def _view(self, hook: str, priority: int, state: State, visit: object = None) -> View:
        fixed = dict(state.rewritten)
        if hook in ("INGRESS", "PREROUTING", "INPUT"):
            fixed[OUT] = fields.NO_INTERFACE
        elif hook == "OUTPUT":
            fixed[IN] = fields.NO_INTERFACE
        is_early = priority < CONNTRACK_PRIORITY and hook in ("PREROUTING", "OUTPUT")
        if state.untracked:
            fixed[CT_STATE] = ranges.of(CtState.UNTRACKED)
        elif hook == "INGRESS" or is_early or state.is_out_of_turn:
            fixed[CT_STATE] = ranges.of(CtState.INVALID)
        return View(self.host, self.ruleset.ipsets, hook, state, fixed, visit)


def _rank(outcome: Outcome) -> tuple[bool, bool]:
    """If several tables accept, we name a rule before a policy, and then prefer `filter`."""
    place = outcome.place
    return (bool(place.position), place.table.name == "filter") if place else (False, False)


# The packets that are still undecided, by what has been done to them.
_Alive = dict[State, PacketSet]


def _joined(first: _Alive, second: Iterable[tuple[State, PacketSet]]) -> _Alive:
    for state, packets in second:
        first[state] = first.get(state, NONE) | packets
    return first


def _without(alive: _Alive, taken: _Alive) -> _Alive:
    return {s: rest for s, packets in alive.items() if (rest := packets - taken.get(s, NONE))}


class _Leaving(NamedTuple):
    """Packets that leave a chain undecided, by RETURN, goto or its end."""

    packets: PacketSet
    state: State
    by: Place | None


class _Visit(NamedTuple):
    """One pass through one chain."""

    via: tuple[Place, ...]
    views: dict[State, View]
    leaving: list[_Leaving]


class _ChainWalk:
    """Follows packets through one base chain, and through the chains that it calls."""

    def __init__(self, walk: Walk, table: Table, base: Chain) -> None:
        self._walk = walk
        self._table = table
        self._base = base
        self._hook = base.hook or ""
        self._decided: list[Outcome] = []
        self._calls = Counter[Place]()
        # Each chain that did nothing to some packets, with those packets.
        self._idle: set[Hashable] = set()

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

    def _chain(self, chain: Chain, alive: _Alive, via: tuple[Place, ...]) -> list[_Leaving]:
        visit = _Visit(via, {}, [])
        for run in runs.of(chain.rules):
            if run.addresses:
                alive = self._addresses(chain, run, run.addresses, alive, visit)
            elif run.destinations and not any(DST[4] in dict(state.rewritten) for state in alive):
                named = ranges.union(packets.values(DST[4]) for packets in alive.values())
                naming = runs.naming(enumerate(run.destinations, run.positions.start), named)
                alive = self._rules(chain, naming, False, alive, visit)
            else:
                alive = self._rules(chain, run.positions, run.is_plain, alive, visit)
        return visit.leaving + [_Leaving(packets, state, None) for state, packets in alive.items()]

    def _rules(
        self, chain: Chain, positions: Iterable[int], is_plain: bool, alive: _Alive, visit: _Visit
    ) -> _Alive:
        places = (Place(self._table, chain.name, position) for position in positions)
        steps = ((chain.rules[(place.position or 0) - 1].meaning, place) for place in places)
        if is_plain and len(alive) == 1:
            return self._at_once(steps, alive, visit)
        while alive and (step := next(steps, None)):
            alive = self._step(*step, alive, visit)
        return alive

    def _at_once(
        self, steps: Iterable[tuple[Meaning, Place]], alive: _Alive, visit: _Visit
    ) -> _Alive:
        (state,), doubts, found = alive, self._walk.doubts, []
        for step, place in steps:
            known = len(doubts)
            if matched := self._matched(step, place, alive, visit):
                found.append((matched[state], step, place, doubts[known:]))
                del doubts[known:]
                if matched == alive and not isinstance(step.action, actions.Continue):
                    break
        shares, taken = runs.first_matches([f[0] for f in found], [f[1] for f in found])
        for share, (_, step, place, own_doubts) in zip(shares, found, strict=True):
            if share:
                doubts += own_doubts
                self._walk.path.append(place)
                self._act(step.action, place, {state: share}, visit)
        return _without(alive, {state: taken})

    def _addresses(
        self, chain: Chain, run: runs.Run, listed: runs.AddressList, alive: _Alive, visit: _Visit
    ) -> _Alive:
        if any(listed.field in dict(state.rewritten) for state in alive):
            return self._rules(chain, run.positions, run.is_plain, alive, visit)
        known = len(self._walk.doubts)
        matched = self._matched(listed.meaning, Place(self._table, chain.name, None), alive, visit)
        del self._walk.doubts[known:]
        if not matched:
            return alive
        named = ranges.union(packets.values(listed.field) for packets in matched.values())
        naming = list(listed.naming(named))
        is_open = listed.field in self._walk.unstated or self._walk.host.any_packet
        if not (is_open and listed.is_one_rule and len(naming) > _MOST_EXACT):
            return self._rules(chain, naming, run.is_plain, alive, visit)
        # The address is not known, so no one rule is the cause. One stands for those below it.
        alive = self._rules(chain, naming[:_MOST_NAMED], False, alive, visit)
        place = Place(self._table, chain.name, naming[_MOST_NAMED])
        return self._step(listed.after(naming[_MOST_NAMED - 1]), place, alive, visit)

    def _call(self, name: str, place: Place, alive: _Alive, visit: _Visit) -> list[_Leaving]:
        key = name, *alive.items()
        if key in self._idle:
            return [_Leaving(packets, state, None) for state, packets in alive.items()]
        self._calls[place] += 1
        if self._calls[place] > _MOST_CALLS:
            self._act(_TOO_MANY_CALLS, place, alive, visit)
            return []
        back = self._chain(self._table.chains[name], alive, (*visit.via, place))
        if _joined({}, ((each.state, each.packets) for each in back)) == alive:
            self._idle.add(key)
        return back

    def _step(self, step: Meaning, place: Place, alive: _Alive, visit: _Visit) -> _Alive:
        matched = self._matched(step, place, alive, visit)
        if not matched:
            return alive
        self._walk.path.append(place)
        if isinstance(step.action, actions.Continue):
            return alive
        going_on = self._act(step.action, place, matched, visit)
        return _joined(_without(alive, matched), going_on.items())

    def _matched(self, step: Meaning, place: Place, alive: _Alive, visit: _Visit) -> _Alive:
        matched = {}
        for state, packets in alive.items():
            if state not in visit.views:
                jumps = tuple(each.rule for each in visit.via)
                priority = self._base.real_priority
                visit.views[state] = self._walk._view(self._hook, priority, state, jumps)
            if selected := self._match(step, place, packets, visit.views[state]):
                matched[state] = selected
        return matched

    def _match(self, step: Meaning, place: Place, packets: PacketSet, view: View) -> PacketSet:
        for condition in step.conditions:
            if (
                type(condition) is Header
                and condition.field not in view.fixed
                and not packets.has_any(condition.field, condition.values)
            ):
                return NONE
        # The packets' diagram may be large, so combine the rule's small diagrams first.
        wanted, tests = ALL, []
        for condition in step.conditions:
            selected = condition.select(view)
            tests.append((condition, selected, wanted))
            wanted &= selected
            if not wanted:
                return NONE
        matched = packets & wanted
        if matched and matched is not packets and not isinstance(step.action, actions.Continue):
            for condition, selected, earlier in tests:
                unknown_fields = self._walk._unknown_fields(selected)
                if unknown_fields and packets.meets(earlier - selected):
                    doubt = Doubt(place, condition.doubt)
                    self._walk.doubts += [(tested, doubt) for tested in unknown_fields]
        return matched

    def _act(self, action: Action, place: Place, matched: _Alive, visit: _Visit) -> _Alive:
        """Returns the packets that go on to the next rule."""
        if isinstance(action, actions.InTurn):
            for step in action.steps:
                matched = self._step(step, place, matched, visit)
            return matched
        if isinstance(action, actions.OneOf):
            return self._choose(action, place, matched, visit)
        if isinstance(action, actions.Change):
            changed = ((action.applied(s, id(place.rule)), p) for s, p in matched.items())
            return _joined({}, changed)
        if isinstance(action, actions.Jump):
            back = self._call(action.chain, place, matched, visit)
            if action.comes_back:
                return _joined({}, ((each.state, each.packets) for each in back))
            visit.leaving.extend(each._replace(by=place) for each in back)
        elif isinstance(action, actions.Return):
            visit.leaving.extend(_Leaving(p, state, place) for state, p in matched.items())
        elif isinstance(action, actions.Translate):
            self._decided += [
                Outcome("accept", packets, action.applied(state, self._hook), place, visit.via)
                for state, packets in matched.items()
            ]
        elif isinstance(action, actions.Decide):
            self._decided += [
                Outcome(action.verdict, packets, state, place, visit.via, action.doubt)
                for state, packets in matched.items()
            ]
        return matched if isinstance(action, actions.Continue) else {}

    def _choose(
        self, choice: actions.OneOf, place: Place, waiting: _Alive, visit: _Visit
    ) -> _Alive:
        going_on: _Alive = {}
        for step in choice.steps:
            if not waiting:
                break
            if taken := self._matched(step, place, waiting, visit):
                waiting = _without(waiting, taken)
                _joined(going_on, self._act(step.action, place, taken, visit).items())
        return _joined(going_on, waiting.items())
