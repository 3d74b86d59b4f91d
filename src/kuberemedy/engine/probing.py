"""The probing pass: after each reading, it tries what the areas ask for, and keeps the results.

A node runs its own probes. Those for the API server are sent the way that the server was read:
by a control-plane node in this pass, or with the kubeconfig when the snapshot is made.
"""

import re
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace

from kuberemedy.core import storage
from kuberemedy.core.area import Area
from kuberemedy.core.probes import ApiProbe, NodeProbe, Probe
from kuberemedy.core.snapshot import DryRun, Snapshot
from kuberemedy.engine import cluster
from kuberemedy.engine.folder import RunFolder
from kuberemedy.engine.options import Command
from kuberemedy.kube import kubeconfig
from kuberemedy.kube.objects import Json
from kuberemedy.kube.shared import api_dry_runs
from kuberemedy.planning import areas

_PASS = "probing"
# Among a node's calls, the one that sends every probe for the API server.
_DRY_RUNS = "dry runs"
# An older API server ignores the option, and would really make the change.
_DRY_RUNS_SINCE = (1, 18)


@dataclass(frozen=True)
class _Pass:
    # It counts the readings, so that nothing is tried twice for the same one.
    reading: int
    hosts: list[str]


def prepare(folder: RunFolder, reading: int, read: Callable[[], Snapshot]) -> list[str]:
    """Decides what each node is to try, and returns those nodes."""
    last, relay = folder.find(_PASS, _Pass), cluster.relay_of(folder)
    chosen = areas.every(folder.request.options.only)
    # With a kubeconfig, the other areas' probes are sent later, and from here.
    by_nodes = [area for area in chosen if area.probes and (area.nodes or relay)]
    if not (folder.request.hosts and by_nodes) or (last and last.reading == reading):
        return []
    snapshot = read()
    if folder.request.command is Command.BACKUP:
        saving = [area.backups for area in chosen if area.backups and not folder.request.check]
        probes = [call for each in saving for call in each.calls(snapshot)]
    else:
        probes = _asked_for(by_nodes, snapshot)
    due: dict[str, dict[str, NodeProbe]] = {}
    for probe in probes:
        node = snapshot.nodes.get(probe.host) if isinstance(probe, NodeProbe) else None
        if isinstance(probe, NodeProbe) and node and not node.error:
            due.setdefault(probe.host, {})[probe.key] = probe
    if relay and (requests := dry_runs_of(probes, snapshot)):
        parameters = {"requests": requests, "address": relay.own_address}
        sending = NodeProbe(relay.through, "kube.api_relay.dry_runs", parameters)
        due.setdefault(relay.through, {})[_DRY_RUNS] = sending
    for host, own in due.items():
        folder.put(f"probes-{host}", own)
    folder.put(_PASS, _Pass(reading, list(due)))
    return list(due)


def run(folder: RunFolder, host: str, call: Callable[[Json], Json]) -> None:
    """One call tries all of a node's probes. If the call fails, each result is its `error`."""
    due = folder.get(f"probes-{host}", dict[str, NodeProbe])
    answer = call({"operation": "try", "calls": storage.plain(list(due.values()))})
    results = answer.get("results", [answer] * len(due))
    reading = folder.get(_PASS, _Pass).reading
    folder.put(f"probed-{reading}-{host}", dict(zip(due, results, strict=True)))


def with_results(folder: RunFolder, snapshot: Snapshot) -> Snapshot:
    last = folder.find(_PASS, _Pass) or _Pass(0, [])
    nodes, answers = dict(snapshot.nodes), {}
    for host in last.hosts:
        results = folder.find(f"probed-{last.reading}-{host}", dict[str, Json]) or {}
        answers.update(results.pop(_DRY_RUNS, {}).get("answers", {}))
        if host in nodes:
            nodes[host] = replace(nodes[host], probes=results)
    if snapshot.cluster is None:
        return replace(snapshot, nodes=nodes)
    context = cluster.route_of(folder).context
    chosen = areas.every(folder.request.options.only)
    if context and (requests := dry_runs_of(_asked_for(chosen, snapshot), snapshot)):
        with closing(kubeconfig.Client(context)) as client:
            answers = api_dry_runs.send_all(client.send, requests)
    dry_runs = storage.typed(answers, dict[str, DryRun], "A dry run")
    return replace(snapshot, nodes=nodes, cluster=replace(snapshot.cluster, dry_runs=dry_runs))


def dry_runs_of(probes: list[Probe], snapshot: Snapshot) -> Json:
    """By key, the probes that can safely be sent to the API server."""
    state = snapshot.cluster
    version = re.match(r"v(\d+)\.(\d+)", state.version) if state and not state.error else None
    if not version or (int(version[1]), int(version[2])) < _DRY_RUNS_SINCE:
        return {}
    return {each.key: storage.plain(each) for each in probes if isinstance(each, ApiProbe)}


def _asked_for(chosen: list[Area], snapshot: Snapshot) -> list[Probe]:
    return [probe for area in chosen if area.probes for probe in area.probes(snapshot)]
