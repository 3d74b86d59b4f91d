"""What the tests on real kubelets share."""

import json
import sys
import threading
from contextlib import contextmanager

from lab import Lab
from lab.boxes import PYTHON, LabError
from lab.etcd_faults import KEY, VALUE
from lab.kubeadm import ETCD_MANIFEST, Kubeadm
from tests.support import wait_for

MEMBER, SPARE = ("kube_control_plane", "etcd"), ("kube_node",)
# Kills the module when a stage is done, just before it would record that.
DIE_AT_A_STAGE = """
import json, os, sys
def watch(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("progress.json"):
        if list(json.load(open(arguments[0])))[-1] == os.environ["DIE_AT"]:
            os.kill(os.getpid(), 9)
sys.addaudithook(watch)
"""


def start(lab, **options):
    cluster = Kubeadm(lab, **{"api_servers": 0, **options})
    cluster.etcdctl(cluster.members[0], "put", KEY, VALUE)
    return cluster


@contextmanager
def cluster_of(nodes, **options):
    with Lab(nodes) as lab:
        yield start(lab, **options)


def clear(node):
    """Ends the node's static pods, and removes their data, their logs and the node's journal."""
    node.run("find /etc/kubernetes/manifests -mindepth 1 -delete")
    pods = "ls /var/lib/kubelet/pods; grep -lsx etcd /proc/[0-9]*/comm"
    wait_for(lambda: not node.run(f"({pods}) || true"), 120)
    node.run("rm -rf /var/lib/etcd* /var/lib/stale /var/lib/kuberemedy /var/log/pods/*")


def members(cluster, name):
    """As that member tells etcdctl: the cluster's id, and whether each is a learner."""
    answer = json.loads(cluster.etcdctl(name, "member", "list", "-w", "json"))
    listed = {each.get("name", ""): each.get("isLearner", False) for each in answer["members"]}
    return answer["header"]["cluster_id"], listed


def reads_the_key(cluster, name):
    return cluster.etcdctl(name, "get", KEY, "--print-value-only").strip() == VALUE


def manifest(node):
    return node.run(f"cat {ETCD_MANIFEST}")


def ids(answer, host=None):
    return {f["id"] for f in answer.json["findings"] if host in (None, f["host"])}


def finding(answer, id):
    return next(each for each in answer.json["findings"] if each["id"] == id)


def states(answer):
    return [(change["host"], change["state"]) for change in answer.json["changes"]]


def command(cli, lab):
    def run(verb, *arguments, inventory=None):
        yes = ["--yes"] if verb in ("fix", "apply", "rollback", "restore") else []
        source = ["-i", inventory or lab.inventory, "--only", "etcd", "--timeout", "6"]
        answer = cli(verb, *arguments, *source, "--json", *yes)
        shown = [x for key in ("findings", "unmended", "changes") for x in answer.json.get(key, [])]
        # Past capsys, for a failure's report.
        print(f"--- {verb} {arguments}", answer.err, *shown, sep="\n", file=sys.__stderr__)
        return answer

    return run


def dying_at(lab, stage):
    """An inventory under which the nodes' Python does that."""
    python = f'#!/bin/sh\nDIE_AT="{stage}" PYTHONPATH=/run/hook exec {PYTHON} "$@"\n'
    for node in lab.nodes.values():
        node.run("install -D /dev/stdin /run/hook/sitecustomize.py", DIE_AT_A_STAGE)
        node.run("install /dev/stdin /run/python", python)
    return lab.write_inventory("mortal.json", ansible_python_interpreter="/run/python")


@contextmanager
def writing(cluster, name, endpoints):
    """Gives the keys whose write was acknowledged, and those whose write was not."""
    acknowledged, refused, done = [], [], threading.Event()
    urls = ",".join(f"https://{cluster.lab[each].address}:2379" for each in endpoints)

    def write():
        while not done.wait(0.1):
            key = f"write/{len(acknowledged) + len(refused):05}"
            try:
                cluster.etcdctl(name, "put", key, key, f"--endpoints={urls}")
                acknowledged.append(key)
            except LabError:
                refused.append(key)

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield acknowledged, refused
    finally:
        done.set()
        thread.join()


def written(cluster, name):
    return set(cluster.etcdctl(name, "get", "write/", "--prefix", "--keys-only").split())
