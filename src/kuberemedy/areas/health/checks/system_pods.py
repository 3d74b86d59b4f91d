"""The pods of DNS and of the network plugin, which every other pod needs."""

from collections.abc import Iterator

from kuberemedy.core.findings import Finding
from kuberemedy.core.probes import ApiProbe
from kuberemedy.kube import kinds, pod_causes, pod_roles
from kuberemedy.kube.objects import Object, Objects, condition, moment, text

KINDS = (*pod_causes.KINDS, *kinds.WORKLOADS)
_START_SECONDS = 120


def probes(objects: Objects) -> Iterator[ApiProbe]:
    return pod_causes.log_probes((item for _, item in _vital(objects)), objects)


def findings(objects: Objects) -> Iterator[Finding]:
    for role, item in _vital(objects):
        is_down = not any(map(pod_causes.is_ready, pod_causes.pods_of(item, objects)))
        is_on_each_node = item.kind == "DaemonSet"
        if not (cause := next(_causes(item, objects, is_down=is_down), None)):
            continue
        effect = "pods cannot resolve names" if role == pod_roles.DNS else "pods may get no network"
        summary = f"{item} has no ready pod, so {effect}"
        if not is_down:
            where = f"on its node {effect}" if is_on_each_node else f"{role} has fewer replicas"
            summary = f"A pod of {item} is down, so {where}"
        yield Finding(
            id="health.system-pod-down",
            severity="error" if is_down or is_on_each_node else "warning",
            host=None,
            subject=f"{item.kind}/{item.key}",
            summary=f"{summary}: {cause}.",
            evidence=cause.evidence,
            remedy=cause.remedy,
        )


def _vital(objects: Objects) -> list[tuple[str, Object]]:
    wanted = (pod_roles.DNS, pod_roles.PLUGIN)
    return [(role, each.object) for role, each in pod_roles.of(objects) if role in wanted]


def _causes(item: Object, objects: Objects, *, is_down: bool) -> Iterator[pod_causes.Cause]:
    """The workload's, and then each pod's: one that does not count must not hide another."""
    pods = [p for p in pod_causes.pods_of(item, objects) if text(p.status, "phase") != "Failed"]
    for cause in filter(None, (pod_causes.of([each], objects) for each in (item, *pods))):
        if cause.topic in ("node", "evicted"):
            # A node that is down has a finding of its own.
            counts = is_down and item.kind != "DaemonSet"
        else:
            counts = cause.is_persistent or _is_overdue(cause.pod, objects, is_down=is_down)
        if counts:
            yield cause


def _is_overdue(pod: Object | None, objects: Objects, *, is_down: bool) -> bool:
    """A pod may only be starting. While others serve, it may also fail a probe for a moment."""
    if not (pod and objects.time):
        return True
    since = None if is_down else moment(condition(pod.status, "Ready"), "lastTransitionTime")
    now = objects.time.timestamp()
    return (now - since.timestamp() if since else pod.age(now)) > _START_SECONDS
