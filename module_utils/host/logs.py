"""The ends of the logs of a node's services and static pods, and the line that matters in them."""

import os
import re
from contextlib import suppress
from typing import List

from ..agent.system import NodeError, run
from ..kube import redaction
from ..staticpod import kubelet

_SECONDS = 3
_LINES, _LAST_LINES, _LINE_LENGTH = 300, 4, 400
_SYSTEM_LOGS = ("/var/log/syslog", "/var/log/messages")
# The kubelet and the runtime quote containers' commands, variables and output.
_OF_A_WORKLOAD = re.compile(
    r"(?:&(?:Container|Pod)\w*\{|\b(?:cmd|\w*[cC]ommand|args|env|output)=|\bExec(?:Sync)? for ).*"
)
_ERROR = re.compile(r"(?i)(?:^|\s)[EF]\d{4} |\b(?:error|fatal|panic)\b")
# How these programs say why they exit. The reason follows, or begins with what failed.
_FATAL = re.compile(
    r'"(?:command failed|Failed to (?:run kubelet|start ContainerManager))"(?: err=|,"err":)'
    r'|(?="(?:Failed to start cAdvisor|Error starting controllers)"(?: err=|,"err":))'
    r"|(?:^|\s)F\d{4} [^\]]*\] |(?:^|\]: )(?:Error|panic|containerd): |level=fatal msg="
)
WRONG_NODE_NAME = r"can only access node lease with the same name|is not allowed to modify node"
_STARTED = re.compile(r'"Kubelet version"|starting containerd|"?Version: v1\.|"Starting" version=')


def of_unit(name: str, *others: str) -> List[str]:
    command = ["journalctl", "--quiet", "--lines={}".format(_LINES)]
    text = ""
    with suppress(NodeError):
        text = run(command + ["--unit=" + each for each in (name, *others)], seconds=_SECONDS)
    lines = (text or kubelet.log_tail("/var/log/{}.log".format(name))).splitlines()
    shared = (line for path in _SYSTEM_LOGS for line in kubelet.log_tail(path).splitlines())
    return lines or [line for line in shared if " {}[".format(name) in line]


def of_pod(name: str) -> List[str]:
    """The log of its last start."""
    uids = [u for u, pod in kubelet.logged_pods().items() if pod.startswith("kube-system_" + name)]
    files = [path for uid in uids for path in kubelet.log_files(uid)]
    with suppress(OSError, ValueError):
        return kubelet.log_lines(max(files, key=os.path.getmtime))
    return of_unit(name)


def after(mark: List[str], log: List[str]) -> List[str]:
    """What was written since `mark`, an earlier reading of the same log."""
    known = [index for index, line in enumerate(log) if [line] == mark[-1:]]
    return log[known[-1] + 1 :] if known else log


def since_start(log: List[str]) -> List[str]:
    starts = [index for index, line in enumerate(log) if _STARTED.search(line)]
    return log[starts[-1] :] if starts else log


def safe(lines: List[str]) -> List[str]:
    kept = redaction.of_text(_OF_A_WORKLOAD.sub("...", "\n".join(lines)))
    return [line.rstrip()[:_LINE_LENGTH] for line in kept.splitlines() if line.strip()]


def last_lines(log: List[str]) -> List[str]:
    """The last lines, and before them the last error if it came earlier."""
    recent = since_start(log)
    errors = list(filter(_FATAL.search, recent)) or list(filter(_ERROR.search, recent[-40:]))
    last = [line for line in log if line.strip()][-_LAST_LINES:]
    return safe([line for line in errors[-1:] if line not in last] + last)


def why_it_exited(log: List[str]) -> str:
    """In the program's own words, if its last start ended with an error."""
    recent = since_start(log)
    for index in reversed(range(len(recent))):
        found = _FATAL.search(recent[index])
        if found:
            reason = recent[index][found.end() :].strip()
            # klog writes a long reason on the lines that follow.
            reason = "".join(recent[index + 1 : index + 2]) if reason == "<" else reason
            reason = re.sub(r'(?<!\\)"(?: err=| error=|,"err":)"', ": ", reason.strip())
            reason = re.sub(r'^"(.*)"\}?$', r"\1", reason).replace('\\"', '"')
            return "".join(safe([reason]))
    return ""


def matching(log: List[str], pattern: str) -> str:
    """The last such line since the program started."""
    return "".join(safe([line for line in since_start(log) if re.search(pattern, line)][-1:]))
