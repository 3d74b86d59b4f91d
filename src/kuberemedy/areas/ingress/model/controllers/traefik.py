"""Traefik: an entry point listens, and an IngressRouteTCP or IngressRouteUDP is bound to it."""

import re
from collections.abc import Iterator
from functools import cached_property

from kuberemedy.areas.ingress.model import hops
from kuberemedy.areas.ingress.model.controllers import (
    base,
    traefik_needs,
    traefik_routes,
    traefik_settings,
)
from kuberemedy.areas.ingress.model.controllers.base import Controller, Goal, Route, Value
from kuberemedy.areas.ingress.model.controllers.traefik_routes import CRD
from kuberemedy.areas.ingress.model.exposures import Port, Target
from kuberemedy.areas.ingress.model.hops import Hop
from kuberemedy.areas.ingress.model.kinds import OLD_TRAEFIK_ROUTES, TRAEFIK_ROUTES
from kuberemedy.core.kinds import Kind
from kuberemedy.kube import edits
from kuberemedy.kube.edits import ObjectChange, Part
from kuberemedy.kube.objects import Json, Object, mappings, text, texts

_CLASS = "kubernetes.io/ingress.class"
_EVERY_NAME = "HostSNI(`*`)"
_BUILT_IN = ("web", "websecure", "traefik", "metrics", "http", "https")
# The chart's pods may not bind a port below 1024.
_UNPRIVILEGED = 8000


