"""What `preflight` says of a new ruleset, beyond the flows that a diagnosis has."""

import pytest

from kuberemedy.areas.firewall import preflight
from kuberemedy.core.errors import InputError
from kuberemedy.core.snapshot import Document, Snapshot
from tests.support import BASICS, DROP_ALL, fleet, native, table
from tests.support.firewall import fleets

FROM_NODES = "-A INPUT -s 10.0.0.0/24 -j ACCEPT"
ONLY_PORT_22 = table(*BASICS, FROM_NODES, DROP_ALL)


def examined(text, nodes, **variables):
    given = {f"kuberemedy_{name}": value for name, value in variables.items()}
    snapshot = Snapshot(taken="", nodes=nodes, variables=given)
    return preflight.examine(snapshot, None, [Document("new", text)])


def subjects(result):
    return {each.subject for each in result.findings if each.severity == "error"}


@pytest.mark.parametrize(
    ("server", "rules", "blocked"),
    [
        ("10.0.0.1 22", ONLY_PORT_22, set()),
        ("10.0.0.1 2222", ONLY_PORT_22, {"tcp/2222"}),
        ("10.7.7.1 22", table("-A INPUT -d 10.7.7.1 -j DROP"), {"tcp/22"}),
    ],
)
def test_the_login_is_checked_at_the_address_and_port_that_it_used(server, rules, blocked):
    result = examined(rules, fleet(ssh_client="10.9.0.9", ssh_server=server.split()))
    assert subjects(result) == blocked
    assert any("SSH login" in line for line in result.checked)


def test_a_login_over_ipv6_needs_neighbour_discovery_though_the_cluster_uses_ipv4():
    nodes = fleet(ssh_client="fd00::9", ssh_server=["fd00::1", "22"])
    assert subjects(examined(ONLY_PORT_22, nodes)) == set()
    rules = "meta nfproto ipv4 accept", "ct state established accept", "tcp dport 22 accept", "drop"
    assert subjects(examined(native(*rules), nodes)) == {"ipv6-icmp/v6"}


@pytest.mark.parametrize(
    "login", [{}, {"ssh_client": "127.0.0.1", "ssh_server": ["127.0.0.1", "22"]}]
)
def test_a_login_that_was_not_seen_is_not_called_checked(login):
    result = examined(ONLY_PORT_22, fleet(**login))
    assert not any("SSH" in line for line in result.checked)
    assert [(each.state, "SSH" in each.name) for each in result.account] == [("not-checked", True)]


@pytest.mark.parametrize(("to", "is_lost"), [("-d 192.168.0.0/15", True), ("", False)])
def test_pods_that_lose_the_outside_get_a_warning(to, is_lost):
    replies = "-A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT"
    rules = table(replies, f"-A FORWARD {to} -j ACCEPT", "-A FORWARD -j DROP")
    result = examined(rules, fleets.fleet("", size=2), **fleets.CALICO)
    found = [f for f in result.findings if f.host == "w2" and "pods-to-outside" in f.summary]
    assert [(f.severity, "192.168.0.0/16" in f.remedy) for f in found] == [
        ("warning", True)
    ] * is_lost


def test_a_script_is_refused_with_what_to_give():
    with pytest.raises(InputError, match="the file that iptables-restore or nft -f will load"):
        examined("#!/bin/sh\niptables -P INPUT DROP\n", fleet())
