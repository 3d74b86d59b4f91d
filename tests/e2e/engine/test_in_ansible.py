"""Tags, strategies, task names and the recap, as someone with their own playbook sees them."""

import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml

from lab import faults
from tests.support import DATA, ROOT, playbook

BROKEN = DATA / "hooks/cases/leftover-job-already-exists.yaml"
ROLES = sorted(path.name for path in (ROOT / "roles").iterdir() if path.name != "engine")
TWO_HOSTS = "one,two,"
ON_FILES = {"kuberemedy_files": ["hooks.yaml"], "kuberemedy_offline": True}


@pytest.fixture
def hooks():
    return Path(shutil.copy(BROKEN, "hooks.yaml"))


def play(inventory, *arguments, environment=None, **keywords):
    Path("own.yml").write_text(
        yaml.safe_dump([{"hosts": "all", "gather_facts": False, **keywords}])
    )
    return playbook("own.yml", inventory, *arguments, **(environment or {}))[:2]


def failed(output):
    return re.findall(r"^(\S+) +: ok=.* failed=[1-9]", output, re.MULTILINE)


def skipped_by(output, task):
    """The hosts, for each time that the task ran."""
    runs = re.findall(rf"^TASK \[.*{task}\].*\n((?:.+\n)*)", output, re.MULTILINE)
    return [re.findall(r"^skipping: \[(\S+)\]", each, re.MULTILINE) for each in runs]


@pytest.mark.parametrize(
    ("strategy", "role"),
    [
        ("free", "hooks"),
        ("ansible.builtin.host_pinned", "protect_core"),
        ("mitogen_free", "firewall"),
        pytest.param("mitogen_host_pinned", "hooks", marks=pytest.mark.full),
    ],
)
def test_a_role_refuses_a_strategy_that_cannot_work(hooks, home, strategy, role):
    plugins = Path(find_spec("ansible_mitogen").origin).parent / "plugins/strategy"
    code, output = play(
        TWO_HOSTS,
        environment={"ANSIBLE_STRATEGY_PLUGINS": str(plugins)},
        strategy=strategy,
        roles=[f"kuberemedy.k8s.{role}"],
        vars=ON_FILES,
    )
    assert (code, f"cannot work under the strategy {strategy}" in output) == (2, True), output
    assert (hooks.read_text(), home.exists()) == (BROKEN.read_text(), False)


@pytest.mark.parametrize(("hosts", "refusals"), [(TWO_HOSTS, 2), ("localhost,", 0)])
def test_a_module_for_the_cluster_refuses_it_if_hosts_can_overtake(home, hosts, refusals):
    arguments = {"name": "gate", "policy": "Ignore", "kubeconfig": "missing.conf"}
    task = {"kuberemedy.k8s.webhook_failure_policy": arguments, "run_once": True}
    output = play(hosts, strategy="free", tasks=[task])[1]
    assert len(re.findall(r"fatal: .*cannot work under the strategy free", output)) == refusals
    assert ("missing.conf" in "".join(re.findall("fatal: .*", output))) == (not refusals), output
    assert not home.exists()


def test_the_playbooks_and_so_the_command_refuse_it_too(hooks, cli, monkeypatch):
    monkeypatch.setenv("ANSIBLE_STRATEGY", "free")
    answer = cli("fix", hooks, "--yes")
    assert (answer.code, "cannot work under the strategy free" in answer.err) == (2, True), answer
    assert hooks.read_text() == BROKEN.read_text()


def test_every_task_of_every_role_has_its_tags():
    roles = [f"kuberemedy.k8s.{role}" for role in ROLES]
    output = play(TWO_HOSTS, "--list-tasks", roles=roles)[1]
    tasks = [line for line in output.splitlines() if " : " in line and "Validating" not in line]
    assert all(re.search(r"TAGS: \[kuberemedy, kuberemedy_\w+", line) for line in tasks), output
    assert [role for role in ROLES if f"kuberemedy_{role}" not in output] == []


def test_a_tag_skips_a_role_or_runs_all_of_it_and_the_task_names_its_change(hooks):
    keywords = {"roles": ["kuberemedy.k8s.hooks"], "vars": ON_FILES}
    assert play("localhost,", "--skip-tags=kuberemedy", **keywords)[0] == 0
    assert hooks.read_text() == BROKEN.read_text()
    code, output = play("localhost,", "--tags=kuberemedy_hooks", **keywords)
    assert (code, hooks.read_text() != BROKEN.read_text()) == (0, True), output
    assert re.search(r"TASK \[.*from the controller, on hooks.yaml: .*Job reindex", output), output


@pytest.mark.lab
def test_the_recap_names_the_host_that_failed_and_the_play_ends_for_all(lab):
    lab["worker-c"].listen(faults.KUBELET)
    lab["worker-c"].run("iptables -A INPUT -p tcp --dport 10250 -j DROP")
    later = [{"debug": {"msg": "the play went on"}}]
    code, output = play(lab.inventory, roles=["kuberemedy.k8s.firewall"], tasks=later)
    assert (code, failed(output), "the play went on" in output) == (2, ["worker-c"], False), output
    assert re.search(r"fatal: \[worker-c\].*10250", output), output
    # Each visit costs a process, and the firewall has no probes.
    assert skipped_by(output, "Run the probes on the nodes") == [["control-a"], ["control-a"]]


@pytest.mark.lab
@pytest.mark.full
@pytest.mark.parametrize("order", ["inventory", "reverse_inventory"])
def test_a_wave_reaches_its_nodes_in_any_order_of_the_play_and_visits_none_after_them(lab, order):
    for name in ("worker-b", "worker-c"):
        lab[name].listen(faults.KUBELET)
        lab[name].run("iptables -A INPUT -i lo -j ACCEPT")
        lab[name].run("iptables -A INPUT -p tcp --dport 22 -j ACCEPT; iptables -P INPUT DROP")
        lab[name].run("iptables -I INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT")
    code, output = play(lab.inventory, order=order, roles=["kuberemedy.k8s.firewall"])
    reached = [lab["control-a"].connect(lab[n].address, 10250) for n in ("worker-b", "worker-c")]
    assert (code, reached) == (0, ["open", "open"]), output
    # worker-c comes after the first wave's hosts, or before them. worker-b is done by the second.
    idle = [["worker-c"] if order == "reverse_inventory" else [], []]
    assert skipped_by(output, "Call the wave's nodes") == idle, output
