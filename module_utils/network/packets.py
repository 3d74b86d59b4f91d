"""Single packets and their answers. Nothing listens for them: the other end's kernel answers."""

import errno
import os
import select
import socket
import struct
import time
from contextlib import ExitStack, suppress
from typing import Callable, Dict, List, Sequence, Tuple

from ..agent.probes import LOAD_BYTE, LOAD_HALF, attach_filter

# The socket of one attempt, the event that ends it, and what then reads its outcome.
# An empty outcome is for a packet that was not the answer.
Attempt = Tuple[socket.socket, int, Callable[[], str]]
Start = Callable[[ExitStack], Attempt]

ANSWERED, REFUSED, SILENT = "answered", "refused", "no answer"
PAUSE, _LONGEST_GAP = 0.3, 0.02
DNS_ERRORS = {2: "SERVFAIL", 3: "NXDOMAIN", 5: "REFUSED"}
# A name server that says one of these is alive.
SERVED = (ANSWERED, "NXDOMAIN", "REFUSED")
_ARP = 0x0806
# Above Linux's ephemeral ports and the NodePorts, so that no connection of a workload has one.
_FIRST_PORT, _PORTS = 62000, 3500
# By family: the level, and the options that forbid fragments and give the path's MTU.
_MTU_OPTIONS = {socket.AF_INET: (0, 10, 14), socket.AF_INET6: (41, 23, 24)}
_DO_NOT_FRAGMENT = 2
_SYN, _ACK = 0x02, 0x10


def repeat(starts: Sequence[Start], attempts: int, good: Sequence[str] = (ANSWERED,)) -> str:
    """The first good outcome, or else the last bad one. A lost packet alone is no failure.

    It counts attempts and not seconds, so a busy node tries as often as an idle one.
    """
    poller, bad = select.poll(), []
    waiting: Dict[int, Callable[[], str]] = {}
    with ExitStack() as sockets:
        for number in range(attempts + 1):
            for start in starts if number < attempts else ():
                try:
                    link, event, outcome = start(sockets)
                except OSError as error:
                    bad.append(_words(error))
                else:
                    waiting[link.fileno()] = outcome
                    poller.register(link, event)
            until = time.monotonic() + PAUSE
            while True:
                ready = poller.poll(max(until - time.monotonic(), 0) * 1000)
                if not ready:
                    break
                for descriptor, _ in ready:
                    try:
                        result = waiting[descriptor]()
                    except OSError as error:
                        result = _words(error)
                    if result in good:
                        return result
                    if result:
                        poller.unregister(descriptor)
                        del waiting[descriptor]
                        bad.append(result)
            if len(bad) >= 4 * len(starts) and not waiting:
                break
    return bad[-1] if bad else SILENT


def connection(address: str, port: int, sizes: List[int]) -> Start:
    """The kernel's own TCP. It adds to `sizes` the largest packet that the connection would use."""

    def start(sockets: ExitStack) -> Attempt:
        link = _open(sockets, address, socket.SOCK_STREAM)
        with suppress(BlockingIOError):
            link.connect((address, port))

        def outcome() -> str:
            code = link.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            if code:
                raise OSError(code, os.strerror(code))
            has_timestamps = link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 8)[5] & 1
            headers = _ip_header(address) + (32 if has_timestamps else 20)
            sizes.append(link.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG) + headers)
            return ANSWERED

        return link, select.POLLOUT, outcome

    return start


def syn(address: str, port: int, size: int = 0, times: int = 1) -> Start:
    """A SYN of that size, with a checksum that no device has to compute. It opens nothing."""

    def start(sockets: ExitStack) -> Attempt:
        own, (source, mtu) = _random_port(), route(address)
        tests = [(LOAD_HALF, 0, 0xFFFF, port), (LOAD_HALF, 2, 0xFFFF, own)]
        link = _raw(sockets, address, socket.IPPROTO_TCP, [*tests, (LOAD_BYTE, 13, _ACK, _ACK)])
        header = struct.pack("!HH4sIBBH", own, port, os.urandom(4), 0, 6 << 4, _SYN, 65535)
        # No urgent pointer, and the option for the segment size: some firewalls ask for it.
        rest = struct.pack("!HBBH", 0, 2, 4, 1200) + _padding(address, min(size, mtu) - 24)
        ends = b"".join(socket.inet_pton(link.family, each) for each in (source, address))
        pseudo = ends + struct.pack("!HH", socket.IPPROTO_TCP, 18 + len(rest))
        for number in range(times):
            # At a steady pace, probes could take turns at a queue, and one lose all its packets.
            time.sleep(_LONGEST_GAP * os.urandom(1)[0] / 255 if number else 0)
            link.sendto(header + _checksum(pseudo + header + rest) + rest, (address, 0))
        return link, select.POLLIN, lambda: ANSWERED

    return start


