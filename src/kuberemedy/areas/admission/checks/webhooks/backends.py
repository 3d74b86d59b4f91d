"""Follows a webhook call through its Service and the NetworkPolicies to its pods."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from shlex import quote
from typing import Literal

from kuberemedy.areas.admission.checks.webhooks import writers
from kuberemedy.areas.admission.model import certificates, network, placement
from kuberemedy.areas.admission.model.matching import ServiceRef, Webhook
from kuberemedy.core import wording
from kuberemedy.kube import kinds, pod_causes, services, workloads, x509
from kuberemedy.kube.netpol import Peer
from kuberemedy.kube.objects import Json, Object, Objects, mapping, mappings, number, text
from kuberemedy.kube.workloads import Workload

_PRODUCT_LABELS = ("app.kubernetes.io/name", "app.kubernetes.io/part-of")
_CLUSTER_URL = re.compile(r"https://[^/]*\.svc(\.cluster\.local)?(:\d+)?(/.*)?")
_WEBHOOK_PORT = re.compile("https|.*webhook.*")
_PLAIN_HTTP_PORT = re.compile("(http-)?(metrics|health.*|probes?|pprof)")


@dataclass(frozen=True)
class Fault:
    """A reason why the API server cannot call a webhook, or may not be able to."""

    # `down` is certain. `failing` is a controller's report that has stood for a long time.
    state: Literal["down", "failing", "doubt", "expiring", "fragile", "unchecked"]
    # A clause in which "it" is the webhook.
    cause: str
    remedy: str = ""
    # The fault would end if the webhook's pods could start.
    needs_pods: bool = False
    # The webhook's Service and workloads are all gone.
    is_orphan: bool = False
    # The fix, where it is known.
    ca_bundle: str = ""
    network_policy: Json | None = None
    # Why its pods do not run.
    pod: pod_causes.Cause | None = None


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
        neighbours = workloads.every(objects, service.namespace)
        made = [each for each in neighbours if services.selects(service, each)]
        # A Service may select on a label that only the pods have, such as a leader's.
        return cls(service, made or services.selected(service, objects))

    def secrets(self, *, needed: bool = False) -> list[str]:
        """The Secrets that its pods mount. With `needed`, only those that are not optional."""
        volumes = [volume for pod in self.workloads for volume in mappings(pod.spec, "volumes")]
        holders = [*volumes, *(s for v in volumes for s in mappings(v, "projected", "sources"))]
        found = [mapping(each, "secret") for each in holders if each.get("secret")]
        wanted = [each for each in found if not (needed and each.get("optional"))]
        return [text(each, "secretName") or text(each, "name") for each in wanted]


def is_aggregated(ref: ServiceRef) -> bool:
    """The API server calls itself, with its own credentials, and passes the call on."""
    return ref.key == "default/kubernetes"


def is_old(since: str, now: datetime, minutes: int = 15) -> bool:
    """By default, whether a failure is so old that a controller must have retried by now."""
    try:
        return now - datetime.fromisoformat(since) > timedelta(minutes=minutes)
    except (ValueError, TypeError):
        return False


def faults(webhook: Webhook, backend: Backend, objects: Objects) -> Iterator[Fault]:
    ref, service = webhook.service, backend.service
    if ref is None:
        yield Fault("unchecked", "it is called by URL, so no object shows whether it answers")
        if _CLUSTER_URL.fullmatch(webhook.url):
            cause = "its URL has a cluster DNS name, which most API servers cannot resolve"
            yield Fault("doubt", cause, "Use clientConfig.service instead of clientConfig.url.")
    elif is_aggregated(ref):
        yield Fault("unchecked", "an aggregated API serves it, and that server was not checked")
    elif service is None:
        yield _no_service(webhook, ref, objects)
    elif text(service.spec, "type") == "ExternalName":
        yield Fault("unchecked", f"{service} is an ExternalName, which points outside the cluster")
    elif (port := services.find_port(service, str(ref.port), "TCP")) is None:
        yield Fault(
            "down",
            f"it calls port {ref.port} of {service}, which has only"
            f" {services.describe_ports(service)}",
            "Set clientConfig.service.port to the Service's port, not to its targetPort.",
        )
    else:
        # During a rollout, the pods that serve differ from the template.
        wrong_port = _target_port(service, port, services.selected(service, objects))
        if wrong_port:
            yield wrong_port
        if text(service.spec, "clusterIP") == "None":
            cause = f"{service} is headless, which works only with --enable-aggregator-routing"
            yield Fault("doubt", cause, "Recreate the Service with a clusterIP.")
        if not wrong_port or wrong_port.state != "down":
            yield from _endpoints(service, port, backend, objects)
        yield from _network(service, port, backend, objects)
        yield from _overlay(service, port, backend, objects)


def reported_failure(webhook: Webhook, objects: Objects, now: datetime) -> Iterator[Fault]:
    """A failed call in a Deployment's status. It may be stale, so the Service counts for more."""
    for deployment in objects.derived(_deployments_with_failed_calls):
        for condition in mappings(deployment.status, "conditions"):
            error = text(condition, "message").partition(f'calling webhook "{webhook.name}": ')[2]
            if error and text(condition, "status") == "True":
                is_failing = (
                    webhook.fails_closed
                    and placement.missing(Workload(deployment)) != "none"
                    and is_old(text(condition, "lastTransitionTime"), now)
                )
                yield Fault(
                    "down" if not webhook.service else "failing" if is_failing else "doubt",
                    f"a call for a pod of {deployment} failed ({error[:300]})",
                    "Check that the webhook runs, and that no firewall blocks the control plane.",
                )
                return


