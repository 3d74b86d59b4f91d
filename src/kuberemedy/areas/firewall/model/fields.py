"""The fields of a packet, and how their values are read from text and written as text."""

import socket
from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum

import netaddr

from kuberemedy.areas.firewall.model import ranges
from kuberemedy.areas.firewall.model.packets import Field
from kuberemedy.areas.firewall.model.ranges import Ranges

_NAME_BYTES = 16
_NAME_TOP = (1 << 8 * _NAME_BYTES) - 1
ADDRESS_BITS = {4: 32, 6: 128}

# The order of the fields decides the shape of a diagram, and so how `describe` groups packets.
PROTOCOL = Field("protocol", 0, 255)
DPORT = Field("destination port", 1, 65535)
DST = {4: Field("destination", 2, (1 << 32) - 1), 6: Field("destination", 3, (1 << 128) - 1)}
IN = Field("incoming interface", 4, _NAME_TOP)
OUT = Field("outgoing interface", 5, _NAME_TOP)
SRC = {4: Field("source", 6, (1 << 32) - 1), 6: Field("source", 7, (1 << 128) - 1)}
SPORT = Field("source port", 8, 65535)
ICMP_TYPE = Field("ICMP type and code", 9, 65535)
TCP_FLAGS = Field("TCP flags", 10, 63)
CT_STATE = Field("connection state", 11, 4)


class CtState(IntEnum):
    NEW = 0
    ESTABLISHED = 1
    RELATED = 2
    INVALID = 3
    UNTRACKED = 4


class TcpFlag(IntEnum):
    NONE = 0
    FIN = 1
    SYN = 2
    RST = 4
    PSH = 8
    ACK = 16
    URG = 32
    ALL = 63


ICMP, IPIP, TCP, UDP, ICMPV6, SCTP = 1, 4, 6, 17, 58, 132
ICMP_OF = {4: ICMP, 6: ICMPV6}
PORT_PROTOCOLS = frozenset({TCP, UDP, 33, SCTP, 136})
ECHO_REQUEST = {ICMP: 8 << 8, ICMPV6: 128 << 8}
NEIGHBOUR_MESSAGES = (135, 136)
EPHEMERAL_PORTS: Ranges = ((32768, 60999),)

# The controller may have no /etc/protocols or /etc/services, as in a slim container.
_PROTOCOLS = {
    "all": 0, "ip": 0, "icmp": 1, "igmp": 2, "ipencap": 4, "ipv4": 4, "tcp": 6, "udp": 17,
    "dccp": 33, "ipv6": 41, "gre": 47, "esp": 50, "ah": 51, "ipv6-icmp": 58, "icmpv6": 58,
    "ospf": 89, "ipcomp": 108, "vrrp": 112, "sctp": 132, "mh": 135, "ipv6-mh": 135,
    "mobility-header": 135, "udplite": 136,
}  # fmt: skip
_PROTOCOL_NAMES = {ICMP: "icmp", TCP: "tcp", UDP: "udp", ICMPV6: "ipv6-icmp", SCTP: "sctp"}
_SERVICES = {
    "ssh": 22, "smtp": 25, "domain": 53, "bootps": 67, "bootpc": 68, "http": 80, "www": 80,
    "ntp": 123, "bgp": 179, "https": 443, "etcd-client": 2379, "etcd-server": 2380,
    "vxlan": 4789, "mdns": 5353, "apsolab-tags": 5473, "geneve": 6081, "sun-sr-https": 6443,
    "http-alt": 8080, "webcache": 8080, "otv": 8472,
}  # fmt: skip


class UnknownNameError(ValueError):
    """The name is valid, but only the node that printed it knows its number."""


def protocol(text: str) -> int:
    name = text.lower()
    if name.isdecimal():
        return _bounded(name, PROTOCOL)
    if name in _PROTOCOLS:
        return _PROTOCOLS[name]
    try:
        return socket.getprotobyname(name)
    except (OSError, ValueError):
        raise UnknownNameError(f"{text!r} is not a protocol") from None


