"""The dry runs that a webhook is asked about."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, NamedTuple

from kuberemedy.areas.admission.model import kinds as own
from kuberemedy.areas.admission.model.matching import Request, Webhook, webhooks_of
from kuberemedy.areas.admission.model.terminating import is_terminating
from kuberemedy.core import grouping
from kuberemedy.core.kinds import Kind
from kuberemedy.kube import definitions, kinds
from kuberemedy.kube.edits import Ref
from kuberemedy.kube.objects import Json, Object, Objects, mapping, mappings, text

Operation = Literal["CREATE", "UPDATE", "DELETE"]
_NAME = "kuberemedy-trial"
# It meets the restricted Pod Security Standard, which is checked before any validating webhook.
_POD = {
    "containers": [
        {
            "name": "trial",
            "image": "trial.invalid/none:1",
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "runAsNonRoot": True,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
    ]
}
_NAME_TEST = re.compile(r"""\.name(?:\.\w+\(|\s*==|\s+in\s*\[)\s*["']\^?([a-z0-9.-]{1,40})""")
_LABELS = {"app": _NAME}
_TEMPLATE = {"metadata": {"labels": _LABELS}, "spec": _POD}
_WORKLOAD = {"selector": {"matchLabels": _LABELS}, "template": _TEMPLATE}
_JOB = {"template": {"spec": {**_POD, "restartPolicy": "Never"}}}
_SPECS: dict[Kind, Json | None] = {
    kinds.POD: _POD,
    kinds.CONFIG_MAP: None,
    kinds.SECRET: None,
    kinds.DEPLOYMENT: _WORKLOAD,
    kinds.SERVICE: {"clusterIP": "None"},
    kinds.INGRESS: {"defaultBackend": {"service": {"name": _NAME, "port": {"number": 80}}}},
    kinds.NAMESPACE: None,
    kinds.DAEMON_SET: _WORKLOAD,
    kinds.STATEFUL_SET: _WORKLOAD,
    own.JOB: _JOB,
    own.CRON_JOB: {"schedule": "@daily", "jobTemplate": {"spec": _JOB}},
    own.VOLUME_CLAIM: {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    },
    kinds.SERVICE_ACCOUNT: None,
    kinds.NETWORK_POLICY: {"podSelector": {"matchLabels": _LABELS}},
    kinds.NODE: None,
    own.LEASE: None,
    own.ACCESS_REVIEW: {"user": _NAME, "nonResourceAttributes": {"path": "/", "verb": "get"}},
}
_DELETED = (kinds.POD, kinds.DEPLOYMENT, kinds.SERVICE, kinds.CONFIG_MAP)
# A Secret is never read to be sent back.
_UPDATED = (*_DELETED, kinds.NAMESPACE, kinds.NODE, kinds.DAEMON_SET, kinds.STATEFUL_SET)
_SUBRESOURCES = (
    (kinds.DEPLOYMENT, "scale"),
    (kinds.STATEFUL_SET, "scale"),
    (kinds.POD, "status"),
    (kinds.NODE, "status"),
)
_UPDATED_UNSEEN = (kinds.INGRESS, own.JOB, own.CRON_JOB, own.VOLUME_CLAIM)


@dataclass(frozen=True)
class DryRunRequest:
    webhook: str
    operation: Operation
    # With no name, it stands for the first object of that kind.
    ref: Ref
    body: Json | None = None
    is_mutating: bool = False
    # Another webhook has the same name, and an error does not name the configuration.
    has_twin: bool = False
    subresource: str = ""

    def __str__(self) -> str:
        what = self.ref if self.ref.name else f"the first {self.ref.kind}"
        part = f"the {self.subresource} of " if self.subresource else ""
        return f"a dry-run {self.operation} of {part}{what}"


class Candidate(NamedTuple):
    dry_run: DryRunRequest
    # What the webhook may be sent. There are several if the object is not known.
    requests: list[Request]
    # If not, a failure still names the webhook, but a success shows nothing.
    is_certain: bool = True


def through(
    webhook: Webhook, objects: Objects, namespaces: Sequence[str] = (), labels: Json | None = None
) -> DryRunRequest | None:
    """A request that the webhook is certain to receive."""
    finder = Finder(webhook, objects, namespaces, labels or {})
    found = (each for find in (finder.built_in, finder.last_resorts) for each in find())
    return next((each.dry_run for each in found if each.is_certain), None)


@dataclass(frozen=True)
class Finder:
    """Each method gives at most one request for each operation and kind."""

    webhook: Webhook
    objects: Objects
    namespaces: Sequence[str]
    labels: Json

    def built_in(self) -> Iterator[Candidate]:
        for kind, spec in _SPECS.items():
            yield from self._first("CREATE", kind, "v1", self._new(kind, "v1", spec))
        for kind in _UPDATED:
            yield from self._first("UPDATE", kind, "v1", self._existing(kind))
        for kind, part in _SUBRESOURCES:
            yield from self._first("UPDATE", kind, "v1", self._existing(kind), part)

    def unseen(self) -> Iterator[Candidate]:
        """Updates of kinds that were not read. A stored object is valid, unlike an empty one."""
        built_in = ((kind, "v1") for kind in _UPDATED_UNSEEN)
        for kind, version in (*self.objects.derived(_custom_kinds), *built_in):
            if not self._is_watched("UPDATE", kind, version):
                continue
            requests = [
                Request(operation="UPDATE", kind=kind, version=version, namespace=namespace)
                for namespace in self._places(kind)
            ]
            answers = {self.webhook.receives(each, self.objects).holds for each in requests}
            if answers - {False}:
                ref = Ref(_api_version(kind, version), kind.kind, kind.plural, "", "")
                yield Candidate(self._dry_run("UPDATE", ref), requests, answers == {True})

    def last_resorts(self) -> Iterator[Candidate]:
        """An empty object reaches a validating webhook only if it is valid."""
        for kind, version in self.objects.derived(_custom_kinds):
            yield from self._first("CREATE", kind, version, self._new(kind, version, None))
        for kind in _DELETED:
            yield from self._first("DELETE", kind, "v1", self._existing(kind))

    def _first(
        self,
        operation: Operation,
        kind: Kind,
        version: str,
        items: Iterable[Object],
        part: str = "",
    ) -> Iterator[Candidate]:
        for item in items if self._is_watched(operation, kind, version, part) else ():
            request = replace(Request.about(operation, kind, item), subresource=part)
            if (holds := self.webhook.receives(request, self.objects).holds) is not False:
                body = item.body if operation == "CREATE" else None
                dry_run = self._dry_run(operation, Ref.to(item, kind), body)
                yield Candidate(replace(dry_run, subresource=part), [request], bool(holds))
                return

    def _is_watched(self, operation: Operation, kind: Kind, version: str, part: str = "") -> bool:
        request = Request(operation=operation, kind=kind, version=version, subresource=part)
        is_in_scope = kind.namespaced or not self.namespaces
        return is_in_scope and self.webhook.has_rule_for(request, self.objects).holds is not False

    def _dry_run(self, operation: Operation, ref: Ref, body: Json | None = None) -> DryRunRequest:
        name, is_mutating = self.webhook.name, self.webhook.kind is own.MUTATING
        has_twin = len(self.objects.derived(_closed_by_name).get(name, ())) > 1
        return DryRunRequest(name, operation, ref, body, is_mutating, has_twin)

    def _places(self, kind: Kind) -> Sequence[str]:
        return self.namespaces or self.objects.derived(_active) if kind.namespaced else [""]

    def _existing(self, kind: Kind) -> Iterator[Object]:
        for namespace in self._places(kind):
            yield from self.objects.of(kind, namespace) if namespace else self.objects.of(kind)

    def _new(self, kind: Kind, version: str, spec: Json | None) -> Iterator[Object]:
        selector = mapping(self.webhook.body, "objectSelector")
        asked = {
            text(term, "key"): next(iter(term.get("values") or []), "true")
            for term in mappings(selector, "matchExpressions")
            if text(term, "operator") in ("In", "Exists")
        }
        labels = self.labels or {**asked, **mapping(selector, "matchLabels")}
        for name, namespace in product(self._names(), self._places(kind)):
            metadata = {} if kind is own.ACCESS_REVIEW else {"name": name, "labels": labels}
            body = {
                "apiVersion": _api_version(kind, version),
                "kind": kind.kind,
                "metadata": {**metadata, **({"namespace": namespace} if namespace else {})},
                **({"spec": spec} if spec else {}),
            }
            yield Object(body)

    def _names(self) -> list[str]:
        """A matchCondition may ask for a name, or for its start or end."""
        tests = (text(each, "expression") for each in self.webhook.conditions)
        asked = [part for each in tests for part in _NAME_TEST.findall(each)][:3]
        made = (name for p in asked for name in (f"{p}{_NAME}", f"{_NAME}{p}", p))
        return [_NAME, *(name for name in made if name == name.strip("-."))]


def _api_version(kind: Kind, version: str) -> str:
    return f"{kind.group}/{version}".lstrip("/")


def _active(objects: Objects) -> list[str]:
    """`default` comes first, since the role for dry runs is bound there."""
    active = (each.name for each in objects.of(kinds.NAMESPACE) if not is_terminating(each))
    return sorted(active, key=lambda name: name != "default")


def _closed_by_name(objects: Objects) -> dict[str, list[Webhook]]:
    return grouping.index((each.name, each) for each in webhooks_of(objects) if each.fails_closed)


def _custom_kinds(objects: Objects) -> list[tuple[Kind, str]]:
    every = objects.of(kinds.DEFINITION)
    return [(definitions.kind_of(d), version) for d in every for version in definitions.served(d)]
