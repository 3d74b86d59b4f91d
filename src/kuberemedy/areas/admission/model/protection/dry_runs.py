"""Which dry-run deletes are safe to send, and what the API server's answer shows."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from kuberemedy.areas.admission.model import kinds as own
from kuberemedy.areas.admission.model.kyverno.setup import Setup, is_kyverno
from kuberemedy.areas.admission.model.matching import Request, webhooks_of
from kuberemedy.areas.admission.model.protection import claims
from kuberemedy.areas.admission.model.protection.guards import API_SERVER, KYVERNO, NATIVE
from kuberemedy.areas.admission.model.protection.targets import Target
from kuberemedy.core.snapshot import DryRun
from kuberemedy.kube.objects import Objects

_BY_POLICY = re.compile(r"ValidatingAdmissionPolicy '([^']*)'.* denied request")
_BY_WEBHOOK = re.compile(r'admission webhook "([^"]*)" denied the request')
_BY_RBAC = re.compile(r'is forbidden: User "[^"]*" cannot delete')
_RULES_FIXED = (1, 10, 0)
_CEL_POLICIES_ADDED, _CEL_POLICIES_FIXED = (1, 15, 0), (1, 17, 1)
_GENERATES_OR_MUTATES = re.compile(r"n?[gm]pol\.")


@dataclass(frozen=True)
class DryRunResult:
    # `not permitted`: the account may not delete it, so admission was never asked.
    outcome: Literal["refused", "allowed", "absent", "not permitted", "undecided"]
    engine: str = ""
    # Which policy or webhook refused, or why nothing was decided.
    detail: str = ""

    @classmethod
    def of(cls, answer: DryRun) -> "DryRunResult":
        message = answer.message
        if 200 <= answer.status < 300:
            return cls("allowed")
        if found := _BY_WEBHOOK.search(message):
            return cls("refused", KYVERNO if "kyverno" in found[1] else "webhook", found[1])
        if found := _BY_POLICY.search(message):
            return cls("refused", NATIVE, found[1])
        if answer.status == 403 and "this namespace may not be deleted" in message:
            return cls("refused", API_SERVER)
        if answer.status == 403 and _BY_RBAC.search(message):
            return cls("not permitted", detail=message)
        # A webhook that cannot be called refuses too, but only until it recovers.
        return cls("absent") if answer.status == 404 else cls("undecided", detail=message)


class SafePaths:
    """Keeps dry runs away from the releases of Kyverno that treat them as real requests.

    Those releases run the policies that generate or mutate other objects. A GeneratingPolicy that
    synchronizes would then delete what it generated from the object.
    """

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        version = objects.derived(Setup).version
        is_old = bool(version and version < _RULES_FIXED)
        is_between = bool(version and _CEL_POLICIES_ADDED <= version < _CEL_POLICIES_FIXED)
        self._webhooks_unknown = (is_old or is_between) and not objects.has_all(
            *own.WEBHOOK_CONFIGURATIONS
        )
        self._unsafe = [
            each
            for each in filter(is_kyverno, webhooks_of(objects))
            if is_old or ((is_between or not version) and _GENERATES_OR_MUTATES.match(each.name))
        ]

    def of(self, target: Target) -> list[str]:
        """Its paths, or none if a dry run could reach a webhook that acts on it."""
        if self._webhooks_unknown or any(self._reaches_one(target, way) for way in (False, True)):
            return []
        return target.paths()

    def allows(self, request: Request) -> bool:
        answers = (each.receives(request, self._objects) for each in self._unsafe)
        return not self._webhooks_unknown and all(each.holds is False for each in answers)

    def _reaches_one(self, target: Target, by_collection: bool) -> bool:
        if not self._unsafe:
            return False
        request = claims.deletion(target, self._objects)
        request = replace(request, user=None, by_collection=by_collection)
        if not self._objects.get(target.kind, target.namespace, target.name):
            request = replace(request, body=None, has_metadata=False)
        return not self.allows(request)
