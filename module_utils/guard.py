"""A guarded change on a node: arm, change, prove, persist, disarm.

A change's state is `armed` until it is `confirmed`, `undone`, `rolled-back` or `undo-failed`.
One with no timer stays armed until a run takes it up again, or finds it `superseded`.
"""

import os
import time
from contextlib import suppress
from itertools import groupby
from typing import Any, Dict, List, Tuple

from . import node_journal, watchdog
from .node_areas import STEP_KINDS
from .node_journal import Record
from .system import NodeError, PausedError, TakenOverError, read, ssh_connection

Message = Dict[str, Any]


def apply(request: Message) -> Message:
    # A step that keeps files of its own names them after the change.
    steps = [dict(step, made_as=request["change"]) for step in request["steps"]]
    with node_journal.locked():
        if steps[0].get("resumes"):
            return _resume(_load(request["change"]), request["run"])
        if node_journal.load(request["change"]):
            raise NodeError("the change {} was already made".format(request["change"]))
        _refuse_if_busy(but=request["change"])
        # What could not be saved afterwards is better not begun.
        _prepare(steps, "lasting")
        is_timed = any(step["undo"] == "timed" for step in steps)
        record = {
            "change": request["change"],
            "run": request["run"],
            "state": "armed",
            "detail": "",
            "steps": steps,
            "undo": _prepare(steps, "edits"),
            "connection": ssh_connection(),
            "boot": _boot(),
            "deadline": time.monotonic() + request["undo_after"] if is_timed else None,
        }
        witnesses = [each for step in steps for each in STEP_KINDS[step["kind"]].witnesses(step)]
        node_journal.save(record)
        try:
            if is_timed:
                _start_watchdog(record, witnesses)
            _perform(steps, "edits")
        except (NodeError, OSError) as error:
            _undo(record, str(error))
        return dict(summary(record), undo=record["undo"])


def confirm(request: Message) -> Message:
    with node_journal.locked():
        record = _load(request["change"])
        _expire_if_overdue(record)
        if record["state"] != "armed":
            return summary(record)
        try:
            connection = ssh_connection()
            if request["over_ssh"] and connection and connection == record["connection"]:
                raise NodeError("Ansible reused its SSH connection, which proves no access")
            record["proofs"] = _verify(record, request["probes"])
            record["undo"] += _prepare(record["steps"], "lasting")
            node_journal.save(record)
            _perform(record["steps"], "lasting")
            _settle(record, "confirmed", "")
        except (NodeError, OSError) as error:
            _undo(record, str(error))
        return summary(record)


def undo(request: Message) -> Message:
    """Undoes a change that failed or, with `rollback`, one that was confirmed."""
    with node_journal.locked():
        record = node_journal.load(request["change"])
        if record is None:
            return {"change": request["change"], "state": "refused", "detail": request["reason"]}
        if record["state"] in ("armed", "undo-failed") and not request["rollback"]:
            _undo(record, request["reason"])
        elif record["state"] in ("armed", "undo-failed", "confirmed") and request["rollback"]:
            _refuse_if_busy(but=record["change"])
            if record["state"] != "armed":
                _refuse_if_changed(record)
            _settle(record, "rolled-back", _reverse(record))
        return summary(record)


def summary(record: Record) -> Message:
    is_ticking = record["state"] == "armed" and record["deadline"] is not None
    return {
        "change": record["change"],
        "run": record["run"],
        "resumed_by": record.get("resumed_by", []),
        "area": record["steps"][0].get("area", ""),
        "has_timer": record["deadline"] is not None,
        "state": record["state"],
        "detail": record["detail"],
        "steps": {step["id"]: step["summary"] for step in record["steps"]},
        "proofs": record.get("proofs", {}) if record["state"] != "armed" else {},
        "seconds_left": _seconds_left(record) if is_ticking else None,
        "ends_at_reboot": record["state"] == "confirmed"
        and record["boot"] == _boot()
        and not all(step["survives_reboot"] for step in record["steps"]),
    }


