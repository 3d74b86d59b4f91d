"""Founds a new cluster of one member on the source, from a snapshot or from the member's own data.

The new cluster has a new id, so no member of the old one can talk to it. Its revision is bumped and
compacted, so every watch from before must list again.
"""

import os
import shutil
from contextlib import suppress
from typing import Any, Dict

from ..agent.system import NodeError, sync_folder
from ..etcd import data, processes, snapshot, views
from ..etcd.client import EtcdError
from ..etcd.cluster import listening
from ..etcd.health import HealthCheck
from ..etcd.program import ETCD
from ..etcd.recoveries import Recovery
from ..etcd.starters import starter_of
from ..host.repair import Repair, Step
from .member import snapshot_file
from .programs import Programs, end_those_in

_SSH_PORT = 22


def clear(scratch: str) -> None:
    """It holds only copies."""
    end_those_in(scratch)
    shutil.rmtree(scratch, ignore_errors=True)


class _OnTheSource(Repair):
    def __init__(self, step: Step) -> None:
        super().__init__(step)
        order = self.order
        self.recovery, self.programs = Recovery(order["recovery"]["id"]), Programs(order)
        self.folder: str = order["data"]
        # In the data folder, so that a rename can move it into place.
        self.scratch = os.path.join(self.folder, data.ASIDE + order["recovery"]["id"])
        self.staged = os.path.join(self.scratch, "new")

    def require_data_as_read(self) -> None:
        if data.store(self.order["wal"]) != self.order["store"]:
            raise NodeError("the data in {} has changed since it was read".format(self.folder))

    def require_silent(self, members: Dict[str, Any], port: int = 0) -> None:
        names = {url: name for name, urls in members.items() for url in urls}
        for url in listening(list(names), port):
            state = "SSH, so it is not powered off" if port else "its peer port"
            raise NodeError("{} answers on {}".format(names[url], state))

    def stage(self, path: str) -> Dict[str, Any]:
        order, status = self.order, self.programs.status(path)
        options = [
            "--name=" + order["name"],
            "--initial-advertise-peer-urls=" + ",".join(order["peer_urls"]),
            "--initial-cluster=" + ",".join(order["name"] + "=" + u for u in order["peer_urls"]),
            "--initial-cluster-token=" + self.work.name,
        ]
        is_bumped = self.programs.restore(path, self.staged, options, order["bump"])
        data.own_like(self.folder, self.staged)
        least = status["revision"] + (order["bump"] if is_bumped else 0)
        return {"revision": status["revision"], "least": least}

    def make_scratch(self) -> None:
        clear(self.scratch)
        for folder in (self.folder, self.scratch):
            os.makedirs(folder, 0o700, exist_ok=True)


class Preparation(_OnTheSource):
    """All that can fail without harm is tried before anything is stopped."""

    def check(self) -> None:
        order, path = self.order, self.order["recovery"]["snapshot"].get("path")
        self.require_data_as_read()
        self.require_silent(order["powered_off"])
        self.require_silent(order["powered_off"], _SSH_PORT)
        can_bump = self.programs.restorer()[1]
        if path and not can_bump:
            raise NodeError("this etcd cannot bump the revision")
        if path and snapshot.verify(path) != order["recovery"]["snapshot"]["sha256"]:
            raise NodeError("{} has changed since it was read".format(path))
        needed = os.path.getsize(path) if path else data.size(os.path.join(self.folder, "member"))
        data.require_room(self.folder, needed)
        if not path:
            data.require_room(snapshot_file(self.work.name), needed)
            for own in (each for each in processes.running() if each.keeps_data_in(self.folder)):
                with suppress(EtcdError):
                    if own.client().status().get("leader"):
                        raise NodeError("etcd has a quorum again")

    def perform(self) -> Dict[str, str]:
        path = self.order["recovery"]["snapshot"].get("path")
        self.recovery.update(**self.order["recovery"], stage="begun", scratch=self.scratch)
        if not path:
            return {"the lost members are silent": "none answers on its peer port"}
        self.make_scratch()
        self.recovery.update(staged=self.stage(path))
        revision = self.recovery.record["staged"]["revision"]
        return {"the snapshot is whole": "it holds revision {}".format(revision)}

    def undo(self) -> None:
        clear(self.scratch)
        self.recovery.remove()


