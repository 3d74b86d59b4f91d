"""One step for each node: all its edits, and then the restarts."""

from collections.abc import Sequence
from dataclasses import dataclass

from kuberemedy.areas.node.model.facts import Edit, Unit
from kuberemedy.areas.node.model.machine import Fault, Machine, Repair
from kuberemedy.core import storage
from kuberemedy.core.errors import NoRepairError
from kuberemedy.core.plan import Risk, Step, Verification
from kuberemedy.core.wording import listed, sentence
from kuberemedy.kube import kubeadm

SECONDS = 900
KUBELET_DOWN = "health.kubelet-down:kubelet"
_API_SECONDS = 40
_VERIFIED = Verification(
    description="the kubelet stays up and renews its Lease, and its pods start"
)


@dataclass(frozen=True)
class Situation:
    """What the rest of the cluster says about one node."""

    is_cordoned: bool
    # Why its static pods must not be started, if so.
    etcd_objection: str
    # The nodes to read again.
    witnesses: list[str]


def due(node: Machine, faults: Sequence[Fault]) -> list[Fault]:
    """Errors go first, so that a warning that needs --allow never holds one back."""
    errors = [each for each in faults if each.is_error and each.repair]
    unit = node.facts.units.get("kubelet", Unit())
    if errors or any(each.is_error and each.stops_kubelet for each in faults):
        return errors
    if node.is_down:
        # It exited, and we do not know why. The cause may be gone, and systemd is not trying.
        id, _, subject = KUBELET_DOWN.partition(":")
        again = Fault(id, subject, "", [], "", Repair("", ["kubelet"]))
        return [] if unit.is_retrying or unit.is_missing else [again]
    warnings = [each for each in faults if each.repair]
    return [each for each in warnings if each.repair and not each.repair.restart] or warnings


def step(node: Machine, chosen: Sequence[Fault], every: Sequence[Fault], around: Situation) -> Step:
    repairs = [each.repair for each in chosen if each.repair]
    units = _to_restart(node, repairs)
    if units:
        if "kubelet" in units:
            # It would exit on these too, once it is restarted.
            chosen = [
                *chosen,
                *(f for f in every if f.stops_kubelet and f not in chosen and f.repair),
            ]
            repairs = [each.repair for each in chosen if each.repair]
        _require_free(every, units, around)
    states = {name: node.facts.units.get(name, Unit()) for name in _named(repairs, units)}
    masked = [name for name, unit in states.items() if unit.is_masked]
    enabled = [name for name, unit in states.items() if unit.is_masked or unit.is_disabled]
    edits = [edit for repair in repairs for edit in repair.edits]
    return Step(
        id=f"node:{node.host}:{'+'.join(each.key for each in chosen)}",
        area="node",
        kind="node",
        runs_on="node",
        host=node.host,
        undo="compensated",
        summary=_summary(node, repairs, units, enabled),
        mends=[each.key for each in chosen],
        precondition={"files": {e.file: node.facts.files[e.file].digest for e in edits}},
        change={
            "edits": storage.plain(edits),
            "restart": units,
            "enable": enabled,
            "unmask": masked,
            "swap": [device for repair in repairs for device in repair.swap],
            "socket": _socket(node),
            "asks_ctr": "containerd" in units and node.facts.has_ctr,
            "kubeconfig": node.kubelet.kubeconfig,
            "api_seconds": _API_SECONDS,
        },
        proofs=[_VERIFIED] if units else [Verification(description="systemd has it enabled")],
        risks=_risks(node, chosen, masked, around),
        effect=["Running containers stay."] if units and not any(r.risk for r in repairs) else [],
        diff=[line for edit in edits for line in _diff(edit)],
        cautions=_cautions(edits),
        most_seconds=SECONDS,
        shows_on=around.witnesses if units else [],
    )


def _to_restart(node: Machine, repairs: Sequence[Repair]) -> list[str]:
    """The runtime first."""
    units = {unit for repair in repairs for unit in repair.restart}
    own = node.facts.containerd
    if units and node.is_down:
        units.add("kubelet")
    # The kubelet is about to be pointed at it.
    if "kubelet" in units and not node.runtime and own and not own.started:
        units.update("containerd" for r in repairs for e in r.edits if own.socket in e.new)
    return sorted(units, key=lambda unit: unit == "kubelet")


def _named(repairs: Sequence[Repair], units: list[str]) -> list[str]:
    return list(dict.fromkeys([*units, *(unit for repair in repairs for unit in repair.enable)]))


def _socket(node: Machine) -> str:
    own = node.facts.containerd
    return own.socket if own and not node.runtime else node.socket


def _require_free(every: Sequence[Fault], units: list[str], around: Situation) -> None:
    for fault in every:
        is_in_the_way = fault.stops_kubelet and (fault.is_error or "kubelet" in units)
        if fault.repair is None and (
            is_in_the_way or (fault.id == "node.runtime-config" and "containerd" in units)
        ):
            raise NoRepairError(f"It cannot be verified until you have fixed {fault.key}.")
    if around.etcd_objection:
        raise NoRepairError(around.etcd_objection)


def _risks(
    node: Machine, chosen: Sequence[Fault], masked: list[str], around: Situation
) -> list[Risk]:
    found = []
    for fault in chosen:
        assert fault.repair is not None
        if fault.repair.risk:
            found.append(Risk(fault.key, fault.repair.risk))
        elif fault.repair.restart and not chosen[0].is_error:
            reason = f"The node works now, and this restarts {listed(fault.repair.restart)}"
            found.append(Risk(fault.key, reason))
    if masked:
        found.append(
            Risk(chosen[0].key, f"Someone has masked {listed(masked)}, perhaps on purpose")
        )
    if around.is_cordoned and (node.is_down or any(f.stops_kubelet and f.is_error for f in chosen)):
        found.append(Risk(chosen[0].key, "The node is cordoned, so it may be down on purpose"))
    return found


def _summary(node: Machine, repairs: Sequence[Repair], units: list[str], enabled: list[str]) -> str:
    parts = [repair.summary for repair in repairs if repair.summary]
    if enabled:
        parts.append(f"enable {listed(enabled)}")
    own = node.facts.containerd
    runs = {"kubelet": node.kubelet.started, "containerd": own.started if own else 0}
    for verb, is_running in (("restart", True), ("start", False)):
        if named := [unit for unit in units if bool(runs.get(unit)) == is_running]:
            parts.append(f"{verb} {listed(named)}")
    return sentence(listed(parts))


def _diff(edit: Edit) -> list[str]:
    place = f"{edit.file}:{edit.line}" if edit.line else edit.file
    return [
        f"{sign} {text}  ({place})" for sign, text in (("-", edit.old), ("+", edit.new)) if text
    ]


def _cautions(edits: Sequence[Edit]) -> list[str]:
    if not any(edit.file == "/var/lib/kubelet/config.yaml" for edit in edits):
        return []
    return [kubeadm.KUBELET_CONFIG_CAUTION]
