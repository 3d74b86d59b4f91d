"""Puts the undo of a run's changes in order, for a rollback and for an unfinished group."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from kuberemedy.core.snapshot import Node, NodeChange
from kuberemedy.engine import history, leftovers, webhook_undo
from kuberemedy.engine.folder import RunFolder
from kuberemedy.engine.history import Change, Run
from kuberemedy.engine.leftovers import Leftover
from kuberemedy.engine.waves import Undo, Wave

BEGUN = "its rollback was begun, and has not ended"


def waves(folder: RunFolder, run: Run, due: Sequence[Change], reason: str = "") -> list[Wave]:
    """Objects and files go first, since a node's undo may cut the API server off.

    Only a group's changes keep their exact reverse order.
    """
    first: list[tuple[Change, Leftover | NodeChange]] = []
    rest: list[tuple[Change, Leftover | NodeChange]] = []
    journal, nodes = RunFolder(run.id), folder.nodes()
    for change in sorted(due, key=lambda each: each.id, reverse=True):
        node = nodes.get(change.host)
        if own := next((c for c in (node.changes if node else ()) if c.change == change.id), None):
            rest.append((change, own))
        elif left := leftovers.find(journal, change.id):
            (rest if run.group_of(change) else first).append((change, left))
        else:
            _record_out_of_reach(folder, run, change, node)
    # A closed webhook could refuse the other undos, or the pods that they start.
    first.sort(key=lambda p: isinstance(p[1], Leftover) and webhook_undo.closes_a_webhook(p[1]))

    def together(pair: tuple[Change, Leftover | NodeChange]) -> str:
        """What was made on one node at a time is undone on one node at a time."""
        change, made = pair
        is_timed = isinstance(made, NodeChange) and made.has_timer
        return "timed" if is_timed and not run.group_of(change) else change.id

    return [_wave(run, list(same), reason) for _, same in groupby([*first, *rest], together)]


def obstacle(folder: RunFolder, undo: Undo) -> str:
    """Why the wave's changes must stay. It is empty if they need not."""
    now = history.changes_of(folder)
    staying = (host for host, n in undo.after if (host, n) not in now or now[host, n].is_open)
    return next((f"a later phase of its repair is still in place on {h}" for h in staying), "")


def _wave(run: Run, same: list[tuple[Change, Leftover | NodeChange]], reason: str) -> Wave:
    change, made = same[0]
    group = run.group_of(change)
    later = (c for c in run.changes if group and run.group_of(c) == group and c.id > change.id)
    undo = Undo(after=[(c.host, c.id) for c in later if c.is_open], reason=reason)
    if isinstance(made, Leftover):
        return Wave(change=change.id, steps=[replace(made.step, shows_on=[])], undo=undo)
    for change, made in same:
        assert isinstance(made, NodeChange)
        undo.on_nodes.setdefault(change.host, []).append(made)
    return Wave(undo=undo)


def _record_out_of_reach(folder: RunFolder, run: Run, change: Change, node: Node | None) -> None:
    problem = node and (node.error or node.damaged.get(change.id))
    if node and not problem and change.state == "unknown":
        kept = change.as_recorded("refused", history.NEVER_SENT)
        if run.id != folder.id:
            history.record(RunFolder(run.id), change.host, kept, kept.detail)
    else:
        why = (problem or "the node has no record of it") if node else "not in the inventory"
        if run.damage and not node:
            why = "its undo is not in the journal, and it is not a node of the inventory"
        kept = change.as_recorded(change.recorded_state, f"{history.NOT_ROLLED_BACK}: {why}")
    history.record(folder, change.host, kept, kept.detail)
