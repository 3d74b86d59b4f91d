"""What an earlier release has changed or planned is rolled back or applied by this one."""

import json
import shutil
from pathlib import Path

import pytest

from lab import Lab, admission_faults, calico
from lab.api_server import ApiServer, inside
from tests.support import DATA, all_rules, kubelet

OLD = DATA / "old-runs"


def restore(name, home, **marks):
    for source in (OLD / name / "home").rglob("*.json*"):
        text = source.read_text()
        for mark, value in marks.items():
            text = text.replace(f"@{mark}@", str(value))
        target = home / source.relative_to(OLD / name / "home")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)


def in_place(status):
    return [change["in_place"] for run in status.json["runs"] for change in run["changes"]]


def split(rules):
    """The operator's own rules, and Calico's."""
    every = [(host, rule) for host, own in rules.items() for rule in own]
    return [e for e in every if "cali" not in e[1]], [e for e in every if "cali" in e[1]]


def for_bgp(rules):
    return [(host, rule) for host, own in rules.items() for rule in own if "--dport 179" in rule]


@pytest.mark.lab
def test_a_fix_of_nodes_is_rolled_back_and_its_plan_is_applied_again(broken, cli, home):
    before, nodes = all_rules(broken), ("-i", broken.inventory)
    restore("nodes", home, INVENTORY=broken.inventory)
    for name, node in broken.nodes.items():
        # The stored rules are those of an older Calico.
        node.run("ipset -exist create cali40all-ipam-pools hash:net")
        node.run(f"ipset -exist add cali40all-ipam-pools {calico.POD_CIDR}")
        node.run("iptables-restore", stdin=(OLD / "nodes" / name / "running.rules").read_text())
        node.run(f"install -D -m 600 -t /var/lib/kuberemedy {OLD}/nodes/{name}/*.json")
    fixed, status = all_rules(broken), cli("status", *nodes, "--json")
    assert (kubelet(broken), status.code, in_place(status)) == ("open", 0, [True] * 3), status

    undone = cli("rollback", *nodes, "--yes")
    after = all_rules(broken)
    assert (undone.code, kubelet(broken)) == (0, "dropped"), undone
    assert split(after) == (split(before)[0], split(fixed)[1])

    # Its steps for the kubelet open the port to every node and pod, so they are planned no more.
    (path,) = home.glob("runs/*/first-plan.json")
    refused = cli("apply", path, *nodes, "--yes")
    assert (refused.code, "tcp/10250" in refused.err, all_rules(broken)) == (2, True, after)
    plan = json.loads(path.read_text())
    plan["steps"] = [step for step in plan["steps"] if "tcp/179" in step["id"]]
    Path("plan.json").write_text(json.dumps(plan))
    applied = cli("apply", "plan.json", *nodes, "--yes", "--json")
    assert [change["state"] for change in applied.json["changes"]] == ["confirmed"] * 3, applied
    assert for_bgp(all_rules(broken)) == for_bgp(fixed) != []


@pytest.mark.cluster
def test_a_weakened_webhook_is_rolled_back(cli, home):
    kind, mark = "ValidatingWebhookConfiguration", "kuberemedy/weakened-open"
    with Lab({"control-a": ("kube_control_plane",)}) as lab:
        api = ApiServer(lab)
        with inside(lab.controller):
            admission_faults.dead_webhook(api)
            before, access = api.get(kind, "gate"), ("--kubeconfig", api.kubeconfig)
            restore("objects", home, CLUSTER=api.get("namespace", "kube-system")["metadata"]["uid"])
            edit = '[{"op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Ignore"}]'
            api.kubectl("patch", kind, "gate", "--type=json", "-p", edit)
            api.kubectl("annotate", kind, "gate", f"{mark}=check.gate.example.test")
            assert in_place(cli("status", *access, "--json")) == [True]
            undone, after = cli("rollback", *access, "--yes"), api.get(kind, "gate")
    assert (undone.code, after["webhooks"]) == (0, before["webhooks"]), undone
    assert after["metadata"]["annotations"] == before["metadata"]["annotations"]


def test_edited_files_are_rolled_back_to_the_byte(cli, home):
    originals = {
        "ingress.yaml": DATA / "ingress/http-ingress-for-ssh.yaml",
        "hooks.yaml": DATA / "hooks/cases/leftover-job-already-exists.yaml",
    }
    restore("files", home, FOLDER=Path.cwd())
    for name in originals:
        shutil.copy(OLD / "files" / name, name)
    assert in_place(cli("status", "--json")) == [True, True]
    for name, original in originals.items():
        undone = cli("rollback", "--yes")
        assert (undone.code, Path(name).read_bytes()) == (0, original.read_bytes()), undone
