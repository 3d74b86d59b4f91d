"""Applies, verifies, saves and undoes the steps of kind `firewall` on a node.

A step's change has two parts. `edits` go into the running rules. `lasting` edits make them
persistent, once they are verified. Each edit, and each check of the precondition, names its tool.
"""

from typing import Any, Callable, Dict, List

from ..agent import probes
from ..agent.system import NodeError, imported
from .grouping import Edit, grouped
from .probes import handshake

Step = Dict[str, Any]
# Whether a probe is seen to arrive, within so many seconds.
WasSeen = Callable[[str, float], bool]

_ARRIVAL_SECONDS = 2
# A load balancer uses a backend again only after several health checks.
_BALANCER_SECONDS = 30

# Each is a module with prepare, perform, obstacles, undo and packets_accepted.
_TOOLS = {
    "iptables": "firewall.iptables.edits",
    "nft": "firewall.nft.edits",
    "firewalld": "firewall.firewalld.edits",
    "file": "firewall.file_edits",
}


def prepare(steps: List[Step], part: str) -> List[Edit]:
    """Checks the preconditions of `edits` or of `lasting`, and gives what will undo them."""
    checks = grouped((each for step in steps for each in step["precondition"]["checks"]), "tool")
    inverse: List[Edit] = []
    for tool, edits in _part(steps, part).items():
        reverse = imported(_TOOLS[tool]).prepare(edits, checks.get(tool, []))
        inverse = [dict(edit, tool=tool) for edit in reverse] + inverse
    return inverse


def perform(steps: List[Step], part: str) -> None:
    for tool, edits in _part(steps, part).items():
        imported(_TOOLS[tool]).perform(edits)


def obstacles(inverse: List[Edit]) -> List[str]:
    """What others have changed since, so that an undo would be incomplete."""
    return [
        "someone has changed the rules since: " + text
        for tool, same in grouped(inverse, "tool").items()
        for text in imported(_TOOLS[tool]).obstacles(same)
    ]


def undo(inverse: List[Edit]) -> None:
    """Undoes all that it can, and then raises if something is left."""
    problems = []
    for tool, edits in grouped(inverse, "tool").items():
        try:
            imported(_TOOLS[tool]).undo(edits)
        except (NodeError, OSError) as error:
            problems.append(str(error))
    if problems:
        raise NodeError("; ".join(problems))


def witnesses(step: Step) -> List[probes.Witness]:
    sent = [each["probe"] for each in step["proofs"] if each["probe"]]
    return [probes.Witness(probe) for probe in sent if probe["arrives_here"]]


def send_probe(probe: Dict[str, Any]) -> Dict[str, Any]:
    if not probe.get("through_balancer"):
        return probes.send(probe)
    result = handshake(probe["destination"], probe["port"], _BALANCER_SECONDS)
    if result["state"] == "failed":
        result["detail"] += (
            ". If the load balancer sends from other addresses, put them in"
            " kuberemedy_load_balancer_cidrs"
        )
    return result


def verify(steps: List[Step], results: Dict[str, Any], was_seen: WasSeen) -> Dict[str, str]:
    """How each verification passed. Raises if one failed, or if an edit is no longer in place."""
    for tool, edits in _part(steps, "edits").items():
        imported(_TOOLS[tool]).packets_accepted(edits)
    return {
        each["description"]: _verdict(step, each, results.get(each["description"]), was_seen)
        for step in steps
        for each in step["proofs"]
    }


def _verdict(step: Step, wanted: Dict[str, Any], result: Any, was_seen: WasSeen) -> str:
    probe, name = wanted["probe"], wanted["description"]
    if probe is None:
        return "verified by the model only"
    if result is None:
        raise NodeError("no probe was sent ({})".format(name))
    if probe.get("is_denied"):
        if was_seen(result["sighting"], 0):
            raise NodeError("a connection that NetworkPolicy denies got through ({})".format(name))
        return "it never arrived"
    if probe.get("through_balancer"):
        if result["state"] != "passed":
            raise NodeError("the API server did not answer ({})".format(name))
        return "the API server answered"
    if result["state"] == "passed":
        return "a connection was made"
    if probe["arrives_here"]:
        if not was_seen(result["sighting"], _ARRIVAL_SECONDS):
            raise NodeError("the probe never arrived ({})".format(name))
        nobody = "; nothing listens on the port" if result["detail"] == "refused" else ""
        return "the probe was seen to arrive" + nobody
    counts = [
        imported(_TOOLS[tool]).packets_accepted(same)
        for tool, same in _part([step], "edits").items()
    ]
    if any(counts):
        return "the new rule counted the probe"
    if None in counts:
        return "it was not dropped, and is otherwise verified by the model only"
    raise NodeError("the new rule counted no probe ({})".format(name))


def _part(steps: List[Step], part: str) -> Dict[str, List[Edit]]:
    return grouped((edit for step in steps for edit in step["change"][part]), "tool")
