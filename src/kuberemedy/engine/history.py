"""What runs did, according to their journals."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Literal

from kuberemedy.core import storage
from kuberemedy.core.errors import ExitCode, InputError
from kuberemedy.core.findings import Finding, Report
from kuberemedy.core.plan import NOT_VERIFIED, Step, Unfixed
from kuberemedy.core.snapshot import UNSETTLED, ChangeState, Node, NodeChange
from kuberemedy.engine import damage
from kuberemedy.engine.damage import DAMAGED, NEWER
from kuberemedy.engine.folder import RunFolder
from kuberemedy.engine.journal import Event, EventKind
from kuberemedy.engine.options import Command

RunState = Literal["running", "finished", "cancelled", "interrupted", "damaged"]
ALREADY_GONE = "it was already gone"
NEVER_SENT = "it never reached the node"
NOT_ROLLED_BACK = "not rolled back"
IN_PLACE = ("armed", "confirmed", "undo-failed", "unknown")


@dataclass(frozen=True, kw_only=True)
class Change:
    """The steps that one run made on one host, together."""

    id: str
    host: str
    # Only `status` says `gone`: it was confirmed, and is no longer in place.
    state: ChangeState | Literal["gone"]
    detail: str = ""
    # Each step's id, with its summary.
    steps: dict[str, str] = field(default_factory=dict)
    # Each thing that was verified, with how.
    proofs: dict[str, str] = field(default_factory=dict)
    # ID:SUBJECT of each finding that it fixed.
    fixes: list[str] = field(default_factory=list)
    # None if nobody looked just now.
    in_place: bool | None = None
    # It is not whole, but some of it is still in force.
    partly_in_place: bool = False

    @property
    def recorded_state(self) -> ChangeState:
        return "confirmed" if self.state == "gone" else self.state

    @property
    def is_open(self) -> bool:
        """It is in place or may be, so there is something to roll back."""
        return self.state in IN_PLACE

    @property
    def is_rollback_refused(self) -> bool:
        return self.detail.startswith(NOT_ROLLED_BACK)

    def as_recorded(self, state: ChangeState, detail: str = "") -> NodeChange:
        run = self.id.partition(".")[0]
        return NodeChange(change=self.id, run=run, state=state, detail=detail, steps=self.steps)

    @property
    def is_unverified(self) -> bool:
        """It is in place, and it could not be verified from here."""
        proofs = self.proofs.values()
        return self.state == "confirmed" and any(how.startswith(NOT_VERIFIED) for how in proofs)


@dataclass(frozen=True, kw_only=True)
class Remaining:
    """A run, with its changes that have not been rolled back."""

    id: str
    changes: list[Change]


@dataclass(frozen=True, kw_only=True)
class Run(Report):
    """Its findings are those that were left at its end."""

    id: str
    command: str
    state: RunState = "finished"
    inventory: list[str] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    # What it set out to do. In check mode, none of it was done.
    steps: list[Step] = field(default_factory=list)
    unmended: list[Unfixed] = field(default_factory=list)
    # The findings for which it made its changes.
    causes: list[Finding] = field(default_factory=list)
    # After a rollback, the latest first.
    remaining: list[Remaining] = field(default_factory=list)

    def steps_of(self, change: Change) -> list[Step]:
        return [step for step in self.steps if step.id in change.steps]

    def group_of(self, change: Change) -> str:
        return next((step.group for step in self.steps_of(change)), "")

    @property
    def is_rollback(self) -> bool:
        return self.command == Command.ROLLBACK

    @property
    def damage(self) -> list[Finding]:
        """The finding that its own journal cannot be read, if so."""
        return [f for f in self.findings if f.id in (DAMAGED, NEWER) and f.subject == self.id]

    @property
    def changed(self) -> bool:
        return any(change.state in ("confirmed", "rolled-back") for change in self.changes)

    @property
    def exit_code(self) -> ExitCode:
        states = {change.state for change in self.changes}
        if self.is_rollback and states.intersection(IN_PLACE):
            # A rollback that is refused leaves all as it was: no undo has failed.
            has_failed = self.state != "cancelled" and states & {"undo-failed", "unknown"}
            return ExitCode.UNDO_FAILED if has_failed else ExitCode.ERRORS
        if states.intersection(UNSETTLED):
            return ExitCode.UNDO_FAILED
        if "undone" in states and not self.is_rollback:
            return ExitCode.UNDONE
        if not self.errors and any(change.is_unverified for change in self.changes):
            return ExitCode.UNCHECKED
        return super().exit_code


@dataclass(frozen=True, kw_only=True)
class Status(Report):
    """The runs that changed something, oldest first."""

    runs: list[Run]

    @property
    def exit_code(self) -> ExitCode:
        states = {change.state for run in self.runs for change in run.changes}
        if "undo-failed" in states:
            return ExitCode.UNDO_FAILED
        is_unfinished = states.intersection(UNSETTLED) and not self.errors
        return ExitCode.UNCHECKED if is_unfinished else super().exit_code


def record(folder: RunFolder, host: str, change: NodeChange, message: str, **data: object) -> None:
    folder.journal.write(
        EventKind(change.state), message, host, sync=True, change=storage.plain(change), **data
    )


def changes_of(folder: RunFolder) -> dict[tuple[str, str], Change]:
    return changes_in(folder.journal.events())


def steps_made(folder: RunFolder) -> set[str]:
    return {name for c in changes_of(folder).values() if c.state == "confirmed" for name in c.steps}


def change_of(event: Event) -> str | None:
    return str(event.data["change"]["change"]) if "change" in event.data else None


def runs_with(change_id: str, *, but: RunFolder) -> list[RunFolder]:
    """The run that began a change, and those that took it up."""
    later = (f for f in RunFolder.every() if f.id >= change_id.partition(".")[0] and f.id != but.id)
    return [f for f in later if change_id in map(change_of, f.journal.of_kind(EventKind.APPLYING))]


def is_driven(folder: RunFolder) -> bool:
    """Whether its playbook is alive."""
    begun = folder.journal.begun
    return bool(begun) and process_start(begun["pid"]) == begun["process_start"]


def is_going(folder: RunFolder) -> bool:
    if not folder.has("request") or folder.journal.ended:
        return False
    return is_driven(folder) or folder.is_at_work


def changes_in(events: Iterable[Event]) -> dict[tuple[str, str], Change]:
    """By host and change id. An event with a change in it overrides all earlier ones."""
    changes: dict[tuple[str, str], Change] = {}
    for event in events:
        if "change" in event.data and event.host:
            seen = storage.typed(event.data["change"], NodeChange, "A journal's change")
            change = _change(event.host, seen, changes.get((event.host, seen.change)))
            if seen.state == "armed" and seen.seconds_left is not None:
                due = datetime.fromisoformat(event.time) + timedelta(seconds=seen.seconds_left)
                change = replace(change, detail=f"the node undoes it at {due:%H:%M:%S} UTC")
            changes[event.host, seen.change] = change
    return changes


def read_run(folder: RunFolder) -> Run | None:
    """If the journal is damaged, it gives what can still be read. The command may be empty."""
    journal, fault = folder.journal, damage.of(folder)
    if not (journal.begun or fault):
        return None
    events = journal.events()
    fields = {
        "findings": [],
        "state": "running" if is_going(folder) else "interrupted",
        "steps": journal.planned,
        **(journal.ended.data if journal.ended else {}),
        "id": folder.id,
        "command": journal.begun.get("command", ""),
        "inventory": journal.begun.get("inventory", []),
    }
    try:
        run = storage.typed(fields, Run, "an event")
        made = [storage.typed(e.data["step"], Step, "a step") for e in events if "step" in e.data]
    except InputError as error:
        run, made, fault = Run(id=folder.id, command="", findings=[]), [], fault or str(error)
    fixes = {(step.host, step.id): step.mends for step in [*run.steps, *made]}
    changes = [
        replace(c, fixes=[key for name in c.steps for key in fixes.get((c.host, name), ())])
        for c in changes_in(events).values()
    ]
    if fault:
        state: RunState = "running" if run.state == "running" else "damaged"
        run = replace(run, state=state, findings=[*run.findings, damage.as_finding(folder, fault)])
    return replace(run, changes=changes)


def runs(nodes: Mapping[str, Node] | None = None) -> list[Run]:
    """The controller's runs, corrected and completed by what the nodes' own journals say."""
    known = (read_run(folder) for folder in RunFolder.every())
    found = {
        run.id: run
        for run in known
        if run and (run.changes or run.damage) and run.command in (Command.FIX, Command.APPLY, "")
    }
    for host, seen, run_id in _on_nodes(nodes or {}):
        run = found.get(run_id) or Run(id=run_id, command=Command.FIX.value, findings=[])
        changes = {(change.host, change.id): change for change in run.changes}
        changes[host, seen.change] = _change(host, seen, changes.get((host, seen.change)))
        found[run.id] = replace(run, changes=list(changes.values()))
    return [found[run_id] for run_id in sorted(found)]


def naming_damage(run: Run, inventory: list[str]) -> Run:
    """A fix names every journal that cannot be read. One of another cluster is only a warning."""
    named = [
        replace(finding, unchecked=finding.id == DAMAGED and is_here)
        for other in runs()
        for is_here in [not other.command or other.inventory == inventory]
        for finding in other.damage
        if other.id != run.id
    ]
    return replace(run, findings=[*run.findings, *named])


def learn_from(nodes: Mapping[str, Node]) -> None:
    """Writes into the controller's journals what became of changes after it lost contact."""
    for host, seen, run_id in _on_nodes(nodes):
        folder = RunFolder(run_id)
        ours = changes_of(folder).get((host, seen.change))
        if ours and ours.state != seen.state:
            news = seen.detail if seen.state == "unknown" else seen.state
            record(folder, host, seen, f"the node says: {news}")


