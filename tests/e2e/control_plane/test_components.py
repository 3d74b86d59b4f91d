"""The real API server, scheduler and controller manager, as static pods of a real kubelet."""

import re

import pytest

from lab import Lab, kubelets
from lab import control_plane_faults as pods
from lab.control_plane_faults import MANIFESTS
from lab.kubeadm import Kubeadm
from tests.support import wait_for
from tests.support.operator import Operator

pytestmark = pytest.mark.kubeadm
full = pytest.mark.full

API, MANAGER, SCHEDULER = pods.PROGRAMS
POLICY = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]\n"


@pytest.fixture(scope="module")
def cluster():
    with Lab({"control-a": ("kube_control_plane", "etcd")}) as lab:
        yield Kubeadm(lab)


@pytest.fixture
def node(cluster):
    return cluster.lab["control-a"]


@pytest.fixture
def operator(cli, cluster, node):
    before = {name: pods.manifest(node, name) for name in pods.PROGRAMS}
    made = Operator(cli, cluster)
    yield made
    for name, text in before.items():
        if node.run(f"cat {MANIFESTS}/{name}.yaml*", check=False) != text:
            node.run(f"rm -f {MANIFESTS}/{name}.yaml?*")
            kubelets.write(node, f"{MANIFESTS}/{name}.yaml", text, "600")
            node.run("systemctl stop kubelet")
            pods.kill(node, *pods.PROGRAMS)
            node.run("systemctl start kubelet")
            made.waits_until_healthy()


def break_with(node, program, *flags, change=("", "")):
    text = pods.with_flags(pods.manifest(node, program), program, *flags)
    pods.install(node, program, text.replace(*change))


def test_every_fault_of_one_manifest_is_fixed_in_one_restart(operator, node):
    kubelets.write(node, "/etc/kubernetes/audit.yaml", POLICY)
    added = ["--insecure-port=0", "--feature-gates=RemoveSelfLink=false,WatchLsit=false"]
    added += [
        "--audit-policy-file=/etc/kubernetes/audit.yaml",
        "--audit-log-path=-",
        "--profilling=false",
    ]
    text = pods.with_flags(pods.manifest(node, API), API, *added)
    for old, new in (("NodeRestriction", "NodeRestricton"), ("127.0.0.1:2379", "127.0.0.1:2479")):
        text = text.replace(old, new)
    pods.install(node, API, text.replace("apiserver.key", "apiserver.kye"))
    broken = pods.manifest(node, API)
    errors = [each["subject"] for each in operator.findings() if each["id"].startswith("control-")]
    assert {subject.removeprefix(f"{API}/") for subject in errors} == {
        *("--insecure-port", "--profilling", "RemoveSelfLink", "WatchLsit", "NodeRestricton"),
        *("--audit-policy-file", "--etcd-servers", "--tls-private-key-file"),
    }
    operator.sees(f"control-plane.flag-refused:{API}/--insecure-port", "control-a")
    operator.fix()
    fixed = pods.manifest(node, API)
    for line in (
        "--profiling=false",
        "--feature-gates=WatchList=false",
        "=NodeRestriction",
        "type: File\n",
    ):
        assert line in fixed
    assert operator.runs_a_pod_on("control-a")
    assert operator.run("status").code == 0
    operator.roll_back()
    assert pods.manifest(node, API) == broken


@pytest.mark.full
def test_a_missing_manifest_is_moved_back_with_allow(operator, node):
    good = pods.manifest(node, SCHEDULER)
    node.run(f"mv {MANIFESTS}/{SCHEDULER}.yaml /etc/kubernetes/")
    wait_for(lambda: not pods.pids(node, SCHEDULER))
    operator.sees(f"control-plane.manifest-missing:{SCHEDULER}/{SCHEDULER}.yaml", "control-a")
    operator.fix(*operator.is_refused("on purpose"))
    assert (pods.manifest(node, SCHEDULER), operator.runs_a_pod_on("control-a")) == (good, True)
    operator.roll_back()
    assert (
        node.run(f"cat /etc/kubernetes/{SCHEDULER}.yaml; rm /etc/kubernetes/{SCHEDULER}.yaml")
        == good
    )
    assert not pods.pids(node, SCHEDULER)


