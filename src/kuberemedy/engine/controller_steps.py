"""Steps that the controller makes itself, on the API server or on files."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace

from kuberemedy.core import storage
from kuberemedy.core.errors import BusyError, KuberemedyError
from kuberemedy.core.plan import Step
from kuberemedy.core.snapshot import ChangeState, NodeChange
from kuberemedy.engine import (
    failures,
    history,
    leftovers,
    lock,
    phases,
    presence,
    undoing,
    webhook_undo,
)
from kuberemedy.engine.folder import CANCEL, RunFolder
from kuberemedy.engine.journal import EventKind
from kuberemedy.engine.leftovers import Leftover
from kuberemedy.engine.waves import Undo, Wave
from kuberemedy.kube import lease
from kuberemedy.kube.edits import ConflictError
from kuberemedy.kube.server import NoAnswerError, RefusedError


def perform(folder: RunFolder, wave: Wave) -> bool:
    """Makes or undoes the wave's one step. Returns whether that changed anything."""
    change_id, (step,) = wave.change, wave.steps
    if wave.undo:
        return _roll_back(folder, step.host, change_id, wave.undo)
    is_held = failures.skipped(folder, [step]) or phases.awaited(folder, step)
    if is_held or failures.has_stopped(folder):
        return False
    with lease.held(folder.id, lock.runs_over(folder)):
        if not step.resumes:
            return _make(folder, change_id, step)
        is_changed = _resume(folder, step)
    folder.journal.write(EventKind.TAKEN_UP, "going on with this run's own steps", of=change_id)
    return is_changed


def _roll_back(folder: RunFolder, host: str, change_id: str, undo: Undo) -> bool:
    if folder.has(CANCEL) and not undo.reason:
        return False
    earlier = history.runs_with(change_id, but=folder) or [folder]
    left = next(filter(None, (leftovers.find(each, change_id) for each in earlier)))
    change = history.changes_of(earlier[-1])[host, change_id]
    state = change.recorded_state
    before = NodeChange(
        change=change_id, run=earlier[-1].id, state=state, steps=change.steps, proofs=change.proofs
    )
    entry = _Entry(list(dict.fromkeys([folder, *earlier])), host, before)
    try:
        if obstacle := undoing.obstacle(folder, undo):
            raise KuberemedyError(obstacle)
        if state == "confirmed" and presence.from_here(left).is_gone:
            entry.record("rolled-back", history.ALREADY_GONE)
            return False
        if webhook_undo.closes_a_webhook(left):
            webhook_undo.wait(left, folder.request.options.undo_after)
    except KuberemedyError as error:
        _Entry([folder], host, before).record(state, f"{history.NOT_ROLLED_BACK}: {error}")
        return False
    entry.record("unknown", undoing.BEGUN, f"rolling back: {left.step.summary}", is_undoing=True)
    try:
        with lease.held(folder.id, lock.runs_over(folder)):
            left.take_back()
    except NoAnswerError as error:
        entry.record("unknown", f"its rollback was cut short: {error}", is_undoing=True)
    except KuberemedyError as error:
        entry.record(state, f"{history.NOT_ROLLED_BACK}: {error}", is_undoing=True)
    else:
        if undo.reason:
            entry.record("undone", undo.reason)
        else:
            entry.record("rolled-back", message="rolled back")
        return True
    return False


@dataclass
class _Entry:
    """One change, in the journal of each run that has worked on it."""

    folders: list[RunFolder]
    host: str
    change: NodeChange

    def record(
        self, state: ChangeState, detail: str = "", message: str = "", **data: object
    ) -> None:
        now = replace(self.change, state=state, detail=detail)
        if state in history.IN_PLACE and detail:
            message = message or detail
        message = message or f"{state}: {detail or ' '.join(now.steps.values())}"
        for folder in self.folders:
            history.record(folder, self.host, now, message, **data)

    def begin(self, message: str, left: Leftover, **more: object) -> None:
        data = storage.plain({"change": self.change, "step": left.step, "undo": left.undo, **more})
        self.folders[0].journal.write(EventKind.APPLYING, message, self.host, sync=True, **data)


def _make(folder: RunFolder, change_id: str, step: Step) -> bool:
    entry = _Entry([folder], step.host, _intent(folder, change_id, step))
    left = Leftover(step, {"area": step.area, "kind": step.kind})
    try:
        left.undo["inverse"] = left.executor.prepare(step)
    except KuberemedyError as error:
        entry.record("refused", str(error))
        return False
    entry.begin(step.summary, left)
    return _carry_out(folder, entry, left, is_due=True)


