"""Of a release's manifests, the outline that a snapshot may hold: names and references."""

from typing import Any

from kuberemedy.core.errors import InputError
from kuberemedy.kube import manifests, scripts
from kuberemedy.kube.objects import Json, mapping, text, texts

# Any field that is not named here may hold a value of the chart's, and is left out.
_KEPT = """apiVersion kind metadata name generateName namespace spec template jobTemplate replicas
    serviceAccountName serviceAccount automountServiceAccountToken priorityClassName containers
    initContainers image env envFrom valueFrom configMapRef secretRef configMapKeyRef secretKeyRef
    optional volumes volumeMounts configMap secret secretName projected sources imagePullSecrets
    persistentVolumeClaim claimName target rules verbs resources roleRef subjects aggregationRule
    suspend volumeName"""
_ANNOTATIONS = ("helm.sh/", "sidecar.istio.io/inject", "linkerd.io/inject")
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
    kept = {
        name: each if isinstance(each, str) else _kept(each, known)
        for name, each in value.items()
        if name in _FIELDS
    }
    if "apiVersion" in value and not _is_built_in(text(value, "apiVersion")):
        spec = mapping(value, "spec")
        head = {name: kept[name] for name in ("apiVersion", "kind", "metadata") if name in kept}
        stated = {
            "secretName": text(spec, "secretName"),
            "target": {"name": text(spec, "target", "name")},
        }
        stated |= {"group": text(spec, "group"), "names": {"kind": text(spec, "names", "kind")}}
        return {**head, "spec": {k: v for k, v in stated.items() if k in spec}} if spec else head
    if "annotations" in value and (stated := mapping(value, "annotations")):
        kept["annotations"] = {k: v for k, v in stated.items() if k.startswith(_ANNOTATIONS)}
    if "command" in value or "args" in value:
        lines = {name: texts(value, name) for name in ("command", "args") if texts(value, name)}
        words = [word for line in lines.values() for word in line]
        left = iter(scripts.outline(words, text(value, "image"), known))
        kept.update({name: [next(left) for _ in line] for name, line in lines.items()})
    return kept


def _is_built_in(api_version: str) -> bool:
    return "." not in api_version or api_version.startswith("rbac.authorization.k8s.io/")
