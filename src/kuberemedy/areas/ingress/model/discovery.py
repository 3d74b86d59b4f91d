"""Finds the ingress controllers and Gateways among the objects, and chooses one for a port."""

import re
from dataclasses import dataclass, field

from kuberemedy.areas.ingress.model import fronts, hops
from kuberemedy.areas.ingress.model.controllers.base import Controller
from kuberemedy.areas.ingress.model.controllers.f5 import F5
from kuberemedy.areas.ingress.model.controllers.gateway import TRAEFIK_CONTROLLER, Gateway
from kuberemedy.areas.ingress.model.controllers.nginx import Nginx
from kuberemedy.areas.ingress.model.controllers.traefik import Traefik
from kuberemedy.areas.ingress.model.exposures import Port
from kuberemedy.areas.ingress.model.hops import Hop
from kuberemedy.areas.ingress.model.kinds import GATEWAY, GATEWAY_CLASS
from kuberemedy.kube import kinds, workloads
from kuberemedy.kube.objects import Json, Objects, text, texts

# By the image's name, without its registry's host and its tag.
_IMAGES: dict[str, type[Controller]] = {
    r"(^|/)(nginx-ingress|nginx-plus-ingress)$": F5,
    r"(ingress-nginx[/-]|nginx-ingress-)controller(-chroot)?$": Nginx,
    r"(^|/)(mirrored-library-|hardened-)?traefik$": Traefik,
}
_OTHER_IMAGES = {
    r"haproxy.*ingress": "HAProxy",
    r"kong/kubernetes-ingress-controller": "Kong",
    r"(^|/)contour$": "Contour",
    r"apisix-ingress": "APISIX",
    r"emissary|ambassador": "Emissary",
    r"aws-(load-balancer|alb-ingress)-controller": "AWS ALB, which carries only HTTP",
}
_SUPPORTED = "kuberemedy fixes ingress-nginx, Traefik and Gateway API, and diagnoses F5 NGINX."
_KNOWN_CLASSES = ("k8s.io/ingress-nginx", "nginx.org/", "traefik.io/")


@dataclass
class Found:
    controllers: list[Controller] = field(default_factory=list)
    # Descriptions of those that cannot be diagnosed.
    unsupported: list[str] = field(default_factory=list)


def find(objects: Objects) -> Found:
    found = Found()
    for workload in workloads.every(objects):
        for container in workload.containers:
            image = re.sub(r"(:[^/]*)?(@.*)?$", "", text(container, "image"), count=1)
            if kind := _kind_of(image, container):
                found.controllers.append(kind(objects, workload.object, container))
                break
            others = (name for pattern, name in _OTHER_IMAGES.items() if re.search(pattern, image))
            if other := next(others, None):
                found.unsupported.append(f"{workload.object} ({other})")
                break
    traefiks = [each for each in found.controllers if isinstance(each, Traefik)]
    for gateway in objects.of(GATEWAY):
        its_class = objects.get(GATEWAY_CLASS, "", text(gateway.spec, "gatewayClassName"))
        if traefiks and its_class and text(its_class.spec, "controllerName") == TRAEFIK_CONTROLLER:
            traefik = max(traefiks, key=lambda t: t.static.has("providers.kubernetesgateway"))
            found.controllers.append(Gateway(objects, gateway, traefik.container, traefik))
        else:
            found.controllers.append(Gateway(objects, gateway))
    for each in objects.of(kinds.INGRESS_CLASS):
        if not (name := text(each.spec, "controller")).startswith(_KNOWN_CLASSES):
            found.unsupported.append(f"IngressClass {each.name} ({name})")
    haproxy = (each for each in objects.every() if each.group.endswith("haproxy.org"))
    found.unsupported += (f"{each} (HAProxy)" for each in haproxy)
    return found


def _kind_of(image: str, container: Json) -> type[Controller] | None:
    words = [*texts(container, "command"), *texts(container, "args")]
    by_image = (kind for pattern, kind in _IMAGES.items() if re.search(pattern, image))
    # A mirror may give the image any name.
    if any(word.lower().startswith("--entrypoints.") for word in words):
        return next(by_image, Traefik)
    if any(word.lstrip("-").startswith("nginx-configmaps=") for word in words):
        return F5
    return next(by_image, Nginx if "/nginx-ingress-controller" in words else None)


def name_of(controller: Controller) -> str:
    return f"{controller.object.kind.lower()}/{controller.object.key}"


def named(found: Found, name: str) -> list[Controller]:
    """By NAME, NAMESPACE/NAME or KIND/NAMESPACE/NAME."""
    ending = f"/{name.lower()}" if name else ""
    return [each for each in found.controllers if f"/{name_of(each)}".endswith(ending)]


def not_chosen(found: Found, before: str, after: str = "") -> Hop:
    names = hops.listed(f"{name_of(each)} ({each.product})" for each in found.controllers)
    remedy = "Choose one with -e kuberemedy_ingress_controller=KIND/NAMESPACE/NAME."
    return hops.broken("", "ingress.controller-not-chosen", f"{before} {names}{after}", remedy)


def choose(found: Found, objects: Objects, port: Port, name: str) -> Controller | Hop:
    candidates = named(found, name)
    if len(candidates) > 1:
        hosts = [c.traefik for c in candidates if isinstance(c, Gateway) and c.traefik]
        idle = [each for each in hosts if not each.static.has("providers.kubernetescrd")]
        candidates = [each for each in candidates if each not in idle]
    if len(candidates) > 1:
        # If the user has not chosen, take the one that already has the port.
        ways = {each: fronts.for_public(each, port) for each in candidates}
        routed = [c for c, front in ways.items() if front.listen in c.ports()]
        published = [c for c, front in ways.items() if front.port]
        candidates = next((each for each in (routed, published) if len(each) == 1), candidates)
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        return not_chosen(found, f"{port} could use", ", and none of them is chosen")
    if found.controllers:
        return not_chosen(found, f"there is no controller {name} for {port}, only")
    if found.unsupported:
        message = (
            f"{port} was not checked: kuberemedy does not know {hops.listed(found.unsupported)}"
        )
        remedy = f"{_SUPPORTED} Or give the backend its own LoadBalancer Service."
        return Hop("", message, "unknown", "ingress.controller-unsupported", remedy)
    if not objects.has_all(*kinds.WORKLOADS):
        message = f"{port} was not checked, because the input has no ingress controller or Gateway"
        remedy = "Give the controller's manifests or Helm values, or --kubeconfig."
        return hops.unknown("", message, remedy)
    message = f"{port} cannot be exposed, because there is no known ingress controller or Gateway"
    return hops.broken("", "ingress.controller-missing", message, _SUPPORTED)
