"""Makes, proves and reverses the steps of kind `etcd` on a node.

A step does its whole work, proof included, in one call, so it ends well without the controller.
"""

import signal
from typing import Any, Dict, List, Optional

from . import etcd_join, etcd_restart, kubelet
from .etcd_work import Work
from .system import NodeError, PausedError

Step = Dict[str, Any]

_ACTIONS: Dict[str, Any] = {"restart": etcd_restart, "join": etcd_join}


def prepare(steps: List[Step], part: str) -> Optional[Step]:
    """What undoes a step is in its work folder, so the step itself is its inverse."""
    if part != "edits":
        return None
    (step,) = steps
    work = Work(step)
    work.require_unchanged()
    if kubelet.pid() is None:
        raise NodeError("the kubelet is not running")
    _ACTIONS[work.order["action"]].check(work)
    return {key: step[key] for key in ("made_as", "change", "precondition")}


def perform(steps: List[Step], part: str) -> None:
    if part != "edits":
        return
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    work = Work(steps[0])
    if "undoing" in work.progress or "withdrawn" in work.progress:
        raise NodeError("its undo had been interrupted")
    work.once("backed up", work.back_up)
    work.once("proofs", lambda: _ACTIONS[work.order["action"]].perform(work))


def obstacles(inverse: Optional[Step]) -> List[str]:
    work = Work(inverse) if inverse else None
    if work is None or "proofs" not in work.progress or "undoing" in work.progress:
        return []
    if work.order["final"]:
        return [work.order["final"]]
    if work.is_edited_by_another:
        return ["someone has changed {} since".format(work.manifest)]
    etcd_restart.require_spare(work)
    return []


def undo(inverse: Optional[Step]) -> str:
    work = Work(inverse) if inverse else None
    if work is None or "backed up" not in work.progress:
        return ""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    for obstacle in obstacles(inverse):
        raise PausedError(obstacle)
    return str(_ACTIONS[work.order["action"]].undo(work))


def witnesses(step: Step) -> List[Any]:
    return []


def verify(steps: List[Step], results: Dict[str, Any], was_seen: Any) -> Dict[str, str]:
    work = Work(steps[0])
    if "proofs" not in work.progress:
        raise NodeError("it was not finished")
    return dict(work.progress["proofs"])
