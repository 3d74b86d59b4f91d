"""Frees a full store: compacts it, defragments each member, and disarms NOSPACE."""

import time
from functools import partial
from typing import Any, Dict, List

from ..agent.system import NodeError
from ..etcd import data, processes
from ..etcd.client import Endpoint, EtcdError, alarms_in, identifier
from ..etcd.cluster import name_of, retry
from .member import ThroughMember

Message = Dict[str, Any]

# Above this share of its quota, a member would soon raise the alarm again.
_FULL = 0.9
_STEADY_SECONDS = 2


class Reclaim(ThroughMember):
    def check(self) -> None:
        members = self._members()
        if [member["id"] for member in members] != sorted(self.order["quotas"]):
            raise NodeError("the cluster's list of members has changed since it was read")
        for member in members:
            retry(partial(self.endpoint, member), 10)
        if self.order["compacts"]:
            folder = processes.of_member(self.order["member"]).data_folder
            data.require_room(folder, int(self.own.status().get("dbSizeInUse", 0)))

    def perform(self) -> Dict[str, str]:
        verified, work = {}, self.work
        if self.order["compacts"]:
            self._require_sound()
            verified["a snapshot was verified first"] = self.take_a_snapshot(before="compacting")
            work.once("compacting")
            verified["the history is removed"] = work.once("compacted", self._compact)
            while self._due():
                member = self._due()[0]
                work.once("defragmented " + member["id"], partial(self._defragment, member))
        for member in self._members():
            size, quota = _size(self.endpoint(member)), self.order["quotas"][member["id"]]
            text = "{:.1f} of {:.1f} MiB".format(size / 2**20, quota / 2**20)
            if size > _FULL * quota > 0:
                advice = "Run `fix` again, which offers a larger quota"
                raise NodeError("{} still takes {}. {}".format(name_of(member), text, advice))
            verified[name_of(member) + " has room"] = "it takes " + text
        work.once("disarmed", self._disarm)
        verified["etcd takes writes"] = retry(self.own.try_a_write, 10)
        if self._alarms():
            raise NodeError("etcd has raised its alarm again")
        return verified

    def undo(self) -> None:
        if "compacting" in self.work.progress:
            self.remark = "the history stays removed, and " + self.work.progress["snapshot"]

    def _members(self) -> List[Message]:
        self._require_sound()
        return [member for member in self.members() if member["id"] in self.order["quotas"]]

    def _require_sound(self) -> None:
        if "CORRUPT" in alarms_in(self.own.status()):
            raise NodeError("etcd has the alarm CORRUPT, so its history must be kept")

    def _compact(self) -> str:
        revision = self.own.keys((b"health", b""))["header"]["revision"]
        try:
            self.own.call("/kv/compaction", {"revision": revision, "physical": True}, self._seconds)
        except EtcdError as error:
            if "has been compacted" not in str(error):
                raise
        return "up to revision {}".format(revision)

    def _due(self) -> List[Message]:
        """The leader last, whichever member that is by now."""
        leader = identifier(self.own.status().get("leader"))
        due = (m for m in self._members() if "defragmented " + m["id"] not in self.work.progress)
        return sorted(due, key=lambda member: member["id"] == leader)

    def _defragment(self, member: Message) -> None:
        """It does not answer meanwhile, so all the others must."""
        for each in self._members():
            retry(partial(self.endpoint, each), self._seconds)
        endpoint = self.endpoint(member)
        # Each member deletes the old revisions in its own time.
        before, give_up = None, time.monotonic() + self._seconds
        while before != _size(endpoint, "dbSizeInUse") and time.monotonic() < give_up:
            before = _size(endpoint, "dbSizeInUse")
            time.sleep(_STEADY_SECONDS)
        endpoint.call("/maintenance/defragment", seconds=self._seconds)
        retry(partial(self.endpoint, member), self._seconds)

    def _alarms(self) -> List[Message]:
        return list(self.own.call("/maintenance/alarm", {"action": "GET"}).get("alarms", []))

    def _disarm(self) -> None:
        for alarm in self._alarms():
            if alarm.get("alarm") == "NOSPACE":
                self.own.call("/maintenance/alarm", dict(alarm, action="DEACTIVATE"))

    @property
    def _seconds(self) -> int:
        return int(self.order["wait"])


def _size(endpoint: Endpoint, field: str = "dbSize") -> int:
    return int(endpoint.status().get(field, 0))
