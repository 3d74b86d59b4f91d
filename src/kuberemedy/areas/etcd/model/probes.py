"""What a node is asked when etcd needs more than a restart. See module_utils/etcd_recovery/."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from kuberemedy.areas.etcd.model.etcd import Etcd
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.partitions import Partition
from kuberemedy.core.probes import NodeProbe

# From this share of its quota on, a store is nearly full.
NEARLY_FULL = 0.8


@dataclass(frozen=True)
class Prefix:
    prefix: str
    keys: int
    size: int


@dataclass(frozen=True)
class Contents:
    prefixes: list[Prefix] = field(default_factory=list)
    # An estimate of the bytes that no compaction frees.
    live: int = 0
    has_history: bool = True


@dataclass(frozen=True)
class Position:
    """Indexes in the WAL. None if it could not be read."""

    last: int = 0
    committed: int | None = None


@dataclass(frozen=True)
class Database:
    """A snapshot, or for `uid` alone a member's own file."""

    exists: bool = False
    error: str = ""
    size: int = 0
    sha256: str = ""
    # kube-system's.
    uid: str = ""
    # When the file was written, and when a Lease in it was last renewed.
    written: float = 0
    renewed: float = 0
    can_bump: bool = False


@dataclass(frozen=True)
class SnapshotFile:
    path: str
    written: float


@dataclass(frozen=True)
class SnapshotFiles:
    files: list[SnapshotFile] = field(default_factory=list)


def wanted(etcd: Etcd) -> Iterator[NodeProbe]:
    """A healthy cluster is asked nothing."""
    for partition in etcd.topology.partitions:
        if is_filling(partition):
            yield contents(partition)
        if partition.has_lost_quorum:
            holders = [member for member in etcd.members if member.store and member.wal]
            yield from (ask(member) for member in holders for ask in (position, origin))
    if is_alone_and_damaged(etcd):
        yield snapshot_files(etcd.members[0])
    if etcd.options.etcd_restore:
        yield from (origin(member) for member in etcd.members if member.data)
        yield from (named_snapshot(etcd, member) for member in may_hold_the_snapshot(etcd))


def is_filling(partition: Partition) -> bool:
    return any(view.size >= NEARLY_FULL * view.quota > 0 for view in partition.views)


def is_alone_and_damaged(etcd: Etcd) -> bool:
    return len(etcd.members) == 1 and not etcd.members[0].view and etcd.members[0].has_unusable_data


def may_hold_the_snapshot(etcd: Etcd) -> list[Member]:
    return [member for member in etcd.members if etcd.options.snapshot[0] in ("", member.host)]


def contents(partition: Partition) -> NodeProbe:
    member = next(each for each in partition.members if each.view is partition.view)
    return _probe(member, "largest_prefixes", member=member.id)


def position(member: Member) -> NodeProbe:
    return _probe(member, "log_position", wal=member.wal)


def origin(member: Member) -> NodeProbe:
    return _probe(member, "origin", database=posixpath.join(member.data or "", "member/snap/db"))


def named_snapshot(etcd: Etcd, member: Member) -> NodeProbe:
    own = programs(member, etcd.options.etcd_wait)
    return _probe(member, "inspect", path=etcd.options.snapshot[1], programs=own)


def snapshot_files(member: Member) -> NodeProbe:
    return _probe(member, "snapshots")


def programs(member: Member, wait: int) -> dict[str, Any]:
    """For module_utils/etcd_recovery/programs.py."""
    image, program = (
        (member.container.image, member.container.program) if member.container else ("", "")
    )
    return {"image": image, "program": program, "wait": wait}


def _probe(own: Member, function: str, /, **parameters: object) -> NodeProbe:
    return NodeProbe(own.host, f"etcd_recovery.probes.{function}", parameters)
