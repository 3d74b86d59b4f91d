"""Chooses what a rollback undoes. For a node's change, the node's own journal decides."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from kuberemedy.core.errors import BusyError, InputError, KuberemedyError
from kuberemedy.core.findings import Finding
from kuberemedy.core.plan import Unfixed
from kuberemedy.core.snapshot import Node, Snapshot
from kuberemedy.core.wording import count
from kuberemedy.engine import (
    approval,
    history,
    leftovers,
    lock,
    presence,
    readings,
    recurrence,
    undoing,
    webhook_undo,
)
from kuberemedy.engine.folder import RunFolder
from kuberemedy.engine.history import ALREADY_GONE, IN_PLACE, Change, Remaining, Run
from kuberemedy.engine.journal import EventKind
from kuberemedy.engine.options import Request
from kuberemedy.engine.presence import Sightings
from kuberemedy.engine.waves import Wave
from kuberemedy.planning import analysis

CHOSEN = "rolled-back-run"
_CLUSTER, _GONE, _READ_AGAIN = "rolled-back-cluster", "already-gone", "read-again"
_RETURNS = "run.fault-returns"


def decide(folder: RunFolder) -> list[Wave]:
    request, nodes = folder.request, folder.nodes()
    lock.take(folder, [], holds=False)
    snapshot = None
    with suppress(KuberemedyError):  # An undo needs no diagnosis.
        snapshot = readings.snapshot(folder)
    folder.put(_CLUSTER, snapshot.cluster.uid if snapshot and snapshot.cluster else "")
    ours = _runs_here(folder, nodes)[0]
    run = _choose(ours, request, nodes)
    due = [c for c in reversed(run.changes) if _is_due(c, request)]
    seen = presence.look([replace(run, changes=due)], nodes, request.inventory)
    due = [_foreseen(change, seen) for change in due]
    findings = [*_returning(run.id, due, seen, snapshot), *(f for r in ours for f in r.damage)]
    # Such a record may be the only trace of a later run.
    broken = (f for f in analysis.node_findings(nodes) if f.id == "node.journal-damaged")
    findings += (finding for finding in broken if finding.subject > run.id)
    chosen = replace(run, changes=due, findings=findings)
    folder.put(CHOSEN, chosen)
    folder.put(_GONE, [place for place, each in seen.items() if each.is_gone])
    lock.take(folder, leftovers.targets_of(RunFolder(run.id)), holds=bool(due))
    if due and not request.check:
        folder.reserve_room()
    if request.check or not due or not approval.is_given(folder, chosen):
        return []
    for finding in () if request.caller and request.caller.asks else findings:
        folder.journal.write(EventKind.WARNING, finding.summary, finding.host)
    # This undo may take away what an earlier run made too.
    others = {c.host for r in ours if r.id != run.id for c in r.changes if c.is_open}
    folder.put(_READ_AGAIN, sorted(others & {change.host for change in due} & set(nodes)))
    return undoing.waves(folder, run, due)


def to_read_again(folder: RunFolder) -> list[str]:
    return folder.find(_READ_AGAIN, list[str]) or []


def outcome(folder: RunFolder, own: Run) -> Run:
    """The chosen run's changes, as the rollback left them, and what remains in place."""
    chosen, gone = folder.get(CHOSEN, Run), folder.get(_GONE, list[tuple[str, str]])
    nodes = folder.nodes()
    after = {(change.host, change.id): change for change in own.changes}

    def left(change: Change) -> Change:
        if (now := after.get((change.host, change.id))) is None:
            return change
        is_gone = now.state == "rolled-back" and (change.host, change.id) in gone
        return replace(now, fixes=change.fixes, detail=ALREADY_GONE if is_gone else now.detail)

    changes = list(map(left, chosen.changes))
    state = "cancelled" if folder.request.check and changes else own.state
    done = [c for c in changes if c.state == "rolled-back" or folder.request.check]
    back = {(change.host, key) for change in done for key in change.fixes}
    findings = [f for f in chosen.findings if f.id != _RETURNS or (f.host, f.subject) in back]
    ours, others = _runs_here(folder, nodes)
    ours = [replace(run, changes=list(map(left, run.changes))) for run in ours]
    # It could not do all that it was asked, so a playbook fails.
    reason = "Its journal cannot be read, so changes of this run may remain."
    return replace(
        own,
        id=chosen.id,
        changes=changes,
        state=state,
        findings=findings,
        unmended=[Unfixed(host=None, finding=f.key, reason=reason) for f in chosen.damage],
        remaining=list(_remaining(ours, nodes, folder.request)),
        assumptions=list(_unseen(others, nodes)),
    )


