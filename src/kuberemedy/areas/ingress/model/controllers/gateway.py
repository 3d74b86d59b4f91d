"""Gateway API: a listener, and a TCPRoute or UDPRoute that is attached to it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from kuberemedy.areas.ingress.model import hops
from kuberemedy.areas.ingress.model.controllers import (
    base,
    gateway_access,
    gateway_status,
    traefik_needs,
    traefik_routes,
)
from kuberemedy.areas.ingress.model.controllers.base import Controller, Goal, Route, Value
from kuberemedy.areas.ingress.model.controllers.traefik import Traefik
from kuberemedy.areas.ingress.model.exposures import Port, Target
from kuberemedy.areas.ingress.model.hops import Hop
from kuberemedy.areas.ingress.model.kinds import (
    GATEWAY,
    GATEWAY_CLASS,
    GATEWAY_GROUP,
    GATEWAY_ROUTES,
    LISTENER_SET,
    TLS_ROUTE,
)
from kuberemedy.core.kinds import Kind
from kuberemedy.kube import edits, owners, selectors
from kuberemedy.kube.edits import ObjectChange, Part
from kuberemedy.kube.objects import Json, Object, dig, mapping, mappings, number, text
from kuberemedy.kube.workloads import Workload

TRAEFIK_CONTROLLER = "traefik.io/gateway-controller"
_PROVIDER = "providers.kubernetesgateway"
_CHANNEL = f"{_PROVIDER}.experimentalchannel"
_INSTALL = "Install the Gateway API CRDs of the release and channel that this Traefik's docs name."


def parent_key(parent: Json, item: Object) -> tuple[str, str]:
    namespace = text(parent, "namespace") or item.namespace
    return text(parent, "kind") or GATEWAY.kind, f"{namespace}/{text(parent, 'name')}"


def listener(name: str, port: Port, namespace: str) -> Json:
    """A listener that accepts routes only from the backend's namespace."""
    selector = {"matchLabels": {selectors.NAME_LABEL: namespace}}
    allowed = {
        "kinds": [{"group": GATEWAY_GROUP, "kind": GATEWAY_ROUTES[port.protocol].kind}],
        "namespaces": {"from": "Selector", "selector": selector},
    }
    return {"name": name, "protocol": port.protocol, "port": port.number, "allowedRoutes": allowed}


def route_spec(namespace: str, name: str, section: str, backend: Json) -> Json:
    """It states the API server's defaults, so that a GitOps tool sees no drift."""
    gateway = {"group": GATEWAY_GROUP, "kind": GATEWAY.kind, "namespace": namespace, "name": name}
    rule = {"backendRefs": [{"group": "", "kind": "Service", **backend}]}
    return {"parentRefs": [{**gateway, "sectionName": section}], "rules": [rule]}


