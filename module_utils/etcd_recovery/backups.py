"""Saves a verified snapshot of a member on its own node, and removes that member's oldest."""

import glob
import os
import re
import signal
import time
from contextlib import suppress
from typing import Any, Dict, List

from ..agent import node_journal, private
from ..agent.system import NodeError, read
from ..etcd import data, processes, snapshot
from ..etcd.client import alarms_in, identifier

_TIME, _TIMES = "%Y%m%dT%H%M%SZ", "[0-9]" * 8 + "T" + "[0-9]" * 6 + "Z"
_FOLDERS = os.path.join(node_journal.FOLDER, "etcd-backup-folders")


def members() -> List[str]:
    """The ids of those that run here. An etcd in any other pod belongs to some application."""
    running = (*processes.running(), *processes.in_k3s())
    found = list(filter(None, (each.member for each in running if "-" not in each.pod_uid)))
    if not found:
        raise NodeError("no member of etcd runs on this node")
    return found


def save(member: str, folder: str, keep: int) -> Dict[str, Any]:
    if not os.path.isabs(folder) or keep < 1:
        raise NodeError("a backup takes an absolute path, and a number to keep of 1 or more")
    process = processes.of_member(member)
    status = process.client().status()
    os.makedirs(folder, 0o700, exist_ok=True)
    private.require(folder)
    # With the cluster's id, so that a new, empty cluster does not push out the old one's.
    cluster = identifier(status["header"].get("cluster_id"))
    stem = os.path.join(folder, re.sub(r"[^\w.-]", "_", process.setting("name")) + "-" + cluster)
    path = "{}-{}.db".format(stem, time.strftime(_TIME, time.gmtime()))
    if data.store(process.wal_folder):
        snapshot.take(process.client(), path)
    else:
        _rescue(process, path)
    _remember(folder)
    is_sound = bool(status.get("leader")) and "CORRUPT" not in alarms_in(status)
    older = sorted(set(glob.glob("{}-{}.db".format(glob.escape(stem), _TIMES))) - {path})
    removed = older[: max(len(older) + 1 - keep, 0)] if is_sound else []
    for each in removed:
        os.remove(each)
    return {
        "path": path,
        "size": os.path.getsize(path),
        "revision": int(status["header"].get("revision", 0)),
        "is_sound": is_sound,
        "removed": removed,
    }


def folders() -> List[str]:
    """Those that backups on this node have gone to."""
    return read(_FOLDERS).splitlines()


def _remember(folder: str) -> None:
    """The backup is good without this."""
    if folder not in folders():
        with suppress(OSError, NodeError):
            private.make_folder(node_journal.FOLDER)
            with open(_FOLDERS, "ab") as file:
                file.write(os.fsencode(folder) + b"\n")


def _rescue(process: processes.Process, path: str) -> None:
    """etcd takes no snapshot of a database that has been deleted, but it still has it open."""
    with processes.paused(process):
        for opened in glob.glob("/proc/{}/fd/*".format(process.pid)):
            if re.search(r"/snap/db( \(deleted\))?$", os.readlink(opened)):
                snapshot.of_database(opened, path)
        process.send(signal.SIGCONT)
