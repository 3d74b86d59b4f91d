"""What is asked of a node only when etcd needs a recovery. No value leaves the node."""

import base64
import mmap
import os
import re
import time
from contextlib import suppress
from typing import Any, Dict, Iterator, List

from ..agent.system import NodeError
from ..etcd import data, processes, snapshot
from ..etcd.client import Endpoint, EtcdError, under
from . import backups
from .programs import Programs

Message = Dict[str, Any]

_SECONDS = 20
_SAMPLE = 40
# A resource of Kubernetes, with any API group, or else the first part of a key.
_PREFIX = re.compile(
    rb"/registry/(?:[^/]*\.[^/]*/)?[^/]+/|/?[^/]{1,40}/|[\x01-\x2f\x3a-\x7e]{1,8}|.", re.S
)
# A database holds each key in protobuf, just before its value.
_UID = re.compile(
    rb"\x0a\x20/registry/namespaces/kube-system\x10.{1,200}?([\da-f]{8}-[\da-f-]{27})", re.S
)
_RENEWED = re.compile(
    rb"/registry/leases/.{1,1500}?\x22[\x06-\x0c]\x08([\x80-\xff]{4}[\x01-\x0f])", re.S
)
_PLACES = (
    "/var/backups", "/var/lib/kuberemedy", "/var/lib/etcd", "/backup", "/backups",
    "/etc/kubernetes", "/root", "/home", "/opt", "/srv", "/data", "/mnt", "/var/tmp", "/tmp",
)  # fmt: skip
_DEPTH = 3


def largest_prefixes(member: str) -> Message:
    """The bytes of each are estimated from its first keys."""
    client = processes.of_member(member).client()
    found: List[Message] = []
    cursor, give_up = b"\0", time.monotonic() + _SECONDS
    while time.monotonic() < give_up:
        first = client.keys((cursor, b"\0"), limit=1, keys_only=True, serializable=True)
        prefix = b"".join(
            _PREFIX.findall(base64.b64decode(first.get("kvs", [{}])[0].get("key", "")))[:1]
        )
        if prefix in (b"", b"\xff"):
            break
        span = max(prefix, cursor), under(prefix)[1]
        sample = client.keys(span, limit=_SAMPLE, serializable=True)
        sizes = [
            len(each["key"] + each.get("value", "")) * 3 // 4 for each in sample.get("kvs", ())
        ]
        keys, cursor = int(sample.get("count", 0)), span[1]
        name = prefix.decode("ascii", "backslashreplace")
        found.append(
            {"prefix": name, "keys": keys, "size": sum(sizes) * keys // max(len(sizes), 1)}
        )
    return {
        "prefixes": sorted(found, key=lambda each: each["size"], reverse=True)[:5],
        "live": sum(each["size"] for each in found),
        "has_history": _has_history(client),
    }


def log_position(wal: str) -> Message:
    return dict(data.log_position(wal))


def origin(database: str) -> Message:
    """kube-system's uid, and when a Lease was last renewed, where the file shows them."""
    try:
        with open(database, "rb") as file:
            content: Any = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    except (OSError, ValueError):
        return {}
    with content:
        uid = b"".join(_UID.findall(content)[:1]).decode()
        times = [data.varint(each)[0] for each in _RENEWED.findall(content)]
    return {"uid": uid, "renewed": max((t for t in times if t <= time.time()), default=0)}


def inspect(path: str, programs: Message) -> Message:
    if not os.path.isfile(path):
        return {}
    found: Message = {
        "size": os.path.getsize(path),
        "written": os.path.getmtime(path),
        "exists": True,
    }
    try:
        found.update(origin(path), sha256=snapshot.verify(path))
        found.update(can_bump=Programs(programs).restorer()[1])
    except NodeError as error:
        return dict(found, error=str(error))
    return found


def snapshots() -> Message:
    """Where backups went, and in the usual places. Only a restore checks a file's hash."""
    written = {}
    give_up = time.monotonic() + _SECONDS
    places = [*map(os.path.normpath, backups.folders()), *_PLACES]
    for path in (path for place in places for path in _files(place, _DEPTH)):
        if time.monotonic() > give_up:
            break
        with suppress(OSError):
            if snapshot.looks_like_one(path):
                written[path] = os.path.getmtime(path)
    newest = sorted(written, key=lambda path: written[path], reverse=True)[:10]
    return {"files": [{"path": path, "written": written[path]} for path in newest]}


def _has_history(client: Endpoint) -> bool:
    revision = int(client.keys((b"health", b""), serializable=True)["header"]["revision"])
    try:
        client.keys((b"health", b""), serializable=True, revision=revision - 1)
    except EtcdError as error:
        return "has been compacted" not in str(error)
    return True


def _files(folder: str, depth: int) -> Iterator[str]:
    with suppress(OSError):
        for entry in list(os.scandir(folder)):
            if entry.is_file(follow_symlinks=False):
                yield entry.path
            elif depth and entry.is_dir(follow_symlinks=False):
                yield from _files(entry.path, depth - 1)
