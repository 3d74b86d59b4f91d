"""Finds a node's pods by their network namespaces, and opens sockets inside them."""

import ipaddress
import os
import re
import socket
from typing import Callable, Dict, Optional, TypeVar

from .system import NodeError, network_namespace, process_ids, read

T = TypeVar("T")

_LOCAL_ADDRESS = re.compile(r"\|-- (\S+)\n\s+/32 host LOCAL")
_GLOBAL_SCOPE = "00"


def pod_addresses() -> Dict[str, str]:
    """Each address that lives in another network namespace, with a process that is in it."""
    seen = {None, network_namespace("self")}
    found: Dict[str, str] = {}
    for pid in process_ids():
        namespace = network_namespace(pid)
        if namespace in seen:
            continue
        seen.add(namespace)
        addresses = _LOCAL_ADDRESS.findall(read("/proc/{}/net/fib_trie".format(pid)))
        for row in map(str.split, read("/proc/{}/net/if_inet6".format(pid)).splitlines()):
            if row[3] == _GLOBAL_SCOPE:
                addresses.append(str(ipaddress.IPv6Address(int(row[0], 16))))
        found.update((address, pid) for address in addresses if not address.startswith("127."))
    return found


def open_socket(address: str, kind: int, protocol: int, pod: Optional[str]) -> socket.socket:
    """Opens a socket of the address's family: on the node, or in the pod whose address is `pod`."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    if pod is None:
        return socket.socket(family, kind, protocol)
    pid = pod_addresses().get(pod)
    if pid is None:
        raise NodeError("the pod at {} is gone".format(pod))
    return inside(pid, lambda: socket.socket(family, kind, protocol))


def inside(pid: str, work: Callable[[], T], kind: str = "net") -> T:
    """Does the work in a namespace of that process. A socket stays where it was made."""
    import ctypes
    from concurrent.futures import ThreadPoolExecutor

    def enter() -> T:
        with open("/proc/{}/ns/{}".format(pid, kind), "rb") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return work()

    # setns moves only the calling thread.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(enter).result()
