"""The table of cases, and a lab that goes through those of one scenario."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest

from lab import Lab
from lab.interruptions import control_plane, etcd, files, firewalls, objects
from lab.interruptions.controller import Controller
from lab.interruptions.scenario import Scenario
from lab.interruptions.trial import OWN_POINTS, Case

SCENARIOS: dict[str, type[Scenario]] = {
    "iptables": firewalls.Iptables,
    "saved-file": firewalls.SavedFile,
    "firewalld": firewalls.Firewalld,
    "etcd-flag": etcd.Flag,
    "etcd-join": etcd.Join,
    "kubelet": control_plane.Kubelet,
    "certificate": control_plane.Certificate,
    "worker-certificate": control_plane.WorkerCertificate,
    "manifest": control_plane.Manifest,
    "ingress": objects.Ingress,
    "ingress-files": files.Ingress,
    "hooks": objects.Hooks,
    "hooks-files": files.Hooks,
    "admission": objects.Admission,
}


def cases(name: str, seed: int) -> list[Case]:
    """Each interruption at each point. They take turns, so any first part is a fair sample."""
    scenario, columns = SCENARIOS[name], []
    shuffler = random.Random(f"{name} {seed}")
    for kind in scenario.interruptions:
        points = list(OWN_POINTS.get(kind, scenario.points))
        if kind == "second-run":
            # The lock is taken with the plan.
            points = [point for point in points if point != "reading"]
        shuffler.shuffle(points)
        # Before and after the change there is least to go wrong, so those come last.
        points.sort(key=lambda point: point in ("reading", "planned", [*scenario.points][-1]))
        columns.append([Case(name, kind, point, seed) for point in points])
    return [case for row in zip_longest(*columns) for case in row if case]


@contextmanager
def staged(name: str) -> Iterator[Scenario]:
    kind = SCENARIOS[name]
    with Lab(kind.groups, kind.backend) as lab:
        yield kind(lab, Controller(lab))
