"""Facts that were recorded on the kubeadm lab, for tests to write a fault into."""

from dataclasses import replace

from kuberemedy.areas.network import area
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.planning.analysis import make_plan
from tests.support import DATA


class Recording:
    def __init__(self):
        self.snapshot = Snapshot.load(DATA / "network/healthy.json")

    def facts(self, host, observer="network"):
        return self.snapshot.nodes[host].facts[observer]

    def object(self, kind, name):
        every = self.snapshot.cluster.objects
        return next(
            o for o in every if o["kind"] == kind and o["metadata"]["name"].startswith(name)
        )

    def paths(self, host):
        (answer,) = self.snapshot.nodes[host].probes.values()
        return answer["paths"]

    def fail(self, is_lost, **result):
        for path in filter(is_lost, (p for host in self.snapshot.nodes for p in self.paths(host))):
            path.update({"state": "failed", "detail": "no answer"} | result)

    def chosen(self, name):
        """The paths of that name that a diagnosis would try now."""
        every = (p for probe in area.probes(self._anew()) for p in probe.parameters["paths"])
        return [each for each in every if each["name"] == name]

    def add(self, api_version, kind, name, **more):
        body = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}
        self.snapshot.cluster.objects.append(body | more)

    def plan(self):
        return make_plan(self._anew(), ["network"])

    def only(self):
        (finding,) = self.plan().findings
        return finding

    def _anew(self):
        # The objects of a cluster that was examined once are cached.
        return replace(self.snapshot, cluster=replace(self.snapshot.cluster))
