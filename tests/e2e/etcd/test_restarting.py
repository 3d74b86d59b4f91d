"""A sole member's flags and data, under a real kubelet."""

import json

import pytest

from lab import etcd_faults, kubelets
from lab.kubeadm import ETCD_MANIFEST
from tests.support import playbook, wait_for
from tests.support.etcd import real
from tests.support.etcd.real import MEMBER, finding, ids, manifest, reads_the_key, states

pytestmark = pytest.mark.kubeadm

FIXED = (0, [("a", "confirmed")])
ARGUMENTS = "for p in /proc/[0-9]*; do ! grep -qx etcd $p/comm || tr '\\0' ' ' < $p/cmdline; done"
END_THE_API_SERVER = (
    "for p in /proc/[0-9]*; do ! grep -qsx kube-apiserver $p/comm || kill -9 ${p#/proc/}; done"
)


@pytest.fixture
def cluster(request):
    """Each test has its own, because it needs other options or destroys the only member."""
    with real.cluster_of({"a": MEMBER}, **getattr(request, "param", {})) as made:
        yield made


def arguments(node):
    return node.run(ARGUMENTS, check=False)


def outcome(answer):
    return answer.code, states(answer)


def take_effect(cluster, node, flag):
    wait_for(lambda: flag in arguments(node), 90)
    cluster.wait_for_etcd(node.name)


@pytest.mark.full
@pytest.mark.parametrize("cluster", [{"api_servers": 1}], indirect=True, ids=["api-server"])
def test_with_the_api_server_down_the_kubelet_is_restarted_and_the_cluster_comes_back(cli, cluster):
    lab, run, node = cluster.lab, real.command(cli, cluster.lab), cluster.lab["a"]
    answer = run("diagnose")
    assert (answer.code, ids(answer), answer.json["assumptions"]) == (0, set(), [])
    assert "not-checked" not in [
        each["state"] for each in answer.json["account"] if each["kind"] == "part"
    ]

    config = json.loads(cluster.kubectl("get", "-nkube-system", "cm/kubeadm-config", "-ojson"))
    config["data"]["ClusterConfiguration"] = (
        config["data"]["ClusterConfiguration"]
        .replace(
            "  local:\n",
            "  local:\n    extraArgs:\n    - {name: quota-backend-bytes, value: 8GB}\n",
        )
        .replace("    extraArgs: []\n", "")
    )
    cluster.kubectl("replace", "-f", "-", stdin=json.dumps(config))
    etcd_faults.set_flag(node, "quota-backend-bytes", "8GB")
    etcd_faults.wait_for_log(node, "invalid value")
    # As after a reboot: a running API server would still answer the kubelet from its cache.
    node.run(f"systemctl stop kubelet; {END_THE_API_SERVER}; systemctl start kubelet")

    code, _, result = playbook("kuberemedy.k8s.fix", lab.inventory, "-e", "kuberemedy_only=etcd")
    assert code == 0
    assert "after the kubelet was restarted" in str(result["changes"][0]["proofs"])
    assert [(f["id"], f["subject"]) for f in result["findings"]] == [
        ("etcd.kubeadm-config", "--quota-backend-bytes")
    ]
    wait_for(lambda: cluster.kubectl("get", "nodes", check=False), 240)


@pytest.mark.full
@pytest.mark.parametrize("cluster", [{"stuck_kubelets": True}], indirect=True, ids=["stuck"])
def test_a_stray_is_moved_away_under_a_kubelet_that_ignores_changes(cli, cluster):
    run, node = real.command(cli, cluster.lab), cluster.lab["a"]
    node.run(f"cp -p {ETCD_MANIFEST} {ETCD_MANIFEST}.123.2026-01-01@03:00:00~")
    etcd_faults.set_flag(node, "snapshot-count", "9000")
    folder = "cd /etc/kubernetes/manifests; stat -c '%n %a' $(ls -A); cat *"
    before = node.run(folder)

    answer = run("fix")
    assert outcome(answer) == (1, [])
    assert "--allow etcd.restart:a" in answer.json["unmended"][0]["reason"]
    assert outcome(run("fix", "--check", "--allow", "etcd.restart:a")) == (1, [])
    assert node.run(folder) == before

    assert outcome(run("fix", "--allow", "etcd.restart:a")) == FIXED
    assert arguments(node).count("--snapshot-count=9000") == arguments(node).count("--name") == 1
    assert node.run("ls -A /etc/kubernetes/manifests").split() == ["etcd.yaml"]
    assert outcome(run("fix")) == (0, [])

    assert outcome(run("rollback")) == (0, [("a", "rolled-back")])
    assert node.run(folder) == before
    assert "--snapshot-count=10000" in arguments(node)
    assert reads_the_key(cluster, "a")


def test_an_edit_that_does_not_bring_etcd_up_is_put_back(cli, cluster):
    run, node = real.command(cli, cluster.lab), cluster.lab["a"]
    etcd_faults.set_flag(node, "listen-metrics-urls", "http://127.0.0.1:2391")
    take_effect(cluster, node, ":2391")
    node.listen(2381)
    before = manifest(node)

    answer = run("fix", "--allow", "etcd.restart:a")
    assert outcome(answer) == (4, [("a", "undone")])
    assert "address already in use" in answer.json["changes"][0]["detail"]
    assert manifest(node) == before
    assert reads_the_key(cluster, "a")


def test_data_inside_the_container_is_never_lost(cli, cluster):
    lab, run, node = cluster.lab, real.command(cli, cluster.lab), cluster.lab["a"]
    allow = ["--allow", "etcd.data-outside-mounts:a"]
    etcd_faults.set_flag(node, "data-dir", '"/var/lib/etcd"')
    take_effect(cluster, node, '"/var/lib/etcd"')
    assert not reads_the_key(cluster, "a")
    assert outcome(run("fix", "--allow", "etcd.restart:a")) == (1, [])
    assert outcome(run("fix", *allow)) == FIXED
    assert reads_the_key(cluster, "a")

    etcd_faults.set_flag(node, "data-dir", "/srv/kv")
    take_effect(cluster, node, "/srv/kv")
    cluster.etcdctl("a", "put", "only-inside", "x")
    answer = run("fix", *allow)
    assert outcome(answer) == (1, [])
    assert "holds another" in answer.json["unmended"][0]["reason"]

    node.run("mv /var/lib/etcd/member /var/lib/stale")
    with real.writing(cluster, "a", "a") as (acknowledged, _):
        for stage in ("snapshot", "copied"):
            assert run("fix", *allow, inventory=real.dying_at(lab, stage)).code == 5
            cluster.etcdctl("a", "put", f"after {stage}", "x")
        answer = run("fix")
    assert outcome(answer) == FIXED
    assert cluster.etcdctl("a", "get", "after copied")
    assert "a snapshot was verified first" in answer.json["changes"][0]["proofs"]
    assert node.run("ls /var/lib/etcd/member/wal/*.wal")
    assert cluster.etcdctl("a", "get", "only-inside")
    assert acknowledged
    assert set(acknowledged) <= real.written(cluster, "a")
    assert "its data has moved" in run("rollback").json["changes"][0]["detail"]

    broken = manifest(node).replace("    - etcd\n", "    - etcd\n   - --debug\n")
    kubelets.write(node, ETCD_MANIFEST, broken, "600")
    answer = run("fix", *allow)
    assert outcome(answer) == (1, [])
    line = broken.splitlines().index("   - --debug") + 1
    assert f"line {line}" in finding(answer, "etcd.manifest-invalid")["evidence"][0]
    assert manifest(node) == broken
