"""The rules beside real connections: what they predict for one, and what one has shown."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from kuberemedy.areas.firewall.analysis import NodeAnalysis
from kuberemedy.areas.firewall.checks.evidence import cite
from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.cluster import diversions, segments
from kuberemedy.areas.firewall.model.cluster.checks import Check, check, check_flows, walked
from kuberemedy.areas.firewall.model.cluster.flows import Flow
from kuberemedy.areas.firewall.model.cluster.nodes import Node, read_nodes
from kuberemedy.areas.firewall.model.cluster.segments import Endpoint, Segment
from kuberemedy.areas.firewall.model.fields import DPORT, DST, PROTOCOL, SPORT, SRC
from kuberemedy.areas.firewall.model.packets import PacketSet, union, where
from kuberemedy.core import grouping
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.core.traffic import Connection, Prediction

_WORST_FIRST = ("blocked", "unknown", "passes")


def predict(snapshot: Snapshot, asked: Sequence[Connection]) -> dict[Connection, Prediction]:
    ends = {name for each in asked for name in (each.sender, each.receiver)}
    read = read_nodes(
        {n: node for n, node in snapshot.nodes.items() if n in ends}, snapshot.cluster
    )
    nodes = {node.name: node for node in read}
    in_full = cache(lambda name: nodes[name].in_full())

    def at_both_ends(tried: Connection) -> Iterator[Prediction]:
        sender = in_full(tried.sender)
        yield _at(sender, tried, tried.source)
        if tried.receiver not in ("", tried.sender):
            receiver = in_full(tried.receiver)
            yield _at(receiver, tried, tried.source)
            # A pod's packets for a node are often masqueraded.
            for family, own in sender.address.items():
                is_to_node = receiver.routing.holds(fields.address(tried.destination), family)
                if is_to_node and tried.is_from_pod:
                    yield _at(receiver, tried, fields.address_text(own, family))

    return {
        each: min(at_both_ends(each), key=lambda p: _WORST_FIRST.index(p.passage))
        for each in asked
        if each.source and each.destination
    }


def _at(node: Node, tried: Connection, source: str) -> Prediction:
    if node.ruleset is None or node.ruleset.gaps:
        return Prediction()
    family = fields.network(tried.destination)[0]

    def end(address: str) -> Endpoint:
        value = fields.address(address)
        if node.routing.device_of(value, family):
            return Endpoint(ranges.of(value))
        return segments.behind_its_route(node, value, family)

    ports = ranges.of(tried.port) if tried.port else ()
    flow = Flow(tried.title, tried.protocol, ports, (), (), family=family)
    host, ends = segments.host_of(node, family), (end(source), end(tried.destination))
    parts = list(segments.connection(flow, "sender", host, *ends))
    found = check(node.ruleset, parts)
    if found.blockages:
        return Prediction("blocked", node.name, str(cite(node, found.blockages[0].place)))
    for first in () if tried.has_passed else parts[:1]:
        if place := diversions.own_translator(walked(node.ruleset, first, first.packets)):
            return Prediction("blocked", node.name, str(cite(node, place)), is_diverted=True)
    return Prediction("unknown" if found.uncertainties else "passes")


def believed(
    analyses: Mapping[Node, NodeAnalysis],
    tried: Sequence[Connection],
    analyse: Callable[[Node, Sequence[Segment]], NodeAnalysis],
    segments_of: Callable[[Node], Sequence[Segment]],
) -> dict[Node, NodeAnalysis]:
    """A new analysis for each node whose rules may block a connection that was made."""
    made = grouping.index((n, c) for c in tried if c.is_accepted for n in {c.sender, c.receiver})
    found = {}
    for node, analysis in analyses.items():
        own = made.get(node.name, [])
        stopped = (each.flow for each in analysis.checks if _is_doubted(each))
        # A shared analysis is about another node's addresses, so only the ports are compared here.
        ports = ranges.of(*(each.port for each in own))
        if any(ranges.intersect(each.ports, ports) for each in stopped):
            every = segments_of(node)
            if _is_surprising(node, every, own):
                wrong = [each for each in own if _is_surprising(node, every, [each])]
                left = (replace(s, packets=s.packets - _passed(wrong, s)) for s in every)
                found[node] = analyse(node.in_full(), [each for each in left if each.packets])
    return found


def _is_surprising(node: Node, every: Sequence[Segment], made: Sequence[Connection]) -> bool:
    """A handshake says nothing against a rule that blocks only the packets after it."""
    parts = (replace(s, packets=s.packets & _passed(made, s)) for s in every if s.stage != "later")
    sent = [each for each in parts if each.packets]
    return bool(node.ruleset and any(map(_is_doubted, check_flows(node.ruleset, sent))))


def _is_doubted(found: Check) -> bool:
    return bool(found.blockages or found.uncertainties)


def _passed(made: Sequence[Connection], segment: Segment) -> PacketSet:
    family, is_reply = segment.flow.family, segment.stage == "reply"
    near, far, port = (DST, SRC, SPORT) if is_reply else (SRC, DST, DPORT)
    return union(
        where(near[family], ranges.of(fields.address(each.source)))
        & where(far[family], ranges.of(fields.address(each.destination)))
        & where(PROTOCOL, ranges.of(each.protocol))
        & where(port, ranges.of(each.port))
        for each in made
        if each.source and fields.network(each.destination)[0] == family
    )
