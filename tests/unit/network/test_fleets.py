"""Made-up fleets. A function STANDS IN for the network, and says which paths it drops."""

import json
from dataclasses import replace

import pytest

from kuberemedy.areas.network import area
from kuberemedy.core.snapshot import ClusterState, Node, Snapshot
from kuberemedy.output.reports import measured
from kuberemedy.planning.analysis import make_plan

OPEN = {
    "family": 4,
    "backend": "nft",
    "program": "iptables",
    "text": "*filter\n:INPUT ACCEPT [0:0]\nCOMMIT\n",
}
VXLAN = "3: flannel.1: <UP> mtu 1450\\    vxlan id 1 local {} dev eth0 dstport 8472\n"


def fleet(size, subnets=1):
    nodes = {}
    for number in range(size):
        address, block = f"10.0.{number % subnets}.{number // subnets + 1}", f"10.244.{number}"
        wiring = {
            "addresses": f"2: eth0    inet {address}/24 scope global eth0\n"
            f"3: flannel.1    inet {block}.0/32 scope global flannel.1\n",
            "links": f"2: eth0: <UP> mtu 1500\n{VXLAN.format(address)}4: veth0@if2: <UP>\\    veth"
            " \n",
            "routes4": f"default via 10.0.{number % subnets}.254 dev eth0\n"
            f"{block}.2 dev veth0\n10.244.0.0/16 dev flannel.1\n",
            "flannel_networks": ["10.244.0.0/16"],
            "dumps": [OPEN],
        }
        pod = {"address": f"{block}.2", "device": "veth0", "mtu": 1450, "closed_port": 61900}
        own = {"pods": [pod], "closed_port": 61900, "listeners": {"kubelet": {"port": 10250}}}
        groups = ["kube_node" if number else "kube_control_plane"]
        nodes[f"n{number}"] = Node(groups=groups, facts={"firewall": wiring, "network": own})
    return Snapshot(taken="2030-01-01T00:00:00Z", nodes=nodes)


def probed(snapshot, is_lost):
    nodes = dict(snapshot.nodes)
    for probe in area.probes(snapshot):
        facts, results = nodes[probe.host].facts, []
        for path in probe.parameters["paths"]:
            is_tunnelled = path["name"] in ("overlay", "pod-to-pod")
            lost = is_tunnelled and is_lost(int(path["sender"][1:]), int(path["receiver"][1:]))
            own = facts["firewall"]["addresses"].split("inet ")[1 + is_tunnelled].partition("/")[0]
            result = {"state": "failed", "detail": "no answer"} if lost else {"state": "passed"}
            way = {"device": "flannel.1" if is_tunnelled else "eth0", "source": path["pod"] or own}
            results.append(path | result | way)
        answer = {"paths": results, "pods": [pod["address"] for pod in facts["network"]["pods"]]}
        nodes[probe.host] = replace(nodes[probe.host], probes={probe.key: answer})
    return replace(snapshot, nodes=nodes)


def paths(snapshot):
    return sum(len(probe.parameters["paths"]) for probe in area.probes(snapshot))


@pytest.mark.parametrize("subnets", [1, 5, 200])
def test_the_probes_grow_with_the_nodes_and_take_one_call_each(subnets):
    large = fleet(200, subnets)
    assert paths(large) <= 200 * 25
    assert paths(large) <= 4.3 * paths(fleet(50, min(subnets, 50)))
    assert sorted(probe.host for probe in area.probes(large)) == sorted(large.nodes)


@pytest.mark.parametrize("bad", [0, 17, 39])
def test_one_bad_node_is_named(bad):
    (error,) = make_plan(probed(fleet(40, 3), lambda *ends: bad in ends), ["network"]).errors
    assert (error.key, error.host) == ("network.dropped:udp/8472", f"n{bad}")


@pytest.mark.parametrize("pair", [(0, 1), (1, 3), (2, 4)])
def test_one_bad_pair_of_subnets_is_named(pair):
    snapshot = probed(fleet(40, 5), lambda a, b: {a % 5, b % 5} == set(pair))
    (error,) = make_plan(snapshot, ["network"]).errors
    assert "only between the subnets 10.0.{}.0/24 and 10.0.{}.0/24".format(*pair) in str(error)


def test_the_figure_of_a_large_fleet_shows_the_nodes_that_fail():
    snapshot = probed(fleet(40), lambda *ends: 30 in ends)
    drawn = {g["measured"].title: g for g in measured.comparisons(snapshot, None, ["network"])}
    seen, ruled = drawn["pod to pod"]["measured"], drawn["pod to pod"]["by the rules"]
    row, column = seen.rows.index("n30"), seen.columns.index("n31")
    assert (seen.cells[row][column], ruled.cells[row][column]) == ("blocked", "passes")
    assert (len(seen.rows) <= 12, "more pairs" in seen.caption) == (True, True)


def test_a_pod_that_ends_meanwhile_is_no_outage():
    snapshot = probed(fleet(3), lambda *_: False)
    for node in snapshot.nodes.values():
        (answer,) = node.probes.values()
        answer["pods"] = [each for each in answer["pods"] if each != "10.244.1.2"]
        for path in (each for each in answer["paths"] if each["destination"] == "10.244.1.2"):
            path.update(state="failed", detail="no answer")
    assert make_plan(snapshot, ["network"]).findings == []


def test_a_node_that_could_not_send_its_probes_is_not_called_healthy():
    snapshot = probed(fleet(3), lambda *_: False)
    probes = snapshot.nodes["n1"].probes
    probes[next(iter(probes))] = {"error": "no answer in 180 s"}
    plan = make_plan(snapshot, ["network"])
    assert (plan.exit_code, plan.findings[0].key) == (3, "network.not-probed:n1")


def test_a_saved_snapshot_gives_the_same_diagnosis():
    snapshot = probed(fleet(6), lambda *ends: 2 in ends)
    snapshot.save("saved.json")
    assert make_plan(Snapshot.load("saved.json"), ["network"]) == make_plan(snapshot, ["network"])


def test_the_same_docker_network_on_each_node_holds_no_pod():
    snapshot = fleet(3)
    for number, node in enumerate(snapshot.nodes.values()):
        container = {"address": f"172.17.0.{number + 2}", "device": "docker0", "closed_port": 61900}
        node.facts["network"]["pods"].append(container)
    assert "172.17." not in json.dumps([probe.parameters for probe in area.probes(snapshot)])


@pytest.mark.parametrize(
    ("group", "kind", "rules", "is_error"),
    [
        ("policy.networking.k8s.io", "AdminNetworkPolicy", "", True),
        ("crd.projectcalico.org", "GlobalNetworkPolicy", ":cali-INPUT - [0:0]\n", True),
        ("crd.projectcalico.org", "GlobalNetworkPolicy", "", False),
    ],
)
def test_only_a_policy_that_binds_nodes_excuses_a_lost_overlay(group, kind, rules, is_error):
    snapshot = probed(fleet(3), lambda *ends: 1 in ends)
    for node in snapshot.nodes.values():
        text = OPEN["text"].replace("COMMIT", rules + "COMMIT")
        node.facts["firewall"]["dumps"] = [OPEN | {"text": text}]
    policy = {"apiVersion": f"{group}/v1", "kind": kind, "metadata": {"name": "deny"}}
    snapshot = replace(snapshot, cluster=ClusterState(server="s", objects=[policy]))
    keys = [each.key for each in make_plan(snapshot, ["network"]).errors]
    assert keys == ["network.dropped:udp/8472"] * is_error
