"""What must not pass in silence, and what must not be advised, on made-up nodes and on files."""

import json
from pathlib import Path

import pytest
import yaml

from kuberemedy.core import storage
from kuberemedy.core.snapshot import Node
from kuberemedy.kube.staticpod.editing import edited
from kuberemedy.kube.staticpod.manifest import ManifestError
from kuberemedy.kube.staticpod.pod import Edit
from module_utils.staticpod import facts
from tests.support import DATA
from tests.support.etcd.made_up import down, found, manifest, planned, running, stopped, ways

NO_QUORUM = {"leader": "", "healthy": False}
BROKEN = yaml.safe_load(manifest(data_dir="/srv/kv"))
BARE = {key: value for key, value in BROKEN.items() if key not in ("apiVersion", "kind")}
SERVICE = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s"}, "spec": {}}
WEB = {**BROKEN, "metadata": {"name": "web"}, "spec": {"containers": [{"name": "w", "image": "w"}]}}


def listed(*items, kind="List"):
    return {"apiVersion": "v1", "kind": kind, "items": list(items)}


FORMS = {
    "list": yaml.dump(listed(SERVICE, BROKEN)),
    "list in JSON": json.dumps(listed(SERVICE, BROKEN), indent=4),
    "list on one line": json.dumps(listed(WEB, BROKEN)),
    "PodList": json.dumps(listed(BARE, kind="PodList")),
    "list in a list": yaml.dump(listed(listed(BROKEN))),
    "after a Service": yaml.dump_all([SERVICE, BROKEN]),
    "before a Service": yaml.dump_all([BROKEN, SERVICE]),
    "after a Pod": yaml.dump_all([WEB, BROKEN]),
}


def errors(answer):
    return [(f["id"], f["subject"]) for f in answer.json["findings"] if f["severity"] == "error"]


@pytest.mark.parametrize("form", FORMS)
def test_an_etcd_pod_among_other_objects_is_checked_also_from_a_snapshot(cli, form):
    Path("all.yaml").write_text(FORMS[form])
    cli("snapshot", "all.yaml", "-o", "saved.json")
    for source in (["all.yaml"], ["all.yaml", "--only", "etcd"], ["saved.json"]):
        answer = cli("plan", *source, "--json")
        assert errors(answer) == [("etcd.data-outside-mounts", "a")]
        assert (answer.code, answer.json["steps"]) == (1, [])


def test_a_healthy_member_and_an_applications_etcd_in_a_list_are_no_fault(cli):
    owner = {"name": "kv-0", "ownerReferences": [{"kind": "StatefulSet", "name": "kv"}]}
    sound = [yaml.safe_load(manifest(name)) for name in "ab"]
    Path("all.yaml").write_text(yaml.dump(listed(*sound, {**BROKEN, "metadata": owner})))
    answer = cli("diagnose", "all.yaml", "--json")
    assert errors(answer) == []
    assert answer.json["checked"][0].count("Pod etcd") == 2


def test_a_list_in_the_kubelets_folder_is_refused():
    plan = planned(texts={"/etc/kubernetes/manifests/etcd.yaml": FORMS["list"]})
    assert ("etcd.yaml", "manifest-invalid") in found(plan, "error")


@pytest.mark.parametrize("program", ["etcd", "kube-scheduler"])
@pytest.mark.parametrize(
    "slip",
    [("kind: Pod", "kind: POD"), ("kind: Pod", "kind: Pdo"), ("kind: Pod", "Kind: Pod"),
     ("apiVersion: v1", "apiVersion: V1"), ("apiVersion: v1", "apiVersion: core/v1")],
)  # fmt: skip
def test_a_static_pod_with_a_wrong_kind_or_version_is_an_error(cli, program, slip):
    text = manifest().replace("etcd", program).replace(*slip)
    Path("pod.yaml").write_text(text)
    (word,) = {*slip[1].split()} - {*slip[0].split()}
    expected = {
        "etcd": ("etcd.manifest-invalid", "pod.yaml"),
        "kube-scheduler": ("control-plane.manifest-slip", f"kube-scheduler/{word.rstrip(':')}"),
    }
    assert errors(cli("diagnose", "pod.yaml", "--json")) == [expected[program]]
    mistyped = facts.mistyped({"/m/pod.yaml": text, "/m/sound.yaml": manifest()})
    node = Node(groups=["kube_node"], facts={"etcd": {"mistyped": mistyped}})
    assert [f.subject for f in planned({"n": node}).errors] == ["pod.yaml"]


