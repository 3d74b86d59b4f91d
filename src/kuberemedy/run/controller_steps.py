"""Steps that the controller makes itself, on the API server or on files."""

from dataclasses import replace

from kuberemedy import areas, storage
from kuberemedy.areas import Executor
from kuberemedy.errors import KuberemedyError
from kuberemedy.plan import Step
from kuberemedy.run import calls, history
from kuberemedy.run.folder import RunFolder
from kuberemedy.run.history import Change
from kuberemedy.snapshot import ChangeState, NodeChange


def perform(folder: RunFolder, change_id: str, step: Step) -> bool:
    if calls.has_stopped(folder):
        return False
    executor = _executor(step.area, step.kind)
    change = NodeChange(
        change=change_id, run=folder.id, state="unknown", steps={step.id: step.summary}
    )

    def record(state: ChangeState, detail: str = "") -> None:
        settled = replace(change, state=state, detail=detail)
        history.record(folder, step.host, settled, f"{state}: {detail or step.summary}")

    try:
        inverse = executor.prepare(step)
    except KuberemedyError as error:
        record("refused", str(error))
        return False
    undo = {"area": step.area, "kind": step.kind, "inverse": inverse}
    folder.journal.write(
        "applying", step.summary, step.host, sync=True, change=storage.plain(change), undo=undo
    )
    try:
        executor.perform(step)
        what = step.proofs[0].description if step.proofs else step.summary
        change = replace(change, proofs={what: executor.verify(step)})
    except KuberemedyError as error:
        try:
            executor.undo(inverse)
            record("undone", str(error))
        except KuberemedyError as second:
            record("undo-failed", f"{error}; the undo failed too: {second}")
        return False
    record("confirmed")
    return True


def roll_back(folder: RunFolder, run_id: str, change: Change) -> bool:
    """False if the change is not the controller's."""
    original = RunFolder(run_id)
    undo = next(
        (
            event.data["undo"]
            for event in original.journal.events()
            if event.kind == "applying" and event.data["change"]["change"] == change.id
            if "undo" in event.data
        ),
        None,
    )
    if undo is None:
        return False
    after = NodeChange(change=change.id, run=run_id, state="rolled-back", steps=change.steps)
    try:
        _executor(undo["area"], undo["kind"]).undo(undo["inverse"])
    except KuberemedyError as error:
        after = replace(after, state=change.state, detail=f"not rolled back: {error}")
    for each in (folder, original):
        history.record(each, change.host, after, after.detail or "rolled back")
    return True


def _executor(area: str, kind: str) -> Executor:
    return areas.load(area).executors[kind]
