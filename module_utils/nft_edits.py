"""Adds rules to native nftables chains, and takes them out again.

    {"op": "insert", "family", "table", "chain", "rule": TEXT, "label": L, "before": HANDLE or None}
    {"op": "delete", "family", "table", "chain", "label": L}

A handle stays with its rule whatever is inserted around it, but a reload deals new ones. So our
own rules are found by their label, which is their comment.
"""

import re
from typing import Any, Dict, List, Tuple

from .system import NodeError, run

Edit = Dict[str, Any]

_RULE = re.compile(r"^\t\t(.*) # handle (\d+)$", re.MULTILINE)


def prepare(edits: List[Edit], checks: List[Edit]) -> List[Edit]:
    for check in checks:
        if [handle for _, handle in _rules(check)] != check["handles"]:
            raise NodeError("{} has changed since it was read".format(_chain(check)))
    kept = ("family", "table", "chain", "label")
    return [dict({key: edit[key] for key in kept}, op="delete") for edit in reversed(edits)]


def perform(edits: List[Edit]) -> None:
    _commit(
        [
            "insert rule {} position {} {}".format(_chain(edit), edit["before"], edit["rule"])
            if edit["before"]
            else "add rule {} {}".format(_chain(edit), edit["rule"])
            for edit in edits
        ]
    )
    packets_accepted(edits)


def obstacles(_inverse: List[Edit]) -> List[str]:
    return []


def undo(inverse: List[Edit]) -> None:
    found = {(_chain(edit), handle) for edit in inverse for _, handle in _labelled(edit)}
    _commit(["delete rule {} handle {}".format(*each) for each in sorted(found)])


def packets_accepted(edits: List[Edit]) -> int:
    packets = 0
    for edit in edits:
        rules = _labelled(edit)
        if not rules:
            raise NodeError("something has removed the new rule: " + edit["rule"])
        packets += sum(map(int, re.findall(r"counter packets (\d+)", rules[0][0])))
    return packets


def _chain(edit: Edit) -> str:
    return "{family} {table} {chain}".format(**edit)


def _rules(edit: Edit) -> List[Tuple[str, int]]:
    try:
        listing = run(["nft", "--handle", "list", "chain", _chain(edit)])
    except NodeError as error:
        if "No such file or directory" in str(error):
            return []
        raise
    return [(text, int(handle)) for text, handle in _RULE.findall(listing)]


def _labelled(edit: Edit) -> List[Tuple[str, int]]:
    ending = ' comment "{}"'.format(edit["label"])
    return [rule for rule in _rules(edit) if rule[0].endswith(ending)]


def _commit(commands: List[str]) -> None:
    if commands:
        run(["nft", "--file", "-"], "\n".join([*commands, ""]))
