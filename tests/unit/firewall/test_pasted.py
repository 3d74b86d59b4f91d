"""A ruleset with nothing else to go on."""

import pytest

from lab.faults import EXAMPLE
from tests.support import BASICS, DATA, DROP_ALL, KUBELET_ACCEPT, added, planned, table

INCIDENT = DATA.parent.parent.parent / "shared/incidents/worker-iptables-nvL.txt"


def case(name):
    return (DATA / f"cases/{name}.rules").read_text()


def subjects(plan):
    return [finding.subject for finding in plan.errors]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("accept-below-drop", ["tcp/10250"]),
        ("calico-mark-accept-after-reject", ["pod-to-pod"]),
        ("ipv6-input-drop", ["tcp/10250/v6"]),
        ("healthy-calico-315-accepts-early", []),
        ("healthy-dead-duplicate", []),
        ("healthy-narrow-drops-first", []),
    ],
)
def test_known_case(name, expected):
    assert subjects(planned(case(name))) == expected


def test_a_flow_that_depends_on_the_addresses_is_decided_once_they_are_given():
    rules = case("healthy-dead-duplicate")
    assert "only if the control plane is in 10.50.0.0/24" in planned(rules).findings[0].summary
    assert planned(rules).exit_code == 3
    assert planned(rules, node_cidrs="10.50.0.0/24").exit_code == 0
    assert subjects(planned(rules, node_cidrs="10.60.0.0/24")) == ["tcp/10250"]


def test_the_plugin_and_the_role_are_inferred_and_stated():
    plan = planned(
        table(
            *BASICS,
            "-A INPUT -j cali-INPUT",
            DROP_ALL,
            "-A INPUT -p tcp --dport 6443 -j ACCEPT",
            '-A cali-INPUT -p 4 -m comment --comment "Allow IPIP packets from hosts" -j ACCEPT',
        )
    )
    assert subjects(plan) == ["tcp/10250", "tcp/6443", "tcp/179", "pods/tcp/6443"]
    assert "The node serves api-server" in plan.assumptions[1]
    assert "calico, with bgp and ipip" in plan.assumptions[-1]


def test_stated_addresses_narrow_the_move():
    (step,) = planned(EXAMPLE.read_text(), control_plane_cidrs="10.22.76.8/29").steps
    assert added(step) == ["-s 10.22.76.8/29 -p tcp -m tcp --dport 10250 -j ACCEPT"]


def test_files_of_several_hosts_are_told_apart(cli, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/good.txt").write_text(table(*BASICS, KUBELET_ACCEPT, DROP_ALL))
    (tmp_path / "in/bad.txt").write_text(table(*BASICS, DROP_ALL))
    (tmp_path / "in/notes.md").write_text("Not a ruleset.")
    answer = cli("diagnose", "in", "--json", "-e", "kuberemedy_node_roles=worker")
    assert [finding["host"] for finding in answer.json["findings"]] == ["bad"]


def test_a_comment_cannot_drive_the_terminal(cli, tmp_path):
    (tmp_path / "f").write_bytes(
        table('-A INPUT -m comment --comment "\x1b]0;x\x07" -j DROP')
        .encode()
        .replace(b"0;x", b"\xff")
    )
    answer = cli("plan", "f")
    assert answer.code == 1
    assert all(line.isprintable() for line in answer.out.splitlines())


@pytest.mark.skipif(not INCIDENT.exists(), reason="the real incident is not kept in the project")
def test_the_real_incident(cli):
    answer = cli("diagnose", INCIDENT)
    assert answer.code == 1
    for named in ("tcp/10250", "INPUT 14", "INPUT 15", "Puppet", "BGP"):
        assert named in answer.out
