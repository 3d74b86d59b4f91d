"""The cluster's DNS: its pods, their answers, and the address that other pods are given."""

import re
from collections.abc import Iterator, Sequence

from kuberemedy.areas.network.checks import dns_loop, watches
from kuberemedy.areas.network.checks.fault import Fault
from kuberemedy.areas.network.checks.services import START_SECONDS
from kuberemedy.areas.network.model.cluster import Cluster, Service, addresses_of
from kuberemedy.areas.network.model.hosts import Host, is_in, networks
from kuberemedy.areas.network.model.results import Result, Results
from kuberemedy.core import grouping
from kuberemedy.core.findings import logged
from kuberemedy.core.traffic import Prediction, Shared
from kuberemedy.core.wording import listed
from kuberemedy.kube import kinds, services
from kuberemedy.kube.objects import Object, is_ready, mapping, mappings, number, text
from kuberemedy.kube.workloads import protocol_of

DOWN = "network.dns-down"
_MOMENT_SECONDS = 5
# NodeLocal DNSCache takes its address here. The clouds' own resolvers are in 169.254.169.0/24.
_LINK_LOCAL = networks("169.254.0.0/17")


def check(results: Results, shared: Shared, now: float) -> Iterator[Fault]:
    cluster, service = results.cluster, results.cluster.dns_service
    if service is None:
        return
    name, ready = service.object.name, {each.pod for each in service.ready}
    pods = [each.object for each in services.selected(service.object, cluster.objects)]
    pods = [pod for pod in pods if pod.kind == "Pod"]
    logs = {p: (h, line) for h in cluster.hosts.values() for p, line in h.facts.dns_logs.items()}
    loops = list(dns_loop.check(cluster))
    yield from loops
    is_starting = bool(pods) and all(pod.age(now) < START_SECONDS for pod in pods)
    # With no EndpointSlice at all, no controller has looked at the Service.
    named = {"kubernetes.io/service-name": name}
    is_watched = cluster.objects.labelled(kinds.ENDPOINT_SLICE, "kube-system", named)
    stale = {f: h for h in cluster.hosts for f in watches.failures(results, h, "coredns")}
    down = f"The DNS Service {name} has no ready pod, so pods cannot look up any name"
    if is_watched and stale and not (ready or loops):
        first = next(iter(stale))
        summary = f"{down}: CoreDNS cannot read the Services, as {first.cause}."
        yield Fault(DOWN, name, summary, [first.evidence], first.remedy, None)
    elif is_watched and not (ready or loops):
        yield Fault(
            DOWN,
            name,
            f"{down}.",
            [_state(pod, logs.get(pod.name, (None, ""))[1]) for pod in pods[:4]]
            + (["Its pods have only just started. Look again in a minute."] if is_starting else []),
            _to_get_a_pod(cluster, service.object, pods),
            None,
        )
    for each, host in stale.items() if ready else ():
        summary = (
            f"CoreDNS cannot read the Services, so new or changed names are missed: {each.cause}."
        )
        yield Fault("network.dns-stale", name, summary, [each.evidence], each.remedy, host)
    yield from _stale_endpoints(results, service, pods, now)
    yield from _wrong_answers(results)
    yield from _upstreams(results, shared, name)


def _stale_endpoints(
    results: Results, service: Service, pods: Sequence[Object], now: float
) -> Iterator[Fault]:
    names = {pod.name for pod in pods}
    gone = {each.address: each.pod for each in service.ready if each.pod and each.pod not in names}
    lost = [each for each in results.failed if each.destination in gone]
    # Just after a pod was replaced, the EndpointSlice may have been read too early.
    is_settled = all(pod.age(now) > _MOMENT_SECONDS for pod in pods)
    if lost and is_settled and results.cluster.has(kinds.POD):
        yield Fault(
            DOWN,
            service.object.name,
            f"The DNS Service {service.object.name} sends queries to a pod that is gone, so pods'"
            " lookups fail.",
            [f"its EndpointSlice lists {pod} at {address}" for address, pod in gone.items()],
            "kube-controller-manager should update the EndpointSlice. Check that it runs, and read"
            " `kubectl -n kube-system logs -l component=kube-controller-manager`.",
            None,
            [*lost, *(each for each in results.failed if each.name == "dns")],
        )


