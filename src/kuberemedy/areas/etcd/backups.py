"""What `kuberemedy backup` asks of the members, and what it reports."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from kuberemedy.areas.etcd.model.etcd import Etcd
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.core.findings import Fault, Finding, Report, Table
from kuberemedy.core.probes import NodeProbe
from kuberemedy.core.wording import amount

_COLUMNS = ["host", "path", "revision", "size", "removed"]


@dataclass(frozen=True)
class _Saved:
    error: str = ""
    path: str = ""
    size: int = 0
    revision: int = 0
    is_sound: bool = False
    removed: list[str] = field(default_factory=list)


def wanted(etcds: Sequence[Etcd]) -> Iterator[NodeProbe]:
    """Every member keeps its own, so that the backups do not die with one node."""
    return (_saving(etcd, m) for etcd in etcds for m in etcd.members if m.selected and m.view)


def report(etcds: Sequence[Etcd], *, check: bool) -> Report:
    findings, rows = list[Finding](), list[list[object]]()
    for etcd, member in ((e, m) for e in etcds for m in e.members if m.selected):
        saved = etcd.answer(_saving(etcd, member), _Saved)
        if check and member.view:
            rows.append([member.host, f"would be in {etcd.options.etcd_backup_folder}", "", "", ""])
        elif not saved.path:
            findings.append(_failure(member.host, saved.error or "etcd is not running"))
        else:
            size, removed = amount(saved.size), len(saved.removed)
            rows.append([member.host, saved.path, saved.revision, size, removed])
            findings += [] if saved.is_sound else [_in_doubt(member.host, saved.path)]
    if not (findings or rows):
        findings.append(_failure(None, "no member of etcd was found"))
    texts = [dict(zip(_COLUMNS, map(str, row), strict=True)) for row in rows]
    table = Table(id="etcd-backups", title="Verified snapshots", columns=_COLUMNS, rows=texts)
    return Report(findings=findings, tables=[table] if rows else [])


def _saving(etcd: Etcd, member: Member) -> NodeProbe:
    options = etcd.options
    wanted = {
        "member": member.id,
        "folder": options.etcd_backup_folder,
        "keep": options.etcd_backup_keep,
    }
    return NodeProbe(member.host, "etcd_recovery.backups.save", wanted)


def _failure(host: str | None, why: str) -> Finding:
    summary = f"No snapshot of etcd was saved: {why}."
    remedy = "If etcd is at fault, `kuberemedy diagnose` says why."
    return Fault("etcd.backup-failed", host or "etcd", summary, [], remedy).finding(host)


def _in_doubt(host: str, path: str) -> Finding:
    summary = (
        "The snapshot may be behind or wrong: this member has no leader, or the alarm CORRUPT."
    )
    remedy = "Run `kuberemedy diagnose`. No older snapshot was removed."
    return Fault("etcd.backup-failed", host, summary, [path], remedy).finding(host)
