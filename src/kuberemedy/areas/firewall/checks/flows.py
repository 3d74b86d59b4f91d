"""Findings on the required flows: those that are blocked, and those that could not be decided."""

from collections.abc import Iterable, Iterator, Sequence

from kuberemedy.areas.firewall.checks.evidence import cite, finding
from kuberemedy.areas.firewall.model import blocking, describe, placeholders, ranges
from kuberemedy.areas.firewall.model.cluster.checks import Blockage, Check, Uncertainty, is_diverted
from kuberemedy.areas.firewall.model.cluster.diversions import Diversion
from kuberemedy.areas.firewall.model.cluster.flows import Flow
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.firewalld import layout
from kuberemedy.areas.firewall.model.packets import union
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.shadow import Shadow, everything_matched, verdict_of
from kuberemedy.core import grouping
from kuberemedy.core.findings import Finding

BLOCKED = "firewall.flow-blocked"
_IDS = {"info": "firewall.nodeports-closed", "unchecked": "firewall.flow-undecided"}
_MOST_CITED = 6
_ON_REQUEST = {
    "nodeports": "To open them, set kuberemedy_open_nodeports_to to the networks that need them.",
    "pods-to-kubelet": (
        "If you run metrics-server or Prometheus, run `fix` with"
        " -e kuberemedy_open_kubelet_to_pods=true. Every pod can then reach the port."
    ),
}
_IF_NOT_DEFAULT = (
    "If the plugin has another mode, set kuberemedy_cni_modes. If it has another port, set"
    " kuberemedy_skip_flows={}."
)

POD_NETWORK_UNKNOWN = finding(
    "firewall.pod-network-unknown",
    "kuberemedy_pod_cidr",
    "The pod network was not found, so pod traffic was not checked.",
    "Set kuberemedy_pod_cidr.",
    severity="unchecked",
)
CONTROL_PLANE_UNKNOWN = finding(
    "firewall.control-plane-unknown",
    "kube_control_plane",
    "The inventory has no control-plane node, so the control plane's flows were not checked.",
    "Put its nodes in the group kube_control_plane. For a managed control plane, add its network"
    " to kuberemedy_extra_flows.",
    severity="unchecked",
)


def blocked_key(flow: Flow) -> str:
    """The ID:SUBJECT of the flow's finding."""
    return f"{BLOCKED}:{flow.subject}"


def blocked(
    node: Node, check: Check, dead: Sequence[Shadow], remedy: str, effect: list[str]
) -> Finding:
    flow = check.flow
    evidence: list[str] = []
    jumps: list[str] = []
    for same in _by_place(check):
        for via in same[0].outcome.via[-2:]:
            # firewalld's jumps are the same on every node. Only one with a match explains a block.
            is_routine = (
                layout.is_firewallds(via.table) and via.rule and not via.rule.meaning.conditions
            )
            (jumps if is_routine else evidence).append(cite(node, via))
        evidence.append(cite(node, same[0].place, _what_is_blocked(same)))
    evidence += [cite(node, each.place, "never reached") for each in dead]
    if flow.is_assumed:
        remedy = f"{remedy} {_IF_NOT_DEFAULT.format(flow.name)}".lstrip()
    return finding(
        _IDS.get(flow.severity, BLOCKED),
        flow.subject,
        flow.summary,
        remedy or _ON_REQUEST.get(flow.name, ""),
        dict.fromkeys(evidence),
        flow.severity,
        details=[*dict.fromkeys(jumps), *effect],
    )


def dead_accepts(check: Check, shadows: Iterable[Shadow]) -> list[Shadow]:
    """The unreachable ACCEPTs that would have let the blocked packets through."""
    return [
        each
        for each in shadows
        if each.is_dead
        and each.place.rule
        and verdict_of(each.place) == "accept"
        and any(
            blocker.table is each.place.table
            and each.place.chain in [place.chain for place in blocking.path_to(outcome)]
            and everything_matched(each.place.rule, check.flow.family) & outcome.packets
            for _, outcome, blocker in check.blockages
        )
    ]


