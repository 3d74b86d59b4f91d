"""Certificates of a real cluster. The worker's kubelet rotates its own, as after `kubeadm join`."""

from datetime import UTC, datetime, timedelta

import pytest

from lab import Lab
from lab import certificate_faults as certificates
from lab import control_plane_faults as pods
from lab.certificate_faults import KUBELET_CONF, PKI, STORE, reissue
from lab.kubeadm import Kubeadm
from tests.support import wait_for
from tests.support.operator import Operator

pytestmark = pytest.mark.kubeadm
full = pytest.mark.full

NODES = {"control-a": ("kube_control_plane", "etcd"), "worker-b": ("kube_node",)}
API_SERVER, SCHEDULER = f"{PKI}/apiserver.crt", "/etc/kubernetes/scheduler.conf"


@pytest.fixture(scope="module")
def cluster():
    with Lab(NODES) as lab:
        made = Kubeadm(lab)
        certificates.as_after_a_join(lab["worker-b"])
        yield made


@pytest.fixture
def operator(cli, cluster):
    return Operator(cli, cluster)


def days_left(node, path):
    return (certificates.read(node, path).not_valid_after_utc - datetime.now(UTC)) / timedelta(1)


def contents(node):
    return node.run(
        f"find {PKI} /etc/kubernetes/*.conf /var/lib/kubelet/pki -type f | sort | xargs md5sum"
    )


def test_every_leaf_has_expired_and_one_fix_brings_the_cluster_back(operator, cluster, home):
    first, worker = cluster.lab["control-a"], cluster.lab["worker-b"]
    cluster.kubectl("create", "configmap", "from-before")
    first.run("install -D /etc/kubernetes/admin.conf /run/home/root/.kube/config")
    reissue(cluster, "control-a", "/run/home/root/.kube/config")
    certificates.expire_everything(cluster)
    expired = contents(first), contents(worker)
    assert len(operator.sees("certificates.expired:apiserver.crt", "control-a")["evidence"]) == 13
    operator.fix()
    assert first.run("HOME=/run/home/root kubectl get configmap from-before")
    assert operator.runs_a_pod_on("worker-b")
    assert cluster.kubectl("logs", "-n", "kube-system", "etcd-control-a", "--tail=1")
    assert "<invalid>" not in first.run("kubeadm certs check-expiration")
    assert worker.run(f"readlink {STORE}")
    kept = "".join(path.read_text() for path in home.rglob("*") if path.is_file())
    kept += "".join(node.run("cat $(find /var/lib/kuberemedy -type f)") for node in (first, worker))
    assert "PRIVATE KEY" not in kept
    assert first.run(f"sed -n 3p {PKI}/ca.key").strip() not in kept
    assert operator.run("status").code == 0
    operator.roll_back()
    assert (contents(first), contents(worker)) == expired
    operator.fix()


@pytest.mark.full
def test_a_dead_kubelet_hides_a_bad_flag_which_hides_an_expired_certificate(operator, cluster):
    first = cluster.lab["control-a"]
    pods.install(
        first,
        "kube-apiserver",
        pods.with_flags(
            pods.manifest(first, "kube-apiserver"), "kube-apiserver", "--insecure-port=0"
        ),
    )
    first.run("systemctl stop kubelet")
    reissue(cluster, "control-a", f"{PKI}/apiserver-etcd-client.crt")
    operator.fix()
    assert operator.runs_a_pod_on("control-a")


@full
def test_the_same_three_on_a_worker(operator, cluster):
    pods.add_kubelet_flag(cluster.lab["worker-b"], "--container-runtime=remote")
    reissue(cluster, "worker-b", KUBELET_CONF)
    operator.fix()
    assert operator.runs_a_pod_on("worker-b")


