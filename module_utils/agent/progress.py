"""How far one change has come, kept in a folder beside the node's journal."""

import json
import os
from typing import Any, Callable, Dict

from . import node_journal
from .system import read, sync_folder, write


class Progress:
    """Each stage is safe to repeat, since a crash may come before it is recorded."""

    def __init__(self, step: Dict[str, Any], suffix: str) -> None:
        self.name = step["made_as"]
        self.order = step["change"]
        self.digests = step["precondition"]["files"]
        self.folder = node_journal.path(self.name, "." + suffix)
        self._file = os.path.join(self.folder, "progress.json")
        self.progress: Dict[str, Any] = json.loads(read(self._file) or "{}")

    def once(self, stage: str, action: Callable[[], Any] = lambda: None) -> Any:
        if stage not in self.progress:
            os.makedirs(self.folder, 0o700, exist_ok=True)
            # First, since the action may record stages of its own.
            self.record(stage, action())
        return self.progress[stage]

    def record(self, stage: str, result: Any) -> None:
        progress = dict(self.progress, **{stage: result})
        write(self._file, json.dumps(progress, indent=1).encode())
        sync_folder(self.folder)
        self.progress = progress

    def forget(self, *stages: str) -> None:
        """Makes stages run again, because an interruption has made their results stale."""
        self.progress = {name: v for name, v in self.progress.items() if name not in stages}
