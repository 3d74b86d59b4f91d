"""When a full store, a lost member, a lost quorum or a restore gets its repair, and when not."""

import json
from dataclasses import replace

import pytest

from kuberemedy import InputError
from kuberemedy.areas.etcd import area
from kuberemedy.core.snapshot import Node, NodeChange, Snapshot
from kuberemedy.engine import schedule
from kuberemedy.planning.analysis import make_plan
from module_utils.agent import node_journal
from module_utils.etcd.recoveries import Recovery
from tests.support import DATA
from tests.support.etcd.made_up import (
    FILE,
    NOW,
    WAL,
    down,
    entry,
    found,
    running,
    stopped,
    ways,
    why_held,
)

GIB = 1 << 30
NO_QUORUM = {"leader": "", "healthy": False}
OFF = Node(groups=["etcd"], error="ssh: connect to host port 22: No route to host")
LOCKED = Node(groups=["etcd"], error="Permission denied (publickey)")
ROOM = {"paths": {"/var/lib/etcd": {"exists": True, "free": 50 * GIB}}}
TIGHT = {"paths": {"/var/lib/etcd": {"exists": True, "free": GIB}}}
SNAPSHOT = {"exists": True, "size": GIB, "sha256": "f", "uid": "u1", "can_bump": True}
SNAPSHOT |= {"written": 1780268400}
PATH = "/srv/s.db"


def planned(nodes, answers=None, run="", **variables):
    """`answers` has what each function of the probes returns, by its name or by host and name."""
    named = {f"kuberemedy_etcd_{name}": value for name, value in variables.items()}
    snapshot, nodes = Snapshot(taken=NOW, nodes=nodes, variables=named, run=run), dict(nodes)
    for probe in area.AREA.probes(snapshot):
        name, node = probe.function.rpartition(".")[2], nodes[probe.host]
        said = (answers or {}).get(f"{probe.host} {name}", (answers or {}).get(name, {}))
        nodes[probe.host] = replace(node, probes={**node.probes, probe.key: said})
    return make_plan(replace(snapshot, nodes=nodes), ["etcd"])


def store(size, names="abc", facts=ROOM, **sees):
    seen = {"size": int(size * GIB), "in_use": int(size * GIB), "quota": 2 * GIB, **sees}
    return {name: running(name, names, seen, facts=facts) for name in names}


FULL = {"alarms": ["NOSPACE"], "healthy": False}
EVENTS = {
    "prefixes": [{"prefix": "/registry/events/", "keys": 9, "size": 2 * GIB}],
    "live": 2 * GIB,
}


def test_a_healthy_cluster_is_asked_nothing():
    assert list(area.AREA.probes(Snapshot(taken=NOW, nodes=store(1.5)))) == []


def test_a_store_is_warned_of_at_four_fifths_with_each_members_size():
    plan = planned(store(1.7, in_use=GIB))
    (warning,) = plan.findings
    assert (warning.severity, "85%" in warning.summary) == ("warning", True)
    assert warning.evidence[2] == "c: 1.7 GiB, of which 1.0 GiB in use; quota 2.0 GiB"
    assert ways(plan) == [("a", "reclaim", "etcd.store-filling:--quota-backend-bytes")]


@pytest.mark.parametrize(("names", "pauses"), [("a", True), ("ab", True), ("abc", False)])
def test_the_plan_says_whether_a_defragmentation_pauses_the_cluster(names, pauses):
    plan = planned(store(2, names, **FULL))
    assert ways(plan) == [("a", "reclaim", "etcd.alarm:NOSPACE")]
    assert ("pauses the cluster" in plan.steps[0].cautions[0]) == pauses


def test_an_alarm_that_is_left_over_is_disarmed_with_no_history_lost():
    plan = planned(store(0.2, **FULL))
    assert (ways(plan), plan.steps[0].change["compacts"]) == ([("a", "reclaim")], False)


@pytest.mark.parametrize("contents", [EVENTS, {"has_history": False}])
def test_live_data_gets_a_larger_quota_with_the_leader_last(contents):
    plan = planned(store(2, **FULL), {"largest_prefixes": contents})
    allow = f"etcd.raise-quota:{4 * GIB}"
    assert ways(plan) == [*((name, "restart", allow) for name in "bca"), ("a", "reclaim")]
    assert plan.steps[0].diff == [f"+    - --quota-backend-bytes={4 * GIB}"]
    assert ("/registry/events/: 9 keys" in str(plan.errors[0].evidence)) == (contents is EVENTS)


