"""Findings that the user knows of, and has asked us neither to show nor to fix."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import msgspec

from kuberemedy.core.errors import InputError
from kuberemedy.core.findings import Finding, Silenced
from kuberemedy.core.plan import Plan, Step, Unfixed
from kuberemedy.planning import catalogue

_NEVER = ("cluster.", "node.journal-damaged", "node.change-unsettled")


# A misspelt `host` would otherwise silence every host.
class Silence(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: str
    # In these two, `*` stands for any text.
    subject: str
    host: str = "*"
    reason: str

    def covers(self, finding: Finding) -> bool:
        return (
            finding.id == self.id
            and is_like(finding.subject, self.subject)
            and is_like(finding.host or "", self.host)
        )


def is_like(text: str, pattern: str) -> bool:
    """Only `*` is special: subjects hold brackets and question marks."""
    return bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), text, re.DOTALL))


def check(silences: Iterable[Silence]) -> None:
    for silence in silences:
        catalogue.section_of(silence.id)
        if not (silence.subject and silence.reason.strip()):
            raise InputError(f"To silence {silence.id}, give a subject, or *, and a reason.")
        if silence.id.startswith(_NEVER) or silence.id.endswith(".unreadable"):
            raise InputError(
                f"{silence.id} cannot be silenced: what was not read would look healthy."
                " Leave it out with --limit or --only."
            )


def of_plan(plan: Plan) -> list[Silence]:
    """The silences with which the plan was made."""
    pairs = ((each.finding, each.reason) for each in plan.silenced)
    return [Silence(id=f.id, subject=f.subject, host=f.host or "*", reason=why) for f, why in pairs]


def applied(plan: Plan, silences: Sequence[Silence]) -> Plan:
    if not silences:
        return plan
    shown, silenced = [], []
    for finding in plan.findings:
        if silence := next((each for each in silences if each.covers(finding)), None):
            silenced.append(Silenced(finding=finding, reason=silence.reason))
        else:
            shown.append(finding)
    quiet = {(each.finding.host, each.finding.key) for each in silenced}

    def is_quiet(host: str | None, key: str) -> bool:
        return (host, key) in quiet or (None, key) in quiet

    dropped = {s.id for s in plan.steps if s.mends and all(is_quiet(s.host, m) for m in s.mends)}
    steps, stranded = _without(plan.steps, dropped)
    unfixed = [item for item in plan.unmended if not is_quiet(item.host, item.finding)]
    also = {
        step.id: [
            f"{key} is silenced, but the repair of another finding on {step.host} fixes it too."
            for key in step.mends
            if is_quiet(step.host, key)
        ]
        for step in steps
    }
    notes = (line for lines in also.values() for line in lines)
    return replace(
        plan,
        findings=shown,
        silenced=silenced,
        steps=[replace(s, cautions=[*s.cautions, *also[s.id]]) for s in steps],
        unmended=[*unfixed, *stranded],
        assumptions=[*plan.assumptions, *_unused(silences, plan), *dict.fromkeys(notes)],
    )


def _without(steps: Sequence[Step], dropped: set[str]) -> tuple[list[Step], list[Unfixed]]:
    reason = "The repair needs another one, whose finding is silenced."
    stranded: list[Unfixed] = []
    while more := [s for s in steps if s.id not in dropped and dropped.intersection(s.needs)]:
        dropped = dropped | {step.id for step in more}
        stranded += (Unfixed(host=s.host, finding=m, reason=reason) for s in more for m in s.mends)
    return [step for step in steps if step.id not in dropped], stranded


def _unused(silences: Iterable[Silence], plan: Plan) -> Iterator[str]:
    """A typo in a subject would otherwise go unnoticed."""
    for silence in silences:
        is_examined = silence.id.partition(".")[0] in plan.areas
        if is_examined and not any(map(silence.covers, plan.findings)):
            yield f"The silence of {silence.id}:{silence.subject} matches nothing."
