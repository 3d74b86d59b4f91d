"""Outages on a real cluster, seen without the areas that know their causes."""

import pytest

from lab import Lab
from lab.kubeadm import Kubeadm
from tests.support import wait_for

pytestmark = pytest.mark.kubeadm

NODES = {
    "control-a": ("kube_control_plane", "etcd"),
    "control-b": ("kube_control_plane", "etcd"),
    "worker-c": ("workers", "etcd"),
}
MANIFESTS = "/etc/kubernetes/manifests"
ALONE = ("--only", "health")


@pytest.fixture(scope="module")
def cluster():
    with Lab(NODES) as lab:
        yield Kubeadm(lab, api_servers=2)


@pytest.fixture
def run(cli, cluster):
    return lambda verb, *more: cli(verb, "-i", cluster.lab.inventory, *more)


def errors(answer):
    found = answer.json["findings"]
    return {(f["id"], f["host"]): f for f in found if f["severity"] == "error"}


def readiness(cluster, name):
    path = '{.status.conditions[?(@.type=="Ready")].status}'
    return cluster.kubectl("get", "node", name, f"-ojsonpath={path}")


def is_running(node, program):
    return bool(node.run(f"grep -lx {program[:15]} /proc/[0-9]*/comm", check=False))


def test_a_healthy_cluster_takes_five_lines_at_most(run):
    answer = run("diagnose")
    assert (answer.code, answer.out.splitlines()[-1]) == (0, "No error found."), answer.out
    assert len(answer.out.splitlines()) <= 5
    assert "Nothing to check: " in answer.out
    checked = " ".join(run("diagnose", "--json").json["checked"])
    assert "The API server of control-a, control-b" in checked
    assert "kube-scheduler" in checked


@pytest.mark.full
def test_a_fix_waits_until_the_node_is_ready_again(run, cluster):
    # The controller manager would take 50 s to say the same.
    cluster.lab["worker-c"].run("iptables -A OUTPUT -p tcp --dport 6443 -j DROP")
    status = '{"status":{"conditions":[{"type":"Ready","status":"Unknown","message":"silent"}]}}'
    cluster.kubectl("patch", "node", "worker-c", "--subresource=status", "-p", status)
    found = errors(run("diagnose", "--json"))
    assert found["health.node-not-ready", "worker-c"]["may_follow"]
    assert ("health.kubelet-cut-off", "worker-c") in found
    fixed = run("fix", "--yes", "--allow", "firewall.flow-blocked:tcp/6443")
    assert (fixed.code, readiness(cluster, "worker-c")) == (0, "True"), fixed.out
    assert "Found on worker-c: " in fixed.out
    assert "Newly allowed: " in fixed.out


def test_what_is_down_is_an_error_in_every_command(run, cluster):
    lab = cluster.lab
    lab["worker-c"].run("systemctl stop kubelet containerd")
    for name in ("control-a", "control-b"):
        lab[name].run(f"mv {MANIFESTS}/kube-scheduler.yaml /etc/kubernetes/")
    flag = "s/- kube-apiserver$/&\\n    - --no-such-flag=1/"
    lab["control-b"].run(
        f"sed '{flag}' {MANIFESTS}/kube-apiserver.yaml > /etc/kubernetes/draft;"
        f" mv /etc/kubernetes/draft {MANIFESTS}/kube-apiserver.yaml"
    )
    wait_for(lambda: lab["control-b"].run("grep -rl no-such-flag /var/log/pods", check=False), 120)
    wait_for(lambda: readiness(cluster, "worker-c") != "True", 120)
    found = errors(run("diagnose", "--json", *ALONE))
    # The kubelet of control-b speaks to its own API server, so it soon turns NotReady too.
    assert found.keys() - {("health.node-not-ready", "control-b")} == {
        ("health.api-server-down", "control-b"),
        ("health.kubelet-down", "worker-c"),
        ("health.runtime-down", "worker-c"),
        ("health.node-not-ready", "worker-c"),
        ("health.lease-expired", None),
    }
    assert found["health.lease-expired", None]["subject"] == "kube-scheduler"
    assert "no-such-flag" in " ".join(found["health.api-server-down", "control-b"]["evidence"])
    assert found["health.kubelet-down", "worker-c"]["evidence"]
    assert [run("plan", *ALONE).code, run("fix", "--yes", *ALONE).code] == [1, 1]


def test_with_every_api_server_down_the_firewall_is_still_checked(run, cluster):
    first = cluster.lab["control-a"]
    for node in (first, cluster.lab["control-b"]):
        node.run(f"rm {MANIFESTS}/kube-apiserver.yaml")
    first.run("kill -9 $(grep -lx kube-apiserver /proc/[0-9]*/comm | cut -d/ -f3)")
    wait_for(lambda: not is_running(first, "kube-apiserver"))
    answer = run("diagnose", "--json")
    assert answer.code == 1
    assert {("health.api-server-down", "control-a"), ("cluster.unreachable", None)} <= set(
        errors(answer)
    )
    assert run("diagnose", "--only", "firewall").code == 0
