"""What a run has read so far, as a snapshot and as a plan."""

from dataclasses import replace

from kuberemedy.core.plan import Plan
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.engine import (
    cluster,
    lock,
    probing,
)
from kuberemedy.engine.folder import RunFolder
from kuberemedy.engine.journal import EventKind
from kuberemedy.inputs import foreign, inventory, redaction, sources
from kuberemedy.planning import analysis, areas

# Names in the run's folder: the latest plan, the saved plan that `apply` was given, the latest
# snapshot without its secrets, and the cluster as the lock knows it.
PLAN, APPROVED, SNAPSHOT, CLUSTER = "plan", "approved", "snapshot", "cluster-target"


def to_probe(folder: RunFolder) -> list[str]:
    """The nodes that have probes to run, now that they have been read."""
    return probing.prepare(
        folder, _count(folder), lambda: _first_reading(folder, [], for_nodes=True)
    )


def _count(folder: RunFolder) -> int:
    news = (EventKind.OBSERVED, EventKind.UNREADABLE, EventKind.CONFIRMED, EventKind.TAKEN_UP)
    return len(folder.journal.of_kind(*news))


def snapshot(folder: RunFolder) -> Snapshot:
    return probing.with_results(folder, _first_reading(folder, folder.request.options.files))


def _first_reading(folder: RunFolder, paths: list[str], *, for_nodes: bool = False) -> Snapshot:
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
    found = cluster.state(folder, variables, for_nodes=for_nodes)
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
