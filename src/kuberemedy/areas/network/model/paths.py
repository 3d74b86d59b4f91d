"""Chooses the paths to try. Their number grows with the nodes, and not with the pairs of nodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice, permutations
from typing import Literal

from kuberemedy.areas.network.model import policies
from kuberemedy.areas.network.model.cluster import Cluster
from kuberemedy.areas.network.model.hosts import (
    PLUGIN_DEVICE,
    Host,
    Pod,
    family_of,
    is_in,
    networks,
)
from kuberemedy.core import grouping
from kuberemedy.kube import services
from kuberemedy.kube.nodes import internal_addresses
from kuberemedy.kube.objects import mappings, number, text
from kuberemedy.kube.workloads import protocol_of

Name = Literal[
    "kubelet", "api-server", "etcd-peer", "overlay", "own-pod", "gateway", "pod-to-pod",
    "same-node", "service", "service-backend", "dns", "dns-backend", "dns-tcp-backend",
    "dns-cache", "upstream",
]  # fmt: skip

# So that one pod which ends meanwhile is no outage.
_PODS_A_NODE = 2
_BACKENDS = 3
_SUBNET_PAIRS_A_NODE = 3
_ANY_SIZE = 65535
# Of this many queries to a Service, one nearly always goes to each of two or three pods.
_QUERIES = 16


@dataclass(frozen=True, kw_only=True)
class Path:
    name: Name
    # `closed`: a port on which nothing listens, so that the other end's kernel answers.
    kind: Literal["listener", "closed", "arp", "dns", "upstream"]
    sender: str
    # The address of the pod that sends. If it is empty, the node does.
    pod: str = ""
    receiver: str = ""
    destination: str
    port: int
    # The largest packet to try as well.
    size: int = 0
    # It is tried only if the node's route uses this device.
    only_by: str = ""
    # The name to look up. For `upstream`, the name of the DNS pod.
    query: str = ""
    queries: int = 0


def chosen(cluster: Cluster) -> list[Path]:
    if not cluster.settings.probe_network:
        return []
    hosts = [host for host in cluster.hosts.values() if host.address]
    members = [host for host in hosts if host.pods or (host.node and host.is_joined)]
    found = list(_of_the_control_plane(cluster, hosts))
    for family in (4, 6):
        pods = {host: _best_pods(cluster, host, family) for host in members}
        found += _of_the_overlay(cluster, members, family)
        found += _between_pods(members, pods)
        for host in members:
            found += _to_gateway(host, pods[host]) if family == 4 else ()
            found += _to_services(cluster, host, pods[host], family)
            found += _to_caches(cluster, host, pods[host], family)
    skipped = cluster.settings.skip_flows
    skipped = [*skipped, "same-node"] if "pod-to-pod" in skipped else skipped
    return [path for path in dict.fromkeys(found) if path.name not in skipped]


def pairs(hosts: Sequence[Host]) -> list[tuple[Host, Host]]:
    """Each node and its two neighbours in a ring, and two pairs for each two subnets. Both ways."""
    groups = grouping.by(hosts, subnet_of)
    ring = [host for group in groups for host in group]
    found = list(zip(ring, [*ring[1:], *ring[:1]], strict=True))
    found += ((group[0], group[-1]) for group in groups)
    across = islice(combinations(groups, 2), _SUBNET_PAIRS_A_NODE * len(hosts))
    for turn, (some, others) in enumerate(across):
        found += ((some[n % len(some)], others[n % len(others)]) for n in (turn, turn + 1))
    return list(dict.fromkeys(p for a, b in found if a is not b for p in ((a, b), (b, a))))


def subnet_of(host: Host) -> str:
    """Some clouds give a node an address with no subnet around it."""
    own, usual = host.holding(host.address), 24 if family_of(host.address) == 4 else 64
    is_bare = own is None or own.subnet.num_addresses <= 4
    return str(networks(f"{host.address}/{usual}")[0] if own is None or is_bare else own.subnet)


def has_all_subnet_pairs(hosts: Sequence[Host]) -> bool:
    subnets = len(set(map(subnet_of, hosts)))
    return subnets * (subnets - 1) <= 2 * _SUBNET_PAIRS_A_NODE * len(hosts)


def is_usable(pod: Pod) -> bool:
    """A sandbox such as Kata or gVisor has a network stack of its own."""
    body = pod.object.body if pod.object else {}
    is_apart = text(body, "spec", "runtimeClassName") or text(body, "metadata", "deletionTimestamp")
    return bool(pod.seen.closed_port) and not (pod.seen.is_redirected or is_apart)


def ignores_bridge(host: Host, family: int) -> bool:
    """Whether its pods are on a bridge whose packets do not pass the rules for Services."""
    tables = "iptables" if family == 4 else "ip6tables"
    bridges = {host.link(pod.seen.device) for pod in host.pods if family_of(pod.address) == family}
    return not host.facts.sysctls.get(f"net/bridge/bridge-nf-call-{tables}") and any(
        link.kind == "bridge" and link.option(f"nf_call_{tables}") != "1" for link in bridges
    )


def _of_the_control_plane(cluster: Cluster, hosts: Sequence[Host]) -> Iterator[Path]:
    servers = [host for host in hosts if "control-plane" in host.roles]
    members = [host for host in hosts if "etcd" in host.facts.listeners]
    for host in hosts:
        yield from (p for each in servers for p in _to_program("kubelet", each, host, "kubelet"))
        for other in members if host in members else ():
            yield from _to_program("etcd-peer", host, other, "etcd")
        # The health area leaves this out where the kubelet uses a proxy.
        used = cluster.health[host.name].kubelets_server if host.name in cluster.health else None
        for endpoint in host.wiring.api_endpoints:
            if not used or f"//{endpoint.host}" not in used.address.replace("[", ""):
                continue
            for address in endpoint.addresses[:_BACKENDS]:
                holder = cluster.holders.get(address)
                if not address.startswith(("127.", "::1")) and holder is not host:
                    path = _to_listener("api-server", host, holder, address, endpoint.port)
                    yield replace(path, size=_ANY_SIZE)
                elif holder is not host and "control-plane" not in host.roles:
                    # A proxy on the node itself passes the connections on to every API server.
                    for server in servers:
                        yield from _to_program("api-server", host, server, "kube-apiserver")


def _to_program(name: Name, sender: Host, receiver: Host, program: str) -> Iterator[Path]:
    if sender is not receiver and (listener := receiver.facts.listeners.get(program)):
        registered = internal_addresses(receiver.node) if program == "kubelet" else []
        address = next(iter(registered), listener.address or receiver.address)
        if listener.address in ("", address) and not sender.holding(address):
            path = _to_listener(name, sender, receiver, address, listener.port)
            yield replace(path, size=_ANY_SIZE)


def _to_listener(name: Name, sender: Host, to: Host | None, address: str, port: int) -> Path:
    path = Path(name=name, kind="listener", sender=sender.name, destination=address, port=port)
    return replace(path, receiver=to.name) if to else path


def _of_the_overlay(cluster: Cluster, members: Sequence[Host], family: int) -> Iterator[Path]:
    """To the address of the other node's tunnel device. No NetworkPolicy applies to that."""
    ends = {}
    for host in members:
        for each in host.addresses:
            if each.subnet.version == family and host.tunnel_behind(each.device) == each.device:
                near = networks(f"{each.text}/{24 if family == 4 else 64}")
                is_among_pods = any(is_in(pod.address, near) for pod in host.pods)
                is_known = PLUGIN_DEVICE.match(each.device) or is_in(each.text, cluster.pod_ranges)
                if is_known or is_among_pods:
                    ends[host] = each
    for sender, receiver in pairs(list(ends)):
        yield Path(
            name="overlay",
            kind="closed",
            sender=sender.name,
            receiver=receiver.name,
            destination=ends[receiver].text,
            port=receiver.facts.closed_port,
            size=receiver.link(ends[receiver].device).mtu,
            only_by=ends[sender].device,
        )


