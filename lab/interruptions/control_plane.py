"""A real cluster of two nodes, with a fault in a kubelet, a certificate or a manifest."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import count
from typing import ClassVar

from lab import Box, Lab, certificate_faults, control_plane_faults
from lab.certificate_faults import KUBELET_CONF
from lab.control_plane_faults import KUBELET_FLAGS
from lab.interruptions.controller import Controller, wait
from lab.interruptions.scenario import Point, Scenario, event, stage
from lab.kubeadm import Kubeadm

_SCHEDULER = "kube-scheduler"


class _Cluster(Scenario):
    groups: ClassVar[Mapping[str, Sequence[str]]] = {
        "control": ("kube_control_plane", "etcd"),
        "worker": ("kube_node",),
    }
    interruptions: ClassVar[Sequence[str]] = ("module", "kill", "ctrl-c", "cut")
    is_on_nodes = True
    # The part's name, its node, the file that the repair writes, and the program that reads it.
    part: ClassVar[str]
    host: ClassVar[str]
    file: ClassVar[str]
    program: ClassVar[str]

    def __init__(self, lab: Lab, controller: Controller) -> None:
        super().__init__(lab, controller)
        self.cluster, self.node = Kubeadm(lab), lab[self.host]
        self.good = self.node.run(f"cat {self.file}")

    def contents(self) -> dict[str, object]:
        return {self.part: self.node.run(f"cat {self.file}")}

    def is_mended(self, part: str) -> bool:
        return self._is_right() and wait(
            lambda: control_plane_faults.pids(self.node, self.program), 20
        )

    def busy_node(self) -> Box:
        return self.node

    def _is_right(self) -> bool:
        raise NotImplementedError


class Kubelet(_Cluster):
    area, part, host, file, program = "node", "worker", "worker", KUBELET_FLAGS, "kubelet"
    points: ClassVar[Mapping[str, Point]] = {
        "sending": event("applying"),
        "written": stage("files"),
        "restarting": stage("restarted kubelet"),
        "verified": stage("proofs"),
    }

    def reset(self) -> None:
        self.clear_journals()
        self.node.run(f"cat > {self.file}", self.good)
        control_plane_faults.add_kubelet_flag(self.node, "--network-plugin=cni")

    def _is_right(self) -> bool:
        return self.contents()[self.part] == self.good


class Certificate(_Cluster):
    area, part, host, program = "certificates", "control", "control", _SCHEDULER
    file = "/etc/kubernetes/scheduler.conf"
    points: ClassVar[Mapping[str, Point]] = {
        "sending": event("applying"),
        "written": stage("files"),
        "restarting": stage("restarting"),
        "verified": stage("proofs"),
    }

    def reset(self) -> None:
        self.clear_journals()
        certificate_faults.reissue(self.cluster, self.host, self.file)

    def _is_right(self) -> bool:
        return certificate_faults.read(self.node, self.file).not_valid_after_utc > datetime.now(UTC)


class WorkerCertificate(Certificate):
    """Three changes on two nodes: the request, its signing, and the installation."""

    part, host, file, program = ":install", "worker", KUBELET_CONF, "kubelet"
    points: ClassVar[Mapping[str, Point]] = {
        "requesting": stage("begun"),
        "signing": stage("begun", 2),
        "signed": event("confirmed", 2),
        "written": stage("files"),
        "verified": stage("proofs", 3),
    }

    def __init__(self, lab: Lab, controller: Controller) -> None:
        super().__init__(lab, controller)
        # A kubelet exits when it gets its expired certificate back, and no systemd retries here.
        self.arguments += ["--only", "node"]


class Manifest(_Cluster):
    area, part, host, program = "control-plane", "control", "control", _SCHEDULER
    file = f"{control_plane_faults.MANIFESTS}/{_SCHEDULER}.yaml"
    points: ClassVar[Mapping[str, Point]] = {
        "sending": event("applying"),
        "backed up": stage("backed up"),
        "restarting": stage("installed"),
        "verified": stage("proofs"),
    }
    # Each trial has pods of its own, or the kubelet would back off from their restarts.
    _trials = count(100)

    def reset(self) -> None:
        self.clear_journals()
        flags = "--port=0", f"--kube-api-burst={next(self._trials)}"
        text = control_plane_faults.with_flags(self.good, _SCHEDULER, *flags)
        control_plane_faults.install(self.node, _SCHEDULER, text)

    def _is_right(self) -> bool:
        return "--port=0" not in str(self.contents()[self.part])
