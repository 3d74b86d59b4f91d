"""Checks a controller's existing ports and entries, when the user has named no port."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from kuberemedy.areas.ingress.checks import backends
from kuberemedy.areas.ingress.checks.backends import Backend
from kuberemedy.areas.ingress.checks.paths import Path
from kuberemedy.areas.ingress.checks.reporting import finding, of_hop, of_path
from kuberemedy.areas.ingress.model import fronts, hops
from kuberemedy.areas.ingress.model.controllers import traefik
from kuberemedy.areas.ingress.model.controllers.base import NGINX_FLAGS, Controller
from kuberemedy.areas.ingress.model.controllers.gateway import Gateway, parent_key
from kuberemedy.areas.ingress.model.controllers.nginx import GRAMMAR, Entry, Nginx
from kuberemedy.areas.ingress.model.controllers.traefik import Traefik
from kuberemedy.areas.ingress.model.exposures import is_port
from kuberemedy.areas.ingress.model.hops import Hop, State
from kuberemedy.areas.ingress.model.kinds import (
    GATEWAY,
    GATEWAY_ROUTES,
    OLD_TRAEFIK_ROUTES,
    TLS_ROUTE,
    TRAEFIK_ROUTES,
)
from kuberemedy.core.findings import Finding
from kuberemedy.core.snapshot import Document
from kuberemedy.kube import kinds, manifests
from kuberemedy.kube.netpol import Peer
from kuberemedy.kube.objects import Object, Objects, data_of, mappings, text
from kuberemedy.kube.workloads import Workload


def findings(
    controller: Controller,
    paths: Sequence[Path],
    every: Sequence[Controller],
    documents: Iterable[Document],
) -> Iterator[Finding]:
    key = controller.object.key
    for path in paths:
        yield from of_path(path, list(_suggested_fix(path)))
    if not paths and controller.object.kind != "Gateway":
        yield from (of_hop(hop, key) for hop in (*controller.faults(), *fronts.outage(controller)))
    elif not paths and isinstance(controller, Gateway) and controller.traefik:
        its_own = list(controller.traefik.faults())
        yield from (of_hop(hop, key) for hop in controller.faults() if hop not in its_own)
    if isinstance(controller, Nginx):
        yield from (of_hop(hop, key) for hop in controller.flag_faults())
        yield from _bad_keys(controller, documents)
        yield from _unrouted_ports(controller)
    if isinstance(controller, Traefik):
        # A route may be meant for another Traefik.
        unserved = [{h.name for h in c.unserved_routes()} for c in every if isinstance(c, Traefik)]
        for hop in controller.unserved_routes():
            if all(hop.name in names for names in unserved):
                yield of_hop(hop, hop.name)


def unresolved_ports(listed: Sequence[Controller], paths: Sequence[Path]) -> Iterator[Finding]:
    """Such a port has no endpoint, and some load balancers then give up on the whole Service."""
    seen = {(path.front.service, path.front.public) for path in paths}
    for controller in dict.fromkeys([*listed, *(path.controller for path in paths)]):
        for front, hop in fronts.unresolved_ports(controller):
            if (front.service, front.public) not in seen:
                seen.add((front.service, front.public))
                # The user has asked about other ports.
                state: State = "broken" if listed else "warning"
                yield of_hop(replace(hop, state=state), str(front.public))


def unattached_routes(objects: Objects, controllers: Sequence[Controller]) -> Iterator[Finding]:
    gateways = {
        (h.kind, h.key): c for c in controllers if isinstance(c, Gateway) for h in c.holders
    }
    for route in (
        each for kind in (*GATEWAY_ROUTES.values(), TLS_ROUTE) for each in objects.of(kind)
    ):
        faults = []
        for parent in mappings(route.spec, "parentRefs"):
            kind, key = parent_key(parent, route)
            gateway, section = gateways.get((kind, key)), text(parent, "sectionName")
            if gateway and not gateway.takes(route, parent):
                listener = " ".join(
                    filter(None, [route.kind[:3], "listener", section, text(parent, "port")])
                )
                faults.append(f"{kind} {key} has no {listener}")
            elif not gateway and kind == GATEWAY.kind and objects.has_all(GATEWAY):
                faults.append(f"{kind} {key} does not exist")
        if faults and len(faults) == len(mappings(route.spec, "parentRefs")):
            message = f"{route} gets no traffic, because {hops.listed(faults)}"
            remedy = f"In its parentRefs, name a listener with the protocol {route.kind[:3]}."
            yield finding("ingress.listener-missing", "broken", route.key, message, remedy)


def lone_routes(objects: Objects) -> Iterator[Finding]:
    """What is wrong with an IngressRouteTCP under any Traefik, for files that hold none."""
    for route in (*objects.of(TRAEFIK_ROUTES["TCP"]), *objects.of(OLD_TRAEFIK_ROUTES["TCP"])):
        for rule in mappings(route.spec, "routes"):
            if traefik.needs_sni(route, rule):
                yield of_hop(traefik.no_sni(route, rule), route.key)
            for each in mappings(rule, "services") if "tls" in route.spec else ():
                target = traefik.target_of(route, each)
                port = target.port_in(objects, "TCP") or {"name": target.port}
                if (protocol := backends.speaks(port, target.port)) in backends.PLAIN_AT_FIRST:
                    yield of_hop(backends.never_tls(route, protocol), route.key)


def unsupported(controllers: Sequence[str]) -> Finding:
    message = f"the ports of {hops.listed(controllers)} were not checked (unsupported controller)"
    return finding("ingress.controller-unsupported", "note", controllers[0], message)


def _suggested_fix(path: Path) -> Iterator[str]:
    """Opening a port is the operator's decision, so `fix` needs --expose to repair it."""
    if not path.having("broken") or len(path.targets) != 1 or path.controller.why_not_fixed:
        return
    target = path.targets[0]
    if port := path.backend(target).by_target_port():
        target = replace(target, port=text(port, "port"))
    if not any(hop.stops for hop in replace(path, wanted=target).hops):
        yield f"`fix --expose {path.front.public}={target}` will repair the port."