def _upstreams(results: Results, shared: Shared, name: str) -> Iterator[Fault]:
    alive = {each.destination for each in results.passed if each.name == "dns-backend"}
    upstream = [r for r in results.failed if r.name == "upstream" and r.destination in alive]
    for same in grouping.by(upstream, lambda each: tuple(each.upstreams)):
        servers = f" {listed(same[0].upstreams)}" if same[0].upstreams else "s"
        rules = [shared.predictions.get(query, Prediction()) for query in same[0].onward]
        if "no next plugin" in "".join(same[0].log[-1:]):
            yield Fault(
                "network.dns-upstream",
                name,
                "CoreDNS has no default upstream server, so pods cannot look up public names.",
                logged(same[0].log),
                "Unless that is meant, add `forward . /etc/resolv.conf` to the ConfigMap"
                " kube-system/coredns, and restart CoreDNS.",
                None,
                same,
                is_error=False,
            )
            continue
        if rules and all(each.passage == "blocked" for each in rules):
            yield Fault(
                "network.dns-upstream-blocked",
                "+".join(same[0].upstreams),
                f"The node's firewall keeps CoreDNS from its upstream server{servers}, so pods"
                " cannot look up names outside the cluster.",
                list(dict.fromkeys(each.rule for each in rules)),
                "Let the node forward pods' packets to that server, for udp/53 and tcp/53. Pods'"
                " other traffic out of the cluster may be blocked too.",
                rules[0].host,
                same,
            )
            continue
        yield Fault(
            "network.dns-upstream",
            "+".join(same[0].upstreams) or name,
            f"CoreDNS gets no answer from its upstream server{servers}, so pods cannot look up"
            " names outside the cluster.",
            logged(same[0].log),
            "Correct `forward` in the ConfigMap kube-system/coredns, or the name servers in the"
            " kubelet's resolvConf, and restart CoreDNS. If the node itself gets answers from that"
            " server, open port 53 to it for the pods, and check that the plugin masquerades them.",
            None,
            same,
        )


def _to_get_a_pod(cluster: Cluster, service: Object, selected: Sequence[Object]) -> str:
    if selected:
        return (
            "Read `kubectl -n kube-system describe pods -l k8s-app=kube-dns`, and the pods' logs."
        )
    for pod in cluster.objects.of(kinds.POD, service.namespace):
        if re.match("(.*-)?coredns-(?!autoscaler)", pod.name) and is_ready(pod):
            wanted, own = (
                ",".join(f"{key}={value}" for key, value in each.items()) or "nothing"
                for each in (mapping(service.spec, "selector"), pod.labels)
            )
            return f"Correct the Service's selector. It has {wanted}, but {pod.name} has {own}."
    return (
        "Scale its Deployment up: `kubectl -n kube-system scale deployment coredns --replicas=2`."
    )


def _wrong_answers(results: Results) -> Iterator[Fault]:
    """The Service kubernetes always exists, so the cluster's DNS must know its name."""
    cluster = results.cluster
    right = {(r.destination, r.query) for r in results.passed if r.kind == "dns" and not r.reply}
    wrong = (
        each
        for each in results.passed
        if each.reply and cluster.domain(cluster.hosts[each.sender])
        # A server or a plugin's policy may refuse some clients on purpose.
        if (each.destination, each.query) not in right
        if not (each.reply == "REFUSED" and results.doubt(each))
    )
    for same in grouping.by(wrong, lambda each: each.query):
        first = min(same, key=lambda each: each.name == "dns")
        domain, senders = first.query.partition(".svc.")[2], {each.sender for each in same}
        remedy = (
            f"In the ConfigMap kube-system/coredns, the plugin `kubernetes` must serve {domain},"
            " which is the kubelet's clusterDomain. Correct the one that is wrong, and restart it."
        )
        if first.reply == "SERVFAIL":
            remedy += " If both are right, read CoreDNS's log: it may fail to list the Services."
        yield Fault(
            "network.dns-wrong-answer",
            domain,
            f"The name server at {first.destination} answers {first.reply} for {first.query}, so"
            " pods cannot look up Services.",
            [f"asked from {listed(sorted(senders), 3)}"]
            + [f"{query} is answered" for query in sorted({q for _, q in right} - {first.query})],
            remedy,
            first.sender if len(senders) == 1 else None,
        )


