import json
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

from kuberemedy.areas.health.checks.conditions import LEASE
from kuberemedy.core import storage
from kuberemedy.core.findings import Finding
from kuberemedy.core.plan import Step
from kuberemedy.core.snapshot import ClusterState, Node, Snapshot
from kuberemedy.engine import recovery
from kuberemedy.kube.shared import api_reading
from kuberemedy.planning.analysis import make_plan
from kuberemedy.planning.ranking import ranked

NOW = 1_800_000_000


def lease(name, age):
    renewed = datetime.fromtimestamp(NOW - age, UTC).isoformat().replace("+00:00", ".000000Z")
    return {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": name, "namespace": "kube-system"},
        "spec": {"holderIdentity": "a_1", "leaseDurationSeconds": 15, "renewTime": renewed},
    }


@pytest.mark.parametrize(
    ("ages", "subjects"),
    [
        ({"kube-scheduler": 2, "apiserver-a": 9}, []),
        ({"kube-scheduler": 20, "apiserver-a": 9}, ["kube-scheduler"]),
        ({"kube-scheduler": 2, "apiserver-a": 900, "apiserver-b": 9}, []),
        ({"kube-scheduler": 50, "apiserver-a": 55}, ["kube-apiserver", "kube-scheduler"]),
        ({"kube-scheduler": 90}, ["kube-scheduler"]),
        ({"some-operator": 900}, []),
    ],
)
def test_leases(ages, subjects):
    state = ClusterState(server="s", objects=[lease(*pair) for pair in ages.items()], read_at=NOW)
    plan = make_plan(Snapshot(taken="", cluster=state), ["health"])
    assert [each.subject for each in plan.errors] == subjects


def test_the_time_of_a_reading_is_the_servers():
    """The function stands in for a server whose clock is not ours."""

    def send(*_):
        return api_reading.reply_of(200, b"{}", {"Date": "Fri, 15 Jan 2027 08:00:00 GMT"})

    assert api_reading.read_cluster(send, storage.plain([LEASE]), 5)["read_at"] == NOW


@pytest.mark.parametrize(("status", "code"), [("True", 0), ("False", 1), ("Unknown", 1)])
def test_saved_nodes_are_checked_too(cli, status, code):
    conditions = [{"type": "Ready", "status": status, "message": "cni plugin not initialized"}]
    node = {"metadata": {"name": "a"}, "status": {"conditions": conditions}}
    Path("nodes").write_text(json.dumps({"apiVersion": "v1", "kind": "NodeList", "items": [node]}))
    answer = cli("diagnose", "nodes")
    assert (answer.code, "cni plugin not initialized" in answer.out) == (code, bool(code))


@pytest.mark.parametrize("name", ["DiskPressure", "MemoryPressure", "NetworkUnavailable"])
@pytest.mark.parametrize(
    ("ready", "status", "ids"),
    [
        ("True", "False", []),
        ("True", "True", ["health.node-under-pressure"]),
        ("False", "True", ["health.node-not-ready"]),
    ],
)
def test_a_ready_node_that_takes_no_pods_is_an_error(name, ready, status, ids):
    conditions = [{"type": "Ready", "status": ready}, {"type": name, "status": status}]
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}
    state = ClusterState(server="s", objects=[{**node, "status": {"conditions": conditions}}])
    errors = make_plan(Snapshot(taken="", cluster=state), ["health"]).errors
    assert [each.id for each in errors] == ids


def with_two_nodes(addresses, access=()):
    """Only the machine `c` was read."""

    def node(name, address):
        status = {"conditions": [{"type": "Ready", "status": "True"}]}
        status["addresses"] = [{"type": "InternalIP", "address": address}]
        return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status}

    state = ClusterState(server="s", objects=[node("b", "10.0.0.2"), node("c", "10.0.0.3")])
    nodes = {"c": Node(groups=["workers"], facts={"health": {"hostname": "c", **addresses}})}
    snapshot = Snapshot(taken="", cluster=state, nodes=nodes, access=list(access))
    return make_plan(snapshot, ["health"])


def test_a_machine_with_another_nodes_address():
    assert with_two_nodes({"addresses": ["10.0.0.3", "10.0.0.9"]}).errors == []
    (found,) = with_two_nodes({"addresses": ["10.0.0.2", "10.0.0.3"]}).errors
    assert (found.key, "Node b" in found.summary) == ("health.address-conflict:10.0.0.2", True)


def test_a_machine_whose_node_has_another_name_is_known_by_its_login():
    facts = {"hostname": "vm-7", "addresses": ["10.0.0.2", "10.0.0.3"]}
    (found,) = with_two_nodes(facts | {"kubelets_server": {"user": "system:node:c"}}).errors
    assert found.key == "health.address-conflict:10.0.0.2"


