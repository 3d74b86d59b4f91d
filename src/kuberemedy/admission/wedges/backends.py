"""Follows a webhook's call through its Service and the NetworkPolicies to its pods."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import ip_network
from shlex import quote

from kuberemedy.admission import control_plane
from kuberemedy.admission.matching import ServiceRef, Webhook
from kuberemedy.admission.wedges.faults import Fault
from kuberemedy.kube import kinds, netpol, services, workloads
from kuberemedy.kube.netpol import Peer
from kuberemedy.kube.objects import Json, Object, Objects, mapping, mappings, number, text
from kuberemedy.kube.workloads import Workload


@dataclass(frozen=True)
class Backend:
    service: Object | None
    workloads: list[Workload]

    @classmethod
    def of(cls, webhook: Webhook, objects: Objects) -> "Backend":
        ref = webhook.service
        service = objects.get(kinds.SERVICE, ref.namespace, ref.name) if ref else None
        if service is None:
            return cls(None, [])
        beside = workloads.every(objects, service.namespace)
        return cls(service, [each for each in beside if services.selects(service, each)])


def faults(webhook: Webhook, backend: Backend, objects: Objects) -> Iterator[Fault]:
    ref, service = webhook.service, backend.service
    if ref is None:
        yield Fault("unseen", "it is called by URL, so whether it answers cannot be seen")
    elif service is None:
        yield _no_service(ref, objects)
    elif text(service.spec, "type") == "ExternalName":
        yield Fault("unseen", f"{service} is an ExternalName, which leads out of the cluster")
    elif (port := services.find_port(service, str(ref.port), "TCP")) is None:
        yield Fault(
            "down",
            f"it calls port {ref.port} of {service}, whose ports are"
            f" {services.describe_ports(service)}",
            "Set clientConfig.service.port to the Service's own port, not its targetPort.",
        )
    else:
        wrong = list(_target_port(service, port, backend))
        yield from wrong
        if not any(fault.state == "down" for fault in wrong):
            yield from _endpoints(service, port, backend, objects)
        yield from _network(service, port, backend, objects)


def complaints(webhook: Webhook, objects: Objects) -> Iterator[Fault]:
    """A controller's word for it. That may be old, so what can be seen of a Service counts more."""
    for deployment in objects.of(kinds.DEPLOYMENT):
        for condition in mappings(deployment.status, "conditions"):
            said = text(condition, "message").partition(f'calling webhook "{webhook.name}": ')[2]
            if said and text(condition, "status") == "True":
                yield Fault(
                    "doubt" if webhook.service else "down",
                    f"{deployment} could not make a pod, because the call failed: {said[:300]}",
                    "See that it runs, and that no firewall keeps the control plane from it.",
                )
                return


def _no_service(ref: ServiceRef, objects: Objects) -> Fault:
    if not objects.has_all(kinds.SERVICE):
        why = objects.why_unknown(kinds.SERVICE)
        return Fault("unseen", f"its Service {ref.key} was not seen, as {why}")
    is_orphan = objects.has_all(*kinds.WORKLOADS) and not workloads.every(objects, ref.namespace)
    return Fault(
        "down",
        f"its Service {ref.key} does not exist" + ", and nothing runs there" * is_orphan,
        "If its product was uninstalled, save the leftover configuration and delete it."
        " Otherwise restore the Service, or correct clientConfig.service.",
        is_orphan=is_orphan,
    )


def _target_port(service: Object, port: Json, backend: Backend) -> Iterator[Fault]:
    target, pods = services.target_of(port), backend.workloads
    declared = [each for pod in pods for each in pod.ports]
    listed = ", ".join(f"{text(p, 'containerPort')} {text(p, 'name')}".strip() for p in declared)
    remedy = "Set the Service's targetPort to the port on which the webhook listens."
    what = f"{service} has the targetPort {target}, and its pods' ports are {listed or 'unnamed'}"
    if pods and not any(services.target_number(port, pod) for pod in pods):
        yield Fault("down", what, remedy)
    elif declared and number(target):
        # A pod need not declare its port, so only one that declares another for this is surely off.
        specs = json.dumps([pod.containers for pod in pods], default=str)
        if not re.search(rf"(?<!\d){target}(?!\d)", specs):
            is_sure = any(re.fullmatch("https|webhook.*", text(p, "name")) for p in declared)
            yield Fault("down" if is_sure else "doubt", what, remedy)


def _endpoints(service: Object, port: Json, backend: Backend, objects: Objects) -> Iterator[Fault]:
    endpoints, pods = services.endpoints(service, port, objects), backend.workloads
    if endpoints and any(each.is_ready for each in endpoints):
        return
    what = f"{service} has no ready endpoint"
    if pods and all(number(pod.object.spec, "replicas") == 0 for pod in pods):
        why = f"{what}, as {pods[0].object} is scaled to 0 replicas"
        yield Fault("down" if objects.is_whole else "doubt", why, "Scale it up.", wants_pods=True)
    elif not pods and service.spec.get("selector") and objects.has_all(*kinds.WORKLOADS):
        yield Fault("down", f"{what}, as its selector fits no pod", "Restore its pods or selector.")
    elif endpoints is not None or (objects.server and objects.has_all(kinds.ENDPOINT_SLICE)):
        events = f"kubectl -n {quote(service.namespace)} get events"
        remedy = f"See why its pods are not ready: {events}"
        yield Fault("down", what, remedy, wants_pods=bool(pods))
    else:
        why = objects.why_unknown(kinds.ENDPOINT_SLICE)
        yield Fault("unseen", f"the EndpointSlice of {service} was not seen, as {why}")


def _network(service: Object, port: Json, backend: Backend, objects: Objects) -> Iterator[Fault]:
    selector = {key: text(value) for key, value in mapping(service.spec, "selector").items()}
    unseen = Peer(namespace=service.namespace, labels=selector, has_all_labels=False)
    peers = [Peer.of(each) for each in backend.workloads] or [unseen] * bool(selector)
    caller = control_plane.caller(objects)
    verdicts = [
        (target, netpol.check(objects, caller, peer, "TCP", target))
        for peer in peers
        for target in [services.target_number(port, peer.workload)]
    ]
    if not verdicts or any(verdict.allowed for _, verdict in verdicts):
        return
    target, verdict = verdicts[0]
    policies = ", ".join(map(str, verdict.policies))
    place = f"port {target or services.target_of(port)} of the pods of {service}"
    if any(each.allowed is None for _, each in verdicts):
        yield Fault("unseen", f"whether {policies} lets the API server reach {place} is unknown")
        return
    is_known = target and caller.addresses and caller.namespace is None
    yield Fault(
        # Loose files may lack the policy that opens the port.
        "down" if objects.has_all(kinds.NETWORK_POLICY) else "doubt",
        f"{policies} keeps the API server from {place}",
        f"Allow ingress to {place} from the control plane's addresses. It is the container's"
        " port that counts, and no podSelector or namespaceSelector fits the API server.",
        network_policy=_opening(service, selector, target, caller) if is_known else None,
    )


def _opening(service: Object, selector: Json, port: int | None, caller: Peer) -> Json:
    sources = [{"ipBlock": {"cidr": str(ip_network(address))}} for address in caller.addresses]
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {
            "name": f"api-server-to-{service.name}-{port}",
            "namespace": service.namespace,
        },
        "spec": {
            "podSelector": {"matchLabels": selector},
            "policyTypes": ["Ingress"],
            "ingress": [{"from": sources, "ports": [{"protocol": "TCP", "port": port}]}],
        },
    }
