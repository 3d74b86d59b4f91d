"""A Debian 13 node that really boots, with firewalld 2.3 and logind."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from lab import Lab, faults, firewalld
from tests.firewalld.support import (
    BACKENDS,
    INFO,
    MARK_ACCEPT,
    TYPO,
    add_others_rules,
    direct,
    files,
    others_rules,
    run_tasks,
)
from tests.support import BIN, ROOT, wait_for

pytestmark = pytest.mark.systemd

MARK = {"rules": [{"chain": "FORWARD", "args": MARK_ACCEPT}]}
BOTH = {"permanent": True, "immediate": True}


@pytest.fixture
def lab():
    with Lab({"node": ["kube_node"]}, systemd=["node"]) as made:
        yield made


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_direct_rule_survives_a_reboot_and_nothing_else_does(lab, backend):
    node = lab["node"]
    firewalld.start(node, backend)
    stored = files(node)
    typo = direct(rules=[{"chain": "INPUT", "args": TYPO}], **BOTH)
    found, _ = run_tasks(lab, {"added": direct(**MARK, **BOTH), "typo": typo})
    assert (found["added"]["changed"], found["typo"]["failed"]) == (True, True)
    node.run("nft add table inet fleeting; ipset create fleeting hash:ip")

    node.reboot()
    assert "fleeting" not in node.run("nft list tables; ipset list -name")
    assert any(MARK_ACCEPT in line for line in node.rules())
    found, _ = run_tasks(lab, {"info": INFO, "gone": direct(**MARK, **BOTH, state="absent")})
    info = found["info"]
    assert (info["state"], info["enabled"], info["backend"]) == ("running", True, backend)
    assert info["version"].startswith("2.")
    assert (len(found["gone"]["changes"]), files(node)) == (2, stored)


def test_the_first_direct_rule_on_nftables_may_not_flush_iptables_unasked(lab):
    node = lab["node"]
    others = add_others_rules(node)
    found, _ = run_tasks(lab, {"added": direct(**MARK)})
    assert "flushes all of iptables" in found["added"]["msg"]
    assert others_rules(node) == others
    found, _ = run_tasks(lab, {"added": direct(**MARK, allow_flush=True)})
    assert (found["added"]["changed"], others_rules(node)) == (True, [])


def test_asking_does_not_start_a_stopped_daemon(lab):
    firewalld.stop(lab["node"])
    found, _ = run_tasks(lab, {"info": INFO})
    assert (found["info"]["state"], found["info"]["enabled"]) == ("stopped", True)
    assert lab["node"].run("systemctl is-active firewalld", check=False) == "inactive\n"


@pytest.mark.parametrize("user", ["root", "ops"])
def test_the_node_undoes_a_change_after_logind_has_ended_the_login(user):
    with Lab({"control": ["kube_control_plane"], "node": ["kube_node"]}, systemd=["node"]) as lab:
        node = lab["node"]
        firewalld.stop(node)
        node.run("iptables-restore", stdin=faults.EXAMPLE.read_text())
        before = node.rules()
        inventory = lab.write_inventory(
            "no-reuse.json", ansible_user=user, ansible_become=True, ansible_ssh_args=""
        )
        # What logind does to a process that only detaches.
        ssh = [lab.folder / "ssh", "-F", lab.folder / "ssh_config", "-i", lab.folder / "key"]
        detach = "setsid nohup sleep 600 < /dev/null > /dev/null 2>&1 & sleep 0.2; pgrep -x sleep"
        subprocess.run([*ssh, f"{user}@{node.address}", detach], check=True, capture_output=True)
        wait_for(lambda: not node.run("pgrep -x sleep", check=False))

        command = [BIN / "ansible-playbook", "kuberemedy.k8s.fix", "-i", inventory]
        with subprocess.Popen(
            [*command, "-e", "kuberemedy_undo_after=15"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as controller:
            wait_for(lambda: node.rules() != before)
            os.killpg(controller.pid, signal.SIGKILL)
        wait_for(lambda: not node.run("systemctl list-units --no-legend 'session-*.scope'"))
        assert node.rules() != before
        wait_for(lambda: node.rules() == before)


def test_nothing_is_left_when_the_process_that_built_the_lab_is_killed():
    def cgroups():
        return set(Path("/sys/fs/cgroup").glob("**/lab-*"))

    before = cgroups()
    program = "import lab\nwith lab.Lab({'a': []}, systemd=['a']): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([BIN / "python", "-c", program], cwd=ROOT, **pipes) as builder:
        builder.stdout.readline()
        (ours,) = cgroups() - before
        builder.kill()
    # The kernel lets a cgroup go only when it has no process left.
    wait_for(lambda: not ours.exists())
