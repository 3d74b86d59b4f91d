"""Flows that come from a node's routes, devices and programs, and not from a plugin's name."""

from dataclasses import replace

import pytest

from kuberemedy.areas.firewall.model.cluster.routes import Routing
from kuberemedy.core.snapshot import ClusterState, Snapshot
from kuberemedy.planning.analysis import make_plan
from tests.support import (
    BASICS,
    DROP_ALL,
    added,
    errors,
    fleet,
    native,
    node,
    planned,
    table,
    traced,
)

PODS = "10.244.0.0/16"
NODE_PORTS = "-A INPUT -p tcp -m multiport --dports 2379,2380,6443,10250 -j ACCEPT"
CLOSED = table(*BASICS, NODE_PORTS, DROP_ALL)
FORWARDED = {"pod-to-pod", "pods/tcp/6443"}
NO_FORWARDING = ":FORWARD DROP [0:0]"
ESTABLISHED = "-A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT"


def link(name, details="veth"):
    return f"9: {name}: <UP> mtu 1450 \\    {details} \n"


def address(device, text):
    return f"9: {device}    inet {text} scope global {device}\n"


def pair(rules, facts):
    """A control plane and a worker. `facts` is given a node's number and the other's."""
    text = rules if callable(rules) else lambda _: rules
    return {
        "control": node(1, "kube_control_plane", "etcd", rules=text(1), **facts(1, 2)),
        "worker": node(2, "kube_node", rules=text(2), **facts(2, 1)),
    }


def subjects(plan):
    return {subject for _, subject in errors(plan)}


def calico(way, **more):
    return lambda own, other: {
        "links": link("cali1") + link("vxlan.calico", "vxlan id 4096 dstport 4789"),
        "routes4": f"blackhole 10.244.{own}.0/26 \n10.244.{own}.5 dev cali1 \n"
        f"10.244.{other}.0/26 {way.format(other)} \n",
        "ipsets": f"create cali40network-ip-pools hash:net\nadd cali40network-ip-pools {PODS}\n",
        **more,
    }


TUNNELLED, ON_THE_WIRE = "via 10.244.{}.0 dev vxlan.calico onlink", "via 10.0.0.{} dev eth0"


@pytest.mark.parametrize(
    ("way", "blocked"), [(TUNNELLED, set()), (ON_THE_WIRE, {"pod-to-pod", "control-plane-to-pods"})]
)
def test_other_nodes_pods_arrive_on_the_device_of_their_route(way, blocked):
    accepts = [f"-A FORWARD -i {device} -j ACCEPT" for device in ("cali+", "vxlan.calico")]
    rules = table(NO_FORWARDING, ESTABLISHED, *accepts)
    assert subjects(planned(pair(rules, calico(way)))) == blocked


@pytest.mark.parametrize("network", ["10.0.0.0/8", "10.244.200.0/24"])
def test_a_route_to_a_router_is_not_the_way_to_pods_if_there_is_another(network):
    rules = table(NO_FORWARDING, ESTABLISHED, "-A FORWARD ! -i eth0 -j ACCEPT")
    facts = calico(f"{TUNNELLED} \n{network} via 10.0.0.254 dev eth0")
    assert errors(planned(pair(rules, facts))) == []


@pytest.mark.parametrize(("way", "blocked"), [(TUNNELLED, {"udp/4789"}), (ON_THE_WIRE, set())])
def test_a_tunnel_that_no_route_uses_needs_no_port(way, blocked):
    assert subjects(planned(pair(CLOSED, calico(way)))) == blocked


@pytest.mark.parametrize(
    ("route", "programs", "needs_bgp"),
    [("proto 80", ["calico-node"], False), ("proto 80", ["bird"], True), ("proto bird", [], True)],
)
def test_bgp_is_required_only_with_a_speaker(route, programs, needs_bgp):
    def facts(own, other):
        return {
            "links": link("tunl0", "ipip any remote any local any"),
            "addresses": address("tunl0", f"10.244.{own}.0/32"),
            "routes4": f"10.244.{other}.0/26 via 10.0.0.{other} dev tunl0 {route} onlink \n",
            "processes": {name: {} for name in programs},
        }

    rules = table(*BASICS, NODE_PORTS, DROP_ALL, "-A cali-FORWARD -j RETURN")
    blocked = subjects(planned(pair(rules, facts), pod_cidr=PODS))
    assert blocked == ({"ip/4", "tcp/179"} if needs_bgp else {"ip/4"})


