"""The steps of kind `etcd_recovery`: they change etcd's store or members, not its settings."""

from ..host.repair import Repair, Step, StepKind
from . import founding, removal, stopping, store

_ACTIONS = {
    "reclaim": store.Reclaim,
    "remove": removal.Removal,
    "prepare": founding.Preparation,
    "stop": stopping.Stop,
    "switch": founding.Switch,
    "cancel": stopping.Cancel,
    "resume": stopping.Resume,
    "refresh": stopping.Refresh,
    "finish": founding.Finish,
}


def _repair_of(step: Step) -> Repair:
    return _ACTIONS[step["change"]["action"]](step)


_KIND = StepKind(_repair_of)
prepare, perform, verify = _KIND.prepare, _KIND.perform, _KIND.verify
obstacles, undo, witnesses = _KIND.obstacles, _KIND.undo, _KIND.witnesses
