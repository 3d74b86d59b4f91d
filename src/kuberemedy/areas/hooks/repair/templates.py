"""Places a change of annotations in a template's text. It touches no Go template action."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from kuberemedy.areas.hooks.model.release import EVENTS, Item
from kuberemedy.kube.files import LineEdit, lines_of

_ACTION = re.compile(r"\{\{.*?\}\}", re.DOTALL)
_COMMENT = re.compile(r"\{\{-?\s*/\*.*?\*/\s*-?\}\}", re.DOTALL)
_ENTRY = re.compile(
    r"""(?P<head>(?P<indent>\ *)(?P<q>["']?)(?P<key>[\w./-]+)(?P=q)\ *:)(?P<gap>[ \t]+|(?=\r?$))
    (?P<value>.*?)(?P<tail>(?:[ \t]+\#.*?)?[ \t]*)(?P<end>\r?\n?)\Z""",
    re.VERBOSE,
)
_OPENS = re.compile(r"\{\{-?\s*(if|with|range|define|block)\b")
_CLOSES = re.compile(r"\{\{-?\s*end\b")


class UnplacedError(Exception):
    """Its message says why the edit is not safe."""


@dataclass(frozen=True)
class _Entry:
    number: int
    found: re.Match[str]
    # How many template blocks are open around it.
    depth: int

    @property
    def indent(self) -> int:
        return len(self.found["indent"])

    @property
    def value(self) -> str:
        return self.found["value"].strip("\"'")


def events_in(content: str) -> Iterator[tuple[int, str]]:
    """Each literal helm.sh/hook, with its line."""
    for entry in (entry for document in _documents(content) for entry in document):
        if entry.found["key"] == EVENTS and entry.value and "{{" not in entry.value:
            yield entry.number + 1, entry.value


def place(content: str, item: Item, values: Mapping[str, str]) -> list[LineEdit]:
    # Part of a value may come from another object, and Helm would evaluate what is written here.
    if not all(re.fullmatch(r"[\w, +-]*", value) for value in values.values()):
        raise UnplacedError("the new value is not a plain list of words")
    metadata = _metadata(content, item)
    own = [entry for entry in metadata[1:] if entry.indent == metadata[1].indent]
    blocks = [entry for entry in own if entry.found["key"] == "annotations"]
    stated = [entry for block in blocks for entry in _within(metadata, block)[1:]]
    if any(block.value for block in blocks):
        raise UnplacedError("its annotations are not written one per line")
    new: dict[int, str] = {}
    for name in (name for name in values if name in item.annotations):
        entry = _literal(stated, item, name)
        found = entry.found
        quote = found["value"][:1] if found["value"][:1] in ("'", '"') else _quote(values[name])
        value = f"{found['gap'] or ' '}{quote}{values[name]}{quote}"
        new[entry.number] = f"{found['head']}{value}{found['tail']}{found['end']}"
    if added := {name: value for name, value in values.items() if name not in item.annotations}:
        anchor, more = _addition(metadata, blocks, stated, item, added)
        line = new.get(anchor.number, anchor.found[0])
        end = anchor.found["end"] or "\n"
        new[anchor.number] = end.join([line.rstrip("\r\n"), *more]) + anchor.found["end"]
    lines = _lines(content)
    return [LineEdit(number, lines[number], text) for number, text in sorted(new.items())]


def _addition(
    metadata: list[_Entry],
    blocks: list[_Entry],
    stated: list[_Entry],
    item: Item,
    added: Mapping[str, str],
) -> tuple[_Entry, list[str]]:
    """The line after which they go, and the new lines."""
    if any(entry.found["key"] in added for entry in stated):
        raise UnplacedError("the template sets that annotation under a condition")
    heading, quote = [], ""
    if item.is_hook:
        anchor = _literal(stated, item, EVENTS)
        indent, quote = anchor.indent, anchor.found["q"]
    elif not blocks and not item.annotations:
        anchor, indent = metadata[0], 2 * metadata[1].indent - metadata[0].indent
        heading = [f"{' ' * metadata[1].indent}annotations:"]
    elif len(blocks) == 1 and stated and blocks[0].depth == metadata[0].depth:
        anchor, indent = blocks[0], stated[0].indent
    else:
        raise UnplacedError("its annotations come from a helper or from values")
    return anchor, heading + [
        f"{' ' * indent}{quote}{name}{quote}: {_quote(value)}{value}{_quote(value)}"
        for name, value in added.items()
    ]


def _quote(value: str) -> str:
    return "" if re.fullmatch(r"[a-z]+-[a-z,-]+", value) else '"'


def _literal(stated: list[_Entry], item: Item, name: str) -> _Entry:
    fitting = [e for e in stated if e.found["key"] == name and e.value == item.annotations[name]]
    if len(fitting) != 1:
        raise UnplacedError(f"{name} is computed there, or is set more than once")
    return fitting[0]


def _metadata(content: str, item: Item) -> list[_Entry]:
    """The `metadata:` line of the one document that can make the item, and those under it."""
    candidates = _named(content, item.key.kind, item.key.name)
    if len(candidates) > 1:
        events = item.annotations.get(EVENTS, "")
        candidates = [
            each
            for each in candidates
            if events in ([e.value for e in each if e.found["key"] == EVENTS] or [""])
        ]
    if len(candidates) != 1:
        raise UnplacedError("it is not clear which lines of the template define it")
    return candidates[0]


@lru_cache(maxsize=4096)
def _named(content: str, kind: str, name: str) -> list[list[_Entry]]:
    return [
        metadata
        for kinds, names, metadata in _heads(content)
        if any(_may_be(each, name) for each in names) and any(_may_be(each, kind) for each in kinds)
    ]


@lru_cache(maxsize=16)
def _heads(content: str) -> list[tuple[list[str], list[str], list[_Entry]]]:
    """Each `metadata`, with the kinds and the names that are written for it."""
    found = []
    for document in _documents(content):
        top = [entry for entry in document if entry.indent == document[0].indent]
        kinds = [entry.value for entry in top if entry.found["key"] == "kind"]
        for metadata in (_within(document, e) for e in top if e.found["key"] == "metadata"):
            own = [entry for entry in metadata[1:] if entry.indent == metadata[1].indent]
            names = [e.value for e in own if e.found["key"] in ("name", "generateName")]
            found.append((kinds, names, metadata))
    return found


def _may_be(written: str, value: str) -> bool:
    if "{{" not in written:
        return written == value
    return bool(re.fullmatch(".*".join(map(re.escape, _ACTION.split(written))), value))


def _within(entries: list[_Entry], head: _Entry) -> list[_Entry]:
    later = entries[entries.index(head) + 1 :]
    end = next((i for i, entry in enumerate(later) if entry.indent <= head.indent), len(later))
    return [head, *later[:end]]


_lines = lru_cache(maxsize=16)(lines_of)


def _documents(content: str) -> list[list[_Entry]]:
    hidden = {
        number
        for found in _COMMENT.finditer(content)
        for number in range(*(content.count("\n", 0, at) + 1 for at in found.span()))
    }
    documents: list[list[_Entry]] = [[]]
    depth = 0
    for number, line in enumerate(lines_of(content)):
        if number in hidden:
            continue
        if line.startswith("---"):
            documents.append([])
        elif found := _ENTRY.match(line):
            documents[-1].append(_Entry(number, found, depth))
        depth += len(_OPENS.findall(line)) - len(_CLOSES.findall(line))
    return [document for document in documents if document]