def name_servers(results: Results, host: Host, failed: Sequence[Result]) -> Iterator[Fault]:
    """Where pods are told to ask another address than that of the DNS Service."""
    cluster, service = results.cluster, results.cluster.dns_service
    for server in host.name_servers:
        lost = [r for r in failed if (r.name, r.destination) == ("dns-cache", server)]
        lost = [each for each in lost if not results.doubt(each)]
        if not (why := "which does not answer" if lost else _void(cluster, host, server)):
            continue
        users = [p for p in host.pods if p.seen.domain and p.seen.name_servers[:1] == [server]]
        remedy = (
            f"Delete the pods that have it, such as the one at {users[0].address}." if users else ""
        )
        if host.has(server) or is_in(server, _LINK_LOCAL):
            remedy = "Restart the node's DNS cache, such as the pod of node-local-dns."
        elif service is None:
            remedy = (
                f"Create the DNS Service again, with the clusterIP {server}. With kubeadm, run"
                " `kubeadm init phase addon coredns` on a control-plane node."
            )
        elif server in host.facts.cluster_dns or not host.facts.cluster_dns:
            remedy = f"Set the kubelet's clusterDNS to {service.address}, and restart it. {remedy}"
        yield Fault(
            "network.dns-address",
            server,
            f"Pods on this node are given the name server {server}, {why}, so"
            f" {'they' if users else 'new pods will'} fail to look up names.",
            [f"the DNS Service {service.object.name} is at {service.address}"] if service else [],
            remedy.strip(),
            host.name,
            lost,
        )


def foreign_servers(cluster: Cluster, host: Host) -> list[str]:
    """Those that pods use and that are not asked, since they may not be the cluster's own."""
    service = cluster.dns_service
    return [
        each
        for each in (host.name_servers if service else ())
        if service and each not in addresses_of(service.object)
        if not (host.has(each) or _void(cluster, host, each))
    ]


def _void(cluster: Cluster, host: Host, server: str) -> str:
    """Why nothing can answer at that address, if that is certain."""
    if host.has(server) or not cluster.has(kinds.SERVICE):
        return ""
    # Cilium can redirect any address to a pod.
    if is_in(server, _LINK_LOCAL) and not host.runs("cilium"):
        return "which the node does not have"
    if not is_in(server, cluster.service_ranges):
        return ""
    owner = cluster.service_at.get(server)
    if owner is None:
        return "which no Service has"
    ports = {(protocol_of(port), number(port, "port")) for port in services.ports(owner)}
    return "" if ("UDP", 53) in ports else f"where {owner} has no port udp/53"


def silent_pods(results: Results, unexplained: Sequence[Result]) -> Iterator[Fault]:
    """Those that do not answer even their own node. For a while they still count as ready."""
    alive = {each.destination for each in results.passed if each.name == "dns-backend"}
    for each in unexplained:
        is_local = each.name == "dns-backend" and each.sender == each.receiver and not each.pod
        if is_local and each.destination not in alive and not results.doubt(each):
            summary, evidence, remedy = _silence(results.cluster, each)
            yield Fault(
                DOWN,
                each.destination,
                f"{summary}, so pods' lookups fail or are slow.",
                evidence,
                remedy,
                each.sender,
                [r for r in unexplained if r.name == "dns" or r.destination == each.destination],
            )


def _silence(cluster: Cluster, query: Result) -> tuple[str, list[str], str]:
    seen = cluster.pods.get(query.destination)
    pod = seen.object if seen and seen.object else Object({})
    ports = (port for each in mappings(pod.spec, "containers") for port in mappings(each, "ports"))
    own = [number(each, "containerPort") for each in ports if protocol_of(each) == "UDP"]
    if own and query.port not in own:
        return (
            f"The DNS Service sends queries to port {query.port}, but {pod.name} has port {own[0]}",
            [],
            f"Set the Service's targetPort to {own[0]}.",
        )
    last_words = cluster.hosts[query.sender].facts.dns_logs.get(pod.name)
    return (
        f"The DNS pod at {query.destination} counts as ready but answers no query",
        [last_words] if last_words else [],
        f"Read its log, check that its Corefile serves port {query.port}, and delete the pod so"
        " that a new one starts.",
    )


def _state(pod: Object, last_words: str) -> str:
    unmet = (c for c in mappings(pod.status, "conditions") if text(c, "status") == "False")
    why = last_words or next((text(each, "message") for each in unmet), "")
    return f"{pod.name} is {text(pod.status, 'phase') or 'not running'}: {why}".rstrip(": ")
