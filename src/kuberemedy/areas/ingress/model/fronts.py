"""How a port gets to the controller's pods: a Service, a host port, or a Gateway's own address."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from kuberemedy.areas.ingress.model import hops
from kuberemedy.areas.ingress.model.controllers.base import Controller
from kuberemedy.areas.ingress.model.exposures import Port
from kuberemedy.areas.ingress.model.hops import Hop
from kuberemedy.kube import kinds, pod_causes, services
from kuberemedy.kube.objects import Json, Object, Objects, is_ready, mapping, mappings, number, text

_AUXILIARY = ("-admission", "-metrics", "-dashboard", "-prometheus-service")


@dataclass(frozen=True, kw_only=True)
class Front:
    way: Literal["service", "hostPort", "hostNetwork", "gateway"]
    public: Port
    listen: Port
    # For a Gateway, a stand-in for the Service that its implementation makes.
    service: Object | None = None
    # The Service's port or the container's, if it is there.
    port: Json | None = None
    is_there: bool = True
    is_asked_by_node_port: bool = False


def services_of(controller: Controller) -> list[Object]:
    """The Services that can be reached from furthest outside come first."""
    workload = controller.workload
    if workload is None:
        return []
    neighbours = controller.objects.of(kinds.SERVICE, workload.object.namespace)
    found = [s for s in neighbours if services.selects(s, workload)]
    found = [each for each in found if not each.name.endswith(_AUXILIARY)]
    return sorted(found, key=lambda each: (-reach(each), len(each.name), each.name))


def reach(service: Object) -> int:
    """0 inside the cluster, 1 on the nodes, 2 on an address of its own."""
    if text(service.spec, "type") == "LoadBalancer" or service.spec.get("externalIPs"):
        return 2
    return int(text(service.spec, "type") == "NodePort")


def existing(controller: Controller) -> Iterator[Front]:
    workload = controller.workload
    if workload is None:
        yield from (_assumed(controller, port, port) for port in controller.ports())
        return
    found = services_of(controller)
    for service in found:
        # A port on an inner Service does not make up for one that the outer Service lacks.
        if not reach(service) and (reach(found[0]) or is_on_hosts(controller)):
            continue
        for port in services.ports(service):
            public = Port.of(port)
            target = services.target_number(port, workload) or controller.listen_port(public).number
            listen = Port(public.protocol, target)
            yield Front(way="service", public=public, listen=listen, service=service, port=port)
    for port in workload.ports:
        listen = Port.of(port, "containerPort")
        if (on_host := number(port, "hostPort")) and not workload.on_host_network:
            public = Port(listen.protocol, on_host)
            yield Front(way="hostPort", public=public, listen=listen, port=port)
    if workload.on_host_network and not (found and reach(found[0]) == 2):
        yield from (Front(way="hostNetwork", public=p, listen=p) for p in controller.ports())


def for_public(controller: Controller, public: Port) -> Front:
    for front in existing(controller):
        is_node_port = number(front.port, "nodePort") == public.number
        if front.public == public or (is_node_port and front.public.protocol == public.protocol):
            return replace(front, is_asked_by_node_port=is_node_port)
    return _assumed(controller, public, controller.listen_port(public))


def for_listen(controller: Controller, listen: Port) -> Front:
    found = (front for front in existing(controller) if front.listen == listen)
    return next(found, None) or _assumed(controller, listen, listen)


def is_on_hosts(controller: Controller) -> bool:
    workload = controller.workload
    ports = workload.ports if workload else []
    return bool(workload and workload.on_host_network) or any(p.get("hostPort") for p in ports)


def gets_host_port(controller: Controller, front: Front) -> bool:
    """Once any port has a hostPort, ingress-nginx's chart gives one to every port."""
    is_from_chart = controller.chart == "ingress-nginx" and bool(controller.owner.release)
    on_own_network = bool(controller.workload and not controller.workload.on_host_network)
    return front.way == "hostPort" or (is_from_chart and on_own_network and is_on_hosts(controller))


def examine(controller: Controller, front: Front) -> Iterator[Hop]:
    workload, service = controller.workload, front.service
    if workload is None:
        return
    if front.way == "hostNetwork":
        yield Hop("host port", f"{workload.object} has hostNetwork")
    elif front.way == "hostPort" and front.is_there:
        yield Hop("host port", f"{workload.object} maps hostPort {front.public} to {front.listen}")
    elif front.way == "hostPort":
        message = f"{workload.object} has no hostPort for {front.public}"
        yield hops.fixable("host port", "ingress.port-not-published", message)
    elif service is None:
        yield _no_service(controller)
    else:
        yield _service(controller, front, service)


