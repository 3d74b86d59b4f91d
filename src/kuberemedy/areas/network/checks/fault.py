"""A finding, with the failed probes that it explains and the change that would fix it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from kuberemedy.areas.network.model.results import Result
from kuberemedy.core import findings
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


@dataclass(frozen=True)
class Fault(findings.Fault):
    host: str | None
    paths: Sequence[Result] = ()
    repair: Repair | None = None
    is_note: bool = False

    @property
    def shown(self) -> findings.Finding:
        own = replace(self.finding(self.host), evidence=[*self.evidence, *cited(self.paths)])
        return replace(own, severity="info") if self.is_note else own


def cited(paths: Iterable[Result]) -> list[str]:
    lines = dict.fromkeys(f"{each}: {each.detail}" for each in paths if each.detail)
    return first_lines(lines, _MOST_CITED)


def dotted(name: str) -> str:
    return name.translate(str.maketrans("/.", "./"))
