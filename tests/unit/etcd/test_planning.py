"""Which repair is chosen, and when none is."""

from dataclasses import replace

import pytest

from kuberemedy import InputError
from kuberemedy.core.snapshot import Node, NodeChange
from kuberemedy.engine import schedule
from tests.support.etcd.made_up import (
    FILE,
    WAL,
    down,
    entry,
    found,
    manifest,
    planned,
    running,
    stopped,
    ways,
    why_held,
)

BAD = {"quota_backend_bytes": "8GB"}
MISSED = {"extra": "    livenessProbe: {httpGet: {host: 127.0.0.1, port: 2381, path: /health}}\n"}
EMPTY = {"cluster": "c2", "keys": 0, "work": 0}
NO_QUORUM = {"leader": "", "healthy": False}
PANIC = "panic: tocommit(9) is out of range [lastIndex(0)]. Was the raft log corrupted?\n"


def two_of_three(**third):
    return {name: running(name, "abc", down("c")) for name in "ab"} | third


@pytest.mark.parametrize("names", ["a", "abc", "abcde"])
def test_a_healthy_cluster_has_no_finding(names):
    assert planned({name: running(name, names) for name in names}).findings == []


def test_a_node_without_etcd_is_not_unreadable():
    plan = planned({"a": Node(groups=["etcd"], facts={"etcd": {}}), "b": Node(groups=["etcd"])})
    assert ([f.id for f in plan.findings], plan.checked) == (["input.nothing-checked"], [])


def test_a_member_with_its_data_has_only_its_flag_fixed():
    plan = planned(two_of_three(c=stopped("c", **BAD, initial_cluster="c=http://localhost:2380")))
    assert (found(plan), ways(plan)) == ({("c", "flag-value")}, [("c", "restart")])
    assert len(plan.steps[0].diff) == 2


def test_each_member_is_a_wave_of_its_own_and_those_that_are_down_go_first():
    nodes = {name: running(name, "abcde", down("e"), **MISSED) for name in "ab"}
    nodes |= {name: running(name, "abcde", down("e")) for name in "cd"}
    plan = planned(nodes | {"e": stopped("e", **BAD)})
    assert [[s.host for s in wave] for wave in schedule.waves(plan.steps, 9)] == [
        ["e"],
        ["a"],
        ["b"],
    ]


@pytest.mark.parametrize(
    "nodes",
    [
        {"a": running("a", "ab", **MISSED), "b": running("b", "ab")},
        two_of_three(a=running("a", "abc", down("c"), **MISSED), c=stopped("c")),
    ],
)
def test_a_restart_that_would_cost_the_quorum_is_held(nodes):
    assert "would cost the quorum" in why_held(planned(nodes))


def test_members_that_are_all_down_are_each_fixed():
    plan = planned({name: stopped(name, **BAD) for name in "abc"})
    assert ways(plan) == [(name, "restart") for name in "abc"]


@pytest.mark.parametrize(
    "fault", [BAD, {"initial_cluster": "b=http://localhost:2380"}, {"initial_cluster": '"b=x"'}, {}]
)
def test_without_a_wal_beside_a_cluster_every_fault_is_fixed_by_joining(fault):
    plan = planned({"a": running("a", "a"), "b": stopped("b", wal=None, **fault)})
    assert ways(plan) == [("b", "join")]
    text = plan.steps[0].change["text"]
    assert "--initial-cluster=a=http://10.0.0.1:2380,b=http://10.0.0.2:2380\n" in text
    assert "--initial-cluster-state=existing" in text
    assert "8GB" not in text


def test_only_the_join_that_leaves_two_voters_warns_of_it():
    plan = planned({"a": running("a", "a"), **{name: stopped(name, wal=None) for name in "bc"}})
    assert [bool(step.cautions) for step in plan.steps] == [True, False]


@pytest.mark.parametrize(
    "other",
    [stopped("a"), Node(groups=["etcd"], error="no route"), stopped("a", facts={"manifests": {}})],
)
def test_nothing_starts_without_a_wal_while_a_cluster_may_exist(other):
    plan = planned({"a": other, "b": stopped("b", wal=None, **BAD)})
    assert "a cluster may exist on a" in why_held(plan)


def test_a_new_cluster_must_be_allowed():
    plan = planned({"b": stopped("b", wal=None, initial_cluster="b=http://localhost:2380")})
    assert ways(plan) == [("b", "found", "etcd.new-cluster:b")]


@pytest.mark.parametrize(
    "lost", [stopped("c", wal=None), stopped("c", log=PANIC)], ids=["wiped", "panics"]
)
def test_a_member_that_lost_its_data_rejoins_when_allowed(lost):
    plan = planned(two_of_three(c=lost))
    assert ways(plan) == [("c", "join", "etcd.data-lost:c")]
    assert plan.steps[0].change["replaces"] == ["cccc"]
    assert "--initial-cluster-state=existing" in plan.steps[0].change["fallback"]


