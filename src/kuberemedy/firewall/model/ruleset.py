"""Rules, chains and tables, whatever text they were read from."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from kuberemedy.firewall.model.actions import Action
from kuberemedy.firewall.model.conditions import Condition
from kuberemedy.firewall.model.state import IpSet

HOOKS = ("PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING")
CONNTRACK_PRIORITY = -200
Policy = Literal["accept", "drop"]


class Meaning(NamedTuple):
    conditions: tuple[Condition, ...]
    action: Action
    comments: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Rule:
    """One rule. It is interpreted on first use: most of kube-proxy's are never reached."""

    # In the syntax of iptables-save, without `-A CHAIN`.
    text: str
    interpret: Callable[[], Meaning]
    packets: str | None = None
    # False where a listing did not show enough to write the rule again.
    exact: bool = True

    @cached_property
    def meaning(self) -> Meaning:
        return self.interpret()


@dataclass(frozen=True)
class Chain:
    name: str
    rules: tuple[Rule, ...] = ()
    # Only a base chain has a hook. Its policy is None if the input did not show all of it.
    hook: str | None = None
    priority: int = 0
    policy: Policy | None = None


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    chains: Mapping[str, Chain]
    # None where nothing in the text tells; `likely_family` is then the best hint.
    family: int | None = None
    likely_family: int | None = None
    backend: str | None = None
    source: str = ""

    def with_rules(self, chain: str, rules: tuple[Rule, ...]) -> Table:
        changed = replace(self.chains[chain], rules=rules)
        return replace(self, chains={**self.chains, chain: changed})


class Place(NamedTuple):
    """A rule's place, counted from 1. No position means the chain's policy."""

    table: Table
    chain: str
    position: int | None

    @property
    def rule(self) -> Rule | None:
        if self.position is None:
            return None
        return self.table.chains[self.chain].rules[self.position - 1]

    def __str__(self) -> str:
        table = "" if self.table.name == "filter" else f"{self.table.name} "
        return f"{table}{self.chain} {self.position or 'policy'}"


@dataclass(frozen=True, eq=False)
class Ruleset:
    """Everything that filters packets on one host."""

    tables: tuple[Table, ...] = ()
    ipsets: Mapping[str, IpSet] = field(default_factory=dict)
    # What the input is known not to show, in words for the operator.
    gaps: tuple[str, ...] = ()

    def tables_of(self, family: int) -> list[Table]:
        possible = [table for table in self.tables if table.family in (family, None)]
        likely = [t for t in possible if (t.family or t.likely_family) in (family, None)]
        return likely or possible

    def base_chains(self, family: int, hook: str) -> list[tuple[Table, Chain]]:
        """The chains at a hook, in the order that a packet meets them."""
        found = [
            (table, table.chains[hook]) for table in self.tables_of(family) if hook in table.chains
        ]
        return sorted((pair for pair in found if pair[1].hook), key=lambda pair: pair[1].priority)

    def replacing(self, old: Table, new: Table) -> Ruleset:
        return replace(self, tables=tuple(new if table is old else table for table in self.tables))

    def chains(self) -> Iterator[Chain]:
        for table in self.tables:
            yield from table.chains.values()
