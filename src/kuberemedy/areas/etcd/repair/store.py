"""The steps that give a full store room again."""

from collections.abc import Sequence
from dataclasses import replace

from kuberemedy.areas.etcd.checks.store import ROOMY, is_live_data
from kuberemedy.areas.etcd.model import probes
from kuberemedy.areas.etcd.model.etcd import Etcd
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.partitions import Partition
from kuberemedy.areas.etcd.repair import choices, cluster_steps, manifest_edits, steps
from kuberemedy.core.errors import NoRepairError
from kuberemedy.core.plan import Risk, Step
from kuberemedy.core.wording import amount, listed

_RAISE = "etcd.raise-quota"
# etcd warns of any more.
_MOST_QUOTA = 8 << 30


def plan(etcd: Etcd, real: Partition, key: str) -> list[Step]:
    """Raises NoRepairError."""
    if any("CORRUPT" in view.alarms or view.differing for view in real.views):
        raise NoRepairError(
            "The members' data differs (CORRUPT). Fix that while it has its history."
        )
    if not real.has_quorum:
        raise NoRepairError("The cluster has no quorum.")
    actor = cluster_steps.acting_member(real)
    ids = {entry.id for entry in real.voters if real.is_available(entry)}
    members = [member for member in real.members if member.id in ids]
    if unread := [each for each in real.voters if each.id in ids - {m.id for m in members}]:
        raise NoRepairError(
            f"The size and the disk of {listed(unread)} are not known. Add that to the inventory."
        )
    quotas = {member.id: member.view.quota for member in members if member.view}
    raising, risks, effect = list[Step](), [], []
    compacts = probes.is_filling(real) and not is_live_data(etcd, real)
    if compacts:
        for member in members:
            # A defragmentation writes a copy. The node that acts also saves a snapshot.
            _require_room(
                member, member.view.size * (3 if member is actor else 1) if member.view else 0
            )
        risks = [
            Risk(key, "etcd's history is removed, so every watch that is behind must list again")
        ]
        effect = ["First a snapshot is taken and verified. Current objects are kept."]
    elif probes.is_filling(real):
        quota, raising = _raising(etcd, real, members, key)
        quotas = {id: max(old, quota) for id, old in quotas.items()}
    summary = "Compact etcd, defragment its members one at a time, and disarm NOSPACE."
    last = cluster_steps.step(
        etcd,
        actor.host,
        "reclaim",
        real.view.cluster,
        {"member": actor.id, "cluster": real.view.cluster, "quotas": quotas, "compacts": compacts},
        summary=summary if compacts else "Disarm etcd's alarm NOSPACE.",
        verifies="each member has room, and etcd takes a write",
        final="etcd's history cannot be brought back"
        if compacts
        else "an alarm is not raised again",
        mends=[key],
        risks=risks,
        needs=[step.id for step in raising],
        effect=effect,
        cautions=[_pause(real, members)] if compacts else [],
    )
    is_needless = raising and not any(view.alarms for view in real.views)
    return raising if is_needless else [*raising, replace(last, mends=[]) if raising else last]


def _pause(real: Partition, members: Sequence[Member]) -> str:
    if len(members) > real.quorum:
        return "A member does not answer while it is defragmented. The others keep the quorum."
    return "The quorum needs every member that runs, so each defragmentation pauses the cluster."


def _require_room(member: Member, needed: int) -> None:
    folder = member.facts.paths.get(member.data or "")
    if folder is None or folder.free is None:
        raise NoRepairError(f"The room on the disk of {member.host} is not known.")
    if folder.free < needed:
        raise NoRepairError(
            f"{member.data} on {member.host} has {amount(folder.free)} free, and needs"
            f" {amount(needed)}. Make room first."
        )


def _raising(
    etcd: Etcd, real: Partition, members: Sequence[Member], key: str
) -> tuple[int, list[Step]]:
    size = max(view.size for view in real.views)
    quota = 2 * min(view.quota for view in real.views if view.quota)
    while size > ROOMY * quota:
        quota *= 2
    quota = min(quota, _MOST_QUOTA)
    if size > probes.NEARLY_FULL * quota:
        raise NoRepairError("etcd's makers advise no quota above 8 GiB. Delete keys by hand.")
    reason = f"The quota is raised to {amount(quota)}, so etcd may take more disk and memory"
    found = []
    for member in sorted(members, key=lambda each: each.id == real.view.leader):
        if member.view and 0 < member.view.quota < quota:
            choices.require_editable(member)
            _require_room(member, quota - member.view.size)
            after = manifest_edits.with_flags(member, {"quota-backend-bytes": str(quota)})
            if member.strays or not (after.store and after.wal):
                raise NoRepairError(f"Fix the other faults of {member.host} first.")
            risks = [
                Risk(f"{_RAISE}:{quota}", reason),
                *choices.restart_risks(member, real),
            ]
            repair = choices.Repair("restart", member, after, risks)
            found.append(steps.write(repair, [key], real, etcd.options.etcd_wait, etcd.hosts, 0))
    if real.view.kubeadm and found:
        caution = "Add the quota to etcd.local.extraArgs in kubeadm-config, or an upgrade drops it."
        found[0] = replace(found[0], cautions=[caution])
    return quota, found
