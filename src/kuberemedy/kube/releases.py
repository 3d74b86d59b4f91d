"""Of a release's manifests, the outline that a snapshot may hold: names and references."""

import re
from typing import Any

from kuberemedy.errors import InputError
from kuberemedy.kube import manifests
from kuberemedy.kube.objects import Json, mapping, text

# Any field that is not named here may hold a value of the chart's, and is left out.
_KEPT = """apiVersion kind metadata name generateName namespace spec template jobTemplate replicas
    serviceAccountName serviceAccount automountServiceAccountToken priorityClassName containers
    initContainers image env envFrom valueFrom configMapRef secretRef configMapKeyRef secretKeyRef
    optional volumes volumeMounts configMap secret secretName projected sources imagePullSecrets
    persistentVolumeClaim claimName target rules verbs resources roleRef subjects aggregationRule"""
_ANNOTATIONS = ("helm.sh/", "sidecar.istio.io/inject", "linkerd.io/inject")
_PLAIN_WORDS = re.compile(
    r"[;|&]+|(/\w+)*/?(kubectl|sh|bash)|-[a-z]|set|echo|true|sleep|infinity|tail|/dev/null|while"
    r"|break|exit|kill|pkill|get|wait|label|annotate|patch|create|delete|describe|scale|ns|cm"
    r"|jobs?(-w[re])?|(namespace|pod|secret|configmap|deployment|service|node)s?|kube-system"
)
_FIELDS = frozenset(_KEPT.split())


def outline(content: str) -> list[Json] | None:
    """None if it cannot be parsed."""
    try:
        # Not through the cache, which would hold every release's Secrets.
        bodies = list(manifests.bodies(manifests.parse.__wrapped__(content, "").documents))
    except InputError:
        return None
    known = {text(body, "metadata", "name") for body in bodies}
    return [_kept(body, known) for body in bodies]


def _kept(value: Any, known: set[str]) -> Any:
    if isinstance(value, list):
        return [_kept(each, known) for each in value]
    if not isinstance(value, dict):
        return value
    kept = {name: _kept(each, known) for name, each in value.items() if name in _FIELDS}
    if "apiVersion" in value and not _is_built_in(text(value, "apiVersion")):
        spec = mapping(value, "spec")
        target = {"name": text(spec, "target", "name")}
        head = {name: kept[name] for name in ("apiVersion", "kind", "metadata") if name in kept}
        return {**head, "spec": {"secretName": text(spec, "secretName"), "target": target}}
    if stated := mapping(value, "annotations"):
        kept["annotations"] = {k: v for k, v in stated.items() if k.startswith(_ANNOTATIONS)}
    for name in ("command", "args"):
        if isinstance(value.get(name), list):
            kept[name] = [_without_values(text(word), known) for word in value[name]]
    return kept


def _is_built_in(api_version: str) -> bool:
    return "." not in api_version or api_version.startswith("rbac.authorization.k8s.io/")


def _without_values(script: str, known: set[str]) -> str:
    def word(found: re.Match[str]) -> str:
        kind, _, name = found[0].rpartition("/")
        is_named = name in known and (not kind or _PLAIN_WORDS.fullmatch(kind))
        if is_named or _PLAIN_WORDS.fullmatch(found[0]):
            return found[0]
        return "--_" if found[0].startswith("-") else "_=_" if "=" in found[0] else "_"

    return re.sub(r"[^\s;|&]+", word, script)
