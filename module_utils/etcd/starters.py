"""Stops and starts a program through the kubelet, or through systemd.

A program that is held stays stopped, also through a reboot.
"""

import os
import signal
from contextlib import suppress
from typing import Any, Callable, Dict, Generic, List

from ..agent.system import NodeError, sync_folder, wait_for, write
from ..host import logs, services
from ..staticpod import kubelet, manifest_files, placeholders, processes
from ..staticpod.pod import Pod, last_error
from ..staticpod.processes import P
from ..staticpod.program import Program

Message = Dict[str, Any]

_REACTION_SECONDS = 15
_RESTARTS_OF_A_CRASH_LOOP = 2
_DROP_IN = "/etc/systemd/system/{}.service.d/kuberemedy-stopped.conf"
_CONDITION = (
    "# `kuberemedy fix` removes this file when the service may start again.\n"
    "[Unit]\nConditionPathExists=!{}\n"
)


class Kubelet(Generic[P]):
    """`order` has `starter`, which names the manifest or the unit, and `pod` and `wait`."""

    def __init__(self, order: Message, program: Program, running: Callable[[], List[P]]) -> None:
        self.program, self._order, self._running = program, order, running
        self.name: str = order["starter"].get("unit") or order["starter"]["manifest"]

    def require_able(self) -> None:
        if kubelet.pid() is None:
            raise NodeError("the kubelet is not running")

    def processes(self) -> List[P]:
        return processes.of_pod(self._order["pod"], self._running())

    def watch(self) -> Pod[P]:
        return Pod(self._order, self.program, self.processes)

    @property
    def is_held(self) -> bool:
        return manifest_files.is_parked(self.name)

    def hold(self) -> None:
        manifest_files.park(self.name)

    def release(self, is_started: bool = True) -> None:
        """A pod whose manifest is back always starts."""
        manifest_files.unpark(self.name)

    def stop(self, has_state: bool = True) -> None:
        pod = self.watch()
        self.hold()
        # Without etcd, an API server would take a minute to end by itself.
        for process in () if has_state else self.processes():
            process.send(signal.SIGKILL)
        pod.stop()

    def start(self) -> None:
        if self.is_held:
            self.release()
        if not wait_for(self.processes, _REACTION_SECONDS):
            self.watch().restart_kubelet()


class Systemd(Kubelet[P]):
    def require_able(self) -> None:
        if not services.state(self.name):
            raise NodeError("systemd does not answer")

    def processes(self) -> List[P]:
        return [process for process in self._running() if process.unit == self.name]

    def watch(self) -> Pod[P]:
        return _Service(self._order, self.program, self.processes)

    @property
    def is_held(self) -> bool:
        return os.path.exists(_DROP_IN.format(self.name))

    def hold(self) -> None:
        path = _DROP_IN.format(self.name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        write(path, _CONDITION.format(path).encode())
        sync_folder(os.path.dirname(path))
        services.control("daemon-reload")
        services.control("stop", self.name)

    def release(self, is_started: bool = True) -> None:
        path = _DROP_IN.format(self.name)
        with suppress(OSError):
            os.remove(path)
            os.rmdir(os.path.dirname(path))
        services.control("daemon-reload")
        # etcd tells systemd that it is ready only when it has a quorum.
        services.control("restart" if is_started else "stop", self.name, "--no-block")

    def start(self) -> None:
        if self.is_held or not services.is_started(self.name):
            self.release()


class _Service(Pod[P]):
    """systemd does what it is told, so there is nothing to make sure of."""

    starter = "systemd"

    def stop(self) -> None:
        processes.end(self.processes())

    def replace(self, is_wanted: Callable[[P], bool]) -> None:
        pass

    def _require_no_crash_loop(self) -> None:
        unit = self._order["starter"]["unit"]
        state = services.state(unit)
        if state.get("has_failed") or state.get("restarts", 0) >= _RESTARTS_OF_A_CRASH_LOOP:
            line = placeholders.redact(last_error(logs.of_unit(unit)), self._program)
            raise NodeError("{} keeps exiting: {}".format(self._program.name, line))


def starter_of(order: Message, program: Program, running: Callable[[], List[P]]) -> Kubelet[P]:
    """Without `starter`, the file that the order edits is the pod's manifest."""
    order = dict(order, starter=order.get("starter") or {"manifest": order["manifest"]})
    return (Systemd if "unit" in order["starter"] else Kubelet)(order, program, running)
