"""The kubelet's ACCEPT is below a DROP-all, on a kubeadm cluster with nothing standing in."""

import pytest

from lab import Lab, faults, images
from lab.kubeadm import Kubeadm
from tests.support import wait_for

pytestmark = pytest.mark.cluster
TWO_NODES = {"control-a": ("kube_control_plane", "etcd"), "worker-b": ("kube_node",)}
TIMED_OUT = "124\n"


def serve_a_page(cluster):
    """Gives the address of a Service, behind which is the pod `web` on the worker."""
    script = "echo hello > /index.html; exec httpd -f -p 8080 -h /"
    cluster.kubectl("run", "web", f"--image={images.pause().name}", "--", "sh", "-c", script)
    cluster.kubectl("expose", "pod", "web", "--port=80", "--target-port=8080")
    cluster.kubectl("wait", "--for=condition=Ready", "pod/web", "--timeout=180s")
    return cluster.kubectl("get", "service", "web", "-o=jsonpath={.spec.clusterIP}")


def exec_in_the_pod(lab, seconds):
    command = "kubectl --kubeconfig=/etc/kubernetes/admin.conf exec web -- hostname"
    return lab["control-a"].run(f"HOME=/run/home/root timeout {seconds} {command} || echo $?")


def rules_of_kubernetes(lab):
    return [[rule for rule in node.rules() if "KUBE-" in rule] for node in lab.nodes.values()]


def test_kubectl_exec_hangs_until_the_fix(cli):
    with Lab(TWO_NODES) as lab:
        cluster = Kubeadm(lab, kube_proxy=True)
        service = serve_a_page(cluster)
        for node in lab.nodes.values():
            wait_for(lambda node=node: node.connect(service, 80) == "open")
        firewall = ("--only", "firewall", "-i", lab.inventory, "--json")
        assert exec_in_the_pod(lab, 60) == "web\n"
        healthy = cli("diagnose", *firewall)
        assert (healthy.code, healthy.json["findings"]) == (0, [])

        faults.accept_below_drop_in_a_cluster(cluster)
        theirs = rules_of_kubernetes(lab)
        assert exec_in_the_pod(lab, 5) == TIMED_OUT
        found = cli("diagnose", *firewall)
        errors = [f for f in found.json["findings"] if f["severity"] == "error"]
        assert [(f["host"], f["subject"]) for f in errors] == [("worker-b", "tcp/10250")]

        fixed = cli("fix", "--yes", *firewall)
        assert fixed.code == 0, fixed.out + fixed.err
        assert exec_in_the_pod(lab, 60) == "web\n"
        assert lab["control-a"].connect(service, 80, 10) == "open"
        assert rules_of_kubernetes(lab) == theirs
        assert lab.controller.connect(lab["worker-b"].address, faults.KUBELET) == "dropped"
        assert cli("diagnose", *firewall).code == 0

        assert cli("rollback", "--yes", "-i", lab.inventory).code == 0
        assert exec_in_the_pod(lab, 5) == TIMED_OUT
