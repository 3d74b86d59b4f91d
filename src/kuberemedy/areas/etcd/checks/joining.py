"""Whether a member, and the cluster that it is meant for, agree about its membership."""

from collections.abc import Iterator, Sequence

from kuberemedy.areas.etcd.model.facts import Listed, describe
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.partitions import Partition, Topology
from kuberemedy.areas.etcd.model.startup.settings import PEER_URLS
from kuberemedy.areas.etcd.repair import by_hand
from kuberemedy.kube.go.urls import urls_of
from kuberemedy.kube.staticpod.problems import Problem

_FLAGS = ("initial-cluster", "initial-cluster-state")


def check(member: Member, topology: Topology) -> Iterator[Problem]:
    if member.stated is None:
        yield from _against_the_cluster(member, topology)
    elif member.stated.members is not None:
        yield from (_with_wal if member.has_wal else _without_wal)(member, member.stated.members)


def _against_the_cluster(member: Member, topology: Topology) -> Iterator[Problem]:
    real, partition, host = topology.real, topology.partition_of(member), member.host
    if real is None:
        return

    def must_join(id: str, summary: str, *evidence: str) -> Problem:
        remedy = by_hand.join(member, real.listed)
        return Problem(id, host, summary, list(evidence), remedy, is_bootstrap=True)

    if member.is_held or (member.store and member.store.cluster in (topology.replaced or ())):
        yield _of_the_old_cluster(member, real, partition)
    elif partition and partition is not real:
        summary = (
            f"{host} runs an etcd cluster of its own, so what is written there never reaches the"
            f" cluster on {real.hosts}, even if both report that they are healthy."
        )
        yield must_join("etcd.split-brain", summary, str(real), str(partition))
    elif original := _original_of(member, topology):
        summary = f"{host} has a copy of the data of {original.host}, so both act as that member."
        remedy = f"Stop etcd on {host}, move {member.data}/member away, and run `kuberemedy fix`."
        yield Problem("etcd.data-copied", host, summary, [f"both have the id {member.id}"], remedy)
    elif partition or real.lists(member.store):
        own = [each for each in real.listed if each.id == member.id]
        if own and len(real.listed) > 1 and member.file:
            yield from _stale_peer_url(member, own[0])
        if not partition and member.log and member.has_unusable_data:
            yield must_join("etcd.data-lost", member.log.summary, *member.log.lines)
    elif store := member.store:
        summary = f"The data on {host} belongs to no member of the cluster, so etcd cannot use it."
        owner = f"its WAL is of member {store.member} of cluster {store.cluster}"
        yield must_join("etcd.data-lost", summary, owner, str(real))
    elif member.has_wal is False:
        yield from _without_wal(member, real.listed)


def _of_the_old_cluster(member: Member, real: Partition, own: Partition | None) -> Problem:
    host, remedy = member.host, "Run `kuberemedy fix`."
    if member.is_held:
        summary = f"A recovery has stopped {host}, which has not joined the new cluster yet."
        return Problem("etcd.not-joined", host, summary, [str(real)], remedy, is_bootstrap=True)
    id = "etcd.member-returned"
    summary = (
        f"{host} has returned with the data of the old etcd cluster, which a recovery replaced."
        " An API server that uses it shows old objects, and what it writes there is lost."
    )
    remedy = f"Run `kuberemedy fix` with --allow {id}:{host}"
    if own and own.has_quorum:
        summary += " The old cluster takes writes, so there are two clusters now."
        remedy += f"\nTo keep the old cluster instead, add -e kuberemedy_etcd_keep={host}"
    evidence = [str(each) for each in (real, own) if each]
    return Problem(id, host, summary, evidence, remedy, is_bootstrap=True)


def _original_of(member: Member, topology: Topology) -> Member | None:
    """Another member with the same id, at the address that the cluster lists."""
    entries = [e for e in (topology.real.listed if topology.real else ()) if e.id == member.id]
    twins = (each for each in topology.members if each.id == member.id and each is not member)
    is_listed = any(map(member.is_at, entries))
    return next((each for each in twins if not is_listed and any(map(each.is_at, entries))), None)


