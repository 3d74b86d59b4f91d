"""The Helm values of ingress-nginx and Traefik: in a values file, or inside a GitOps object."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kuberemedy.errors import InputError
from kuberemedy.findings import Finding
from kuberemedy.ingress.controllers.base import Controller, Value
from kuberemedy.kube import edits, files, manifests, yaml_edits
from kuberemedy.kube.edits import Edit, ObjectChange, Ref
from kuberemedy.kube.objects import Json, Object, Objects, dig, mapping, text
from kuberemedy.snapshot import Document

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
_ALL_VALUES = [
    ("spec", "values"),
    *(("spec", "source", "helm", key) for key in ("valuesObject", "values", "parameters")),
    ("spec", "sources"),
]
_NEEDED = {*_OWN_KEYS["ingress-nginx"], *_NESTED, "ports", "service", "hostNetwork", "providers"}
_OF_A_CONTROLLER = {"tcp", "udp", "service", "hostNetwork", "hostPort", "scope", "kind"}


@dataclass(frozen=True)
class Values:
    file: str
    # Empty if nothing in it tells.
    chart: str
    # The file's document, and where in that the values are.
    body: Any
    prefix: tuple[str, ...] = ()
    ref: Ref = files.WHOLE_FILE
    # Only an object says which release it is for.
    release: str = ""
    namespace: str = ""

    @property
    def data(self) -> Json:
        return mapping(self.body, *self.prefix)

    def change(self, wanted: Sequence[Value]) -> ObjectChange:
        made: list[Edit] = []
        for path, value in wanted:
            made += edits.setting(self.body, [*self.prefix, *path], value)
        return ObjectChange(self.ref, made)


def recognises(content: str) -> bool:
    return bool(_SIGN.search(content)) and not manifests.kinds_in(content)


def read(documents: Iterable[Document], objects: Objects) -> list[Values]:
    found = []
    for document in documents:
        if recognises(document.text):
            parsed = manifests.parse(document.text, document.name).documents
            body = next((each for each in parsed if each is not None), None)
            if not isinstance(body, dict):
                raise InputError(f"{document.name} does not hold a mapping of Helm values.")
            found += _in_file(document.name, body)
    return found + [values for each in objects.every() for values in _in_object(each)]


def for_chart(
    given: Sequence[Values], controller: Controller, wanted: Sequence[Value], named: Sequence[str]
) -> Values | None:
    """In Helm the last file wins: so the last that has the section, or else the last.

    A folder may hold other charts' values too, so one of its files is taken only if it stands out.
    """
    chart = controller.chart
    given = [v for v in given if v.release in ("", controller.owner.release)]
    beside = [v for v in given if v.release and v.namespace == controller.object.namespace]
    given = [v for v in given if not v.release or v in beside or not beside]
    if len({v.ref for v in given if v.release}) > 1:
        return None
    own = [v for v in given if os.path.abspath(v.file) in named or not named]
    fitting = [v for v in own if v.chart == chart] or [v for v in own if not v.chart]
    found = fitting or [v for v in given if v.chart == chart and _stands_out(v)]
    found = [v for v in found if edits.value_at(v.data, wanted[0][0][:1]) is not None] or found
    return found[-1] if fitting or len(found) == 1 else None


def printed(wanted: Sequence[Value]) -> list[str]:
    made = [Edit(path, None, value) for path, value in wanted if value is not None]
    if not made:
        return [f"# take out {edits.spelt(wanted[0][0])}"]
    return yaml_edits.dump(edits.applied({}, made, "the values")[0]).splitlines()


def concealed(content: str) -> str:
    """Values often hold passwords, so only what is diagnosed stays."""
    documents = manifests.parse(content, "A values file").documents
    return yaml_edits.dump(_needed(next((d for d in documents if isinstance(d, dict)), {})))


def conceal_within(body: Json) -> None:
    """The same for the values inside an object, which is changed in place."""
    for *path, key in _ALL_VALUES * (body["kind"] in _IN_OBJECTS):
        if key in (holder := mapping(body, *path)):
            holder[key] = _needed(holder[key]) if isinstance(holder[key], dict) else {}


def _needed(body: Json) -> Json:
    kept = {key: value for key, value in body.items() if key in _NEEDED}
    if controller := mapping(kept, "controller"):
        kept["controller"] = {k: v for k, v in controller.items() if k in _OF_A_CONTROLLER}
    kept.update({key: {} for key in ("providers", "defaultBackend") if key in kept})
    return {k: _needed(v) if k in _NESTED and isinstance(v, dict) else v for k, v in kept.items()}


def _stands_out(found: Values) -> bool:
    """Many charts have a `controller`."""
    keys = {*found.data, *mapping(found.data, "controller")}
    signs = {"tcp", "udp", "ingressClassResource", "admissionWebhooks", "ports"}
    is_named = re.search("nginx|ingress|traefik", os.path.basename(found.file))
    return bool(
        found.prefix or is_named or keys & signs or dig(found.data, "controller", "service")
    )


def findings(values: Values) -> Iterator[Finding]:
    for section in ("tcp", "udp") * (values.chart == "ingress-nginx"):
        entries = mapping(values.data, "controller", section)
        for key in filter(str.isdigit, entries):
            is_also_right = dig(values.data, section, key) is not None
            yield Finding(
                id="ingress.values-misplaced",
                severity="warning" if is_also_right else "error",
                host=None,
                subject=f"controller.{section}.{key}",
                summary=f"{os.path.basename(values.file)} has port {key} under"
                f" controller.{section}, where the chart ignores it: only the top-level"
                f" {section}: makes a port.",
                evidence=[f"controller.{section}.{key}: {text(entries, key)}"],
                remedy=f"Move it, or run `fix` with --expose {section}/{key}={text(entries, key)}.",
            )


def _in_file(name: str, body: Json) -> list[Values]:
    if nested := [key for key in _NESTED if isinstance(body.get(key), dict)]:
        return [Values(name, _NESTED[key], body, (key,)) for key in nested]
    charts = (chart for chart, keys in _OWN_KEYS.items() if any(key in body for key in keys))
    return [Values(name, next(charts, ""), body)]


def _in_object(item: Object) -> Iterator[Values]:
    if item.kind in _IN_OBJECTS and item.origin and not item.origin.is_listed:
        prefix, chart_path = _IN_OBJECTS[item.kind]
        chart = text(item.body, *chart_path).rpartition("/")[2] or item.name
        if chart in _OWN_KEYS:
            ref = Ref(item.api_version, item.kind, "", item.namespace, item.name)
            target = text(item.spec, "targetNamespace")
            stated = text(item.spec, "releaseName") or text(
                item.spec, "source", "helm", "releaseName"
            )
            release = stated or (f"{target}-{item.name}" if target else item.name)
            namespace = target or text(item.spec, "destination", "namespace") or item.namespace
            yield Values(item.origin.file, chart, item.body, prefix, ref, release, namespace)
