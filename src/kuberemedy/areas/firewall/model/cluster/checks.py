"""Walks a flow's segments through one node's rules."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from kuberemedy.areas.firewall.model import blocking, marks, ranges
from kuberemedy.areas.firewall.model.cluster import diversions
from kuberemedy.areas.firewall.model.cluster.flows import NEIGHBOURS, Flow
from kuberemedy.areas.firewall.model.cluster.network import iptables_name
from kuberemedy.areas.firewall.model.cluster.segments import Segment
from kuberemedy.areas.firewall.model.conditions import Header
from kuberemedy.areas.firewall.model.fields import DPORT, DST, SRC
from kuberemedy.areas.firewall.model.packets import NONE, PacketSet, intersection, union, where
from kuberemedy.areas.firewall.model.ruleset import Place, Ruleset
from kuberemedy.areas.firewall.model.shadow import everything_matched, verdict_of
from kuberemedy.areas.firewall.model.state import Mark, State
from kuberemedy.areas.firewall.model.verdict import Judgement, judge
from kuberemedy.areas.firewall.model.walk import Doubt, Outcome, Walk
from kuberemedy.core import grouping

PASS_OR_BLOCK = ({"accept"}, {"drop", "reject"})

# A drop in these chains comes from a NetworkPolicy or a Service without endpoints. It is no fault.
_POLICY_CHAINS = (
    "cali-fw-", "cali-tw-", "cali-pi", "cali-po", "cali-pr", "cali-from-wl", "cali-to-wl",
    "cali-set-endpoint-mark", "cali-from-endpoint-mark", "KUBE-POD-FW", "KUBE-NWPLCY", "WEAVE-NPC",
    "AZURE-NPM",
)  # fmt: skip
_NAMES_A_PAIR, _MOST_PAIRS = re.compile(r"(?:-s|saddr) \S+ (?:! )?(?:-d|ip6? daddr) "), 128
_NAT_PRIORITY = -100
_SERVICE_CHAINS = ("KUBE-SERVICES", "KUBE-EXTERNAL-SERVICES", "KUBE-PROXY-FIREWALL", "KUBE-IPVS-")


class Blockage(NamedTuple):
    segment: Segment
    # Its packets are those that are blocked whatever the unknowns are.
    outcome: Outcome
    place: Place


class Uncertainty(NamedTuple):
    segment: Segment
    doubts: tuple[Doubt, ...]
    # The packets that pass for some value of the unknowns.
    may_pass: PacketSet
    # The rules that block the rest.
    blockers: tuple[Place, ...]
    open_packets: PacketSet
    # Only one address was tried, so it is not known which peers pass.
    is_sampled: bool = False


@dataclass(frozen=True, eq=False)
class Check:
    flow: Flow
    segments: list[Segment]
    blockages: list[Blockage]
    uncertainties: list[Uncertainty]


def check_flows(ruleset: Ruleset, segments: Iterable[Segment]) -> list[Check]:
    return [check(ruleset, same) for same in grouping.by(segments, lambda each: each.flow)]


def check(ruleset: Ruleset, segments: list[Segment]) -> Check:
    result = Check(segments[0].flow, segments, [], [])
    # A connection's segments come in the order of its handshake, so each answers the one before.
    missed = None
    for segment in segments:
        answers, missed = missed if segment.stage != "first" else None, None
        if uncertainty := _undecided_for_one_address(ruleset, segment):
            result.uncertainties.append(uncertainty)
            continue
        walk = walked(ruleset, segment, segment.packets)
        outcomes = [o for o in diversions.applied(walk, segment) if _counts(o, segment)]
        if answers:
            invalid = walked(ruleset, segment, segment.packets & answers[1], is_out_of_turn=True)
            outcomes = diversions.half_tracked(outcomes, invalid, answers[0])
        missed = diversions.untracked(walk, segment)
        if segment.flow.is_translated:
            outcomes = [o for o in outcomes if not _is_endpoints_fault(ruleset, o, segment)]
        judgement = judge(walk, PASS_OR_BLOCK, outcomes)
        stopped = [(o, o.place) for o in outcomes if o.verdict in PASS_OR_BLOCK[1] and o.place]
        blocked = judgement.certain[1]
        found: list[Blockage] = []
        # If an undecidable rule and a later rule both block, the later one is the certain cause.
        for outcome, place in reversed(stopped):
            if packets := outcome.packets & blocked:
                found.insert(0, Blockage(segment, outcome._replace(packets=packets), place))
                blocked -= packets.ignoring(segment.unstated)
        if found and len(stopped) > 1 and segment.peer_field in segment.unstated:
            found[:0] = _above_an_accept(segment, stopped, found)
        if found and segment.is_tentative:
            why = "blocks the replies" if segment.stage == "reply" else "blocks it"
            doubts = tuple(Doubt(each.place, why) for each in found)
            result.uncertainties.append(Uncertainty(segment, doubts, NONE, (), segment.packets))
            continue
        result.blockages.extend(found)
        if judgement.undecided and not _depends_on_hop_limit(segment, judgement):
            passing = union(o.packets for o in outcomes if o.verdict == "accept")
            blockers = tuple(place for o, place in stopped if o.packets & judgement.undecided)
            result.uncertainties.append(
                Uncertainty(segment, judgement.doubts, passing, blockers, judgement.undecided)
            )
    return result


def _undecided_for_one_address(ruleset: Ruleset, segment: Segment) -> Uncertainty | None:
    """A short cut. With both ends unknown, the work grows with the square of the rules for pairs.

    If the verdict is open even for one address of the node's own end, it is open for all of them.
    """
    family = segment.flow.family
    own = DST[family] if segment.peer_field is SRC[family] else SRC[family]
    values = segment.packets.values(own)
    is_wide = {own, segment.peer_field} <= {*segment.unstated} and ranges.size(values) > 1
    if not is_wide or _rules_for_pairs(ruleset) <= _MOST_PAIRS:
        return None
    narrow = replace(segment, packets=segment.packets & where(own, ranges.of(values[0][0])))
    for each in check(ruleset, [narrow]).uncertainties:
        # The open packets must be all of them, apart from the fields that are not known.
        if each.open_packets == segment.packets.ignoring(segment.unstated):
            return each._replace(segment=segment, may_pass=segment.packets, is_sampled=True)
    return None


@lru_cache(4)
def _rules_for_pairs(ruleset: Ruleset) -> int:
    texts = (rule.text for chain in ruleset.chains() for rule in chain.rules)
    return sum(bool(_NAMES_A_PAIR.search(text)) for text in texts)


def _above_an_accept(
    segment: Segment, stopped: list[tuple[Outcome, Place]], found: list[Blockage]
) -> list[Blockage]:
    """The rule that takes all the packets of an ACCEPT for this port and some peers.

    The peers' addresses are not known, but that ACCEPT shows where they most likely are.
    """
    blocked = union(each.outcome.packets for each in found).ignoring(segment.unstated)
    for table, chain in dict.fromkeys((p.table, p.chain) for _, p in stopped if p.position):
        for position, rule in enumerate(table.chains[chain].rules, 1):
            tests = {c.field: c.values for c in rule.meaning.conditions if isinstance(c, Header)}
            names_the_port = ranges.intersect(tests.get(DPORT, ()), segment.flow.ports)
            if not (names_the_port and segment.peer_field in tests):
                continue
            meant = everything_matched(rule, segment.flow.family) & segment.packets & blocked
            if meant and verdict_of(Place(table, chain, position)) == "accept":
                for outcome, place in stopped:
                    if not meant - outcome.packets and all(b.place != place for b in found):
                        return [Blockage(segment, outcome._replace(packets=meant), place)]
    return []


def _depends_on_hop_limit(segment: Segment, judgement: Judgement) -> bool:
    """The model has no hop limit. Rules for neighbour discovery test it, and that test passes."""
    texts = (doubt.place.rule.text for doubt in judgement.doubts if doubt.place.rule)
    return segment.flow.name == NEIGHBOURS and any("--hl-" in t or "hoplimit" in t for t in texts)


def fails_reverse_path(ruleset: Ruleset, blockage: Blockage) -> bool:
    """Whether the rule blocks the packets only because the route back uses another device."""
    segment, outcome, place = blockage
    if not segment.host.strays:
        return False
    symmetric = replace(segment, host=replace(segment.host, strays=NONE))
    outcomes = walked(ruleset, symmetric, outcome.packets).outcomes
    return not any(each.place == place and each.verdict != "accept" for each in outcomes)


def is_denied_by_policy(outcome: Outcome) -> bool:
    path = (*outcome.via, outcome.place) if outcome.place else ()
    return outcome.verdict != "accept" and any(p.chain.startswith(_POLICY_CHAINS) for p in path)


def walked(
    ruleset: Ruleset, segment: Segment, packets: PacketSet, *, is_out_of_turn: bool = False
) -> Walk:
    # The first packet may have set a connection mark, and we do not carry that over.
    connmark = Mark() if segment.stage == "first" else Mark.anything("connection")
    state = State(marks.on_arrival(ruleset, segment.hooks), connmark, is_out_of_turn=is_out_of_turn)
    walk = Walk(ruleset, segment.host, segment.unstated, reroutes=True)
    return walk.follow(packets, segment.hooks, state)


def _is_endpoints_fault(ruleset: Ruleset, outcome: Outcome, segment: Segment) -> bool:
    """Whether the rule also stops a packet that is sent straight to the Service's endpoint.

    The flows to pods and to the API server judge such a rule, and they know the real devices.
    """
    place = outcome.place
    if outcome.verdict == "accept" or place is None or is_diverted(outcome):
        return False
    if not outcome.state.dnat:
        # It was not translated, so it is past kube-proxy's rules unless it was stopped before them.
        base = blocking.base_chain(outcome)
        is_early = base.hook == "OUTPUT" and base.priority < _NAT_PRIORITY
        return not (is_early or base.hook in ("INGRESS", "PREROUTING"))
    new = dict(outcome.state.rewritten)
    direct = intersection([outcome.packets.ignoring(new), *(where(*each) for each in new.items())])
    outcomes = walked(ruleset, segment, direct).outcomes
    return any(each.place == place and each.verdict != "accept" for each in outcomes)


def is_diverted(outcome: Outcome) -> bool:
    """Whether its rule sends the packets astray, and does not drop them."""
    return isinstance(outcome.doubt, diversions.Diversion)


def _counts(outcome: Outcome, segment: Segment) -> bool:
    if is_diverted(outcome):
        return True
    is_between_nodes = segment.flow.is_between_nodes
    is_to_a_node = segment.flow.kind == "node" and not segment.flow.is_translated
    address_is_known = is_to_a_node and bool(segment.host.local_sources)
    expects_dnat = segment.flow.kind == "nodeport" or segment.flow.is_translated
    if outcome.state.dnat and not (address_is_known or expects_dnat):
        return False  # We had to try many addresses, and this one belongs to a Service.
    if outcome.verdict == "accept" or outcome.place is None or address_is_known:
        return True
    ignored = _SERVICE_CHAINS + (() if is_between_nodes else _POLICY_CHAINS)
    chains = (iptables_name(place.chain) for place in (*outcome.via, outcome.place))
    is_service = outcome.place.table.manager == "Kubernetes"
    return not (is_service or any(chain.startswith(ignored) for chain in chains))
