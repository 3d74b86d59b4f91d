"""The API server, as a NetworkPolicy sees it."""

from ipaddress import ip_address

from kuberemedy.kube import kinds, services, workloads
from kuberemedy.kube.netpol import Peer
from kuberemedy.kube.objects import Object, Objects, mappings, text

_ROLES = {"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"}
_SERVICE = Object({"metadata": {"name": "kubernetes", "namespace": "default"}})


def addresses(objects: Objects) -> list[str]:
    found = [each.address for each in _endpoints(objects)] or [
        text(address, "address")
        for node in objects.of(kinds.NODE)
        if _ROLES & set(node.labels)
        for address in mappings(node.status, "addresses")
        if text(address, "type") == "InternalIP"
    ]
    return sorted(set(filter(_is_address, found)))


def port(objects: Objects) -> int | None:
    return next((each.port for each in _endpoints(objects)), None)


def caller(objects: Objects) -> Peer:
    """With Konnectivity, the API server's calls come out of an agent's pod."""
    for workload in workloads.every(objects, "kube-system"):
        if workload.object.name.startswith("konnectivity-agent") and not workload.on_host_network:
            return Peer.of(workload)
    return Peer(addresses=addresses(objects))


def _endpoints(objects: Objects) -> list[services.Endpoint]:
    return services.endpoints(_SERVICE, {"name": "https"}, objects) or []


def _is_address(word: str) -> bool:
    try:
        ip_address(word)
    except ValueError:
        return False
    return True
