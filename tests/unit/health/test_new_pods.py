from datetime import UTC, datetime

import pytest
import yaml

from kuberemedy.core.snapshot import ClusterState, Document, Node, Snapshot
from kuberemedy.planning.analysis import make_plan

NOW = 1_800_000_000
SERVED = {"nodes": "v1", "pods": "v1", "events": "v1"}
NO_RUNC = "Failed to create pod sandbox: fork/exec /usr/bin/runc: permission denied"
NO_GVISOR = 'failed to get sandbox runtime: no runtime for "gvisor" is configured'
BAD_SYSCTL = "container init: write /proc/sys/net/ipv4/ip_local_port_range: invalid argument"
OVER_QUOTA = {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}
FULL_AND_SMALL = "1 Insufficient cpu, 1 Too many pods"
TAINT = {"taints": [{"key": "maintenance", "effect": "NoSchedule"}]}


def ago(seconds):
    return datetime.fromtimestamp(NOW - seconds, UTC).isoformat().replace("+00:00", "Z")


def made(kind, name, age=1000, namespace="default", **more):
    metadata = {"name": name, "creationTimestamp": ago(age)}
    metadata |= {} if kind == "Node" else {"namespace": namespace}
    version = "coordination.k8s.io/v1" if kind == "Lease" else "v1"
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **more}


def node(name="a", ready="True", **spec):
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    return made("Node", name, spec=spec, status=status)


def pending(age, refusal="", **spec):
    conditions = [{"type": "PodScheduled", "status": "False", "message": refusal}]
    status = {"phase": "Pending", "conditions": conditions if refusal else []}
    return made(
        "Pod", "new", age, spec={"schedulerName": "default-scheduler", **spec}, status=status
    )


def no_sandbox(seconds):
    about = {"involvedObject": {"kind": "Pod", "name": "new"}, "reason": "FailedCreatePodSandBox"}
    return made("Event", "e", **about, message=NO_RUNC, lastTimestamp=ago(seconds))


def no_mount(seconds):
    found = no_sandbox(seconds) | {"reason": "FailedMount", "message": "failed to sync cache"}
    return found | {"metadata": found["metadata"] | {"name": "mount"}}


def running(age, **spec):
    status = {"phase": "Running", "podIP": "10.0.0.9"}
    return made("Pod", "other", age, spec={"nodeName": "a", **spec}, status=status)


def no_token(why):
    return no_mount(5) | {"message": f'SetUp failed for volume "kube-api-access-a" : {why}'}


def tolerating(key):
    return running(99, tolerations=[{"key": key}])


def available(status, seconds):
    return {"type": "Available", "status": status, "lastTransitionTime": ago(seconds)}


def deployment(age, *conditions, **spec):
    spec = {"replicas": 1, "template": {"metadata": {"labels": {"a": "b"}}}, **spec}
    status = {"conditions": list(conditions)}
    return made("Deployment", "d", age, apiVersion="apps/v1", spec=spec, status=status)


def limited(most):
    found = node()
    found["status"]["allocatable"] = {"pods": str(most)}
    return found


LEASE = made("Lease", "kube-scheduler", namespace="kube-system", spec={})
MANAGER = made("Lease", "kube-controller-manager", namespace="kube-system", spec={})


def plan_of(objects, ahead=0, **more):
    state = ClusterState(server="s", objects=objects, served=SERVED, read_at=NOW, **more)
    return make_plan(Snapshot(taken=ago(-ahead), cluster=state), ["health"])


