"""What a lab cannot hold, from made-up facts: clocks, versions, and other clusters' etcd."""

import pytest

from kuberemedy.core.snapshot import ClusterState, Node, Snapshot
from kuberemedy.planning.analysis import make_plan

SOCKET, CONFIG = "/run/containerd/containerd.sock", "/var/lib/kubelet/config.yaml"
GIB = 1 << 30


def node(group="kube_node", down=False, clock=0, kubelet=(), containerd=(), etcd=(), **facts):
    own = {"name": "n", "version": "v1.34.3", "config": CONFIG, "is_json": False, "kubeconfig": ""}
    own |= {"started": 0 if down else 9, "settings": {}, "refusals": [], **dict(kubelet)}
    runtime = {"config": "/c.toml", "started": 9, "version": "1.7.0", "socket": SOCKET}
    every = {
        "disks": [],
        "kubelet": own,
        "containerd": runtime | dict(containerd),
        "sockets": {SOCKET: {"path": SOCKET, "problem": ""}},
        "resolvers": {"/etc/resolv.conf": ["192.0.2.1"]},
        "files": {CONFIG: {"digest": "d", "changed": 1}, "/c.toml": {"digest": "d", "changed": 1}},
        **facts,
    }
    health = {"is_joined": True, "kubelet": {"problem": "it is not running" if down else ""}}
    return Node(
        groups=[group],
        clock_offset=clock,
        facts={"node": every, "health": health, "etcd": dict(etcd)},
    )


def planned(cluster=None, **nodes):
    return make_plan(Snapshot(taken="", nodes=nodes, cluster=cluster), ["node"])


def found(plan):
    return [(f.id, f.host, f.severity) for f in plan.findings if f.id.startswith("node.")]


def setting(name, text):
    return {"settings": {name: {"text": text, "file": CONFIG, "line": 1}}}


@pytest.mark.parametrize(
    ("offsets", "blamed"),
    [
        ([0, 59], []),
        ([3600], ["a"]),
        ([0, 0, -200], ["c"]),
        ([900, 900, 0], ["a", "b"]),
        ([900, 905], [None]),
    ],
)
def test_the_clock_that_differs_from_the_most_is_blamed(offsets, blamed):
    plan = planned(**{name: node(clock=each) for name, each in zip("abc", offsets, strict=False)})
    assert [host for _, host, _ in found(plan)] == blamed


@pytest.mark.parametrize(
    ("version", "is_far"),
    [("v1.34.9", False), ("v1.31.0", False), ("v1.30.9", True), ("v1.35.0", True)],
)
def test_versions_are_compared_with_the_api_server_down(version, is_far):
    plan = planned(
        a=node("kube_control_plane", api_server="v1.34.3"), b=node(kubelet={"version": version})
    )
    assert found(plan) == ([("node.version-skew", "b", "error")] if is_far else [])


@pytest.mark.parametrize(("version", "refuses"), [("v1.34.3", False), ("v1.35.0", True)])
def test_cgroup_v1_is_refused_by_default_from_1_35(version, refuses):
    plan = planned(a=node(down=True, kubelet={"version": version}, has_cgroup_v2=False))
    (step,) = plan.steps
    assert [risk.allow for risk in step.risks] == (
        ["node.cgroup-version:failCgroupV1"] if refuses else []
    )
    assert [edit["new"] for edit in step.change["edits"]] == (
        ["failCgroupV1: false"] if refuses else []
    )


@pytest.mark.parametrize(
    ("version", "has_v2", "severities"),
    [("1.7.0", True, ["error"]), ("1.7.0", False, ["warning"]), ("2.0.0", True, [])],
)
def test_a_cgroup_driver_that_differs(version, has_v2, severities):
    runtime = {
        "version": version,
        "driver_places": [{"text": "false", "file": "/c.toml", "line": 7}],
    }
    facts = {"has_systemd": True, "has_cgroup_v2": has_v2}
    plan = planned(a=node(kubelet=setting("cgroupDriver", "systemd"), containerd=runtime, **facts))
    assert [severity for *_, severity in found(plan)] == severities
    for step in plan.steps:
        assert (step.change["restart"], len(step.risks)) == (["containerd"], 1)
        assert step.change["edits"] == [
            {"file": "/c.toml", "line": 7, "old": "false", "new": "true"}
        ]


