"""Stops a node's etcd and API server for a recovery, and starts the control plane again."""

from functools import partial
from typing import Any, Dict, List

from ..agent.system import NodeError, own_process, wait_for
from ..etcd import processes as etcds
from ..etcd import views
from ..etcd.recoveries import Recovery, starter
from ..host import components, logs, services
from ..host.repair import Repair
from ..staticpod import kubelet, processes
from . import founding

_CACHING = ("kube-controller-manager", "kube-scheduler")


class Stop(Repair):
    def check(self) -> None:
        for each in self.order["programs"]:
            starter(each).require_able()

    def perform(self) -> Dict[str, str]:
        if "stopping" in self.work.progress:
            return {"it was interrupted": "so the recovery is cancelled, and planned again"}
        self.work.once("stopping")
        recovery = Recovery(self.order["recovery"]["id"])
        recovery.update(**self.order["recovery"], stage="begun", programs=self.order["programs"])
        verified = {}
        for each in recovery.starters:
            name = each.program.name
            self.work.once(name + " stopped", partial(each.stop, name != components.API_SERVER))
            verified[name + " is stopped"] = "a reboot does not start it"
        return verified

    def undo(self) -> None:
        _cancel(Recovery(self.order["recovery"]["id"]), self.order["wait"], is_whole=False)


class Cancel(Repair):
    """For a recovery whose source has not switched, so that no data has changed."""

    def perform(self) -> Dict[str, str]:
        _cancel(Recovery(self.order["id"]), self.order["wait"], is_whole=True)
        return {"the node is as it was": "what the recovery had stopped is started again"}


class Refresh(Repair):
    """These programs have cached objects that the new cluster may lack."""

    def perform(self) -> Dict[str, str]:
        names = [name for name in _CACHING if components.running(name)]
        for process in (each for name in names for each in components.running(name)):
            if process.unit:
                services.control("restart", process.unit)
            else:
                processes.end([process])
        # That also ends the back-off of the pods that crashed while etcd was away.
        if kubelet.pid() and services.is_started("kubelet"):
            kubelet.restart()
            names.append("kubelet")
        for name in names:
            if not wait_for(partial(own_process, name), self.order["wait"]):
                raise NodeError("{} does not run after its restart".format(name))
        return {name + " has restarted": "so its cache is new" for name in names}


class Resume(Refresh):
    def perform(self) -> Dict[str, str]:
        recovery, verified = Recovery(self.order["id"]), {}
        problem = self.work.once("started", partial(self._start_api_server, recovery))
        if any(each.program.name == components.API_SERVER for each in recovery.starters):
            verified["the API server works"] = "it is ready, on the new cluster"
        verified.update(self.work.once("refreshed", super().perform))
        self.undo()
        if problem:
            raise NodeError(problem)
        return verified

    def undo(self) -> None:
        """Nothing is held any more, so other repairs may work on what does not start."""
        recovery = Recovery(self.order["id"])
        if any(each.is_held for each in recovery.starters):
            return
        # The source's stage waits for the workers.
        done = {} if "scratch" in recovery.record else dict(self.order["founded"], stage="done")
        recovery.update(programs=[], **done)

    def _start_api_server(self, recovery: Recovery) -> str:
        name = components.API_SERVER
        for each in (each for each in recovery.starters if each.program.name == name):
            each.start()
            if not wait_for(partial(components.is_healthy, name), self.order["wait"]):
                said = "".join(logs.last_lines(logs.of_pod(name))[:1])
                return "the API server is not ready: " + said
        return ""


def _cancel(recovery: Recovery, seconds: float, is_whole: bool) -> None:
    """The source's record must outlast the others', so the undo of one stop leaves it."""
    if recovery.record.get("stage", "begun") != "begun":
        raise NodeError("the new cluster has been founded, so the old one must stay stopped")
    orders: List[Dict[str, Any]] = recovery.record.get("programs", [])
    for order in reversed(orders):
        own = starter(order)
        if order["starter"].get("is_stopped"):
            own.release(is_started=False)
        else:
            own.start()
    if any(each["was_running"] for each in orders if each["program"] == "etcd"):
        wait_for(lambda: any("members" in views.view(each) for each in etcds.running()), seconds)
    if "scratch" in recovery.record and not is_whole:
        recovery.update(programs=[])
        return
    if "scratch" in recovery.record:
        founding.clear(recovery.record["scratch"])
    recovery.remove()
