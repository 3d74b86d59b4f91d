"""The pods of DNS, the network plugin and kube-proxy, which every other pod needs."""

from collections.abc import Iterator

from kuberemedy.core.findings import Finding
from kuberemedy.core.probes import ApiProbe
from kuberemedy.kube import kinds, pod_causes, pod_roles
from kuberemedy.kube.objects import Object, Objects, condition, is_ready, moment, text
from kuberemedy.kube.pod_causes import Cause

KINDS = (*pod_causes.KINDS, *kinds.WORKLOADS)
_START_SECONDS = 120
_EFFECTS = {
    pod_roles.DNS: "pods cannot resolve names",
    pod_roles.PLUGIN: "pods may get no network",
    pod_roles.PROXY: "changes to Services are missed",
}


def probes(objects: Objects, *, has_nodes: bool) -> Iterator[ApiProbe]:
    return pod_causes.log_probes((item for _, item in _vital(objects, has_nodes)), objects)


def findings(objects: Objects, *, has_nodes: bool) -> Iterator[Finding]:
    for role, item in _vital(objects, has_nodes):
        is_down = not any(map(is_ready, pod_causes.pods_of(item, objects)))
        is_on_each_node = item.kind == "DaemonSet"
        if not (cause := next(_causes(item, objects, is_down=is_down), None)):
            continue
        effect = _EFFECTS[role]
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


def _vital(objects: Objects, has_nodes: bool) -> list[tuple[str, Object]]:
    """On a node that is read, the network area sees kube-proxy itself."""
    every = pod_roles.of(objects)
    return [(r, each.object) for r, each in every if not (has_nodes and r == pod_roles.PROXY)]


def _causes(item: Object, objects: Objects, *, is_down: bool) -> Iterator[Cause]:
    """The workload's, and then each pod's: one that does not count must not hide another."""
    pods = [p for p in pod_causes.pods_of(item, objects) if text(p.status, "phase") != "Failed"]
    unexplained = []
    for each in (item, *pods):
        if not (cause := pod_causes.of([each], objects)):
            unexplained.append(each)
        elif cause.topic in ("node", "evicted"):
            # A node that is down has a finding of its own.
            if is_down and item.kind != "DaemonSet":
                yield cause
        elif cause.is_persistent or _is_overdue(cause.pod, objects, is_down=is_down):
            yield cause
    for pod in unexplained:
        is_unready = condition(pod.status, "Ready").get("status") == "false"
        is_active = text(pod.status, "phase") in ("Pending", "Running")
        if is_active and is_unready and _is_overdue(pod, objects, is_down=False):
            is_ending = text(pod.body, "metadata", "deletionTimestamp")
            state = "still terminating" if is_ending else f"{pod.status['phase']} and not ready"
            remedy = f"See `kubectl describe pod -n {pod.namespace} {pod.name}`."
            yield Cause("unready", f"the pod {pod.name} is {state}", remedy, pod)


def _is_overdue(pod: Object | None, objects: Objects, *, is_down: bool) -> bool:
    """A pod may only be starting. While others serve, it may also fail a probe for a moment."""
    if not (pod and objects.time):
        return True
    since = None if is_down else moment(condition(pod.status, "Ready"), "lastTransitionTime")
    now = objects.time.timestamp()
    return (now - since.timestamp() if since else pod.age(now)) > _START_SECONDS
