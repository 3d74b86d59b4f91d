"""Joins under real kubelets, with kubeadm's manifests and TLS."""

import shlex
import time

import pytest

from lab import Lab, etcd_faults, programs
from lab.boxes import PYTHON
from tests.etcd import real
from tests.etcd.real import MEMBER, SPARE, finding, ids, members, reads_the_key, states

pytestmark = pytest.mark.cluster

STAGES = (
    "backed up", "snapshot", "stopped", "set aside", "changing the list", "removed", "added",
    "listed", "text", "installed", "started", "promoted", "proofs",
)  # fmt: skip
# Kills the module when a stage is done, just before it would record that.
DIE_AT_A_STAGE = """
import json, os, sys
def watch(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("progress.json"):
        if list(json.load(open(arguments[0])))[-1] == open("/run/die-at").read():
            os.kill(os.getpid(), 9)
sys.addaudithook(watch)
"""


@pytest.mark.parametrize(("etcd", "stuck"), [("3.5", False), ("3.4", True)])
def test_a_crash_loop_and_a_cluster_of_its_own_both_end_as_voters(cli, etcd, stuck):
    with Lab({"a": MEMBER, "b": SPARE, "c": SPARE}) as lab:
        cluster, run = real.start(lab, etcd=etcd, stuck_kubelets=stuck), real.command(cli, lab)
        original = members(cluster, "a")[0]
        etcd_faults.add_crashing_member(cluster, "b", certified=False)

        answer = run("fix")
        assert (answer.code, states(answer)) == (1, [])
        lab["b"].run(
            "mkdir -p /etc/kubernetes/pki/etcd; base64 -d | tar -xC /etc/kubernetes/pki/etcd",
            lab["a"].run("tar -cC /etc/kubernetes/pki/etcd ca.crt ca.key | base64"),
        )
        lab["b"].run(finding(answer, "etcd.file-missing")["remedy"].partition("\n")[2])

        answer = run("plan", "-o", "plan.json")
        assert {"etcd.initial-cluster", "etcd.not-joined"} <= ids(answer, "b")
        assert "Two voters survive no failure" in answer.json["steps"][0]["cautions"][0]
        answer = run("apply", "plan.json")
        assert (answer.code, states(answer), ids(answer)) == (
            0, [("b", "confirmed")], {"etcd.two-voters"},
        )  # fmt: skip
        assert members(cluster, "b") == (original, {"a": False, "b": False})
        assert reads_the_key(cluster, "b")
        status = f"{programs.path('etcdutl')} snapshot status"
        assert lab["b"].run(f"{status} /var/lib/kuberemedy/*.etcd/snapshot.db")

        answer = run("rollback")
        assert "it is a voter now" in answer.json["changes"][0]["detail"]
        assert reads_the_key(cluster, "b")

        etcd_faults.add_member_that_lists_itself(cluster, "c")
        assert not reads_the_key(cluster, "c")
        answer = run("fix")
        assert (answer.code, states(answer), ids(answer, "c")) == (1, [], {"etcd.split-brain"})
        allow = ["--allow", "etcd.split-brain:c"]
        if not stuck:
            cluster.etcdctl("c", "put", "only-here", "x")
            answer = run("fix", *allow)
            assert (answer.code, states(answer)) == (1, [])
            assert len(finding(answer, "etcd.split-brain")["evidence"]) == 2
            allow += ["-e", "kuberemedy_etcd_keep=a"]
        answer = run("fix", *allow)
        assert (answer.code, states(answer), ids(answer)) == (0, [("c", "confirmed")], set())
        assert members(cluster, "c") == (original, dict.fromkeys("abc", False))
        assert reads_the_key(cluster, "c")
        assert lab["c"].run("ls /var/lib/etcd.kuberemedy-*/member/wal/*.wal")
        assert lab["c"].run("ls -A /etc/kubernetes/manifests").split() == ["etcd.yaml"]


