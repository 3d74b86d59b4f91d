"""The step that marks a pending revision as failed, as Helm does when it gives up."""

import base64
import gzip
import json
from dataclasses import dataclass, replace
from typing import Any

from ansible_collections.kuberemedy.k8s.plugins.module_utils.kube import helm_records

from kuberemedy.areas.hooks.model import kinds
from kuberemedy.areas.hooks.model.records import Record
from kuberemedy.areas.hooks.model.release import Key
from kuberemedy.core import storage
from kuberemedy.core.errors import KuberemedyError
from kuberemedy.core.plan import Risk, Step, Verification
from kuberemedy.core.wording import listed
from kuberemedy.kube import server
from kuberemedy.kube.edits import ObjectChange, Ref
from kuberemedy.kube.looks import Look
from kuberemedy.kube.objects import Json, Objects, mapping, text

KIND = "pending-release"
# It holds the resourceVersion before the change. Helm's next write of the record removes it.
MARK = "kuberemedy/marked-failed"


@dataclass(frozen=True, kw_only=True)
class _Expected:
    cluster: str
    ref: Ref
    version: str
    status: str


def step(record: Record, finding: str, cluster: Objects, then: str, at_work: list[Key]) -> Step:
    """`at_work` has the hooks that still run. Helm too leaves them running when it gives up."""
    latest = record.latest
    ref, revision = Ref.to(latest, kinds.BY_NAME[latest.kind]), latest.labels["version"]
    version = text(latest.body, "metadata", "resourceVersion")
    expected = _Expected(cluster=cluster.uid, ref=ref, version=version, status=record.status)
    risk = f"Helm holds no lock, so make sure that no `helm` command is running for {record}"
    waiting = [
        f"{key} still runs. Let it end first: the next Helm command may delete it."
        for key in at_work
    ]
    if at_work:
        risk = f"{listed(at_work)} has not ended, so a client may be waiting for it. {risk}"
    return Step(
        id=finding,
        area="hooks",
        kind=KIND,
        runs_on="controller",
        host=str(record),
        undo="compensated",
        summary=f"Mark revision {revision} of the release {record} as failed.",
        mends=[finding],
        precondition=storage.plain(expected),
        change={"status": "failed"},
        proofs=[Verification(description="Helm's record is read back, and says failed")],
        risks=[Risk(finding, risk)],
        diff=[f"  {ref}", f"-   status: {record.status}", "+   status: failed"],
        effect=["No object of the release is changed, and nothing is rolled back."],
        cautions=[*waiting, f"To resume, run: {then}"],
    )


class Marker:
    is_of_a_cluster = True

    def writes(self, step: Step) -> list[ObjectChange]:
        return [ObjectChange(_expected(step.precondition).ref)]

    def prepare(self, step: Step) -> dict[str, Any]:
        _mark(_expected(step.precondition), dry_run=True)
        return {"expected": step.precondition}

    def perform(self, step: Step) -> None:
        _mark(_expected(step.precondition), dry_run=False)

    def verify(self, step: Step) -> str:
        expected = _expected(step.precondition)
        body = server.current().get(expected.ref)
        if (
            not body
            or not _is_marked(body, expected)
            or _opened(body)["info"]["status"] != "failed"
        ):
            raise KuberemedyError("Helm has changed the release again, so a client is at work")
        return "Helm's record says failed, so Helm accepts the next command"

    def look(self, inverse: dict[str, Any]) -> Look:
        """Helm replaces the mark when it goes on, which is what the change is for."""
        expected = _expected(inverse["expected"])
        server.current().require(expected.cluster)
        return Look(kept=[str(expected.ref)])

    def undo(self, inverse: dict[str, Any]) -> None:
        expected, api = _expected(inverse["expected"]), server.current()
        api.require(expected.cluster)
        body = api.get(expected.ref)
        # Once Helm has gone on, a pending revision would only block it again.
        if body and _is_marked(body, expected) and not _has_a_successor(expected.ref):
            del body["metadata"]["annotations"][MARK]
            api.write(expected.ref, _with_status(body, expected.status))


def _expected(stored: dict[str, Any]) -> _Expected:
    return storage.typed(stored, _Expected, "The step")


def _mark(expected: _Expected, *, dry_run: bool) -> None:
    api = server.current()
    api.require(expected.cluster)
    body = api.get(expected.ref)
    is_same = text(body, "metadata", "resourceVersion") == expected.version
    if not body or not is_same or _has_a_successor(expected.ref):
        raise KuberemedyError("Helm has changed the release since it was read")
    body["metadata"]["annotations"] = {
        **mapping(body, "metadata", "annotations"),
        MARK: expected.version,
    }
    api.write(expected.ref, _with_status(body, "failed"), dry_run=dry_run)


def _is_marked(body: Json, expected: _Expected) -> bool:
    return text(body, "metadata", "annotations", MARK) == expected.version


def _has_a_successor(ref: Ref) -> bool:
    stem, _, revision = ref.name.rpartition(".v")
    following = replace(ref, name=f"{stem}.v{int(revision) + 1}") if revision.isdecimal() else None
    return bool(following and server.current().get(following))


def _opened(body: Json) -> Json:
    try:
        return helm_records.opened(body["data"]["release"], body["kind"])
    except helm_records.DAMAGE:
        raise KuberemedyError("Helm's record cannot be decoded") from None


def _with_status(body: Json, status: str) -> Json:
    """Helm finds records by the label, and then believes what is inside."""
    release = _opened(body)
    release["info"]["status"] = body["metadata"]["labels"]["status"] = status
    packed = base64.b64encode(gzip.compress(json.dumps(release).encode(), mtime=0))
    body["data"]["release"] = (
        base64.b64encode(packed) if body["kind"] == "Secret" else packed
    ).decode()
    return body