def test_a_wiped_first_member_with_the_clusters_own_id_is_recognised_by_its_list():
    alone = running("c", "c", {"keys": 40, "work": 0})
    plan = planned({name: running(name, "abc") for name in "ab"} | {"c": alone})
    assert ways(plan) == [("c", "join", "etcd.split-brain:c")]


@pytest.mark.parametrize(
    "other",
    [
        running("b", "b", {"cluster": "c2"}),
        running("b", "b", {"cluster": "c2", "keys": None, "work": None}),
        stopped("b", wal="c2"),
    ],
)
def test_where_both_may_hold_real_data_both_are_shown_until_one_is_named(other):
    nodes = {"a": running("a", "a"), "b": other}
    plan = planned(nodes)
    assert not plan.steps
    assert [line[:4] for line in plan.errors[0].evidence] == ["on a", "on b"]
    assert [way[:2] for way in ways(planned(nodes, keep="a"))] == [("b", "join")]


def test_an_empty_cluster_never_outranks_data_that_is_not_running():
    plan = planned({"a": running("a", "a", {"keys": 0, "work": 0}), "b": stopped("b")})
    assert (None, "split-brain") in found(plan)
    assert not plan.steps


@pytest.mark.parametrize(
    "holder",
    [
        stopped("b"),
        stopped("b", data_dir='"/var/lib/etcd"', **BAD),
        stopped("b", facts={"manifests": {}}),
    ],
    ids=["down", "astray", "no manifest"],
)
@pytest.mark.parametrize("work", [0, 2])
def test_nobody_joins_what_may_be_a_wiped_first_member(holder, work):
    nodes = {"a": running("a", "a", {"work": work}), "b": holder, "c": stopped("c", wal=None)}
    assert "join" not in [way[1] for way in ways(planned(nodes))]


def test_one_plan_starts_one_cluster_at_most_and_none_beside_data():
    blank = {name: stopped(name, wal=None, **BAD) for name in "ab"}
    assert [way[:2] for way in ways(planned(blank))] == [("a", "found")]
    astray = stopped("c", data_dir="/var/lib/etcd/new")
    assert [way[:2] for way in ways(planned(blank | {"c": astray}))] == [("c", "repoint")]


def test_a_cluster_for_events_is_no_split_brain():
    urls = dict.fromkeys(
        ["listen_peer_urls", "initial_advertise_peer_urls"], "http://10.0.0.2:2382"
    )
    assert planned({"a": running("a", "a"), "b": running("b", "b", EMPTY, **urls)}).findings == []


def test_a_manifest_that_states_its_uid_is_matched_with_its_process():
    node = running("a", "a")
    facts = node.facts["etcd"]
    facts["manifests"][FILE] = manifest("a").replace("{name: etcd,", "{name: etcd, uid: 1-2,")
    facts["processes"][0]["pod_uid"] = "1-2"
    assert planned({"a": node}).findings == []


def test_a_forced_cluster_is_an_error_only_among_peers():
    forced = {"force_new_cluster": "true"}
    assert found(planned({"a": running("a", "a", **forced)}), "error") == set()
    plan = planned({"a": running("a", "abc", **forced), **{n: running(n, "abc") for n in "bc"}})
    assert (found(plan, "error"), plan.steps) == ({("a", "force-new-cluster")}, [])


def test_the_host_to_keep_must_be_a_node():
    with pytest.raises(InputError, match="not a node"):
        planned({"a": running("a", "a")}, keep="z")


def test_without_a_quorum_no_member_is_joined():
    plan = planned({"a": running("a", "ab", NO_QUORUM | down("b")), "b": stopped("b", wal=None)})
    assert "no quorum" in why_held(plan)


def test_an_etcd_with_no_learners_is_joined_by_hand():
    old = {"version": "3.3.15"}
    plan = planned({"a": running("a", "a", **old), "b": stopped("b", wal=None, **old)})
    assert "no learners" in why_held(plan)
    assert "member add b --peer-urls=http://10.0.0.2:2380\n" in plan.errors[0].remedy


@pytest.mark.parametrize(
    ("listed", "sees", "reason"),
    [
        (["a", "b", entry("c", learner=True)], {}, "c is a learner"),
        ("abc", down("c"), "c is not healthy"),
        (["a", "b", entry("c", name="d")], {}, "at another address"),
        (["a", "b", entry("c", peer_urls=["http://127.0.0.1:2380"])], {}, "only loopback"),
        (
            ["a", "b", entry("c", peer_urls=["https://10.0.0.3:2380"])],
            {},
            "kubeadm init phase certs",
        ),
    ],
)
def test_a_join_that_could_not_work_is_not_begun(listed, sees, reason):
    nodes = {name: running(name, listed, sees) for name in "ab"}
    others = {"d": stopped("d", wal=None)} | ({"c": stopped("c")} if sees else {})
    assert reason in why_held(planned(nodes | others))


