"""Reads rulesets in every form that iptables and ipset print."""

from collections.abc import Iterable, Sequence
from itertools import combinations

from kuberemedy.errors import InputError
from kuberemedy.firewall.model.ruleset import Ruleset, Table
from kuberemedy.firewall.readers.dump import Dump, looks_like_dump, read_dump

__all__ = ["Dump", "combine", "looks_like_dump", "read_dump", "read_ruleset", "repeats_a_table"]


def read_ruleset(texts: Iterable[tuple[str, str]]) -> Ruleset:
    """One host's ruleset, from pairs of a name and a text."""
    dumps = []
    for source, text in texts:
        if not looks_like_dump(text):
            raise InputError(
                f"{source} is not a ruleset. Give the output of iptables-save, iptables -S,"
                " iptables -nvL or ipset save."
            )
        dumps.append(read_dump(text, source))
    return combine(dumps)


def combine(dumps: Sequence[Dump]) -> Ruleset:
    tables = tuple(table for dump in dumps for table in dump.tables)
    for dump in dumps:
        if repeats_a_table(dump.tables):
            raise InputError(
                f"{dump.source} shows the same table twice. If they are before and after, or"
                " from two hosts, put each in a file of its own."
            )
    gaps = [gap for dump in dumps for gap in dump.gaps]
    for family in sorted({family for dump in dumps for family in dump.legacy_families}):
        others = [t for dump in dumps if family not in dump.legacy_families for t in dump.tables]
        given = [t for t in tables if t.backend == "legacy" or (t in others and not t.backend)]
        if not any(table.family in (family, None) for table in given):
            program = "iptables" if family == 4 else "ip6tables"
            gaps.append(
                f"Legacy tables are loaded too, and were not given. `{program}-legacy-save`"
                " prints them."
            )
    ipsets = {name: ipset for dump in dumps for name, ipset in dump.ipsets.items()}
    return Ruleset(tables, ipsets, tuple(gaps))


def repeats_a_table(tables: Sequence[Table]) -> bool:
    """Whether two of the tables could not both be loaded on one host, as far as they show."""

    def differ(first: object, second: object) -> bool:
        return first is not None and second is not None and first != second

    return any(
        a.name == b.name
        and not differ(a.backend, b.backend)
        and not differ(a.family or a.likely_family or 4, b.family or b.likely_family or 4)
        for a, b in combinations(tables, 2)
    )
