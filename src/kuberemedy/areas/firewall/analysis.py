"""One node's findings and repairs. One analysis serves all the nodes that are equivalent to it."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from shlex import quote

from kuberemedy.areas.firewall.checks import (
    api_access,
    firewalld,
    flows,
    persistence,
    programs,
    rules,
)
from kuberemedy.areas.firewall.checks.evidence import on_node
from kuberemedy.areas.firewall.model import ranges
from kuberemedy.areas.firewall.model.cluster import digests, pod_chains
from kuberemedy.areas.firewall.model.cluster.checks import (
    Check,
    check_flows,
    fails_reverse_path,
    is_diverted,
)
from kuberemedy.areas.firewall.model.cluster.equivalence import Equivalence
from kuberemedy.areas.firewall.model.cluster.fleet import Fleet
from kuberemedy.areas.firewall.model.cluster.flows import Flow
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.cluster.partitions import AddressPartition, named_in
from kuberemedy.areas.firewall.model.cluster.segments import Segment, addresses_of
from kuberemedy.areas.firewall.model.firewalld import layout
from kuberemedy.areas.firewall.model.packets import union
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.ruleset import Place
from kuberemedy.areas.firewall.model.shadow import Shadow, everything_matched, shadows
from kuberemedy.areas.firewall.model.syntax import iptables_syntax
from kuberemedy.areas.firewall.repair import steps
from kuberemedy.areas.firewall.repair.firewalld.planner import FirewalldPlanner
from kuberemedy.areas.firewall.repair.need import Addresses
from kuberemedy.areas.firewall.repair.planner import Planner, is_movable
from kuberemedy.areas.firewall.repair.verification import NodeAfter, Verifier
from kuberemedy.areas.firewall.settings import Settings
from kuberemedy.core.findings import Finding
from kuberemedy.core.plan import Step
from kuberemedy.core.wording import listed

_MOST_LEFT_OUT = 20
# Weave adds this to FORWARD even where its policy controller has made it needless.
_WEAVES_OWN = re.compile(r"-o weave -m (?:conntrack|state) \S+ RELATED,ESTABLISHED -j ACCEPT")
# An ACCEPT would also let in packets with a forged source.
_STRICT_REVERSE_PATH = (
    "The packets fail a strict reverse-path check (rpfilter): the route back to their source uses"
    " another device. Make the check loose: add --loose in iptables, or remove `. iif` in nftables."
)
_CHANGE_BY_HAND = (
    "Delete {}, or change it so that it does not match this traffic. `fix` does not change what"
    " NAT or connection tracking does."
)
_NO_API_SERVER = (
    "The API server does not listen on this node, so a fix cannot be verified through the load"
    " balancer. Run `fix` again when it does."
)


@dataclass(frozen=True, eq=False)
class NodeAnalysis:
    """A method that takes a node accepts `self.node`, or any node that is equivalent to it."""

    node: Node
    checks: list[Check]
    shadows: list[Shadow]
    planner: Planner
    # The rules that would cost too much to test for whether a packet reaches them.
    unanalysed: list[Place]

    @classmethod
    def examine(
        cls,
        node: Node,
        segments: Sequence[Segment],
        addresses: Addresses,
        settings: Settings,
        unread: Sequence[Node] = (),
    ) -> "NodeAnalysis":
        """It plans no repair that only the `unread` nodes could verify."""
        assert node.ruleset is not None
        checks = check_flows(node.ruleset, segments)
        checks = checks if addresses.is_plugin_known else _without_likely_policy(checks)
        skips, unanalysed = iptables_syntax.chain_manager, list[Place]()
        found = [s for t in node.ruleset.tables for s in shadows(t, skips, unanalysed)]
        found = [each for each in found if not layout.is_generated(each.place)]
        found = [e for e in found if not (e.place.rule and _WEAVES_OWN.match(e.place.rule.text))]
        movable = {each.place.rule for each in found if each.is_dead and is_movable(each.place)}
        by_firewalld = None
        if node.is_pasted or node.facts.firewalld.state == "running":
            by_firewalld = FirewalldPlanner(node, checks, settings.firewalld_accept_pod_network)
        refusals = dict(_refusals(node, checks, unread))
        planner = Planner(node.ruleset, checks, movable, addresses, by_firewalld, refusals)
        planner.run()
        return cls(node, checks, found, planner, unanalysed)

    def after(self, node: Node, *, is_changed: bool) -> NodeAfter:
        blocked = {}
        for check in (each for each in self.checks if each.blockages):
            repair = self.planner.repair_of(check) if is_changed else None
            blocked[check.flow] = check, steps.step_id(node, repair.flow) if repair else None
        ruleset = self.planner.ruleset if is_changed else self.node.ruleset
        return NodeAfter(ruleset, blocked, self.node)

    def steps(self, node: Node, verifier: Verifier) -> Iterator[Step]:
        written = self._steps
        if node.facts.saved != self.node.facts.saved and self._quotes_a_date:
            written = steps.write(node, self.planner.repairs)
        for repair, step in zip(self.planner.repairs, written, strict=True):
            # A flow that is not required stays blocked elsewhere, so its probe could fail.
            required = [check for check in repair.checks if check.flow.severity == "error"]
            probes = [each for check in required for each in verifier.probes(node, check)]
            own = steps.copied(step, node, repair.flow)
            needs = sorted({name for _, needed in probes for name in needed} - {own.id})
            cautions = [*own.cautions, *self._cautions(node, required)]
            yield replace(own, proofs=[p for p, _ in probes], needs=needs, cautions=cautions)

    def _cautions(self, node: Node, repaired: Sequence[Check]) -> Iterator[str]:
        # Behind a load balancer, kubectl goes through that.
        if not any(check.flow.balancers for check in self.checks):
            for check in (each for each in repaired if each.flow.name == "api-server"):
                if any(each.segment.role == "receiver" for each in check.blockages):
                    yield from api_access.operator_cautions(node, check.flow, self.planner.ruleset)

    def findings(self, node: Node) -> list[Finding]:
        return [on_node(node, finding) for finding in self._findings]

    def named_addresses(self, family: int) -> Iterator[Ranges]:
        """Every set of addresses that the findings and steps name."""
        names_sources = any(each.id == firewalld.WRONG_ZONE for each in self._findings)
        for check in (each for each in self.checks if each.flow.family == family):
            yield from flows.named_peers(check)
            for segment, outcome, _ in check.blockages:
                if names_sources and "INPUT" in segment.hooks:
                    yield segment.peers_in(outcome.packets)
        for repair in (each for each in self.planner.repairs if each.flow.family == family):
            named = [union(everything_matched(r, family) for r in p.rules) for p in repair.patches]
            named += (each for e in repair.effects for each in (e.gained, e.stable_gain))
            yield from (values for packets in named for values in named_in(packets, family))

    def needs_real_rules(self) -> bool:
        """Whether it depends on, or quotes, anything that a digest of the rules leaves out."""
        packets = (segment.packets for check in self.checks for segment in check.segments)
        words = repr((self._findings, [*self.planner.refusals.values()]))
        return digests.is_quoted_in(words) or any(map(pod_chains.are_told_apart_by, packets))

    @cached_property
    def _steps(self) -> list[Step]:
        return steps.write(self.node, self.planner.repairs) if self.planner.repairs else []

    @cached_property
    def _quotes_a_date(self) -> bool:
        return any(map(steps.quotes_a_date, self._steps))

    @cached_property
    def _findings(self) -> list[Finding]:
        node, found = self.node, []
        explained: set[Shadow] = set()
        for check in self.checks:
            is_required = check.flow.severity == "error"
            if check.blockages:
                dead = flows.dead_accepts(check, self.shadows)
                explained.update(dead if is_required else ())
                found.append(flows.blocked(node, check, dead, *self._remedy(check)))
            elif check.uncertainties and check.flow.severity in ("error", "unchecked"):
                found.append(flows.undecided(node, check))
        found += programs.examine(node)
        found += firewalld.examine(node, self.checks)
        found += persistence.examine(node, self.checks)
        subjects = {finding.subject for finding in found}
        others = (s for s in self.shadows if s not in explained and str(s.place) not in subjects)
        return [*found, *(rules.shadowed(node, shadow) for shadow in others)]

    def _remedy(self, check: Check) -> tuple[str, list[str]]:
        """A blocked flow's remedy, and the effect of that remedy."""
        repair = self.planner.repair_of(check)
        if repair is None:
            return self.planner.refusals.get(check.flow, ""), []
        remedy = steps.summary(self.node, repair)
        if repair.risks and not self.node.is_pasted:
            remedy += f" It needs --allow {quote(flows.blocked_key(repair.flow))}."
        return remedy, steps.effect(repair)


