"""Performs, verifies and undoes a step that restarts a static pod.

One call does the whole step and its verification, so the step finishes without the controller.
The names of the stages ("backed up", "proofs" and others) are stored in the work folder.
"""

import signal
from typing import Any, Callable, Dict, List, Optional

from ..agent.system import NodeError, PausedError, TakenOverError
from .restart import Restart
from .work import Work

Step = Dict[str, Any]


class StepKind:
    """What the node's guard calls. `restart_of` gives the area's Restart for a step."""

    def __init__(self, restart_of: Callable[[Step], Restart[Any]]) -> None:
        self._restart_of = restart_of

    def prepare(self, steps: List[Step], part: str) -> Optional[Step]:
        """The work folder holds what undoes a step, so the step is its own inverse."""
        if part != "edits":
            return None
        (step,) = steps
        restart = self._restart_of(step)
        restart.work.require_unchanged()
        restart.require_a_starter()
        restart.check()
        return {key: step[key] for key in ("made_as", "change", "precondition")}

    def perform(self, steps: List[Step], part: str) -> None:
        if part != "edits":
            return
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        restart = self._restart_of(steps[0])
        work = restart.work
        if "undoing" in work.progress or "withdrawn" in work.progress:
            raise NodeError("an undo of this change was interrupted")
        if "backed up" in work.progress and "proofs" not in work.progress:
            # It was interrupted, and anything may have happened since.
            _require_ours(work)
            if not restart.has_begun:
                restart.check()
        work.once("backed up", work.back_up)
        work.once("proofs", restart.perform)

    def obstacles(self, inverse: Optional[Step]) -> List[str]:
        """Why a finished step cannot be rolled back."""
        if not inverse:
            return []
        restart = self._restart_of(inverse)
        work = restart.work
        if "proofs" not in work.progress or "undoing" in work.progress:
            return []
        if work.order["final"]:
            return [work.order["final"]]
        if work.is_edited_by_another:
            return ["someone has changed {} since".format(work.manifest)]
        restart.require_safe_to_stop()
        return []

    def undo(self, inverse: Optional[Step]) -> str:
        restart = self._restart_of(inverse) if inverse else None
        if restart is None or "backed up" not in restart.work.progress:
            return ""
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        _require_ours(restart.work)
        try:
            for obstacle in self.obstacles(inverse):
                raise PausedError(obstacle)
            return restart.undo()
        except PausedError as error:
            raise PausedError("{}. {}".format(error, restart.work.locations)) from None

    def witnesses(self, step: Step) -> List[Any]:
        return []

    def verify(self, steps: List[Step], results: Dict[str, Any], was_seen: Any) -> Dict[str, str]:
        progress = self._restart_of(steps[0]).work.progress
        if "proofs" not in progress:
            raise NodeError("the change was not finished")
        return dict(progress["proofs"])


def _require_ours(work: Work) -> None:
    if work.is_edited_by_another:
        raise TakenOverError("someone has changed {}. {}".format(work.manifest, work.locations))
