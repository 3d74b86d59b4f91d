"""Which processes listen on which TCP ports."""

import os
from contextlib import suppress
from typing import Dict, Set

from ..agent.system import process_ids, read

_LISTENING = "0A"


def ports_of(pid: str) -> Set[int]:
    return _held_by(pid, _listening())


def holder(port: int) -> str:
    """The id of a process that listens on the port, if one does."""
    wanted = {link: number for link, number in _listening().items() if number == port}
    return next((pid for pid in process_ids() if _held_by(pid, wanted)), "") if wanted else ""


def _listening() -> Dict[str, int]:
    rows = map(str.split, (read("/proc/net/tcp") + read("/proc/net/tcp6")).splitlines())
    return {
        "socket:[{}]".format(row[9]): int(row[1].rpartition(":")[2], 16)
        for row in rows
        if row[3] == _LISTENING
    }


def _held_by(pid: str, listening: Dict[str, int]) -> Set[int]:
    links = set()
    with suppress(OSError):
        for name in os.listdir("/proc/{}/fd".format(pid)):
            with suppress(OSError):
                links.add(os.readlink("/proc/{}/fd/{}".format(pid, name)))
    return {listening[link] for link in links.intersection(listening)}
