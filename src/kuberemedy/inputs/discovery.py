"""The hosts of a cluster and their roles, from what hosts and Node objects say. It is pure."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from ipaddress import ip_address, ip_network
from typing import Literal

from kuberemedy.core.errors import InputError
from kuberemedy.core.findings import Report
from kuberemedy.core.wording import listed
from kuberemedy.inputs import inventory
from kuberemedy.kube.objects import Json, mapping, mappings, text

GROUPS = {"control-plane": "kube_control_plane", "etcd": "etcd", "worker": "kube_node"}
_ROLE_LABELS = {"control-plane": "control-plane", "master": "control-plane", "etcd": "etcd"}
# A node writes its own addresses, and they reach ssh's arguments and Ansible's templates.
_NAME = re.compile(r"[a-z0-9](?:[a-z0-9_.-]{0,251}[a-z0-9])?")
_NO_NODE = "it has no kubelet, API server or etcd of this cluster"


@dataclass(frozen=True, kw_only=True)
class Host:
    name: str
    # Where Ansible logs in.
    address: str
    roles: list[str] = field(default_factory=list)
    # Where it was found. It is empty if the user named it.
    source: str = ""
    # `listed`: the inventory gives its groups, so it was not asked.
    state: Literal["read", "listed", "unreadable", "not-accepted", "left-out"] = "not-accepted"
    reason: str = ""

    def __str__(self) -> str:
        details = [self.address] if self.address != self.name else []
        details += [*self.roles, *([f"from {self.source}"] if self.source else [])]
        return f"{self.name} ({', '.join(details)})" if details else self.name


@dataclass(frozen=True, kw_only=True)
class Inventory(Report):
    hosts: list[Host]

    @classmethod
    def of_groups(cls, groups: Json, addresses: Mapping[str, str]) -> "Inventory":
        nodes = inventory.cluster_hosts(groups)
        left_out = {"state": "left-out", "reason": "it is in no group of the cluster's nodes"}
        hosts = [
            Host(
                name=name,
                address=address,
                state="listed",
                roles=sorted(inventory.roles(nodes[name])),
            )
            if name in nodes
            else Host(name=name, address=address, **left_out)  # type: ignore[arg-type]
            for name, address in addresses.items()
        ]
        return cls(findings=[], hosts=hosts)


@dataclass(frozen=True)
class Member:
    name: str
    addresses: list[str]


@dataclass(frozen=True, kw_only=True)
class Seen:
    """What a host said of itself: see module_utils/inventory/facts.py."""

    error: str = ""
    names: list[str] = field(default_factory=list)
    addresses: list[str] = field(default_factory=list)
    is_joined: bool = False
    has_api_server: bool = False
    runs_etcd: bool = False
    has_etcd_data: bool = False
    ca_keys: list[str] = field(default_factory=list)
    # The hosts in its kubeconfigs, and in its API server's --etcd-servers.
    endpoints: list[str] = field(default_factory=list)
    etcd_servers: list[str] = field(default_factory=list)
    members: list[Member] = field(default_factory=list)
    # The Node objects, if its API server gave them.
    nodes: list[Json] | None = None

    @property
    def has_own_etcd(self) -> bool:
        """A member whose manifest is gone has only its data, but so has one that moved away."""
        own = {*self.names, *self.addresses}
        is_external = self.etcd_servers and own.isdisjoint(self.etcd_servers)
        is_external = is_external and all(map(_is_remote, self.etcd_servers))
        return self.runs_etcd or (self.has_etcd_data and not is_external)


@dataclass(frozen=True)
class Mention:
    """A host as a Node object or a file names it."""

    host: Host
    aliases: frozenset[str]
    is_node: bool = False


def of_nodes(nodes: Iterable[Json], address_type: str) -> Iterator[Mention]:
    for node in nodes:
        name, labels = text(node, "metadata", "name"), mapping(node, "metadata", "labels")
        if labels.get("kubernetes.io/os") == "windows" or labels.get("type") == "virtual-kubelet":
            continue
        given = mappings(node, "status", "addresses")
        given.sort(
            key=lambda each: (each.get("type") != address_type, each.get("type") != "InternalIP")
        )
        addresses = [*(text(each, "address") for each in given), name]
        roles = {r for key, r in _ROLE_LABELS.items() if f"node-role.kubernetes.io/{key}" in labels}
        for each in _mention(name, addresses, sorted(roles) or ["worker"], "its Node object"):
            yield replace(each, is_node=True)


def of_endpoint(address: str, source: str) -> Iterator[Mention]:
    """It may be a load balancer, so it has no role until it is read."""
    return _mention("", [address], [], source)


def of_files(hosts: Sequence[Host], seen: Mapping[str, Seen]) -> list[Mention]:
    """etcd's members. An etcd that no API server uses, such as a database's, names none."""
    has_control_plane = any(seen[host.name].has_api_server for host in hosts)
    has_nodes = any(seen[host.name].is_joined for host in hosts)
    found: list[Mention] = []
    pending = list(hosts)
    while due := [
        host
        for host in pending
        if (own := seen[host.name]).has_api_server
        or any(_is(host, own, each) for each in found)
        or (not has_control_plane and own.runs_etcd and (own.is_joined or not has_nodes))
    ]:
        pending = [host for host in pending if host not in due]
        found += (each for host in due for each in _members(host, seen[host.name]))
    return found


def _members(host: Host, seen: Seen) -> Iterator[Mention]:
    if seen.has_own_etcd:
        yield Mention(replace(host, roles=["etcd"]), frozenset([host.address]))
        roles = ["control-plane", "etcd"] if seen.has_api_server else ["etcd"]
        # kubeadm names each member after its node. Other installers do not.
        has_names = any(member.name in seen.names for member in seen.members)
        for each in seen.members:
            source = f"etcd's members on {host.name}"
            yield from _mention(each.name if has_names else "", each.addresses, roles, source)
    for address in seen.etcd_servers:
        yield from _mention("", [address], ["etcd"], f"--etcd-servers on {host.name}")


def _mention(name: str, addresses: list[str], roles: list[str], source: str) -> Iterator[Mention]:
    if usable := [_usual_form(each) for each in addresses if _is_remote(each)]:
        name = name if _is_remote(name) and name not in ("all", *GROUPS.values()) else usable[0]
        host = Host(name=name, address=usable[0], roles=roles, source=source)
        yield Mention(host, frozenset([name, *usable]))


def _is_remote(address: str) -> bool:
    """Whether it is the name or the address of another machine, and nothing else."""
    with suppress(ValueError):
        ip = ip_address(address)
        ip = getattr(ip, "ipv4_mapped", None) or ip
        is_special = ip.is_loopback or ip.is_unspecified or ip.is_link_local or ip.is_multicast
        return not is_special and "%" not in address
    # ssh would read a name such as 127.1 or 0x7f000001 as an address.
    is_number = re.fullmatch(r"(?:0x[0-9a-f]+|\d+|\.)+", address)
    return bool(_NAME.fullmatch(address)) and not (is_number or address.startswith("localhost"))


def _usual_form(address: str) -> str:
    with suppress(ValueError):
        return str(ip_address(address))
    return address.lower()


def _is(host: Host, seen: Seen | None, mention: Mention) -> bool:
    if seen and not seen.error:
        own = [host.address, *seen.names, *seen.addresses]
    else:
        own = [host.address, host.name]
        own += [name.partition(".")[0] for name in own if not name[0].isdigit()]
    return not mention.aliases.isdisjoint(map(_usual_form, own))


def new_hosts(
    hosts: Sequence[Host], seen: Mapping[str, Seen], mentions: Iterable[Mention]
) -> list[Host]:
    found: list[Mention] = []
    taken = {host.name for host in hosts}
    for each in mentions:
        if not any(_is(host, seen.get(host.name), each) for host in hosts) and all(
            each.aliases.isdisjoint(other.aliases) for other in found
        ):
            name = each.host.address if each.host.name in taken else each.host.name
            found.append(replace(each, host=replace(each.host, name=name)))
    return [each.host for each in found]


def in_one_cluster(hosts: Sequence[Host], seen: Mapping[str, Seen]) -> dict[str, str]:
    """By host, why it is left out. Raises InputError if the named hosts are of several clusters.

    A wrong CA or a wrong endpoint may be the fault, so a host must differ in both.
    """
    left_out: dict[str, str] = {}
    machines: dict[tuple[str, ...], str] = {}
    clusters: list[tuple[set[str], list[Host]]] = []
    for host in hosts:
        own = seen[host.name]
        first = machines.setdefault((*own.names, *sorted(own.addresses)), host.name)
        if first != host.name:
            left_out[host.name] = f"it is the same machine as {first}"
        elif own.ca_keys and (own.is_joined or own.has_api_server):
            marks = {*own.ca_keys, *filter(_is_remote, own.endpoints)}
            same = [each for each in clusters if each[0] & marks]
            clusters = [each for each in clusters if each not in same]
            members = [*(member for each in same for member in each[1]), host]
            clusters.append((marks.union(*(each[0] for each in same)), members))
    named = [
        names for _, members in clusters if (names := [h.name for h in members if not h.source])
    ]
    if len(named) > 1:
        raise InputError(
            f"The hosts belong to {len(named)} clusters, with different CAs and API servers:"
            f" {'; '.join(listed(names, 3) for names in named)}. Name the hosts of one cluster."
        )
    ours = max(
        (m for _, m in clusters), key=lambda m: (any(not h.source for h in m), len(m)), default=[]
    )
    others = (host for _, members in clusters if members is not ours for host in members)
    return left_out | {host.name: "it has another cluster's CA and API server" for host in others}


def with_roles(host: Host, seen: Seen, mentions: Iterable[Mention]) -> Host:
    """A host that was read is what it says. Others' word counts only for one that was not."""
    about = [each for each in mentions if _is(host, seen, each)]
    told = {role for each in about for role in each.host.roles}
    if seen.error:
        return replace(host, roles=sorted(told), state="unreadable", reason=seen.error)
    is_node = seen.is_joined or any(each.is_node for each in about)
    roles = ["control-plane"] if seen.has_api_server else ["worker"] if is_node else []
    if any("etcd" in each.host.roles and not each.is_node for each in about):
        roles.append("etcd")
    if not roles:
        return replace(host, roles=[], state="left-out", reason=_NO_NODE)
    return replace(host, roles=sorted(roles), state="read", reason="")


def is_accepted(host: Host, patterns: Iterable[str]) -> bool:
    for pattern in patterns:
        if "/" in pattern:
            with suppress(ValueError):
                if ip_address(host.address) in ip_network(pattern, strict=False):
                    return True
        elif pattern == "all" or any(fnmatchcase(n, pattern) for n in (host.name, host.address)):
            return True
    return False


def check_patterns(patterns: Sequence[str]) -> None:
    if "none" in patterns and len(patterns) > 1:
        raise InputError("--accept-hosts takes `none` only alone.")
    for pattern in (each for each in patterns if "/" in each):
        try:
            ip_network(pattern, strict=False)
        except ValueError:
            raise InputError(f"--accept-hosts: {pattern} is not a network.") from None
