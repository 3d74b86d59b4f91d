"""Whether a cluster without a quorum may go on from one member, and from which."""

from kuberemedy.areas.etcd.checks.recoveries import age
from kuberemedy.areas.etcd.model import probes
from kuberemedy.areas.etcd.model.etcd import Etcd
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.partitions import Partition
from kuberemedy.areas.etcd.repair import recovery
from kuberemedy.core.errors import NoRepairError
from kuberemedy.core.plan import Risk, Step
from kuberemedy.core.wording import count, listed


def plan(etcd: Etcd, real: Partition, key: str) -> list[Step]:
    """Raises NoRepairError."""
    states = etcd.states(real)
    there = [entry for entry in real.voters if not states[entry.id].is_lost]
    if len(there) >= real.quorum:
        raise NoRepairError(
            f"{listed(there)} can be reached, and would be a majority. Start them, or let them"
            " reach each other: that loses nothing."
        )
    recovery.require_all_stoppable(etcd)
    unseen = [entry for entry in real.voters if states[entry.id].name == "unseen"]
    emptied = [entry for entry in real.voters if states[entry.id].name == "emptied"]
    survivor, why = _survivor(etcd, [m for m in etcd.members if m.id in {e.id for e in there}])
    revision = (survivor.view.revision if survivor.view else None) or 0
    reason = f"etcd continues from {survivor.host} alone."
    if renewed := etcd.answer(probes.origin(survivor), probes.Database).renewed:
        why.append(f"Its newest Lease is {age(renewed, etcd.snapshot.time)}.")
    risks = [Risk(key, " ".join([reason, *why]))]
    # Together they could bring the old cluster back, beside the new one.
    if len(unseen) + len(emptied) >= real.quorum:
        risks += map(recovery.powered_off, unseen)
        risks += (recovery.emptied(states[entry.id].host) for entry in emptied)
    else:
        unseen = []
    return recovery.begin(
        etcd,
        survivor,
        recovery.Start(
            about="A recovery from a lost quorum",
            key=key,
            summary=f"Start a new etcd cluster from a copy of the data on {survivor.host}.",
            risks=risks,
            powered_off=unseen,
            least_revision=revision,
        ),
    )


def _survivor(etcd: Etcd, candidates: list[Member]) -> tuple[Member, list[str]]:
    """The member with the most committed entries holds all that the others know to be committed."""
    positions = {m: etcd.answer(probes.position(m), probes.Position) for m in candidates if m.wal}
    if unread := [
        m.host for m in candidates if m not in positions or positions[m].committed is None
    ]:
        raise NoRepairError(
            f"The WAL on {listed(unread)} could not be read, and may be the newest."
        )
    if not positions:
        raise NoRepairError("No voter that was read has its data. Restore a snapshot.")

    def newness(member: Member) -> tuple[int, int, int]:
        own = positions[member]
        # The WAL of a member that runs may not show its last commit yet.
        committed = max(own.committed or 0, member.view.committed if member.view else 0)
        return committed, own.last, member.view is not None

    best, *others = sorted(positions, key=newness, reverse=True)
    committed, last, _ = newness(best)
    others_have = "".join(f", and {each.host} up to {newness(each)[0]}" for each in others)
    revision = f"revision {best.view.revision}" if best.view and best.view.revision else "that"
    lost = f"Any write that the lost members made after {revision} is lost"
    if last > committed:
        lost += (
            f", with {count(last - committed, 'entry', 'entries')} that it has not seen committed"
        )
    return best, [
        f"{best.host} has the newest data: entries up to {committed}{others_have}.",
        f"{lost}.",
    ]
