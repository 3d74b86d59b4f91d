"""kube-proxy, and Services that fail although their endpoints answer."""

import heapq
import re
from collections.abc import Iterator, Sequence

from kuberemedy.areas.network.checks import watches
from kuberemedy.areas.network.checks.fault import Fault
from kuberemedy.areas.network.model.cluster import Cluster, Service
from kuberemedy.areas.network.model.hosts import Host, family_of, networks
from kuberemedy.areas.network.model.results import Result, Results
from kuberemedy.core import grouping
from kuberemedy.kube import kinds, pod_causes, pod_roles
from kuberemedy.kube.objects import Object, text

# A pod that is younger than this may still be starting.
START_SECONDS = 30
# In a large cluster, writing the rules takes minutes, and so does reading the nodes.
_SYNC_SECONDS = 600
# The pods of what can do kube-proxy's work, and may have left its old rules in place.
_REPLACEMENTS = re.compile(r"\b(cilium|anetd|antrea|kube-router|ovn|sdn-|kube-proxy)|proxier")
# Calico does so only in eBPF mode.
_CALICO_EBPF = "bpfin.cali"
_EFFECTS = {"service": "use the API server", "dns": "look up names"}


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
    names = (each.name for each in cluster.objects.of(kinds.POD))
    has_ebpf = any(_CALICO_EBPF in host.links for host in cluster.hosts.values())
    is_replaced = not (pods and is_usual) and (has_ebpf or any(map(_REPLACEMENTS.search, names)))
    is_meant = cluster.has(kinds.POD) and not is_replaced
    settled = _newest_settled(cluster, now)
    for name, host in cluster.hosts.items() if has_proxy(cluster) else ():
        own, answer = passed.get(name, []), results.answers.get(name)
        # Its pods answer at their own addresses, and no pod of the node gets through the Service.
        lost = [
            each
            for each in failed.get(name, [])
            if not each.detail.startswith("the answer came")
            and not any(r.name == each.name and (r.pod or not each.pod) for r in own)
            and any((r.name, r.pod) == (f"{each.name}-backend", each.pod) for r in own)
            and not any(
                r.name == f"{each.name}-backend" and r.sender == name for r in results.failed
            )
        ]
        pod = pods.get(host.node.name) if host.node else None
        if pod:
            is_ending = text(pod.body, "metadata", "deletionTimestamp")
            is_due = bool(lost and is_usual) or (pod.age(now) > START_SECONDS and not is_ending)
        else:
            # Its rules outlive it, and work until a Service or its pods change.
            has_left = is_meant and host.node and host.service_families and host.runs("kubelet")
            is_due = bool((lost and is_usual) or has_left) and not host.runs("cilium")
        effect = "Services do not work on this node" if lost else "changes to Services are missed"
        where = f"`kubectl -n kube-system logs {pod.name if pod else 'ds/kube-proxy'}`"
        if is_due and not host.runs("kube-proxy", "k3s") and not (answer and answer.has_proxy):
            summary = f"kube-proxy does not run here, so {effect}."
            remedy = f"Read why with {where}, and check that its DaemonSet covers this node."
            if cause := _why_not_running(cluster, pod):
                summary, remedy = f"{summary.rstrip('.')}: {cause}.", cause.remedy
            yield Fault("network.kube-proxy", "kube-proxy", summary, [], remedy, name, lost)
        elif answer and answer.is_proxy_stopped:
            summary = f"kube-proxy is stopped by a signal, so {effect}."
            remedy = "Run `kill -CONT $(pidof kube-proxy)`, or delete its pod."
            yield Fault("network.kube-proxy", "kube-proxy", summary, [], remedy, name, lost)
        elif failure := next(iter(watches.failures(results, name, "kube-proxy")), None):
            summary = f"kube-proxy cannot read the Services, so {effect}: {failure.cause}."
            evidence, remedy = [failure.evidence], failure.remedy
            yield Fault("network.kube-proxy", "kube-proxy", summary, evidence, remedy, name, lost)
        elif missed := _without_rules(cluster, host, settled):
            summary = f"kube-proxy has written no rule for {missed}, so that Service fails here."
            remedy = f"Read {where}, and restart it. It must reach the API server."
            yield Fault("network.kube-proxy", "kube-proxy", summary, [], remedy, name, lost)
        elif lost and not host.service_families and not host.runs("cilium"):
            summary = f"The node has no rules from kube-proxy, so {effect}."
            remedy = f"Read {where}, and restart it. It must reach the API server."
            yield Fault("network.kube-proxy", "kube-proxy", summary, [], remedy, name, lost)
        elif kept := _kept_local(cluster, host, lost):
            yield Fault(
                "network.service-fails",
                kept.address,
                f"{kept.object} has internalTrafficPolicy: Local and no pod on this node, so calls"
                " to it fail here.",
                [],
                "Set the Service's internalTrafficPolicy to Cluster.",
                name,
                lost,
            )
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


