"""The metrics and the examples, judged by Debian's promtool and node_exporter."""

import json
import shlex
import subprocess
import time
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from kuberemedy.cli.arguments import parser
from kuberemedy.core import storage
from kuberemedy.core.snapshot import Node, Snapshot
from lab import programs
from tests.support import ROOT, playbook
from tests.support.certificates import Pair

EXAMPLES = ROOT / "examples/monitoring"
DAY = 86400
ODD_NAME = 'b"\\\n{{ 7*7 }}'


def samples(text):
    families = text_string_to_metric_families(text)
    return [each for family in families for each in family.samples if "kuberemedy" in each.name]


def values(path, name):
    own = (each for each in samples(Path(path).read_text()) if each.name == f"kuberemedy_{name}")
    return {tuple(v for k, v in sorted(s.labels.items()) if k != "source"): s.value for s in own}


def promtool(*arguments, text=""):
    command = [programs.path("promtool"), *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def written(cli):
    """A node whose certificate expired yesterday, and a node that could not be read."""
    ca = Pair("kubernetes", days=3000)
    login = {"pem": Pair("system:node:a", ca, -1).pem, "has_certificate": True, "ca": ca.pem}
    facts = {"files": {"/etc/kubernetes/pki/ca.crt": {"pem": ca.pem}}}
    facts["kubeconfigs"] = {"/etc/kubernetes/kubelet.conf": login}
    nodes = {
        "a": Node(groups=["kube_node"], facts={"certificates": facts}),
        ODD_NAME: Node(groups=["kube_node"], error="no route"),
    }
    Snapshot(taken=storage.now(), nodes=nodes).save("snapshot.json")
    assert cli("metrics", "snapshot.json", "--only=certificates", "-o", "prod.prom").code == 1
    return Path("prod.prom")


def test_findings_failed_checks_and_the_time_left(written):
    assert values(written, "findings") == {
        ("error",): 1, ("warning",): 0, ("info",): 0, ("unchecked",): 1,
    }  # fmt: skip
    assert values(written, "check_failed") == {(ODD_NAME, "node.unreadable", ODD_NAME): 1}
    assert values(written, "certificate_remaining_seconds") == {
        ("a", "/etc/kubernetes/kubelet.conf"): pytest.approx(-DAY, abs=600),
        ("a", "/etc/kubernetes/pki/ca.crt"): pytest.approx(3000 * DAY, abs=600),
    }
    assert (values(written, "run_success"), written.stat().st_mode & 0o777) == ({(): 1}, 0o644)


@pytest.mark.parametrize("source", [("-i", "missing.ini"), ("missing.json",)])
def test_a_run_that_fails_leaves_no_old_result(written, cli, source):
    assert cli("metrics", *source, "-o", written).code == 2
    assert values(written, "run_success") == {(): 0}
    assert (values(written, "check_failed"), values(written, "finding")) == (
        {("", "run", ""): 1},
        {},
    )


def test_another_file_is_not_overwritten(written, cli):
    before = Path("snapshot.json").read_text()
    assert "*.prom" in cli("metrics", "snapshot.json", "-o", "snapshot.json").err
    assert Path("snapshot.json").read_text() == before


@pytest.mark.full
def test_the_playbook_writes_the_file_also_when_the_run_fails():
    def run(file):
        given = {"offline": True, "files": [str(file)], "metrics_file": str(Path.cwd() / "a.prom")}
        given = json.dumps({f"kuberemedy_{name}": value for name, value in given.items()})
        code, output, _ = playbook("kuberemedy.k8s.metrics", "none.yml", "-e", given)
        assert Path("a.prom").exists(), output
        return code, values("a.prom", "run_success")[()]

    Path("none.yml").write_text("all: {}\n")
    assert run(ROOT / "examples/accept-below-drop.rules") == (0, 1)
    assert values("a.prom", "findings")["error",] == 1
    assert run("missing.rules") == (2, 0)


def test_the_timers_command_is_one_of_ours():
    unit = (EXAMPLES / "kuberemedy.service").read_text()
    _, *words = shlex.split(unit.partition("ExecStart=")[2].partition("\n")[0])
    assert parser().parse_args(words).output.endswith(".prom")


@pytest.mark.cluster
def test_node_exporter_serves_two_clusters_files(written, cli, box):
    promtool("check", "metrics", text=written.read_text())
    cli("metrics", "snapshot.json", "--only=certificates", "-o", "test.prom")
    exporter = f"{programs.path('prometheus-node-exporter')} --collector.disable-defaults"
    scrape = "import urllib.request as u; print(u.urlopen('http://127.0.0.1:9100/metrics').read().decode())"
    box.run(
        f"""setsid {exporter} --collector.textfile --collector.textfile.directory={Path.cwd()} \\
          <&- >/run/log 2>&1 &
        until ss -Hltn | grep -q 9100; do kill -0 $!; sleep 0.05; done"""
    )
    served = box.python(scrape)
    assert "node_textfile_scrape_error 0" in served
    assert len(samples(served)) == 2 * len(samples(written.read_text()))


@pytest.mark.cluster
def test_each_alert_fires_on_the_real_metrics_and_none_on_a_healthy_cluster(written):
    def firing(series, minutes, *names):
        def one(sample):
            labels = ",".join(f"{name}={json.dumps(text)}" for name, text in sample.labels.items())
            # promtool's clock starts at 0.
            value = sample.value - time.time() * ("timestamp" in sample.name)
            return {"series": f"{sample.name}{{{labels}}}", "values": f"{value:.0f}+0x90"}

        alerts = [{"labels": f'{{alertname="Kuberemedy{name}"}}', "value": 1} for name in names]
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        expected = {"expr": query, "eval_time": f"{minutes}m", "exp_samples": alerts}
        return {
            "interval": "1m",
            "input_series": list(map(one, series)),
            "promql_expr_test": [expected],
        }

    every = samples(written.read_text())
    healthy = [each for each in every if "run_" in each.name or "ca.crt" in str(each.labels)]
    tests = [
        firing(every, 30, "Error", "CheckFailed", "CertificateExpires"),
        firing(healthy, 30),
        firing(healthy, 80, "NotRunning"),
        firing([], 30, "NotRunning"),
    ]
    rules = str(EXAMPLES / "alerts.yml")
    Path("tests.json").write_text(json.dumps({"rule_files": [rules], "tests": tests}))
    assert "4 rules found" in promtool("check", "rules", rules)
    assert "SUCCESS" in promtool("test", "rules", "tests.json")
