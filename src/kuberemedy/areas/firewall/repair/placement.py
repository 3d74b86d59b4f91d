"""Where an ACCEPT must go to come before the rule that blocks a flow, and whether it may."""

from collections.abc import Iterable

from kuberemedy.areas.firewall.model import blocking
from kuberemedy.areas.firewall.model.ruleset import Place, Rule, Table
from kuberemedy.areas.firewall.model.syntax import nft_syntax
from kuberemedy.areas.firewall.model.walk import Outcome

_POLICY_JUMPS = ("cali-", "KUBE-ROUTER-", "WEAVE-NPC")


class CannotRepairError(Exception):
    """Its message is the reason, for the operator."""


class BypassError(CannotRepairError):
    """The ACCEPT also matches packets that another program's rule drops."""


def insertion_point(outcome: Outcome, *, for_pods: bool) -> tuple[Table, str, int]:
    """The index just above the log-and-drop tail, and below all that other programs put there."""
    path = blocking.path_to(outcome)
    blocker = path[-1]
    table, chain, position = blocking.blocking_rules(outcome)[0]
    if table.is_native and table.is_shared_with_iptables and not table.misprints:
        raise CannotRepairError(
            f"{blocker} is in a table that only iptables may change. Give the output of"
            " iptables-save too."
        )
    if any(place.chain == blocking.DOCKER_USER for place in path):
        own = next(place for place in path if place.chain == blocking.DOCKER_USER)
        raise CannotRepairError(
            f"{own} is your own rule, not Docker's. With iptables, limit it to Docker's bridges"
            " (-o docker0), or put a RETURN for this traffic above it. `fix` does not change"
            " that chain."
        )
    for place in path:
        if manager := blocking.manager_of(place) or place.table.manager:
            raise CannotRepairError(
                f"{manager} manages {blocker}, and kuberemedy never edits its rules. Change the"
                f" rule through {manager}."
            )
    for name in (table.name, chain) if table.takes_native_rules else ():
        if not nft_syntax.PLAIN_NAME.fullmatch(name):
            raise CannotRepairError(
                f"nft cannot be given the name {name!r}, so it cannot add a rule."
            )
    rules = table.chains[chain].rules
    index = position - 1 if position else len(rules)
    while index and blocking.is_logging(table, rules[index - 1], or_blocks=False):
        index -= 1
    if for_pods:
        outer = (rule for place in outcome.via for rule in blocking.rules_below(place))
        refuse_policy_bypass([*rules[index:], *outer], blocker)
    return table, chain, index


def refuse_policy_bypass(skipped: Iterable[Rule], blocker: Place) -> None:
    """`skipped` are the rules that accepted packets would no longer reach."""
    for target in map(blocking.called_chain, skipped):
        if target.startswith(_POLICY_JUMPS):
            raise CannotRepairError(
                f"The jump to {target} is below {blocker}, so an ACCEPT above that rule would"
                f" switch NetworkPolicy off. Move {blocker} to the end of its chain."
            )


def may_hold_policy(table: Table, chain: str) -> bool:
    """Whether an unknown network plugin may enforce NetworkPolicy in a chain, or from it."""
    rules = table.chains[chain].rules
    calls = (
        blocking.called_chain(r) for r in rules if not blocking.is_logging(table, r, or_blocks=True)
    )
    return not table.chains[chain].hook or any(
        called.startswith(_POLICY_JUMPS) or not called.startswith(("KUBE-", "DOCKER", "CNI-"))
        for called in filter(None, calls)
    )
