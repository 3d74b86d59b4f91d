"""An object's newest Event."""

from kuberemedy.core import grouping
from kuberemedy.kube import kinds
from kuberemedy.kube.objects import Object, Objects, text

_COMBINED = "(combined from similar events): "


def newest(
    item: Object, reason: str, objects: Objects, starts: tuple[str, ...] = ("",)
) -> Object | None:
    """Of those whose message has one of `starts`. A Deployment's are those of its ReplicaSets."""
    uid = text(item.body, "metadata", "uid") if item.kind != "Deployment" else ""
    found = objects.derived(_by_subject).get((item.kind, item.key, reason), [])
    own = [e for e in found if not uid or text(e.body, "involvedObject", "uid") in ("", uid)]
    own = [each for each in own if text(each.body, "message").startswith(starts)]
    return max(own, key=last_seen, default=None)


def message(item: Object, reason: str, objects: Objects, starts: tuple[str, ...] = ("",)) -> str:
    event = newest(item, reason, objects, starts)
    return text(event.body, "message").removeprefix(_COMBINED) if event else ""


def last_seen(event: Object) -> str:
    return text(event.body, "lastTimestamp")


def _by_subject(objects: Objects) -> dict[tuple[str, str, str], list[Object]]:
    def subject(event: Object) -> tuple[str, str, str]:
        kind, name = (text(event.body, "involvedObject", key) for key in ("kind", "name"))
        if kind == "ReplicaSet":
            kind, name = "Deployment", name.rpartition("-")[0]
        return kind, f"{event.namespace}/{name}", text(event.body, "reason")

    return grouping.index((subject(each), each) for each in objects.of(kinds.EVENT))
