"""Where an ACCEPT must go to overtake the rule that blocks a flow, and whether it may."""

from kuberemedy.firewall.model import fields, ranges
from kuberemedy.firewall.model.actions import Continue, Decide, Jump, Return
from kuberemedy.firewall.model.conditions import AnyOf, Condition, Header, InSet, MarkIs
from kuberemedy.firewall.model.fields import DPORT, DST, IN, OUT, PROTOCOL, SPORT, SRC
from kuberemedy.firewall.model.packets import Field
from kuberemedy.firewall.model.ruleset import Place, Rule, Table
from kuberemedy.firewall.model.walk import Outcome
from kuberemedy.firewall.syntax import iptables_syntax

_EVERYDAY_PROTOCOLS = ranges.of(fields.TCP, fields.UDP)
_POLICY_JUMPS = ("cali-", "KUBE-ROUTER-", "WEAVE-NPC")


class CannotMendError(Exception):
    """The reason, for the operator."""


def blocking_rules(outcome: Outcome) -> list[Place]:
    """The rule that blocks, led by any jumps to chains that do nothing but log and block."""
    assert outcome.place is not None
    if outcome.place.position is None:
        return [*outcome.via] or [outcome.place]
    path = [*outcome.via, outcome.place]
    first = len(path) - 1
    while first and _only_logs(path[first].table, path[first].chain, or_blocks=True):
        first -= 1
    return path[first:]


def insertion_point(outcome: Outcome, *, for_pods: bool) -> tuple[Table, str, int]:
    """The index just above the log-and-drop tail, and below all that other programs put there."""
    assert outcome.place is not None
    if outcome.place.table.is_native:
        raise CannotMendError(f"{outcome.place} is in a native nftables table. Change it there.")
    if outcome.place.table.misprints:
        raise CannotMendError(
            f"iptables misreads the table of {outcome.place}, and would damage its native"
            " nftables rules. Change it with nft."
        )
    for place in (*outcome.via, outcome.place):
        if manager := manager_of(place):
            raise CannotMendError(
                f"{outcome.place} is {manager}'s, and kuberemedy never edits that. Change it"
                f" through {manager}."
            )
    table, chain, position = blocking_rules(outcome)[0]
    rules = table.chains[chain].rules
    index = position - 1 if position else len(rules)
    while index and _is_logging(table, rules[index - 1], or_blocks=False):
        index -= 1
    later = [*rules[index:], *(r for p in outcome.via for r in _below(p))]
    for rule in later if for_pods else ():
        target = iptables_syntax.target(rule.text)[0] or ""
        if target.startswith(_POLICY_JUMPS):
            raise CannotMendError(
                f"The jump to {target} lies below {outcome.place}, so an ACCEPT above that rule"
                " would switch NetworkPolicy off. Move the rule to the end of its chain."
            )
    return table, chain, index


def manager_of(place: Place) -> str | None:
    own = iptables_syntax.rule_manager(place.rule.text) if place.rule else None
    return iptables_syntax.chain_manager(place.chain) or own


def is_deliberate(outcome: Outcome, family: int, hook: str) -> bool:
    """Whether the block singles something out, as opposed to catching whatever is left."""
    # On the way in, the destination is the node itself: naming it singles nothing out.
    addresses = {"INPUT": [SRC], "PREROUTING": [SRC], "OUTPUT": [DST]}.get(hook, [SRC, DST])
    telling = {DPORT, SPORT, *(address[family] for address in addresses)}
    for place in blocking_rules(outcome):
        rule = place.rule
        if rule is None or not outcome.place or outcome.place.position is None:
            continue
        for condition in rule.meaning.conditions:
            if _singles_out(condition, telling):
                return True
            is_device = isinstance(condition, Header) and condition.field in (IN, OUT)
            if is_device and sum(map(_accepts, _below(place))) > 1:
                return True
    return False


def _singles_out(condition: Condition, telling: set[Field]) -> bool:
    if isinstance(condition, AnyOf):
        return any(_singles_out(choice, telling) for choice in condition.choices)
    if not isinstance(condition, Header):
        return isinstance(condition, InSet) or (
            isinstance(condition, MarkIs) and condition.value != 0
        )
    if condition.field is PROTOCOL:
        return not ranges.intersect(condition.values, _EVERYDAY_PROTOCOLS)
    return condition.field in telling and 2 * ranges.size(condition.values) <= condition.field.top


def _below(place: Place) -> tuple[Rule, ...]:
    return place.table.chains[place.chain].rules[place.position or 0 :]


def _accepts(rule: Rule) -> bool:
    return rule.meaning.action == Decide("accept")


def _is_logging(table: Table, rule: Rule, *, or_blocks: bool) -> bool:
    action = rule.meaning.action
    if iptables_syntax.rule_manager(rule.text):
        return False
    if isinstance(action, Jump):
        return action.comes_back and _only_logs(table, action.chain, or_blocks=or_blocks)
    blocks = isinstance(action, Decide) and action.verdict in ("drop", "reject")
    return isinstance(action, Continue) or (or_blocks and blocks)


def _only_logs(table: Table, chain: str, *, or_blocks: bool) -> bool:
    return all(
        isinstance(rule.meaning.action, Return) or _is_logging(table, rule, or_blocks=or_blocks)
        for rule in table.chains[chain].rules
    )
