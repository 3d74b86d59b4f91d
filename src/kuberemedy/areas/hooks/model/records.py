"""The releases that Helm has recorded in a cluster, and the state of their hooks."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

from ansible_collections.kuberemedy.k8s.plugins.module_utils.kube import helm_records

from kuberemedy.areas.hooks.model import kinds, needs
from kuberemedy.areas.hooks.model.release import EVENTS, RUNNERS, Item, Key, Release
from kuberemedy.areas.hooks.model.scenarios import Subject
from kuberemedy.kube import pod_causes, releases
from kuberemedy.kube.kinds import CONFIG_MAP, POD, SECRET
from kuberemedy.kube.objects import Json, Object, Objects, mapping, mappings, number, text

_PENDING = ("pending-install", "pending-upgrade", "pending-rollback", "uninstalling")


@dataclass(frozen=True)
class Record:
    """A release, by the objects that hold its revisions, the oldest first."""

    revisions: list[Object]

    @property
    def latest(self) -> Object:
        return self.revisions[-1]

    @property
    def name(self) -> str:
        return self.latest.labels["name"]

    @property
    def namespace(self) -> str:
        """Of its objects. Flux may keep the record in another."""
        stated = (text(each.body, "helmRecord", "namespace") for each in reversed(self.revisions))
        return next(filter(None, stated), self.latest.namespace)

    @property
    def began(self) -> datetime | None:
        """When its last operation began. An uninstall writes to the revision that is there."""
        made = text(self.latest.body, "metadata", "creationTimestamp")
        try:
            if self.status == "uninstalling":
                return datetime.fromtimestamp(int(self.latest.labels.get("modifiedAt", "")), UTC)
            return datetime.fromisoformat(text(self.summary, "began") or made)
        except (ValueError, OverflowError, OSError):
            return None

    @property
    def status(self) -> str:
        return self.latest.labels.get("status", "")

    @property
    def summary(self) -> Json:
        return mapping(self.latest.body, "helmRecord")

    @property
    def is_pending(self) -> bool:
        return self.status in _PENDING

    @property
    def is_stuck(self) -> bool:
        return self.is_pending or self.status == "failed"

    @property
    def last_good(self) -> Object | None:
        for status in ("deployed", "superseded"):
            if good := [each for each in self.revisions if each.labels.get("status") == status]:
                return good[-1]
        return None

    @property
    def hooks(self) -> dict[Key, Json]:
        return {
            Key.of(text(h, "kind"), text(h, "namespace") or self.namespace, text(h, "name")): h
            for h in mappings(self.summary, "hooks")
        }

    def subject(self) -> Subject | None:
        """None if its manifests were not read."""
        later = self._release(self.latest)
        good = self.last_good
        first = self._release(good) if good and good is not self.latest else None
        return Subject(first or later, later) if later else None

    def deployed(self) -> Release | None:
        return self._release(self.last_good) if self.last_good else None

    def _release(self, revision: Object) -> Release | None:
        bodies = mappings(_opened(revision, releases.outline).body, "helmRecord", "objects")
        source = f"revision {revision.labels['version']} of the release {self}"
        items = [Item(Object(body, None, self.namespace), source) for body in bodies]
        return Release(str(self), items) if items else None

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def of(cluster: Objects) -> list[Record]:
    return cluster.derived(_records)


def _records(cluster: Objects) -> list[Record]:
    found: dict[tuple[str, str], list[Object]] = {}
    for each in (*cluster.of(SECRET), *cluster.of(CONFIG_MAP)):
        labels = each.labels
        if labels.get("owner") == "helm" and "name" in labels and number(labels, "version"):
            found.setdefault((each.namespace, labels["name"]), []).append(_opened(each))
    return [
        Record(sorted(revisions, key=lambda each: int(each.labels["version"])))
        for _, revisions in sorted(found.items())
    ]


def _opened(revision: Object, outline: helm_records.Outline | None = None) -> Object:
    """A cluster's records are opened as they are read. A file's are parsed only when needed."""
    if revision.origin is None or (not outline and "helmRecord" in revision.body):
        return revision
    summary = helm_records.summary(revision.body, revision.kind, outline)
    return replace(revision, body={**revision.body, "helmRecord": summary}) if summary else revision


def hooks_in(cluster: Objects) -> list[Item]:
    """Not the pods of a Job, which may have copied its annotations."""
    return list(cluster.derived(_hooks))


def _hooks(cluster: Objects) -> list[Item]:
    return [
        Item(each)
        for kind in kinds.WANTED
        for each in cluster.of(kind)
        if EVENTS in mapping(each.body, "metadata", "annotations")
        and not mappings(each.body, "metadata", "ownerReferences")
    ]


def has_ended(item: Object) -> bool:
    true = [c for c in mappings(item.status, "conditions") if text(c, "status") == "True"]
    is_over = item.kind == "Job" and any(text(c, "type") in ("Complete", "Failed") for c in true)
    return is_over or text(item.status, "phase") in ("Succeeded", "Failed")


def is_running(hook: Object, cluster: Objects) -> bool:
    """True when in doubt. A Job is not running if it has no pod and its account is missing."""
    if hook.kind not in RUNNERS:
        return False
    if hook.kind == "Pod":
        return not has_ended(hook) and not hook.spec.get("schedulingGates")
    pods = pod_causes.pods_of(hook, cluster)
    if hook.status.get("active") or any(is_running(pod, cluster) for pod in pods):
        return True
    if has_ended(hook):
        return False
    can_start = kinds.exists(needs.account(Item(hook)), cluster) is not False
    return not cluster.has_all(POD) or (can_start and not hook.spec.get("suspend"))
