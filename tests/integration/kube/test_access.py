"""Against a real API server, from the controller and through a control-plane node."""

import json
import re
import socket
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from kuberemedy import KuberemedyError, Step
from kuberemedy.core import storage
from kuberemedy.kube import kinds, server
from kuberemedy.kube.changes import ObjectEditor
from kuberemedy.kube.edits import Dependants, Edit, ObjectChange, Ref
from kuberemedy.kube.shared import api_reading
from kuberemedy.planning import areas
from lab import Lab, api_client, ingress
from lab.api_server import inside
from tests.support import ROOT, python_3_6
from tests.support.kube.scalars import SCALARS

pytestmark = pytest.mark.cluster

SSH = ("--expose", "tcp/22=lab/shell:2222")
NOTES = Ref("v1", "ConfigMap", "configmaps", "default", "notes")


@pytest.fixture(scope="module")
def shared_edge():
    with Lab() as lab:
        made = ingress.ssh_is_not_exposed(lab)
        made.define_routes()
        yield made


@pytest.fixture
def api(shared_edge):
    with inside(shared_edge.lab.controller):
        yield shared_edge.api


@pytest.fixture
def send(api):
    api.kubectl("delete", "configmap", "notes", "--ignore-not-found")
    api.kubectl("create", "configmap", "notes", "--from-literal=a=1")
    with api_client.opened(str(api.kubeconfig), None) as opened:
        yield opened


def step(*changes, cluster=""):
    return Step(
        **dict.fromkeys(("id", "area", "kind", "host", "summary"), ""),
        runs_on="controller",
        undo="compensated",
        mends=[],
        proofs=[],
        inverse={},
        precondition={"cluster": cluster},
        change={"objects": storage.plain(changes)},
    )


def notes(api):
    return api.get("configmap", "notes")["data"]


@pytest.mark.full
def test_the_table_of_scalars_is_kubectls(api):
    lines = "".join(f"\n  k{number}: {written}" for number, written in enumerate(SCALARS))
    text = f"apiVersion: traefik.io/v1alpha1\nkind: Middleware\nmetadata: {{name: a}}\nspec:{lines}"
    spec = json.loads(api.kubectl("create", "-f-", "--dry-run=server", "-ojson", stdin=text))[
        "spec"
    ]
    assert [spec[f"k{number}"] for number in range(len(SCALARS))] == list(SCALARS.values())


def test_lists_are_paged_and_secrets_keep_no_value(api, send, monkeypatch):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}}
    api.apply({**secret, "stringData": {"password": "hunter2"}})
    monkeypatch.setattr(api_reading, "PAGE_SIZE", 2)
    state = api_reading.read_cluster(send, storage.plain([kinds.NAMESPACE, kinds.SECRET]), 60)
    names = [each["metadata"]["name"] for each in state["objects"]]
    assert names == [
        "default",
        "edge",
        "kube-node-lease",
        "kube-public",
        "kube-system",
        "lab",
        "key",
    ]
    assert ("hunter2" in str(state), "aHVudGVyMg" in str(state)) == (False, False)


def test_a_concurrent_edit_is_kept_and_the_undo_takes_only_our_field(api, send):
    rivals = ['{"data": {"b": "2"}}']

    def racing(method, path, body, seconds):
        if method == "PUT" and "dryRun" not in path and rivals:
            api.kubectl("patch", "configmap", "notes", "-p", rivals.pop())
        return send(method, path, body, seconds)

    change = step(ObjectChange(NOTES, [Edit(["data", "c"], None, "3")]))
    with server.using(server.Server(racing)):
        inverse = ObjectEditor().prepare(change)
        assert notes(api) == {"a": "1"}
        ObjectEditor().perform(change)
        assert notes(api) == {"a": "1", "b": "2", "c": "3"}
        for _ in range(2):
            ObjectEditor().undo(inverse)
            assert notes(api) == {"a": "1", "b": "2"}
        api.kubectl("patch", "configmap", "notes", "-p", '{"data": {"c": "theirs"}}')
        with pytest.raises(KuberemedyError, match=r"someone else has changed data\.c"):
            ObjectEditor().undo(inverse)


