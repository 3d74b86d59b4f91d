"""Whether someone may have meant a pod's packets to be dropped."""

from kuberemedy.areas.network.model.cluster import Cluster
from kuberemedy.areas.network.model.hosts import Pod
from kuberemedy.kube import kinds, netpol, selectors
from kuberemedy.kube.objects import mapping
from kuberemedy.kube.workloads import Workload


def denial(cluster: Cluster, source: Pod | None, to: Pod | None, protocol: str, port: int) -> str:
    """What is likely to drop the connection on purpose, if anything. None is a node."""
    if any(pod and pod.seen.has_rules for pod in (source, to)):
        return "a pod has firewall rules of its own"
    if source and to and source.object and to.object:
        ends = (netpol.Peer.of(Workload(each)) for each in (source.object, to.object))
        verdict = netpol.check(cluster.objects, next(ends), next(ends), protocol, port)
        found = "" if verdict.allowed else str(verdict.policies[0])
    else:
        # Plugins differ in which address a node has for a policy, so any policy may stop a node.
        found = _isolating(cluster, source, "egress") or _isolating(cluster, to, "ingress")
    return f"{found} may deny it" if found else ""


def doubt(cluster: Cluster, *ends: Pod | None) -> str:
    """Why it is not known whether a policy drops it, if it is not."""
    pods = [pod for pod in ends if pod]
    for kind in kinds.PLUGIN_POLICIES:
        spaces = {pod.object.namespace for pod in pods if pod.object}
        for policy in cluster.objects.of(kind):
            if not kind.namespaced or policy.namespace in spaces:
                return f"{policy.kind} {policy.name} may deny it"
    if not pods:
        return ""
    wanted = (kinds.NETWORK_POLICY, *kinds.PLUGIN_POLICIES)
    if not (cluster.has(kinds.NETWORK_POLICY) and cluster.objects.has_all(*wanted)):
        return "a NetworkPolicy may deny it, and those could not be read"
    if cluster.objects.of(kinds.NETWORK_POLICY) and not all(pod.object for pod in pods):
        return "a NetworkPolicy may deny it, and the pod's labels are not known"
    return ""


def is_isolated(cluster: Cluster, pod: Pod) -> bool:
    return bool(denial(cluster, pod, None, "TCP", 0) or denial(cluster, None, pod, "TCP", 0))


def _isolating(cluster: Cluster, pod: Pod | None, direction: netpol.Direction) -> str:
    own = pod.object if pod else None
    for policy in cluster.objects.of(kinds.NETWORK_POLICY, own.namespace) if own else ():
        selector = mapping(policy.spec, "podSelector")
        if own and netpol.isolates(policy, direction) and selectors.selects(selector, own.labels):
            return str(policy)
    return ""