def _best_pods(cluster: Cluster, host: Host, family: int) -> list[Pod]:
    """One whose route or device looks wrong, then those that are open and will stay."""
    dns = {each.address for each in cluster.dns_service.endpoints} if cluster.dns_service else ()

    def rank(pod: Pod) -> tuple[bool, bool, bool, bool, bool, str]:
        metadata = pod.object.body.get("metadata") if pod.object else {}
        return (
            pod.seen.device not in ("", host.device),
            host.by_device(family, pod.seen.device, "forwarding") != 0,
            policies.is_isolated(cluster, pod),
            any(text(each, "kind") == "Job" for each in mappings(metadata, "ownerReferences")),
            pod.address in dns,
            text(metadata, "creationTimestamp"),
        )

    own = (pod for pod in host.pods if family_of(pod.address) == family and is_usable(pod))
    return sorted(own, key=rank)[:_PODS_A_NODE]


def _to_pod(pod: Pod, sender: Host, source: Pod | None) -> Path:
    return Path(
        name="own-pod" if sender.name == pod.host else "pod-to-pod",
        kind="closed",
        sender=sender.name,
        pod=source.address if source else "",
        receiver=pod.host,
        destination=pod.address,
        port=pod.seen.closed_port,
        size=0 if sender.name == pod.host else min((source or pod).seen.mtu, pod.seen.mtu),
    )


