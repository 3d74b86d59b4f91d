"""Label selectors."""

from collections.abc import Mapping

from kuberemedy.kube import kinds
from kuberemedy.kube.objects import Json, Objects, mapping, mappings, text, texts

NAME_LABEL = "kubernetes.io/metadata.name"


def has_labels(wanted: Mapping[str, object], labels: Mapping[str, str]) -> bool:
    return all(labels.get(key) == text(value) for key, value in wanted.items())


def selects(selector: Json, labels: Mapping[str, str]) -> bool:
    """An empty selector selects everything."""
    return has_labels(mapping(selector, "matchLabels"), labels) and all(
        _holds(expression, labels) for expression in mappings(selector, "matchExpressions")
    )


def selects_namespace(selector: Json, name: str, objects: Objects) -> bool | None:
    """None if that depends on labels of a Namespace that was not seen."""
    namespace = objects.get(kinds.NAMESPACE, "", name)
    labels = {**(namespace.labels if namespace else {}), NAME_LABEL: name}
    keys = {*mapping(selector, "matchLabels")}
    keys.update(text(each, "key") for each in mappings(selector, "matchExpressions"))
    if namespace or objects.has_all(kinds.NAMESPACE) or keys <= {NAME_LABEL}:
        return selects(selector, labels)
    return None


def _holds(expression: Json, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(text(expression, "key")), texts(expression, "values")
    return {
        "In": value in values,
        "NotIn": value not in values,
        "Exists": value is not None,
        "DoesNotExist": value is None,
    }.get(text(expression, "operator"), False)
