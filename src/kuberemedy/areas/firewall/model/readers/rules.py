"""Makes a rule of the model from its text in iptables' syntax."""

import re
from collections.abc import Container
from dataclasses import replace
from functools import partial

from kuberemedy.areas.firewall.model.actions import Action, Continue, Decide, Jump, Meaning
from kuberemedy.areas.firewall.model.conditions import Unpredictable
from kuberemedy.areas.firewall.model.readers import matches, options, targets
from kuberemedy.areas.firewall.model.ruleset import Rule, Table
from kuberemedy.core.errors import InputError

_NO_INTERFACES = "`iptables -L` without -v hides the interfaces (`iptables-save` prints them)"
_DISPATCH = re.compile(
    r'(?:-d ([\d./]+) )?-p (tcp|udp|sctp) -m comment --comment "(\w[^"\\]*)"'
    r" -m \2 --dport (\d+) -j (?P<chain>\w[\w-]*)",
    re.ASCII,
)


def make_rule(
    text: str,
    chains: Container[str],
    origin: str = "a rule",
    packets: str | None = None,
    exact: bool = True,
    shows_interfaces: bool = True,
    line: int = 0,
) -> Rule:
    interpret = partial(_interpreted, text, chains, origin, line, shows_interfaces)
    return Rule(text, interpret, packets, exact and shows_interfaces)


def doubting_the_unreadable(table: Table) -> Table:
    """For a live node's table. A rule that we cannot read is then unknown, and not an error."""

    def doubted(rule: Rule) -> Rule:
        def interpret() -> Meaning:
            try:
                return rule.meaning
            except InputError as error:
                doubt = f"this rule cannot be read ({error})"
                return Meaning((Unpredictable(doubt),), Decide("unknown", doubt))

        return Rule(rule.text, interpret, rule.packets, rule.exact, rule.is_native, rule.handle)

    chains = {n: replace(c, rules=tuple(map(doubted, c.rules))) for n, c in table.chains.items()}
    return replace(table, chains=chains)


def _interpreted(
    text: str, chains: Container[str], origin: str, line: int, shows_interfaces: bool
) -> Meaning:
    try:
        usual = _dispatch(text, chains) if shows_interfaces else None
        return usual or _meaning(text, chains, shows_interfaces)
    except ValueError as error:
        place = f"{origin}, line {line}" if line else origin
        raise InputError(f"{place}: {error}, in: {text[:200]}") from None


def _dispatch(text: str, chains: Container[str]) -> Meaning | None:
    """A short cut for kube-proxy's rule for each Service. Every packet meets all of these."""
    found = _DISPATCH.fullmatch(text)
    if not found or found["chain"] not in chains:
        return None
    address, protocol, comment, port, chain = found.groups()
    given = (("-d", address), ("-p", protocol), ("--dport", port))
    conditions = [matches.basic_condition(name, (value,), False) for name, value in given if value]
    return Meaning(tuple(conditions), Jump(chain), (comment,))


def _meaning(text: str, chains: Container[str], shows_interfaces: bool) -> Meaning:
    rule = options.split(text)
    conditions = [matches.basic_condition(*each) for each in rule.basic if each.name != "-c"]
    for match in rule.matches:
        conditions += matches.extension_conditions(match)
    if not shows_interfaces:
        conditions.append(Unpredictable(_NO_INTERFACES))
    action: Action = Continue()
    if rule.target and rule.target.name in chains:
        action = Jump(rule.target.name, comes_back=not rule.is_goto)
    elif rule.target:
        action = targets.action(rule.target)
    comments = [o.value for m in rule.matches if m.name == "comment" for o in m.options]
    return Meaning(tuple(conditions), action, tuple(comments))
