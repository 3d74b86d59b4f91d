"""Sorts the rulesets in files and pastes by the host that each is from."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from kuberemedy.areas.firewall.model import readers
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.readers import Dump
from kuberemedy.areas.firewall.model.ruleset import Ruleset
from kuberemedy.core.errors import InputError
from kuberemedy.core.snapshot import Document

_NO_RULES = "the input shows none of its rules"
_KIND_OF_FILE = re.compile(
    r"([._-](txt|log|out|json|rules|save|dump|legacy|nft|ipsets?|ip6?tables|v[46]|ipv[46]"
    r"|nftables|conf|filter|nat|mangle|raw))+$"
)


def read_nodes(documents: Sequence[Document]) -> list[Node]:
    """All files belong to one host if they can. Otherwise prompts and file names sort them."""
    rules = (each for each in documents if readers.looks_like_dump(each.text))
    dumps = readers.read_dumps((each.name, each.text) for each in rules)
    if not dumps:
        return []
    prompts = {host for dump in dumps for host in dump.hosts}
    is_one_host = len(prompts) < 2 and not readers.repeats_a_table(
        [t for d in dumps for t in d.shown]
    )
    groups: dict[str, list[Dump]] = {}
    for dump in dumps:
        if len(dump.hosts) > 1:
            raise InputError(f"{dump.source} shows several hosts. Put each in its own file.")
        name = min(prompts or [_label(dumps[0])]) if is_one_host else _label(dump, dumps)
        groups.setdefault(name, []).append(dump)
    nodes = [_node(name, readers.combine(group), group) for name, group in groups.items()]
    if not any(node.ruleset or node.problems for node in nodes):
        raise InputError(f"{nodes[0].name}: there are no rules to check, only ipsets or headers.")
    return [n if n.ruleset or n.problems else replace(n, problems=(_NO_RULES,)) for n in nodes]


def _node(name: str, ruleset: Ruleset, dumps: Sequence[Dump]) -> Node:
    if ruleset.tables or any(dump.refused for dump in dumps):
        return Node(name, ruleset=ruleset, is_pasted=True)
    return Node(name, problems=tuple(gap.rstrip(".") for gap in ruleset.gaps), is_pasted=True)


def _label(dump: Dump, among: Sequence[Dump] = ()) -> str:
    path = PurePath(dump.source)
    stem = _KIND_OF_FILE.sub("", path.name) or path.name
    sources = {other.source for other in among}
    in_folders = len({PurePath(other).parent for other in sources}) > 1
    if in_folders and sum(PurePath(other).name == path.name for other in sources) > 1:
        return str(path.parent)
    return min(dump.hosts, default=str(path.with_name(stem)) if in_folders else stem)
