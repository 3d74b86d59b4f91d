"""Sends real packets, and sees them arrive.

Where nothing listens, a raw socket stands in for a listener. The kernel hands it a copy of
a packet only after every firewall layer has accepted it, and unlike a listener it does not
take the port from a service that is trying to start.
"""

import ctypes
import errno
import socket
import struct
from typing import Any, Dict, List, Tuple

from .pods import open_socket
from .system import NodeError

Details = Dict[str, Any]

_CONNECT_SECONDS = 4
_DENIED_SECONDS = 0.5
_COPIES = 3
# No valid VXLAN, Geneve, WireGuard or IP header begins like this, so tunnels discard it.
_MAGIC = b"\0kre"
_SO_ATTACH_FILTER = 26
LOAD_BYTE, LOAD_HALF, LOAD_WORD = 0x50, 0x48, 0x40
_X_IS_IP_HEADER_LENGTH, _X_IS_CONSTANT, _JUMP_IF_EQUAL, _RETURN = 0xB1, 0x01, 0x15, 0x06
_AND, _SYN, _SYN_AND_ACK = 0x54, 0x02, 0x12


def send(probe: Details) -> Details:
    """`passed`, `failed`, or `sent` if only the other end can tell."""
    protocol = probe["protocol"]
    kinds = {socket.IPPROTO_TCP: socket.SOCK_STREAM, socket.IPPROTO_UDP: socket.SOCK_DGRAM}
    pod = probe["source"] if probe["from_pod"] else None
    destination = (probe["destination"], probe["port"] or 0)
    try:
        kind = kinds.get(protocol, socket.SOCK_RAW)
        with open_socket(probe["source"], kind, protocol, pod) as sender:
            sender.bind((probe["source"], 0))
            sighting = _sighting(probe["source"], protocol, sender.getsockname()[1])
            if probe.get("is_denied"):
                # This connection must not be made. The other end tells whether it arrived.
                sender.settimeout(_DENIED_SECONDS)
                if sender.connect_ex(destination) == 0:
                    return {"state": "failed", "detail": "it was let through"}
                return {"state": "sent", "detail": "not connected", "sighting": sighting}
            sender.settimeout(_CONNECT_SECONDS)
            if protocol != socket.IPPROTO_TCP:
                for _ in range(_COPIES):
                    sender.sendto(_MAGIC + b"\0" * 28, destination)
                return {"state": "sent", "detail": "sent", "sighting": sighting}
            try:
                sender.connect(destination)
            except ConnectionRefusedError:
                # A closed port and a REJECT look alike from here.
                return {"state": "sent", "detail": "refused", "sighting": sighting}
    except socket.timeout:
        return {"state": "failed", "detail": "no answer in {} s".format(_CONNECT_SECONDS)}
    except OSError as error:
        local_drop = "dropped by the sender's own firewall" if error.errno == errno.EPERM else ""
        return {"state": "failed", "detail": local_drop or str(error)}
    except NodeError as error:
        return {"state": "failed", "detail": str(error)}
    return {"state": "passed", "detail": "connected"}


class Witness:
    """Sees a probe's packets arrive, and nothing else."""

    def __init__(self, probe: Details) -> None:
        self._protocol = probe["protocol"]
        self._is_ipv6 = ":" in probe["destination"]
        pod = probe["destination"] if probe["to_pod"] else None
        self._socket = open_socket(probe["destination"], socket.SOCK_RAW, self._protocol, pod)
        attach_filter(self._socket, self._tests(probe["port"]))
        self._socket.setblocking(False)

    def fileno(self) -> int:
        return self._socket.fileno()

    def sighting(self) -> str:
        packet, sender = self._socket.recvfrom(128)
        start = 0 if self._is_ipv6 else (packet[0] & 0x0F) * 4
        return _sighting(sender[0], self._protocol, int.from_bytes(packet[start:][:2], "big"))

    def _tests(self, port: int) -> List[Tuple[int, int, int, int]]:
        magic = int.from_bytes(_MAGIC, "big")
        if self._protocol == socket.IPPROTO_TCP:
            return [(LOAD_HALF, 2, 0xFFFF, port), (LOAD_BYTE, 13, _SYN_AND_ACK, _SYN)]
        if self._protocol == socket.IPPROTO_UDP:
            return [(LOAD_HALF, 2, 0xFFFF, port), (LOAD_WORD, 8, 0xFFFFFFFF, magic)]
        return [(LOAD_WORD, 0, 0xFFFFFFFF, magic)]


def attach_filter(raw: socket.socket, tests: List[Tuple[int, int, int, int]]) -> None:
    """Filters in the kernel: unfiltered, the socket would get all of a busy node's traffic.

    Each test is (load, offset, mask, value), from the start of the transport header.
    """
    is_ipv6 = raw.family == socket.AF_INET6
    program = [(_X_IS_CONSTANT if is_ipv6 else _X_IS_IP_HEADER_LENGTH, 0, 0, 0)]
    for index, (load, offset, mask, value) in enumerate(tests):
        to_refusal = 3 * (len(tests) - index - 1) + 1
        program += [(load, 0, 0, offset), (_AND, 0, 0, mask)]
        program.append((_JUMP_IF_EQUAL, 0, to_refusal, value))
    program += [(_RETURN, 0, 0, 128), (_RETURN, 0, 0, 0)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *op) for op in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    raw.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, header)


def _sighting(source: str, protocol: int, source_port: int) -> str:
    has_ports = protocol in (socket.IPPROTO_TCP, socket.IPPROTO_UDP)
    return "{} {} {}".format(source, protocol, source_port if has_ports else 0)
