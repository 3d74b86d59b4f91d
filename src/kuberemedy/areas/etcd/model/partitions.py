"""Which clusters the members form, and which of them holds the real data."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from kuberemedy.areas.etcd.model.facts import Listed, View
from kuberemedy.areas.etcd.model.logs.troubles import NO_QUORUM
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.startup.version import Version
from kuberemedy.kube.etcd_members import Store


@dataclass(frozen=True, eq=False)
class Partition:
    """Running members that list each other, and so form one cluster."""

    members: list[Member]

    @property
    def views(self) -> list[View]:
        return [member.view for member in self.members if member.view]

    @property
    def view(self) -> View:
        """The view of the member that is most up to date."""
        return max(self.views, key=lambda v: (bool(v.healthy), bool(v.leader), v.revision or 0))

    @property
    def listed(self) -> Sequence[Listed]:
        return self.view.members

    @property
    def voters(self) -> Sequence[Listed]:
        return [entry for entry in self.listed if not entry.learner]

    @property
    def quorum(self) -> int:
        return len(self.voters) // 2 + 1

    @property
    def has_quorum(self) -> bool:
        return any(view.healthy or (view.leader and view.alarms) for view in self.views)

    @property
    def most_reached(self) -> int:
        """The most voters that any one member reaches, with itself."""
        return max(
            sum(entry.id == member.id or entry.id not in view.silent for entry in self.voters)
            for member, view in zip(self.members, self.views, strict=True)
        )

    @property
    def has_lost_quorum(self) -> bool:
        """Known to have none. A member that cannot be asked shows nothing by itself."""
        is_reported = any(view.healthy is False for view in self.views) or any(
            member.log and member.log.cause == NO_QUORUM for member in self.members
        )
        return not self.has_quorum and (is_reported or self.most_reached < self.quorum)

    @property
    def is_established(self) -> bool:
        """A wiped first member has the old cluster's id, and soon workloads too, but no peers."""
        return bool(self.view.work) and len(self.listed) > 1

    @property
    def oldest_version(self) -> Version | None:
        reported = (
            Version.parse(member.view.version) or member.version
            for member in self.members
            if member.view
        )
        return min(filter(None, reported), default=None)

    @property
    def hosts(self) -> str:
        return ", ".join(member.host for member in self.members)

    def is_available(self, entry: Listed) -> bool:
        """The node asks a member outside the inventory just before a change."""
        own = [member.view for member in self.members if member.id == entry.id and member.view]
        # One that has no leader may be the one that is cut off.
        judges = [view for view in self.views if view.is_available] or self.views
        answers = entry.has_started and not any(entry.id in view.silent for view in judges)
        return answers and all(view.is_available for view in own)

    def is_unrelated_to(self, stopped: Member) -> bool:
        """Members that were wiped can start anew with the old ids, and would overwrite its data."""
        own = None if stopped.view else stopped.facts.wals.get(stopped.wal or "")
        if not (own and own.written and self.has_quorum and self.lists(stopped.store)):
            return False
        wals = [member.facts.wals.get(member.wal or "") for member in self.members]
        is_younger = all(wal and wal.begun > own.written for wal in wals)
        # The nodes are not read at one moment, so only a wide gap counts.
        known = max(view.committed for view in self.views)
        return is_younger or bool(known and own.committed > 1.5 * known + 3)

    def is_silent(self, entry: Listed) -> bool:
        """Whether any member gets no answer from its peer port."""
        return any(entry.id in view.silent for view in self.views)

    def lists(self, store: Store | None) -> bool:
        is_ours = store is not None and store.cluster == self.view.cluster
        return is_ours and any(store and entry.id == store.member for entry in self.listed)

    def __str__(self) -> str:
        view = self.view
        contents = "its keys could not be counted"
        if view.keys is not None:
            contents = f"{view.keys} keys ({view.work} of workloads or applications)"
            contents += f" at revision {view.revision}"
        names = ", ".join(map(str, self.listed))
        return f"on {self.hosts}: cluster {view.cluster}, which lists {names}; {contents}"


@dataclass(frozen=True)
class Topology:
    partitions: list[Partition]
    # None if nothing runs, or if it is not clear which partition is the real one.
    real: Partition | None
    # By host, data that no process uses and that no running cluster lists.
    unclaimed: dict[str, Store] = field(default_factory=dict)
    # By host, data that is no sign of a fault, but that could be the real cluster's.
    uncertain: dict[str, Store] = field(default_factory=dict)
    # The clusters that a recovery has replaced by the real one. None if it came from no recovery.
    replaced: Collection[str] | None = None
    # Whether they run or not.
    members: Sequence[Member] = ()

    @property
    def is_unclear(self) -> bool:
        return bool(self.partitions) and self.real is None

    def partition_of(self, member: Member) -> Partition | None:
        return next(
            (partition for partition in self.partitions if member in partition.members), None
        )


