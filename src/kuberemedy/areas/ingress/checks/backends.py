"""The far end of a path: the Service's port, its endpoints, and the policies on the way."""

import re
from collections.abc import Iterator
from dataclasses import replace
from shlex import quote

from kuberemedy.areas.ingress.model import hops
from kuberemedy.areas.ingress.model.exposures import Target
from kuberemedy.areas.ingress.model.hops import Hop
from kuberemedy.core import wording
from kuberemedy.kube import kinds, netpol, services
from kuberemedy.kube.netpol import Peer, Verdict
from kuberemedy.kube.objects import Json, Object, Objects, is_ready, mapping, text
from kuberemedy.kube.workloads import Workload, protocol_of

_BY_NUMBER = {
    "22": "SSH", "2222": "SSH", "25": "SMTP", "53": "DNS", "389": "LDAP", "1433": "SQL Server",
    "1883": "MQTT", "3306": "MySQL", "3389": "RDP", "5432": "PostgreSQL", "5672": "AMQP",
    "5900": "VNC", "6379": "Redis", "9092": "Kafka", "27017": "MongoDB",
}  # fmt: skip
_BY_NAME = {
    "ssh": "SSH", "sshd": "SSH", "sftp": "SSH", "smtp": "SMTP", "dns": "DNS", "ldap": "LDAP",
    "mqtt": "MQTT", "mysql": "MySQL", "rdp": "RDP", "postgres": "PostgreSQL", "amqp": "AMQP",
    "postgresql": "PostgreSQL", "vnc": "VNC", "redis": "Redis", "mongodb": "MongoDB",
}  # fmt: skip
# Their servers speak first, so a client cannot begin with TLS.
PLAIN_AT_FIRST = ("SSH", "MySQL")
_WEB = {"http", "https", "http2", "h2c", "grpc", "web", "ws", "wss", "ui", "metrics", "dashboard"}
# As in redis-commander, which is a web page.
_FRONT_ENDS = {"admin", "api", "commander", "console", "exporter", "express", "insight", "webui"}


def words_of(port: Json | None) -> set[str]:
    names = " ".join(text(port, key) for key in ("name", "appProtocol", "targetPort"))
    return set(re.split(r"[^a-z0-9]+", names.lower()))


def speaks(port: Json | None, *numbers: object) -> str:
    """The protocol that a port's name or number suggests, if it is not HTTP."""
    words = words_of(port)
    if words & (_WEB | _FRONT_ENDS):
        return ""
    named = (_BY_NAME[word] for word in sorted(words) if word in _BY_NAME)
    given = [text(port, "targetPort"), text(port, "port"), *map(str, numbers)]
    return next(named, "") or next((_BY_NUMBER[n] for n in given if n in _BY_NUMBER), "")


def never_tls(source: object, protocol: str) -> Hop:
    message = f"{source} expects TLS with SNI, which {protocol} never sends first"
    remedy = "Remove the route's tls section, and match HostSNI(`*`)."
    return hops.broken("tls", "ingress.sni-without-tls", message, remedy)


