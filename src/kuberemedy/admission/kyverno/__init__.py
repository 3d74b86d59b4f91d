"""The health of a Kyverno installation. It is modelled from Kyverno's source and chart."""

from kuberemedy.admission import enforcement, placement
from kuberemedy.admission import kinds as own
from kuberemedy.admission.kyverno import (
    availability,
    installations,
    metrics,
    network,
    quota,
    releases,
    renewal,
)
from kuberemedy.areas import Examination, Executor
from kuberemedy.kube import kinds, view
from kuberemedy.snapshot import Snapshot

KINDS = (
    *own.WEBHOOK_CONFIGURATIONS,
    *own.KYVERNO_POLICIES,
    placement.BUDGET,
    *enforcement.KINDS,
    quota.QUOTA,
    quota.LIMIT_RANGE,
    metrics.MONITOR,
    renewal.EXTERNAL_SECRET,
    kinds.DEPLOYMENT,
)
VARIABLES: tuple[str, ...] = ()
EXECUTORS: dict[str, Executor] = {}


def examine(snapshot: Snapshot) -> Examination:
    objects, result = view.of(snapshot).objects, Examination()
    found = installations.of(objects)
    for each in found:
        for check in (availability, quota, network, metrics, releases):
            result.findings += check.findings(each)
        result.findings += renewal.findings(each, snapshot.time)
        roles = ", ".join(controller.role for controller in each.controllers)
        result.checked.append(f"Kyverno in {each.namespace}, with the controllers: {roles}.")
    if not found and objects.server and objects.has_all(kinds.DEPLOYMENT):
        result.checked.append("Kyverno: it is not installed.")
    return result
