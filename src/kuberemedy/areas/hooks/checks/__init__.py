"""Findings about a release, from the model and from its annotations."""

from collections.abc import Sequence
from dataclasses import replace

from kuberemedy.areas.hooks.checks import clashes, design, failures, outside, spelling
from kuberemedy.areas.hooks.checks.problem import Problem
from kuberemedy.areas.hooks.model import timeline
from kuberemedy.areas.hooks.model.release import Release
from kuberemedy.areas.hooks.model.scenarios import Subject
from kuberemedy.areas.hooks.model.versions import Helm
from kuberemedy.kube.objects import Objects


def every(
    subject: Subject, judged: Sequence[Helm], cluster: Objects, faultless: set[object] | None = None
) -> list[Problem]:
    found = {}
    for release in subject.releases:
        for each in (
            *spelling.problems(release, judged),
            *clashes.problems(release, judged[-1]),
            *design.problems(release, judged),
            *outside.problems(release, cluster),
        ):
            found[each.finding.key] = _with_timeline(each, release, judged[-1])
    return [*found.values(), *failures.problems(subject, judged, faultless)]


def _with_timeline(problem: Problem, release: Release, helm: Helm) -> Problem:
    finding = problem.finding
    if finding.severity == "info" or finding.details:
        return problem
    phase = next((event for event in problem.item.events if event in helm.events), "pre-install")
    details = timeline.of_phase(release, helm, phase)
    return replace(problem, finding=replace(finding, details=details))
