"""The steps of kind `network`: sysctls, a module and a device's offload, under the undo timer.

An edit has a `what`, a `name` and a `value`. Its inverse is an edit too, and also has the value
that was `made`, so that someone else's later change is noticed.
"""

import os
import re
from contextlib import suppress
from typing import Any, Dict, List

from ..agent.pods import pod_addresses
from ..agent.system import NodeError, read, run, write
from . import kernel, probes, sysctls

Step = Dict[str, Any]
Edit = Dict[str, Any]

# The kernel overwrites the values on the right when the one on the left changes.
_SIDE_EFFECTS = {
    "net/ipv4/ip_forward": ("net/ipv4/conf/*/forwarding", "net/ipv4/conf/all/accept_redirects"),
    "net/ipv6/conf/all/forwarding": ("net/ipv6/conf/*/forwarding",),
}
_BRIDGE_CALLS = ["net/bridge/bridge-nf-call-{}tables".format(each) for each in ("arp", "ip", "ip6")]


def prepare(steps: List[Step], part: str) -> List[Edit]:
    inverse: List[Edit] = []
    for edit in _edits(steps, part):
        now = value_of(edit)
        if edit["what"] == "module":
            # Others may come to use the module, so it stays loaded, with nothing to do.
            inverse += ({"what": "sysctl", "name": n, "value": 0, "made": 1} for n in _BRIDGE_CALLS)
            continue
        if "was" in edit and now not in (edit["was"], edit["value"]):
            raise NodeError("{} has changed since it was read".format(edit["name"]))
        others = sysctls.values_of(*_SIDE_EFFECTS.get(edit["name"], ()))
        inverse += ({"what": "sysctl", "name": n, "value": v} for n, v in sorted(others.items()))
        inverse += [] if now is None else [dict(edit, value=now, made=edit["value"])]
    return inverse[::-1]


def perform(steps: List[Step], part: str) -> None:
    for edit in _edits(steps, part):
        _put(edit)


def obstacles(inverse: List[Edit]) -> List[str]:
    edited = (
        e for e in inverse if "made" in e and value_of(e) not in (e["made"], e["value"], None)
    )
    return ["someone has changed {} since".format(edit["name"]) for edit in edited]


def undo(inverse: List[Edit]) -> None:
    for edit in inverse:
        # A pod's device goes with the pod.
        if value_of(edit) not in (None, edit["value"]):
            _put(edit)


def witnesses(step: Step) -> List[Any]:
    return []


def send_probe(probe: Dict[str, Any]) -> Dict[str, Any]:
    result = probes.attempt(probe, pod_addresses())
    if result["state"] == "passed":
        return {"state": "passed", "detail": "it is answered"}
    hint = ". A second fault may lie behind this one. To see it, make the change by hand"
    return {"state": "failed", "detail": result["detail"] + hint + ", and diagnose again"}


def verify(steps: List[Step], results: Dict[str, Any], was_seen: Any) -> Dict[str, str]:
    for edit in _edits(steps, "edits"):
        if value_of(edit) not in (edit["value"], None):
            raise NodeError("something has set {} back".format(edit["name"]))
    verified = {}
    for each in (proof for step in steps for proof in step["proofs"]):
        if each["probe"] and results.get(each["description"], {}).get("state") != "passed":
            raise NodeError("the probe did not pass ({})".format(each["description"]))
        how = "it failed before, and is now answered" if each["probe"] else "it was read back"
        verified[each["description"]] = how
    return verified


def value_of(edit: Edit) -> Any:
    """None if there is no such sysctl or device."""
    what, name = edit["what"], edit["name"]
    if what == "file":
        return read(name)
    if what == "offload":
        with suppress(OSError):
            return int(kernel.offloads_checksums(name))
    return sysctls.values_of(name).get(name) if what == "sysctl" else None


def _put(edit: Edit) -> None:
    what, name, value = edit["what"], edit["name"], edit["value"]
    if what == "sysctl":
        with open(sysctls.ROOT + name, "w") as file:
            file.write(str(value))
    elif what == "offload":
        kernel.set_offload(name, bool(value))
    elif what == "module":
        run(["modprobe", name])
    elif value:
        os.makedirs(os.path.dirname(name), 0o755, exist_ok=True)
        write(name, value.encode("utf-8", "surrogateescape"))
    else:
        os.remove(name)


def _edits(steps: List[Step], part: str) -> List[Edit]:
    """All the lines for one file become one edit. A line replaces an earlier one with its key."""
    edits = [edit for step in steps for edit in step["change"][part]]
    files: Dict[str, List[str]] = {}
    for edit in (each for each in edits if each["what"] == "file"):
        old = files.get(edit["name"], read(edit["name"]).splitlines())
        keys = set(map(_key, edit["lines"]))
        kept = [line for line in old if _key(line) not in keys]
        files[edit["name"]] = [*edit["lines"][:1], *kept, *edit["lines"][1:]]
    texts = [{"what": "file", "name": n, "value": "\n".join(v) + "\n"} for n, v in files.items()]
    return [each for each in edits if each["what"] != "file"] + texts


def _key(line: str) -> str:
    return re.sub(r"^-|\s*=\s*\d+\s*$", "", line)
