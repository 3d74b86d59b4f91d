"""kube-proxy, and Services that fail although their endpoints answer."""

import re
from collections.abc import Iterator, Sequence

from kuberemedy.areas.network.checks.fault import Fault
from kuberemedy.areas.network.model.cluster import Cluster
from kuberemedy.areas.network.model.results import Result, Results
from kuberemedy.core import grouping
from kuberemedy.kube import kinds
from kuberemedy.kube.objects import Object, text

# A pod that is younger than this may still be starting.
START_SECONDS = 30
# The pods of what can do kube-proxy's work, and may have left its old rules in place.
_REPLACEMENTS = re.compile(r"cilium|anetd|antrea|kube-router|ovn|sdn-|calico|prox(y|ier)")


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
    is_removed = cluster.has(kinds.POD) and not any(map(_REPLACEMENTS.search, names))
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
        # Its rules outlive it, and work until a Service or its pods change.
        has_left = host.node and host.service_families and host.runs("kubelet") and not pod
        is_ending = pod and text(pod.body, "metadata", "deletionTimestamp")
        is_due = (
            (pod and not is_ending and pod.age(now) > START_SECONDS)
            or (lost and is_usual)
            or (has_left and cluster.has(kinds.POD) and (is_removed or (pods and is_usual)))
        ) and not (host.runs("cilium") and not pod)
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


def _proxy_pods(cluster: Cluster) -> dict[str, Object]:
    pods = cluster.objects.of(kinds.POD, "kube-system")
    return {
        text(pod.spec, "nodeName"): pod
        for pod in pods
        if "kube-proxy" in (pod.labels.get("k8s-app"), pod.labels.get("component"))
    }
