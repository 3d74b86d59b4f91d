"""Performs, verifies and undoes a step that writes files, and restarts what reads them.

One call does the whole step and its verification, so the step finishes without the controller.
"""

import signal
from typing import Any, Callable, Dict, List, Optional

from ..agent.change_facts import Look
from ..agent.system import NodeError, PausedError, TakenOverError
from .file_work import FileWork

Step = Dict[str, Any]


class Repair:
    """An area makes a subclass. After an interruption, `perform` and `undo` are called again."""

    # What the operator should know of the state that an undo leaves.
    remark = ""

    def __init__(self, step: Step) -> None:
        self.work, self.order = FileWork(step), step["change"]
        self.received: Dict[str, str] = step.get("received", {})

    def check(self) -> None:
        """Raises NodeError if the change must not begin."""
        self.work.require_unchanged()

    def perform(self) -> Dict[str, str]:
        """Returns what was verified."""
        raise NotImplementedError

    @property
    def is_past_undo(self) -> bool:
        """Then the order's `final` says why, and the next run goes on with the change."""
        return "proofs" in self.work.progress and "final" in self.order

    def undo(self) -> None:
        self.work.restore()


class StepKind:
    """What the node's guard calls."""

    def __init__(self, repair_of: Callable[[Step], Repair]) -> None:
        self._repair_of = repair_of

    def prepare(self, steps: List[Step], part: str) -> Optional[Step]:
        """The work folder holds what undoes a step, so the step is its own inverse."""
        if part != "edits":
            return None
        (step,) = steps
        self._repair_of(step).check()
        return {key: step[key] for key in ("made_as", "change", "precondition")}

    def perform(self, steps: List[Step], part: str) -> None:
        if part != "edits":
            return
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        repair = self._repair_of(steps[0])
        if "undoing" in repair.work.progress:
            raise NodeError("an undo of this change was interrupted")
        if "proofs" not in repair.work.progress:
            _require_ours(repair.work)
        repair.work.once("begun", repair.check)
        repair.work.once("proofs", repair.perform)

    def verify(self, steps: List[Step], results: Dict[str, Any], was_seen: Any) -> Dict[str, str]:
        progress = FileWork(steps[0]).progress
        if "proofs" not in progress:
            raise NodeError("the change was not finished")
        return dict(progress["proofs"])

    def obstacles(self, inverse: Optional[Step]) -> List[str]:
        if not inverse:
            return []
        work = FileWork(inverse)
        if "proofs" in work.progress and work.order.get("final"):
            return [work.order["final"]]
        return ["someone has changed {} since".format(path) for path in work.edited_by_others]

    def undo(self, inverse: Optional[Step]) -> str:
        repair = self._repair_of(inverse) if inverse else None
        if repair and "begun" in repair.work.progress:
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            _require_ours(repair.work)
            if repair.is_past_undo:
                raise PausedError(repair.order["final"])
            repair.work.once("undoing")
            repair.undo()
        return repair.remark if repair else ""

    def witnesses(self, step: Step) -> List[Any]:
        return []


def look_at(inverse: Step, look: Look) -> None:
    work = FileWork(inverse)
    edited = work.edited_by_others
    look.is_edited = bool(edited)
    for path, is_in_place in work.in_place.items():
        if is_in_place:
            look.kept.append(path)
        else:
            text = "someone has changed {}" if path in edited else "{} is as it was before the fix"
            look.missing[path] = text.format(path)


def _require_ours(work: FileWork) -> None:
    for path in work.edited_by_others:
        text = "someone has changed {}. The old files are in {}"
        raise TakenOverError(text.format(path, work.backups))
