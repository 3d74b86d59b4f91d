"""Finds the line of a file on which a setting stands, and edits that line alone."""

import re
from typing import Any, Dict, Iterable, List

from ..agent.system import NodeError, read
from ..kube import redaction

Facts = Dict[str, Any]

_WHOLE = r"(?<![\w/-]){}(?![\w/.-])"
_VALUE_OF_A_FLAG = r"""(?:=[^\s"'\\]*| +[^\s"'\\$-][^\s"'\\]*)?"""


def find(pattern: str, files: Iterable[str]) -> List[Facts]:
    """The fields of each Place, in order. `text` is what the pattern's first group matched."""
    return [
        {"file": path, "line": number, "text": redaction.of_text(found[1].strip())}
        for path in files
        for number, line in enumerate(read(path).split("\n"), 1)
        for found in re.finditer(pattern, re.sub(r"(^\s*;|^\s*#|\s#).*", "", line))
    ]


def of_word(word: str, files: Iterable[str]) -> List[Facts]:
    return find("({})".format(_WHOLE.format(re.escape(word))), files)


def edited(text: str, edits: List[Facts]) -> str:
    """Each is a kuberemedy.areas.node.model.facts.Edit."""
    lines = text.split("\n")
    for edit in edits:
        if not edit["line"]:
            lines.insert(len(lines) - (lines[-1] == ""), edit["new"])
            continue
        before = lines[edit["line"] - 1]
        lines[edit["line"] - 1] = _edited(before, edit["old"], edit["new"])
        if lines[edit["line"] - 1] == before:
            raise NodeError("line {line} of {file} does not have {old}".format(**edit))
    emptied = {e["line"] for e in edits if e["line"] and not lines[e["line"] - 1].strip(" \t\r\\")}
    return "\n".join(line for number, line in enumerate(lines, 1) if number not in emptied)


def _edited(line: str, old: str, new: str) -> str:
    value = _VALUE_OF_A_FLAG if old.startswith("-") and not new else ""
    found = re.search(_WHOLE.format(re.escape(old)) + value, line)
    if found is None:
        return line
    before, after = line[: found.start()], line[found.end() :]
    if new:
        return before + new + after
    # With what parts it from its neighbour, in a list or among arguments.
    if after.startswith(","):
        return before + after[1:].lstrip(" ")
    if before.rstrip(" ").endswith(","):
        return before.rstrip(" ")[:-1] + after
    return before + after.lstrip(" ") if after.startswith(" ") else before.rstrip(" ") + after