@dataclass(eq=False)
class Gateway(Controller):
    # Traefik creates no Service or port for a listener, so its own ports must match too.
    traefik: Traefik | None = None

    product = "Gateway API"
    chart = "traefik"
    ranges_value = Traefik.ranges_value

    @cached_property
    def workload(self) -> Workload | None:
        return self.traefik.workload if self.traefik else None

    @property
    def serves_http_unrouted(self) -> bool:
        return self.traefik is not None

    def reserved(self) -> set[int]:
        others = (e for e in self.listeners() if text(e, "protocol") not in GATEWAY_ROUTES)
        return {number(each, "port") or 0 for each in others}

    def listeners(self) -> list[Json]:
        return [each for holder in self.holders for each in mappings(holder.spec, "listeners")]

    @cached_property
    def holders(self) -> list[Object]:
        """The Gateway, and the ListenerSets that name it, in the order of their precedence."""
        own = [
            each
            for each in self.objects.of(LISTENER_SET)
            if parent_key(mapping(each.spec, "parentRef"), each) == (GATEWAY.kind, self.object.key)
        ]
        own.sort(key=lambda each: (text(each.body, "metadata", "creationTimestamp"), each.key))
        return [self.object, *own]

    def ports(self) -> list[Port]:
        secure = (each for each in self.listeners() if self._attached(each, TLS_ROUTE))
        return [*super().ports(), *(Port("TCP", number(each, "port") or 0) for each in secure)]

    def faults(self) -> Iterator[Hop]:
        yield from super().faults()
        if self.traefik is None:
            return
        yield from self.traefik.binding()
        if lacking := self._unserved(is_experimental=self.traefik.static.has(_CHANNEL)):
            message = (
                f"{self.traefik.object} serves no Gateway at all, because it watches"
                f" {hops.listed(lacking)}, which the cluster does not serve"
            )
            remedy = _INSTALL
            if not self._unserved(is_experimental=False):
                remedy += " Or turn experimentalChannel off, and use an IngressRouteTCP."
            yield hops.broken("provider", "ingress.kind-not-served", message, remedy)

    def takes(self, route: Object, parent: Json) -> bool:
        """Whether the parentRef names a listener of a protocol that can carry the route."""
        carried = {"TCPRoute": ("TCP", "TLS"), "UDPRoute": ("UDP",), "TLSRoute": ("TLS",)}
        named = (each for each in self.listeners() if self._names(parent, route, each))
        return any(text(each, "protocol") in carried[route.kind] for each in named)

    def listen_port(self, public: Port) -> Port:
        return self.traefik.listen_port(public) if self.traefik else public

    def route(self, listen: Port, wanted: Target | None) -> Route:
        route = Route(list(self._implementation(listen)))
        route.decodes = bool(self.traefik and self.traefik.decodes(listen))
        found, kind = self.listener(listen), GATEWAY_ROUTES[listen.protocol]
        if found is None and (secure := self._tls_routes(listen, wanted)):
            for its_listener, holder in secure:
                route.hops += self._listening(listen, its_listener)
                self._follow(route, its_listener, [holder], wanted)
            route.hops.append(Hop("tls", f"{route.holder} accepts only TLS connections"))
            route.is_selective = True
            return route
        route.hops += self._listening(listen, found)
        route.hops += self._channel(listen)
        attached = self._attached(found, kind) if found else []
        if self.lacks_kind(kind):
            message = f"the cluster does not serve {kind.kind}"
            remedy = _INSTALL if self.traefik else "Install Gateway API 1.6 or later."
            route.hops.append(hops.broken("route", "ingress.kind-not-served", message, remedy))
        elif not found or not attached:
            message = f"no {kind.kind} is attached to {listen} of {self.object}"
            route.hops.append(self.no_route(kind, message))
            if found and wanted:
                route.hops += gateway_access.attachment(
                    self.objects,
                    self._holder(found),
                    found,
                    kind.kind,
                    wanted.namespace,
                    f"a {kind.kind}",
                )
            route.hops += self._watching(wanted.namespace) if wanted else ()
        else:
            self._follow(route, found, attached, wanted)
        return route

    def opening(self, goal: Goal, route: Route) -> list[ObjectChange]:
        kind, target = GATEWAY_ROUTES[goal.listen.protocol], goal.target
        found = self.listener(goal.listen)
        section = text(found, "name") or self.port_name(goal.public)
        changes = self.traefik.open_entry_point(goal) if self.traefik else []
        if found is None and route.holder is None:
            path: list[Part] = ["spec", "listeners", {"name": section}]
            made = edits.Edit(path, None, listener(section, goal.listen, target.namespace))
            changes += self.change(self.object, GATEWAY, [made])
        backend = {"name": target.name, "port": self.port_number(target, goal.listen.protocol)}
        if route.holder is None:
            version = self.objects.served.get(kind.resource, f"{GATEWAY_GROUP}/v1")
            parent = self._holder(found)
            spec = route_spec(parent.namespace, parent.name, section, backend)
            spec["parentRefs"][0]["kind"] = parent.kind
            name = f"{target.name}-{self.port_name(goal.public)}"
            return [*changes, base.new_object(version, kind, target.namespace, name, spec)]
        if any(self.is_same(each, target, goal.listen.protocol) for each in route.targets):
            return changes
        corrections = [
            edits.Edit(
                ["spec", "rules", {"#": index}, "backendRefs", {"#": position}, "port"],
                each.get("port"),
                backend["port"],
            )
            for index, rule in enumerate(mappings(route.holder.spec, "rules"))
            for position, each in enumerate(mappings(rule, "backendRefs"))
            if text(each, "name") == target.name
        ]
        kind = TLS_ROUTE if route.holder.kind == TLS_ROUTE.kind else kind
        return changes + self.change(route.holder, kind, corrections)

    def closing(self, listen: Port, route: Route, *, keep_flag: bool) -> list[ObjectChange]:
        found, kind = self.listener(listen), GATEWAY_ROUTES[listen.protocol]
        changes = []
        if (holder := route.holder) and found:
            parents = mappings(holder.spec, "parentRefs")
            ours = self._parent(holder, found)
            is_for_it_alone = text(ours, "sectionName") or (ours and ours.get("port"))
            if is_for_it_alone and len(parents) == 1:
                changes.append(base.removal(holder, kind))
        if found:
            path: list[Part] = ["spec", "listeners", {"name": text(found, "name")}]
            parent = self._holder(found)
            its_kind = GATEWAY if parent is self.object else LISTENER_SET
            changes += self.change(parent, its_kind, [edits.Edit(path, found, None)])
        return changes + (self.traefik.close_entry_point(listen) if self.traefik else [])

    def values(self, listen: Port, goal: Goal | None, route: Route) -> list[Value]:
        own = self.traefik.values(listen, goal, route) if self.traefik else []
        if not own or not self.is_charted(self.object.kind):
            return own
        found = self.listener(listen)
        name = text(found, "name") or self.port_name(goal.public if goal else listen)
        value = None
        if goal:
            wanted = found or listener("", listen, goal.target.namespace)
            allowed = mapping(wanted, "allowedRoutes", "namespaces")
            value = {"port": listen.number, "protocol": listen.protocol, "namespacePolicy": allowed}
        return [*own, (["gateway", "listeners", name], value)]

    def is_charted(self, kind: str) -> bool:
        is_charts_own = owners.of(self.object).release == self.owner.release != ""
        return super().is_charted(kind) or (kind == GATEWAY.kind and is_charts_own)

    def _holder(self, found: Json | None) -> Object:
        own = (h for h in self.holders if any(e is found for e in mappings(h.spec, "listeners")))
        return next(own, self.object)

    def _names(self, parent: Json, route: Object, found: Json) -> bool:
        holder = self._holder(found)
        return (
            parent_key(parent, route) == (holder.kind, holder.key)
            and text(parent, "sectionName") in ("", text(found, "name"))
            and number(parent, "port") in (None, number(found, "port"))
        )

    def _parent(self, route: Object, found: Json) -> Json | None:
        parents = mappings(route.spec, "parentRefs")
        return next((each for each in parents if self._names(each, route, found)), None)

    def _attached(self, found: Json, kind: Kind) -> list[Object]:
        fits = kind.kind == f"{text(found, 'protocol')}Route"
        return [each for each in self.objects.of(kind) if fits and self._parent(each, found)]

    def _tls_routes(self, listen: Port, wanted: Target | None) -> list[tuple[Json, Object]]:
        """Many share a port, each under its own host name."""
        return [
            (found, route)
            for found in self.listeners()
            if Port("TCP", number(found, "port") or 0) == listen
            for route in self._attached(found, TLS_ROUTE)
            if not wanted or wanted.service in [each.service for each in _targets(route)]
        ]

    def _unserved(self, *, is_experimental: bool) -> list[str]:
        assert self.traefik is not None
        needed = traefik_needs.gateway_kinds(self.traefik.version, is_experimental=is_experimental)
        return traefik_needs.unserved(needed, self.objects)

    def _watching(self, name: str) -> Iterator[Hop]:
        if self.traefik:
            setting = f"{_PROVIDER}.namespaces"
            watched = self.traefik.static.values.get(setting, "")
            yield from self.traefik.watches(name, watched, f"--{setting}")

    def _implementation(self, listen: Port) -> Iterator[Hop]:
        name = text(self.object.spec, "gatewayClassName")
        classes = [each.name for each in self.objects.of(GATEWAY_CLASS)]
        # Files seldom hold the class, which comes with the implementation.
        if name not in classes and self.objects.has_all(GATEWAY_CLASS):
            message = f"{self.object} names the GatewayClass {name}, which does not exist"
            if classes or self.objects.server:
                remedy = f"Install that class, or use an existing one: {hops.listed(classes)}."
                yield hops.broken("class", "ingress.gateway-not-ready", message, remedy)
            else:
                yield hops.unknown("class", f"the files have no GatewayClass for {self.object}")
        yield from gateway_status.refusals("gateway", self.object, self.object.status)
        if self.traefik is None:
            return
        yield self.traefik.listening(listen)
        yield from self.traefik.new_binding(listen)
        yield from self._watching(self.object.namespace)
        static = self.traefik.static
        selector = static.values.get(f"{_PROVIDER}.labelselector", "")
        its_class = self.objects.get(GATEWAY_CLASS, "", name)
        if its_class and not traefik_needs.selects(selector, its_class.labels):
            setting = f"{_PROVIDER}.labelSelector={selector}"
            yield traefik_routes.unselected(self.traefik.object, setting, its_class)

    def _channel(self, listen: Port) -> Iterator[Hop]:
        if self.traefik is None:
            return
        static, traefik = self.traefik.static, self.traefik.object
        if listen.protocol == "UDP":
            message = f"{traefik} serves {self.object}, and Traefik has no UDPRoute"
            remedy = f"Choose {traefik.key} as the controller, for an IngressRouteUDP."
            yield hops.broken("provider", "ingress.provider-off", message, remedy)
        elif static.source and not static.has(
            _CHANNEL if self.traefik.version >= (3, 0) else _PROVIDER
        ):
            flag = f"--{_PROVIDER}.experimentalChannel"
            needed = self._unserved(is_experimental=True)
            check = (
                f"The cluster lacks {hops.listed(needed)}."
                if needed
                else "First make sure that the cluster serves tcproutes v1alpha2."
            )
            remedy = (
                f"{check} With {flag} and without that, Traefik serves no Gateway at all."
                f" {_INSTALL} Only then add the flag. Or use an IngressRouteTCP."
            )
            message = f"{traefik} reads TCPRoutes only with {flag}"
            yield hops.broken("provider", "ingress.provider-off", message, remedy)

    def _listening(self, listen: Port, found: Json | None) -> Iterator[Hop]:
        is_taken = listen.protocol == "TCP" and listen.number in self.reserved()
        if is_taken and text(found, "protocol") != "TLS":
            message = f"{self.object} has an HTTP or TLS listener on port {listen.number}"
            yield hops.broken("listener", "ingress.port-collision", message, "Use another port.")
            return
        if found is None:
            message = f"{self.object} has no listener on {listen}"
            if LISTENER_SET.resource in self.objects.unread and self._allowed_sets != "None":
                yield hops.unread(
                    "listener", "its ListenerSets", self.objects, LISTENER_SET, stops=True
                )
            else:
                yield hops.fixable("listener", "ingress.listener-missing", message)
            return
        name, holder = text(found, "name"), self._holder(found)
        if holder is not self.object:
            yield from self._listener_set(holder)
        states = [e for e in mappings(holder.status, "listeners") if text(e, "name") == name]
        is_served = not self.traefik or self.traefik.entry_point(listen)
        refusals = gateway_status.refusals("listener", holder, states[0] if states else {})
        fine = Hop("listener", f"{holder} listens on {listen} as {name}")
        yield next(refusals, fine) if is_served else fine

    @property
    def _allowed_sets(self) -> str:
        return text(self.object.spec, "allowedListeners", "namespaces", "from") or "None"

    def _listener_set(self, holder: Object) -> Iterator[Hop]:
        allowed = {
            **mapping(self.object.spec, "allowedListeners", "namespaces"),
            "from": self._allowed_sets,
        }
        is_allowed = gateway_access.admits(allowed, self.object, holder.namespace, self.objects)
        if self.traefik and self.traefik.version <= traefik_needs.NEWEST:
            message = f"the listener is in {holder}, and Traefik does not read ListenerSets"
            remedy = f"Move the listener into {self.object}."
            yield hops.broken("listener", "ingress.provider-off", message, remedy)
        elif is_allowed is False:
            message = f"allowedListeners of {self.object} refuses {holder}"
            remedy = "Ask the Gateway's owner to allow that namespace in allowedListeners."
            yield hops.broken("listener", "ingress.reference-not-allowed", message, remedy)
        elif is_allowed is None:
            yield hops.unknown(
                "listener", f"{self.object} needs the labels of Namespace {holder.namespace}"
            )
        else:
            yield from gateway_status.refusals("listener", holder, holder.status)

    def _follow(
        self, route: Route, found: Json, attached: list[Object], wanted: Target | None
    ) -> None:
        holder, parent = base.oldest(attached), self._holder(found)
        route.holder, route.source, targets = holder, str(holder), _targets(holder)
        route.targets += targets
        route.hops.append(Hop("route", f"{holder} routes to {hops.listed(targets)}"))
        admission = list(
            gateway_access.attachment(
                self.objects, self._holder(found), found, holder.kind, holder.namespace, str(holder)
            )
        )
        route.hops += [*admission, *self._watching(holder.namespace)]
        for target in dict.fromkeys([*targets, *([wanted] if wanted else [])]):
            route.hops += gateway_access.reference_grant(self.objects, holder, target)
            if target.namespace != holder.namespace:
                route.hops += self._watching(target.namespace)
        for target in targets if self.traefik else ():
            remedy = "Route to a Service with pods, or use an IngressRouteTCP."
            route.hops += traefik_routes.refused_backend(self.objects, holder, target, remedy)
            route.hops += traefik_routes.unmarked_endpoints(self.objects, target)
        states = [
            each
            for each in mappings(holder.status, "parents")
            if text(each, "parentRef", "name") == parent.name
            if text(each, "parentRef", "sectionName") in ("", text(found, "name"))
        ]
        for each in states if not admission else ():
            route.hops += gateway_status.refusals("route", holder, each)
        route.reported += gateway_status.of_a_path(
            self.object, parent, found, holder, states, self.objects
        )
        if others := [each for each in attached if each is not holder]:
            message = (
                f"{holder} shares its listener with {hops.listed(others)}, and gets all traffic"
            )
            remedy = "A TCP or UDP listener serves one route. Give each route its own listener."
            route.hops.append(hops.warning("route", "ingress.port-collision", message, remedy))


def _targets(route: Object) -> list[Target]:
    return [
        Target(text(b, "namespace") or route.namespace, text(b, "name"), text(b, "port"))
        for rule in mappings(route.spec, "rules")
        for b in mappings(rule, "backendRefs")
        if dig(b, "weight") != 0
    ]
