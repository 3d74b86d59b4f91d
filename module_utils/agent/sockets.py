"""Which processes listen on which TCP ports."""

import ipaddress
import os
import struct
from contextlib import suppress
from typing import Dict, List, Set

from .system import process_ids, read

_LISTENING = "0A"


def ports_of(pid: str) -> Set[int]:
    return _held_by(pid, listening())


def holder(port: int) -> str:
    """The id of a process that listens on the port, if one does."""
    wanted = {link: number for link, number in listening().items() if number == port}
    return next((pid for pid in process_ids() if _held_by(pid, wanted)), "") if wanted else ""


def listening() -> Dict[str, int]:
    """The port of each listening socket."""
    return {
        "socket:[{}]".format(row[9]): int(row[1].rpartition(":")[2], 16)
        for row in _rows()
        if row[3] == _LISTENING
    }


def clients(port: int) -> Set[str]:
    """The addresses that have a connection to the port."""
    ends = (row[2] for row in _rows() if row[1].endswith(":{:04X}".format(port)))
    return {address_in_proc(end.partition(":")[0]) for end in ends}


def _rows() -> List[List[str]]:
    return [row.split() for row in (read("/proc/net/tcp") + read("/proc/net/tcp6")).splitlines()]


def _held_by(pid: str, ports: Dict[str, int]) -> Set[int]:
    links = set()
    with suppress(OSError):
        for name in os.listdir("/proc/{}/fd".format(pid)):
            with suppress(OSError):
                links.add(os.readlink("/proc/{}/fd/{}".format(pid, name)))
    return {ports[link] for link in links.intersection(ports)}


def address_in_proc(text: str) -> str:
    """The kernel prints each 32 bits as a number, in the machine's byte order."""
    words = [int(text[start : start + 8], 16) for start in range(0, len(text), 8)]
    address = ipaddress.ip_address(struct.pack("={}I".format(len(words)), *words))
    return str(getattr(address, "ipv4_mapped", None) or address)
