"""Pods that wait for a reason that would hold up any pod, while every Node is Ready."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from kuberemedy.areas.health.checks.conditions import LEASE
from kuberemedy.core import grouping
from kuberemedy.core.findings import Finding
from kuberemedy.core.wording import listed
from kuberemedy.kube import events, kinds, pod_causes
from kuberemedy.kube.objects import (
    Object,
    Objects,
    condition,
    is_ready,
    mappings,
    moment,
    number,
    text,
)

KINDS = (
    replace(kinds.POD, fields=("spec.hostNetwork", "spec.tolerations.key")),
    replace(kinds.NODE, fields=("spec.unschedulable", "spec.taints", "status.allocatable.pods")),
)
# Until then it may pass by itself, as on a node that has just joined.
PATIENCE_SECONDS = 45
# The scheduler takes a moment, and the kubelet repeats an event at least this often.
_MOMENT_SECONDS, _EVENT_SECONDS = 3, 360
# What the pod itself has asked for: a RuntimeClass, a second network, a sysctl, a host name that is
# too long, too little memory, a seccomp profile or a ServiceAccount.
_OF_ONE_POD = re.compile(
    'no runtime for "(?!runc")|network-attachment-definition|container init: .*/proc/sys/'
    "|sethostname|FQDN .* is too long|memory limit too low|load seccomp profile"
    '|serviceaccounts? "[^"]*" not found'
)
_REASONS = ("FailedCreatePodSandBox", "FailedMount")
# Kubernetes adds this volume to each pod.
_TOKEN_VOLUME = 'volume "kube-api-access-'
# Kubernetes sets these, and its own pods tolerate them.
_USUAL_TAINT = re.compile(r"cordoned$|CriticalAddonsOnly$|[\w.-]*\bkubernetes\.io/")


def findings(objects: Objects, hosts: Mapping[Object, str | None]) -> Iterator[Finding]:
    """`hosts` has each Node's host in the inventory, if it has one."""
    if objects.time is None:
        return
    now = objects.time.timestamp()
    waiting = [
        pod
        for pod in objects.of(kinds.POD)
        if text(pod.status, "phase") == "Pending" and pod.age(now) > _MOMENT_SECONDS
        if not text(pod.body, "metadata", "deletionTimestamp")
    ]
    by_node = grouping.index((text(pod.spec, "nodeName"), pod) for pod in waiting)
    unplaced = by_node.pop("", [])
    yield from _no_node_is_open(unplaced, objects, now)
    yield from _not_scheduled(unplaced, objects, now)
    yield from _no_room(unplaced, objects, now)
    for name, pods in by_node.items():
        if (node := objects.get(kinds.NODE, "", name)) and is_ready(node):
            yield from _not_starting(name, hosts.get(node) or name, pods, objects, now)


def _no_node_is_open(pods: Sequence[Object], objects: Objects, now: float) -> Iterator[Finding]:
    nodes = objects.of(kinds.NODE)
    ready = list(filter(is_ready, nodes))
    if not (ready and objects.has_all(kinds.NODE) and all(map(_barriers, ready))):
        return
    # Where every node is tainted on purpose, only a pod that waits shows that it matters.
    refused = [p for p in _refused(pods, "taint|were unschedulable") if not _is_too_large(p)]
    is_cordoned = all("cordoned" in _barriers(node) for node in nodes)
    if refused and any(_is_dedicated(node, objects) for node in ready):
        refused = []
    # A node that is down has a finding of its own.
    if is_cordoned or (refused and len(ready) == len(nodes)):
        found = Finding(
            id="health.no-node-open",
            severity="error",
            host=None,
            subject="nodes",
            summary="Every node is cordoned or tainted, so new pods stay Pending.",
            evidence=[f"{node.name}: {', '.join(_barriers(node))}" for node in ready[:5]],
            remedy="Run `kubectl uncordon NODE`, or remove a taint with `kubectl taint node NODE"
            " KEY-`. If the taints are meant, add a node, or give the pods tolerations.",
        )
        yield found if is_cordoned else _of_pods(found, refused, now)


def _not_scheduled(pods: Sequence[Object], objects: Objects, now: float) -> Iterator[Finding]:
    unseen = [
        pod
        for pod in pods
        if text(pod.spec, "schedulerName") == "default-scheduler" and not _scheduled(pod, "status")
    ]
    # An API server may be run without any scheduler.
    lease = objects.get(LEASE, "kube-system", "kube-scheduler")
    if unseen and (lease or LEASE.resource in objects.unread):
        found = Finding(
            id="health.pods-not-scheduled",
            severity="error",
            host=None,
            subject="kube-scheduler",
            summary="kube-scheduler has not looked at new pods, so they stay Pending.",
            remedy="Read its log: `kubectl -n kube-system logs -l component=kube-scheduler`. If its"
            " requests are forbidden, check the ClusterRoleBinding system:kube-scheduler.",
        )
        yield _of_pods(found, unseen, now)