def close_unsent(nodes: Mapping[str, Node], inventory: list[str]) -> None:
    """A node journals a change before it makes it, so one that it lacks was never made."""
    for folder in RunFolder.recent():
        events = folder.journal.events()
        if folder.journal.begun.get("inventory") != inventory or is_going(folder):
            continue
        answered = {(e.host, change_of(e)) for e in events if "undo" in e.data}
        for (host, change_id), change in changes_in(events).items():
            node = nodes.get(host)
            if change.state != "unknown" or (host, change_id) in answered or not node or node.error:
                continue
            if change_id not in [*node.damaged, *(seen.change for seen in node.changes)]:
                record(folder, host, change.as_recorded("refused", NEVER_SENT), NEVER_SENT)


def process_start(pid: int) -> str | None:
    """Differs between two processes that had the same id. None if there is no such process."""
    try:
        os.kill(pid, 0)
        with open(f"/proc/{pid}/stat") as file:
            state, *rest = file.read().rpartition(")")[2].split()
    except (ProcessLookupError, PermissionError):
        return None
    except OSError:
        return "alive"  # There is no /proc on macOS.
    return None if state == "Z" else rest[18]


def _on_nodes(nodes: Mapping[str, Node]) -> list[tuple[str, NodeChange, str]]:
    """Each change in the nodes' journals, with its host, once for each run that worked on it."""
    return [(host, c, run) for host, node in nodes.items() for c in node.changes for run in c.runs]


def _change(host: str, seen: NodeChange, earlier: Change | None) -> Change:
    return Change(
        id=seen.change,
        host=host,
        state=seen.state,
        detail=seen.detail,
        steps=seen.steps or (earlier.steps if earlier else {}),
        proofs=seen.proofs,
        fixes=earlier.fixes if earlier else [],
    )
