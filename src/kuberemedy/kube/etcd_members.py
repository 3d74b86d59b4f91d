"""What other areas need of the etcd observer's facts: who holds data, and who belongs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kuberemedy.core import storage
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.core.wording import listed


@dataclass(frozen=True)
class Entry:
    """In a cluster's list of members."""

    id: str = ""
    peer_urls: list[str] = field(default_factory=list)
    # None in --node-facts, which need not give them.
    client_urls: list[str] | None = None
    learner: bool = False


@dataclass(frozen=True)
class View:
    """What a running member reports."""

    cluster: str = ""
    member: str = ""
    members: Sequence[Entry] = field(default_factory=list)
    healthy: bool | None = None


@dataclass(frozen=True)
class Process:
    arguments: list[str]
    view: View = field(default_factory=View)


@dataclass(frozen=True)
class Store:
    """The ids in a WAL. They are empty if it is damaged."""

    member: str = ""
    cluster: str = ""


@dataclass(frozen=True)
class Recovery:
    """A node's record of a restore, or of a new start after a lost quorum."""

    id: str
    about: str = ""
    # The host that founds the new cluster, and whether that is this one.
    source: str = ""
    is_source: bool = False
    # On the source: `begun`, then `switched` to the new data, and at last `done`.
    stage: str = "begun"
    # The ids of the old clusters, and that of the new one once the node is part of it.
    replaces: list[str] = field(default_factory=list)
    cluster: str = ""
    revision: int = 0
    # Its `path` and `sha256`, for a restore.
    snapshot: dict[str, str] = field(default_factory=dict)
    # The node's control plane has not been started again yet.
    is_waiting: bool = False
    # The programs that are still stopped, and the manifest or the unit of each.
    stopped: list[str] = field(default_factory=list)
    held: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Facts:
    problem: str = ""
    stores: dict[str, Store] = field(default_factory=dict)
    processes: list[Process] = field(default_factory=list)
    manifests: dict[str, str] = field(default_factory=dict)
    recoveries: list[Recovery] = field(default_factory=list)

    def holds(self, program: str) -> bool:
        """Whether an unfinished recovery has stopped it. Only that recovery may start it."""
        return any(program in each.stopped for each in self.recoveries)


def on(snapshot: Snapshot, host: str) -> Facts:
    facts = snapshot.nodes[host].facts.get("etcd", {})
    return storage.typed(facts, Facts, f"The etcd facts of {host}")


def why_not_to_start(snapshot: Snapshot, host: str, servers: list[str]) -> str:
    """Old data that starts beside a live cluster is a second cluster, with an API server.

    `servers` are the nodes that are meant for etcd or the control plane.
    """
    own = on(snapshot, host)
    if own.problem:
        return f"It is not known whether the node holds etcd data: {own.problem}."
    # What a recovery has stopped stays so when the kubelet starts.
    if own.processes or not own.stores or own.holds("etcd"):
        return ""
    views = [p.view for other in snapshot.nodes for p in on(snapshot, other).processes]
    views = [view for view in views if view.members]
    for store in own.stores.values():
        same = [view for view in views if view.cluster == store.cluster]
        if same and all(store.member in [each.id for each in view.members] for view in same):
            return ""
    if views:
        why = "the live etcd cluster does not list that data's member"
    elif snapshot.cluster and not snapshot.cluster.error:
        why = "the cluster works, and no etcd member could be asked whether that data belongs to it"
    elif unread := [each for each in servers if snapshot.nodes[each].error]:
        why = f"{listed(unread)} could not be read, and may run the real cluster"
    else:
        return ""
    return (
        f"The node may have been stopped on purpose: it holds etcd data in {listed(own.stores)},"
        f" and {why}. Compare it with `etcdctl member list`. If the data is old, move it and"
        " etcd's manifest away, and run `fix` again."
    )
