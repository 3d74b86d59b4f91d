"""Manifests that kubeadm 1.34 wrote, given as files, and what may be done about a refused flag."""

import subprocess
from pathlib import Path

import pytest

from kuberemedy.kube import refusals
from lab.control_plane_faults import PROGRAMS, with_flags
from tests.support import DATA

API = PROGRAMS[0]
KNOWN = refusals.Vocabulary(
    flags=[
        "audit-log-path",
        "encryption-provider-config",
        "profiling",
        "secure-port",
        "service-cluster-ip-range",
    ]
)


def given(cli, verb, *flags, program=API, change=("", "")):
    text = with_flags((DATA / f"control_plane/{program}.yaml").read_text(), program, *flags)
    Path(f"{program}.yaml").write_text(text.replace(*change))
    return cli(verb, f"{program}.yaml", "--json")


@pytest.mark.parametrize("program", PROGRAMS)
def test_kubeadms_own_have_no_finding(cli, program):
    answer = given(cli, "diagnose", program=program)
    assert (answer.code, answer.json["findings"]) == (0, [])


@pytest.mark.parametrize(
    ("flags", "change", "key"),
    [
        (["--insecure-port=0"], ("", ""), "flag-refused:--insecure-port"),
        ([], ("--allow-privileged", "--allow-priviliged"), "flag-refused:--allow-priviliged"),
        ([], ("--etcd-servers", "--etcd-server"), "flag-refused:--etcd-server"),
        (["\u2013profiling=false"], ("", ""), "flag-refused:\u2013profiling"),
        (
            [],
            ("=NodeRestriction", "=NodeRestriction,PodSecurityPolicy"),
            "plugin-refused:PodSecurityPolicy",
        ),
        (
            ["--audit-policy-file=/etc/kubernetes/audit.yaml"],
            ("", ""),
            "file-not-mounted:--audit-policy-file",
        ),
        ([], ("127.0.0.1:2379", "127.0.0.1:2380"), "etcd-servers:--etcd-servers"),
        ([], ("--secure-port=6443", "--secure-port=6444"), "probe-misses:--secure-port"),
        (["--anonymous-auth=false"], ("", ""), "probe-misses:--anonymous-auth"),
        ([], ("- --allow-priv", "  - --allow-priv"), "manifest-slip:--allow-privileged"),
        ([], ("volumeMounts:", "volumemounts:"), "manifest-slip:volumemounts"),
        ([], ("hostNetwork:", "hostNetwrok:"), "manifest-slip:hostNetwrok"),
        ([], ("  hostNetwork", " hostNetwork"), f"manifest-invalid:{API}.yaml"),
    ],
)
def test_a_fault_is_named(cli, flags, change, key):
    answer = given(cli, "diagnose", *flags, change=change)
    found = [
        f"{each['id']}:{each['subject']}"
        for each in answer.json["findings"]
        if not each["unchecked"]
    ]
    assert (answer.code, found) == (1, ["control-plane." + key.replace(":", f":{API}/")])


@pytest.mark.parametrize(
    ("start", "code"), [("", 1), ("*,-deployment-controller,", 1), ("*,-ttl,", 0)]
)
def test_controllers_that_are_off(cli, start, code):
    change = ("--controllers=*,", f"--controllers={start}")
    answer = given(cli, "diagnose", program="kube-controller-manager", change=change)
    found = [each["id"] for each in answer.json["findings"]]
    assert (answer.code, found) == (code, ["control-plane.controllers-off"] * code)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("    - --allow-priv", "      - --allow-priv"),
        ("    - --allow-priv", "   - --allow-priv"),
        ("    - --allow-priv", "\t- --allow-priv"),
        ("    - --allow-priv", "    ---allow-priv"),
        ("    - --allow-priv", "      --allow-priv"),
        ("    - --allow-priv", "    --allow-priv"),
        ("\n    - --allow-priv", " --allow-priv"),
        ("volumeMounts:", "volumemounts:"),
        ("volumes:", "volumse:"),
        ("apiVersion: v1", "apiversion: V1"),
        ("kind: Pod", "kind: pod"),
        ("- kube-apiserver\n", "- kube-apiserverrr\n"),
        ("name: k8s-certs\n      readOnly", "name: k8s-cert\n      readOnly"),
        ("mountPath: /etc/kubernetes/pki", "mountPath: /etc/kubernetes/pik"),
        ("type: DirectoryOrCreate", "type: DirectoryorCreate"),
        ("scheme: HTTPS", "scheme: https"),
    ],
)
def test_a_slip_with_one_reading_is_put_right(cli, old, new):
    plan = given(cli, "plan", change=(old, new)).json
    errors = {each["id"] for each in plan["findings"] if not each["unchecked"]}
    assert errors == {"control-plane.manifest-slip"}
    (step,) = plan["steps"]
    subprocess.run(["sh", "-e"], input="\n".join(step["commands"][2:]), text=True, check=True)
    assert Path(f"{API}.yaml").read_text() == (DATA / f"control_plane/{API}.yaml").read_text()


