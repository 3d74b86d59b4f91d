"""A member that is down or unhealthy, for a reason that its manifest does not show."""

from collections.abc import Iterator

from kuberemedy.areas.etcd.checks import services
from kuberemedy.areas.etcd.model.logs.explanation import Explanation
from kuberemedy.areas.etcd.model.logs.troubles import NO_QUORUM
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.partitions import Topology
from kuberemedy.areas.etcd.model.services import K3sMember, ServiceMember
from kuberemedy.areas.etcd.repair import by_hand
from kuberemedy.core.findings import Finding
from kuberemedy.kube.staticpod.pod import Edit
from kuberemedy.kube.staticpod.problems import Problem

_NOT_WORKING = "etcd.not-working"


def check(member: Member, topology: Topology) -> Iterator[Problem]:
    partition = topology.partition_of(member)
    view, log = member.process.view if member.process else None, member.log
    lines = log.lines if log else []
    is_learner = view and any(entry.learner and entry.id == member.id for entry in view.members)
    has_quorum = partition and partition.has_quorum
    if member.pod and not member.pod.host_network:
        yield _unreadable(member, "its pod does not use hostNetwork")
    elif member.view is None and (view is None or (log and log.is_fatal)):
        is_waited_for = not any(each.has_quorum for each in topology.partitions)
        yield _backing_off(member) if is_waited_for and _gave_up_waiting(member) else _down(member)
    elif view and view.healthy is None and not (partition and partition.has_lost_quorum):
        if view.is_silent or (log and log.is_outage):
            summary = "etcd runs, but does not answer its clients"
            summary += f": {log.summary}" if log else "."
            remedy = "Check whether its process or its disk hangs, or its port is blocked."
            remedy = log.remedy if log else remedy
            yield Problem(_NOT_WORKING, member.host, summary, [view.problem, *lines], remedy)
        else:
            yield _unreadable(member, view.problem)
    elif view and has_quorum and not (view.healthy or view.alarms or is_learner):
        summary = "etcd runs, but this member is not healthy, though the cluster has a quorum."
        remedy = "Check that it reaches the other members, and that its disk is fast enough."
        yield Problem(_NOT_WORKING, member.host, summary, [*view.silent.values(), *lines], remedy)


def pasted_log(name: str, explanation: Explanation | None) -> Finding:
    if explanation is None:
        return Finding(
            id="etcd.log",
            severity="info",
            host=name,
            subject=name,
            summary="This etcd log shows no crash, but a log cannot show that etcd is healthy.",
            remedy="For the log of the start before, use `kubectl logs --previous` or look in"
            " /var/log/pods.",
            unchecked=True,
        )
    version = [f"etcd {explanation.version}"] if explanation.version else []
    remedy = explanation.remedy
    if explanation.cause == "initial-cluster" and not explanation.distribution:
        remedy += "\n" + by_hand.join_from_log(explanation.lines, explanation.version)
    subject, evidence = explanation.subject or explanation.cause, [*version, *explanation.lines]
    # No log shows that etcd is healthy now.
    may_work = not (explanation.is_fatal or explanation.is_outage)
    found = Problem("etcd.log", subject, explanation.summary, evidence, remedy, is_unread=may_work)
    return found.finding(name)


def _gave_up_waiting(member: Member) -> bool:
    is_able = member.pods and member.facts.kubelet_runs and member.has_wal
    return bool(is_able and member.log and member.log.cause == NO_QUORUM)


def _backing_off(member: Member) -> Problem:
    """Only a member that runs says who the voters are, and only then can they find each other."""
    summary = "etcd is not running: it found no quorum, so the kubelet stopped it, and waits."
    remedy = "`kuberemedy fix` starts it again now, and then looks at the quorum."
    lines = member.log.lines if member.log else []
    return Problem(_NOT_WORKING, member.host, summary, lines, remedy, Edit())


def _down(member: Member) -> Problem:
    evidence = []
    if isinstance(member, ServiceMember | K3sMember):
        return services.down(member)
    if not member.facts.kubelet_runs:
        why, remedy = "the kubelet is not running.", "Read `journalctl -u kubelet`."
    elif member.log and not member.log.is_warning:
        why, remedy, evidence = member.log.summary, member.log.remedy, member.log.lines
    elif member.pods:
        why, remedy = "its log does not say why.", "Check `crictl ps -a`, and the node's memory."
    else:
        image = member.container.image if member.container else ""
        why = "the kubelet has not started it."
        remedy = f"Read `journalctl -u kubelet`, and check that the node can pull {image}."
    return Problem(_NOT_WORKING, member.host, f"etcd is not running: {why}", evidence, remedy)


def _unreadable(member: Member, why: str) -> Problem:
    summary = f"The health of this etcd member could not be checked: {why}."
    remedy = "Try `etcdctl endpoint health` on the node."
    return Problem("etcd.unreadable", member.host, summary, [], remedy, is_unread=True)
