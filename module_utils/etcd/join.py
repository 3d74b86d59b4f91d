"""Makes a node a voter of an existing cluster. It is a learner first, which risks no quorum."""

import json
import os
import re
from typing import Any, Dict, List, Optional

from ..agent.system import NodeError, PausedError
from . import data, snapshot, views
from .client import EtcdError, decimal
from .cluster import Cluster, healthy_endpoint, name_of, retry, voters
from .processes import Process
from .restart import MemberRestart

Message = Dict[str, Any]

# etcd refuses changes until its voters have been connected for five seconds.
_RETRY_SECONDS = 30
_PLAIN_LIST = re.compile(r"[\w=:/,.\[\]-]+")


class Join(MemberRestart):
    def __init__(self, step: Message) -> None:
        super().__init__(step)
        self._cluster = Cluster(self.order)

    def check(self) -> None:
        order, cluster = self.order, self._cluster
        self.require_data_as_read()
        members = retry(cluster.members, 5)
        # If etcd's own authentication is on, it refuses this, as it would a change of members.
        cluster.healthy_voter().keys((b"health", b""))
        ours = [member["id"] for member in members if self._is_at_our_address(member)]
        if ours != order["replaces"]:
            raise NodeError("the cluster's list of members has changed since it was read")
        for member in (each for each in members if each["id"] not in ours):
            if member["learner"]:
                raise NodeError("{} is a learner, and etcd allows only one".format(name_of(member)))
            healthy_endpoint(member, cluster.id, cluster.reach)
        for process in self.processes():
            if data.store(process.wal_folder) and not order["store"] and not order["own_snapshot"]:
                raise NodeError("etcd has started here since the node was read, and has data")
            if order["must_be_idle"] and views.view(process).get("work"):
                raise NodeError("this member's own cluster has been given data since it was read")

    @property
    def has_begun(self) -> bool:
        return "stopped" in self.work.progress

    def perform(self) -> Dict[str, str]:
        work, order, cluster = self.work, self.order, self._cluster
        path = self.snapshot_file
        saved = work.once("snapshot", lambda: snapshot.take(cluster.healthy_voter(), path))
        if order["own_snapshot"]:
            work.once("own snapshot", self._snapshot_own_data)
        work.once("stopping")
        work.once("stopped", self._stop)
        aside = work.once("set aside", lambda: self._set_aside(work.name))
        work.once("changing the list")
        work.once("removed", lambda: self._remove(order["replaces"]))
        own = work.once("added", lambda: retry(self._add_learner, _RETRY_SECONDS))
        listed = work.once("listed", lambda: self._initial_cluster(own))
        pod = self.pod()
        work.once("installed", lambda: work.install(order["text"].replace(order["list"], listed)))
        wanted = json.loads(json.dumps(order["runs"]).replace(order["list"], listed))

        def is_wanted(process: Process) -> bool:
            return process.runs(wanted) and process.keeps_data_in(order["data"])

        work.once("started", lambda: pod.wait_until_healthy(is_wanted, self.why_unhealthy).pid)
        # etcd refuses until the learner has caught up.
        work.once("promoted", lambda: retry(lambda: self._promote(own), order["wait"]))
        process = pod.wait_until_healthy(is_wanted, self.why_unhealthy)
        verified = {"a snapshot was verified first": saved}
        if aside:
            verified["the node's old data is kept"] = "in " + aside
        verified["it is a voter"] = "member {} of cluster {}".format(own, cluster.id)
        verified.update(retry(lambda: cluster.agreement(process.client()), _RETRY_SECONDS))
        return {**verified, **self.restart_clients()}

    def undo(self) -> str:
        work, is_unlisted = self.work, False
        if "changing the list" in work.progress:
            is_unlisted = work.once("withdrawn", self._remove_learner)
        work.once("undoing")
        if "text" in work.progress:
            work.once("stopped again", self._stop)
            work.once("cleared", lambda: self._set_aside(work.name + "-learner"))
        return self._put_back(is_unlisted) if "stopping" in work.progress else ""

    def _put_back(self, is_unlisted: bool) -> str:
        work, order = self.work, self.order
        if order.get("is_held"):
            # With its old data, it could bring the replaced cluster back.
            work.put_back()
            return "it stays stopped"
        remarks = ["its old entry in the list of members is gone"] if is_unlisted else []
        # A member with damaged data, which no cluster lists, would run as a cluster of its own.
        if not is_unlisted or order["was_running"]:
            for folder in self._folders():
                data.bring_back(folder, work.name)
        elif work.progress["set aside"]:
            remarks.append("its old data stays in " + work.progress["set aside"])
        if order["own_snapshot"]:
            remarks.append("what its container held is in {}/own-snapshot.db".format(work.folder))
        would_start_a_cluster = order["fallback"] and data.store(order["wal"]) is None
        work.restore(order["fallback"] if would_start_a_cluster else None)
        if would_start_a_cluster:
            remarks.append("it stays down, with the state `existing`, so it starts no new cluster")
        return "; ".join(remarks)

    def _is_at_our_address(self, member: Message) -> bool:
        return bool(set(member["peer_urls"]) & set(self.order["peer_urls"]))

    def _snapshot_own_data(self) -> None:
        """Data inside the container is destroyed when the container stops."""
        running = self.processes()
        if not running:
            raise NodeError("etcd is no longer running, so no snapshot can be taken")
        snapshot.take(running[0].client(), os.path.join(self.work.folder, "own-snapshot.db"))

    def _stop(self) -> None:
        pod = self.pod()
        self.work.park()
        pod.stop()

    def _folders(self) -> Dict[str, str]:
        """Each folder, with a pattern for what etcd keeps in it."""
        folder, wal = self.order["data"], self.order["wal"]
        is_apart = wal != os.path.join(folder, "member", "wal")
        return {folder: "member", wal: "*"} if is_apart else {folder: "member"}

    def _set_aside(self, label: str) -> str:
        places = [data.set_aside(folder, names, label) for folder, names in self._folders().items()]
        return " and ".join(filter(None, places))

    def _remove(self, ids: List[str]) -> None:
        def remove() -> None:
            for member in self._cluster.members():
                if member["id"] in ids:
                    self._cluster.change("remove", {"ID": decimal(member["id"])})

        retry(remove, _RETRY_SECONDS)

    def _our_entry(self, members: List[Message]) -> Optional[Message]:
        new = (member for member in members if member["id"] not in self.order["replaces"])
        return next(filter(self._is_at_our_address, new), None)

    def _add_learner(self) -> str:
        if self._our_entry(self._cluster.members()) is None:
            self._cluster.change("add", {"peerURLs": self.order["peer_urls"], "isLearner": True})
        member = self._our_entry(self._cluster.members())
        if member is None:
            raise EtcdError("the new learner is not in the list of members")
        if not member["learner"]:
            raise NodeError("someone else has added this node, as a voter")
        return str(member["id"])

    def _initial_cluster(self, own: str) -> str:
        """From the live list, which an earlier step of the same run may have changed."""
        entries = [
            "{}={}".format(self.order["name"] if member["id"] == own else member["name"], url)
            for member in retry(self._cluster.members, _RETRY_SECONDS)
            for url in member["peer_urls"]
        ]
        text = ",".join(sorted(entries))
        if not _PLAIN_LIST.fullmatch(text):
            raise NodeError("the list of members cannot be written into the manifest: " + text)
        return text

    def _promote(self, own: str) -> None:
        if own not in (member["id"] for member in voters(self._cluster.members())):
            self._cluster.change("promote", {"ID": decimal(own)})

    def _remove_learner(self) -> bool:
        """Returns whether the node has lost an entry that it had in the list before the join."""
        try:
            members = retry(self._cluster.members, _RETRY_SECONDS)
            member = self._our_entry(members)
            if member and not member["learner"]:
                raise PausedError("it is a voter by now, and removing it could cost the quorum")
            self._remove([member["id"]] if member else [])
        except EtcdError as error:
            raise PausedError("the learner could not be removed: {}".format(error)) from None
        return not set(self.order["replaces"]) <= {each["id"] for each in members}
