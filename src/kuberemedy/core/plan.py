"""A plan: what would be changed, what that does, how it is verified, and how it is undone."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from shlex import quote
from typing import Any, Literal

from kuberemedy.core import storage
from kuberemedy.core.findings import Report

FORMAT = "kuberemedy.plan"
# A verification's result begins so if the change is in place, and could not be tried from here.
NOT_VERIFIED = "applied, not verified"


@dataclass(frozen=True)
class Risk:
    # The ID:SUBJECT that --allow must name.
    allow: str
    reason: str


def later_needs(risks: Iterable[Risk]) -> str:
    """For the reason why a repair waits, so that a later round finds its --allow given."""
    return "".join(
        f" {risk.reason.rstrip('.')}, so it will need --allow {quote(risk.allow)}" for risk in risks
    )


@dataclass(frozen=True, kw_only=True)
class Verification:
    # Unique among one host's steps.
    description: str
    # The node that sends the probe, and what it sends. None if no node can.
    source: str | None = None
    probe: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Step:
    """The dictionaries and the probe are read only by the code for the step's kind."""

    id: str
    area: str
    kind: str
    # `controller` is for the API server and for files. `hand` comes from pasted input.
    runs_on: Literal["node", "controller", "hand"]
    host: str
    undo: Literal["timed", "compensated", "resumable"]
    summary: str
    # ID:SUBJECT of each finding that this step fixes.
    mends: list[str]
    precondition: dict[str, Any]
    change: dict[str, Any]
    # Only for a kind that cannot work out its undo as the step is made.
    inverse: dict[str, Any] = field(default_factory=dict)
    proofs: list[Verification]
    risks: list[Risk] = field(default_factory=list)
    # Steps without which this one cannot be verified. They are made with it, or earlier.
    needs: list[str] = field(default_factory=list)
    effect: list[str] = field(default_factory=list)
    diff: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    undo_commands: list[str] = field(default_factory=list)
    survives_reboot: bool = True
    # How it is made persistent. If it is not, the cautions say so.
    lasting: str = ""
    cautions: list[str] = field(default_factory=list)
    # Notes and long snippets. The terminal shows them only with -v.
    details: list[str] = field(default_factory=list)
    # For a node's step with no timer: how long the node may take to make it, or to undo it.
    most_seconds: int | None = None
    # The id of an interrupted change that the node is to finish, from its own journal.
    resumes: str = ""
    # The nodes on which the step shows. They are read again after it.
    shows_on: list[str] = field(default_factory=list)
    # The nodes that no other run may change meanwhile, such as the other members of a quorum.
    locks: list[str] = field(default_factory=list)
    # The steps of one group are all made, or all undone. Its name is unique in the plan.
    group: str = ""
    # Steps of one phase are made side by side, and a group's phases in rising order.
    # With phase 0, steps that have no timer are made one at a time.
    phase: int = 0
    # The path of each public file that the step leaves on its node, by a name for the group.
    sends: dict[str, str] = field(default_factory=dict)
    # The names of files from earlier phases. The node finds their text in step["received"].
    receives: list[str] = field(default_factory=list)

    @property
    def is_of_a_cluster(self) -> bool:
        """It changes API objects, and neither a node nor a file."""
        return self.runs_on == "controller" and "cluster" in self.precondition

    @property
    def is_of_files(self) -> bool:
        return self.runs_on == "controller" and not self.is_of_a_cluster


@dataclass(frozen=True, kw_only=True)
class Unfixed:
    host: str | None
    # ID:SUBJECT of the finding.
    finding: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Plan(Report):
    steps: list[Step]
    unmended: list[Unfixed] = field(default_factory=list)
    # What the plan was made with, so that `apply` can make it again and compare.
    areas: list[str] = field(default_factory=list)
    variables: dict[str, Any] = field(default_factory=dict)
    hosts: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    server: str = ""

    def save(self, path: str | os.PathLike[str]) -> None:
        storage.write_json(path, storage.stamped(FORMAT, self), indent=1)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Plan":
        return storage.parse(storage.read_bytes(path), FORMAT, cls, str(path))
