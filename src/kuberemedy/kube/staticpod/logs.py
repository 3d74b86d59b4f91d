"""Takes a program's log lines out of what wraps them: the runtime, the journal or a paste."""

import json
import re
from collections.abc import Iterator

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_STAMP = r"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[-+][\d:]+)"
_CRI = re.compile(rf"{_STAMP} std(?:out|err) ([FP]) ?(.*)")
# The month is in the user's language. Only syslog's form of the date is safe without a process id.
# People cut off the date and the host.
_SYSLOG = r"\S{2,6} +\d\d? \d\d:[\d:.]+"
_JOURNAL = re.compile(
    rf"(?:(?:{_SYSLOG}|(?:\w{{3}} [\d-]+ [\d:]+ )?\S+|\[[ \d.]+\]) \S+ |{_SYSLOG} )?"
    r"([\w.-]+)\[\d+\]: (.*)"
    rf"|{_SYSLOG} \S+ ([\w.-]+): (.*)"
)
# A quotation, `kubectl logs --prefix`, Compose, `--timestamps`, and `kubectl describe`.
_PREFIXES = re.compile(
    rf"[>\s`]*(?:\[pod/\S+\] |[\w.-]+ +\| |Message: +)?(?:{_STAMP} +)?(.*)", re.DOTALL
)


def unwrapped(text: str) -> Iterator[tuple[str, str]]:
    """Each line, with the name of the program that wrote it if the journal gives that."""
    begun = ""
    for line in _COLOUR.sub("", text).lstrip("\ufeff").splitlines():
        line, program = line.replace("\u00a0", " ").lstrip(), ""
        if line.startswith("{") and (wrapper := json_object(line)):
            inner = wrapper.get("log") or wrapper.get("MESSAGE")
            line = inner if isinstance(inner, str) else line
            program = str(wrapper.get("SYSLOG_IDENTIFIER", ""))
        elif found := _CRI.fullmatch(line):
            begun += found[2]
            if found[1] == "P":
                continue
            line, begun = begun, ""
        elif found := _JOURNAL.fullmatch(line.lstrip("> ")):
            program, line = found[1] or found[3], found[2] or found[4] or ""
        if not line.startswith("#"):
            yield _PREFIXES.sub(r"\1", line, count=1).strip(), program
    yield begun, ""


def json_object(text: str) -> dict[str, object]:
    """The object that the text begins with. Empty if there is none."""
    try:
        content = json.JSONDecoder().raw_decode(text)[0]
    except (ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}
