"""Nodes to pods, pods to Services, and NAT that takes a flow away."""

import pytest

from kuberemedy.areas.firewall.figures import illustrate
from kuberemedy.core.snapshot import Snapshot
from tests.support import added, errors, fleet, node, planned, table

PODS, SERVICES = "10.244.0.0/16", "10.96.0.0/12"
ESTABLISHED = "-A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT"
BETWEEN_PODS = f"-A FORWARD -s {PODS} -j ACCEPT"
NO_FORWARDING = ":FORWARD DROP [0:0]"
OF_SERVICES = [("worker", "pods/services")]


def named(name, *rules):
    return "\n".join([f"*{name}", *rules, "COMMIT", ""])


def nat(*first):
    """What kube-proxy writes for the API server's Service and for DNS."""
    chains, rules = [":KUBE-SERVICES - [0:0]"], []
    for name, address, protocol, port, to in (
        ("API", "10.96.0.1", "tcp", 443, "10.0.0.1:6443"),
        ("DNS", "10.96.0.10", "udp", 53, "10.244.1.5:53"),
    ):
        chains.append(f":KUBE-SVC-{name} - [0:0]")
        rules += [
            f'-A KUBE-SERVICES -d {address}/32 -p {protocol} -m comment --comment "a/b cluster IP"'
            f" -m {protocol} --dport {port} -j KUBE-SVC-{name}",
            f"-A KUBE-SVC-{name} -p {protocol} -j DNAT --to-destination {to}",
        ]
    jumps = (f"-A {chain} -j KUBE-SERVICES" for chain in ("PREROUTING", "OUTPUT"))
    return named("nat", *chains, *first, *jumps, *rules)


def cluster(worker="", control="", *, is_tunnelled=False, addresses=""):
    def one(own, other, group, rules):
        way = (
            f"10.244.{other}.0 dev flannel.1 onlink" if is_tunnelled else f"10.0.0.{other} dev eth0"
        )
        held = f"8: cni0    inet 10.244.{own}.1/24 scope global cni0\n{addresses}"
        links = "8: cni0: <UP> mtu 1450 \\    bridge \n"
        if is_tunnelled:
            held += f"9: flannel.1    inet 10.244.{own}.0/32 scope global flannel.1\n"
            links += "9: flannel.1: <UP> mtu 1450 \\    vxlan id 1 dstport 8472 \n"
        return node(
            own,
            group,
            rules=rules,
            addresses=held,
            links=links,
            routes4=f"10.244.{own}.0/24 dev cni0 \n10.244.{other}.0/24 via {way} \n",
            flannel_networks=[PODS],
            pods=[f"10.244.{own}.5"],
            processes={"kube-apiserver": {"service-cluster-ip-range": SERVICES}},
        )

    return {
        "control": one(1, 2, "kube_control_plane", control),
        "worker": one(2, 1, "kube_node", worker),
    }


def test_only_the_control_plane_is_let_through_to_pods_and_the_probe_is_its_own():
    (step,) = planned(cluster(table(NO_FORWARDING, ESTABLISHED, BETWEEN_PODS))).steps
    assert step.effect[0] == f"Newly allowed: forwarded tcp from 10.0.0.1 to {PODS}."
    (proof,) = step.proofs
    assert (proof.source, proof.probe["destination"], step.risks) == ("control", "10.244.2.5", [])


def test_through_a_tunnel_the_control_plane_arrives_as_a_pod():
    rules = table(NO_FORWARDING, ESTABLISHED, BETWEEN_PODS)
    assert planned(cluster(rules, is_tunnelled=True)).findings == []


def test_a_control_plane_with_no_route_to_pods_needs_no_way_to_them():
    nodes = cluster(table(NO_FORWARDING, ESTABLISHED, BETWEEN_PODS))
    assert planned({**nodes, "control": node(1, "kube_control_plane")}).findings == []


def test_a_node_must_reach_its_own_pods():
    plan = planned(cluster(table("-A OUTPUT -o cni0 -j REJECT")))
    assert errors(plan) == [("worker", "node-to-own-pods")]
    assert added(plan.steps[0])[0].startswith(f"-d {PODS} -p tcp -m comment")
    assert plan.steps[0].proofs[0].probe["source"] == "10.244.2.1"


