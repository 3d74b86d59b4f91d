"""Asks a Kubernetes program which of its arguments it refuses, and which it knows."""

import re
from typing import Any, Callable, Dict, List

from ..kube import redaction
from . import logs

Facts = Dict[str, Any]

# By the kind of refusal, the words with which the program names what it refuses.
_NAMED = (
    ("flag", r"unknown flag: (.+)"),
    ("flag", r"(?:unknown shorthand flag: '.' in|bad flag syntax:) (.+)"),
    ("flag", r'(?:unknown command |does not take any arguments, got \[")([^"]+)'),
    ("gate", r"invalid value of (\w+)[=:] ?\w*, err: "),
    ("value", r'invalid argument ".*" for "(?:-\w, )?(--[\w-]+)" flag'),
    ("value", r"flag needs an argument: (--[\w-]+)"),
    ("gate", r"unrecognized feature gate: ([\w-]+)"),
    ("gate", r"cannot set feature gate (\w+) to \w+, feature is locked"),
)
_MOST_REFUSALS = 8


def named_in(message: str) -> Facts:
    """The fields of a Refusal. Without a `kind`, the message names no argument."""
    for kind, pattern in _NAMED:
        found = re.search(pattern, message)
        if found:
            name = found[1].partition("=")[0].strip()
            return {"kind": kind, "name": redaction.of_text(name), "message": message}
    return {"message": message}


def every(ask: Callable[[List[str]], str], arguments: List[str]) -> List[Facts]:
    """A program names only its first refusal. So it is asked again, without that argument."""
    found: List[Facts] = []
    while len(found) < _MOST_REFUSALS:
        message = logs.why_it_exited(ask(arguments).splitlines())
        if not message or any(each["message"] == message for each in found):
            break
        found.append(named_in(message))
        rest = _without(arguments, found[-1])
        if rest == arguments:
            break
        arguments = rest
    return found


def known(help_text: str) -> Facts:
    """The fields of a Vocabulary, from the program's --help."""
    lists = re.findall(r"(?m)^ +--([\w-]+) .*Comma-delimited list of[\w ]*: ([\w, ]+)\.", help_text)
    return {
        "flags": sorted(set(re.findall(r"(?m)^ {2,6}(?:-\w, )?--(\w[\w-]*)", help_text))),
        "gates": sorted(set(re.findall(r"(\w+)=true\|false \(", help_text))),
        "choices": {flag: re.findall(r"\w+", names) for flag, names in lists},
    }


def _without(arguments: List[str], refusal: Facts) -> List[str]:
    name = refusal.get("name")
    if refusal.get("kind") == "gate":
        gate = re.compile(r"(?<![^=,])(\w+:)?{}=\w*,?".format(re.escape(name or "")))
        rest = [gate.sub("", each).rstrip(",") for each in arguments]
        return [each for each in rest if each != "--feature-gates="]
    for index, argument in enumerate(arguments):
        if argument.partition("=")[0].strip() == name:
            following = "".join(arguments[index + 1 : index + 2])
            has_value_apart = "=" not in argument and not following.startswith("-")
            return arguments[:index] + arguments[index + (2 if has_value_apart else 1) :]
    return arguments
