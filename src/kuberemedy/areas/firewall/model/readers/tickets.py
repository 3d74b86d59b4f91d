"""Reads a ticket: several commands, perhaps on several hosts, of which only some are whole."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from kuberemedy.areas.firewall.model.readers import paste
from kuberemedy.areas.firewall.model.readers.dump import Dump, looks_like_dump
from kuberemedy.areas.firewall.model.ruleset import Table, UnlistedChains
from kuberemedy.core.errors import InputError

_LISTS_RULES = re.compile(
    r"\b(?:ip6?tables[\w-]*-save|ip6?tables\S* (?:.* )?(?:-[a-z]*[LS]|--list)|nft (?:.* )?list"
    r"|ufw status|firewall-cmd (?:.* )?--list-all)"
)
_ZONES = re.compile(r"firewall-cmd (?!.*--permanent)(?:.* )?(?:--list-all(?!-)|--info-zone)")
_FILTERED = re.compile(r"\|\s*(?:sudo )?(?:[ef]?grep|rg|head|tail|awk|sed|wc|cut)\b")
_INACTIVE, TURNED_OFF = "Status: inactive", "ufw was turned off afterwards"
_OTHER_BACKEND: dict[str | None, str] = {"legacy": "nft", "nft": "legacy"}


class Section(NamedTuple):
    """A command and its output."""

    line: int
    host: str | None
    command: str
    # Empty lines stand for the sections above, so that each line keeps its number.
    text: str


def sections(text: str) -> list[Section]:
    """Those that show rules, or were meant to. One with no host is on the host above it."""
    prompts = {n: each for n, line in paste.lines(text) if (each := paste.prompt(line))}
    lines = text.split("\n")
    found: list[Section] = []
    host = None
    for start, end in pairwise(sorted({1, *prompts, len(lines) + 1}) if prompts else ()):
        named, command, remote = prompts.get(start, paste.Prompt(None, "", None))
        host = named or host
        own = "\n".join([*lines[start - 1 : end - 1], ""])
        if _ZONES.search(command) and found and _continues(found[-1], remote or host, command):
            gap = "\n" * (start - 1 - found[-1].text.count("\n"))
            found[-1] = found[-1]._replace(text=found[-1].text + gap + own)
        elif _LISTS_RULES.search(command) or looks_like_dump(own):
            found.append(Section(start, remote or host, command, "\n" * (start - 1) + own))
    return found


def _continues(above: Section, host: str | None, command: str) -> bool:
    """Whether the command lists one more zone of the same host."""
    is_more = above.host == host and command not in above.text and not _FILTERED.search(command)
    return is_more and bool(_ZONES.search(above.command)) and not _FILTERED.search(above.command)


def read(
    given: list[Section],
    source: str,
    reader: Callable[[str], Dump],
    repeats: Callable[[list[Table]], bool],
) -> Iterator[Dump]:
    """A dump for each section. For one that is not whole, the dump only says so."""
    dumps = [(section, _read(section, source, reader)) for section in given]
    kept: dict[str | None, list[Table]] = {}
    for section, dump in dumps:
        same_host = [each for each in dumps if each[0].host == section.host]
        dump.tables = [_beside(table, [each for _, each in same_host]) for table in dump.tables]
        later = (each for each, _ in same_host if each.line > section.line)
        if "ufw status" in section.command and any(_INACTIVE in each.text for each in later):
            dump.summaries = []
            dump.gaps = [_left_out(section, source, TURNED_OFF)]
    # Of two listings of one table, the whole one counts, then the one in force, then the later one.
    for section, dump in sorted(
        dumps,
        key=lambda p: (bool(p[1].gaps), not p[1].tables, "--permanent" in p[0].command, -p[0].line),
    ):
        tables = kept.setdefault(section.host, [])
        if dump.shown and repeats([*tables, *dump.shown]):
            dump.tables, dump.summaries = [], []
            dump.gaps = [_left_out(section, source, "another listing shows the same table")]
        tables += dump.shown
        dump.hosts = {section.host} if section.host else set()
    return (dump for _, dump in dumps)


def _beside(table: Table, dumps: list[Dump]) -> Table:
    """Plain `iptables` uses the other backend, if it shows other rules than a named one does."""
    for other in (each for dump in dumps for each in dump.tables if each.name == table.name):
        is_named = other.backend in _OTHER_BACKEND and other.families == table.families
        if is_named and not table.backend and _contents(other) != _contents(table):
            return replace(table, backend=_OTHER_BACKEND[other.backend])
    return table


def _contents(table: Table) -> set[tuple[str, object, int]]:
    return {(name, chain.policy, len(chain.rules)) for name, chain in table.chains.items()}


def _read(section: Section, source: str, reader: Callable[[str], Dump]) -> Dump:
    if _FILTERED.search(section.command):
        return Dump(source, gaps=[_left_out(section, source, "it shows only some of the rules")])
    if _INACTIVE in section.text:
        return Dump(source)
    if not looks_like_dump(section.text):
        return Dump(source, gaps=[_left_out(section, source, "it shows no rules")])
    try:
        return reader(section.text)
    except InputError as error:
        return Dump(source, gaps=[f"{str(error).rstrip('.')}. That listing was not read."])


def _left_out(section: Section, source: str, why: str) -> str:
    what = f"the output of `{section.command[:80]}`" if section.command else "the first listing"
    return UnlistedChains(f"{source}, line {section.line}: {what} was not read, because {why}.")