@pytest.mark.parametrize(
    ("rules", "is_error"),
    [
        (["-p tcp -m multiport --dports 443,6443 -j ACCEPT", "-p udp -j ACCEPT", "-j DROP"], True),
        (["-p tcp --dport 25 -j DROP", "-p tcp --dport 8000:9000 -j DROP"], False),
    ],
)
def test_a_few_allowed_ports_are_a_fault_and_a_few_blocked_ones_are_not(rules, is_error):
    plan = planned(cluster(table(ESTABLISHED, *(f"-A FORWARD {each}" for each in rules))))
    assert (("worker", "pod-to-pod") in errors(plan)) == is_error


@pytest.mark.parametrize("is_pasted", [False, True])
@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        (nat() + named("raw", f"-A PREROUTING -s {PODS} -j NOTRACK"), "raw PREROUTING 1"),
        (nat() + named("raw", "-A PREROUTING -i cni0 -j CT --notrack"), "raw PREROUTING 1"),
        (nat(f"-A PREROUTING -s {PODS} -j ACCEPT"), "nat PREROUTING 1"),
        (nat() + table("-A FORWARD -m conntrack --ctstate DNAT -j DROP"), "FORWARD 1"),
    ],
    ids=["NOTRACK", "CT", "ACCEPT in nat", "DNAT dropped"],
)
def test_a_rule_that_stops_only_services_is_named(rules, cause, is_pasted):
    plan = planned(rules, cni="flannel", pod_cidr=PODS) if is_pasted else planned(cluster(rules))
    (found,) = plan.errors
    assert (found.subject, plan.steps) == ("pods/services", [])
    assert found.remedy.startswith(f"Delete {cause},")


def test_the_services_network_is_opened_to_pods_alone():
    plan = planned(cluster(nat() + named("mangle", f"-A PREROUTING -d {SERVICES} -j DROP")))
    assert errors(plan) == OF_SERVICES
    assert added(plan.steps[0])[0].startswith(f"-s {PODS} -d {SERVICES} ")


def test_a_rule_that_stops_the_endpoint_too_is_reported_once():
    assert OF_SERVICES[0] not in errors(planned(cluster(nat() + table(NO_FORWARDING))))


def test_nodelocal_dns_cache_may_take_the_dns_service():
    rules = nat() + named("raw", "-A PREROUTING -d 10.96.0.10 -p udp --dport 53 -j NOTRACK")
    held = "7: nodelocaldns    inet 10.96.0.10/32 scope global nodelocaldns\n"
    assert planned(cluster(rules, addresses=held)).findings == []
    assert errors(planned(cluster(rules))) == OF_SERVICES


@pytest.mark.parametrize(
    ("rule", "listening", "code"),
    [
        ("PREROUTING -p tcp --dport 6443 -j REDIRECT --to-ports 8443", [6443], 1),
        ("PREROUTING -p tcp --dport 6443 -j DNAT --to-destination 172.16.0.9", [6443], 1),
        ("PREROUTING -p tcp -j REDIRECT --to-ports 15001", [6443], 1),
        ("PREROUTING -p tcp --dport 6443 -j REDIRECT --to-ports 8443", [6443, 8443], 3),
        ("OUTPUT -d 10.0.0.2 -j DNAT --to-destination 203.0.113.2", [6443], 3),
        ("PREROUTING -p tcp --dport 6443 -j REDIRECT --to-ports 8443", [8443], 0),
        ("PREROUTING -p tcp --dport 443 -j REDIRECT --to-ports 6443", [6443], 0),
        ("PREROUTING -p tcp --dport 6443 -j DNAT --to-destination 10.0.0.1", [6443], 0),
        ("PREROUTING -i tun0 -p tcp -j REDIRECT --to-ports 3128", [6443], 0),
    ],
)
def test_nat_that_takes_a_flow_elsewhere(rule, listening, code):
    plan = planned(fleet(control=named("nat", f"-A {rule}"), listening=listening))
    assert (plan.exit_code, plan.steps) == (code, [])
    assert (f"nat {rule.split()[0]} 1" in str(plan.findings)) == bool(code)