@full
@pytest.mark.parametrize(
    ("program", "flags", "change", "key"),
    [
        (SCHEDULER, ["--port=0"], ("", ""), "flag-refused:{}/--port"),
        (MANAGER, ["--node-monitor-period 5s"], ("", ""), "flag-refused:{}/--node-monitor-period"),
        (
            MANAGER,
            [],
            ("--leader-elect=true", "--leader-elect=ture"),
            "flag-refused:{}/--leader-elect",
        ),
        (SCHEDULER, [], ("port: probe-port", "port: 10251"), "probe-misses:{}/livenessProbe"),
        (
            API,
            [],
            ("https://127.0.0.1:2379", "http://127.0.0.1:2379"),
            "etcd-servers:{}/--etcd-servers",
        ),
        (API, [], ("Node,RBAC", "Node,RBCA"), "plugin-refused:{}/RBCA"),
        (SCHEDULER, ["--feature-gates=WatchList=ture"], ("", ""), "gate-refused:{}/WatchList"),
        (
            SCHEDULER,
            ["--port=0"],
            ("- --leader", "  - --leader"),
            "manifest-slip:{}/--leader-elect",
        ),
        (
            SCHEDULER,
            [],
            ("- kube-scheduler", "- kube-schedulerr"),
            "manifest-slip:{}/kube-schedulerr",
        ),
        (
            SCHEDULER,
            [],
            ("  path: /etc/kubernetes/scheduler", "  path: /etc/kubernetes/other"),
            "file-missing:{}//etc/kubernetes/other.conf",
        ),
    ],
)
def test_one_fault_is_fixed(operator, node, program, flags, change, key):
    break_with(node, program, *flags, change=change)
    broken = pods.manifest(node, program)
    operator.sees(f"control-plane.{key.format(program)}", "control-a")
    operator.fix()
    assert operator.runs_a_pod_on("control-a")
    if program == SCHEDULER:
        operator.roll_back()
        assert pods.manifest(node, program) == broken


@full
def test_a_manifest_that_the_kubelet_refuses_for_a_tab_is_corrected(operator, node):
    good = pods.manifest(node, SCHEDULER)
    broken = good.replace("    - --leader", "\t- --leader")
    kubelets.write(node, f"{MANIFESTS}/{SCHEDULER}.yaml", broken, "600")
    wait_for(lambda: not pods.pids(node, SCHEDULER))
    operator.sees(f"control-plane.manifest-slip:{SCHEDULER}/--leader-elect", "control-a")
    operator.fix()
    assert (pods.manifest(node, SCHEDULER), operator.runs_a_pod_on("control-a")) == (good, True)
    operator.roll_back()
    assert (pods.manifest(node, SCHEDULER), pods.pids(node, SCHEDULER)) == (broken, set())


@full
@pytest.mark.parametrize(
    ("program", "change", "key"),
    [
        (API, ("pki/etcd/ca.crt", "pki/ca.crt"), "flag-differs:{}/--etcd-cafile"),
        (API, ("10.96.0.0/12", "10.96.0.0/33"), "flag-differs:{}/--service-cluster-ip-range"),
        (API, ("pki/sa.pub", "pki/WRONG.pub"), "file-missing:{}/--service-account-key-file"),
        (MANAGER, ("controllers=*,", "controllers="), "controllers-off:{}/--controllers"),
    ],
)
def test_kubeadms_value_is_set_again_with_allow(operator, node, program, change, key):
    good = pods.manifest(node, program)
    break_with(node, program, change=change)
    operator.sees(f"control-plane.{key.format(program)}", "control-a")
    operator.fix(*operator.is_refused("on purpose"))
    assert (pods.manifest(node, program), operator.runs_a_pod_on("control-a")) == (good, True)


@full
def test_kubeadm_writes_a_deleted_manifest_again_from_what_etcd_holds(operator, node):
    good = pods.manifest(node, API)
    node.run(f"rm {MANIFESTS}/{API}.yaml")
    pods.kill(node, API)
    operator.fix(*operator.is_refused("lacks any flag that was added by hand"))
    assert pods.manifest(node, API) == good


@full
def test_without_ctr_the_log_names_the_flag(operator, node):
    break_with(node, SCHEDULER, "--port=0")
    node.run("mv /usr/bin/ctr /run/ctr")
    try:
        operator.fix()
    finally:
        node.run("mv /run/ctr /usr/bin/ctr")
    assert "--port=0" not in pods.manifest(node, SCHEDULER)


@full
def test_a_file_that_shadows_the_manifest_is_set_aside(operator, node):
    stray = pods.with_flags(pods.manifest(node, API), API, "--no-such=1")
    pods.install(node, API, stray, f"{API}.yaml.bak")
    operator.sees(f"control-plane.manifest-shadowed:{API}/{API}.yaml.bak", "control-a")
    operator.fix()
    assert ".bak" not in node.run(f"ls {MANIFESTS}")
    assert operator.runs_a_pod_on("control-a")
    operator.roll_back()
    assert node.run(f"cat {MANIFESTS}/{API}.yaml.bak") == stray


@full
def test_the_faults_of_a_shadowed_manifest_are_fixed_before_it_runs(operator, node):
    good, path = pods.manifest(node, SCHEDULER), f"{MANIFESTS}/{SCHEDULER}.yaml"
    kubelets.write(node, path, pods.with_flags(good, SCHEDULER, "--port=0"), "600")
    kubelets.write(node, f"{path}.bak", good, "600")
    node.run("systemctl restart kubelet; sleep 10")
    wait_for(lambda: pods.pids(node, SCHEDULER), 60)
    operator.fix()
    assert (node.run(f"cat {path}*"), operator.runs_a_pod_on("control-a")) == (good, True)


@full
def test_the_kubelets_own_reason_for_refusing_a_manifest_is_given(operator, node):
    limited = "    resources:\n      limits: {cpu: 1m}\n"
    text = pods.manifest(node, SCHEDULER).replace("    resources:\n", limited)
    kubelets.write(node, f"{MANIFESTS}/{SCHEDULER}.yaml", text, "600")
    wait_for(lambda: not pods.pids(node, SCHEDULER), 60)
    found = operator.sees(
        f"control-plane.manifest-invalid:{SCHEDULER}/{SCHEDULER}.yaml", "control-a"
    )
    assert "cpu limit" in found["summary"]


