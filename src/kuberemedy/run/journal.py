"""The controller's journal: one JSON line an event, written before what it announces."""

import fcntl
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kuberemedy import storage
from kuberemedy.errors import InputError

FORMAT = "kuberemedy.journal"


@dataclass(frozen=True, kw_only=True)
class Event:
    """Something that happened in a run. `data` is for the journal's own readers."""

    kind: str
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
        self._offset = 0

    def write(
        self, kind: str, message: str, host: str | None = None, *, sync: bool = False, **data: Any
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
        """All so far. A later call reads only what is new."""
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                whole_lines = file.read().rpartition(b"\n")
        except FileNotFoundError:
            return self._events
        self._offset += len(whole_lines[0]) + len(whole_lines[1])
        for line in whole_lines[0].splitlines():
            try:
                data = json.loads(line)
            except ValueError:
                continue
            storage.check_stamp(data, FORMAT, str(self._path))
            self._events.append(storage.typed(data, Event, str(self._path)))
        return self._events

    def _is_torn(self) -> bool:
        with self._path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
            return file.read() not in (b"", b"\n")
