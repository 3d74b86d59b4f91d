"""A snapshot of files as it may be saved: without their secrets, or a chart's values."""

from dataclasses import replace

from kuberemedy import areas, scrubbing
from kuberemedy.kube import manifests, releases, yaml_edits
from kuberemedy.snapshot import Snapshot


def concealed(whole: Snapshot) -> Snapshot:
    documents = [replace(each, text=_concealed(each.text)) for each in whole.documents]
    rendered = [
        replace(c, install=_outline(c.install), upgrade=_outline(c.upgrade), templates={})
        for c in whole.charts
    ]
    return replace(whole, documents=documents, files=[], charts=rendered)


def _concealed(text: str) -> str:
    known = areas.every()
    for area in [each for each in known if each.owns(text)] or known:
        text = area.conceal(text) if area.recognises(text) else text
    return scrubbing.of_manifest(text) if manifests.kinds_in(text) else scrubbing.of_prose(text)


def _outline(rendering: str) -> str:
    """A chart's values may be anywhere in what it renders."""
    return "---\n".join(map(yaml_edits.dump, releases.outline(rendering) or ()))