@full
def test_the_last_working_api_server_is_restarted_only_with_allow(operator, node):
    break_with(node, API, change=("path: /livez", "path: /lievz"))
    wait_for(lambda: operator.cluster.kubectl("get", "--raw", "/readyz", check=False), 60)
    operator.sees(f"control-plane.probe-misses:{API}/livenessProbe", "control-a")
    operator.fix(*operator.is_refused("the only API server that works"))
    assert "lievz" not in pods.manifest(node, API)


@full
@pytest.mark.parametrize(
    ("flags", "change", "key"),
    [
        (
            ["--basic-auth-file=/etc/kubernetes/pki/sa.pub"],
            ("", ""),
            "flag-refused:{}/--basic-auth-file",
        ),
        (
            [],
            ("=NodeRestriction", "=NodeRestriction,PodSecurityPolicy"),
            "plugin-refused:{}/PodSecurityPolicy",
        ),
        (
            ["--encryption-provider-config=/etc/kubernetes/pki/enc.yaml"],
            ("", ""),
            "file-missing:{}/--encryption-provider-config",
        ),
        ([], ("10.22.76.11", "10.22.76.99"), "address-lost:10.22.76.99"),
        ([], (":v1.3", ":v9.3"), "image-missing:{}/image"),
    ],
)
def test_what_protects_the_cluster_or_has_no_one_answer_is_left(operator, node, flags, change, key):
    break_with(node, API, *flags, change=change)
    found = operator.sees(f"control-plane.{key.format(API)}", "control-a")
    assert f"{API}.yaml" in " ".join([*found["evidence"], found["remedy"]])
    operator.is_refused("Fix: ")


@full
def test_a_controller_manager_that_exits_once_it_leads_is_not_called_fixed(operator, node):
    flags = "--allocate-node-cidrs=true", "--pod-network-cidr=10.244.0.0/16"
    text = re.sub(r".*--cluster-cidr.*\n", "", pods.manifest(node, MANAGER))
    pods.install(node, MANAGER, broken := pods.with_flags(text, MANAGER, *flags))
    (allow,) = operator.is_refused("may stand for")
    answer = operator.run("fix", "--yes", f"--allow={allow}")
    assert (answer.code, pods.manifest(node, MANAGER)) == (4, broken), answer.out


@full
def test_a_kubelet_that_the_api_server_forbids_is_an_error(operator, node):
    break_with(node, API, change=("Node,RBAC", "RBAC"))

    def silent():
        return [each for each in operator.findings() if each["id"] == "health.kubelet-silent"]

    wait_for(silent, 90)
    assert "--authorization-mode" in silent()[0]["remedy"]


@full
def test_a_port_that_is_taken(operator, node):
    node.run("systemctl stop kubelet")
    pods.kill(node, SCHEDULER)
    node.run("sleep 0.5")
    node.listen(10259)
    node.run("systemctl start kubelet; sleep 4")
    found = operator.sees(f"control-plane.port-taken:{SCHEDULER}/tcp/10259", "control-a")
    node.run(f"kill {found['evidence'][0].split()[1]}; systemctl restart kubelet")
    operator.waits_until_healthy()


@full
def test_an_unknown_cause_is_an_error_with_the_line_that_matters(operator, node):
    break_with(node, API, "--max-requests-inflight=-1")
    assert (
        "max-requests-inflight"
        in operator.sees("health.api-server-down:tcp/6443", "control-a")["summary"]
    )


@full
def test_kubeadm_would_bring_the_fault_back(operator, node):
    kubectl = operator.cluster.kubectl
    stored = kubectl("get", "-n", "kube-system", "configmap/kubeadm-config", "-oyaml")
    extra = "scheduler:\n      extraArgs:\n      - {name: port, value: '0'}"
    kubectl("replace", "-f", "-", stdin=stored.replace("scheduler: {}", extra))
    break_with(node, SCHEDULER, "--port=0")
    assert "The next `kubeadm upgrade`" in operator.fix().out
    (warning,) = [each for each in operator.findings() if each["severity"] == "warning"]
    assert (warning["id"], warning["subject"]) == (
        "control-plane.kubeadm-config",
        f"{SCHEDULER}/--port",
    )


@full
def test_a_scheduler_that_runs_with_a_wrong_server_shows_its_log(operator, node):
    def with_port(old, new):
        node.run(f"sed -i 's/:{old}/:{new}/' /etc/kubernetes/scheduler.conf")
        pods.kill(node, SCHEDULER)
        node.run("systemctl restart kubelet")

    with_port(6443, 8443)
    wait_for(lambda: "health.lease-expired" in [f["id"] for f in operator.findings()], 120)
    found = operator.first_error()
    with_port(8443, 6443)
    assert (":8443" in found["evidence"][-1], "scheduler.conf" in found["remedy"]) == (True, True)
    operator.waits_until_healthy()