@pytest.mark.parametrize(
    ("nodes", "contents", "reason"),
    [
        (store(2, alarms=["NOSPACE", "CORRUPT"]), {}, "CORRUPT"),
        (store(2, facts=TIGHT, **FULL), {}, "Make room"),
        (store(2, facts={}, **FULL), {}, "disk of a is not known"),
        ({"a": store(2, **FULL)["a"]}, {}, "b and c are not known"),
        (store(8, quota=8 * GIB, **FULL), {"live": 8 * GIB}, "no quota above 8 GiB"),
    ],
)  # fmt: skip
def test_a_full_store_is_left_alone(nodes, contents, reason):
    assert reason in why_held(planned(nodes, {"largest_prefixes": contents}))


def without_c(names="abc", sees=None):
    return {name: running(name, names, sees or down("c")) for name in names if name != "c"}


@pytest.mark.parametrize(("names", "left"), [("abc", "stops if one more"), ("abcde", "of 1 more")])
@pytest.mark.parametrize("node", [{}, {"c": OFF}])
def test_a_member_that_is_gone_is_removed_when_allowed(names, left, node):
    plan = planned(without_c(names) | node)
    assert ways(plan) == [("a", "remove", "etcd.member-unreachable:c")]
    assert left in plan.steps[0].cautions[0]


@pytest.mark.parametrize(
    "nodes",
    [
        without_c() | {"c": LOCKED},
        without_c() | {"c": Node(groups=["etcd"], facts={"etcd": {}})},
        without_c() | {"x": Node(groups=["etcd"], facts={"etcd": {"addresses": ["10.0.0.3"]}})},
        without_c() | {"b": running("b", "abc")},
        without_c(sees=down("c") | {"running": ["cccc"]}),
        without_c(sees={"silent": {"cccc": "certificate verify failed"}}),
    ],
    ids=["login", "by name", "by address", "one peer", "client port", "handshake"],
)  # fmt: skip
def test_a_member_that_answers_in_any_way_is_not_gone(nodes):
    plan = planned(nodes)
    assert (None, "member-unreachable") in found(plan)
    assert plan.steps == []


def moved(**written):
    facts = {"addresses": ["127.0.0.1", "10.0.0.33"], "sources": {"10.0.0.3": "10.0.0.33"}}
    return stopped("c", facts=facts, **written)


def test_a_new_address_goes_into_every_flag_and_into_the_list():
    plan = planned(without_c() | {"c": moved()})
    assert (found(plan), ways(plan)) == ({("c", "address-changed")}, [("c", "move")])
    change = plan.steps[0].change
    assert ("10.0.0.3:" in change["text"], change["peer_urls"]) == (
        False,
        ["http://10.0.0.33:2380"],
    )


def test_a_sole_member_moves_only_when_allowed_and_none_moves_without_a_peer_that_runs():
    assert ways(planned({"c": moved()})) == [("c", "move", "etcd.address-changed:c")]
    assert "No other member runs" in why_held(planned({"a": stopped("a"), "c": moved()}))


def test_an_address_behind_nat_is_no_change():
    public = {"initial_advertise_peer_urls": "http://192.0.2.1:2380"}
    listed = [entry("a", peer_urls=["http://192.0.2.1:2380"])]
    node = running("a", listed, facts={"sources": {"192.0.2.1": "10.0.0.1"}}, **public)
    assert planned({"a": node}).findings == []


def survivors(alive, names):
    sees = NO_QUORUM | down(*(name for name in names if name not in alive))
    return {name: running(name, names, sees) for name in alive}


POSITION = {"log_position": {"last": 9, "committed": 9}}


def switch(plan):
    return next(step for step in plan.steps if step.change["action"] == "switch")


