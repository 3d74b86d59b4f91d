"""A full store, lost members and a lost quorum, on three members under real kubelets."""

import re
import time

import pytest

from lab import etcd_faults
from lab.etcd_faults import plug_in
from lab.kubeadm import ETCD_MANIFEST
from tests.support import wait_for
from tests.support.etcd import real, recoveries, sweep
from tests.support.etcd.real import MEMBER, finding, ids, members, reads_the_key, states
from tests.support.etcd.recoveries import VOTERS, allowing, allows

pytestmark = pytest.mark.kubeadm

FULL = pytest.mark.full
SCENARIOS = [
    recoveries.full_of_history,
    recoveries.full_of_live_data,
    recoveries.member_gone,
    recoveries.address_changed,
    recoveries.quorum_lost,
    recoveries.restored,
]


@pytest.fixture(scope="module")
def shared():
    with real.cluster_of(dict.fromkeys("abc", MEMBER)) as cluster:
        for node in cluster.lab.nodes.values():
            node.run("cp -a /etc/kubernetes/pki /run/pki")
        yield cluster


@pytest.fixture
def cluster(shared):
    yield shared
    for name, node in shared.lab.nodes.items():
        plug_in(shared.lab, name)
        node.run("iptables -F; cp -a /run/pki /etc/kubernetes")


@pytest.fixture
def run(cli, cluster):
    return real.command(cli, cluster.lab)


def test_a_store_full_of_history_takes_writes_again(cluster, run):
    recoveries.full_of_history(cluster, run)


@FULL
@pytest.mark.parametrize("scenario", SCENARIOS[1:4])
def test_no_acknowledged_write_is_lost(cluster, run, scenario):
    scenario(cluster, run)


@FULL
def test_a_restore_keeps_the_old_data_and_is_not_made_twice(cluster, run):
    path = recoveries.restored(cluster, run)
    cluster.etcdctl("a", "put", "afterwards", "x")
    answer = run("restore", path, *allowing(f"etcd.restore:{path}"))
    assert (answer.code, states(answer)) == (1, [])
    assert run("rollback").code == 1
    assert cluster.etcdctl("c", "get", "afterwards")


@FULL
def test_the_lost_members_are_recognised_when_they_return_as_a_cluster(cluster, run):
    recoveries.quorum_lost(cluster, run)
    new = members(cluster, "a")[0]
    plug_in(cluster.lab, "b")
    plug_in(cluster.lab, "c")
    cluster.wait_for_etcd("b")

    answer = run("fix")
    assert (states(answer), allows(answer)) == ([], [f"etcd.member-returned:{x}" for x in "bc"])
    assert run("fix", *allowing(*allows(answer))).code == 0
    assert [members(cluster, name) for name in "abc"] == [(new, VOTERS)] * 3
    assert cluster.etcdctl("c", "get", "afterwards")


def test_after_a_lost_quorum_the_members_that_can_be_reached_join_the_survivor(cluster, run):
    recoveries.formed(cluster)
    old = members(cluster, "a")[0]
    for name in "bc":
        etcd_faults.wipe(cluster.lab[name])
    wait_for(
        lambda: not cluster.etcdctl("a", "--command-timeout=1s", "get", "x", "-wjson", check=False)
    )

    answer = run("fix", *allowing(f"etcd.quorum-lost:{old:x}"))
    assert (answer.code, ids(answer)) == (0, set())
    for name in "abc":
        assert (members(cluster, name)[1], reads_the_key(cluster, name)) == (VOTERS, True)
        assert "force" not in real.manifest(cluster.lab[name])


@FULL
def test_with_one_member_cut_off_no_allow_founds_a_cluster(cli, cluster, run):
    recoveries.formed(cluster)
    lab, before = cluster.lab, members(cluster, "a")
    for name in "bc":
        lab["a"].run(f"iptables -A INPUT -s {lab[name].address} -j DROP")
    time.sleep(3)  # Until a has no leader.
    every = [
        f"etcd.{id}:{x}"
        for id in ("powered-off", "member-unreachable", "data-lost", "split-brain")
        for x in "abc"
    ]
    every = allowing(f"etcd.quorum-lost:{before[0]:x}", *every)
    assert states(run("fix", *every)) == []

    # The operator sees only the member that is cut off, and wrongly says that the others are off.
    lab["a"].run(
        "iptables -F; iptables -A INPUT ! -i lo -p tcp -m multiport --ports 2379,2380 -j DROP"
    )
    alone = lab.folder / "alone.json"
    alone.write_text(re.sub(r',\s*"[bc]": (null|\{[^}]*\})', "", lab.inventory.read_text()))
    answer = run("fix", *every, inventory=alone)
    assert states(answer) == [("a", "refused")]
    assert "not powered off" in answer.json["changes"][0]["detail"]
    lab["a"].run("iptables -F")
    cluster.wait_for_etcd("a")
    assert members(cluster, "a") == before


@FULL
def test_a_member_whose_config_file_has_a_fault_is_restarted(cluster, run):
    recoveries.formed(cluster)
    node, path = cluster.lab["c"], "/etc/kubernetes/pki/etcd/etcd.yml"
    flags = dict(re.findall(r"- --([\w-]+)=(.*)", real.manifest(node)))
    text = "".join(f"{k}: {v}\n" for k, v in flags.items() if re.search("urls|name|data-dir", k))
    for section, prefix in (("client", ""), ("peer", "peer-")):
        text += f"{section}-transport-security:\n  client-cert-auth: true\n"
        text += "".join(
            f"  {k}-file: {flags[f'{prefix}{k}-file']}\n" for k in ("cert", "key", "trusted-ca")
        )
    node.run(f"cat > {path}", f"{text}quota-backend-bytes: 8GB\n")
    node.run(
        f"sed -i -e '/- --/d' -e 's|^    - etcd$|&\\n    - --config-file={path}|' {ETCD_MANIFEST}"
    )
    etcd_faults.wait_for_log(node, "unmarshal")

    assert "quota" in finding(run("diagnose"), "etcd.flag-value")["summary"]
    assert (run("fix").code, reads_the_key(cluster, "c")) == (0, True)
    assert node.run(f"cat {path}") == f"{text}quota-backend-bytes: 8589934592\n"
    assert states(run("rollback")) == [("c", "rolled-back")]
    assert (node.run("ss -Hltn 'sport = :2379'"), "8GB" in node.run(f"cat {path}")) == ("", True)


@FULL
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_killed_at_each_stage_the_next_run_goes_on(cli, cluster, scenario):
    stages = []
    scenario(cluster, sweep.interrupting(cli, cluster, stages))
    print(f"{scenario.__name__}: killed at {len(stages)} stages: {stages}")
    assert len(stages) > 4
