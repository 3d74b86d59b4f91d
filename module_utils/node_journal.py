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


def path(change: str, suffix: str = ".json") -> str:
    if not re.fullmatch(r"\w[\w.-]*", change):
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
    """For news of an undo, which a full disk must not stop. After a reboot it is made again."""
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
            json.dump(dict(record, format=FORMAT, version=VERSION), file, indent=1)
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
    except (ValueError, TypeError):
        raise NodeError("{} is damaged".format(path(change))) from None
    if record.get("version") != VERSION:
        raise NodeError("{} was written by a newer kuberemedy".format(path(change)))
    return record


def records() -> List[Record]:
    private.require(FOLDER)
    names = sorted(os.listdir(FOLDER)) if os.path.isdir(FOLDER) else []
    loaded = (load(name[: -len(".json")]) for name in names if name.endswith(".json"))
    return [record for record in loaded if record]