def test_lost_members_that_could_form_a_majority_are_each_declared_powered_off():
    plan = planned(survivors("a", "abc") | {"b": OFF}, POSITION)
    wanted = ["etcd.quorum-lost:c1", "etcd.powered-off:b", "etcd.powered-off:c"]
    assert ways(plan) == [("a", "prepare"), ("a", "stop"), ("a", "switch", *wanted)]
    assert "Before b or c" in switch(plan).cautions[0]
    made, held = schedule.permitted(plan.steps, wanted[:1], ["a"])
    assert (made, [key in held[0].reason for key in wanted]) == ([], [False, True, True])


def test_the_newest_survivor_is_chosen_and_the_other_is_stopped_before_it_starts():
    newer = {"b log_position": {"last": 14, "committed": 12}}
    plan = planned(survivors("ab", "abcd"), POSITION | newer)
    waves = [[":".join(s.id.split(":")[1:3]) for s in w] for w in schedule.waves(plan.steps, 9)]
    assert waves == [["b:prepare"], ["a:stop", "b:stop"], ["b:switch"]]
    assert [risk.allow for risk in switch(plan).risks] == ["etcd.quorum-lost:c1"]
    assert (
        switch(plan)
        .risks[0]
        .reason.endswith(
            "b has the newest data: entries up to 12, and a up to 9. Any write that the lost"
            " members made after revision 70 is lost, with 2 entries that it has not seen"
            " committed."
        )
    )


@pytest.mark.parametrize(
    ("nodes", "answers", "reason"),
    [
        (survivors("a", "abc") | {"b": stopped("b")}, POSITION, "would be a majority"),
        (survivors("a", "abc") | survivors("b", "abc"), POSITION, "would be a majority"),
        (survivors("a", "abc") | {"b": LOCKED}, POSITION, "b answers over SSH"),
        ({"a": running("a", "abcde", NO_QUORUM | down(*"cde"))}, POSITION, "b runs on"),
        (survivors("ab", "abcde"), {"a log_position": {"committed": 1}}, "WAL on b"),
    ],
)
def test_no_cluster_is_founded(nodes, answers, reason):
    assert reason in why_held(planned(nodes, answers))


def test_a_member_that_can_be_brought_back_goes_first():
    nodes = survivors("a", "abcde") | {"b": stopped("b", quota_backend_bytes="8GB")}
    assert ways(planned(nodes, POSITION)) == [("b", "restart")]


def restoring(nodes=None, uid="u1", **snapshot):
    nodes = nodes or {name: running(name, "abc") for name in "abc"}
    return planned(nodes, {"b inspect": SNAPSHOT | snapshot, "origin": {"uid": uid}}, restore=PATH)


def test_a_restore_shows_the_age_and_the_origin_and_begins_where_the_file_is():
    plan = restoring(renewed=1780268400 - 3 * 86400)
    assert ways(plan) == [
        ("b", "prepare"), *((n, "stop") for n in "abc"), ("b", "switch", f"etcd.restore:{PATH}"),
    ]  # fmt: skip
    assert plan.errors[0].evidence[1:] == [
        "it is 3 days old, from 2026-05-28 23:00 UTC",
        "it is of this cluster: kube-system has the uid u1 in both",
    ]
    assert "origin is not verified" in restoring(uid="").errors[0].evidence[2]


@pytest.mark.parametrize(
    ("snapshot", "reason"),
    [
        ({"exists": False}, "no file /srv/s.db on a, b or c"),
        ({"error": "it is damaged"}, "On b, it is damaged"),
        ({"can_bump": False}, "3.4.27, 3.5.10 and later can"),
        ({"uid": "u2"}, "of another cluster"),
    ],
)
def test_a_restore_is_refused(snapshot, reason):
    nodes = {name: running(name, "abc") for name in "abc"}
    plan = planned(nodes, {"b inspect": SNAPSHOT | snapshot, "origin": {"uid": "u1"}}, restore=PATH)
    assert (reason in why_held(plan), plan.exit_code) == (True, 1)


def test_a_restore_over_a_wiped_store_or_without_a_member_needs_more_allows():
    wiped = restoring({"b": running("b", "b", {"work": 0})}, uid="u2")
    assert ways(wiped)[-1][3:] == (f"etcd.foreign-snapshot:{PATH}",)
    assert ways(restoring(without_c() | {"c": OFF}))[-1][3:] == ("etcd.powered-off:c",)


