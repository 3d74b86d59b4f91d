"""Whether the cluster may be restored from the snapshot that the operator has named."""

from collections.abc import Iterator
from dataclasses import replace

from kuberemedy.areas.etcd.checks.recoveries import age
from kuberemedy.areas.etcd.model import probes
from kuberemedy.areas.etcd.model.etcd import Etcd
from kuberemedy.areas.etcd.model.facts import Listed
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.probes import Database
from kuberemedy.areas.etcd.repair import recovery
from kuberemedy.core.area import Examination
from kuberemedy.core.errors import NoRepairError
from kuberemedy.core.findings import Finding
from kuberemedy.core.plan import Risk, Step, Unfixed
from kuberemedy.core.wording import amount, count, listed
from kuberemedy.kube.etcd_members import Recovery

_ID, _AGAIN, _FOREIGN = "etcd.restore", "etcd.restore-again", "etcd.foreign-snapshot"


def asked_for(path: str) -> Finding:
    summary = f"etcd is to be restored from {path}, and that has not been done."
    return Finding(id=_ID, severity="error", host=None, subject=path, summary=summary)


def examine(etcd: Etcd, result: Examination) -> bool:
    """Returns whether the restore is still to be made."""
    finding = asked_for(etcd.options.snapshot[1])
    try:
        source, found = _source(etcd)
        earlier = _earlier(etcd, found)
        if earlier and _is_this_runs(etcd, earlier):
            summary = f"etcd has been restored from {finding.subject}."
            result.findings.append(replace(finding, severity="info", summary=summary))
            return False
        finding = replace(finding, evidence=list(_described(etcd, source, found)))
        if earlier:
            summary = f"etcd came from {finding.subject} already, and has not been restored again."
            finding = replace(finding, summary=summary)
        result.steps += _steps(etcd, source, found, finding)
    except NoRepairError as why:
        result.unmended.append(Unfixed(host=None, finding=finding.key, reason=str(why)))
    result.findings.append(finding)
    return True


def _source(etcd: Etcd) -> tuple[Member, Database]:
    host, path = etcd.options.snapshot
    for member in etcd.members:
        if member.distribution:
            raise NoRepairError(
                f"{member.distribution.name} manages etcd. {member.distribution.restore}"
            )
    asked = probes.may_hold_the_snapshot(etcd)
    answers = {m: etcd.answer(probes.named_snapshot(etcd, m), Database) for m in asked}
    found = {member: each for member, each in answers.items() if each.exists or each.error}
    if not asked:
        raise NoRepairError(f"No member of etcd was found on {host or 'any node'}.")
    if not found:
        hosts = listed((member.host for member in asked), last="or")
        raise NoRepairError(f"There is no file {path} on {hosts}. Copy it to a member's node.")
    if len({each.sha256 for each in found.values()}) > 1:
        hosts = listed(member.host for member in found)
        raise NoRepairError(f"{hosts} have different files of that name. Give HOST:PATH.")
    source = min(found, key=lambda member: (bool(found[member].error), member.host))
    if found[source].error:
        raise NoRepairError(f"On {source.host}, {found[source].error}.")
    return source, found[source]


def _earlier(etcd: Etcd, found: Database) -> Recovery | None:
    """The restore from this very file that the running cluster came from."""
    real, named = etcd.topology.real, {"path": etcd.options.snapshot[1], "sha256": found.sha256}
    records = (record for facts in etcd.facts.values() for record in facts.recoveries)
    own = (each for each in records if real and each.cluster == real.view.cluster)
    return next((each for each in own if each.snapshot == named), None)


def _is_this_runs(etcd: Etcd, record: Recovery) -> bool:
    changes = (change for node in etcd.snapshot.nodes.values() for change in node.changes)
    steps = (name for each in changes if etcd.snapshot.run in each.runs for name in each.steps)
    return any(name.endswith(record.id) for name in steps)


def _present_uids(etcd: Etcd) -> dict[Member, str]:
    uids = {m: etcd.answer(probes.origin(m), Database).uid for m in etcd.members if m.data}
    return {member: uid for member, uid in uids.items() if uid}


def _described(etcd: Etcd, source: Member, found: Database) -> Iterator[str]:
    yield f"on {source.host}: {amount(found.size)}, and its hash is right"
    # A copy has a new date, but the Leases in it do not.
    taken = min(filter(None, [found.written, found.renewed]), default=0)
    yield f"it is {age(taken, etcd.snapshot.time)}"
    present = set(_present_uids(etcd).values())
    if found.uid and found.uid in present:
        yield f"it is of this cluster: kube-system has the uid {found.uid} in both"
    elif present:
        theirs = f"has the uid {found.uid}" if found.uid else "is missing"
        yield f"kube-system {theirs} in it, and has {listed(sorted(present))} in the present data"
    else:
        yield "its origin is not verified: the present data shows no uid of kube-system"


def _steps(etcd: Etcd, source: Member, found: Database, finding: Finding) -> list[Step]:
    if not found.can_bump:
        raise NoRepairError(
            f"etcd {source.version or 'here'} cannot bump the revision, so Kubernetes would keep"
            " stale caches. etcd 3.4.27, 3.5.10 and later can."
        )
    risks = [Risk(finding.key, "Every write since the snapshot is lost"), *_of_origin(etcd, found)]
    # So that a playbook which is run twice does not undo what has been written since.
    if (earlier := _earlier(etcd, found)) and etcd.topology.real:
        since = count((etcd.topology.real.view.revision or 0) - earlier.revision, "write")
        reason = f"The cluster has had {since} since its last restore from this file"
        risks.append(Risk(f"{_AGAIN}:{earlier.cluster}", reason))
    recovery.require_all_stoppable(etcd)
    unseen: dict[str, Listed] = {}
    for partition in etcd.topology.partitions:
        states = etcd.states(partition)
        unseen |= {str(e): e for e in partition.listed if states[e.id].name == "unseen"}
        risks += (recovery.emptied(s.host) for s in states.values() if s.name == "emptied")
    # Members may have other names than their hosts.
    if len(etcd.unread) > len(unseen):
        unseen = {host: Listed(name=host) for host in etcd.unread} | unseen
    start = recovery.Start(
        about=f"A restore of etcd from {finding.subject}",
        key=finding.key,
        summary=f"Start a new etcd cluster from {finding.subject}, with the revision bumped.",
        risks=[*risks, *map(recovery.powered_off, unseen.values())],
        powered_off=list(unseen.values()),
        snapshot={"path": finding.subject, "sha256": found.sha256},
    )
    return recovery.begin(etcd, source, start)


def _of_origin(etcd: Etcd, found: Database) -> list[Risk]:
    present = _present_uids(etcd)
    others = [member for member, uid in present.items() if uid != found.uid]
    # An API server makes a new kube-system in a store that was wiped.
    if hosts := listed(m.host for m in others if not m.view or m.view.work != 0 or m.view.kubeadm):
        raise NoRepairError(f"The snapshot is of another cluster than the data on {hosts}.")
    if len(others) < len(present) or not present:
        return []
    reason = "The present data has no workloads, so it cannot show where the snapshot is from"
    return [Risk(f"{_FOREIGN}:{etcd.options.snapshot[1]}", reason)]
