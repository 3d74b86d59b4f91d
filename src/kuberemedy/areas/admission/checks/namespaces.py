"""What holds a namespace in Terminating, other than a webhook or a policy."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from urllib.parse import quote

from kuberemedy.areas.admission.checks.extensions import DeadApi
from kuberemedy.areas.admission.checks.reporting import finding
from kuberemedy.areas.admission.checks.webhooks.backends import is_old
from kuberemedy.areas.admission.checks.webhooks.health import STUCK
from kuberemedy.areas.admission.model import placement
from kuberemedy.areas.admission.model.kinds import API_SERVICE
from kuberemedy.areas.admission.model.terminating import terminating
from kuberemedy.core import grouping, wording
from kuberemedy.core.findings import Finding, Severity
from kuberemedy.core.probes import ApiProbe
from kuberemedy.kube import definitions, kinds, pod_causes, workloads
from kuberemedy.kube.objects import Object, Objects, condition, mappings, text, texts
from kuberemedy.kube.shared import api_reading

_KEEP = "Do not remove a finalizer: that skips the cleanup for which it is there."
_RETRIES = "Every APIService is available now, so wait: the controller can take minutes to retry."
_BUILT_IN = re.compile(r"([\w.-]+\.)?(kubernetes|k8s)\.io/.*|foregroundDeletion|orphan")
# These words of a finalizer do not name its product.
_PLAIN = {"finalizer", "finalizers", "cleanup", "controller", "operator", "resources", "example"}
_MOST_KINDS = 5
# Pods and load balancers take a while to end.
_USUAL_MINUTES = 2


def probes(objects: Objects) -> Iterator[ApiProbe]:
    for namespace in terminating(objects):
        yield from _listings(namespace, objects).values()


def findings(objects: Objects, dead: Sequence[DeadApi], now: datetime) -> Iterator[Finding]:
    for namespace in terminating(objects):
        since = text(namespace.body, "metadata", "deletionTimestamp")
        holds = sorted(_holds(namespace, objects, dead), key=lambda each: not each[2])
        is_firm = any(firm for _, _, firm in holds)
        if holds and (is_firm or is_old(since, now, _USUAL_MINUTES)):
            # Which controller is missing is a guess, and the deletion may have only just begun.
            is_late = is_old(since, now, 1) if is_firm else is_old(since, now)
            is_certain = is_late and [remedy for _, remedy, _ in holds] != [_RETRIES]
            severity: Severity = "error" if is_certain or dead else "warning"
            yield finding(
                STUCK,
                severity,
                f"Namespace/{namespace.name}",
                f"The namespace {namespace.name} is stuck in Terminating, because {holds[0][0]}.",
                " ".join([*dict.fromkeys(remedy for _, remedy, _ in holds), _KEEP]),
                [f"Also, {cause}." for cause, _, _ in holds[1:]],
            )


def also_holding(name: str, objects: Objects, dead: Sequence[DeadApi]) -> list[str]:
    """For a namespace that a webhook holds: what will still hold it afterwards."""
    namespace = objects.get(kinds.NAMESPACE, "", name)
    holds = _holds(namespace, objects, dead) if namespace else ()
    return [f"Also, {cause}." for cause, _, is_firm in holds if is_firm or "finalizer" in cause]


def unconverted(name: str, objects: Objects, conversions: Sequence[Finding]) -> list[str]:
    """The keys of those findings that are about a kind which is still in the namespace."""
    namespace = objects.get(kinds.NAMESPACE, "", name)
    status = mappings(namespace.status, "conditions") if namespace else ()
    said = " ".join(text(each, "message") for each in status)
    keys = []
    for each in conversions:
        if definition := objects.get(kinds.DEFINITION, "", each.subject.partition("/")[2]):
            kind = definitions.kind_of(definition)
            group, resource = re.escape(kind.group), re.escape(kind.resource)
            named = rf"(?<![\w.-])(?:{resource} has |{group}/\w+, Kind={re.escape(kind.kind)}\b)"
            if re.search(named, said) or objects.of(kind, name):
                keys.append(each.key)
    return keys


def _holds(
    namespace: Object, objects: Objects, dead: Sequence[DeadApi]
) -> Iterator[tuple[str, str, bool]]:
    """Each cause, its remedy, and whether it will stay without help."""
    if dead:
        names = wording.listed(each.item.name for each in dead)
        kind, verb = ("APIService", "is") if len(dead) == 1 else ("APIServices", "are")
        yield f"the {kind} {names} {verb} down", f"Fix the {kind}.", True
    elif failure := _message(namespace, "NamespaceDeletionDiscoveryFailure"):
        remedy = "`kubectl get apiservices` shows the API that is not available."
        remedy = _RETRIES if API_SERVICE.resource in objects.served else remedy
        yield f"an API did not answer ({failure[:300]})", remedy, not objects.server
    by_finalizer = grouping.index(_finalizers(namespace, objects))
    for finalizer, holders in by_finalizer.items():
        whose, remedy, is_firm = _controller(finalizer, objects)
        held = wording.listed(filter(None, holders), 3) or f"an object ({_remaining(namespace)})"
        yield f"the finalizer {finalizer} holds {held}, and {whose}", remedy, is_firm
    if not by_finalizer and (remaining := _remaining(namespace)):
        remedy = (
            "A pod stays until its grace period ends, and while its node is down."
            " `kubectl describe` shows what holds the rest."
        )
        remaining = wording.listed(objects.of(kinds.POD, namespace.name), 3) or remaining
        yield f"objects remain in it ({remaining})", remedy, False


def _finalizers(namespace: Object, objects: Objects) -> Iterator[tuple[str, str]]:
    """Each with the object that has it, or with nothing if that is not known."""
    for name in (
        *texts(namespace.body, "metadata", "finalizers"),
        *texts(namespace.spec, "finalizers"),
    ):
        if name != "kubernetes":
            yield name, "the Namespace itself"
    for item in objects.derived(_with_finalizers).get(namespace.name, ()):
        for name in texts(item.body, "metadata", "finalizers"):
            yield name, f"{item.kind} {item.name}"
    for kind, probe in _listings(namespace, objects).items():
        answer = objects.answers.get(probe.key)
        for line in answer.message.splitlines() if answer and answer.status == 200 else ():
            own, *names = line.split()
            yield from ((name, f"{kind} {own}") for name in names)
    stated = _message(namespace, "NamespaceFinalizersRemaining")
    yield from ((name, "") for name in re.findall(r"(\S+) in \d+ resource instances", stated))


def _controller(finalizer: str, objects: Objects) -> tuple[str, str, bool]:
    """No object says whose a finalizer is, so its words are compared with the workloads' names."""
    if finalizer == "kubernetes.io/pvc-protection":
        return "that stays while a pod uses the claim", "End the pods that use the claim.", False
    if _BUILT_IN.fullmatch(finalizer):
        remedy = "Read the log of kube-controller-manager, or of the cloud's controller manager."
        return "Kubernetes itself has not removed it", remedy, False
    domain = finalizer.partition("/")[0]
    words = {
        word for word in domain.split(".")[: -1 if "." in domain else None] if len(word) > 3
    } - _PLAIN
    words |= {word.removesuffix("proj").removesuffix("cd") for word in words if len(word) > 5}
    # A short word, such as `pg`, counts only as a whole part of a name.
    short = {word for word in domain.split(".")[:-1] if 1 < len(word) < 4} - {"k8s", "com", "co"}
    own = [
        each
        for each in workloads.every(objects)
        for about in [" ".join([each.object.key, *(text(c, "image") for c in each.containers)])]
        if any(word in about for word in words) or short.intersection(each.object.name.split("-"))
    ]
    down = [w.object for w in own if placement.missing(w) == "all" or not placement.replicas(w)]
    if down:
        cause = pod_causes.of(down, objects)
        why = f": {cause}" if cause else ""
        return f"its likely controller {down[0]} has no ready pod{why}", f"Start {down[0]}.", True
    if own:
        return (
            f"its likely controller {own[0].object} has not removed it",
            f"Read the log of {own[0].object}.",
            False,
        )
    remedy = f"Install the controller of {domain} again, and let it finish."
    if not objects.has_all(*kinds.WORKLOADS):
        return f"the controller of {domain} has not removed it", remedy, True
    return f"no workload seems to be the controller of {domain}", remedy, True


