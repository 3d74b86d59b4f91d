"""Restarts a static pod from a new manifest, watches it, and can put the old manifest back.

The order comes from kuberemedy.kube.staticpod.steps. An area passes in its health check, and
overrides the public methods if its program needs more, such as data that has to move.
"""

import time
from typing import Callable, Dict, Generic, List

from ..agent.system import NodeError, PausedError, started_at
from . import kubelet, processes
from .pod import Pod
from .processes import P
from .work import Work


class Restart(Generic[P]):
    def __init__(
        self, work: Work, running: Callable[[], List[P]], why_unhealthy: Callable[[P], str]
    ) -> None:
        """`running` lists the program's processes. `why_unhealthy` is empty for a healthy one."""
        self.work, self.order = work, work.order
        self.running, self.why_unhealthy = running, why_unhealthy

    def processes(self) -> List[P]:
        return processes.of_pod(self.order["pod"], self.running())

    def pod(self) -> Pod[P]:
        return Pod(self.order, self.work.program, self.processes)

    def require_a_starter(self) -> None:
        if kubelet.pid() is None:
            raise NodeError("the kubelet is not running")

    def check(self) -> None:
        """Raises NodeError if the change must not begin."""
        self.require_safe_to_stop()

    def require_safe_to_stop(self) -> None:
        """Raises NodeError if the cluster cannot do without this pod just now."""

    @property
    def has_begun(self) -> bool:
        return "text" in self.work.progress

    def perform(self) -> Dict[str, str]:
        """Returns what was verified."""
        pod = self.pod()
        if not self.has_begun:
            self.forget_readings()
        self.work.once("running", self._describe_processes)
        self.install(pod)
        pod.replace(self.is_new)
        process = pod.wait_until_healthy(self.is_new, self.why_unhealthy)
        how = ", after the kubelet was restarted" if pod.has_restarted_kubelet else ""
        return {pod.starter + " runs the new arguments": "as process {}{}".format(process.pid, how)}

    def forget_readings(self) -> None:
        """What an interrupted try saw is out of date."""
        self.work.forget("running")

    def install(self, pod: Pod[P]) -> None:
        if self.has_begun and not all(map(self.is_new, self.processes())):
            self.require_safe_to_stop()
        self.work.once("installed", lambda: self.work.install(self.order["text"]))

    def ran_before(self, process: P) -> bool:
        return process.identity in self.work.progress["running"]

    def is_new(self, process: P) -> bool:
        # If only a stray file went, the old process has the same arguments, but must still end.
        return not self.ran_before(process) and process.runs(self.order["runs"])

    def was_healthy(self, process: P) -> bool:
        """Asked before the change. If it was, an undo waits until it is healthy again."""
        return not self.why_unhealthy(process)

    def why_unhealthy_after_undo(self, process: P) -> str:
        return self.why_unhealthy(process)

    def clean_up(self, pod: Pod[P]) -> str:
        """Called just before the old manifest is put back. Returns a remark for the operator."""
        return ""

    def undo(self) -> str:
        work, order = self.work, self.order
        if "text" not in work.progress:
            return ""
        pod, before = self.pod(), work.progress["running"].values()
        started = [each.pod_uid for each in self.processes() if not self.ran_before(each)]
        new_pods = set(work.progress.get("undoing", started)) - {each["pod"] for each in before}

        restored_at = float("inf")

        def is_old(process: P) -> bool:
            if self.ran_before(process):
                return True
            if "starter" in order:
                # Its settings are in a file, so only the time of its start shows which it has.
                return started_at(process.pid) >= restored_at
            if order["ran"] == order["runs"]:
                return process.pod_uid not in new_pods
            return process.runs(order["ran"])

        if not all(map(is_old, self.processes())):
            try:
                self.require_safe_to_stop()
            except NodeError as error:
                raise PausedError(str(error)) from None
        work.once("undoing", lambda: started)
        remark = self.clean_up(pod)
        restored_at = time.time()
        work.restore()
        pod.replace(is_old)
        if any(each["was_healthy"] for each in before):
            pod.wait_until_healthy(is_old, self.why_unhealthy_after_undo)
        return remark

    def _describe_processes(self) -> Dict[str, object]:
        return {
            each.identity: {"pod": each.pod_uid, "was_healthy": self.was_healthy(each)}
            for each in self.processes()
        }
