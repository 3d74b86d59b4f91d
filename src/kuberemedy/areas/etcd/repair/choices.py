"""Chooses the one safe repair for a member, or says why there is none."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from kuberemedy.areas.etcd.checks.diagnosis import Context
from kuberemedy.areas.etcd.model.facts import Listed
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.partitions import Partition
from kuberemedy.areas.etcd.model.startup.settings import PEER_URLS
from kuberemedy.areas.etcd.repair import by_hand, manifest_edits
from kuberemedy.core.errors import NoRepairError
from kuberemedy.core.plan import Risk, later_needs
from kuberemedy.core.wording import count, listed, plural
from kuberemedy.kube.go.urls import urls_of
from kuberemedy.kube.staticpod.problems import Problem

# The errors that are fixed by giving the member its new address.
MOVES = ("etcd.address-changed", "etcd.peer-url-stale", manifest_edits.LACKS_ADDRESS)
_SETS_DATA_ASIDE = ("etcd.member-returned", "etcd.split-brain", "etcd.data-lost")


@dataclass(frozen=True)
class Repair:
    # These are part of a step's id. restart: on the same data. carry: the data is copied to its new
    # place. repoint: on data that is there already. found: with no data, as a new cluster.
    # seat: as a voter that was added and has never started.
    # move: at a new address.
    kind: Literal["restart", "carry", "repoint", "found", "seat", "join", "move"]
    before: Member
    after: Member
    risks: list[Risk] = field(default_factory=list)
    # The entry in the list that a join replaces.
    entry: Listed | None = None


def choose(
    member: Member, problems: Sequence[Problem], context: Context, unread: Sequence[str]
) -> Repair:
    """Raises NoRepairError."""
    topology = context.topology
    real, partition = topology.real, topology.partition_of(member)
    require_editable(member)
    must_join = member.is_held or any(p.id in _SETS_DATA_ASIDE for p in problems)
    if member.store and not must_join and any(p.id in MOVES for p in problems):
        return _move(member, context, unread)
    after = manifest_edits.fixed(member, context, with_bootstrap=False)
    if topology.is_unclear and (partition or not member.store or member.wal != after.wal):
        raise NoRepairError("It is not clear which cluster holds the real data.")
    is_moved = member.as_it_runs.wal != after.wal
    if is_moved and after.store and (real is None or real is partition or real.lists(after.store)):
        return _repoint(member, after, partition)
    if real and real is not partition and (must_join or not real.lists(after.store)):
        return _join(member, after, real, problems, context, unread)
    if is_moved and partition:
        return _move_data(member, after, partition)
    if is_moved and member.as_it_runs.store:
        raise NoRepairError(
            f"Its data is in {member.as_it_runs.data}, which the edit would not use."
        )
    if after.store:
        return Repair("restart", member, after, restart_risks(member, partition))
    return _new_cluster(member, context, unread)


def require_editable(member: Member) -> None:
    if member.distribution:
        raise NoRepairError(
            f"{member.distribution.name} manages it, so follow the finding's steps."
        )
    if member.container is None or member.pod is None:
        raise NoRepairError("It is no static pod and no service, so fix it by hand.")
    if member.container.doubt or not member.pod.host_network:
        raise NoRepairError("Its restart cannot be verified, so fix it by hand.")
    if not (member.unit or member.facts.kubelet_runs):
        raise NoRepairError("The kubelet is not running, so no edit would take effect.")
    if member.has_wal is None:
        raise NoRepairError("Its settings do not show where its data is.")
    if member.settings.is_on("force-new-cluster"):
        raise NoRepairError("It has --force-new-cluster, so someone is recovering it by hand.")


def restart_risks(member: Member, partition: Partition | None) -> list[Risk]:
    """What it costs to stop a running member."""
    if (
        partition is None
        or not partition.has_quorum
        or all(v.id != member.id for v in partition.voters)
    ):
        return []
    if len(partition.voters) == 1:
        reason = "It is the only member, so the API server has no etcd during the restart"
        return [Risk(f"etcd.restart:{member.host}", reason)]
    others = [entry for entry in partition.voters if entry.id != member.id]
    if sum(partition.is_available(entry) for entry in others) < partition.quorum:
        first = "Add a third member" if len(others) == 1 else "Fix the other members"
        raise NoRepairError(f"Restarting it would cost the quorum. {first} first.")
    return []


def _move(member: Member, context: Context, unread: Sequence[str]) -> Repair:
    real, partition = context.topology.real, context.topology.partition_of(member)
    after = manifest_edits.moved(member, context)
    if after.wal != member.wal or member.strays:
        raise NoRepairError("It has other faults too, so change its address by hand.")
    if any(after.surroundings.is_local(url) is False for url in urls_of(after.peer_urls)):
        raise NoRepairError(f"Set --{PEER_URLS} to this node's own address first.")
    if real and real.lists(member.store) and len(real.listed) > 1:
        others = [each for each in real.voters if each.id != member.id]
        (entry,) = (each for each in real.listed if each.id == member.id)
        is_elsewhere = all(
            after.surroundings.is_local(u) is False for u in urls_of(entry.peer_urls)
        )
        if is_elsewhere and not real.is_silent(entry):
            raise NoRepairError(
                f"Another node answers at {listed(entry.peer_urls)}. Stop it first."
            )
        if sum(map(real.is_available, others)) < real.quorum - (not real.has_quorum):
            raise NoRepairError("Too few other members work for the list to be changed.")
        return Repair("move", member, after, restart_risks(member, partition))
    if (real and real is not partition) or (
        not real and (unread or len(context.topology.members) > 1)
    ):
        raise NoRepairError("No other member runs that could change the list. Start one first.")
    reason = "It is the only member. It is simpler to give the node its old address again"
    return Repair("move", member, after, [Risk(f"etcd.address-changed:{member.host}", reason)])


def _data_risk(member: Member, reason: str) -> list[Risk]:
    id = "etcd.data-elsewhere" if member.as_it_runs.data else "etcd.data-outside-mounts"
    return [Risk(f"{id}:{member.host}", reason)]


def _move_data(member: Member, after: Member, partition: Partition) -> Repair:
    if member.settings.value("wal-dir"):
        raise NoRepairError("Its WAL is in another folder than its data, so move both by hand.")
    pause = "".join(f". {risk.reason}" for risk in restart_risks(member, partition))
    reason = f"The data is moved to {after.data}, and the container's copy is lost{pause}"
    return Repair("carry", member, after, _data_risk(member, reason))


def _repoint(member: Member, after: Member, partition: Partition | None) -> Repair:
    if partition and not member.began_empty:
        raise NoRepairError(
            f"It runs on one set of data ({partition}), and {after.data} holds another. Take a"
            " snapshot of the first, and move away whichever is not the real one."
        )
    reason = f"etcd starts on the data in {after.data}, which may be older than you think."
    if partition:
        work = count(partition.view.work or 0, "workload")
        reason += f" Its present data, which has {work}, is kept as a snapshot."
    return Repair("repoint", member, after, _data_risk(member, reason))


def _new_cluster(member: Member, context: Context, unread: Sequence[str]) -> Repair:
    """It has no WAL, and no cluster runs. So any fix that lets it start makes a new cluster."""
    if hosts := listed([*context.topology.unclaimed, *unread]):
        raise NoRepairError(
            f"It has no WAL, and a cluster may exist on {hosts}. Starting it could make a second"
            " one, so bring those back first."
        )
    after = manifest_edits.fixed(member, context, with_bootstrap=True)
    if after.settings.value("initial-cluster-state") != "new":
        raise NoRepairError("The cluster that it is meant to join is on no node of the inventory.")
    reason = (
        "It has no data, so it will start a new, empty cluster. If it should join a cluster, add"
        " that cluster's nodes to the inventory. If it had data, restore a snapshot"
    )
    return Repair("found", member, after, [Risk(f"etcd.new-cluster:{member.host}", reason)])


def _join(
    member: Member,
    after: Member,
    real: Partition,
    problems: Sequence[Problem],
    context: Context,
    unread: Sequence[str],
) -> Repair:
    entry = after.entry_in(real.listed)
    others = [each for each in real.listed if each is not entry]
    if unread and not real.view.work and context.topology.replaced is None:
        raise NoRepairError(
            f"{', '.join(unread)} could not be read, and may hold the real cluster."
        )
    uncertain = context.topology.uncertain.items()
    if hosts := [host for host, store in uncertain if host != member.host or store == after.store]:
        raise NoRepairError(
            f"{listed(hosts)} {plural(len(hosts), 'has', 'have')} unused etcd data, which may be"
            f" the real cluster's. If the real cluster is the one on {real.hosts}, add"
            f" -e kuberemedy_etcd_keep={real.members[0].host}"
        )
    if any(each.settings.value("listen-client-http-urls") for each in (after, *real.members)):
        raise NoRepairError("A member uses --listen-client-http-urls, so join this one by hand.")
    _require_reachable(after, entry, others, real)
    after = manifest_edits.fixed(
        manifest_edits.joining(after, others), context, with_bootstrap=True
    )
    risks = _join_risks(member, after, entry, problems)
    if not real.has_quorum:
        if entry and not entry.has_started and not entry.learner and not after.store:
            return Repair("seat", member, after, entry=entry)
        raise NoRepairError(
            "The cluster has no quorum, so its list of members cannot be changed."
            + later_needs(risks)
        )
    versions = filter(None, [real.oldest_version, after.version])
    if min(versions, default=by_hand.HAS_LEARNERS) < by_hand.HAS_LEARNERS:
        raise NoRepairError("etcd has no learners before 3.4, and a new voter can cost the quorum.")
    for other in others:
        # The operator must not be advised to remove a voter that only a firewall hides.
        runs = not other.learner and any(each.id == other.id for each in real.members)
        if runs and real.is_silent(other):
            raise NoRepairError(
                f"etcd adds no member while {other} runs, but does not answer on its peer port."
                f" When that port is open, `fix` continues this join.{later_needs(risks)}"
            )
        if other.learner or not real.is_available(other):
            state = "is a learner" if other.learner else "is not healthy"
            raise NoRepairError(
                f"etcd adds no member while {other} {state}. Follow its own finding first."
                + later_needs(risks)
            )
    return Repair("join", member, after, risks, entry)


def _require_reachable(
    member: Member, entry: Listed | None, others: Sequence[Listed], real: Partition
) -> None:
    own = urls_of(member.peer_urls)
    if not member.settings.is_known("name") or not member.settings.is_valid(PEER_URLS):
        raise NoRepairError("Its manifest does not show its name or its peer URL.")
    if any(url.is_loopback or member.surroundings.is_local(url) is False for url in own):
        raise NoRepairError("Set --initial-advertise-peer-urls to this node's own address first.")
    if (entry and not member.is_at(entry)) or any(o.name == member.settings.name for o in others):
        raise NoRepairError(
            f"The cluster has a member called {member.settings.name} at another address. Remove"
            " that one, or give this one another --name."
        )
    for other in others:
        theirs = urls_of(other.peer_urls), urls_of(other.client_urls)
        if other.has_started and any(all(url.is_loopback for url in urls) for urls in theirs):
            raise NoRepairError(f"{other} advertises only loopback, so no other node can reach it.")
        uses_tls = any(url.is_secure for urls in theirs for url in urls)
        if uses_tls and not member.settings.value("peer-cert-file"):
            raise NoRepairError(
                "The cluster uses TLS, and this manifest names no certificates. Give it the TLS"
                f" flags and the mount that {real.members[0].host} has."
                f" {by_hand.certificates(member, real.members[0].host)}"
            )


def _join_risks(
    member: Member, after: Member, entry: Listed | None, problems: Sequence[Problem]
) -> list[Risk]:
    folder, losses = member.facts.paths.get(after.data or ""), []
    if after.store or (folder and folder.has_database) or member.view:
        losses.append("its data is set aside")
    if entry and entry.has_started:
        losses.append(f"the member {entry} is removed from the list")
    id = next((each.id for each in problems if each.id in _SETS_DATA_ASIDE), "etcd.data-lost")
    reason = f"Before it joins again, {' and '.join(losses)}"
    if id == "etcd.member-returned":
        reason += ". Any write that only the old cluster has is lost"
    risk = Risk(f"{id}:{member.host}", reason)
    # The recovery that has stopped it was allowed.
    return [risk] if losses and not member.is_held else []