@pytest.mark.parametrize(("path", "count"), [("/var/log/audit.log", 1), ("-", 0)])
def test_an_audit_log_inside_the_container_is_a_warning(cli, path, count):
    answer = given(cli, "diagnose", f"--audit-log-path={path}")
    found = [each["id"] for each in answer.json["findings"]]
    assert (answer.code, found) == (0, ["control-plane.audit-log-lost"] * count)


def test_a_flag_that_only_the_program_could_judge_is_not_called_healthy(cli):
    assert given(cli, "diagnose", "--from-the-future=1").code == 3
    assert given(cli, "diagnose", "--insecure-port=0", change=("v1.34.3", "v1.23.0")).code == 0


def test_the_printed_commands_fix_the_file(cli, tmp_path):
    plan = given(cli, "plan", "--insecure-port=0", "--audit-policy-file=/etc/kubernetes/audit.yaml")
    (step,) = plan.json["steps"]
    subprocess.run(["sh", "-e"], input="\n".join(step["commands"][2:]), text=True, check=True)
    assert cli("diagnose", f"{API}.yaml").code == 0
    assert (
        "name: etc-kubernetes-audit-yaml\n      readOnly: true" in Path(f"{API}.yaml").read_text()
    )


@pytest.mark.parametrize(
    ("written", "replacement"),
    [
        ("--profilling", "--profiling"),
        ("-profiling", "--profiling"),
        ("--profiling false", "--profiling=false"),
        ("--experimental-encryption-provider-config", "--encryption-provider-config"),
        ("--insecure-port", ""),
        ("--secure-prot", None),
        ("--basic-auth-file", None),
        ("--adit-lg-path", None),
        ("--encrytion-config", None),
        ("--servce-clustr-ip-rnge", None),
        ("stray", None),
    ],
)
def test_only_a_flag_with_one_reading_is_changed(written, replacement):
    assert refusals.of_flag(written, KNOWN, ["--secure-port"]).replacement == replacement


@pytest.mark.parametrize(
    ("written", "flags", "is_free"),
    [
        ("--logtostderr", [], True),
        ("--no-such-flag", [], True),
        ("--address", ["--bind-address"], True),
        ("--address", [], False),
        ("--service-cidr", [], False),
        ("--enable-profiling", [], False),
    ],
)
def test_a_flag_that_may_stand_for_a_real_one_is_removed_only_with_allow(written, flags, is_free):
    fix = refusals.of_flag(written, refusals.Vocabulary([*KNOWN.flags, "bind-address"]), flags)
    assert (fix.replacement, not fix.risk) == ("", is_free)


def of_gate(item, known, message=""):
    refusal = refusals.Refusal(name=item.partition("=")[0], message=message)
    return refusals.of_gate(item, refusal, known)


@pytest.mark.parametrize(("value", "right"), [("ture", "WatchList=true"), ("maybe", None)])
def test_a_gate_with_a_mistyped_value_is_not_removed(value, right):
    known, said = refusals.Vocabulary(gates=["WatchList"]), f'strconv.ParseBool: parsing "{value}"'
    assert of_gate(f"WatchList={value}", known, said).replacement == right


def test_the_gate_of_a_protection_that_is_always_on_is_removed():
    known = refusals.Vocabulary(gates=["WatchList"])
    assert of_gate("SeccompDefault=true", known).replacement == ""


def test_nothing_is_removed_if_the_program_could_not_be_asked():
    assert refusals.of_flag("--insecure-port", refusals.Vocabulary(), []).replacement is None


def test_no_correction_turns_a_protection_off():
    assert refusals.of_choice("AlwaysAlow", ["AlwaysAllow", "RBAC"]).replacement is None
    assert of_gate("KMSv1=true", refusals.Vocabulary(gates=["WatchList"])).replacement is None
