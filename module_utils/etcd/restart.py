"""Restarts a member from a fixed manifest, and moves its data if the data has to move."""

import os
import signal
from typing import Any, Dict, List

from ..agent.system import NodeError, PausedError
from ..host import components, reloading
from ..staticpod.pod import Pod
from ..staticpod.restart import Restart
from . import cluster, data, processes, snapshot, views
from .health import HealthCheck
from .processes import Process
from .program import ETCD
from .starters import starter_of
from .work import work_of


class MemberRestart(Restart[Process]):
    def __init__(self, step: Dict[str, Any]) -> None:
        order = step["change"]
        # A member that joins must end in the cluster that it joins.
        expected = order["cluster"]["id"] if "cluster" in order else order["expected_cluster"]
        self.health = HealthCheck(expected, order["probes"], order["may_lack_quorum"])
        super().__init__(work_of(step), processes.running, self.health.why_unhealthy)
        self.starter = starter_of(order, ETCD, processes.running)
        self.snapshot_file = os.path.join(self.work.folder, "snapshot.db")

    def processes(self) -> List[Process]:
        return self.starter.processes()

    def pod(self) -> Pod[Process]:
        return self.starter.watch()

    def require_a_starter(self) -> None:
        self.starter.require_able()

    def check(self) -> None:
        order, running = self.order, self.processes()
        self.require_data_as_read()
        self.require_safe_to_stop()
        for process in running:
            is_left = data.store(process.wal_folder) and not process.keeps_data_in(order["data"])
            if is_left and not order["snapshot"]:
                raise NodeError("etcd now runs on data that is not in {}".format(order["data"]))
        if order["snapshot"] and len(running) != 1:
            raise NodeError("etcd is no longer running, so no snapshot can be taken")
        if order["carry"]:
            data.require_room(order["data"], data.size(running[0].data_folder))

    def require_data_as_read(self) -> None:
        order, own = self.order, [process.pid for process in self.processes()]
        for process in self.running():
            if process.pid not in own and process.keeps_data_in(order["data"]):
                text = "process {} uses the data in {}, and does not belong to this member"
                raise NodeError(text.format(process.pid, order["data"]))
        if data.store(order["wal"]) != order["store"] and "copying" not in self.work.progress:
            raise NodeError("the data in {} has changed since it was read".format(order["data"]))

    def require_safe_to_stop(self) -> None:
        for process in self.processes():
            view = views.view(process)
            if "members" in view and view.get("leader") != "":
                own = view.get("member") or (data.store(process.wal_folder) or {}).get("member", "")
                # With no answer on the client port, it takes part only if the others have a quorum.
                if "leader" in view or len(view["silent"]) * 2 < len(view["members"]):
                    cluster.require_quorum_without(own, view, process.client)

    @property
    def has_begun(self) -> bool:
        return super().has_begun or "copied" in self.work.progress

    def perform(self) -> Dict[str, str]:
        verified = {**super().perform(), "etcd works": self.health.verdict}
        verified.update(self.restart_clients())
        if self.order["snapshot"]:
            return {"a snapshot was verified first": self.work.progress["snapshot"], **verified}
        return verified

    def restart_clients(self) -> Dict[str, str]:
        """An API server would go on serving what it has cached of the other store."""
        if not self.order.get("changes_store"):
            return {}
        names = [n for n in components.PORTS if any(p.pod_uid for p in components.running(n))]
        if components.API_SERVER not in names:
            return {}
        ended = self.work.once("clients", lambda: reloading.restart([*names, "kubelet"]))
        return {name + " was restarted": "so its cache is new" for name in ended}

    def forget_readings(self) -> None:
        if "copying" not in self.work.progress:
            self.work.forget("running", "snapshot")

    def install(self, pod: Pod[Process]) -> None:
        if self.order["snapshot"]:
            path = self.snapshot_file
            self.work.once("snapshot", lambda: snapshot.take(self._old_process().client(), path))
        if self.order["carry"]:
            self._move_data(pod)
        else:
            super().install(pod)

    def is_new(self, process: Process) -> bool:
        return super().is_new(process) and process.keeps_data_in(self.order["data"])

    def was_healthy(self, process: Process) -> bool:
        return bool(views.view(process).get("healthy"))

    def why_unhealthy_after_undo(self, process: Process) -> str:
        return HealthCheck(None, [], may_lack_quorum=False).why_unhealthy(process)

    def undo(self) -> str:
        work, folder = self.work, self.order["data"]
        if self.order["carry"] and "copied" in work.progress:
            text = "the data is in {} now, and the old manifest would start without it"
            raise PausedError(text.format(folder))
        if "copying" in work.progress:
            if not self._old_processes():
                text = "etcd's container has ended, so any copy in {} is kept. {}"
                return text.format(folder, work.locations)
            # A copy that was never used is out of date, and would look like a second set of data.
            data.set_aside(folder, "member", work.name + "-unused")
        return super().undo()

    def clean_up(self, pod: Pod[Process]) -> str:
        """A WAL from a failed first start would override the flags of the next start."""

        def clear() -> str:
            self.work.park()
            pod.stop()
            place = data.set_aside(self.order["data"], "member", self.work.name + "-failed")
            return "what the failed start wrote is in {}".format(place) if place else ""

        has_failed = self.order["founds_cluster"] and "proofs" not in self.work.progress
        return str(self.work.once("cleared", clear)) if has_failed else ""

    def _old_processes(self) -> List[Process]:
        return list(filter(self.ran_before, self.processes()))

    def _old_process(self) -> Process:
        for process in self._old_processes():
            return process
        raise NodeError("the etcd process that held the data has ended")

    def _move_data(self, pod: Pod[Process]) -> None:
        """A container's files go when it ends. So they are copied while etcd is paused."""
        work, folder, old = self.work, self.order["data"], self._old_processes()
        if "copied" not in work.progress or (old and "installed" not in work.progress):
            process = self._old_process()
            work.once("copying")
            with processes.paused(process):
                os.makedirs(folder, 0o700, exist_ok=True)
                # What an interrupted try copied is out of date.
                data.set_aside(folder, "member", "{}-{}".format(work.name, os.getpid()))
                source = os.path.join(process.data_folder, "member")
                data.copy(source, os.path.join(folder, "member"))
                work.once("copied")
        if data.store(self.order["wal"]) is None:
            text = "no copy of the data is in {}. Restore {}"
            raise NodeError(text.format(folder, self.snapshot_file))
        work.once("installed", lambda: work.install(self.order["text"]))
        if old:
            # First, so that the kubelet cannot start the old pod again, on an empty store.
            pod.restart_kubelet()
        for process in old:
            process.send(signal.SIGKILL)