def _deployments_with_failed_calls(objects: Objects) -> list[Object]:
    return [d for d in objects.of(kinds.DEPLOYMENT) if "calling webhook" in str(d.status)]


def _no_service(webhook: Webhook, ref: ServiceRef, objects: Objects) -> Fault:
    if not objects.has_all(kinds.SERVICE):
        why = objects.why_unknown(kinds.SERVICE)
        return Fault("unchecked", f"its Service {ref.key} was not read ({why})")
    cause = f"its Service {ref.key} does not exist"
    if other := _same_service_elsewhere(webhook, ref, objects):
        remedy = f"Set clientConfig.service.namespace to {other.namespace}."
        return Fault("down", f"{cause} (but {other.key} does)", remedy)
    if owner := writers.live_owner(webhook.configuration, objects):
        remedy = f"The configuration belongs to {owner}. Restore the Service there, or remove both."
        return Fault("down", cause, remedy)
    is_orphan = objects.has_all(*kinds.WORKLOADS) and not workloads.every(objects, ref.namespace)
    return Fault(
        "down",
        f"{cause} and nothing runs in {ref.namespace}" if is_orphan else cause,
        "If the product was uninstalled, save the leftover configuration and delete it."
        " Otherwise restore the Service, or correct clientConfig.service.",
        is_orphan=is_orphan,
    )


def _same_service_elsewhere(webhook: Webhook, ref: ServiceRef, objects: Objects) -> Object | None:
    """The same product's Service in another namespace, as when an overlay missed the webhook."""
    roots = x509.from_base64(webhook.ca_bundle)
    labels = {(k, v) for k, v in webhook.configuration.labels.items() if k in _PRODUCT_LABELS}
    for service in (each for each in objects.of(kinds.SERVICE) if each.name == ref.name):
        secrets = objects.of(kinds.SECRET, service.namespace)
        chains = (chain for each in secrets for chain in certificates.in_secret(each).values())
        if labels & service.labels.items() or any(x509.trust_path(c, roots) for c in chains):
            return service
    return None


def _target_port(service: Object, port: Json, pods: list[Workload]) -> Fault | None:
    """A targetPort on which the webhook does not listen."""
    target = services.target_of(port)
    declared = {(text(p, "containerPort"), text(p, "name")) for pod in pods for p in pod.ports}
    listed = wording.listed(f"{n} ({name})" if name else n for n, name in sorted(declared))
    cause = f"{service} has the targetPort {target}, but its pods declare {listed or 'no port'}"
    remedy = "Set the Service's targetPort to the port on which the webhook listens."
    containers = [each for pod in pods for each in pod.containers]
    has_webhook_port = any(
        _WEBHOOK_PORT.fullmatch(text(each, "name"))
        for container in containers
        # Kubebuilder's metrics proxy calls its port https too.
        if "proxy" not in text(container, "name")
        for each in mappings(container, "ports")
    )
    names = [each[1] for each in declared if target in each]
    is_plain_http = names and all(map(_PLAIN_HTTP_PORT.fullmatch, names))
    is_unresolved = pods and not any(services.target_number(port, pod) for pod in pods)
    if is_unresolved or (is_plain_http and has_webhook_port):
        return Fault("down", cause, remedy)
    if names or not declared or not number(target):
        return None
    # A pod may listen on a port that it does not declare, so look in its command too.
    command = [[each.get(key) for key in ("command", "args", "env")] for each in containers]
    written = json.dumps(command, default=str)
    if re.search(rf"(?<!\d){target}(?!\d)", written):
        return None
    # A snapshot keeps the names of variables, and not their values.
    is_certain = has_webhook_port and not re.search("PORT|LISTEN", written)
    return Fault("down" if is_certain else "doubt", cause, remedy)


def _missing_secret(service: Object, backend: Backend, objects: Objects) -> str:
    for name in backend.secrets(needed=True) if objects.has_all(kinds.SECRET) else ():
        if not objects.get(kinds.SECRET, service.namespace, name):
            return f"its pods mount the missing Secret {service.namespace}/{name}"
    return ""


