"""Which pasted files hold a program's static pod: alone, or among other objects."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kuberemedy.core.errors import InputError
from kuberemedy.core.snapshot import Document
from kuberemedy.kube import manifests
from kuberemedy.kube.objects import mapping, mappings, text
from kuberemedy.kube.staticpod.instance import Instance
from kuberemedy.kube.staticpod.manifest import ManifestError, read_manifest
from kuberemedy.kube.yaml import editing

_RUNS = (
    r"""(?m)image["']?:\s*["']?[^\s"']*\b{0}|^\s*-\s+["']?(\S*/)?{0}["']?\s*$"""
    r"""|command["']?:\s*\[\s*["']?(\S*/)?{0}["']?\s*[],]"""
)
KIND = re.compile(r"""(?:^|^\s{1,4}(?=")|\A\s*\{.*?)["']?kind["']?:\s*["']?(\w+)""", re.MULTILINE)
_EXCERPT = re.compile(r", Pod \S*( \(\d+\))?\Z")


@dataclass(frozen=True)
class Excerpt:
    """A pod that was taken out of a list, or out of a file of several documents."""

    document: Document
    # A kubelet reads a file's first document, and no list.
    is_first: bool


def is_manifest(of: type[Instance], content: str) -> bool:
    """Whether the file is that one pod, even if it does not parse or has a wrong kind."""
    if not _may_hold_a_pod(of, content):
        return False
    documents = _documents(content)
    if len(documents) == 1 and not _is_list(documents[0]):
        if _is_pod(documents[0]):
            return True
    elif documents:
        return False
    kinds = {kind.lower() for kind in KIND.findall(content)}
    return kinds <= {"pod"}


def excerpts(of: type[Instance], document: Document) -> list[Excerpt]:
    if not _may_hold_a_pod(of, document.text) or is_manifest(of, document.text):
        return []
    documents = _documents(document.text)
    found: dict[str, Excerpt] = {}
    for pod in filter(_is_pod, _items(documents)):
        metadata = {k: v for k, v in mapping(pod, "metadata").items() if k != "managedFields"}
        content = editing.dump({**pod, "metadata": metadata})
        if is_manifest(of, content) and _is_static(of, pod, content):
            name = f"{document.name}, Pod {text(metadata, 'name')}"
            name += f" ({len(found) + 1})" if name in found else ""
            found[name] = Excerpt(Document(name, content), pod is documents[0])
    return list(found.values())


def split(of: type[Instance], document: Document) -> list[Document]:
    """Each pod becomes a part of its own, which a snapshot keeps whole."""
    return [document, *(each.document for each in excerpts(of, document))]


def is_excerpt(name: str) -> bool:
    return bool(_EXCERPT.search(name))


def _runs(of: type[Instance], content: str) -> bool:
    name, end = of.program.name, 0
    # Only near the name, since a cluster's dump has millions of lines.
    while (at := content.find(name, end)) >= 0:
        start, end = content.rfind("\n", 0, max(at - 200, 0)) + 1, content.find("\n", at) + 1
        if re.search(_RUNS.format(name), content[start : end + 200 if end else None]):
            return True
        end = end or len(content)
    return False


def _may_hold_a_pod(of: type[Instance], content: str) -> bool:
    return (
        "containers" in content
        and bool(re.search(r"\bcontainers\b", content))
        and _runs(of, content)
    )


def _documents(content: str) -> list[Any]:
    with suppress(InputError):
        return [each for each in manifests.parse(content, "").documents if each is not None]
    return []


def _is_list(item: object) -> bool:
    return isinstance(item, list) or (isinstance(item, dict) and "items" in item)


def _items(documents: Sequence[Any]) -> Iterator[Any]:
    for each in documents:
        if isinstance(each, list):
            yield from _items(each)
        elif _is_list(each):
            # The API server's own lists leave the kind out of their items.
            stamp = {"apiVersion": "v1", "kind": "Pod"} if each.get("kind") == "PodList" else {}
            yield from _items([{**stamp, **item} for item in mappings(each, "items")])
        else:
            yield each


def _is_pod(item: object) -> bool:
    """By its shape. Only a custom resource, whose group has a dot, may have that too."""
    is_custom = "." in text(item, "apiVersion").rpartition("/")[0]
    is_named = text(item, "kind").lower() == "pod"
    return bool(mappings(mapping(item, "spec"), "containers")) and (is_named or not is_custom)


def _is_static(of: type[Instance], pod: dict[str, Any], content: str) -> bool:
    """An application's own pod belongs to a controller, or needs other API objects."""
    owners = mappings(mapping(pod, "metadata"), "ownerReferences")
    if any(owner.get("kind") != "Node" for owner in owners):
        return False
    try:
        return of.container_in(read_manifest("", content)) is not None
    except ManifestError:
        return bool(owners or mapping(pod, "spec").get("hostNetwork"))
