"""The list requests of kube-proxy and CoreDNS that their logs show to have failed lately."""

import re
import socket
import time
from contextlib import suppress
from datetime import datetime
from typing import Any, Dict, Iterator, List, Tuple

from ..agent.pods import inside
from ..agent.system import imported, process_ids, read
from ..staticpod import kubelet

_PROGRAMS = ("kube-proxy", "coredns")
# After the runtime's prefix: klog's header, klog's JSON, or CoreDNS's own.
_FAILURE = re.compile(
    r"(?m)^(?P<time>[\dT:-]{19})(?P<fraction>\.\d+)?(?P<zone>Z|[+-]\d\d:\d\d) std(?:out|err) F "
    r'(?:[EW]\d{4} |\{"ts"|\[\w+\] plugin/kubernetes: )'
    r'.*?(?P<error>failed to list (?P<kind>\S+): .*?)(?:" \w+="|","\w+":|"\}$|$)'
)
_DIALLED = re.compile(r"dial tcp \[?([\da-f.:]+)\]?:(\d+): ")
_RECENT_SECONDS, _CONNECT_SECONDS = 180, 2
# One failure may be logged twice.
_SAME_SECONDS = 0.5


def failing() -> List[Dict[str, Any]]:
    found = []
    for program, pid, pod, log in _running():
        failures = in_log(log, time.time())
        dialled = {each for error, _ in failures for each in _DIALLED.findall(error)}
        closed = {each for each in dialled if not _connects(pid, *each)}
        found += [
            {
                "program": program,
                "pod": pod,
                "error": "".join(imported("host.logs").safe([error])),
                "ages": ages,
                "cannot_connect": not closed.isdisjoint(_DIALLED.findall(error)),
            }
            for error, ages in failures
        ]
    return found


def in_log(log: str, now: float) -> List[Tuple[str, List[float]]]:
    """For each kind: its last error, and how many seconds ago each attempt failed."""
    errors: Dict[str, str] = {}
    ages: Dict[str, List[float]] = {}
    for line in _FAILURE.finditer(log):
        zone = line["zone"].replace("Z", "+0000").replace(":", "")
        written = datetime.strptime(line["time"] + zone, "%Y-%m-%dT%H:%M:%S%z").timestamp()
        age = round(now - written - float(line["fraction"] or 0), 1)
        if age < _RECENT_SECONDS:
            errors[line["kind"]] = line["error"].replace('\\"', '"')
            own = ages.setdefault(line["kind"], [])
            own += [age] if not own or own[-1] - age > _SAME_SECONDS else []
    return [(errors[kind], ages[kind]) for kind in errors]


def _running() -> Iterator[Tuple[str, str, str, str]]:
    """Each program that runs in a pod of kube-system, with its process, its pod and its log."""
    pods = kubelet.logged_pods()
    for pid in process_ids():
        program = read("/proc/{}/comm".format(pid)).strip()
        mounts = read("/proc/{}/mountinfo".format(pid)) if program in _PROGRAMS else ""
        # The kubelet mounts /etc/hosts and the termination log from the pod's own folder.
        for uid in set(re.findall(r"/([\da-f-]{32,36})/(?:etc-hosts|containers/)", mounts)):
            namespace, _, name = pods.get(uid, "").partition("_")
            files = kubelet.log_files(uid) if namespace == "kube-system" else []
            if files:
                yield program, pid, name, kubelet.log_tail(files[-1])


def _connects(pid: str, address: str, port: str) -> bool:
    server = address, int(port)
    with suppress(OSError), inside(pid, lambda: socket.create_connection(server, _CONNECT_SECONDS)):
        return True
    return False
