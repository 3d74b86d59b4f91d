import os
import subprocess
import sys
from pathlib import Path

import pytest

from lab import demo
from tests.support import ROOT, wait_for

HOLD = """
from lab import Lab
with Lab() as lab:
    print(lab.folder, *(box.pid for box in lab.nodes.values()), flush=True)
    input()
"""


def processes_in(namespaces):
    def namespace(folder):
        try:
            return os.readlink(folder / "ns/net")
        except OSError:
            return None

    return [folder for folder in Path("/proc").glob("[0-9]*") if namespace(folder) in namespaces]


@pytest.mark.lab
def test_the_lab_is_gone_even_after_sigkill():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD], cwd=ROOT, text=True, **pipes) as holder:
        folder, *pids = holder.stdout.readline().split()
        namespaces = {os.readlink(f"/proc/{pid}/ns/net") for pid in pids}
        assert len(processes_in(namespaces)) > len(pids)
        holder.kill()
    wait_for(lambda: not processes_in(namespaces) and not Path(folder).exists())


@pytest.mark.lab
def test_the_demo(capfd):
    assert demo.main() == 0
    assert "port 10250: open" in capfd.readouterr().out


def test_the_demo_without_namespaces_says_why_and_diagnoses_the_example(monkeypatch, capfd):
    monkeypatch.setattr(demo, "why_unavailable", lambda: "it needs root")
    assert demo.main() == 0
    output = capfd.readouterr().out
    assert ("it needs root" in output, "tcp/10250" in output) == (True, True)
