"""What a diagnosis says."""

from dataclasses import dataclass, field, replace
from typing import Literal

from kuberemedy.core.errors import ExitCode

Severity = Literal["error", "warning", "info"]
# The destructive part of a remedy begins with this. It is left out if the cause is known.
LAST_RESORT = "As a last resort"
# Evidence ends with this line and a log. If the cause is known, the terminal leaves that to -v.
LOG_HEADING = "Its log ends:"
# The id of the table that says when each certificate expires.
EXPIRY_TABLE = "certificate-expiry"


def logged(lines: list[str]) -> list[str]:
    return [LOG_HEADING, *(f"  {line}" for line in lines)] if lines else []


@dataclass(frozen=True, kw_only=True)
class Finding:
    id: str
    severity: Severity
    host: str | None
    subject: str
    summary: str
    evidence: list[str] = field(default_factory=list)
    remedy: str = ""
    # Something could not be read or decided, so it may be broken.
    unchecked: bool = False
    # ID:SUBJECT of each error in the same report that can cause this one.
    may_follow: list[str] = field(default_factory=list)
    # Timelines, notes and long snippets. The terminal shows them only with -v.
    details: list[str] = field(default_factory=list)

    @classmethod
    def not_checked(
        cls, id: str, host: str | None, subject: str, summary: str, remedy: str = ""
    ) -> "Finding":
        about = cls(id=id, severity="warning", host=host, subject=subject, summary=summary)
        return replace(about, remedy=remedy, unchecked=True)

    @property
    def key(self) -> str:
        return f"{self.id}:{self.subject}"


@dataclass(frozen=True)
class Fault:
    """A finding before it has a host. An area's subclass adds what would repair it."""

    id: str
    subject: str
    summary: str
    evidence: list[str]
    remedy: str
    is_error: bool = field(default=True, kw_only=True)

    @property
    def key(self) -> str:
        return f"{self.id}:{self.subject}"

    def finding(self, host: str | None) -> Finding:
        return Finding(
            id=self.id,
            severity="error" if self.is_error else "warning",
            host=host,
            subject=self.subject,
            summary=self.summary,
            evidence=self.evidence,
            remedy=self.remedy,
        )


@dataclass(frozen=True, kw_only=True)
class Silenced:
    finding: Finding
    reason: str


@dataclass(frozen=True, kw_only=True)
class Table:
    id: str
    title: str
    columns: list[str]
    # Each has a text for every column.
    rows: list[dict[str, str]]


@dataclass(frozen=True)
class Outcome:
    """How one thing that was given ended."""

    # `kind` is a kind of API object, and `part` is one program on one node.
    kind: Literal["area", "host", "cluster", "kind", "part", "file"]
    name: str
    state: Literal["checked", "absent", "not-checked"]
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Report:
    findings: list[Finding]
    assumptions: list[str] = field(default_factory=list)
    # What was checked, so that an empty report says what it covers.
    checked: list[str] = field(default_factory=list)
    account: list[Outcome] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    silenced: list[Silenced] = field(default_factory=list)

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def exit_code(self) -> ExitCode:
        if self.errors:
            return ExitCode.ERRORS
        return ExitCode.UNCHECKED if any(f.unchecked for f in self.findings) else ExitCode.OK
