"""The Helm values of ingress-nginx and Traefik: in a values file, or inside a GitOps object."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kuberemedy.areas.ingress.model import balancers, discovery, recognising
from kuberemedy.areas.ingress.model.controllers.base import Controller, Value
from kuberemedy.core.errors import InputError
from kuberemedy.core.snapshot import Document
from kuberemedy.kube import edits, files, manifests
from kuberemedy.kube.edits import Edit, ObjectChange, Ref
from kuberemedy.kube.objects import Json, Object, Objects, mapping, text
from kuberemedy.kube.yaml import editing

_OWN_KEYS = {
    "ingress-nginx": ("controller", "tcp", "udp", "defaultBackend", "portNamePrefix"),
    "traefik": ("ports", "providers", "ingressRoute", "additionalArguments", "gateway"),
}
# As a dependency of another chart.
_NESTED = {"ingress-nginx": "ingress-nginx", "nginx-ingress": "ingress-nginx", "traefik": "traefik"}
_COMMON_KEYS = ("deployment", "service", "image", "fullnameOverride", "rbac", "serviceAccount")
_KEYS = "|".join([*(key for keys in _OWN_KEYS.values() for key in keys), *_NESTED, *_COMMON_KEYS])
_SIGN = re.compile(
    rf"""^(\{{\s*)?["']?({_KEYS})["']?[ \t]*:(\s|$)|\A\s*\{{\}}\s*\Z""", re.MULTILINE
)
_IN_OBJECTS = {
    "HelmRelease": (("spec", "values"), ("spec", "chart", "spec", "chart")),
    "Application": (("spec", "source", "helm", "valuesObject"), ("spec", "source", "chart")),
}
# What is read of values. `*` is any key, and None keeps a key without its value.
_SERVICE: Json = dict.fromkeys(
    ("enabled", "type", "externalIPs", "loadBalancerSourceRanges", "loadBalancerClass"), True
)
_SERVICE.update(annotations=True, tcpPorts=None)
_IMAGE = {"repository": True, "image": True}
_ENTRIES = {"*": True}
_PORT: Json = dict.fromkeys(("port", "exposedPort", "expose", "protocol"), True)
_READ: Json = {
    **dict.fromkeys(("fullnameOverride", "namespaceOverride", "hostNetwork"), True),
    "tcp": _ENTRIES,
    "udp": _ENTRIES,
    "controller": {
        **dict.fromkeys(("hostNetwork", "replicaCount", "electionID", "ingressClass"), True),
        "tcp": _ENTRIES,
        "udp": _ENTRIES,
        "service": _SERVICE,
        "image": _IMAGE,
        "hostPort": {"enabled": True},
        "scope": {"enabled": True, "namespace": True},
        "ingressClassResource": {"name": True, "controllerValue": True},
        "config": {"entries": {"*": None}, "*": None},
        "*": None,
    },
    "ports": {"*": {**_PORT, "proxyProtocol": {"*": None}, "*": None}},
    "service": {**_SERVICE, "spec": _SERVICE},
    "image": _IMAGE,
    "ingressClass": {"name": True},
    "providers": {"*": {"ingressClass": True}},
    "ingressRoute": {"*": {}},
    "gateway": {"listeners": {"*": None}},
    "*": None,
}


@dataclass(frozen=True)
class Values:
    file: str
    # Empty unless the file is recognised as the values of a supported chart.
    chart: str
    # The file's document, and where in that the values are.
    body: Any
    prefix: tuple[str, ...] = ()
    ref: Ref = files.WHOLE_FILE
    # Only an object says which release it is for.
    release: str = ""
    namespace: str = ""
    # The only evidence for the chart is that no key belongs to another chart.
    is_guess: bool = False

    @property
    def data(self) -> Json:
        return mapping(self.body, *self.prefix)

    def __str__(self) -> str:
        return f"{self.ref} in {self.file}" if self.release else self.file

    def change(self, wanted: Sequence[Value]) -> ObjectChange:
        made: list[Edit] = []
        for path, value in wanted:
            made += edits.setting(self.body, [*self.prefix, *path], value)
        return ObjectChange(self.ref, made)


def recognises(content: str) -> bool:
    return not manifests.kinds_in(content) and bool(_SIGN.search(content))


def read(
    documents: Iterable[Document], objects: Objects, named: Sequence[str] = ()
) -> list[Values]:
    """`named`: the files that the user gave one by one."""
    found = []
    for document in documents:
        if recognises(document.text):
            parsed = manifests.parse(document.text, document.name).documents
            body = next((each for each in parsed if each is not None), None)
            if not isinstance(body, dict):
                raise InputError(f"{document.name} does not hold a mapping of Helm values.")
            found += _in_file(document.name, body)
    only = found[0] if len(found) == 1 and os.path.abspath(found[0].file) in named else None
    if only and not only.chart and recognising.may_be_nginx(only.data, only.file):
        found = [replace(only, chart=recognising.NGINX, is_guess=True)]
    return found + [values for each in objects.every() for values in _in_object(each)]


def for_chart(
    given: Sequence[Values], controller: Controller, wanted: Sequence[Value], named: Sequence[str]
) -> Values | None:
    """The values to edit. In Helm the last file wins, so take the last that has the section.

    A folder has no order, so one of its files is taken only if no other could be meant.
    """
    given = [each for each in given if is_of(each, controller)]
    if len({(each.file, each.ref) for each in given if each.release}) > 1:
        return None
    own = [each for each in given if os.path.abspath(each.file) in named or not named]
    found = own or given
    found = [v for v in found if edits.value_at(v.data, wanted[0][0][:1]) is not None] or found
    return found[-1] if own or len(found) == 1 else None


def is_of(values: Values, controller: Controller) -> bool:
    """Whether they are of this controller's chart, and of no other release of it."""
    if not values.chart or values.chart != controller.chart:
        return False
    item = (controller.workload or controller).object
    is_rendered = not item.origin and not controller.objects.server
    if values.release:
        is_there = is_rendered or values.namespace in ("", item.namespace)
        return is_there and values.release == controller.owner.release
    if is_rendered:
        return True
    if recognising.differences(values.data, controller):
        return False
    if values.is_guess and not recognising.fits_its_size(values.data, controller):
        return False
    alike = [c for c in discovery.find(controller.objects).controllers if c.chart == values.chart]
    fits = [recognising.differences(values.data, c, is_whole=True) for c in (controller, *alike)]
    return fits[0] == min(fits)


def printed(wanted: Sequence[Value]) -> list[str]:
    made = [Edit(path, None, value) for path, value in wanted if value is not None]
    if not made:
        return [f"# remove {edits.spelt(wanted[0][0])}"]
    return editing.dump(edits.applied({}, made, "the values")[0]).splitlines()


def redacted(content: str) -> str:
    """Values often hold passwords, so only what is diagnosed stays."""
    documents = manifests.parse(content, "A values file").documents
    return editing.dump(_needed(next((d for d in documents if isinstance(d, dict)), {})))


def _needed(body: Json) -> Json:
    return mapping(_kept(body, {**_READ, **dict.fromkeys(_NESTED, _READ)}))


def _kept(value: Any, read: Any) -> Any:
    if read is True or value is None:
        return value
    if read is None or not isinstance(value, dict):
        return None if read is None else ""
    rules = {key: read[key if key in read else "*"] for key in value if key in read or "*" in read}
    kept = {key: _kept(value[key], rule) for key, rule in rules.items()}
    if stated := mapping(kept, "annotations"):
        kept["annotations"] = {k: v for k, v in stated.items() if balancers.is_read(str(k))}
    return kept


def _in_file(name: str, body: Json) -> list[Values]:
    nested = [
        Values(name, chart, body, (key,))
        for key, chart in _NESTED.items()
        if isinstance(body.get(key), dict)
        # F5's chart is called nginx-ingress too.
        and (key == chart or recognising.chart_of(body[key], "") == chart)
    ]
    return nested or [Values(name, recognising.chart_of(body, name), body)]


def _in_object(item: Object) -> Iterator[Values]:
    if item.kind in _IN_OBJECTS and item.origin and not item.origin.is_listed:
        prefix, chart_path = _IN_OBJECTS[item.kind]
        chart = text(item.body, *chart_path).rpartition("/")[2] or item.name
        if chart in _OWN_KEYS:
            ref = Ref(item.api_version, item.kind, "", item.namespace, item.name)
            target = text(item.spec, "targetNamespace")
            helm = mapping(item.spec, "source", "helm")
            stated = text(item.spec, "releaseName") or text(helm, "releaseName")
            release = stated or (f"{target}-{item.name}" if target else item.name)
            # If the object states no namespace, a Kustomization may set one.
            own = text(item.body, "metadata", "namespace")
            namespace = target or text(item.spec, "destination", "namespace") or own
            yield Values(item.origin.file, chart, item.body, prefix, ref, release, namespace)