def test_a_port_that_docker_publishes_is_no_fault():
    rules = ":DOCKER - [0:0]", "-A PREROUTING -j DOCKER"
    published = "-A DOCKER -p tcp --dport 6443 -j DNAT --to-destination 172.17.0.2:6443"
    assert planned(fleet(control=named("nat", *rules, published), listening=[6443])).findings == []


@pytest.mark.parametrize(("match", "code"), [("", 3), ("-d 192.0.2.7", 0)])
def test_a_pasted_redirect_for_every_address_is_undecided(match, code):
    rule = f"-A PREROUTING {match} -p tcp --dport 10250 -j REDIRECT --to-ports 8443"
    assert planned(table() + named("nat", rule)).exit_code == code


def test_pods_need_the_rest_of_their_connections_too():
    rule = f"-A FORWARD -s {PODS} -d {PODS} -m conntrack --ctstate ESTABLISHED -j DROP"
    assert errors(planned(cluster(table(rule)))) == [("worker", "pod-to-pod")]


def test_the_api_servers_replies_to_a_pod_come_through_the_tunnel():
    new = "-A FORWARD -m conntrack --ctstate NEW -j ACCEPT"
    rules = table(NO_FORWARDING, new, ESTABLISHED.replace("-m", "-i eth0 -m"))
    new_rules = str([added(step) for step in planned(cluster(rules, is_tunnelled=True)).steps])
    assert f"-s 10.0.0.1/32 -d {PODS} -p tcp -m tcp --sport 6443 " in new_rules


@pytest.mark.parametrize(("source", "code"), [("10.0.0.99", 3), ("10.0.0.2", 0)])
def test_source_nat_to_an_address_that_the_node_lacks_is_undecided(source, code):
    rule = f"-A POSTROUTING -o eth0 -p tcp -j SNAT --to-source {source}"
    plan = planned(fleet(worker=named("nat", rule)))
    assert (plan.exit_code, "nat POSTROUTING 1" in str(plan.findings)) == (code, bool(code))


@pytest.mark.parametrize(("blocked", "code"), [("10.0.0.99", 1), ("10.0.0.2", 0)])
def test_a_receiver_sees_the_address_that_source_nat_gives(blocked, code):
    rule = "-A POSTROUTING -o eth0 -j SNAT --to-source 10.0.0.99"
    held = "2: eth0    inet 10.0.0.99/24 scope global secondary eth0\n"
    nodes = fleet(control=table(f"-A INPUT -s {blocked} -p tcp --dport 6443 -j DROP"))
    nodes["worker"] = node(2, "kube_node", rules=named("nat", rule), addresses=held)
    assert planned(nodes).exit_code == code


@pytest.mark.parametrize(
    ("match", "is_tunnelled", "is_error"),
    [("-o eth0", False, True), ("-o eth0", True, False), (f"! -d {PODS}", False, False)],
)
def test_masqueraded_pods_reach_other_pods_as_their_node(match, is_tunnelled, is_error):
    worker = named("nat", f"-A POSTROUTING {match} -j MASQUERADE")
    control = table(NO_FORWARDING, ESTABLISHED, BETWEEN_PODS)
    plan = planned(cluster(worker, control, is_tunnelled=is_tunnelled))
    assert errors(plan) == ([("control", "pod-to-pod")] if is_error else [])
    for step in plan.steps:
        assert added(step)[0].startswith(f"-s 10.0.0.2/32 -d {PODS} ")
        assert step.proofs[0].probe["source"] == "10.244.2.5"
    assert bool(plan.steps) == is_error


IN_UNTRACKED = "-A PREROUTING -p tcp --dport 6443 -j NOTRACK"
OUT_UNTRACKED = "-A OUTPUT -p tcp --sport 6443 -j NOTRACK"


@pytest.mark.parametrize(
    ("raw", "chain", "code"),
    [
        ([IN_UNTRACKED], "OUTPUT", 1),
        ([OUT_UNTRACKED], "INPUT", 1),
        ([IN_UNTRACKED], "INPUT", 0),
        ([IN_UNTRACKED, OUT_UNTRACKED], "OUTPUT", 0),
    ],
)
def test_notrack_in_one_direction_makes_the_other_invalid(raw, chain, code):
    rules = named("raw", *raw) + table(f"-A {chain} -m conntrack --ctstate INVALID -j DROP")
    plan = planned(fleet(control=rules))
    assert (plan.exit_code, plan.steps) == (code, [])
    assert (f"in one direction only, so {chain} 1 blocks" in str(plan.findings)) == bool(code)