@full
def test_what_will_expire_is_renewed_on_request_and_only_the_scheduler_restarts(operator, cluster):
    first = cluster.lab["control-a"]
    for path in (API_SERVER, f"{PKI}/etcd/server.crt", SCHEDULER):
        reissue(cluster, "control-a", path, days=10)
    first.run(f"cat {PKI}/ca.crt >> {API_SERVER}")
    before = {name: pods.pids(first, name) for name in ("kubelet", "etcd", *pods.PROGRAMS)}
    assert "Nothing was changed" in operator.fix().out
    answer = operator.run("fix", "--yes", "-v", "-e", "kuberemedy_renew_expiring=true")
    assert (answer.code, days_left(first, SCHEDULER) > 364) == (0, True), answer.out
    assert "kube-apiserver presents it in a handshake" in answer.out
    assert "etcd presents it in a handshake" in answer.out
    assert first.run(f"cat {API_SERVER}").endswith(first.run(f"cat {PKI}/ca.crt"))
    assert [name for name, old in before.items() if pods.pids(first, name) != old] == [
        "kube-scheduler"
    ]


@full
def test_kubectl_logs_works_at_once_after_its_certificate_is_renewed(operator, cluster):
    logs = ("logs", "-n", "kube-system", "etcd-control-a", "--tail=1")
    reissue(cluster, "control-a", f"{PKI}/apiserver-kubelet-client.crt")
    pods.kill(cluster.lab["control-a"], "kube-apiserver")
    cluster.lab["control-a"].run("systemctl restart kubelet")
    wait_for(lambda: cluster.kubectl("get", "nodes", check=False), 90)
    assert not cluster.kubectl(*logs, check=False)
    operator.sees("certificates.expired:apiserver-kubelet-client.crt", "control-a")
    operator.fix()
    assert cluster.kubectl(*logs)


@full
def test_a_certificate_that_was_signed_by_hand_without_its_group(operator, cluster):
    first, stem = cluster.lab["control-a"], f"{PKI}/apiserver-kubelet-client"
    first.run(
        f"openssl req -new -key {stem}.key -subj /CN=someone | openssl x509 -req -days 99"
        f" -CA {PKI}/ca.crt -CAkey {PKI}/ca.key -out {stem}.crt"
    )
    operator.sees("certificates.no-rights:apiserver-kubelet-client.crt", "control-a")
    first.run(f"rm {stem}.*; kubeadm init phase certs apiserver-kubelet-client")
    assert operator.run("diagnose").code == 0


@full
def test_a_deleted_node_is_signed_for_only_with_allow(operator, cluster):
    reissue(cluster, "worker-b", KUBELET_CONF)
    cluster.lab["worker-b"].run("systemctl restart kubelet")
    cluster.kubectl("delete", "node", "worker-b")
    operator.fix(*operator.is_refused("Node worker-b was deleted"))
    cluster.kubectl("get", "node", "worker-b")


@full
def test_a_kubelet_whose_pem_was_deleted_gets_a_new_one(operator, cluster):
    cluster.lab["worker-b"].run(
        "rm /var/lib/kubelet/pki/kubelet-client-*; systemctl restart kubelet"
    )
    operator.sees("certificates.missing:kubelet.conf", "worker-b")
    operator.fix()
    assert cluster.lab["worker-b"].run(f"readlink {STORE}")
    operator.roll_back()
    assert "kubelet-client" not in contents(cluster.lab["worker-b"])
    operator.fix()


@full
def test_a_kubelet_that_trusts_another_ca_is_an_error(operator, cluster):
    def trust(old, new):
        cluster.lab["control-a"].run(
            f"sed -i 's|/{old}.crt|/{new}.crt|' /var/lib/kubelet/config.yaml;"
            " systemctl restart kubelet; sleep 3"
        )

    trust("ca", "front-proxy-ca")
    try:
        operator.sees("certificates.kubelet-refuses:clientCAFile", "control-a")
    finally:
        trust("front-proxy-ca", "ca")


