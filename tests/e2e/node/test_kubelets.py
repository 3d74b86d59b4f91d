"""A real kubelet and a real containerd, under the lab's STAND-IN for systemctl."""

import time

import pytest

from lab import Lab, images, kubelets
from lab import control_plane_faults as pods
from lab.kubeadm import Kubeadm
from tests.support import wait_for
from tests.support.operator import Operator

pytestmark = pytest.mark.kubeadm
full = pytest.mark.full

NODES = {"control-a": ("kube_control_plane", "etcd"), "worker-b": ("kube_node",)}
FLAGS, CONFIG = "/var/lib/kubelet/kubeadm-flags.env", "/var/lib/kubelet/config.yaml"
CONTAINERD = "/etc/containerd/config.toml"
KUBECONFIG = "/etc/kubernetes/kubelet.conf"
KEPT = (FLAGS, CONFIG, CONTAINERD, KUBECONFIG)


@pytest.fixture(scope="module")
def cluster():
    with Lab(NODES) as lab:
        yield Kubeadm(lab)


@pytest.fixture
def operator(cli, cluster):
    before = {node: files(node) for node in cluster.lab.nodes.values()}
    yield Operator(cli, cluster)
    for node, texts in before.items():
        if files(node) != texts or not all(pods.pids(node, n) for n in ("kubelet", "containerd")):
            for path, text in texts.items():
                kubelets.write(node, path, text)
            node.run("systemctl restart containerd; sleep 1; systemctl restart kubelet; sleep 2")


def files(node):
    return {path: node.run(f"cat {path}") for path in KEPT}


def edit(node, path, script, unit="kubelet"):
    node.run(f"sed -i '{script}' {path}; systemctl restart {unit}; sleep 2")


def test_flags_are_fixed_by_the_smallest_edit_and_the_fix_is_rolled_back(operator):
    worker = operator.lab["worker-b"]
    worker.run(f"sed -i '1i # Was --network-plugin=cni' {FLAGS}")
    good = worker.run(f"cat {FLAGS}")
    edit(worker, FLAGS, '2s/="/="--network-plugin=cni /; s/--node-ip/--node-iq/')
    broken = files(worker)
    assert FLAGS in operator.sees("node.kubelet-flag:--network-plugin", "worker-b")["evidence"][0]
    fixed = operator.fix()
    assert worker.run(f"cat {FLAGS}") == good
    assert worker.run("cat /etc/kubernetes/kuberemedy/*/*flags.env") == broken[FLAGS]
    assert operator.runs_a_pod_on("worker-b"), fixed.out
    assert operator.run("status").code == 0
    operator.roll_back()
    assert (files(worker), pods.pids(worker, "kubelet")) == (broken, set())


@pytest.mark.parametrize("name", ["io.containerd.grpc.v1.cri", pytest.param("cri", marks=full)])
def test_cri_is_turned_on_and_stopped_services_are_started(operator, name):
    worker = operator.lab["worker-b"]
    good = files(worker)
    worker.run("systemctl stop kubelet")
    edit(
        worker,
        CONTAINERD,
        f's/^disabled_plugins = \\[/&\\n  "{name}",/',
        "containerd",
    )
    broken = files(worker)
    operator.sees("node.cri-disabled:cri", "worker-b")
    operator.fix()
    assert (files(worker), operator.runs_a_pod_on("worker-b")) == (good, True)
    operator.roll_back()
    assert (files(worker), pods.pids(worker, "kubelet")) == (broken, set())


@pytest.mark.parametrize(
    ("path", "script", "key"),
    [
        (
            CONFIG,
            "s|^resolvConf.*|resolvConf: /run/none/resolv.conf # ours|",
            "resolv-conf:resolvConf",
        ),
        (
            CONFIG,
            "s|containerd.sock|contianerd.sock|",
            "runtime-socket:/run/containerd/contianerd.sock",
        ),
        (
            CONFIG,
            "s|^featureGates:|&\\n  DynamicKubeletConfig: true|",
            "kubelet-flag:DynamicKubeletConfig",
        ),
        (
            FLAGS,
            's|="|="--feature-gates=Gone=true,KubeletInUserNamespace=true |',
            "kubelet-flag:Gone",
        ),
        (FLAGS, 's|="|="--fail-swap-on=flase |', "kubelet-flag:--fail-swap-on"),
        (CONFIG, "s|failSwapOn: false|failSwapOn: flase|", f"kubelet-config:{CONFIG}"),
        (CONFIG, "s|KubeletConfiguration|KubeletConfigration|", f"kubelet-config:{CONFIG}"),
        (CONFIG, "s|clientCAFile|clientCAfile|", "field-ignored:clientCAfile"),
        (CONFIG, "$ a authorization: {mode: Webhok}", "kubelet-config:mode"),
    ],
)
@full
def test_a_setting_with_one_right_answer(operator, path, script, key):
    worker = operator.lab["worker-b"]
    edit(worker, path, script)
    broken = files(worker)
    operator.sees(f"node.{key}", "worker-b")
    operator.fix()
    assert operator.runs_a_pod_on("worker-b")
    assert worker.run(f"cat {CONFIG}").count("# ours") == script.count("# ours")
    operator.roll_back()
    assert files(worker) == broken


