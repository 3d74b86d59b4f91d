"""Asks the programs of a newer release, in a folder of this machine. None of them starts.

They get only the names of flags and gates, since a snapshot's values may be someone else's.
"""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from ansible_collections.kuberemedy.k8s.plugins.module_utils.host import refusals

from kuberemedy.core.errors import InputError
from kuberemedy.kube.refusals import Vocabulary

COMPONENTS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet")
_FLAG = re.compile(r"[a-z0-9][a-z0-9-]*")
_GATE = re.compile(r"\w+=(?:true|false)")
# The kubelet prints its version before it looks at gates. With these it exits after it has.
_KUBELET_EXITS = ("--healthz-port=-1", "--kubeconfig=/dev/null/none")
_SECONDS = 60


class Programs:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._said: dict[tuple[str, ...], str] = {}
        places = [Path(folder, "bin", name) for name in (*COMPONENTS, "kubeadm", "etcd")]
        places += [Path(folder, place.name) for place in places]
        self._paths = {place.name: place.absolute() for place in places if place.is_file()}
        if not self._paths:
            raise InputError(f"{folder} has none of {', '.join(COMPONENTS)}, kubeadm and etcd.")

    def __contains__(self, name: str) -> bool:
        return name in self._paths

    def version(self, name: str) -> str:
        said = self._ask(name, *(["version", "-oshort"] if name == "kubeadm" else ["--version"]))
        if found := re.search(r"\d+\.\d+\.\d+", said):
            return found[0]
        raise InputError(f"{self._paths[name]} does not print a version.")

    def known(self, name: str) -> Vocabulary:
        return Vocabulary(**refusals.known(self._ask(name, "--help")))

    def lacks(self, name: str, flag: str) -> bool:
        """--help leaves out the flags that are deprecated, and still work."""
        if not _FLAG.fullmatch(flag):
            return True
        return flag not in self.known(name).flags and "unknown flag" in self._ask(
            name, "--version", f"--{flag}"
        )

    def judge_of_gates(self, name: str) -> str | None:
        """The programs share their gates. One counts only if it refuses a gate that is made up."""
        able = (each for each in (name, *COMPONENTS) if each in self)
        return next((each for each in able if self.gate_refusal(each, "NoSuchGate=true")), None)

    def gate_refusal(self, name: str, item: str) -> str:
        """`gone` or `locked`. Empty if the program takes NAME=true or NAME=false."""
        if not _GATE.fullmatch(item):
            return "gone"
        last = _KUBELET_EXITS if name == "kubelet" else ("--version",)
        said = self._ask(name, f"--feature-gates={item}", *last)
        return "gone" if "unrecognized feature" in said else "locked" if "is locked" in said else ""

    def etcd(self) -> str:
        """The version of etcd: the program's, or the one that kubeadm installs."""
        if "etcd" in self:
            return self.version("etcd")
        if "kubeadm" not in self:
            return ""
        # Without a version, kubeadm would ask the internet for the latest.
        own = f"--kubernetes-version=v{self.version('kubeadm')}"
        said = self._ask("kubeadm", "config", "images", "list", own)
        return "".join(re.findall(r"/etcd:v?(\d+\.\d+\.\d+)", said)[:1])

    def _ask(self, name: str, *arguments: str) -> str:
        if (name, *arguments) not in self._said:
            try:
                done = subprocess.run(
                    [self._paths[name], *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    cwd=tempfile.gettempdir(),
                    env={"PATH": os.defpath},
                    timeout=_SECONDS,
                    check=False,
                )
            except (OSError, subprocess.TimeoutExpired) as error:
                why = getattr(error, "strerror", "it does not end")
                raise InputError(
                    f"Cannot run {self._paths[name]}: {why}. It must be executable, and built for"
                    " this machine."
                ) from None
            self._said[name, *arguments] = done.stdout.decode(errors="replace")
        return self._said[name, *arguments]
