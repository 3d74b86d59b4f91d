"""What the running members report about their cluster."""

from collections.abc import Iterator, Mapping

from kuberemedy.areas.etcd.checks import store
from kuberemedy.areas.etcd.model.etcd import Etcd
from kuberemedy.areas.etcd.model.facts import Listed, describe
from kuberemedy.areas.etcd.model.member_states import State
from kuberemedy.areas.etcd.model.partitions import Partition, Topology
from kuberemedy.areas.etcd.repair import by_hand
from kuberemedy.core.findings import LAST_RESORT
from kuberemedy.core.wording import listed
from kuberemedy.kube.go.urls import urls_of
from kuberemedy.kube.staticpod.problems import Problem

_FOR_CORRUPT = (
    "Find the member whose hash differs with `etcdctl endpoint hashkv --cluster`, and join it"
    " again. Then run `etcdctl alarm disarm`."
)


def check(etcd: Etcd) -> Iterator[Problem]:
    topology, members = etcd.topology, etcd.members
    if topology.is_unclear:
        yield _unclear(topology)
    for partition in [topology.real] if topology.real else topology.partitions:
        states = etcd.states(partition)
        yield from _quorum(partition, states)
        for entry in partition.listed:
            # A stopped member on a node that was read gets a finding of its own.
            if not any(not m.view and (m.id == entry.id or m.is_at(entry)) for m in members):
                yield from _entry(partition, entry, states[entry.id])
        yield from _views(partition)
        yield from store.check(etcd, partition)


def _unclear(topology: Topology) -> Problem:
    stopped = [
        f"on {host}, not running: the data of member {store.member} of cluster {store.cluster}"
        for host, store in topology.unclaimed.items()
    ]
    stopped += (
        f"the data on {member.host} has the running cluster's ids, but not its history: the"
        " members that run seem to have been wiped. Do not start it beside them"
        for member in topology.members
        if any(partition.is_unrelated_to(member) for partition in topology.partitions)
    )
    return Problem(
        "etcd.split-brain",
        "etcd",
        "The nodes hold the data of more than one etcd cluster, and it is not clear which is the"
        " real one.",
        [*map(str, topology.partitions), *stopped],
        "kuberemedy changes none of them. Take a snapshot of each, and see which holds your"
        " objects. Name a running member of that cluster with -e kuberemedy_etcd_keep=HOST. `fix`"
        " then sets the others' data aside, and joins them to it. If the real cluster is not"
        " running, stop the other one, move its data away, and start the real one.",
    )


def _quorum(partition: Partition, states: Mapping[str, State]) -> Iterator[Problem]:
    voters, cluster, evidence = partition.voters, partition.view.cluster, describe(partition.listed)
    if partition.has_lost_quorum:
        why = f"no member reaches more than {partition.most_reached}"
        if partition.most_reached >= partition.quorum:
            why = "they answer, but elect no leader"
        views = partition.views
        silent = [f"{e}: {v.silent[e.id]}" for e in voters for v in views if e.id in v.silent]
        yield Problem(
            "etcd.quorum-lost",
            cluster,
            f"etcd has no quorum, so nothing can be written: it needs {partition.quorum} of its"
            f" {len(voters)} voters, and {why}.",
            [evidence, *dict.fromkeys(silent)],
            _to_restore_quorum(partition, states),
        )
    elif len(voters) == 2:
        summary = "etcd has only two voters, so all writes will stop if either of them fails."
        remedy = "Add a third member."
        yield Problem("etcd.two-voters", cluster, summary, [evidence], remedy, is_fatal=False)


def _to_restore_quorum(partition: Partition, states: Mapping[str, State]) -> str:
    silent = filter(partition.is_silent, partition.voters)
    remedy = " ".join(_to_bring_back(entry, states[entry.id]) for entry in silent)
    remedy = remedy or "Read each member's log: a slow disk or a wrong certificate can cause this."
    if sum(not states[entry.id].is_lost for entry in partition.voters) < partition.quorum:
        remedy += f"\n{LAST_RESORT}, {by_hand.lost_quorum(partition)}"
    return remedy


def _to_bring_back(entry: Listed, state: State) -> str:
    port = next((f"tcp/{url.port}" for url in urls_of(entry.peer_urls)), "its peer port")
    return {
        "running": f"{entry} runs, so open {port} to it, and check the peer certificates.",
        "stopped": f"Start {entry} again: its data is on {state.host}.",
        "awaited": f"{entry} has never started: `kuberemedy fix` starts it on {state.host}.",
        "wiped": f"{entry} has lost its data: if you have a copy, put it back on {state.host}.",
        "emptied": f"{entry} has no data and no manifest on {state.host}: put them back.",
        "unseen": f"Start {entry}, or open {port} to it.",
    }[state.name]


def _entry(partition: Partition, entry: Listed, state: State) -> Iterator[Problem]:
    # A member never calls itself, so it need not be able to.
    others = (member for member in partition.members if member.id != entry.id)
    if callers := [m.host for m in others if m.view and entry.id in m.view.silent]:
        reasons = {view.silent[entry.id] for view in partition.views if entry.id in view.silent}
        effect = "it cannot catch up" if entry.learner else "etcd has one working voter fewer"
        summary = f"Member {entry} does not answer {listed(callers)} on its peer port, so {effect}."
        remedy = _to_bring_back(entry, state)
        # Without a quorum, etcd removes no member.
        if state.name in ("unseen", "emptied") and partition.has_quorum:
            remedy += f" {LAST_RESORT}, if it will never return, "
            remedy += by_hand.removal(partition, entry, is_gone=state.name == "unseen")
        yield Problem("etcd.member-unreachable", str(entry), summary, sorted(reasons), remedy)
    elif entry.learner:
        summary = f"{entry} is still a learner, so it has no vote, and no other member can join."
        remedy = f"When it has caught up, run on a voter: etcdctl member promote {entry.id}"
        evidence = [describe(partition.listed)]
        yield Problem("etcd.learner", str(entry), summary, evidence, remedy, is_fatal=False)


def _views(partition: Partition) -> Iterator[Problem]:
    for alarm in sorted({alarm for view in partition.views for alarm in view.alarms} - {"NOSPACE"}):
        summary = f"etcd has raised the alarm {alarm}, and refuses writes."
        yield Problem("etcd.alarm", alarm, summary, [], _FOR_CORRUPT if alarm == "CORRUPT" else "")
    if any(view.differing for view in partition.views):
        yield Problem(
            "etcd.data-differs",
            partition.view.cluster,
            "etcd's members hold different data, so a read gives another answer on each.",
            [
                f"on {m.host}: {m.view.keys} keys at revision {m.view.revision}"
                for m in partition.members
                if m.view
            ],
            "This happens if each is restored from a snapshot of its own. Run `kuberemedy backup`."
            " Then restore the best of those snapshots with `kuberemedy restore HOST:PATH`.",
        )
    lists = {m.host: describe(m.view.members) for m in partition.members if m.view}
    if len(set(lists.values())) > 1:
        yield Problem(
            "etcd.members-disagree",
            partition.view.cluster,
            "etcd's members report different lists of members, so one of them may be behind.",
            [f"on {host}, {text}" for host, text in lists.items()],
            "Diagnose again in a minute. If this stays, check that each member reaches the others.",
            is_fatal=False,
        )
