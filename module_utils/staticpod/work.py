"""The work folder of one change to a static pod: its progress, and the old manifests."""

import os
import shutil
from typing import Any, Dict, Optional

from ..agent.progress import Progress
from ..agent.system import NodeError, read, sync_folder, write
from . import manifest_files, placeholders
from .program import Program

Message = Dict[str, Any]


class Work(Progress):
    def __init__(self, step: Message, program: Program) -> None:
        super().__init__(step, program.name)
        self.program = program
        self.manifest: str = self.order["manifest"]

    def require_unchanged(self) -> None:
        if self.is_parked and not self.order.get("is_held"):
            raise NodeError("an unfinished repair of etcd has stopped " + self.program.name)
        for path, digest in self.digests.items():
            if manifest_files.digest(read(manifest_files.present(path))) != digest:
                raise NodeError("{} has changed since it was read".format(path))

    def back_up(self) -> None:
        self.require_unchanged()
        for path in self.digests:
            self.keep(path)

    def keep(self, path: str) -> None:
        present = manifest_files.present(path)
        write(self.backup_of(path), manifest_files.encoded(read(present)), new_mode=0o600)
        shutil.copystat(present, self.backup_of(path))

    def remove_strays(self) -> None:
        for path in filter(os.path.lexists, self.order["strays"]):
            if read(path) != read(self.backup_of(path)):
                raise NodeError("{} has changed since it was read".format(path))
            os.remove(path)

    def park(self) -> None:
        """Stops the pod."""
        self.remove_strays()
        manifest_files.park(self.manifest)

    @property
    def is_parked(self) -> bool:
        return manifest_files.is_parked(self.manifest)

    def unpark(self) -> None:
        manifest_files.unpark(self.manifest)

    def install(self, text: str) -> None:
        """Strays go first: when one goes, the kubelet drops the pod until a manifest is written."""
        whole = self._with_secrets(text)
        self.once("text", lambda: manifest_files.digest(whole))
        self.remove_strays()
        self._put(whole)
        self.unpark()

    def restore(self, text: Optional[str] = None) -> None:
        """Puts the old files back. With `text`, writes only that, as the manifest."""
        self.put_back(text)
        self.unpark()
        if not text:
            self.restore_strays()

    def put_back(self, text: Optional[str] = None) -> None:
        """A pod that is parked stays so."""
        self._put(self._with_secrets(text) if text else self.original)

    def restore_strays(self) -> None:
        for path in self.order["strays"]:
            if not os.path.lexists(path):
                write(path, manifest_files.encoded(read(self.backup_of(path))))
                shutil.copystat(self.backup_of(path), path)

    @property
    def original(self) -> str:
        return read(self.backup_of(self.manifest))

    @property
    def locations(self) -> str:
        """Where the operator finds what was kept."""
        places = ["The old manifest, and any snapshot, are in " + self.folder]
        if manifest_files.is_parked(self.manifest):
            parked = manifest_files.parked(self.manifest)
            places.append("the pod was stopped by renaming its manifest to " + parked)
        if self.progress.get("set aside"):
            places.append("its old data is in " + self.progress["set aside"])
        return "; ".join(places)

    @property
    def is_edited_by_another(self) -> bool:
        stages = {"stopped", "text", "undoing"}.intersection(self.progress)
        if stages == {"stopped"} and not self.is_parked:
            return True
        fallback = self._with_secrets(self.order.get("fallback") or self.original)
        ours = (
            self.digests[self.manifest],
            self.progress.get("text"),
            manifest_files.digest(fallback),
        )
        return manifest_files.digest(read(manifest_files.present(self.manifest))) not in ours

    def _with_secrets(self, text: str) -> str:
        return placeholders.restore(text, self.original, self.program)

    def _put(self, text: str) -> None:
        if self.is_edited_by_another:
            raise NodeError("someone has changed or removed {}".format(self.manifest))
        write(manifest_files.present(self.manifest), manifest_files.encoded(text))
        sync_folder(os.path.dirname(self.manifest))

    def backup_of(self, path: str) -> str:
        return os.path.join(self.folder, "before-" + os.path.basename(path))
