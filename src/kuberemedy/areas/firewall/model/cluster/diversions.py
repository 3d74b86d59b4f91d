"""Packets that no rule drops, and that still do not arrive: NAT takes them away, or misses them.

Each becomes an outcome at the rule that is the cause. Its `doubt` says what that rule does.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from kuberemedy.areas.firewall.model import actions, blocking, describe, fields, ranges
from kuberemedy.areas.firewall.model.actions import Action, Translate
from kuberemedy.areas.firewall.model.cluster.flows import PROBLEMS
from kuberemedy.areas.firewall.model.cluster.segments import Segment
from kuberemedy.areas.firewall.model.fields import DPORT, DST
from kuberemedy.areas.firewall.model.packets import union
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.ruleset import Place, Ruleset
from kuberemedy.areas.firewall.model.syntax import iptables_syntax
from kuberemedy.areas.firewall.model.walk import Outcome, Walk

_TRANSLATES = re.compile(r"-j (?:DNAT|REDIRECT)|\b(?:dnat|redirect) ")
_SKIPS_THE_REST = (actions.Decide("accept"), actions.Return())


class Diversion(str):
    """What a rule does that sends packets astray."""


def applied(walk: Walk, segment: Segment) -> list[Outcome]:
    """The walk's outcomes, with another in place of each that is diverted."""
    flow = segment.flow
    if flow.kind == "nodeport" or (flow.is_to_services and flow.kind == "pod-to-node"):
        return walk.outcomes
    diverted = _of_service if flow.is_to_services else _of_port
    return [diverted(each, walk, segment) or each for each in walk.outcomes]


@lru_cache(8)
def ports_named(ruleset: Ruleset) -> Ranges:
    """A superset of the ports that the operator's own rules send packets to."""
    tables = (table for table in ruleset.tables if table.manager != "Kubernetes")
    chains = (c for table in tables for c in table.chains.values())
    own = (r.text for c in chains if not iptables_syntax.chain_manager(c.name) for r in c.rules)
    text = " ".join(filter(_TRANSLATES.search, own))
    return ranges.of(*map(int, re.findall(r"\d{1,5}", text)))


def _of_service(outcome: Outcome, walk: Walk, segment: Segment) -> Outcome | None:
    state = outcome.state
    if state.dnat:
        place = _translator(outcome, walk)
        if place is None or blocking.manager_of(place):
            return None
        ports = dict(state.rewritten).get(DPORT, outcome.packets.values(DPORT))
        listening = ranges.of(*segment.host.listening)
        is_tcp = outcome.packets.values(fields.PROTOCOL) == ranges.of(fields.TCP)
        if state.redirected and is_tcp and listening and not ranges.intersect(ports, listening):
            return _at(place, outcome, "drop", "sends it to this node, where nothing listens")
        return _at(place, outcome, "unknown", "sends it elsewhere before kube-proxy sees it")
    for place, action in _actions(walk):
        chain = place.table.chains[place.chain]
        if state.untracked and isinstance(action, actions.Untrack):
            why = "switches connection tracking off, so kube-proxy cannot translate the address"
            return _at(place, outcome, "drop", why)
        is_before_services = chain.is_nat and "KUBE-SERVICES" in place.table.chains
        if is_before_services and chain.hook == "PREROUTING" and action in _SKIPS_THE_REST:
            why = "comes before kube-proxy's jump, so the address is not translated"
            return _at(place, outcome, "drop", why)
    return None


def _of_port(outcome: Outcome, walk: Walk, segment: Segment) -> Outcome | None:
    flow, host = segment.flow, segment.host
    place = _translator(outcome, walk) if outcome.state.dnat and not flow.is_to_pods else None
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
