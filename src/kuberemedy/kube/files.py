"""The executor for steps that edit the user's own files. The journal holds only changed lines.

A step changes fields of YAML objects (FileChange), or whole lines (LineChange), which is for
templates, since they are not YAML until they are rendered.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import partial
from typing import Any

from ansible_collections.kuberemedy.k8s.plugins.module_utils.agent import system

from kuberemedy.core import storage, text
from kuberemedy.core.errors import InputError, KuberemedyError
from kuberemedy.core.plan import NOT_VERIFIED, Step
from kuberemedy.kube import edits, looks, manifests
from kuberemedy.kube.edits import ObjectChange, Ref
from kuberemedy.kube.looks import Look
from kuberemedy.kube.objects import Json, Object
from kuberemedy.kube.yaml import editing

KIND = "files"
# Stands for the first document of a file that holds no object, such as Helm's values.
WHOLE_FILE = Ref("", "", "", "", "")


@dataclass(frozen=True)
class FileChange:
    path: str
    changes: list[ObjectChange]
    # The namespace of objects that name none.
    namespace: str = "default"

    def applied(self, content: str) -> str:
        return rewritten(content, self)[0]


@dataclass(frozen=True)
class _FileUndo:
    file: FileChange
    # Of the file before and after the change.
    digests: tuple[str, str]
    # While the file is as we left it, these lines restore every byte.
    hunks: list[tuple[int, int, list[str]]]

    @classmethod
    def of(cls, file: FileChange, before: str) -> "_FileUndo":
        after, inverses = rewritten(before, file)
        now, old = after.splitlines(keepends=True), before.splitlines(keepends=True)
        codes = SequenceMatcher(None, now, old).get_opcodes()
        hunks = [(a, b, old[c:d]) for verb, a, b, c, d in codes if verb != "equal"]
        return cls(replace(file, changes=inverses), (_digest(before), _digest(after)), hunks)

    @property
    def path(self) -> str:
        return self.file.path

    def restored(self, content: str) -> str:
        if _digest(content) != self.digests[1]:
            return content if _digest(content) == self.digests[0] else self.file.applied(content)
        lines = content.splitlines(keepends=True)
        for start, end, old in reversed(self.hunks):
            lines[start:end] = old
        return "".join(lines)

    def add_to(self, look: Look, content: str) -> None:
        looks.at_objects(look, self.file.changes, partial(_document, content, self.file), self.path)


@dataclass(frozen=True)
class LineEdit:
    # Counted from 0. The line is replaced by `new`, which may be several lines.
    number: int
    old: str
    new: str


@dataclass(frozen=True)
class LineChange:
    """It holds the old lines too, so it is its own undo."""

    path: str
    edits: list[LineEdit]

    def applied(self, content: str) -> str:
        if not self._is_unedited(content):
            raise InputError(f"{self.path} has changed since the plan was made")
        lines = lines_of(content)
        for edit in self.edits:
            lines[edit.number] = edit.new
        return "".join(lines)

    def restored(self, content: str) -> str:
        lines = lines_of(content)
        for edit in self.edits:
            new = lines_of(edit.new)
            if lines[edit.number : edit.number + len(new)] == new:
                lines[edit.number : edit.number + len(new)] = [edit.old]
            elif self._is_unedited(content):
                return content
            else:
                place = f"{self.path} at line {edit.number + 1}"
                raise KuberemedyError(f"someone else has changed {place}")
        return "".join(lines)

    def add_to(self, look: Look, content: str) -> None:
        first = self.edits[0]
        is_first_made = "".join(lines_of(content)[first.number :]).startswith(first.new)
        if self._is_unedited(content) and not is_first_made:
            look.missing[self.path] = f"{self.path} is as it was before the fix"
        elif self._has_new_lines(content):
            look.kept.append(self.path)
        else:
            look.missing[self.path], look.is_edited = f"someone has changed {self.path}", True

    def _is_unedited(self, content: str) -> bool:
        lines = lines_of(content)
        return all(lines[edit.number : edit.number + 1] == [edit.old] for edit in self.edits)

    def _has_new_lines(self, content: str) -> bool:
        """In their order. Other lines may have been added or removed above them."""
        start = 0
        for edit in self.edits:
            if (start := content.find(edit.new, start)) < 0:
                return False
            start += len(edit.new)
        return True


class FileEditor:
    """A step and its inverse have `files`, or `edits`: the LineEdits of each path."""

    def prepare(self, step: Step) -> dict[str, Any]:
        for path in self.drafts(step):
            if not os.access(os.path.dirname(os.path.realpath(path)), os.W_OK):
                raise InputError(f"The folder of {path} is not writable")
        if "edits" in step.change:
            return {"edits": step.change["edits"]}
        files = [change for change in _changes(step) if isinstance(change, FileChange)]
        return {"files": storage.plain([_FileUndo.of(file, _read(file.path)) for file in files])}

    def drafts(self, step: Step) -> dict[str, str]:
        """What each file will hold after the step."""
        return {each.path: each.applied(_read(each.path)) for each in _changes(step)}

    def perform(self, step: Step) -> None:
        for change in _changes(step):
            _write(change.path, change.applied(_read(change.path)))

    def verify(self, step: Step) -> str:
        for path, content in self.drafts(step).items():
            if content != _read(path):
                raise KuberemedyError(f"{path} does not read back as it was written")
        if step.change["is_live"]:
            return "it reads back as intended"
        return f"{NOT_VERIFIED}: it reads back as intended, and no cluster has it yet"

    def look(self, inverse: dict[str, Any]) -> Look:
        look = Look()
        for undo in _undos(inverse):
            if os.path.exists(undo.path):
                undo.add_to(look, _read(undo.path))
            else:
                look.missing[undo.path] = f"{undo.path} no longer exists"
        return look

    def undo(self, inverse: dict[str, Any]) -> None:
        # All are worked out first, so that a conflict in one file leaves every file alone.
        undos = [undo for undo in _undos(inverse) if os.path.exists(undo.path)]
        for path, content in [(undo.path, undo.restored(_read(undo.path))) for undo in undos]:
            if content != _read(path):
                _write(path, content)


def change_of(files: Sequence[FileChange], *, is_live: bool) -> dict[str, Any]:
    return {"files": storage.plain(files), "is_live": is_live}


def lines_of(content: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", content)


def rewritten(content: str, file: FileChange) -> tuple[str, list[ObjectChange]]:
    """The new text, and the changes that undo it."""
    inverses = []
    for change in file.changes:
        is_new = _find(content, file, change.ref) is None
        if is_new and change.delete is not None:
            continue
        if is_new and change.create is None:
            raise InputError(f"{change.ref} is no longer in {file.path}")
        if is_new:
            content = editing.with_document(content, change.create)
        index = _find(content, file, change.ref)
        if index is None:
            raise InputError(f"{change.ref} cannot be added to {file.path}")
        body = (manifests.parse(content, file.path).documents or [None])[index]
        after, made = edits.applied(body, change.edits, file.path)
        is_deleted = change.delete is not None and not after.get("data")
        if is_deleted:
            content = editing.without_document(content, index)
        else:
            content = editing.edited(content, file.path, index, made)
        undo = [] if is_deleted else [edit.inverse() for edit in reversed(made)]
        deletes = change.create if is_new else None
        inverses.append(ObjectChange(change.ref, undo, body if is_deleted else None, deletes))
    return content, inverses[::-1]


def _line_changes(holder: dict[str, Any], what: str) -> list[LineChange]:
    by_path = storage.typed(holder["edits"], dict[str, list[LineEdit]], what)
    return [LineChange(path, lines) for path, lines in by_path.items()]


def _changes(step: Step) -> Sequence[FileChange | LineChange]:
    if "edits" in step.change:
        return _line_changes(step.change, "The step")
    return storage.typed(step.change["files"], list[FileChange], "The step")


def _undos(inverse: dict[str, Any]) -> Sequence[_FileUndo | LineChange]:
    if "edits" in inverse:
        return _line_changes(inverse, "The journal")
    return storage.typed(inverse["files"], list[_FileUndo], "The journal")


def _find(content: str, file: FileChange, ref: Ref) -> int | None:
    documents = manifests.parse(content, file.path).documents
    if ref == WHOLE_FILE:
        return next((index for index, each in enumerate(documents) if each is not None), 0)
    found = [Object(d if isinstance(d, dict) else {}, None, file.namespace) for d in documents]
    wanted = ref.kind, ref.namespace, ref.name
    matches = (i for i, o in enumerate(found) if (o.kind, o.namespace, o.name) == wanted)
    return max(matches, default=None)


def _document(content: str, file: FileChange, ref: Ref) -> Json | None:
    index = _find(content, file, ref)
    if index is None:
        return None
    body = (manifests.parse(content, file.path).documents or [None])[index]
    return body if isinstance(body, dict) else {}


def _read(path: str) -> str:
    content = text.decode(data := storage.read_bytes(path))
    if text.encode_like(content, data) != data:
        raise InputError(f"{path} has bytes that are not valid in its encoding")
    return content


def _write(path: str, content: str) -> None:
    try:
        system.write(path, text.encode_like(content, storage.read_bytes(path)))
    except OSError as error:
        raise KuberemedyError(f"Cannot write {path}: {error.strerror}") from None


def _digest(content: str) -> str:
    return hashlib.sha256(content.encode(errors="surrogateescape")).hexdigest()
