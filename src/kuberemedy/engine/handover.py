"""What one job hands to the next, where the two share no disk, as under AWX.

Each is one opaque word, since a job's variables are evaluated as templates.
"""

import base64
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kuberemedy.core import storage
from kuberemedy.core.errors import InputError
from kuberemedy.core.findings import Report
from kuberemedy.core.plan import FORMAT as PLAN_FORMAT
from kuberemedy.core.plan import Plan
from kuberemedy.engine import history, leftovers
from kuberemedy.engine.folder import RunFolder
from kuberemedy.engine.history import Run
from kuberemedy.engine.journal import Event, EventKind
from kuberemedy.engine.options import Command
from kuberemedy.kube import saved
from kuberemedy.planning import areas

PLAN, UNDO = "kuberemedy_packed_plan", "kuberemedy_packed_undo"
UNDO_FORMAT = "kuberemedy.undo"
# AWX drops a task's result of more than 700 kB.
MOST_ITEMS, MOST_LINES = 50, 400
_MOST_UNPACKED_BYTES = 256 * 2**20
# Only the engine reads these keys of a step, and the packed plan has them.
_PRIVATE = ("precondition", "change", "inverse", "group", "phase", "sends", "receives", "locks")


@dataclass(frozen=True, kw_only=True)
class Undo:
    """A run's changes to API objects. Nodes keep their own."""

    run: str
    events: list[Event]
    targets: list[str] = field(default_factory=list)
    # The objects that it deleted, by the names of their saved copies.
    saved: dict[str, Any] = field(default_factory=dict)
    # The job changed nothing, not even a node.
    is_empty: bool = False


def statistics(result: Report, pid: int = 0) -> tuple[dict[str, Any], list[str]]:
    """What to give to set_stats, and what to warn of. `pid` is the job's playbook."""
    document = storage.document(result)
    # Hundreds of checked hosts would crowd out the few that were not.
    document["account"] = [each for each in document["account"] if each["state"] != "checked"]
    document["left_out"] = {
        name: len(value) - MOST_ITEMS
        for name, value in document.items()
        if isinstance(value, list) and len(value) > MOST_ITEMS
    }
    given = {"kuberemedy": _brief(document)}
    warnings: list[str] = []
    if isinstance(result, Plan):
        given[PLAN] = _pack(PLAN_FORMAT, _essentials(result))
    elif isinstance(result, Run) and not result.is_rollback and result.changes:
        undo, warnings = _undo_of(RunFolder(result.id))
        given[UNDO] = _pack(UNDO_FORMAT, undo)
    elif isinstance(result, Run) and not result.is_rollback and not _has_changed(pid):
        # With no undo at all, the rollback job would take an earlier job's run.
        given[UNDO] = _pack(UNDO_FORMAT, Undo(run=result.id, events=[], is_empty=True))
    return given, warnings


def few(lines: list[str]) -> list[str]:
    """The most urgent findings come first, and the summary last."""
    half, more = MOST_LINES // 2, len(lines) - MOST_LINES
    return [*lines[:half], f"... and {more} more lines ...", *lines[-half:]] if more > 0 else lines


def plan(packed: str | None) -> Plan:
    return storage.parse(_unpack(packed or "", PLAN), PLAN_FORMAT, Plan, PLAN)


def restore(packed: str, inventory: list[str]) -> str:
    """Gives this controller the run's journal, unless it has that. Returns the run's id."""
    undo = storage.parse(_unpack(packed, UNDO), UNDO_FORMAT, Undo, UNDO)
    if undo.is_empty:
        raise InputError(f"Run {undo.run} changed nothing, so there is nothing to roll back.")
    folder = RunFolder(undo.run)
    if folder.path.exists() or not undo.events:
        return undo.run
    for event in undo.events:
        _make_safe(event)
    for name, copy in undo.saved.items():
        saved.keep(Path(name).name, copy)
    folder.make()
    begun: dict[str, Any] = {
        "command": Command.FIX,
        "inventory": inventory,
        "pid": 1,
        "process_start": "elsewhere",
    }
    folder.journal.write(EventKind.BEGUN, f"restored from {UNDO}", targets=undo.targets, **begun)
    for event in undo.events:
        folder.journal.append(event)
    folder.journal.write(EventKind.ENDED, "run finished", sync=True, state="finished")
    folder.tidy()
    return undo.run


def _has_changed(pid: int) -> bool:
    """Whether an earlier run of this job has handed on its undo."""
    own = {"pid": pid, "process_start": history.process_start(pid)}.items()
    return any(own <= each.journal.begun.items() for each in RunFolder.recent())


def _make_safe(event: Event) -> None:
    """A packed undo from anyone can change only API objects, and read only its own copies."""
    undo = event.data.get("undo")
    if undo is None:
        return
    named = storage.typed(undo, _Inverse, UNDO)
    executor = areas.load(areas.names([named.area])[0]).executors.get(named.kind)
    if not getattr(executor, "is_of_a_cluster", False):
        raise InputError(f"{UNDO} holds a change that is not of an API object.")
    if "saved" in named.inverse:
        undo["inverse"]["saved"] = str(saved.folder() / Path(str(named.inverse["saved"])).name)


@dataclass(frozen=True)
class _Inverse:
    area: str
    kind: str
    inverse: dict[str, Any]


def _undo_of(folder: RunFolder) -> tuple[Undo, list[str]]:
    events = folder.journal.events()
    found = (leftovers.find(folder, change) for _, change in history.changes_in(events))
    ours = [left for left in found if left and left.step.is_of_a_cluster]
    changes = {history.change_of(e) for e in events if e.data.get("undo") in [o.undo for o in ours]}
    undo = Undo(
        run=folder.id,
        events=[event for event in events if history.change_of(event) in changes],
        targets=[each for each in leftovers.targets_of(folder) if each.startswith("cluster ")],
    )
    paths = [Path(path) for left in ours if (path := left.undo["inverse"].get("saved"))]
    return undo, list(_add_copies(undo, paths))


def _add_copies(undo: Undo, paths: list[Path]) -> Iterator[str]:
    kinds = areas.kinds()
    for path in paths:
        if (copy := saved.without_secrets(path, kinds)) is None:
            yield f"! {path} may hold a secret, so it is not in {UNDO}. Keep it, for a rollback."
        else:
            undo.saved[path.name] = copy


def _essentials(whole: Plan) -> Plan:
    """`apply` plans again, so it needs only what it compares."""
    words: dict[str, Any] = {"effect": [], "diff": [], "commands": [], "undo_commands": []}
    steps = [
        replace(step, inverse={}, proofs=[], cautions=[], details=[], **words)
        for step in whole.steps
    ]
    return replace(whole, findings=[], account=[], tables=[], unmended=[], steps=steps)


def _brief(value: Any, name: str = "") -> Any:
    if isinstance(value, list):
        return [_brief(x) for x in (value[-MOST_ITEMS:] if name == "runs" else value[:MOST_ITEMS])]
    if isinstance(value, dict):
        left_out = _PRIVATE if "runs_on" in value else ()
        return {key: _brief(item, key) for key, item in value.items() if key not in left_out}
    return value


def _pack(format_name: str, value: object) -> str:
    text = json.dumps(storage.stamped(format_name, value), separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode(), 9)).decode()


def _unpack(packed: str, name: str) -> bytes:
    unpacker = zlib.decompressobj()
    try:
        text = unpacker.decompress(base64.b64decode(packed), _MOST_UNPACKED_BYTES)
    except (ValueError, zlib.error):
        text = b""
    if not unpacker.eof:
        raise InputError(f"{name} is not what a kuberemedy job gave, or is cut short.")
    return text
