"""The processes of a static pod's program, on the node's own network."""

import os
import re
import signal
from contextlib import suppress
from typing import Any, Iterable, List, Mapping, Type, TypeVar

from ..agent.system import NodeError, network_namespace, process_ids, process_status, read, wait_for
from . import kubelet, placeholders
from .program import Program

# A pod's usual grace period.
_GRACE_SECONDS = 30


class Process:
    def __init__(self, pid: str, program: Program) -> None:
        self.pid = pid
        self.arguments = read("/proc/{}/cmdline".format(pid)).split("\0")[1:-1]
        pairs = (each.partition("=") for each in read("/proc/{}/environ".format(pid)).split("\0"))
        prefix = program.variable_prefix + "_"
        self.env = {name: value for name, _, value in pairs if name.startswith(prefix)}
        self.pod_uid = kubelet.pod_uid_of(pid)
        self._start_time = process_status(pid)[19:20]

    @property
    def is_alive(self) -> bool:
        now = process_status(self.pid)
        return bool(now) and now[0] != "Z" and now[19:20] == self._start_time

    @property
    def unit(self) -> str:
        """The service that runs it, if it is in no pod."""
        units = re.findall(r"(?m)/([^/\n]+)\.service$", read("/proc/{}/cgroup".format(self.pid)))
        return "" if self.pod_uid else "".join(units[-1:])

    @property
    def identity(self) -> str:
        """Unlike a process id, this is never used again."""
        return "-".join([self.pid, *self._start_time])

    def path(self, inside: str) -> str:
        """Where the node finds a file of the process's container."""
        return "/proc/{}/{}/{}".format(self.pid, "root" if inside[:1] == "/" else "cwd", inside)

    def runs(self, wanted: Mapping[str, Any]) -> bool:
        """Whether it has the wanted arguments and variables."""
        arguments = placeholders.redact_arguments(self.arguments)
        return placeholders.matches(arguments, placeholders.redact_variables(self.env), wanted)

    def send(self, number: int) -> None:
        if self.is_alive:
            with suppress(ProcessLookupError):
                os.kill(int(self.pid), number)


P = TypeVar("P", bound=Process)


def running(program: Program, kind: Type[P]) -> List[P]:
    # The kernel keeps 15 characters of a name. Some images add the version to it.
    name = re.compile(re.escape(program.name[:15]) + r"(-\d[\d.]*)?$")
    ours = (None, network_namespace("self"))
    found = [
        kind(pid, program)
        for pid in process_ids()
        if name.match(read("/proc/{}/comm".format(pid)).strip()) and network_namespace(pid) in ours
    ]
    return [process for process in found if process.is_alive]


def of_pod(pod: Mapping[str, Any], processes: Iterable[P]) -> List[P]:
    """Includes those of a static pod that the kubelet has lost track of."""
    uids, known = [*pod["uids"], *kubelet.uids_of(pod)], kubelet.logged_pods()
    return [
        process
        for process in processes
        if process.pod_uid in uids
        or (kubelet.is_hash(process.pod_uid) and process.pod_uid not in known)
    ]


def end(processes: List[P]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        for process in processes:
            process.send(number)
        if wait_for(lambda: not any(p.is_alive for p in processes), _GRACE_SECONDS):
            return
    raise NodeError("process {} does not stop".format(", ".join(p.pid for p in processes)))
