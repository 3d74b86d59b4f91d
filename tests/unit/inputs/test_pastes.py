import json

import pytest

from kuberemedy import InputError
from kuberemedy.inputs import sources
from kuberemedy.kube import manifests
from kuberemedy.kube.staticpod import document
from kuberemedy.planning import analysis, areas
from lab import damaged_pastes as experiment
from tests.support.kube.scalars import SCALARS

DATA = experiment.DATA
HOOK = (DATA / "hooks/cases/unquoted-weight.yaml").read_text()
POD = (DATA / "etcd/cases/healthy-first-member/manifests/etcd.yaml").read_text()
POLICIES = "-P INPUT ACCEPT\n-P FORWARD ACCEPT\n-P OUTPUT ACCEPT\n"
ODD = "&quot; &gt; \u201ca\u201d \u2013x \xa0 ``` {code}"


@pytest.fixture
def read(tmp_path):
    def snapshot_of(text):
        (tmp_path / "input").write_bytes(text.encode())
        return sources.from_paths([tmp_path / "input"], {}, areas.every())

    return snapshot_of


@pytest.mark.parametrize(
    "sample",
    [
        "cases/calico-mark-accept-after-reject.rules",
        "cases/native-nft-rejects-after-accept.nft",
        "samples/listing-1.8.9-nft.nvL",
        "samples/listing-1.8.9-nft.S",
        "etcd/logs/port-in-use.3.5.log",
        "etcd/cases/env-shadows-flag/manifests/etcd.yaml",
        "hooks/cases/pre-install-needs-release-sa.yaml",
    ],
)
def test_a_paste_gives_the_clean_answer(sample):
    found = dict(experiment.outcomes(DATA / sample, 4))
    assert found
    assert {n: o for n, o in found.items() if o in ("wrong", "refused")} == {}


@pytest.mark.parametrize(
    "text",
    [
        f'{POLICIES}-A INPUT -m comment --comment "{ODD} \x1b[31m" -j DROP\n',
        f'{POLICIES}-A INPUT -m comment --comment "a\n> b\n> c" -j DROP\n',
        f"{HOOK}---\napiVersion: v1\nkind: ConfigMap\ndata:\n  a: |\n    ```\n    > a\n"
        f"    > b\n    $ kubectl get pods\n    {ODD}\n    ```\n",
        HOOK.replace("\n", "\r\n"),
        f"{POD}:wq\n",
        f"i\n{POD}",
        "tcp:\n  22: shop/git:22\n\xa0\xa025: shop/mail:25\n",
    ],
)
def test_a_file_that_is_no_paste_is_left_as_it_is(read, text):
    snapshot = read(text)
    assert [each.text for each in snapshot.documents] == [text]
    assert snapshot.files


def test_a_pasted_manifest_is_said_to_be_one_and_is_not_edited(read):
    plan = analysis.make_plan(read(f"See:\n```yaml\n{HOOK}```\n"))
    assert [f.id for f in plan.findings] == [f.id for f in analysis.make_plan(read(HOOK)).findings]
    assert "taken to be a paste" in plan.assumptions[0]
    assert not plan.files
    assert not [step for step in plan.steps if step.runs_on == "controller"]


def test_curly_quotes_in_a_manifest_are_pointed_out(read):
    plan = analysis.make_plan(read(HOOK.replace("live", "\u201clive\u201d")))
    assert "line 6: the curly quotes" in plan.assumptions[0]


def test_a_long_word_in_a_helm_log_is_read(read):
    log = f'a.go:1: [debug] Starting delete for "a" Job\nclient.go:2: [debug] {"a" * 300_000}\n'
    assert [f.id for f in analysis.make_plan(read(log)).findings] == ["hooks.log-unfinished"]


def test_a_ticket_may_hold_a_manifest_and_a_log(read):
    log = (DATA / "etcd/logs/port-in-use.3.4.log").read_text()
    first, second = read(f"```\n{POD}```\nIts log:\n```\n{log}```\n").documents
    assert first.text.strip() == POD.strip()
    assert log in second.text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{POLICIES}-A INPUT -p tcp --dport 64", "line 4: the rules are cut short"),
        (f"{POLICIES}-A INPUT -j ACCEPT\n[...]\n", "`iptables-save` prints"),
        (f"{POLICIES}-A INPUT -j ACCEPT\n--More--\n", "`iptables-save` prints"),
        (experiment.LOSSY["collapsed"](POD), "indent"),
        (HOOK.replace("ConfigMap", "configmap"), "line 1: 'configmap' is not a kind"),
        ("apiVersion: v1\nkind: Pod\nmetadata: {name: a}\n", "nothing to check"),
    ],
)
def test_what_is_missing_is_named(read, text, words):
    with pytest.raises(InputError, match=words):
        analysis.make_plan(read(text))


def test_files_that_the_chosen_areas_do_not_read_are_not_healthy(read):
    with pytest.raises(InputError, match="nothing to check"):
        analysis.make_plan(read(HOOK), ["firewall"])


@pytest.mark.parametrize(("written", "value"), SCALARS.items())
def test_a_static_pod_has_the_same_scalars_as_any_manifest(written, value):
    found = document.parse("f", f"a: {written}").value["a"].value
    assert (found, type(found)) == (value, type(value))


def test_a_merge_overrides_only_the_keys_above_it():
    assert manifests.parse("{a: 1, <<: {a: 2, b: 2}, b: 3}", "").documents == [{"a": 2, "b": 3}]


def test_json_may_spell_a_character_in_two_halves():
    body = {"a": "\U0001f600 \\ud83d\\ude00"}
    assert manifests.parse(json.dumps(body), "").documents == [body]


@pytest.mark.parametrize("area", ["admission", "hooks"])
def test_manifests_with_nothing_of_the_asked_area_are_told_so(cli, tmp_path, area):
    (tmp_path / "a.yaml").write_text("apiVersion: v1\nkind: Service\nmetadata: {name: a}\n")
    answer = cli("diagnose", "a.yaml", "--only", area)
    assert (answer.code, "There was nothing to check" in answer.out) == (0, True)


@pytest.mark.parametrize(
    ("sample", "damages"),
    [
        ("admission/core-policies.yaml", "no-break spaces + prompt + indented + quoted twice"),
        ("cases/ipv6-input-drop.rules", "timestamps + noformat + html"),
        ("ingress/gateway-api.yaml", "journal + indented + html"),
        ("charts/door/values.yaml", "warnings"),
        ("charts/door/values.yaml", "indented"),
        ("charts/door/values.yaml", "no-break spaces"),
        ("charts/door/values.yaml", "no-break spaces + indented"),
        ("charts/door/values.yaml", "no-break spaces + prompt"),
        ("charts/door/values.yaml", "no-break spaces + fence + quoted twice + crlf"),
        ("etcd/logs/flags-conflict.3.4.log", "wrapped"),
        ("etcd/logs/flags-conflict.3.4.log", "folded"),
        ("etcd/logs/initial-cluster.3.5.log", "word processor"),
    ],
)
def test_damages_that_hide_each_other(sample, damages):
    known = {name: each for group in experiment.GROUPS for name, each in group.items()}
    text = damaged = (DATA / sample).read_text()
    for name in damages.split(" + "):
        damaged = (known | experiment.LOSSY)[name](damaged)
    assert experiment.answer(damaged.encode()) == experiment.answer(text.encode()) is not None
