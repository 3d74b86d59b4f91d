"""A few cases of `python -m benchmarks.interruptions`."""

import pytest

from lab.interruptions.experiment import staged
from lab.interruptions.trial import Case, Trial

SLICE = [
    pytest.param("saved-file", {"ctrl-c": "changed", "node-disk": "probed"}, marks=pytest.mark.lab),
    pytest.param(
        "ingress-files", {"own-disk": "writing", "second-run": "confirmed"}, marks=pytest.mark.lab
    ),
    pytest.param(
        "etcd-join", {"kill": "learner added"}, marks=[pytest.mark.kubeadm, pytest.mark.full]
    ),
    pytest.param(
        "worker-certificate", {"module": "written"}, marks=[pytest.mark.kubeadm, pytest.mark.full]
    ),
    pytest.param(
        "ingress",
        {"api-server": "rolling out", "changed-since": "rollback"},
        marks=[pytest.mark.cluster, pytest.mark.full],
    ),
]


@pytest.mark.parametrize(("name", "points"), SLICE, ids=[each.values[0] for each in SLICE])
def test_an_interrupted_run_leaves_a_safe_state_and_the_next_repairs_it(name, points):
    with staged(name) as scenario:
        for interruption, point in points.items():
            for seed in range(3):
                verdict = Trial(scenario, Case(name, interruption, point, seed)).run()
                assert verdict.faults == [], "\n".join(verdict.output)
                if verdict.landed:
                    break
            assert verdict.landed