def _without_likely_policy(checks: list[Check]) -> list[Check]:
    """A rule that blocks only some pods may be NetworkPolicy. Then it is that for nodes too."""
    of_pods = (each for each in checks if each.flow.kind == "pod-to-pod" and not each.blockages)
    doubted = {place for each in of_pods for u in each.uncertainties for place in u.blockers}
    return [
        replace(each, blockages=[b for b in each.blockages if b.place not in doubted])
        if each.flow.kind == "node-to-pod"
        else each
        for each in checks
    ]


def _refusals(
    node: Node, checks: Sequence[Check], unread: Sequence[Node]
) -> Iterator[tuple[Flow, str]]:
    lacks_calico = "Calico" in programs.wiped(node)
    for check in (each for each in checks if each.blockages):
        if place := _beyond_an_accept(check):
            yield check.flow, _CHANGE_BY_HAND.format(place)
        elif names := _only_peers_among(unread, check):
            limit = quote(":".join(f"!{name}" for name in names[:_MOST_LEFT_OUT]))
            reason = f"A fix cannot be verified, because {listed(names, 5)} could not be read."
            yield check.flow, f"{reason} Restore access, or fix it unverified with --limit {limit}."
        elif node.ruleset and any(fails_reverse_path(node.ruleset, b) for b in check.blockages):
            yield check.flow, _STRICT_REVERSE_PATH
        elif check.flow.balancers and check.flow.ports[0][0] not in node.facts.listening:
            yield check.flow, _NO_API_SERVER
        elif lacks_calico and not check.flow.is_between_nodes:
            # Flows between nodes are still repaired: Calico may need them to come back.
            yield check.flow, "The fix for pods can be planned only when Calico's chains are back."


