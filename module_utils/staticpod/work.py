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
        # The kubelet skips a name with a leading dot.
        self._parked = os.path.join(
            os.path.dirname(self.manifest), ".kuberemedy-" + os.path.basename(self.manifest)
        )

    def require_unchanged(self) -> None:
        for path, digest in self.digests.items():
            if manifest_files.digest(read(path)) != digest:
                raise NodeError("{} has changed since it was read".format(path))

    def back_up(self) -> None:
        self.require_unchanged()
        for path in self.digests:
            self.keep(path)

    def keep(self, path: str) -> None:
        write(self.backup_of(path), manifest_files.encoded(read(path)))
        shutil.copystat(path, self.backup_of(path))

    def remove_strays(self) -> None:
        for path in filter(os.path.lexists, self.order["strays"]):
            if read(path) != read(self.backup_of(path)):
                raise NodeError("{} has changed since it was read".format(path))
            os.remove(path)

    def park(self) -> None:
        """Stops the pod, by giving its manifest a name that the kubelet skips."""
        self.remove_strays()
        if os.path.lexists(self.manifest):
            os.rename(self.manifest, self._parked)
            sync_folder(os.path.dirname(self.manifest))

    def install(self, text: str) -> None:
        """Strays go first: when one goes, the kubelet drops the pod until a manifest is written."""
        whole = self._with_secrets(text)
        self.once("text", lambda: manifest_files.digest(whole))
        self.remove_strays()
        self._put(whole)

    def restore(self, text: Optional[str] = None) -> None:
        """Puts the old files back. With `text`, writes only that, as the manifest."""
        self._put(self._with_secrets(text) if text else self.original)
        if not text:
            self.restore_strays()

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
        if os.path.lexists(self._parked):
            places.append("the pod was stopped by renaming its manifest to " + self._parked)
        if self.progress.get("set aside"):
            places.append("its old data is in " + self.progress["set aside"])
        return "; ".join(places)

    @property
    def is_edited_by_another(self) -> bool:
        stages = {"stopped", "text", "undoing"}.intersection(self.progress)
        if stages == {"stopped"} and os.path.lexists(self.manifest):
            return True
        fallback = self._with_secrets(self.order.get("fallback") or self.original)
        ours = (
            self.digests[self.manifest],
            self.progress.get("text"),
            manifest_files.digest(fallback),
        )
        return manifest_files.digest(read(self._present())) not in ours

    def _with_secrets(self, text: str) -> str:
        return placeholders.restore(text, self.original, self.program)

    def _present(self) -> str:
        return self.manifest if os.path.lexists(self.manifest) else self._parked

    def _put(self, text: str) -> None:
        if self.is_edited_by_another:
            raise NodeError("someone has changed or removed {}".format(self.manifest))
        write(self._present(), manifest_files.encoded(text))
        if self._present() == self._parked:
            os.rename(self._parked, self.manifest)
        sync_folder(os.path.dirname(self.manifest))

    def backup_of(self, path: str) -> str:
        return os.path.join(self.folder, "before-" + os.path.basename(path))
