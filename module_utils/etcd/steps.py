"""The steps of kind `etcd`, as the node's guard calls them."""

from ..staticpod.steps import Step, StepKind
from .join import Join
from .move import Move
from .restart import MemberRestart


def _restart_of(step: Step) -> MemberRestart:
    kinds = {"restart": MemberRestart, "join": Join, "move": Move}
    return kinds[step["change"]["action"]](step)


_KIND = StepKind(_restart_of)
prepare, perform, verify = _KIND.prepare, _KIND.perform, _KIND.verify
obstacles, undo, witnesses = _KIND.obstacles, _KIND.undo, _KIND.witnesses
