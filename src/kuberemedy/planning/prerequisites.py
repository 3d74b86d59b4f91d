"""Links steps across areas: a repair waits until the errors that would make it fail are fixed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from kuberemedy.core import grouping
from kuberemedy.core.findings import Finding
from kuberemedy.core.plan import Plan, Step, Unfixed, later_needs
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.kube.changes import Writer
from kuberemedy.planning import areas, catalogue


def obstacles_in(snapshot: Snapshot, plan: Plan) -> dict[str, list[str]]:
    """By step id, the ID:SUBJECT of each error of another area that would make the step fail."""
    needs = [(step, own) for step in plan.steps if (own := _needs(step))]
    found: dict[str, list[str]] = {}
    for name in plan.areas:
        # An area plans its own steps with its own errors in mind.
        others = {step.id: own for step, own in needs if step.area != name}
        for step_id, keys in areas.load(name).obstacles(snapshot, plan, others).items():
            found.setdefault(step_id, []).extend(keys)
    return found


def _needs(step: Step) -> list[object]:
    area = areas.load(step.area)
    executor = area.executors.get(step.kind)
    return [*area.needs(step), *(executor.writes(step) if isinstance(executor, Writer) else ())]


def linked(plan: Plan, obstacles: Mapping[str, Collection[str]]) -> Plan:
    """A step needs the steps that fix its obstacles. If one has none, the step is dropped."""
    if not obstacles:
        return plan
    fixers = grouping.index((key, step) for step in plan.steps for key in step.mends)
    errors = {same[0].key: same for same in grouping.by(plan.errors, lambda error: error.key)}
    entries = catalogue.entries()
    steps: list[Step] = []
    unfixed = list(plan.unmended)
    dropped: dict[str, str] = {}
    for step in plan.steps:
        in_the_way = [error for key in obstacles.get(step.id, ()) for error in errors.get(key, ())]
        in_the_way = [e for e in in_the_way if e.host == step.host or not entries[e.id].is_local]
        first = [(error, _fixing(error, fixers.get(error.key, ()))) for error in in_the_way]
        reasons = [_reason(error, step) for error, ids in first if not ids]
        reasons += (dropped[name] for name in step.needs if name in dropped)
        if reasons:
            dropped[step.id] = reasons[0]
            reason = reasons[0] + later_needs(step.risks)
            unfixed += (Unfixed(host=step.host, finding=key, reason=reason) for key in step.mends)
        elif first:
            needs = [*step.needs, *(name for _, ids in first for name in ids)]
            steps.append(replace(step, needs=list(dict.fromkeys(needs))))
        else:
            steps.append(step)
    return replace(plan, steps=_in_order(steps), unmended=unfixed)


def _in_order(steps: list[Step]) -> list[Step]:
    """A step that needs one of a later area comes right after it, and takes its own followers."""
    ordered: list[Step] = []
    waiting: list[Step] = []
    area_of = {step.id: step.area for step in steps}
    for step in steps:
        waiting.append(step)
        while ready := [s for s in waiting if _is_ready(s, area_of, {each.id for each in ordered})]:
            ordered += ready
            waiting = [each for each in waiting if each not in ready]
    return ordered + waiting


def _is_ready(step: Step, area_of: Mapping[str, str], placed: set[str]) -> bool:
    return all(name in placed or area_of.get(name, step.area) == step.area for name in step.needs)


def with_witnesses(plan: Plan, witnesses: Mapping[str, Sequence[str]]) -> Plan:
    """After a cause is fixed, the nodes that reported its symptoms must be read again.

    `witnesses` has those nodes by area.
    """
    reported_by: dict[str, set[str]] = {}
    for finding in plan.findings:
        for key in finding.may_follow:
            if hosts := witnesses.get(finding.id.partition(".")[0]):
                reported_by.setdefault(key, set()).update(hosts)

    def shown(step: Step) -> Step:
        hosts = {host for key in step.mends for host in reported_by.get(key, ())}
        return replace(step, shows_on=sorted({*hosts, *step.shows_on})) if hosts else step

    return replace(plan, steps=list(map(shown, plan.steps))) if reported_by else plan


def _fixing(error: Finding, steps: Sequence[Step]) -> list[str]:
    return [step.id for step in steps if error.host in (None, step.host)]


def _reason(error: Finding, step: Step) -> str:
    place = f" on {error.host}" if error.host else ""
    return (
        f"The repair would fail because of {error.key}{place}, which this plan does not fix."
        f" Fix that first, or try anyway with --only {step.area}."
    )
