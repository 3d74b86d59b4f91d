"""Rules, chains and tables, whatever text they were read from."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from kuberemedy.areas.firewall.model.actions import Meaning
from kuberemedy.areas.firewall.model.state import IpSet

HOOKS = ("PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING")
FILTER_HOOKS = ("INPUT", "FORWARD", "OUTPUT")
CONNTRACK_PRIORITY = -200
# The backend of a native nftables table. iptables has the backends `legacy` and `nft`.
NATIVE = "nftables"
Policy = Literal["accept", "drop"]


# A rule never changes. It is not frozen, because frozen objects take four times as long to create.
@dataclass(eq=False)
class Rule:
    """One rule. It is interpreted on first use: most of kube-proxy's are never reached."""

    # As iptables-save prints it, without `-A CHAIN`. A native rule is as nft prints it.
    text: str
    interpret: Callable[[], Meaning]
    packets: str | None = None
    # False where a listing did not show enough to write the rule again.
    exact: bool = True
    is_native: bool = False
    handle: int | None = None

    @cached_property
    def meaning(self) -> Meaning:
        return self.interpret()


# Nor does a chain.
@dataclass(unsafe_hash=True, slots=True)
class Chain:
    name: str
    rules: tuple[Rule, ...] = ()
    # Only a base chain has a hook. Its policy is None if the input did not show all of it.
    hook: str | None = None
    priority: int = 0
    policy: Policy | None = None
    is_nat: bool = False
    # The devices of an INGRESS or EGRESS chain. None if the input did not show them.
    devices: tuple[str, ...] | None = None

    @property
    def real_priority(self) -> int:
        """The kernel runs all nat chains at one point. Their own priorities only order them."""
        if not self.is_nat:
            return self.priority
        return 100 if self.hook in ("INPUT", "POSTROUTING") else -100


@dataclass(eq=False)
class NamedSet:
    """An nftables set or map, with its elements as libnftables-json(5) writes them."""

    elements: list[Any] = field(default_factory=list)
    # Why the real set may hold other elements than these. Empty if it does not.
    doubt: str = ""


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    chains: Mapping[str, Chain]
    # None if the text does not show the IP version. `likely_family` is then the best guess.
    family: int | None = None
    likely_family: int | None = None
    backend: str | None = None
    source: str = ""
    # `ip`, `ip6`, `inet` or `netdev`, if the table was seen through nft.
    nft_family: str | None = None
    sets: Mapping[str, NamedSet] = field(default_factory=dict)
    # The program that manages this native table, and would undo or refuse any edit to it.
    manager: str | None = None
    # The table was read from nft's output, and iptables-nft writes it too.
    is_shared_with_iptables: bool = False
    # What iptables-save prints wrongly. If there is anything, iptables must not edit the table.
    misprints: tuple[str, ...] = ()

    @property
    def is_native(self) -> bool:
        return self.backend == NATIVE

    @property
    def takes_native_rules(self) -> bool:
        return self.is_native or bool(self.misprints)

    @property
    def nft_name(self) -> str:
        return f"{self.nft_family} {self.name}"

    @property
    def label(self) -> str:
        return self.nft_name if self.is_native else self.name

    @property
    def families(self) -> tuple[int, ...]:
        """The IP versions that it most likely filters."""
        family = self.family or self.likely_family
        return (family,) if family else (4, 6) if self.is_native else (4,)

    @cached_property
    def base_chains(self) -> list[Chain]:
        return [chain for chain in self.chains.values() if chain.hook]

    def is_filter(self, chain: Chain) -> bool:
        """Whether the chain's job is to allow or block packets, not to mark or translate them."""
        if self.is_native and not self.is_shared_with_iptables:
            return not chain.is_nat and chain.hook in (*FILTER_HOOKS, None)
        return self.name == "filter"

    def is_version_of(self, other: Table) -> bool:
        """Whether they are one table of one host, before and after an edit."""
        marks = ("name", "source", "family", "nft_family", "backend")
        return all(getattr(self, mark) == getattr(other, mark) for mark in marks)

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
        table = "" if self.table.label == "filter" else f"{self.table.label} "
        return f"{table}{self.chain} {self.position or 'policy'}"


class UnlistedChains(str):
    """A gap that the table itself shows: the chains that were not listed have no policy."""


@dataclass(frozen=True, eq=False)
class Ruleset:
    """Everything that filters packets on one host."""

    tables: tuple[Table, ...] = ()
    ipsets: Mapping[str, IpSet] = field(default_factory=dict)
    # A sentence for each part of the firewall that is missing from the input.
    gaps: tuple[str, ...] = ()

    def tables_of(self, family: int) -> list[Table]:
        possible = [table for table in self.tables if table.family in (family, None)]
        likely = [t for t in possible if (t.family or t.likely_family) in (family, None)]
        return likely or possible

    def misprinted(self) -> list[Table]:
        """The tables that iptables-save does not show as they are."""
        return [table for table in self.tables if table.misprints]

    def assumed_empty(self, family: int | None = None) -> list[str]:
        """An assumption that names iptables' usual tables, if any of them was not given."""
        tables = self.tables_of(family) if family else self.tables
        given = {t.name for t in tables if t.is_shared_with_iptables or not t.is_native}
        absent = ", ".join(name for name in ("raw", "mangle", "nat", "filter") if name not in given)
        whose = "iptables' " if any(table.is_native for table in tables) else ""
        return [f"Tables that were not given are empty: {whose}{absent}."] if absent else []

    def base_chains(self, family: int, hook: str) -> list[tuple[Table, Chain]]:
        """The chains at a hook, in the order that a packet meets them."""
        found = [
            (table, chain)
            for table in self.tables_of(family)
            for chain in table.base_chains
            if chain.hook == hook
        ]
        # If two chains have the same priority, the kernel runs the newer first. nft lists it last.
        native = [pair for pair in reversed(found) if pair[0].is_native]
        found = native + [pair for pair in found if not pair[0].is_native]
        return sorted(found, key=lambda pair: (pair[1].real_priority, pair[1].priority))

    def version_of(self, table: Table) -> Table:
        """This ruleset's version of a table from before or after an edit."""
        return next(each for each in self.tables if each.is_version_of(table))

    def replacing(self, old: Table, new: Table) -> Ruleset:
        return replace(self, tables=tuple(new if table is old else table for table in self.tables))

    def chains(self) -> Iterator[Chain]:
        for table in self.tables:
            yield from table.chains.values()
