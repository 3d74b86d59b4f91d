"""The health check of a member that has just started."""

from typing import List, Optional

from ..staticpod.pod import why_probe_fails
from . import cluster, views
from .processes import Process


class HealthCheck:
    def __init__(self, cluster: Optional[str], probes: List[str], may_lack_quorum: bool) -> None:
        self._cluster, self._probes, self._may_lack_quorum = cluster, probes, may_lack_quorum
        # What the last check that passed has shown.
        self.verdict = ""

    def why_unhealthy(self, process: Process) -> str:
        view = views.view(process)
        if "members" not in view:
            return "etcd does not answer: {}".format(view["problem"])
        if self._cluster and view["cluster"] != self._cluster:
            return "etcd is in cluster {}, not {}".format(view["cluster"], self._cluster)
        voters = cluster.voters(view["members"])
        running = [member for member in voters if member["id"] not in view["silent"]]
        if len(running) < cluster.quorum(len(voters)):
            if not self._may_lack_quorum:
                return "etcd reaches too few of its peers: " + "; ".join(view["silent"].values())
            self.verdict = "it answers on its peer port, and waits for more members: no quorum yet"
            return ""
        if "problem" in view:
            return "etcd does not answer clients: {}".format(view["problem"])
        is_learner = all(member["id"] != view.get("member") for member in voters)
        if view["healthy"]:
            self.verdict = "it has a leader, and serves a read that the quorum confirms"
        elif view["leader"] and (is_learner or view["alarms"]):
            self.verdict = "it follows a leader"
        else:
            return "etcd is not healthy"
        failures = (why_probe_fails(url, view["healthy"]) for url in self._probes)
        return next(filter(None, failures), "")