def _resume(folder: RunFolder, finishing: Step) -> bool:
    """Finishes or undoes what a run that is over has left."""
    earlier = history.runs_with(finishing.resumes, but=folder)
    left, is_due = leftovers.find(earlier[0], finishing.resumes), True
    assert left is not None
    host, intent = left.step.host, _intent(earlier[0], finishing.resumes, left.step)
    entry = _Entry([folder, *earlier], host, intent)
    if later := leftovers.made_again_by(earlier[0], left.step):
        entry.record("superseded", f"run {later} has made it again")
        return False
    try:
        if not left.is_undoing and _is_not_begun(left):
            detail = "it was interrupted, and none of it is in place"
            _Entry(earlier, host, intent).record("refused", detail)
            folder.journal.write(EventKind.DROPPED, f"run {intent.run} had changed nothing", host)
            return False
    except (NoAnswerError, BusyError, RefusedError) as error:
        folder.journal.write(EventKind.DROPPED, f"not resumed: {error}", host)
        return False
    except ConflictError as error:
        entry.record("superseded", str(error))
        return False
    except KuberemedyError:
        # Some steps cannot be made twice, such as a deletion. The verification will show.
        is_due = False
    entry.begin(finishing.summary, left, is_undoing=left.is_undoing)
    if not left.is_undoing:
        return _carry_out(folder, entry, left, is_due=is_due)
    try:
        left.take_back()
    except ConflictError as error:
        entry.record("superseded", str(error))
        return False
    except KuberemedyError as error:
        entry.record("undo-failed", f"the undo failed again: {error}")
        return False
    entry.record("rolled-back")
    return True


def _is_not_begun(left: Leftover) -> bool:
    """Its inverse comes out as it did then, except for the name of a saved copy."""
    now, then = left.executor.prepare(left.step), left.undo["inverse"]
    return {**now, "saved": ""} == {**then, "saved": ""}


def _carry_out(folder: RunFolder, entry: _Entry, left: Leftover, *, is_due: bool) -> bool:
    step = left.step
    try:
        if is_due:
            left.executor.perform(step)
        what = step.proofs[0].description if step.proofs else step.summary
        entry.change = replace(entry.change, proofs={what: left.executor.verify(step)})
    except KuberemedyError as error:
        # A journal that cannot be written must not keep the change from being undone.
        with suppress(KuberemedyError):
            entry.record("unknown", f"it is being undone: {error}", is_undoing=True)
        try:
            _undo_with_retries(folder, left)
        except KuberemedyError as second:
            entry.record("undo-failed", f"{error}; the undo failed too: {second}")
        else:
            entry.record("undone", str(error))
        return False
    entry.record("confirmed")
    if webhook_undo.closes_a_webhook(left):
        _verify_again(folder, entry.change.change)
    return True


def _verify_again(folder: RunFolder, freeing: str) -> None:
    """A dead webhook, which has just been freed, may have stopped the dry runs of earlier steps."""
    for change in history.changes_of(folder).values():
        stopped = [what for what, how in change.proofs.items() if "calling webhook" in how]
        is_due = change.is_unverified and stopped and change.id != freeing
        if is_due and (left := leftovers.find(folder, change.id)):
            with suppress(KuberemedyError):
                proofs = {stopped[0]: left.executor.verify(left.step)}
                now = replace(_intent(folder, change.id, left.step), proofs=proofs)
                _Entry([folder], change.host, now).record("confirmed")


def _undo_with_retries(folder: RunFolder, left: Leftover) -> None:
    """Waits for an API server that has gone. As it starts, it refuses for all sorts of reasons."""
    seconds = folder.request.options.undo_after
    give_up, was_gone = time.monotonic() + seconds, False
    while True:
        try:
            return left.take_back()
        except KuberemedyError as error:
            is_starting = was_gone and not isinstance(error, ConflictError)
            may_pass = is_starting or isinstance(error, NoAnswerError)
            if not may_pass or time.monotonic() > give_up or not history.is_driven(folder):
                raise
        if not was_gone:
            with suppress(KuberemedyError):
                message = f"waiting up to {seconds} s for the API server"
                folder.journal.write(EventKind.WAITING, message)
        was_gone = True
        time.sleep(1)


def _intent(run: RunFolder, change_id: str, step: Step) -> NodeChange:
    return NodeChange(change=change_id, run=run.id, state="unknown", steps={step.id: step.summary})
