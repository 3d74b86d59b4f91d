"""firewalld as a node reports it. Ports are written `10250/tcp` or `2379-2380/tcp`."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.ranges import Ranges

State = Literal["absent", "stopped", "running", "failed", "silent"]


@dataclass(frozen=True)
class Allowances:
    """What zones and policies have in common. Rich rules are spelled as firewalld prints them."""

    ports: list[str] = field(default_factory=list)
    source_ports: list[str] = field(default_factory=list)
    protocols: list[str] = field(default_factory=list)
    services: list[str] = field(default_factory=list)
    rich_rules: list[str] = field(default_factory=list)
    masquerade: bool = False

    @property
    def opens_ports(self) -> bool:
        """Rich rules aside."""
        return bool(self.ports or self.source_ports or self.protocols or self.services)


@dataclass(frozen=True)
class Zone(Allowances):
    # default, ACCEPT, REJECT or DROP.
    target: str = "default"
    interfaces: list[str] = field(default_factory=list)
    # Addresses, networks, MAC addresses and `ipset:NAME`.
    sources: list[str] = field(default_factory=list)
    forward: bool = False
    ingress_priority: int = 0


@dataclass(frozen=True)
class ListedZone(Zone):
    """As firewall-cmd prints it. A node does not report ICMP blocks."""

    blocks_icmp: bool = False


@dataclass(frozen=True)
class Policy(Allowances):
    target: str = "CONTINUE"
    priority: int = -1
    ingress_zones: list[str] = field(default_factory=list)
    egress_zones: list[str] = field(default_factory=list)
    # From firewalld 2.4. None in a snapshot from a release that did not read it.
    disable: bool | None = None

    @property
    def may_accept(self) -> bool:
        return self.opens_ports or self.target == "ACCEPT" or " accept" in " ".join(self.rich_rules)


@dataclass(frozen=True)
class DirectItem:
    """A chain, a rule or a passthrough. Each kind sets only some of the fields."""

    ipv: str = "ipv4"
    table: str = "filter"
    chain: str = ""
    priority: int = 0
    args: list[str] = field(default_factory=list)
    # Why it would fail the next reload, and any other warning. For permanent items only.
    invalid: str = ""
    caution: str = ""

    @property
    def hook(self) -> str:
        return self.chain.removesuffix("_direct")


@dataclass(frozen=True)
class Direct:
    chains: list[DirectItem] = field(default_factory=list)
    rules: list[DirectItem] = field(default_factory=list)
    passthroughs: list[DirectItem] = field(default_factory=list)


@dataclass(frozen=True)
class Service:
    """With the services that it includes."""

    ports: list[str] = field(default_factory=list)
    protocols: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class IpSet:
    type: str = "hash:ip"
    family: str = "inet"
    entries: list[str] = field(default_factory=list)


def _names(pattern: str, interface: str) -> bool:
    if pattern.endswith(("+", "*")):
        return interface.startswith(pattern[:-1])
    return pattern == interface


@dataclass(frozen=True)
class Configuration:
    """The runtime or the permanent one. It has only the services and ipsets that are in use."""

    backend: str = ""
    default_zone: str = ""
    zones: dict[str, Zone] = field(default_factory=dict)
    policies: dict[str, Policy] = field(default_factory=dict)
    direct: Direct = field(default_factory=Direct)
    services: dict[str, Service] = field(default_factory=dict)
    ipsets: dict[str, IpSet] = field(default_factory=dict)
    # The version of the firewalld that will load it, where that matters.
    version: str = ""

    def zone_of(self, family: int, source: Ranges, interface: str) -> str:
        """The zone that a packet enters. A source that is a MAC address is taken not to match."""
        # firewalld goes by priority, then sources before interfaces, then by the zone's name.
        claims = []
        for name, zone in self.zones.items():
            if any(ranges.intersect(self.addresses(each, family), source) for each in zone.sources):
                claims.append((zone.ingress_priority, 0, name))
            if interface and any(_names(each, interface) for each in zone.interfaces):
                claims.append((zone.ingress_priority, 1, name))
        return min(claims)[2] if claims else self.default_zone

    def addresses(self, source: str, family: int) -> Ranges:
        """The addresses of a zone's source. A MAC address has none."""
        entries, found = [source], []
        if source.startswith("ipset:"):
            entries = self.ipsets.get(source.removeprefix("ipset:"), IpSet()).entries
        for entry in entries:
            with suppress(ValueError):
                found.append(fields.networks([entry], family))
        return ranges.union(found)


@dataclass(frozen=True)
class Firewalld:
    state: State = "absent"
    detail: str = ""
    enabled: bool = False
    panic: bool = False
    version: str = ""
    # None unless the daemon answers.
    runtime: Configuration | None = None
    permanent: Configuration = field(default_factory=Configuration)
    # What could not be read or tried.
    problems: list[str] = field(default_factory=list)
