"""Restarts a component from a fixed manifest, or from one that is moved back into the folder."""

import os
import time
from functools import partial
from typing import Any, Dict

from ..agent.system import NodeError, read, started_at, sync_folder, write
from ..host import components, tls
from ..kube import api_attempt
from ..staticpod import kubelet, manifest_files, placeholders, processes
from ..staticpod.processes import Process
from ..staticpod.program import Program
from ..staticpod.restart import Restart
from ..staticpod.work import Work
from . import kubeadm

# It reads some flags only when it starts its controllers, after the old leader's Lease has run out.
_MANAGER, _MANAGER_SECONDS = "kube-controller-manager", 35


class ComponentRestart(Restart[Process]):
    def __init__(self, step: Dict[str, Any]) -> None:
        self.name = step["change"]["program"]
        super().__init__(work_of(step), partial(components.running, self.name), self._why_unhealthy)

    def check(self) -> None:
        """It may have come up, or the others may have gone down, since the plan was made."""
        others = self.order["needs_one_of"]
        is_up = (
            others is not None
            and not self._is_done()
            and any(map(self.was_healthy, self.processes()))
        )
        if is_up and all(map(api_attempt.readiness, others)):
            raise NodeError("this is now the only API server that works, so it was left alone")

    def was_healthy(self, process: Process) -> bool:
        return not self.why_unhealthy_after_undo(process)

    def why_unhealthy_after_undo(self, process: Process) -> str:
        return components.why_unhealthy(self.name, process)

    def perform(self) -> Dict[str, str]:
        if not self.has_begun and self._is_done():
            self.work.once("text", lambda: self.work.digests[self.work.manifest])
            return {self.name + " works": "it had started meanwhile, so it was not restarted"}
        verified = super().perform()
        # The others have crashed for as long as the API server was down.
        if self.name == components.API_SERVER and components.is_any_backing_off():
            kubelet.restart()
        return dict(verified, **{self.name + " works": "it passes its own health check"})

    def undo(self) -> str:
        """Where no file has changed, there is nothing to put back."""
        return "" if self.order["action"] == "start" else super().undo()

    def _is_done(self) -> bool:
        """A restart with no edit is needless if an earlier step has let the pod start."""
        is_up = any(p.runs(self.order["runs"]) and self.was_healthy(p) for p in self.processes())
        return bool(self.order["action"] == "start" and is_up)

    def _why_unhealthy(self, process: Process) -> str:
        problem = components.why_unhealthy(self.name, process)
        for url in () if problem else self.order["https_probes"]:
            try:
                status = tls.status(url)
            except NodeError as error:
                return "the kubelet's probe of {} would fail: {}".format(url, error)
            if status >= 400:
                return "the kubelet's probe of {} would get status {}".format(url, status)
        if self.name == _MANAGER and time.time() - started_at(process.pid) < _MANAGER_SECONDS:
            return problem or "it has not stayed up for {} s".format(_MANAGER_SECONDS)
        return problem


class Return(ComponentRestart):
    """There was no pod before, so the undo ends the pod."""

    def undo(self) -> str:
        if self.has_begun:
            self.work.once("undoing")
            pod = self.pod()
            self.work.restore()
            pod.stop()
            processes.end(self.processes())
        return ""


class _Moved(Work):
    """The manifest is missing. Its stray file takes its place, or else what kubeadm writes."""

    def back_up(self) -> None:
        self.require_unchanged()
        if os.path.lexists(self.manifest):
            raise NodeError("{} is back".format(self.manifest))
        for path in self.order["strays"]:
            self.keep(path)
        source = [read(path) for path in self.order["strays"]]
        text = source[0] if source else kubeadm.manifest(self.program.name)
        if placeholders.redact(text, self.program) != self.order["text"]:
            raise NodeError("kubeadm's configuration has changed since it was read")
        write(self._new, manifest_files.encoded(text), new_mode=0o600)

    @property
    def _new(self) -> str:
        return os.path.join(self.folder, "new.yaml")

    @property
    def original(self) -> str:
        return read(self._new)

    def restore(self, text: Any = None) -> None:
        self.restore_strays()
        if os.path.lexists(self.manifest):
            os.remove(self.manifest)
            sync_folder(os.path.dirname(self.manifest))

    def install(self, text: str) -> None:
        self.once("text", lambda: manifest_files.digest(self.original))
        write(self.manifest, manifest_files.encoded(self.original), new_mode=0o600)
        sync_folder(os.path.dirname(self.manifest))
        self.remove_strays()


def work_of(step: Dict[str, Any]) -> Work:
    order = step["change"]
    return (_Moved if order["action"] == "return" else Work)(step, Program(order["program"]))
