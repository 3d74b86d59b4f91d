"""Why a pod is not running: from its status, its events and the end of its log.

An area adds `KINDS` to what it reads and `log_probes` to its probes, and then asks `of`.
"""

import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal
from urllib.parse import quote

from kuberemedy.core import grouping
from kuberemedy.core.findings import logged
from kuberemedy.core.probes import ApiProbe
from kuberemedy.core.wording import listed
from kuberemedy.kube import events, kinds, pod_containers, services, workloads
from kuberemedy.kube.objects import (
    Json,
    Object,
    Objects,
    condition,
    is_ready,
    mapping,
    mappings,
    number,
    text,
)
from kuberemedy.kube.shared import api_lookups, redaction
from kuberemedy.kube.workloads import Workload

_OF_A_SPEC = """nodeName containers.name containers.image initContainers.name initContainers.image
    volumes.configMap volumes.secret volumes.persistentVolumeClaim schedulerName"""
KINDS = (
    replace(kinds.POD, fields=(*kinds.POD_STATUS, *kinds.under("spec", _OF_A_SPEC))),
    replace(kinds.NODE, fields=("status.conditions",)),
    kinds.EVENT,
)
# The most telling comes first.
Topic = Literal[
    "image", "registry", "memory", "crash", "probe", "missing", "admission", "quota", "network",
    "volume", "unscheduled", "node", "evicted", "unready",
]  # fmt: skip
_REMEDIES: dict[Topic, str] = {
    "image": "Correct the image's name and tag, or the registry's login in imagePullSecrets.",
    "registry": "Check the registry's name, and that the node can resolve, reach and trust it.",
    "memory": "Raise the container's memory limit.",
    "crash": "Fix what the container reports. `kubectl logs {pod} --previous` shows its log.",
    "probe": "Correct the probe, or give it more time. See `kubectl logs {pod} --previous`.",
    "missing": "Create what is missing, or correct its name in the pod's template.",
    "admission": "Fix the webhook or the policy, or change the pod so that it is accepted.",
    "quota": "Raise the ResourceQuota, or change the pod's requests and limits to fit it.",
    "network": "Fix the network plugin on the pod's node.",
    "volume": "Fix the volume, or its storage driver.",
    "unscheduled": "Add or fix a node, or change the pod's requests, selectors or tolerations.",
    "node": "Fix that node first.",
    "evicted": "Free disk space or memory on the node.",
    "unready": "`kubectl logs {pod}` may show what it waits for.",
}
_SPECIAL_REMEDIES = (
    ("ErrImageNeverPull", "Load the image on the node, or change imagePullPolicy from Never."),
    ("^waits for the scheduler", "Start that scheduler, or correct the pod's schedulerName."),
    ("^has a scheduling gate", "Fix the controller that should remove the gate."),
    ("^waits for a readiness gate", "Fix the controller that sets that condition."),
    (
        "^waits for .*PersistentVolumeClaim",
        "Create or fix the claim, its StorageClass or its driver.",
    ),
    (
        "^was ended: (?!Evicted)",
        "Correct what made the kubelet reject or end it, such as a hostPort that is in use.",
    ),
    ("^keeps ending", "Give the container a command that stays in the foreground."),
)
_BY_EVENT: dict[str, tuple[Topic, str]] = {
    "FailedMount": ("volume", "cannot mount a volume"),
    "FailedAttachVolume": ("volume", "cannot attach a volume"),
    "FailedCreatePodSandBox": ("network", "cannot get its sandbox and network"),
    "NetworkNotReady": ("network", "waits for the network plugin"),
}
_CALLED = re.compile(r'calling webhook "[^"]+".*?https://([\w-]+)\.([\w-]+)\.svc')
_MESSAGE_LENGTH, _MOST_LOGS = 300, 2


@dataclass(frozen=True)
class Cause:
    topic: Topic
    # A clause that names the pod, such as "the pod a-1 cannot pull the image b".
    text: str
    remedy: str
    # None if no pod could be created.
    pod: Object | None = None
    log: list[str] = field(default_factory=list)
    why_no_log: str = ""

    @property
    def is_persistent(self) -> bool:
        """False for what a pod that is only starting can show too."""
        return self.topic not in ("unready", "unscheduled", "network", "volume")

    @property
    def evidence(self) -> list[str]:
        return (
            [f"Its log could not be read: {self.why_no_log}"]
            if self.why_no_log
            else logged(self.log)
        )

    def __str__(self) -> str:
        return self.text


