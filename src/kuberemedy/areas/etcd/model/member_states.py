"""What is known of each member that a cluster lists. Only a lost member may be given up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from kuberemedy.areas.etcd.model.facts import Listed
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.partitions import Partition
from kuberemedy.kube.etcd_members import Store


@dataclass(frozen=True)
class State:
    # stopped: it has its data. awaited: it was added, and `fix` can start it for the first time.
    # wiped: its node has no data that it can use. unseen: no node that was read has it.
    name: Literal["running", "stopped", "awaited", "wiped", "unseen"]
    host: str = ""

    @property
    def is_lost(self) -> bool:
        return self.name in ("wiped", "unseen")


def state_of(
    entry: Listed,
    partition: Partition,
    members: Sequence[Member],
    abandoned: Mapping[str, list[Store]],
) -> State:
    own = [member for member in members if member.id == entry.id]
    there = own or [member for member in members if member.is_at(entry)]
    host = there[0].host if there else ""
    if own and (own[0].view or not own[0].has_unusable_data):
        return State("running" if own[0].process else "stopped", host)
    answers = any(entry.id in v.running or entry.id not in v.silent for v in partition.views)
    if answers and not there:
        return State("running")
    # A wrong --data-dir, or a manifest that is gone, leaves the data where it was.
    on_disk = {m.host: list(m.facts.stores.values()) for m in members if m not in own}
    for holder, stores in {**on_disk, **abandoned}.items():
        if Store(entry.id, partition.view.cluster) in stores:
            return State("stopped", holder)
    if not there:
        return State("unseen")
    if not own and there[0].has_wal is None:
        return State("stopped", host)
    return State("wiped" if entry.has_started else "awaited", host)
