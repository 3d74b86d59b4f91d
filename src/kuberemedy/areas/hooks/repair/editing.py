"""The step that edits a chart's templates, or files of manifests."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from kuberemedy.areas.hooks import checks
from kuberemedy.areas.hooks.checks.problem import Problem
from kuberemedy.areas.hooks.model import inputs
from kuberemedy.areas.hooks.model.inputs import Input
from kuberemedy.areas.hooks.model.release import EVENTS, Item
from kuberemedy.areas.hooks.model.scenarios import Subject
from kuberemedy.areas.hooks.repair import planner, templates
from kuberemedy.areas.hooks.repair.planner import Wanted
from kuberemedy.areas.hooks.repair.templates import UnplacedError
from kuberemedy.areas.hooks.settings import Settings
from kuberemedy.core import storage
from kuberemedy.core.area import Examination
from kuberemedy.core.errors import KuberemedyError
from kuberemedy.core.plan import Step, Unfixed, Verification
from kuberemedy.core.snapshot import Chart, Document
from kuberemedy.core.text import encode_like
from kuberemedy.core.wording import listed
from kuberemedy.inputs.documents import read_document
from kuberemedy.kube import charts, files
from kuberemedy.kube.files import LineEdit
from kuberemedy.kube.objects import Objects

KIND = "annotations"
Edits = dict[str, list[LineEdit]]


@dataclass(frozen=True, kw_only=True)
class _Change:
    edits: Edits
    # What to render, or else the files to read.
    chart: Chart | None
    files: list[str]
    settings: Settings
    # The errors and warnings that may stay, and what the rendering is then to hold.
    leaves: list[str]
    outline: list[str]


def plan(
    given: Input, found: list[Problem], settings: Settings, can_write: bool, result: Examination
) -> None:
    def check(subject: Subject) -> list[Problem]:
        return checks.every(subject, settings.judged, Objects())

    def why_not(wanted: Wanted) -> str:
        try:
            _edits(given, wanted)
        except UnplacedError as error:
            return str(error)
        return "" if can_write else "it was not read from a file that can be edited"

    own = [each for each in found if each.finding.id != "hooks.need-absent"]
    choice = planner.choose(given.subject, own, check, lambda wanted: not why_not(wanted))
    left = {name: each for name, each in planner.serious(own).items() if name in choice.leaves}
    for name, alone in _by_hand(given.subject, left, own, check).items():
        remedy = left[name].finding.remedy
        reason = f"No change of annotations fixes it. {remedy}".replace("\n", " ")
        if alone:
            why = why_not(alone) or "it conflicts with the other edits"
            reason = " ".join([f"Edit it yourself, because {why}.", *_printed(given, alone)])
        result.unmended.append(Unfixed(host=None, finding=name, reason=reason))
    if choice.wanted:
        result.steps.append(_step(given, choice, settings))


def _by_hand(
    subject: Subject, left: dict[str, Problem], found: list[Problem], check: planner.Check
) -> dict[str, Wanted]:
    """For each finding that stays, the edit that would fix it."""

    def choice(names: Collection[str]) -> planner.Choice:
        only = [p if p.finding.key in names else replace(p, changes=[]) for p in found]
        return planner.choose(subject, only, check, lambda _: True)

    if len(left) <= planner.MOST_ONE_BY_ONE:
        return {name: choice([name]).wanted for name in left}
    together = choice(left)
    places = {
        n: [planner.place(c[0], subject) for c in left[n].changes]
        for n in together.fixes
        if n in left
    }
    return {
        n: {p: together.wanted[p] for p in places.get(n, ()) if p in together.wanted} for n in left
    }


def _step(given: Input, choice: planner.Choice, settings: Settings) -> Step:
    edits, chart = _edits(given, choice.wanted), given.chart
    change = _Change(
        edits=edits,
        chart=chart and replace(chart, install="", upgrade="", templates={}),
        files=[os.path.abspath(document.name) for document in given.documents],
        settings=settings,
        leaves=choice.leaves,
        outline=_outline(planner.edited(given.subject, choice.wanted)),
    )
    diff = []
    for path, lines in edits.items():
        for edit in lines:
            kept, new = edit.new.startswith(edit.old), edit.new.splitlines()
            diff += [f"@@ {path}:{edit.number + 1}", f"{' ' if kept else '-'}{edit.old.rstrip()}"]
            diff += [f"+{line}" for line in new[kept:]]
    again = "the chart is rendered again" if chart else "the files are read again"
    return Step(
        id=f"hooks.edit:{chart.path if chart else change.files[0]}",
        area="hooks",
        kind=KIND,
        runs_on="controller",
        host=os.path.basename(given.name),
        undo="compensated",
        summary=f"Change the hook annotations of {listed(key for key, _ in choice.wanted)}.",
        mends=choice.fixes,
        precondition={},
        change=storage.plain(change),
        proofs=[Verification(description=f"{again}, and the model checks the result")],
        diff=diff,
    )


def _printed(given: Input, wanted: Wanted) -> Iterator[str]:
    for (key, index), values in wanted.items():
        makers = given.subject.later.makers(key) or given.subject.first.makers(key)
        lines = " and ".join(f'`{name}: "{value}"`' for name, value in values.items())
        yield f"In {makers[index].source}, give {key} {lines}."


def _edits(given: Input, wanted: Wanted) -> Edits:
    chart = given.chart
    texts = chart.templates if chart else {each.name: each.text for each in given.documents}
    if chart and chart.path.endswith((".tgz", ".tar.gz")):
        raise UnplacedError("the chart is an archive")
    edits: dict[str, dict[int, LineEdit]] = {}
    for release in given.subject.releases:
        for item in release.items:
            if not (values := wanted.get(planner.place_in(release, item))):
                continue
            if item.source not in texts or (chart and item.source.startswith("charts/")):
                raise UnplacedError("it is not in one of the chart's own templates")
            if not chart and (source := inputs.rendered_from(texts[item.source])):
                raise UnplacedError(f"the file is Helm's output, not the chart {source}")
            placed = templates.place(texts[item.source], item, values)
            # Only a name that is computed can stand for another object.
            alike = release.items if "{{" in texts[item.source] else release.makers(item.key)
            for other in (each for each in alike if each.source == item.source):
                is_apart = wanted.get(planner.place_in(release, other)) != values
                if is_apart and _would_touch(texts[item.source], other, values, placed):
                    raise UnplacedError(f"the same lines define {other.key} too")
            path = os.path.abspath(os.path.join(chart.path if chart else "", item.source))
            edits.setdefault(path, {}).update({edit.number: edit for edit in placed})
    return {path: [lines[number] for number in sorted(lines)] for path, lines in edits.items()}


def _would_touch(content: str, item: Item, values: dict[str, str], placed: list[LineEdit]) -> bool:
    try:
        return templates.place(content, item, values) == placed
    except UnplacedError:
        return False


def _outline(subject: Subject) -> list[str]:
    """Other fields cannot be compared, since a chart may generate them anew at each rendering."""

    def line(item: Item) -> str:
        stated = sorted(pair for pair in item.annotations.items() if pair[0].startswith(EVENTS))
        return f"{item.key.path} {stated}"

    return [*sorted(map(line, subject.first.items)), *sorted(map(line, subject.later.items))]


class Editor(files.FileEditor):
    def prepare(self, step: Step) -> dict[str, Any]:
        _verify(_change(step), self.drafts(step))
        return super().prepare(step)

    def verify(self, step: Step) -> str:
        _verify(_change(step), {})
        return f"the model no longer finds {listed(step.mends)}, and finds nothing new"


def _change(step: Step) -> _Change:
    return storage.typed(step.change, _Change, "The step")


def _verify(change: _Change, drafts: dict[str, str]) -> None:
    if chart := change.chart:
        edited = {
            os.path.relpath(path, chart.path): encode_like(text, storage.read_bytes(path))
            for path, text in drafts.items()
        }
        given = inputs.of_chart(charts.rendered(chart, edited))
    else:
        documents = [
            Document(path, drafts[path]) if path in drafts else read_document(path)
            for path in change.files
        ]
        given = inputs.of_documents(documents, change.settings.namespace)
    if _outline(given.subject) != change.outline:
        raise KuberemedyError("the edit does not give the intended hooks, so make it by hand")
    found = planner.serious(checks.every(given.subject, change.settings.judged, Objects()))
    if stays := [name for name in found if name not in change.leaves]:
        raise KuberemedyError(f"after the edit, the model finds {stays[0]}")
