"""A finding, with the failed probes that it explains and the change that would fix it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from kuberemedy.areas.network.model.results import Result
from kuberemedy.core.findings import Finding, Severity
from kuberemedy.core.wording import first_lines

_MOST_CITED = 4


@dataclass(frozen=True)
class Setting:
    """A sysctl, by its path under /proc/sys."""

    name: str
    was: int | None
    value: int
    # The name to keep in a file. A pod's device has a new name each time, so it may be a pattern.
    saved_as: str | None = None

    def __str__(self) -> str:
        return f"{dotted(self.name)}={self.value}"


@dataclass(frozen=True, kw_only=True)
class Repair:
    settings: Sequence[Setting] = ()
    module: str = ""
    # The device whose checksum offload is turned off.
    offload: str = ""
    risk: str = ""
    caution: str = ""


@dataclass(eq=False)
class Fault:
    id: str
    host: str | None
    subject: str
    summary: str
    remedy: str
    paths: Sequence[Result] = ()
    evidence: list[str] = field(default_factory=list)
    repair: Repair | None = None
    severity: Severity = "error"

    @property
    def key(self) -> str:
        return f"{self.id}:{self.subject}"

    @property
    def finding(self) -> Finding:
        return Finding(
            id=self.id,
            severity=self.severity,
            host=self.host,
            subject=self.subject,
            summary=self.summary,
            evidence=[*self.evidence, *cited(self.paths)],
            remedy=self.remedy,
        )


def cited(paths: Iterable[Result]) -> list[str]:
    lines = dict.fromkeys(f"{each}: {each.detail}" for each in paths if each.detail)
    return first_lines(lines, _MOST_CITED)


def dotted(name: str) -> str:
    return name.translate(str.maketrans("/.", "./"))
