"""The places that rules are loaded from. Each shows what it would load, and takes an edit."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from kuberemedy.errors import InputError
from kuberemedy.firewall.cluster.nodes import SavedFiles
from kuberemedy.firewall.lasting import graft
from kuberemedy.firewall.model.ruleset import Ruleset, Table
from kuberemedy.firewall.readers import nft, read_dump
from kuberemedy.firewall.readers.rules import make_rule
from kuberemedy.firewall.readers.tables import Heading
from kuberemedy.firewall.repair import ufw
from kuberemedy.firewall.repair.moves import Move
from kuberemedy.firewall.repair.placement import CannotMendError
from kuberemedy.firewall.syntax import iptables_syntax

_APPEND = re.compile(r"\s*(?:\[\d+:\d+\]\s*)?(?:-A|--append)\s+(\S+)\s*(.*?)\s*")
_UFW_END = "### END RULES ###"


@dataclass(frozen=True)
class Store:
    """Its methods raise InputError if the files cannot be read."""

    files: SavedFiles

    @property
    def check(self) -> list[str]:
        """A command that tries the files on the node, and loads nothing."""
        return []

    def loads(self, running: Ruleset) -> Iterator[tuple[Table | None, Table]]:
        """Each table that it loads, after the running one whose place it takes."""
        raise NotImplementedError

    def with_move(self, move: Move) -> Self:
        """The move is in a table that `loads` gave."""
        raise NotImplementedError

    def _with_text(self, path: str, text: str) -> Self:
        return replace(self, files=replace(self.files, texts={**self.files.texts, path: text}))


class IptablesFile(Store):
    """As netfilter-persistent and iptables-services restore it."""

    @cached_property
    def _tables(self) -> list[Table]:
        text = self.files.texts[self.files.path]
        return read_dump(text, self.files.path, Heading(None, self.files.family)).tables

    def loads(self, running: Ruleset) -> Iterator[tuple[Table | None, Table]]:
        return (graft.onto(running, table) for table in self._tables)

    def with_move(self, move: Move) -> Self:
        lines = self.files.texts[self.files.path].split("\n")
        bare = [line.strip() for line in lines]
        start = bare.index(f"*{move.table.name}")
        section = range(start, bare.index("COMMIT", start))
        at = _line_for(move, lines, section)
        new = [f"-A {move.chain} {rule.text}" for rule in move.rules]
        dead = None
        if move.replaces and move.replaces.position:
            chain = move.replaces.chain
            count = graft.operators_before(move.table, chain, move.replaces.position - 1)
            dead = _operators_lines(lines, section, chain)[count]
        return self._with_text(self.files.path, _spliced(lines, at, new, dead))


class UfwFiles(Store):
    def loads(self, running: Ruleset) -> Iterator[tuple[Table | None, Table]]:
        prefix = "ufw" if self.files.family == 4 else "ufw6"
        tables = running.tables_of(self.files.family)
        for table in (each for each in tables if f"{prefix}-user-input" in each.chains):
            loaded = graft.keeping(table, ufw.is_ufws)
            for hook in ("input", "output", "forward"):
                before, user = f"{prefix}-before-{hook}", f"{prefix}-user-{hook}"
                for chain, last in ((user, []), (before, [f"-j {user}"])):
                    rules = (make_rule(t, table.chains) for t in (*self._rules(chain), *last))
                    loaded = loaded.with_rules(chain, tuple(rules))
            yield table, replace(loaded, source=self.files.path)

    def with_move(self, move: Move) -> Self:
        path = self._path_of(move.chain)
        lines = self.files.texts[path].split("\n")
        bare = [line.strip() for line in lines]
        start = bare.index("*filter")
        if not ufw.is_user_chain(move.chain):
            at = _line_for(move, lines, range(start, bare.index("COMMIT", start)))
            new = [f"-A {move.chain} {rule.text}" for rule in move.rules]
            return self._with_text(path, _spliced(lines, at, new))
        end = bare.index(_UFW_END)
        at = [*_operators_lines(lines, range(start, end), move.chain), end][move.index]
        while at < end and not bare[at].startswith("### tuple"):
            at -= 1
        new = [line for o in move.openings for line in (*ufw.saved_lines(move.chain, o), "")]
        return self._with_text(path, _spliced(lines, at, new))

    def _path_of(self, chain: str) -> str:
        path = self.files.path
        return path if ufw.is_user_chain(chain) else path.replace("/user", "/before")

    def _rules(self, chain: str) -> list[str]:
        matches = map(_APPEND.fullmatch, self.files.texts[self._path_of(chain)].split("\n"))
        return [found[2] for found in matches if found and found[1] == chain]


class NftFiles(Store):
    @property
    def check(self) -> list[str]:
        return ["nft", "--check", "--file", self.files.path]

    @cached_property
    def _arguments(self) -> tuple[str, str, dict[str, str]]:
        return self.files.texts[self.files.path], self.files.path, self.files.texts

    def loads(self, running: Ruleset) -> Iterator[tuple[Table | None, Table]]:
        by_label = {table.label: table for table in running.tables if table.is_native}
        tables = nft.read_nft(*self._arguments).tables
        return ((by_label.get(t.label), t) for t in tables if not t.is_shared_with_iptables)

    def with_move(self, move: Move) -> Self:
        place = (move.table.label, move.chain)
        layouts = nft.read_layout(*self._arguments)
        layout = next(each for each in layouts if (each.table.label, each.chain) == place)
        rules = [rule.text for rule in move.rules]
        anchor = [*layout.rules, layout.closing_brace][move.index]
        # Where rules are added by commands, ours must be one too.
        near = anchor or (layout.rules[-1] if layout.rules else None)
        if near is None:
            raise CannotMendError(f"{move.chain} has no body to put a rule in")
        text = self.files.texts[near.source]
        line_start = text.rfind("\n", 0, near.start) + 1
        lead = text[line_start : near.start]
        if move.table.name in text[line_start : near.end].split()[:5] and "{" not in lead:
            rules = [f"add rule {move.table.label} {move.chain} {rule}" for rule in rules]
        elif lead.strip():
            added = "".join(f"; {rule}; " for rule in rules)
            return self._with_text(near.source, text[: near.start] + added + text[near.start :])
        indent = lead[: len(lead) - len(lead.lstrip())]
        if anchor is not None and anchor is layout.closing_brace:
            indent += "\t" if "\t" in text else "    "
        lines, at = text.split("\n"), near.line - (anchor is not None)
        while anchor and at and lines[at - 1].lstrip().startswith("#"):
            at -= 1
        return self._with_text(near.source, _spliced(lines, at, [indent + r for r in rules]))


def store_of(files: SavedFiles) -> Store:
    return {"ufw": UfwFiles, "nftables": NftFiles}.get(files.service, IptablesFile)(files)


def loaded(store: Store, running: Ruleset) -> tuple[Ruleset, list[tuple[Table | None, Table]]]:
    """The node's rules once the store is loaded, and the tables that it brings."""
    try:
        pairs = list(store.loads(running))
    except ValueError as error:
        raise InputError(f"{store.files.path}: {error}") from None
    return graft.exchanged(running, pairs), pairs


def _operators_lines(lines: list[str], section: range, chain: str) -> list[int]:
    matches = ((number, _APPEND.fullmatch(lines[number])) for number in section)
    return [n for n, m in matches if m and m[1] == chain and not iptables_syntax.rule_manager(m[2])]


def _line_for(move: Move, lines: list[str], section: range) -> int:
    """Above the rule that is to follow and the remarks on it, or else below the chain's last."""
    own = _operators_lines(lines, section, move.chain)
    count = graft.operators_before(move.table, move.chain, move.index)
    if count >= len(own) > 0:
        return own[-1] + 1
    at = own[count] if own else section.stop
    while lines[at - 1].lstrip().startswith("#"):
        at -= 1
    return at


def _spliced(lines: list[str], at: int, new: list[str], dead: int | None = None) -> str:
    ending = "\r" * lines[0].endswith("\r")
    kept = [None if number == dead else line for number, line in enumerate(lines)]
    whole = [*kept[:at], *(line + ending for line in new), *kept[at:]]
    return "\n".join(line for line in whole if line is not None)
