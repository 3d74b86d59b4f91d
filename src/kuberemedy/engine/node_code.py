"""Chooses the code that a call sends to a node: the agent, and the packages that the call uses."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from ansible_collections.kuberemedy.k8s.plugins.module_utils.agent import envelope

_ROOT = Path(envelope.__file__).parents[1]
_AGENT = "agent"
_IMPORT = re.compile(r"from \.\.+(?: import )?(\w+)")
# The agent imports like this only what a request or the node's journal asks for.
_LATE_IMPORT = re.compile(r'imported\(\s*"(\w+)')


@cache
def packages() -> dict[str, dict[str, str]]:
    """The text of each file of module_utils/, by package and by path."""
    found: dict[str, dict[str, str]] = {}
    for file in sorted(_ROOT.glob("*/**/*.py")):
        path = file.relative_to(_ROOT)
        found.setdefault(path.parts[0], {})[str(path)] = file.read_text("utf-8")
    return found


def has_steps(area: str) -> bool:
    """Whether the area can change a node."""
    return (_ROOT / area.replace("-", "_") / "steps.py").is_file()


def used_by(request: dict[str, Any]) -> set[str]:
    """The node asks for more if its journal holds changes of other kinds."""
    names = {_AGENT, *request.get("areas", ())}
    names.update(step["kind"] for step in request.get("steps", ()))
    names.update(call["function"].partition(".")[0] for call in request.get("calls", ()))
    if request["operation"] == "probe":
        names.update(probe["kind"] for probe in request["probes"])
    if request["operation"] == "api" or "api" in request:
        names.add("kube")
    return names


def with_imports(names: Iterable[str]) -> set[str]:
    """Those of these packages that exist, and all that they import."""
    found: set[str] = set()
    pending = set(names)
    while pending := pending.intersection(packages()) - found:
        found |= pending
        pending = {imported for name in pending for imported in _imports(name)}
    return found


def packed(package: str) -> str:
    """Each by itself, so that a node unpacks only those that it imports."""
    return str(envelope.pack(packages()[package]))


@cache
def _imports(package: str) -> list[str]:
    text = "\n".join(packages()[package].values())
    return _IMPORT.findall(text) + ([] if package == _AGENT else _LATE_IMPORT.findall(text))
