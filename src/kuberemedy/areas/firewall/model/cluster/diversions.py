"""Packets that no rule drops, and that still do not arrive: NAT or connection tracking is at fault.

Each becomes an outcome at the rule that is the cause. Its `doubt` says what that rule does.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from kuberemedy.areas.firewall.model import actions, blocking, describe, fields, ranges
from kuberemedy.areas.firewall.model.actions import Action, Translate
from kuberemedy.areas.firewall.model.cluster.flows import PROBLEMS
from kuberemedy.areas.firewall.model.cluster.segments import Segment
from kuberemedy.areas.firewall.model.fields import DPORT, DST, IN, OUT, SPORT, SRC
from kuberemedy.areas.firewall.model.packets import PacketSet, intersection, union, where
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.ruleset import Place, Ruleset
from kuberemedy.areas.firewall.model.syntax import iptables_syntax
from kuberemedy.areas.firewall.model.walk import Outcome, Walk

_TRANSLATES = re.compile(r"-j (?:DNAT|REDIRECT)|\b(?:dnat|redirect) ")
_MASKS = re.compile(r"-j (?:SNAT|MASQUERADE)|\b(?:snat|masquerade)\b")
_SKIPS_THE_REST = (actions.Decide("accept"), actions.Return())


class Diversion(str):
    """What a rule does that sends packets astray."""


def applied(walk: Walk, segment: Segment) -> list[Outcome]:
    """The walk's outcomes, with another in place of each that is diverted."""
    flow = segment.flow
    if flow.kind == "nodeport" or (flow.is_to_services and flow.kind == "pod-to-node"):
        return walk.outcomes
    diverted = _of_service if flow.is_translated else _of_pod if flow.is_to_pods else _of_port
    return [
        diverted(each, walk, segment) or _of_source(each, walk, segment) or each
        for each in walk.outcomes
    ]


def own_translator(walk: Walk) -> Place | None:
    """A rule of the operator's own that changes these packets' destination."""
    places = (_translator(each, walk) for each in walk.outcomes if each.state.dnat)
    return next((each for each in places if each and not blocking.manager_of(each)), None)


def untracked(walk: Walk, segment: Segment) -> tuple[Place, PacketSet] | None:
    """The rule that hides some packets from conntrack, and the answers to those packets."""
    hidden = union(each.packets for each in walk.outcomes if each.state.untracked)
    # Over loopback, a packet keeps the state that it was sent with.
    if not hidden or fields.LO in (segment.packets.values(IN), segment.packets.values(OUT)):
        return None
    seen = union(each.packets for each in walk.outcomes if not each.state.untracked)
    hidden = hidden.ignoring(segment.unstated) - seen.ignoring(segment.unstated)
    hidden &= where(fields.PROTOCOL, ranges.of(fields.TCP))
    place = next((p for p, action in _actions(walk) if isinstance(action, actions.Untrack)), None)
    if not (hidden and place):
        return None
    source, to = SRC[segment.flow.family], DST[segment.flow.family]
    mirror = ((source, to), (to, source), (SPORT, DPORT), (DPORT, SPORT))
    return place, intersection(where(new, hidden.values(old)) for old, new in mirror)


def half_tracked(outcomes: list[Outcome], as_invalid: Walk, cause: Place) -> list[Outcome]:
    """The outcomes, with another for the packets that are dropped only because they are INVALID."""
    passing, lost = union(each.packets for each in outcomes if each.verdict == "accept"), []
    for each in (o for o in as_invalid.outcomes if o.verdict in ("drop", "reject")):
        if packets := each.packets & passing:
            why = (
                f"stops connection tracking in one direction only, so {each.place} blocks the other"
            )
            lost.append(_at(cause, each._replace(packets=packets), "drop", why))
    gone = union(each.packets for each in lost)
    return [*(each._replace(packets=each.packets - gone) for each in outcomes), *lost]


@lru_cache(8)
def changes_sources(ruleset: Ruleset) -> bool:
    """Whether one of the operator's own rules may give packets another source."""
    return any(map(_MASKS.search, _own_rules(ruleset)))


def new_source(ruleset: Ruleset, segment: Segment) -> Ranges | None:
    """What source NAT surely gives some of the packets. It is empty for a masquerade."""
    outcomes = _on_leaving(ruleset, segment)
    kept = union(each.packets for each in outcomes if not each.state.snat)
    for each in outcomes:
        if each.state.snat and each.packets - kept.ignoring(segment.unstated):
            return _named_source(each, segment.flow.family)
    return None


def keeps_source(ruleset: Ruleset, segment: Segment) -> bool:
    # If the answer depends on an ipset that could not be read, masquerading is the more likely.
    return not any(each.packets for each in _on_leaving(ruleset, segment) if each.state.snat)


def _on_leaving(ruleset: Ruleset, segment: Segment) -> list[Outcome]:
    return Walk(ruleset, segment.host).follow(segment.packets, ["POSTROUTING"]).outcomes


def _named_source(outcome: Outcome, family: int) -> Ranges:
    new = dict(outcome.state.rewritten).get(SRC[family], ())
    return () if new == ((0, SRC[family].top),) else new


def _own_rules(ruleset: Ruleset) -> Iterator[str]:
    tables = (table for table in ruleset.tables if table.manager != "Kubernetes")
    chains = (c for table in tables for c in table.chains.values())
    return (r.text for c in chains if not iptables_syntax.chain_manager(c.name) for r in c.rules)


