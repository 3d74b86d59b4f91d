"""One cluster's members, with what is known of the nodes around them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from kuberemedy.areas.etcd.model.facts import Facts
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.member_states import NO_ANSWER, State, state_of
from kuberemedy.areas.etcd.model.partitions import Partition, Topology
from kuberemedy.areas.etcd.settings import EtcdOptions
from kuberemedy.core import storage
from kuberemedy.core.probes import NodeProbe
from kuberemedy.core.snapshot import Snapshot

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Etcd:
    members: Sequence[Member]
    topology: Topology
    snapshot: Snapshot
    # By host, for every node that was read.
    facts: Mapping[str, Facts]
    # The nodes that may hold a member or an API server, and could not be read.
    unread: Sequence[str]
    options: EtcdOptions

    @property
    def hosts(self) -> list[str]:
        return sorted({member.host for member in self.members})

    @property
    def unread_but_alive(self) -> list[str]:
        """They answer over SSH, and refuse the login, for example."""
        errors = {host: self.snapshot.nodes[host].error or "" for host in self.unread}
        return [host for host, error in errors.items() if not NO_ANSWER.search(error)]

    def states(self, partition: Partition) -> dict[str, State]:
        """By the id of each member that it lists."""
        return {e.id: state_of(e, partition, self.members, self.facts) for e in partition.listed}

    def answer(self, probe: NodeProbe, kind: type[T]) -> T:
        said = self.snapshot.nodes[probe.host].probes.get(probe.key, {})
        return storage.typed(said, kind, f"The answer of {probe.host}")
