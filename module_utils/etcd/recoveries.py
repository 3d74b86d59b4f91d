"""A node's record of a recovery: a restore, or a new start after a lost quorum.

One node, the source, founds the new cluster. The records are kept for good, so that a member of
the old cluster is known if it returns.
"""

import glob
import json
import os
from contextlib import suppress
from typing import Any, Dict, List

from ..agent import node_journal, private
from ..agent.system import NodeError, read, sync_folder, write
from ..staticpod import processes
from ..staticpod.processes import Process
from ..staticpod.program import Program
from .starters import Kubelet, starter_of

Message = Dict[str, Any]

FORMAT, VERSION = "kuberemedy.etcd-recovery", 1
_PUBLIC = ("id", "about", "source", "stage", "replaces", "cluster", "revision", "snapshot")


def _folder() -> str:
    return os.path.join(node_journal.FOLDER, "etcd-recoveries")


class Recovery:
    """The source's `stage` is `begun`, `switched` or `done`. Another node's skips the second."""

    def __init__(self, name: str) -> None:
        self._path = os.path.join(_folder(), os.path.basename(node_journal.path(name)))
        try:
            self.record: Message = json.loads(read(self._path) or "{}")
        except ValueError:
            raise NodeError("{} is damaged".format(self._path)) from None
        if self.record.get("version", VERSION) > VERSION:
            raise NodeError("{} was written by a newer kuberemedy".format(self._path))

    @classmethod
    def every(cls) -> List["Recovery"]:
        private.require(_folder())
        paths = sorted(glob.glob(_folder() + "/*.json"))
        return [cls(os.path.basename(path)[: -len(".json")]) for path in paths]

    def update(self, **news: Any) -> None:
        private.make_folder(_folder())
        self.record = dict(self.record, format=FORMAT, version=VERSION, **news)
        write(self._path, json.dumps(self.record, indent=1).encode(), new_mode=0o600)
        sync_folder(_folder())

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            os.remove(self._path)
            sync_folder(_folder())

    @property
    def starters(self) -> List[Kubelet[Process]]:
        """Of the programs that the recovery stops on this node, in that order."""
        return [starter(each) for each in self.record.get("programs", ())]

    def describe(self) -> Message:
        held = [each for each in self.starters if each.is_held]
        return {
            **{key: self.record[key] for key in _PUBLIC if key in self.record},
            "is_source": "scratch" in self.record,
            "is_waiting": bool(self.record.get("programs")),
            "stopped": [each.program.name for each in held],
            "held": [each.name for each in held],
        }


def starter(order: Message) -> Kubelet[Process]:
    program = Program(order["program"])
    return starter_of(order, program, lambda: processes.running(program, Process))
