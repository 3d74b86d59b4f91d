"""The controller's journal: one JSON line an event, written before what it announces."""

import fcntl
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from kuberemedy.core import storage
from kuberemedy.core.errors import InputError
from kuberemedy.core.snapshot import NodeChange

FORMAT = "kuberemedy.journal"
_START = json.dumps({"format": FORMAT})[:-1].encode()


class EventKind(StrEnum):
    """Each is equal to its string, which is what a journal stores."""

    BEGUN = "begun"
    OBSERVED = "observed"
    UNREADABLE = "unreadable"
    CLUSTER = "cluster"
    PLANNED = "planned"
    ASKING = "asking"
    WARNING = "warning"
    APPLYING = "applying"
    PROBED = "probed"
    WAITING = "waiting"
    SLOW = "slow"
    SKIPPED = "skipped"
    DROPPED = "dropped"
    FAILED = "failed"
    # This run has dealt with what an earlier run left, however that went.
    TAKEN_UP = "taken-up"
    ENDED = "ended"
    # A change has entered the state of this name.
    REFUSED = "refused"
    ARMED = "armed"
    CONFIRMED = "confirmed"
    UNDONE = "undone"
    ROLLED_BACK = "rolled-back"
    UNDO_FAILED = "undo-failed"
    UNKNOWN = "unknown"
    SUPERSEDED = "superseded"

    @classmethod
    def _missing_(cls, value: object) -> "EventKind":
        """A later release may write a new kind. It is kept as it is, and nothing acts on it."""
        kind = str.__new__(cls, value)
        kind._name_ = kind._value_ = str(value)
        return kind


# What readers rely on.
_NEEDED = {
    EventKind.BEGUN: {"command", "inventory", "pid", "process_start"},
    EventKind.PLANNED: {"steps"},
}


@dataclass(frozen=True, kw_only=True)
class Event:
    """Something that happened in a run. `data` is for the journal's own readers."""

    kind: EventKind
    time: str
    message: str
    host: str | None = None
    data: dict[str, Any] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return f"{self.host}: {self.message}" if self.host else self.message


class Journal:
    def __init__(self, path: Path, make_room: Callable[[], bool] = lambda: False) -> None:
        self._path = path
        self._make_room = make_room
        self._events: list[Event] = []
        self._offset = self._lines = 0
        self._tail = b""
        self._cut_line = 0
        self._damage = ""
        self.is_newer = False

    def write(
        self,
        kind: EventKind,
        message: str,
        host: str | None = None,
        *,
        sync: bool = False,
        **data: Any,
    ) -> None:
        self.append(
            Event(kind=kind, time=storage.now(), message=message, host=host, data=data), sync=sync
        )

    def append(self, event: Event, *, sync: bool = False) -> None:
        line = json.dumps(storage.stamped(FORMAT, event))
        try:
            try:
                self._append(line, sync)
            except OSError:
                if not self._make_room():
                    raise
                self._append(line, sync)
        except OSError as error:
            raise InputError(f"Cannot write {self._path}: {error.strerror}.") from None

    def _append(self, line: str, sync: bool) -> None:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        # Ansible's workers write at once, and a crash may have left half a line before ours.
        with open(os.open(self._path, flags, 0o600), "wb", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            size = file.seek(0, os.SEEK_END)
            left = (f"\n{line}\n" if self._is_torn() else f"{line}\n").encode()
            try:
                while left:
                    left = left[file.write(left) :]
            except OSError:
                file.truncate(size)
                raise
            if sync:
                os.fsync(file.fileno())

    def events(self) -> list[Event]:
        """All so far that can be read. A later call reads only what is new."""
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                *lines, self._tail = file.read().split(b"\n")
        except (FileNotFoundError, NotADirectoryError):
            return self._events
        except OSError as error:
            self._damage = f"it cannot be read: {error.strerror}"
            return self._events
        for line in lines:
            self._offset += len(line) + 1
            self._lines += 1
            self._take(line)
        return self._events

    def of_kind(self, *kinds: EventKind) -> list[Event]:
        return [event for event in self.events() if event.kind in kinds]

    @property
    def begun(self) -> dict[str, Any]:
        """What the run recorded as it began. It is empty if that line is missing."""
        return next((event.data for event in self.of_kind(EventKind.BEGUN)), {})

    @property
    def ended(self) -> Event | None:
        """A play with `serial` begins and ends once for each batch."""
        marks = self.of_kind(EventKind.BEGUN, EventKind.ENDED)
        return marks[-1] if marks and marks[-1].kind == EventKind.ENDED else None

    @property
    def planned(self) -> list[dict[str, Any]]:
        """The steps that the run set out to make, as they are stored."""
        return [step for event in self.of_kind(EventKind.PLANNED) for step in event.data["steps"]]

    @property
    def damage(self) -> str:
        """What is wrong with it. A line that a crash has cut short does not count."""
        self.events()
        if not self._damage and not _is_cut(self._tail):
            return f"line {self._lines + 1} is corrupt"
        return self._damage

    def _take(self, line: bytes) -> None:
        try:
            data = storage.from_json(line)
        except (ValueError, RecursionError):
            if _is_cut(line):
                self._cut_line = self._cut_line or self._lines
            else:
                self._damage = self._damage or f"line {self._lines} is corrupt"
            return
        try:
            event = _event(data)
        except InputError:
            version = data.get("version") if isinstance(data, dict) else None
            self.is_newer |= isinstance(version, int) and version > storage.VERSIONS[FORMAT]
            self._damage = self._damage or f"line {self._lines} is not an event"
            return
        # After a crash, later runs add only the outcome of its changes.
        if self._cut_line and (event.kind == EventKind.APPLYING or "change" not in event.data):
            self._damage = self._damage or f"line {self._cut_line} is cut short"
        self._events.append(event)

    def _is_torn(self) -> bool:
        with self._path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
            return file.read() not in (b"", b"\n")


def _event(data: object) -> Event:
    storage.check_stamp(data, FORMAT, "The line")
    event = storage.typed(data, Event, "The line")
    if not _NEEDED.get(event.kind, set()) <= event.data.keys():
        raise InputError("The line lacks a field.")
    if "change" in event.data:
        storage.typed(event.data["change"], NodeChange, "The line")
    return event


def _is_cut(line: bytes) -> bool:
    """A power cut may leave zeros in place of what was being written."""
    written = line.rstrip(b"\0")
    return written[: len(_START)] == _START[: len(written)]
