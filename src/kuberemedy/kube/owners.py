"""Who will write an object again: Helm, a GitOps tool or an operator."""

from dataclasses import dataclass

from kuberemedy.kube.objects import Json, Object, mappings, text

_RELEASE = "meta.helm.sh/release-name"
_RELEASE_NAMESPACE = "meta.helm.sh/release-namespace"
_MANAGED_BY = "app.kubernetes.io/managed-by"
_MARKS = {
    "argocd.argoproj.io/tracking-id": "Argo CD",
    "argocd.argoproj.io/instance": "Argo CD",
    "helm.toolkit.fluxcd.io/name": "Flux",
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "objectset.rio.cattle.io/hash": "Rancher",
    "kapp.k14s.io/app": "kapp",
    "configsync.gke.io/declared-version": "Config Sync",
}
# Argo CD 2 marks an object only by a label that charts set too, so its field manager tells.
_RECONCILERS = {
    "argocd-controller": "Argo CD",
    "argocd-application-controller": "Argo CD",
    "helm-controller": "Flux",
    "kustomize-controller": "Flux",
    "fleetagent": "Rancher",
}
_FLUX_NAME, _FLUX_NAMESPACE = "helm.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/namespace"
# The field managers that write a whole object again from its source.
MANAGERS = ("helm", "helm-controller", "kustomize-controller", "argocd-controller", "kubectl")


@dataclass(frozen=True)
class Owner:
    # The Helm release, if a chart rendered the object.
    release: str = ""
    # What puts the object back to its source by itself.
    reconciler: str = ""

    def __bool__(self) -> bool:
        return bool(self.release or self.reconciler)

    def __str__(self) -> str:
        return self.reconciler or f"the Helm release {self.release}"


def of(item: Object) -> Owner:
    marks = {**item.labels, **item.annotations}
    release = marks.get(_RELEASE, "")
    if not release and marks.get(_MANAGED_BY) in ("Helm", "Tiller"):
        release = marks.get("app.kubernetes.io/instance", item.name)
    tools = [tool for mark, tool in _MARKS.items() if mark in marks]
    tools += [_RECONCILERS[name] for name in managers(item) if name in _RECONCILERS]
    for owner in mappings(item.body, "metadata", "ownerReferences"):
        tools.append(f"{text(owner, 'kind')} {text(owner, 'name')}")
    return Owner(release, tools[0] if tools else "")


def release_of(item: Object) -> tuple[str, str]:
    """The namespace and name of the Helm release that has it as an ordinary resource."""
    return text(item.annotations, _RELEASE_NAMESPACE), text(item.annotations, _RELEASE)


def helm_release_of(item: Object) -> tuple[str, str] | None:
    """The namespace and name of the Flux HelmRelease that it comes from."""
    labels = item.labels
    is_marked = _FLUX_NAME in labels and _FLUX_NAMESPACE in labels
    return (labels[_FLUX_NAMESPACE], labels[_FLUX_NAME]) if is_marked else None


def adoption(sibling: Object) -> Json:
    """The metadata with which Helm takes a new object into the release that the sibling is in."""
    annotations = sibling.annotations
    if _RELEASE not in annotations:
        return {}
    kept = {name: annotations.get(name, "") for name in (_RELEASE, _RELEASE_NAMESPACE)}
    return {"labels": {_MANAGED_BY: "Helm"}, "annotations": kept}


def manager(item: Object) -> str:
    return next((name for name in MANAGERS if name in managers(item)), "")


def managers(item: Object) -> list[str]:
    return [text(each, "manager") for each in mappings(item.body, "metadata", "managedFields")]