class Traefik(Controller):
    product = "Traefik"
    chart = "traefik"
    ranges_value = ("service", "spec", "loadBalancerSourceRanges")

    @cached_property
    def static(self) -> traefik_settings.Static:
        return traefik_settings.read(self)

    @cached_property
    def version(self) -> traefik_needs.Version:
        return traefik_needs.version_of(self)

    def faults(self) -> Iterator[Hop]:
        yield from super().faults()
        yield from self.binding()
        needed = traefik_needs.own_kinds(self.version) if self.static.has(CRD) else {}
        if lacking := traefik_needs.unserved(needed, self.objects):
            message = (
                f"{self.object} reads none of its own routes, because the cluster does not serve"
                f" {hops.listed(lacking)} in traefik.io"
            )
            remedy = (
                "Apply the CRDs of this Traefik's release. `helm upgrade` does not update CRDs."
            )
            yield hops.broken("provider", "ingress.kind-not-served", message, remedy)

    def binding(self) -> Iterator[Hop]:
        return traefik_needs.binding(self, (p.number for p in self.static.entry_points().values()))

    def new_binding(self, listen: Port) -> Iterator[Hop]:
        """An entry point that it cannot bind would stop every other port too."""
        bound = [each.number for each in self.static.entry_points().values()]
        if not self.entry_point(listen) and min(bound, default=65536) > listen.number:
            yield from traefik_needs.binding(self, [listen.number], is_new=True)

    @property
    def serves_http_unrouted(self) -> bool:
        return True

    def entry_point(self, listen: Port) -> str | None:
        return next((n for n, port in self.static.entry_points().items() if port == listen), None)

    def reserved(self) -> set[int]:
        return {p.number for name, p in self.static.entry_points().items() if name in _BUILT_IN}

    def ports(self) -> list[Port]:
        return [p for p in self.static.entry_points().values() if self._bound(p, is_named=True)]

    def listen_port(self, public: Port) -> Port:
        taken = self.static.entry_points()
        if self.port_name(public) in taken:
            return taken[self.port_name(public)]
        if public in taken.values() and public.number not in self.reserved():
            return public
        first = public.number + (_UNPRIVILEGED if public.number < 1024 else 0)
        free = (Port(public.protocol, n) for n in (*range(first, 65536), *range(1024, first)))
        return next(port for port in free if port not in taken.values())

    def listening(self, listen: Port) -> Hop:
        if name := self.entry_point(listen):
            return Hop("entry point", f"{self.object} listens on {listen} as {name}")
        if not self.static.source:
            message = f"the configuration file of {self.object} was not read"
            return hops.unknown("entry point", message, stops=True)
        message = f"{self.object} has no entry point on {listen}"
        if self.runs_a_script or self.static.source != "flags":
            place = "shell script" if self.runs_a_script else self.static.source
            remedy = f"Add an entry point with the address {_address(listen)} to Traefik's {place}."
            return hops.broken("entry point", "ingress.listener-missing", message, remedy)
        return hops.fixable("entry point", "ingress.listener-missing", message)

    def decodes(self, listen: Port) -> bool:
        return self.static.has(f"entrypoints.{self.entry_point(listen)}.proxyprotocol")

    def route(self, listen: Port, wanted: Target | None) -> Route:
        route = Route([self.listening(listen)], decodes=self.decodes(listen))
        if not self.static.source:
            return route
        route.hops += self.new_binding(listen)
        if not self.static.has(CRD):
            message = f"{self.object} lacks --{CRD}, so it reads no IngressRouteTCP"
            remedy = "Enable that provider, or choose a Gateway that this Traefik serves."
            route.hops.append(hops.broken("provider", "ingress.provider-off", message, remedy))
        route.hops += self._catch_alls(listen, wanted)
        rules = [(o, rule) for o in self._bound(listen) for rule in mappings(o.spec, "routes")]
        ours = [pair for pair in rules if wanted and wanted.service in _services(*pair)]
        # With TLS, many routes share an entry point, each under its own name.
        plain = [(o, rule) for o, rule in rules if "tls" not in o.spec and _is_catch_all(rule)]
        usable = [pair for pair in rules if not wanted or "tls" not in pair[0].spec]
        chosen = ours or plain or usable
        if not chosen:
            route.hops += self._no_route(listen, wanted)
            return route
        holder, rule = min(
            chosen, key=lambda pair: (not self._is_selected(pair[0]), pair not in plain)
        )
        route.holder, route.source = holder, str(holder)
        route.targets = [target_of(holder, each) for each in mappings(rule, "services")]
        parts = traefik_routes.Rule(
            self.objects, self.object, self.version, self.static, holder, rule
        )
        route.hops += self._rule(holder, rule, route.targets, may_cross=parts.may_cross)
        parts.follow(route)
        others = [each for each, other in plain if other is not rule and self._is_selected(each)]
        if others and (holder, rule) in plain:
            message = f"{holder} and {others[0]} both match every connection on {listen}"
            remedy = "Give each route its own entry point."
            route.hops.append(hops.broken("route", "ingress.port-collision", message, remedy))
        return route

    def unserved_routes(self) -> Iterator[Hop]:
        """Routes in an API group or on an entry point that this Traefik does not have."""
        known = {self.static.name_of(n): port for n, port in self.static.entry_points().items()}
        for protocol, old in OLD_TRAEFIK_ROUTES.items():
            moved = {each.key for each in self._routes(protocol)}
            for each in () if old in self._kinds(protocol) else self.objects.of(old):
                if each.key not in moved:
                    message = f"{each} is in the group traefik.containo.us, so Traefik 3 ignores it"
                    remedy = "Move the route to the API group traefik.io."
                    yield hops.broken(each.key, "ingress.kind-not-served", message, remedy)
        for protocol in TRAEFIK_ROUTES if self.static.source else ():
            for each in self._routes(protocol):
                names = texts(each.spec, "entryPoints")
                if names and not any(n in known and known[n].protocol == protocol for n in names):
                    lack = f"{self.object} has no {protocol} entry point {names[0]}"
                    message = f"{each} gets no traffic, because {lack}"
                    remedy = f"Add that entry point, or use an existing one: {hops.listed(known)}."
                    yield hops.broken(each.key, "ingress.listener-missing", message, remedy)

    def open_entry_point(self, goal: Goal) -> list[ObjectChange]:
        if self.entry_point(goal.listen):
            return []
        word = f"--entryPoints.{self.port_name(goal.public)}.address={_address(goal.listen)}"
        return self.change_workload(self.argument(word))

    def close_entry_point(self, listen: Port) -> list[ObjectChange]:
        name = self.entry_point(listen)
        if name is None or name in _BUILT_IN:
            return []
        words = [w for w in self.words if w.lower().startswith(f"--entrypoints.{name}.")]
        return self.without(words) if all("=" in word for word in words) else []

    def opening(self, goal: Goal, route: Route) -> list[ObjectChange]:
        protocol, target = goal.listen.protocol, goal.target
        kind, changes = self._kinds(protocol)[0], self.open_entry_point(goal)
        backend = {"name": target.name, "port": self.port_number(target, protocol)}
        rule = {**({"match": _EVERY_NAME} if protocol == "TCP" else {}), "services": [backend]}
        if holder := route.holder:
            return changes + self._corrected(holder, goal)
        name = self._as_written(self.entry_point(goal.listen)) or self.port_name(goal.public)
        version = self.objects.served.get(kind.resource, f"{kind.group}/v1alpha1")
        spec = {"entryPoints": [name], "routes": [rule]}
        own_name = f"{target.name}-{self.port_name(goal.public)}"
        made = base.new_object(version, kind, target.namespace, own_name, spec)
        if made.create and (its_class := self.static.values.get(f"{CRD}.ingressclass")):
            made.create["metadata"]["annotations"] = {_CLASS: its_class}
        if made.create and (labels := self._labels_to_be_selected()):
            made.create["metadata"]["labels"] = labels
        return [made, *changes]

    def _labels_to_be_selected(self) -> dict[str, str]:
        selector = self.static.values.get(f"{CRD}.labelselector", "")
        return dict(re.findall(r"([\w./-]+)\s*(?:==?|\sin\s*\()\s*([\w.-]+)", selector))

    def closing(self, listen: Port, route: Route, *, keep_flag: bool) -> list[ObjectChange]:
        changes = []
        if holder := route.holder:
            kind = self._kind_of(holder, listen.protocol)
            names = texts(holder.spec, "entryPoints")
            kept = [name for name in names if name.lower() != self.entry_point(listen)]
            if kept:
                made = edits.setting(holder.body, ["spec", "entryPoints"], kept)
                changes += self.change(holder, kind, made)
            elif names:
                changes.append(base.removal(holder, kind))
        return changes + self.close_entry_point(listen)

    def values(self, listen: Port, goal: Goal | None, route: Route) -> list[Value]:
        name = self._as_written(self.entry_point(listen))
        if goal is None:
            return [(["ports", name], None)] if name and name not in _BUILT_IN else []
        path: list[Part] = ["ports", name or self.port_name(goal.public)]
        stated: list[Value] = [([*path, "port"], listen.number)]
        stated.append(([*path, "expose", "default"], True))
        # The chart's defaults are not written, because the user's own values may omit them too.
        if goal.public.number != listen.number:
            stated.append(([*path, "exposedPort"], goal.public.number))
        if listen.protocol != "TCP":
            stated.append(([*path, "protocol"], listen.protocol))
        return [] if name in _BUILT_IN else stated

    def _as_written(self, name: str | None) -> str:
        return self.static.name_of(name or "")

    def _is_selected(self, route: Object) -> bool:
        selector = self.static.values.get(f"{CRD}.labelselector", "")
        return traefik_needs.selects(selector, route.labels)

    def _kinds(self, protocol: str) -> list[Kind]:
        new, old = TRAEFIK_ROUTES[protocol], OLD_TRAEFIK_ROUTES[protocol]
        return [new] if self.version >= (3, 0) else [new, old] if self.version >= (2, 10) else [old]

    def _routes(self, protocol: str) -> list[Object]:
        its_class = self.static.values.get(f"{CRD}.ingressclass")
        classes = [its_class] if its_class else ["", "traefik"]
        return [
            each
            for kind in self._kinds(protocol)
            for each in self.objects.of(kind)
            if (text(each.spec, "ingressClassName") or each.annotations.get(_CLASS, "")) in classes
        ]

    def _bound(self, listen: Port, *, is_named: bool = False) -> list[Object]:
        """A route that names no entry point is on the default ones, or else on all."""
        name = self.entry_point(listen)
        defaults = self.static.default_entry_points()
        is_default = name in defaults if defaults else not (is_named and name in _BUILT_IN)
        return [
            each
            for each in (self._routes(listen.protocol) if name else ())
            if self._as_written(name) in texts(each.spec, "entryPoints")
            or (is_default and not each.spec.get("entryPoints"))
        ]

    def _catch_alls(self, listen: Port, wanted: Target | None) -> Iterator[Hop]:
        """Routes that a new entry point would serve too."""
        if not wanted or self.static.default_entry_points() or self.entry_point(listen) is not None:
            return
        for each in self._routes(listen.protocol):
            matches_all = any(map(_is_catch_all, mappings(each.spec, "routes")))
            if matches_all and "tls" not in each.spec and not each.spec.get("entryPoints"):
                message = f"{each} names no entry point, so it would also capture {listen}"
                remedy = f"Set entryPoints in {each}."
                yield hops.broken("route", "ingress.port-collision", message, remedy)

    def _no_route(self, listen: Port, wanted: Target | None) -> Iterator[Hop]:
        kind = self._kinds(listen.protocol)[0]
        message = f"no {kind.kind} is bound to {listen} of {self.object}"
        old = self.objects.of(OLD_TRAEFIK_ROUTES[listen.protocol])
        if old and OLD_TRAEFIK_ROUTES[listen.protocol] not in self._kinds(listen.protocol):
            message += f", and Traefik 3 ignores {old[0]}, which is in traefik.containo.us"
        if self.lacks_kind(kind):
            message = f"the cluster does not serve {kind.kind}"
            remedy = "Install Traefik's CustomResourceDefinitions."
            yield hops.broken("route", "ingress.kind-not-served", message, remedy)
        elif listen.number in self.reserved():
            message = (
                f"{self.object} serves HTTP on {listen}, and a TCP route there would stop that"
            )
            yield hops.broken("route", "ingress.port-reserved", message, "Use another port.")
        else:
            yield self.no_route(kind, message)
        yield from self._watching(wanted.namespace) if wanted else ()

    def _watching(self, name: str) -> Iterator[Hop]:
        setting = f"{CRD}.namespaces"
        return self.watches(name, self.static.values.get(setting, ""), f"--{setting}")

    def _rule(
        self, holder: Object, rule: Json, targets: list[Target], *, may_cross: bool
    ) -> Iterator[Hop]:
        yield Hop("route", f"{holder} routes to {hops.listed(targets)}")
        for name in dict.fromkeys([holder.namespace, *(each.namespace for each in targets)]):
            yield from self._watching(name)
        if needs_sni(holder, rule):
            yield no_sni(holder, rule)
        elif "tls" in holder.spec:
            yield Hop("tls", f"{holder} accepts only TLS connections, and routes them by SNI")
        if not may_cross and any(each.namespace != holder.namespace for each in targets):
            message = f"{holder} names a Service in another namespace, which {self.object} forbids"
            remedy = f"Move the route to that namespace, or set --{CRD}.allowCrossNamespace."
            yield hops.broken("route", "ingress.reference-not-allowed", message, remedy)

    def _corrected(self, holder: Object, goal: Goal) -> list[ObjectChange]:
        protocol, made = goal.listen.protocol, []
        for index, rule in enumerate(mappings(holder.spec, "routes")):
            path: list[Part] = ["spec", "routes", {"#": index}]
            for position, each in enumerate(mappings(rule, "services")):
                found = target_of(holder, each)
                if found.service != goal.target.service:
                    continue
                if not self.is_same(found, goal.target, protocol):
                    port = self.port_number(goal.target, protocol)
                    place = [*path, "services", {"#": position}, "port"]
                    made += edits.setting(holder.body, place, port)
                if needs_sni(holder, rule):
                    made += edits.setting(holder.body, [*path, "match"], _EVERY_NAME)
        return self.change(holder, self._kind_of(holder, protocol), made)

    def _kind_of(self, route: Object, protocol: str) -> Kind:
        return next(kind for kind in self._kinds(protocol) if kind.group == route.group)


def needs_sni(holder: Object, rule: Json) -> bool:
    names_a_host = re.search(r"""Host(SNI|SNIRegexp)?\((?![`"]\*[`"])""", text(rule, "match"))
    return bool(names_a_host) and "tls" not in holder.spec


def no_sni(holder: Object, rule: Json) -> Hop:
    match = text(rule, "match")
    message = f"{holder} matches {match}, but without TLS a client sends no host name (SNI)"
    remedy = "Match HostSNI(`*`), and give the route its own entry point."
    is_simple = len(mappings(holder.spec, "routes")) == 1 and "&&" not in match
    return Hop("route", message, "broken", "ingress.sni-without-tls", remedy, not is_simple)


def _address(listen: Port) -> str:
    return f":{listen.number}/{listen.protocol.lower()}"


def target_of(holder: Object, service: Json) -> Target:
    namespace = text(service, "namespace") or holder.namespace
    return Target(namespace, text(service, "name"), text(service, "port"))


def _services(holder: Object, rule: Json) -> list[str]:
    return [target_of(holder, each).service for each in mappings(rule, "services")]


def _is_catch_all(rule: Json) -> bool:
    return text(rule, "match").strip().replace('"', "`") in ("", _EVERY_NAME)
