"""Whether someone may have meant a pod's packets to be dropped."""

import re

from kuberemedy.areas.network.model.cluster import Cluster
from kuberemedy.areas.network.model.hosts import Pod
from kuberemedy.core.kinds import Kind
from kuberemedy.kube import kinds, netpol, selectors
from kuberemedy.kube.objects import Objects, mapping
from kuberemedy.kube.workloads import Workload

# The plurals of policies in any group. Calico's staged ones are never enforced.
_POLICY = re.compile(
    r"(?!staged)\w*(networkpolicies|securitygrouppolicies|security-groups|egressfirewalls)\."
)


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
    spaces = {pod.object.namespace for pod in pods if pod.object}
    for kind in (each for each in kinds.PLUGIN_POLICIES if pods or _binds_nodes(cluster, each)):
        for policy in cluster.objects.of(kind):
            if not kind.namespaced or policy.namespace in spaces:
                return f"{policy.kind} {policy.name} may deny it"
    if not pods:
        return ""
    if unread := cluster.objects.derived(_other_kinds):
        return f"the cluster has {unread[0]}, which are not read and may deny it"
    wanted = (kinds.NETWORK_POLICY, *kinds.PLUGIN_POLICIES)
    if not (cluster.has(kinds.NETWORK_POLICY) and cluster.objects.has_all(*wanted)):
        return "a NetworkPolicy may deny it, and those could not be read"
    if cluster.objects.of(kinds.NETWORK_POLICY) and not all(pod.object for pod in pods):
        return "a NetworkPolicy may deny it, and the pod's labels are not known"
    return ""


def is_isolated(cluster: Cluster, pod: Pod) -> bool:
    return bool(denial(cluster, pod, None, "TCP", 0) or denial(cluster, None, pod, "TCP", 0))


def _binds_nodes(cluster: Cluster, kind: Kind) -> bool:
    """Whether it can stop a node's own packets, where the node's rules would not show that."""
    if kind.group == "crd.projectcalico.org":
        dumps = (dump.text for host in cluster.hosts.values() for dump in host.wiring.dumps)
        return not kind.namespaced and not any("cali-INPUT" in each for each in dumps)
    return not kind.namespaced and kind.group != "policy.networking.k8s.io"


def _other_kinds(objects: Objects) -> list[str]:
    read = {kind.resource.replace(".crd.", ".") for kind in kinds.PLUGIN_POLICIES}
    names = (each.name for each in objects.of(kinds.DEFINITION))
    return [n for n in names if _POLICY.match(n) and n.replace(".crd.", ".") not in read]


def _isolating(cluster: Cluster, pod: Pod | None, direction: netpol.Direction) -> str:
    own = pod.object if pod else None
    for policy in cluster.objects.of(kinds.NETWORK_POLICY, own.namespace) if own else ():
        selector = mapping(policy.spec, "podSelector")
        if own and netpol.isolates(policy, direction) and selectors.selects(selector, own.labels):
            return str(policy)
    return ""
