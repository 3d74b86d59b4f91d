"""The outage benchmark runs, on an outage that has a repair and on one that has none."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.kubeadm, pytest.mark.full]


def test_two_outages(tmp_path):
    command = [sys.executable, "-m", "benchmarks.outages", "--results", tmp_path]
    done = subprocess.run(
        [*command, "kubelet-stopped", "route-deleted"],
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, "| All | 2 | 2 | 2 | 1 | 0 | 0 |" in done.stdout) == (0, True), done