def test_a_tunnel_of_any_name_shows_its_port_and_the_address_that_it_uses():
    def facts(own, other):
        return {
            "links": link("flannel.7", f"vxlan id 7 local 172.20.0.{own} dev eth1 dstport 9000"),
            "addresses": address("eth1", f"172.20.0.{own}/24"),
            "routes4": f"172.20.0.0/24 dev eth1 \n10.244.{own}.0/24 dev cni0 \n"
            f"10.244.{other}.0/24 via 10.244.{other}.0 dev flannel.7 onlink \n",
            "processes": {"kubelet": {}},
            "flannel_networks": [PODS],
        }

    steps = planned(pair(CLOSED, facts)).steps
    assert [step.effect[0] for step in steps] == [
        f"Newly allowed: udp/9000 from 172.20.0.{number}." for number in (2, 1)
    ]
    assert steps[0].proofs[0].probe["destination"] == "172.20.0.1"


def test_a_known_plugins_unknown_tunnel_is_not_healthy():
    def facts(own, _):
        routes = f"10.244.{own}.0/24 dev cni0 \n{PODS} dev flannel0 \n"
        return {"links": link("flannel0", "tun"), "routes4": routes, "flannel_networks": [PODS]}

    assert {each.id for each in planned(pair(CLOSED, facts)).findings} == {
        "firewall.plugin-unknown"
    }


def cilium(own, other):
    gateway = f"10.9.{own}.77"
    return {
        "links": link("cilium_host") + link("cilium_vxlan", "vxlan external id 0 dstport 8472"),
        "addresses": address("cilium_host", f"{gateway}/32"),
        "routes4": "".join(f"10.9.{n}.0/24 via {gateway} dev cilium_host \n" for n in (own, other)),
        "processes": {"kube-controller": {"cluster-cidr": PODS}},
    }


def cilium_forward(delivery="cilium_host"):
    accepts = (f"-A CILIUM_FORWARD {way} -j ACCEPT" for way in (f"-o {delivery}", "-i lxc+"))
    return table(NO_FORWARDING, "-A FORWARD -j CILIUM_FORWARD", *accepts)


def test_ciliums_pods_are_reached_by_its_own_device_and_have_its_own_pool():
    rules = cilium_forward().replace("COMMIT", f"{ESTABLISHED}\nCOMMIT")
    plan = planned(pair(rules, cilium))
    assert (plan.findings, "10.9.1.0/24" in plan.assumptions[0]) == ([], True)
    assert errors(planned(cilium_forward())) == errors(planned(cilium_forward("lxc+"))) == []


@pytest.mark.parametrize(
    ("check", "is_blocked"),
    [
        (table("-A PREROUTING -m rpfilter --invert -j DROP", name="raw"), True),
        (table("-A PREROUTING -m rpfilter --loose --invert -j DROP", name="raw"), False),
    ],
)
def test_a_strict_reverse_path_rule_drops_ciliums_pods(check, is_blocked):
    rules = check + cilium_forward().replace("COMMIT", f"{ESTABLISHED}\nCOMMIT")
    for plan in (planned(pair(rules, cilium)), planned(rules)):
        assert ("pod-to-pod" in subjects(plan), plan.steps) == (is_blocked, [])
        assert all("--loose" in finding.remedy for finding in plan.errors)
    assert errors(planned(check + cilium_forward("lxc+"))) == []


@pytest.mark.parametrize(("by_source", "blocked"), [(False, {"tcp/10250"}), (True, set())])
def test_a_node_whose_route_back_uses_another_card_fails_the_strict_check(by_source, blocked):
    worker = node(
        2,
        "kube_node",
        rules=table("-A PREROUTING -m rpfilter --invert -j DROP", name="raw"),
        addresses=address("eth1", "172.20.0.2/24"),
        routes4="172.20.0.0/24 dev eth1 \n",
        routes_by_source=by_source,
        variables={"ip": "172.20.0.2"},
    )
    assert subjects(planned({"a": node(1, "kube_control_plane"), "b": worker})) == blocked


def unmarked(comment):
    test = f"-i cali+ -m comment --comment {comment} -m mark ! --mark 0x1000000/0x1000000 -j DROP"
    dispatch = "-A FORWARD -o cali+ -j cali-to-wl-dispatch", "-A cali-to-wl-dispatch -j ACCEPT"
    return table(f"-A INPUT {test}", f"-A FORWARD {test}", *dispatch)


