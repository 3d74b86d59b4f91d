"""What Traefik needs before it serves anything: its CRDs, and the right to bind its ports."""

import re
from collections.abc import Iterable, Iterator, Mapping

from kuberemedy.areas.ingress.model import hops
from kuberemedy.areas.ingress.model.controllers.base import Controller
from kuberemedy.areas.ingress.model.hops import Hop
from kuberemedy.areas.ingress.model.kinds import GATEWAY_GROUP
from kuberemedy.kube import definitions, kinds, pod_causes, selectors
from kuberemedy.kube.objects import Objects, is_ready, mapping, mappings, number, text, texts

Version = tuple[int, ...]
# An image with no version in its tag is taken for the newest whose source was read.
NEWEST = (3, 7, 9)
_OWN_KINDS = """ingressroutes ingressroutetcps ingressrouteudps middlewares middlewaretcps
    serverstransports serverstransporttcps tlsoptions tlsstores traefikservices"""
# What the Gateway provider watches: from which release, and whether only on the experimental
# channel. A later row replaces an earlier one.
_WATCHED = (
    ((3, 0), "gatewayclasses", "v1", False),
    ((3, 0), "gateways", "v1", False),
    ((3, 0), "httproutes", "v1", False),
    ((3, 0), "referencegrants", "v1beta1", False),
    ((3, 0), "tcproutes", "v1alpha2", True),
    ((3, 0), "tlsroutes", "v1alpha2", True),
    ((3, 2), "grpcroutes", "v1", False),
    ((3, 2), "backendtlspolicies", "v1alpha3", True),
    ((3, 6), "backendtlspolicies", "v1", False),
    ((3, 7), "tlsroutes", "v1", False),
)
_TERM = re.compile(r"\s*(!?)([\w./-]+)\s*(?:(==?|!=)\s*([\w.-]*)|\s(in|notin)\s*\((.*)\))?\s*")
_FIRST_FREE_PORT = 1024


def version_of(controller: Controller) -> Version:
    tag = re.search(
        r":v?([23])(?:\.(\d{1,3}))?(?:\.(\d{1,3}))?(?![\d/])", text(controller.container, "image")
    )
    if not tag or (tag[1], tag[2]) == ("3", None):
        return NEWEST
    return tuple(int(each or 99) for each in tag.groups())


def own_kinds(version: Version) -> dict[str, str]:
    names = _OWN_KINDS.split() if version >= (3, 0) else []
    return {f"{name}.traefik.io": "v1alpha1" for name in names}


def gateway_kinds(version: Version, *, is_experimental: bool) -> dict[str, str]:
    rows = {name: row for since, name, *row in _WATCHED if version >= since}
    return {
        f"{name}.{GATEWAY_GROUP}": str(wanted)
        for name, (wanted, needs_channel) in rows.items()
        if is_experimental or not needs_channel
    }


def unserved(needed: Mapping[str, str], objects: Objects) -> list[str]:
    """Those that are known not to be served in the version that is needed."""
    found = {name: objects.get(kinds.DEFINITION, "", name) for name in needed}
    # Files that hold most of a project's CRDs are taken to hold all that are installed.
    has_most = objects.is_whole and 2 * sum(map(bool, found.values())) > len(found)
    is_complete = kinds.DEFINITION.resource in objects.served if objects.server else has_most
    return [
        f"{name.partition('.')[0]} {needed[name]}"
        for name, each in found.items()
        if (each or is_complete) and needed[name] not in definitions.served(each)
    ]


def selects(written: str, labels: Mapping[str, str]) -> bool:
    """For a label selector in kubectl's form."""
    terms = []
    for part in filter(str.strip, re.split(r",(?![^()]*\))", written)):
        if not (term := _TERM.fullmatch(part)):
            return False
        operator = {"!=": "NotIn", "notin": "NotIn", None: "Exists"}.get(term[3] or term[5], "In")
        values = [each.strip() for each in (term[4] or term[6] or "").split(",")]
        operator = "DoesNotExist" if term[1] else operator
        terms.append({"key": term[2], "operator": operator, "values": values})
    return selectors.selects({"matchExpressions": terms}, labels)


def binding(controller: Controller, ports: Iterable[int], *, is_new: bool = False) -> Iterator[Hop]:
    """Traefik exits if it cannot bind one of its ports. `is_new`: no pod has tried it yet."""
    workload, objects = controller.workload, controller.objects
    assert workload is not None
    of_pod = mapping(workload.spec, "securityContext")
    context = {**of_pod, **mapping(controller.container, "securityContext")}
    sysctls = {text(each, "name"): number(each, "value") for each in mappings(of_pod, "sysctls")}
    first_free = sysctls.get("net.ipv4.ip_unprivileged_port_start", _FIRST_FREE_PORT) or 0
    low = [port for port in ports if port < first_free]
    added, dropped = (" ".join(texts(context, "capabilities", key)) for key in ("add", "drop"))
    has_capability = "NET_BIND_SERVICE" in added or not re.search("ALL|NET_BIND", dropped.upper())
    # A capability reaches another user only through the program's file, and Traefik's has none.
    if user := number(context, "runAsUser") or context.get("runAsNonRoot"):
        who = "a non-root user" if user is True else f"the non-root user {user}"
    elif has_capability or context.get("privileged"):
        return
    else:
        who = "root without NET_BIND_SERVICE"
    pods = pod_causes.pods_of(workload.object, objects)
    cause = pod_causes.of(pods, objects)
    crashes = cause is not None and cause.topic == "crash"
    counts = (workload.object.status.get(key) for key in ("readyReplicas", "numberReady"))
    is_running = any(counts) or any(map(is_ready, pods))
    if not low or (is_running and not crashes and not is_new):
        return
    message = f"{workload.object} runs as {who}, which may not bind port {low[0]}"
    remedy = "Listen on a port above 1023, and let the Service map the low port to it."
    if workload.on_host_network:
        remedy = "Use a port above 1023, or run it as root with the capability NET_BIND_SERVICE."
    if crashes or workload.on_host_network:
        yield hops.broken("bind", "ingress.port-privileged", message, remedy)
    else:
        message += ", unless its container runtime allows low ports"
        yield hops.warning("bind", "ingress.port-privileged", message, remedy)