def _beyond_an_accept(check: Check) -> Place | None:
    """A rule that sends the flow astray, or that drops it because it was translated."""
    for _, outcome, place in check.blockages:
        if is_diverted(outcome) or (check.flow.is_translated and outcome.state.dnat):
            return place
    return None


def _only_peers_among(nodes: Sequence[Node], check: Check) -> list[str]:
    """The names of the blocked peers, if all of them are among these nodes."""
    if not nodes or check.flow.severity != "error":
        return []
    family = check.flow.family
    peers = ranges.union(b.outcome.packets.values(b.segment.peer_field) for b in check.blockages)
    if ranges.subtract(peers, addresses_of(nodes, family)):
        return []
    return [n.name for n in nodes if ranges.contains(peers, n.address.get(family, -1))]


def of_class(
    nodes: Sequence[Node],
    equivalence: Equivalence,
    fleet: Fleet,
    examine: Callable[[Node, Sequence[Segment]], NodeAnalysis],
) -> dict[Node, NodeAnalysis]:
    """An analysis for each node of an equivalence class. Nodes share one where they can."""
    found: dict[Node, NodeAnalysis] = {}
    may_share = len(nodes) > 1
    for node in (each for each in nodes if each not in found):
        segments = fleet.segments(node)
        analysis = examine(node if may_share else node.in_full(), segments)
        if analysis.node.is_digested and analysis.needs_real_rules():
            analysis, may_share = examine(node.in_full(), segments), False
        found[node] = analysis
        if may_share:
            # An analysis that names this node's address, or all but that, fits no other node.
            named = {f: AddressPartition(analysis.named_addresses(f)) for f in node.address}
            alike = equivalence.equivalent_to(node, [n for n in nodes if n not in found], named)
            found.update(dict.fromkeys(alike, analysis))
            may_share = bool(alike)
    return found
