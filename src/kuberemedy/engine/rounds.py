"""The rounds of a repair: which steps each one makes, and whether another is needed."""

import time
from dataclasses import dataclass, field, replace

from kuberemedy.core import grouping, storage
from kuberemedy.core.findings import Finding
from kuberemedy.core.plan import Plan, Step, Unfixed
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.core.wording import listed
from kuberemedy.engine import (
    approval,
    cluster,
    failures,
    history,
    leftovers,
    lock,
    phases,
    readings,
    recovery,
    schedule,
)
from kuberemedy.engine.damage import BEFORE, FIRST_PLAN
from kuberemedy.engine.folder import RunFolder
from kuberemedy.engine.journal import EventKind
from kuberemedy.engine.readings import APPROVED, CLUSTER, SNAPSHOT
from kuberemedy.engine.waves import Wave
from kuberemedy.planning import staleness

# One fault can hide another, but not without end.
MOST_ROUNDS = 5
PROGRESS = "progress"


@dataclass
class Progress:
    round: int = 0
    waves: int = 0
    tried: list[str] = field(default_factory=list)
    held: list[Unfixed] = field(default_factory=list)
    causes: list[Finding] = field(default_factory=list)
    confirmed: int = 0
    most_rounds: int = MOST_ROUNDS
    # When the wait for the cluster to recover ends. 0 until it has begun.
    waits_until: float = 0
    # The run is undoing, or has undone, the groups that it could not finish.
    is_undoing: bool = False


def waves(folder: RunFolder, progress: Progress) -> list[Wave]:
    if progress.is_undoing:
        return phases.undo_own(folder)
    if progress.waits_until and folder.has(APPROVED):
        return []
    request, plan = folder.request, readings.plan(folder)
    steps = [step for step in plan.steps if step.id not in progress.tried]
    targets = [*_in_cluster(folder), *lock.file_targets(request.options.files)]
    if progress.round == 1:
        # First, since another run's change would look like a plan that has gone stale.
        lock.take(folder, targets, holds=False)
    half_made = []
    if folder.has(APPROVED):
        steps = staleness.steps_still_due(folder.get(APPROVED, Plan), plan)
    elif progress.round == 1:
        half_made = list(phases.left_by_others(folder, targets))
        undos = [step for run, due in half_made for step in phases.as_steps(run, due)]
        if unfinished := undos or leftovers.steps(folder, targets):
            # The other steps were planned from a change half made, so they wait for the next round.
            steps, progress.most_rounds = unfinished, MOST_ROUNDS + 1
    steps, progress.held = permitted(folder, steps)
    progress.tried += [step.id for step in steps]
    if not (steps and _is_approved(folder, plan, steps, progress)):
        return []
    if half_made:
        chosen = {step.resumes for step in steps}
        due = ((run, [c for c in changes if c.id in chosen]) for run, changes in half_made)
        return [wave for run, changes in due for wave in phases.undo_others(folder, run, changes)]
    options = request.options
    size = schedule.batch_size(options.undo_after, request.forks, options.batch_size)
    found = schedule.waves(steps, size)
    first, progress.waves = progress.waves + 1, progress.waves + len(found)
    return [
        Wave(change=batch[0].resumes or f"{folder.id}.{number:04}", steps=batch)
        for number, batch in enumerate(found, first)
    ]


def permitted(folder: RunFolder, steps: list[Step]) -> tuple[list[Step], list[Unfixed]]:
    tried, planned = set(folder.get(PROGRESS, Progress).tried), readings.plan(folder).steps
    still_due = tried.intersection(step.id for step in planned)
    # A saved plan may have only a part of a group that is planned now.
    chosen = tried.union(step.id for step in steps)
    lacking = {step.group: step.id for step in planned if step.group and step.id not in chosen}
    skipped = {}
    for step in (each for each in steps if each.id not in tried):
        for name in still_due.intersection(step.needs):
            skipped[step.id] = f"It needs {name}, whose fault is still there."
        if step.group in lacking:
            skipped[step.id] = f"It needs {lacking[step.group]}, which is not in the saved plan."
    skipped |= failures.skipped(folder, steps) | cluster.held_back(folder, steps)
    return schedule.permitted(steps, folder.request.options.allow, folder.request.selected, skipped)