def test_a_second_restore_is_bumped_past_the_first():
    plan = restoring({"b": running("b", "b", {"revision": 10**9 + 500})})
    assert switch(plan).change["bump"] == 2 * 10**9


@pytest.mark.parametrize(
    "variable", [{"restore": "s.db"}, {"backup_keep": 0}, {"backup_folder": "x"}]
)
def test_a_bad_variable_is_an_error(variable):
    with pytest.raises(InputError):
        planned({"a": running("a", "a")}, **variable)


def test_a_sole_member_with_damaged_data_is_shown_the_nodes_snapshots():
    log = (DATA / "etcd/logs/corrupt.database.3.5.log").read_text()
    files = {"snapshots": {"files": [{"path": PATH, "written": SNAPSHOT["written"]}]}}
    (error,) = planned({"a": stopped("a", log=log)}, files).errors
    assert error.evidence[-1] == f"a snapshot: {PATH}, 60 minutes old, from 2026-05-31 23:00 UTC"
    assert f"`kuberemedy restore {PATH}`" in error.remedy


RECORD = {"id": "r1", "about": "A restore", "source": "a", "replaces": ["c1"]}
HELD = RECORD | {"is_waiting": True, "stopped": ["kube-apiserver", "etcd"], "held": [FILE]}


def held(name, **record):
    return stopped(name, facts={"recoveries": [HELD | record], "changed": {FILE: 3}})


def source(**record):
    own = RECORD | {"is_source": True, "stage": "switched", "cluster": "c2"} | record
    return running("a", "a", {"cluster": "c2", "work": 0}, facts={"recoveries": [own]})


def test_before_the_switch_a_recovery_is_cancelled_with_the_source_last():
    plan = planned({"a": held("a", is_source=True), "b": held("b"), "c": held("c")})
    assert found(plan) == {(None, "recovery-unfinished")}
    assert [[s.host for s in wave] for wave in schedule.waves(plan.steps, 9)] == [["b", "c"], ["a"]]


def test_nothing_is_started_while_the_source_cannot_be_read():
    plan = planned({"a": OFF, "b": held("b"), "c": held("c")})
    assert (plan.steps, "Make a readable" in plan.errors[0].remedy) == ([], True)


def test_after_the_switch_a_recovery_is_finished_with_no_allow():
    worker = Node(groups=["kube_node"], facts={"etcd": {"is_joined": True}})
    first = source(is_waiting=True, stopped=["kube-apiserver"])
    assert ways(planned({"a": first, "b": held("b"), "w": worker})) == [
        ("a", "resume"), ("w", "refresh"), ("a", "finish"), ("b", "join"), ("b", "resume"),
    ]  # fmt: skip


def test_an_interrupted_step_goes_before_all_else():
    change = NodeChange(change="r.1", run="r", state="armed", area="etcd", has_timer=False)
    nodes = {"a": replace(held("a", is_source=True), changes=[change]), "b": held("b")}
    assert [step.resumes for step in planned(nodes, restore=PATH).steps] == ["r.1"]


@pytest.mark.parametrize(
    "old", [{"b": stopped("b")}, {n: running(n, "abc", down("a")) for n in "bc"}]
)
def test_members_of_the_replaced_cluster_are_recognised_however_much_they_hold(old):
    plan = planned({"a": source(stage="done"), **old})
    assert ways(plan) == [(name, "join", f"etcd.member-returned:{name}") for name in old]


def test_only_the_run_that_made_a_restore_is_content_with_it():
    node = source(stage="done", snapshot={"path": PATH, "sha256": "f"}, revision=60)
    change = NodeChange(change="r.1", run="r", state="confirmed", steps={"etcd:a:finish:r1": ""})
    nodes = {"a": replace(node, changes=[change])}
    plan = planned(nodes, {"inspect": SNAPSHOT}, run="r", restore=PATH)
    assert (plan.steps, plan.exit_code) == ([], 0)
    plan = planned(nodes, {"inspect": SNAPSHOT}, run="later", restore=PATH)
    assert (ways(plan)[-1][3:], plan.exit_code) == (("etcd.restore-again:c2",), 1)
    assert "10 writes since" in switch(plan).risks[1].reason


