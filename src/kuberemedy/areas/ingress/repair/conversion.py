"""ingress-nginx's tcp-services and udp-services entries, as Gateway API objects."""

from dataclasses import dataclass, field

from kuberemedy.areas.ingress.checks import reporting
from kuberemedy.areas.ingress.model import discovery, fronts, hops
from kuberemedy.areas.ingress.model.balancers import Balancer
from kuberemedy.areas.ingress.model.controllers import base, gateway
from kuberemedy.areas.ingress.model.controllers.nginx import GRAMMAR, Entry, Nginx
from kuberemedy.areas.ingress.model.exposures import Port, is_port
from kuberemedy.areas.ingress.model.kinds import (
    GATEWAY,
    GATEWAY_CLASS,
    GATEWAY_GROUP,
    GATEWAY_ROUTES,
)
from kuberemedy.core.errors import InputError
from kuberemedy.core.findings import Finding, Report
from kuberemedy.kube import kinds
from kuberemedy.kube.objects import Json, Object, Objects, data_of, number, text

_VERSION = f"{GATEWAY_GROUP}/v1"
_MOST_LISTENERS = 64


@dataclass(frozen=True, kw_only=True)
class Conversion(Report):
    """Its findings are what could not be converted."""

    objects: list[Json] = field(default_factory=list)


def convert(objects: Objects, gateway_class: str | None, controller: str = "") -> Conversion:
    classes = [each.name for each in objects.of(GATEWAY_CLASS)]
    if not gateway_class and len(classes) != 1:
        raise InputError(f"Name the GatewayClass to use. Found: {hops.listed(classes)}.")
    named = discovery.named(discovery.find(objects), controller)
    found = [each for each in named if isinstance(each, Nginx)]
    sources = [(c.object, c, {p: c.config_map(p) for p in GATEWAY_ROUTES}) for c in found]
    result = Conversion(findings=[])
    for owner, nginx, config_maps in sources or _loose(objects):
        _convert(objects, owner, nginx, config_maps, gateway_class or classes[0], result)
    if not result.objects and not result.findings:
        raise InputError("There is no tcp-services or udp-services entry to convert.")
    return result


def _loose(objects: Objects) -> list[tuple[Object, None, dict[str, Object | None]]]:
    """ConfigMaps that were given without their controller."""
    return [
        (each, None, {"UDP" if "udp" in each.name else "TCP": each})
        for each in objects.of(kinds.CONFIG_MAP)
        if any(is_port(key) and Entry.parse(text(v), "") for key, v in data_of(each).items())
    ]


def _convert(
    objects: Objects,
    owner: Object,
    nginx: Nginx | None,
    config_maps: dict[str, Object | None],
    gateway_class: str,
    result: Conversion,
) -> None:
    listeners, routes = [], []
    for protocol, config_map in config_maps.items():
        for key, written in data_of(config_map).items():
            entry = Entry.parse(text(written), protocol) if is_port(key) else None
            where = f'"{key}" of {config_map}'
            if entry is None:
                result.findings.append(_skipped(where, "it is not a valid entry", GRAMMAR))
                continue
            target, public = entry.target, Port(protocol, int(key))
            service, stated = target.service_in(objects), target.port_in(objects, protocol)
            port = number(stated, "port") if service else number(target.port)
            if port is None:
                why = "has no such port" if service else "is needed to look up the port's name"
                result.findings.append(_skipped(where, f"Service {target.service} {why}"))
                continue
            if nginx:
                front = fronts.for_listen(nginx, public)
                public = front.public
                if front.service and (ranges := Balancer(front.service, objects).source_ranges):
                    result.findings.append(_lost(where, f"the source ranges {hops.listed(ranges)}"))
            if entry.decodes or entry.encodes:
                result.findings.append(_lost(where, "PROXY protocol"))
            kind, backend = GATEWAY_ROUTES[protocol], {"name": target.name, "port": port}
            listeners.append(gateway.listener(public.name, public, target.namespace))
            spec = gateway.route_spec(owner.namespace, owner.name, public.name, backend)
            version = objects.served.get(kind.resource, _VERSION)
            name = f"{target.name}-{public.name}"
            routes.append(base.new_object(version, kind, target.namespace, name, spec))
    if len(listeners) > _MOST_LISTENERS:
        raise InputError(f"{owner} has {len(listeners)} ports. A Gateway holds {_MOST_LISTENERS}.")
    if listeners:
        spec = {"gatewayClassName": gateway_class, "listeners": listeners}
        made = [base.new_object(_VERSION, GATEWAY, owner.namespace, owner.name, spec), *routes]
        result.objects.extend(each.create for each in made if each.create)


def _skipped(where: str, why: str, remedy: str = "") -> Finding:
    message = f"{where} was not converted, because {why}"
    return reporting.finding("ingress.not-converted", "broken", where, message, remedy)


def _lost(where: str, what: str) -> Finding:
    message = f"{where} was converted without {what}, for which Gateway API has no field"
    remedy = "Set it in the Gateway's implementation before you move the traffic."
    return reporting.finding("ingress.not-converted", "warning", where, message, remedy)