def test_an_edit_that_later_entries_need_is_not_undone(api, send):
    flag = Edit(["metadata", "labels", "flag"], None, "on", dependants=Dependants(NOTES, ["a"]))
    with server.using(server.Server(send)):
        inverse = ObjectEditor().prepare(change := step(ObjectChange(NOTES, [flag])))
        ObjectEditor().perform(change)
        api.kubectl("patch", "configmap", "notes", "-p", '{"data": {"later": "1"}}')
        ObjectEditor().undo(inverse)
    assert api.get("configmap", "notes")["metadata"]["labels"] == {"flag": "on"}


def test_the_dry_run_and_the_clusters_identity_refuse_before_any_change(api, send):
    good = ObjectChange(NOTES, [Edit(["data", "c"], None, "3")])
    bad = replace(good, edits=[Edit(["data", "not valid"], None, "3")])
    with server.using(server.Server(send)):
        with pytest.raises(KuberemedyError, match="HTTP 422"):
            ObjectEditor().prepare(step(good, bad))
        with pytest.raises(KuberemedyError, match="another cluster"):
            ObjectEditor().prepare(step(good, cluster="elsewhere"))
    assert notes(api) == {"a": "1"}


def with_plugin(api, script):
    """A kubeconfig as EKS writes one, whose current context is not the one to use."""
    config = yaml.safe_load(api.kubeconfig.read_text())
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "command": "sh",
        "args": ["-c", script],
    }
    config["users"] = [{"name": "eks", "user": {"exec": plugin}}]
    config["clusters"].append({"name": "other", "cluster": {"server": "https://10.22.76.13:1"}})
    config["contexts"] = [
        {"name": "eks", "context": {"cluster": config["clusters"][0]["name"], "user": "eks"}},
        {"name": "other", "context": {"cluster": "other", "user": "eks"}},
    ]
    Path("eks.conf").write_text(yaml.safe_dump({**config, "current-context": "other"}))
    return "--kubeconfig", "eks.conf", "--context", "eks"


def test_the_shipped_roles_suffice_and_what_is_forbidden_is_not_checked(api, cli, home):
    for name in ("reader", "mender", "helm"):
        api.kubectl("apply", "-f-", stdin=(ROOT / f"rbac/{name}.yaml").read_text())
    api.kubectl("create", "serviceaccount", "ops")
    token = api.kubectl("create", "token", "ops").strip()
    head = {"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential"}
    Path("credential").write_text(json.dumps({**head, "status": {"token": token}}))
    access = with_plugin(api, f"cat {Path('credential').absolute()}")

    def bind(kind, role, *more):
        api.kubectl(
            "create",
            kind,
            role,
            f"--clusterrole=kuberemedy-{role}",
            "--serviceaccount=default:ops",
            *more,
        )

    blind = cli("diagnose", *access, *SSH)
    unchecked = "".join(re.findall("The cluster's (.*) could not be read, so they", blind.out))
    assert (blind.code, "configmaps" in unchecked) == (3, True), blind.out
    bind("clusterrolebinding", "reader")
    bind("clusterrolebinding", "helm-reader")
    refused = cli("fix", *access, *SSH, "--yes", "--json").json
    assert [(c["state"], "HTTP 403" in c["detail"]) for c in refused["changes"]] == [
        ("refused", True)
    ]
    assert not any(each["unchecked"] for each in refused["findings"])
    bind("rolebinding", "ingress-controller", "-n", "edge")
    assert cli("fix", *access, *SSH, "--yes").code == 0
    assert not any(token in path.read_text() for path in home.rglob("*") if path.is_file())
    assert cli("rollback", *access, "--yes").code == 0


def test_the_reader_role_has_nothing_that_is_not_read():
    rules = yaml.safe_load((ROOT / "rbac/reader.yaml").read_text())["rules"]
    granted = {(g, r) for rule in rules for g in rule["apiGroups"] for r in rule["resources"]}
    # The hooks area has a role of its own, since it lists Secrets.
    wanted = [k for name in areas.MODULES if name != "hooks" for k in areas.load(name).kinds]
    assert granted == {(kind.group, kind.plural) for kind in wanted} - {("", "secrets")}


