"""Backups, restores and lost members under real API servers, judged by kubectl."""

import json
import re
import time

import pytest

from lab import Lab, kubelets
from lab.etcd_faults import unplug
from lab.kubeadm import Kubeadm
from tests.support import wait_for
from tests.support.etcd.real import MEMBER, SPARE, dying_at, members
from tests.support.operator import Operator

pytestmark = pytest.mark.kubeadm

# One of the folders in which a damaged member's snapshots are looked for.
FOLDER = "/var/lib/kuberemedy/backups"
API_SERVER = "/etc/kubernetes/manifests/kube-apiserver.yaml"
OPEN_WATCH = """export HOME=/run/home/root KUBECONFIG=/etc/kubernetes/admin.conf
setsid sh -c 'kubectl get configmaps -w -oname; echo ended' </dev/null >/run/watched 2>/dev/null &
timeout 30 sh -c 'until grep -qs later /run/watched; do sleep 0.1; done'
"""
ONE = {"a": MEMBER, "w": SPARE}
THREE = {**dict.fromkeys("abc", MEMBER), "w": SPARE}


def names(cluster):
    listed = cluster.kubectl("get", "configmaps", "-ojsonpath={.items[*].metadata.name}")
    return set(listed.split()) - {"kube-root-ca.crt"}


def assert_watches_are_over(cluster, later):
    assert cluster.lab["a"].run("cat /run/watched").split()[-2:] == ["configmap/later", "ended"]
    version = later["metadata"]["resourceVersion"]
    watch = f"/api/v1/configmaps?watch=1&timeoutSeconds=5&resourceVersion={version}"
    assert json.loads(cluster.kubectl("get", "--raw", watch))["object"]["code"] == 410


@pytest.mark.parametrize(
    "nodes", [pytest.param(ONE, id="one"), pytest.param(THREE, id="three", marks=pytest.mark.full)]
)
def test_a_restore_brings_back_the_snapshots_objects_and_ends_old_watches(cli, nodes):
    with Lab(nodes) as lab:
        cluster = Kubeadm(lab, api_servers=len(nodes) - 1)
        operator = Operator(cli, cluster)
        cluster.kubectl("create", "configmap", "kept")
        answer = operator.run("backup", "--folder", FOLDER, "--keep", "1", "--limit", "a")
        (path,) = re.findall(rf"{FOLDER}/\S+", answer.out)
        assert (answer.code, lab["a"].run(f"stat -c %a {FOLDER} {path}")) == (0, "700\n600\n")
        cluster.kubectl("delete", "configmap", "kept")
        later = json.loads(cluster.kubectl("create", "configmap", "later", "-ojson"))

        answer = operator.run("restore", path, "--yes")
        assert (answer.code, "it is of this cluster" in answer.out) == (1, True), answer.out
        assert names(cluster) == {"later"}
        lab["a"].run(OPEN_WATCH)
        answer = operator.run("restore", path, "--yes", f"--allow=etcd.restore:{path}")
        assert answer.code == 0, answer.out + answer.err

        assert names(cluster) == {"kept"}
        assert_watches_are_over(cluster, later)
        assert operator.runs_a_pod_on("w")
        operator.waits_until_healthy()


@pytest.mark.full
def test_no_other_repair_starts_what_a_restore_has_stopped(cli):
    with Lab(ONE) as lab:
        cluster = Kubeadm(lab)
        operator, node = Operator(cli, cluster), lab["a"]
        (path,) = re.findall(rf"{FOLDER}/\S+", operator.run("backup", "--folder", FOLDER).out)
        cluster.kubectl("create", "configmap", "later")
        wanted = "restore", path, "--yes", f"--allow=etcd.restore:{path}"
        assert cli(*wanted, "-i", dying_at(lab, "set aside")).code == 5

        assert operator.first_error()["id"] == "etcd.recovery-unfinished"
        allow = "--allow=control-plane.manifest-missing:kube-apiserver/kube-apiserver.yaml"
        answer = operator.run("plan", "--json", "--only=control-plane,node,certificates", allow)
        assert answer.json["steps"] == []
        operator.fix()
        assert names(cluster) == set()

        # A sole member with a damaged database gets the list of snapshots.
        node.run(
            """pid=$(grep -lsx etcd /proc/[0-9]*/comm | cut -d/ -f3); kill -STOP $pid
            dd if=/dev/zero of=/var/lib/etcd/member/snap/db bs=4k count=8 conv=notrunc
            kill -KILL $pid"""
        )
        wait_for(lambda: f"restore {path}" in operator.run("diagnose", "--only=etcd").out, 90)
        answer = operator.run(*wanted)
        assert answer.code == 0, answer.out + answer.err
        assert operator.runs_a_pod_on("w")


@pytest.mark.full
def test_a_removed_member_leaves_the_flags_and_a_lost_quorum_ends_old_watches(cli):
    with Lab(dict.fromkeys("abc", MEMBER)) as lab:
        cluster = Kubeadm(lab, api_servers=2)
        operator = Operator(cli, cluster)
        urls = [f"https://{node.address}:2379" for node in lab.nodes.values()]
        for name in "ab":
            text = lab[name].run(f"cat {API_SERVER}")
            text = text.replace("https://127.0.0.1:2379", ",".join(urls))
            kubelets.write(lab[name], API_SERVER, text, "600")
        wait_for(
            lambda: all(urls[2] in lab[n].run("cat /proc/[0-9]*/cmdline || :") for n in "ab"), 120
        )
        operator.waits_until_healthy()
        unplug(lab, "c")

        only = "--only=etcd,control-plane", "--timeout=6"
        answer = operator.run("fix", "--yes", *only, "--allow=etcd.member-unreachable:c")
        for name in "ab":
            flag = f"--etcd-servers={','.join(urls[:2])}\n"
            assert flag in lab[name].run(f"cat {API_SERVER}"), answer.out + answer.err
        later = json.loads(cluster.kubectl("create", "configmap", "later", "-ojson"))

        lab["a"].run(OPEN_WATCH)
        old = members(cluster, "a")[0]
        unplug(lab, "b")
        time.sleep(3)  # Until a has no leader.
        answer = operator.run("fix", "--yes", *only, f"--allow=etcd.quorum-lost:{old:x}")
        assert members(cluster, "a")[1] == {"a": False}, answer.out + answer.err
        assert names(cluster) == {"later"}
        assert_watches_are_over(cluster, later)
        assert cluster.kubectl("create", "configmap", "afterwards")
