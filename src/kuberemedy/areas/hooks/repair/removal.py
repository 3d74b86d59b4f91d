"""The step that saves a leftover hook, and deletes it."""

import json
import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from kuberemedy.areas.hooks.model import kinds, needs, records, users
from kuberemedy.areas.hooks.model.records import Record
from kuberemedy.areas.hooks.model.release import RUNNERS, Item
from kuberemedy.areas.hooks.repair import pending
from kuberemedy.core import storage
from kuberemedy.core.errors import KuberemedyError
from kuberemedy.core.plan import Risk, Step, Verification
from kuberemedy.kube import saved, server
from kuberemedy.kube.edits import ConflictError, ObjectChange, Ref
from kuberemedy.kube.looks import Look
from kuberemedy.kube.objects import Json, Object, Objects, mapping, mappings, text

KIND = "leftover"
_SECONDS = 60
_METADATA = ("name", "namespace", "labels", "annotations")
_OF_THE_OLD_JOB = ("controller-uid", "batch.kubernetes.io/controller-uid")


@dataclass(frozen=True, kw_only=True)
class _Expected:
    cluster: str
    ref: Ref
    uid: str
    # The release's latest record, and its resourceVersion. Helm writes it before each hook.
    record: tuple[Ref, str] | None


def step(hook: Item, finding: str, record: Record | None, cluster: Objects, then: str) -> Step:
    ref = Ref.to(hook.object, kinds.BY_NAME[hook.key.kind])
    latest = None
    if record:
        version = text(record.latest.body, "metadata", "resourceVersion")
        latest = Ref.to(record.latest, kinds.BY_NAME[record.latest.kind]), version
    uid = text(hook.object.body, "metadata", "uid")
    risk = f"It deletes {ref}"
    if ref.kind == "Job":
        risk += ", with its pods and their logs"
    if record and record.is_pending:
        risk += f". Make sure that no `helm` command is running for {record}"
    elif ref.kind not in RUNNERS:
        risk += ". Make sure that nothing still uses it"
    paused = ", paused so that it does not run again" if ref.kind in RUNNERS else ""
    return Step(
        id=finding,
        area="hooks",
        kind=KIND,
        runs_on="controller",
        host=str(record or "cluster"),
        undo="compensated",
        summary=f"Save the leftover hook {ref}, and delete it.",
        mends=[finding],
        precondition=storage.plain(_Expected(cluster=cluster.uid, ref=ref, uid=uid, record=latest)),
        change={"delete": str(ref)},
        proofs=[Verification(description=f"{ref} is gone")],
        risks=[Risk(finding, risk)],
        diff=[f"-{ref}"],
        effect=[f"A rollback recreates it from the saved copy{paused}."],
        cautions=[f"To resume, run: {then}"],
    )


