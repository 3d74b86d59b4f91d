"""One outage from start to end: make it, use kuberemedy as an operator would, and judge."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.boxes import LabError
from lab.outages import judge
from lab.outages.catalogue import Outage
from lab.outages.faults import api_is_back
from lab.outages.site import EXPOSURE, Site

_FIXES = 4
_RECOVERY_SECONDS = 90
# The moment at which a silent node is called NotReady varies from run to run.
_SPREAD_SECONDS = 20
_ALLOW = re.compile(r"--allow ([a-z-]+\.[a-z-]+:\S*[\w/])")


@dataclass
class Result:
    false_alarms: list[str]
    """The errors and warnings of a diagnosis just before the outage."""
    broken: list[str]
    diagnosis_code: int
    first_error: str
    is_named: bool
    allowed: list[str]
    fix_code: int
    has_changed: bool
    left: list[str]
    seconds: float
    """From the start of the diagnosis to the judge's last answer."""
    worse: list[str]


class Operator:
    """Every command has the same options, whatever the outage. The output is kept in `log`."""

    def __init__(self, site: Site, log: Path) -> None:
        self._site, self._log = site, log
        self._home = tempfile.mkdtemp(dir=site.lab.folder)
        log.write_text("")

    def run(self, *words: str) -> tuple[int, dict[str, Any]]:
        lab, start = self._site.lab, time.monotonic()
        # On the lab's network, since it tries the exposed port from where it runs.
        command = [*lab.controller.entry("net"), sys.executable, "-m", "kuberemedy", *words]
        done = subprocess.run(
            [*command, "--json", "-i", str(lab.inventory), "--expose", EXPOSURE],
            env={**os.environ, "KUBEREMEDY_HOME": self._home},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        with self._log.open("a") as log:
            ending = f"exit {done.returncode} after {time.monotonic() - start:.0f} s"
            print(f"$ {' '.join(words)}: {ending}", done.stderr, done.stdout, sep="\n", file=log)
        return done.returncode, json.loads(done.stdout or "{}")

    def fix(self) -> tuple[int, list[str], bool]:
        """It grants each `--allow` that it is asked for. The last value: was anything changed?"""
        allowed: list[str] = []
        has_changed = False
        for _ in range(_FIXES):
            code, report = self.run("fix", "--yes", *(f"--allow={each}" for each in allowed))
            has_changed |= bool(report.get("changes"))
            reasons = " ".join(each["reason"] for each in report.get("unmended", []))
            if not code or not (asked := set(_ALLOW.findall(reasons)) - set(allowed)):
                break
            allowed += sorted(asked)
        return code, allowed, has_changed


def run(site: Site, outages: Sequence[Outage], log: Path) -> Result:
    operator = Operator(site, log)
    code, report = operator.run("diagnose")
    alarms = _said(report, "error", "warning") or ([f"exit code {code}"] if code else [])

    broken = _make(site, outages)
    closed = judge.closed_to_outsiders(site)
    start = time.monotonic()
    diagnosis_code, report = operator.run("diagnose")
    first = next(iter(_said(report, "error")), "")
    fix_code, allowed, has_changed = operator.fix()
    end = time.monotonic() + (_RECOVERY_SECONDS if has_changed else 0)
    while (left := judge.failing(site)) and time.monotonic() < end:
        pass
    seconds = time.monotonic() - start
    return Result(
        false_alarms=alarms,
        broken=sorted(broken),
        diagnosis_code=diagnosis_code,
        first_error=first,
        is_named=any(re.search(each.cause, first) for each in outages),
        allowed=allowed,
        fix_code=fix_code,
        has_changed=has_changed,
        left=sorted(left),
        seconds=round(seconds, 1),
        worse=sorted((left - broken) | (closed - judge.closed_to_outsiders(site))),
    )


def left_alone(site: Site, outages: Sequence[Outage], seconds: float) -> set[str]:
    """What fails within that time without kuberemedy. Some outages spread, or come and go."""
    failed = _make(site, outages)
    end = time.monotonic() + seconds + _SPREAD_SECONDS
    while time.monotonic() < end:
        failed |= judge.failing(site, seconds=5)
    return failed


def restore(site: Site) -> None:
    site.restore_nodes()
    api_is_back(site)
    site.restore_objects()
    wait_until_healthy(site)


def wait_until_healthy(site: Site) -> None:
    end = time.monotonic() + _RECOVERY_SECONDS
    while failing := judge.failing(site):
        if time.monotonic() > end:
            raise LabError(f"The cluster is not healthy: {sorted(failing)}")


def _make(site: Site, outages: Sequence[Outage]) -> set[str]:
    for outage in outages:
        outage.make(site)
    end = time.monotonic() + _RECOVERY_SECONDS
    while True:
        broken = judge.failing(site)
        if all(any(name.startswith(each.breaks) for name in broken) for each in outages):
            return broken
        if time.monotonic() > end:
            raise LabError(f"The outage did not happen. What fails: {sorted(broken)}")


def _said(report: dict[str, Any], *severities: str) -> list[str]:
    return [
        f"{each['host'] or 'cluster'}: {each['subject']}: {each['summary']}"
        for each in report.get("findings", [])
        if each["severity"] in severities
    ]