def _without_wal(member: Member, listed: Sequence[Listed]) -> Iterator[Problem]:
    """`listed` is empty if no cluster exists."""
    settings, entry = member.settings, member.entry_in(listed)
    if not settings.is_valid(*_FLAGS, "name", PEER_URLS):
        return
    is_new = settings.value("initial-cluster-state") == "new"
    lists_others = len(settings.initial_cluster) > 1
    stated = {str(url) for urls in settings.initial_cluster.values() for url in urls_of(urls)}
    real = {str(url) for each in listed for url in urls_of(each.peer_urls)}
    id, why = "etcd.not-joined", ""
    if not listed:
        if not is_new and lists_others:
            why = "--initial-cluster-state is existing, but there is no cluster to join"
    elif entry and entry.has_started:
        id, why = "etcd.data-lost", "the cluster knows that it had one, so "
        if not is_new:
            why += "it panics or forgets its votes, even with --initial-cluster-state=existing"
        elif lists_others:
            why += 'with --initial-cluster-state=new it exits as "already bootstrapped"'
        else:
            why += "with only itself in --initial-cluster it panics or starts a second cluster"
    elif entry is None:
        effect = "it will start a second, empty cluster" if is_new else "etcd exits"
        why = f"was never added to the cluster, so {effect}, whatever is in --initial-cluster"
    elif stated != real:
        why = "--initial-cluster does not list all the cluster's members, so it cannot join"
    elif is_new and not entry.name:
        why = "--initial-cluster-state is new, so it will start a cluster of its own"
    if id == "etcd.data-lost" and entry and (folder := _folder_with(entry, member)):
        yield Problem(
            id,
            member.host,
            f"{settings.named('data-dir')} has no WAL, but {folder} has one of {settings.name}.",
            [*settings.quoted("data-dir"), describe(listed)],
            f"If {settings.data_dir} is a slip, and etcd last ran on {folder}, go back to that."
            f" If that data is older, join the member again:\n{by_hand.join(member, listed)}",
            is_bootstrap=True,
        )
    elif why:
        yield Problem(
            id,
            member.host,
            f"{settings.name} has no data (no WAL), and {why}.",
            [*settings.quoted(*_FLAGS), describe(listed)],
            by_hand.join(member, listed) if listed else "Start the other members first.",
            depends_on="whether it has a WAL" if member.has_wal is None else "",
            is_bootstrap=True,
        )


def _folder_with(entry: Listed, member: Member) -> str:
    """It is never started there: with an old WAL, a member forgets its votes."""
    wals = (wal for wal, store in member.facts.stores.items() if store.member == entry.id)
    return next(wals, "").removesuffix("/member/wal")


def _with_wal(member: Member, listed: Sequence[Listed]) -> Iterator[Problem]:
    entry = member.entry_in(listed)
    if not listed or not member.settings.is_valid(PEER_URLS, "name"):
        return
    if entry and entry.has_started:
        yield from _stale_peer_url(member, entry)
        return
    summary = (
        f"{member.settings.name} has data (a WAL) but is not a member of the cluster, so it runs a"
        " cluster of its own, whatever is in --initial-cluster."
    )
    remedy = by_hand.join(member, listed)
    yield Problem("etcd.split-brain", member.host, summary, [describe(listed)], remedy)


def _stale_peer_url(member: Member, entry: Listed) -> Iterator[Problem]:
    """Peers call the URL in their list. Once a member has a WAL, no flag changes that URL."""
    settings = member.settings
    if not settings.is_valid("listen-peer-urls", PEER_URLS) or member.is_at(entry):
        return
    for url in urls_of(entry.peer_urls):
        is_bound = any(
            url.address is None or each.address in (None, url.address) or each.is_wildcard
            for each in settings.urls("listen-peer-urls")
            if (each.scheme, each.port) == (url.scheme, url.port)
        )
        if is_bound and member.surroundings.is_local(url) is not False:
            return
    yield Problem(
        "etcd.peer-url-stale",
        f"--{PEER_URLS}",
        f"The other members call {entry} at {','.join(entry.peer_urls)}, where it does not listen.",
        settings.quoted(PEER_URLS, "listen-peer-urls"),
        f"A change of --{PEER_URLS} does not update the cluster's list. `kuberemedy fix` does, or"
        f" on a healthy member: etcdctl member update {entry.id or 'ID'}"
        f" --peer-urls={','.join(member.peer_urls)}",
    )
