"""All that is wrong with one member."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from kuberemedy.areas.etcd.checks import (
    address,
    certificates,
    data,
    joining,
    probes,
    running,
    services,
)
from kuberemedy.areas.etcd.checks.startup.every import faults, upgrade_faults
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.partitions import Topology
from kuberemedy.areas.etcd.model.startup.version import Version
from kuberemedy.areas.etcd.repair import by_hand
from kuberemedy.kube.staticpod import checks as static_pod
from kuberemedy.kube.staticpod.problems import Problem

_UNFORCE = "Remove it by hand before this member next starts, or it will run as a second cluster."


@dataclass(frozen=True)
class Context:
    topology: Topology
    now: datetime
    upgrade_target: Version | None = None


def diagnose(member: Member, context: Context) -> list[Problem]:
    topology = context.topology
    if topology.is_unclear and any(p.is_unrelated_to(member) for p in topology.partitions):
        # Any advice to start it could cost its data.
        return []
    if member.is_held:
        return list(joining.check(member, topology)) if topology.replaced is not None else []
    return [
        _in_own_words(member, services.located(member, each)) for each in _diagnose(member, context)
    ]


def _in_own_words(member: Member, problem: Problem) -> Problem:
    """k3s and RKE2 write etcd's settings anew at each start."""
    own = member.distribution
    if own is None:
        return problem
    if "certificate" in problem.id:
        return replace(problem, remedy=own.certificates)
    if problem.id == "etcd.peer-url-stale":
        return replace(problem, remedy=own.remedy("not-a-member", ""))
    remedy = own.remedy("flag-value", problem.remedy) if problem.fix else problem.remedy
    return replace(problem, remedy=remedy, fix=None, is_bootstrap=False)


def _diagnose(member: Member, context: Context) -> list[Problem]:
    topology = context.topology
    found = [*static_pod.strays("etcd.manifest-shadowed", member), *in_manifest(member, context)]
    found += services.exported(member)
    # Its data is in another folder, or its settings are not known, so it need not have lost any.
    is_hidden = member.unit and member.container and member.container.doubt and not member.view
    if not is_hidden and all(each.id != "etcd.data-elsewhere" for each in found):
        found += joining.check(member, topology)
    listed = member.stated.members if member.stated else topology.real and topology.real.listed
    if len(listed or ()) > 1:
        # --force-new-cluster is harmless to a sole member, but splits any other cluster.
        found = [
            replace(each, is_fatal=True, fix=None, remedy=_UNFORCE)
            if each.id == "etcd.force-new-cluster"
            else each
            for each in found
        ]
    if context.upgrade_target and (member.file or member.stated):
        found += upgrade_faults(member.settings, context.upgrade_target)
    if member.stated:
        return found
    if member.view or not any(each.is_error for each in found):
        arguments = member.process.arguments if member.process and member.view else None
        of_pod = static_pod.not_in_effect("etcd.manifest-not-in-effect", member, arguments)
        found += services.with_old_settings(member) if member.unit else of_pod
    if member.view or not any(each.is_error for each in found):
        return [*found, *running.check(member, topology)]
    return _with_log(member, found)


def in_manifest(member: Member, context: Context) -> list[Problem]:
    """What an edit of the manifest, or of the files that it names, could change."""
    if hopeless := [*data.on_the_disk(member), *services.lacking(member)]:
        return hopeless
    if member.container and (doubt := member.container.doubt):
        place = "its unit" if member.unit else "its manifest"
        summary = f"etcd's arguments could not be read from {place}: {doubt}."
        remedy = "Start etcd's program directly, or check its flags by hand."
        id = "etcd.setting-unseen"
        # The process of a service shows its settings, and they work.
        if member.unit and member.view:
            return []
        return [Problem(id, "command", summary, [member.file], remedy, is_unread=True)]
    if not member.file and not member.stated:
        return []
    real = context.topology.real
    peers = [other for other in (real.members if real else ()) if other.host != member.host]
    misplaced = list(data.check(member, can_rejoin=bool(real and real.has_quorum and peers)))
    found = faults(member.settings, member.surroundings)
    if any(each.id == "etcd.data-outside-mounts" for each in misplaced):
        found = [each for each in found if each.is_error or each.subject != "--data-dir"]
    if moved := list(address.check(member, real)):
        found = [each for each in found if each.id != "etcd.listen-address"]
    return [
        *misplaced,
        *moved,
        *_with_missing_certificates_merged(member, found, peers),
        *probes.check(member),
        *certificates.check(member, context.now, peers),
    ]


def _with_missing_certificates_merged(
    member: Member, found: Sequence[Problem], peers: Sequence[Member]
) -> Iterator[Problem]:
    """One finding for them all, because the same commands make them all."""
    missing = [
        each
        for each in found
        if each.id == "etcd.file-missing" and each.fix is None
        if "/pki/etcd/" in member.settings.value(each.subject.lstrip("-"))
    ]
    yield from (each for each in found if each not in missing)
    if missing:
        evidence = [f"missing: {line}" for each in missing for line in each.evidence]
        remedy = by_hand.certificates(member, peers[0].host if peers else None)
        yield replace(missing[0], evidence=evidence, remedy=remedy)


def _with_log(member: Member, found: list[Problem]) -> list[Problem]:
    """Adds what etcd logged to the error that it is about."""
    log = member.log
    if log is None or not log.is_fatal:
        return found
    errors = [each for each in found if each.is_error]
    about = next((each for each in errors if each.subject == log.subject), errors[0])
    logged = [f"its log: {line}" for line in log.lines[:3] if line not in about.evidence]
    return [replace(e, evidence=[*e.evidence, *logged]) if e is about else e for e in found]
