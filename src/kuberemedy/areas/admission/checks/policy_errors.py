"""Admission policies that refuse a workload's pods by an error, and not by their own rule."""

import re
from collections.abc import Iterator

from kuberemedy.areas.admission.checks.reporting import finding
from kuberemedy.areas.admission.model.kinds import ADMISSION_POLICY
from kuberemedy.core import grouping, wording
from kuberemedy.core.findings import Finding
from kuberemedy.kube import kinds, pod_causes
from kuberemedy.kube.objects import Object, Objects
from kuberemedy.kube.shared import redaction

_REFUSAL = re.compile(r"ValidatingAdmissionPolicy '([^']+)'.*? denied request: (.*)", re.DOTALL)
# The API server's words for each error. Any other refusal is the policy's own message.
_REMEDIES = {
    "resulted in error": "Test a field that may be absent with has(), before it is read.",
    "compilation error": "Correct the expression.",
    "failed to configure": "Create the parameter that its binding names, or correct that name.",
    "out of cost budget": "Make its expressions simpler.",
}


def findings(objects: Objects) -> Iterator[Finding]:
    for name, refused in grouping.index(_refusals(objects)).items():
        # A controller keeps the old message until it tries again.
        if objects.has_all(ADMISSION_POLICY) and not objects.get(ADMISSION_POLICY, "", name):
            continue
        _, error, remedy = refused[0]
        workloads = wording.listed((f"{each.kind} {each.key}" for each, _, _ in refused), 3)
        yield finding(
            "admission.policy-blocks-pods",
            "error",
            f"{ADMISSION_POLICY.kind}/{name}",
            f"{ADMISSION_POLICY.kind} {name} fails with an error, so {workloads} cannot create"
            " pods.",
            f"{remedy} `kubectl edit validatingadmissionpolicy {name}` opens the policy. A"
            " controller may wait minutes to try again, so then run `kubectl rollout restart`.",
            [redaction.of_text(error)],
        )


def _refusals(objects: Objects) -> Iterator[tuple[str, tuple[Object, str, str]]]:
    for workload in (each for kind in kinds.WORKLOADS for each in objects.of(kind)):
        if said := _REFUSAL.search(pod_causes.refusal(workload, objects)):
            for remedy in [text for words, text in _REMEDIES.items() if words in said[2]][-1:]:
                yield said[1], (workload, said[2], remedy)
