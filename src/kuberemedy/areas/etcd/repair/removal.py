"""The step that removes a member which is gone."""

from kuberemedy.areas.etcd.model.etcd import Etcd
from kuberemedy.areas.etcd.model.facts import Listed
from kuberemedy.areas.etcd.model.partitions import Partition
from kuberemedy.areas.etcd.repair import cluster_steps
from kuberemedy.core.errors import NoRepairError
from kuberemedy.core.plan import Risk, Step
from kuberemedy.core.wording import count, listed


def plan(etcd: Etcd, real: Partition, entry: Listed, key: str) -> list[Step]:
    """Raises NoRepairError. A member that answers a peer, or whose node does, is not gone."""
    states = etcd.states(real)
    if states[entry.id].name != "unseen" or not real.has_quorum:
        return []
    if alive := etcd.unread_but_alive:
        raise NoRepairError(f"{listed(alive)} answers over SSH, and may be this member's node.")
    actor = cluster_steps.acting_member(real)
    left = [each for each in real.voters if each is not entry]
    working = sum(map(real.is_available, left))
    spare = working - (len(left) // 2 + 1)
    survives = f"survives the failure of {spare} more" if spare else "stops if one more fails"
    return [
        cluster_steps.step(
            etcd,
            actor.host,
            "remove",
            entry.id,
            {"member": actor.id, "cluster": real.view.cluster, "gone": entry.id},
            summary=f"Remove the member {entry} from etcd.",
            verifies="the cluster no longer lists it, and takes a write",
            final="a member that was removed can only join anew",
            mends=[key],
            risks=[Risk(key, f"{entry} is removed for good, and its data can never be used again")],
            effect=["First a snapshot is taken and verified. Undo: there is none."],
            cautions=[f"etcd then has {count(len(left), 'voter')}, and {survives}."],
        )
    ]
