"""Makes a snapshot from files, folders, standard input or a saved snapshot."""

import io
import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from kuberemedy.core import limits, storage
from kuberemedy.core.area import Area, file_types
from kuberemedy.core.errors import InputError
from kuberemedy.core.snapshot import Document, SkippedFile, Snapshot
from kuberemedy.core.text import decode
from kuberemedy.inputs import archives, bundles, foreign, skipping
from kuberemedy.inputs.documents import is_own_format, parts_of, read_document, read_input
from kuberemedy.kube import charts, manifests

Paths = Sequence[str | os.PathLike[str]]

_SNIFFED_BYTES = 4096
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
    is_pasted = (
        "-" in map(str, paths)
        or found.holds_copies
        or any(each.is_cleaned and _YAML.search(each.text) for each in documents)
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
        self.charts = {
            chart: chart in given
            for path in given
            for chart in charts.under(path)
            if chart.is_dir() or archives.is_chart(chart)
        }
        has_chart = any(self.charts.values())
        self.values = [str(path) for path in given if has_chart and charts.are_values(path)]
        self.documents: list[Document] = []
        self.skipped: list[SkippedFile] = []
        # Some manifests are out of an archive or a bundle, where an edit would change nothing.
        self.holds_copies = False
        self._bundles = bundles.Bundles(self.documents, self.skipped)
        for path in dict.fromkeys(paths):
            if Path(path).is_dir():
                self._add_folder(Path(path))
            elif Path(path) not in self.charts:
                self._add_file(path)
        self._add_the_bundles_logs()

    def _add_file(self, path: str | os.PathLike[str]) -> None:
        if archives.is_packed(skipping.head_of(Path(path), archives.HEAD_BYTES)):
            with open(path, "rb") as file:
                return self._add_named_archive(str(path), file)
        name, data = read_input(path)
        if archives.is_packed(data):
            return self._add_named_archive(name, io.BytesIO(data))
        return self._add_named(name, data)

    def _add_named(self, name: str, data: bytes) -> None:
        if self._bundles.take(name, decode(data), is_named=True):
            return
        parts = parts_of(name, data, self._is_log)
        known = [each for each in parts if self._is_known(each.text)]
        # Helm values may hold whole objects, and are still not a manifest.
        if str(Path(name)) in self.values and (not known or manifests.kinds_in(known[0].text)):
            return
        text = parts[0].text
        if not known and not text.strip():
            raise InputError(f"{name} is empty. If a command made it, run that command as root.")
        if not known:
            why = skipping.why_not_judged(text) or _described(self._areas)
            raise InputError(f"{name} is not a file that kuberemedy reads: {why}.")
        self.documents += known
        self.skipped += _unread_parts(parts, known)

    def _add_named_archive(self, name: str, file: IO[bytes]) -> None:
        before, budget = self._counts, archives.Budget(name)
        try:
            for member in archives.members(file, budget):
                if member.name:
                    self._add_member(f"{name}/{member.name}", member, budget)
                else:
                    self._add_named(name, archives.content(member, name))
        except archives.UnpackError as why:
            if self._counts[0] == before[0]:
                raise InputError(f"{name} was not read: {why}.") from None
            self.skipped.append(SkippedFile(f"the rest of {name}", str(why), True))
        self._note_copies(before)
        self._require_something(name, before)

    def _add_member(
        self, name: str, member: archives.Member, budget: archives.Budget, depth: int = 0
    ) -> None:
        head, parts = member.read(_SNIFFED_BYTES), Path(member.name).parts
        if member.is_link:
            self.skipped.append(SkippedFile(name, "a link in an archive is not followed"))
        elif any(part.startswith((".", "README", "__MACOSX")) for part in parts):
            self.skipped.append(SkippedFile(name, skipping.ONLY_IF_NAMED))
        elif "\0" in decode(head) and not archives.is_packed(head):
            self.skipped.append(SkippedFile(name, skipping.UNRELATED))
        elif member.size > limits.TEXT_BYTES or depth > limits.ARCHIVE_DEPTH:
            self.skipped.append(SkippedFile(name, "it is too large, or packed too often", True))
        elif not archives.is_packed(data := archives.content(member, name, head)):
            budget.spend(0 if member.size else len(data))
            self._add_found(name, data)
        else:
            self._add_inner_archive(name, data, budget, depth + 1)

    def _add_inner_archive(
        self, name: str, data: bytes, budget: archives.Budget, depth: int
    ) -> None:
        try:
            for each in archives.members(io.BytesIO(data), budget):
                if Path(each.name).name == "Chart.yaml":
                    self.skipped.append(SkippedFile(name, "a chart is read only if named"))
                    return
                self._add_member(f"{name}/{each.name}".rstrip("/"), each, budget, depth)
        except archives.UnpackError as why:
            self.skipped.append(skipping.unpacked_nothing(name, str(why)))

    def _add_folder(self, folder: Path) -> None:
        files = sorted(f for f in storage.files_in(folder) if not charts.is_helms(f, self.charts))
        # What a README quotes is only an example.
        unrelated = {f for f in files if f.name.startswith((".", "README"))}
        packed = {f for f in files if archives.is_packed(skipping.head_of(f, archives.HEAD_BYTES))}
        texts = {f for f in files if not (f in unrelated or f in packed or _is_bulk(f))}
        limits.check_size(sum(file.stat().st_size for file in texts), folder, limits.SAVED_BYTES)
        before, budget = self._counts, archives.Budget(str(folder))
        for file in files:
            if file in texts:
                self._add_found(str(file), storage.read_bytes(file), os.path.realpath(file))
            elif file in unrelated or file not in packed:
                why = skipping.ONLY_IF_NAMED if file in unrelated else skipping.UNRELATED
                self.skipped.append(SkippedFile(str(file), why))
            elif os.path.realpath(file) not in self._named:
                self._add_compressed(file, budget)
        self.skipped += skipping.links_in(folder, self._is_known)
        self.skipped[before[1] :] = [
            each for each in self.skipped[before[1] :] if not self._is_accounted_for(each.name)
        ]
        if not charts.under(folder):
            self._require_something(str(folder), before)

    def _add_compressed(self, file: Path, budget: archives.Budget) -> None:
        before = self._counts
        if skipped := skipping.peeked(file, self._is_known):
            self.skipped.append(skipped)
        else:
            self._add_inner_archive(str(file), storage.read_bytes(file), budget, 1)
        self._note_copies(before)

    def _add_found(self, name: str, data: bytes, real_name: str = "") -> None:
        """A file of a folder or an archive."""
        if self._bundles.take(name, decode(data), real_name):
            return
        # The kubelet and kubectl read these as they are, so a stray line in one is a fault.
        parts = parts_of(
            name, data, self._is_log, may_be_pasted=Path(name).suffix not in _MANIFESTS
        )
        parts = [each for each in parts if not skipping.is_example(Path(name), each.text)]
        if known := [each for each in parts if self._is_known(each.text)]:
            self.documents += known
            self.skipped += _unread_parts(parts, known)
        else:
            self.skipped.append(skipping.explained(name, data[: skipping.HEAD_BYTES]))

    def _add_the_bundles_logs(self) -> None:
        for log in self._bundles.logs():
            if self._is_known(log.text):
                self.documents.append(log)
            else:
                why = "its pod is not known to be ready, and it shows no known fault"
                self.skipped.append(SkippedFile(log.name, why, True))
        self.holds_copies |= self._bundles.is_used
        if self._bundles.is_used and not (self.documents or self.charts):
            self._require_something("the bundle", (0, 0))

    @property
    def _counts(self) -> tuple[int, int]:
        return len(self.documents) + self._bundles.logs_waiting, len(self.skipped)

    def _note_copies(self, before: tuple[int, int]) -> None:
        new = self.documents[max(before[0] - self._bundles.logs_waiting, 0) :]
        self.holds_copies |= any(_YAML.search(each.text) for each in new)

    def _require_something(self, name: str, before: tuple[int, int]) -> None:
        if self._counts[0] == before[0]:
            unread = [each for each in self.skipped[before[1] :] if each.is_evidence]
            hints = "".join(f" {each.name}: {each.reason}." for each in unread)
            kinds = _described(self._areas)
            raise InputError(f"No file in {name} is one that kuberemedy reads: {kinds}.{hints}")

    def _is_accounted_for(self, name: str) -> bool:
        is_in_a_chart = any(chart in Path(name).parents for chart in self.charts)
        return is_in_a_chart or os.path.realpath(name) in self._named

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
            return "\0" in decode(skipping.head_of(path, _SNIFFED_BYTES))
    return False
