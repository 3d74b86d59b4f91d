"""matchConditions."""

from collections.abc import Sequence

from kuberemedy.admission.matching.answers import Answer, all_of
from kuberemedy.admission.matching.requests import Request
from kuberemedy.kube.objects import Json, text


def hold(conditions: Sequence[Json], request: Request, *, fails_closed: bool) -> Answer:
    return all_of(
        Answer(None, f"its matchCondition {text(each, 'name')} was not evaluated")
        for each in conditions
    )
