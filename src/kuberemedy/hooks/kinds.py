"""What this area reads from the API server. Of most kinds it is only the metadata."""

from dataclasses import replace

from kuberemedy.hooks.model.release import Key
from kuberemedy.kube import kinds
from kuberemedy.kube.kinds import Kind
from kuberemedy.kube.objects import Object, Objects

_RBAC = "rbac.authorization.k8s.io"
_NAMES_ONLY = (
    kinds.CONFIG_MAP,
    kinds.SECRET,
    kinds.SERVICE,
    Kind("ServiceAccount", "serviceaccounts"),
    Kind("PersistentVolumeClaim", "persistentvolumeclaims"),
    Kind("Role", "roles", _RBAC),
    Kind("RoleBinding", "rolebindings", _RBAC),
    Kind("ClusterRole", "clusterroles", _RBAC, namespaced=False),
    Kind("ClusterRoleBinding", "clusterrolebindings", _RBAC, namespaced=False),
)
# Not its containers, whose arguments may hold a chart's values.
_ITS_ACCOUNT = "spec.template.spec.serviceAccountName"
_OF_A_JOB = ("spec.suspend", _ITS_ACCOUNT, "status.active", "status.conditions")
JOB = Kind("Job", "jobs", "batch", fields=_OF_A_JOB)
WANTED = (
    JOB,
    replace(kinds.POD, fields=("spec.schedulingGates", "status.phase")),
    *(replace(kind, fields=("metadata.name",)) for kind in _NAMES_ONLY),
)
BY_NAME = {kind.kind: kind for kind in WANTED}


def find(key: Key, cluster: Objects) -> Object | None:
    kind = BY_NAME.get(key.kind)
    return cluster.get(kind, key.namespace, key.name) if kind else None


def exists(key: Key, cluster: Objects) -> bool | None:
    """None if that is not known."""
    if find(key, cluster):
        return True
    return False if key.kind in BY_NAME and cluster.has_all(BY_NAME[key.kind]) else None
