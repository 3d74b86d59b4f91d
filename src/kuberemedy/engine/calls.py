"""The calls that a run makes to one node. A failure here is recorded, never raised."""

import time
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from kuberemedy.core import storage
from kuberemedy.core.snapshot import Node, NodeChange
from kuberemedy.engine import cluster, failures, history, lock, phases, presence, probing, undoing
from kuberemedy.engine.folder import CANCEL, RunFolder
from kuberemedy.engine.journal import EventKind
from kuberemedy.engine.options import DEFAULT_TIMEOUT, Command
from kuberemedy.engine.waves import Call, Undo, Wave

Message = dict[str, Any]

_OBSERVE_SECONDS = 180
_BACKUP_SECONDS = 3600
_CLAIM_SECONDS = 45
_PROBE_SECONDS = 45
# An undo may have to wait for a program to start.
_ROLLBACK_SECONDS = 900
_RETRY_SECONDS = 15
# How long past the node's own deadline we keep trying to see that it undid the change.
_GRACE_SECONDS = 30


class CallError(Exception):
    """The call got no answer. It may or may not have run."""

    def __init__(self, message: str, *, is_silent: bool = False) -> None:
        super().__init__(message)
        # The call timed out, and was not refused at once.
        self.is_silent = is_silent


class Channel(Protocol):
    @property
    def is_ssh(self) -> bool: ...

    def call(self, request: Message, *, seconds: float, new_connection: bool = False) -> Message:
        """One module call. Raises CallError."""


def observe(folder: RunFolder, host: str, channel: Channel, variables: Message) -> None:
    request = folder.request
    node = Node(groups=request.hosts[host], variables=variables, selected=host in request.selected)
    if _silence_of(folder, host) and folder.node(host).error:
        return
    scale = max((request.options.timeout or 0) / DEFAULT_TIMEOUT, 1)
    call = partial(_call, folder, host, channel, seconds=_OBSERVE_SECONDS * scale)
    try:
        order = {"operation": "observe", **_observers(folder, node), **cluster.order(folder, host)}
        if request.may_change:
            rights = {"repairs": request.command.repairs, "is_selected": node.selected}
            order["lock"] = {**_signature(folder), **rights}
        asked_at = time.time()
        answer = call(order)
        if clock := answer.get("clock"):
            # The node looked at its clock at some time during the call.
            node = replace(node, clock_offset=clock - min(max(clock, asked_at), time.time()))
        if answer.get("api"):
            answer["api"] = cluster.completed(folder, host, answer["api"], call)
    except CallError as error:
        answer = {"error": str(error)}
    _keep_observation(folder, host, node, answer)
    if "error" in answer:
        folder.journal.write(EventKind.UNREADABLE, f"could not be read: {answer['error']}", host)
    else:
        folder.journal.write(EventKind.OBSERVED, "read", host)


def try_probes(folder: RunFolder, host: str, channel: Channel) -> None:
    seconds = _BACKUP_SECONDS if folder.request.command is Command.BACKUP else _OBSERVE_SECONDS
    probing.run(folder, host, partial(_ask, folder, host, channel, seconds=seconds))


def make(call: Call, folder: RunFolder, wave: Wave, host: str, channel: Channel) -> bool:
    """Whether the call has changed the node."""
    return host in folder.request.hosts and bool(_CALLS[call](folder, wave, host, channel))


def claim(folder: RunFolder, wave: Wave, host: str, channel: Channel) -> None:
    """A node that is down is skipped: the step itself checks what it needs of the others."""
    is_due = (wave.undo and wave.undo.reason) or not failures.has_stopped(folder)
    if is_due and not folder.node(host).error:
        order = {"operation": "claim", **_signature(folder)}
        answer = _ask(folder, host, channel, order, seconds=_CLAIM_SECONDS)
        if _silence_of(folder, host):
            observe(folder, host, channel, folder.node(host).variables)
        elif "error" in answer:
            folder.journal.write(EventKind.FAILED, f"could not be locked: {answer['error']}", host)