def test_an_expired_login_comes_before_the_lease_that_it_lets_expire():
    cause = replace(error("expired", "a"), id="certificates.expired")
    assert ranked([error("lease-expired", None), cause])[0] == cause


def test_a_node_that_the_search_could_not_find_is_not_called_healthy():
    note = replace(error("", None), id="input.nodes-not-listed", severity="info")
    assert (with_two_nodes({}).exit_code, with_two_nodes({}, [note]).exit_code) == (0, 3)


def test_a_kubelet_that_waits_for_its_first_join_is_no_outage():
    facts = {"health": {"kubelet": {"problem": "it starts, and then exits"}}}
    nodes = {"a": Node(groups=["masters"], facts=facts)}
    assert make_plan(Snapshot(taken="", nodes=nodes), ["health"]).errors == []
    facts["health"]["is_joined"] = True
    assert make_plan(Snapshot(taken="", nodes=nodes), ["health"]).errors[0].subject == "kubelet"


def test_with_no_lease_to_read_the_processes_tell():
    def control_plane(*stopped):
        health = {"api_server": {}, "stopped": {name: {"lacks_manifest": True} for name in stopped}}
        return Node(groups=["masters"], facts={"health": health})

    nodes = {"a": control_plane("kube-scheduler"), "b": control_plane()}
    plan = make_plan(Snapshot(taken="", nodes=nodes), ["health"])
    assert (plan.errors, plan.account[-1].name) == ([], "Nodes and Leases")
    nodes["b"] = nodes["a"]
    (found,) = make_plan(Snapshot(taken="", nodes=nodes), ["health"]).errors
    assert "b runs no kube-scheduler, and has no kube-scheduler.yaml" in found.evidence[1]


def test_a_dead_runtime_explains_only_its_own_node():
    found = ranked([error("runtime-down", "b"), *(error("node-not-ready", h) for h in "ab")])
    assert {each.host for each in found if each.may_follow} == {"b"}


@pytest.mark.parametrize("name", ["flag-value", "flags-conflict", "file-missing", "data-elsewhere"])
def test_what_stops_etcd_comes_before_the_api_server_that_needs_it(name):
    cause = replace(error(name, "a"), id=f"etcd.{name}")
    first, second = ranked([error("api-server-down", "a"), cause])
    assert (first, second.may_follow) == (cause, [cause.key])


def error(name, host):
    return Finding(id=f"health.{name}", severity="error", host=host, subject=name, summary="")


def opening(port):
    empty = {"precondition": {}, "change": {}, "inverse": {}, "proofs": [], "summary": ""}
    where = {"area": "firewall", "kind": "firewall", "runs_on": "node", "host": "a"}
    return Step(id="s", undo="timed", mends=[f"firewall.flow-blocked:tcp/{port}"], **where, **empty)


def test_a_fix_waits_only_for_what_it_may_have_ended():
    found = ranked([*(error("node-not-ready", h) for h in "abc"), error("kubelet-down", "b")])
    nodes = {"a": Node(groups=[]), "b": Node(groups=[]), "c": Node(groups=[], error="silent")}
    assert [each.host for each in recovery.awaited(found, [opening(6443)], nodes)] == ["a"]
    assert recovery.awaited(found, [opening(10250)], nodes) == []


def test_a_fix_of_the_api_servers_port_waits_for_a_backend_to_be_ready_again():
    found = [replace(error("no-endpoints", None), id="ingress.no-endpoints")]
    assert recovery.awaited(found, [opening(6443)], {}) == found


def test_a_fix_of_a_webhook_waits_for_the_leases_that_it_blocked():
    key = "admission.webhook-blocks-leases:ValidatingWebhookConfiguration/gate"
    freeing = replace(opening(0), mends=[key], runs_on="controller", precondition={"cluster": {}})
    found, nodes = ranked([error("kubelet-silent", "a")]), {"a": Node(groups=[])}
    assert recovery.awaited(found, [freeing], nodes) == found


@pytest.mark.parametrize(
    ("server", "reason"),
    [
        ({"user": "system:node:a"}, None),
        ({"user": "system:node:a", "lease_unread": "it does not exist"}, "it does not exist"),
        ({"status": 200}, "its login names no Node"),
        (None, "the kubelet uses a proxy, or its kubeconfig was not found"),
    ],
)
def test_a_kubelets_lease_that_was_not_read_is_in_the_account(server, reason):
    health = {"kubelet": {}, "is_joined": True, "kubelets_server": server}
    nodes = {"a": Node(groups=["kube_node"], facts={"health": health})}
    plan = make_plan(Snapshot(taken="", nodes=nodes), ["health"])
    own = [(o.state, o.reason) for o in plan.account if o.name == "the kubelet's Lease on a"]
    assert (plan.exit_code, own) == (0, [("not-checked", reason)] if reason else [])
