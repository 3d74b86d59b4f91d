"""What a lab cannot hold, from made-up facts: wrong clocks, and a year of running."""

import pytest

from kuberemedy.core import storage
from kuberemedy.core.snapshot import ClusterState, Node, Snapshot
from kuberemedy.planning.analysis import make_plan
from tests.support.certificates import Pair

PKI, KUBELET = "/etc/kubernetes/pki", "/etc/kubernetes/kubelet.conf"
CA = Pair("kubernetes", days=3000)


def node(name, days=300, clock=0, is_server=False, ca=CA, **facts):
    own = Pair(f"system:node:{name}", ca, days)
    every = {
        "files": {f"{PKI}/ca.crt": {"pem": ca.pem, "key": "matches" if is_server else "missing"}},
        "kubeconfigs": {
            KUBELET: {"pem": own.pem, "key": "matches", "has_certificate": True, "ca": ca.pem}
        },
        "node_name": name,
        "has_openssl": True,
        **facts,
    }
    group = "kube_control_plane" if is_server else "kube_node"
    return Node(groups=[group], clock_offset=clock, facts={"certificates": every})


def planned(registered=("a", "b"), certificate="", **nodes):
    objects = [{"apiVersion": "v1", "kind": "Node", "metadata": {"name": n}} for n in registered]
    cluster = ClusterState(server="https://up", objects=objects, certificate=certificate)
    return make_plan(Snapshot(taken=storage.now(), nodes=nodes, cluster=cluster), ["certificates"])


def found(plan):
    return [(f.key, f.host, f.severity) for f in plan.findings if f.severity != "info"]


def test_a_worker_is_signed_for_on_a_server_in_three_phases():
    steps = planned(a=node("a", is_server=True), b=node("b", days=-1)).steps
    assert [(s.host, s.change["action"], s.risks) for s in steps] == [
        ("b", "request", []), ("a", "sign", []), ("b", "renew", []),
    ]  # fmt: skip
    assert steps[1].change["leaves"][0]["subject"] == "/O=system:nodes/CN=system:node:b"


@pytest.mark.parametrize("clocks", [(3600, 0), (0, -3600)])
def test_nothing_is_renewed_while_a_clock_is_wrong(clocks):
    plan = planned(a=node("a", clock=clocks[0], is_server=True), b=node("b", -1, clocks[1]))
    assert (plan.steps, "Set the clocks first" in plan.unmended[0].reason) == ([], True)


def test_a_worker_does_not_get_another_nodes_name_without_allow():
    plan = planned(a=node("a", is_server=True), b=node("a", days=-1))
    assert "has the node name a too" in plan.steps[0].risks[0].reason


def test_a_worker_of_another_cluster_is_not_signed_for():
    plan = planned(a=node("a", is_server=True), b=node("b", -1, ca=Pair("kubernetes", days=3000)))
    assert (f"certificates.foreign-ca:{PKI}/ca.crt", "b", "error") in found(plan)
    assert plan.steps == []


@pytest.mark.parametrize(("days", "state", "risks"), [(-1, "expired", 0), (10, "expiring", 1)])
def test_an_api_server_is_restarted_for_its_loopback_certificate(days, state, risks):
    loopback = Pair("apiserver-loopback-client@1", CA, days).pem
    plan = planned(a=node("a", is_server=True, loopback=loopback, api_server="https://a:6443"))
    (step,) = plan.steps
    assert step.mends == [f"certificates.{state}:apiserver-loopback-client"]
    assert (step.change["restart"], len(step.risks)) == (["kube-apiserver"], risks)


def test_an_api_server_that_still_serves_the_old_certificate():
    path = f"{PKI}/apiserver.crt"
    server = node("a", is_server=True, served=Pair("old", CA, -1).pem, named_files=[path])
    server.facts["certificates"]["files"][path] = {"pem": Pair("new", CA).pem, "key": "matches"}
    assert found(planned(a=server)) == [("certificates.not-reloaded:kube-apiserver", "a", "error")]


@pytest.mark.parametrize(("days", "severity"), [(300, "info"), (60, "warning")])
def test_a_kubelet_that_will_never_rotate(days, severity):
    (finding,) = planned(a=node("a", days, is_server=True)).findings
    assert (finding.id, finding.severity) == ("certificates.kubelet-not-rotating", severity)


@pytest.mark.parametrize(("days", "severities"), [(31, []), (29, ["warning"]), (-1, ["error"])])
def test_the_operators_own_certificate(days, severities):
    plan = planned(certificate=Pair("alice", CA, days).pem)
    assert [severity for *_, severity in found(plan)] == severities


def test_an_administrators_kubeconfig_on_a_worker_is_not_renewed():
    worker = node("b")
    copy = {"pem": Pair("kubernetes-admin", CA, -1).pem, "key": "matches", "has_certificate": True}
    worker.facts["certificates"]["kubeconfigs"]["/etc/kubernetes/admin.conf"] = copy
    plan = planned(a=node("a", is_server=True), b=worker)
    assert (found(plan), plan.steps) == ([("certificates.expired:admin.conf", "b", "warning")], [])
