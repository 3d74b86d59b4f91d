"""Removes a member that is gone from the cluster's list."""

from contextlib import suppress
from typing import Dict, List

from ..agent.system import NodeError, wait_for
from ..etcd.client import EtcdError, alarms_in, decimal
from ..etcd.cluster import listening, name_of, retry, voters
from .member import ThroughMember

# The node checks twice, which is long enough for a member that only restarts to return.
_SILENT_SECONDS = 5
# etcd refuses changes until its voters have been connected for five seconds.
_RETRY_SECONDS = 30


class Removal(ThroughMember):
    def check(self) -> None:
        self._require_silent(_SILENT_SECONDS)

    def perform(self) -> Dict[str, str]:
        verified = {"a snapshot was verified first": self.take_a_snapshot(before="removing")}
        self.work.once("removing")
        self.work.once("removed", lambda: retry(self._remove, _RETRY_SECONDS))
        left = voters(retry(self.members, _RETRY_SECONDS))
        verified["the voters are"] = ", ".join(sorted(map(name_of, left)))
        if not alarms_in(self.own.status()):
            verified["etcd takes writes"] = retry(self.own.try_a_write, _RETRY_SECONDS)
        return verified

    @property
    def is_past_undo(self) -> bool:
        with suppress(NodeError):
            return "removing" in self.work.progress and not self._urls()
        return True

    def _urls(self) -> List[str]:
        gone = (member for member in self.members() if member["id"] == self.order["gone"])
        return [url for member in gone for url in (*member["peer_urls"], *member["client_urls"])]

    def _require_silent(self, seconds: float) -> None:
        urls = self._urls()
        if wait_for(lambda: listening(urls), seconds):
            raise NodeError("the member answers again, so it is not gone")

    def _remove(self) -> None:
        if self._urls():
            self._require_silent(0)
            gone = decimal(self.order["gone"])
            self.own.call("/cluster/member/remove", {"ID": gone}, seconds=15)
        if self._urls():
            raise EtcdError("the cluster still lists the member")
