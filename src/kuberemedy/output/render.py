"""Results as lines of text, for the terminal and for a playbook's output.

Each error is shown once, with its evidence and its fix. What would distract from the errors is left
to -v. That never includes what was not checked, a risk, or that a fix is not persistent.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from shlex import quote

from kuberemedy.core import grouping
from kuberemedy.core.findings import LOG_HEADING, Finding, Report, Table
from kuberemedy.core.plan import Plan, Step, Unfixed
from kuberemedy.core.snapshot import UNSETTLED
from kuberemedy.core.wording import count, first_lines, listed
from kuberemedy.engine.history import Run, Status
from kuberemedy.output import render_account, render_history

_MARKS = {"error": "✗", "warning": "!", "info": "·"}
_MOST_ROWS = 40
_SCREEN_LINES = 40


def result(value: Report, *, verbose: bool = False) -> list[str]:
    if isinstance(value, Status):
        return list(render_history.status(value, _findings(value.findings, verbose), verbose))
    if isinstance(value, Run) and value.command == "rollback":
        return list(render_history.rollback(value, _findings(value.findings, verbose)))
    if isinstance(value, Run):
        return list(_run(value, verbose))
    return list(_plan(value, verbose) if isinstance(value, Plan) else _diagnosis(value, verbose))


def mark(finding: Finding) -> str:
    return "?" if finding.unchecked else _MARKS[finding.severity]


def silenced(report: Report) -> list[str]:
    pairs = ((s.finding.host, f"({s.finding.key}): {s.reason}") for s in report.silenced)
    return [f"Silenced on {hosts} {text}" for hosts, text in grouping.texts(pairs)]


def diff(steps: Sequence[Step]) -> str:
    lines = []
    for same in grouping.by(steps, lambda step: tuple(step.diff)):
        hosts = grouping.hosts(step.host for step in same)
        lines += [f"--- {hosts}", f"+++ {hosts}", *same[0].diff]
    return "".join(f"{line}\n" for line in lines)


def tally(report: Report, *, left: bool = False) -> str:
    """Counts what is listed: the same finding on several hosts counts once."""
    marks = [mark(same[0]) for same in grouping.findings(report.findings)]
    errors = len(grouping.findings(report.errors))
    parts = [f"{count(errors, 'error') if errors else 'No error'} {'left' if left else 'found'}"]
    unchecked = marks.count("?")
    if render_account.is_empty(report) and not (errors or left):
        parts = ["Nothing could be checked" if unchecked else "There was nothing to check"]
        unchecked = 0
    if "!" in marks:
        parts.append(count(marks.count("!"), "warning"))
    if unchecked:
        parts.append(f"{count(unchecked, 'thing')} that could not be checked")
    if report.silenced:
        parts.append(f"{len(silenced(report))} silenced")
    return ", ".join(parts) + "."


def _diagnosis(report: Report, verbose: bool) -> Iterator[str]:
    lines = list(_body(report, verbose))
    yield from [*lines, *_footer(report, verbose)]
    if len(lines) > _SCREEN_LINES and len(_without_notes(report)) > 1:
        # The first finding has scrolled off the screen.
        yield f"Start with the first finding, which is the most urgent: {report.findings[0].key}"
    yield tally(report)


def _plan(plan: Plan, verbose: bool) -> Iterator[str]:
    # A remedy is left out where a step, or the reason for having none, says the same.
    planned = {key for step in plan.steps for key in step.mends}
    reasons = {item.finding: item.reason for item in plan.unmended}
    planned.update(f.key for f in plan.findings if f.remedy and f.remedy in reasons.get(f.key, ""))
    findings = [replace(f, remedy="") if f.key in planned else f for f in plan.findings]
    yield from _body(replace(plan, findings=findings), verbose)
    yield from _steps(plan.steps, verbose)
    yield from _unfixed(plan.unmended)
    yield from _footer(plan, verbose)
    if plan.steps:
        size = count(len(grouping.steps(plan.steps)), "step")
        yield f"{tally(plan)} The plan has {size} on {grouping.places(plan.steps)}."
    else:
        yield f"{tally(plan)} There is nothing to apply."


def _run(run: Run, verbose: bool) -> Iterator[str]:
    confirmed = {name for each in run.changes if each.state == "confirmed" for name in each.steps}
    made = [step for step in run.steps if step.id in confirmed]
    # A step's caution says that it is not persistent, and why. The warning would repeat that.
    said = {(step.host, run.id, "!") for step in made if not step.survives_reboot}
    others = [f for f in run.findings if (f.host, f.subject, mark(f)) not in said]
    run = replace(run, findings=others)
    for same in grouping.findings(run.causes):
        yield f"Found on {grouping.hosts(f.host for f in same)}: {same[0].summary}"
        yield from [*_evidence(same, verbose), ""]
    if run.changes:
        yield from render_history.changes(run.changes, verbose=verbose)
        yield from [*_on_hosts((step.host, line) for step in made for line in step.effect), ""]
    yield from _body(run, verbose)
    if not run.changes and run.state == "finished":
        yield from _steps(run.steps, verbose)
    yield from _unfixed(run.unmended)
    yield from _footer(run, verbose)
    yield from _aftermath(made, verbose)
    ending = f"{tally(run, left=bool(confirmed))} {_how_to_undo(run, made)}"
    yield f"Cancelled. {ending}" if run.state == "cancelled" else ending


def _aftermath(made: Sequence[Step], verbose: bool) -> Iterator[str]:
    """What the operator must still know or do. It comes last, so that it stays on the screen."""
    on_nodes = []
    for step in made:
        lines = [*step.cautions, *step.details] if verbose else step.cautions
        if step.runs_on == "node":
            on_nodes += [(step.host, line) for line in lines]
        elif lines:
            # These go on over several lines, with values that are to be pasted.
            yield from [f"On {step.host}: {lines[0]}", *(f"  {line}" for line in lines[1:])]
    yield from _on_hosts(on_nodes)
    unsaved = {step.host for step in made if not step.survives_reboot}
    if saved := [step.host for step in made if step.lasting and step.host not in unsaved]:
        yield f"✓ {grouping.hosts(saved)}  The fix survives a reboot."


def _how_to_undo(run: Run, made: Sequence[Step]) -> str:
    command = f"`kuberemedy rollback {run.id}`"
    if any(change.state in UNSETTLED for change in run.changes):
        return "See `kuberemedy status -i INVENTORY`."
    if not made and any(change.state == "confirmed" for change in run.changes):
        return "This run finished an earlier run's change. `kuberemedy status` lists it."
    if not made:
        return "Nothing was changed."
    if all(step.undo != "resumable" for step in made):
        return f"{command} undoes this run."
    if all(step.runs_on != "controller" for step in made):
        return f"Run {run.id} is past its point of no return, and cannot be rolled back."
    return (
        f"{command} undoes the changes to objects and files. Those to nodes are past their point of"
        " no return."
    )


def _without_notes(report: Report) -> list[Finding]:
    return [finding for finding in report.findings if mark(finding) != "·"]


def _shown(report: Report, verbose: bool) -> tuple[list[Finding], list[Table]]:
    """In a diagnosis of files or with --only, notes and tables are what was asked for."""
    if verbose:
        return report.findings, report.tables
    if isinstance(report, Plan | Run) or render_account.is_of_a_whole_cluster(report):
        return _without_notes(report), []
    return _without_notes(report) if report.errors else report.findings, report.tables


def _is_busy(report: Report) -> bool:
    return bool(report.errors or (isinstance(report, Plan | Run) and report.steps))


def _body(report: Report, verbose: bool) -> Iterator[str]:
    findings, tables = _shown(report, verbose)
    yield from _findings(findings, verbose, short_warnings=_is_busy(report) and not verbose)
    for table in tables:
        yield from _table(table)


def _findings(
    findings: Sequence[Finding], verbose: bool, *, short_warnings: bool = False
) -> Iterator[str]:
    """Beside errors or changes, a warning gets one line, after the others."""
    short = []
    for same in grouping.findings(findings):
        first = same[0]
        headline = f"{mark(first)} {grouping.hosts(f.host for f in same)}  {first.summary}"
        if short_warnings and mark(first) == "!":
            short.append(f"{headline}  [{first.key}]")
            continue
        yield headline
        if first.may_follow:
            yield f"  The cause may be {listed(first.may_follow, last='or')}."
        yield from _evidence(same, verbose)
        if first.remedy:
            yield from (f"  {line}" for line in f"Fix: {first.remedy}".split("\n"))
        yield from [f"  [{first.key}]", ""]
    if short:
        yield from [*short, ""]


def _evidence(same: Sequence[Finding], verbose: bool) -> Iterator[str]:
    first = same[0]
    if any((f.evidence, f.remedy) != (first.evidence, first.remedy) for f in same):
        yield f"  For example, on {first.host} (--json has every host):"
    is_brief = first.may_follow and not verbose
    lines = takewhile(lambda line: not (is_brief and line == LOG_HEADING), first.evidence)
    yield from (f"    {line}" for line in lines)
    if verbose:
        yield from (f"    {line}" for line in first.details)


def _table(table: Table) -> Iterator[str]:
    lines = [[name.upper() for name in table.columns]]
    lines += ([row[name] for name in table.columns] for row in table.rows[:_MOST_ROWS])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    yield table.title
    yield from (f"  {'  '.join(map(str.ljust, line, widths))}".rstrip() for line in lines)
    if more := len(table.rows[_MOST_ROWS:]):
        yield f"  and {more} more, which --json has"
    yield ""


def _steps(steps: Sequence[Step], verbose: bool) -> Iterator[str]:
    groups = grouping.steps(steps)
    common = []
    if len(groups) > 1 and all(step.runs_on == "node" for step in steps):
        common = [line for line in _remarks(steps[0]) if all(line in _remarks(s) for s in steps)]
    for number, same in enumerate(groups, 1):
        step = same[0]
        yield f"{number}. {grouping.hosts(each.host for each in same)}  {step.summary}"
        yield from (f"     {line}" for line in step.diff)
        yield from (f"   {line}" for line in _remarks(step) if line not in common)
        yield from (f"   {line}" for line in step.details if verbose)
        for risk in step.risks:
            allow = "" if step.runs_on == "hand" else f" It needs --allow {quote(risk.allow)}"
            yield f"   Risk: {risk.reason.rstrip('.')}.{allow}"
        if step.runs_on == "hand":
            # Not indented, so that they can be pasted as they are.
            yield from ["   Run as root:", "", *step.commands, ""]
            yield from ["   To undo it:", "", *step.undo_commands]
        else:
            yield from (f"   {line}" for line in _verifications(same, verbose))
        yield ""
    closing = [f"For every step: {line}" for line in common]
    if any(step.undo == "timed" and step.runs_on == "node" for step in steps):
        closing.append(
            "A node undoes its firewall change by itself, unless the change is verified and a new"
            " SSH login works."
        )
    if closing:
        yield from [*closing, ""]


def _remarks(step: Step) -> list[str]:
    return [line for line in (*step.effect, step.lasting, *step.cautions) if line]


def _verifications(same: Sequence[Step], verbose: bool) -> list[str]:
    lines = []
    for step in same:
        for each in step.proofs:
            if step.undo == "timed" and not each.probe:
                lines.append(f"Only the model can verify {each.description}: no node can probe it.")
            elif verbose:
                lines.append(f"Will verify: {each.description}.")
    return first_lines(lines, grouping.MOST_HOSTS)


def _unfixed(items: Sequence[Unfixed]) -> Iterator[str]:
    for same in grouping.unfixed(items):
        hosts = grouping.hosts(item.host for item in same)
        yield f"Not fixed on {hosts} ({same[0].finding}): {same[0].reason}"
    if items:
        yield ""


def _on_hosts(pairs: Iterable[tuple[str, str]]) -> list[str]:
    return [f"On {hosts}: {text}" for hosts, text in grouping.texts(pairs)]


def _footer(report: Report, verbose: bool) -> Iterator[str]:
    """What the result rests on, and what was left out of it."""
    yield from silenced(report)
    if verbose:
        yield from render_account.in_full(report)
        yield from (f"Assumed: {text}" for text in report.assumptions)
        return
    yield from render_account.in_brief(report)
    findings, tables = _shown(report, verbose)
    hidden = {
        "note": len(grouping.findings(report.findings)) - len(grouping.findings(findings)),
        "table": len(report.tables) - len(tables),
        "assumption": len(report.assumptions),
    }
    more = [count(number, noun) for noun, number in hidden.items() if number]
    is_cut = any(f.details or (f.may_follow and LOG_HEADING in f.evidence) for f in findings)
    if is_cut or (_is_busy(report) and any(mark(f) == "!" for f in findings)):
        more.insert(0, "each finding in full")
    if more:
        option = "`kuberemedy diagnose -v`" if isinstance(report, Run) else "-v"
        yield f"{option} shows {listed(more)}."