def of(owners: Iterable[Object], objects: Objects, *, follow: bool = True) -> Cause | None:
    """The most telling cause among these Pods, Jobs and workloads. None if nothing shows one."""
    found = [cause for each in owners for cause in _of_owner(each, objects, follow)]
    return min(found, key=lambda each: list(_REMEDIES).index(each.topic), default=None)


def pods_of(owner: Object, objects: Objects) -> list[Object]:
    if owner.kind == "Pod":
        return [owner]
    if owner.kind == "Job":
        uid = text(owner.body, "metadata", "uid") or f"Job/{owner.name}"
        return list(objects.derived(_by_owner, owner.namespace).get(uid, ()))
    labels = Workload(owner).labels
    return objects.labelled(kinds.POD, owner.namespace, labels) if labels else []


def is_between_crashes(pod: Object, objects: Objects) -> bool:
    """Without a readiness probe, a pod that keeps crashing is Ready during each short run."""
    return any(pod_containers.is_between_crashes(each, objects) for each in pod_containers.of(pod))


def log_probes(owners: Iterable[Object], objects: Objects) -> Iterator[ApiProbe]:
    """For the containers that crash, or that run and are not ready."""
    for owner in owners:
        due = (
            log_probe(pod, each)
            for pod in pods_of(owner, objects)
            for each in pod_containers.of(pod)
            if pod_containers.is_ill(each) or pod_containers.is_between_crashes(each, objects)
        )
        yield from list(due)[:_MOST_LOGS]


def running_logs(pod: Object) -> list[ApiProbe]:
    """For a pod that should have ended."""
    return [
        log_probe(pod, each)
        for each in pod_containers.of(pod)
        if "running" in mapping(each, "state")
    ]


def log_of(probe: ApiProbe, objects: Objects) -> list[str]:
    answer = objects.answers.get(probe.key)
    return answer.message.splitlines() if answer and answer.status == 200 else []


def refusal(owner: Object, objects: Objects) -> str:
    """Why its controller cannot create a pod."""
    failure = condition(owner.status, "ReplicaFailure")
    if failure.get("status") == "true" and (message := text(failure, "message")):
        return message
    # An event stays for an hour, so it counts only while there is no pod, or a node lacks one.
    message = events.message(owner, "FailedCreate", objects)
    has, wants = (number(owner.status, f"{n}NumberScheduled") or 0 for n in ("current", "desired"))
    return "" if message and has >= wants and pods_of(owner, objects) else message


def _of_owner(owner: Object, objects: Objects, follow: bool) -> Iterator[Cause]:
    pods = pods_of(owner, objects)
    # A workload's failed pods stay for days beside those that have replaced them.
    current = [p for p in pods if owner.kind == "Job" or text(p.status, "phase") != "Failed"]
    for pod in current or pods:
        is_well = is_ready(pod) and not is_between_crashes(pod, objects)
        if not is_well and text(pod.status, "phase") != "Succeeded":
            yield from filter(None, [next(_of_pod(pod, objects), None)])
    if message := refusal(owner, objects):
        yield _refused(owner, message, objects, follow)


