"""etcd's data on a node's disk. Nothing here deletes any."""

import errno
import glob
import os
import shutil
import struct
from contextlib import ExitStack, suppress
from itertools import islice
from typing import Any, Dict, Iterator, Optional, Tuple

from ..agent.system import NodeError, sync_folder
from .client import identifier

USUAL_FOLDER = "/var/lib/etcd"
# In the name of every folder of data that was set aside.
ASIDE = ".kuberemedy-"

_BOLT_MAGIC = 0xED0CDAED
# The first two pages, after their header: the magic number, the page size, the pages in use.
_BOLT_META = struct.Struct("=16xI4xI28xQ")
_METADATA_RECORD, _ENTRY_RECORD, _STATE_RECORD = 1, 2, 3
_FRAME_LENGTH = (1 << 56) - 1


def store(wal_folder: str) -> Optional[Dict[str, Any]]:
    """The member and the cluster that the folder's WAL belongs to. None if there is no WAL."""
    files = sorted(glob.glob(os.path.join(glob.escape(wal_folder), "*.wal")))
    if not files:
        return None
    try:
        with open(files[0], "rb") as file:
            ids = _metadata(file.read(4096))
    except (OSError, IndexError, TypeError, struct.error):
        ids = {}
    return {"member": identifier(ids.get(1)), "cluster": identifier(ids.get(2))}


def log_position(wal_folder: str, most_bytes: int = -1) -> Dict[str, int]:
    """The last entry in the WAL, and the last that is known to be committed.

    If only the start of each file is read, the real ones may be later.
    """
    found = {"last": 0, "committed": 0}
    files = sorted(glob.glob(os.path.join(glob.escape(wal_folder), "*.wal")))
    # The newest file may have only just been begun.
    for path in files[-2:]:
        with open(path, "rb") as file, suppress(IndexError, TypeError, struct.error):
            for kind, content in _records(file.read(most_bytes)):
                if kind == _ENTRY_RECORD:
                    found["last"] = _fields(content)[3]
                elif kind == _STATE_RECORD:
                    found["committed"] = _fields(content)[3]
    return found


def database_extent(path: str) -> Tuple[int, int]:
    """The size of a page, and how many are in use. Both are 0 if it is no database."""
    with suppress(OSError, struct.error), open(path, "rb") as file:
        magic, page_size, pages = _BOLT_META.unpack(file.read(_BOLT_META.size))
        if magic == _BOLT_MAGIC:
            file.seek(page_size)
            return page_size, max(pages, _BOLT_META.unpack(file.read(_BOLT_META.size))[2])
    return 0, 0


def wal_folders(under: str) -> Iterator[str]:
    for pattern in ("member/wal", "*/member/wal", "*/*/member/wal"):
        for folder in glob.glob(os.path.join(glob.escape(under), pattern)):
            if ASIDE not in folder:
                yield folder


def set_aside(folder: str, names: str, label: str) -> Optional[str]:
    """Moves what matches `names` to a folder beside this one, or inside it if it is a disk.

    Returns that folder, if anything was moved. It is safe to repeat.
    """
    places = _places(folder, label)
    for path in sorted(glob.glob(os.path.join(glob.escape(folder), names))):
        for place in places:
            os.makedirs(place, 0o700, exist_ok=True)
            try:
                os.rename(path, os.path.join(place, os.path.basename(path)))
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                os.rmdir(place)
            else:
                sync_folder(place)
                sync_folder(folder)
                break
        else:
            raise NodeError("{} is a mount point, and cannot be set aside".format(path))
    return next((place for place in places if os.path.isdir(place)), None)


def bring_back(folder: str, label: str) -> None:
    for place in filter(os.path.isdir, _places(folder, label)):
        for name in os.listdir(place):
            if os.path.lexists(os.path.join(folder, name)):
                raise NodeError("{} is in the way of {}".format(os.path.join(folder, name), place))
            os.rename(os.path.join(place, name), os.path.join(folder, name))
        os.rmdir(place)
        sync_folder(folder)


def size(folder: str) -> int:
    return sum(os.path.getsize(os.path.join(top, name)) for top, name in _files(folder))


def require_room(folder: str, needed: int) -> None:
    """Twice as much, since a full disk stops etcd and the kubelet."""
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    if shutil.disk_usage(folder).free < 2 * needed:
        raise NodeError("{} has no room for {} MB of data".format(folder, (needed >> 20) + 1))


def copy(source: str, target: str) -> None:
    """The target appears whole or not at all."""
    draft = os.path.join(os.path.dirname(target), ASIDE + "copy")
    shutil.rmtree(draft, ignore_errors=True)
    with ExitStack() as stack:
        # Open files outlive their container, should the kubelet end it meanwhile.
        opened = {
            os.path.relpath(os.path.join(top, name), source): stack.enter_context(
                open(os.path.join(top, name), "rb")
            )
            for top, name in _files(source)
        }
        for name, original in opened.items():
            path = os.path.join(draft, name)
            for folder in (draft, os.path.dirname(path)):
                os.makedirs(folder, 0o700, exist_ok=True)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                shutil.copyfileobj(original, file, 1 << 20)
                file.flush()
                os.fsync(file.fileno())
            _own_like(original.fileno(), path, os.path.dirname(path), draft)
            sync_folder(os.path.dirname(path))
    os.rename(draft, target)
    sync_folder(os.path.dirname(target))


def own_like(model: str, folder: str) -> None:
    """A service may run as a user of its own."""
    owner = os.stat(model)
    for top, _, names in os.walk(folder):
        for path in (top, *(os.path.join(top, name) for name in names)):
            os.chown(path, owner.st_uid, owner.st_gid)


def _own_like(descriptor: int, *paths: str) -> None:
    owner = os.fstat(descriptor)
    for path in paths:
        os.chown(path, owner.st_uid, owner.st_gid)


def _files(folder: str) -> Iterator[Tuple[str, str]]:
    # A .tmp file is room that etcd has reserved for its next WAL.
    return ((top, n) for top, _, names in os.walk(folder) for n in names if not n.endswith(".tmp"))


def _places(folder: str, label: str) -> Tuple[str, str]:
    folder = os.path.realpath(folder)
    return folder + ASIDE + label, os.path.join(folder, ASIDE + label)


def _metadata(data: bytes) -> Dict[int, Any]:
    """One of the first records holds the member's and the cluster's ids."""
    for kind, content in islice(_records(data), 3):
        if kind == _METADATA_RECORD:
            return _fields(content)
    return {}


def _records(data: bytes) -> Iterator[Tuple[int, bytes]]:
    """A WAL is frames of protobuf, and then zeros."""
    at = 0
    while any(data[at : at + 8]):
        (head,) = struct.unpack_from("<Q", data, at)
        length, padding = head & _FRAME_LENGTH, head >> 56 & 7
        record = _fields(data[at + 8 : at + 8 + length])
        yield record.get(1, 0), record.get(3, b"")
        at += 8 + length + padding


def _fields(data: bytes) -> Dict[int, Any]:
    found: Dict[int, Any] = {}
    while data:
        tag, data = varint(data)
        number, data = varint(data)
        is_length = tag & 7 == 2
        found[tag >> 3], data = (data[:number], data[number:]) if is_length else (number, data)
    return found


def varint(data: bytes) -> Tuple[int, bytes]:
    number = index = 0
    while data[index] & 0x80:
        number |= (data[index] & 0x7F) << 7 * index
        index += 1
    return number | data[index] << 7 * index, data[index + 1 :]
