"""Why a hook that has begun does not end."""

from collections.abc import Iterator

from kuberemedy.areas.hooks.checks.design import SIDECAR
from kuberemedy.areas.hooks.checks.problem import finding
from kuberemedy.areas.hooks.model import records
from kuberemedy.areas.hooks.model.release import RUNNERS, Item
from kuberemedy.core.findings import Finding, Severity
from kuberemedy.core.probes import ApiProbe
from kuberemedy.core.wording import listed, plural
from kuberemedy.kube import pod_causes
from kuberemedy.kube.objects import Object, Objects, mapping, mappings, text

_ID = "hooks.cannot-finish"


def runners(objects: Objects, namespace: str | None) -> list[Item]:
    """The hook Jobs and Pods that have not succeeded."""
    hooks = (each for each in records.hooks_in(objects) if each.key.kind in RUNNERS)
    return [
        each
        for each in hooks
        if namespace in (None, each.key.namespace) and not each.object.status.get("succeeded")
    ]


def probes(objects: Objects, namespace: str | None) -> Iterator[ApiProbe]:
    for hook in runners(objects, namespace):
        yield from pod_causes.log_probes([hook.object], objects)
        for pod in pod_causes.pods_of(hook.object, objects)[:1]:
            yield from pod_causes.running_logs(pod)


def findings(objects: Objects, namespace: str | None) -> Iterator[Finding]:
    for hook in runners(objects, namespace):
        if records.has_ended(hook.object) or hook.object.spec.get("suspend"):
            continue
        start = f"The hook {hook.key} in {hook.key.namespace} does not finish, so"
        start += f" {listed(hook.events, last='or')} hangs, because"
        cause = pod_causes.of([hook.object], objects)
        pods = pod_causes.pods_of(hook.object, objects)
        if sidecar := next(filter(None, map(_outliving, pods)), ""):
            remedy = (
                "Move a sidecar to initContainers with restartPolicy: Always, or turn sidecar"
                " injection off for this pod."
            )
            yield finding(_ID, "warning", hook.key.path, f"{start} {sidecar}.", remedy)
        elif cause and cause.topic != "unready":
            # A Job tries again after a crash, and may then succeed.
            is_certain = cause.is_persistent and cause.topic != "crash" and not hook.is_test
            level: Severity = "error" if is_certain else "warning"
            summary = f"{start} {cause}."
            yield finding(_ID, level, hook.key.path, summary, cause.remedy, cause.evidence)


def last_words(pod: Object, objects: Objects) -> list[str]:
    logs = (pod_causes.log_of(each, objects) for each in pod_causes.running_logs(pod))
    return next(filter(None, logs), [])


def _outliving(pod: Object) -> str:
    """A second container that does the hook's work cannot be told from a sidecar, but by name."""
    states = {
        text(each, "name"): mapping(each, "state")
        for each in mappings(pod.status, "containerStatuses")
    }
    done = [name for name, state in states.items() if text(state, "terminated", "exitCode") == "0"]
    left = [name for name, state in states.items() if "running" in state and SIDECAR.search(name)]
    if not (done and left):
        return ""
    runs = plural(len(left), "runs", "run")
    return f"{listed(left)} still {runs} in the pod {pod.name}, after {listed(done)} has ended"
