"""Finds the controller's own changes that a run left neither verified nor undone."""

from dataclasses import dataclass, replace
from typing import Any

from kuberemedy.core import storage
from kuberemedy.core.area import Executor
from kuberemedy.core.errors import InputError
from kuberemedy.core.plan import Step
from kuberemedy.engine import history, lock
from kuberemedy.engine.folder import RunFolder
from kuberemedy.planning import areas

_OPEN = ("unknown", "undo-failed")


@dataclass(frozen=True)
class Leftover:
    """A change that the controller made, as its journal has it."""

    step: Step
    # The step's area and kind, and its inverse.
    undo: dict[str, Any]
    is_undoing: bool = False

    @property
    def executor(self) -> Executor:
        return areas.load(self.undo["area"]).executors[self.undo["kind"]]

    def take_back(self) -> None:
        self.executor.undo(self.undo["inverse"])


def steps(folder: RunFolder, targets: list[str]) -> list[Step]:
    """One for each that is in this run's cluster or files."""
    found: dict[str, Step] = {}
    wanted = areas.names(folder.request.options.only)
    # In a damaged journal, the line that closed a change may be the one that is lost.
    for run in (each for each in map(RunFolder, lock.runs_over(folder)) if not each.journal.damage):
        changes = history.changes_of(run).values()
        for change in (each for each in changes if each.state in _OPEN):
            left = find(run, change.id)
            if left and left.step.area in wanted and is_within(run, left.step, targets):
                found.setdefault(change.id, _finishing(run.id, change.id, left))
    return list(found.values())


def may_be_in(files: list[str]) -> bool:
    """Whether a run is at work on these files, or has left a change in them unfinished."""
    for run in RunFolder.recent():
        states = {change.state for change in history.changes_of(run).values()}
        is_open = states.intersection(_OPEN) or history.is_going(run)
        if is_open and lock.overlap(targets_of(run), lock.file_targets(files)):
            return True
    return False


def find(run: RunFolder, change_id: str) -> Leftover | None:
    own = [e.data for e in run.journal.events() if history.change_of(e) == change_id]
    begun = next((data for data in own if "step" in data), None)
    if begun is None:
        return None
    is_undoing = own[-1].get("is_undoing") or own[-1]["change"]["state"] == "undo-failed"
    try:
        step = storage.typed(begun["step"], Step, "The journal")
    except InputError:
        return None  # The run's damage is reported.
    return Leftover(step, begun["undo"], is_undoing)


def made_again_by(run: RunFolder, step: Step) -> str | None:
    """The later run that made the same repair again. The old undo would take that away."""
    for later in (each for each in RunFolder.recent() if each.id > run.id):
        if step.id in history.steps_made(later) and is_within(run, step, targets_of(later)):
            return later.id
    return None


def targets_of(run: RunFolder) -> list[str]:
    return [target for event in run.journal.events() for target in event.data.get("targets", ())]


def is_within(run: RunFolder, step: Step, targets: list[str]) -> bool:
    kind = "cluster " if step.is_of_a_cluster else "file "
    return lock.overlap((each for each in targets_of(run) if each.startswith(kind)), targets)


def undoing(step: Step, change_id: str) -> Step:
    """The step, without what it says of its making."""
    return replace(_taken_up(step, change_id), diff=[], effect=[], proofs=[], cautions=[])


def _taken_up(step: Step, change_id: str) -> Step:
    # Its risks were allowed when it was begun.
    name = f"{step.id}:resume:{change_id}"
    return replace(step, id=name, resumes=change_id, risks=[], needs=[], group="", phase=0)


def _finishing(run_id: str, change_id: str, left: Leftover) -> Step:
    step = left.step
    if left.is_undoing:
        summary = f"Finish undoing a change of run {run_id}: {step.summary}"
        return replace(undoing(step, change_id), summary=summary)
    effect = "If none of it is in place, it is dropped. If it cannot be verified, it is undone."
    summary = f"Finish what run {run_id} began: {step.summary}"
    return replace(_taken_up(step, change_id), summary=summary, effect=[*step.effect, effect])
