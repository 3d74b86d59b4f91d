"""The controller's part of a run: it begins, decides each round, and finishes."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kuberemedy.core import storage
from kuberemedy.core.errors import ExitCode, InputError
from kuberemedy.core.findings import Report
from kuberemedy.core.plan import Plan
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.core.wording import count
from kuberemedy.engine import (
    cluster,
    handover,
    history,
    lock,
    presence,
    readings,
    rollback,
    rounds,
    status,
)
from kuberemedy.engine.damage import AFTER, BEFORE
from kuberemedy.engine.folder import CANCEL, RunFolder
from kuberemedy.engine.history import Run
from kuberemedy.engine.journal import EventKind
from kuberemedy.engine.options import Command, Options, Request
from kuberemedy.engine.readings import APPROVED, SNAPSHOT
from kuberemedy.engine.rounds import PROGRESS, Progress
from kuberemedy.engine.waves import Wave
from kuberemedy.inputs import foreign, inventory, redaction
from kuberemedy.kube import view
from kuberemedy.planning import analysis, areas, preflight, silencing, staleness

RESULT, ERROR = "result", "error"


def begin(request: Request, play: str = "") -> RunFolder:
    options = request.options
    if request.command is Command.SNAPSHOT and not options.snapshot_file:
        raise InputError("snapshot needs the variable kuberemedy_snapshot_file.")
    approved = _approved(options) if request.command.follows_a_plan else None
    if request.command.undoes and options.packed_undo:
        restored = handover.restore(options.packed_undo, request.inventory)
        options = replace(options, run_id=options.run_id or restored)
    options = replace(options, packed_plan=None, packed_undo=None)
    if request.command is Command.PREFLIGHT:
        options = replace(options, only=options.change.areas(options.only))
    if request.command.is_about_runs:
        options = replace(options, only=presence.areas_to_read())
    if approved:
        on_nodes = {step.host for step in approved.steps if step.runs_on == "node"}
        if unknown := sorted(on_nodes - set(request.hosts)):
            raise InputError(f"The plan changes {unknown[0]}, which is not in this inventory.")
        offline = bool(approved.files) and not (approved.server or approved.hosts)
        options = replace(options, only=approved.areas, files=approved.files, offline=offline)
        options = replace(options, silence=[*options.silence, *silencing.of_plan(approved)])
    request = cluster.scoped(replace(request, options=options))
    if request.hosts and not request.selected:
        raise InputError("The limit matches no node of the cluster.")
    nodes = f"{count(len(request.hosts), 'node')} of " if request.hosts else ""
    source = ", ".join(request.inventory or options.files) or "the journals"
    folder = _folder_for(request, play)
    folder.put("request", request)
    folder.put(PROGRESS, Progress(waves=_waves_so_far(folder)))
    if approved:
        folder.put(APPROVED, approved)
    folder.journal.write(
        EventKind.BEGUN,
        f"{request.command}: reading {nodes}{source}",
        command=request.command,
        inventory=request.inventory,
        nodes=list(request.hosts),
        play=play,
        pid=request.pid,
        process_start=history.process_start(request.pid),
    )
    if request.command.makes_changes:
        lock.begin(folder)
    return folder


def _folder_for(request: Request, play: str) -> RunFolder:
    """A play with `serial`, which `play` names, begins once for each batch. All are one run."""
    if request.caller:
        return RunFolder(request.caller.run)
    wanted = {
        "play": play,
        "command": request.command,
        "pid": request.pid,
        "process_start": history.process_start(request.pid),
    }
    for folder in RunFolder.recent()[::-1] if play and request.may_change else ():
        if wanted.items() <= folder.journal.begun.items():
            folder.file("request").parent.mkdir(0o700, exist_ok=True)
            return folder
    return RunFolder.create()


def _waves_so_far(folder: RunFolder) -> int:
    """The next batch numbers its changes from here."""
    changes = history.changes_of(folder)
    own = (change.partition(".") for _, change in changes)
    return max((int(number) for run, _, number in own if run == folder.id), default=0)


def _approved(options: Options) -> Plan:
    if not (options.plan_file or options.packed_plan):
        raise InputError(f"apply needs the variable kuberemedy_plan_file, or {handover.PLAN}.")
    plan = Plan.load(options.plan_file) if options.plan_file else handover.plan(options.packed_plan)
    staleness.require_applicable(plan)
    foreign.require_named(plan, options.plan_file, options.files)
    return plan


def decide(folder: RunFolder) -> dict[str, Wave]:
    """Plans a round from what was observed, and names its waves."""
    progress = folder.get(PROGRESS, Progress)
    progress.round += 1
    if folder.request.may_change and progress.round == 1:
        _learn(folder)
    if folder.request.command.undoes:
        waves = rollback.decide(folder)
    else:
        waves = rounds.waves(folder, progress)
    named = {f"wave-{progress.round}-{number}": wave for number, wave in enumerate(waves, 1)}
    for name, wave in named.items():
        folder.put(name, wave)
    folder.put(PROGRESS, progress)
    return named


def to_read_after(folder: RunFolder, waves: Collection[Wave]) -> list[str]:
    """The nodes whose readings these waves outdate. Reading a node also ends the claim on it."""
    hosts = {host for wave in waves for step in wave.steps for host in step.shows_on}
    hosts.update(host for wave in waves for host in wave.claims)
    hosts.update(rollback.to_read_again(folder))
    if folder.request.command.repairs:
        hosts.update(host for wave in waves if wave.undo for host in wave.undo.on_nodes)
    return sorted(hosts.intersection(folder.request.hosts))


def finish(folder: RunFolder) -> Report:
    request = folder.request
    result = _RESULTS[request.command](folder)
    if request.caller:
        folder.put(RESULT, result)
    else:
        folder.tidy()
    return result


def failures_of(
    request: Request, result: Report, other_batches: Collection[str] = ()
) -> dict[str, list[str]]:
    """By host of the play, why the playbook fails. The first host answers for the cluster.

    Under `serial`, each batch answers for its own hosts.
    """
    theirs = {f.key for f in result.errors if f.host in other_batches}
    own = (f for f in result.findings if f.host not in other_batches)
    result = replace(result, findings=[f for f in own if not theirs.intersection(f.may_follow)])
    reasons = [(f.host, f.summary) for f in result.errors]
    if request.may_change and isinstance(result, Run):
        # A verdict that is merely undecided does not fail it. Each area has an `.unreadable`.
        unread = (f for f in result.findings if f.id.endswith(".unreadable"))
        reasons += [(f.host, f.summary) for f in unread if f.host in request.selected]
        # A desired state that could not even be checked has not been reached.
        reasons += [(None, item.reason) for item in result.unmended if item.host is None]
        if result.exit_code not in (ExitCode.OK, ExitCode.UNCHECKED):
            goal = "rolled-back" if result.is_rollback else "confirmed"
            missed = [c for c in result.changes if c.state != goal]
            reasons += [(c.host, f"Its change is {c.state}: {c.detail}") for c in missed]
            reasons = reasons or [(None, "The run did not succeed.")]
    elif not (request.options.fail_on_error or request.command is Command.BACKUP):
        return {}
    found: dict[str, list[str]] = {}
    in_play = [(host, reason) for host, reason in reasons if host in request.play_hosts]
    for host, reason in in_play or [(request.play_hosts[0], reason) for _, reason in reasons]:
        found.setdefault(host, []).append(reason)
    return found


def _learn(folder: RunFolder) -> None:
    history.learn_from(nodes := folder.nodes())
    history.close_unsent(nodes, folder.request.inventory)


def _status(folder: RunFolder) -> Report:
    _learn(folder)
    found = status.of(folder.nodes(), folder.request.inventory, lambda: readings.snapshot(folder))
    return replace(found, findings=[*found.findings, *cluster.findings(folder)])


def _save_snapshot(folder: RunFolder) -> Report:
    snapshot, path = readings.snapshot(folder), folder.request.options.snapshot_file or ""
    redaction.redacted(snapshot, areas.every()).save(path)
    kinds = areas.kinds()
    unread = [*analysis.node_findings(snapshot.nodes), *view.findings(snapshot.cluster, kinds)]
    findings = [*unread, *cluster.findings(folder)]
    return Report(findings=findings, checked=[f"The snapshot is in {path}."])


def _report_backups(folder: RunFolder) -> Report:
    snapshot, request = readings.snapshot(folder), folder.request
    (backups,) = (area.backups for area in areas.every(request.options.only) if area.backups)
    report = backups.report(snapshot, request.check)
    servers = inventory.hosts_with(snapshot.nodes, "control-plane", "etcd")
    unread = {host: snapshot.nodes[host] for host in servers if host in request.selected}
    return replace(report, findings=[*report.findings, *analysis.node_findings(unread)])


def _preflight(folder: RunFolder) -> Report:
    given = folder.request.options
    return preflight.report(readings.snapshot(folder), given.change, given.only, given.silence)


def _save_plan(folder: RunFolder) -> Report:
    plan = readings.plan(folder)
    if path := folder.request.options.plan_file:
        plan.save(path)
    return plan


def _end_repair(folder: RunFolder) -> Report:
    plan, progress = readings.plan(folder), folder.get(PROGRESS, Progress)
    # A repair may have brought steps to light for which no round was allowed.
    plans_again = folder.request.command.plans_again
    held = rounds.permitted(folder, plan.steps)[1] if plans_again else progress.held
    more = {"unmended": [*plan.unmended, *held], "causes": progress.causes}
    run = _end(folder, **{**storage.plain(analysis.report_of(plan)), **storage.plain(more)})
    if (folder.path / BEFORE).exists():
        with suppress(InputError):  # A full disk costs the report only its figures.
            folder.get(SNAPSHOT, Snapshot).save(folder.path / AFTER)
    return history.naming_damage(run, folder.request.inventory)


def _end_rollback(folder: RunFolder) -> Report:
    run = rollback.outcome(folder, _end(folder))
    return replace(run, findings=[*run.findings, *cluster.findings(folder)])


def _end(folder: RunFolder, **result: Any) -> Run:
    state = "cancelled" if folder.has(CANCEL) else "finished"
    folder.journal.write(EventKind.ENDED, f"run {state}", sync=True, state=state, **result)
    run = history.read_run(folder)
    assert run is not None
    return run


_RESULTS: dict[Command, Callable[[RunFolder], Report]] = {
    Command.DIAGNOSE: lambda folder: analysis.report_of(readings.plan(folder)),
    Command.PLAN: _save_plan,
    Command.PREFLIGHT: _preflight,
    Command.APPLY: _end_repair,
    Command.FIX: _end_repair,
    Command.ROLLBACK: _end_rollback,
    Command.STATUS: _status,
    Command.SNAPSHOT: _save_snapshot,
    Command.BACKUP: _report_backups,
}
