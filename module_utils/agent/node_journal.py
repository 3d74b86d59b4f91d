"""A node's own record of the changes made to it. It is root's alone, and written before each."""

import fcntl
import json
import os
import re
from contextlib import contextmanager, suppress
from typing import Any, Dict, Iterator, List, Optional

from . import private
from .system import NodeError, sync_folder

Record = Dict[str, Any]

FOLDER = "/var/lib/kuberemedy"
# In memory, so it can be written when the disk is full.
MEMORY = "/run/kuberemedy"
FORMAT, VERSION = "kuberemedy.node-journal", 1
_NAME = r"\w[\w.-]*"
_PARTS = {"change": str, "run": str, "state": str, "detail": str, "steps": list, "undo": list}


class DamagedError(NodeError):
    """A record that is cut short, or is no record at all."""


def path(change: str, suffix: str = ".json") -> str:
    if not re.fullmatch(_NAME, change):
        raise NodeError("{!r} is not the name of a change".format(change))
    return os.path.join(FOLDER, change + suffix)


@contextmanager
def locked() -> Iterator[None]:
    """Changing, confirming and expiring all hold this, so none can overtake another."""
    private.make_folder(FOLDER)
    descriptor = os.open(os.path.join(FOLDER, "lock"), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def save(record: Record) -> None:
    _write(path(record["change"]), record)
    with suppress(FileNotFoundError):
        os.remove(_in_memory(record["change"]))


def note(record: Record) -> None:
    """Records an undo, even on a full disk. If a reboot loses that, the undo is made again."""
    try:
        save(record)
    except OSError:
        private.make_folder(MEMORY)
        _write(_in_memory(record["change"]), record)


def is_on_disk(change: str) -> bool:
    return not os.path.exists(_in_memory(change))


def _in_memory(change: str) -> str:
    return os.path.join(MEMORY, os.path.basename(path(change)))


def _write(target: str, record: Record) -> None:
    draft = os.path.splitext(target)[0] + ".new"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(json.dumps(dict(record, format=FORMAT, version=VERSION)))
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)
    sync_folder(os.path.dirname(target))


def _read(change: str) -> str:
    for each in (FOLDER, path(change), MEMORY):
        private.require(each)
    with suppress(FileNotFoundError, PermissionError), open(_in_memory(change)) as file:
        return file.read()
    with open(path(change)) as file:
        return file.read()


def load(change: str) -> Optional[Record]:
    try:
        record = dict(json.loads(_read(change)))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, OSError):
        record = {}
    version = record.get("version")
    if isinstance(version, int) and version > VERSION:
        raise NodeError("{} was written by a newer kuberemedy".format(path(change)))
    is_whole = all(isinstance(record.get(key), kind) for key, kind in _PARTS.items())
    if not (is_whole and version == VERSION and record["steps"]):
        raise DamagedError("{} is damaged".format(path(change)))
    return record


def records() -> List[Record]:
    """Without the damaged ones. Nothing can be done with those, so they hold back nothing."""
    found = []
    for change in _changes():
        with suppress(DamagedError):
            found.append(load(change))
    return [record for record in found if record]


def damaged() -> Dict[str, str]:
    found = {}
    for change in _changes():
        try:
            load(change)
        except DamagedError as error:
            found[change] = str(error)
    return found


def _changes() -> List[str]:
    private.require(FOLDER)
    names = sorted(os.listdir(FOLDER)) if os.path.isdir(FOLDER) else []
    return [name[: -len(".json")] for name in names if re.fullmatch(_NAME + r"\.json", name)]