def _endpoints(service: Object, port: Json, backend: Backend, objects: Objects) -> Iterator[Fault]:
    endpoints, pods = services.endpoints(service, port, objects), backend.workloads
    no_secret, selector = _missing_secret(service, backend, objects), service.spec.get("selector")
    selects_nothing = selector and not pods and objects.has_all(kinds.POD, *kinds.WORKLOADS)
    restore = "Restore the webhook's pods, or correct the Service's selector."
    if endpoints and any(each.is_ready for each in endpoints):
        if no_secret:
            yield Fault("doubt", f"{no_secret}, so no new pod can start", "Restore that Secret.")
        if selects_nothing:
            cause = f"the selector of {service} matches no pod, so its endpoints may be stale"
            yield Fault("doubt", cause, restore)
        return
    # Files may omit the EndpointSlices that a controller creates for a Service with a selector.
    is_complete = objects.has_all(kinds.ENDPOINT_SLICE) and (objects.server or not selector)
    is_unready = pods and all(placement.missing(pod) == "all" for pod in pods)
    cause = f"{service} has no ready endpoint"
    if pods and all(number(pod.object.spec, "replicas") == 0 for pod in pods):
        cause += f" ({pods[0].object} is scaled to 0 replicas)"
        remedy = f"Scale {pods[0].object} up."
        yield Fault("down" if objects.is_whole else "doubt", cause, remedy, needs_pods=True)
    elif selects_nothing:
        wanted = ",".join(f"{k}={text(v)}" for k, v in mapping(service.spec, "selector").items())
        yield Fault("down", f"{cause} (its selector matches no pod: {wanted})", restore)
    elif endpoints is not None or is_complete or (is_unready and objects.is_whole):
        events = f"kubectl -n {quote(service.namespace)} get events"
        remedy = f"Run `{events}` to see why the webhook's pods are not ready."
        pod = pod_causes.of((each.object for each in pods), objects)
        if no_secret:
            cause, remedy = f"{cause} ({no_secret})", "Restore that Secret."
        elif pod:
            cause, remedy = f"{cause}: {pod}", pod.remedy
        # A new pod would fail just as this one does.
        is_futile = (
            pod and pod.pod and pod.topic in ("crash", "image", "memory", "probe", "registry")
        )
        yield Fault("down", cause, remedy, needs_pods=bool(pods) and not is_futile, pod=pod)
    else:
        why = objects.why_unknown(kinds.ENDPOINT_SLICE)
        yield Fault("unchecked", f"the EndpointSlice of {service} was not read ({why})")


def _network(service: Object, port: Json, backend: Backend, objects: Objects) -> Iterator[Fault]:
    selector = {key: text(value) for key, value in mapping(service.spec, "selector").items()}
    peers = [Peer.of(each) for each in backend.workloads]
    if selector and not peers:
        peers = [Peer(namespace=service.namespace, labels=selector, has_all_labels=False)]
    verdicts = [
        network.reaches(objects, peer, services.target_number(port, peer.workload))
        for peer in peers
    ]
    if not verdicts or any(verdict.allowed for verdict in verdicts):
        return
    target = services.target_number(port, peers[0].workload)
    policies = wording.listed(verdicts[0].policies)
    place = f"port {target or services.target_of(port)} of the pods of {service}"
    if any(each.allowed is None for each in verdicts):
        yield Fault("unchecked", f"{policies} may stop the API server from reaching {place}")
        return
    caller, caveat = network.caller(objects), network.caveat(objects, service.namespace)
    fix = None
    if target and caller.addresses and caller.namespace is None:
        fix = _allowing(service, selector, target, [*caller.addresses, *network.tunnels(objects)])
    yield Fault(
        # Loose files may lack the policy that opens the port.
        "down" if objects.has_all(kinds.NETWORK_POLICY) and not caveat else "doubt",
        f"traffic from the API server to {place} is denied by {policies}{caveat}",
        f"Allow ingress to {place} from the control plane's addresses. Use the container's port"
        " and an ipBlock: no podSelector or namespaceSelector matches the API server.",
        network_policy=fix,
    )


def _overlay(service: Object, port: Json, backend: Backend, objects: Objects) -> Iterator[Fault]:
    plugin = objects.derived(network.unreachable_overlay)
    if not plugin or all(each.on_host_network for each in backend.workloads):
        return
    found = services.endpoints(service, port, objects) or []
    if not any(network.is_beside_the_nodes(each.address, objects) for each in found):
        yield Fault(
            "doubt",
            f"the control plane of EKS cannot reach the pod addresses that {plugin} gives out",
            f"Run {backend.workloads[0].object} with hostNetwork: true, on a port that is free on"
            " the nodes. Or give pods addresses of the VPC.",
        )


def _allowing(service: Object, selector: Json, port: int, addresses: list[str]) -> Json:
    from netaddr import IPNetwork

    sources = [{"ipBlock": {"cidr": str(IPNetwork(address))}} for address in addresses]
    name = f"api-server-to-{service.name}-{port}"
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": name, "namespace": service.namespace},
        "spec": {
            "podSelector": {"matchLabels": selector},
            "policyTypes": ["Ingress"],
            "ingress": [{"from": sources, "ports": [{"protocol": "TCP", "port": port}]}],
        },
    }
