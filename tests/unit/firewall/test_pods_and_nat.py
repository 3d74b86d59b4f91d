"""Nodes to pods, pods to Services, and NAT that takes a flow away."""

import pytest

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
    return named("nat", *chains, *first, "-A PREROUTING -j KUBE-SERVICES", *rules)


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
