"""A diagnosis as Prometheus metrics, for node_exporter's textfile collector."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from kuberemedy.core import storage
from kuberemedy.core.errors import InputError
from kuberemedy.core.findings import EXPIRY_TABLE, Finding, Report

# Each with its help and its labels. All have the label `source` too.
METRICS = {
    "kuberemedy_run_success": ("1 if the diagnosis ran to its end, and 0 if not.", ()),
    "kuberemedy_run_timestamp_seconds": ("When the diagnosis ended.", ()),
    "kuberemedy_findings": ("How many findings there are.", ("severity",)),
    "kuberemedy_finding": ("1 for each finding.", ("severity", "id", "host", "subject")),
    "kuberemedy_check_failed": (
        "1 for each check that could not be made.",
        ("id", "host", "subject"),
    ),
    "kuberemedy_checked": ("1 for what was checked, and 0 for what was not.", ("kind", "name")),
    "kuberemedy_certificate_expiration_timestamp_seconds": (
        "When a certificate expires.",
        ("host", "path"),
    ),
    "kuberemedy_certificate_remaining_seconds": (
        "The time left on a certificate when the diagnosis ended.",
        ("host", "path"),
    ),
}
_SEVERITIES = ("error", "warning", "info", "unchecked")


def text(report: Report | None, path: str | os.PathLike[str]) -> str:
    """With no report, it says that the run failed. Two clusters' files differ in `source`."""
    from prometheus_client import CollectorRegistry, Gauge, generate_latest

    registry = CollectorRegistry()
    gauges = {
        name: Gauge(name, about, ("source", *labels), registry=registry)
        for name, (about, labels) in METRICS.items()
    }
    for name, labels, value in _samples(report, time.time()):
        # node_exporter drops a whole file for one byte that is not UTF-8.
        words = (each.encode(errors="replace").decode() for each in (Path(path).stem, *labels))
        gauges[f"kuberemedy_{name}"].labels(*words).set(value)
    return generate_latest(registry).decode()


def write(report: Report | None, path: str | os.PathLike[str]) -> None:
    """All at once, so that no scrape sees half of it. node_exporter runs as another user."""
    storage.write_text(path, text(report, path), mode=0o644)


@contextmanager
def failure_recorded(path: str | os.PathLike[str]) -> Iterator[None]:
    """Or the file of the last good run would go on saying that all is well."""
    if Path(path).suffix != ".prom" and (Path(path).is_file() or not Path(path).exists()):
        raise InputError(f"node_exporter reads only files named *.prom, and not {path}.")
    try:
        yield
    except BaseException:
        write(None, path)
        raise


def _samples(report: Report | None, now: float) -> Iterator[tuple[str, tuple[str, ...], float]]:
    yield "run_success", (), report is not None
    yield "run_timestamp_seconds", (), round(now)
    if report is None:
        yield "check_failed", ("run", "", ""), 1
        return
    for severity in _SEVERITIES:
        yield "findings", (severity,), sum(_severity(each) == severity for each in report.findings)
    for each in report.findings:
        about = each.id, each.host or "", each.subject
        yield "finding", (_severity(each), *about), 1
        if each.unchecked:
            yield "check_failed", about, 1
    for outcome in report.account:
        if outcome.kind in ("area", "host", "cluster") and outcome.state != "absent":
            yield "checked", (outcome.kind, outcome.name), outcome.state == "checked"
    for row in (row for t in report.tables if t.id == EXPIRY_TABLE for row in t.rows):
        end = datetime.fromisoformat(row["expires"]).timestamp()
        yield "certificate_expiration_timestamp_seconds", (row["host"], row["path"]), end
        yield "certificate_remaining_seconds", (row["host"], row["path"]), round(end - now)


def _severity(finding: Finding) -> str:
    return "unchecked" if finding.unchecked else finding.severity
