"""Waits for a workload's pods to be those of its present template."""

import time

from kuberemedy.errors import KuberemedyError
from kuberemedy.kube.edits import Ref
from kuberemedy.kube.objects import Json, dig, mappings, number, text
from kuberemedy.kube.server import Server

_POLL_SECONDS = 0.5


def wait(api: Server, ref: Ref, seconds: float) -> str:
    """Why the pods will not be replaced, if they will not. Raises if the rollout fails."""
    api.tell(f"waiting for {ref} to roll out")
    give_up = time.monotonic() + seconds
    while True:
        body = api.get(ref) or {}
        if reason := _why_not_rolling(body):
            return f"{ref} {reason}"
        waiting = _waiting_for(body)
        if not waiting:
            return ""
        if time.monotonic() > give_up or _is_stuck(body):
            raise KuberemedyError(f"{ref} did not roll out in {seconds:.0f} s: {waiting}")
        api.pause(_POLL_SECONDS)


def _why_not_rolling(body: Json) -> str:
    if dig(body, "spec", "paused"):
        return "is paused"
    if text(body, "spec", "updateStrategy", "type") == "OnDelete":
        return "takes the change only when its pods are deleted"
    return "has no replica" if dig(body, "spec", "replicas") == 0 else ""


def _waiting_for(body: Json) -> str:
    def count(name: str) -> int:
        return number(body, "status", name) or 0

    if count("observedGeneration") < (number(body, "metadata", "generation") or 1):
        return "its controller has not seen the change"
    if body["kind"] == "DaemonSet":
        wanted = total = count("desiredNumberScheduled")
        new, ready = count("updatedNumberScheduled"), count("numberAvailable")
    else:
        wanted, total = number(body, "spec", "replicas") or 1, count("replicas")
        new, ready = count("updatedReplicas"), count("availableReplicas")
    if min(new, ready) >= wanted and total <= new:
        return ""
    return f"of {wanted} pods, {new} are new and {ready} available, with {max(total - new, 0)} old"


def _is_stuck(body: Json) -> bool:
    is_current = dig(body, "status", "observedGeneration") == dig(body, "metadata", "generation")
    reasons = [text(each, "reason") for each in mappings(body, "status", "conditions")]
    return is_current and "ProgressDeadlineExceeded" in reasons
