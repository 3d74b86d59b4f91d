"""What a run has read so far, as a snapshot and as a plan."""

from dataclasses import dataclass, replace

from kuberemedy.core.plan import Plan
from kuberemedy.core.snapshot import ClusterState, Snapshot
from kuberemedy.engine import (
    cluster,
    lock,
    probing,
)
from kuberemedy.engine.folder import RunFolder
from kuberemedy.engine.journal import EventKind
from kuberemedy.inputs import foreign, inventory, redaction, sources
from kuberemedy.kube.objects import Json
from kuberemedy.planning import analysis, areas

# Names in the run's folder: the latest plan, the saved plan that `apply` was given, the latest
# snapshot without its secrets, and the cluster as the lock knows it.
PLAN, APPROVED, SNAPSHOT, CLUSTER = "plan", "approved", "snapshot", "cluster-target"
_HANDED_ON = "read-for-probes"


@dataclass(frozen=True)
class _Reading:
    count: int
    cluster: ClusterState


def to_probe(folder: RunFolder) -> list[str]:
    """The nodes that have probes to run, now that they have been read."""
    reading = _count(folder)

    def read() -> Snapshot:
        seen = _first_reading(folder, [])
        if seen.cluster and seen.cluster.context:
            folder.put(_HANDED_ON, _Reading(reading, seen.cluster))
        return seen

    return probing.prepare(folder, reading, read)


def _cluster(folder: RunFolder, variables: Json) -> ClusterState | None:
    """What the kubeconfig read for the probes also serves the snapshot that follows them."""
    kept = folder.find(_HANDED_ON, _Reading)
    folder.file(_HANDED_ON).unlink(missing_ok=True)
    if kept and kept.count == _count(folder):
        return kept.cluster
    return cluster.state(folder, variables)


def _count(folder: RunFolder) -> int:
    news = (EventKind.OBSERVED, EventKind.UNREADABLE, EventKind.CONFIRMED, EventKind.TAKEN_UP)
    return len(folder.journal.of_kind(*news))


def snapshot(folder: RunFolder) -> Snapshot:
    return probing.with_results(folder, _first_reading(folder, folder.request.options.files))


def _first_reading(folder: RunFolder, paths: list[str]) -> Snapshot:
    nodes = cluster.examined(folder, folder.nodes())
    names = [name for area in areas.every() for name in area.variables]
    # A play's own variables reach only its own hosts, so theirs outrank the others'.
    in_play = set(folder.request.play_hosts)
    variables = dict(folder.request.variables)
    for is_in_play in (False, True):
        by_host = {h: n.variables for h, n in nodes.items() if (h in in_play) == is_in_play}
        variables.update(inventory.cluster_wide(by_host, names))
    if folder.has(APPROVED):
        approved = folder.get(APPROVED, Plan)
        variables = foreign.variables_of(approved, variables)
        chosen = set(approved.hosts)
        nodes = {h: replace(n, selected=n.selected and h in chosen) for h, n in nodes.items()}
    for host, node in nodes.items():
        own = {name: value for name, value in node.variables.items() if name not in names}
        nodes[host] = replace(node, variables=own)
    files = sources.from_paths(paths, variables, areas.every())
    found = _cluster(folder, variables)
    run = folder.id if folder.request.command.repairs else ""
    files = replace(files, access=cluster.findings(folder), run=run)
    return replace(files, nodes=nodes, cluster=found, left_out=folder.request.left_out)


def plan(folder: RunFolder) -> Plan:
    """From the latest observations. It is made again only when there has been a new one."""
    version = f"{PLAN}-{_count(folder)}"
    if not folder.has(version):
        seen, options = snapshot(folder), folder.request.options
        folder.put(PLAN, analysis.make_plan(seen, options.only, options.silence))
        if folder.request.command.repairs:
            folder.put(SNAPSHOT, redaction.redacted(seen, areas.every()))
            if (found := seen.cluster) and not found.error:
                folder.put(CLUSTER, [lock.cluster_target(found.uid or found.server)])
        folder.put(version, True)
    return folder.get(PLAN, Plan)
