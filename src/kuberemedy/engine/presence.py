"""Looks at whether confirmed changes are still in place: on nodes, in the API and in files."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from kuberemedy.core import storage
from kuberemedy.core.errors import InputError, KuberemedyError
from kuberemedy.core.snapshot import Node
from kuberemedy.engine import history, leftovers, node_code
from kuberemedy.engine.folder import RunFolder
from kuberemedy.engine.history import Change, Run
from kuberemedy.engine.leftovers import Leftover
from kuberemedy.kube import server
from kuberemedy.kube.looks import Looker
from kuberemedy.kube.server import NoAnswerError
from kuberemedy.planning import areas

# The name of the facts in which a node reports its changes.
FACTS = "changes"


@dataclass(frozen=True, kw_only=True)
class Seen:
    """One change as it is now."""

    # By the name of a rule, a field or a file: what is no longer as the change left it.
    missing: dict[str, str] = field(default_factory=dict)
    kept: list[str] = field(default_factory=list)
    # What the files that are loaded at boot have lost.
    unsaved: list[str] = field(default_factory=list)
    # Nothing is left to undo.
    is_gone: bool = False
    fixes: list[str] = field(default_factory=list)
    # Why it can never be undone.
    final: str = ""
    # Why it was not looked at, and whether that is only because its access was not given.
    error: str = ""
    is_elsewhere: bool = False
    is_on_a_node: bool = False


Sightings = dict[tuple[str, str], Seen]


def areas_to_read() -> list[str]:
    """For status and rollback. Any node may hold a change that another controller made."""
    on_nodes = [name for name in areas.names() if node_code.has_steps(name)]
    return [*on_nodes, *areas_with_objects()]


def areas_with_objects() -> list[str]:
    """The areas whose changes to API objects may still be in place."""
    found = set()
    for run in history.runs():
        folder = RunFolder(run.id)
        for change in (each for each in run.changes if each.is_open):
            if (left := leftovers.find(folder, change.id)) and left.step.is_of_a_cluster:
                found.add(left.step.area)
    return [name for name in areas.names() if name in found]


def look(runs: Iterable[Run], nodes: Mapping[str, Node], inventory: list[str]) -> Sightings:
    """By host and change id. API objects are read from the server that is connected, if any."""
    found: Sightings = {}
    silent_server = None
    for run in runs:
        folder, is_here = RunFolder(run.id), bool(inventory) and run.inventory == inventory
        for change in (each for each in run.changes if each.state == "confirmed"):
            left = leftovers.find(folder, change.id)
            if left is None:
                seen = replace(_on_node(change, nodes.get(change.host), is_here), is_on_a_node=True)
            elif silent_server and left.step.is_of_a_cluster:
                seen = silent_server
            else:
                try:
                    seen = from_here(left, is_here)
                except NoAnswerError as error:
                    seen = silent_server = Seen(error=str(error))
            found[change.host, change.id] = replace(seen, fixes=seen.fixes or change.fixes)
    return found


def described(change: Change, sightings: Sightings) -> Change:
    """The change, with what was seen of it."""
    seen = sightings.get((change.host, change.id))
    if seen is None:
        return change
    change = replace(change, fixes=seen.fixes)
    if seen.error:
        return replace(change, detail=seen.error)
    return replace(
        change,
        in_place=not seen.missing,
        partly_in_place=bool(seen.missing and seen.kept),
        detail=next(iter(seen.missing.values()), change.detail),
    )


def from_here(left: Leftover, is_here: bool = True) -> Seen:
    """For a change that the controller made. Raises NoAnswerError."""
    is_of_a_cluster = left.step.is_of_a_cluster
    if is_of_a_cluster and not server.if_any():
        why = "no API server answers" if is_here else "that needs --kubeconfig or -i"
        return Seen(error=why, is_elsewhere=not is_here)
    try:
        if is_of_a_cluster and not _is_connected_to(left.step.precondition["cluster"]):
            return Seen(error="it was made in another cluster", is_elsewhere=True)
        executor = left.executor
        if not isinstance(executor, Looker):
            return Seen(error="this kind of change cannot be looked at")
        found = executor.look(left.undo["inverse"])
    except NoAnswerError:
        raise
    except KuberemedyError as error:
        return Seen(error=str(error).rstrip("."))
    return Seen(missing=found.missing, kept=found.kept, is_gone=found.is_gone)


def _is_connected_to(uid: str) -> bool:
    try:
        server.current().require(uid)
    except InputError:
        return False
    return True


def _on_node(change: Change, node: Node | None, is_here: bool) -> Seen:
    if node is None:
        why = "the node is not in the inventory" if is_here else "that needs its -i INVENTORY"
        return Seen(error=why, is_elsewhere=True)
    if facts := node.facts.get(FACTS, {}).get(change.id):
        return storage.typed(facts, Seen, f"The answer of {change.host}")
    if change.id in node.damaged:
        return Seen(error=node.damaged[change.id])
    # Another cluster's hosts may well have the same names.
    why = "the node could not be read" if node.error else "the node has no record of it"
    return Seen(error=why, is_elsewhere=not is_here)
