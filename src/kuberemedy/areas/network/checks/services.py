"""kube-proxy and the cluster's DNS."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from kuberemedy.areas.network.checks.fault import Fault
from kuberemedy.areas.network.model.cluster import Cluster
from kuberemedy.areas.network.model.facts import Resolver
from kuberemedy.areas.network.model.hosts import Host
from kuberemedy.areas.network.model.results import Result, Results
from kuberemedy.core import grouping
from kuberemedy.core.findings import logged
from kuberemedy.core.wording import count, listed
from kuberemedy.kube import kinds, services
from kuberemedy.kube.objects import Object, mappings, text

LOOP = "network.dns-loop"
# A pod that is younger than this may still be starting.
_START_SECONDS = 30


def has_proxy(cluster: Cluster) -> bool:
    """Whether anything shows that Services are meant to work."""
    programs = ("kube-proxy", "k3s", "cilium")
    is_seen = any(h.runs(*programs) or h.service_families for h in cluster.hosts.values())
    return bool(is_seen or cluster.dns_service or _proxy_pods(cluster))


def proxies(results: Results, unexplained: Sequence[Result], now: float) -> Iterator[Fault]:
    cluster, pods = results.cluster, _proxy_pods(results.cluster)
    failed = grouping.index((r.sender, r) for r in unexplained if r.name in ("service", "dns"))
    passed = grouping.index((r.sender, r) for r in results.passed)
    is_usual = any(host.runs("kube-proxy") for host in cluster.hosts.values())
    for name, host in cluster.hosts.items() if has_proxy(cluster) else ():
        own, answer = passed.get(name, []), results.answers.get(name)
        # Its pods answer at their own addresses, and no pod of the node gets through the Service.
        lost = [
            each
            for each in failed.get(name, [])
            if not each.detail.startswith("the answer came")
            and not any(r.name == each.name for r in own)
            and any((r.name, r.pod) == (f"{each.name}-backend", each.pod) for r in own)
            and not any(
                r.name == f"{each.name}-backend" and r.sender == name for r in results.failed
            )
        ]
        pod = pods.get(host.node.name) if host.node else None
        is_due = (pod and _age(pod, now) > _START_SECONDS) or (lost and is_usual)
        effect = "Services do not work on this node" if lost else "changes to Services are missed"
        where = f"`kubectl -n kube-system logs {pod.name if pod else 'ds/kube-proxy'}`"
        if is_due and not host.runs("kube-proxy", "k3s") and not (answer and answer.has_proxy):
            summary = f"kube-proxy does not run here, so {effect}."
            remedy = f"Read why with {where}, and check that its DaemonSet covers this node."
            yield Fault("network.kube-proxy", "kube-proxy", summary, [], remedy, name, lost)
        elif lost and not host.service_families and not host.runs("cilium"):
            summary = f"The node has no rules from kube-proxy, so {effect}."
            remedy = f"Read {where}, and restart it. It must reach the API server."
            yield Fault("network.kube-proxy", "kube-proxy", summary, [], remedy, name, lost)
        elif lost := [each for each in lost if not results.doubt(each)]:
            yield Fault(
                "network.service-fails",
                lost[0].destination,
                f"The Service at {lost[0].destination} does not answer on this node although its"
                " endpoints do, so calls to it fail here.",
                [],
                f"Read {where}, and restart it. If the plugin replaces kube-proxy, restart that.",
                name,
                lost,
            )


def dns(results: Results, now: float) -> Iterator[Fault]:
    cluster, service = results.cluster, results.cluster.dns_service
    if service is None:
        return
    name, ready = service.object.name, {each.pod for each in service.ready}
    pods = [each.object for each in services.selected(service.object, cluster.objects)]
    pods = [pod for pod in pods if pod.kind == "Pod"]
    logs = {p: (h, line) for h in cluster.hosts.values() for p, line in h.facts.dns_logs.items()}
    loops = list(grouping.by(looping(cluster), lambda pair: pair[0]))
    yield from (_loop(same[0][0], [pod for _, pod in same]) for same in loops)
    is_starting = bool(pods) and all(_age(pod, now) < _START_SECONDS for pod in pods)
    # With no EndpointSlice at all, no controller has looked at the Service.
    named = {"kubernetes.io/service-name": name}
    is_watched = cluster.objects.labelled(kinds.ENDPOINT_SLICE, "kube-system", named)
    if is_watched and not (ready or loops or is_starting):
        yield Fault(
            "network.dns-down",
            name,
            f"The DNS Service {name} has no ready pod, so pods cannot look up any name.",
            [_state(pod, logs.get(pod.name, (None, ""))[1]) for pod in pods[:4]],
            "Read `kubectl -n kube-system describe pods -l k8s-app=kube-dns`, and the pods' logs."
            if pods
            else "Scale its Deployment up (`kubectl -n kube-system scale deployment coredns"
            " --replicas=2`), and check that the Service's selector matches its pods.",
            None,
        )
    alive = {each.destination for each in results.passed if each.name == "dns-backend"}
    upstream = [r for r in results.failed if r.name == "upstream" and r.destination in alive]
    for same in grouping.by(upstream, lambda each: tuple(each.upstreams)):
        servers = listed(same[0].upstreams) or "upstream"
        yield Fault(
            "network.dns-upstream",
            "+".join(same[0].upstreams) or name,
            f"CoreDNS gets no answer from its upstream server {servers}, so pods cannot look up"
            " names outside the cluster.",
            logged(same[0].log),
            "Correct `forward` in the ConfigMap kube-system/coredns, or the name servers in the"
            " kubelet's resolvConf, and restart CoreDNS. Or open port 53 from the pods to it.",
            None,
            same,
        )


def silent_dns_pods(results: Results, unexplained: Sequence[Result]) -> Iterator[Fault]:
    """Those that do not answer even their own node. For a while they still count as ready."""
    alive = {each.destination for each in results.passed if each.name == "dns-backend"}
    for each in unexplained:
        is_local = each.name == "dns-backend" and each.sender == each.receiver and not each.pod
        if is_local and each.destination not in alive and not results.doubt(each):
            yield Fault(
                "network.dns-down",
                each.destination,
                f"The DNS pod at {each.destination} counts as ready but answers no query, so"
                " pods' lookups fail or are slow.",
                [],
                "Read its log, and delete the pod so that a new one starts.",
                each.sender,
                [r for r in unexplained if r.name == "dns" or r.destination == each.destination],
            )


def looping(cluster: Cluster) -> list[tuple[Host, str]]:
    """The DNS pods whose last start ended in a loop."""
    return [
        (host, pod)
        for host in cluster.hosts.values()
        for pod, line in host.facts.dns_logs.items()
        if "plugin/loop" in line and cluster.objects.get(kinds.POD, "kube-system", pod)
    ]


def better_resolver(resolver: Resolver | None) -> str:
    """The kubelet's own file, or else another, that lists no loopback address."""
    for path in (resolver.path, *resolver.servers) if resolver else ():
        servers = resolver.servers.get(path) if resolver else None
        if servers and not any(each.startswith("127.") or each == "::1" for each in servers):
            return path
    return ""


