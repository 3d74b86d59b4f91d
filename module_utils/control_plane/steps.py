"""The steps of kind `control_plane`, as the node's guard calls them."""

from ..staticpod.steps import Step, StepKind
from .restart import ComponentRestart, Return


def _restart_of(step: Step) -> ComponentRestart:
    had_no_pod = step["change"]["action"] in ("return", "correct")
    return Return(step) if had_no_pod else ComponentRestart(step)


_KIND = StepKind(_restart_of)
prepare, perform, verify = _KIND.prepare, _KIND.perform, _KIND.verify
obstacles, undo, witnesses = _KIND.obstacles, _KIND.undo, _KIND.witnesses