def apply(folder: RunFolder, wave: Wave, host: str, channel: Channel) -> bool:
    if failures.has_stopped(folder):
        return False
    steps = [step for step in wave.steps if step.host == host]
    if reasons := failures.skipped(folder, steps):
        folder.journal.write(EventKind.SKIPPED, f"not changed. {min(reasons.values())}", host)
        return False
    if awaited := phases.awaited(folder, steps[0]):
        folder.journal.write(EventKind.SKIPPED, f"not changed, since {awaited} was not made", host)
        return False
    if silent := [h for h in failures.hosts_needed(folder, steps) if _silence_of(folder, h)]:
        message = f"not changed, since {silent[0]} does not answer"
        folder.journal.write(EventKind.SKIPPED, message, host)
        return False
    undo_after = folder.request.options.undo_after
    intent = NodeChange(
        change=wave.change,
        run=folder.id,
        state="unknown",
        detail="the run lost contact while the change was being made",
        steps={step.id: step.summary for step in steps},
    )
    folder.put(f"deadline-{host}", time.time() + undo_after)
    message, data = " ".join(intent.steps.values()), storage.plain(intent)
    folder.journal.write(EventKind.APPLYING, message, host, sync=True, change=data)
    known = folder.node(host).changes
    order = {
        "operation": "apply",
        "change": wave.change,
        **_signature(folder),
        "is_claimed": bool(wave.claims),
        "confirmed": [each.change for each in known if each.state == "confirmed"],
        "undo_after": undo_after,
        "steps": [{**storage.plain(s), "received": phases.files_for(folder, s)} for s in steps],
    }
    try:
        answer = channel.call(order, seconds=wave.seconds(undo_after))
    except CallError as error:
        folder.journal.write(EventKind.FAILED, f"no answer to the change: {error}", host)
        return False
    if "error" in answer:
        refusal = replace(intent, state="refused", detail=answer["error"])
        history.record(folder, host, refusal, f"not changed: {refusal.detail}")
        return False
    change = _record(folder, host, answer, undo=answer["undo"])
    phases.keep_files(folder, steps[0], answer["sent"])
    if change.is_paused and change.detail:
        folder.journal.write(EventKind.FAILED, f"paused: {change.detail}", host)
    return change.state == "armed"


def probe(folder: RunFolder, wave: Wave, source: str, channel: Channel) -> None:
    changes = history.changes_of(folder)
    armed = {host for (host, _), change in changes.items() if change.state == "armed"}
    due = [(s, p) for s in wave.steps if s.host in armed for p in s.proofs if p.source == source]
    if not due or folder.has(CANCEL):
        return
    orders = [{"kind": step.kind, "probe": check.probe} for step, check in due]
    order = {"operation": "probe", "probes": orders}
    answer = _ask(folder, source, channel, order, seconds=_PROBE_SECONDS)
    unsent = {"state": "failed", "detail": f"{source} could not send it: {answer.get('error')}"}
    for (step, check), result in zip(due, answer.get("results", [unsent] * len(due)), strict=True):
        message = f"probed {check.description}: {result['detail']}"
        data: Message = {"of": wave.change, "proof": check.description, "result": result}
        folder.journal.write(EventKind.PROBED, message, step.host, **data)


def conclude(folder: RunFolder, wave: Wave, host: str, channel: Channel) -> bool:
    """Confirms the host's change over a new connection, or sees that it is undone."""
    if wave.undo:
        return _roll_back(folder, wave, wave.undo, host, channel)
    events = [event for event in folder.journal.events() if event.host == host]
    change = history.changes_in(events).get((host, wave.change))
    if change is None or change.state not in ("armed", "unknown"):
        return False
    if not wave.has_timer:
        _conclude_without_timer(folder, wave, host, channel, change)
        return False
    probed = [e.data for e in events if e.kind == EventKind.PROBED and e.data["of"] == wave.change]
    results = {each["proof"]: each["result"] for each in probed}
    reasons = [
        *(["the run was cancelled"] if folder.has(CANCEL) else []),
        *(event.message for event in events if event.kind == EventKind.FAILED),
        *(
            f"a probe failed: {name}: {result['detail']}"
            for name, result in results.items()
            if result["state"] == "failed"
        ),
    ]
    reason = reasons[0] if reasons else _confirm(folder, wave, host, channel, results)
    if reason:
        folder.journal.write(EventKind.FAILED, reason, host)
        _see_undone(folder, wave, host, channel, reason)
    return False


def _conclude_without_timer(
    folder: RunFolder, wave: Wave, host: str, channel: Channel, change: history.Change
) -> None:
    """The node has verified or undone it already. If we did not see which, the next run does."""
    if change.state == "armed" and not change.detail:
        reason = _confirm(folder, wave, host, channel, {})
        now = history.changes_of(folder)[host, wave.change]
        if reason or now.state == "armed":
            folder.journal.write(EventKind.FAILED, reason or now.detail, host)


def _confirm(folder: RunFolder, wave: Wave, host: str, channel: Channel, results: Message) -> str:
    """Why the node gave no verdict, if it did not."""
    order = {
        "operation": "confirm",
        "change": wave.change,
        "probes": results,
        "over_ssh": channel.is_ssh,
        **_observers(folder, folder.node(host)),
    }
    seconds = max(wave.seconds(folder.request.options.undo_after), _RETRY_SECONDS)
    try:
        answer = channel.call(order, seconds=seconds, new_connection=True)
    except CallError as error:
        return f"a new connection to the node failed: {error}"
    if "error" in answer:
        return str(answer["error"])
    if "observed" in answer:
        _keep_observation(folder, host, folder.node(host), answer["observed"])
    _record(folder, host, answer)
    return ""


