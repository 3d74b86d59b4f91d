"""The short cuts for large inputs give the answers of the long way. Benchmarks time them."""

import random

import pytest

from kuberemedy.areas.firewall.analysis import NodeAnalysis
from kuberemedy.areas.firewall.checks import pod_traffic
from kuberemedy.areas.firewall.model import describe, fields, ranges, runs, stops, walk
from kuberemedy.areas.firewall.model.cluster import bans, checks
from kuberemedy.areas.firewall.model.packets import where
from kuberemedy.areas.firewall.model.readers import read_ruleset
from kuberemedy.areas.firewall.model.shadow import shadows
from kuberemedy.core import storage
from tests.support import BASICS, DROP_ALL, KUBELET_ACCEPT, errors, planned, table, traced
from tests.support.firewall import fleets


def long_chain(seed):
    chance = random.Random(seed)

    def network(prefixes=(24, 28, 30, 32)):
        return f"10.0.{chance.randrange(4)}.{chance.randrange(256)}/{chance.choice(prefixes)}"

    def varied():
        tests = [f"-s {network()}", f"-d {network()}", f"-i eth{chance.randrange(2)}"]
        tests += [f"-p tcp --dport {chance.choice([22, 10250])}"]
        target = chance.choice(["ACCEPT", "DROP", "REJECT", "LOG", "RETURN"])
        return f"-A INPUT -s {network()} {chance.choice(tests[1:])} -j {target}"

    target = ["DROP", "BAN", "ACCEPT"][seed % 3]
    listed = [f"-A INPUT -s {network([32, 31])} -j {target}" for _ in range(70)]
    rules = [*listed, *(varied() for _ in range(70)), DROP_ALL, KUBELET_ACCEPT]
    return table(*rules, "-A BAN -j LOG", "-A BAN -p tcp -j DROP")


@pytest.mark.parametrize("seed", range(3))
def test_runs_give_the_answers_of_single_rules(monkeypatch, seed):
    def answers():
        text = long_chain(seed)
        trace = traced(text, src="10.0.0.0/22", dst="10.0.1.0/24")
        plans = planned(text, control_plane_cidrs="10.0.1.0/26"), planned(text)
        return trace, [[(f.id, f.subject) for f in plan.findings] for plan in plans], plans[0].steps

    at_once = answers()
    monkeypatch.setattr(runs, "LONG", 10**6)
    monkeypatch.setattr(stops, "_PAGE", 16)
    assert answers() == at_once


@pytest.mark.parametrize("seed", range(3))
def test_one_address_gives_the_verdicts_of_all(monkeypatch, seed):
    def verdicts():
        return [(each.id, each.subject) for each in planned(long_chain(seed)).findings]

    exact = verdicts()
    monkeypatch.setattr(checks, "_MOST_PAIRS", 0)
    assert verdicts() == exact


@pytest.mark.parametrize("seed", range(20))
def test_long_lists_are_merged_as_sets_are(seed):
    chance = random.Random(seed)
    a, b = ({value for value in range(256) if chance.random() < 0.5} for _ in "ab")

    def packets(values):
        return where(fields.PROTOCOL, ranges.of(*values)) & where(fields.DPORT, ranges.of(22))

    for operation in ("__and__", "__or__", "__sub__"):
        assert getattr(packets(a), operation)(packets(b)) is packets(getattr(a, operation)(b))


def diamond(*last):
    calls = (f"-A C{n} -j C{n + 1}" for n in range(30) for _ in "12")
    return table("-A INPUT -j C0", DROP_ALL, KUBELET_ACCEPT, *calls, *(f"-A C30 {x}" for x in last))


@pytest.mark.parametrize("last", ["-j LOG", "-s 10.9.0.0/16 -j DROP", "-j MARK --set-mark 1"])
def test_chains_that_each_call_the_next_twice(last):
    assert errors(planned(diamond(last))) == [("n", "tcp/10250")]


