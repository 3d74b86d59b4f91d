"""Archives and bundles. tests/e2e/inputs/test_discovery.py has the real kubectl's dumps."""

import gzip
import io
import json
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from kuberemedy.core import limits
from tests.support import DROP_ALL, table

BROKEN = table(DROP_ALL)
CRASH = "Error: unknown flag: --audit-log-pth\n"
SERVER = "kube-apiserver"


def node(ready):
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    return {"metadata": {"name": "worker-b"}, "status": status}


def pod(container, ready, **more):
    return {
        "metadata": {"name": "one", "namespace": "kube-system"},
        "spec": {"containers": [{"name": container, "image": "image", **more}]},
        "status": {"containerStatuses": [{"name": container, "ready": ready}]},
    }


def listing(kind, *items):
    return json.dumps({"kind": f"{kind}List", "apiVersion": "v1", "items": items}, indent=4) + "\n"


def dump(container, ready, log=CRASH):
    about = f"logs for container {container} of pod kube-system/one ====\n"
    lists = listing("Node", node("True")) + listing("Pod", pod(container, ready))
    return f"{lists}==== START {about}{log}==== END {about}{listing('Event')}"


def tarred(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return packed.getvalue()


@pytest.fixture
def diagnosed(cli):
    def run(content, name="given"):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        answer = cli("diagnose", name, "--json")
        return answer.code, [each["id"] for each in answer.json.get("findings", ())] or answer.err

    return run


@pytest.mark.parametrize("form", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_gives_the_answer_of_its_folder(cli, form):
    Path("saved").mkdir()
    Path("saved/node.rules").write_text(BROKEN)
    Path("saved/nodes.json.gz").write_bytes(gzip.compress(listing("Node", node("False")).encode()))
    answers = [
        cli("diagnose", each, "--json")
        for each in ("saved", shutil.make_archive("a", form, "saved"))
    ]
    of_folder, packed = ({(f["id"], f["summary"]) for f in a.json["findings"]} for a in answers)
    assert {"firewall", "health"} == {name.partition(".")[0] for name, _ in packed}
    assert packed == of_folder


def test_standard_input_and_trace_take_packed_files(cli, monkeypatch):
    packed = io.BytesIO(gzip.compress(tarred({"rules": BROKEN})))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(packed))
    assert cli("diagnose", "-").code == 1
    Path("rules.gz").write_bytes(gzip.compress(BROKEN.encode()))
    packet = "--chain=INPUT", "--proto=tcp", "--src=10.0.0.1", "--dst=10.0.0.2"
    assert cli("trace", "rules.gz", *packet).out.startswith("✗ drop")


def test_no_name_in_an_archive_reaches_the_disk(cli, tmp_path):
    Path("work").mkdir()
    Path("work/a.tar").write_bytes(tarred({"../up": BROKEN, f"{tmp_path}/absolute": "text"}))
    before = set(tmp_path.rglob("*"))
    answer = cli("plan", "work/a.tar", "--json")
    names = [each["name"] for each in answer.json["account"] if each["kind"] == "file"]
    assert sorted(names) == [f"work/a.tar{tmp_path}/absolute", "work/a.tar/up"]
    assert set(tmp_path.rglob("*")) == before


def test_fix_edits_nothing_that_came_out_of_an_archive(cli):
    Path("a.tar").write_bytes(tarred({"nodes.json": listing("Node", node("False"))}))
    assert cli("plan", "a.tar", "--json").json["files"] == []


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["tar", "tar.gz"])
def test_an_archive_that_is_cut_short_is_no_all_clear(diagnosed, pack):
    notes = "".join(f"{number * 7919 % 10007}\n" for number in range(10000))
    whole = pack(tarred({"nodes.json": listing("Node", node("True")), "notes": notes}))
    assert diagnosed(whole, "a.tar.gz")[0] == 0
    assert diagnosed(whole[: len(whole) // 2], "a.tar.gz") == (3, ["input.not-judged"])


def test_the_limits_count_what_is_unpacked(diagnosed, monkeypatch):
    monkeypatch.setattr(limits, "SAVED_BYTES", limits.MIB)
    inner = gzip.compress(b"text\n" * 100_000)
    code, message = diagnosed(tarred({f"{number}.gz": inner for number in range(3)}))
    assert (code, "given, unpacked, holds over 1 MiB" in message) == (2, True)
    deep = BROKEN.encode()
    for _ in range(6):
        deep = gzip.compress(deep)
    assert "packed too often" in diagnosed(tarred({"rules": deep}))[1]


def test_a_log_counts_only_if_its_program_is_of_the_control_plane_and_not_ready(diagnosed):
    assert diagnosed(dump(SERVER, ready=False))[0] == 1
    assert diagnosed(dump(SERVER, ready=False, log=CRASH.rstrip()))[0] == 1
    assert diagnosed(dump(SERVER, ready=False, log="Starting.\n"))[0] == 3
    assert diagnosed(dump(SERVER, ready=True))[0] == diagnosed(dump("shop", ready=False))[0] == 0


def test_a_dump_as_people_save_it(diagnosed):
    text = dump(SERVER, ready=False)
    saved = f"$ kubectl cluster-info dump\n{text}Cluster info dumped to standard output\n$ "
    assert diagnosed(saved.replace("\n", "\r\n").encode("utf-16")) == diagnosed(text)
    assert diagnosed(dump(SERVER, ready=True)[:-20]) == (3, ["input.not-judged"])
    assert diagnosed(text.replace("\n", "  \r")) == diagnosed(text)
    assert diagnosed(text.replace("START logs", "START\xa0logs")) == (3, ["input.not-judged"])
    assert diagnosed(dump("shop", True).partition("==== END")[0]) == (3, ["input.not-judged"])
    edited = dump("shop", ready=True).replace("\n}\n{\n", "\n}\n{ \xa0x\n", 1)
    assert diagnosed(edited) == (3, ["input.not-judged"])
    headless = listing("Node", node("False"))[2:] + dump("shop", ready=True)
    assert diagnosed(headless) == (3, ["input.not-judged"])
    unreachable = "Request log error: dial tcp 10.0.0.2:10250: i/o timeout\n"
    assert diagnosed(dump("shop", ready=True, log=unreachable)) == (3, ["input.not-judged"])


def test_a_support_bundle(diagnosed):
    def bundle(files):
        healthy = {"nodes.json": listing("Node", node("True")), "nodes-errors.json": "null"}
        files = {f"b/cluster-resources/{name}": text for name, text in (healthy | files).items()}
        return diagnosed(gzip.compress(tarred(files)), "support-bundle.tar.gz")

    log = {f"pods/logs/kube-system/one/{SERVER}-previous.log": CRASH}
    assert bundle({**log, "pods/kube-system.json": listing("Pod", pod(SERVER, True))})[0] == 0
    assert bundle({**log, "pods/kube-system.json": listing("Pod", pod(SERVER, False))})[0] == 1
    assert bundle({"nodes.json": json.dumps([node("False")])})[0] == 1
    assert bundle({"pods-errors.json": '{"shop": "forbidden"}'}) == (3, ["input.not-judged"])
    hidden = pod("etcd", True, command=["etcd", "--listen-peer-urls=https://***HIDDEN***:2380"])
    assert bundle({"pods/kube-system.json": listing("Pod", hidden)}) == (3, ["input.not-judged"])
    engine = "- apiVersion: longhorn.io/v1\n  kind: Engine\n  spec:\n    at: ***HIDDEN***:10000\n"
    assert bundle({"custom-resources/engines/a.yaml": engine}) == (0, "")
    broken = {"custom-resources/engines/a.yaml": f"{engine}   b: ["}
    assert bundle(broken) == (3, ["input.not-judged"])


def test_a_bundles_path_is_printed_once_and_its_files_are_counted(cli):
    lists = {f"b/ns-{n}/events.json": listing("Event") for n in range(30)}
    Path("b.tar").write_bytes(tarred({"b/nodes.json": listing("Node", node("True")), **lists}))
    Path("dump").write_text(dump("shop", ready=True) + listing("Event") * 30)
    for given, path, idle in (("b.tar", "b.tar/b", "30 files"), ("dump", "dump", "31 parts")):
        checked, nothing, *_ = cli("diagnose", given).out.splitlines()
        assert checked == f"Checked: health, in {path}."
        assert nothing == f"Nothing to check: {idle} (it holds nothing that kuberemedy checks)."
