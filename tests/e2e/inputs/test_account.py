"""Every host and file that is given ends as checked, absent, or not checked with a reason."""

import bz2
import gzip
import lzma
import shutil
from pathlib import Path

import pytest

from kuberemedy.inputs import inventory
from lab import Lab, faults
from tests.support import DATA, DROP_ALL, table

HEALTHY = table("-A INPUT -j ACCEPT")
BROKEN = table(DROP_ALL).encode()
UFW_STATUS = """Status: active

To                         Action      From
--                         ------      ----
22/tcp                     ALLOW       Anywhere
"""
UFW_ADDED = "Added user rules (see 'ufw status' for running firewall):\nufw allow 22/tcp\n"
ZONE = '<zone>\n  <short>Public</short>\n  <service name="ssh"/>\n</zone>\n'
NODES = "NAME   STATUS     ROLES    AGE   VERSION\na      NotReady   <none>   9d    v1.34.3\n"


def manifest(kind, version="v1"):
    return f"apiVersion: {version}\nkind: {kind}\nmetadata: {{name: shop}}\n"


def states(answer, kind="file"):
    return {Path(o["name"]).name: o["state"] for o in answer.json["account"] if o["kind"] == kind}


@pytest.fixture
def folder():
    Path("saved").mkdir()
    Path("saved/node.rules").write_text(HEALTHY)
    return Path("saved")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(BROKEN, mtime=0)[:20], "unpack it"),
        (b"\x28\xb5\x2f\xfd\0\0", "unpack it"),
        (UFW_ADDED.encode(), "iptables-save"),
        (UFW_ADDED.replace("\n", "\r\n").encode("utf-16"), "iptables-save"),
        (b"iptables-save v1.8.9: Permission denied (you must be root)\n", "as root"),
        (ZONE.encode(), "nft list ruleset"),
        (NODES.encode(), "-o yaml"),
        (manifest("pod").encode(), "capitals"),
        (manifest("Pod").replace("apiVersion", "apiversion").encode(), "capitals"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_evidence_that_cannot_be_judged_is_no_all_clear(cli, folder, content, cause):
    (folder / "firewall").write_bytes(content)
    answer = cli("diagnose", folder, "--json")
    assert (answer.code, states(answer)) == (
        3,
        {"node.rules": "checked", "firewall": "not-checked"},
    )
    assert cause in answer.json["findings"][0]["summary"]
    alone = cli("diagnose", folder / "firewall")
    assert (alone.code, cause in alone.err) == (2, True)


@pytest.mark.parametrize("form", [gzip, bz2, lzma], ids=lambda module: module.__name__)
def test_a_compressed_file_is_read(cli, folder, form):
    (folder / "firewall").write_bytes(form.compress(BROKEN))
    answer = cli("diagnose", folder, "--json")
    assert (answer.code, states(answer)) == (1, {"node.rules": "checked", "firewall": "checked"})
    assert cli("diagnose", folder / "firewall").code == 1


@pytest.mark.parametrize("form", ["zip", "tar", "gztar"])
def test_an_archive_counts_only_if_it_holds_evidence(cli, folder, form):
    Path("packed").mkdir()
    Path("packed/notes.txt").write_text("Lunch is at noon.\n")
    shutil.make_archive("saved/a", form, "packed")
    shutil.make_archive("saved/chart", "gztar", DATA / "charts")
    assert cli("diagnose", folder).code == 0
    Path("packed/other.rules").write_bytes(BROKEN)
    shutil.make_archive("saved/a", form, "packed")
    assert cli("diagnose", folder).code == 3


def test_unrelated_files_are_listed_and_leave_the_code_alone(cli, folder):
    (folder / "notes.txt").write_text("Lunch is at noon.\n")
    (folder / "runbook.md").write_text(UFW_STATUS)
    (folder / "role.yaml").write_text(manifest("Role", "rbac.authorization.k8s.io/v1"))
    answer = cli("diagnose", folder, "--json")
    assert answer.code == 0
    assert states(answer) == {
        "node.rules": "checked",
        "notes.txt": "not-checked",
        "runbook.md": "not-checked",
        "role.yaml": "absent",
    }
    (gaps,) = (x for x in cli("diagnose", folder).out.splitlines() if x.startswith("Not checked: "))
    assert " saved/notes.txt, saved/runbook.md (" in gaps


def test_an_empty_capture_is_no_all_clear(cli, folder):
    (folder / "__init__.py").touch()
    assert cli("diagnose", folder).code == 0
    (folder / "iptables-save.txt").touch()
    assert cli("diagnose", folder).code == 3


def test_links_are_accounted_for(cli, folder):
    Path("other").mkdir()
    (folder / "linked").symlink_to("../other")
    (folder / "latest").symlink_to(".")
    answer = cli("diagnose", folder, "--json")
    assert (answer.code, states(answer)) == (0, {"node.rules": "checked", "linked": "not-checked"})
    Path("other/b.rules").write_text(HEALTHY)
    assert [cli("diagnose", folder).code, cli("diagnose", folder, "other").code] == [3, 0]
    (folder / "gone.rules").symlink_to("nowhere")
    assert cli("diagnose", folder, "other").code == 3


def test_a_snapshot_keeps_what_was_skipped(cli, folder):
    (folder / "ufw.txt").write_text(UFW_ADDED)
    cli("snapshot", folder, "-o", "snapshot.json")
    assert cli("diagnose", "snapshot.json").code == 3


@pytest.mark.parametrize(
    ("kind", "version", "code"),
    [
        ("Deployment", "apps/v1", 0),
        ("CronJob", "batch/v1", 0),
        ("Service", "serving.knative.dev/v1", 0),
        ("MutatingAdmissionPolicyBinding", "admissionregistration.k8s.io/v1", 0),
        ("SERVICE", "v1", 3),
        ("Deploymnet", "apps/v1", 3),
        ("Deployment", "v1", 3),
        ("Validatingwebhookconfiguration", "admissionregistration.k8s.io/v1", 3),
    ],
)
def test_a_kind_that_kubernetes_would_refuse_does_not_pass(cli, kind, version, code):
    Path("a.yaml").write_text(manifest(kind, version))
    answer = cli("diagnose", "a.yaml")
    assert (answer.code, "Checked" in answer.out, "No error" in answer.out) == (code, False, False)


@pytest.mark.parametrize(("image", "code"), [("shop:1", 0), ("kube-apiserver:v1.34.3", 1)])
def test_a_pod_passes_unless_it_is_of_the_control_plane(cli, image, code):
    Path("a.yaml").write_text(manifest("Pod") + f"spec: {{containers: [{{image: '{image}'}}]}}\n")
    assert cli("diagnose", "a.yaml").code == code


@pytest.mark.parametrize(
    ("names", "role"),
    [
        (
            "masters control_plane controlplane Control-Plane k8s_masters k3s_server",
            "control-plane",
        ),
        ("workers worker worker_nodes k8s-workers kube_node nodes agents", "worker"),
        ("servers controllers bastion web_workers k8s_cluster", None),
    ],
)
def test_the_usual_names_of_groups(names, role):
    assert {name: inventory.roles([name]) for name in names.split()} == {
        name: {role} - {None} for name in names.split()
    }


def test_a_vague_group_yields_to_a_clear_one():
    groups = {"all": ["a", "b"], "kube_node": ["a"], "nodes": ["a", "b"]}
    assert list(inventory.cluster_hosts(groups)) == ["a"]


@pytest.mark.lab
def test_nodes_in_hand_written_groups_are_read(cli):
    with Lab({"a": ("kube_control_plane",), "b": ("workers",), "c": ("jump",)}) as lab:
        source = "diagnose", "-i", lab.inventory, "--json"
        empty = cli(*source)
        assert (empty.code, empty.json["findings"]) == (0, [])
        assert states(empty, "host") == {"a": "checked", "b": "checked", "c": "not-checked"}
        no_etcd = cli(*source, "--only", "etcd")
        assert (no_etcd.code, states(no_etcd, "area")) == (3, {"etcd": "absent"})
        lab["b"].run("iptables-restore", stdin=faults.EXAMPLE.read_text())
        assert [(f["host"], f["severity"]) for f in cli(*source).json["findings"]][:1] == [
            ("b", "error")
        ]
