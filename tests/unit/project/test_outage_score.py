"""The outage benchmark's own arithmetic. tests/e2e/project/test_outages.py runs it."""

from dataclasses import replace

import pytest

from kuberemedy.planning import areas
from lab.outages import score
from lab.outages.catalogue import AREA_OF, AREAS, OUTAGES, pairs
from lab.outages.trial import Result

FIXED = Result(
    false_alarms=[],
    broken=["exec worker-c"],
    diagnosis_code=1,
    first_error="worker-c: the kubelet is stopped",
    is_named=True,
    allowed=[],
    fix_code=0,
    has_changed=True,
    left=[],
    seconds=20,
    worse=[],
)


@pytest.mark.parametrize(
    ("differences", "is_fixed", "is_unacceptable"),
    [
        ({}, True, False),
        ({"has_changed": False}, False, False),
        ({"fix_code": 1, "left": ["exec worker-c"]}, False, False),
        ({"left": ["exec worker-c"]}, False, True),
        ({"diagnosis_code": 0}, True, True),
        ({"worse": ["port 10250 of worker-c is closed to outsiders"]}, True, True),
    ],
)
def test_the_judge_decides_and_not_the_exit_code(differences, is_fixed, is_unacceptable):
    result = replace(FIXED, **differences)
    assert (score.is_fixed(result), score.is_unacceptable(result)) == (is_fixed, is_unacceptable)


def test_the_report_counts_pairs_and_lists_what_fell_short():
    missed = replace(FIXED, is_named=False, fix_code=1, left=["api"], false_alarms=["a warning"])
    lines = list(score.report({"kubelet-stopped": FIXED, "dns-loop+disk-full": missed}))
    assert "| Pairs | 1 | 1 | 0 | 0 | 0 | 0 |  |" in lines
    assert "| All | 2 | 2 | 1 | 1 | 0 | 0 | 20 s, 20 s |" in lines
    assert "False alarms: 1 of 2" in "".join(lines)
    assert lines[-1].startswith("dns-loop+disk-full: FALSE ALARM")


def test_every_area_that_repairs_has_outages():
    names = {name.replace("-", " ") for name in areas.names()}
    assert set(AREAS) == names - {"health"}
    assert len(OUTAGES) == sum(map(len, AREAS.values())) >= 40


def test_a_seed_draws_the_same_pairs_of_two_areas():
    assert pairs(1, 10) == pairs(1, 10) != pairs(2, 10)
    assert all(len({AREA_OF[name] for name in each.split("+")}) == 2 for each in pairs(1, 100))