def test_a_plugins_ebpf_program_has_set_the_mark_that_its_rules_ask_for():
    rules, facts = unmarked('"cali:a"'), calico(TUNNELLED, processes={"calico-node": {}})
    assert planned(pair(rules, facts)).findings == errors(planned(rules)) == []
    answer = traced(rules, in_interface="cali1")
    assert (answer.verdict, "0x1000000" in " ".join(answer.assumptions)) == ("accept", True)
    assert "pod-to-pod" in subjects(planned(pair(unmarked("mine"), facts)))


def flannel(own, other, **more):
    return {
        "links": link("cni0", "bridge"),
        "routes4": f"10.244.{own}.0/24 dev cni0 \n"
        f"10.244.{other}.0/24 via 10.0.0.{other} dev eth0 \n",
        "flannel_networks": [PODS],
        "pods": [f"10.244.{own}.5"],
        **more,
    }


@pytest.mark.parametrize(("ending", "blocked"), [("ACCEPT", set()), ("RETURN", {"pods/tcp/6443"})])
def test_only_real_pods_count_where_a_policy_controller_has_rules_for_each(ending, blocked):
    def rules(number):
        return table(
            "-A INPUT -j KUBE-ROUTER-INPUT",
            f"-A KUBE-ROUTER-INPUT -s 10.244.{number}.5/32 -j MARK --set-xmark 0x20000/0x20000",
            f"-A KUBE-ROUTER-INPUT -m mark --mark 0x20000/0x20000 -j {ending}",
            *BASICS,
            "-A INPUT -s 10.0.0.0/24 -j ACCEPT",
            DROP_ALL,
        ) + table(f"-A POSTROUTING -s {PODS} ! -d {PODS} -j MASQUERADE", name="nat")

    assert subjects(planned(pair(rules, flannel))) == blocked


IPVS_SETS = """create KUBE-CLUSTER-IP hash:ip,port
add KUBE-CLUSTER-IP 10.96.0.1,tcp:443
add KUBE-CLUSTER-IP 10.96.0.10,udp:53
create KUBE-IPVS-IPS hash:ip
add KUBE-IPVS-IPS 10.96.0.1
add KUBE-IPVS-IPS 10.96.0.10
"""
IPVS_FILTER = [
    "-A INPUT -j KUBE-IPVS-FILTER",
    "-A KUBE-IPVS-FILTER -m set --match-set KUBE-CLUSTER-IP dst,dst -j RETURN",
    "-A KUBE-IPVS-FILTER -m set --match-set KUBE-IPVS-IPS dst -j REJECT",
]


def ipvs(own, other):
    facts = flannel(own, other, ipsets=IPVS_SETS)
    flags = {"kube-apiserver": {"service-cluster-ip-range": "10.96.0.0/12"}}
    return {**facts, "links": facts["links"] + link("kube-ipvs0"), "processes": flags}


def test_under_ipvs_pods_reach_services_through_input():
    plan = planned(pair(table(*IPVS_FILTER, *BASICS, NODE_PORTS, DROP_ALL), ipvs))
    assert errors(plan) == [("control", "pods/services"), ("worker", "pods/services")]
    (rule,), (check,) = added(plan.steps[0]), plan.steps[0].proofs
    assert rule.startswith(f"-s {PODS} -d 10.96.0.0/12 -m comment")
    assert (plan.steps[0].risks, check.probe["source"], check.probe["port"]) == (
        [],
        "10.244.1.5",
        53,
    )
    fixed = table(*IPVS_FILTER, *BASICS, NODE_PORTS, f"-A INPUT {rule}", DROP_ALL)
    assert errors(planned(pair(fixed, ipvs))) == []


def test_without_kube_proxys_own_filter_that_repair_needs_an_allow():
    (risk,) = planned(pair(CLOSED, ipvs)).steps[0].risks
    assert "node's own ports" in risk.reason


@pytest.mark.parametrize(
    ("sets", "to"), [("", "<SERVICE_NETWORK/PREFIX>"), (IPVS_SETS, "10.96.0.1/32")]
)
def test_pasted_ipvs_rules(sets, to):
    rules = table(*IPVS_FILTER, *BASICS, NODE_PORTS, DROP_ALL) + sets
    plan = planned(rules, cni="flannel", cni_modes="direct", pod_cidr=PODS)
    assert (subjects(plan), to in "".join(plan.steps[0].commands)) == ({"pods/services"}, True)


