"""Findings about a release, from the model and from its annotations."""

from collections.abc import Sequence

from kuberemedy.hooks.checks import courses, design, outside, spelling
from kuberemedy.hooks.checks.trouble import Trouble
from kuberemedy.hooks.model.stories import Subject
from kuberemedy.hooks.model.versions import Helm
from kuberemedy.kube.objects import Objects


def every(subject: Subject, judged: Sequence[Helm], cluster: Objects) -> list[Trouble]:
    found = {}
    for release in subject.releases:
        for each in (
            *spelling.troubles(release, judged),
            *design.troubles(release, judged),
            *outside.troubles(release, cluster),
        ):
            found[each.name] = each
    return [*found.values(), *courses.troubles(subject, judged)]
