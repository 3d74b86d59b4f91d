"""The files that one change writes. Each old file is kept, so that it can be put back."""

import os
import shutil
from contextlib import suppress
from typing import Any, Dict, List, Optional

from ..agent import private
from ..agent.progress import Progress
from ..agent.system import NodeError, read, sync_folder, write
from ..staticpod.manifest_files import digest, encoded

# Not beside the journal, since old certificates come with their private keys.
BACKUPS = "/etc/kubernetes/kuberemedy"
_ANY = "any"


class FileWork(Progress):
    def __init__(self, step: Dict[str, Any]) -> None:
        super().__init__(step, "files")
        self.backups = os.path.join(BACKUPS, self.name)

    def require_unchanged(self) -> None:
        for path, wanted in self.digests.items():
            if digest(read(path)) != wanted:
                raise NodeError("{} has changed since it was read".format(path))

    def original(self, path: str) -> str:
        """The text that the file had before this change."""
        path = os.path.realpath(path)
        return read(self._backup(path) if path in self._files else path)

    def put(self, path: str, text: str) -> None:
        """Writes through a link. A new file is for root alone."""
        path = os.path.realpath(path)
        self._keep(path, digest(text))
        write(path, encoded(text), new_mode=0o600)
        sync_folder(os.path.dirname(path))

    def give_back(self, path: str) -> None:
        """Removes a file that its program will make again. Whatever that writes counts as ours."""
        self._keep(path, _ANY)
        with suppress(FileNotFoundError):
            os.remove(path)

    def link(self, path: str, target: str) -> None:
        """Only where there is no file yet."""
        self._keep(path, "link to " + target)
        if not os.path.lexists(path):
            os.symlink(target, path)

    def restore(self) -> None:
        for path, (before, *_) in self._files.items():
            if before is None:
                with suppress(FileNotFoundError):
                    os.remove(path)
            elif _state(path) != before:
                write(path, encoded(read(self._backup(path))), new_mode=0o600)
                shutil.copymode(self._backup(path), path)
            sync_folder(os.path.dirname(path))

    @property
    def in_place(self) -> Dict[str, bool]:
        """By path, whether each file is as this change left it."""
        return {
            path: _state(path) != states[0] if _ANY in states else _state(path) == states[-1]
            for path, states in self._files.items()
        }

    @property
    def edited_by_others(self) -> List[str]:
        return [p for p, states in self._files.items() if not {_state(p), _ANY} & set(states)]

    @property
    def _files(self) -> Dict[str, List[Optional[str]]]:
        """By path, each state that the file has had, from the one before this change."""
        return dict(self.progress.get("files", {}))

    def _keep(self, path: str, wanted: str) -> None:
        states = self._files.get(path) or [_state(path)]
        if path not in self._files and os.path.isfile(path):
            for folder in (BACKUPS, self.backups):
                private.make_folder(folder)
            write(self._backup(path), encoded(read(path)), new_mode=0o600)
            shutil.copystat(path, self._backup(path))
            sync_folder(self.backups)
        self.record("files", dict(self._files, **{path: [*states, wanted]}))

    def _backup(self, path: str) -> str:
        return os.path.join(self.backups, path.strip("/").replace("/", "_"))


def _state(path: str) -> Optional[str]:
    if os.path.islink(path):
        return "link to " + os.readlink(path)
    return digest(read(path)) if os.path.exists(path) else None