def clusters(members: Sequence[Member]) -> list[list[Member]]:
    """A second cluster that is intended, such as one for events, has a peer port of its own."""

    def port(member: Member) -> int | None:
        return min((url.port for url in member.settings.urls("listen-peer-urls")), default=None)

    share_a_host = len({member.host for member in members}) < len(members)
    running = {(port(member), member.view.cluster) for member in members if member.view}
    are_several = share_a_host or any(p != q and c != d for p, c in running for q, d in running)
    by_port: dict[int | None, list[Member]] = {}
    for member in members:
        by_port.setdefault(port(member) if are_several else None, []).append(member)
    # The one that Kubernetes uses has the usual port, or else the lowest.
    return [by_port[port] for port in sorted(by_port, key=lambda p: (p != 2380, p or 0))]


def survey(
    members: Sequence[Member], abandoned: Mapping[str, list[Store]], keep: str | None
) -> Topology:
    return replace(_survey(members, abandoned, keep), members=members)


def _survey(
    members: Sequence[Member], abandoned: Mapping[str, list[Store]], keep: str | None
) -> Topology:
    partitions = _partitions([member for member in members if member.view])
    stopped = [member for member in members if not member.view]
    in_use = [process.store for member in members for process in member.facts.processes]

    def unlisted(stores: Iterable[Store | None]) -> list[Store]:
        return [s for s in stores if s and not any(partition.lists(s) for partition in partitions)]

    unclaimed = {m.host: store for m in stopped for store in unlisted([m.store])}
    on_disk = {m.host: [s for s in m.facts.stores.values() if s not in in_use] for m in stopped}
    idle = {h: s for h, stores in {**on_disk, **abandoned}.items() for s in unlisted(stores)}
    if not any(partition.view.work for partition in partitions):
        unclaimed = idle | unclaimed
    unrelated = {
        m.host: m.store
        for m in stopped
        if m.store and any(p.is_unrelated_to(m) for p in partitions)
    }
    if unrelated and not keep:
        return Topology(partitions, None, unclaimed | unrelated)
    if recovered := _recovered(members, partitions, unclaimed, keep):
        return recovered
    if chosen := [
        partition
        for partition in partitions
        if any(member.host == keep for member in partition.members)
    ]:
        return Topology(partitions, chosen[0], unclaimed)
    is_contested = len(partitions) > 1 or unclaimed
    real = None if keep and is_contested else _real(partitions, list(unclaimed.values()))
    return Topology(partitions, real, unclaimed, {} if real and real.is_established else idle)


def _recovered(
    members: Sequence[Member],
    partitions: list[Partition],
    unclaimed: dict[str, Store],
    keep: str | None,
) -> Topology | None:
    """A cluster that a recovery founded outranks those that it replaced, whatever they hold."""
    held = {member.host for member in members if member.is_held}
    for partition in (p for p in partitions if not keep or keep in [m.host for m in p.members]):
        records = (each for member in partition.members for each in member.facts.recoveries)
        for record in (each for each in records if each.cluster == partition.view.cluster):
            # A member with no data may have started a cluster, which has nothing in it.
            others = {p.view.cluster for p in partitions if p is not partition and p.view.work != 0}
            unused = {store.cluster for host, store in unclaimed.items() if host not in held}
            if others | (unused - {record.cluster}) <= set(record.replaces):
                return Topology(partitions, partition, unclaimed, replaced=record.replaces)
    return None


def _partitions(running: Sequence[Member]) -> list[Partition]:
    """A wiped first member has the old cluster's id. Only their lists tell the two apart."""
    groups: list[list[Member]] = []
    for member in running:
        linked = [g for g in groups if any(_are_together(member, other) for other in g)]
        groups = [g for g in groups if g not in linked] + [[*chain(*linked), member]]
    return [Partition(group) for group in groups]


def _are_together(one: Member, other: Member) -> bool:
    assert one.view is not None
    assert other.view is not None
    return (
        one.view.cluster == other.view.cluster
        and any(entry.id == one.id for entry in other.view.members)
        and any(entry.id == other.id for entry in one.view.members)
    )


def _real(partitions: list[Partition], unclaimed: list[Store]) -> Partition | None:
    """None unless every other partition is known to hold no data that matters."""
    real = partitions[0] if len(partitions) == 1 else _only_one_with_data(partitions)
    if real is None:
        return None
    # Unused data cannot be looked into. It is only known to be old if its member was removed.
    is_left_behind = [
        real.is_established and store.cluster == real.view.cluster for store in unclaimed
    ]
    return real if all(is_left_behind) else None


def _only_one_with_data(partitions: list[Partition]) -> Partition | None:
    for counts in (
        [partition.view.work for partition in partitions],
        [partition.view.keys for partition in partitions],
    ):
        holders = [
            partition for partition, count in zip(partitions, counts, strict=True) if count != 0
        ]
        if len(holders) == 1 and None not in counts:
            return holders[0]
    shared = [partition for partition in partitions if len(partition.listed) > 1]
    is_empty = all(partition.view.keys == 0 for partition in partitions)
    return shared[0] if is_empty and len(shared) == 1 else None