def test_a_working_learner_is_no_error():
    listed = ["a", entry("b", learner=True)]
    plan = planned({"a": running("a", listed), "b": running("b", listed, {"healthy": False})})
    assert (found(plan), plan.errors) == ({(None, "learner")}, [])


@pytest.mark.parametrize(
    ("sees", "id"), [(down("c"), "member-unreachable"), ({"alarms": ["NOSPACE"]}, "alarm")]
)
def test_what_members_say_of_the_cluster_is_reported(sees, id):
    assert found(planned({name: running(name, "abc", sees) for name in "ab"})) == {(None, id)}


def test_a_member_that_cannot_be_asked_is_not_called_healthy():
    plan = planned({"a": running("a", "a", {"healthy": None, "problem": "no gateway"})})
    assert (found(plan), plan.exit_code) == ({("a", "unreadable")}, 3)


def test_a_peer_url_that_moved_is_not_fixed_by_a_flag():
    moved = ["a", "b", entry("c", peer_urls=["http://10.0.0.99:2380"])]
    plan = planned({name: running(name, moved) for name in "abc"})
    assert "member update cccc --peer-urls=http://10.0.0.3:2380" in plan.errors[0].remedy


def test_data_inside_the_container_is_carried_whatever_else_is_fixed():
    plan = planned({"a": running("a", "a", wal="", data_dir="/srv/kv", **MISSED)})
    assert ways(plan) == [("a", "carry", "etcd.data-outside-mounts:a")]
    assert plan.steps[0].change["snapshot"]


def test_a_folder_with_no_wal_beside_one_that_has_it_is_pointed_back():
    plan = planned({"a": stopped("a", data_dir="/var/lib/etcd/new")})
    assert ways(plan) == [("a", "repoint", "etcd.data-elsewhere:a")]
    assert plan.steps[0].change["wal"] == WAL


@pytest.mark.parametrize(
    ("sees", "mark", "is_found"),
    [
        ({"work": 0}, "", True),
        ({"lacks_kubeadm": True}, "    # kubeadm.kubernetes.io\n", True),
        ({"lacks_kubeadm": True}, "", False),
        # As after a restore into another folder.
        ({}, "    # kubeadm.kubernetes.io\n", False),
    ],
)
def test_a_store_that_began_empty_is_found_though_it_has_workloads_by_now(sees, mark, is_found):
    old, new = ({"member": "aaaa", "cluster": name} for name in ("c0", "c1"))
    facts = {"stores": {WAL: old, "/var/lib/etcd/new/member/wal": new}}
    node = running("a", "a", sees, data_dir="/var/lib/etcd/new", extra=mark, facts=facts)
    assert ways(planned({"a": node})) == [("a", "repoint", "etcd.data-elsewhere:a")][:is_found]


def test_a_stray_with_data_of_its_own_is_not_just_moved_away():
    texts = {FILE: manifest("a"), f"{FILE}.bak": manifest("a", data_dir="/var/lib/etcd/b")}
    stores = {"/var/lib/etcd/b/member/wal": {"member": "aaaa", "cluster": "c1"}}
    plan = planned({"a": stopped("a", facts={"manifests": texts, "stores": stores})})
    assert [step.change["data"] for step in plan.steps] == ["/var/lib/etcd/b"]
    stores[WAL] = {"member": "aaaa", "cluster": "c0"}
    plan = planned({"a": stopped("a", facts={"manifests": texts, "stores": stores})})
    assert ways(plan) == [("a", "repoint", "etcd.data-elsewhere:a")]


def test_an_edit_that_the_kubelet_ignored_is_put_into_effect():
    plan = planned({"a": stopped("a", facts={"changed": {FILE: 3}})})
    assert (found(plan), ways(plan)) == ({("a", "manifest-not-in-effect")}, [("a", "restart")])


def test_only_a_member_that_is_down_goes_before_an_interrupted_change():
    change = NodeChange(change="r.1", run="r", state="armed", area="etcd", has_timer=False)
    nodes = {"b": replace(stopped("b", **BAD), changes=[change]), "c": stopped("c", **BAD)}
    plan = planned(nodes | {"a": running("a", "abc", NO_QUORUM | down("b", "c"), **MISSED)})
    assert [(step.host, step.resumes) for step in plan.steps] == [("c", ""), ("b", "r.1")]


def test_a_node_outside_the_limit_is_reported_and_not_changed():
    plan = planned(two_of_three(c=stopped("c", selected=False, **BAD)))
    assert why_held(plan) == "It is outside the limit."
    assert ("c", "flag-value") in found(plan, "error")