def _resume(record: Record, run: str) -> Message:
    if record["state"] == "armed" and record["deadline"] is None:
        resumed_by = [*record.get("resumed_by", []), run]
        record.update(resumed_by=resumed_by, connection=ssh_connection(), detail="")
        node_journal.save(record)
        try:
            _perform(record["steps"], "edits")
        except (NodeError, OSError) as error:
            _undo(record, str(error))
    return dict(summary(record), undo=record["undo"])


def _by_kind(steps: List[Message]) -> List[Tuple[str, List[Message]]]:
    return [(kind, list(same)) for kind, same in groupby(steps, lambda step: step["kind"])]


def _prepare(steps: List[Message], part: str) -> List[Any]:
    return [[kind, STEP_KINDS[kind].prepare(same, part)] for kind, same in _by_kind(steps)]


def _perform(steps: List[Message], part: str) -> None:
    for kind, same in _by_kind(steps):
        STEP_KINDS[kind].perform(same, part)


def _load(change: str) -> Record:
    record = node_journal.load(change)
    if record is None:
        raise NodeError("the node has no record of the change {}".format(change))
    return record


def _boot() -> str:
    return read("/proc/sys/kernel/random/boot_id").strip()


def _seconds_left(record: Record) -> float:
    return float(record["deadline"] - time.monotonic()) if record["boot"] == _boot() else 0.0


def _refuse_if_busy(but: str) -> None:
    for record in node_journal.records():
        if record["change"] == but:
            continue
        _expire_if_overdue(record)
        if record["state"] == "armed":
            raise NodeError("run {} has a change here that is not settled".format(record["run"]))


def _start_watchdog(record: Record, witnesses: List[Any]) -> None:
    change = record["change"]

    def expire() -> None:
        with node_journal.locked():
            _expire_if_overdue(_load(change))

    def is_settled() -> bool:
        return bool(_load(change)["state"] != "armed")

    sightings = node_journal.path(change, ".seen")
    watchdog.start(record["deadline"], witnesses, sightings, is_settled, expire)


def _expire_if_overdue(record: Record) -> None:
    if record["state"] == "armed" and record["deadline"] is not None and _seconds_left(record) <= 0:
        _undo(record, "it was not confirmed in time, so the node undid it by itself")


def _verify(record: Record, results: Message) -> Message:
    def was_seen(sighting: str, seconds: float) -> bool:
        give_up = time.monotonic() + seconds
        while sighting not in read(node_journal.path(record["change"], ".seen")).splitlines():
            if time.monotonic() > give_up:
                return False
            time.sleep(0.05)
        return True

    proofs = {}
    for kind, same in _by_kind(record["steps"]):
        proofs.update(STEP_KINDS[kind].verify(same, results, was_seen))
    return proofs


def _refuse_if_changed(record: Record) -> None:
    for kind, inverse in record["undo"]:
        for obstacle in STEP_KINDS[kind].obstacles(inverse):
            raise NodeError(obstacle)


def _reverse(record: Record) -> str:
    """Gives what the operator should know of the state that it leaves."""
    problems, remarks = [], []
    for kind, inverse in reversed(record["undo"]):
        try:
            remarks.append(STEP_KINDS[kind].undo(inverse))
        except (PausedError, TakenOverError):
            raise
        except (NodeError, OSError) as error:
            # A file that cannot be written must not keep the running rules from being undone.
            problems.append(str(error))
    if problems:
        raise NodeError("; ".join(problems))
    return "; ".join(filter(None, remarks))


def _undo(record: Record, reason: str) -> None:
    record.pop("proofs", None)
    try:
        state, reason = "undone", "; ".join(filter(None, [reason, _reverse(record)]))
    except TakenOverError as error:
        state, reason = "superseded", str(error)
    except PausedError as error:
        state, reason = "armed", "{}; {}".format(reason, error)
    except (NodeError, OSError) as error:
        state, reason = "undo-failed", "{}; the undo failed too: {}".format(reason, error)
    # On a full disk the record stays armed, and the next look at it repeats a harmless undo.
    record.update(state=state, detail=reason)
    with suppress(OSError):
        _settle(record, state, reason)


def _settle(record: Record, state: str, detail: str) -> None:
    node_journal.save(dict(record, state=state, detail=detail))
    record.update(state=state, detail=detail)
    with suppress(OSError):
        os.remove(node_journal.path(record["change"], ".seen"))
