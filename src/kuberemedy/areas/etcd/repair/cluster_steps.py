"""What the steps for module_utils/etcd_recovery/ have in common."""

from typing import Any

from kuberemedy.areas.etcd.model.etcd import Etcd
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.partitions import Partition
from kuberemedy.areas.etcd.repair.steps import most_seconds
from kuberemedy.core.errors import NoRepairError
from kuberemedy.core.plan import Step, Verification


def step(
    etcd: Etcd, host: str, action: str, about: str, order: dict[str, Any], /, **more: Any
) -> Step:
    """`more` has the step's `summary`, what it `verifies`, and why it is `final`."""
    wait, hosts = etcd.options.etcd_wait, sorted({host, *etcd.hosts})
    change = {**order, "action": action, "wait": wait, "final": more.pop("final")}
    usual: dict[str, Any] = {
        "mends": [],
        "shows_on": hosts,
        "locks": hosts,
        "most_seconds": most_seconds(wait),
    }
    return Step(
        id=f"etcd:{host}:{action}:{about}",
        area="etcd",
        kind="etcd_recovery",
        runs_on="node",
        host=host,
        undo="resumable",
        precondition={"files": {}},
        change=change,
        proofs=[Verification(description=more.pop("verifies"))],
        **(usual | more),
    )


def acting_member(partition: Partition) -> Member:
    """The voter whose node makes a change for the whole cluster."""
    if own := partition.members[0].distribution:
        raise NoRepairError(f"{own.name} manages etcd, so follow the finding's steps.")
    voters = {entry.id for entry in partition.voters}
    able = [m for m in partition.members if m.id in voters and m.view and m.view.is_available]
    able = [member for member in able if member.view and member.view.keys is not None]
    if not able:
        raise NoRepairError("No member can be asked: etcd's gateway is off, or it needs a login.")
    return min(able, key=lambda member: (not member.selected, member.host))
