"""How often a run reads the API server. A function STANDS IN for the kubeconfig's reading."""

import os
from types import SimpleNamespace

from kuberemedy.core.snapshot import ClusterState
from kuberemedy.engine import cluster, readings, stages
from kuberemedy.engine.journal import EventKind
from kuberemedy.engine.options import Command, Options, Request
from kuberemedy.engine.route import Route


def test_the_probes_and_the_next_snapshot_share_one_reading(monkeypatch):
    read = []

    def reading(context, asked):
        read.append(asked)
        return ClusterState(server="api", context="ours", read_at=len(read))

    monkeypatch.setattr(cluster, "route_of", lambda folder: Route(SimpleNamespace()))
    monkeypatch.setattr(cluster, "_read", reading)
    hosts = {"hosts": {"one": ["masters"]}, "selected": ["one"], "play_hosts": ["one"]}
    request = Request(command=Command.DIAGNOSE, options=Options(), pid=os.getpid(), **hosts)
    folder = stages.begin(request)
    readings.to_probe(folder)
    assert [readings.snapshot(folder).cluster.read_at for _ in range(2)] == [1, 2]
    assert read[0] == read[1]

    folder.journal.write(EventKind.OBSERVED, "read", "one")
    readings.to_probe(folder)
    folder.journal.write(EventKind.OBSERVED, "read again", "one")
    assert readings.snapshot(folder).cluster.read_at == 4
