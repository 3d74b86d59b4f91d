"""A Service's ports, the pods that it selects, and its endpoints."""

from dataclasses import dataclass

from kuberemedy.kube import kinds, selectors, workloads
from kuberemedy.kube.objects import (
    Json,
    Object,
    Objects,
    dig,
    mapping,
    mappings,
    number,
    text,
    texts,
)
from kuberemedy.kube.workloads import Workload, protocol_of


@dataclass(frozen=True)
class Endpoint:
    address: str
    port: int | None
    is_ready: bool
    pod: str = ""


def ports(service: Object) -> list[Json]:
    return mappings(service.spec, "ports")


def find_port(service: Object, wanted: str, protocol: str) -> Json | None:
    """By the Service's own number or name, never by the targetPort."""
    key = "port" if wanted.isdigit() else "name"
    wanted = wanted.lstrip("0") if key == "port" else wanted
    alike = (port for port in ports(service) if protocol_of(port) == protocol)
    return next((port for port in alike if text(port, key) == wanted), None)


def target_of(port: Json) -> str:
    return text(port.get("targetPort") or port.get("port"))


def target_number(port: Json, workload: Workload | None) -> int | None:
    target = target_of(port)
    return number(target) or (workload.port_named(target, protocol_of(port)) if workload else None)


def describe_ports(service: Object) -> str:
    described = [
        f"{protocol_of(port).lower()}/{text(port, 'port')}"
        + (f" ({text(port, 'name')})" if port.get("name") else "")
        for port in ports(service)
    ]
    return ", ".join(described) or "none"


def selects(service: Object, workload: Workload) -> bool:
    selector = mapping(service.spec, "selector")
    is_beside = service.namespace == workload.object.namespace
    return bool(selector) and is_beside and selectors.has_labels(selector, workload.labels)


def selected(service: Object, objects: Objects) -> list[Workload]:
    """Its Pods if any were read, since they have the real labels; else what would make them."""
    selector = mapping(service.spec, "selector")
    if not selector:
        return []
    pods = [Workload(pod) for pod in objects.labelled(kinds.POD, service.namespace, selector)]
    return pods or workloads.labelled(objects, service.namespace, selector)


def endpoints(service: Object, port: Json, objects: Objects) -> list[Endpoint] | None:
    """None if neither an EndpointSlice nor an Endpoints of the Service was seen."""

    def numbers(holder: Json) -> list[int | None]:
        return [
            number(each, "port")
            for each in mappings(holder, "ports")
            if (text(each, "name"), protocol_of(each)) == (text(port, "name"), protocol_of(port))
        ]

    named = {"kubernetes.io/service-name": service.name}
    slices = objects.labelled(kinds.ENDPOINT_SLICE, service.namespace, named)
    if slices:
        return [
            Endpoint(address, target, dig(one, "conditions", "ready") is not False, _pod(one))
            for each in slices
            for target in numbers(each.body)
            for one in mappings(each.body, "endpoints")
            for address in texts(one, "addresses")[:1]
        ]
    if older := objects.get(kinds.ENDPOINTS, service.namespace, service.name):
        return [
            Endpoint(text(one, "ip"), target, key == "addresses", _pod(one))
            for subset in mappings(older.body, "subsets")
            for target in numbers(subset)
            for key in ("addresses", "notReadyAddresses")
            for one in mappings(subset, key)
        ]
    return None


def _pod(endpoint: Json) -> str:
    return text(endpoint, "targetRef", "name")
