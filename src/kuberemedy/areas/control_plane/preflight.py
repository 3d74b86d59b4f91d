"""What an upgrade would break in the API server, the scheduler and the controller manager."""

from collections.abc import Iterator

from kuberemedy.areas.control_plane.area import components
from kuberemedy.areas.control_plane.model.component import API_SERVER, Component
from kuberemedy.core.area import Examination
from kuberemedy.core.findings import Fault, Outcome
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.core.wording import listed, plural
from kuberemedy.kube import kubeadm, refusals
from kuberemedy.kube.preflight import Target, minor
from kuberemedy.kube.staticpod import flags


def upgrade(snapshot: Snapshot, target: Target) -> Examination:
    result = Examination()
    found = [own for own in components(snapshot) if own.container and not own.container.doubt]
    for own in found:
        # A list that is given twice has the items of both.
        given = ({flag.name: flag.value} for flag in flags.find(own.arguments))
        faults = [fault for each in given for fault in target.refused(own.name, each, own.file)]
        for source, text in own.node.kubeadm.items():
            extra = kubeadm.pairs((kubeadm.section(text, own.section) or {}).get("extraArgs"))
            place = f"{own.section}.extraArgs of {source or kubeadm.CONFIG_MAP}"
            faults += target.refused(own.name, extra, place)
        faults += _lost(own, {each.subject for each in faults})
        result.findings += (each.finding(own.host) for each in faults)
        if not own.usual_flags:
            name = "flags that were added by hand" + ("" if own.is_pasted else f" on {own.host}")
            why = "kubeadm could not be asked what it would write"
            result.account.append(Outcome("part", name, "not-checked", why))
    result.findings += (each.finding(None) for each in _skew(snapshot, found, target))
    if found:
        result.checked.append(f"The flags of {listed(own.name for own in found)}, for {target}.")
    return result


def _skew(snapshot: Snapshot, found: list[Component], target: Target) -> Iterator[Fault]:
    images = [own.container.image for own in found if own.container and own.name == API_SERVER]
    reported = [snapshot.cluster.version] if snapshot.cluster else []
    now = sorted({number for each in (*images, *reported) if (number := minor(each))})
    if now and now[0] < target.minor - 1:
        steps = ", then to ".join(f"1.{each}" for each in range(now[0] + 1, target.minor + 1))
        cause, remedy = f"from 1.{now[0]} skips a minor version", f"Upgrade every node to {steps}."
    elif now and now[-1] > target.minor:
        cause, remedy = f"from 1.{now[-1]} goes back", "To go back, restore a backup of etcd."
    else:
        return
    summary = f"A change to {target} {cause}, which Kubernetes does not support."
    yield Fault("preflight.version-skew", API_SERVER, summary, [], remedy)


def _lost(own: Component, refused: set[str]) -> Iterator[Fault]:
    """kubeadm writes each manifest anew, from its configuration."""
    names = [name for name in own.flags if own.usual_flags and name not in own.usual_flags]
    if lost := [f"--{name}" for name in names if own.subject(f"--{name}") not in refused]:
        it = plural(len(lost), "it", "them")
        yield Fault(
            "preflight.edit-lost",
            own.subject(lost[0]),
            f"`kubeadm upgrade` will remove {listed(lost, 5)} from {own.name}, since kubeadm's"
            f" configuration lacks {it}.",
            [f"{own.file} has {listed(lost)}"],
            f"Add {it} to {own.section}.extraArgs in {kubeadm.CONFIG_MAP}, and any mounts to"
            f" extraVolumes. If a kubeadm patch adds {it}, upgrade with --patches.",
            is_error=any(map(refusals.is_protective, lost)),
        )
