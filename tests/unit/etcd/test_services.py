"""etcd as a service, with a configuration file, and inside k3s and RKE2, on made-up nodes."""

import pytest

from kuberemedy.areas.etcd.model.startup import config_file
from kuberemedy.core.snapshot import Node
from tests.support import DATA
from tests.support.etcd.made_up import (
    FILE,
    WAL,
    arguments,
    down,
    found,
    manifest,
    planned,
    running,
    stopped,
    view,
    ways,
    why_held,
)

UNIT, ENV = "/etc/systemd/system/etcd.service", "/etc/etcd.env"
PACKAGED = "/usr/lib/systemd/system/etcd.service"
KUBESPRAY = f"[Service]\nEnvironmentFile={ENV}\nExecStart=/usr/local/bin/etcd\n"
DEBIAN = (
    "[Service]\nEnvironment=DAEMON_ARGS=\nEnvironment=ETCD_NAME=%H\n"
    "EnvironmentFile=-/etc/%p.env\nExecStart=/usr/bin/etcd $DAEMON_ARGS\n"
)
STORE = {"member": "aaaa", "cluster": "c1"}


def variables(name="a", **flags):
    pairs = (each[2:].partition("=") for each in arguments(name, **flags))
    return "".join(f"ETCD_{k.upper().replace('-', '_')}={v}\n" for k, _, v in pairs)


def service(texts, name="a", wal=True, facts=None, **state):
    own = {"unit": "etcd", "unit_files": [*texts][:1], "texts": texts, "hostname": name}
    own |= {"version": "3.5.16", "is_started": True, **state}
    etcd = {
        "services": [own],
        "digests": dict.fromkeys([*texts, "/etc/etcd.yml"], "0"),
        "addresses": ["127.0.0.1", f"10.0.0.{ord(name) - 96}"],
        "stores": {WAL: STORE} if wal else {},
    }
    return Node(groups=["etcd"], facts={"etcd": etcd | (facts or {})})


def edit(node):
    (step,) = planned({"a": node}).steps
    assert step.change["starter"]["unit"] == "etcd"
    return step.change["manifest"], step.change["text"]


@pytest.mark.parametrize(
    ("line", "fixed"),
    [
        ("ETCD_QUOTA_BACKEND_BYTES=8GB\n", "ETCD_QUOTA_BACKEND_BYTES=8589934592\n"),
        ('ETCD_QUOTA_BACKEND_BYTES="8GB"\r\n', 'ETCD_QUOTA_BACKEND_BYTES="8589934592"\r\n'),
        ("ETCD_ELECTION_TIMEOUT=5000  # ms\n", "ETCD_ELECTION_TIMEOUT=5000\n"),
        ("ETCD_ELECTION_TIMEOUT=5s # slow disks\n", "ETCD_ELECTION_TIMEOUT=5000\n"),
        ("ETCD_ELECTION_TIMEOUT=5s", "ETCD_ELECTION_TIMEOUT=5000"),
        (
            "ETCD_ELECTION_TIMEOUT=4s\n#ETCD_ELECTION_TIMEOUT=5s\nETCD_ELECTION_TIMEOUT=5s\n",
            "ETCD_ELECTION_TIMEOUT=4s\n#ETCD_ELECTION_TIMEOUT=5s\nETCD_ELECTION_TIMEOUT=5000\n",
        ),
    ],
)
@pytest.mark.parametrize("unit", [{UNIT: KUBESPRAY}, {PACKAGED: DEBIAN}])
def test_a_variable_is_fixed_where_it_counts_and_every_other_byte_is_kept(unit, line, fixed):
    assert edit(service(unit | {ENV: variables() + line})) == (ENV, variables() + fixed)


@pytest.mark.parametrize(
    ("flag", "fixed"),
    [
        ("--quota-backend-bytes=8GB", "--quota-backend-bytes=8589934592"),
        ("--quota-backend-bytes 8GB", "--quota-backend-bytes 8589934592"),
        ('--quota-backend-bytes="8GB"', "--quota-backend-bytes=8589934592"),
        ("--snapshot-cuont=5", "--snapshot-count=5"),
    ],
)
def test_a_flag_in_the_unit_is_fixed(flag, fixed):
    head = " \\\n  ".join(["[Service]\nExecStart=/usr/local/bin/etcd", *arguments("a"), ""])
    assert edit(service({UNIT: f"{head}{flag}\nRestart=always\n"})) == (
        UNIT, f"{head}{fixed}\nRestart=always\n",
    )  # fmt: skip