@full
def test_a_key_that_does_not_match(operator, cluster):
    cluster.lab["control-a"].run(f"cp {PKI}/front-proxy-client.key {PKI}/apiserver.key")
    pods.kill(cluster.lab["control-a"], "kube-apiserver")
    broken = contents(cluster.lab["control-a"])
    operator.sees("certificates.key-mismatch:apiserver.crt", "control-a")
    operator.fix()
    operator.roll_back()
    assert contents(cluster.lab["control-a"]) == broken
    operator.fix()
    assert operator.runs_a_pod_on("control-a")


@full
def test_the_services_names_come_back_with_its_address(operator, cluster):
    reissue(cluster, "control-a", API_SERVER, days=300, without=["10.96.0.1", "kubernetes.default"])
    operator.sees("certificates.name-missing:10.96.0.1", "control-a")
    operator.fix(*operator.is_refused("--allow"))
    assert cluster.kubectl("get", "nodes", "--tls-server-name=kubernetes.default")


@full
@pytest.mark.parametrize(
    ("path", "how", "key"),
    [
        (API_SERVER, {"without": ["10.22.76.11"]}, "name-missing:10.22.76.11"),
        (API_SERVER, {"is_foreign": True}, "foreign-ca:apiserver.crt"),
        ("/etc/kubernetes/admin.conf", {"is_foreign": True}, "foreign-ca:admin.conf"),
    ],
)
def test_a_new_name_or_a_foreign_identity_needs_allow(operator, cluster, path, how, key):
    reissue(cluster, "control-a", path, days=300, **how)
    wait_for(lambda: not cluster.kubectl("get", "nodes", check=False), 90)
    operator.sees(f"certificates.{key}", "control-a")
    operator.fix(*operator.is_refused("--allow"))
    assert cluster.kubectl("get", "nodes")


@full
def test_a_scheduler_that_was_not_restarted_after_kubeadm_renewed(operator, cluster):
    first = cluster.lab["control-a"]
    reissue(cluster, "control-a", SCHEDULER)
    pods.kill(first, "kube-scheduler")
    first.run("systemctl restart kubelet")
    wait_for(
        lambda: first.run(
            "tail -qn3 /var/log/pods/*scheduler*/*/*.log | grep Unauthorized", check=False
        ),
        90,
    )
    first.run("sleep 2; kubeadm certs renew scheduler.conf")
    operator.sees("certificates.not-reloaded:kube-scheduler", "control-a")
    operator.fix()
    assert operator.runs_a_pod_on("control-a")


@full
def test_an_external_ca_gets_the_steps_and_no_change(operator, cluster):
    first = cluster.lab["control-a"]
    reissue(cluster, "control-a", f"{PKI}/front-proxy-client.crt")
    first.run(f"mv {PKI}/front-proxy-ca.key /run/")
    before = contents(first)
    operator.is_refused("kubeadm certs generate-csr")
    assert contents(first) == before
    first.run(f"mv /run/front-proxy-ca.key {PKI}/")
    operator.fix()


@full
def test_an_expired_ca_gets_steps_that_work(operator, cluster):
    first, worker = cluster.lab["control-a"], cluster.lab["worker-b"]
    reissue(cluster, "control-a", f"{PKI}/ca.crt")
    expired = first.run(f"base64 -w0 {PKI}/ca.crt")
    worker.run(f"base64 -d > {PKI}/ca.crt", expired)
    for node in (first, worker):
        node.run(f"sed -i 's|authority-data: .*|authority-data: {expired}|' /etc/kubernetes/*.conf")
    reissue(cluster, "control-a", API_SERVER)
    (found, *_) = [each for each in operator.findings() if each["id"] == "certificates.ca-expired"]
    operator.is_refused("is not valid, so nothing was renewed")
    first.run(found["remedy"].splitlines()[1].partition("node: ")[2])
    worker.run(f"cat > {PKI}/ca.crt", first.run(f"cat {PKI}/ca.crt"))
    operator.fix()
    assert operator.runs_a_pod_on("worker-b")
