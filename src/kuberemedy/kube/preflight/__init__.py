"""The version that a cluster is to be upgraded to, and what that version refuses."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from kuberemedy.core.errors import InputError
from kuberemedy.core.findings import Fault
from kuberemedy.kube import refusals, retired
from kuberemedy.kube.preflight.programs import COMPONENTS, Programs

_PLUGIN_FLAGS = ("enable-admission-plugins", "disable-admission-plugins")
# From the release notes, of versions whose programs were not at hand. So it is not complete.
_ANNOUNCED = {
    19: {"kube-apiserver": "basic-auth-file"},
    22: {"kube-apiserver": "kubelet-https"},
    24: {
        "kube-apiserver": "address insecure-bind-address insecure-port port",
        "kube-controller-manager": "address port",
        "kube-scheduler": "address port",
    },
    25: {
        "kube-controller-manager": "experimental-cluster-signing-duration",
        "plugins": "PodSecurityPolicy",
    },
    26: dict.fromkeys(COMPONENTS, "logtostderr"),
    27: {"kube-controller-manager": "pod-eviction-timeout"},
    35: {"kubelet": "pod-infra-container-image"},
}


def minor(version: str) -> int | None:
    """Of a version of Kubernetes, or of an image's tag."""
    found = re.match(r"v?1\.(\d+)", version.partition("@")[0].rpartition(":")[2])
    return int(found[1]) if found else None


def allowed_lag(kubelet: int) -> int:
    """By how many minor versions a kubelet may be behind the API server."""
    return 3 if kubelet >= 25 else 2


@cache
def _releases() -> dict[int, dict[str, str]]:
    table = tomllib.loads(Path(__file__).with_name("releases.toml").read_text())
    return {int(number): release for number, release in table.items()}


def removals(key: str) -> dict[str, int]:
    """A program's flags, or `plugins`, `gates` or `locked`, each with the version that ended it."""
    every = {**_ANNOUNCED, **_releases()}
    return {name: number for number, each in every.items() for name in each.get(key, "").split()}


def known_versions() -> range:
    """The first release of the table only shows what there was before."""
    return range(min(_releases()) + 1, max(_releases()) + 1)


@dataclass
class Target:
    minor: int
    programs: Programs | None = None
    # The programs whose flags, and the feature gates, that nothing could judge.
    unjudged: dict[str, None] = field(default_factory=dict)

    @classmethod
    def of(cls, version: str, folder: str | None) -> "Target":
        found = re.fullmatch(r"v?1\.(\d{1,3})(?:\.(?:\d+|x)(?:[-+][\w.+-]+)?)?", version)
        if not found:
            raise InputError(f"--to takes a version of Kubernetes, such as 1.34, not {version!r}.")
        target = cls(int(found[1]), Programs(folder) if folder else None)
        for name in (*COMPONENTS, "kubeadm"):
            if (given := target._having(name)) and minor(given.version(name)) != target.minor:
                raise InputError(f"{name} in {folder} is {given.version(name)}, not {target}.")
        return target

    def __str__(self) -> str:
        return f"1.{self.minor}"

    @property
    def etcd(self) -> str:
        """The version that kubeadm installs. For an unknown release, the least that it can be."""
        earlier = [each["etcd"] for number, each in _releases().items() if number <= self.minor]
        return (self.programs and self.programs.etcd()) or "".join(earlier[-1:])

    def refused(self, program: str, flags: Mapping[str, str], place: str) -> Iterator[Fault]:
        """`flags` have no dashes. `place` says where they are written."""
        gone = [name for name in flags if self._lacks(program, name.replace("_", "-"))]
        for name in gone:
            is_needless = name in retired.FLAGS and not name.startswith("cloud-")
            yield self._fault(
                "preflight.flag-removed",
                program,
                f"--{name}",
                f"does not have the flag --{name}",
                place,
                f"Remove --{name} before you upgrade."
                if is_needless
                else f"Replace or remove --{name} before you upgrade. The release notes say how.",
            )
        yield from self._gates(program, flags.get("feature-gates", "").split(","), place)
        for name in (each for flag in _PLUGIN_FLAGS for each in flags.get(flag, "").split(",")):
            if name and self._lacks_plugin(name):
                cause = f"does not have the admission plugin {name}"
                remedy = f"Set up what replaces {name}, and then remove it."
                yield self._fault("preflight.plugin-removed", program, name, cause, place, remedy)

    def _gates(self, program: str, items: Iterable[str], place: str) -> Iterator[Fault]:
        for item in filter(None, items):
            name, _, value = (each.strip() for each in item.rpartition(":")[2].partition("="))
            is_on = value.lower() in ("true", "t", "1")
            refusal = self._gate_refusal(program, f"{name}={str(is_on).lower()}")
            if refusal == "locked":
                cause = f"does not let the feature gate {name} be {value}"
                remedy = f"Make the cluster work without {name}={value}, and then remove that."
            elif refusal:
                cause, remedy = f"does not have the feature gate {name}", f"Remove {name} first."
                if refusals.is_protective(name) and name not in retired.GATES:
                    remedy += " It may protect the cluster, so read what replaces it."
            else:
                continue
            yield self._fault("preflight.gate-refused", program, name, cause, place, remedy)

    def _fault(self, id: str, program: str, name: str, cause: str, place: str, fix: str) -> Fault:
        summary = f"{program} {self} {cause}, so it will exit after the upgrade."
        return Fault(id, f"{program}/{name}", summary, [f"it is set in {place}"], fix)

    def _lacks(self, program: str, flag: str) -> bool:
        if given := self._having(program):
            return given.lacks(program, flag)
        return flag in self._removed(program, f"the flags of {program}")

    def _lacks_plugin(self, name: str) -> bool:
        if given := self._having("kube-apiserver"):
            return name not in given.known("kube-apiserver").choices.get(_PLUGIN_FLAGS[0], [name])
        return name in self._removed("plugins", "the flags of kube-apiserver")

    def _gate_refusal(self, program: str, item: str) -> str:
        if self.programs and (judge := self.programs.judge_of_gates(program)):
            return self.programs.gate_refusal(judge, item)
        if item.partition("=")[0] in self._removed("gates", "the feature gates"):
            return "gone"
        return "locked" if item in self._removed("locked", "the feature gates") else ""

    def _removed(self, key: str, what: str) -> set[str]:
        if self.minor not in known_versions():
            self.unjudged[what] = None
        return {name for name, since in removals(key).items() if since <= self.minor}

    def _having(self, program: str) -> Programs | None:
        return self.programs if self.programs and program in self.programs else None
