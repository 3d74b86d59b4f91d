"""Examines the firewalls in a snapshot: the findings, and the steps that fix them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from kuberemedy.areas.firewall import figures, measured, redaction
from kuberemedy.areas.firewall.analysis import NodeAnalysis, of_class
from kuberemedy.areas.firewall.checks import api_access, pod_traffic, rules
from kuberemedy.areas.firewall.checks.evidence import on_node
from kuberemedy.areas.firewall.checks.flows import (
    BLOCKED,
    CONTROL_PLANE_UNKNOWN,
    POD_NETWORK_UNKNOWN,
    blocked_key,
)
from kuberemedy.areas.firewall.model.cluster import (
    api_endpoints,
    detection,
    flows,
    pasted,
    pasted_hosts,
    required,
)
from kuberemedy.areas.firewall.model.cluster.bans import Bans
from kuberemedy.areas.firewall.model.cluster.checks import check_flows
from kuberemedy.areas.firewall.model.cluster.equivalence import Equivalence
from kuberemedy.areas.firewall.model.cluster.fleet import Fleet
from kuberemedy.areas.firewall.model.cluster.network import Network
from kuberemedy.areas.firewall.model.cluster.nodes import Node, read_nodes
from kuberemedy.areas.firewall.model.cluster.segments import Segment, addresses_of
from kuberemedy.areas.firewall.model.readers import looks_like_dump
from kuberemedy.areas.firewall.repair.need import Addresses
from kuberemedy.areas.firewall.repair.verification import NodeAfter, Verifier
from kuberemedy.areas.firewall.settings import KUBESPRAY_POD_CIDR, NODE_VARIABLES, Settings
from kuberemedy.core import grouping, variables
from kuberemedy.core.area import Area, Examination, Files, FileType, Needs, Nodes, Observer, Port
from kuberemedy.core.findings import Finding, Outcome
from kuberemedy.core.plan import Plan, Unfixed
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.core.traffic import Connection
from kuberemedy.core.wording import listed

_OUTSIDE = "The node is outside the limit, so it is checked but not changed."


def examine(snapshot: Snapshot, tried: Sequence[Connection] = ()) -> Examination:
    settings = Settings.read(snapshot.variables)
    result = Examination()
    if snapshot.nodes:
        result = _examine_fleet(snapshot, settings, Bans(snapshot.nodes), tried)
    nodes = pasted_hosts.read_nodes(snapshot.documents)
    for node in nodes:
        _examine_pasted(node, settings, result, f"{node.name}: " if len(nodes) > 1 else "")
    return result


def _examine_fleet(
    snapshot: Snapshot, settings: Settings, bans: Bans, tried: Sequence[Connection]
) -> Examination:
    result = Examination()
    nodes, found = detection.of_fleet(read_nodes(bans.nodes, snapshot.cluster), settings)
    needed = required.of(nodes, found, settings)
    addresses = Addresses.of(nodes, found, settings)
    equivalence = Equivalence(nodes, found, needed, settings)
    if special := [node.name for node in nodes if equivalence.tells_apart(node, bans.pairs(node))]:
        bans.keep(special)
        return _examine_fleet(snapshot, settings, bans, tried)
    classes = equivalence.classes()
    fleet = Fleet(classes, found, needed)
    selected = {node for node in nodes if snapshot.nodes[node.name].selected}
    unread = [node for node in nodes if node in selected and not node.ruleset]

    def analyse(node: Node, segments: Sequence[Segment]) -> NodeAnalysis:
        return NodeAnalysis.examine(node, segments, addresses, settings, unread)

    shared: dict[Node, NodeAnalysis] = {}
    for members in (each for each in classes if each[0].ruleset):
        shared |= of_class(members, equivalence, fleet, analyse)
    analyses = {node: shared[node] for node in nodes if node.ruleset}
    analyses |= measured.believed(analyses, tried, analyse, fleet.segments)
    result.findings += [on_node(node, each) for node in nodes for each in rules.unreadable(node)]
    if analyses:
        result.assumptions += found.assumptions
        result.account += _without_pod_flows("pod flows", found)
    if found.has_pods and not found.pods:
        result.findings.append(POD_NETWORK_UNKNOWN)
    if without_address := [node.name for node in nodes if not node.address]:
        name = f"flows from and to {listed(without_address, 5)}"
        reason = "no address is known; set kuberemedy_node_address"
        result.account.append(Outcome("part", name, "not-checked", reason))
    if not any("control-plane" in node.roles for node in nodes):
        result.findings.append(CONTROL_PLANE_UNKNOWN)
    result.findings += _unchecked_pod_traffic(analyses, found, nodes)
    checks = {node: analysis.checks for node, analysis in analyses.items()}
    api_access.examine(checks, snapshot.cluster, settings, result)

    held = {node: _why_held(node) if node in selected else _OUTSIDE for node in analyses}
    after = {node: NodeAfter(None, {}, node) for node in nodes}
    after |= {node: each.after(node, is_changed=not held[node]) for node, each in analyses.items()}
    _report(analyses, held, Verifier(after, found), result)
    if special := bans.cannot_restore(result):
        bans.keep(special)
        return _examine_fleet(snapshot, settings, bans, tried)
    bans.restore(result, nodes)
    return result


def _unchecked_pod_traffic(
    analyses: Mapping[Node, NodeAnalysis], found: Network, nodes: Sequence[Node]
) -> Iterator[Finding]:
    peers = {family: addresses_of(nodes, family) for family in (4, 6)}

    @cache
    def of_examined(analysis: NodeAnalysis) -> list[Finding]:
        own = {family: peers[family] for family in analysis.node.address}
        return list(pod_traffic.unchecked(analysis.node, analysis.checks, found, own))

    for node in flows.with_kubelet(list(analyses)):
        yield from (on_node(node, each) for each in of_examined(analyses[node]))


def _without_pod_flows(name: str, found: Network) -> Iterator[Outcome]:
    if found.plugin == "none":
        yield Outcome("part", name, "not-checked", "kuberemedy_cni is none")
    elif not found.holds_a_cluster:
        yield Outcome("part", name, "absent", "no node runs a kubelet or a pod")
    elif not found.has_pods:
        yield Outcome("part", name, "not-checked", "no pod network was found")


def _why_held(node: Node) -> str:
    if node.ruleset and node.ruleset.gaps:
        return "Part of the node's firewall could not be read, so the node is not changed."
    if any(change.state == "armed" for change in node.changes):
        return "An earlier change on the node is not confirmed or undone yet."
    return ""


def _examine_pasted(node: Node, settings: Settings, result: Examination, prefix: str) -> None:
    if node.ruleset is None:
        result.findings += (on_node(node, each) for each in rules.unreadable(node))
        return
    found = detection.detect([node], settings)
    inferred = pasted.PastedNode(node, found, settings)
    addresses = Addresses.of([], found, settings)
    analysis = NodeAnalysis.examine(node, inferred.segments(), addresses, settings)
    unchecked = list(rules.unreadable(node))
    if inferred.lacks_filter_table:
        unchecked.append(rules.no_filter_table(node))
    nodes = {f: flows.stated_networks(settings, f)["nodes"] for f in inferred.families}
    unchecked += pod_traffic.unchecked(node, analysis.checks, found, nodes)
    result.findings += (on_node(node, each) for each in unchecked)
    result.account += _without_pod_flows(f"{prefix}pod flows", found)
    result.assumptions += [prefix + text for text in (*inferred.assumptions(), *found.assumptions)]
    _report({node: analysis}, {node: ""}, Verifier({}, found), result)
    more = check_flows(node.ruleset, inferred.segments_of_open_roles())
    result.findings += (on_node(node, e) for e in rules.open_role(node, analysis.checks, more))


def _report(
    analyses: Mapping[Node, NodeAnalysis],
    held: Mapping[Node, str],
    verifier: Verifier,
    result: Examination,
) -> None:
    for node, analysis in analyses.items():
        result.findings += analysis.findings(node)
        result.steps += () if held[node] else analysis.steps(node, verifier)
        for check in analysis.checks:
            is_planned = analysis.planner.repair_of(check)
            reason = held[node] if is_planned else analysis.planner.refusals.get(check.flow)
            if reason and check.flow.severity == "error":
                key = blocked_key(check.flow)
                result.unmended.append(Unfixed(host=node.name, finding=key, reason=reason))
    for same in grouping.by(analyses, analyses.__getitem__):
        hosts = listed([node.name for node in same], 4)
        result.account += rules.unanalysed(hosts, analyses[same[0]].unanalysed)
    if names := listed(check.flow.name for each in analyses.values() for check in each.checks):
        hosts = listed([node.name for node in analyses], 4)
        result.checked.append(f"The firewall of {hosts}, for {names}.")


def _obstacles(_: Snapshot, __: Plan, needs: Needs) -> dict[str, list[str]]:
    """The findings that would block the ports which other areas' steps need."""
    return {
        step: [
            f"{BLOCKED}:{need.protocol}/{need.number}{family}"
            for need in own
            if isinstance(need, Port)
            for family in ("", "/v6")
        ]
        for step, own in needs.items()
    }


AREA = Area(
    nodes=Nodes((Observer("firewall"),), variables=NODE_VARIABLES),
    files=Files(
        "a ruleset from iptables-save, iptables -S, iptables -nvL, ipset save or nft, or the output"
        " of ufw status or firewall-cmd --list-all",
        (FileType(looks_like_dump, redaction.of_ruleset, "exact"),),
    ),
    variables=(*variables.names_of(Settings), KUBESPRAY_POD_CIDR),
    probes=api_endpoints.probes,
    examine=examine,
    examine_with=lambda snapshot, shared: examine(snapshot, shared.connections),
    predict=measured.predict,
    looks_for="firewall ruleset",
    illustrate=figures.illustrate,
    obstacles=_obstacles,
)