@pytest.mark.parametrize(
    ("free", "threshold", "is_full"),
    [(11, "", False), (9, "", True), (9, "1Gi", False), (0, "0%", True)],
)
def test_a_disk_is_full_by_the_kubelets_own_threshold(free, threshold, is_full):
    disk = {
        "folders": ["/var/lib/kubelet"],
        "size": 100 * GIB,
        "free": free * GIB,
        "inodes": 0,
        "free_inodes": 0,
    }
    stated = setting("nodefs.available", threshold) if threshold else {}
    assert bool(found(planned(a=node(disks=[disk], kubelet=stated)))) == is_full


@pytest.mark.parametrize(
    ("word", "message", "meant"),
    [
        ("/opt/kubelet", "/opt/kubelet is not installed", ["/usr/bin/kubelet"]),
        ("/var/lib/kubelet/config.yml", "open config.yml: no such file or directory", [CONFIG]),
        ("/srv/other.yaml", "open other.yaml: no such file or directory", []),
        ('"110"', "cannot unmarshal string into field maxPods of type int32", ["110"]),
        ("many", "cannot unmarshal string into field maxPods of type int32", []),
        ("hairpin-vet", 'option "hairpin-vet": take "none" or "hairpin-veth"', ["hairpin-veth"]),
    ],
)
def test_a_refused_word_is_corrected_only_if_it_has_one_reading(word, message, meant):
    refusal = {"message": message, "places": [{"text": word, "file": CONFIG, "line": 1}]}
    facts = {"installed": "/usr/bin/kubelet", "exists": {CONFIG: True}}
    plan = planned(a=node(down=True, kubelet={"refusals": [refusal]}, **facts))
    assert found(plan) == [("node.kubelet-config", "a", "error")]
    assert [edit["new"] for step in plan.steps for edit in step.change["edits"]] == meant


def member(cluster, *ids):
    view = {"cluster": cluster, "members": [{"id": each} for each in ids]}
    return node("etcd", etcd={"processes": [{"arguments": [], "view": view}]})


@pytest.mark.parametrize(
    ("other", "cluster", "may_start"),
    [
        (member("c1", "m1", "m2"), None, True),
        (member("c1", "m2"), None, False),
        (member("c2", "m1"), None, False),
        (node("etcd"), None, True),
        (node("etcd"), ClusterState(server="https://up"), False),
        (Node(groups=["etcd"], error="no route"), None, False),
    ],
)
def test_a_kubelet_over_etcd_data_starts_only_if_no_live_cluster_disowns_it(
    other, cluster, may_start
):
    stopped = node("etcd", down=True, etcd={"stores": {"/wal": {"cluster": "c1", "member": "m1"}}})
    plan = planned(cluster, a=stopped, b=other)
    assert (bool(plan.steps), bool(plan.unmended)) == (may_start, not may_start)


def test_servers_go_one_at_a_time_and_one_worker_goes_before_the_others():
    nodes = {name: node(down=True) for name in "abc"}
    nodes |= {name: node("kube_control_plane", down=True) for name in "xy"}
    order = [(step.host, step.phase) for step in planned(**nodes).steps]
    assert order == [("x", 0), ("y", 0), ("a", 0), ("b", 1), ("c", 1)]


@pytest.mark.parametrize(
    ("line", "subjects"),
    [
        ("maxPods: 110", []),
        ("maxPods: many", ["maxPods"]),
        ("cgroupDriver: systemD", ["cgroupDriver"]),
        ("staticPodpath: /etc/kubernetes/manifests", ["staticPodpath"]),
        ("staticPodPath: /etc/kubernetes/manifest", ["staticPodPath"]),
        ("staticPodPath: /etc/kubelet.d", []),
        ("a: b\n\tc: d", ["config.yaml"]),
    ],
)
def test_a_pasted_configuration(cli, tmp_path, line, subjects):
    header = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
    (file := tmp_path / "config.yaml").write_text(f"{header}{line}\n")
    answer = cli("diagnose", file, "--json")
    assert answer.code == (1 if subjects else 0), answer.err
    assert [each["subject"] for each in answer.json["findings"]] == subjects
    assert "not-checked" in [each["state"] for each in answer.json["account"]]
