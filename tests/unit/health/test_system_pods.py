import pytest

from kuberemedy.core.snapshot import ClusterState, Snapshot
from kuberemedy.planning.analysis import make_plan
from tests.support.kube.pods import (
    NO_IMAGE,
    crashing,
    diagnosed,
    event,
    node,
    owned,
    pod,
    workload,
)
from tests.unit.health import test_new_pods
from tests.unit.health.test_new_pods import NOW, SERVED, ago

DNS, CALICO = {"k8s-app": "kube-dns"}, {"k8s-app": "calico-node"}
READY = [{"type": "Ready", "status": "True"}]


def said(*objects):
    found = diagnosed("health", *objects)
    return [(f.severity, f.summary) for f in found if f.id == "health.system-pod-down"]


def test_dns_is_down_only_if_no_replica_is_ready():
    down = owned(pod("kube-system/coredns-a", DNS, crashing(message="[FATAL] Loop detected")))
    objects = [node(), workload("kube-system/coredns", DNS), down]
    ((severity, summary),) = said(*objects)
    assert (severity, "cannot resolve names" in summary, "Loop" in summary) == ("error", True, True)
    up = owned(pod("kube-system/coredns-b", DNS, conditions=READY))
    assert [severity for severity, _ in said(*objects, up)] == ["warning"]
    assert said(*objects[:2], up) == []


def test_the_plugins_pod_is_explained_unless_its_node_is_gone():
    plugin = workload("kube-system/calico-node", CALICO, "DaemonSet")
    down = owned(pod("kube-system/calico-node-a", CALICO, NO_IMAGE), "DaemonSet")
    ((severity, summary),) = said(node("False"), plugin, down)
    assert (severity, "cannot pull the image" in summary) == ("error", True)
    assert said(node("Unknown"), plugin, down) == []


def unready(key, labels, seconds, node="n1"):
    state = [{"type": "Ready", "status": "False", "lastTransitionTime": ago(seconds)}]
    return owned(pod(key, labels, {"state": {"running": {}}}, node=node, conditions=state))


def ready(key, labels):
    return owned(pod(key, labels, conditions=READY))


def said_live(*objects):
    served = {**SERVED, "daemonsets.apps": "apps/v1", "deployments.apps": "apps/v1"}
    state = ClusterState(server="s", objects=list(objects), served=served, read_at=NOW)
    found = make_plan(Snapshot(taken=ago(0), cluster=state), ["health"]).findings
    return [(f.severity, f.summary) for f in found if f.id == "health.system-pod-down"]


@pytest.mark.parametrize(
    ("name", "labels", "kind", "severity"),
    [("calico-node", CALICO, "DaemonSet", "error"), ("coredns", DNS, "Deployment", "warning")],
)
def test_one_pod_that_stays_unready_is_reported_though_another_is_ready(
    name, labels, kind, severity
):
    key = f"kube-system/{name}"
    others = [node(), workload(key, labels, kind), ready(f"{key}-b", labels)]
    ((found, summary),) = said_live(*others, unready(f"{key}-a", labels, 121))
    assert (found, f"{name}-a runs, but its container" in summary) == (severity, True)
    assert said_live(*others, unready(f"{key}-a", labels, 119)) == []


def test_a_pod_on_a_silent_node_or_one_that_starts_does_not_hide_it():
    key = "kube-system/calico-node"
    ((_, summary),) = said_live(
        node(),
        test_new_pods.node("gone", "Unknown"),
        workload(key, CALICO, "DaemonSet"),
        unready(f"{key}-a", CALICO, 900, "gone"),
        unready(f"{key}-b", CALICO, 5),
        unready(f"{key}-c", CALICO, 900),
        ready(f"{key}-d", CALICO),
    )
    assert "calico-node-c runs" in summary


@pytest.mark.parametrize(
    ("phase", "metadata", "state"),
    [
        ("Pending", {}, "is Pending and not ready"),
        ("Running", {}, "is Running and not ready"),
        ("Running", {"deletionTimestamp": ago(500)}, "is still terminating"),
    ],
)
@pytest.mark.parametrize(("seconds", "findings"), [(600, 1), (10, 0)])
def test_a_pod_that_stays_down_is_reported_with_no_known_cause(
    phase, metadata, state, seconds, findings
):
    down = unready("kube-system/coredns-a", DNS, seconds)
    down["status"] |= {"phase": phase, "containerStatuses": []}
    down["metadata"] |= metadata
    found = said_live(node(), workload("kube-system/coredns", DNS), down)
    assert [state in summary for _, summary in found] == [True] * findings


@pytest.mark.parametrize(("scheduled", "findings"), [(1, 1), (2, 0)])
def test_a_refused_pod_counts_while_a_node_lacks_one(scheduled, findings):
    key, counts = "kube-system/calico-node", {"currentNumberScheduled": scheduled}
    found = said_live(
        workload(key, CALICO, "DaemonSet", desiredNumberScheduled=2, **counts),
        ready(f"{key}-a", CALICO),
        event(f"DaemonSet/{key}", "FailedCreate", "violates PodSecurity"),
    )
    assert ["violates PodSecurity" in summary for _, summary in found] == [True] * findings


@pytest.mark.parametrize(
    ("key", "kind", "is_vital"),
    [
        ("kube-system/kube-proxy", "DaemonSet", True),
        ("kube-system/rke2-coredns-rke2-coredns", "Deployment", True),
        ("kube-system/acme-cni-node", "DaemonSet", True),
        ("kube-system/cni-metrics-helper", "Deployment", False),
        ("k8gb/k8gb-coredns", "Deployment", False),
    ],
)
def test_only_what_every_pod_needs_is_an_outage(key, kind, is_vital):
    labels = {"app": "any"}
    down = owned(pod(f"{key}-a", labels, crashing()))
    assert bool(said_live(node(), workload(key, labels, kind), down)) == is_vital
