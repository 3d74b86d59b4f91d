"""Each gets a message that names the cause and the right exit code, and nothing changes."""

from pathlib import Path

import pytest

from tests.support import kubelet, playbook

pytestmark = pytest.mark.lab


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "no host"), ("[kube_node]\n", "no host"), ("[kube_node\nx y z", "parse")],
)
def test_an_inventory_without_nodes(cli, text, cause):
    Path("hosts.ini").write_text(text)
    answer = cli("fix", "-i", "hosts.ini", "--yes")
    assert (answer.code, cause in answer.err) == (2, True), answer.err
    code, output, _ = playbook("kuberemedy.k8s.diagnose", "hosts.ini")
    assert (code != 0, "Traceback" in output) == (True, False)


def test_an_unreachable_host_holds_no_other_back(broken, cli):
    broken["worker-c"].run("iptables -I INPUT -p tcp --dport 22 -j REJECT")
    before = broken["worker-c"].rules()
    answer = cli("fix", "-i", broken.inventory, "--yes")
    assert (answer.code, broken["worker-c"].rules()) == (3, before)
    assert "Connection refused" in answer.out
    assert kubelet(broken) == "open"


def test_no_root(broken, cli):
    inventory = broken.write_inventory(ansible_user="ops")
    answer = cli("fix", "-i", inventory, "--yes")
    assert (answer.code, "root is needed" in answer.out) == (3, True)
    code, output, _ = playbook("kuberemedy.k8s.fix", inventory)
    assert (code, "root is needed" in output, kubelet(broken)) == (2, True, "dropped")


@pytest.mark.full
def test_no_iptables(broken, cli):
    node = broken["worker-b"]
    for other in ("control-a", "worker-c"):
        broken[other].run("iptables -I INPUT -j ACCEPT")
    node.run("for p in /usr/sbin/xtables-*-multi; do mount --bind /dev/null $p; done")
    # The network area needs no iptables, and would report the real drop as an error.
    source = ("-i", broken.inventory, "--limit", "worker-b", "--only", "firewall")
    answer = cli("fix", *source, "--yes")
    assert (answer.code, "iptables is not installed" in answer.out) == (3, True), answer.out
    node.run("mount --bind /dev/null /usr/sbin/nft")
    answer = cli("diagnose", *source)
    assert (answer.code, "iptables is not installed" in answer.out) == (3, True), answer.out
    assert kubelet(broken) == "dropped"


def test_a_limit_that_matches_nothing(lab, cli):
    answer = cli("diagnose", "-i", lab.inventory, "--limit", "nobody")
    assert (answer.code, "matches no node" in answer.err) == (2, True)


def test_nothing_to_roll_back(lab, cli):
    answer = cli("rollback", "-i", lab.inventory, "--yes")
    assert (answer.code, "No run has changed anything" in answer.err) == (2, True)
