"""What each finding means: the source of `explain`, SARIF and the page of findings."""

import difflib
import fnmatch
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

from kuberemedy.core import storage
from kuberemedy.core.errors import InputError
from kuberemedy.planning import areas

_LINK = re.compile(r"\[([^\]]+)\]\([^)]+\)")
_PREFACE = """\
# Findings

<!-- Made by `make docs`, from the findings.toml files under src/kuberemedy/. -->

A finding is one result that kuberemedy prints. It ends with `[ID:SUBJECT]`. `kuberemedy explain ID`
prints one entry of this page. In the commands, replace `hosts.ini` and words in CAPITALS with your
own. Run commands on a node as root. A finding can be [silenced](reports.md#silencing-a-finding).

| Severity | Meaning |
|---|---|
| error | Something is broken now |
| warning | The fault is smaller, or it will break something later |
| info | This is only a note |
| unchecked | Something could not be read or decided. With no error, the exit code is 3 |
| none | The id is never a finding. It is used only with `--allow` |
"""


@dataclass(frozen=True, kw_only=True)
class Entry:
    # The usual one. `none` is for an id that only --allow takes.
    severity: Literal["error", "warning", "info", "unchecked", "none"]
    meaning: str
    advice: str
    # As an error, it stops the whole cluster, and so is shown before other errors.
    is_outage: bool = False
    # It can cause symptoms only on its own node.
    is_local: bool = False
    # It can remain for a minute or two after its cause is fixed.
    lags: bool = False
    # It is left out if one of its causes is found, since each of those names the same symptom.
    is_last_resort: bool = False
    # ID:SUBJECT patterns of the errors that can cause it. Other areas' are in causes.toml.
    follows: list[str] = field(default_factory=list)

    def causes(self, subject: str = "*") -> list[str]:
        """In a pattern, SUBJECT stands for the subject of the finding that follows."""
        return [each.replace("SUBJECT", subject) for each in self.follows]


@dataclass(frozen=True, kw_only=True)
class Section:
    title: str
    # The page under docs/ with the details.
    page: str
    about: str = ""
    findings: dict[str, Entry]


@cache
def sections() -> list[Section]:
    """Reads the findings.toml beside each area's module, without importing the area."""
    root = Path(__file__).parents[1]
    folders = [root.joinpath(*module.split(".")[1:-1]) for module in areas.MODULES.values()]
    files = [
        folder / "findings.toml"
        for folder in dict.fromkeys(
            [root / "planning", root / "engine", *folders, root / "planning/preflight"]
        )
    ]
    found = [storage.typed(_read(file), Section, str(file)) for file in files if file.exists()]
    causes = _read(root / "planning/causes.toml")
    every = {name: entry for section in found for name, entry in section.findings.items()}
    # A `*` in an id stands only for causes. What lags is itself a symptom.
    errors = [name for name, each in every.items() if each.severity == "error" and not each.lags]
    for name, listed in causes["follows"].items():
        for pattern in (p for each in listed for p in causes["groups"].get(each, [each])):
            ids, _, subject = pattern.partition(":")
            matched = fnmatch.filter(errors, ids) if "*" in ids else [ids]
            every[name].follows.extend(f"{each}:{subject}" for each in matched)
    return found


def _read(file: Path) -> dict[str, Any]:
    return tomllib.loads(file.read_text("utf-8"))


def entries() -> dict[str, Entry]:
    return {name: entry for section in sections() for name, entry in section.findings.items()}


def section_of(finding_id: str) -> Section:
    for section in sections():
        if finding_id in section.findings:
            return section
    tails = [name for name in entries() if name.partition(".")[2] == finding_id]
    near = tails or difflib.get_close_matches(finding_id, entries(), 3, 0.7)
    hint = f"Did you mean {' or '.join(near)}?" if near else "`kuberemedy explain` lists them."
    raise InputError(f"There is no finding {finding_id!r}. {hint}")


def without_links(markdown: str) -> str:
    return _LINK.sub(r"\1", markdown)


def page() -> str:
    return "\n".join([_PREFACE, *(line for each in sections() for line in _markdown(each))])


def _markdown(section: Section) -> Iterator[str]:
    yield from (f"## {section.title}", "")
    if section.about:
        yield section.about
    yield from ("| Id | Severity | Meaning | What to do |", "|---|---|---|---|")
    for name, entry in section.findings.items():
        yield f"| `{name}` | {entry.severity} | {entry.meaning} | {entry.advice} |"
    yield ""
