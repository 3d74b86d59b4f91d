"""Each webhook with its faults and what is at stake, by configuration."""

from dataclasses import dataclass
from datetime import datetime

from kuberemedy.admission.matching import Webhook, webhooks_of
from kuberemedy.admission.wedges import backends, stakes, trust
from kuberemedy.admission.wedges.backends import Backend
from kuberemedy.admission.wedges.faults import Fault
from kuberemedy.admission.wedges.stakes import Stake
from kuberemedy.kube import kinds, selectors
from kuberemedy.kube.objects import Object, Objects, mappings, texts

DEADLOCK = "admission.webhook-deadlock"
DOWN = "admission.webhook-down"
ORPHANED = "admission.webhook-orphaned"
STUCK = "admission.namespace-stuck"


@dataclass(frozen=True)
class Health:
    webhook: Webhook
    faults: list[Fault]
    stakes: list[Stake]
    # No request can reach it as the cluster stands.
    is_idle: bool
    held: list[Object]

    @property
    def outages(self) -> list[Fault]:
        return [fault for fault in self.faults if fault.state == "down"]

    @property
    def blocks(self) -> bool:
        return bool(self.outages) and self.webhook.fails_closed and not self.is_idle

    @property
    def must_start(self) -> list[Stake]:
        """The pods that it keeps from starting, if with them it would come back."""
        if not all(fault.wants_pods for fault in self.outages):
            return []
        return [s for s in self.stakes if s.is_certain and s.topic in ("own", "system")]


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
    def wedge(self) -> str:
        """The finding's id, if it blocks anything."""
        if all(any(fault.is_orphan for fault in each.faults) for each in self.webhooks):
            return ORPHANED
        topics = {stake.topic for each in self.blocking for stake in each.must_start}
        return DEADLOCK if "own" in topics else DOWN


def of(objects: Objects, now: datetime) -> list[Configuration]:
    found: dict[Object, list[Health]] = {}
    webhooks = webhooks_of(objects)
    common = stakes.vital(objects) if webhooks else []
    for webhook in webhooks:
        backend = Backend.of(webhook, objects)
        faults = list(backends.faults(webhook, backend, objects))
        faults += trust.faults(webhook, backend, objects, now)
        if not any(fault.state == "down" for fault in faults):
            faults += backends.complaints(webhook, objects)
        at_stake = stakes.gated(webhook, backend, common, objects)
        held = list(stakes.held_namespaces(webhook, objects))
        health = Health(webhook, faults, at_stake, _is_idle(webhook, objects), held)
        found.setdefault(webhook.configuration, []).append(health)
    return [Configuration(*each) for each in found.items()]


def _is_idle(webhook: Webhook, objects: Objects) -> bool:
    """It has no rule, or it is a pod injector that no namespace has asked for."""
    resources = {r for rule in mappings(webhook.body, "rules") for r in texts(rule, "resources")}
    if resources != {"pods"} or not objects.has_all(kinds.NAMESPACE):
        return not resources
    names = {"default", "kube-system", *(each.name for each in objects.of(kinds.NAMESPACE))}
    names.update(each.namespace for each in objects.every())
    selector = webhook.namespace_selector
    return not any(selectors.selects_namespace(selector, name, objects) for name in names)
