"""Installed outside the checkout, by each documented way, on the oldest and the newest Ansible."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils import core

import kuberemedy
from lab import faults
from tests.support import BIN, ROOT, addresses_read_past_a_limit, all_rules, kubelet, playbook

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


def environment(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(python, "-m", "venv", "--without-pip", folder)
    return folder / "bin", [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]


@pytest.fixture(scope="module")
def oldest(wheel, tmp_path_factory):
    """The wheel, installed as docs/install.md does it where there is no network."""
    programs, pip = environment(sys.executable, tmp_path_factory)
    wheels, core = tmp_path_factory.mktemp("wheels"), f"ansible-core~={oldest_ansible()}.0"
    run(*pip, "wheel", "--wheel-dir", wheels, wheel, core)
    offline = ["--isolated", "install", "--no-compile", "--no-index", "--find-links", wheels]
    run("unshare", "--net", *pip, *offline, "kuberemedy")
    assert f"[core {oldest_ansible()}." in run(programs / "ansible", "--version")
    return programs


@pytest.fixture(scope="module")
def newest(repository, tmp_path_factory):
    """From a git URL. A newer ansible-core needs a newer Python, so it takes the newest here."""
    programs, pip = environment(newest_python(), tmp_path_factory)
    run(*pip, "install", "--no-compile", f"git+file://{repository}")
    return programs


def oldest_ansible():
    return re.search(r'"ansible-core>=([\d.]+)"', (ROOT / "pyproject.toml").read_text())[1]


def newest_python():
    for minor in range(20, sys.version_info.minor, -1):
        of_pyenv = Path.home().glob(f".pyenv/versions/3.{minor}.*/bin/python")
        for path in filter(None, [*of_pyenv, shutil.which(f"python3.{minor}")]):
            if subprocess.run([path, "-V"], capture_output=True, check=False).returncode == 0:
                return path
    return sys.executable


def test_the_versions_agree():
    galaxy = yaml.safe_load((ROOT / "src" / COLLECTION / "galaxy.yml").read_text())
    assert kuberemedy.__version__ == galaxy["version"] == core.VERSION
    runtime = yaml.safe_load((ROOT / "src" / COLLECTION / "meta/runtime.yml").read_text())
    assert runtime["requires_ansible"] == f">={oldest_ansible()}.0"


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


@pytest.mark.full
@pytest.mark.lab
@pytest.mark.parametrize("installation", ["oldest", pytest.param("newest", marks=pytest.mark.full)])
def test_it_fixes_when_installed(installation, request, lab, monkeypatch):
    # pip compiled nothing, since most of it is never imported.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    programs = request.getfixturevalue(installation)
    where = run(programs / "python", "-c", "import kuberemedy; print(kuberemedy.__file__)")
    assert where.startswith(str(programs.parent))
    page = run(programs / "ansible-doc", "-t", "filter", "kuberemedy.k8s.iptables_parse", input="")
    assert "ipset save" in " ".join(page.split()), "the doc fragment is missing"
    faults.accept_below_drop(lab)
    before, plain = all_rules(lab), {**os.environ, "PATH": os.defpath}
    ways = [
        lambda: playbook("kuberemedy.k8s.fix", lab.inventory, programs=programs, PATH=os.defpath),
        lambda: run(programs / "kuberemedy", "fix", "-i", lab.inventory, "--yes", env=plain),
        lambda: run(programs / "python", "-c", API, lab.inventory, env=plain),
    ]
    for fix in ways:
        fix()
        assert kubelet(lab) == "open"
        run(programs / "kuberemedy", "rollback", "-i", lab.inventory, "--yes", env=plain)
        assert all_rules(lab) == before
    addresses = addresses_read_past_a_limit(lab, programs=programs)
    assert addresses == {name: box.address for name, box in lab.nodes.items()}


@pytest.mark.full
@pytest.mark.lab
@pytest.mark.parametrize("installation", ["oldest", "newest"])
def test_it_fixes_with_no_inventory_when_installed(installation, request, lab):
    """Two files stand in for a kubelet and a control-plane node. The worker's names the other."""
    programs, server = request.getfixturevalue(installation), lab["control-a"]
    faults.accept_below_drop(lab)
    server.run("mkdir -p /etc/kubernetes/pki; touch /etc/kubernetes/pki/apiserver.crt")
    kubeconfig = f"    server: https://{server.address}:6443\n"
    lab["worker-b"].run("mkdir /etc/kubernetes; cat >/etc/kubernetes/kubelet.conf", kubeconfig)
    login = json.loads(lab.inventory.read_text())["all"]["vars"]
    given = json.dumps({**login, "kuberemedy_only": "firewall", "kuberemedy_accept_hosts": "all"})
    start = f"{lab['worker-b'].address},"
    code, output, _ = playbook("kuberemedy.k8s.fix", start, "-e", given, programs=programs)
    assert (code, kubelet(lab)) == (0, "open"), output
    run(programs / "kuberemedy", "rollback", "-i", start, "-e", given, "--yes")
    assert kubelet(lab) == "dropped"
    source = {"plugin": "kuberemedy.k8s.nodes", "hosts": [start[:-1]], "accept_hosts": ["all"]}
    Path("lab.kuberemedy.yml").write_text(json.dumps({**source, "vars": login}))
    graph = [programs / "ansible-inventory", "-i", "lab.kuberemedy.yml", "--graph"]
    assert server.address in run(*graph, "kube_control_plane", input="")


@pytest.mark.lab
@pytest.mark.full
def test_the_galaxy_tarball_installs_and_fixes(wheel, oldest, lab, tmp_path):
    with_ansible = {**os.environ, "PATH": f"{BIN}:{os.defpath}"}
    run(ROOT / "scripts/build-collection", wheel, tmp_path, env=with_ansible)
    (tarball,) = tmp_path.glob("kuberemedy-k8s-*.tar.gz")
    # The copy that came with the package is not to be seen.
    alone = {
        "ANSIBLE_COLLECTIONS_PATH": str(tmp_path / "collections"),
        "ANSIBLE_COLLECTIONS_SCAN_SYS_PATH": "false",
    }
    assert playbook("kuberemedy.k8s.fix", lab.inventory, programs=oldest, **alone)[0] != 0
    install = [oldest / "ansible-galaxy", "collection", "install", "--offline", "--force", tarball]
    run(*install, env={**os.environ, **alone})
    assert (tmp_path / "collections" / COLLECTION / "LICENSE").exists()
    faults.accept_below_drop(lab)
    code, output, _ = playbook("kuberemedy.k8s.fix", lab.inventory, programs=oldest, **alone)
    assert code == 0, output
    assert kubelet(lab) == "open"
