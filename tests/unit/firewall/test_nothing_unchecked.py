"""What the firewall area cannot check, or may not change, never passes in silence."""

import pytest

from kuberemedy.core.snapshot import Node
from tests.support import (
    BASICS,
    DATA,
    DROP_ALL,
    KUBELET_ACCEPT,
    errors,
    fleet,
    node,
    planned,
    table,
)

PODS = "10.244.0.0/16"
NODE_PORTS = "-A INPUT -p tcp -m multiport --dports 2379,2380,6443,10250 -j ACCEPT"
CLOSED = table(*BASICS, NODE_PORTS, DROP_ALL)
NO_FORWARDING = table(":FORWARD DROP [0:0]")
WEAVE = [":WEAVE-NPC - [0:0]", "-A FORWARD -o weave -j WEAVE-NPC"]
VXLAN = "9: overlay: <UP> mtu 1450 \\    vxlan id 7 dstport 4790\n"
WIREGUARD = "9: overlay: <UP> mtu 1420 \\    wireguard \n"


def with_pods(rules, way="via 10.0.0.{n} dev eth0", links=""):
    """Three nodes with a pod each, under a plugin of no known name. The worker has the rules."""

    def one(number, group, text=""):
        routes = f"10.244.{number}.5 dev veth{number}a2b3c4d scope host \n"
        for n in {1, 2, 3} - {number}:
            routes += f"10.244.{n}.0/24 {way.format(n=n)} \n"
        facts = {"routes4": routes, "links": links, "pods": [f"10.244.{number}.5"]}
        return node(number, group, rules=text, **facts)

    return {
        "control": one(1, "kube_control_plane"),
        "worker": one(2, "kube_node", rules),
        "other": one(3, "kube_node"),
    }


def unchecked(plan):
    return [(finding.host, finding.id) for finding in plan.findings if finding.unchecked]


@pytest.mark.parametrize("rules", ["", CLOSED, (DATA / "samples/kube-proxy-1.34.save").read_text()])
def test_routed_pods_are_checked_and_pass(rules):
    plan = planned(with_pods(rules), pod_cidr=PODS)
    assert (plan.findings, "pod-to-pod" in plan.checked[0]) == ([], True)


def test_their_network_is_taken_from_the_routes():
    plan = planned(with_pods(NO_FORWARDING))
    assert errors(plan) == [
        ("worker", each) for each in ("pod-to-pod", "pods/tcp/6443", "control-plane-to-pods")
    ]
    pods = "10.244.1.0/24 and 10.244.2.0/23"
    assert plan.steps[0].effect[0] == f"Newly allowed: all forwarded traffic from {pods} to {pods}."
    assert (plan.steps[0].risks, plan.steps[0].proofs[0].probe["from_pod"]) == ([], True)


def test_an_overlays_port_is_taken_from_its_device():
    plan = planned(with_pods(CLOSED, "via 10.244.{n}.0 dev overlay onlink", VXLAN))
    assert (errors(plan), unchecked(plan)) == ([("worker", "udp/4790")], [])


def test_an_overlay_that_shows_no_port_is_unchecked_only_where_rules_can_block_it():
    plan = planned(with_pods(CLOSED, "dev overlay", WIREGUARD))
    assert (unchecked(plan), plan.exit_code) == ([("worker", "firewall.plugin-unknown")], 3)
    trusting = table("-A INPUT -s 10.0.0.0/24 -j ACCEPT", *BASICS, NODE_PORTS, DROP_ALL)
    assert planned(with_pods(trusting, "dev overlay", WIREGUARD)).exit_code == 0


def test_an_unknown_plugins_policy_is_neither_a_fault_nor_overridden():
    policy = ["-A FORWARD -j ACME", "-A FORWARD -o veth+ -j DROP"]
    allowed = [f"-A ACME -s 10.244.{n}.5 -j ACCEPT" for n in (1, 2)]
    plan = planned(with_pods(table(*policy, *allowed)), skip_flows="pods-to-api-server")
    assert (errors(plan), unchecked(plan)) == ([], [("worker", "firewall.flow-undecided")])
    plan = planned(with_pods(table(*policy, "-A ACME -p icmp -j ACCEPT")))
    assert "NetworkPolicy" in plan.steps[0].risks[0].reason


def test_a_cluster_whose_pods_are_not_found_is_unchecked_where_forwarding_is_blocked():
    plan = planned(fleet(worker=NO_FORWARDING, processes={"kubelet": {}}))
    assert unchecked(plan) == [("worker", "firewall.plugin-unknown")]