@pytest.mark.parametrize(("match", "code"), [("", 1), ("-m addrtype --dst-type LOCAL", 0)])
def test_a_redirect_must_leave_forwarded_pod_traffic_alone(match, code):
    rule = f"-A PREROUTING -p tcp --dport 443 {match} -j REDIRECT --to-ports 8443"
    nodes = cluster(named("nat", rule))
    nodes["worker"].facts["firewall"]["listening"] = [10250]
    plan = planned(nodes)
    assert (plan.exit_code, ("worker", "pod-to-pod") in errors(plan)) == (code, bool(code))


@pytest.mark.parametrize(
    ("rules", "is_fixed"),
    [
        (nat() + named("raw", f"-A OUTPUT -d {SERVICES} -j DROP"), True),
        (nat(f"-A OUTPUT -d {SERVICES} -j ACCEPT"), False),
        (nat() + table("-A OUTPUT -m conntrack --ctstate DNAT -j REJECT"), False),
    ],
    ids=["DROP in raw", "ACCEPT in nat", "DNAT rejected"],
)
def test_a_node_must_reach_the_api_servers_service(rules, is_fixed):
    plan = planned(cluster(rules))
    assert (errors(plan), bool(plan.steps)) == ([("worker", "service/tcp/443")], is_fixed)


def test_a_node_needs_no_accept_for_an_address_that_is_translated_first():
    assert planned(cluster(nat() + table(f"-A OUTPUT -d {SERVICES} -j DROP"))).findings == []


def dual_stack(rules, *, is_routed=True):
    """The kubelets have only IPv4 addresses."""
    nodes = cluster(is_tunnelled=True)
    for name, own, other in (("control", 1, 2), ("worker", 2, 1)):
        facts = nodes[name].facts["firewall"]
        facts["addresses"] += f"2: eth0    inet6 fd00::{own}/64 scope global\n"
        facts["addresses"] += f"8: cni0    inet6 fd10:0:0:{own}::1/64 scope global\n"
        facts["routes6"] = f"fd00::/64 dev eth0 \nfd10:0:0:{own}::/64 dev cni0 \n"
        if is_routed:
            facts["routes6"] += f"fd10:0:0:{other}::/64 via fd00::{other} dev eth0 \n"
        facts["flannel_networks"] = [PODS, "fd10::/56"]
    dump = {"family": 6, "backend": "nft", "program": "ip6tables-nft", "text": table(*rules)}
    nodes["worker"].facts["firewall"]["dumps"].append(dump)
    return nodes


@pytest.mark.parametrize(
    ("rules", "subjects"),
    [
        ([NO_FORWARDING], {"pod-to-pod/v6", "control-plane-to-pods/v6"}),
        (["-A INPUT -p ipv6-icmp -j DROP"], {"ipv6-icmp/v6"}),
        (["-A INPUT -i cni0 -p ipv6-icmp -j DROP"], {"ipv6-icmp/v6"}),
        (["-A INPUT -p udp -j DROP"], set()),
    ],
)
def test_the_routes_show_the_address_that_carries_the_pods_ipv6(rules, subjects):
    assert {subject for _, subject in errors(planned(dual_stack(rules)))} == subjects


def test_with_no_such_address_a_block_of_neighbour_discovery_is_undecided():
    (found,) = planned(dual_stack([":INPUT DROP [0:0]"], is_routed=False)).findings
    assert (found.subject, found.unchecked) == ("pod-to-pod/v6", True)


def test_the_figures_have_the_flows_of_the_pods_second_ip_version():
    nodes = dual_stack([":FORWARD DROP [0:0]"])
    assert "pod-to-pod/v6" in {subject for _, subject in errors(planned(nodes))}
    drawn = illustrate(Snapshot(taken="", nodes=nodes))
    assert any("blocked" in row for grid in drawn.grids for row in grid.cells)
    assert drawn.paths
