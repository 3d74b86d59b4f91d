"""A node's addresses and routes, from the output of `ip -o`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kuberemedy.firewall.model import fields, ranges
from kuberemedy.firewall.model.ranges import Ranges

_ADDRESS = re.compile(
    r"^\d+:\s+(?P<device>\S+)\s+inet6?\s+(?P<address>[\da-f.:]+)(?:\s+peer\s+[\da-f.:]+)?"
    r"(?P<prefix>/\d+)?(?P<rest>.*)",
    re.MULTILINE,
)
_ROUTE = re.compile(
    r"^(?:(?P<kind>blackhole|unreachable|prohibit)\s+)?(?P<to>default|[\da-f.:]+(?:/\d+)?)\s"
    r"(?P<rest>.*)",
    re.MULTILINE,
)
_LINK = re.compile(r"^\d+:\s+([^\s:@]+)\S*\s(.*)", re.MULTILINE)


class Address(NamedTuple):
    family: int
    value: int
    device: str
    subnet: Ranges
    is_global: bool


class Route(NamedTuple):
    to: Ranges
    # None for a blackhole, which Calico keeps for each block of a node's own pods.
    device: str | None
    source: int | None
    is_default: bool


class Way(NamedTuple):
    """How a node reaches some addresses. With no route, the device is not known."""

    to: Ranges
    device: str | None
    source: int | None


@dataclass(frozen=True)
class Routing:
    addresses: tuple[Address, ...]
    # For each family, the most specific first.
    routes: dict[int, list[Route]]
    # Each device, with its details.
    links: dict[str, str]

    @classmethod
    def read(cls, addresses: str, routes4: str, routes6: str, links: str) -> "Routing":
        tables = {4: _routes(routes4, 4), 6: _routes(routes6, 6)}
        return cls(tuple(_addresses(addresses)), tables, dict(_LINK.findall(links)))

    def local(self, family: int) -> Ranges:
        return ranges.of(*(each.value for each in self.addresses if each.family == family))

    def broadcasts(self, family: int) -> Ranges:
        subnets = [each.subnet[0] for each in self.addresses if each.family == family == 4]
        return ranges.of(*(high for low, high in subnets if high - low > 1))

    def address_on(self, device: str | None, family: int) -> int | None:
        own = (a for a in self.addresses if (a.device, a.family) == (device, family))
        return next((each.value for each in own if each.is_global), None)

    def device_of(self, value: int, family: int) -> str | None:
        own = (a.device for a in self.addresses if (a.value, a.family) == (value, family))
        return next(own, None)

    def default_address(self, family: int) -> int | None:
        default = next((route for route in self.routes[family] if route.is_default), None)
        return default and (default.source or self.address_on(default.device, family))

    def ways_to(self, addresses: Ranges, family: int) -> list[Way]:
        shares: dict[tuple[str | None, int | None], list[Ranges]] = {}
        for route in self.routes[family]:
            if share := ranges.intersect(route.to, addresses):
                source = route.source or self.address_on(route.device, family)
                shares.setdefault((route.device, source), []).append(share)
                addresses = ranges.subtract(addresses, route.to)
        if addresses:
            shares.setdefault((None, None), []).append(addresses)
        return [Way(ranges.union(parts), *key) for key, parts in shares.items()]

    def route_to(self, value: int, family: int) -> Route | None:
        return next((r for r in self.routes[family] if ranges.contains(r.to, value)), None)


def _addresses(text: str) -> Iterator[Address]:
    for found in _ADDRESS.finditer(text):
        family, ((value, _),) = fields.network(found["address"])
        subnet = fields.network(found["address"] + (found["prefix"] or ""))[1]
        yield Address(family, value, found["device"], subnet, "scope global" in found["rest"])


def _routes(text: str, family: int) -> list[Route]:
    found = []
    for line in _ROUTE.finditer(text):
        rest = line["rest"]
        device, source, metric = (
            re.search(rf"\b{word} (\S+)", rest) for word in ("dev", "src", "metric")
        )
        is_default = line["to"] == "default"
        to = ((0, fields.DST[family].top),) if is_default else fields.network(line["to"])[1]
        route = Route(
            to,
            device[1] if device and not line["kind"] else None,
            fields.network(source[1])[1][0][0] if source else None,
            is_default,
        )
        found.append((ranges.size(to), int(metric[1]) if metric else 0, route))
    return [route for *_, route in sorted(found, key=lambda item: item[:2])]
