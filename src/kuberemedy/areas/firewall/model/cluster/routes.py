"""A node's addresses and routes, from the output of `ip -o`."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import NamedTuple

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.core.traffic import OTHER_ENGINE

_ADDRESS = re.compile(
    r"^\d+:\s+(?P<device>\S+)\s+inet6?\s+(?P<address>[\da-f.:]+)(?:\s+peer\s+[\da-f.:]+)?"
    r"(?P<prefix>/\d+)?(?P<rest>.*)",
    re.MULTILINE,
)
_ROUTE = re.compile(
    r"(?:(?P<kind>blackhole|unreachable|prohibit)\s+)?(?P<to>default|[\da-f.:]+(?:/\d+)?)\s"
    r"(?P<rest>.*)"
)
_DETAILS = tuple(re.compile(rf"\b{word} (\S+)") for word in ("dev", "src", "metric"))
_GATEWAY = re.compile(r"\bvia (?:inet6? )?([\da-f.:]+)")
# Parsing is cached, because in a mesh each node has the same route to every other node's pods.
_CACHE_SIZE = 1 << 16
_network = lru_cache(_CACHE_SIZE)(fields.network)
_KIND = re.compile(
    r"\\\s+(vxlan|geneve|ipip|wireguard|gre|gretap|ip6tnl|sit|tun|openvswitch)\b([^\\]*)"
)
_LINK = re.compile(r"^\d+:\s+([^\s:@]+)\S*\s(.*)", re.MULTILINE)
# kube-proxy's IPVS mode puts every Service's address on this device.
IPVS_DEVICE = "kube-ipvs0"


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
    gateway: int | None = None


class Tunnel(NamedTuple):
    """What `ip -d link` shows of a tunnel device."""

    kind: str
    port: int | None
    # The address that it sends from and is reached at, if it is bound to one.
    local: str
    # A program steers packets into it, so it needs no route.
    is_external: bool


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

    @cached_property
    def tunnels(self) -> dict[str, Tunnel]:
        found = {}
        for device, details in self.links.items():
            if kind := _KIND.search(details):
                port = re.search(r"\bdstport ([1-9]\d*)", kind[2])
                local = re.search(r"\blocal ([\da-f]*[.:]\S+)", kind[2])
                is_external = "external" in kind[2].split()
                found[device] = Tunnel(
                    kind[1], int(port[1]) if port else None, local[1] if local else "", is_external
                )
        return found

    @property
    def has_bridge_for_cluster(self) -> bool:
        """Whether a node's or a pod's packets can cross a bridge."""
        bridges = (name for name, text in self.links.items() if re.search(r"\\\s+bridge ", text))
        return not self.links or not all(map(OTHER_ENGINE.match, bridges))

    def holds(self, value: int, family: int) -> bool:
        """Whether the address is the node's own, and not a Service's."""
        return self.device_of(value, family) not in (None, IPVS_DEVICE)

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
        """If there is only one way, its `to` is the same object as `addresses`."""
        routes = [route for route in self.routes[family] if overlap(addresses, *route.to[0])]
        ways = {(r.device, r.source or self.address_on(r.device, family)) for r in routes}
        if len(ways) == 1 and _holds(routes[-1].to[0], addresses):
            return [Way(addresses, *ways.pop())]
        shares: dict[tuple[str | None, int | None], list[Ranges]] = {}
        for route in routes:
            if share := ranges.intersect(route.to, addresses):
                source = route.source or self.address_on(route.device, family)
                shares.setdefault((route.device, source), []).append(share)
                addresses = ranges.subtract(addresses, route.to)
        if addresses:
            shares.setdefault((None, None), []).append(addresses)
        return [Way(ranges.union(parts), *key) for key, parts in shares.items()]

    def arrival_device(self, value: int, family: int) -> str | None:
        """Routers deliver packets for an address on its own subnet, whatever the way back is."""
        own = (a for a in self.addresses if (a.value, a.family) == (value, family))
        return next((a.device for a in own if ranges.size(a.subnet) > 1 and a.device != "lo"), None)

    def route_to(self, value: int, family: int) -> Route | None:
        return next((r for r in self.routes[family] if ranges.contains(r.to, value)), None)


def overlap(addresses: Ranges, low: int, high: int) -> bool:
    index = bisect_right(addresses, (high + 1,))
    return index > 0 and addresses[index - 1][1] >= low


def _holds(span: tuple[int, int], addresses: Ranges) -> bool:
    return span[0] <= addresses[0][0] and addresses[-1][1] <= span[1]


def _addresses(text: str) -> Iterator[Address]:
    for found in _ADDRESS.finditer(text):
        family, ((value, _),) = _network(found["address"])
        subnet = _network(found["address"] + (found["prefix"] or ""))[1]
        yield Address(family, value, found["device"], subnet, "scope global" in found["rest"])


def _routes(text: str, family: int) -> list[Route]:
    found = filter(None, (_route(line, family) for line in text.split("\n")))
    return [route for _, route in sorted(found, key=itemgetter(0))]


@lru_cache(_CACHE_SIZE)
def _route(text: str, family: int) -> tuple[tuple[int, int], Route] | None:
    """The route's sort key, and the route."""
    line = _ROUTE.match(text + " ")
    if line is None:
        return None
    device, source, metric = (detail.search(line["rest"]) for detail in _DETAILS)
    gateway = _GATEWAY.search(line["rest"])
    is_default = line["to"] == "default"
    to = ((0, fields.DST[family].top),) if is_default else _network(line["to"])[1]
    route = Route(
        to,
        device[1] if device and not line["kind"] else None,
        fields.address(source[1]) if source else None,
        is_default,
        fields.address(gateway[1]) if gateway else None,
    )
    return (ranges.size(to), int(metric[1]) if metric else 0), route
