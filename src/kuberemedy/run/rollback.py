"""Chooses what a rollback undoes. For a node's change, the node's own journal has the last word."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby

from kuberemedy.errors import BusyError, InputError
from kuberemedy.run import approval, controller_steps, history, leftovers, lock
from kuberemedy.run.calls import Wave
from kuberemedy.run.folder import RunFolder
from kuberemedy.run.history import IN_PLACE, Change, Run
from kuberemedy.run.options import Request
from kuberemedy.snapshot import Node, NodeChange

CHOSEN = "rolled-back-run"


def decide(folder: RunFolder, nodes: Mapping[str, Node]) -> list[Wave]:
    request = folder.request
    lock.take(folder, [], holds=False)
    run = _choose(folder, nodes)
    left_out = set(request.hosts) - set(request.selected)
    due = [c for c in reversed(run.changes) if c.state in IN_PLACE and c.host not in left_out]
    folder.put(CHOSEN, replace(run, changes=due))
    lock.take(folder, leftovers.targets_of(RunFolder(run.id)), holds=bool(due))
    if due and not request.check:
        folder.reserve_room()
    if request.check or not due or not approval.is_given(folder, replace(run, changes=due)):
        return []
    on_nodes: list[tuple[str, NodeChange]] = []
    for change in sorted(due, key=lambda each: each.id, reverse=True):
        node = nodes.get(change.host)
        if own := next((c for c in (node.changes if node else ()) if c.change == change.id), None):
            on_nodes.append((change.host, own))
        elif not controller_steps.roll_back(folder, run.id, change):
            _out_of_reach(folder, run, change, node)
    return _waves(on_nodes)


def outcome(folder: RunFolder, own: Run) -> Run:
    """The chosen run's changes, as the rollback left them."""
    chosen = folder.get(CHOSEN, Run)
    after = {(change.host, change.id): change for change in own.changes}
    changes = [after.get((change.host, change.id), change) for change in chosen.changes]
    state = "cancelled" if folder.request.check and changes else own.state
    return replace(own, id=chosen.id, changes=changes, state=state)


def _waves(changes: list[tuple[str, NodeChange]]) -> list[Wave]:
    """What was made on one node at a time is undone on one node at a time."""
    waves = []
    for _, together in groupby(changes, lambda pair: pair[1].has_timer or pair[1].change):
        rollbacks: dict[str, list[NodeChange]] = {}
        for host, change in together:
            rollbacks.setdefault(host, []).append(change)
        waves.append(Wave(rollbacks=rollbacks))
    return waves


def _choose(folder: RunFolder, nodes: Mapping[str, Node]) -> Run:
    request = folder.request
    on_nodes = {r for n in nodes.values() for c in n.changes for r in c.runs}
    # Another cluster's hosts may well have the same names.
    ours = [r for r in history.runs(nodes) if r.id in on_nodes or _is_from_here(r, request)]
    if wanted := request.options.run_id:
        candidates = [run for run in ours if run.id == wanted]
    else:
        lasting = (*IN_PLACE, "rolled-back")
        candidates = [run for run in ours if any(c.state in lasting for c in run.changes)]
    if not candidates:
        unread = [f"{name} could not be read: {n.error}." for name, n in nodes.items() if n.error]
        what = f"There is no run {wanted}" if wanted else "No run has changed anything"
        where = "in this inventory." if nodes else f"in {request.server}."
        if not request.inventory:
            where = "in files. For a cluster, rollback needs -i INVENTORY or --kubeconfig."
        raise InputError(" ".join([f"{what} {where}", *unread[:3]]))
    if candidates[-1].state == "running":
        raise BusyError(f"Run {candidates[-1].id} is still going. Stop it, or wait for it.")
    return candidates[-1]


def _is_from_here(run: Run, request: Request) -> bool:
    on_server = any(change.host == request.server for change in run.changes)
    is_of_files = not run.inventory and not request.hosts and not request.options.kubeconfig
    return run.inventory == request.inventory or on_server or is_of_files


def _out_of_reach(folder: RunFolder, run: Run, change: Change, node: Node | None) -> None:
    kept = NodeChange(change=change.id, run=run.id, state=change.state, steps=change.steps)
    if node and not node.error and change.state == "unknown":
        kept = replace(kept, state="refused", detail="it never reached the node")
        history.record(RunFolder(run.id), change.host, kept, kept.detail)
    else:
        why = (node.error or "the node has no record of it") if node else "not in the inventory"
        kept = replace(kept, detail=f"not rolled back: {why}")
    history.record(folder, change.host, kept, kept.detail)
