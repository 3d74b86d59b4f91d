"""The contract between an area and the engine. docs/architecture.md has an example."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from kuberemedy.core.figures import Figures
from kuberemedy.core.findings import Finding, Outcome, Report, Table
from kuberemedy.core.kinds import Kind
from kuberemedy.core.plan import Plan, Step, Unfixed
from kuberemedy.core.probes import Probe
from kuberemedy.core.snapshot import Document, Node, Snapshot
from kuberemedy.core.traffic import Connection, Prediction, Shared

Role = Literal["control-plane", "worker", "etcd"]
Form = Literal["text", "log", "static-pod", "exact", "chart", "helm-values"]
# By step id, what the step needs: each Port and Working, and each write to the API server.
Needs = Mapping[str, Sequence[object]]


@dataclass
class Examination:
    findings: list[Finding] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    unmended: list[Unfixed] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    # Only what was really checked. If this is empty, the engine says why.
    checked: list[str] = field(default_factory=list)
    # The parts that were absent or not checked, if only the area can know of them.
    account: list[Outcome] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    # The nodes whose facts describe other nodes too. A change to those makes the facts stale.
    witnesses: list[str] = field(default_factory=list)
    # The host and ID:SUBJECT of each finding of an earlier area that one of these says better.
    replaces: list[tuple[str | None, str]] = field(default_factory=list)


class Executor(Protocol):
    """Carries out a kind of step from the controller. Each method raises KuberemedyError."""

    def prepare(self, step: Step) -> dict[str, Any]:
        """Checks the precondition and returns the inverse, for the journal. Changes nothing."""

    def perform(self, step: Step) -> None: ...

    def verify(self, step: Step) -> str:
        """How the step was verified. The text begins with NOT_VERIFIED if it could not be."""

    def undo(self, inverse: dict[str, Any]) -> None:
        """Harmless if the step was never made, or is already undone."""


@dataclass(frozen=True)
class Observer:
    """Calls `observe(**parameters)` in module_utils/NAME/facts.py. See `Node.facts[NAME]`."""

    name: str
    # Given the node's values of the area's variables.
    parameters: Callable[[Mapping[str, Any]], dict[str, Any]] = lambda _: {}


@dataclass(frozen=True)
class Nodes:
    """What an area reads on nodes."""

    # The area's own comes first. It may also read what another area's observer finds.
    observers: tuple[Observer, ...]
    # Only the nodes that have one of these roles. With none, every node.
    roles: tuple[Role, ...] = ()
    # The inventory variables that may differ from node to node.
    variables: tuple[str, ...] = ()


@dataclass(frozen=True)
class FileType:
    recognises: Callable[[str], bool]
    # Removes what a saved snapshot must not hold.
    redact: Callable[[str], str] = str
    # `log`: its reader needs the journal's prefixes, so they stay in a paste.
    # `static-pod`: it is judged byte by byte, so it is not cut down as other manifests are.
    # `exact`: its lines are matched by their text, so nothing but `redact` may change them.
    # `chart`: a rendered Helm chart. The area is also the reader of charts that are not rendered.
    # `helm-values`: `redact` is also given the values in a HelmRelease or an Application.
    form: Form = "text"


@dataclass(frozen=True)
class Files:
    """The files that an area reads."""

    # For the message about a file that no area recognises.
    description: str
    # A file has the first type that recognises it.
    types: tuple[FileType, ...]
    # Takes apart a file that holds several things.
    split: Callable[[Document], list[Document]] | None = None

    def type_of(self, text: str) -> FileType | None:
        return next((each for each in self.types if each.recognises(text)), None)


@dataclass(frozen=True)
class Port:
    """A need: the nodes must be able to open new connections to each other on this port."""

    protocol: Literal["tcp", "udp"]
    number: int


@dataclass(frozen=True)
class Working:
    """A need: this must work on the step's node."""

    part: Literal["kubelet", "kubelet-login", "etcd", "api-server-certificates"]


@dataclass(frozen=True)
class Backups:
    """For the command `backup`, which makes these calls in place of the area's probes."""

    calls: Callable[[Snapshot], Iterable[Probe]]
    # It is also told whether the run was in check mode.
    report: Callable[[Snapshot, bool], Report]


@dataclass(frozen=True, kw_only=True)
class Area:
    # What it reads: any of nodes, API objects and files.
    nodes: Nodes | None = None
    kinds: tuple[Kind, ...] = ()
    files: Files = Files("", ())
    # The inventory variables that have one value for the whole cluster.
    variables: tuple[str, ...] = ()
    # What to try after the first reading. `examine` finds the results in its snapshot.
    probes: Callable[[Snapshot], Iterable[Probe]] | None = None

    examine: Callable[[Snapshot], Examination]
    # Called in place of `examine`, for an area that needs what other areas know.
    examine_with: Callable[[Snapshot, Shared], Examination] | None = None
    # The connections that its probes have tried, and what its rules do to such connections.
    measured: Callable[[Snapshot], Iterable[Connection]] | None = None
    predict: Callable[[Snapshot, Sequence[Connection]], Mapping[Connection, Prediction]] | None = (
        None
    )
    # For the message "no ... was found".
    looks_for: str = "object to check"
    # True if finding nothing is a good result: with no webhook, no webhook blocks anything.
    may_be_absent: bool = False
    backups: Backups | None = None
    # The figures for a report.
    illustrate: Callable[[Snapshot], Figures] | None = None

    # By the kind of step, for those that run on the controller.
    executors: Mapping[str, Executor] = field(default_factory=dict)
    # What one of its steps needs. The engine adds the step's writes to the API server.
    needs: Callable[[Step], Iterable[object]] = lambda _: ()
    # Given the needs of other areas' steps: by step id, the ID:SUBJECT of its errors in the way.
    obstacles: Callable[[Snapshot, Plan, Needs], Mapping[str, Sequence[str]]] = lambda *_: {}

    @property
    def all_variables(self) -> tuple[str, ...]:
        return (*self.variables, *(self.nodes.variables if self.nodes else ()))

    def observes(self, node: Node) -> bool:
        """Whether the node has facts from this area's own observer."""
        return bool(self.nodes and any(o.name in node.facts for o in self.nodes.observers[:1]))


def file_types(areas: Iterable[Area], form: Form) -> list[FileType]:
    return [each for area in areas for each in area.files.types if each.form == form]
