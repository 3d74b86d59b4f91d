import pytest

from kuberemedy.areas.admission import filters
from tests.support.admission.policies import thing

POLICY = thing("ValidatingAdmissionPolicy", "tiers", "admissionregistration.k8s.io/v1", spec={})
BOUND = "ValidatingAdmissionPolicy 'tiers' with binding 'all' denied request:"
NO_KEY = f"{BOUND} expression 'object.metadata.labels.tier != 1' resulted in error: no such key"


def refused(message, status="True"):
    message = f'pods "web-1" is forbidden: {message}'
    failure = {"type": "ReplicaFailure", "status": status, "message": message}
    return thing("Deployment", "shop/web", "apps/v1", status={"conditions": [failure]})


def errors(*objects):
    found = filters.findings(list(objects), as_cluster=True)
    return [each for each in found if each["severity"] == "error"]


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        (NO_KEY, "has()"),
        (f"{BOUND} compilation error: compilation failed: undeclared reference", "Correct the"),
        (f"{BOUND} failed to configure binding: no params found for policy binding", "parameter"),
        (
            "ValidatingAdmissionPolicy 'tiers' denied request: failed to configure policy",
            "parameter",
        ),
    ],
)
def test_a_policy_that_fails_is_named_with_the_workload(message, advice):
    (found,) = errors(POLICY, refused(message))
    assert found["subject"] == "ValidatingAdmissionPolicy/tiers"
    assert "Deployment shop/web cannot create pods" in found["summary"]
    assert advice in found["remedy"]


def test_a_daemon_set_has_only_an_event():
    about = {"kind": "DaemonSet", "name": "agent"}
    event = thing("Event", "shop/e", involvedObject=about, reason="FailedCreate", message=NO_KEY)
    (found,) = errors(POLICY, thing("DaemonSet", "shop/agent", "apps/v1"), event)
    assert "DaemonSet shop/agent" in found["summary"]


def test_a_denial_that_is_meant_or_is_over_is_no_outage():
    assert errors(POLICY, refused(f"{BOUND} failed expression: object.spec.replicas < 5")) == []
    assert errors(POLICY, refused(NO_KEY, "False")) == []
    assert errors(refused(NO_KEY)) == []
