"""How NetworkPolicies treat connections to and from the API server."""

import re
from dataclasses import replace

from kuberemedy.kube import kinds, netpol, pod_roles, services, workloads
from kuberemedy.kube.netpol import Peer, Verdict
from kuberemedy.kube.nodes import internal_addresses, node_addresses
from kuberemedy.kube.objects import Object, Objects, data_of, text

_ROLES = {"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"}
_POLICY_ENGINE = re.compile("calico|canal|cilium|kube-router|antrea|network-?polic")
_OVERLAY = re.compile("cilium|calico-node|canal|flannel|weave")
_SERVICE = Object({"metadata": {"name": "kubernetes", "namespace": "default"}})


def addresses(objects: Objects) -> list[str]:
    found = [each.address for each in _endpoints(objects)] or [
        address for node in _nodes(objects) for address in internal_addresses(node)
    ]
    return _valid(found)


def port(objects: Objects) -> int | None:
    return next((each.port for each in _endpoints(objects)), None)


def caller(objects: Objects) -> Peer:
    """With Konnectivity, the API server's calls come from an agent's pod."""
    for workload in workloads.every(objects, "kube-system"):
        if workload.object.name.startswith("konnectivity-agent") and not workload.on_host_network:
            return Peer.of(workload)
    return Peer(addresses=addresses(objects))


def tunnels(objects: Objects) -> list[str]:
    """On an overlay network, traffic from a node to a pod comes from its tunnel address."""
    found = []
    for node in _nodes(objects):
        found += [value for key, value in node.annotations.items() if key.endswith("TunnelAddr")]
        if "flannel.alpha.coreos.com/backend-type" in node.annotations:
            found.append(text(node.spec, "podCIDR").partition("/")[0])
    return _valid(found)


def reaches(objects: Objects, pod: Peer, port: int | None) -> Verdict:
    source = caller(objects)
    verdict = netpol.check(objects, source, pod, "TCP", port)
    if verdict.allowed or source.namespace:
        return verdict
    # A NetworkPolicy never blocks traffic from a node to its own pods.
    if len(objects.of(kinds.NODE)) == len(_nodes(objects)) == 1 and objects.has_all(kinds.NODE):
        return Verdict(True)
    others = (
        netpol.check(objects, Peer(addresses=[a]), pod, "TCP", port) for a in tunnels(objects)
    )
    return replace(verdict, allowed=None) if any(each.allowed for each in others) else verdict


def _nodes(objects: Objects) -> list[Object]:
    return [node for node in objects.of(kinds.NODE) if _ROLES & set(node.labels)]


def _endpoints(objects: Objects) -> list[services.Endpoint]:
    return services.endpoints(_SERVICE, {"name": "https"}, objects) or []


def _valid(addresses: list[str]) -> list[str]:
    # Imported here, because netaddr is slow to load.
    from netaddr import valid_ipv4, valid_ipv6

    return sorted({each for each in addresses if each and (valid_ipv4(each) or valid_ipv6(each))})


def caveat(objects: Objects, namespace: str) -> str:
    """Why a denied connection may pass all the same, as the end of a sentence. Usually empty."""
    for each, is_namespaced in objects.derived(_plugins_policies):
        if not is_namespaced or each.namespace == namespace:
            return f", unless {each.kind} {each.name} of the network plugin allows it"
    daemons = objects.of(kinds.DAEMON_SET)
    flannels = [each for each in daemons if "flannel" in each.name]
    # Flannel's chart can add a policy engine as a second container.
    seen = " ".join([*(each.name for each in daemons), *(str(each.spec) for each in flannels)])
    if flannels and not _POLICY_ENGINE.search(seen):
        return ", if anything enforces NetworkPolicies (Flannel alone does not)"
    return ""


def unreachable_overlay(objects: Objects) -> Object | None:
    """On EKS, the network plugin that gives pods addresses outside the VPC.

    The control planes of GKE and AKS call pods through an agent in the cluster, and so reach any.
    """
    is_eks = any(
        "-eks-" in text(node.status, "nodeInfo", "kubeletVersion")
        or any(label.startswith("eks.amazonaws.com/") for label in node.labels)
        for node in objects.of(kinds.NODE)
    )
    found = [each.object for role, each in pod_roles.of(objects) if role == pod_roles.PLUGIN]
    plugins = [each for each in found if each.status.get("desiredNumberScheduled") != 0]
    if not is_eks or any(each.name == "aws-node" for each in plugins):
        return None
    for each in (one for one in plugins if _OVERLAY.search(one.name)):
        settings = data_of(objects.get(kinds.CONFIG_MAP, each.namespace, "cilium-config"))
        is_chained = text(settings, "cni-chaining-mode") not in ("", "none")
        if text(settings, "ipam") != "eni" and not is_chained:
            return each
    return None


def is_beside_the_nodes(address: str, objects: Objects) -> bool:
    """Whether it is in a node's /16, which is the largest block that a VPC has."""
    own = (a for node in objects.of(kinds.NODE) for a in node_addresses(node))
    return any(each.split(".")[:2] == address.split(".")[:2] for each in own)


def _plugins_policies(objects: Objects) -> list[tuple[Object, bool]]:
    """Each policy, and whether its kind is namespaced."""
    names = {(k.group.removeprefix("crd."), k.kind): k.namespaced for k in kinds.PLUGIN_POLICIES}
    named = ((each, (each.group.removeprefix("crd."), each.kind)) for each in objects.every())
    return [(each, names[name]) for each, name in named if name in names]
