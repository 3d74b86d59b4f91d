"""Finds the API objects in a file or a paste, as kubectl does."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from kuberemedy.core.errors import InputError
from kuberemedy.kube.objects import Object, Origin, mappings, text
from kuberemedy.kube.yaml import plain
from kuberemedy.kube.yaml.tree import Node, Reader, Remark

_KIND = re.compile(r"""(?:^[ \t-]*|[{,]\s*)["']?kind["']?[ \t]*:\s*["']?([A-Z]\w*)""", re.MULTILINE)
_TOP_KEY = re.compile(r"""^["']?([A-Za-z]\w*)["']?[ \t]*:(?=\s|$)""", re.MULTILINE)
_API_VERSION = re.compile(r"""(?:^[ \t-]*|[{,]\s*)["']?apiVersion["']?[ \t]*:""", re.MULTILINE)
# A pasted prompt with its command, a Markdown fence, and what `helm get values` begins with.
_NOT_YAML = re.compile(
    r"^(?:```\w*|(?:\S*[$%>] |\S+# )(?:sudo )?(?:kubectl|k|oc|helm|cat|aws) .*"
    r"|(?:USER-SUPPLIED|COMPUTED) VALUES:)[ \t]*(?=\r?$)",
    re.MULTILINE,
)
_FLATTENED = re.compile(
    r"^metadata:\r?\n(?:name|labels|annotations):|^ (?:labels|annotations|template):\r?\n \w"
    r"|^ - name: .*\n \w+:",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Parsed:
    documents: list[Any]
    # The line on which each document begins.
    lines: list[int]
    dotted: list[Remark]
    repeated: list[Remark]


@lru_cache(maxsize=64)
def kinds_in(content: str) -> frozenset[str]:
    """Without parsing, so that a broken manifest is still known for one."""
    if "apiVersion" not in content:
        return frozenset()
    outermost = set(_TOP_KEY.findall(content))
    if outermost and not outermost & {"apiVersion", "kind", "items"}:
        return frozenset()  # Helm values may name kinds further in.
    return frozenset(_KIND.findall(content) if _API_VERSION.search(content) else ())


def without_paste(content: str) -> str:
    """Of the same length, so that every position stays as it is."""
    return _NOT_YAML.sub(lambda found: "#" * len(found[0]), content)


@lru_cache(maxsize=64)
def parse(content: str, source: str) -> Parsed:
    """The result is shared between callers, who must not change it."""
    content = without_paste(content)
    if (found := plain.documents(content)) is not None:
        return Parsed([each for each, _ in found], [line for _, line in found], [], [])
    reader, documents, lines = Reader(content, source), [], []
    for root in reader:
        documents.append(root.plain())
        lines.append(root.line or 1)
    return Parsed(documents, lines, reader.dotted, reader.repeated)


def roots(content: str) -> list[Node]:
    """For an edit: the documents that `parse` gives, with their places in the text."""
    return list(Reader(without_paste(content)))


def require_indentation(content: str, source: str) -> None:
    """YAML with its spaces collapsed may still be valid, and mean something else."""
    if "metadata:" in content and "\n  " not in content and _FLATTENED.search(content):
        raise InputError(
            f"{source} has lost its indentation, which cannot be put back. Give the file itself,"
            " or the output of `kubectl get -o json`."
        )


def read(content: str, source: str, namespace: str = "default") -> list[Object]:
    return list(_read(content, source, namespace))


@lru_cache(maxsize=8)
def _read(content: str, source: str, namespace: str) -> list[Object]:
    parsed = parse(content, source)
    for remark in parsed.repeated:
        if remark.key == "apiVersion":
            raise InputError(
                f"{source}, line {remark.line}: a second object begins with no `---` before it."
            )
    found = [
        Object(body, Origin(source, index, line, body is not document), namespace)
        for index, (document, line) in enumerate(zip(parsed.documents, parsed.lines, strict=True))
        for body in bodies(document)
    ]
    for each in found:
        # It would otherwise pass for a kind that no area wants, and be taken as absent.
        if each.origin and not re.fullmatch(r"[A-Z][A-Za-z0-9]*", each.kind):
            raise InputError(f"{source}, line {each.origin.line}: {each.kind!r} is not a kind.")
    return found


def bodies(document: object) -> Iterator[dict[str, Any]]:
    """The objects in a document: itself, or the items of a list."""
    kind = text(document, "kind")
    if isinstance(document, list):
        for item in document:
            yield from bodies(item)
    elif isinstance(document, dict) and kind.endswith("List") and "items" in document:
        # The API server's own lists leave the kind out of their items.
        stamp = {"apiVersion": document.get("apiVersion"), "kind": kind.removesuffix("List")}
        for item in mappings(document, "items"):
            yield from bodies(item if "kind" in item else {**stamp, **item})
    elif isinstance(document, dict) and kind and "apiVersion" in document:
        yield document