def review(folder: RunFolder) -> list[str] | None:
    """The hosts to read again for another round, or None if the run is over."""
    progress = folder.get(PROGRESS, Progress)
    if progress.is_undoing:
        phases.record_failed_undos(folder)
        return None
    if unfinished := phases.unfinished(folder):
        progress.is_undoing = True
        hosts = sorted({change.host for change in unfinished}.intersection(folder.request.hosts))
    elif not folder.request.command.repairs or failures.has_stopped(folder):
        return None
    elif (for_steps := _for_more_steps(folder, progress)) is not None:
        hosts = for_steps
    elif (for_recovery := _for_recovery(folder, progress)) is not None:
        hosts = for_recovery
    else:
        return None
    folder.put(PROGRESS, progress)
    return hosts


def _in_cluster(folder: RunFolder) -> list[str]:
    return folder.find(CLUSTER, list[str]) or []


def _is_approved(folder: RunFolder, plan: Plan, steps: list[Step], progress: Progress) -> bool:
    """Takes the lock and asks. If the answer is yes, it stores what must outlast the run."""
    files = folder.request.options.files if any(step.is_of_files for step in steps) else []
    targets = [*_in_cluster(folder), *lock.file_targets(files)]
    lock.take(folder, targets, holds=True)
    message = f"planned changes on {grouping.places(steps)}, as run {folder.id}"
    folder.journal.write(EventKind.PLANNED, message, steps=storage.plain(steps), targets=targets)
    proposal = replace(plan, steps=steps, unmended=[*plan.unmended, *progress.held])
    if folder.request.check or not approval.is_given(folder, proposal):
        return False
    fixes = {(host, key) for step in steps for key in step.mends for host in (step.host, None)}
    progress.causes += (f for f in plan.findings if (f.host, f.key) in fixes)
    if progress.round == 1:
        folder.reserve_room()
    if not (folder.path / FIRST_PLAN).exists():
        folder.get(SNAPSHOT, Snapshot).save(folder.path / BEFORE)
        plan.save(folder.path / FIRST_PLAN)
    return True


def _for_more_steps(folder: RunFolder, progress: Progress) -> list[str] | None:
    done = sum(c.state in ("confirmed", "superseded") for c in history.changes_of(folder).values())
    done += len(folder.journal.of_kind(EventKind.TAKEN_UP))
    is_worthwhile = done > progress.confirmed and progress.round < progress.most_rounds
    if not (folder.request.command.plans_again and is_worthwhile):
        return None
    progress.confirmed = done
    # Each changed node was read again as it confirmed. Only the unread need a call.
    unread = [name for name, node in folder.nodes().items() if node.error and node.selected]
    unread += [host for host in cluster.to_read_again(folder) if host not in unread]
    steps = permitted(folder, readings.plan(folder).steps)[0]
    return unread if unread or any(step.id not in progress.tried for step in steps) else None


def _for_recovery(folder: RunFolder, progress: Progress) -> list[str] | None:
    run, nodes, names = history.read_run(folder), folder.nodes(), history.steps_made(folder)
    made = [step for step in run.steps if step.id in names] if run else []
    symptoms = recovery.awaited(readings.plan(folder).errors, made, nodes) if made else []
    until = progress.waits_until or time.time() + recovery.SECONDS
    if not symptoms or time.time() > until:
        return None
    if progress.waits_until:
        time.sleep(recovery.PAUSE_SECONDS)
    else:
        keys = listed((each.key for each in symptoms), 3)
        message = f"waiting up to {recovery.SECONDS} s for the end of {keys}"
        folder.journal.write(EventKind.WAITING, message)
    # A round of waiting does not count among the few in which steps are made.
    progress.waits_until, progress.most_rounds = until, progress.most_rounds + 1
    return recovery.witnesses(symptoms, nodes)
