"""The rules on a packet's way to a block: who manages them, and whether the block is deliberate."""

from functools import lru_cache

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.actions import Continue, Decide, Jump, Return, final
from kuberemedy.areas.firewall.model.conditions import AnyOf, Condition, Header, InSet, MarkIs
from kuberemedy.areas.firewall.model.fields import DPORT, DST, IN, OUT, PROTOCOL, SPORT, SRC
from kuberemedy.areas.firewall.model.packets import Field
from kuberemedy.areas.firewall.model.ruleset import Chain, Place, Rule, Table
from kuberemedy.areas.firewall.model.shadow import everything_matched
from kuberemedy.areas.firewall.model.syntax import iptables_syntax
from kuberemedy.areas.firewall.model.walk import Outcome

# Docker makes this chain and the jump to it. The rules in it are the operator's.
DOCKER_USER = "DOCKER-USER"
_EVERYDAY_PROTOCOLS = ranges.of(fields.TCP, fields.UDP)


def path_to(outcome: Outcome) -> list[Place]:
    assert outcome.place is not None
    return [*outcome.via, outcome.place]


def base_chain(outcome: Outcome) -> Chain:
    first = path_to(outcome)[0]
    return first.table.chains[first.chain]


def blocking_rules(outcome: Outcome) -> list[Place]:
    """Any jumps to chains that only log and block, and then the rule that blocks."""
    path = path_to(outcome)
    if path[-1].position is None:
        return [*outcome.via] or path
    first = len(path) - 1
    while first and _only_logs(path[first].table, path[first].chain, or_blocks=True):
        first -= 1
    return path[first:]


def rules_below(place: Place) -> tuple[Rule, ...]:
    return place.table.chains[place.chain].rules[place.position or 0 :]


def called_chain(rule: Rule | None) -> str:
    action = final(rule.meaning.action) if rule else None
    return action.chain if isinstance(action, Jump) else ""


def jump_index(chain: Chain, called: str) -> int | None:
    return next((n for n, rule in enumerate(chain.rules) if called_chain(rule) == called), None)


def is_same_rule(first: Rule, second: Rule, family: int) -> bool:
    """Compares meanings, not texts."""
    return first.meaning.action == second.meaning.action and (
        everything_matched(first, family) is everything_matched(second, family)
    )


def manager_of(place: Place) -> str | None:
    """The program that would overwrite an edit. firewalld and ufw can be asked, so they are not."""
    own = iptables_syntax.rule_manager(place.rule.text) if place.rule else None
    whole = None if place.table.manager == "firewalld" else place.table.manager
    return iptables_syntax.chain_manager(place.chain) or own or whole


def is_ufw_chain(chain: str) -> bool:
    return chain.startswith(("ufw-", "ufw6-"))


def is_deliberate(outcome: Outcome, family: int, hook: str) -> bool:
    """Whether the block singles out some traffic. A catch-all rule or a policy does not."""
    if path_to(outcome)[-1].position is None:
        return False
    # On the way in, the destination is the node itself: naming it singles nothing out.
    addresses = {"INPUT": [SRC], "PREROUTING": [SRC], "OUTPUT": [DST]}.get(hook, [SRC, DST])
    selectors = {DPORT, SPORT, *(address[family] for address in addresses)}
    for place in blocking_rules(outcome):
        for condition in place.rule.meaning.conditions if place.rule else ():
            if _singles_out(condition, selectors):
                return True
            is_device = isinstance(condition, Header) and condition.field in (IN, OUT)
            actions = (final(rule.meaning.action) for rule in rules_below(place))
            if is_device and sum(each == Decide("accept") for each in actions) > 1:
                return True
    return False


def _singles_out(condition: Condition, selectors: set[Field]) -> bool:
    if isinstance(condition, AnyOf):
        return any(_singles_out(choice, selectors) for choice in condition.choices)
    if isinstance(condition, MarkIs):
        return condition.value != 0
    if not isinstance(condition, Header):
        return isinstance(condition, InSet)
    if condition.field is PROTOCOL:
        return not ranges.intersect(condition.values, _EVERYDAY_PROTOCOLS)
    return condition.field in selectors and 2 * ranges.size(condition.values) <= condition.field.top


def is_logging(table: Table, rule: Rule, *, or_blocks: bool) -> bool:
    action = final(rule.meaning.action)
    if iptables_syntax.rule_manager(rule.text):
        return False
    if isinstance(action, Jump):
        return action.comes_back and _only_logs(table, action.chain, or_blocks=or_blocks)
    blocks = isinstance(action, Decide) and action.verdict in ("drop", "reject")
    return isinstance(action, Continue) or (or_blocks and blocks)


# Many ways may lead to one chain.
@lru_cache(maxsize=256)
def _only_logs(table: Table, chain: str, *, or_blocks: bool) -> bool:
    return all(
        isinstance(rule.meaning.action, Return) or is_logging(table, rule, or_blocks=or_blocks)
        for rule in table.chains[chain].rules
    )