def protocol_name(number: int) -> str:
    """The protocol's name or number, in a form that every version of iptables accepts."""
    return _PROTOCOL_NAMES.get(number, str(number))


def port(text: str) -> int:
    if text.isdecimal():
        return _bounded(text, DPORT)
    if text in _SERVICES:
        return _SERVICES[text]
    with suppress(OSError, ValueError):
        return socket.getservbyname(text)
    problem = UnknownNameError if text[:1].isalpha() else ValueError
    raise problem(f"{text!r} is not a port")


def ports(text: str) -> Ranges:
    """Reads `22`, `2379:2380`, `30000-32767`, `1024:` and lists of them."""
    spans = []
    for item in text.split(","):
        item = item.strip()
        low, colon, high = (item.replace("-", ":") if item[:1].isdigit() else item).partition(":")
        spans.append((port(low or "0"), port(high or "65535")) if colon else (port(low),) * 2)
    return ranges.merge(spans)


def ports_text(values: Ranges, dash: str = "-") -> str:
    return ",".join(str(low) if low == high else f"{low}{dash}{high}" for low, high in values)


def _bounded(digits: str, field: Field) -> int:
    if len(digits) > len(str(field.top)) or int(digits) > field.top:
        raise ValueError(f"{digits} is too large: the highest is {field.top}")
    return int(digits)


def network(text: str) -> tuple[int, Ranges]:
    """The family and the addresses of `ADDRESS`, `ADDRESS/PREFIX` or `FIRST-LAST`."""
    first, dash, last = text.partition("-")
    try:
        span = netaddr.IPRange(first, last) if dash else netaddr.IPNetwork(text)
    except (netaddr.AddrFormatError, ValueError, TypeError):
        raise ValueError(f"{text!r} is not an address or a network") from None
    return span.version, ((span.first, span.last),)


def address(text: str) -> int:
    """The first address of what `network` reads."""
    return network(text)[1][0][0]


def networks(texts: Iterable[str], family: int) -> Ranges:
    """The addresses of those networks that are of this IP version."""
    return ranges.union(values for version, values in map(network, texts) if version == family)


def address_text(value: int, family: int) -> str:
    return str(netaddr.IPAddress(value, 4 if family == 4 else 6))


def cidrs(values: Ranges, family: int) -> list[str]:
    blocks = ranges.prefixes(values, SRC[family].top)
    return [f"{address_text(value, family)}/{mask.bit_count()}" for value, mask in blocks]


def _by_family(*texts: str) -> dict[int, Ranges]:
    return {family: networks(texts, family) for family in (4, 6)}


LOOPBACK = _by_family("127.0.0.0/8", "::1")
MULTICAST = _by_family("224.0.0.0/4", "ff00::/8")
BROADCAST = _by_family("255.255.255.255", "0.0.0.0")
_SPECIAL = _by_family(
    "0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3", "::/8", "fe00::/7"
)
ORDINARY_ADDRESSES = {
    family: ranges.subtract(((0, SRC[family].top),), _SPECIAL[family]) for family in (4, 6)
}


def interfaces(*names: str) -> Ranges:
    """Names as numbers, padded so that a wildcard such as `cali+` is one range."""
    spans = []
    for name in names:
        stem = name.removesuffix("+").encode(errors="surrogateescape")
        if len(stem) >= _NAME_BYTES:
            raise ValueError(f"{name!r} is too long for an interface name")
        filler = b"\xff" if name.endswith("+") else b"\0"
        low, high = stem.ljust(_NAME_BYTES, b"\0"), stem.ljust(_NAME_BYTES, filler)
        spans.append((int.from_bytes(low), int.from_bytes(high)))
    return ranges.merge(spans)


NO_INTERFACE = interfaces("")
LO = interfaces("lo")


def interfaces_except(*names: str) -> Ranges:
    return ranges.subtract(((0, _NAME_TOP),), interfaces("", *names))
