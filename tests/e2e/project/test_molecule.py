import os
import subprocess

import pytest

from tests.support import BIN, ROOT

# Molecule finds it by itself only in a git checkout.
BASE = ROOT / ".config/molecule/config.yml"
NAMES = sorted(path.parent.name for path in ROOT.glob("molecule/*/molecule.yml"))
TIERS = dict.fromkeys(("admission", "hooks", "ingress", "network"), "cluster")
TIERS |= dict.fromkeys(("certificates", "control_plane", "etcd", "node"), "kubeadm")


def scenario_of(name):
    """`make test` runs one. It runs the other roles as the collection's examples."""
    tier = getattr(pytest.mark, TIERS.get(name, "lab"))
    return pytest.param(name, marks=[tier] if name == "firewall" else [tier, pytest.mark.full])


@pytest.mark.parametrize("scenario", [scenario_of(name) for name in NAMES])
def test_scenario(scenario):
    done = subprocess.run(
        [BIN / "molecule", "--base-config", BASE, "test", "--scenario-name", scenario],
        cwd=ROOT,
        env={**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}", "NO_COLOR": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-8000:]
    assert ("control-a" if scenario in ("admission", "hooks") else "worker-b") in done.stdout
