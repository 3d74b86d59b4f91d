"""Makes sure that the kubelet really stops a static pod, or really starts a new one.

A kubelet that has not reached the API server since it started ignores changes to a static pod.
After a restart it reads the manifests again, but it leaves the old container running.
"""

import http.client
import re
import time
from contextlib import closing
from typing import Any, Callable, Dict, Generic, List
from urllib.parse import urlsplit

from ..agent.system import NodeError, wait_for
from ..host import logs
from . import kubelet, placeholders, processes
from .processes import P
from .program import Program

_REACTION_SECONDS = 15
# Some faults end a program only after it has heard from its peers.
_STEADY_SECONDS = 4
_STARTS_OF_A_CRASH_LOOP = 3
_FATAL_LINE = re.compile(
    r'"level":"(fatal|panic)"| C \| |(^|\]: )(panic:|(flag|invalid|error|Error:) )'
)


class Pod(Generic[P]):
    """Create it just before the manifest changes, so that it can tell old pods from new ones."""

    starter = "the kubelet"

    def __init__(
        self, order: Dict[str, Any], program: Program, processes: Callable[[], List[P]]
    ) -> None:
        self.processes = processes
        self.has_restarted_kubelet = False
        self._order, self._program = order, program
        self._old_starts = {uid: kubelet.starts(uid) for uid in kubelet.uids_of(order["pod"])}
        self._kept = [uid for uid in self._old_starts if kubelet.is_kept(uid)]

    def stop(self) -> None:
        """A pod in its back-off has no process, but returns. So the kubelet must drop it too."""
        if not wait_for(lambda: self._is_dropped() and not self.processes(), _REACTION_SECONDS):
            self.restart_kubelet()
            processes.end(self.processes())

    def replace(self, is_wanted: Callable[[P], bool]) -> None:
        def others() -> List[P]:
            return [process for process in self.processes() if not is_wanted(process)]

        def has_reacted() -> bool:
            is_started = any(map(is_wanted, self.processes()))
            return not others() and (is_started or self._is_dropped())

        if not wait_for(has_reacted, _REACTION_SECONDS):
            self.restart_kubelet()
            processes.end(others())

    def restart_kubelet(self) -> None:
        kubelet.restart()
        self.has_restarted_kubelet = True

    def wait_until_healthy(
        self, is_wanted: Callable[[P], bool], why_unhealthy: Callable[[P], str]
    ) -> P:
        """Returns a wanted process that has passed the health check for some seconds."""
        steady: List[P] = []
        healthy_since: Dict[str, float] = {}
        reasons = [self.starter + " did not start it"]

        def is_steady() -> bool:
            for process in filter(is_wanted, self.processes()):
                reason = why_unhealthy(process)
                reasons.append(reason or "it has only just started")
                now = time.monotonic()
                if reason:
                    healthy_since.clear()
                elif now - healthy_since.setdefault(process.identity, now) >= _STEADY_SECONDS:
                    steady.append(process)
            if not steady:
                self._require_no_crash_loop()
            return bool(steady)

        seconds = self._order["wait"]
        if not wait_for(is_steady, seconds):
            raise NodeError("after {} s, {}".format(seconds, reasons[-1]))
        return steady[0]

    def _is_dropped(self) -> bool:
        return not any(map(kubelet.is_kept, self._kept))

    def _require_no_crash_loop(self) -> None:
        program = self._program
        for uid in kubelet.uids_of(self._order["pod"]):
            if kubelet.starts(uid) - self._old_starts.get(uid, 0) >= _STARTS_OF_A_CRASH_LOOP:
                starts = [kubelet.log_lines(path) for path in kubelet.log_files(uid)]
                line = placeholders.redact(last_error(*starts), program)
                raise NodeError("{} keeps exiting: {}".format(program.name, line))


def why_probe_fails(url: str, must_pass: bool) -> str:
    """Tries an HTTP probe as the kubelet would. Without `must_pass`, its path need only exist."""
    parts = urlsplit(url)
    try:
        with closing(http.client.HTTPConnection(parts.netloc, timeout=5)) as connection:
            connection.request("GET", parts.path + "?" + parts.query)
            status = connection.getresponse().status
    except (OSError, http.client.HTTPException) as error:
        return "the kubelet's probe of {} would fail: {}".format(url, error)
    if status == 404 or (must_pass and status >= 400):
        return "the kubelet's probe of {} would get status {}".format(url, status)
    return ""


def last_error(*starts: List[str]) -> str:
    """From the logs of a program's starts, of which the newest may not have failed yet."""
    lines = [line for log in starts for line in log]
    fatal = list(filter(_FATAL_LINE.search, lines)) or list(
        filter(None, map(logs.why_it_exited, starts))
    )
    return re.sub(r',?"stacktrace":".*"', "", (fatal or lines or ["it logged nothing"])[-1])[:500]
