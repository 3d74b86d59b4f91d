"""Collects the chains of an iptables table, and checks that the table is complete."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from kuberemedy.areas.firewall.model.readers.rules import make_rule
from kuberemedy.areas.firewall.model.readers.targets import TARGETS
from kuberemedy.areas.firewall.model.ruleset import (
    HOOKS,
    Chain,
    Policy,
    Rule,
    Table,
    UnlistedChains,
)
from kuberemedy.areas.firewall.model.syntax import iptables_syntax
from kuberemedy.core.errors import InputError

# This is far more than the 16 levels that the kernel allows on the nft backend.
DEEPEST_NESTING = 100

BUILT_IN = {
    "filter": ("INPUT", "FORWARD", "OUTPUT"),
    "raw": ("PREROUTING", "OUTPUT"),
    "nat": ("PREROUTING", "INPUT", "OUTPUT", "POSTROUTING"),
    "mangle": HOOKS,
    "security": ("INPUT", "FORWARD", "OUTPUT"),
}
_PRIORITY = {"raw": -300, "mangle": -150, "nat": -100, "filter": 0, "security": 50}
_SOURCE_NAT_PRIORITY = 100
GIVE_ALL = "`iptables-save` prints all the rules."

_ADDRESS_OPTION = r"(?:^|\s)(?:-[sd]|--(?:src|dst)-range|--to-destination) (?:! )?"
_FAMILY_SIGNS = {
    4: re.compile(_ADDRESS_OPTION + r"\d+\.\d+\.|--icmp-type |--reject-with icmp-"),
    6: re.compile(_ADDRESS_OPTION + r"\[?[0-9a-f]*:[0-9a-f]*:|--icmpv6-type |-with icmp6-"),
}
_FAMILY_HINTS = {4: re.compile(r"-p icmp\b"), 6: re.compile(r"-p (ipv6-icmp|icmpv6|58)\b")}
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')


def priority_of(table: str, hook: str) -> int:
    is_source_nat = table == "nat" and hook in ("INPUT", "POSTROUTING")
    return _SOURCE_NAT_PRIORITY if is_source_nat else _PRIORITY[table]


def check_nesting(
    callees: Mapping[str, Iterable[str]], source: str, chains: set[str] | None = None
) -> None:
    """With `chains`, any other callee is a verdict."""
    below = set().union(*callees.values()) if chains is None else chains
    callers = list(callees.items())
    for _ in range(DEEPEST_NESTING):
        callers = [each for each in callers if not below.isdisjoint(each[1])]
        below = {name for name, _ in callers}
        if not below:
            return
    try:
        TopologicalSorter(callees).prepare()
    except CycleError as error:
        loop = " → ".join(reversed(error.args[1]))
        raise InputError(f"{source}: these chains jump in a loop: {loop}") from None
    raise InputError(f"{source}: chains nest more than {DEEPEST_NESTING} deep")


@dataclass
class Heading:
    """What a command line or a header shows about the output below it."""

    table: str | None = None
    family: int | None = None
    backend: str | None = None
    names_a_chain: bool = False


@dataclass
class TableDraft:
    source: str
    heading: Heading
    policies: dict[str, Policy | None] = field(default_factory=dict)
    rules: dict[str, list[Rule]] = field(default_factory=dict)
    _user_chains: set[str] = field(default_factory=set)
    # By chain, the names that its rules jump to.
    _callees: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    # Those that are neither a target nor a chain so far, each with its first line and chain.
    _undeclared: dict[str, tuple[int, str]] = field(default_factory=dict)

    def declare(self, chain: str, policy: str | None, number: int) -> None:
        self.rules.setdefault(chain, [])
        if chain not in HOOKS or not (policy or self.is_built_in(chain)):
            self._user_chains.add(chain)
        elif policy in (None, "ACCEPT", "DROP"):
            self.policies[chain] = "drop" if policy == "DROP" else "accept"
        else:
            raise self.error(number, f"a policy must be ACCEPT or DROP, not {policy}")

    def is_built_in(self, chain: str) -> bool:
        return chain in BUILT_IN.get(self.heading.table or "", ())

    def add(
        self,
        chain: str,
        text: str,
        number: int,
        packets: str | None,
        exact: bool = True,
        shows_interfaces: bool = True,
        index: int | None = None,
        target: tuple[str | None, bool] | None = None,
    ) -> None:
        """`target` is what `iptables_syntax.target` would find, if the caller knows it."""
        if chain not in self.rules:
            if not self.is_built_in(chain):
                raise self.error(number, f"a rule is added to {chain}, which is not declared")
            self.declare(chain, None, number)
        chains, rules = self._user_chains, self.rules[chain]
        rule = make_rule(text, chains, self.source, packets, exact, shows_interfaces, number)
        if index is None:
            rules.append(rule)
        else:
            rules.insert(index, rule)
        name, has_options = target or iptables_syntax.target(text)
        # An unknown name with options is an extension that we lack, not a chain.
        if name and (name in chains or not has_options):
            self._callees[chain].append(name)
            if name not in chains and name not in TARGETS:
                self._undeclared.setdefault(name, (number, chain))

    def error(self, number: int, problem: str) -> InputError:
        return InputError(f"{self.source}, line {number}: {problem}")

    def finish(self) -> Table:
        name = self.heading.table or self._name_by_chains()
        self._check_jumps()
        chains = {chain: Chain(chain, tuple(each)) for chain, each in self.rules.items()}
        for hook, policy in self.policies.items():
            priority = priority_of(name, hook)
            rules = tuple(self.rules.get(hook, ()))
            chains[hook] = Chain(hook, rules, hook, priority, policy, is_nat=name == "nat")
        family = self.heading.family or self._family(_FAMILY_SIGNS)
        hint = None if family else self._family(_FAMILY_HINTS)
        return Table(name, chains, family, hint, self.heading.backend, self.source)

    def mark_partial(self, *, open_ended: bool) -> list[str]:
        """For `-S` and `-L`, which have no last line. Returns a gap if base chains are missing."""
        name = self.heading.table = self.heading.table or self._name_by_chains()
        # Kernels before 2.6.36 have no INPUT chain in nat.
        required = (hook for hook in BUILT_IN[name] if (name, hook) != ("nat", "INPUT"))
        missing = [hook for hook in required if hook not in self.policies]
        if not missing:
            return []
        shown = ", ".join(self.policies)
        if len(self.policies) != 1:
            problem = f"the {name} table has no {' or '.join(missing)} chain"
            raise InputError(f"{self.source} is cut short: {problem}. {GIVE_ALL}")
        if open_ended and not self.heading.names_a_chain:
            missing += self.policies
        self.policies.update(dict.fromkeys(missing))
        problem = f"{self.source} shows only {shown} of the {name} table, so it may be cut short"
        return [UnlistedChains(f"{problem}. {GIVE_ALL}")]

    def _name_by_chains(self) -> str:
        hooks = set(self.policies)
        if not hooks & {"PREROUTING", "POSTROUTING"}:
            return "filter"
        if "FORWARD" in hooks:
            return "mangle"
        return "raw" if hooks == set(BUILT_IN["raw"]) else "nat"

    def _family(self, signs: dict[int, re.Pattern[str]]) -> int | None:
        texts = (_QUOTED.sub("", rule.text) for rules in self.rules.values() for rule in rules)
        return next((f for text in texts for f, sign in signs.items() if sign.search(text)), None)

    def _check_jumps(self) -> None:
        for target, (number, chain) in self._undeclared.items():
            if target not in self._user_chains:
                problem = f"{chain} jumps to {target}, but there is no such chain"
                raise self.error(number, f"{problem}. The input may be cut short. {GIVE_ALL}")
        check_nesting(self._callees, self.source, self._user_chains)
