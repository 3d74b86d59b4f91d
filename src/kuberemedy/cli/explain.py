"""`kuberemedy explain`."""

import textwrap
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass

from kuberemedy.core.errors import ExitCode
from kuberemedy.core.wording import listed
from kuberemedy.planning import catalogue

_WIDTH = 100


@dataclass(frozen=True, kw_only=True)
class Explanation:
    id: str
    severity: str
    meaning: str
    advice: str
    follows: list[str]
    page: str


@dataclass(frozen=True)
class Explanations:
    explanations: list[Explanation]

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.OK


def run(arguments: Namespace) -> tuple[Explanations, list[str]]:
    if not arguments.finding:
        every = [_explanation(name) for name in catalogue.entries()]
        width = max(len(each.id) for each in every)
        lines = [f"{e.id:<{width}}  {e.severity:<9}  {e.meaning.split('. ')[0]}" for e in every]
        return Explanations(every), lines
    # A whole ID:SUBJECT can be pasted.
    found = _explanation(arguments.finding.partition(":")[0])
    return Explanations([found]), list(_lines(found))


def _explanation(name: str) -> Explanation:
    section = catalogue.section_of(name)
    entry = section.findings[name]
    return Explanation(
        id=name,
        severity=entry.severity,
        meaning=f"{catalogue.without_links(entry.meaning)}.",
        advice=f"{catalogue.without_links(entry.advice)}.",
        follows=entry.causes(),
        page=f"docs/reference/{section.page}",
    )


def _lines(found: Explanation) -> Iterator[str]:
    yield found.id if found.severity == "none" else f"{found.id}  ({found.severity})"
    paragraphs = [
        found.meaning,
        f"What to do: {found.advice}",
        f"The cause may be {listed(found.follows, last='or')}." if found.follows else "",
        catalogue.without_links(catalogue.section_of(found.id).about),
        f"More: {found.page}",
    ]
    for paragraph in filter(None, paragraphs):
        yield from ["", *textwrap.wrap(paragraph, _WIDTH, break_on_hyphens=False)]