@full
@pytest.mark.parametrize("units", ["kubelet", "containerd", "kubelet containerd"])
def test_what_is_stopped_is_started(operator, units):
    operator.lab["worker-b"].run(f"systemctl stop {units}")
    key = (
        "node.runtime-stopped:containerd"
        if "containerd" in units
        else "node.kubelet-stopped:kubelet"
    )
    operator.sees(key, "worker-b")
    operator.fix()
    assert operator.runs_a_pod_on("worker-b")
    operator.roll_back()
    assert not any(pods.pids(operator.lab["worker-b"], unit) for unit in units.split())


@full
def test_an_emptied_serving_certificate_is_made_again(operator):
    worker, path = operator.lab["worker-b"], "/var/lib/kubelet/pki/kubelet.crt"
    worker.run(f": > {path}; systemctl restart kubelet; sleep 2")
    operator.sees(f"certificates.missing:{path}", "worker-b")
    operator.fix()
    assert (operator.runs_a_pod_on("worker-b"), "BEGIN" in worker.run(f"cat {path}")) == (
        True,
        True,
    )


@full
def test_several_gates_in_the_configuration_are_fixed_together(operator):
    worker = operator.lab["worker-b"]
    edit(worker, CONFIG, "s|^featureGates:|&\\n  CSIMigration: true\\n  KubeletPSl: false|")
    operator.fix()
    fixed = files(worker)[CONFIG]
    assert ("KubeletPSI: false" in fixed, "CSIMigration" in fixed) == (True, False)


@full
def test_a_frozen_kubelet_is_restarted(operator):
    worker = operator.lab["worker-b"]
    worker.run(f"kill -STOP {pods.pids(worker, 'kubelet').pop()}")
    operator.sees("node.kubelet-stopped:kubelet", "worker-b")
    operator.fix()
    assert operator.runs_a_pod_on("worker-b")


@full
def test_a_cordoned_nodes_kubelet_needs_allow(operator):
    operator.cluster.kubectl("cordon", "worker-b")
    operator.lab["worker-b"].run("systemctl stop kubelet")
    operator.fix(*operator.is_refused("cordoned"))
    operator.cluster.kubectl("uncordon", "worker-b")
    assert operator.runs_a_pod_on("worker-b")


@full
@pytest.mark.parametrize(
    ("path", "script", "key"),
    [
        (CONFIG, "$ a failCgroupV1: true", "cgroup-version:failCgroupV1"),
        (CONFIG, "s/cgroupDriver: cgroupfs/cgroupDriver: systemd/", "cgroup-driver:cgroupDriver"),
        (CONFIG, "s|pki/ca.crt|ssl/ca.crt|", "file-missing:/etc/kubernetes/ssl/ca.crt"),
        (FLAGS, 's/="/="--hostname-override=oak /', "name-mismatch:oak"),
        (CONFIG, "$ a address: 127.0.0.1", "loopback-only:address"),
        (KUBECONFIG, "s/https:/http:/", "server-address:http://10.22.76.11:6443"),
        (KUBECONFIG, "s/:6443/:6553/", "server-address:https://10.22.76.11:6553"),
    ],
)
def test_what_has_a_risk_needs_allow(operator, path, script, key):
    worker = operator.lab["worker-b"]
    if "V1" in key and worker.run("ls /sys/fs/cgroup/cgroup.controllers", check=False):
        pytest.skip("this machine has cgroup v2")
    edit(worker, path, script)
    broken = files(worker)
    operator.sees(f"node.{key}", "worker-b")
    operator.fix(*operator.is_refused("--allow"))
    assert operator.runs_a_pod_on("worker-b")
    operator.roll_back()
    assert files(worker) == broken


@full
def test_swap_is_turned_off_with_allow(operator):
    """Swap is the machine's. So /proc/swaps, swapoff and swapon are STAND-INS on this node."""
    worker = operator.lab["worker-b"]
    header = "Filename Type Size Used Priority"
    for verb, line in (("off", ""), ("on", "; echo $1 file 1 0 -2")):
        script = f"#!/bin/sh\n(echo {header}{line}) > /run/swaps\n"
        worker.run(f"rm -f /usr/sbin/swap{verb}")
        kubelets.write(worker, f"/usr/sbin/swap{verb}", script, "755")
    worker.run("swapon /none.img; mount --bind /run/swaps /proc/swaps")
    worker.run("echo '/none.img none swap sw 0 0' > /etc/fstab")
    try:
        edit(worker, CONFIG, "/failSwapOn/d")
        operator.sees("node.swap-on:swap", "worker-b")
        operator.fix(*operator.is_refused("--allow"))
        assert worker.run("cat /etc/fstab").startswith("#/none.img")
        assert operator.runs_a_pod_on("worker-b")
        operator.roll_back()
        assert worker.run("cat /etc/fstab /proc/swaps").count("\n/none.img") == 1
        assert worker.run("cat /etc/fstab").startswith("/none.img")
    finally:
        worker.run("umount /proc/swaps")


