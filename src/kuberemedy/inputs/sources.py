"""Makes a snapshot from files, folders, standard input or a saved snapshot."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from kuberemedy.core import limits, storage
from kuberemedy.core.area import Area, file_types
from kuberemedy.core.errors import InputError
from kuberemedy.core.snapshot import Document, SkippedFile, Snapshot
from kuberemedy.core.text import decode
from kuberemedy.inputs import foreign, skipping
from kuberemedy.inputs.documents import is_own_format, read_document, read_parts
from kuberemedy.kube import charts, manifests

Paths = Sequence[str | os.PathLike[str]]

_MANIFESTS = (".yaml", ".yml", ".json")
_YAML = re.compile(r'(?m)^[a-z]\w*:\s|"apiVersion"')


def from_paths(paths: Paths, variables: Mapping[str, Any], areas: Sequence[Area]) -> Snapshot:
    found = _Found(paths, areas)
    documents = found.documents
    if saved := next((each for each in documents if is_own_format(each.text)), None):
        if len(documents) > 1 or found.charts:
            raise InputError(f"{saved.name} is a snapshot or a plan. Give it alone.")
        loaded = Snapshot.parse(saved.text, saved.name)
        return foreign.disarmed(loaded, variables)
    # An edit is computed from the text, so it fits only a file that holds exactly that text.
    is_pasted = "-" in map(str, paths) or any(
        each.is_cleaned and _YAML.search(each.text) for each in documents
    )
    return Snapshot(
        taken=storage.now(),
        documents=[part for document in documents for part in _split(document, areas)],
        variables=dict(variables),
        files=[] if is_pasted else [os.path.abspath(path) for path in paths],
        charts=[
            charts.load(path, found.values if is_named else [], variables, is_named=is_named)
            for path, is_named in found.charts.items()
        ],
        skipped=found.skipped,
    )


def require_cluster_sources(paths: Paths, areas: Sequence[Area]) -> None:
    """Beside a live cluster, a file must add to what the API server says, as Helm values do."""
    readers = [area for area in areas if area.kinds]
    if "-" in map(str, paths) or not all(
        not is_own_format(each.text) and any(area.files.type_of(each.text) for area in readers)
        for each in _Found(paths, areas).documents
    ):
        raise InputError(
            "Give files or a live cluster, not both. Only these files go with a cluster:"
            f" {_described(readers)}."
        )


def read_node_facts(path: str | os.PathLike[str]) -> dict[str, Any]:
    document = read_document(path)
    try:
        facts = json.loads(document.text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{document.name} is not JSON: {error}") from None
    return storage.typed(facts, dict[str, Any], document.name)


class _Found:
    """What the paths hold. A folder may hold anything, but a file that is named must be read."""

    def __init__(self, paths: Paths, areas: Sequence[Area]) -> None:
        self._areas = areas
        self._named = {os.path.realpath(each) for each in paths}
        given = [Path(path) for path in paths]
        # Each chart, and whether the user named it or it was only found in a folder.
        self.charts = {chart: chart in given for path in given for chart in charts.under(path)}
        has_chart = any(self.charts.values())
        self.values = [str(path) for path in given if has_chart and charts.are_values(path)]
        self.documents: list[Document] = []
        self.skipped: list[SkippedFile] = []
        for path in dict.fromkeys(paths):
            if Path(path).is_dir():
                self._add_folder(Path(path))
            elif Path(path) not in self.charts:
                self._add_file(path)

    def _add_file(self, path: str | os.PathLike[str]) -> None:
        if skipping.is_packed(Path(path)):
            raise InputError(f"{path} is not a file that kuberemedy reads: {skipping.PACKED}.")
        parts = read_parts(path, self._is_log)
        known = [each for each in parts if self._is_known(each.text)]
        # Helm values may hold whole objects, and are still not a manifest.
        if str(Path(path)) in self.values and (not known or manifests.kinds_in(known[0].text)):
            return
        name, text = parts[0].name, parts[0].text
        if not known and not text.strip():
            raise InputError(f"{name} is empty. If a command made it, run that command as root.")
        if not known:
            why = skipping.why_not_judged(text) or _described(self._areas)
            raise InputError(f"{name} is not a file that kuberemedy reads: {why}.")
        self.documents += known
        self.skipped += _unread_parts(parts, known)

    def _add_folder(self, folder: Path) -> None:
        files = sorted(f for f in storage.files_in(folder) if not charts.is_helms(f, self.charts))
        # What a README quotes is only an example.
        unrelated = {f for f in files if f.name.startswith((".", "README"))}
        texts = {f for f in files if not (f in unrelated or _is_bulk(f) or skipping.is_packed(f))}
        limits.check_size(sum(file.stat().st_size for file in texts), folder, limits.SAVED_BYTES)
        found: list[Document] = []
        skipped: list[SkippedFile] = []
        for file in files:
            # The kubelet and kubectl read these as they are, so a stray line in one is a fault.
            is_pasted = file.suffix not in _MANIFESTS
            parts = read_parts(file, self._is_log, may_be_pasted=is_pasted) if file in texts else []
            parts = [each for each in parts if not skipping.is_example(file, each.text)]
            if known := [each for each in parts if self._is_known(each.text)]:
                found += known
                skipped += _unread_parts(parts, known)
            elif file in unrelated:
                skipped.append(SkippedFile(str(file), skipping.ONLY_IF_NAMED))
            elif not self._is_in_a_chart(file):
                skipped.append(skipping.explained(file, self._is_known))
        links = skipping.links_in(folder, self._is_known)
        skipped += (each for each in links if not self._is_in_a_chart(Path(each.name)))
        if not found and not charts.under(folder):
            hints = "".join(f" {e.name}: {e.reason}." for e in skipped if e.is_evidence)
            kinds = _described(self._areas)
            raise InputError(f"No file in {folder} is one that kuberemedy reads: {kinds}.{hints}")
        self.documents += found
        self.skipped += (e for e in skipped if os.path.realpath(e.name) not in self._named)

    def _is_in_a_chart(self, path: Path) -> bool:
        return any(chart in path.parents for chart in self.charts)

    def _is_known(self, text: str) -> bool:
        return is_own_format(text) or any(area.files.type_of(text) for area in self._areas)

    def _is_log(self, text: str) -> bool:
        return any(each.recognises(text) for each in file_types(self._areas, "log"))


def _split(document: Document, areas: Sequence[Area]) -> list[Document]:
    for area in areas:
        if area.files.split and area.files.type_of(document.text):
            return area.files.split(document)
    return [document]


def _unread_parts(parts: Sequence[Document], known: Sequence[Document]) -> list[SkippedFile]:
    """They do not change the exit code, since the rest of their paste was checked."""
    reasons = ((e.name, skipping.why_not_judged(e.text)) for e in parts if e not in known)
    return [SkippedFile(name, why) for name, why in reasons if why]


def _described(areas: Sequence[Area]) -> str:
    return "; ".join(area.files.description for area in areas if area.files.types)


def _is_bulk(path: Path) -> bool:
    """A large binary file, such as a copy of etcd's data, must not count towards the limits."""
    with suppress(OSError):
        if path.stat().st_size > limits.MIB:
            with path.open("rb") as file:
                return "\0" in decode(file.read(4096))
    return False
