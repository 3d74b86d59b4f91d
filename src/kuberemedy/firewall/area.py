"""Examines the firewalls in a snapshot: the findings, and the steps that mend them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from shlex import quote

from kuberemedy import variables
from kuberemedy.areas import Area, Examination
from kuberemedy.findings import Finding
from kuberemedy.firewall import findings, pictures
from kuberemedy.firewall.cluster import flows, network, pasted
from kuberemedy.firewall.cluster.checks import Check, check_flows
from kuberemedy.firewall.cluster.legs import Fleet, Leg
from kuberemedy.firewall.cluster.network import Network
from kuberemedy.firewall.cluster.nodes import Node, read_nodes
from kuberemedy.firewall.firewalld import findings as firewalld_findings
from kuberemedy.firewall.firewalld import layout
from kuberemedy.firewall.firewalld.remedies import Remedies
from kuberemedy.firewall.lasting.findings import at_next_boot
from kuberemedy.firewall.lasting.saving import Saver
from kuberemedy.firewall.model import describe, fields, ranges
from kuberemedy.firewall.model.shadow import Shadow, shadows
from kuberemedy.firewall.readers import looks_like_dump
from kuberemedy.firewall.repair import steps
from kuberemedy.firewall.repair.mend import Addresses, Mender, Repair
from kuberemedy.firewall.repair.proofs import Prover, Standing
from kuberemedy.firewall.settings import KUBESPRAY_POD_CIDR, NODE_VARIABLES, Settings
from kuberemedy.firewall.syntax import iptables_syntax
from kuberemedy.plan import Step, Unmended
from kuberemedy.snapshot import Snapshot


@dataclass(frozen=True)
class Patient:
    """One node whose rules were read, with all that was found on it."""

    node: Node
    checks: list[Check]
    shadows: list[Shadow]
    mender: Mender

    @classmethod
    def examine(
        cls, node: Node, legs: Sequence[Leg], addresses: Addresses, settings: Settings
    ) -> "Patient":
        assert node.ruleset is not None
        checks = check_flows(node.ruleset, legs)
        found = [s for t in node.ruleset.tables for s in shadows(t, iptables_syntax.chain_manager)]
        found = [each for each in found if not layout.is_its_own_doing(each.place)]
        dead = [each for each in found if each.is_dead]
        remedies = None
        if node.is_pasted or node.facts.firewalld.state == "running":
            remedies = Remedies(node.facts.firewalld.runtime, settings.firewalld_accept_pod_network)
        mender = Mender(node.ruleset, checks, dead, addresses, remedies)
        if "Calico" in firewalld_findings.wiped_programs(node):
            # Flows between nodes are still mended: Calico may need them to come back.
            reason = "The right fix for pods cannot be told until Calico's chains are back."
            mender.refusals = {
                c.flow: reason for c in checks if c.blockages and c.flow.kind != "node"
            }
        return cls(node, checks, found, mender.run())

    def repair_of(self, check: Check) -> Repair | None:
        return next((repair for repair in self.mender.repairs if check in repair.checks), None)

    def standing(self, is_changed: bool) -> Standing:
        blocked = {}
        for check in self.checks:
            repair = self.repair_of(check) if is_changed else None
            if check.blockages:
                blocked[check.flow] = (
                    check,
                    steps.step_id(self.node, repair.flow) if repair else None,
                )
        return Standing(self.mender.ruleset if is_changed else self.node.ruleset, blocked)

    def steps(self, prover: Prover) -> Iterator[Step]:
        if not self.mender.repairs:
            return
        saver = Saver(self.node)
        for repair in self.mender.repairs:
            # A flow that is not required stays blocked elsewhere, so its probe could fail.
            required = [check for check in repair.checks if check.flow.severity == "error"]
            proved = [each for check in required for each in prover.prove(self.node, check)]
            own = steps.step_id(self.node, repair.flow)
            needs = sorted({step for _, needed in proved for step in needed} - {own})
            proofs = [proof for proof, _ in proved]
            yield steps.write(self.node, repair, saver.save(repair), proofs, needs)

    def findings(self) -> Iterator[Finding]:
        explained: set[Shadow] = set()
        for check in self.checks:
            if check.blockages:
                dead = findings.dead_rules_meant_for(check, (s for s in self.shadows if s.is_dead))
                explained.update(dead if check.flow.severity == "error" else ())
                yield findings.blocked_flow(self.node, check, dead, self._remedy(check))
            elif check.uncertainties and check.flow.severity == "error":
                yield findings.undecided_flow(self.node, check)
        of_firewalld = list(firewalld_findings.examine(self.node, self.checks))
        yield from of_firewalld
        yield from at_next_boot(self.node, self.checks)
        subjects = {finding.subject for finding in of_firewalld}
        for shadow in self.shadows:
            if shadow not in explained and str(shadow.place) not in subjects:
                yield findings.shadowed_rule(self.node, shadow)

    def _remedy(self, check: Check) -> str:
        repair = self.repair_of(check)
        if repair is None:
            return self.mender.refusals.get(check.flow, "")
        allow = [f"It needs --allow {quote(steps.finding_key(repair.flow))}."] * bool(repair.risks)
        effect = steps.effect(repair)
        lines = [steps.summary(self.node, repair), *effect[:-2], " ".join(effect[-2:])]
        return "\n".join(lines + ([] if self.node.is_pasted else allow))


def examine(snapshot: Snapshot) -> Examination:
    settings = Settings.read(snapshot.variables)
    result = Examination()
    if snapshot.nodes:
        _examine_fleet(snapshot, settings, result)
    documents = [document for document in snapshot.documents if looks_like_dump(document.text)]
    nodes = pasted.read_nodes(documents) if documents else []
    for node in nodes:
        _examine_pasted(node, settings, result, f"{node.name}: " * (len(nodes) > 1))
    return result


def addresses_of(nodes: Sequence[Node], found: Network, settings: Settings) -> Addresses:
    stated = {family: fields.networks(settings.node_cidrs, family) for family in (4, 6)}
    real = {f: ranges.of(*(n.address[f] for n in nodes if f in n.address)) for f in (4, 6)}
    every = {family: ranges.union([stated[family], real[family]]) for family in (4, 6)}
    return Addresses(every, found.pods, stated, settings.narrow_moved_rules)


def _examine_fleet(snapshot: Snapshot, settings: Settings, result: Examination) -> None:
    nodes = read_nodes(snapshot.nodes)
    found = network.detect(nodes, settings)
    legs = Fleet(nodes, found).legs(flows.required(nodes, found, settings))
    addresses = addresses_of(nodes, found, settings)
    patients = [Patient.examine(n, legs[n], addresses, settings) for n in nodes if n.ruleset]
    selected = {node for node in nodes if snapshot.nodes[node.name].selected}
    result.findings += [finding for node in nodes for finding in findings.unreadable(node)]
    result.assumptions += found.assumptions if patients else []
    if found.has_pods and not found.pods:
        result.findings.append(findings.pods_unknown())
    if nameless := [node.name for node in nodes if not node.address]:
        result.assumptions.append(
            f"Flows from and to {describe.listed(nameless, 5)} were not checked: set"
            " kuberemedy_node_address for a node that cannot be read."
        )
    if not any("control-plane" in node.roles for node in nodes):
        result.findings.append(findings.no_control_plane())

    unread = [node.name for node in nodes if node in selected and not node.ruleset]
    held = {p.node: _why_held(p.node, unread) for p in patients if p.node in selected}
    standings = {node: Standing(None, {}) for node in nodes}
    standings.update({p.node: p.standing(held.get(p.node) == "") for p in patients})
    _report([p for p in patients if p.node in selected], held, Prover(standings, found), result)


def _why_held(node: Node, unread: list[str]) -> str:
    if unread:
        left_out = ":".join(f"!{name}" for name in unread)
        return (
            f"{describe.listed(unread, 5)} could not be read, so nothing is changed."
            f" To mend the other nodes, add --limit '{left_out}'."
        )
    if node.ruleset and node.ruleset.gaps:
        return "Part of its firewall could not be read, and kuberemedy makes no blind change."
    if any(change.state == "armed" for change in node.changes):
        return "An earlier change on it is not settled yet."
    return ""


def _examine_pasted(node: Node, settings: Settings, result: Examination, prefix: str) -> None:
    found = network.detect([node], settings)
    inferred = pasted.PastedNode(node, found, settings)
    patient = Patient.examine(node, inferred.legs(), addresses_of([], found, settings), settings)
    result.findings += findings.unreadable(node)
    result.assumptions += [prefix + text for text in (*inferred.assumptions(), *found.assumptions)]
    _report([patient], {node: ""}, Prover({}, found), result)


def _report(
    patients: Sequence[Patient], held: Mapping[Node, str], prover: Prover, result: Examination
) -> None:
    for patient in patients:
        node = patient.node
        result.findings += patient.findings()
        result.steps += () if held[node] else patient.steps(prover)
        for check in patient.checks:
            reason = (
                held[node] if patient.repair_of(check) else patient.mender.refusals.get(check.flow)
            )
            if reason and check.flow.severity == "error":
                key = steps.finding_key(check.flow)
                result.unmended.append(Unmended(host=node.name, finding=key, reason=reason))
    if names := list(dict.fromkeys(c.flow.name for p in patients for c in p.checks)):
        hosts = describe.listed([patient.node.name for patient in patients], 4)
        result.checked.append(f"The firewall of {hosts}, for {describe.listed(names)}.")


AREA = Area(
    recognises=looks_like_dump,
    reads="a ruleset from iptables-save, iptables -S, iptables -nvL, ipset save or nft",
    examine=examine,
    variables=(*variables.names_of(Settings), KUBESPRAY_POD_CIDR),
    node_variables=NODE_VARIABLES,
    illustrate=pictures.illustrate,
)