def test_a_flag_in_a_variable_is_fixed_and_a_packages_own_file_is_not():
    text = variables() + 'DAEMON_ARGS="--election-timeout=5s"\n'
    assert edit(service({PACKAGED: DEBIAN, ENV: text})) == (ENV, text.replace("5s", "5000"))
    unit = DEBIAN.replace("ARGS=", "ARGS=--election-timeout=5s")
    assert "No safe edit" in why_held(planned({"a": service({PACKAGED: unit, ENV: variables()})}))


def test_a_join_adds_the_variable_that_is_missing():
    new = service({UNIT: KUBESPRAY, ENV: variables("b").rstrip()}, "b", wal=False)
    plan = planned({"a": running("a", "a"), "b": new})
    assert ways(plan) == [("b", "join")]
    assert (
        plan.steps[0]
        .change["text"]
        .endswith(
            "=a=http://10.0.0.1:2380,b=http://10.0.0.2:2380\nETCD_INITIAL_CLUSTER_STATE=existing\n"
        )
    )


def test_a_stopped_service_is_started_and_one_that_nobody_uses_is_no_member():
    texts = {UNIT: KUBESPRAY, ENV: variables()}
    assert ways(planned({"a": service(texts, is_started=False)})) == [("a", "restart")]
    beside = running("a", "a", facts={"services": service(texts).facts["etcd"]["services"]})
    assert planned({"a": beside}).findings == []


def test_a_service_that_runs_a_script_is_never_edited():
    node = service({UNIT: KUBESPRAY, ENV: variables(quota_backend_bytes="8GB")}, version="")
    plan = planned({"a": node})
    assert (plan.steps, ("a", "setting-unseen") in found(plan)) == ([], True)


CONFIG = "".join(f"{each[2:].replace('=', ': ', 1)}\n" for each in arguments("a"))


@pytest.mark.parametrize(
    ("line", "fixed"),
    [
        ("quota-backend-bytes: 8GB  # big\n", "quota-backend-bytes: 8589934592  # big\n"),
        ("log-level: warning\n", "log-level: warn\n"),
        ("enable-pprof: 'true'\n", "enable-pprof: true\n"),
    ],
)
def test_a_config_file_is_fixed_for_a_service_and_for_a_static_pod(line, fixed):
    unit = {UNIT: "[Service]\nExecStart=/usr/bin/etcd --config-file /etc/etcd.yml\n"}
    node = service(unit, facts={"configs": {"/etc/etcd.yml": CONFIG + line}})
    assert edit(node) == ("/etc/etcd.yml", CONFIG + fixed)

    path = "/etc/kubernetes/pki/etcd/etcd.yml"
    facts = {"configs": {path: CONFIG + line}, "digests": {path: "0"}}
    (step,) = planned({"a": stopped("a", config_file=path, facts=facts)}).steps
    assert (step.change["text"], step.change["starter"]) == (CONFIG + fixed, {"manifest": FILE})


def k3s(name, **sees):
    process = {"arguments": [], "store": STORE, "view": view(name, "abc", **sees)}
    own = {"process": process, "peer_urls": f"http://10.0.0.{ord(name) - 96}:2380"}
    return Node(groups=["etcd"], facts={"etcd": {"k3s": own}})


def rke2(name, **sees):
    node, path = running(name, "abc", sees), "/var/lib/rancher/rke2/agent/pod-manifests/etcd.yaml"
    node.facts["etcd"] |= {"manifests": {path: manifest(name)}, "digests": {path: "0"}}
    return node


@pytest.mark.parametrize("node", [k3s, rke2])
@pytest.mark.parametrize(
    ("names", "sees", "command"),
    [
        ("a", {"leader": "", "healthy": False} | down("b", "c"), "server --cluster-reset"),
        ("ab", down("c"), "kubectl delete node"),
        ("abc", {"alarms": ["NOSPACE"], "healthy": False}, "etcd-arg"),
    ],
)
def test_k3s_and_rke2_get_their_own_commands_and_no_repair(node, names, sees, command):
    assert planned({name: node(name) for name in "abc"}).findings == []
    plan = planned({name: node(name, **sees) for name in names})
    assert (plan.steps, command in plan.errors[0].remedy) == ([], True)
    assert "manages" in why_held(plan)