def test_nodes_that_hold_no_cluster_have_no_pod_flows():
    docker = {"pods": ["172.17.0.2"], "routes4": "172.17.0.0/16 dev docker0 \n"}
    rules = table(":FORWARD DROP [0:0]", *BASICS, NODE_PORTS, DROP_ALL)
    plan = planned(fleet(worker=rules, **docker), pod_cidr=PODS)
    assert (plan.findings, plan.exit_code) == ([], 0)


@pytest.mark.parametrize(
    ("rules", "code"),
    [
        (table(":FORWARD DROP [0:0]", *WEAVE), 1),
        (table(*WEAVE, *BASICS, KUBELET_ACCEPT, DROP_ALL), 3),
        (NO_FORWARDING, 3),
        (table(*WEAVE), 0),
        (table(*BASICS, KUBELET_ACCEPT, DROP_ALL), 0),
    ],
)
def test_pasted_rules_under_an_unknown_plugin(cli, tmp_path, rules, code):
    (tmp_path / "rules").write_text(rules)
    given = "-e", "kuberemedy_node_cidrs=10.0.0.0/24", "-e", "kuberemedy_node_roles=worker"
    answer = cli("diagnose", "rules", *given, "--json")
    assert (answer.code, bool(answer.json["findings"])) == (code, bool(code))
    assert planned(rules, cni="none").exit_code == 0


def test_ipv6_pods_on_nodes_that_are_known_by_ipv4_alone():
    nodes = fleet()
    dump = {"family": 6, "backend": "nft", "program": "ip6tables-nft", "text": NO_FORWARDING}
    nodes["worker"].facts["firewall"]["dumps"].append(dump)
    (finding,) = planned(nodes, cni="calico", pod_cidr=[PODS, "fd10::/56"]).findings
    assert (finding.host, finding.subject, finding.unchecked) == ("worker", "pod-to-pod/v6", True)


def test_a_paste_without_the_filter_table_is_not_healthy():
    assert planned(table("-A POSTROUTING -j MASQUERADE", name="nat")).exit_code == 3


def test_a_pasted_worker_must_reach_the_api_server():
    assert errors(planned(table("-A OUTPUT -p tcp --dport 6443 -j DROP"))) == [("n", "tcp/6443")]


def test_a_pasted_api_server_must_admit_pods_whose_network_is_not_known():
    rules = table(*BASICS, NODE_PORTS.replace("-p", "-i eth0 -p", 1), DROP_ALL)
    plan = planned(rules, cni="flannel", cni_modes="direct")
    assert errors(plan) == [("n", "pods/tcp/6443")]
    assert plan.steps[0].effect[0] == "Newly allowed: tcp/6443 from <POD_NETWORK/PREFIX>."


def test_a_flow_that_is_blocked_outside_the_limit_is_an_error_and_is_left():
    rules = table("-A INPUT -p tcp --dport 2380 -j DROP")
    nodes = {
        "a": node(1, "kube_control_plane", "etcd"),
        "b": node(2, "kube_control_plane", "etcd", rules=rules, selected=False),
    }
    plan = planned(nodes)
    assert (errors(plan), plan.steps) == ([("b", "tcp/2380")], [])
    assert [(each.host, "outside the limit" in each.reason) for each in plan.unmended] == [
        ("b", True)
    ]


def test_an_unreadable_node_holds_back_only_what_it_alone_could_verify():
    nodes = fleet(worker=table(*BASICS, DROP_ALL))
    down = {"groups": ["kube_control_plane"], "variables": {"ip": "10.0.0.1"}, "error": "no route"}
    calico = {"cni": "calico", "cni_modes": "bgp", "pod_cidr": PODS}
    plan = planned({**nodes, "control": Node(**down)}, **calico)
    assert [(step.mends, step.proofs[0].source) for step in plan.steps] == [
        (["firewall.flow-blocked:tcp/179"], "other")
    ]
    (held,) = plan.unmended
    assert (held.finding, "--limit '!control'" in held.reason) == (
        "firewall.flow-blocked:tcp/10250",
        True,
    )
    assert len(planned({**nodes, "control": Node(**down, selected=False)}, **calico).steps) == 2


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        ("-p udp", 1),
        ("-p ipv6-icmp -m mac --mac-source 02:00:00:00:00:01", 3),
        ("-p ipv6-icmp -m hl --hl-eq 255", 0),
    ],
)
def test_pasted_ipv6_rules_must_let_neighbours_find_the_node(rule, code):
    rules = table(*BASICS, KUBELET_ACCEPT, f"-A INPUT {rule} -j ACCEPT", DROP_ALL)
    assert planned(f"# Generated by ip6tables-save v1.8.9\n{rules}").exit_code == code