def _loop(host: Host, pods: list[str]) -> Fault:
    resolver, better = host.facts.resolver, better_resolver(host.facts.resolver)
    evidence = [f"{pod}: {host.facts.dns_logs[pod]}" for pod in pods[:2]]
    remedy = (
        "Delete the pod, so that it gets the kubelet's present resolvConf. If it still loops,"
        " `forward` in the ConfigMap kube-system/coredns leads back to CoreDNS."
    )
    if resolver and better != resolver.path:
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


def _state(pod: Object, last_words: str) -> str:
    unmet = (c for c in mappings(pod.status, "conditions") if text(c, "status") == "False")
    why = last_words or next((text(each, "message") for each in unmet), "")
    return f"{pod.name} is {text(pod.status, 'phase') or 'not running'}: {why}".rstrip(": ")


def _proxy_pods(cluster: Cluster) -> dict[str, Object]:
    pods = cluster.objects.of(kinds.POD, "kube-system")
    return {
        text(pod.spec, "nodeName"): pod
        for pod in pods
        if "kube-proxy" in (pod.labels.get("k8s-app"), pod.labels.get("component"))
        and not text(pod.body, "metadata", "deletionTimestamp")
    }


def _age(pod: Object, now: float) -> float:
    try:
        made = datetime.fromisoformat(text(pod.body, "metadata", "creationTimestamp"))
    except ValueError:
        return float("inf")
    return now - made.timestamp()
