"""The parts of an IngressRouteTCP or IngressRouteUDP for which Traefik drops its router."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from kuberemedy.areas.ingress.model import hops
from kuberemedy.areas.ingress.model.controllers import traefik_needs
from kuberemedy.areas.ingress.model.controllers.base import Route
from kuberemedy.areas.ingress.model.controllers.traefik_settings import Static
from kuberemedy.areas.ingress.model.exposures import Target
from kuberemedy.areas.ingress.model.hops import Hop
from kuberemedy.areas.ingress.model.kinds import MIDDLEWARE, OLD_MIDDLEWARE, TRANSPORT
from kuberemedy.core.kinds import Kind
from kuberemedy.kube import kinds
from kuberemedy.kube.objects import Json, Object, Objects, dig, mappings, text

CRD = "providers.kubernetescrd"
_INVALID, _NOT_ALLOWED = "ingress.entry-invalid", "ingress.reference-not-allowed"
_MATCHER = re.compile(
    r"""(?i)(HostSNI(Regexp)?|ClientIP|ALPN)\(\s*(`[^`]+`|"[^"]+")(,\s*`[^`]+`)*\s*\)"""
)


@dataclass(frozen=True)
class Rule:
    objects: Objects
    traefik: Object
    version: traefik_needs.Version
    static: Static
    holder: Object
    body: Json

    def follow(self, route: Route) -> None:
        route.hops += self._skipped(self.holder)
        match = text(self.body, "match")
        if self.holder.kind.endswith("TCP"):
            rest = _MATCHER.sub("", match)
            if rest == match or rest.strip("!&|() \n"):
                message = f"{self.holder} has the match {match!r}, which Traefik cannot parse"
                route.hops.append(hops.broken("route", _INVALID, message, "Write HostSNI(`*`)."))
            route.is_selective = "clientip" in match.lower() or "tls" in self.holder.spec
        for each in mappings(self.body, "middlewares"):
            kind = MIDDLEWARE if self.holder.group == MIDDLEWARE.group else OLD_MIDDLEWARE
            found = self._find(route, kind, text(each, "namespace"), text(each, "name"))
            route.is_selective |= not found or any(key.startswith("ip") for key in found.spec)
        for each, target in zip(mappings(self.body, "services"), route.targets, strict=True):
            route.encrypts |= each.get("tls") is True
            sends = each.get("proxyProtocol") is not None
            if name := text(each, "serversTransport"):
                found = self._find(route, TRANSPORT, "", name)
                # With a transport, Traefik no longer reads the route's own setting.
                is_read = sends and self.version < (3, 5)
                sends = is_read or bool(found and found.spec.get("proxyProtocol") is not None)
            route.encodes |= sends
            route.hops += self._backend(each, target)

    def _find(self, route: Route, kind: Kind, namespace: str, name: str) -> Object | None:
        objects, own, (name, _, provider) = self.objects, self.holder.namespace, name.partition("@")
        what = f"the {kind.kind} {name}"
        if provider not in ("", "kubernetescrd"):
            message = f"{self.holder} uses {what} of the provider {provider}, which was not read"
            route.hops.append(hops.unknown("route", message))
            return None
        if (provider or namespace not in ("", own)) and not self.may_cross:
            message = f"{self.holder} names {what} across namespaces, which {self.traefik} forbids"
            remedy = f"Give only its name, and put it in {own}. Or set --{CRD}.allowCrossNamespace."
            route.hops.append(hops.broken("route", _NOT_ALLOWED, message, remedy))
            return None
        key = name if provider else f"{namespace or own}-{name}"
        every = (
            *objects.of(kind),
            *(objects.of(OLD_MIDDLEWARE) if kind == MIDDLEWARE and self.version < (3, 0) else ()),
        )
        found = next((each for each in every if f"{each.namespace}-{each.name}" == key), None)
        if found:
            route.hops += self._skipped(found)
        elif objects.has_all(kind):
            message = f"{self.holder} uses {what}, which does not exist, so Traefik drops the route"
            remedy = f"Create it in {namespace or own}, or remove it from the route."
            route.hops.append(hops.broken("route", _INVALID, message, remedy))
        else:
            is_optional = kind.resource in objects.unread
            unread = hops.unread("route", what, objects, kind)
            route.hops.append(Hop("route", unread.text, "unknown") if is_optional else unread)
        return found

    @property
    def may_cross(self) -> bool:
        setting = f"{CRD}.allowcrossnamespace"
        is_default = self.version < (2, 4, 10) and setting not in self.static.values
        return is_default or self.static.has(setting)

    def _skipped(self, item: Object) -> Iterator[Hop]:
        selector = self.static.values.get(f"{CRD}.labelselector", "")
        if not traefik_needs.selects(selector, item.labels):
            yield unselected(self.traefik, f"{CRD}.labelSelector={selector}", item)
        watched = self.static.values.get(f"{CRD}.namespaces", "")
        if item is not self.holder and watched and item.namespace not in re.split(r",\s*", watched):
            message = f"{self.traefik} watches only {watched}, so it ignores {item}"
            remedy = f"Add {item.namespace} to --{CRD}.namespaces."
            yield hops.broken("watch", "ingress.namespace-not-watched", message, remedy)

    def _backend(self, written: Json, target: Target) -> Iterator[Hop]:
        is_allowed = self.version < (2, 4, 10) or self.static.has(
            f"{CRD}.allowexternalnameservices"
        )
        remedy = f"Set --{CRD}.allowExternalNameServices=true, or route to a Service with pods."
        yield from refused_backend(self.objects, self.holder, target, "" if is_allowed else remedy)
        if isinstance(written.get("port"), str) and target.port.isdigit():
            message = f'{self.holder} has the port "{target.port}" in quotes, which makes it a name'
            yield hops.broken("route", _INVALID, message, "Remove the quotes.")
        if self.version >= (3, 1) and not written.get("nativeLB"):
            yield from unmarked_endpoints(self.objects, target)


def unselected(traefik: Object, setting: str, item: Object) -> Hop:
    message = f"{traefik} has --{setting}, so it ignores {item}"
    return hops.broken("watch", "ingress.not-selected", message, f"Give {item} those labels.")


def refused_backend(objects: Objects, holder: Object, target: Target, remedy: str) -> Iterator[Hop]:
    """With no remedy, an ExternalName is allowed."""
    service = target.service_in(objects)
    if remedy and service and text(service.spec, "type") == "ExternalName":
        message = f"{holder} routes to {service}, and Traefik refuses an ExternalName"
        yield hops.broken("route", _NOT_ALLOWED, message, remedy)


def unmarked_endpoints(objects: Objects, target: Target) -> Iterator[Hop]:
    """To Kubernetes an endpoint with no condition is ready, and to Traefik it is not."""
    named = {"kubernetes.io/service-name": target.name}
    slices = objects.labelled(kinds.ENDPOINT_SLICE, target.namespace, named)
    marks = [dig(e, "conditions", "ready") for s in slices for e in mappings(s.body, "endpoints")]
    if None in marks and True not in marks:
        message = f"no endpoint of {slices[0]} is marked as ready, so Traefik uses none"
        remedy = "Give each endpoint `conditions: {ready: true}`."
        yield hops.broken("endpoints", "ingress.entry-invalid", message, remedy)
