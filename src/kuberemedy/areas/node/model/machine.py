"""One node with its kubelet, and a fault that it has."""

from dataclasses import dataclass, field

from kuberemedy.areas.node.model.facts import Containerd, Edit, Facts, Kubelet
from kuberemedy.core import findings
from kuberemedy.kube.health_facts import Attempt

_USUAL_SOCKET = "/run/containerd/containerd.sock"


@dataclass(frozen=True)
class Machine:
    host: str
    facts: Facts
    kubelet: Kubelet
    # What the health observer found when it tried the kubelet.
    attempt: Attempt

    @property
    def is_down(self) -> bool:
        return bool(self.attempt.problem)

    @property
    def socket(self) -> str:
        stated = self.kubelet.setting("containerRuntimeEndpoint").removeprefix("unix://")
        return stated or _USUAL_SOCKET

    @property
    def containerd(self) -> Containerd | None:
        """Only if the kubelet uses it."""
        own, sockets = self.facts.containerd, self.facts.sockets
        if own is None or self.socket not in sockets:
            return None
        its = sockets.get(own.socket or _USUAL_SOCKET)
        return own if its and its.path == sockets[self.socket].path else None

    @property
    def runtime(self) -> str:
        """The name of its service. Empty for one that we do not start."""
        if "crio" in self.socket and "crio" in self.facts.units:
            return "crio"
        return "containerd" if self.containerd else ""

    def is_in_effect(self, file: str, started: float) -> bool:
        """Whether a program has read the file as it is now, or is down and will."""
        return file not in self.facts.files or not 0 < started < self.facts.files[file].changed - 1

    def has_read(self, setting: str) -> bool:
        place = self.kubelet.settings.get(setting)
        return self.is_in_effect(place.file if place else self.kubelet.config, self.kubelet.started)


@dataclass(frozen=True)
class Repair:
    summary: str
    # The services to start or restart.
    restart: list[str] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)
    enable: list[str] = field(default_factory=list)
    swap: list[str] = field(default_factory=list)
    # Why it needs --allow.
    risk: str = ""


@dataclass(frozen=True)
class Fault(findings.Fault):
    repair: Repair | None = None
    # No other repair can be verified while it is there.
    stops_kubelet: bool = field(default=False, kw_only=True)


def editing(
    summary: str, edits: list[Edit], unit: str = "kubelet", risk: str = ""
) -> Repair | None:
    """There is no repair if the setting's line was not found."""
    return Repair(summary, [unit], edits, risk=risk) if edits else None
