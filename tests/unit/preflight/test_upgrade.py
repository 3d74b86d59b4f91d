"""An upgrade, from manifests that kubeadm wrote and from made-up facts of nodes."""

import re
from pathlib import Path

import pytest

from kuberemedy.core import storage
from kuberemedy.core.snapshot import ClusterState, Node, Snapshot
from kuberemedy.planning import preflight
from tests.support import DATA
from tests.support.certificates import Pair

SERVER = (DATA / "control_plane/kube-apiserver.yaml").read_text()
CONTAINERD, CRI_O = "/run/containerd/containerd.sock", "/run/crio/crio.sock"
ETCD = """apiVersion: v1
kind: Pod
metadata: {{name: etcd, namespace: kube-system}}
spec:
  hostNetwork: true
  volumes: [{{name: data, hostPath: {{path: /var/lib/etcd}}}}]
  containers:
  - name: etcd
    image: registry.k8s.io/etcd:{}-0
    volumeMounts: [{{name: data, mountPath: /var/lib/etcd}}]
    command: [etcd, --data-dir=/var/lib/etcd, --experimental-initial-corrupt-check=true, {}]
"""


def own(findings):
    return [
        (f"{f['id']}:{f['subject']}", f["severity"]) for f in findings if "preflight" in f["id"]
    ]


def of_file(cli, text, version):
    Path("manifest.yaml").write_text(text)
    return own(cli("preflight", "manifest.yaml", "--to", version, "--json").json["findings"])


def server(version, flag="--v=2"):
    text = SERVER.replace("- kube-apiserver\n", f"- kube-apiserver\n    - {flag}\n")
    return re.sub(r":v1\.[\d.]+", f":v{version}.0", text)


def of_node(version, kubelet=(), containerd="1.7.28", cluster=None, **facts):
    given = {"name": "n", "version": "v1.33.4", "config": "", "is_json": False, "kubeconfig": ""}
    given |= {"started": 9, "settings": {}, "refusals": [], "gates": [], **dict(kubelet)}
    runtime = {"config": "", "started": 9, "version": containerd}
    sockets = {path: {"path": path, "problem": ""} for path in (CONTAINERD, CRI_O)}
    seen = {"disks": [], "kubelet": given, "containerd": runtime, "sockets": sockets, **facts}
    nodes = {"n": Node(groups=["kube_node"], facts={"node": seen})}
    found = reported(Snapshot(taken="", nodes=nodes, cluster=cluster), version, "node")
    return [each for each in found if each[0] != f"preflight.not-judged:{version}"]


def reported(snapshot, version, area):
    report = preflight.report(snapshot, preflight.Change(version, None, None, []), [area], [])
    return own(storage.plain(report.findings))


@pytest.mark.parametrize(
    ("flag", "last", "key"),
    [
        ("--cloud-provider=external", 32, "flag-removed:kube-apiserver/--cloud-provider"),
        ("--feature-gates=AppArmor=true", 32, "gate-refused:kube-apiserver/AppArmor"),
        ("--feature-gates=kube:NodeSwap=False", 33, "gate-refused:kube-apiserver/NodeSwap"),
        (
            "--enable-admission-plugins=NodeRestriction,PersistentVolumeLabel",
            30,
            "plugin-removed:kube-apiserver/PersistentVolumeLabel",
        ),
    ],
)
def test_an_argument_is_refused_from_the_release_that_dropped_it(cli, flag, last, key):
    assert of_file(cli, server(f"1.{last - 1}", flag), f"1.{last}") == []
    assert of_file(cli, server(f"1.{last}", flag), f"1.{last + 1}") == [
        (f"preflight.{key}", "error")
    ]


def test_a_locked_gate_may_keep_its_value(cli):
    assert of_file(cli, server("1.33", "--feature-gates=NodeSwap=true"), "1.34") == []


@pytest.mark.parametrize("version", ["1.34", "1.31"])
def test_a_skipped_version_and_a_downgrade(cli, version):
    assert of_file(cli, server("1.32"), version) == [
        ("preflight.version-skew:kube-apiserver", "error")
    ]


def test_a_version_that_is_not_known_is_no_all_clear(cli):
    Path("manifest.yaml").write_text(server("1.34"))
    answer = cli("preflight", "manifest.yaml", "--to", "v1.35.1")
    assert (answer.code, "1.30 to 1.34" in answer.out, "--programs" in answer.out) == (
        3,
        True,
        True,
    )
    answer = cli("preflight", "manifest.yaml", "--to", "1.34")
    assert (answer.code, "1.30 to 1.34" in answer.out) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "needs --to"),
        (["--to", "latest"], "such as 1.34"),
        (["--to", "1.34", "--programs", "."], "has none of"),
        (["--ruleset", "missing"], "There is no"),
        (["--turn-on", "ufw"], "give -i"),
    ],
)
def test_bad_input(cli, arguments, cause):
    answer = cli("preflight", DATA / "control_plane", *arguments)
    assert (answer.code, cause in answer.err) == (2, True), answer


