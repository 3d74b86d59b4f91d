"""Gives each node a part of the machine's cgroups, which its kubelet sees as the whole."""

import shlex
from pathlib import Path

from lab.boxes import Box
from lab.cluster import Lab

_ROOT = Path("/sys/fs/cgroup")
# lab/systemctl starts each service in this namespace, and in the cgroup `services`.
_ENTER = """
for cgroup in {cgroups}; do echo $$ > "$cgroup/cgroup.procs"; done
touch /run/cgroup-namespace
unshare --cgroup=/run/cgroup-namespace true
for cgroup in {cgroups}; do
  mkdir "$cgroup/services"
  echo $$ > "$cgroup/services/cgroup.procs"
done
umount --lazy /sys
mount -t sysfs -o ro none /sys
nsenter --cgroup=/run/cgroup-namespace sh -e
"""


class Cgroups:
    def __init__(self, lab: Lab) -> None:
        self._is_v2 = (_ROOT / "cgroup.controllers").exists()
        parents = {"": _ROOT} if self._is_v2 else _own_v1_cgroups()
        self._of_lab = {kind: lab.make_cgroup(parent) for kind, parent in parents.items()}
        for cgroup in self._of_lab.values():
            _pass_controllers_down(cgroup)

    def give_to(self, node: Box) -> None:
        """The node also gets a /sys of its own, which it cannot write."""
        cgroups = [cgroup / node.name for cgroup in self._of_lab.values()]
        for cgroup in cgroups:
            cgroup.mkdir()
        node.run(_ENTER.format(cgroups=shlex.join(map(str, cgroups))), stdin=self._mounts())

    def _mounts(self) -> str:
        if self._is_v2:
            return f"mount -t cgroup2 none {_ROOT}"
        return f"mount -t tmpfs none {_ROOT}; cd {_ROOT}\n" + "".join(
            f"mkdir {_folder(kind)}; mount -t cgroup -o {kind} none {_folder(kind)}\n"
            for kind in self._of_lab
        )


def _own_v1_cgroups() -> dict[str, Path]:
    """Below these, the lab stays within whatever limits this process has."""
    own = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, kind, path = line.split(":", 2)
        if kind and (mount := _ROOT / _folder(kind)).is_dir():
            # In a container, the mount may already begin at our own cgroup.
            below = mount / path.lstrip("/")
            own[kind] = below if below.is_dir() else mount
    return own


def _folder(kind: str) -> str:
    return kind.removeprefix("name=")


def _pass_controllers_down(cgroup: Path) -> None:
    if (cgroup / "cgroup.controllers").exists():
        names = (cgroup / "cgroup.controllers").read_text().split()
        (cgroup / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in names))
    elif (cgroup / "cpuset.cpus").exists():
        for name in ("cpuset.cpus", "cpuset.mems"):
            (cgroup / name).write_text((cgroup.parent / name).read_text())
        (cgroup / "cgroup.clone_children").write_text("1")
