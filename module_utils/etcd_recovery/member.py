"""A step that a running member's node makes for its whole cluster."""

import os
from typing import Any, Dict, List

from ..agent import node_journal, private
from ..etcd import processes, snapshot
from ..etcd.client import Endpoint
from ..etcd.cluster import healthy_endpoint
from ..host.repair import Repair

Message = Dict[str, Any]


def snapshot_file(change: str) -> str:
    folder = node_journal.path(change, ".etcd")
    private.make_folder(folder)
    return os.path.join(folder, "snapshot.db")


class ThroughMember(Repair):
    @property
    def own(self) -> Endpoint:
        return processes.of_member(self.order["member"]).client()

    def members(self) -> List[Message]:
        return self.own.members()[1]

    def endpoint(self, member: Message) -> Endpoint:
        """Raises EtcdError unless that member answers, and serves a read."""
        process = processes.of_member(self.order["member"])
        if member["id"] == self.order["member"]:
            member = dict(member, client_urls=[process.client().url])
        return healthy_endpoint(member, self.order["cluster"], process.client)

    def take_a_snapshot(self, before: str) -> str:
        """One from an interrupted try is out of date, unless the stage `before` has been made."""
        if before not in self.work.progress:
            self.work.forget("snapshot")
        path = snapshot_file(self.work.name)
        return str(self.work.once("snapshot", lambda: snapshot.take(self.own, path)))