def _see_undone(folder: RunFolder, wave: Wave, host: str, channel: Channel, reason: str) -> None:
    order = {"operation": "undo", "change": wave.change, "reason": reason, "rollback": False}
    deadline = folder.get(f"deadline-{host}", float)
    # The connection that is already open often outlives a lock-out, so it is tried first.
    is_first = True
    while is_first or time.time() < deadline + _GRACE_SECONDS:
        try:
            answer = channel.call(order, seconds=_RETRY_SECONDS, new_connection=not is_first)
        except CallError:
            answer = {"error": "no answer"}
        if "error" not in answer:
            if _record(folder, host, answer).state == "confirmed":
                # Only the answer to the confirmation was lost, and with it the new reading.
                observe(folder, host, channel, folder.node(host).variables)
            return
        if is_first:
            left = max(deadline - time.time(), 0)
            message = f"cut off; if the change arrived, it undoes itself in {left:.0f} s."
            message += f" Waiting up to {left + _GRACE_SECONDS:.0f} s"
            folder.journal.write(EventKind.WAITING, message, host)
        is_first = False
        time.sleep(1)
    detail = f"{reason.rstrip('.')}. Its timer has run out, but the node still does not answer"
    lost = NodeChange(change=wave.change, run=folder.id, state="unknown", detail=detail)
    history.record(folder, host, lost, f"not known to be undone: {detail}")


def _roll_back(folder: RunFolder, wave: Wave, undo: Undo, host: str, channel: Channel) -> bool:
    is_rollback = folder.request.command.undoes
    record = partial(_record, folder, host, is_undo=True)
    for change in undo.on_nodes[host]:
        if is_rollback and (folder.has(CANCEL) or folder.journal.of_kind(EventKind.FAILED)):
            return False
        if obstacle := undoing.obstacle(folder, undo):
            record(storage.plain(replace(change, detail=f"{history.NOT_ROLLED_BACK}: {obstacle}")))
            return False
        order = {"operation": "undo", "change": change.change, "reason": undo.reason}
        more = {"rollback": True, "is_claimed": bool(wave.claims), **_signature(folder)}
        begun = replace(change, state="unknown", detail=undoing.BEGUN)
        record(storage.plain(begun))
        try:
            answer = channel.call({**order, **more}, seconds=_ROLLBACK_SECONDS)
        except CallError as error:
            answer = storage.plain(replace(begun, detail=f"no answer to its rollback: {error}"))
        if "error" in answer:
            answer = storage.plain(
                replace(change, detail=f"{history.NOT_ROLLED_BACK}: {answer['error']}")
            )
        if record(answer).state in history.IN_PLACE:
            if is_rollback and not change.has_timer:
                # It may depend on earlier changes, as a new etcd voter does on an opened port.
                message = "so any earlier change of that run stays too"
                folder.journal.write(EventKind.FAILED, message, host)
            return False
    return True


def _call(
    folder: RunFolder, host: str, channel: Channel, order: Message, *, seconds: float
) -> Message:
    """A run waits for a silent node once. Only a confirmation or an undo is tried again."""
    if silence := _silence_of(folder, host):
        raise CallError(silence, is_silent=True)
    try:
        return channel.call(order, seconds=seconds)
    except CallError as error:
        if error.is_silent:
            folder.put(f"silent-{host}", str(error))
        raise


def _ask(
    folder: RunFolder, host: str, channel: Channel, order: Message, *, seconds: float
) -> Message:
    try:
        return _call(folder, host, channel, order, seconds=seconds)
    except CallError as error:
        return {"error": str(error)}


def _silence_of(folder: RunFolder, host: str) -> str:
    return folder.find(f"silent-{host}", str) or ""


def _record(
    folder: RunFolder, host: str, answer: Message, *, is_undo: bool = False, **data: object
) -> NodeChange:
    change = storage.typed(answer, NodeChange, f"The answer of {host}")
    timer = f"; it undoes itself in {change.seconds_left or 0:.0f} s unless it is verified"
    messages = {
        "armed": f"changed{timer}" if change.seconds_left else "changed",
        "confirmed": "verified and confirmed",
        "rolled-back": "rolled back",
    }
    message = messages.get(change.state, f"{change.state}: {change.detail}")
    if is_undo and change.state in history.IN_PLACE:
        message = "rolling back" if change.detail == undoing.BEGUN else change.detail
    history.record(folder, host, change, message, **data)
    if change.run != folder.id:
        history.learn_from({host: Node(groups=[], changes=[change])})
    return change


def _signature(folder: RunFolder) -> Message:
    return {"run": folder.id, "over": lock.runs_over(folder)}


def _observers(folder: RunFolder, node: Node) -> Message:
    """The names of those that run on this node, and their parameters."""
    command = folder.request.command
    wanted = [] if command.undoes else cluster.wanted_of(node.groups, folder.request.options)
    parameters = {o.name: o.parameters(node.variables) for each in wanted for o in each.observers}
    if command.is_about_runs:
        parameters[presence.FACTS] = {}
    if command is Command.PREFLIGHT:
        parameters["preflight"] = {}
    return {"areas": list(parameters), "parameters": parameters}


def _keep_observation(folder: RunFolder, host: str, node: Node, answer: Message) -> None:
    seen = {"facts": {}, "changes": [], "error": None, **answer}
    cluster.keep(folder, host, seen.pop("api", None))
    lock.keep(folder, host, seen.pop("lock", None))
    folder.put(f"node-{host}", {**storage.plain(node), **seen})


_CALLS = {Call.CLAIM: claim, Call.APPLY: apply, Call.PROBE: probe, Call.CONCLUDE: conclude}
