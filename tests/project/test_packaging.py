"""Installed outside the checkout, from the built wheel and from a git URL."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
import yaml
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils import core

import kuberemedy
from lab import faults
from tests.support import ROOT, all_rules, kubelet, playbook

COLLECTION = "ansible_collections/kuberemedy/k8s"
API = "import sys, kuberemedy; sys.exit(kuberemedy.Cluster(sys.argv[1]).fix().exit_code)"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that what is not committed yet is tested too."""
    copy = tmp_path_factory.mktemp("source") / "kuberemedy"
    shutil.copytree(ROOT, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(*git, *words)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, repository)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder)
    return folder / "bin"


def test_the_versions_agree():
    galaxy = yaml.safe_load((ROOT / "src" / COLLECTION / "galaxy.yml").read_text())
    assert kuberemedy.__version__ == galaxy["version"] == core.VERSION


@pytest.mark.lab
def test_the_wheel_holds_every_file_of_the_collection(wheel):
    expected = {
        os.path.relpath(f"{folder}/{name}", ROOT / "src")
        for folder, _, names in os.walk(ROOT / "src", followlinks=True)
        for name in names
        if "__pycache__" not in folder
    }
    assert f"{COLLECTION}/plugins/modules/iptables_info.py" in expected
    assert {n for n in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in n} == expected


@pytest.mark.lab
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_mends_when_installed(origin, wheel, repository, programs, lab):
    run(programs / "pip", "uninstall", "--yes", "kuberemedy")
    run(programs / "pip", "install", wheel if origin == "wheel" else f"git+file://{repository}")
    where = run(programs / "python", "-c", "import kuberemedy; print(kuberemedy.__file__)")
    assert where.startswith(str(programs.parent))
    faults.accept_below_drop(lab)
    before, plain = all_rules(lab), {**os.environ, "PATH": os.defpath}
    ways = [
        lambda: playbook("kuberemedy.k8s.fix", lab.inventory, programs=programs, PATH=os.defpath),
        lambda: run(programs / "kuberemedy", "fix", "-i", lab.inventory, "--yes", env=plain),
        lambda: run(programs / "python", "-c", API, lab.inventory, env=plain),
    ]
    for mend in ways:
        mend()
        assert kubelet(lab) == "open"
        run(programs / "kuberemedy", "rollback", "-i", lab.inventory, "--yes", env=plain)
        assert all_rules(lab) == before
