"""The report as one HTML page, which loads nothing and runs nothing."""

import shlex
from collections.abc import Iterator
from pathlib import Path

import jinja2
from markupsafe import Markup

from kuberemedy import __version__
from kuberemedy.core import grouping, wording
from kuberemedy.core.figures import Figures, Grid
from kuberemedy.engine.history import Change
from kuberemedy.output import render, render_account, render_history, terminal
from kuberemedy.output.reports import measured
from kuberemedy.output.reports.contents import Contents

_MOST_EVENTS = 500


def html(contents: Contents) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    environment.filters.update(
        alike_findings=grouping.findings,
        alike_steps=grouping.steps,
        alike_unfixed=grouping.unfixed,
        hosts=grouping.hosts,
        counted=wording.count,
        mark=render.mark,
        checks=render_account.in_full,
        outcome=render_history.outcome,
        for_a_shell=shlex.quote,
    )
    before = contents.figures(contents.snapshot)
    after = contents.figures(contents.after) if contents.after else Figures()
    later = {grid.title: grid for grid in after.grids}
    pairs = [(grid, later.get(grid.title)) for grid in before.grids]
    return environment.get_template("report.html").render(
        version=__version__,
        snapshot=contents.snapshot,
        plan=contents.plan,
        run=contents.run,
        events=contents.events[-_MOST_EVENTS:],
        has_after=contents.after is not None,
        tally=render.tally,
        silenced=list(render.silenced(contents.plan)),
        changes=list(_changes(contents)),
        figures=before,
        measured=list(measured.comparisons(contents.snapshot, contents.after, contents.plan.areas)),
        notes=list(dict.fromkeys(before.notes + after.notes)),
        blocked=[pair for pair in pairs if any(map(_has_a_fault, pair))],
        passing=[pair[0] for pair in pairs if not any(map(_has_a_fault, pair))],
    )


def _changes(contents: Contents) -> Iterator[tuple[Change, list[str]]]:
    """Each with what was wrong before it."""
    steps = {step.id: step for step in contents.plan.steps}
    found = {(f.host, f.key): f.summary for f in contents.plan.findings}
    for change in contents.run.changes if contents.run else ():
        keys = dict.fromkeys(k for name in change.steps if name in steps for k in steps[name].mends)
        # What only a later round found is not in the first diagnosis.
        yield change, [found.get((change.host, k)) or found.get((None, k), k) for k in keys]


def _has_a_fault(grid: Grid | None) -> bool:
    cells = {cell for row in grid.cells for cell in row} if grid else set()
    return bool(cells & {"blocked", "unknown"})


def _shown(value: object) -> object:
    """Text from a node may have characters that cannot be encoded, or that reverse a line."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return "\n".join(map(terminal.printable, value.split("\n")))
    return value
