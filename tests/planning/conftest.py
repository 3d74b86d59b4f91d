import pytest

from kuberemedy import storage
from kuberemedy.firewall.cluster import sharing
from kuberemedy.firewall.patients import Patient
from tests.planning.fleets import (
    calls,
)
from tests.support import planned


@pytest.fixture
def compared(monkeypatch):
    """Gives the plan and the number of examinations, if node by node it is the same plan."""

    def compare(source, **variables):
        examined = calls(monkeypatch, Patient, "examine")
        shared, count = planned(source, **variables), len(examined)
        with monkeypatch.context() as apart:
            apart.setattr(
                sharing.Rulesets,
                "of",
                lambda _, facts: (sharing.ruleset_of(facts), sharing.Counters(), False),
            )
            alone = planned(source, **variables)
        assert len(examined) - count == len(source)
        assert storage.plain(shared) == storage.plain(alone)
        return shared, count

    return compare
