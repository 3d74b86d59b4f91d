"""Reads rulesets in every form that iptables, ipset, nft, ufw and firewall-cmd print."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import combinations

from kuberemedy.areas.firewall.model.readers import cross_check, tickets
from kuberemedy.areas.firewall.model.readers.dump import (
    Dump,
    looks_like_dump,
    looks_like_nft,
    may_hold_a_summary,
    read_dump,
)
from kuberemedy.areas.firewall.model.readers.tables import GIVE_ALL
from kuberemedy.areas.firewall.model.ruleset import Ruleset, Table, UnlistedChains
from kuberemedy.core.errors import InputError
from kuberemedy.core.wording import listed
from kuberemedy.inputs import pastes
from kuberemedy.inputs.pastes.characters import OMISSION

__all__ = ["Dump", "combine", "looks_like_dump", "read_dump", "read_dumps", "read_ruleset"]

_COMMIT = re.compile(r"^[> \t]*COMMIT\s*$", re.MULTILINE)
_FIRST_CHAIN = re.compile(r"-[PNA] [A-Za-z]|Chain \S+\s+\(")
_WHOLE_RULE = re.compile(r" -[jg] \S")
# The backend of a table that was read from a summary, and a chain that its real rules have.
_SUMMARISED = {
    "ufw": re.compile(r"ufw6?-user-input"),
    "firewalld": re.compile(r"(?:filter_)?INPUT_(?:ZONES|POLICIES)"),
}


def read_ruleset(texts: Iterable[tuple[str, str]]) -> Ruleset:
    """One host's ruleset, from pairs of a name and a text."""
    dumps = read_dumps(texts)
    hosts = sorted({host for dump in dumps if dump.shown for host in dump.hosts})
    if len(hosts) > 1 and repeats_a_table([table for dump in dumps for table in dump.shown]):
        raise InputError(f"The rules are of {listed(hosts, 5)}. Give one host's rules.")
    return combine([d for d in dumps if not (hosts and d.hosts) or d.hosts & set(hosts)])


def read_dumps(texts: Iterable[tuple[str, str]]) -> list[Dump]:
    """If one file includes another, the included file is not also read by itself."""
    given = list(texts)
    files = dict(given)
    included: set[str] = set()
    for source, text in given:
        if "include" in text and looks_like_nft(text):
            from kuberemedy.areas.firewall.model.readers import nft

            # This file may be a fragment that can be read only where it is included.
            with suppress(InputError):
                included |= nft.read_nft(text, source, files).included
    dumps = []
    for source, text in [pair for pair in given if pair[0] not in included] or given:
        if not looks_like_dump(text):
            raise InputError(
                f"{source} is not a ruleset. Give the output of iptables-save, iptables -S,"
                " iptables -nvL, ipset save, nft list ruleset, ufw status or firewall-cmd"
                " --list-all."
            )
        dumps += _read_paste(text, source, files)
    return dumps


def _read_paste(text: str, source: str, files: Mapping[str, str]) -> list[Dump]:
    """If it holds several commands, each is read by itself."""
    read = partial(_read_whole, source=source, files=files)
    sections = [] if pastes.is_plain_save(text) else tickets.sections(text)
    if len(sections) > 1:
        dumps = list(tickets.read(sections, source, read, repeats_a_table))
        if any(dump.shown for dump in dumps):
            return dumps
        for gap in (gap for dump in dumps for gap in dump.gaps if tickets.TURNED_OFF in gap):
            raise InputError(f"{gap} Give the output of iptables-save.")
    dump = read(text)
    dump.hosts |= {section.host for section in sections if section.host and not dump.hosts}
    return [dump]


def _read_whole(text: str, source: str, files: Mapping[str, str]) -> Dump:
    _refuse_shortened(text, source)
    dump = read_dump(text, source, files=files)
    if may_hold_a_summary(text):
        from kuberemedy.areas.firewall.model.readers import summaries

        for tables, gap in summaries.read(text, source):
            dump.summaries.append((tables, UnlistedChains(gap)))
    return dump


