"""The findings about paths, Ingresses and Helm values."""

import os
from collections.abc import Iterable, Iterator, Sequence

from kuberemedy.areas.ingress.checks import backends, connections
from kuberemedy.areas.ingress.checks.paths import SOURCE_RANGES, Path
from kuberemedy.areas.ingress.model import hops
from kuberemedy.areas.ingress.model.hops import Hop, State
from kuberemedy.areas.ingress.model.values import Values
from kuberemedy.core import wording
from kuberemedy.core.findings import Finding, Severity
from kuberemedy.core.snapshot import Document
from kuberemedy.kube import kinds, manifests, services
from kuberemedy.kube.objects import Json, Object, Objects, dig, mapping, mappings, text
from kuberemedy.kube.workloads import protocol_of

_SEVERITIES: dict[str, Severity] = {"broken": "error", "note": "info"}
_PORT_KEYS = ("number", "servicePort", "port", "targetPort", "containerPort")
_PASSTHROUGH = "nginx.ingress.kubernetes.io/ssl-passthrough"


def sentence(words: str) -> str:
    is_name = words.startswith(("allowedRoutes", "tcp/", "udp/"))
    return (words if is_name else words[:1].upper() + words[1:]) + "."


def of_hop(hop: Hop, subject: str, evidence: Iterable[str] = ()) -> Finding:
    return Finding(
        id=hop.id,
        severity=_SEVERITIES.get(hop.state, "warning"),
        host=None,
        subject=subject,
        summary=sentence(hop.text),
        evidence=[*evidence, *hop.log],
        remedy=hop.remedy,
        unchecked=hop.state == "unknown",
    )


def finding(
    name: str,
    state: State,
    subject: str,
    message: str,
    remedy: str = "",
    evidence: Iterable[str] = (),
) -> Finding:
    """For a fault that is not a hop of any path."""
    return of_hop(Hop("", message, state, name, remedy), subject, evidence)


def of_path(path: Path, remedy: Sequence[str]) -> Iterator[Finding]:
    """The first finding shows the whole path, and has the id of its first broken hop."""
    port, controller = path.front.public, path.controller.object.key
    goal = f"{wording.listed(path.targets) or 'any Service'} through {controller}"
    faults = path.having("broken") or path.having("unknown")
    first = faults[0] if faults else Hop("", "", "note", "ingress.path-open")
    is_seen = any(hop.name == connections.NAME and hop.state == "ok" for hop in path.hops)
    how = "and a connection to it works" if is_seen else "according to the objects"
    more = f" (1 of {len(faults)} problems)" if len(faults) > 1 else ""
    fails = "has the wrong sources for" if first.id == SOURCE_RANGES else "does not reach"
    message = {
        "broken": f"{port} {fails} {goal}, because {first.text}{more}",
        "unknown": f"{port} to {goal} was not fully checked, because {first.text}{more}",
        "note": f"{port} reaches {goal}, {how}",
    }[first.state]
    advice = "\n".join([*dict.fromkeys(hop.remedy for hop in faults if hop.remedy), *remedy])
    yield finding(first.id, first.state, str(port), message, advice, hops.drawn(path.hops))
    yield from (of_hop(hop, str(port)) for hop in path.having("warning", "note"))


def http_ingresses(objects: Objects, served: set[str]) -> Iterator[Finding]:
    """`served`: the Services that a TCP or UDP port is routed to, or will be."""
    for ingress in objects.of(kinds.INGRESS):
        if ingress.annotations.get(_PASSTHROUGH) == "true":
            continue
        its_class = ingress.annotations.get("kubernetes.io/ingress.class")
        is_alb = "alb" in (its_class, text(ingress.spec, "ingressClassName"))
        for name, written in dict.fromkeys(_backends(ingress)):
            service = objects.get(kinds.SERVICE, ingress.namespace, name)
            port = service and _port_of(service, written)
            is_udp = bool(port and protocol_of(port) == "UDP")
            stated = port or {"port" if written.isdigit() else "name": written}
            if not (protocol := backends.speaks(stated) or ("UDP" if is_udp else "")):
                continue
            key, own = f"{ingress.namespace}/{name}", text(port, "port") or written
            public = f"{'udp' if is_udp else 'tcp'}/{22 if protocol == 'SSH' else own}"
            # With only a port number to go by, it may be a web server after all.
            is_certain = bool(port) or protocol == "SSH"
            expose = "" if key in served else f", and run `fix --expose {public}={key}:{own}`"
            yield finding(
                "ingress.http-only",
                "broken" if is_certain and key not in served else "warning",
                ingress.key,
                f"{ingress} points at port {written} of Service {key}, which is {protocol}, but an"
                f" {'ALB ' if is_alb else ''}Ingress carries only HTTP",
                f"Remove that rule from the Ingress{expose}.",
            )


def dotted_numbers(documents: Iterable[Document]) -> Iterator[Finding]:
    for document in documents:
        if not manifests.kinds_in(document.text) & {"Ingress", "Service"} or "{{" in document.text:
            continue
        for remark in manifests.parse(document.text, document.name).dotted:
            if remark.key in _PORT_KEYS:
                yield finding(
                    "ingress.number-with-dot",
                    "note",
                    f"{document.name}:{remark.line}",
                    f"`{remark.key}: {remark.written}` on line {remark.line} of {document.name}"
                    f" means {int(float(remark.written))} to kubectl and the API server, so it is"
                    " not the cause of any fault",
                    "Remove the dot anyway. Python tools send a float, which is refused.",
                )


def misplaced_ports(values: Values) -> Iterator[Finding]:
    for section in ("tcp", "udp") if values.chart == "ingress-nginx" else ():
        entries = mapping(values.data, "controller", section)
        for key in filter(str.isdigit, entries):
            place, entry = f"controller.{section}", text(entries, key)
            yield finding(
                "ingress.values-misplaced",
                "broken" if dig(values.data, section, key) is None else "warning",
                f"{place}.{key}",
                f"the chart ignores port {key} in {os.path.basename(values.file)}, because it is"
                f" under {place} and not under the top-level key {section}",
                f"Move the port, or run `fix --expose {section}/{key}={entry}`.",
                [f"{place}.{key}: {entry}"],
            )


def _backends(ingress: Object) -> list[tuple[str, str]]:
    paths = [p for rule in mappings(ingress.spec, "rules") for p in mappings(rule, "http", "paths")]
    holders = (mapping(each, "backend") for each in (ingress.spec, *paths))
    found = []
    for backend in filter(None, (mapping(ingress.spec, "defaultBackend"), *holders)):
        port = mapping(backend, "service", "port")
        name = text(backend, "service", "name") or text(backend, "serviceName")
        written = text(port, "number") or text(port, "name") or text(backend, "servicePort")
        found.append((name, written))
    return found


def _port_of(service: Object, written: str) -> Json | None:
    by_target = (port for port in services.ports(service) if services.target_of(port) == written)
    return (
        services.find_port(service, written, "TCP")
        or services.find_port(service, written, "UDP")
        or next(by_target, None)
    )
