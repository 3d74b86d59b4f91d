"""Dry runs that a webhook is certain to be asked about, and what their answers show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

from kuberemedy.areas.admission.model.kinds import ACCESS_REVIEW, LEASE
from kuberemedy.areas.admission.model.matching import Request, Webhook, webhooks_of
from kuberemedy.areas.admission.model.protection.dry_runs import SafePaths
from kuberemedy.core.kinds import Kind
from kuberemedy.core.probes import ApiProbe
from kuberemedy.kube import kinds
from kuberemedy.kube.edits import Ref
from kuberemedy.kube.objects import Json, Object, Objects, mapping, mappings, text
from kuberemedy.kube.shared import api_reading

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
_LABELS = {"app": _NAME}
_TEMPLATE = {"metadata": {"labels": _LABELS}, "spec": _POD}
_SPECS: dict[Kind, Json | None] = {
    kinds.POD: _POD,
    kinds.CONFIG_MAP: None,
    kinds.SECRET: None,
    kinds.DEPLOYMENT: {"selector": {"matchLabels": _LABELS}, "template": _TEMPLATE},
    kinds.SERVICE: {"clusterIP": "None"},
    kinds.INGRESS: {"defaultBackend": {"service": {"name": _NAME, "port": {"number": 80}}}},
    kinds.NAMESPACE: None,
    LEASE: None,
    ACCESS_REVIEW: {"user": _NAME, "nonResourceAttributes": {"path": "/", "verb": "get"}},
}


@dataclass(frozen=True)
class DryRunRequest:
    webhook: str
    operation: Literal["CREATE", "UPDATE", "DELETE"]
    ref: Ref
    body: Json | None = None

    def __str__(self) -> str:
        return f"a dry-run {self.operation} of {self.ref}"


def dry_run_through(
    webhook: Webhook, objects: Objects, namespaces: Sequence[str] = (), labels: Json | None = None
) -> DryRunRequest | None:
    """A request that the webhook is certain to receive."""
    return next((each for each, _ in _certain(webhook, objects, namespaces, labels or {})), None)


@dataclass(frozen=True)
class Call:
    state: Literal["answers", "fails", "not permitted", "undecided"]
    # The error, or why nothing was decided.
    detail: str = ""


def probes(objects: Objects) -> list[ApiProbe]:
    return list(objects.derived(_probes).values())


def of(webhook: Webhook, objects: Objects) -> Call:
    probe = objects.derived(_probes).get(_identity(webhook)) if objects.answers else None
    answer = objects.answers.get(probe.key) if probe else None
    if answer is None:
        return Call("undecided", "no dry run was sent to it")
    if 200 <= answer.status < 300 or f'webhook "{webhook.name}" denied' in answer.message:
        return Call("answers")
    if error := answer.message.partition(f'calling webhook "{webhook.name}": ')[2]:
        return Call("fails", error)
    if answer.status == 403 and " cannot " in answer.message:
        return Call("not permitted", "this account may not send the dry run")
    return Call("undecided", f"something else stopped the dry run: {answer.message[:200]}")


def _identity(webhook: Webhook) -> tuple[Object, str]:
    return webhook.configuration, webhook.name


def _probes(objects: Objects) -> dict[tuple[Object, str], ApiProbe]:
    found, safe = {}, SafePaths(objects)
    for webhook in (each for each in webhooks_of(objects) if each.fails_closed):
        for dry_run, request in _certain(webhook, objects, (), {}):
            # A snapshot does not hold enough of an object to update it.
            if dry_run.operation != "UPDATE" and safe.allows(request):
                found[_identity(webhook)] = _probe(dry_run)
                break
    return found


def _probe(dry_run: DryRunRequest) -> ApiProbe:
    ref = dry_run.ref
    parts = [*(["namespaces", ref.namespace] if ref.namespace else []), ref.plural]
    path = "/".join([api_reading.base_path(ref.api_version), *(quote(p, "") for p in parts)])
    if dry_run.operation == "CREATE":
        return ApiProbe("POST", path, dry_run.body)
    return ApiProbe("DELETE", f"{path}/{quote(ref.name, '')}")


def _certain(
    webhook: Webhook, objects: Objects, namespaces: Sequence[str], labels: Json
) -> Iterator[tuple[DryRunRequest, Request]]:
    selector = mapping(webhook.body, "objectSelector")
    asked = {
        text(term, "key"): next(iter(term.get("values") or []), "true")
        for term in mappings(selector, "matchExpressions")
        if text(term, "operator") in ("In", "Exists")
    }
    labels = labels or {**asked, **mapping(selector, "matchLabels")}
    found = _candidates(webhook, objects, namespaces, labels)
    return (each for each in found if webhook.receives(each[1], objects).holds)


def _custom_kinds(objects: Objects) -> list[tuple[Kind, str, Json | None]]:
    """An empty object reaches a mutating webhook always, and a validating one if it is valid."""
    found: list[tuple[Kind, str, Json | None]] = []
    for spec in (each.spec for each in objects.of(kinds.DEFINITION)):
        names = text(spec, "names", "kind"), text(spec, "names", "plural"), text(spec, "group")
        kind = Kind(*names, namespaced=text(spec, "scope") != "Cluster")
        found += [
            (kind, text(v, "name"), None) for v in mappings(spec, "versions") if v.get("served")
        ]
    return found


def _candidates(
    webhook: Webhook, objects: Objects, namespaces: Sequence[str], labels: Json
) -> Iterator[tuple[DryRunRequest, Request]]:
    active = [
        n.name for n in objects.of(kinds.NAMESPACE) if text(n.status, "phase") != "Terminating"
    ]
    places = namespaces or sorted(active, key=lambda name: name != "default")

    def is_watched(
        operation: Literal["CREATE", "UPDATE", "DELETE"], kind: Kind, version: str = "v1"
    ) -> bool:
        request = Request(operation=operation, kind=kind, version=version)
        return webhook.has_rule_for(request, objects).holds is not False

    built_in = [(kind, "v1", spec) for kind, spec in _SPECS.items()]
    for kind, version, spec in (*built_in, *objects.derived(_custom_kinds)):
        if not is_watched("CREATE", kind, version) or (namespaces and not kind.namespaced):
            continue
        for namespace in places if kind.namespaced else [""]:
            metadata = {} if kind is ACCESS_REVIEW else {"name": _NAME, "labels": labels}
            body = {
                "apiVersion": f"{kind.group}/{version}".lstrip("/"),
                "kind": kind.kind,
                "metadata": {**metadata, **({"namespace": namespace} if namespace else {})},
                **({"spec": spec} if spec else {}),
            }
            item = Object(body)
            dry_run = DryRunRequest(webhook.name, "CREATE", Ref.to(item, kind), body)
            yield dry_run, Request.about("CREATE", kind, item)
    for operation in ("UPDATE", "DELETE"):
        for kind in (kinds.POD, kinds.DEPLOYMENT, kinds.SERVICE, kinds.CONFIG_MAP):
            for item in objects.of(kind) if is_watched(operation, kind) else ():
                if not namespaces or item.namespace in namespaces:
                    dry_run = DryRunRequest(webhook.name, operation, Ref.to(item, kind))
                    yield dry_run, Request.about(operation, kind, item)