def second_card(**more):
    return lambda own, _: {
        "addresses": address("eth1", f"172.20.0.{own}/24"),
        "routes4": "172.20.0.0/24 dev eth1 \n",
        **{name: value(own) for name, value in more.items()},
    }


ONLY_ETH1 = table(*BASICS, "-A INPUT -i eth1 -j ACCEPT", DROP_ALL)


@pytest.mark.parametrize(
    "facts",
    [
        second_card(links=lambda n: link("flannel.1", f"vxlan id 1 local 172.20.0.{n} dev eth1")),
        second_card(processes=lambda n: {"rke2": {"node-ip": f"172.20.0.{n}"}}),
        second_card(processes=lambda n: {"k3s-server": {"flannel-iface": "eth1"}}),
    ],
)
def test_a_nodes_address_is_the_one_that_the_cluster_uses(facts):
    assert errors(planned(pair(ONLY_ETH1, facts))) == []


def test_the_node_object_gives_the_address():
    def registered(number):
        addresses = [{"type": "InternalIP", "address": f"172.20.0.{number}"}]
        metadata = {"name": f"ip-{number}"}
        return {"apiVersion": "v1", "kind": "Node", "metadata": metadata} | {
            "status": {"addresses": addresses}
        }

    alone = Snapshot(taken="", nodes=pair(ONLY_ETH1, second_card()))
    cluster = ClusterState(server="https://a", objects=[registered(1), registered(2)])
    assert "tcp/10250" in subjects(make_plan(alone))
    assert "tcp/10250" not in subjects(make_plan(replace(alone, cluster=cluster)))


def test_metallb_needs_its_port_where_its_speakers_run():
    nodes = fleet(CLOSED, CLOSED, CLOSED, listening=[7946])
    nodes["control"].facts["firewall"]["listening"] = []
    assert set(errors(planned(nodes))) == {
        (host, f"{protocol}/7946") for host in ("worker", "other") for protocol in ("tcp", "udp")
    }
    comment = '--comment "metallb-system/metallb-webhook-service cluster IP"'
    nat = table(f"-A KUBE-SERVICES -m comment {comment} -j RETURN", name="nat")
    assert subjects(planned(CLOSED + nat)) == {"tcp/7946", "udp/7946"}


def test_an_extra_flow_may_keep_the_name_of_an_optional_one():
    own = {"name": "metallb", "ports": 7472}
    plan = planned(fleet(CLOSED, listening=[7946]), extra_flows=[own])
    assert errors(plan) == [("worker", "tcp/7472")]


@pytest.mark.parametrize(
    ("flags", "accept", "destination"),
    [
        ({}, "", "224.0.0.18"),
        ({}, "-d 224.0.0.18 -p 112", None),
        ({"unicast": "yes"}, "-d 224.0.0.18 -p 112", "10.0.0.2"),
    ],
)
def test_keepalived_needs_vrrp(flags, accept, destination):
    rules = table(*BASICS, NODE_PORTS, f"-A INPUT {accept or '-p icmp'} -j ACCEPT", DROP_ALL)
    plan = planned(fleet(rules, processes={"keepalived": flags}))
    assert errors(plan) == ([("worker", "ip/112")] if destination else [])
    assert [(s.proofs[0].probe["destination"], s.risks) for s in plan.steps] == (
        [(destination, [])] if destination else []
    )


def test_flannels_native_table_shows_the_plugin_and_its_pods():
    own = native(f"ip saddr {PODS} accept", table="ip flannel-ipv4", hook="forward")
    plan = planned(own + native("policy drop;", hook="forward"))
    assert (subjects(plan), PODS in plan.steps[0].effect[0]) == (FORWARDED, True)


def test_a_network_card_is_never_a_pods_device():
    rules = table(NO_FORWARDING, "-A FORWARD -j KUBE-FORWARD", "-A KUBE-FORWARD -j RETURN")
    rules = rules.replace("COMMIT", "-A FORWARD -i eth0 -o eth0 -j ACCEPT\nCOMMIT")
    assert subjects(planned(rules, pod_cidr=PODS)) == FORWARDED