def _listings(namespace: Object, objects: Objects) -> dict[str, ApiProbe]:
    """By kind, for what the namespace still has and was not read."""
    found = {}
    for resource in re.findall(r"([\w.-]+) has \d+", _remaining(namespace))[:_MOST_KINDS]:
        plural, _, group = resource.partition(".")
        definition = objects.get(kinds.DEFINITION, "", resource)
        version = next(iter(definitions.served(definition)), "v1")
        base = api_reading.base_path(f"{group}/{quote(version, '')}".lstrip("/"))
        if resource.rstrip(".") not in objects.served:
            path = f"{base}/namespaces/{quote(namespace.name, '')}/{plural}?limit=100"
            kind = definitions.kind_of(definition).kind if definition else ""
            found[kind or plural] = ApiProbe("GET", path)
    return found


def _remaining(namespace: Object) -> str:
    stated = _message(namespace, "NamespaceContentRemaining")
    return stated.removeprefix("Some resources are remaining: ")


def _message(namespace: Object, name: str) -> str:
    found = condition(namespace.status, name)
    return text(found, "message") if found.get("status") == "true" else ""


def _with_finalizers(objects: Objects) -> dict[str, list[Object]]:
    held = (each for each in objects.every() if texts(each.body, "metadata", "finalizers"))
    return grouping.index((text(each.body, "metadata", "namespace"), each) for each in held)
