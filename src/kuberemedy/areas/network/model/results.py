"""What the probes found, and which of their failures say something about the network."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from kuberemedy.areas.network.model import policies
from kuberemedy.areas.network.model.cluster import Cluster
from kuberemedy.areas.network.model.facts import Listener
from kuberemedy.areas.network.model.hosts import Host, networks
from kuberemedy.areas.network.model.paths import Path
from kuberemedy.core import storage
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.core.traffic import Connection

FUNCTION = "network.probes.run"
TITLES = {
    "kubelet": "control plane to kubelet",
    "api-server": "node to API server",
    "etcd-peer": "etcd's peers",
    "overlay": "the overlay",
    "own-pod": "node to its own pods",
    "gateway": "pod to its gateway",
    "pod-to-pod": "pod to pod",
    "same-node": "pod to pod on one node",
    "service": "the Service kubernetes",
    "service-backend": "pod to API server",
    "dns": "the DNS Service",
    "dns-backend": "pod to DNS pod",
    "dns-tcp-backend": "pod to DNS pod over TCP",
    "dns-cache": "pod to the node's DNS cache",
    "upstream": "DNS pod to its upstream servers",
}
BETWEEN_NODES = ("kubelet", "api-server", "etcd-peer")
_TCP, _UDP, _IPIP = 6, 17, 4
_WIREGUARD = {"cilium_wg0": 51871, "flannel-wg-v6": 51821, "wg-v6.cali": 51821}


@dataclass(frozen=True, kw_only=True)
class Result(Path):
    state: Literal["passed", "failed", "untried"]
    detail: str = ""
    source: str = ""
    # The node's route to the destination. With no device, there is none.
    device: str = ""
    gateway: str = ""
    # After a failure: the routing rule, if the route is not in the main table; the state and the
    # MAC of the next hop's neighbour entry; and where a VXLAN device sends frames for that MAC.
    rule: str = ""
    neighbour: str = ""
    mac: str = ""
    remote: str = ""
    # The error with which a name server answers, such as NXDOMAIN.
    reply: str = ""
    answers_ping: bool = False
    # A segment was answered whose checksum we had computed ourselves.
    answers_unaided: bool = False
    # The largest packet that passed, and a larger one that was lost in silence.
    largest: int = 0
    lost_size: int = 0
    # In percent. It is measured only if the first packet was lost.
    loss: int = 0
    upstreams: list[str] = field(default_factory=list, compare=False)
    log: list[str] = field(default_factory=list, compare=False)

    def __str__(self) -> str:
        start = f"pod {self.pod} on {self.sender}" if self.pod else self.sender
        if self.kind == "arp":
            return f"ARP from {start} to its gateway"
        end = f"{self.destination} on {self.receiver}" if self.receiver else self.destination
        return f"{self.service} from {start} to {end}"

    @property
    def has_silent_hop(self) -> bool:
        return self.neighbour in ("FAILED", "INCOMPLETE")

    @property
    def service(self) -> str:
        return f"{'udp' if self.kind in ('dns', 'upstream') else 'tcp'}/{self.port}"

    @property
    def connection(self) -> Connection:
        return Connection(
            title=TITLES[self.name],
            sender=self.sender,
            receiver=self.receiver,
            source=self.source or self.pod,
            destination=self.destination,
            protocol=_UDP if self.service.startswith("udp") else _TCP,
            port=self.port,
            is_from_pod=bool(self.pod),
            has_passed=self.state == "passed",
            is_accepted=self.state == "passed" and self.kind != "closed",
        )

    @property
    def onward(self) -> list[Connection]:
        """The DNS pod's own queries, which its log says got no answer."""
        start = replace(self.connection, sender=self.receiver, source=self.destination)
        return [
            replace(start, receiver="", destination=server, port=53, is_from_pod=True)
            for server in self.upstreams
            if self.receiver and networks(server) and (":" in server) == (":" in self.destination)
        ]


@dataclass(frozen=True, kw_only=True)
class Watch:
    """A kind of object that kube-proxy or CoreDNS has lately failed to list."""

    program: Literal["kube-proxy", "coredns"]
    pod: str
    error: str
    # In seconds, of each failed attempt. The oldest is first.
    ages: list[float]
    # The node tried the address in the error again, from that pod, and that failed too.
    cannot_connect: bool = False


@dataclass(frozen=True, kw_only=True)
class Answer:
    """One node's, with what it saw of itself at that time."""

    paths: list[Result] = field(default_factory=list)
    listeners: dict[str, Listener] = field(default_factory=dict)
    pods: list[str] = field(default_factory=list)
    has_proxy: bool = False
    is_proxy_stopped: bool = False
    watches: list[Watch] = field(default_factory=list)
    error: str = ""


def answers_in(snapshot: Snapshot) -> dict[str, Answer]:
    """Each result describes its path, so a snapshot does not depend on how paths are chosen."""
    return {
        host: storage.typed(answer, Answer, f"The probes of {host}")
        for host, node in snapshot.nodes.items()
        for key, answer in node.probes.items()
        if key.startswith(FUNCTION) and "network" in node.facts
    }