@full
def test_a_sandbox_image_that_cannot_be_pulled(operator):
    worker, cluster = operator.lab["worker-b"], operator.cluster
    edit(worker, CONTAINERD, "s/pause:3.10.1/pause:9/", "containerd")
    cluster.kubectl("run", "stuck", f"--image={images.pause().name}")
    wait_for(lambda: worker.run("grep 'sandbox image' /var/log/containerd.log", check=False), 90)
    operator.sees(f"node.sandbox-image:{images.REPOSITORY}/pause:9", "worker-b")
    operator.fix()
    cluster.kubectl("wait", "--for=condition=Ready", "pod/stuck")
    operator.roll_back()
    assert "pause:9" in files(worker)[CONTAINERD]


@pytest.mark.parametrize(
    ("fault", "undo", "key", "words"),
    [
        (f"echo 'maxPods: [' >> {CONFIG}", "", f"kubelet-config:{CONFIG}", "line"),
        pytest.param(
            f"echo 'maxPods: many' >> {CONFIG}",
            "",
            f"kubelet-config:{CONFIG}",
            "maxPods",
            marks=full,
        ),
        pytest.param(
            f"sed -i 's/=\"/=\"--anonymous=1 /' {FLAGS}",
            "",
            "kubelet-flag:--anonymous",
            "--anonymous",
            marks=full,
        ),
        pytest.param(
            f"echo '[' >> {CONTAINERD}; systemctl restart containerd",
            "",
            f"runtime-config:{CONTAINERD}",
            "containerd",
            marks=full,
        ),
        pytest.param(
            "mv /etc/cni/net.d/* /run/",
            "mv /run/*.conflist /etc/cni/net.d/",
            "cni-config:/etc/cni/net.d",
            "CNI",
            marks=full,
        ),
        pytest.param(
            "mkdir /var/lib/etcd; mount -t tmpfs -o size=1m none /var/lib/etcd;"
            " head -c 1M /dev/zero > /var/lib/etcd/x",
            "umount /var/lib/etcd",
            "disk-full:/var/lib/etcd",
            "full",
            marks=full,
        ),
        (
            "cd /var/lib/kubelet; mount --rbind pods pods; mount -o remount,bind,ro pods",
            "mount -o remount,bind,rw /var/lib/kubelet/pods",
            "disk-read-only:/var/lib/kubelet/pods",
            "read-only",
        ),
    ],
)
def test_what_has_no_one_answer_is_named_and_left(operator, fault, undo, key, words):
    worker = operator.lab["worker-b"]
    worker.run(f"{fault}; systemctl restart kubelet; sleep 2")
    try:
        assert words in operator.sees(f"node.{key}", "worker-b")["summary"]
        operator.is_refused("Fix: ")
    finally:
        worker.run(undo)


@full
def test_a_kubelet_that_exits_for_an_unknown_reason_gives_that_line(operator):
    worker = operator.lab["worker-b"]
    edit(worker, CONFIG, "s|pki/ca.crt|manifests|")
    assert "client CA" in operator.sees("health.kubelet-down:kubelet", "worker-b")["summary"]
    assert operator.run("diagnose", "--only", "node").code == 1


@full
def test_a_repair_that_does_not_work_is_put_back(operator):
    worker = operator.lab["worker-b"]
    worker.run(f"sed -i 's|pki/ca.crt|manifests|' {CONFIG}")
    edit(worker, FLAGS, 's/="/="--network-plugin=cni /')
    broken = files(worker)
    answer = operator.run("fix", "--yes")
    assert (answer.code, files(worker)) == (4, broken), answer.out
    assert "client CA" in answer.out


@full
def test_a_wrong_static_pod_path_takes_the_control_plane_down(operator):
    first = operator.lab["control-a"]
    edit(first, CONFIG, "s|kubernetes/manifests|kubernetes/manifest|")
    time.sleep(3)
    pods.kill(first, "etcd", *pods.PROGRAMS)
    operator.sees("node.static-pod-path:staticPodPath", "control-a")
    operator.fix()
    assert operator.runs_a_pod_on("worker-b")
    operator.roll_back()
    assert "kubernetes/manifest\n" in files(first)[CONFIG]
