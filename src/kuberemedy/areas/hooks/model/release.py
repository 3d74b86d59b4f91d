"""A release's objects, as Helm divides them into hooks and ordinary resources."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from kuberemedy.areas.hooks.model.versions import KIND_ORDER, Helm
from kuberemedy.kube.objects import Object, mapping, text

EVENTS, WEIGHT, POLICY = "helm.sh/hook", "helm.sh/hook-weight", "helm.sh/hook-delete-policy"
BEFORE, SUCCEEDED, FAILED = "before-hook-creation", "hook-succeeded", "hook-failed"
POLICIES = (BEFORE, SUCCEEDED, FAILED)
RUNNERS = ("Job", "Pod")
CLAIM, DEFINITION = "PersistentVolumeClaim", "CustomResourceDefinition"
# Deleting one of these loses more than its manifest.
HOLDS_DATA = (CLAIM, "PersistentVolume", "Namespace", DEFINITION, "StatefulSet")

_CLUSTER_WIDE = (
    "APIService", "ClusterRole", "ClusterRoleBinding", DEFINITION, "IngressClass",
    "MutatingWebhookConfiguration", "Namespace", "PersistentVolume", "PodSecurityPolicy",
    "PriorityClass", "StorageClass", "ValidatingWebhookConfiguration",
)  # fmt: skip
# Kinds from which an operator makes a Secret, and where they name it.
_SECRET_MAKERS = {
    "Certificate": ("spec", "secretName"),
    "ExternalSecret": ("spec", "target", "name"),
    "SealedSecret": ("metadata", "name"),
}


class Key(NamedTuple):
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, kind: str, namespace: str, name: str) -> "Key":
        return cls(kind, "" if kind in _CLUSTER_WIDE else namespace, name)

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def path(self) -> str:
        return "/".join(filter(None, self))


def words_in(value: str) -> list[str]:
    return [word.strip().lower() for word in value.split(",")]


def is_weight(value: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[0-9]{1,18}", value))


@dataclass(frozen=True, eq=False)
class Item:
    object: Object
    # The template or file that it comes from.
    source: str = ""

    @cached_property
    def key(self) -> Key:
        name = self.object.name or text(self.object.body, "metadata", "generateName")
        return Key.of(self.object.kind, self.object.namespace, name)

    @cached_property
    def annotations(self) -> dict[str, str]:
        return self.object.annotations

    @property
    def is_hook(self) -> bool:
        return EVENTS in self.annotations

    @cached_property
    def events(self) -> list[str]:
        return words_in(self.annotations[EVENTS]) if self.is_hook else []

    @property
    def is_test(self) -> bool:
        return all(event.startswith("test") for event in self.events)

    @property
    def repeated_events(self) -> list[str]:
        """Those that come again and again while the release is installed."""
        return [event for event in self.events if event.endswith(("-upgrade", "-rollback"))]

    @cached_property
    def weight(self) -> int:
        written = self.annotations.get(WEIGHT, "")
        return int(written) if is_weight(written) else 0

    @cached_property
    def unquoted(self) -> list[str]:
        """The annotations whose values are not strings, which the API server refuses."""
        values = mapping(self.object.body, "metadata", "annotations")
        return [name for name, value in values.items() if not isinstance(value, str | None)]

    def is_dropped(self, helm: Helm) -> bool:
        return any(event not in helm.events for event in self.events)

    def is_deleted(self, helm: Helm, when: str) -> bool:
        if self.key.kind == DEFINITION and not helm.deletes_definitions:
            return False
        if POLICY not in self.annotations:
            return when == BEFORE and helm.has_default_policy
        return when in self.policies

    @cached_property
    def policies(self) -> list[str]:
        return words_in(self.annotations[POLICY]) if POLICY in self.annotations else []


@dataclass(frozen=True, eq=False)
class Release:
    name: str
    items: list[Item] = field(default_factory=list)

    @cached_property
    def hooks(self) -> list[Item]:
        return [item for item in self.items if item.is_hook]

    @cached_property
    def resources(self) -> list[Item]:
        return [item for item in self.items if not item.is_hook]

    @cached_property
    def resource_keys(self) -> list[Key]:
        return [item.key for item in self.resources]

    @cached_property
    def _phases(self) -> dict[tuple[str, tuple[str, ...]], list[Item]]:
        return {}

    @cached_property
    def _of_kinds(self) -> dict[tuple[str, ...], list[Item]]:
        return {}

    @cached_property
    def _by_key(self) -> dict[Key, list[Item]]:
        found: dict[Key, list[Item]] = {}
        for item in self.items:
            found.setdefault(item.key, []).append(item)
            if path := _SECRET_MAKERS.get(item.key.kind):
                name = text(item.object.body, *path) or item.key.name
                found.setdefault(Key("Secret", item.key.namespace, name), []).append(item)
        return found

    def makers(self, key: Key) -> list[Item]:
        """The documents that create an object, or have an operator create it."""
        return self._by_key.get(key, [])

    def of(self, *kinds: str) -> list[Item]:
        if kinds not in self._of_kinds:
            self._of_kinds[kinds] = [item for item in self.items if item.key.kind in kinds]
        return self._of_kinds[kinds]

    def phase(self, phase: str, helm: Helm) -> list[Item]:
        """In Helm's order. A hook that names an event twice is there twice."""
        if (phase, helm.events) not in self._phases:
            events = ("test", "test-success") if phase == "test" else (phase,)
            kept = [hook for hook in self.hooks if not hook.is_dropped(helm)]
            due = (hook for hook in kept for each in hook.events if each in events)
            self._phases[phase, helm.events] = sorted(due, key=_rank)
        return list(self._phases[phase, helm.events])


def _rank(hook: Item) -> tuple[int, bytes, int, str]:
    kind = hook.key.kind
    place = KIND_ORDER.index(kind) if kind in KIND_ORDER else len(KIND_ORDER)
    return hook.weight, hook.object.name.encode(errors="replace"), place, kind