class Results:
    def __init__(self, cluster: Cluster, snapshot: Snapshot) -> None:
        self.cluster, self.answers = cluster, answers_in(snapshot)
        every = [each for answer in self.answers.values() for each in answer.paths]
        self.passed = [each for each in every if each.state == "passed"]
        # Each with the reason why it says nothing.
        self.excused = {r: r.detail for r in every if r.state == "untried" and r.detail}
        self.failed: list[Result] = []
        self.denied: list[Result] = []
        over_udp = {(r.pod, r.sender, r.destination) for r in self.passed if r.kind == "dns"}
        for each in (r for r in every if r.state == "failed"):
            is_tcp = each.name == "dns-tcp-backend"
            if is_tcp and (each.pod, each.sender, each.destination) not in over_udp:
                self.excused[each] = "the query over UDP fails too"
            elif reason := self._gone(each):
                self.excused[each] = reason
            elif reason := self._denial(each):
                self.excused[each] = reason
                self.denied.append(each)
            else:
                self.failed.append(each)

    def doubt(self, result: Result) -> str:
        """A fault that the facts show may explain such a failure. Nothing else may be blamed."""
        pods = self.cluster.pods
        return policies.doubt(self.cluster, pods.get(result.pod), pods.get(result.destination))

    def ends(self, result: Result) -> tuple[Host, Host | None]:
        return self.cluster.hosts[result.sender], self.cluster.hosts.get(result.receiver)

    def outer(self, result: Result) -> Connection | None:
        """The tunnel's own packets, if the path goes through a tunnel."""
        sender, receiver = self.ends(result)
        device = sender.tunnel_behind(result.device)
        if not (device and receiver):
            return None
        link = sender.link(device)
        source, destination = (tunnel_address(each, device) for each in (sender, receiver))
        usual = _WIREGUARD.get(device, 51820) if link.kind == "wireguard" else 0
        return Connection(
            title=f"the overlay's own packets ({link.kind})",
            sender=sender.name,
            receiver=receiver.name,
            source=source,
            destination=destination,
            protocol=_IPIP if link.kind == "ipip" else _UDP,
            port=int(link.option("dstport") or usual),
            has_passed=result.state == "passed" or result.answers_ping,
        )

    def connections(self) -> Iterator[Connection]:
        for each in (r for r in (*self.passed, *self.failed) if r.kind not in ("arp", "upstream")):
            yield from filter(None, (each.connection, self.outer(each)))
        yield from (query for each in self.failed for query in each.onward)

    def _gone(self, result: Result) -> str:
        pods, theirs = self.cluster.pods, self.answers.get(result.receiver)
        is_to_pod = (
            result.name in ("own-pod", "pod-to-pod", "same-node") or result.destination in pods
        )
        if (result.pod and result.pod not in pods) or (
            is_to_pod and result.destination not in pods
        ):
            return "a pod ended meanwhile"
        if is_to_pod and not (theirs and result.destination in theirs.pods):
            return "a pod ended meanwhile" if theirs and not theirs.error else "a node is silent"
        health = self.cluster.health.get(result.sender)
        used = health.kubelets_server if health and result.name == "api-server" else None
        if used and not used.problem and not re.search(r"//(127\.|localhost|\[::1)", used.address):
            return "the kubelet's own request was answered"
        if result.kind == "listener" and result.detail == "refused" and result.name != "service":
            receiver = self.ends(result)[1]
            seen = [receiver.facts.listeners, theirs.listeners] if receiver and theirs else [{}]
            if not all(result.port in (each.port for each in own.values()) for own in seen):
                return "nothing listens there"
        return ""

    def _denial(self, result: Result) -> str:
        cluster, dns = self.cluster, self.cluster.dns_service
        if result.kind == "arp":
            return ""
        if result.name in BETWEEN_NODES or (result.sender == result.receiver and not result.pod):
            # No policy keeps a node from its own pods.
            own = cluster.pods.get(result.destination)
            return "a pod has firewall rules of its own" if own and own.seen.has_rules else ""
        targets = [(result.destination, result.port)]
        if result.name == "dns" and dns:
            targets = [(each.address, each.port or 0) for each in dns.ready]
        source, protocol = cluster.pods.get(result.pod), result.service[:3].upper()
        reasons = (
            policies.denial(cluster, source, cluster.pods.get(address), protocol, port)
            for address, port in targets
        )
        return next(filter(None, reasons), "")


def at_one_end(paths: Sequence[Result]) -> set[str]:
    """The nodes at which each of the paths begins or ends."""
    return set.intersection(*({each.sender, each.receiver} for each in paths)) - {""}


def tunnel_address(host: Host, device: str) -> str:
    """The address that the tunnel's packets come from and go to."""
    link = host.link(device)
    on_device = (each.text for each in host.addresses if each.device == link.option("dev"))
    is_free = link.option("local") in ("", "any")
    own = host.address if link.option("dev") in ("", host.device) else next(on_device, host.address)
    return own if is_free else link.option("local")
