"""The steps of kind `control_plane`, as the node's guard calls them."""

from ..staticpod.steps import Step, StepKind
from .restart import ComponentRestart, Return


def _restart_of(step: Step) -> ComponentRestart:
    return Return(step) if step["change"]["action"] == "return" else ComponentRestart(step)


_KIND = StepKind(_restart_of)
prepare, perform, verify = _KIND.prepare, _KIND.perform, _KIND.verify
obstacles, undo, witnesses = _KIND.obstacles, _KIND.undo, _KIND.witnesses
