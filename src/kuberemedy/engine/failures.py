"""How far a failure reaches.

A step on the controller that was refused or undone has left all as it was, and so has one that
touches a single node and has no timer. It stops only its own area, and the steps that need it. Any
other failure stops the run.
"""

from collections.abc import Sequence

from kuberemedy.core.plan import Step
from kuberemedy.engine import history
from kuberemedy.engine.folder import CANCEL, RunFolder
from kuberemedy.engine.journal import EventKind


def has_stopped(folder: RunFolder) -> bool:
    if folder.has(CANCEL) or folder.journal.of_kind(EventKind.FAILED):
        return True
    # What an earlier run left may never be finished, and must not block every repair.
    harmless = {event.data["of"] for event in folder.journal.of_kind(EventKind.TAKEN_UP)}
    harmless.update(_contained(folder))
    states = {c.state for c in history.changes_of(folder).values() if c.id not in harmless}
    return bool(states & {"refused", "undone", "undo-failed"}) or not history.is_driven(folder)


def skipped(folder: RunFolder, steps: Sequence[Step]) -> dict[str, str]:
    """By id, why each step is not tried after a failure that did not stop the run."""
    stopped = set(_contained(folder).values())
    if not stopped:
        return {}
    tried = {name for change in history.changes_of(folder).values() for name in change.steps}
    unmade = {each["id"] for each in folder.journal.planned} - history.steps_made(folder)
    reasons = {}
    for step in (each for each in steps if each.id not in tried):
        if step.area in stopped:
            reasons[step.id] = f"An earlier {step.area} step failed, so this one was not tried."
        elif lacking := next((name for name in step.needs if name in unmade), None):
            reasons[step.id] = f"It needs {lacking}, which was not made."
    return reasons


def hosts_needed(folder: RunFolder, steps: Sequence[Step]) -> list[str]:
    """The nodes that must answer for these steps, and their group, to be made and verified."""
    awaited = {name for step in steps for name in step.needs} - history.steps_made(folder)
    groups = {step.group for step in steps if step.group}
    others = (s for s in folder.journal.planned if s["id"] in awaited or s["group"] in groups)
    sources = (check.source for step in steps for check in step.proofs if check.source)
    return [*(step.host for step in steps), *sources, *(each["host"] for each in others)]


def _contained(folder: RunFolder) -> dict[str, str]:
    """By the change's id, the area of each failure that does not stop the run."""
    failed = history.changes_in(folder.journal.of_kind(EventKind.REFUSED, EventKind.UNDONE))
    areas = {
        s["id"]: s["area"]
        for s in folder.journal.planned
        if s["runs_on"] == "controller"
        or (s["undo"] == "compensated" and not s["locks"] and not s["group"])
    }
    return {c.id: areas[name] for c in failed.values() for name in c.steps if name in areas}
