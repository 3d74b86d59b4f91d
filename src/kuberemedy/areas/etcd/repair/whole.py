"""Chooses between the repairs of single members, and those of a cluster as a whole."""

from collections.abc import Mapping, Sequence

from kuberemedy.areas.etcd.checks import recoveries
from kuberemedy.areas.etcd.model.etcd import Etcd
from kuberemedy.areas.etcd.repair import lost_quorum, recovery, removal, restore, steps, store
from kuberemedy.core.area import Examination
from kuberemedy.core.errors import NoRepairError
from kuberemedy.core.plan import Step, Unfixed
from kuberemedy.core.snapshot import NodeChange
from kuberemedy.kube.staticpod.problems import Problem


def plan(
    problems: Sequence[tuple[Etcd, Sequence[Problem]]],
    paused: Mapping[str, NodeChange],
    result: Examination,
) -> None:
    """`result` has the members' own steps. `problems` has each cluster's, Kubernetes' own first."""
    main, of_members = problems[0][0], result.steps
    unfinished = next(recoveries.unfinished(main.facts), None)
    if unfinished:
        result.findings.append(unfinished.problem.finding(None))
    if paused:
        wait = main.options.etcd_wait
        result.steps = [] if unfinished else of_members
        result.steps += (
            steps.resumption(host, change, wait, sorted({host, *main.hosts}))
            for host, change in paused.items()
        )
    elif unfinished and unfinished.stage in ("switched", "done"):
        result.steps = recovery.finish(main, unfinished, of_members)
    elif unfinished:
        result.steps = recovery.cancel(main, unfinished) if unfinished.source else []
    else:
        result.steps = []
        if not (main.options.etcd_restore and restore.examine(main, result)):
            # A step that waits for --allow may never be made, so nothing waits for it.
            result.steps, is_busy = list(of_members), any(not s.risks for s in of_members)
            for etcd, own in problems:
                _plan_cluster(etcd, own, result, is_busy=is_busy)


def _plan_cluster(
    etcd: Etcd, problems: Sequence[Problem], result: Examination, *, is_busy: bool
) -> None:
    for problem in problems if etcd.topology.real else ():
        try:
            result.steps += _for(etcd, problem, is_busy=is_busy)
        except NoRepairError as why:
            result.unmended.append(Unfixed(host=None, finding=problem.key, reason=str(why)))


def _for(etcd: Etcd, problem: Problem, *, is_busy: bool) -> list[Step]:
    real = etcd.topology.real
    assert real is not None
    if problem.id == "etcd.member-unreachable":
        entry = next(each for each in real.listed if str(each) == problem.subject)
        return removal.plan(etcd, real, entry, problem.key)
    # A member that comes back may change what the cluster needs.
    if problem.id == "etcd.quorum-lost" and not is_busy:
        return lost_quorum.plan(etcd, real, problem.key)
    if problem.key == "etcd.alarm:NOSPACE" or problem.id == "etcd.store-filling":
        return [] if is_busy else store.plan(etcd, real, problem.key)
    return []
