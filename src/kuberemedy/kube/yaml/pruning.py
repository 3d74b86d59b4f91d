"""Takes data and comments out of YAML, and leaves what stays on its line, as it was written."""

import json
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import yaml

from kuberemedy.core.errors import InputError
from kuberemedy.kube import manifests
from kuberemedy.kube.yaml import editing, strings
from kuberemedy.kube.yaml.tree import LOADER, Node

_Splice = tuple[int, int, str]
# Helm's, which says what chart an object is from.
_SOURCE = re.compile(r"# Source: [\w./-]+\r?$")
_HEADER_COMMENT = re.compile(r"[^#\n]*(#.*)")


def pruned(content: str, kept: list[Any]) -> str:
    """`kept` is what each document is to read as. Where no edit gives that, it is written anew."""
    content = manifests.without_paste(content.removeprefix("\ufeff"))
    try:
        result = _spliced(content, sorted(_splices(content, kept)))
        if manifests.parse(result, "").documents == kept:
            return result
    except (InputError, yaml.YAMLError, ValueError):
        pass
    return "---\n".join(editing.dump(each) for each in kept if each is not None)


def _splices(content: str, kept: list[Any]) -> Iterator[_Splice]:
    last = 0
    for token in yaml.scan(content, LOADER):
        if isinstance(token, yaml.AliasToken | yaml.AnchorToken):
            raise ValueError("an edit would reach its aliases")
        assert token.start_mark
        assert token.end_mark
        for found in re.compile("#.*").finditer(content, last, token.start_mark.index):
            if not _SOURCE.match(found[0]):
                yield *found.span(), ""
        is_block = getattr(token, "style", "") in ("|", ">")
        if is_block and (header := _HEADER_COMMENT.match(content, token.start_mark.index)):
            yield *header.span(1), ""
        last = max(last, token.end_mark.index)
    for node, value in zip(manifests.roots(content), kept, strict=True):
        yield from _of_node(content, node, value)


def _of_node(content: str, node: Node, kept: Any) -> Iterator[_Splice]:
    if node.is_scalar and node.value == kept:
        return
    names = {name for name, _ in node.entries}
    if "<<" in names:
        raise ValueError("a merge can hide values")
    if isinstance(node.value, list) and isinstance(kept, list):
        for item, value in zip(node.items, kept, strict=True):
            yield from _of_node(content, item, value)
    elif names and isinstance(kept, dict) and kept and (not node.style or names == set(kept)):
        for name, value in node.entries:
            if name in kept:
                yield from _of_node(content, value, kept[name])
            else:
                yield value.key_start, value.end, ""
    elif node.style == "|" and isinstance(kept, str) and kept.endswith("\n"):
        indent = " " * (node.start - strings.line_start(content, node.start) + 2)
        yield node.start, node.end, "|\n" + textwrap.indent(kept[:-1], indent)
    else:
        # A list may be as far left as its key, where no other value may be.
        indent = " " if isinstance(node.value, list) else ""
        yield node.start, node.end, indent + json.dumps(kept, ensure_ascii=False)


def _spliced(content: str, splices: list[_Splice]) -> str:
    parts, last = [], 0
    for start, end, new in splices:
        if start >= last:
            lost = content.count("\n", start, end) - new.count("\n")
            parts += [content[last:start], new, "\n" * lost]
            last = end
    return "".join([*parts, content[last:]])
