"""Changes, rollbacks and `status`, as lines of text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from kuberemedy.core import grouping
from kuberemedy.core.plan import NOT_VERIFIED
from kuberemedy.core.wording import count
from kuberemedy.engine.history import NOT_ROLLED_BACK, Change, Run, Status

# A mark, and the words that follow the host's name.
Headline = tuple[str, str]

_STATES: dict[str, Headline] = {
    "confirmed": ("✓", "fixed"),
    "rolled-back": ("✓", "rolled back"),
    "undone": ("✗", "the change failed, and was undone"),
    "refused": ("✗", "not changed"),
    "gone": ("✗", "no longer in place"),
    "superseded": ("!", "left as it is"),
    "armed": ("?", "changed, and not yet verified"),
    "unknown": ("?", "it is not known whether the change is in place"),
    "undo-failed": ("✗", "the change failed, AND SO DID ITS UNDO"),
}
_MOST_RUNS = 5


def outcome(change: Change) -> Headline:
    if change.is_unverified:
        return "?", NOT_VERIFIED
    mark, words = _STATES[change.state]
    return mark, f"{words}: {change.detail}" if change.detail else words


def changes(
    made: Iterable[Change],
    headline: Callable[[Change], Headline] = outcome,
    *,
    verbose: bool = False,
    with_verification: bool = True,
) -> Iterator[str]:
    """Hosts that got the same steps, with the same result, are shown together."""
    for same in grouping.by(made, lambda change: (headline(change), *change.steps.values())):
        mark, words = headline(same[0])
        yield f"{mark} {grouping.hosts(change.host for change in same)}  {words}"
        undid = "Undid: " if same[0].state == "rolled-back" else ""
        yield from (f"    {undid}{summary}" for summary in same[0].steps.values())
        if with_verification and same[0].state == "confirmed":
            yield from (f"    {line}" for line in _verification(same, verbose))


def question(run: Run) -> list[str]:
    """What is shown before a rollback asks."""
    return [*changes(run.changes, _to_undo, with_verification=False), *warnings(run)]


def warnings(run: Run) -> list[str]:
    """What must be said before a rollback begins."""
    pairs = ((finding.host, finding.summary) for finding in run.findings)
    return [f"! {hosts}  {summary}" for hosts, summary in grouping.texts(pairs)]


def rollback(run: Run, findings: Iterable[str]) -> Iterator[str]:
    if run.changes:
        yield from [*changes(run.changes, _after_undo, with_verification=False), ""]
    yield from findings
    done = sum(change.state == "rolled-back" for change in run.changes)
    if run.changes:
        yield f"Run {run.id}: {done} of its {count(len(run.changes), 'change')} rolled back."
    elif run.damage:
        yield f"Run {run.id}: its journal lists nothing to roll back. No other run was undone."
    elif run.remaining:
        yield f"Run {run.id}: nothing was rolled back."
    else:
        yield f"Run {run.id}: nothing is left to roll back."
    if run.remaining:
        yield from _remaining(run)
    elif run.changes and not (run.unmended or run.assumptions or run.exit_code):
        yield "No other change remains."
    yield from run.assumptions


def status(result: Status, findings: Iterable[str], verbose: bool) -> Iterator[str]:
    for run in result.runs:
        kind = ", ".join(filter(None, [run.command, run.state]))
        yield f"Run {run.id}  {kind}  {', '.join(run.inventory)}".rstrip()
        headline = partial(_now, {f.host for f in result.errors if f.subject == run.id})
        # An old verification would mislead if the change is gone, or was not checked now.
        for same in grouping.by(run.changes, headline):
            is_current = headline(same[0])[0] in "✓?"
            yield from changes(same, headline, verbose=verbose, with_verification=is_current)
        if verbose:
            details = ((step.host, line) for step in run.steps for line in step.details)
            yield from (f"On {hosts}: {line}" for hosts, line in grouping.texts(details))
        yield ""
    yield from findings
    if any(c.state in ("armed", "unknown") for run in result.runs for c in run.changes):
        yield "Some changes were not seen to finish. Run `status -i` when their nodes answer."
    elif not result.runs:
        yield "No run has changed anything."


def _verification(same: Sequence[Change], verbose: bool) -> Iterator[str]:
    """Without -v, one line for each way of verifying."""
    results = [pair for change in same for pair in change.proofs.items()]
    for alike in grouping.by(results, lambda pair: pair if verbose else pair[1]):
        what, how = alike[0]
        if how.startswith(NOT_VERIFIED):
            yield f"Not verified{how.removeprefix(NOT_VERIFIED)}."
        elif len(alike) > 1:
            yield f"Verified: {what}, and {len(alike) - 1} more: {how}."
        else:
            yield f"Verified: {what}: {how}."


def _now(broken_again: set[str | None], change: Change) -> Headline:
    if change.state == "gone":
        return "✗", _what_is_left(change)
    if change.in_place and change.host in broken_again:
        return "✗", "in place, but a fault is back"
    if change.in_place:
        mark, words = ("?", NOT_VERIFIED) if change.is_unverified else _STATES[change.state]
        return mark, f"{words}, and still in place"
    if change.state == "confirmed":
        return "·", f"applied, and not checked now: {change.detail}"
    return outcome(change)


def _what_is_left(change: Change) -> str:
    left = "only partly in place" if change.partly_in_place else "no longer in place"
    return f"{left}: {change.detail}"


def _to_undo(change: Change) -> Headline:
    if change.state != "confirmed":
        return outcome(change)
    if change.in_place is False:
        return "·", _what_is_left(change)
    if change.in_place and change.is_rollback_refused:
        return "!", change.detail
    return "·", "to be undone"


def _after_undo(change: Change) -> Headline:
    if change.state != "confirmed":
        return outcome(change)
    return "✗", change.detail if change.is_rollback_refused else NOT_ROLLED_BACK


def _steps_left(change: Change) -> list[str]:
    if change.partly_in_place:
        return [*change.steps.values(), f"That is only partly in place: {change.detail}"]
    note = " (no longer in place)" if change.in_place is False else ""
    return [f"{summary}{note}" for summary in change.steps.values()]


def _remaining(run: Run) -> Iterator[str]:
    yield from ["", "What remains, the latest first:"]
    for each in run.remaining[:_MOST_RUNS]:
        yield f"  Run {each.id}"
        steps = ((change.host, line) for change in each.changes for line in _steps_left(change))
        yield from (f"    {hosts}  {line}" for hosts, line in grouping.texts(steps))
    if more := len(run.remaining[_MOST_RUNS:]):
        yield f"  and {count(more, 'earlier run')}, which `kuberemedy status` lists"
    is_stuck = run.state == "finished" and any(change.is_open for change in run.changes)
    if is_stuck:
        yield "If another edit is in the way, take it back, and run the rollback again."
    if not (is_stuck or run.damage):
        yield f"`kuberemedy rollback {run.remaining[0].id}` undoes the latest."
    elif earlier := [each.id for each in run.remaining if each.id < run.id]:
        yield (
            f"A rollback does not pass run {run.id}, which may depend on earlier changes. To undo"
            f" one of those, name it: `kuberemedy rollback {earlier[0]}`."
        )
