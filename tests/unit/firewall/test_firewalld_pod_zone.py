"""The fix for pods and the forecast, from real rulesets and no kernel."""

import re

import pytest

from tests.support import DATA, errors, fleet, planned, table

PODS = "192.168.0.0/16"
CALICO = {"cni": "calico", "cni_modes": ["bgp"], "pod_cidr": PODS}


def sample(release):
    return (DATA / "samples" / f"firewalld-{release}-default.nft").read_text()


def pod_step(rules):
    plan = planned(rules, node_cidrs="10.22.76.0/23", **CALICO)
    return next((step for step in plan.steps if "pod-to-pod" in step.id), plan.unmended)


def with_zone(name, binding, *rules):
    """The ruleset of 1.3.3, with one more zone in use."""
    chains = f"chain filter_IN_{name} {{\njump filter_IN_{name}_allow\nreject\n}}\n"
    chains += "\n".join([f"chain filter_IN_{name}_allow {{", *rules, "}\n"])
    head = "chain filter_INPUT_ZONES {"
    return sample("133nn").replace(head, f"{chains}{head}\n{binding} goto filter_IN_{name}")


@pytest.mark.parametrize("release", ["0911nn", "133nn", "231nn"])
def test_the_ports_are_closed_before_the_pods_are_trusted(release):
    step = pod_step(sample(release))
    *kept, closing, source = [line for line in step.commands if "--permanent" not in line]
    assert sorted(re.findall(r'(?:port|value)="(\w+)"', " ".join(kept))) == ["22", "icmp"]
    assert f'priority="32000" family="ipv4" source address="{PODS}" reject' in closing
    assert source.endswith(f"--zone=trusted --add-source={PODS}")
    assert step.undo_commands[0].endswith(f"--remove-source={PODS}")
    assert all("forwarded" in line for line in step.effect if line.startswith("Newly"))


def test_with_no_priorities_every_port_opens_and_that_needs_allow():
    """A stand-in for 0.6 on nftables: the rules of 0.9, without the chains for priorities."""
    rules = re.sub(r"(?s)\tchain \S+_(pre|post) \{.*?\}", "", sample("0911nn"))
    step = pod_step(re.sub(r"jump \S+_(pre|post)\n", "\n", rules))
    assert "priority" not in " ".join(step.commands)
    assert any("opens every port" in risk.reason for risk in step.risks)


def test_what_only_some_interfaces_reach_needs_allow_where_pods_cannot_be_told_apart():
    step = pod_step(with_zone("internal", 'iifname "eth0"', "tcp dport 2379 accept"))
    assert any("2379 to all pods" in risk.reason for risk in step.risks)
    assert any(line.startswith("Newly allowed") and "2379" in line for line in step.effect)


def test_pasted_rules_show_whose_source_the_pods_are():
    step = pod_step(with_zone("internal", f"ip saddr {PODS}", "tcp dport 9100 accept"))
    assert f"firewall-cmd --zone=internal --remove-source={PODS}" in step.commands
    assert (bool(step.risks), re.findall(r' port="(\d+)"', step.commands[0])) == (True, ["9100"])
    refusal, for_the_api_server = pod_step(with_zone("internal", "ip saddr 192.0.0.0/8"))
    assert for_the_api_server.reason == refusal.reason
    assert "192.0.0.0/8, a source of the zone internal" in refusal.reason


def test_a_port_that_is_open_for_one_source_port_is_carried_over_as_such():
    rules = sample("133nn").replace(
        "tcp dport 22 accept", "udp sport 53 accept\nudp dport 5 accept"
    )
    step = pod_step(rules)
    commands = " ".join(step.commands)
    assert 'source-port port="53" protocol="udp"' in commands
    assert (' port port="5" protocol="udp"' in commands, step.risks) == (True, [])


@pytest.mark.parametrize(
    ("version", "sources", "disable", "is_blocked"),
    [
        ("1.3.3", [], False, False),
        ("2.3.1", [], False, True),
        ("2.3.1", [PODS], False, False),
        ("2.4.0", [PODS], True, True),
    ],
)
def test_the_forecast_applies_a_policy_only_where_firewalld_does(
    version, sources, disable, is_blocked
):
    ends = {"ingress_zones": ["ANY"], "egress_zones": ["ANY"]}
    stored = {
        "backend": "nftables",
        "default_zone": "public",
        "zones": {"public": {}, "pods": {"sources": sources}},
        "policies": {"through": {**ends, "target": "ACCEPT", "disable": disable}},
    }
    facts = {"state": "stopped", "enabled": True, "version": version, "permanent": stored}
    plan = planned(fleet(firewalld=facts), **CALICO)
    assert errors(plan) == []
    assert ("pod-to-pod" in {each.subject for each in plan.findings}) == is_blocked


def test_a_later_step_for_nodes_of_unknown_address_stays_in_their_zone():
    flows = [{"name": "metrics", "ports": 9100, "from": ["kube_node", "pods"]}]
    plan = planned(sample("133nn"), extra_flows=flows, **CALICO)
    opened = [c for step in plan.steps for c in step.commands if "9100" in c]
    places = {re.search(r'zone=(\w+) .*address="(.+?)"', each).groups() for each in opened}
    assert places == {("public", "<PEER_IP/32>"), ("trusted", PODS)}


@pytest.mark.parametrize("backend", ["nftables", "iptables"])
def test_the_forecast_sees_a_passthrough(backend):
    commands = [
        "-N guard",
        "-t filter -A guard -p tcp --dport 10250 -j DROP",
        "-I INPUT 1 -j guard",
    ]
    stored = {
        "backend": backend,
        "default_zone": "trusted",
        "zones": {"trusted": {"target": "ACCEPT"}},
        "direct": {"passthroughs": [{"args": each.split()} for each in commands]},
    }
    plan = planned(fleet(firewalld={"state": "stopped", "enabled": True, "permanent": stored}))
    found = {(each.id, each.subject) for each in plan.findings}
    assert found == {("firewall.firewalld-will-block", "tcp/10250")}


def test_under_ipvs_the_zone_that_pods_join_lets_them_reach_services():
    services = {
        "links": "9: kube-ipvs0: <UP> mtu 1500\n",
        "ipsets": "create KUBE-CLUSTER-IP hash:ip,port\nadd KUBE-CLUSTER-IP 10.96.0.10,udp:53\n",
        "processes": {"kube-apiserver": {"service-cluster-ip-range": "10.96.0.0/12"}},
    }
    stored = {
        "backend": "nftables",
        "default_zone": "public",
        "zones": {"public": {}, "trusted": {"target": "ACCEPT"}},
    }
    firewalld = {"state": "running", "version": "1.3.3", "runtime": stored, "permanent": stored}
    rules = table("-A INPUT -j KUBE-IPVS-FILTER", "-A KUBE-IPVS-FILTER -j RETURN")
    nodes = fleet(rules, rules, rules, nftables=[sample("133nn")], firewalld=firewalld, **services)
    step = next(each for each in planned(nodes, **CALICO).steps if "services" in each.id)
    rule = f'source address="{PODS}" destination address="10.96.0.0/12" accept'
    assert ("--zone=trusted" in step.commands[0], rule in step.commands[0]) == (True, True)
    assert step.risks == []
