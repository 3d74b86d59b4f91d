"""The answers are those of a real API server, and of public reports."""

import pytest

from kuberemedy.areas.health.area import probes
from kuberemedy.core.findings import Finding
from kuberemedy.core.snapshot import ClusterState, DryRun, Snapshot
from kuberemedy.planning.analysis import make_plan
from kuberemedy.planning.ranking import ranked
from tests.unit.health.test_new_pods import NOW, SERVED, ago, made, node

OURS = 'pods "a" is forbidden: User "me" cannot get resource "pods/log" (HTTP 403)'
THEIRS = "Forbidden (user=k, verb=get, resource=nodes, subresource=proxy) ( pods/log a) (HTTP 403)"
LOGIN = "the server has asked for the client to provide credentials ( pods/log a) (HTTP 401)"


def pod(name, container="containerd://1"):
    status = {"name": "main", "containerID": container, "state": {"running": {"startedAt": ago(9)}}}
    return made("Pod", name, spec={"nodeName": name}, status={"containerStatuses": [status]})


def snapshot(objects, answers=None):
    state = ClusterState(
        server="s", objects=objects, served=SERVED, read_at=NOW, dry_runs=answers or {}
    )
    return Snapshot(taken=ago(0), cluster=state)


def answered(status, message):
    objects = [node(), pod("a")]
    (probe,) = probes(snapshot(objects))
    answer = DryRun(status=status, message=message)
    return make_plan(snapshot(objects, {probe.key: answer}), ["health"])


@pytest.mark.parametrize(
    ("status", "message", "cause"),
    [
        (500, "no preferred addresses found; known addresses: []", "preferred-address-types"),
        (403, THEIRS, "forbids"),
        (401, LOGIN, "refuses the API server's login"),
        (500, 'Get "https://a:10250/": remote error: tls: internal error', "serving certificate"),
        (500, 'Get "https://a:10250/": dial tcp: lookup a: no such host', "resolve"),
        (0, "the connection timed out", "no answer"),
        (500, 'Get "https://a:10250/": dial tcp 10.0.0.1:10250: no route to host', "no answer"),
        (500, 'failed to open log file "/var/log/pods/a/0.log" ( pods/log a)', "ends in an error"),
    ],
)
def test_a_log_that_the_api_server_cannot_get_is_an_error(status, message, cause):
    (found,) = answered(status, message).errors
    assert (found.host, cause in found.summary, found.evidence) == ("a", True, [message])


@pytest.mark.parametrize(("status", "message"), [(403, OURS), (404, "gone"), (405, "disabled")])
def test_an_answer_that_says_nothing_of_the_kubelet_is_listed_as_not_checked(status, message):
    plan = answered(status, message)
    assert (plan.exit_code, "kubectl logs" in str(plan.checked)) == (0, False)
    assert [each.reason for each in plan.account if "kubectl logs" in each.name] == [message]


def test_a_node_that_could_not_be_judged_is_listed_beside_one_that_answers():
    objects = [node("a"), pod("a"), node("b"), pod("b")]
    first, second = probes(snapshot(objects))
    answers = {
        first.key: DryRun(status=200, message=""),
        second.key: DryRun(status=404, message="gone"),
    }
    plan = make_plan(snapshot(objects, answers), ["health"])
    unchecked = [(each.name, each.reason) for each in plan.account if "kubectl logs" in each.name]
    assert unchecked == [("`kubectl logs` on b", "gone")]
    assert "for a pod on 1 Node." in str(plan.checked)


def test_a_log_that_comes_is_listed_as_checked():
    plan = answered(200, "")
    assert (plan.exit_code, "kubectl logs" in str(plan.checked)) == (0, True)


@pytest.mark.parametrize(("nodes", "asked"), [(16, 16), (17, 9), (33, 11), (500, 16)])
def test_few_nodes_are_asked_and_for_no_line(nodes, asked):
    objects = [each for n in range(nodes) for each in (node(f"n{n}"), pod(f"n{n}"))]
    sent = probes(snapshot(objects))
    assert (len(sent), all("tailLines=0&" in each.path for each in sent)) == (asked, True)


def test_only_a_ready_node_with_a_real_container_is_asked():
    assert probes(snapshot([node(), pod("a", ""), node("b", "False"), pod("b")])) == []


def test_an_error_that_names_the_cause_takes_its_place():
    (symptom,) = answered(0, "the connection timed out").errors

    def beside(host):
        about = {"id": "firewall.flow-blocked", "subject": "tcp/10250", "summary": "Blocked."}
        return [
            each.id for each in ranked([symptom, Finding(severity="error", host=host, **about)])
        ]

    assert beside("a") == ["firewall.flow-blocked"]


@pytest.mark.parametrize("name", ["health.kubelet-down", "health.runtime-down"])
@pytest.mark.parametrize(("host", "is_shown"), [("a", False), ("b", True)])
def test_a_dead_kubelet_or_runtime_takes_its_place_only_on_that_node(name, host, is_shown):
    (symptom,) = answered(0, "the connection timed out").errors
    cause = Finding(id=name, severity="error", host=host, subject="kubelet", summary="Down.")
    assert (symptom in ranked([symptom, cause])) == is_shown