def test_what_would_cost_too_much_is_named(monkeypatch):
    monkeypatch.setattr(walk, "_MOST_CALLS", 20)
    plan = planned(diamond("-j TTL --ttl-dec 1", "-j LOG"), node_roles="worker")
    assert errors(plan) == [("n", "tcp/10250"), ("n", "tcp/6443")]
    assert any("whether any packet reaches" in each.name for each in plan.account)
    limited = traced(diamond("-m limit --limit 1/s -j ACCEPT"))
    assert any("too many ways" in part.reason for part in limited.parts)


@pytest.mark.parametrize("target", ["DROP", "BAN"])
def test_very_many_bans_hide_no_fault_and_make_none(target):
    listed = [f"-A INPUT -s 45.0.{n // 100}.{n % 100 * 2} -j {target}" for n in range(400)]
    healthy = table(*listed, KUBELET_ACCEPT, DROP_ALL, "-A BAN -j DROP")
    assert errors(planned(healthy)) == []
    assert errors(planned(table(*listed, DROP_ALL, "-A BAN -j DROP"))) == [("n", "tcp/10250")]
    (error,) = planned(healthy, control_plane_cidrs="45.0.3.8").errors
    assert error.evidence[0].startswith("INPUT 305 ")


def test_a_rule_below_very_many_is_still_found_dead():
    listed = (f"-A INPUT -s 0.0.{n // 256}.{n % 256} -j DROP" for n in range(400))
    (saved,) = read_ruleset([("n", table(*listed, DROP_ALL, KUBELET_ACCEPT))]).tables
    assert [each.place.position for each in shadows(saved) if each.is_dead] == [402]


def test_a_long_list_of_addresses_is_summarised():
    banned = ranges.of(*range(11 << 24, (11 << 24) + 100_000, 2))
    others = ranges.subtract(fields.ORDINARY_ADDRESSES[4], banned)
    assert describe.addresses(others, 4).endswith("11.0.0.6 and 49996 more")


@pytest.mark.parametrize("position", [0, 3])
@pytest.mark.parametrize("is_saved", [False, True])
def test_nodes_that_ban_other_addresses_share_an_analysis(monkeypatch, position, is_saved):
    # One bans the control plane, one a pod, and one an address that another rule names.
    special = {2: "10.0.0.1", 3: "192.168.7.5", 4: "203.0.113.9"}

    def rules(number):
        lines = [*BASICS, fleets.BGP_ACCEPT, DROP_ALL, KUBELET_ACCEPT]
        lines.insert(position, f"-A INPUT -s {special.get(number, f'45.0.0.{number}')}/32 -j DROP")
        return table("-A INPUT -s 203.0.113.0/24 -j DROP", *lines)

    def plan():
        nodes = fleets.fleet(rules, 14, lambda n: fleets.saved(rules(n)) if is_saved else {})
        return storage.plain([(found := planned(nodes, **fleets.CALICO)).findings, found.steps])

    analyses = fleets.calls(monkeypatch, NodeAnalysis, "examine")
    shared = plan()
    assert len(analyses) < 8
    monkeypatch.setattr(bans, "_FEW", 10**6)
    assert shared == plan()


@pytest.mark.parametrize(
    ("last", "cited", "tries"),
    [("-j DROP", ["DROP"], 1), ("-p udp -j REJECT", ["REJECT"], 2), ("-j LOG", [], 2)],
)
def test_with_many_rules_an_unknown_tunnel_is_first_tried_without_ports(
    monkeypatch, last, cited, tries
):
    text = table(*BASICS, KUBELET_ACCEPT, f"-A INPUT {last}", "-A FORWARD -j ACCEPT")

    def evidence():
        found = (f for f in planned(text).findings if f.id == "firewall.plugin-unknown")
        return [line for each in found for line in each.evidence]

    whole = evidence()
    assert [line.split()[-1] for line in whole] == cited
    monkeypatch.setattr(pod_traffic, "_MANY_RULES", 1)
    tried = fleets.calls(monkeypatch, pod_traffic, "_blockers")
    assert (evidence(), len(tried)) == (whole, tries)