def _assumed(controller: Controller, public: Port, listen: Port) -> Front:
    """The front that a port would have, where no Service or hostPort shows one."""
    workload = controller.workload
    if workload is None:
        stand_in = _as_service(controller.object)
        return Front(way="gateway", public=public, listen=listen, service=stand_in)
    service = next(iter(services_of(controller)), None)
    if is_on_hosts(controller) and not (service and reach(service) == 2):
        if workload.on_host_network:
            return Front(way="hostNetwork", public=public, listen=public, service=service)
        return Front(way="hostPort", public=public, listen=listen, service=service, is_there=False)
    return Front(way="service", public=public, listen=listen, service=service, is_there=False)


def _no_service(controller: Controller) -> Hop:
    if not controller.objects.has_all(kinds.SERVICE):
        what = f"the Service of {controller.object}"
        return hops.unread("service", what, controller.objects, kinds.SERVICE, stops=True)
    message = f"no Service selects the pods of {controller.object}, and they have no host port"
    return hops.broken("service", "ingress.port-not-published", message, "Create a Service.")


def _service(controller: Controller, front: Front, service: Object) -> Hop:
    if front.port is None:
        has = services.describe_ports(service)
        message = f"{service} has no port {front.public}, only {has}"
        return hops.fixable("service", "ingress.port-not-published", message)
    if services.target_number(front.port, controller.workload) is None:
        message = (
            f"{service} sends {front.public} to the targetPort {services.target_of(front.port)},"
            f" and {controller.object} has no {front.public.protocol} port of that name"
        )
        return hops.fixable("service", "ingress.port-not-published", message)
    node_port = text(front.port, "nodePort") or "not assigned yet"
    note = (", only inside the cluster", f" (nodePort {node_port})", "")[reach(service)]
    return Hop("service", f"{service} maps {front.public} to {front.listen}{note}")


def unresolved_ports(controller: Controller) -> Iterator[tuple[Front, Hop]]:
    """The ports of its Services whose targetPort is a name that no container has."""
    for front in existing(controller):
        if front.service and front.way == "service":
            hop = _service(controller, front, front.service)
            if hop.id:
                remedy = "Give the container a port of that name, or correct the targetPort."
                yield front, replace(hop, remedy=remedy)


def readiness(controller: Controller, front: Front) -> Iterator[Hop]:
    if controller.workload is None:
        return
    item = controller.workload.object
    is_down = _has_no_ready_pod(item, controller.objects)
    if front.service and front.port and front.way == "service":
        found = services.endpoints(front.service, front.port, controller.objects)
        is_down = is_down or bool(found and not any(each.is_ready for each in found))
    if is_down:
        yield _down(item, controller.objects)


def outage(controller: Controller) -> Iterator[Hop]:
    """For a controller with no TCP or UDP port. If it is scaled to 0, it may be a spare."""
    item = controller.object
    is_wanted = 0 not in (item.spec.get("replicas"), item.status.get("desiredNumberScheduled"))
    if _has_no_ready_pod(item, controller.objects):
        down = _down(item, controller.objects)
        yield down if is_wanted else replace(down, state="warning")


def _has_no_ready_pod(item: Object, objects: Objects) -> bool:
    counts = [item.status.get(key) for key in ("readyReplicas", "numberReady")]
    is_observed = "observedGeneration" in item.status
    if not is_observed and not any(counts) and pod_causes.of([item], objects):
        return not any(map(is_ready, pod_causes.pods_of(item, objects)))
    return (
        item.spec.get("replicas") == 0 or (is_observed and not any(counts)) or _flaps(item, objects)
    )


def _flaps(item: Object, objects: Objects) -> bool:
    ready = list(filter(is_ready, pod_causes.pods_of(item, objects)))
    return bool(ready) and all(pod_causes.is_between_crashes(pod, objects) for pod in ready)


def _down(item: Object, objects: Objects) -> Hop:
    words = ["kubectl", "-n", item.namespace, "describe", item.kind.lower(), item.name]
    remedy = f"Run `{shlex.join(words)}` to see why."
    lacks = "no pod that stays ready" if _flaps(item, objects) else "no ready pod"
    down = hops.broken("controller", "ingress.controller-down", f"{item} has {lacks}", remedy)
    return hops.explained(down, [item], objects)


def _as_service(gateway: Object) -> Object:
    annotations = mapping(gateway.spec, "infrastructure", "annotations")
    addresses = [
        {"hostname" if text(each, "type") == "Hostname" else "ip": text(each, "value")}
        for each in mappings(gateway.status, "addresses")
    ]
    metadata = {"name": gateway.name, "namespace": gateway.namespace, "annotations": annotations}
    status = {"loadBalancer": {"ingress": addresses}}
    body = {"metadata": metadata, "spec": {"type": "LoadBalancer"}, "status": status}
    return Object({"kind": "Gateway", **body})