class Switch(_OnTheSource):
    def __init__(self, step: Step) -> None:
        super().__init__(step)
        self.starter = starter_of(self.order, ETCD, processes.running)

    def check(self) -> None:
        """Asked again after an interruption: the old cluster may have been started since."""
        self.require_data_as_read()
        if not (self.recovery.record and self.starter.is_held) or self.starter.processes():
            raise NodeError("etcd has been started again on this node")
        self.require_silent(self.order["others"])

    def perform(self) -> Dict[str, str]:
        work, verified = self.work, {}
        if "switching" not in work.progress:
            self.check()
        if not self.order["recovery"]["snapshot"]:
            verified["a copy was verified first"] = work.once("staged", self._stage_own_data)
        if "switching" not in work.progress:
            self.check()
        work.once("switching")
        aside = work.once("set aside", lambda: data.set_aside(self.folder, "member", work.name))
        work.once("moved in", self._move_in)
        cluster = (data.store(self.order["wal"]) or {}).get("cluster")
        least = self.recovery.record["staged"]["least"]
        if "switched" not in work.progress:
            self.require_silent(self.order["others"])
        work.once(
            "switched",
            lambda: self.recovery.update(stage="switched", cluster=cluster, revision=least),
        )
        pod = self.starter.watch()
        work.once("started", self.starter.start)
        health = HealthCheck(cluster, self.order["probes"], may_lack_quorum=False)
        process = pod.wait_until_healthy(
            lambda p: p.keeps_data_in(self.folder), health.why_unhealthy
        )
        view = views.view(process)
        if len(view.get("members", ())) != 1 or view.get("revision", least) < least:
            raise NodeError("etcd does not run alone on the new data")
        work.once("healthy")
        clear(self.scratch)
        if aside:
            verified["the old data is kept"] = "in " + aside
        verified["etcd runs as a new cluster"] = "{}, from revision {}".format(cluster, least)
        return verified

    @property
    def is_past_undo(self) -> bool:
        return "healthy" in self.work.progress

    def undo(self) -> None:
        work = self.work
        if "switching" in work.progress:
            work.once("stopped again", self.starter.stop)
            if not os.path.exists(os.path.join(self.staged, "member")):
                work.once(
                    "cleared", lambda: data.set_aside(self.folder, "member", work.name + "-new")
                )
            data.bring_back(self.folder, work.name)
            self.recovery.update(stage="begun", cluster="")
        self.remark = "the old data is in place. `kuberemedy fix` starts what is still stopped"

    def _stage_own_data(self) -> str:
        """The member's own files are only read."""
        self.make_scratch()
        copy, path = os.path.join(self.scratch, "copy"), snapshot_file(self.work.name)
        os.mkdir(copy, 0o700)
        data.copy(os.path.join(self.folder, "member"), os.path.join(copy, "member"))
        self.programs.replay(copy)
        snapshot.of_database(os.path.join(copy, "member", "snap", "db"), path)
        shutil.rmtree(copy)
        staged = self.stage(path)
        if staged["revision"] < self.order["least_revision"]:
            text = "the copy has revision {}, though this member had {}"
            raise NodeError(text.format(staged["revision"], self.order["least_revision"]))
        self.recovery.update(staged=staged)
        return "{} holds revision {}".format(path, staged["revision"])

    def _move_in(self) -> None:
        if os.path.exists(os.path.join(self.staged, "member")):
            os.rename(os.path.join(self.staged, "member"), os.path.join(self.folder, "member"))
            sync_folder(self.folder)


class Finish(Repair):
    def perform(self) -> Dict[str, str]:
        Recovery(self.order["id"]).update(stage="done")
        return {"the recovery is recorded": "a member of the old cluster is known if it returns"}