def dead_everywhere(results: Results) -> Iterator[Fault]:
    """For when no cause was found: the symptom is still an error."""
    working = {each.name for each in results.passed}
    failed = (r for r in results.failed if r.name in _EFFECTS and r.name not in working)
    for same in grouping.by(failed, lambda each: each.name):
        if has_proxy(results.cluster) and any(r.pod and not results.doubt(r) for r in same):
            yield Fault(
                "network.service-fails",
                same[0].destination,
                f"The Service at {same[0].destination} answers on no node, so pods cannot"
                f" {_EFFECTS[same[0].name]}.",
                [],
                "Its endpoints do not answer either. Check the addresses in its EndpointSlice, and"
                " put every node in the inventory.",
                None,
                same,
            )


def _why_not_running(cluster: Cluster, pod: Object | None) -> pod_causes.Cause | None:
    """The DaemonSet and the events are there only if the health area has read them."""
    sets = [each.object for role, each in pod_roles.of(cluster.objects) if role == pod_roles.PROXY]
    cause = pod_causes.of([pod] if pod else sets, cluster.objects) if sets else None
    # The DaemonSet's cause may be in the pod of another node.
    return cause if cause and (pod or not cause.pod) else None


def _newest_settled(cluster: Cluster, now: float) -> list[Object]:
    """A kube-proxy that has stopped following the API server lacks these first."""
    own = (
        each
        for each in cluster.objects.of(kinds.SERVICE)
        if networks(text(each.spec, "clusterIP")) and _SYNC_SECONDS < each.age(now) < float("inf")
        if not any(label.startswith("service.kubernetes.io/") for label in each.labels)
    )
    return heapq.nsmallest(2, own, key=lambda each: each.age(now))


def _without_rules(cluster: Cluster, host: Host, some: Sequence[Object]) -> Object | None:
    wiring, api = host.wiring, cluster.api_service
    texts = (wiring.addresses, *wiring.nftables, *(each.text for each in wiring.dumps))

    def has_rule(address: str) -> bool:
        pattern = re.compile(re.escape(address) + r"(?![\w.:])")
        return any(map(pattern.search, texts))

    # If even this address is not found, the rules are kept in a form that is not known.
    if not (api and host.runs("kube-proxy") and has_rule(api.address)):
        return None
    addresses = ((each, text(each.spec, "clusterIP")) for each in some)
    alike = ((each, a) for each, a in addresses if family_of(a) == family_of(api.address))
    return next((each for each, address in alike if not has_rule(address)), None)


def _kept_local(cluster: Cluster, host: Host, lost: Sequence[Result]) -> Service | None:
    for each in filter(None, (cluster.dns_service, cluster.api_service)):
        is_local = text(each.object.spec, "internalTrafficPolicy") == "Local"
        has_pod = any(cluster.host_at(endpoint.address) is host for endpoint in each.ready)
        if is_local and not has_pod and any(r.destination == each.address for r in lost):
            return each
    return None


def _proxy_pods(cluster: Cluster) -> dict[str, Object]:
    pods = cluster.objects.of(kinds.POD, "kube-system")
    return {
        text(pod.spec, "nodeName"): pod
        for pod in pods
        if "kube-proxy" in (pod.labels.get("k8s-app"), pod.labels.get("component"))
    }
