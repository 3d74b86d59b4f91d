"""A run's folder. Ansible runs each task in a new process, so this is all that they share."""

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from kuberemedy.core import home, storage
from kuberemedy.core.errors import InputError
from kuberemedy.core.snapshot import Node
from kuberemedy.engine.journal import EventKind, Journal
from kuberemedy.engine.options import Request

T = TypeVar("T")

CANCEL = "cancel"
_SPARE, _SPARE_BYTES = "spare", 256 * 1024
_RECENT_RUNS = 50
_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{4}")


def runs_folder() -> Path:
    return home.folder() / "runs"


class RunFolder:
    def __init__(self, run_id: str) -> None:
        if not _RUN_ID.fullmatch(run_id):
            raise InputError(f"{run_id!r} is not a run's id. `kuberemedy status` lists them.")
        self.id = run_id
        self.path = runs_folder() / run_id
        self.journal = Journal(self.path / "journal.jsonl", self._make_room)
        self._work = self.path / "work"

    @classmethod
    def create(cls) -> "RunFolder":
        # Ids sort by time, also within one second.
        moment = datetime.now(UTC)
        fraction = moment.microsecond * 0x10000 // 1_000_000
        folder = cls(f"{moment:%Y%m%d-%H%M%S}-{fraction:04x}")
        return folder if folder.make() else cls.create()

    def make(self) -> bool:
        """False if it is there already."""
        try:
            for path in (runs_folder().parent, runs_folder()):
                path.mkdir(0o700, parents=True, exist_ok=True)
            self.path.mkdir(0o700)
            self._work.mkdir(0o700)
        except FileExistsError:
            if self.path.is_dir():
                return False
            raise InputError(f"{runs_folder()} is not a folder. Set KUBEREMEDY_HOME.") from None
        except OSError as error:
            raise InputError(
                f"Cannot keep the run in {runs_folder()}: {error.strerror}. Set KUBEREMEDY_HOME."
            ) from None
        return True

    @classmethod
    def every(cls) -> list["RunFolder"]:
        names = sorted(path.name for path in runs_folder().glob("*"))
        return [cls(name) for name in names if _RUN_ID.fullmatch(name)]

    @classmethod
    def recent(cls) -> list["RunFolder"]:
        """Those that have begun. A journal that cannot be read must not stop a repair."""
        return [folder for folder in cls.every()[-_RECENT_RUNS:] if folder.journal.events()]

    @cached_property
    def request(self) -> Request:
        return self.get("request", Request)

    def node(self, host: str) -> Node:
        """As it was last read."""
        if self.has(f"node-{host}"):
            return self.get(f"node-{host}", Node)
        groups, is_selected = self.request.hosts[host], host in self.request.selected
        return Node(groups=groups, error="Ansible did not reach it", selected=is_selected)

    def nodes(self) -> dict[str, Node]:
        return {host: self.node(host) for host in self.request.hosts}

    def file(self, name: str) -> Path:
        return self._work / quote(name, safe="")

    def put(self, name: str, value: object) -> None:
        try:
            storage.write_json(self.file(name), storage.plain(value))
        except InputError:
            if not self._make_room():
                raise
            storage.write_json(self.file(name), storage.plain(value))

    def get(self, name: str, kind: type[T]) -> T:
        return storage.typed(storage.from_json(storage.read_bytes(self.file(name))), kind, name)

    def find(self, name: str, kind: type[T]) -> T | None:
        """Another run may tidy its folder at any moment."""
        with suppress(InputError):
            return self.get(name, kind)
        return None

    def cancel(self) -> None:
        """An empty file, for which even a full disk has room."""
        with suppress(FileNotFoundError):
            self.file(CANCEL).touch(0o600)

    def reserve_room(self) -> None:
        """If the disk fills up, this file is deleted, so that the run can record how it stops."""
        try:
            with open(os.open(self.file(_SPARE), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(os.urandom(_SPARE_BYTES))
        except OSError as error:
            self.file(_SPARE).unlink(missing_ok=True)
            raise InputError(
                f"Cannot keep a journal in {runs_folder()}: {error.strerror}. Nothing was changed:"
                " make room, or set KUBEREMEDY_HOME."
            ) from None

    def _make_room(self) -> bool:
        try:
            self.file(_SPARE).unlink()
        except OSError:
            return self.has(CANCEL)
        self.cancel()
        self.journal.write(EventKind.FAILED, f"stopping, since {runs_folder()} cannot be written")
        return True

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """Held by each task, since one may outlive its playbook."""
        try:
            descriptor = os.open(self._work, os.O_RDONLY)
        except FileNotFoundError:
            raise InputError(f"Run {self.id} is over.") from None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            yield
        finally:
            os.close(descriptor)

    @property
    def is_at_work(self) -> bool:
        try:
            descriptor = os.open(self._work, os.O_RDONLY)
        except OSError:
            return False
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        finally:
            os.close(descriptor)
        return False

    def has(self, name: str) -> bool:
        return self.file(name).exists()

    def tidy(self) -> None:
        """A run that changed nothing leaves nothing."""
        is_kept = self.journal.of_kind(EventKind.APPLYING)
        shutil.rmtree(self._work if is_kept else self.path, ignore_errors=True)
