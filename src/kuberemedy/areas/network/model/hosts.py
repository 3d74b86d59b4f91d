"""One node's devices, addresses, routes and settings."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import NamedTuple

from kuberemedy.areas.network.model.facts import Facts, Namespace, Wiring
from kuberemedy.kube.objects import Object

Network = IPv4Network | IPv6Network

PLUGIN_DEVICE = re.compile(r"cali|flannel|tunl0|vxlan.*calico|wireguard\.cali|cilium|lxc|cni0")
_TUNNELS = ("vxlan", "geneve", "ipip", "wireguard")
_LINK = re.compile(r"(?m)^\d+:\s+([^\s:@]+)(.*)")
_KIND = re.compile(r"\\\s+(vxlan|geneve|ipip|wireguard|bridge|veth|dummy)\b([^\\]*)")
_ADDRESS = re.compile(r"(?m)^\d+:\s+(\S+)\s+inet6? ([\da-f.:]+)(/\d+)? .*scope global")
_ROUTE = re.compile(r"(?m)^(default|[\da-f.:/]+) (?:.*?via (?:inet6 )?(\S+) )?.*?dev (\S+)")
_DISCARDING = re.compile(r"(?m)^((?:blackhole|unreachable|prohibit) (\S+))")


class Link(NamedTuple):
    kind: str = ""
    # All that `ip -d link` shows of it, and the part that is about its kind.
    text: str = ""
    details: str = ""

    @property
    def is_tunnel(self) -> bool:
        return self.kind in _TUNNELS

    @property
    def mtu(self) -> int:
        return int(found[1]) if (found := re.search(r" mtu (\d+)", self.text)) else 0

    @property
    def mac(self) -> str:
        return "".join(re.findall(r"link/ether (\S+)", self.text))

    @property
    def is_down(self) -> bool:
        return bool(self.text) and not re.search(r"[<,]UP[,>]", self.text)

    def option(self, name: str) -> str:
        return "".join(re.findall(rf" {name} (\S+)", self.details)[:1])


class Address(NamedTuple):
    device: str
    text: str
    subnet: Network


@dataclass(frozen=True)
class Pod:
    host: str
    seen: Namespace
    # None if the API server does not list it.
    object: Object | None = field(default=None, compare=False)

    @property
    def address(self) -> str:
        return self.seen.address


@dataclass(eq=False)
class Host:
    name: str
    roles: set[str]
    facts: Facts
    wiring: Wiring
    is_joined: bool = False
    node: Object | None = None
    # The one that the cluster knows it by.
    address: str = ""
    pods: list[Pod] = field(default_factory=list)

    def __str__(self) -> str:
        return self.name if self.name == self.address else f"{self.name} ({self.address})"

    @cached_property
    def links(self) -> dict[str, Link]:
        found = {}
        for name, text in _LINK.findall(self.wiring.links):
            kind = _KIND.search(text)
            found[name] = Link(kind[1], text, kind[2]) if kind else Link("", text)
        return found

    def link(self, device: str) -> Link:
        return self.links.get(device, Link())

    @cached_property
    def addresses(self) -> list[Address]:
        """Without the Services' addresses, which IPVS puts on a device."""
        return [
            Address(device, text, subnet)
            for device, text, prefix in _ADDRESS.findall(self.wiring.addresses)
            if device != "kube-ipvs0"
            for subnet in networks(text + prefix)
        ]

    def holding(self, address: str) -> Address | None:
        return next((each for each in self.addresses if each.text == address), None)

    def has(self, address: str) -> bool:
        """In any scope."""
        return f" {address}/" in self.wiring.addresses

    @property
    def device(self) -> str:
        own = self.holding(self.address)
        return own.device if own else ""

    @cached_property
    def routes(self) -> list[tuple[str, str, str]]:
        """Each with its gateway and its device."""
        return _ROUTE.findall(f"{self.wiring.routes4}\n{self.wiring.routes6}")

    def discards(self, address: str) -> str:
        """The narrowest route that throws packets for the address away, if there is one."""
        found = _DISCARDING.findall(f"{self.wiring.routes4}\n{self.wiring.routes6}")
        own = [
            (n.prefixlen, line) for line, to in found for n in networks(to) if is_in(address, [n])
        ]
        return max(own, default=(0, ""))[1]

    def route_to(self, address: str) -> tuple[str, str]:
        """The gateway and the device, by the main table."""
        every = "::/0" if ":" in address else "0.0.0.0/0"
        found = [
            (each.prefixlen, via, device)
            for to, via, device in self.routes
            if to != "default" or family_of(via) == family_of(address)
            for each in networks(every if to == "default" else to)
            if is_in(address, [each])
        ]
        return max(found, key=lambda each: each[0], default=(0, "", ""))[1:]

    @cached_property
    def outer_addresses(self) -> list[Address]:
        """Those on devices that lead neither to pods nor into the plugin's tunnel."""
        inner = {pod.seen.device for pod in self.pods} | {"lo"}
        return [
            each
            for each in self.addresses
            if each.device == self.device
            or not (
                each.device in inner
                or PLUGIN_DEVICE.match(each.device)
                or self.link(each.device).kind in ("dummy", "vxlan", "geneve", "ipip")
            )
        ]

    def tunnel_behind(self, device: str) -> str:
        """The plugin's tunnel that packets for this device go through, if there is one."""
        if device == "cilium_host":
            return next((n for n in ("cilium_vxlan", "cilium_geneve") if n in self.links), "")
        return device if self.link(device).is_tunnel and device != self.device else ""

    def by_device(self, family: int, device: str, setting: str) -> int | None:
        values, name = self.facts.sysctls, sysctl(family, "{}", setting)
        return values.get(name.format(device), values.get(name.format("default")))

    def strictest(self, device: str, setting: str) -> int:
        """For the settings of which the higher applies: the device's own, or that of `all`."""
        return max(self.by_device(4, each, setting) or 0 for each in ("all", device))

    @property
    def name_servers(self) -> list[str]:
        """The first of the kubelet's clusterDNS, and of each pod that uses the cluster's DNS."""
        given = [pod.seen.name_servers for pod in self.pods if pod.seen.domain]
        return list(dict.fromkeys(own[0] for own in (*given, self.facts.cluster_dns) if own))

    def runs(self, *programs: str) -> bool:
        return any(name.startswith(programs) for name in self.wiring.processes)

    def flags(self, *names: str) -> list[str]:
        return [own[n] for own in self.wiring.processes.values() for n in names if n in own]

    @cached_property
    def service_families(self) -> set[int]:
        """Those in which kube-proxy has written rules for a Service, in any of its modes."""
        found = {each.family for each in self.wiring.dumps if "-j KUBE-SVC-" in each.text}
        tables = (each for each in self.wiring.nftables if re.search(r"service-\w{8}-", each))
        found.update(6 if "ip6" in each[:300] else 4 for each in tables)
        own = re.findall(r" kube-ipvs0 +inet(6?) .*scope global", self.wiring.addresses)
        return found | {6 if each else 4 for each in own}


def sysctl(family: int, device: str, setting: str) -> str:
    return f"net/ipv{family}/conf/{device}/{setting}"


def family_of(address: str) -> int:
    return 6 if ":" in address else 4


@lru_cache(1 << 16)
def networks(text: str) -> tuple[Network, ...]:
    """Those in a list with commas. Anything else in it is left out."""
    found = []
    for part in text.split(","):
        with suppress(ValueError):
            found.append(ip_network(part.strip(), strict=False))
    return tuple(found)


def is_in(address: str, some: Iterable[Network]) -> bool:
    with suppress(ValueError):
        parsed = ip_address(address)
        return any(parsed in each for each in some)
    return False
