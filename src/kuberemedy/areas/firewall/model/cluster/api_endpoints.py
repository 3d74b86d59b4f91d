"""The addresses at which nodes reach the API server, other than a server's own.

Each is a load balancer outside the cluster, or an address and port on some nodes: a virtual IP
that moves between them, or a proxy.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.cluster.nodes import K3S, Node
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.settings import Settings
from kuberemedy.core import storage
from kuberemedy.core.probes import NodeProbe
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.core.traffic import ApiEndpoint
from kuberemedy.inputs import inventory

_HANDSHAKE, _CLIENTS = "firewall.probes.handshake", "firewall.probes.clients"
_USERS_TRIED = 3


@dataclass(frozen=True, eq=False)
class Front:
    """One address and port that stand in front of the API servers."""

    family: int
    address: int
    port: int
    # The nodes whose kubeconfigs name it. Workers come first.
    users: list[Node] = field(default_factory=list)
    # The nodes that have the address, or may take it over. None for a load balancer outside.
    holders: list[Node] = field(default_factory=list)

    @property
    def host(self) -> str:
        return fields.address_text(self.address, self.family)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}" if self.family == 4 else f"[{self.host}]:{self.port}"

    @property
    def _results(self) -> dict[Node, dict[str, str]]:
        key = _handshake("", self.host, self.port).key
        return {n: n.probes[key] for n in self.users if "state" in n.probes.get(key, {})}

    @property
    def works(self) -> bool:
        """Whether an API server answered through it."""
        return any(result["state"] == "passed" for result in self._results.values())

    @property
    def failures(self) -> dict[Node, str]:
        """Why it failed for each node. Some load balancers never serve their own backends."""
        failed = {
            n: each["detail"] for n, each in self._results.items() if each["state"] != "passed"
        }
        return {
            n: why for n, why in failed.items() if not (self.works and "control-plane" in n.roles)
        }

    def is_seen_on(self, servers: Sequence[Node]) -> bool:
        """Whether an API server has a connection from this very address."""
        return any(self.host in r.get("clients", ()) for n in servers for r in n.probes.values())


def api_port(processes: Mapping[str, Mapping[str, str]], settings: Settings) -> int:
    flags = [("kube-apiserver", "secure-port"), *((name, "https-listen-port") for name in K3S)]
    values = (processes.get(program, {}).get(flag) for program, flag in flags)
    return settings.api_port or fields.port(next(filter(None, values), "6443"))


def fronts(nodes: Sequence[Node], family: int) -> list[Front]:
    found: dict[tuple[int, int], Front] = {}
    for node in sorted(nodes, key=lambda each: "control-plane" in each.roles):
        for endpoint in node.facts.api_endpoints:
            for version, address in _addresses(endpoint):
                key = address, endpoint.port
                if version == family and key not in found:
                    found[key] = Front(family, *key, holders=_holders(nodes, address, family))
                if version == family and node not in found[key].users[-1:]:
                    found[key].users.append(node)
    return list(found.values())


def sources(balancers: Sequence[Front], servers: Sequence[Node]) -> Ranges:
    """The addresses that the load balancers most likely send from.

    One that works, and is not seen to use its own address, uses another: so nothing is required.
    """
    likely = (each for each in balancers if not each.works or each.is_seen_on(servers))
    return ranges.of(*(each.address for each in likely))


def probes(snapshot: Snapshot) -> Iterator[NodeProbe]:
    """Tries each load balancer outside the cluster, and looks for its connections."""
    facts = {name: node.facts.get("firewall", {}) for name, node in snapshot.nodes.items()}
    servers = [h for h in facts if "control-plane" in inventory.roles(snapshot.nodes[h].groups)]
    users: dict[tuple[str, int], list[str]] = {}
    for host in sorted(facts, key=lambda each: each in servers):
        reported = facts[host].get("api_endpoints", [])
        for endpoint in storage.typed(reported, list[ApiEndpoint], f"What {host} reported"):
            for family, value in _addresses(endpoint):
                users.setdefault((fields.address_text(value, family), endpoint.port), []).append(
                    host
                )
    held = "".join(each.get("addresses", "") for each in facts.values())
    outside = {key: hosts for key, hosts in users.items() if f" {key[0]}/" not in held}
    for (address, port), hosts in outside.items():
        yield from (_handshake(host, address, port) for host in hosts[:_USERS_TRIED])
    for host in servers if outside else ():
        port = api_port(facts[host].get("processes", {}), Settings.read(snapshot.variables))
        yield NodeProbe(host, _CLIENTS, {"port": port, "among": sorted({a for a, _ in outside})})


def _handshake(host: str, address: str, port: int) -> NodeProbe:
    return NodeProbe(host, _HANDSHAKE, {"address": address, "port": port})


def _addresses(endpoint: ApiEndpoint) -> Iterator[tuple[int, int]]:
    """Without the loopback: a proxy on the node itself sends from the node's address."""
    for text in endpoint.addresses:
        with suppress(ValueError):
            family, ((value, _),) = fields.network(text)
            if ranges.contains(fields.ORDINARY_ADDRESSES[family], value):
                yield family, value


def _holders(nodes: Sequence[Node], address: int, family: int) -> list[Node]:
    if own := [node for node in nodes if node.address.get(family) == address]:
        return own
    now = [node for node in nodes if node.routing.holds(address, family)]
    # kube-vip gives its address to no node while no API server works.
    programs = {"kube-vip", "keepalived"} if now else {"kube-vip"}
    peers = (n for n in nodes if "control-plane" in n.roles and programs & n.facts.processes.keys())
    moves = not now or any(programs & node.facts.processes.keys() for node in now)
    return list(dict.fromkeys([*now, *(peers if moves else ())]))