class Backend:
    def __init__(self, objects: Objects, target: Target, protocol: str) -> None:
        self.objects, self.target, self.protocol = objects, target, protocol
        self.service, self.port = target.service_in(objects), target.port_in(objects, protocol)

    def examine(self, source: Peer, named_by: str) -> Iterator[Hop]:
        service, port = self.service, self.port
        if service is None:
            yield self._no_service(named_by)
        elif text(service.spec, "type") == "ExternalName":
            name = text(service.spec, "externalName")
            yield hops.unknown("backend", f"{service} points outside the cluster, to {name}")
        elif port is None:
            yield self._no_port(service, named_by)
        else:
            target = services.target_of(port)
            yield Hop("backend", f"{service} maps port {text(port, 'port')} to {target}")
            pods = services.selected(service, self.objects)
            yield self._endpoints(service, port, pods)
            yield from _undeclared(service, port, pods)
            yield self._policies(source, service, port, pods)

    def by_target_port(self) -> Json | None:
        """The Service's port, if the target wrongly names that port's targetPort."""
        ports = services.ports(self.service) if self.service and not self.port else []
        alike = (each for each in ports if protocol_of(each) == self.protocol)
        return next((p for p in alike if services.target_of(p) == self.target.port), None)

    def _no_service(self, named_by: str) -> Hop:
        target, objects = self.target, self.objects
        if not objects.has_all(kinds.SERVICE):
            return hops.unread("backend", f"Service {target.service}", objects, kinds.SERVICE)
        every = objects.of(kinds.SERVICE)
        near = [s for s in every if target.namespace == s.namespace or target.name == s.name]
        names = sorted(f"{each.key} ({services.describe_ports(each)})" for each in near or every)
        message = f"{named_by} names Service {target.service}, which does not exist"
        remedy = f"Name an existing Service: {hops.listed(names)}."
        return hops.broken("backend", "ingress.service-missing", message, remedy)

    def _no_port(self, service: Object, named_by: str) -> Hop:
        message = (
            f"{named_by} names the {self.protocol} port {self.target.port} of {service}, which has"
            f" only {services.describe_ports(service)}"
        )
        remedy = "Use the number or the name of one of the Service's ports."
        if port := self.by_target_port():
            message += f"; {self.target.port} is the targetPort"
            remedy = f"Use the Service's own port: {service.key}:{text(port, 'port')}."
        return hops.broken("backend", "ingress.service-port-missing", message, remedy)

    def _endpoints(self, service: Object, port: Json, pods: list[Workload]) -> Hop:
        objects = self.objects
        found = services.endpoints(service, port, objects)
        if ready := [f"{each.address}:{each.port}" for each in found or () if each.is_ready]:
            return Hop("endpoints", f"{service} is ready at {wording.listed(ready, 3)}")
        running = [each.object for each in pods if each.object.kind == "Pod" and each.object.status]
        has_no_port = bool(pods) and not any(services.target_number(port, pod) for pod in pods)
        if found is None and not has_no_port:
            in_files = not objects.server and any(p.object.spec.get("replicas") != 0 for p in pods)
            if in_files and any(map(is_ready, running)):
                return Hop("endpoints", f"{service} selects a ready pod")
            # Manifests show what will run, and never its endpoints.
            if (in_files and not running) or not objects.has_all(kinds.ENDPOINT_SLICE):
                what = f"the EndpointSlice of {service}"
                return hops.unread("endpoints", what, objects, kinds.ENDPOINT_SLICE)
        selector = ",".join(f"{k}={v}" for k, v in mapping(service.spec, "selector").items())
        why = f"no ready pod has {selector}" if selector else "it has no selector"
        if has_no_port:
            why = f"its pods have no port named {services.target_of(port)}"
        elif found:
            names = dict.fromkeys(each.pod or each.address for each in found)
            why = f"{hops.listed(names)} {wording.plural(len(names), 'is', 'are')} not ready"
        message = f"{service} has no ready endpoint for port {text(port, 'port')} ({why})"
        command = f"kubectl -n {quote(service.namespace)} describe pods -l {quote(selector)}"
        remedy = f"Run `{command}` to see why." if selector else ""
        hop = hops.broken("endpoints", "ingress.no-endpoints", message, remedy)
        return hop if has_no_port else hops.explained(hop, (each.object for each in pods), objects)

    def _policies(self, source: Peer, service: Object, port: Json, pods: list[Workload]) -> Hop:
        found = services.endpoints(service, port, self.objects) or []
        labels = {key: text(value) for key, value in mapping(service.spec, "selector").items()}
        unread = Peer(namespace=service.namespace, labels=labels, has_all_labels=False)
        peers = [*map(Peer.of, pods)] or [replace(unread, addresses=[e.address for e in found])]
        verdicts = []
        for peer in peers:
            target = services.target_number(port, peer.workload)
            number = target or next((each.port for each in found), None)
            verdict = netpol.check(self.objects, source, peer, self.protocol, number)
            verdicts.append((verdict, number))
        worst, number = min(verdicts, key=lambda each: [False, None, True].index(each[0].allowed))
        way = f"from the controller to {service} on {self.protocol.lower()}/{number}"
        return policy_hop(self.objects, worst, way)


def policy_hop(objects: Objects, verdict: Verdict, way: str) -> Hop:
    names, direction = hops.listed(verdict.policies), verdict.direction
    if verdict.allowed is False:
        message = f"{direction} {way} is denied by {names}"
        remedy = f"Add an {direction} rule that allows it. Use the pod's port, not the Service's."
        return hops.broken("policy", "ingress.policy-blocks", message, remedy)
    if verdict.allowed is None:
        return hops.unknown("policy", f"{names} may deny {direction} {way}")
    if not objects.has_all(kinds.NETWORK_POLICY):
        return Hop("policy", f"no NetworkPolicy that was read blocks traffic {way}", "unknown")
    return Hop("policy", f"no NetworkPolicy blocks traffic {way}")


def _undeclared(service: Object, port: Json, pods: list[Workload]) -> Iterator[Hop]:
    """A pod may listen on a port that it does not declare, so this is only a hint."""
    declared = sorted({text(each, "containerPort") for pod in pods for each in pod.ports})
    target = services.target_of(port)
    if target.isdigit() and declared and target not in declared:
        message = (
            f"{service} has targetPort {target}, but its pods declare only {hops.listed(declared)}"
        )
        remedy = "If nothing listens on that port, correct the Service's targetPort."
        yield hops.warning("endpoints", "ingress.target-port-undeclared", message, remedy)