@pytest.mark.parametrize(
    ("objects", "code", "names"),
    [
        ([node(), pending(90, nodeName="a"), no_sandbox(5)], 1, ["pods-not-starting"]),
        ([node(), pending(10, nodeName="a"), no_sandbox(9)], 3, ["pods-not-starting"]),
        ([node(), pending(90, nodeName="a"), no_sandbox(89)], 0, []),
        ([node(), pending(90, nodeName="a")], 0, []),
        ([node(), pending(90, nodeName="a"), no_sandbox(5), running(20)], 0, []),
        (
            [node(), pending(90, nodeName="a"), no_sandbox(5), running(20, hostNetwork=True)],
            1,
            ["pods-not-starting"],
        ),
        ([node(ready="False"), pending(90, nodeName="a"), no_sandbox(5)], 1, ["node-not-ready"]),
        ([node(), LEASE, pending(90)], 1, ["pods-not-scheduled"]),
        ([node(), LEASE, pending(10)], 3, ["pods-not-scheduled"]),
        ([node(), LEASE, pending(1)], 0, []),
        ([node(), LEASE, pending(90, schedulerName="batch")], 0, []),
        ([node(), LEASE, pending(90, "1 Insufficient cpu")], 0, []),
        ([node(unschedulable=True), node("b", unschedulable=True)], 1, ["no-node-open"]),
        ([node(unschedulable=True), node("b")], 0, []),
        ([limited(1), running(99), pending(90, "1 Too many pods")], 1, ["nodes-full"]),
        ([limited(1), running(99), pending(10, "1 Too many pods")], 3, ["nodes-full"]),
        ([limited(2), running(99), pending(90, "1 Too many pods")], 0, []),
        ([limited(1), node("b"), running(99), pending(90, FULL_AND_SMALL)], 0, []),
        ([limited(1), running(99), pending(90, FULL_AND_SMALL)], 1, ["nodes-full"]),
        ([node(**TAINT), pending(90, "1 Insufficient cpu, 1 had untolerated taint")], 0, []),
        ([node(), pending(90, nodeName="a"), no_sandbox(5) | {"message": NO_GVISOR}], 0, []),
        (
            [node(), pending(90, nodeName="a"), no_mount(89), no_sandbox(5)],
            1,
            ["pods-not-starting"],
        ),
        ([node(), pending(90, nodeName="a"), no_sandbox(5) | {"message": BAD_SYSCTL}], 0, []),
        ([node(), pending(90, nodeName="a"), no_mount(5)], 0, []),
        ([node(), pending(90, nodeName="a"), no_token("read-only")], 1, ["pods-not-starting"]),
        ([node(), pending(90, nodeName="a"), no_token('serviceaccounts "b" not found')], 0, []),
        ([node(**TAINT), pending(90, "untolerated taint"), tolerating("maintenance")], 0, []),
        ([node(**TAINT), pending(90, "untolerated taint"), tolerating("")], 1, ["no-node-open"]),
        ([node(), MANAGER, deployment(90)], 1, ["pods-not-created"]),
        ([node(), MANAGER, deployment(900, available("False", 90))], 1, ["pods-not-created"]),
        ([node(), MANAGER, deployment(900, available("False", 2))], 0, []),
        ([node(), MANAGER, deployment(900, available("True", 90))], 0, []),
        ([node(), MANAGER, deployment(900, available("False", 90), OVER_QUOTA)], 0, []),
        ([node(), MANAGER, deployment(10)], 0, []),
        ([node(), MANAGER, deployment(90, replicas=0)], 0, []),
        ([node(), MANAGER, deployment(90, paused=True)], 0, []),
        ([node(), deployment(90)], 0, []),
        ([limited(1), running(99)], 0, []),
        ([node(**TAINT)], 0, []),
        ([node(**TAINT), pending(90, "1 node(s) had untolerated taint(s)")], 1, ["no-node-open"]),
        ([node(**TAINT), node("b"), pending(90, "1 had untolerated taint, 1 too small")], 0, []),
    ],
)
def test_only_what_would_hold_up_any_pod_is_an_outage(objects, code, names):
    plan = plan_of(objects)
    found = [each.id.removeprefix("health.") for each in plan.findings if each.severity != "info"]
    assert (plan.exit_code, found) == (code, names)


@pytest.mark.parametrize("ahead", [-3600, 50, 420])
def test_the_operators_clock_does_not_matter(ahead):
    assert plan_of([node(), pending(90, nodeName="a"), no_sandbox(5)], ahead).exit_code == 1
    assert plan_of([node(), LEASE, pending(0)], ahead).exit_code == 0


def test_a_dump_that_is_read_an_hour_later_gives_the_same_error():
    text = yaml.safe_dump_all([node(), pending(90, nodeName="a"), no_sandbox(5)])
    snapshot = Snapshot(taken=ago(-3600), documents=[Document("dump.yaml", text)])
    assert [each.id for each in make_plan(snapshot, ["health"]).errors] == [
        "health.pods-not-starting"
    ]


def test_a_pod_that_no_scheduler_has_seen_counts_also_if_leases_are_forbidden():
    unread = {"leases.coordination.k8s.io": "forbidden (HTTP 403)"}
    (found,) = plan_of([node(), pending(90)], unread=unread).errors
    assert found.id == "health.pods-not-scheduled"


def test_the_runtimes_own_words_are_given():
    (found,) = plan_of([node(), pending(90, nodeName="a"), no_sandbox(5)]).errors
    assert (found.host, "runc: permission denied" in found.summary) == ("a", True)


def test_a_long_message_keeps_its_end():
    event = no_sandbox(5) | {"message": f"{'failed to create: ' * 25}runc not found"}
    (found,) = plan_of([node(), pending(90, nodeName="a"), event]).errors
    assert "runc not found" in found.summary


def test_the_finding_is_on_the_inventorys_host():
    objects = [node(), pending(90, nodeName="a"), no_sandbox(5)]
    state = ClusterState(server="s", objects=objects, served=SERVED, read_at=NOW)
    nodes = {"a.example.test": Node(groups=["workers"])}
    (found,) = make_plan(Snapshot(taken=ago(0), cluster=state, nodes=nodes), ["health"]).errors
    assert (found.host, found.subject) == ("a.example.test", "a")
