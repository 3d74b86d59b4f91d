"""Decides which steps may be made, and in what order."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby
from shlex import quote

from kuberemedy.core import grouping
from kuberemedy.core.plan import Step, Unfixed

# A node's three calls, each with a slow connection, and a share of the probes' time-outs.
_SECONDS_A_NODE = 10
# A batch is sized to use this part of the undo timer.
_SHARE_OF_TIMER = 1 / 3
_OUTSIDE = "It is outside the limit."


def permitted(
    steps: Sequence[Step],
    allow: Collection[str],
    hosts: Collection[str],
    skipped: Mapping[str, str] | None = None,
) -> tuple[list[Step], list[Unfixed]]:
    """`skipped` has the steps that are held back already, each with the reason."""
    reasons = dict(skipped or {})
    for step in steps:
        if step.runs_on == "hand":
            reasons[step.id] = "It was read from a file. Run the plan's commands by hand."
        elif step.runs_on == "node" and step.host not in hosts:
            reasons[step.id] = _OUTSIDE
        elif lacking := [risk for risk in step.risks if risk.allow not in allow]:
            why = dict.fromkeys(f"{risk.reason.rstrip('.')}." for risk in lacking)
            options = dict.fromkeys(f"--allow {quote(risk.allow)}" for risk in lacking)
            reasons[step.id] = " ".join([*why, "It needs", *options])
    # A group is made whole or not at all.
    needs = {
        s.id: [*s.needs, *(o.id for o in steps if o.group == s.group)] for s in steps if s.group
    }
    needs |= {step.id: step.needs for step in steps if not step.group}
    while blocked := [s for s in steps if s.id not in reasons and reasons.keys() & needs[s.id]]:
        causes = [step for step in steps if step.id in reasons]
        for step in blocked:
            needed = next(each for each in causes if each.id in needs[step.id])
            state = "is outside the limit" if reasons[needed.id] == _OUTSIDE else "is held back"
            where = f" on {needed.host}" if needed.host else ""
            reasons[step.id] = f"It needs a repair{where} that {state}: {needed.summary}"
    held = [
        Unfixed(host=step.host, finding=finding, reason=reasons[step.id])
        for step in steps
        if step.id in reasons
        for finding in step.mends
    ]
    return [step for step in steps if step.id not in reasons], held


def batch_size(undo_after: int, forks: int, at_most: int | None) -> int:
    size = max(int(forks * undo_after * _SHARE_OF_TIMER / _SECONDS_A_NODE), 1)
    return min(size, at_most or size)


def waves(steps: Sequence[Step], size: int) -> list[list[Step]]:
    """Areas keep their order. A step with no timer and no phase is a wave of its own."""
    found: list[list[Step]] = []
    for _, same in groupby(
        _by_phase(steps), lambda s: (s.area, s.group, s.phase, s.undo, s.runs_on)
    ):
        alike = list(same)
        if alike[0].undo == "timed":
            found += _node_waves(alike, size)
        elif alike[0].phase and alike[0].runs_on == "node":
            by_host = grouping.by(alike, lambda step: step.host)
            batches = (by_host[first : first + size] for first in range(0, len(by_host), size))
            found += ([step for own in batch for step in own] for batch in batches)
        else:
            found += ([step] for step in alike)
    return found


def _by_phase(steps: Sequence[Step]) -> list[Step]:
    """Each group takes the place of its first step."""
    units = grouping.by(enumerate(steps), lambda pair: pair[1].group or pair[0])
    return [step for unit in units for _, step in sorted(unit, key=lambda pair: pair[1].phase)]


def _node_waves(steps: Sequence[Step], size: int) -> list[list[Step]]:
    """The fewest nodes that can be verified alone go first, then batches. A node goes once."""
    by_host: dict[str, list[Step]] = {}
    for step in steps:
        by_host.setdefault(step.host, []).append(step)
    host_of = {step.id: step.host for step in steps}
    needs = {
        host: {host_of[name] for step in own for name in step.needs if name in host_of}
        for host, own in by_host.items()
    }
    # A node that probes for others is called in their waves too. Early, that costs the least.
    sources = [check.source for step in steps for check in step.proofs]
    probes_sent = {host: sources.count(host) for host in set(sources)}
    first = min(by_host, key=lambda h: (len(_with_needs([h], needs)), -probes_sent.get(h, 0)))
    batches = [_with_needs([first], needs), []]
    done = set(batches[0])
    for host in by_host:
        group = [each for each in _with_needs([host], needs) if each not in done]
        if batches[-1] and len(batches[-1]) + len(group) > size:
            batches.append([])
        batches[-1] += group
        done.update(group)
    return [[step for host in batch for step in by_host[host]] for batch in batches if batch]


def _with_needs(hosts: Iterable[str], needs: Mapping[str, set[str]]) -> list[str]:
    group = list(hosts)
    for host in group:
        group += sorted(needs[host].difference(group))
    return group
