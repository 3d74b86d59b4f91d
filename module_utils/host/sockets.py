"""Which processes listen on which TCP ports."""

import ipaddress
import os
import struct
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


def address_in_proc(text: str) -> str:
    """The kernel prints each 32 bits as a number, in the machine's byte order."""
    words = [int(text[start : start + 8], 16) for start in range(0, len(text), 8)]
    address = ipaddress.ip_address(struct.pack("={}I".format(len(words)), *words))
    return str(getattr(address, "ipv4_mapped", None) or address)
