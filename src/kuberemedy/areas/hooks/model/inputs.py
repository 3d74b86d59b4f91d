"""The releases that a snapshot's files and charts describe."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from kuberemedy.areas.hooks.model.release import Item, Release
from kuberemedy.areas.hooks.model.scenarios import Subject
from kuberemedy.core.errors import InputError
from kuberemedy.core.snapshot import Chart, Document, Snapshot
from kuberemedy.core.wording import listed
from kuberemedy.kube import manifests
from kuberemedy.kube.objects import Object, dig, text

_SOURCE = re.compile(r"# Source: (\S+)")
_OUTPUT = re.compile(r"^# Source: ([^\s/:]+)/\S", re.MULTILINE)


@dataclass(frozen=True)
class Input:
    name: str
    subject: Subject
    chart: Chart | None = None
    documents: list[Document] = field(default_factory=list)


def of(snapshot: Snapshot, namespace: str | None) -> Iterator[Input]:
    for chart in snapshot.charts:
        if chart.error and chart.is_named:
            raise InputError(chart.error)
        if not chart.error:
            yield of_chart(chart)
    for documents in _groups(snapshot.documents):
        yield of_documents(documents, namespace)


def of_chart(chart: Chart) -> Input:
    name = os.path.basename(chart.path)
    first, later = (
        Release(name, _items(Document(f"The rendering of {name}", each), chart.namespace, True))
        for each in (chart.install, chart.upgrade or chart.install)
    )
    is_same = chart.upgrade in ("", chart.install)
    return Input(name, Subject(first, first if is_same else later), chart)


def of_documents(documents: Sequence[Document], namespace: str | None) -> Input:
    if not namespace:
        # `helm template -n` leaves no trace but in the objects that state their namespace.
        bodies = (item.object.body for each in documents for item in _items(each, ""))
        stated = Counter(filter(None, (text(body, "metadata", "namespace") for body in bodies)))
        namespace = stated.most_common(1)[0][0] if stated else "default"
    name = listed((document.name for document in documents), 1)
    items = [item for document in documents for item in _items(document, namespace)]
    return Input(name, Subject.of(Release(name, items)), documents=list(documents))


def rendered_from(content: str) -> str:
    """The chart's name, if it is the output of `helm template` or `helm get`."""
    source = _OUTPUT.search(content)
    return source[1] if source else ""


def is_readable(document: Document) -> bool:
    try:
        _items(document, "")
    except InputError:
        return False
    return True


def _groups(documents: Sequence[Document]) -> list[list[Document]]:
    """Files are one release, unless they come from different charts or define the same object."""
    groups: list[tuple[str, set[object], list[Document]]] = []
    for document in documents:
        if not manifests.kinds_in(document.text) or not is_readable(document):
            continue
        keys: set[object] = {(item.key, item.is_hook) for item in _items(document, "")}
        chart = rendered_from(document.text)
        group = next((g for g in groups if g[0] == chart and not g[1] & keys), None)
        if group:
            group[1].update(keys)
            group[2].append(document)
        elif keys:
            groups.append((chart, keys, [document]))
    return [group[2] for group in groups]


def _items(document: Document, namespace: str, is_rendering: bool = False) -> list[Item]:
    lines, items, source = document.text.split("\n") if is_rendering else [], [], document.name
    for each in manifests.read(document.text, document.name):
        # An object with a uid was read from a cluster, and is no part of a chart.
        if dig(each.body, "metadata", "uid"):
            continue
        if is_rendering and each.origin:
            above = (_SOURCE.match(line) for line in reversed(lines[: each.origin.line]))
            source = next((found[1].partition("/")[2] for found in above if found), source)
        items.append(Item(Object(each.body, None, namespace), source))
    return items
