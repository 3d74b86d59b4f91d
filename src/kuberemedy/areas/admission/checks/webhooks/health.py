"""Each webhook's faults and impact, grouped by configuration."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from shlex import quote

from kuberemedy.areas.admission.checks.webhooks import backends, errors, impact, trust
from kuberemedy.areas.admission.checks.webhooks.backends import Backend, Fault
from kuberemedy.areas.admission.checks.webhooks.impact import Impact
from kuberemedy.areas.admission.model import calls, placement
from kuberemedy.areas.admission.model.kinds import BUDGET
from kuberemedy.areas.admission.model.kyverno import installations
from kuberemedy.areas.admission.model.matching import Webhook, webhooks_of
from kuberemedy.core import grouping
from kuberemedy.kube import kinds, selectors, workloads
from kuberemedy.kube.objects import Object, Objects, mapping, text

DEADLOCK = "admission.webhook-deadlock"
DOWN = "admission.webhook-down"
LEASES = "admission.webhook-blocks-leases"
ORPHANED = "admission.webhook-orphaned"
STUCK = "admission.namespace-stuck"
# Leader election gives a request 5 seconds, of which the webhook may have only a part.
SHORT_TIMEOUT = 3


@dataclass(frozen=True)
class Health:
    webhook: Webhook
    backend: Backend
    faults: list[Fault]
    impacts: list[Impact]
    # No request in the cluster, as it is now, matches the webhook.
    is_idle: bool
    # The terminating namespaces that cannot be emptied while the webhook is down.
    stuck_namespaces: list[Object]
    call: calls.Call

    def faults_in(self, state: str) -> list[Fault]:
        return [fault for fault in self.faults if fault.state == state]

    def impacts_on(self, *topics: str) -> list[Impact]:
        return [each for each in self.impacts if each.topic in topics]

    @property
    def outages(self) -> list[Fault]:
        return self.faults_in("down")

    @property
    def blocks(self) -> bool:
        return bool(self.outages) and self.webhook.fails_closed and not self.is_idle

    @property
    def circle(self) -> str:
        """A sentence, if its pod needs a node and the webhook blocks what the nodes need."""
        topics = {fault.pod.topic for fault in self.outages if fault.pod}
        needed = [
            each.what
            for each in self.impacts_on("control", "leases", "system")
            if each.is_certain and each.missing != "none" and re.search("node|CNI", each.what)
        ]
        if not (needed and topics & {"unscheduled", "node", "network"}):
            return ""
        return f"This is a circle: its pod needs a working node, and it blocks {needed[0]}."

    @property
    def blocked_pods(self) -> list[Impact]:
        """The pods that the webhook blocks, if it would recover once they started."""
        if not all(fault.needs_pods for fault in self.outages):
            return []
        pods = self.impacts_on("own", "peer", "system")
        waiting = [each for each in pods if each.is_certain and each.missing != "none"]
        # A webhook that is scaled to 0 waits for no other pod.
        has_replicas = any(map(placement.replicas, self.backend.workloads))
        return waiting if has_replicas or any(each.topic == "own" for each in waiting) else []


@dataclass(frozen=True)
class Configuration:
    object: Object
    webhooks: list[Health]

    @property
    def subject(self) -> str:
        return f"{self.object.kind}/{self.object.name}"

    @property
    def blocking(self) -> list[Health]:
        return [each for each in self.webhooks if each.blocks]

    @property
    def stuck_namespaces(self) -> list[str]:
        return sorted({one.name for each in self.blocking for one in each.stuck_namespaces})

    @property
    def blocked_leases(self) -> list[str]:
        return [i.what for each in self.blocking for i in each.impacts_on("leases") if i.is_certain]

    @property
    def finding_id(self) -> str:
        """Of a configuration that has a blocking webhook."""
        if all(any(fault.is_orphan for fault in each.faults) for each in self.webhooks):
            return ORPHANED
        missing = {pods.missing for each in self.blocking for pods in each.blocked_pods}
        return DEADLOCK if "all" in missing else DOWN

    @property
    def finding_key(self) -> str:
        return f"{self.finding_id}:{self.subject}"


def of(objects: Objects, now: datetime) -> list[Configuration]:
    return list(objects.derived(_configurations, now))


def _configurations(objects: Objects, now: datetime) -> list[Configuration]:
    webhooks = webhooks_of(objects)
    vital = impact.vital(objects) if webhooks else []
    every = [_health(webhook, vital, objects, now) for webhook in webhooks]
    whole = [replace(e, impacts=[*e.impacts, *_peers(e, every, objects)]) for e in every]
    by_configuration = grouping.index((each.webhook.configuration, each) for each in whole)
    return [Configuration(*each) for each in by_configuration.items()]


def _health(webhook: Webhook, vital: list[Impact], objects: Objects, now: datetime) -> Health:
    backend = Backend.of(webhook, objects)
    faults = list(backends.faults(webhook, backend, objects))
    faults += trust.faults(webhook, backend, objects, now)
    call = calls.of(webhook, objects)
    if call.state == "answers":
        faults = [each for each in map(_though_it_answers, faults) if each]
    elif not any(fault.state == "down" for fault in faults):
        if call.state == "fails":
            faults.append(
                _unanswered(call.detail, faults, has_pods=objects.has_all(kinds.ENDPOINT_SLICE))
            )
        else:
            faults += backends.reported_failure(webhook, objects, now)
        if call.state == "undecided" and "calling webhook" in call.detail:
            faults.append(_hidden(webhook.configuration))
        elif objects.server and webhook.fails_closed and call.state != "fails":
            is_open = any(fault.state == "unchecked" for fault in faults)
            faults += [Fault("unchecked", call.detail)] if is_open else []
    if webhook.fails_closed and objects.is_whole and len(backend.workloads) == 1:
        remedy = "Run two or more replicas on different nodes, with a PDB of maxUnavailable: 1."
        faults += (Fault("fragile", c, remedy) for c in _weak_points(backend.workloads[0], objects))
    impacts = impact.received(webhook, [*impact.own_pods(backend), *vital], objects)
    stuck = list(impact.stuck_namespaces(webhook, objects))
    is_idle = call.state != "fails" and _is_idle(webhook, objects)
    return Health(webhook, backend, faults, impacts, is_idle, stuck, call)


def _though_it_answers(fault: Fault) -> Fault | None:
    """What was seen overrules the objects. A fault that bites only later remains."""
    if fault.state == "down":
        return replace(fault, state="doubt", cause=f"it answers now, but {fault.cause}")
    is_for_later = fault.state in ("expiring", "fragile") or "no new pod" in fault.cause
    return fault if is_for_later else None


def _unanswered(error: str, faults: list[Fault], *, has_pods: bool) -> Fault:
    cause, remedy = errors.explained(error, has_pods=has_pods)
    if doubt := next((each for each in faults if each.state == "doubt"), None):
        cause, remedy = f"{cause}, and {doubt.cause}", doubt.remedy
    return Fault("down", f"repeated dry runs failed: {cause} ({error[:300]})", remedy)


def _hidden(configuration: Object) -> Fault:
    """The API server names only the first webhook that fails."""
    allow = quote(f"{DOWN}:{configuration.kind}/{configuration.name}")
    remedy = f"If it is down too, `fix --allow {allow}` frees it after the other."
    return Fault("unchecked", "its dry run fails at another webhook", remedy)


def _weak_points(workload: workloads.Workload, objects: Objects) -> Iterator[str]:
    """Why the webhook would easily go down, or block a drain."""
    item = workload.object
    # Kyverno has checks of its own, which give the values for its chart.
    if item.kind in ("DaemonSet", "Pod") or installations.controller(workload):
        return
    if placement.replicas(workload) == 1:
        yield f"{item} has a single replica"
    if objects.has_all(BUDGET) and not placement.budgets(workload, objects):
        yield f"{item} has no PodDisruptionBudget (PDB)"
    if node := placement.only_node(workload, objects) or placement.shared_node(workload, objects):
        yield f"{item} runs only on the node {node}"
    if found := placement.blocking_budget(workload, objects):
        yield found[1]


def _peers(one: Health, every: list[Health], objects: Objects) -> list[Impact]:
    """The pods of other webhooks that this one would block, where those would block its pods."""

    def blocked(by: Health, other: Health) -> list[Impact]:
        if not by.webhook.fails_closed:
            return []
        found = impact.received(by.webhook, impact.own_pods(other.backend), objects)
        return [each for each in found if each.is_certain]

    return [
        replace(
            pods,
            topic="peer",
            what=pods.what.replace("its own pods", f"the pods of the webhook {other.webhook.name}"),
            missing="all" if other.blocks and all(f.needs_pods for f in other.outages) else "none",
        )
        for other in every
        if other.backend.workloads != one.backend.workloads
        for pods in blocked(one, other)
        if blocked(other, one)
    ]


def _is_idle(webhook: Webhook, objects: Objects) -> bool:
    """Whether it has no rule, or has an opt-in selector that nothing matches."""
    resources = {name.partition("/")[0] for rule in webhook.rules for name in rule.resources}
    if not resources or not objects.has_all(kinds.NAMESPACE):
        return not resources
    namespaced = {kind.plural for kind in impact.NAMESPACED}
    if not (resources <= namespaced or all(rule.scope == "Namespaced" for rule in webhook.rules)):
        return False
    labels = mapping(webhook.body, "objectSelector")
    if resources == {"pods"} and not selectors.selects(labels, {}):
        if not objects.has_all(kinds.POD, *kinds.WORKLOADS):
            return False
        named = [(key, text(value)) for key, value in mapping(labels, "matchLabels").items()]
        pods = objects.derived(_pods_by_label).get(named[0] if named else None, ())
        names = {namespace for namespace, own in pods if selectors.selects(labels, own)}
    else:
        names = {"default", "kube-system", *(each.name for each in objects.of(kinds.NAMESPACE))}
        names.update(objects.namespaces())
    selector = webhook.namespace_selector
    return not any(selectors.selects_namespace(selector, name, objects) for name in names)


def _pods_by_label(objects: Objects) -> dict[object, list[tuple[str, dict[str, str]]]]:
    """The namespace and labels of each pod and template. The key None has them all."""
    pods = (*workloads.every(objects), *map(workloads.Workload, objects.of(kinds.POD)))
    places = [(pod.object.namespace, pod.labels) for pod in pods]
    return grouping.index((key, each) for each in places for key in (None, *each[1].items()))