def test_a_host_of_the_group_etcd_without_a_member_is_named_once_there_is_a_cluster():
    def empty(**facts):
        return Node(groups=["etcd"], facts={"etcd": facts})

    assert ("b", "not-found") in found(planned({"a": running("a", "a"), "b": empty()}))
    assert ("b", "not-found") in found(planned({"b": empty(is_joined=True)}))
    assert ("b", "not-found") not in found(planned({"b": empty()}))


def test_a_member_need_not_reach_itself():
    assert found(planned({"a": running("a", "a", down("a"))})) == set()


def test_a_member_that_hangs_is_an_error():
    node = stopped("a")
    hung = {"problem": "timed out", "is_silent": True}
    node.facts["etcd"]["processes"] = [{"arguments": [], "pod_uid": "1", "view": hung}]
    assert found(planned({"a": node}), "error") == {("a", "not-working")}


def test_an_unreadable_worker_does_not_hold_a_join():
    nodes = {"a": running("a", "a", {"work": 0}), "b": stopped("b", wal=None)}
    plan = planned({**nodes, "w": Node(groups=["kube_node"], error="silent")})
    assert ways(plan) == [("b", "join")]


def is_destructive(plan):
    said = json.dumps(storage.plain(plan))
    return "force-new-cluster" in said or "member remove" in said


ALONE = running("a", "abc", NO_QUORUM | down("b", "c"))
DATA_ALONE = {"stores": {"/var/lib/etcd/member/wal": {"member": "bbbb", "cluster": "c1"}}}


@pytest.mark.parametrize(
    "nodes",
    [
        {n: running(n, "abc", NO_QUORUM | down(*"abc".replace(n, ""))) for n in "abc"},
        {"a": ALONE, "b": stopped("b"), "c": stopped("c", selected=False)},
        {"a": ALONE, "b": stopped("b")},
        {"a": ALONE, "b": Node(groups=["etcd"], facts={"etcd": DATA_ALONE})},
        {"a": running("a", "abc", NO_QUORUM | down("b", "c") | {"running": ["bbbb", "cccc"]})},
        {n: running(n, "abc", down("c")) for n in "abc"},
    ],
    ids=["cut off", "stopped", "one stopped", "no manifest", "serving clients", "one cut off"],
)
def test_no_destructive_command_while_the_members_are_there(nodes):
    plan = planned(nodes)
    assert plan.errors
    assert not is_destructive(plan)


@pytest.mark.parametrize("series", ["3.4", "3.5"])
@pytest.mark.parametrize(("cause", "code"), [("no-quorum", 1), ("quota", 1), ("terminated", 3)])
def test_no_log_passes_and_an_outage_is_an_error(cli, series, cause, code):
    answer = cli("diagnose", DATA / "etcd" / "logs" / f"{cause}.{series}.log")
    assert (answer.code, "force-new-cluster" in answer.out) == (code, False)


def test_a_sidecar_with_etcds_image_is_not_taken_for_the_member():
    script = ["sh", "-c", "while true; do etcdctl defrag; done"]
    sidecar = {"name": "defrag", "image": "images.test/etcd:3.5.16-0", "command": script}
    spec = {**BROKEN["spec"], "containers": [sidecar, *BROKEN["spec"]["containers"]]}
    plan = planned(texts={"etcd.yaml": yaml.dump({**BROKEN, "spec": spec})})
    assert found(plan, "error") == {("a", "data-outside-mounts")}


def test_removing_a_switch_never_takes_a_subcommand_with_it():
    container = {"name": "w", "image": "w", "command": ["kube-vip", "--debug", "manager"]}
    text = yaml.dump({**WEB, "spec": {"containers": [container]}})
    with pytest.raises(ManifestError, match="or a subcommand"):
        edited("vip.yaml", text, Edit(flags={"debug": None}))
