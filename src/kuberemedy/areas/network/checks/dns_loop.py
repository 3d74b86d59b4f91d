"""CoreDNS whose queries come back to it, and the resolver file that would end that."""

from collections.abc import Iterator, Sequence

from kuberemedy.areas.network.checks.fault import Fault
from kuberemedy.areas.network.model.cluster import Cluster
from kuberemedy.areas.network.model.hosts import Host
from kuberemedy.core import grouping
from kuberemedy.core.wording import count, listed
from kuberemedy.kube import kinds, resolvers

LOOP = "network.dns-loop"


def check(cluster: Cluster) -> Iterator[Fault]:
    for host, pods in grouping.index(looping(cluster)).items():
        yield _fault(cluster, host, pods)


def looping(cluster: Cluster) -> list[tuple[Host, str]]:
    """The DNS pods whose last start ended in a loop."""
    return [
        (host, pod)
        for host in cluster.hosts.values()
        for pod, line in host.facts.dns_logs.items()
        if "plugin/loop" in line and cluster.objects.get(kinds.POD, "kube-system", pod)
    ]


def better_resolver(cluster: Cluster, host: Host) -> str:
    """The kubelet's own file, or else another, whose servers do not lead back to CoreDNS."""
    resolver = host.facts.resolver
    for path in (resolver.path, *resolver.servers) if resolver else ():
        servers = resolver.servers.get(path) if resolver else None
        if servers and not _leads_back(cluster, host, servers):
            return path
    return ""


def is_in_corefile(cluster: Cluster, host: Host) -> bool:
    """Whether the pods loop although their own resolv.conf is right."""
    names = [pod for each, pod in looping(cluster) if each is host]
    given = [p.seen.name_servers for p in host.pods if p.object and p.object.name in names]
    resolver = host.facts.resolver
    # A server outside may pass the queries back, so another file can still help.
    is_current = resolver and all(
        own == resolver.servers.get(resolver.path, [])[:3] for own in given
    )
    return bool(is_current and given) and all(
        s and not _leads_back(cluster, host, s) for s in given
    )


def _leads_back(cluster: Cluster, host: Host, servers: Sequence[str]) -> bool:
    own = {*host.facts.cluster_dns, cluster.dns_service.address if cluster.dns_service else ""}
    return any(resolvers.is_loopback(each) or each in own for each in servers)


def _fault(cluster: Cluster, host: Host, pods: list[str]) -> Fault:
    resolver, better = host.facts.resolver, better_resolver(cluster, host)
    evidence = [f"{pod}: {host.facts.dns_logs[pod]}" for pod in pods[:2]]
    remedy = (
        "Delete the pod, so that it gets the kubelet's present resolvConf. If it still loops,"
        " `forward` in the ConfigMap kube-system/coredns leads back to CoreDNS."
    )
    if is_in_corefile(cluster, host):
        evidence.append("the pod's own resolv.conf lists no address that leads back to it")
        remedy = (
            "Correct `forward` in the ConfigMap kube-system/coredns, and restart CoreDNS. If that"
            " is right, an upstream server passes the queries back to the cluster."
        )
    elif resolver and better != resolver.path:
        servers = listed(resolver.servers.get(resolver.path, ())) or "no name server"
        evidence.append(f"the kubelet's resolvConf is {resolver.path!r}, which lists {servers}")
        remedy = (
            f"Set the kubelet's resolvConf to {better or 'a file that lists real name servers'},"
            " restart the kubelet, and delete the pod. Removing `loop` would only hide the fault."
        )
    summary = (
        f"CoreDNS forwards queries to itself and exits, so {count(len(pods), 'DNS pod')} on this"
        " node cannot answer."
    )
    return Fault(LOOP, "resolvConf", summary, evidence, remedy, host.name)