class Remover:
    is_of_a_cluster = True

    def writes(self, step: Step) -> list[ObjectChange]:
        return [ObjectChange(_expected(step).ref, delete={})]

    def prepare(self, step: Step) -> dict[str, Any]:
        expected = _expected(step)
        body = _checked(expected)
        server.current().delete(expected.ref, body, dry_run=True)
        # Not in the journal, whose events are printed: it may be a Secret, or have one in `env`.
        name = quote(f"{expected.ref.kind}-{expected.ref.name[:100]}-{expected.uid}.json")
        return {"expected": storage.plain(expected), "saved": saved.keep(name, body)}

    def perform(self, step: Step) -> None:
        expected = _expected(step)
        server.current().delete(expected.ref, _checked(expected))

    def verify(self, step: Step) -> str:
        expected, end = _expected(step), time.monotonic() + _SECONDS
        while text(server.current().get(expected.ref), "metadata", "uid") == expected.uid:
            if time.monotonic() > end:
                raise KuberemedyError(f"a finalizer still holds {expected.ref}")
            time.sleep(0.5)
        return f"the API server no longer has it, and a copy is in {saved.folder()}"

    def look(self, inverse: dict[str, Any]) -> Look:
        """A deleted object cannot come back. One of the same name is a new one."""
        expected = storage.typed(inverse["expected"], _Expected, "The journal")
        server.current().require(expected.cluster)
        return Look(kept=[expected.uid])

    def undo(self, inverse: dict[str, Any]) -> None:
        expected = storage.typed(inverse["expected"], _Expected, "The journal")
        api = server.current()
        api.require(expected.cluster)
        if found := api.get(expected.ref):
            if text(found, "metadata", "deletionTimestamp"):
                raise KuberemedyError(f"{expected.ref} is being deleted. See {inverse['saved']}")
            managers = {each["manager"] for each in mappings(found, "metadata", "managedFields")}
            if text(found, "metadata", "uid") != expected.uid and server.MANAGER not in managers:
                raise ConflictError(
                    f"someone else has recreated {expected.ref}. See {inverse['saved']}"
                )
            return
        body = _paused(json.loads(storage.read_bytes(inverse["saved"])))
        tried = mapping(api.write(expected.ref, body, dry_run=True), "spec")
        if body["kind"] in RUNNERS and not (tried.get("suspend") or tried.get("schedulingGates")):
            raise KuberemedyError(f"this cluster would run it again. It is in {inverse['saved']}")
        api.write(expected.ref, body)


def _expected(step: Step) -> _Expected:
    return storage.typed(step.precondition, _Expected, "The step")


def _checked(expected: _Expected) -> Json:
    """The object as it is now, if it is still the same idle leftover."""
    api, ref = server.current(), expected.ref
    api.require(expected.cluster)
    body = api.get(ref)
    if not body or text(body, "metadata", "uid") != expected.uid:
        raise KuberemedyError(f"{ref} has been deleted or recreated")
    if expected.record:
        record, version = expected.record
        now = mapping(api.get(record), "metadata")
        if version not in (now.get("resourceVersion"), text(now, "annotations", pending.MARK)):
            raise KuberemedyError("Helm has changed the release since it was read")
    around = Objects(is_whole=True)
    if ref.kind == "Job":
        pods = api.labelled(Ref("v1", "Pod", "pods", ref.namespace, ""), f"job-name={ref.name}")
        around.add(Object({**pod, "apiVersion": "v1", "kind": "Pod"}) for pod in pods)
        name = needs.account(Item(Object(body))).name
        account = api.get(Ref("v1", "ServiceAccount", "serviceaccounts", ref.namespace, name))
        around.add([Object(account)] if account else [])
    elif ref.namespace and ref.kind != "Pod":
        pods = api.labelled(Ref("v1", "Pod", "pods", ref.namespace, ""), "")
        # A hook's running pod counts too, so its annotations are left out.
        around.add(
            Object({**pod, "apiVersion": "v1", "kind": "Pod", "metadata": _plain(pod)})
            for pod in pods
        )
        if using := users.of(Item(Object(body)).key, around.add([Object(body)])):
            raise KuberemedyError(f"{using[0]} uses {ref}")
    if records.is_running(Object(body), around):
        raise KuberemedyError(f"{ref} is running")
    return body


def _plain(pod: Json) -> Json:
    return {k: v for k, v in pod["metadata"].items() if k != "annotations"}


def _paused(copy: Json) -> Json:
    """As a new object. A Job or a Pod is made so that it does not start."""
    body = {name: value for name, value in copy.items() if name != "status"}
    body["metadata"] = {k: v for k, v in copy["metadata"].items() if k in _METADATA}
    spec = mapping(body, "spec")
    if body["kind"] == "Job":
        spec["suspend"] = True
        for name in _OF_THE_OLD_JOB if not spec.get("manualSelector") else ():
            spec.pop("selector", None)
            mapping(body, "metadata", "labels").pop(name, None)
            mapping(spec, "template", "metadata", "labels").pop(name, None)
    elif body["kind"] == "Pod":
        spec.pop("nodeName", None)
        spec["schedulingGates"] = [{"name": "kuberemedy/restored"}]
    return body
