"""The work folder of a change to a member, whichever file holds the member's settings."""

from typing import Any, Dict, Optional

from ..staticpod.work import Work
from . import processes
from .program import ETCD
from .starters import starter_of


class _OnSettings(Work):
    """Its "manifest" is a unit, an environment file or --config-file. No kubelet watches that."""

    def __init__(self, step: Dict[str, Any]) -> None:
        super().__init__(step, ETCD)
        self._starter = starter_of(self.order, ETCD, processes.running)

    def park(self) -> None:
        self._starter.hold()

    @property
    def is_parked(self) -> bool:
        return self._starter.is_held

    def unpark(self) -> None:
        self._starter.release()

    def restore(self, text: Optional[str] = None) -> None:
        if self.order["starter"].get("is_stopped"):
            self.put_back(text)
            self._starter.release(is_started=False)
        else:
            super().restore(text)


def work_of(step: Dict[str, Any]) -> Work:
    return _OnSettings(step) if "starter" in step["change"] else Work(step, ETCD)