def loss(address: str, port: int) -> int:
    """How many of 100 SYNs to a closed port get no answer."""
    with ExitStack() as sockets:
        link, answers = syn(address, port, times=100)(sockets)[0], 0
        link.settimeout(1)
        with suppress(OSError):
            while answers < 100 and link.recv(1):
                answers += 1
    return 100 - answers


def echo(address: str, size: int = 0) -> Start:
    """A ping of that size."""
    protocol, request, reply = (58, 128, 129) if ":" in address else (1, 8, 0)

    def start(sockets: ExitStack) -> Attempt:
        own = _random_port()
        tests = [(LOAD_BYTE, 0, 0xFF, reply), (LOAD_HALF, 4, 0xFFFF, own)]
        link = _raw(sockets, address, protocol, tests)
        head = bytes([request, 0])
        rest = struct.pack("!HH", own, 1) + _padding(address, min(size, route(address)[1]) - 8)
        link.sendto(head + _checksum(head + rest) + rest, (address, 0))
        return link, select.POLLIN, lambda: ANSWERED

    return start


def question(address: str, port: int, name: str) -> Start:
    """A DNS query that asks for no recursion, so that a server which works answers at once."""

    def start(sockets: ExitStack) -> Attempt:
        link = _open(sockets, address, socket.SOCK_DGRAM)
        labels = b"".join(bytes([len(each)]) + each for each in name.encode().split(b".") if each)
        # The root has name servers, and no address.
        asked = labels + struct.pack("!BHH", 0, 1 if labels else 2, 1)
        link.sendto(os.urandom(2) + struct.pack("!5H", 0, 1, 0, 0, 0) + asked, (address, port))

        def outcome() -> str:
            answer, (sender, *_) = link.recvfrom(512)
            if sender != address:
                return "the answer came from " + str(sender)
            return DNS_ERRORS.get(answer[3] & 15, ANSWERED) if answer[3:4] else ""

        return link, select.POLLIN, outcome

    return start


def who_has(gateway: bytes, device: str, own: str) -> Start:
    """An ARP request. It goes round the kernel's cache, which may still have an old answer."""

    def start(sockets: ExitStack) -> Attempt:
        link = sockets.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM))
        link.bind((device, _ARP))
        sender = link.getsockname()[4] + socket.inet_aton(own)
        request = struct.pack("!HHBBH", 1, 0x0800, 6, 4, 1) + sender + bytes(6) + gateway
        link.sendto(request, (device, _ARP, 0, 0, b"\xff" * 6))
        reply = b"\0\2"

        def outcome() -> str:
            answer = link.recv(64)
            return ANSWERED if (answer[6:8], answer[14:18]) == (reply, gateway) else ""

        return link, select.POLLIN, outcome

    return start


def route(address: str) -> Tuple[str, int]:
    """The source address for it, and the MTU that the kernel knows. Nothing is sent."""
    with ExitStack() as sockets:
        link = _open(sockets, address, socket.SOCK_DGRAM)
        link.connect((address, 9))
        level, _, option = _MTU_OPTIONS[link.family]
        return link.getsockname()[0], link.getsockopt(level, option)


def _open(sockets: ExitStack, address: str, kind: int, protocol: int = 0) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    link = sockets.enter_context(socket.socket(family, kind, protocol))
    link.setblocking(False)
    return link


def _raw(
    sockets: ExitStack, address: str, protocol: int, tests: List[Tuple[int, int, int, int]]
) -> socket.socket:
    link = _open(sockets, address, socket.SOCK_RAW, protocol)
    attach_filter(link, tests)
    # What arrived before the filter was there is not ours.
    with suppress(BlockingIOError):
        while True:
            link.recv(1)
    level, option, _ = _MTU_OPTIONS[link.family]
    link.setsockopt(level, option, _DO_NOT_FRAGMENT)
    return link


def _random_port() -> int:
    return _FIRST_PORT + int.from_bytes(os.urandom(2), "big") % _PORTS


def _ip_header(address: str) -> int:
    return 40 if ":" in address else 20


def _padding(address: str, size: int) -> bytes:
    return bytes(max(size - _ip_header(address), 0))


def _checksum(data: bytes) -> bytes:
    total = int.from_bytes(data + bytes(len(data) % 2), "big")
    return struct.pack("!H", -total % 0xFFFF)


def _words(error: OSError) -> str:
    known = {errno.ECONNREFUSED: REFUSED, errno.EPERM: "dropped by the sender's own firewall"}
    return known.get(error.errno or 0) or str(error.strerror or error).lower()
