"""A fault of one static pod, with the edit that would fix it."""

from dataclasses import dataclass

from kuberemedy.core.findings import Finding
from kuberemedy.kube.staticpod.pod import Edit


@dataclass(frozen=True)
class Problem:
    id: str
    subject: str
    summary: str
    evidence: list[str]
    remedy: str
    # With an empty edit, a restart of the pod from its manifest is the fix.
    fix: Edit | None = None
    # If not, the program works, but not as it was meant to.
    is_fatal: bool = True
    # It works until it restarts, and will then exit.
    stops_next_start: bool = False
    # Something unknown that decides whether the fault is real. Empty if it is certain.
    depends_on: str = ""
    # Something could not be read at all.
    is_unread: bool = False
    # It matters only at the program's first start, while it has no data.
    is_bootstrap: bool = False
    # Why its fix needs --allow.
    risk: str = ""

    @property
    def key(self) -> str:
        return f"{self.id}:{self.subject}"

    @property
    def is_error(self) -> bool:
        return self.is_fatal and not self.depends_on and not self.is_unread

    def finding(self, host: str | None) -> Finding:
        summary = self.summary
        if self.depends_on not in summary:
            summary = f"{summary.rstrip('.')} (this depends on {self.depends_on})."
        return Finding(
            id=self.id,
            severity="error" if self.is_error else "warning",
            host=host,
            subject=self.subject,
            summary=summary,
            evidence=self.evidence,
            remedy=self.remedy,
            unchecked=bool(self.depends_on) or self.is_unread,
        )