def test_a_k3s_server_whose_etcd_is_down_is_an_error():
    node = Node(groups=["etcd"], facts={"etcd": {"k3s": {"store": STORE}}})
    (error,) = planned({"a": node}).errors
    assert "journalctl -u k3s" in error.remedy


def beside_two_others(node):
    others = {name: running(name, "abc", down("a")) for name in "bc"}
    return planned({"a": node, **others})


def test_a_missing_environment_file_is_the_first_error_and_nothing_joins():
    plan = beside_two_others(service({UNIT: KUBESPRAY}, missing=[ENV], is_started=False))
    assert (plan.errors[0].key, plan.steps) == (f"etcd.file-missing:{ENV}", [])
    assert "member add" not in str(plan.findings)


def test_a_mistyped_data_folder_is_told_from_lost_data():
    plan = beside_two_others(service({UNIT: KUBESPRAY, ENV: variables(data_dir="/var/lib/etdc")}))
    (error,) = [each for each in plan.errors if each.host == "a"]
    assert "has no WAL, but /var/lib/etcd has one of a" in error.summary
    assert ways(plan) == [("a", "join", "etcd.data-lost:a")]


def test_a_disabled_service_is_named_and_left_stopped():
    node = service({UNIT: KUBESPRAY, ENV: variables()}, is_started=False, is_disabled=True)
    plan = beside_two_others(node)
    assert ([f.remedy for f in plan.findings], plan.steps) == (
        ["If that was not meant, run `systemctl enable --now etcd`."], [],
    )  # fmt: skip


def test_data_of_another_user_gets_the_command_and_comes_before_the_lost_quorum():
    log = (DATA / "etcd/logs/permissions.3.5.log").read_text()
    log = log.replace("read-only file system", "permission denied").replace("/oak", "/etcd")
    node = service({UNIT: KUBESPRAY, ENV: variables()}, user="etcd", log=log)
    alone = running("b", "abc", {"leader": "", "healthy": False} | down("a", "c"))
    first = planned({"a": node, "b": alone}).errors[0]
    assert (first.host, "`chown -R etcd: /var/lib/etcd`" in first.remedy) == ("a", True)


@pytest.mark.parametrize("unit", [{}, {"etcd.service": KUBESPRAY}, {"etcd.service": DEBIAN}])
def test_an_environment_file_is_checked_as_a_file_and_never_edited(unit):
    assert planned(texts={"etcd.env": variables(), **unit}).errors == []
    faulty = variables(quota_backend_bytes="8GB")
    # Old releases skip a variable that does not parse.
    assert planned(texts={"etcd.env": faulty, **unit}).exit_code == 3
    plan = planned(texts={"etcd.env": f"# Environment file for etcd v3.5.16\n{faulty}", **unit})
    assert [error.key for error in plan.errors] == ["etcd.flag-value:ETCD_QUOTA_BACKEND_BYTES"]
    assert "by hand" in why_held(plan)


def test_a_unit_alone_is_checked_only_if_it_holds_the_settings():
    assert planned(texts={"etcd.service": KUBESPRAY}).exit_code == 3
    unit = " ".join(["[Service]\nExecStart=/usr/bin/etcd", *arguments("a", election_timeout="5s")])
    assert found(planned(texts={"etcd.service": unit}), "error") == {("etcd.service", "flag-value")}


def test_a_line_that_systemd_skips_is_named():
    node = service({UNIT: KUBESPRAY, ENV: variables() + "export ETCD_LOG_LEVEL=debug\n"})
    assert f"Remove the word `export` in {ENV}." in [
        f.remedy for f in planned({"a": node}).findings
    ]


@pytest.mark.parametrize("written", ["8e9", "8589934592"])
def test_a_number_in_a_config_file_is_edited_however_it_is_written(written):
    key, kinds = "quota-backend-bytes", {"quota-backend-bytes": "int"}
    assert config_file.edited(f"{key}: {written}\n", "etcd.yml", {key: "9"}, kinds) == f"{key}: 9\n"


def test_a_quoted_number_in_a_config_file_is_text():
    assert config_file.parse("max-wals: '1e1'", {"max-wals": "uint"}).mistyped