def _bad_keys(controller: Nginx, documents: Iterable[Document]) -> Iterator[Finding]:
    """Keys that are not ports, and ports that are listed twice."""
    texts = {each.name: each.text for each in documents}
    for config_map in filter(None, map(controller.config_map, NGINX_FLAGS)):
        keys = list(data_of(config_map))
        numbers = Counter(int(key) for key in keys if is_port(key))
        twice = [str(number) for number, times in numbers.items() if times > 1]
        if (origin := config_map.origin) and origin.file in texts:
            remarks = manifests.parse(texts[origin.file], origin.file).repeated
            twice += [r.key for r in remarks if r.document == origin.document and r.key in keys]
        for key in (each for each in keys if not is_port(each)):
            message = (
                f"the key {key!r} of {config_map} is not a port number, so its entry is skipped"
            )
            yield finding("ingress.entry-invalid", "broken", config_map.key, message, GRAMMAR)
        for key in twice:
            message = f"{config_map} has port {key} twice, but a port can have only one Service"
            remedy = "Give each Service its own port."
            yield finding("ingress.port-collision", "broken", config_map.key, message, remedy)


def _unrouted_ports(controller: Nginx) -> Iterator[Finding]:
    """Ports of the controller's Service that have no entry."""
    has_sidecar = controller.workload and len(controller.workload.containers) > 1
    routed, name = set(controller.ports()), "ingress.entry-missing"
    for front in () if has_sidecar else fronts.existing(controller):
        port, protocol = front.public, front.listen.protocol
        is_own = front.listen.number in controller.reserved() or protocol not in NGINX_FLAGS
        if is_own or front.listen in routed or front.service is None:
            continue
        steps = controller.route(front.listen, None).hops
        if any(each.id == "ingress.flag-invalid" for each in steps):
            continue
        if missing := [each for each in steps if each.id == name]:
            # A spare port may be intended. A flag that names a missing ConfigMap is not.
            is_wrong = controller.named_config_map(protocol) and not controller.config_map(protocol)
            message = f"{port} of {front.service} is not routed anywhere, because {missing[0].text}"
            remedy = f"Run `fix --expose {port}=NAMESPACE/SERVICE:PORT` or `fix --unexpose {port}`."
            yield finding(name, "broken" if is_wrong else "warning", str(port), message, remedy)


def unread_config_maps(objects: Objects, controllers: Sequence[Controller]) -> Iterator[Finding]:
    """ConfigMaps that are named like ingress-nginx's, and that no known controller reads."""
    read = [c.config_map(p) for c in controllers if isinstance(c, Nginx) for p in NGINX_FLAGS]
    for config_map in objects.of(kinds.CONFIG_MAP):
        named = re.search(r"\b(tcp|udp)-services$|nginx-(tcp|udp)$", config_map.name)
        if not named or config_map in read or not data_of(config_map):
            continue
        if objects.has_all(*kinds.WORKLOADS):
            message = f"no controller reads {config_map}, so its ports are not exposed"
            remedy = "Name the ConfigMap in ingress-nginx's flag. No other controller reads it."
            evidence = [f"Controllers: {hops.listed(controllers)}"]
            name = "ingress.entries-unread"
            yield finding(name, "warning", config_map.key, message, remedy, evidence)
        else:
            message = (
                f"the ports in {config_map} were not checked, as the input lacks its controller"
            )
            remedy = "Give the controller's manifests too, or --kubeconfig."
            yield of_hop(hops.unknown("", message, remedy), config_map.key)
        if not controllers:
            faults = _entry_faults(objects, config_map, (named[1] or named[2]).upper())
            yield from (of_hop(each, config_map.key) for each in faults if each.state == "broken")


def _entry_faults(objects: Objects, config_map: Object, protocol: str) -> Iterator[Hop]:
    for key, written in data_of(config_map).items():
        source = f'"{key}" of {config_map}'
        if is_port(key) and (entry := Entry.parse(text(written), protocol)):
            unseen = Peer(workload=Workload(config_map))
            yield from Backend(objects, entry.target, protocol).examine(unseen, source)
        else:
            yield hops.broken(
                "", "ingress.entry-invalid", f"{source} is not a valid entry", GRAMMAR
            )