def test_etcd_under_the_release_that_kubeadm_installs(cli):
    def found(now, flag, version):
        return [severity for _, severity in of_file(cli, ETCD.format(now, flag), version)]

    assert found("3.5.26", "--name=a", "1.34") == found("3.5.16", "--enable-v2=true", "1.33") == []
    assert (
        found("3.5.26", "--enable-v2=true", "1.34")
        == found("3.4.23", "--name=a", "1.34")
        == ["error"]
    )
    assert found("3.5.16", "--name=a", "1.34") == found("3.5.25", "--name=a", "1.34") == ["warning"]


def test_a_kubelets_flags_and_gates():
    gates = [{"text": "SidecarContainers=false", "file": "/config.yaml", "line": 7}]
    assert of_node("1.34", {"flags": ["--config", "--register_schedulable"], "gates": gates}) == [
        ("preflight.flag-removed:kubelet/--register_schedulable", "error"),
        ("preflight.gate-refused:kubelet/SidecarContainers", "error"),
    ]
    assert of_node("1.34", {"gates": None}) == [("preflight.not-judged:n", "warning")]


def test_a_flag_that_kubeadm_removes_by_itself_is_a_warning():
    flags = ["--pod-infra-container-image"]
    by_hand, by_kubeadm = ({"flags": flags, "flags_of_kubeadm": each} for each in ([], flags))
    assert [of_node("1.35", each)[0][1] for each in (by_hand, by_kubeadm)] == ["error", "warning"]


def test_a_containerd_that_the_kubelet_does_not_use_may_be_old():
    kubelet = {"settings": {"containerRuntimeEndpoint": {"text": f"unix://{CRI_O}"}}}
    assert of_node("1.34", kubelet, containerd="1.5.9") == []


def test_a_kubelet_before_1_25_may_be_only_two_versions_behind():
    assert of_node("1.28", {"version": "v1.25.0"}) == []
    assert of_node("1.27", {"version": "v1.24.0"}) == [
        ("preflight.version-skew:kubelet/v1.24.0", "error")
    ]


def test_cgroups_the_runtime_and_old_parts():
    allowed = {"settings": {"failCgroupV1": {"text": "false"}}}
    assert (
        of_node("1.34", has_cgroup_v2=False) == of_node("1.35", allowed, has_cgroup_v2=False) == []
    )
    assert of_node("1.35", has_cgroup_v2=False, containerd="1.6.20") == [
        ("preflight.cgroup-version:failCgroupV1", "error"),
        ("preflight.runtime-too-old:containerd/1.6.20", "warning"),
    ]
    pod = {"spec": {"containers": [{"image": "registry:5000/kube-proxy:v1.30.1"}]}}
    proxy = {"apiVersion": "apps/v1", "kind": "DaemonSet", "spec": {"template": pod}}
    proxy["metadata"] = {"name": "kube-proxy", "namespace": "kube-system"}
    old = {"kubelet": {"version": "v1.30.1"}, "cluster": ClusterState(server="s", objects=[proxy])}
    assert of_node("1.33", **old) == []
    assert [key for key, _ in of_node("1.34", **old)] == [
        "preflight.version-skew:kubelet/v1.30.1",
        "preflight.version-skew:kube-proxy",
    ]


@pytest.mark.parametrize(
    ("days", "key", "warnings"), [(3000, "matches", 0), (3000, "missing", 1), (200, "matches", 1)]
)
def test_certificates_that_the_upgrade_leaves_to_expire(days, key, warnings):
    ca = Pair("kubernetes", days=days)
    files = {
        "/etc/kubernetes/pki/ca.crt": {"pem": ca.pem, "key": key},
        "/etc/kubernetes/pki/apiserver.crt": {"pem": Pair("a", ca, 100).pem, "key": "matches"},
    }
    node = Node(groups=["masters"], facts={"certificates": {"files": files, "kubeconfigs": {}}})
    found = reported(Snapshot(taken=storage.now(), nodes={"a": node}), "1.34", "certificates")
    assert found == [("preflight.not-renewed:/etc/kubernetes/pki/ca.crt", "warning")] * warnings


@pytest.mark.parametrize(
    ("flag", "before", "after"),
    [("--insecure-port", "1.23", "1.24"), ("--cloud-provider", "1.32", "1.33")],
)
def test_preflight_and_a_diagnosis_know_the_same_removed_flags(cli, flag, before, after):
    old = server(before, f"{flag}=0")
    assert (f"preflight.flag-removed:kube-apiserver/{flag}", "error") in of_file(cli, old, after)
    Path("manifest.yaml").write_text(server(after, f"{flag}=0"))
    assert f"removed in {after}" in cli("diagnose", "manifest.yaml").out
