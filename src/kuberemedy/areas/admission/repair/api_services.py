"""The step that saves a leftover APIService, and deletes it."""

import time
from typing import Any

from kuberemedy.areas.admission.checks.extensions import DeadApi
from kuberemedy.areas.admission.checks.webhooks import writers
from kuberemedy.areas.admission.model.kinds import API_SERVICE
from kuberemedy.areas.admission.model.terminating import is_terminating, terminating
from kuberemedy.core import storage, wording
from kuberemedy.core.errors import KuberemedyError
from kuberemedy.core.plan import Risk, Step, Verification
from kuberemedy.kube import edits, server
from kuberemedy.kube.changes import ObjectEditor, changes_of
from kuberemedy.kube.edits import ObjectChange, Ref
from kuberemedy.kube.objects import Object, Objects, mapping, mappings, text
from kuberemedy.kube.shared import api_reading

KIND = "api-service"
_SECONDS = 15


def step(dead: DeadApi, objects: Objects) -> Step:
    ref, key = Ref.to(dead.item, API_SERVICE), dead.finding.key
    service = mapping(dead.item.spec, "service")
    lost = sorted(each.name for each in terminating(objects))
    # The loss is shown with the step too, for whoever gives --allow at once.
    spaces = f"{wording.plural(len(lost), 'namespace', 'namespaces')} {wording.listed(lost)}"
    loss = f" The deletion of the {spaces} can then finish, and no rollback restores that."
    loss = loss if lost else ""
    risk = f"It deletes {ref}.{loss}"
    removal = ObjectChange(ref, delete={"spec": {"service": service}})
    owner = writers.live_owner(dead.item, objects)
    return Step(
        id=key,
        area="admission",
        kind=KIND,
        runs_on="controller",
        host="cluster",
        undo="compensated",
        summary=f"Save {ref}, and delete it.{loss}",
        mends=[key],
        precondition={"cluster": objects.uid, "terminating": lost},
        change={"objects": storage.plain([removal]), "api": dead.group_version},
        proofs=[Verification(description=f"the API server no longer offers {dead.group_version}")],
        risks=[Risk(key, risk)],
        diff=list(edits.diff([removal])),
        cautions=[f"It belongs to {owner}, which may create it again."] if owner else [],
    )


class Remover(ObjectEditor):
    def prepare(self, step: Step) -> dict[str, Any]:
        inverse, api = super().prepare(step), server.current()
        called = mapping(changes_of(step.change)[0].delete, "spec", "service")
        service = Ref("v1", "Service", "services", text(called, "namespace"), "")
        if any(Object(each).name == called.get("name") for each in api.labelled(service, "")):
            raise KuberemedyError("its Service exists again")
        every = map(Object, api.labelled(Ref("v1", "Namespace", "namespaces", "", ""), ""))
        now = {each.name for each in every if is_terminating(each)}
        if unlisted := sorted(now - set(step.precondition["terminating"])):
            raise KuberemedyError(f"the namespace {unlisted[0]} is now being deleted too")
        return inverse

    def verify(self, step: Step) -> str:
        api, end = server.current(), time.monotonic() + _SECONDS
        while step.change["api"] in _offered(api):
            if time.monotonic() > end:
                raise KuberemedyError(f"the API server still offers {step.change['api']}")
            api.pause(0.5)
        return "it is gone from the list at /apis"


def _offered(api: server.Server) -> set[str]:
    try:
        reply = api_reading.request(api.send, "GET", "/apis")
    except api_reading.UnreachableError as error:
        raise server.NoAnswerError(f"the API server did not answer: {error}") from None
    if not reply.is_ok:
        raise KuberemedyError(f"the API server did not list its APIs: {reply.complaint}")
    groups = mappings(reply.body, "groups")
    return {text(each, "groupVersion") for group in groups for each in mappings(group, "versions")}
