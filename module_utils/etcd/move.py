"""Gives a member a new address: in its certificates, in its settings, and in the cluster's list."""

import os
from typing import Any, Dict, List

from ..agent.system import NodeError, read, write
from ..host import openssl
from ..staticpod.pod import Pod
from .client import EtcdError, decimal
from .cluster import Cluster, retry
from .processes import Process
from .restart import MemberRestart

_RETRY_SECONDS = 45


class Move(MemberRestart):
    def __init__(self, step: Dict[str, Any]) -> None:
        super().__init__(step)
        self._cluster = Cluster(self.order)

    @property
    def has_begun(self) -> bool:
        return super().has_begun or "certificates" in self.work.progress

    def perform(self) -> Dict[str, str]:
        verified = super().perform()
        verified["the cluster lists it"] = "at " + ", ".join(self.order["peer_urls"])
        for each in self.order["certificates"]:
            verified[each["path"] + " is valid"] = "for " + ", ".join(each["names"])
        return verified

    def install(self, pod: Pod[Process]) -> None:
        work = self.work
        # All are made before any is installed, so that a failure changes nothing.
        for path, text in work.once("certificates", self._sign).items():
            write(path, text.encode())
        super().install(pod)
        pod.replace(self.is_new)
        work.once("listed at", lambda: retry(self._listed_urls, _RETRY_SECONDS))
        work.once("updated", lambda: self._list_at(self.order["peer_urls"]))

    def undo(self) -> str:
        work, remark = self.work, ""
        if "listed at" in work.progress:
            try:
                self._list_at(work.progress["listed at"])
            except EtcdError as error:
                remark = "the cluster may still list its new peer URL: {}".format(error)
        for path in work.progress.get("certificates", ()):
            write(path, read(work.backup_of(path)).encode())
        return "; ".join(filter(None, [remark, super().undo()]))

    def _sign(self) -> Dict[str, str]:
        """Each keeps its key, so that only one file changes."""
        made = {}
        for each in self.order["certificates"]:
            path = each["path"]
            if not os.path.isfile(each["key"]):
                raise NodeError("{} is missing".format(each["key"]))
            leaf = openssl.sign(openssl.request(read(each["key"])), each)
            openssl.require_trusted(leaf, each["ca"])
            made[path] = leaf + read(path).partition("-----END CERTIFICATE-----")[2].lstrip()
            if "PRIVATE KEY" in made[path]:
                raise NodeError("{} also holds a key, so renew it by hand".format(path))
            self.work.keep(path)
        return made

    def _listed_urls(self) -> List[str]:
        for member in self._cluster.members():
            if member["id"] == self.order["store"]["member"]:
                return list(member["peer_urls"])
        raise NodeError("the cluster no longer lists this member")

    def _list_at(self, urls: List[str]) -> None:
        def update() -> None:
            if self._listed_urls() != urls:
                own = decimal(self.order["store"]["member"])
                self._cluster.change("update", {"ID": own, "peerURLs": urls})

        retry(update, _RETRY_SECONDS)
