"""What this area reads from the API server. Of most kinds it is only the metadata."""

from dataclasses import replace

from kuberemedy.areas.hooks.model.release import Key
from kuberemedy.core.kinds import Kind
from kuberemedy.kube import kinds
from kuberemedy.kube.objects import Object, Objects

_RBAC = "rbac.authorization.k8s.io"
_NAMES_ONLY = (
    kinds.CONFIG_MAP,
    kinds.SECRET,
    Kind("PersistentVolumeClaim", "persistentvolumeclaims"),
    Kind("Role", "roles", _RBAC),
    Kind("ClusterRole", "clusterroles", _RBAC, namespaced=False),
)
_BINDS = ("roleRef", "subjects")
# What a pod refers to, and not what it runs: its arguments may hold a chart's values.
_USES = kinds.of_a_template(kinds.REFERENCES)
_OF_A_POD = (*kinds.under("spec", kinds.REFERENCES), "spec.schedulingGates", "status.phase")
JOB = Kind(
    "Job",
    "jobs",
    "batch",
    fields=("spec.suspend", *_USES, *kinds.under("status", "active conditions succeeded")),
)
CRON_JOB = Kind(
    "CronJob",
    "cronjobs",
    "batch",
    fields=kinds.of_a_template(kinds.REFERENCES, "spec.jobTemplate.spec.template"),
    is_optional=True,
)

WANTED = (
    JOB,
    replace(kinds.POD, fields=_OF_A_POD),
    replace(kinds.SERVICE, fields=("spec.selector",)),
    kinds.SERVICE_ACCOUNT,
    Kind("RoleBinding", "rolebindings", _RBAC, fields=_BINDS),
    Kind("ClusterRoleBinding", "clusterrolebindings", _RBAC, namespaced=False, fields=_BINDS),
    *(replace(kind, fields=("metadata.name",)) for kind in _NAMES_ONLY),
)
# These may use what a hook has left behind.
USERS = (
    CRON_JOB,
    *(replace(kind, fields=_USES) for kind in kinds.WORKLOADS),
    replace(kinds.INGRESS, fields=("spec.tls.secretName",)),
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