def _refuse_shortened(text: str, source: str) -> None:
    """`-S` and `-L` have no COMMIT line, so only a `...` or half a rule shows a missing part."""
    if "\nCOMMIT\n" in text or ("COMMIT" in text and _COMMIT.search(text)):
        return
    last = text[text.rfind("\n") + 1 :].lstrip()
    first = _FIRST_CHAIN.search(text) if "-P " in text or "Chain " in text else None
    omission = OMISSION.search(text, first.end()) if first else None
    if omission or (last.startswith("-A") and not _WHOLE_RULE.search(last)):
        line = text.count("\n", 0, omission.start() if omission else None) + 1
        problem = "the rules are cut short or shortened here"
        raise InputError(f"{source}, line {line}: {problem}. {GIVE_ALL}")


def combine(dumps: Sequence[Dump]) -> Ruleset:
    for dump in dumps:
        if repeats_a_table(dump.tables):
            raise InputError(
                f"{dump.source} shows the same table twice. If the copies are from different times"
                " or hosts, put each in its own file."
            )
    tables = _each_table_once([table for dump in dumps for table in dump.tables])
    gaps = [gap for dump in dumps for gap in dump.gaps]
    chains = {name for table in tables for name in table.chains}
    for summarised, gap in (each for dump in dumps for each in dump.summaries):
        # A summary adds nothing to the real rules.
        if not any(map(_SUMMARISED[summarised[0].backend or ""].fullmatch, chains)):
            tables += summarised
            gaps.append(gap)
    gaps += [gap for dump in dumps for gap in _cover_refusals(dump, tables)]
    gaps += _legacy_gaps(dumps, tables)
    ipsets = {name: ipset for dump in dumps for name, ipset in dump.ipsets.items()}
    return Ruleset(tuple(tables), ipsets, tuple(gaps))


def _each_table_once(given: list[Table]) -> list[Table]:
    tables = [table for table in given if not table.is_native]
    for native in (table for table in given if table.is_native):
        unjoined = (table for table in tables if not table.nft_family)
        saved = next((each for each in unjoined if cross_check.is_same_table(each, native)), None)
        if saved:
            tables[tables.index(saved)] = cross_check.joined(saved, native)
        else:
            tables.append(native)
    return tables


def _cover_refusals(dump: Dump, tables: list[Table]) -> Iterator[str]:
    """Marks the tables that iptables refused to print. Yields a gap if nft does not show one."""
    families = {family for table in dump.tables if not table.is_native for family in table.families}
    for name, family in dict.fromkeys(dump.refused):
        wanted = {family} if family else families or {4, 6}
        shown = [t for t in tables if t.nft_family and t.name == name and t.family in wanted]
        if not shown:
            yield (
                f"{dump.source}: the {name} table holds native nftables rules, which"
                " iptables does not print. `nft list ruleset` prints them."
            )
        elif not any(table.misprints for table in shown):
            misprints = ("iptables-save calls the table incompatible, and omits its rules.",)
            tables[tables.index(shown[0])] = replace(shown[0], misprints=misprints)


def _legacy_gaps(dumps: Sequence[Dump], tables: list[Table]) -> Iterator[str]:
    for family in sorted({family for dump in dumps for family in dump.legacy_families}):
        others = [t for dump in dumps if family not in dump.legacy_families for t in dump.tables]
        given = [t for t in tables if t.backend == "legacy" or (t in others and not t.backend)]
        if not any(table.family in (family, None) for table in given):
            program = "iptables" if family == 4 else "ip6tables"
            problem = "Legacy tables are loaded too, but were not given"
            yield f"{problem}. `{program}-legacy-save` prints them."


def repeats_a_table(tables: Sequence[Table]) -> bool:
    """Whether two of the tables cannot both be loaded on one host."""

    def is_repeated(first: Table, second: Table) -> bool:
        if first.is_native or second.is_native:
            return first.label == second.label
        for summary, other in ((first, second), (second, first)):
            if (
                summary.backend == "ufw"
                and other.name == "filter"
                and other.backend not in _SUMMARISED
            ):
                has_ufw = any(map(_SUMMARISED["ufw"].fullmatch, other.chains))
                return not has_ufw and summary.families == other.families
        if first.backend in _SUMMARISED or second.backend in _SUMMARISED:
            return (first.backend, first.family) == (second.backend, second.family)
        backends = {first.backend, second.backend} - {None}
        return first.name == second.name and len(backends) < 2 and first.families == second.families

    return any(is_repeated(*pair) for pair in combinations(tables, 2))
