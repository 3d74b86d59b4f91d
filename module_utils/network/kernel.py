"""Asks the kernel about routes, listeners and devices, and changes a device's offload."""

import array
import fcntl
import ipaddress
import re
import socket
import struct
from contextlib import suppress
from typing import Any, Dict, Iterable, List

from ..agent.sockets import address_in_proc
from ..agent.system import NodeError, output_of, own_process, read, run
from ..staticpod import kubelet

# Each program with the flag that names its port, and its usual port.
_PROGRAMS = (
    ("kubelet", "port", 10250),
    ("kube-apiserver", "secure-port", 6443),
    ("etcd", "initial-advertise-peer-urls", 2380),
)
_LISTENING = "0A"
_ANY_MAC = "00:00:00:00:00:00"
_SIOCETHTOOL, _GET_TX_CHECKSUM, _SET_TX_CHECKSUM = 0x8946, 0x16, 0x17


def ways(addresses: Iterable[str]) -> Dict[str, Dict[str, str]]:
    """The node's device and gateway for each address. One that has no route is left out."""
    batch = "".join("route get {}\n".format(ipaddress.ip_address(each)) for each in addresses)
    answer = output_of(["ip", "-o", "-force", "-batch", "-"], 10, batch) if batch else ""
    found = re.findall(r"(?m)^(?:local )?(\S+) .*?(?:via (?:inet6 )?(\S+) )?dev (\S+)", answer)
    return {to: {"device": device, "gateway": gateway} for to, gateway, device in found}


def next_hop(address: str, pod: str) -> Dict[str, str]:
    """Where the node sends packets for the address, its own or a pod's: by rule, route and MAC."""
    way = ways([address]).get(address, {})
    arrival = ways([pod]).get(pod, {}).get("device") if pod else None
    route = _ip("route", "get", address, *(["from", pod, "iif", arrival] if arrival else []))
    rules = [
        " ".join(each.split()) for each in _ip("-6" if ":" in address else "-4", "rule").split("\n")
    ]
    found = re.search(r"(?:via (?:inet6 )?(\S+) )?dev (\S+) table (?!local|main)(\S+)", route)
    if found:
        lookup = "lookup " + found[3]
        rule = next((each for each in rules if each.endswith(lookup)), lookup)
        way = {"gateway": found[1] or "", "device": found[2], "rule": rule}
    elif " dev " not in route:
        for rule in filter(lambda each: _discards(each, pod, address), rules):
            return dict(way, rule=rule)
    if way:
        entry = _ip("neighbour", "show", way["gateway"] or address, "dev", way["device"])
        way["mac"] = "".join(re.findall(r"lladdr (\S+)", entry)[:1])
        way["neighbour"] = "".join(re.findall(r"\b(PERMANENT|FAILED|INCOMPLETE)\b", entry)[:1])
        way["neighbour"] = way["neighbour"] or ("LEARNED" if way["mac"] else "NONE")
    if way.get("mac"):
        with suppress(NodeError):
            entries = run(["bridge", "fdb", "show", "dev", way["device"]], seconds=10)
            known = dict(re.findall(r"(?m)^(\S+) .*?\bdst (\S+)", entries))
            way["remote"] = known.get(way["mac"]) or known.get(_ANY_MAC) or "none"
    return way


def _discards(rule: str, source: str, destination: str) -> bool:
    """A rule that also tests a mark or a device is not judged."""
    found = re.fullmatch(r"\d+: from (\S+)(?: to (\S+))? (?:prohibit|blackhole|unreachable)", rule)
    return found is not None and all(
        wanted in (None, "all")
        or (address and ipaddress.ip_address(address) in ipaddress.ip_network(wanted, False))
        for address, wanted in zip((source, destination), found.groups())
    )


def _ip(*words: str) -> str:
    return output_of(["ip", "-o", *words], 10)


def listening(pid: str = "self") -> Dict[int, List[str]]:
    """By TCP port, the addresses that are listened on in that process's network."""
    found: Dict[int, List[str]] = {}
    text = read("/proc/{}/net/tcp".format(pid)) + read("/proc/{}/net/tcp6".format(pid))
    for digits, port in re.findall(r"(?m)^ *\d+: (\w+):(\w+) \S+ " + _LISTENING, text):
        found.setdefault(int(port, 16), []).append(address_in_proc(digits))
    return found


def listeners() -> Dict[str, Dict[str, Any]]:
    """The port of each of the cluster's programs that listens, and its address if it has one."""
    found, own = listening(), {}
    for program, flag, usual in _PROGRAMS:
        words = read("/proc/{}/cmdline".format(own_process(program))).split("\0")
        stated = re.match(r"(?:\w+://\[?([^,\]]+)\]?:)?(\d+)", kubelet.flag_in(words, flag))
        port = int(stated[2]) if stated else usual
        addresses = [each for each in found.get(port, ()) if not each.startswith(("127.", "::1"))]
        if addresses:
            named = stated[1] if stated and re.fullmatch(r"[\d.]+|.*:.*", stated[1] or "") else ""
            is_everywhere = not {"0.0.0.0", "::"}.isdisjoint(addresses)
            own[program] = {"port": port, "address": named if is_everywhere else addresses[0]}
    return own


def offloads_checksums(device: str) -> bool:
    return bool(_ethtool(device, _GET_TX_CHECKSUM, 0))


def set_offload(device: str, is_on: bool) -> None:
    """As `ethtool -K DEVICE tx off` does. That program is often not installed."""
    _ethtool(device, _SET_TX_CHECKSUM, int(is_on))


def _ethtool(device: str, command: int, value: int) -> int:
    message = array.array("I", [command, value])
    request = struct.pack("16sP", device.encode(), message.buffer_info()[0]).ljust(40, b"\0")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as link:
        fcntl.ioctl(link, _SIOCETHTOOL, request)
    return message[1]
