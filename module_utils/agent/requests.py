"""Answers one request from the controller."""

import time
from functools import partial
from typing import Any, Callable, Dict, List

from . import guard, node_areas, node_claim, node_journal
from .system import NodeError, imported, require_root

Message = Dict[str, Any]

_PROBES_AT_ONCE = 64
_USE_THE_JOURNAL = ("observe", "apply", "confirm", "undo")


def answer(request: Message) -> Message:
    """The answer has `error` if the request was refused and nothing was changed."""
    try:
        require_root()
        missing = _missing_code(request)
        return {"needs": missing} if missing else _OPERATIONS[request["operation"]](request)
    except (NodeError, OSError) as error:
        return {"error": str(error)}


def _missing_code(request: Message) -> List[str]:
    """A call may have to check or undo any earlier change, also one of an area that is not in use.

    So before it does anything, the node asks for the code of every change that may be in place.
    """
    if not request.get("not_sent") or request["operation"] not in _USE_THE_JOURNAL:
        return []
    records = (r for r in node_journal.records() if r["state"] not in ("undone", "rolled-back"))
    kinds = {step["kind"] for record in records for step in record["steps"]}
    return sorted(kinds.intersection(request["not_sent"]))


def _observe(request: Message) -> Message:
    lock = {"lock": guard.make_way(request["lock"])} if "lock" in request else {}
    parameters = request.get("parameters", {})
    # On a broken node each waits for its own time-outs, so they wait side by side.
    calls: List[Any] = [
        partial(node_areas.observer(n), **parameters.get(n, {})) for n in request["areas"]
    ]
    if "api" in request:
        calls.append(partial(imported("kube.api_relay").observe, request["api"]))
    facts = _side_by_side(lambda call: call(), calls)["results"]
    api = facts.pop() if "api" in request else {}
    return {
        **lock,
        "clock": time.time(),
        "facts": dict(zip(request["areas"], facts)),
        "changes": [guard.summary(record) for record in node_journal.records()],
        "damaged": node_journal.damaged(),
        "api": api,
    }


def _try(request: Message) -> Message:
    """Runs probes for a diagnosis. One that fails does not stop the others."""

    def run(call: Message) -> Any:
        try:
            return node_areas.function(call["function"])(**call["parameters"])
        except (NodeError, OSError) as error:
            return {"error": str(error)}

    return _side_by_side(run, request["calls"])


def _probe(request: Message) -> Message:
    """Sends the probes that verify a change on another node."""

    def send(order: Message) -> Any:
        return node_areas.step_kind(order["kind"]).send_probe(order["probe"])

    return _side_by_side(send, request["probes"])


def _side_by_side(run: Callable[[Any], Any], orders: List[Any]) -> Message:
    if len(orders) < 2:
        return {"results": list(map(run, orders))}
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_PROBES_AT_ONCE) as pool:
        return {"results": list(pool.map(run, orders))}


def _confirm(request: Message) -> Message:
    """Reads the node again as well, so that the last diagnosis needs no call of its own."""
    result = guard.confirm(request)
    return dict(result, observed=_observe(request)) if result["state"] == "confirmed" else result


_OPERATIONS: Dict[str, Callable[[Message], Message]] = {
    "observe": _observe,
    "try": _try,
    "claim": node_claim.take,
    "apply": guard.apply,
    "probe": _probe,
    "confirm": _confirm,
    "undo": guard.undo,
    "api": lambda request: imported("kube.api_relay").relay(request),
}