def _no_room(pods: Sequence[Object], objects: Objects, now: float) -> Iterator[Finding]:
    refused, full = _refused(pods, "Too many pods"), {}
    ready = list(filter(is_ready, objects.of(kinds.NODE) if refused else ()))
    for node in ready:
        own = objects.derived(_by_node).get(node.name, ())
        active = sum(text(pod.status, "phase") not in ("Succeeded", "Failed") for pod in own)
        if 0 < (most := number(node.status, "allocatable", "pods") or 0) <= active:
            full[node.name] = f"{node.name} has {active} pods, and its maxPods is {most}"
    if not all(node.name in full or _barriers(node) for node in ready):
        refused = [pod for pod in refused if not _is_too_large(pod)]
    if full and refused:
        found = Finding(
            id="health.nodes-full",
            severity="error",
            host=None,
            subject="maxPods",
            summary=f"New pods stay Pending, because maxPods is reached on {listed(full, 3)}.",
            evidence=list(full.values())[:5],
            remedy="Add a node, or delete pods. Or raise maxPods in the kubelet's configuration,"
            " if the node's pod range has the addresses, and restart the kubelet.",
        )
        yield _of_pods(found, refused, now)


def _not_starting(
    node: str, host: str, pods: Sequence[Object], objects: Objects, now: float
) -> Iterator[Finding]:
    # A file does not say when it was written.
    failing, longest = {}, _EVENT_SECONDS if objects.server else float("inf")
    for pod in pods:
        each_newest = (events.newest(pod, reason, objects) for reason in _REASONS)
        if not (event := max(filter(None, each_newest), key=events.last_seen, default=None)):
            continue
        said, when = text(event.body, "message"), moment(event.body, "lastTimestamp")
        is_of_a_volume = text(event.body, "reason") == "FailedMount"
        if _OF_ONE_POD.search(said) or (is_of_a_volume and _TOKEN_VOLUME not in said):
            continue
        ago = now - when.timestamp() if when else float("inf")
        # After one early failure a pod may have its sandbox, and be pulling a large image.
        is_repeated = ago < min(pod.age(now) - PATIENCE_SECONDS / 3, longest)
        if is_repeated or ago <= pod.age(now) < PATIENCE_SECONDS:
            cause = pod_causes.of([pod], objects)
            if cause and cause.topic in (("volume", "missing") if is_of_a_volume else ("network",)):
                failing[pod] = cause
    if failing and not _has_started_one(node, min(p.age(now) for p in failing), objects, now):
        cause = next(iter(failing.values()))
        found = Finding(
            id="health.pods-not-starting",
            severity="error",
            host=host,
            subject=node,
            summary=f"New pods do not start on Node {node}: {cause}.",
            remedy="Fix what the message names. If that is on the node,"
            f" `kubectl cordon {node}` keeps new pods away until then.",
        )
        yield _of_pods(found, list(failing), now)


def _has_started_one(node: str, age: float, objects: Objects, now: float) -> bool:
    """If a newer pod runs there, the fault is in the older pods and not in the node."""
    return any(
        text(pod.status, "podIP") and text(pod.spec, "hostNetwork") != "true" and pod.age(now) < age
        for pod in objects.derived(_by_node).get(node, ())
    )


def _by_node(objects: Objects) -> dict[str, list[Object]]:
    return grouping.index((text(pod.spec, "nodeName"), pod) for pod in objects.of(kinds.POD))


def _of_pods(found: Finding, pods: Sequence[Object], now: float) -> Finding:
    seconds = max(pod.age(now) for pod in pods)
    evidence = [*found.evidence, f"Waiting: {listed((pod.key for pod in pods), 3)}"]
    if seconds > PATIENCE_SECONDS:
        return replace(found, evidence=evidence)
    evidence.append(f"It began {seconds:.0f} s ago, and may pass. Look again in a minute.")
    return replace(found, evidence=evidence, severity="warning", unchecked=True)


def _barriers(node: Object) -> list[str]:
    taints = (each for each in mappings(node.spec, "taints") if text(each, "effect")[:2] == "No")
    keys = [text(each, "key") for each in taints]
    return ["cordoned"] if text(node.spec, "unschedulable") == "true" else keys


def _is_dedicated(node: Object, objects: Objects) -> bool:
    """Its taints are meant if a pod there was written to tolerate them."""
    keys = set(_barriers(node))
    return not any(map(_USUAL_TAINT.match, keys)) and any(
        keys <= {text(each, "key") for each in mappings(pod.spec, "tolerations")}
        for pod in objects.derived(_by_node).get(node.name, ())
    )


def _refused(pods: Sequence[Object], pattern: str) -> list[Object]:
    return [pod for pod in pods if re.search(pattern, _scheduled(pod, "message"))]


def _is_too_large(pod: Object) -> bool:
    """Some node may take a smaller one."""
    return "Insufficient" in _scheduled(pod, "message")


def _scheduled(pod: Object, key: str) -> str:
    return text(condition(pod.status, "PodScheduled"), key)
