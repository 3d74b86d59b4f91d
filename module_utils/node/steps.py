"""The steps of kind `node`: edit the kubelet's or the runtime's files, and start the services."""

import os
import signal
from contextlib import suppress
from typing import Dict, Tuple

from ..agent.system import NodeError, own_process, read, run, wait_for
from ..host import logs, runtime, services
from ..host.kubelet_watch import Watch
from ..host.repair import Repair, StepKind
from . import containerd, places
from .kubelet_setup import Setup

_RUNTIME_SECONDS = 30


class NodeRepair(Repair):
    def perform(self) -> Dict[str, str]:
        order, work = self.order, self.work
        work.once("started", lambda: list(filter(services.is_started, order["restart"])))
        watch = Watch()
        for path in {edit["file"] for edit in order["edits"]}:
            own = [edit for edit in order["edits"] if edit["file"] == path]
            work.put(path, places.edited(work.original(path), own))
        services.control("daemon-reload")
        for verb in ("unmask", "enable"):
            for unit in order[verb]:
                services.control(verb, unit)
        for device in filter(_is_swapped_to, order["swap"]):
            run(["swapoff", device], seconds=600)
        verified = dict(self._verify_enabled(unit) for unit in order["enable"])
        if not order["restart"]:
            return verified
        if "kubelet" in order["restart"]:
            for refusal in Setup().dry_run()["refusals"]:
                raise NodeError("the kubelet would still exit: {}".format(refusal["message"]))
        for unit in order["restart"]:
            work.once("restarted " + unit)
            if unit == "kubelet":
                _restart(unit)
            else:
                verified["{} answers".format(unit)] = self._restart_runtime(unit)
        return dict(verified, **watch.verify(order["kubeconfig"], order["api_seconds"]))

    def undo(self) -> None:
        order, progress = self.order, self.work.progress
        self.work.restore()
        services.control("daemon-reload")
        for device in order["swap"]:
            if not _is_swapped_to(device):
                run(["swapon", device])
        for unit in (each for each in order["restart"] if "restarted " + each in progress):
            # With its old files, it may well fail as it did before.
            with suppress(NodeError):
                services.control("restart" if unit in progress["started"] else "stop", unit)
        for verb, inverse in (("enable", "disable"), ("unmask", "mask")):
            for unit in order[verb]:
                services.control(inverse, unit)

    def _verify_enabled(self, unit: str) -> Tuple[str, str]:
        if services.state(unit).get("is_disabled"):
            raise NodeError("{} is still disabled".format(unit))
        return "{} starts at boot".format(unit), "systemd has it enabled"

    def _restart_runtime(self, unit: str) -> str:
        socket, mark = self.order["socket"], logs.of_unit(unit)

        def answers() -> bool:
            with suppress(NodeError):
                is_open = not runtime.why_no_answer(socket)
                return is_open and (not self.order["asks_ctr"] or containerd.serves_cri(socket))
            return False

        with suppress(NodeError):
            _restart(unit)
        if not wait_for(answers, _RUNTIME_SECONDS):
            last = "".join(logs.last_lines(logs.after(mark, logs.of_unit(unit)))[:1])
            raise NodeError("{} does not serve CRI at {}: {}".format(unit, socket, last))
        return "at {}".format(socket)


def _restart(unit: str) -> None:
    """A process that a signal has stopped would not hear that it is to end."""
    pid = own_process(unit)
    if pid:
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGCONT)
    services.control("restart", unit)


def _is_swapped_to(device: str) -> bool:
    return any(row.split()[0] == device for row in read("/proc/swaps").splitlines())


_KIND = StepKind(NodeRepair)
prepare, perform, verify = _KIND.prepare, _KIND.perform, _KIND.verify
obstacles, undo, witnesses = _KIND.obstacles, _KIND.undo, _KIND.witnesses