def _runs_here(folder: RunFolder, nodes: Mapping[str, Node]) -> tuple[list[Run], list[Run]]:
    """The runs on these nodes, this cluster or files, and the others."""
    request, uid = folder.request, folder.get(_CLUSTER, str)
    # Another cluster's hosts may well have the same names.
    on_nodes = {r for n in nodes.values() for c in n.changes for r in c.runs}

    def is_here(run: Run) -> bool:
        if run.id in on_nodes or _is_from_here(run, request) or not run.command:
            return True
        folder = RunFolder(run.id)
        has_objects = any(leftovers.find(folder, change.id) for change in run.changes)
        return has_objects and lock.cluster_target(uid) in leftovers.targets_of(folder)

    runs = [(run, is_here(run)) for run in history.runs(nodes)]
    return [run for run, here in runs if here], [run for run, here in runs if not here]


def _choose(ours: list[Run], request: Request, nodes: Mapping[str, Node]) -> Run:
    """The latest with anything left. It skips no run that is damaged, or will not be undone.

    A later change may depend on an earlier one.
    """
    if wanted := request.options.run_id:
        candidates = [run for run in ours if run.id == wanted]
    else:
        candidates = [r for r in ours if r.damage or any(_is_due(c, request) for c in r.changes)]
        made = (*IN_PLACE, "rolled-back")
        candidates = candidates or [r for r in ours if any(c.state in made for c in r.changes)]
    if not candidates:
        unread = [f"{name} could not be read: {n.error}." for name, n in nodes.items() if n.error]
        what = f"There is no run {wanted}" if wanted else "No run has changed anything"
        where = "in this inventory." if nodes else f"in {request.server}."
        if not request.inventory:
            where = "in files. For a cluster, rollback needs -i INVENTORY or --kubeconfig."
        raise InputError(" ".join([f"{what} {where}", *unread[:3]]))
    if candidates[-1].state == "running":
        raise BusyError(f"Run {candidates[-1].id} is still running. Stop it, or wait for it.")
    return candidates[-1]


def _is_due(change: Change, request: Request) -> bool:
    is_left_out = change.host in request.hosts and change.host not in request.selected
    return change.is_open and not is_left_out


def _is_from_here(run: Run, request: Request) -> bool:
    on_server = any(change.host == request.server for change in run.changes)
    is_of_files = not run.inventory and not request.hosts and not request.options.kubeconfig
    return run.inventory == request.inventory or on_server or is_of_files


def _foreseen(change: Change, sightings: Sightings) -> Change:
    change, seen = presence.described(change, sightings), sightings.get((change.host, change.id))
    if seen and seen.final:
        return replace(change, detail=f"{history.NOT_ROLLED_BACK}: {seen.final}")
    return change


def _returning(
    run_id: str, due: list[Change], sightings: Sightings, snapshot: Snapshot | None
) -> Iterator[Finding]:
    """A webhook may be healthy by now. Any other fault comes back when its fix goes."""
    folder, plan = RunFolder(run_id), recurrence.first_plan(run_id)
    found = ((change.id, leftovers.find(folder, change.id)) for change in due)
    closing = {name: left for name, left in found if left and webhook_undo.closes_a_webhook(left)}
    diagnoser = recurrence.Diagnoser(
        (lambda: recurrence.with_undone(snapshot, list(closing.values()))) if snapshot else None
    )
    before = {(f.host, f.key): f for f in (plan.findings if plan else ())}
    # A node's change that is final keeps those before it in place.
    final = max((name for (_, name), seen in sightings.items() if seen.final), default="")
    for change in due:
        seen = sightings.get((change.host, change.id), presence.Seen())
        if (seen.missing and not seen.kept) or (seen.is_on_a_node and change.id <= final):
            continue
        faults = diagnoser.faults(run_id, change) if change.id in closing else None
        for key in change.fixes if faults is None else change.fixes[: bool(faults)]:
            old = next((f for (h, k), f in before.items() if k == key and h == change.host), None)
            old = faults[0] if faults else old or before.get((None, key))
            verb = "may put" if faults is None and change.id in closing else "puts"
            yield Finding(
                id=_RETURNS,
                severity="warning",
                host=change.host,
                subject=key,
                summary=f"The undo {verb} a fault back: {old.summary if old else f'{key}.'}",
            )


def _remaining(runs: list[Run], nodes: Mapping[str, Node], request: Request) -> Iterator[Remaining]:
    sightings = presence.look(runs, nodes, request.inventory)
    for run in reversed(runs):
        if changes := [presence.described(c, sightings) for c in run.changes if c.is_open]:
            yield Remaining(id=run.id, changes=changes)


def _unseen(others: list[Run], nodes: Mapping[str, Node]) -> Iterator[str]:
    if elsewhere := sum(any(c.is_open for c in run.changes) for run in others):
        yield (
            f"Not counted: {count(elsewhere, 'run')} with another inventory, cluster or files."
            " See `kuberemedy status`."
        )
    for name in (name for name, node in nodes.items() if node.error):
        yield f"{name} could not be read. It may hold changes that another controller made."
