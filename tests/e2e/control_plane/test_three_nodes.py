"""Three control-plane nodes and a worker, and whole clusters of each version."""

import pytest

from kuberemedy.core.snapshot import Snapshot
from lab import Lab, programs
from lab import certificate_faults as certificates
from lab import control_plane_faults as pods
from lab.kubeadm import Kubeadm
from tests.support import wait_for
from tests.support.operator import Operator

pytestmark = [pytest.mark.kubeadm, pytest.mark.full]

SERVERS = dict.fromkeys(("control-a", "control-b", "control-c"), ("kube_control_plane", "etcd"))
API = "kube-apiserver"


def alarms(operator):
    return [each for each in operator.findings() if each["severity"] != "info"]


@pytest.mark.parametrize(
    ("folder", "size"), [("kubernetes", 1), ("kube-1.33", 1), ("kube-1.33", 3)]
)
def test_an_untouched_cluster_has_no_error_or_warning(cli, folder, size):
    nodes = dict(list(SERVERS.items())[:size]) | {"worker-d": ("kube_node",)}
    with programs.preferring(folder), Lab(nodes) as lab:
        cluster = Kubeadm(lab, api_servers=size)
        assert ("v1.33" in cluster.kubectl("get", "--raw", "/version")) == ("1.33" in folder)
        assert alarms(Operator(cli, cluster)) == []


class TestOneCluster:
    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls):
        with Lab(SERVERS | {"worker-d": ("kube_node",)}) as lab:
            made = Kubeadm(lab, api_servers=3)
            certificates.as_after_a_join(lab["worker-d"])
            yield made

    @pytest.fixture
    def operator(self, cli, cluster):
        return Operator(cli, cluster)

    def test_it_has_no_error_or_warning_and_no_node_needs_a_second_call(self, operator):
        operator.waits_until_healthy()
        assert alarms(operator) == []
        operator.run("snapshot", "-o", "s.json", "-e", "kuberemedy_probe_network=false")
        assert [each.probes for each in Snapshot.load("s.json").nodes.values()] == [{}] * 4

    def test_every_leaf_has_expired(self, operator, cluster):
        cluster.kubectl("create", "configmap", "from-before")
        certificates.expire_everything(cluster)
        operator.fix()
        assert cluster.kubectl("get", "configmap", "from-before")
        assert operator.runs_a_pod_on("worker-d")
        for name in SERVERS:
            cluster.wait_for_etcd(name, 5)

    def test_another_service_account_key_is_blamed_on_its_node(self, operator, cluster):
        odd = cluster.lab["control-b"]
        odd.run(f"mv {certificates.PKI}/sa.* /run/; kubeadm init phase certs sa")
        found = alarms(operator)
        odd.run(f"mv /run/sa.* {certificates.PKI}/")
        assert {(each["id"], each["host"]) for each in found} == {
            ("control-plane.nodes-disagree", "control-b")
        }

    def test_what_is_down_goes_first_and_then_what_is_up_needs_no_allow(self, operator, cluster):
        for name in SERVERS:
            node = cluster.lab[name]
            text = pods.manifest(node, API)
            is_up = name == "control-a"
            text = (
                text.replace("/livez", "/lievz")
                if is_up
                else pods.with_flags(text, API, "--port=0")
            )
            pods.install(node, API, text)
        wait_for(lambda: cluster.kubectl("get", "--raw", "/readyz", check=False), 60)
        changes = operator.run("fix", "--yes", "--json").json["changes"]
        assert [(each["host"], each["state"]) for each in changes] == [
            (name, "confirmed") for name in ("control-b", "control-c", "control-a")
        ]

    def test_a_kubelet_is_started_only_while_its_etcd_data_belongs(self, operator, cluster):
        node = cluster.lab["control-c"]

        def stop():
            node.run("systemctl stop kubelet")
            pods.kill(node, "etcd", *pods.PROGRAMS)

        stop()
        operator.fix()
        stop()
        listed = cluster.etcdctl("control-a", "member", "list").splitlines()
        (entry,) = (line for line in listed if "control-c" in line)
        wait_for(
            lambda: cluster.etcdctl(
                "control-a", "member", "remove", entry.split(",")[0], check=False
            )
        )
        operator.is_refused("does not list that data's member")
        assert not pods.pids(node, "kubelet")
