"""What is known of each member that a cluster lists. Only a lost member may be given up."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from kuberemedy.areas.etcd.model.facts import Facts, Listed
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.partitions import Partition
from kuberemedy.kube.etcd_members import Store
from kuberemedy.kube.go.urls import urls_of

# How a connection fails when no program is there, for etcd and for SSH.
NO_ANSWER = re.compile(
    r"(?i)refused|timed out|no route|(?:network|host) is (?:unreachable|down)|not known|resol[vu]"
    r"|no address|was silent"
)


@dataclass(frozen=True)
class State:
    # stopped: it has its data. awaited: it was added, and `fix` can start it for the first time.
    # wiped: its node has no data that it can use. emptied: its node has no etcd at all.
    # unseen: no node that was read has it.
    name: Literal["running", "stopped", "awaited", "wiped", "emptied", "unseen"]
    host: str = ""

    @property
    def is_lost(self) -> bool:
        return self.name in ("wiped", "emptied", "unseen")


def state_of(
    entry: Listed,
    partition: Partition,
    members: Sequence[Member],
    nodes: Mapping[str, Facts],
) -> State:
    own = [member for member in members if member.id == entry.id]
    there = own or [member for member in members if member.is_at(entry)]
    host = there[0].host if there else ""
    if own and (own[0].view or not own[0].has_unusable_data):
        return State("running" if own[0].process else "stopped", host)
    # A handshake that fails is an answer too.
    reasons = [view.silent.get(entry.id, "") for view in partition.views]
    answers = any(entry.id in view.running for view in partition.views)
    answers |= not all(map(NO_ANSWER.search, reasons))
    if answers and not there:
        return State("running")
    # A wrong --data-dir, or a manifest that is gone, leaves the data where it was.
    for holder in (each for each in nodes if all(each != member.host for member in own)):
        if Store(entry.id, partition.view.cluster) in nodes[holder].stores.values():
            return State("stopped", holder)
    if not there:
        host = next((host for host, facts in nodes.items() if _is_at(entry, host, facts)), "")
        return State("emptied", host) if host else State("unseen")
    if not own and there[0].has_wal is None:
        return State("stopped", host)
    return State("wiped" if entry.has_started else "awaited", host)


def _is_at(entry: Listed, host: str, facts: Facts) -> bool:
    """By address, or by name. A kubeadm member has the name of its node."""
    urls = [url for url in urls_of(entry.peer_urls) if not url.is_loopback]
    names = {entry.name, *(url.address or url.host for url in urls)} - {""}
    return not names.isdisjoint([host, facts.node_name, *(facts.addresses or ())])
