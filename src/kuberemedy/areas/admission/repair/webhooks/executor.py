"""Changes a webhook, and verifies the change with dry runs before and after."""

import time
from dataclasses import dataclass
from typing import Any, Literal

from kuberemedy.areas.admission.model import calls
from kuberemedy.areas.admission.model.trials import DryRunRequest
from kuberemedy.core import storage
from kuberemedy.core.errors import KuberemedyError
from kuberemedy.core.plan import NOT_VERIFIED, Step
from kuberemedy.kube import edits, server
from kuberemedy.kube.changes import ObjectEditor, changes_of
from kuberemedy.kube.shared import api_dry_runs

KIND = "webhook"
# The API server learns of a changed configuration a moment later.
_RELOAD_SECONDS = 10
# Kyverno looks at its configurations every 10 seconds.
_WATCH_SECONDS = 12


def send(dry_run: DryRunRequest) -> tuple[Literal["passes", "blocked", "unclear"], str]:
    probe = calls.probe(dry_run)
    sent = api_dry_runs.attempt(server.current().send, probe.method, probe.path, probe.body)
    status, refusal = sent["status"], sent["message"]
    if not status:
        raise server.NoAnswerError(f"the API server did not answer {dry_run}: {refusal}")
    if f'calling webhook "{dry_run.webhook}"' in refusal:
        return "blocked", refusal
    return "passes" if status < 300 or calls.got_past(dry_run, refusal) else "unclear", refusal


@dataclass(frozen=True)
class Check:
    trials: list[DryRunRequest]
    # Where the persistent setting is, and whether to watch the change for a while.
    advice: str
    is_watched: bool


class WebhookExecutor(ObjectEditor):
    def prepare(self, step: Step) -> dict[str, Any]:
        inverse, tried = super().prepare(step), _check(step).trials
        # With no change left to make, an earlier step for the same pods has unblocked this one too.
        is_wanted = bool(inverse["objects"])
        if is_wanted and tried and all(send(dry_run)[0] == "passes" for dry_run in tried):
            raise KuberemedyError(f"{tried[0]} already gets through, so nothing was changed")
        return inverse

    def closes_a_webhook(self, inverse: dict[str, Any]) -> bool:
        return True

    def verify(self, step: Step) -> str:
        check = _check(step)
        outcomes = [(dry_run, *_final_outcome(dry_run)) for dry_run in check.trials]
        for _ in range(_WATCH_SECONDS if check.is_watched else 1):
            server.current().pause(1)
            _require_in_place(step, check)
        for dry_run, outcome, error_text in outcomes:
            if outcome == "blocked" and not dry_run.has_twin:
                raise KuberemedyError(f"{dry_run} still fails: {error_text}")
        for dry_run, outcome, error_text in outcomes:
            if outcome != "passes":
                return f"{NOT_VERIFIED}: something else stopped {dry_run}: {error_text}"
        if not outcomes:
            return f"{NOT_VERIFIED}: the change is stored, but no dry run was sent to the webhook"
        return f"{outcomes[0][0]} gets through"


def _check(step: Step) -> Check:
    return storage.typed(step.change["check"], Check, "The step")


def _final_outcome(dry_run: DryRunRequest) -> tuple[str, str]:
    end = time.monotonic() + _RELOAD_SECONDS
    while True:
        is_last = time.monotonic() > end
        answer = send(dry_run)
        if answer[0] != "blocked" or is_last:
            return answer
        server.current().pause(0.5)


def _require_in_place(step: Step, check: Check) -> None:
    for change in changes_of(step.change):
        body = server.current().get(change.ref)
        if change.delete is not None:
            holds = body is None
        else:
            fields = [edit for edit in change.edits if edit.path[0] != "metadata"]
            holds = all(edits.holds(edits.value_at(body, e.path), e.after) for e in fields)
        # A controller that is back may have deleted its configuration, which unblocks too.
        if body is not None and not holds:
            advice = check.advice or "Find the writer in metadata.managedFields, and change it."
            raise KuberemedyError(f"something wrote {change.ref} back. {advice}")
