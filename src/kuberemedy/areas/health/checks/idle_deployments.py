"""Deployments that get no pod. A controller that cannot work does not even report a failure."""

from collections.abc import Iterator

from kuberemedy.areas.health.checks.conditions import LEASE
from kuberemedy.areas.health.checks.new_pods import PATIENCE_SECONDS
from kuberemedy.core.findings import Finding
from kuberemedy.core.wording import listed
from kuberemedy.kube import kinds, pod_causes
from kuberemedy.kube.objects import (
    Object,
    Objects,
    condition,
    moment,
    number,
    text,
)


def findings(objects: Objects) -> Iterator[Finding]:
    lease = objects.get(LEASE, "kube-system", "kube-controller-manager")
    if not (lease and objects.time and objects.has_all(kinds.POD)):
        return
    now = objects.time.timestamp()
    if idle := [each for each in objects.of(kinds.DEPLOYMENT) if _is_left_idle(each, objects, now)]:
        yield Finding(
            id="health.pods-not-created",
            severity="error",
            host=None,
            subject="kube-controller-manager",
            summary="kube-controller-manager creates no pod for a Deployment, and gives no reason.",
            evidence=[f"With no pod: {listed((each.key for each in idle), 3)}"],
            remedy="Read `kubectl -n kube-system logs -l component=kube-controller-manager`, and"
            " check its --controllers. If its requests are forbidden, restart an API server, which"
            " writes the default RBAC rules again.",
        )


def _is_left_idle(deployment: Object, objects: Objects, now: float) -> bool:
    is_wanted = number(deployment.spec, "replicas") and text(deployment.spec, "paused") != "true"
    is_ending = text(deployment.body, "metadata", "deletionTimestamp")
    if not is_wanted or is_ending or number(deployment.status, "replicas"):
        return False
    available = condition(deployment.status, "Available")
    since = moment(available, "lastTransitionTime")
    return (
        (now - since.timestamp() if since else deployment.age(now)) > PATIENCE_SECONDS
        # One that was scaled up from zero this moment still counts as available.
        and available.get("status") != "true"
        and text(condition(deployment.status, "Progressing"), "reason") != "ReplicaSetCreateError"
        and not (pod_causes.pods_of(deployment, objects) or pod_causes.refusal(deployment, objects))
    )
