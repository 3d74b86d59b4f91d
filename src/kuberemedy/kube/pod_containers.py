"""What the status of a pod's container shows."""

from datetime import timedelta

from kuberemedy.kube.objects import Json, Object, Objects, mapping, mappings, moment, number, text

_LOOP = 3
# After a run this long, the kubelet no longer counts an exit as part of a loop.
_STEADY = timedelta(minutes=10)


def of(pod: Object) -> list[Json]:
    keys = "initContainerStatuses", "containerStatuses"
    return [each for key in keys for each in mappings(pod.status, key)]


def is_down(status: Json) -> bool:
    return not status.get("ready") and text(status, "state", "terminated", "exitCode") != "0"


def loops(status: Json) -> bool:
    """After a reboot, every container starts with one more exit behind it."""
    return (number(status, "restartCount") or 0) >= _LOOP and _last_run(status) < _STEADY


def is_between_crashes(status: Json, objects: Objects) -> bool:
    """Its last run was short, and this one has not yet lasted twice as long."""
    since = moment(status, "state", "running", "startedAt") if loops(status) else None
    longest = 2 * _last_run(status) + timedelta(seconds=5)
    return bool(since and objects.time and objects.time - since < longest)


def _last_run(status: Json) -> timedelta:
    """Zero if it is not known."""
    began, ended = (
        moment(status, "lastState", "terminated", key) for key in ("startedAt", "finishedAt")
    )
    return ended - began if began and ended else timedelta()


def is_ill(status: Json) -> bool:
    """It is down, and has a log."""
    has_run = mapping(status, "lastState") or set(mapping(status, "state")) - {"waiting"}
    return is_down(status) and bool(has_run)