def _of_pod(pod: Object, objects: Objects) -> Iterator[Cause]:
    """Only the first is used."""

    def cause(
        topic: Topic, what: str, detail: str = "", log: Iterable[str] = (), container: str = ""
    ) -> Cause:
        place = ["-n", pod.namespace, pod.name, *(["-c", container] if container else [])]
        special = (r for pattern, r in _SPECIAL_REMEDIES if re.search(pattern, f"{what} {detail}"))
        remedy = next(special, _REMEDIES[topic]).format(pod=shlex.join(place))
        return Cause(topic, f"the pod {pod.name} {what}{_aside(detail)}", remedy, pod, list(log))

    node = objects.get(kinds.NODE, "", text(pod.spec, "nodeName"))
    # What a node reported before it fell silent is out of date.
    if node and condition(node.status, "Ready").get("status") == "unknown":
        yield cause("node", f"is on the node {node.name}, which no longer reports")
    if text(pod.body, "metadata", "deletionTimestamp"):
        return
    if text(pod.status, "phase") == "Failed" and text(pod.status, "reason"):
        yield cause("evicted", f"was ended: {pod.status['reason']}", text(pod.status, "message"))
    for each in (
        s
        for s in pod_containers.of(pod)
        if pod_containers.is_down(s) or pod_containers.is_between_crashes(s, objects)
    ):
        log = log_of(log_probe(pod, each), objects)
        if found := _of_container(pod, each, log, objects):
            answer = objects.answers.get(log_probe(pod, each).key)
            failure = answer.message if answer and answer.status != 200 else ""
            yield replace(cause(*found, log, text(each, "name")), why_no_log=failure)
    scheduled = condition(pod.status, "PodScheduled")
    yield from (cause(*each) for each in _before_scheduling(pod, scheduled, objects))
    if scheduled.get("status") == "false":
        found_none = cause("unscheduled", "has no node that fits", text(scheduled, "message"))
        down = next(filter(None, map(_why_not_ready, objects.of(kinds.NODE))), "")
        is_related = down and re.search("not-ready|unreachable|taint", text(scheduled, "message"))
        yield replace(found_none, text=f"{found_none}, and {down}") if is_related else found_none
    if text(pod.status, "phase") == "Pending":
        yield from (cause(*each) for each in _of_a_pending_pod(pod, objects))
    if node and (down := _why_not_ready(node)):
        yield cause("node", f"is not ready, and {down}")
    for each in filter(pod_containers.is_ill, pod_containers.of(pod)):
        log = log_of(log_probe(pod, each), objects)
        name, is_init = text(each, "name"), each in mappings(pod.status, "initContainerStatuses")
        what = f"runs, but its container {name} is not ready"
        what = f"waits for its init container {name}" if is_init else what
        detail = events.message(pod, "Unhealthy", objects) or "".join(log[-1:])
        yield cause("unready", what, detail, log, name)
    if text(ready := condition(pod.status, "Ready"), "reason") == "ReadinessGatesNotReady":
        yield cause("unready", "waits for a readiness gate", text(ready, "message"))


def _before_scheduling(
    pod: Object, scheduled: Json, objects: Objects
) -> Iterator[tuple[Topic, str, str]]:
    """What keeps a pod off every node, and is no fault of the nodes."""
    message, scheduler = text(scheduled, "message"), text(pod.spec, "schedulerName")
    volumes = mappings(pod.spec, "volumes")
    claims = list(filter(None, (text(v, "persistentVolumeClaim", "claimName") for v in volumes)))
    if text(scheduled, "reason") == "SchedulingGated":
        yield "unscheduled", "has a scheduling gate", ""
    elif claims and "persistentvolumeclaim" in message.lower():
        places = ({"name": each, "namespace": pod.namespace} for each in claims)
        own = [Object({"kind": "PersistentVolumeClaim", "metadata": each}) for each in places]
        why = {each: events.message(each, "ProvisioningFailed", objects) for each in own}
        named = [each for each in own if why[each] or f'"{each.name}"' in message] or own
        yield "volume", f"waits for {listed(named, last='or')}", why[named[0]] or message
    elif not (scheduled or text(pod.spec, "nodeName")) and text(pod.status, "phase") == "Pending":
        yield "unscheduled", f"waits for the scheduler {scheduler}".rstrip(), ""


def _of_a_pending_pod(pod: Object, objects: Objects) -> Iterator[tuple[Topic, str, str]]:
    if missing := _missing_volume(pod, objects):
        yield "missing", f"mounts the {missing}, which does not exist", ""
    # Once a container has started, the volumes and the network are there.
    has_started = any(set(mapping(each, "state")) - {"waiting"} for each in pod_containers.of(pod))
    found = [] if has_started else [events.newest(pod, reason, objects) for reason in _BY_EVENT]
    # The newest is about the step at which it is now.
    for event in sorted(filter(None, found), key=events.last_seen, reverse=True):
        topic, what = _BY_EVENT[text(event.body, "reason")]
        if message := text(event.body, "message"):
            is_missing = topic == "volume" and message.endswith("not found")
            yield "missing" if is_missing else topic, what, message


