"""What the running members say of each other."""

from collections.abc import Iterator, Sequence

from kuberemedy.etcd import by_hand
from kuberemedy.etcd.checks import joining
from kuberemedy.etcd.facts import Listed
from kuberemedy.etcd.member import Member
from kuberemedy.etcd.problems import Problem, problem
from kuberemedy.etcd.sides import Landscape, Side
from kuberemedy.findings import Finding, Severity

# What a member logs when its own data is of no use to it any more.
_RUINED = ("lost-data", "corrupt")
_ALARMS = {
    "NOSPACE": "Compact and defragment each member, or raise --quota-backend-bytes. Then run"
    " `etcdctl alarm disarm`.",
    "CORRUPT": "Find the member whose hash differs with `etcdctl endpoint hashkv --cluster`, and"
    " rejoin it. Then run `etcdctl alarm disarm`.",
}


def place_of(member: Member, landscape: Landscape) -> Iterator[Problem]:
    real, side = landscape.real, landscape.side_of(member)
    if real is None:
        return
    entry = joining.entry_of(member, real.listed)
    remedy = by_hand.join(member, real.listed, entry)
    if side and side is not real:
        summary = (
            f"{member.host} runs a cluster of its own, apart from that of {real.hosts}. It may call"
            " itself healthy, but what is written to one never reaches the other."
        )
        evidence = [str(real), str(side)]
        yield problem(
            member, "etcd.split-brain", member.host, summary, evidence, remedy, is_bootstrap=True
        )
    elif side or real.lists(member.store):
        own = [each for each in real.listed if each.id == member.id]
        if own and len(real.listed) > 1 and member.file:
            yield from joining.unreachable_at_its_url(member, own[0])
        if not side and member.log and member.log.cause in _RUINED:
            summary = f"{member.host} cannot go on from its data. {member.log.summary}"
            lines = member.log.lines
            yield problem(
                member, "etcd.data-lost", member.host, summary, lines, remedy, is_bootstrap=True
            )
    elif member.store:
        store = member.store
        summary = f"The data on {member.host} is of a member that the cluster does not list."
        evidence = [f"its WAL is of member {store.member} of cluster {store.cluster}", str(real)]
        yield problem(
            member, "etcd.data-lost", member.host, summary, evidence, remedy, is_bootstrap=True
        )
    elif member.has_wal is False:
        yield from joining.without_wal(member, real.listed)


def check(landscape: Landscape, members: Sequence[Member]) -> Iterator[Finding]:
    if landscape.is_unclear:
        yield _unclear(landscape)
    stopped = [member for member in members if not member.view]
    for side in [landscape.real] if landscape.real else landscape.sides:
        yield from _quorum(side, stopped)
        yield from _entries(side, members)
        yield from _views(side)


def _finding(
    id: str, severity: Severity, subject: str, summary: str, evidence: list[str], remedy: str
) -> Finding:
    return Finding(
        id=id,
        severity=severity,
        host=None,
        subject=subject,
        summary=summary,
        evidence=evidence,
        remedy=remedy,
    )


def _unclear(landscape: Landscape) -> Finding:
    stopped = [
        f"on {host}, not running: the data of member {store.member} of cluster {store.cluster}"
        for host, store in landscape.unclaimed.items()
    ]
    return _finding(
        "etcd.split-brain",
        "error",
        "etcd",
        "The nodes hold the data of more than one etcd cluster, and it is not clear which is the"
        " real one. kuberemedy changes none of them.",
        [*map(str, landscape.sides), *stopped],
        "Take a snapshot of each, and see which holds your objects. Name a running member of that"
        " one with -e kuberemedy_etcd_keep=HOST: the others' data is then set aside, and they join"
        " it. If the real one is not running, stop the other and start it.",
    )


def _quorum(side: Side, stopped: Sequence[Member]) -> Iterator[Finding]:
    voters = side.voters
    down = [entry for entry in voters if all(entry.id in view.silent for view in side.views)]
    is_judged = any(view.healthy is False for view in side.views)
    if not side.has_quorum and (is_judged or len(voters) - len(down) < side.quorum):
        yield _finding(
            "etcd.quorum-lost",
            "error",
            side.view.cluster,
            f"etcd has no quorum, so nothing can be written: it needs {side.quorum} of its"
            f" {len(voters)} voters, and {len(voters) - len(down)} answer.",
            [joining.describe(side.listed), *(f"{e}: {side.view.silent.get(e.id)}" for e in down)],
            by_hand.lost_quorum(side, [m.host for m in stopped if side.lists(m.store)]),
        )
    elif len(voters) == 2:
        yield _finding(
            "etcd.two-voters",
            "warning",
            side.view.cluster,
            "etcd has two voters, which survive no failure: the loss of either stops all writes.",
            [joining.describe(side.listed)],
            "Add a third member.",
        )


def _entries(side: Side, members: Sequence[Member]) -> Iterator[Finding]:
    for entry in side.listed:
        deaf = [m.host for m in side.members if m.view and entry.id in m.view.silent]
        # What is wrong with a stopped member that we can see is said of that member.
        is_explained = any(_is_stopped_here(entry, member) for member in members)
        if deaf and not is_explained:
            reasons = {view.silent[entry.id] for view in side.views if entry.id in view.silent}
            yield _finding(
                "etcd.member-unreachable",
                "error",
                str(entry),
                f"The member {entry} does not answer {', '.join(deaf)} on its peer port."
                + (" It counts towards the quorum all the same." if not entry.learner else ""),
                sorted(reasons),
                "Start it, or open the way to it. If it is gone for good, run on a healthy member:"
                f" etcdctl member remove {entry.id}",
            )
        elif entry.learner and not is_explained:
            yield _finding(
                "etcd.learner",
                "warning",
                str(entry),
                f"{entry} is a learner: it has no vote, and no other learner can be added.",
                [joining.describe(side.listed)],
                f"Once it has caught up, run on a voter: etcdctl member promote {entry.id}",
            )


def _is_stopped_here(entry: Listed, member: Member) -> bool:
    return not member.view and (member.id == entry.id or member.is_at(entry))


def _views(side: Side) -> Iterator[Finding]:
    for alarm in sorted({alarm for view in side.views for alarm in view.alarms}):
        summary = f"etcd has raised the alarm {alarm}, and refuses writes."
        yield _finding("etcd.alarm", "error", alarm, summary, [], _ALARMS.get(alarm, ""))
    lists = {m.host: joining.describe(m.view.members) for m in side.members if m.view}
    if len(set(lists.values())) > 1:
        yield _finding(
            "etcd.members-disagree",
            "warning",
            side.view.cluster,
            "The members give different lists. Unless it is changing just now, one is behind.",
            [f"on {host}, {text}" for host, text in lists.items()],
            "Look again in a minute. If it stays, rejoin the member that differs from the leader.",
        )