def test_a_failing_plugin_and_a_wrong_context_are_named(api, cli):
    access = with_plugin(api, "echo the session has expired >&2; exit 1")
    failed = cli("diagnose", *access)
    assert (failed.code, "the session has expired" in failed.out) == (1, True), failed.out
    wrong = cli("diagnose", *access[:3], "prod")
    assert (wrong.code, "--context takes: eks, other" in wrong.err) == (2, True)


def test_a_server_that_never_answers_times_out(api):
    with socket.create_server(("127.0.0.1", 6443)):
        Path("mute.conf").write_text(api.kubeconfig.read_text().replace("10.22.76.11", "127.0.0.1"))
        with api_client.opened("mute.conf", None) as mute:
            assert "timed out" in api_reading.read_cluster(mute, [], 60)["error"]


def test_a_snapshot_is_diagnosed_as_the_cluster_is(api, cli, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(api.kubeconfig))
    assert cli("snapshot", "-o", "saved.json").code == 0
    live, saved = (cli("diagnose", *source, *SSH, "--json").json for source in ([], ["saved.json"]))
    assert (saved, saved["exit_code"]) == (live, 1)
    assert cli("fix", "saved.json", *SSH, "--yes", "--json").json["changes"] == []


@pytest.mark.full
def test_a_run_imports_the_client_once_and_only_for_a_kubeconfig(
    shared_edge, api, cli, tmp_path, monkeypatch
):
    imports = tmp_path / "imports"
    imports.touch()
    Path("sitecustomize.py").write_text(f"""import os, sys
def note(event, arguments):
    if event == "import" and arguments[0] == "urllib3.poolmanager":
        with open({str(imports)!r}, "a") as file:
            print(os.getpid(), file=file)
sys.addaudithook(note)""")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert cli("diagnose", "-i", shared_edge.lab.inventory, *SSH, "--only", "ingress").code == 1
    assert imports.read_text() == ""
    assert cli("diagnose", "--kubeconfig", api.kubeconfig, *SSH).code == 1
    assert len(set(imports.read_text().split())) == 1


def test_a_node_reads_the_server_under_python_3_6(api):
    program = """from module_utils.kube import api_relay
print(api_relay.observe({"wants": []})["uid"])"""
    command = [*api.node.entry(), "sh", "-c", f'cd {ROOT}; "$0" -B -c "$1"', python_3_6(), program]
    uid = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    assert uid == api.get("namespace", "kube-system")["metadata"]["uid"]


def test_through_a_node_when_only_ssh_reaches_it(shared_edge, api, cli):
    lab = shared_edge.lab
    api.node.run(f"iptables -A INPUT -s {lab.controller.address} -p tcp --dport 6443 -j DROP")
    try:
        fixed = cli("fix", "-i", lab.inventory, *SSH, "--only", "ingress", "--yes")
        assert (fixed.code, shared_edge.log_in()) == (0, "worker-c"), fixed.out + fixed.err
        assert "(through control-a)" in fixed.err
        assert cli("rollback", "-i", lab.inventory, "--yes").code == 0
        assert api.get("configmap", "tcp-services", "-n", "edge") is None
    finally:
        api.node.run("iptables -F INPUT")


@pytest.mark.full
def test_a_server_that_is_down_costs_the_nodes_no_call_and_no_false_alarm(shared_edge, api, cli):
    lab = shared_edge.lab
    counting = lab.folder / "counting-python"
    counting.write_text(f'#!/bin/sh\nhostname >> {lab.folder}/calls\nexec python3 "$@"\n')
    counting.chmod(0o755)
    inventory = lab.write_inventory("counting.json", ansible_python_interpreter=str(counting))
    api.stop()
    try:
        found = cli("diagnose", "-i", inventory, "--json").json["findings"]
        assert sorted((lab.folder / "calls").read_text().split()) == sorted(lab.nodes)
        wished = cli("diagnose", "-i", inventory, *SSH, "--only", "ingress")
    finally:
        api.start()
    down = [(f["severity"], f["unchecked"]) for f in found if f["id"] == "cluster.unreachable"]
    assert (down, wished.code) == ([("error", False)], 1)
    assert not any(f["id"] == "node.unreadable" for f in found)
