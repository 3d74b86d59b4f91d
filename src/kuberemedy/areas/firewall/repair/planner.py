"""Repairs one node's blocked flows in the model, one patch at a time, until they pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from kuberemedy.areas.firewall.model import blocking, ranges
from kuberemedy.areas.firewall.model.cluster.checks import Blockage, Check, check
from kuberemedy.areas.firewall.model.cluster.flows import NEIGHBOURS, Flow
from kuberemedy.areas.firewall.model.conditions import Header, Not
from kuberemedy.areas.firewall.model.fields import DPORT, PROTOCOL
from kuberemedy.areas.firewall.model.readers.rules import make_rule
from kuberemedy.areas.firewall.model.ruleset import Place, Rule, Ruleset
from kuberemedy.areas.firewall.model.shadow import everything_matched, verdict_of
from kuberemedy.areas.firewall.repair import openings, placement, risks, ufw
from kuberemedy.areas.firewall.repair.firewalld.planner import Block, FirewalldPlanner
from kuberemedy.areas.firewall.repair.need import Addresses
from kuberemedy.areas.firewall.repair.openings import Opening
from kuberemedy.areas.firewall.repair.patches import Patch, Repair
from kuberemedy.areas.firewall.repair.placement import BypassError, CannotRepairError

# Each round gets past one blocking rule. No real ruleset blocks one flow in this many places.
_MOST_ROUNDS = 40


@dataclass
class Planner:
    # With the repairs so far.
    ruleset: Ruleset
    checks: Sequence[Check]
    # Unreachable rules that may be moved.
    movable: set[Rule | None]
    addresses: Addresses
    firewalld: FirewalldPlanner | None
    # The flows that get no repair, each with the reason.
    refusals: dict[Flow, str]
    repairs: list[Repair] = field(default_factory=list)

    def run(self) -> None:
        """Risky repairs come last, so that the others do not depend on an --allow."""
        waiting = [c for c in self.checks if c.blockages and c.flow.severity == "error"]
        waiting = [each for each in waiting if each.flow not in self.refusals]
        for with_risks in (False, True):
            for first in list(waiting):
                repair = self._best_repair(first) if first in waiting else None
                if repair and (with_risks or not repair.risks):
                    repair.checks += [c for c in self.checks if self._also_fixes(repair, c)]
                    waiting = [other for other in waiting if other not in repair.checks]
                    self.repairs.append(repair)
                    self.ruleset = repair.after

    def repair_of(self, checked: Check) -> Repair | None:
        return next((repair for repair in self.repairs if checked in repair.checks), None)

    def _also_fixes(self, repair: Repair, other: Check) -> bool:
        outcomes = (blockage.outcome for blockage in other.blockages)
        return (
            other not in repair.checks
            and any(each.state.dnat or each.packets & repair.matched for each in outcomes)
            and not self.repair_of(other)
            and not check(repair.after, other.segments).blockages
        )

    def _best_repair(self, first: Check) -> Repair | None:
        try:
            repair = self._repair(first, may_move=True)
            if repair.moves_a_rule:
                if not (repair.risks and self.addresses.narrow_moved_rules):
                    return repair
                # The operator's rule may be wider than the need, and that may be the only risk.
                repair = min(repair, self._repair(first), key=_harm)
            if repair.is_wide:
                # Its chain may also see packets that the node only forwards.
                repair = min(repair, self._repair(first, names_both_ends=True), key=_harm)
        except CannotRepairError as refusal:
            self.refusals[first.flow] = str(refusal)
            return None
        return repair

    def _repair(
        self, first: Check, *, may_move: bool = False, names_both_ends: bool = False
    ) -> Repair:
        repair = Repair([first], self.ruleset, self.ruleset)
        for _ in range(_MOST_ROUNDS):
            blockages = check(repair.after, first.segments).blockages
            if not blockages:
                try:
                    risks.assess(repair, self.checks, self.addresses)
                except BypassError:
                    if names_both_ends:
                        raise
                    # Such as KUBE-FIREWALL, which drops only what is sent to 127.0.0.0/8.
                    return self._repair(first, names_both_ends=True)
                return repair
            same = [each for each in blockages if _cause(each) == _cause(blockages[0])]
            needed = openings.needed(same, self.addresses, names_both_ends=names_both_ends)
            repair.openings += needed
            pods = self.addresses.pods.get(first.flow.family, ())
            block = Block(repair.after, same, needed, first.segments, pods)
            for patch in self._patches(block, may_move=may_move and not repair.moves_a_rule):
                repair.patches.append(patch)
                old = repair.after.version_of(patch.table)
                repair.after = repair.after.replacing(old, patch.applied())
        raise CannotRepairError("No small change to the rules lets this flow pass.")

    def _patches(self, block: Block, *, may_move: bool) -> list[Patch]:
        needed, for_pods = block.openings, not block.flow.is_between_nodes
        if self.firewalld and (patches := self.firewalld.patches(block)):
            return [_with_placeholders(patch, needed) for patch in patches]
        by_ufw = ufw.insertion_point(block.outcome, needed, for_pods=for_pods)
        table, chain, index = by_ufw or placement.insertion_point(block.outcome, for_pods=for_pods)
        if may_move and not by_ufw and (dead := next(self._movable_rules(block), None)):
            return [Patch(table, chain, index, [make_rule(t, ()) for t in dead[0]], dead[1])]
        if by_ufw and ufw.is_user_chain(chain):
            rules = [each.iptables_rule(ufw.rule_text(each)) for each in needed]
        else:
            rules = [each.rule(table) for each in needed]
        return [Patch(table, chain, index, rules, openings=needed)]

    def _movable_rules(self, block: Block) -> Iterator[tuple[list[str], Place]]:
        """The operator's unreachable ACCEPTs for just this service, each with its new texts."""
        segment, flow, family = block.blockages[0].segment, block.flow, block.family
        is_inbound = (segment.stage, segment.hooks[-1]) == ("first", "INPUT")
        if flow.name == NEIGHBOURS or flow.protocol is None or flow.is_to_pods or not is_inbound:
            return
        blocked = (c.flow for c in self.checks if c.blockages and c.flow.kind != "nodeport")
        needed = ranges.union(
            f.ports for f in blocked if (f.protocol, f.family) == (flow.protocol, family)
        )
        for chain in dict.fromkeys(place.chain for place in blocking.path_to(block.outcome)[::-1]):
            for position, rule in enumerate(block.table.chains[chain].rules, 1):
                if rule not in self.movable:
                    continue
                matched = everything_matched(rule, family)
                ports = matched.values(DPORT) if flow.ports else ()
                is_exact = matched.values(PROTOCOL) == ranges.of(flow.protocol)
                if not (is_exact and matched & block.packets) or ranges.subtract(ports, needed):
                    continue
                texts = [rule.text]
                if self.addresses.narrow_moved_rules:
                    texts = openings.narrowed(rule, block.openings, family)
                if texts:
                    yield texts, Place(block.table, chain, position)


def is_movable(place: Place) -> bool:
    """Whether it is an iptables ACCEPT of the operator's that tests only a packet's headers."""
    rule = place.rule
    if not (rule and rule.exact and verdict_of(place) == "accept") or blocking.manager_of(place):
        return False
    tests = (c.inner if isinstance(c, Not) else c for c in rule.meaning.conditions)
    return not place.table.takes_native_rules and all(type(test) is Header for test in tests)


def _cause(blockage: Blockage) -> object:
    segment = blockage.segment
    return blockage.place, blockage.outcome.via, segment.stage, segment.role, segment.hooks


def _harm(repair: Repair) -> tuple[bool, int]:
    return repair.is_wide, len(repair.risks)


def _with_placeholders(patch: Patch, needed: list[Opening]) -> Patch:
    """A firewalld direct rule is made from an opening's text, which may hold a placeholder."""
    known = {each.iptables_text(): each for each in needed if each.placeholders}
    rules = [known[r.text].iptables_rule(r.text) if r.text in known else r for r in patch.rules]
    return replace(patch, rules=rules)
