"""A recovery that has not ended, and the snapshots for a sole member whose data is damaged."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from shlex import quote

from kuberemedy.areas.etcd.model import probes
from kuberemedy.areas.etcd.model.etcd import Etcd
from kuberemedy.areas.etcd.model.facts import Facts
from kuberemedy.core import grouping
from kuberemedy.core.wording import count, listed
from kuberemedy.kube.etcd_members import Recovery
from kuberemedy.kube.staticpod.problems import Problem


@dataclass(frozen=True)
class Unfinished:
    # By host.
    records: Mapping[str, Recovery]

    @property
    def record(self) -> Recovery:
        """One that names the new cluster, if any does."""
        return max(self.records.values(), key=lambda each: each.cluster)

    @property
    def source(self) -> str | None:
        """None if it was not read."""
        return next((host for host, record in self.records.items() if record.is_source), None)

    @property
    def stage(self) -> str:
        """Empty if nobody knows how far the recovery has come."""
        if self.source:
            return self.records[self.source].stage
        return "done" if any(record.cluster for record in self.records.values()) else ""

    @property
    def problem(self) -> Problem:
        stopped = [
            f"{h}: {listed(r.stopped)} stopped" for h, r in self.records.items() if r.stopped
        ]
        effect = "so parts of the control plane are stopped"
        if not stopped:
            effect = "and nothing is stopped" if self.stage == "begun" else "so caches may be stale"
        remedy = {
            "begun": "`kuberemedy fix` starts the old cluster again. Its data is unchanged.",
            "": f"Make {self.record.source} readable: only it knows if the new cluster exists.",
        }.get(
            self.stage, "`kuberemedy fix` finishes it. Do not start the stopped programs by hand."
        )
        return Problem(
            "etcd.recovery-unfinished",
            self.record.id,
            f"{self.record.about} is not finished, {effect}.",
            stopped,
            remedy,
            is_fatal=bool(stopped) or self.stage != "begun",
        )


def unfinished(facts: Mapping[str, Facts]) -> Iterator[Unfinished]:
    every = ((host, record) for host, own in facts.items() for record in own.recoveries)
    for same in grouping.by(every, lambda pair: pair[1].id):
        if any(record.is_waiting or record.stage != "done" for _, record in same):
            yield Unfinished(dict(same))


def with_snapshots(etcd: Etcd, problem: Problem) -> Problem:
    """A sole member has no peer to get its data from again."""
    member, is_damaged = etcd.members[0], probes.is_alone_and_damaged(etcd)
    if problem.id != "etcd.not-working" or member.distribution or not is_damaged:
        return problem
    files = etcd.answer(probes.snapshot_files(member), probes.SnapshotFiles).files
    lines = [f"a snapshot: {each.path}, {age(each.written, etcd.snapshot.time)}" for each in files]
    remedy = "No snapshot was found in the usual folders of the node. Copy one there, and run"
    path = quote(files[0].path) if files else "PATH"
    remedy = f"{'Choose a snapshot, and run' if files else remedy} `kuberemedy restore {path}`."
    return replace(
        problem, evidence=[*problem.evidence, *lines], remedy=f"{remedy} The damaged data is kept."
    )


def age(time: float, now: datetime) -> str:
    minutes = max(int(now.timestamp() - time) // 60, 0)
    units = ((minutes // 1440, "day"), (minutes // 60, "hour"))
    span = next((count(*each) for each in units if each[0] > 1), count(minutes, "minute"))
    return f"{span} old, from {datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC"
