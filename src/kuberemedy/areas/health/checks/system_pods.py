"""The pods of DNS and of the network plugin, which every other pod needs."""

from collections.abc import Iterator

from kuberemedy.core.findings import Finding
from kuberemedy.core.probes import ApiProbe
from kuberemedy.kube import kinds, pod_causes, pod_roles
from kuberemedy.kube.objects import Object, Objects

KINDS = (*pod_causes.KINDS, *kinds.WORKLOADS)
_START_SECONDS = 120


def probes(objects: Objects) -> Iterator[ApiProbe]:
    return pod_causes.log_probes((item for _, item in _vital(objects)), objects)


def findings(objects: Objects) -> Iterator[Finding]:
    for role, item in _vital(objects):
        cause, pods = pod_causes.of([item], objects), pod_causes.pods_of(item, objects)
        is_down = not any(map(pod_causes.is_ready, pods))
        is_on_each_node = item.kind == "DaemonSet"
        # A pod may only be starting, and a node that is down has a finding of its own.
        if not cause or (cause.topic in ("node", "evicted") and (is_on_each_node or not is_down)):
            continue
        if not cause.is_persistent and not (is_down and _is_overdue(pods, objects)):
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


def _is_overdue(pods: list[Object], objects: Objects) -> bool:
    """Whether even the newest has had time to start."""
    now = objects.time
    return now is None or all(pod.age(now.timestamp()) > _START_SECONDS for pod in pods)