def test_version_1_of_a_nodes_record_opens(tmp_path, monkeypatch):
    monkeypatch.setattr(node_journal, "FOLDER", str(tmp_path))
    text = (DATA / "formats/etcd-recovery-1.json").read_text()
    (tmp_path / "etcd-recoveries").mkdir(0o700)
    (tmp_path / "etcd-recoveries" / f"{json.loads(text)['id']}.json").write_text(text)
    (described,) = (each.describe() for each in Recovery.every())
    new = running("b", "b", {"cluster": "11370d892cb29a23"}, facts={"recoveries": [described]})
    plan = planned({"b": new, "c": stopped("c", wal="591db3b6978e533c")})
    assert found(plan) == {("c", "member-returned")}


def test_a_survivor_that_the_kubelet_backs_off_from_is_started_first():
    log = (DATA / "etcd/logs/no-quorum.3.5.log").read_text()
    assert ways(planned({"a": stopped("a", log=log), "b": OFF, "c": OFF})) == [("a", "restart")]
    assert planned(without_c() | {"c": stopped("c", log=log)}).steps == []


@pytest.mark.parametrize("source", [running("b", "abc", NO_QUORUM | down("a", "c")), stopped("b")])
def test_no_restore_leaves_out_members_whose_manifests_were_moved_away(source):
    moved_away = {name: stopped(name, facts={"manifests": {}}) for name in "ac"}
    assert "but no manifest or service" in why_held(restoring({"b": source, **moved_away}))


def test_a_copy_of_another_members_data_never_takes_its_place():
    copy = stopped("c", facts={"stores": {WAL: {"member": "bbbb", "cluster": "c1"}}})
    plan = planned(without_c() | {"c": copy})
    assert (found(plan), plan.steps) == ({("c", "data-copied")}, [])
    assert "Another node answers" in why_held(planned({"a": without_c()["a"], "c": copy}))


def test_a_member_that_runs_on_deleted_files_is_an_error_and_is_not_restarted():
    node = running("a", "a", wal="", quota_backend_bytes="8GB")
    node.facts["etcd"]["processes"][0]["store"] = None
    plan = planned({"a": node})
    assert (found(plan), plan.steps) == ({("a", "data-deleted")}, [])


@pytest.mark.parametrize(
    ("begun", "committed", "is_unclear"), [(1, 90_000, True), (9, 20, True), (1, 1010, False)]
)
def test_members_that_were_wiped_and_have_the_old_ids_never_overwrite_a_stopped_one(
    begun, committed, is_unclear
):
    sees, wals = down("c") | {"committed": 1000}, {"wals": {WAL: {"begun": begun}}}
    anew = {name: running(name, "abc", sees, facts=wals) for name in "ab"}
    own = {"wals": {WAL: {"written": 5, "committed": committed}}}
    plan = planned(anew | {"c": stopped("c", quota_backend_bytes="8GB", facts=own)})
    assert ((None, "split-brain") in found(plan), not plan.steps) == (is_unclear, is_unclear)


@pytest.mark.parametrize(
    "facts",
    [{"unmounted": ["/var/lib"]}, {"paths": {"/var/lib/etcd": {"exists": True, "free": 9}}}],
)
def test_no_member_joins_on_a_disk_that_is_full_or_not_mounted(facts):
    plan = planned(without_c() | {"c": stopped("c", wal=None, facts=facts)})
    assert (plan.errors[0].id, plan.steps) == ("etcd.disk-unusable", [])


def test_a_member_whose_disk_is_not_mounted_is_not_lost():
    nodes = survivors("a", "abc") | {"b": stopped("b", wal=None, facts={"unmounted": ["/var"]})}
    assert "would be a majority" in why_held(planned(nodes, POSITION))


def test_a_restore_never_reaches_into_a_second_cluster_of_the_inventory():
    nodes = {"b": running("b", "b"), "c": running("c", "c", {"cluster": "c2"})}
    answers = {"b inspect": SNAPSHOT, "b origin": {"uid": "u1"}, "c origin": {"uid": "u2"}}
    assert "than the data on c" in why_held(planned(nodes, answers, restore=PATH))


def test_a_member_whose_data_was_deleted_can_be_restored():
    node = running("b", "b", wal="")
    node.facts["etcd"]["processes"][0]["store"] = None
    assert switch(restoring({"b": node}, uid="")).host == "b"