@pytest.mark.parametrize(
    ("name", "links", "code"),
    [
        ("arp calico-arp", "", 0),
        ("arp mine", "", 3),
        ("bridge mine", link("docker0", "bridge"), 0),
        ("bridge mine", link("br0", "bridge"), 3),
    ],
)
def test_a_table_that_cannot_touch_a_flow_holds_nothing_back(name, links, code):
    listing = native('oifname "cali1" drop', table=name, hook="output")
    assert planned(fleet(nftables=[listing], links=links)).exit_code == code


@pytest.mark.parametrize(
    ("name", "rule", "is_wiped"),
    [("ip", "counter", False), ("ip", "", True), ("ip6", "counter", True)],
)
def test_kube_proxys_native_rules_are_missed(name, rule, is_wiped):
    listing = native(rule, table=f"{name} kube-proxy")
    plan = planned(fleet(nftables=[listing], processes={"kube-proxy": {}}))
    assert subjects(plan) == ({"kube-proxy"} if is_wiped else set())


@pytest.mark.parametrize(("chain", "manager"), [("ts-input", "Tailscale"), ("f2b-all", "fail2ban")])
def test_other_programs_chains_are_never_edited(chain, manager):
    plan = planned(fleet(table(f"-A INPUT -j {chain}", f"-A {chain} -s 10.0.0.1/32 -j DROP")))
    assert (plan.steps, {manager in each.reason for each in plan.unmended}) == ([], {True})


@pytest.mark.parametrize(("chain", "blocked"), [("KUBE-FORWARD", {"ip filter"}), ("mine", set())])
def test_a_table_that_iptables_refuses_is_an_error_if_the_cluster_uses_it(chain, blocked):
    listing = native(
        "ct state established accept", table="ip filter", beside=f"chain {chain} {{}}\n"
    )
    refusal = "# Table `filter' is incompatible, use 'nft' tool.\n"
    assert subjects(planned(fleet(refusal, refusal, refusal, nftables=[listing]))) == blocked


def stopped_firewalld(version, policy, **zones):
    stored = {"backend": "nftables", "default_zone": "public", "zones": {"public": {}, **zones}}
    stored["policies"] = {"open": {"target": "ACCEPT", **policy}}
    return {"state": "stopped", "enabled": True, "version": version, "permanent": stored}


@pytest.mark.parametrize(
    ("version", "recorded", "will_block"),
    [("2.4.0", {}, True), ("2.3.1", {}, False), ("2.4.0", {"disable": False}, False)],
)
def test_a_policy_counts_only_if_it_is_known_to_be_enabled(version, recorded, will_block):
    policy = {"ingress_zones": ["ANY"], "egress_zones": ["HOST"], **recorded}
    plan = planned(fleet(firewalld=stopped_firewalld(version, policy)))
    assert ("tcp/6443" in {each.subject for each in plan.findings}) == will_block


def test_a_policy_for_the_default_zone_leaves_out_what_other_zones_claim():
    policy = {"ingress_zones": ["pods"], "egress_zones": ["public"], "disable": False}
    firewalld = stopped_firewalld("2.3.1", policy, pods={"sources": [PODS]})
    plan = planned(fleet(firewalld=firewalld), cni="flannel", pod_cidr=PODS)
    assert "pod-to-pod" in {each.subject for each in plan.findings}


def test_nodes_with_other_routes_to_pods_get_their_own_analysis(compared):
    rules = table(NO_FORWARDING, ESTABLISHED, "-A FORWARD ! -i eth0 -j ACCEPT")
    nodes = {"control": node(1, "kube_control_plane")}
    for n, way in enumerate([TUNNELLED, ON_THE_WIRE] * 2, 2):
        nodes[f"w{n}"] = node(n, "kube_node", rules=rules, **calico(way)(n, 1))
    plan, count = compared(nodes)
    assert (errors(plan), count) == ([("w3", "pod-to-pod"), ("w5", "pod-to-pod")], 3)


@pytest.mark.parametrize(("name", "counts"), [("br-0123456789ab", False), ("br-ex", True)])
def test_only_dockers_own_names_rule_a_bridge_out(name, counts):
    links = (
        f"7: {name}: <UP> mtu 1500 \\    link/ether 02:00:00:00:00:01 \\    bridge stp_state 0\n"
    )
    assert Routing.read("", "", "", links).has_bridge_for_cluster == counts