def _of_container(
    pod: Object, status: Json, log: list[str], objects: Objects
) -> tuple[Topic, str, str] | None:
    name, waiting = text(status, "name"), mapping(status, "state", "waiting")
    reason, message = text(waiting, "reason"), text(waiting, "message")
    if re.search("Image|Registry|Signature", reason):
        specs = (c for key in ("containers", "initContainers") for c in mappings(pod.spec, key))
        image = next((text(c, "image") for c in specs if text(c, "name") == name), "")
        # The runtime names the image three times before it gives the reason.
        why = message.rpartition('": ')[2].removeprefix(f"{image}: ")
        is_cut_off = re.search("dial tcp|timeout|x509|HTTP response to HTTPS", why)
        return (
            "registry" if is_cut_off else "image",
            f"cannot pull the image {image}".rstrip(),
            f"{reason}: {why}".rstrip(": "),
        )
    if reason.endswith("Error"):
        topic: Topic = "missing" if re.search("not found$|find key", message) else "crash"
        return topic, f"cannot start its container {name}", message or reason
    if "running" in mapping(status, "state") and not pod_containers.loops(status):
        return None
    ended = mapping(status, "state", "terminated") or mapping(status, "lastState", "terminated")
    if text(ended, "reason") == "OOMKilled":
        return "memory", f"runs out of memory in its container {name}", "OOMKilled"
    code = text(ended, "exitCode")
    if reason != "CrashLoopBackOff" and (
        not code or (code == "0" and not pod_containers.loops(status))
    ):
        return None
    said = text(ended, "message").strip().splitlines() or log
    probe = events.message(pod, "Unhealthy", objects, ("Liveness", "Startup"))
    if code in ("0", "137", "143") and probe:
        return "probe", f"is killed again and again, as its container {name} fails a probe", probe
    if code == "0":
        return "crash", f"keeps ending: its container {name} exits with code 0", "".join(said[-1:])
    how = f"exits with code {code}" if code else "keeps exiting"
    return "crash", f"crashes: its container {name} {how}", api_lookups.last_error(said)


def _refused(owner: Object, message: str, objects: Objects, follow: bool) -> Cause:
    why = re.sub(
        r'^Error creating: (pods "[^"]*" is forbidden: |Internal error occurred: )?', "", message
    )
    topic: Topic = "admission"
    if re.search("(exceeded|failed) quota", why):
        topic = "quota"
    elif re.search("service account|no PriorityClass|RuntimeClass .* not found", why):
        topic = "missing"
    cause = Cause(topic, f"no pod of {owner} can be created{_aside(why)}", _REMEDIES[topic])
    called = _CALLED.search(why) if follow else None
    service = objects.get(kinds.SERVICE, called[2], called[1]) if called else None
    if service is None:
        return cause
    neighbours = workloads.every(objects, service.namespace)
    behind = [each.object for each in neighbours if services.selects(service, each)]
    if owner in behind:
        circle = "These pods serve that webhook, so each waits for the other"
        return replace(cause, text=f"{cause}. {circle}")
    if further := of(behind, objects, follow=False):
        both = f"{cause}. That webhook is down because {further}"
        return replace(further, text=both, topic="admission", pod=None)
    return cause


def _missing_volume(pod: Object, objects: Objects) -> str:
    for volume in mappings(pod.spec, "volumes"):
        for kind, key in ((kinds.CONFIG_MAP, "configMap"), (kinds.SECRET, "secret")):
            name = text(volume, key, "name") or text(volume, key, "secretName")
            is_needed = name and not mapping(volume, key).get("optional")
            # Not every area reads these kinds, and files seldom hold them.
            is_read = kind.resource in objects.served
            if is_needed and is_read and not objects.get(kind, pod.namespace, name):
                return f"{kind.kind} {pod.namespace}/{name}"
    return ""


def _why_not_ready(node: Object) -> str:
    ready = condition(node.status, "Ready")
    is_down = ready and ready["status"] != "true"
    return f"the node {node.name} is NotReady{_aside(text(ready, 'message'))}" if is_down else ""


def log_probe(pod: Object, status: Json, lines: int = 300) -> ApiProbe:
    # While a container waits, the kubelet gives the log of its last run by itself.
    is_looping = "running" in mapping(status, "state") and pod_containers.loops(status)
    previous = "&previous=true" if is_looping else ""
    place = f"/api/v1/namespaces/{quote(pod.namespace, '')}/pods/{quote(pod.name, '')}"
    query = f"container={quote(text(status, 'name'), '')}&tailLines={lines}&limitBytes=200000"
    return ApiProbe("GET", f"{place}/log?{query}{previous}")


def _by_owner(objects: Objects, namespace: str) -> dict[str, list[Object]]:
    return grouping.index(
        (key, pod)
        for pod in objects.of(kinds.POD, namespace)
        for owner in mappings(pod.body, "metadata", "ownerReferences")
        for key in (text(owner, "uid"), f"{text(owner, 'kind')}/{text(owner, 'name')}")
    )


def _aside(message: str) -> str:
    words = " ".join(redaction.of_text(message).split()).rstrip(". ")
    if len(words) > _MESSAGE_LENGTH:
        # Go's errors give the root cause last.
        words = f"{words[: _MESSAGE_LENGTH // 2]} ... {words[-_MESSAGE_LENGTH // 2 :]}"
    return f" ({words})" if words else ""
