"""The objects that may be protected, and how they are named."""

import re
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode

from kuberemedy.areas.admission.model import kinds as own
from kuberemedy.core.errors import InputError
from kuberemedy.core.kinds import Kind
from kuberemedy.kube import definitions, kinds
from kuberemedy.kube.objects import Object, Objects
from kuberemedy.kube.shared import api_reading

ANY = "*"
NAME = re.compile(r"[A-Za-z0-9][\w.:@-]{0,252}", re.ASCII)
CORE = (
    "Namespace/default",
    "Namespace/kube-node-lease",
    "Namespace/kube-public",
    "Namespace/kube-system",
    "Deployment/kube-system/coredns",
    "Deployment/kube-system/metrics-server",
    "Service/default/kubernetes",
    "Service/kube-system/kube-dns",
    "Service/kube-system/metrics-server",
    "ServiceAccount/default/default",
    "ServiceAccount/kube-system/default",
)
# The NamespaceLifecycle plugin refuses to delete these.
UNDELETABLE = ("default", "kube-public", "kube-system")

_RBAC = "rbac.authorization.k8s.io"
# Controllers delete these in their daily work, so protecting one would stall them.
SHORT_LIVED = (
    kinds.POD,
    kinds.ENDPOINTS,
    kinds.ENDPOINT_SLICE,
    own.REPLICA_SET,
    own.JOB,
    own.LEASE,
)
# An autoscaler deletes Nodes, and a blocking webhook's configuration may have to be deleted.
MUST_STAY_DELETABLE = (*SHORT_LIVED, kinds.NODE, *own.WEBHOOK_CONFIGURATIONS)
# Each has a version v1, which the API server itself serves.
_BUILT_IN = (
    *SHORT_LIVED,
    *kinds.WORKLOADS,
    *own.WEBHOOK_CONFIGURATIONS,
    kinds.CONFIG_MAP,
    kinds.DEFINITION,
    kinds.INGRESS,
    kinds.INGRESS_CLASS,
    kinds.NAMESPACE,
    kinds.NETWORK_POLICY,
    kinds.NODE,
    kinds.SECRET,
    kinds.SERVICE,
    kinds.SERVICE_ACCOUNT,
    own.API_SERVICE,
    Kind("ClusterRole", "clusterroles", _RBAC, namespaced=False),
    Kind("ClusterRoleBinding", "clusterrolebindings", _RBAC, namespaced=False),
    own.CRON_JOB,
    Kind("HorizontalPodAutoscaler", "horizontalpodautoscalers", "autoscaling"),
    own.LIMIT_RANGE,
    Kind("PersistentVolume", "persistentvolumes", namespaced=False),
    own.VOLUME_CLAIM,
    own.BUDGET,
    Kind("PriorityClass", "priorityclasses", "scheduling.k8s.io", namespaced=False),
    own.QUOTA,
    Kind("Role", "roles", _RBAC),
    Kind("RoleBinding", "rolebindings", _RBAC),
    Kind("StorageClass", "storageclasses", "storage.k8s.io", namespaced=False),
)


@dataclass(frozen=True)
class Target:
    """An object. With ANY for its namespace or name, it stands for all unlisted ones."""

    kind: Kind
    namespace: str
    name: str
    # Empty if it is not known which is served.
    version: str = field(default="v1", compare=False)

    @property
    def id(self) -> str:
        return "/".join(filter(None, (self.kind.resource, self.namespace, self.name)))

    @property
    def is_one(self) -> bool:
        return ANY not in (self.namespace, self.name)

    @property
    def is_undeletable(self) -> bool:
        return self.kind == kinds.NAMESPACE and self.name in UNDELETABLE

    @property
    def is_plainly_named(self) -> bool:
        """The name of a role may hold almost anything."""
        names = [self.namespace, self.name] if self.kind.namespaced else [self.name]
        return all(map(NAME.fullmatch, names))

    def paths(self) -> list[str]:
        """The API paths that delete it: by name and, if its kind allows, as a collection."""
        if not (self.version and self.is_plainly_named):
            return []
        base = api_reading.base_path(f"{self.kind.group}/{self.version}".lstrip("/"))
        place = f"/namespaces/{quote(self.namespace, '')}" if self.kind.namespaced else ""
        collection = f"{base}{place}/{self.kind.plural}"
        only = urlencode({"fieldSelector": f"metadata.name={self.name}"})
        paths = [f"{collection}/{quote(self.name, '')}", f"{collection}?{only}"]
        return paths[:1] if self.kind == kinds.NAMESPACE else paths

    def __str__(self) -> str:
        return f"{self.kind.kind} {f'{self.namespace}/{self.name}'.lstrip('/')}"


class Catalogue:
    """The built-in kinds, and those that the cluster's CRDs add."""

    def __init__(self, objects: Objects) -> None:
        self.versions = dict.fromkeys(_BUILT_IN, "v1")
        for definition in objects.of(kinds.DEFINITION):
            kind, served = definitions.kind_of(definition), definitions.served(definition)
            if all(map(NAME.fullmatch, (kind.kind, kind.plural, kind.group))):
                self.versions.setdefault(kind, next(filter(NAME.fullmatch, served), ""))

    def target(self, kind: Kind, namespace: str, name: str) -> Target:
        return Target(kind, namespace if kind.namespaced else "", name, self.versions.get(kind, ""))

    def of(self, kind: Kind, item: Object) -> Target:
        return self.target(kind, item.namespace, item.name)

    def parse(self, written: str) -> Target:
        """KIND/NAMESPACE/NAME or KIND/NAME. A kind may be written as its plural.group."""
        word, *place = str(written).strip().split("/")
        if len(place) not in (1, 2) or not all(map(NAME.fullmatch, (word, *place))):
            raise InputError(f"{written!r} is neither KIND/NAMESPACE/NAME nor KIND/NAME.")
        known = (k for k in self.versions if word.lower() in (k.kind.lower(), k.plural, k.resource))
        plural, _, group = word.lower().partition(".")
        kind = next(known, Kind(word.lower(), plural, group, namespaced=len(place) == 2))
        if kind not in self.versions and (not group or group == own.GROUP):
            raise InputError(
                f"{written!r} has a kind that cannot be protected. Write a custom resource as"
                " PLURAL.GROUP/NAMESPACE/NAME."
            )
        if kind.namespaced != (len(place) == 2):
            form = f"{kind.kind}/NAMESPACE/NAME" if kind.namespaced else f"{kind.kind}/NAME"
            raise InputError(f"{written!r} must be written as {form}.")
        return self.target(kind, place[0], place[-1])
