"""Namespaces that are being deleted."""

from kuberemedy.kube import kinds
from kuberemedy.kube.objects import Object, Objects, text


def is_terminating(namespace: Object | None) -> bool:
    return namespace is not None and (
        bool(text(namespace.body, "metadata", "deletionTimestamp"))
        or text(namespace.status, "phase") == "Terminating"
    )


def terminating(objects: Objects) -> list[Object]:
    return list(filter(is_terminating, objects.of(kinds.NAMESPACE)))
