"""Faults of three real members a, b and c, each with its repair and its judge.

`cluster` is a Kubeadm with no API server, or an EtcdService. `repair` is given the command and its
arguments, and returns the last answer. It may interrupt the first run.
"""

import json
import re
import time
from contextlib import contextmanager

from lab import etcd_faults
from lab.etcd_faults import KEY, VALUE, plug_in, unplug
from tests.support import wait_for
from tests.support.etcd import real
from tests.support.etcd.real import members, reads_the_key

SMALL = {"quota-backend-bytes": "4000000"}
VOTERS = dict.fromkeys("abc", False)


def formed(cluster, flags=None):
    cluster.form(flags)
    cluster.etcdctl("a", "put", KEY, VALUE)


def revision(cluster, name):
    answer = cluster.etcdctl(name, "get", KEY, "--consistency=s", "-w", "json")
    return json.loads(answer)["header"]["revision"]


def allows(answer):
    reasons = " ".join(each["reason"] for each in answer.json["unmended"])
    return sorted(set(re.findall(r"--allow (\S+)", reasons)))


def allowing(*keys):
    return [f"--allow={key}" for key in keys]


@contextmanager
def no_write_is_lost(cluster, writer="a", readers="abc"):
    with real.writing(cluster, writer, readers) as (acknowledged, _):
        yield
        count = len(acknowledged)
        wait_for(lambda: len(acknowledged) > count, 30)
    for name in readers:
        assert set(acknowledged) <= real.written(cluster, name)


@contextmanager
def unplugged(cluster, *names):
    for name in names:
        unplug(cluster.lab, name)
    try:
        yield
    finally:
        for name in names:
            plug_in(cluster.lab, name)


def full_of_history(cluster, repair):
    formed(cluster, SMALL)
    with no_write_is_lost(cluster):
        etcd_faults.fill(cluster, with_history=True)
        answer = repair("fix", *allowing("etcd.alarm:NOSPACE"))
        assert (answer.code, answer.json["findings"]) == (0, [])
    assert cluster.etcdctl("a", "alarm", "list") == ""
    assert all(reads_the_key(cluster, name) for name in "abc")


def full_of_live_data(cluster, repair):
    formed(cluster, SMALL)
    with no_write_is_lost(cluster):
        etcd_faults.fill(cluster, with_history=False)
        keys = cluster.etcdctl("a", "get", "/registry/", "--prefix", "--keys-only")
        # The files' size decides whether twice the quota is enough.
        answer = repair("fix", *allowing("etcd.raise-quota:8000000", "etcd.raise-quota:16000000"))
        assert (answer.code, answer.json["findings"]) == (0, [])
    assert cluster.etcdctl("c", "get", "/registry/", "--prefix", "--keys-only") == keys


def member_gone(cluster, repair):
    formed(cluster)
    with unplugged(cluster, "c"), no_write_is_lost(cluster, readers="ab"):
        answer = repair("fix", *allowing("etcd.member-unreachable:c"))
        assert real.ids(answer) == {"etcd.two-voters", "node.unreadable"}
        assert members(cluster, "a")[1] == {"a": False, "b": False}


def address_changed(cluster, repair):
    formed(cluster)
    lab, before = cluster.lab, members(cluster, "a")
    old = lab["c"].address
    new = old + "0"
    etcd_faults.readdress(lab["c"], new)
    lab.write_inventory()
    try:
        with no_write_is_lost(cluster):
            answer = repair("fix")
            assert (answer.code, answer.json["findings"]) == (0, [])
        assert members(cluster, "c") == before
        assert f"https://{new}:2380, https://{new}:2379" in cluster.etcdctl("a", "member", "list")
        assert cluster.etcdctl("a", "get", KEY, f"--endpoints=https://{new}:2379")
    finally:
        etcd_faults.readdress(lab["c"], old)
        lab.write_inventory()


def quorum_lost(cluster, repair):
    """Returns with b and c still unplugged, and still a cluster of their own."""
    formed(cluster)
    old = members(cluster, "a")[0]
    for number in range(5):
        cluster.etcdctl("a", "put", f"write/{number}", "x")
    unplug(cluster.lab, "b")
    unplug(cluster.lab, "c")
    before = revision(cluster, "a")
    time.sleep(3)  # Until a has no leader.
    wanted = allowing(f"etcd.quorum-lost:{old:x}", "etcd.powered-off:b", "etcd.powered-off:c")
    answer = repair("fix", *wanted)
    assert real.ids(answer) == {"node.unreadable"}
    new, listed = members(cluster, "a")
    assert (listed, new != old, len(real.written(cluster, "a"))) == ({"a": False}, True, 5)
    assert revision(cluster, "a") >= before
    assert cluster.etcdctl("a", "put", "afterwards", "x")
    assert cluster.lab["a"].run("ls /var/lib/etcd.kuberemedy-*/member/wal/*.wal")


def restored(cluster, repair):
    """Returns the path of the snapshot."""
    formed(cluster)
    path = "/var/lib/etcd-backup.db"
    cluster.etcdctl("b", "snapshot", "save", path)
    cluster.etcdctl("a", "put", KEY, "changed since")
    old, before = members(cluster, "a")[0], revision(cluster, "a")
    answer = repair("restore", path, *allowing(f"etcd.restore:{path}"))
    assert (answer.code, real.ids(answer)) == (0, {"etcd.restore"})
    new = members(cluster, "a")[0]
    for name in "abc":
        assert (members(cluster, name), reads_the_key(cluster, name)) == ((new, VOTERS), True)
        assert cluster.lab[name].run("ls /var/lib/etcd.kuberemedy-*/member/wal/*.wal")
    assert (new != old, revision(cluster, "a") > before) == (True, True)
    return path