def test_no_acknowledged_write_is_lost_while_members_of_three_are_mended(cli):
    with Lab(dict.fromkeys("abc", MEMBER)) as lab:
        cluster, run = real.start(lab), real.command(cli, lab)
        original, healthy = members(cluster, "a"), real.manifest(lab["b"])
        answer = run("diagnose")
        assert (answer.code, ids(answer)) == (0, set())

        with real.writing(cluster, "c", "abc") as (acknowledged, refused):
            etcd_faults.set_flag(lab["b"], "quota-backend-bytes", "8GB")
            etcd_faults.wait_for_log(lab["b"], "invalid value")
            etcd_faults.set_flag(lab["c"], "listen-metrics-urls", "http://127.0.0.1:2391")
            etcd_faults.wait_for_log(lab["c"], "127.0.0.1:2391")
            cluster.wait_for_etcd("c")
            plan = run("plan").json
            assert [step["host"] for step in plan["steps"]] == ["b"]
            assert "would cost the quorum" in plan["unmended"][0]["reason"]
            answer = run("fix")
            assert (answer.code, ids(answer)) == (0, set())
            assert states(answer) == [("b", "confirmed"), ("c", "confirmed")]
            assert set(real.manifest(lab["b"]).splitlines()) - set(healthy.splitlines())

            etcd_faults.wipe(lab["a"])
            etcd_faults.wait_for_log(lab["a"], "tocommit|ready to serve")
            (error,) = (f for f in run("diagnose").json["findings"] if f["severity"] == "error")
            assert error["id"] in ("etcd.data-lost", "etcd.split-brain")
            answer = run("fix", "--allow", f"{error['id']}:a")
            assert (answer.code, states(answer), ids(answer)) == (0, [("a", "confirmed")], set())

        print(f"{len(acknowledged)} writes were acknowledged, and {len(refused)} were not")
        assert acknowledged
        for name in "abc":
            assert set(acknowledged) <= real.written(cluster, name)
            assert members(cluster, name) == original


def test_interrupted_at_each_stage_the_quorum_holds_and_the_next_run_goes_on(cli):
    with Lab({"a": MEMBER, "b": SPARE}) as lab:
        cluster, run = real.start(lab), real.command(cli, lab)
        etcd_faults.add_member_that_lists_itself(cluster, "b")
        lab["b"].run("mkdir /run/hook; cat > /run/hook/sitecustomize.py", DIE_AT_A_STAGE)
        python = f'#!/bin/sh\nPYTHONPATH=/run/hook exec {PYTHON} "$@"\n'
        lab["b"].run("install /dev/stdin /run/python", python)
        lab["a"].run(f"ln -s {PYTHON} /run/python")
        inventory = lab.write_inventory("mortal.json", ansible_python_interpreter="/run/python")

        for stage in STAGES:
            lab["b"].run(f"printf %s {shlex.quote(stage)} > /run/die-at")
            answer = run("fix", "--allow", "etcd.split-brain:b", inventory=inventory)
            assert (stage, answer.code, states(answer)) == (stage, 5, [("b", "unknown")])
            cluster.etcdctl("a", "put", stage, "x")
        assert "it is a voter" in run("rollback").json["changes"][0]["detail"]

        answer = run("fix")
        assert (answer.code, states(answer)) == (0, [("b", "confirmed")])
        assert members(cluster, "b")[1] == {"a": False, "b": False}
        assert reads_the_key(cluster, "b")
        answer = run("status")
        assert answer.code == 0
        assert {c["state"] for each in answer.json["runs"] for c in each["changes"]} == {
            "confirmed"
        }


def test_a_learner_that_cannot_catch_up_is_removed_and_the_node_is_as_it_was(cli):
    with Lab({"a": MEMBER, "b": SPARE}) as lab:
        cluster, run = real.start(lab), real.command(cli, lab)
        etcd_faults.add_member_that_lists_itself(cluster, "b")
        before = real.manifest(lab["b"]), members(cluster, "b")
        lab["a"].run("iptables -A INPUT ! -i lo -p tcp --dport 2380 -j REJECT")

        answer = run("fix", "--allow", "etcd.split-brain:b")
        assert (answer.code, states(answer)) == (4, [("b", "undone")])
        assert members(cluster, "a")[1] == {"a": False}
        cluster.wait_for_etcd("b")
        assert (real.manifest(lab["b"]), members(cluster, "b")) == before


def test_a_voter_that_never_started_gives_the_quorum_back(cli):
    with Lab({"a": MEMBER, "b": SPARE}) as lab:
        cluster, run = real.start(lab), real.command(cli, lab)
        etcd_faults.add_crashing_member(cluster, "b")
        cluster.etcdctl("a", "member", "add", "b", f"--peer-urls=https://{lab['b'].address}:2380")
        time.sleep(3)  # Until the leader has stepped down.
        assert "--force-new-cluster" in finding(run("diagnose"), "etcd.quorum-lost")["remedy"]

        answer = run("fix")
        assert (answer.code, states(answer)) == (0, [("b", "confirmed")])
        assert reads_the_key(cluster, "b")