def _between_pods(members: Sequence[Host], pods: dict[Host, list[Pod]]) -> Iterator[Path]:
    with_pods = [host for host in members if pods[host]]
    yield from (_to_pod(pod, host, None) for host in with_pods for pod in pods[host])
    for host in with_pods:
        for source, pod in permutations(pods[host], 2):
            yield replace(_to_pod(pod, host, source), name="same-node")
    for sender, receiver in pairs(with_pods):
        own, others = pods[sender], pods[receiver]
        yield from (_to_pod(others[end], sender, own[end]) for end in (0, -1))
    # A node without pods must reach them too, as the API server does a webhook.
    for turn, host in enumerate(each for each in members if with_pods and not pods[each]):
        for receiver in (with_pods[n % len(with_pods)] for n in (turn, turn + 1)):
            yield from (_to_pod(pod, host, None) for pod in pods[receiver])


def _to_gateway(host: Host, pods: Sequence[Pod]) -> Iterator[Path]:
    """The node's own probes tell a pod its gateway's address, which briefly hides this fault."""
    for pod in pods:
        if host.strictest(pod.seen.device, "arp_ignore") >= 2:
            to = _to_listener("gateway", host, host, pod.address, 0)
            yield replace(to, kind="arp", pod=pod.address)


def _to_services(cluster: Cluster, host: Host, pods: Sequence[Pod], family: int) -> Iterator[Path]:
    api, dns = cluster.api_service, cluster.dns_service
    if api and api.ready and family_of(api.address) == family:
        if host.discards(api.address) or not host.route_to(api.address)[1]:
            yield _to_listener("service", host, None, api.address, api.port)
        for pod in [each.address for each in pods] or [""]:
            yield replace(_to_listener("service", host, None, api.address, api.port), pod=pod)
            for each in api.ready[:_BACKENDS]:
                holder = cluster.holders.get(each.address)
                path = _to_listener("service-backend", host, holder, each.address, each.port or 0)
                yield replace(path, pod=pod)
    if not (dns and dns.ready and family_of(dns.address) == family):
        return
    base = Path(
        name="dns",
        kind="dns",
        sender=host.name,
        destination=dns.address,
        port=dns.port,
        query=cluster.query(host),
    )
    # A DNS pod's query may be sent back to itself, which not every bridge can do.
    clients = [p.address for p in pods if all(p.address != e.address for e in dns.endpoints)]
    queries = _QUERIES if ignores_bridge(host, family) else 0
    yield from (replace(base, pod=pod, queries=queries) for pod in clients)
    if not clients or host.facts.offloading:
        yield base
    has_tcp = ("TCP", dns.port) in {
        (protocol_of(port), number(port, "port")) for port in services.ports(dns.object)
    }
    for place, each in enumerate(dns.ready):
        holder = cluster.host_at(each.address)
        to = replace(base, name="dns-backend", destination=each.address, port=each.port or 0)
        to = replace(to, receiver=holder.name if holder else "")
        if place < _BACKENDS:
            yield from (replace(to, pod=pod) for pod in clients or [""])
        if place < _BACKENDS and has_tcp and clients:
            # An answer that is too large for UDP is asked for again over TCP.
            yield replace(to, name="dns-tcp-backend", kind="listener", pod=clients[0], query="")
        if holder is host:
            yield from (to, replace(to, name="upstream", kind="upstream", query=each.pod))
            if (server := cluster.pods.get(each.address)) and is_usable(server):
                yield _to_pod(server, host, None)


def _to_caches(cluster: Cluster, host: Host, pods: Sequence[Pod], family: int) -> Iterator[Path]:
    """Such as NodeLocal DNSCache, which listens at an address of the node."""
    for server in (each for each in host.name_servers if family_of(each) == family):
        for pod in ([each.address for each in pods] or [""]) if host.has(server) else ():
            to = _to_listener("dns-cache", host, host, server, 53)
            yield replace(to, kind="dns", pod=pod, query=cluster.query(host))
