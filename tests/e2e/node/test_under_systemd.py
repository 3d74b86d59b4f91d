"""A Debian 13 node that really boots, with the real containerd and kubeadm's layout of the unit.

A kubelet cannot run in it. So a STAND-IN lets the real kubelet judge the arguments, and then only
listens on a port.
"""

import pytest

from lab import Lab, kubelets, programs
from tests.support import wait_for

pytestmark = pytest.mark.systemd

DROP_IN = "/etc/systemd/system/kubelet.service.d/20-extra.conf"
FILES = {
    "/usr/lib/systemd/system/kubelet.service": """[Unit]
After=containerd.service
StartLimitIntervalSec=0
[Service]
ExecStart=/usr/bin/kubelet
Restart=always
RestartSec=2
[Install]
WantedBy=multi-user.target
""",
    "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf": """[Service]
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet $KUBELET_CONFIG_ARGS \\
  $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
""",
    "/usr/lib/systemd/system/containerd.service": """[Service]
ExecStart=/usr/bin/containerd
Type=notify
Restart=always
KillMode=process
[Install]
WantedBy=multi-user.target
""",
    "/etc/containerd/config.toml": """version = 2
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "native"
""",
    "/var/lib/kubelet/kubeadm-flags.env": 'KUBELET_KUBEADM_ARGS="--v=1"\n',
    "/var/lib/kubelet/config.yaml": """apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
failSwapOn: false
evictionHard: {nodefs.available: 0%}
""",
}
STAND_IN = """#!/bin/sh
case "$*" in *--version* | *--help* | *--healthz-port=-1*) exec /opt/real/kubelet "$@" ;; esac
said=$(/opt/real/kubelet "$@" --version 2>&1) || { echo "$said"; exit 1; }
[ ! -e /etc/crash ] || { echo 'E0101 1 run.go:72] "command failed" err="a new fault"'; exit 1; }
echo 'I0101 1 server.go:1] "Kubelet version"'
exec /opt/stand-in/kubelet -c 'import socket, time
held = socket.create_server(("127.0.0.1", 10248)); time.sleep(1e6)'
"""


@pytest.fixture(scope="module")
def lab():
    with Lab({"node": ["kube_node"]}, systemd=["node"]) as made:
        node = made["node"]
        for name in ("kubelet", "containerd", "ctr"):
            node.copy_in(
                programs.path(name),
                f"/opt/real/{name}" if name == "kubelet" else f"/usr/bin/{name}",
            )
        for path, text in FILES.items():
            kubelets.write(node, path, text)
        kubelets.write(node, "/usr/bin/kubelet", STAND_IN, "755")
        node.run("mkdir /opt/stand-in; ln -s /usr/bin/python3 /opt/stand-in/kubelet")
        node.run("systemctl daemon-reload; systemctl enable --now containerd kubelet")
        yield made


@pytest.fixture
def node(lab):
    return lab["node"]


@pytest.fixture
def run(cli, lab):
    def verb(name, *more):
        only = ["--only", "node"] if name in ("diagnose", "fix") else []
        return cli(name, "-i", lab.inventory, *only, *more)

    return verb


def keys(run, severity="error"):
    found = run("diagnose", "--json").json["findings"]
    return [f"{each['id']}:{each['subject']}" for each in found if each["severity"] == severity]


def works(node):
    return node.connect("127.0.0.1", 10248) == "open"


def state(node, unit="kubelet"):
    return node.run(
        f"systemctl is-enabled {unit} || :; systemctl is-active {unit}", check=False
    ).split()


def test_disabled_services_are_enabled_and_come_back_after_a_reboot(run, node):
    node.run("systemctl disable kubelet containerd")
    assert {"node.service-disabled:kubelet", "node.service-disabled:containerd"} <= set(
        keys(run, "warning")
    )
    node.reboot()
    assert keys(run)[0] == "node.runtime-stopped:containerd"
    fixed = run("fix", "--yes")
    assert fixed.code == 0, fixed.out
    assert run("rollback", "--yes").code == 0
    assert state(node) == state(node, "containerd") == ["disabled", "inactive"]
    assert run("fix", "--yes").code == 0
    node.reboot()
    wait_for(lambda: works(node))
    assert (keys(run), run("status").code) == ([], 0)


def test_a_masked_kubelet_needs_allow(run, node):
    node.run("systemctl mask --now kubelet")
    held = run("fix", "--yes")
    assert (held.code, "--allow node.kubelet-stopped:kubelet" in held.out) == (1, True), held.out
    fixed = run("fix", "--yes", "--allow", "node.kubelet-stopped:kubelet")
    assert (fixed.code, state(node)) == (0, ["enabled", "active"]), fixed.out


def test_a_flag_in_a_drop_in_is_removed_and_its_neighbours_stay(run, node):
    text = '[Service]\n# --network-plugin is old\nEnvironment="KUBELET_EXTRA_ARGS={}--v=2" "A=b"\n'
    kubelets.write(node, DROP_IN, text.format("--network-plugin=cni "))
    assert "node.kubelet-flag:--network-plugin" in keys(run, "warning")
    node.run("systemctl daemon-reload; systemctl restart kubelet")
    assert keys(run)[0] == "node.kubelet-flag:--network-plugin"
    fixed = run("fix", "--yes")
    assert (fixed.code, works(node)) == (0, True), fixed.out
    assert node.run(f"cat {DROP_IN}") == text.format("")


def test_an_unknown_cause_is_taken_from_the_journal(run, node):
    node.run("touch /etc/crash; systemctl restart kubelet; sleep 1")
    answer = run("fix", "--yes")
    node.run("rm /etc/crash")
    assert (answer.code, "it exits with: a new fault" in answer.out) == (1, True), answer.out
