"""The real programs of a cluster: those that `make programs` fetched, or else those on PATH."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from lab import machine
from lab.boxes import PATH, LabError

ETCD_VERSIONS = ("3.4", "3.5")
_PINS = Path(__file__).with_suffix(".txt")
_FETCHED = machine.CACHE / "programs"
_PLACES = ("bin", "sbin", "usr/bin", "usr/sbin", "usr/lib/cni")
_INSTALLED_CNI = "/opt/cni/bin:/usr/lib/cni"
_OF_A_CLUSTER = (
    "busybox", "containerd", "containerd-shim-runc-v2", "ctr", "etcdctl", "helm", "host-local",
    "kube-apiserver", "kube-controller-manager", "kube-proxy", "kube-scheduler", "kubeadm",
    "kubectl", "kubelet", "loopback", "nginx", "ptp", "runc", "traefik",
)  # fmt: skip
_preferred: list[str] = []


def path(name: str) -> Path:
    for found in _candidates(name):
        return found
    raise LabError(_lacking(name))


@contextmanager
def preferring(folder: str) -> Iterator[None]:
    """Within the block, `path` looks in that folder of programs.txt first."""
    _preferred.append(folder)
    try:
        yield
    finally:
        _preferred.pop()


def every(name: str) -> list[Path]:
    return list(_candidates(name))


def etcd(version: str) -> Path:
    """The server of that minor version, such as "3.5"."""
    for found in _candidates("etcd"):
        if version_of(found).startswith(f"{version}."):
            return found
    raise LabError(_lacking(f"etcd {version}"))


def helm(major: int) -> Path:
    for found in _candidates("helm"):
        done = subprocess.run([found, "version", "--short"], capture_output=True, check=False)
        if done.stdout.startswith(b"v%d." % major):
            return found
    raise LabError(_lacking(f"Helm {major}"))


@cache
def version_of(program: Path) -> str:
    """Such as "3.5.16". It is empty for a program that does not run on this machine."""
    done = subprocess.run([program, "--version"], capture_output=True, text=True, check=False)
    found = re.search(r"\d+\.\d+\.\d+", done.stdout)
    return found[0] if found else ""


@cache
def why_unavailable() -> str | None:
    missing = [name for name in _OF_A_CLUSTER if not any(_candidates(name))]
    for version in ETCD_VERSIONS:
        try:
            etcd(version)
        except LabError:
            missing.append(f"etcd {version}")
    return _lacking(", ".join(missing)) if missing else None


def _lacking(names: str) -> str:
    return f"the lab needs {names}, which `make programs` fetches with apt and micromamba"


def _candidates(name: str) -> Iterator[Path]:
    for folder in [*_preferred, *re.findall(r"^\w\S*", _PINS.read_text(), re.MULTILINE)]:
        if (_FETCHED / folder / ".pin").exists():
            places = (_FETCHED / folder / place / name for place in _PLACES)
            yield from (place.resolve() for place in places if place.is_file())
    if installed := shutil.which(name) or shutil.which(name, path=f"{PATH}:{_INSTALLED_CNI}"):
        yield Path(installed).resolve()
