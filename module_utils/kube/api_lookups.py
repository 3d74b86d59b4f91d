"""The probes that are no writes. Each gives the fields of a DryRun, and as little as it can."""

import re
from typing import List

from ..ingress import port_probe
from . import api_reading, redaction
from .api_reading import Json, Send

# A log comes from the kubelet, which a firewall may cut off.
_SECONDS = 5
_LINES, _LINE_LENGTH, _MOST_OBJECTS = 5, 300, 20
_ERROR = re.compile(
    r"^[EF]\d{4} |\w(Error|Exception)\b|(?i:\b(err|error|fatal|ftl|emerg|panic|failed|cannot|can't"
    r"|unable|denied|refused|invalid|no such|not found)\b)"
)
# Go's stack has frames such as `panic({0x1, 0x2})`, and every language indents the rest.
_FRAME = re.compile(r"\s|\S+\(.*\)$|created by ")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def get(send: Send, path: str) -> Json:
    """The end of a log. Or, of a list, a line with the name and finalizers of each object."""
    try:
        reply = api_reading.request(send, "GET", path, seconds=_SECONDS)
    except api_reading.UnreachableError as error:
        return {"status": 0, "message": str(error)}
    if not reply.is_ok:
        return {"status": reply.status, "message": redaction.of_text(reply.complaint)}
    found = (item["metadata"] for item in reply.body.get("items") or [])
    held = [" ".join([m["name"], *m["finalizers"]]) for m in found if m.get("finalizers")]
    lines = held[:_MOST_OBJECTS] or last_lines(reply.body.get("text", ""))
    return {"status": reply.status, "message": "\n".join(lines)}


def last_lines(log: str) -> List[str]:
    """A stack trace ends far below its reason, so the last line that names an error is kept too."""
    lines = [line for line in redaction.of_text(_COLOUR.sub("", log)).splitlines() if line.strip()]
    last, reason = lines[-_LINES:], last_error(lines)
    kept = last if not reason or reason in last else [reason, *last[1:]]
    return [line.rstrip()[:_LINE_LENGTH] for line in kept]


def last_error(lines: List[str]) -> str:
    """The last line that names an error, or else the very last."""
    errors = [line for line in lines if _ERROR.search(line) and not _FRAME.match(line)]
    return "".join((errors or lines)[-1:])


def connect(order: Json) -> Json:
    """The message is `STATE: DETAIL`. A failure counts only if it happens twice."""
    answer = port_probe.check_connection(order)
    if answer["state"] in ("broken", "refused", "unrouted"):
        answer = port_probe.check_connection(order)
    return {"status": 0, "message": "{state}: {detail}".format(**answer)}