@lru_cache(8)
def ports_named(ruleset: Ruleset) -> Ranges:
    """A superset of the ports that the operator's own rules send packets to."""
    text = " ".join(filter(_TRANSLATES.search, _own_rules(ruleset)))
    return ranges.of(*map(int, re.findall(r"\d{1,5}", text)))


def _of_source(outcome: Outcome, walk: Walk, segment: Segment) -> Outcome | None:
    """A router may still bring back the replies to an address that the node does not have."""
    family, own = segment.flow.family, segment.host.local_sources
    new = _named_source(outcome, family)
    if not (own and ranges.subtract(new, own)) or segment.flow.stays_on_the_node:
        return None
    for place, action in _actions(walk) if outcome.verdict == "accept" else ():
        is_cause = isinstance(action, Translate) and (DST[family], new) in action.rewrites
        if is_cause and not blocking.manager_of(place):
            source = describe.addresses(new, family, most=3)
            why = f"changes its source to {source}, which this node does not have"
            return _at(place, outcome, "unknown", why)
    return None


def _of_pod(outcome: Outcome, walk: Walk, segment: Segment) -> Outcome | None:
    """Only a rule for every pod counts. One for some addresses may be meant for those."""
    to = DST[segment.flow.family]
    if outcome.state.dnat and outcome.packets.values(to) == segment.packets.values(to):
        return _taken_away(outcome, walk, segment, "sends it elsewhere, and not to the pod")
    return None


def _taken_away(outcome: Outcome, walk: Walk, segment: Segment, doubt: str) -> Outcome | None:
    state, place = outcome.state, _translator(outcome, walk)
    if place is None or blocking.manager_of(place):
        return None
    ports = dict(state.rewritten).get(DPORT, outcome.packets.values(DPORT))
    listening = ranges.of(*segment.host.listening)
    is_tcp = outcome.packets.values(fields.PROTOCOL) == ranges.of(fields.TCP)
    if state.redirected and is_tcp and listening and not ranges.intersect(ports, listening):
        return _at(place, outcome, "drop", "sends it to this node, where nothing listens")
    return _at(place, outcome, "unknown", doubt)


def _of_service(outcome: Outcome, walk: Walk, segment: Segment) -> Outcome | None:
    state = outcome.state
    if state.dnat:
        return _taken_away(outcome, walk, segment, "sends it elsewhere before kube-proxy sees it")
    for place, action in _actions(walk):
        chain = place.table.chains[place.chain]
        if state.untracked and isinstance(action, actions.Untrack):
            why = "switches connection tracking off, so kube-proxy cannot translate the address"
            return _at(place, outcome, "drop", why)
        is_before_services = chain.is_nat and "KUBE-SERVICES" in place.table.chains
        if is_before_services and chain.hook == segment.hooks[0] and action in _SKIPS_THE_REST:
            why = "comes before kube-proxy's jump, so the address is not translated"
            return _at(place, outcome, "drop", why)
    return None


def _of_port(outcome: Outcome, walk: Walk, segment: Segment) -> Outcome | None:
    flow, host = segment.flow, segment.host
    place = _translator(outcome, walk) if outcome.state.dnat else None
    if place is None:
        return None
    new, sent = dict(outcome.state.rewritten), outcome.packets.values(DPORT)
    ports = new.get(DPORT, sent)
    to = new.get(DST[flow.family], outcome.packets.values(DST[flow.family]))
    own = ranges.union([host.local_sources, fields.LOOPBACK[flow.family]])
    stays = outcome.state.redirected or not ranges.subtract(to, own)
    is_receiver, manager = segment.role == "receiver", blocking.manager_of(place)
    if ports == sent and ((is_receiver and stays) or not ranges.subtract(to, flow.targets)):
        return None
    where = "this node" if stays else describe.addresses(to, flow.family, most=3)
    why = f"sends it to {where}"
    why += f", port {fields.ports_text(ports)}" if flow.ports else ""
    if not host.local_sources:
        # With no address known, only a rule that takes the packets for every address counts.
        others = union(each.packets for each in walk.outcomes if not each.state.dnat)
        return None if manager or others else _at(place, outcome, "unknown", why)
    listening = ranges.of(*host.listening) if flow.protocol == fields.TCP else ()
    if stays and listening and not (manager or ranges.intersect(ports, listening)):
        return _at(place, outcome, "drop", f"{why}, where nothing listens")
    # A virtual IP, a published port or an extra flow may be meant to lead elsewhere.
    if flow.name not in PROBLEMS or manager in iptables_syntax.HOST_PROGRAMS - {"a CNI plugin"}:
        return None
    is_served = is_receiver and not manager and bool(ranges.intersect(sent, listening))
    if is_served and not stays:
        return _at(place, outcome, "drop", f"{why}, and not to the program on this node")
    is_moved = is_receiver and stays and listening and not is_served
    return None if is_moved or outcome.verdict != "accept" else _at(place, outcome, "unknown", why)


def _at(place: Place, outcome: Outcome, verdict: actions.Verdict, why: str) -> Outcome:
    return Outcome(verdict, outcome.packets, outcome.state, place, (), Diversion(why))


def _translator(outcome: Outcome, walk: Walk) -> Place | None:
    done = outcome.state.rewritten
    for place, action in _actions(walk):
        if not isinstance(action, Translate) or action.kind == "SNAT":
            continue
        if done[: len(action.rewrites)] == action.rewrites:
            return place
    return None


def _actions(walk: Walk) -> Iterator[tuple[Place, Action]]:
    return ((place, actions.final(place.rule.meaning.action)) for place in walk.path if place.rule)
