"""Takes a snapshot of etcd's keys, and verifies it. It holds Secrets, so it stays on the node."""

import base64
import hashlib
import os
from contextlib import suppress
from typing import Iterable, Iterator

from ..agent.system import NodeError, sync_folder
from . import data
from .client import Endpoint

_SECONDS_A_PART = 60
_HASH_BYTES, _SECTOR, _BLOCK = 32, 512, 1 << 20


def take(endpoint: Endpoint, path: str) -> str:
    """Says what was saved."""
    status = endpoint.status()
    data.require_room(os.path.dirname(path), int(status.get("dbSize", 0)))
    parts = endpoint.stream("/maintenance/snapshot", _SECONDS_A_PART)
    _save((base64.b64decode(part.get("blob", "")) for part in parts), path)
    return "{} holds revision {}, and has the checksum that etcd sent".format(
        path, status["header"].get("revision", 0)
    )


def of_database(database: str, path: str) -> None:
    """From the file of an etcd that has stopped in good order, or is paused."""

    def parts() -> Iterator[bytes]:
        digest = hashlib.sha256()
        with open(database, "rb") as file:
            for block in iter(lambda: file.read(_BLOCK), b""):
                digest.update(block)
                yield block
        yield digest.digest()

    _save(parts(), path)


def looks_like_one(path: str) -> bool:
    return os.path.getsize(path) % _SECTOR == _HASH_BYTES and any(data.database_extent(path))


def verify(path: str) -> str:
    """Gives its SHA-256. etcd sends the database, and then that hash."""
    page_size, pages = data.database_extent(path)
    length = left = os.path.getsize(path) - _HASH_BYTES
    if not pages:
        raise NodeError("{} is no snapshot of etcd. If it is compressed, unpack it".format(path))
    if length % _SECTOR or page_size * pages > length:
        text = "{} does not end in a hash: it is cut short, or was copied from a data folder"
        raise NodeError(text.format(path))
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while left > 0:
            block = file.read(min(left, _BLOCK))
            digest.update(block)
            left -= len(block) or left
        if file.read() != digest.digest():
            raise NodeError("{} is damaged: it does not have its own checksum".format(path))
    return digest.hexdigest()


def _save(parts: Iterable[bytes], path: str) -> None:
    """The file appears only after it has been read back from the disk."""
    draft = path + ".part"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        verify(draft)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)
    sync_folder(os.path.dirname(path))