def undecided(node: Node, check: Check) -> Finding:
    flow, first = check.flow, check.uncertainties[0]
    doubts = dict.fromkeys(doubt for each in check.uncertainties for doubt in each.doubts)
    blockers = dict.fromkeys(place for each in check.uncertainties for place in each.blockers)
    others = [place for place in blockers if place not in {doubt.place for doubt in doubts}]
    evidence = [cite(node, doubt.place, str(doubt.reason)) for doubt in doubts][:_MOST_CITED]
    evidence += [cite(node, place, "blocks it otherwise") for place in others[-_MOST_CITED:]]
    condition = _condition(first)
    remedy = "Test the flow with a real connection."
    if (condition or first.is_sampled) and (variable := placeholders.variable_for(first.segment)):
        remedy = f"Give their addresses with -e {variable}=CIDR, or run with -i INVENTORY."
    elif first.segment.is_tentative and not first.may_pass:
        remedy = (
            "If these are all of the node's rules, get the fix with -e kuberemedy_node_roles=ROLE."
        )
    elif node.is_pasted and not any(isinstance(each.reason, Diversion) for each in doubts):
        remedy = "Give what is missing, or run against the live nodes with -i INVENTORY."
    summary = f"The firewall may block {flow.name} ({flow.service}){condition}."
    return finding("firewall.flow-undecided", flow.subject, summary, remedy, evidence, "unchecked")


def named_peers(check: Check) -> Iterator[Ranges]:
    """The addresses that the flow's finding names."""
    return map(_peers, _by_place(check))


def _by_place(check: Check) -> list[list[Blockage]]:
    return grouping.by(check.blockages, lambda blockage: blockage.place)


def _what_is_blocked(blockages: list[Blockage]) -> str:
    segment, outcome, _ = blockages[0]
    if is_diverted(outcome):
        return str(outcome.doubt)
    stages = {"first": "it", "reply": "the replies", "later": "all but the first packet"}
    text = f"blocks {stages[segment.stage]}"
    if peers := _peers(blockages):
        way = "from" if segment.peer_field.name == "source" else "to"
        text += f" {way} {describe.addresses(peers, segment.flow.family, most=3)}"
        return f"{text}, the address that NAT gives pods" if segment.is_masqueraded else text
    is_from_pods = (segment.flow.kind, segment.role) == ("pod-to-node", "receiver")
    is_known = segment.peer_field not in segment.unstated
    return f"{text} for pods" if is_from_pods and is_known else text


def _peers(blockages: list[Blockage]) -> Ranges:
    """Empty if the peers are pods, or are not known."""
    segment = blockages[0].segment
    way = segment.stage, segment.role
    if segment.are_peers_pods or segment.peer_field in segment.unstated:
        return ()
    alike = [each for each in blockages if (each.segment.stage, each.segment.role) == way]
    return segment.peers_in(union(each.outcome.packets for each in alike))


def _condition(uncertainty: Uncertainty) -> str:
    """On which of the peers' unknown addresses the verdict depends, if it does."""
    segment, flow = uncertainty.segment, uncertainty.segment.flow
    peers = uncertainty.may_pass.values(segment.peer_field)
    excluded = ranges.subtract(segment.packets.values(segment.peer_field), peers)
    if segment.peer_field not in segment.unstated or not peers or not excluded:
        return ""
    who = "the control plane is" if segment.peer_group == "control-plane" else "the other nodes are"
    who = "the pods are" if segment.are_peers_pods else who
    if ranges.size(peers) < ranges.size(excluded):
        return f": it passes only if {who} in {describe.addresses(peers, flow.family, most=4)}"
    return f": it is blocked if {who} in {describe.addresses(excluded, flow.family, most=4)}"
