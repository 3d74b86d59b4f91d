"""What was read from nodes, the API server and files. Every diagnosis starts from this."""

import os
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from kuberemedy.core import storage
from kuberemedy.core.findings import Finding

FORMAT = "kuberemedy.snapshot"
# The seconds by which two clocks may differ.
CLOCK_TOLERANCE = 60

# `refused`: never made. `armed`: begun, and not yet verified. With a timer, the node undoes it.
# `unknown`: contact was lost before it ended. `superseded`: someone else took it over.
ChangeState = Literal[
    "refused", "armed", "confirmed", "undone", "rolled-back", "undo-failed", "unknown", "superseded"
]
UNSETTLED = ("armed", "undo-failed", "unknown")


@dataclass(frozen=True, kw_only=True)
class NodeChange:
    """A change as the node's own journal has it."""

    change: str
    run: str = ""
    # The later runs that resumed it.
    resumed_by: list[str] = field(default_factory=list)
    area: str = ""
    has_timer: bool = True
    state: ChangeState
    detail: str = ""
    steps: dict[str, str] = field(default_factory=dict)
    proofs: dict[str, str] = field(default_factory=dict)
    seconds_left: float | None = None
    # It is in force, and was not saved.
    ends_at_reboot: bool = False
    # The nodes on which it shows. They are claimed for its rollback.
    shows_on: list[str] = field(default_factory=list)

    @property
    def runs(self) -> list[str]:
        return [self.run, *self.resumed_by]

    @property
    def is_paused(self) -> bool:
        """It stays as it is until a run finishes or undoes it."""
        return self.state == "armed" and not self.has_timer


@dataclass(frozen=True, kw_only=True)
class Node:
    groups: list[str]
    # Only the inventory variables that an area names, so never a password or a key.
    variables: dict[str, Any] = field(default_factory=dict)
    facts: dict[str, dict[str, Any]] = field(default_factory=dict)
    # By the key of each NodeProbe: what its function returned, or `error`.
    probes: dict[str, dict[str, Any]] = field(default_factory=dict)
    changes: list[NodeChange] = field(default_factory=list)
    # By the change's id, why its record in the node's journal could not be read.
    damaged: dict[str, str] = field(default_factory=dict)
    # The seconds by which its clock is, at the least, ahead of the controller's.
    clock_offset: float | None = None
    # Why the node could not be read.
    error: str | None = None
    # False outside --limit: the node is read and probed from, and never changed.
    selected: bool = True


@dataclass(frozen=True)
class Document:
    name: str
    text: str
    # The text is not the file's own: it was taken out of a paste.
    is_cleaned: bool = False


@dataclass(frozen=True)
class SkippedFile:
    """A file in a folder that no area reads."""

    name: str
    reason: str
    # It is about the cluster, so it may show a fault that we cannot see.
    is_evidence: bool = False


@dataclass(frozen=True, kw_only=True)
class Chart:
    """A Helm chart, how it was rendered, and the result."""

    path: str
    values: list[str] = field(default_factory=list)
    helm: str = "helm"
    release: str = "release-name"
    namespace: str = "default"
    # False if it was only found in a folder.
    is_named: bool = True
    # With the documents that Helm drops. `upgrade` is empty if Helm refused to render one.
    install: str = ""
    upgrade: str = ""
    # By their names within the chart.
    templates: dict[str, str] = field(default_factory=dict)
    # The unknown events for which Helm dropped a document that `install` lacks.
    skipped: list[str] = field(default_factory=list)
    error: str | None = None


@dataclass(frozen=True)
class DryRun:
    # The HTTP status, or 0 if no answer came.
    status: int
    message: str = ""


@dataclass(frozen=True, kw_only=True)
class ClusterState:
    """What an API server said, without the values of Secrets."""

    server: str
    # The kubeconfig's context, or else the control-plane node that asked.
    context: str = ""
    through: str = ""
    # The kubeconfig's client certificate, as PEM.
    certificate: str = ""
    uid: str = ""
    version: str = ""
    # When the reading began, in seconds since 1970 by the API server's clock. 0 if it is not known.
    read_at: float = 0
    objects: list[dict[str, Any]] = field(default_factory=list)
    # By resource: the version that is served, or why it could not be read.
    served: dict[str, str] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)
    # By the key of each ApiProbe. One that could not be sent is missing.
    dry_runs: dict[str, DryRun] = field(default_factory=dict)
    error: str | None = None
    # False if nobody asked about it, and it was read only because a node belongs to it.
    is_needed: bool = True

    def __str__(self) -> str:
        way = f"through {self.through}" if self.through else f"context {self.context}"
        return f"{self.server} ({way})"


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    taken: str
    nodes: dict[str, Node] = field(default_factory=dict)
    documents: list[Document] = field(default_factory=list)
    variables: dict[str, Any] = field(default_factory=dict)
    # From --node-facts: what the documents cannot show about the node that they come from.
    node_facts: dict[str, Any] = field(default_factory=dict)
    cluster: ClusterState | None = None
    # What was wrong with the way to the API server, such as a KUBECONFIG that was ignored.
    access: list[Finding] = field(default_factory=list)
    # Where the documents were read from, if they are files that a step may edit.
    files: list[str] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)
    # The inventory's hosts that are in no group of the cluster, each with its SSH address.
    left_out: dict[str, str] = field(default_factory=dict)
    # The id of the run that has read it, if that run makes repairs.
    run: str = ""

    @property
    def may_mix_clusters(self) -> bool:
        """Whether the API objects may be of another cluster than the nodes."""
        return any(each.id.startswith("cluster.") for each in self.access)

    @property
    def time(self) -> datetime:
        """When it was taken, or now if it does not say."""
        try:
            return datetime.fromisoformat(self.taken).astimezone(UTC)
        except ValueError:
            return datetime.now(UTC)

    def save(self, path: str | os.PathLike[str]) -> None:
        storage.write_json(path, storage.stamped(FORMAT, self))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Snapshot":
        return cls.parse(storage.read_bytes(path), str(path))

    @classmethod
    def parse(cls, text: str | bytes, source: str) -> "Snapshot":
        data = storage.loaded(text, FORMAT, source)
        # Version 1 knew only dry runs of DELETE, and kept them by path.
        if isinstance(cluster := data.get("cluster"), dict) and "dry_deletes" in cluster:
            answers = storage.typed(cluster["dry_deletes"], dict[str, Any], source)
            cluster["dry_runs"] = {f"DELETE {path}": each for path, each in answers.items()}
        return storage.typed(data, cls, source)
