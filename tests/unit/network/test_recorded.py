"""Faults that no namespace can hold, written into facts that were recorded on the kubeadm lab."""

import re
from datetime import UTC, datetime

import pytest

from kuberemedy.output.reports import measured
from tests.support.network import Recording

COUNT, MOST = "net/netfilter/nf_conntrack_count", "net/netfilter/nf_conntrack_max"


@pytest.fixture
def lab():
    return Recording()


def crosses(host):
    def is_lost(path):
        is_between = path["sender"] != path["receiver"] and host in (
            path["sender"],
            path["receiver"],
        )
        return is_between and path["name"] == "pod-to-pod"

    return is_lost


def test_the_recording_is_healthy(lab):
    plan = lab.plan()
    assert (plan.findings, [o for o in plan.account if o.state == "not-checked"]) == ([], [])


def test_a_snapshot_with_no_probes_or_no_facts_of_the_area_says_so(lab):
    for node in lab.snapshot.nodes.values():
        node.probes.clear()
    for _ in range(2):
        plan = lab.plan()
        assert (plan.findings, "the snapshot has no probes" in str(plan.account)) == ([], True)
        for node in lab.snapshot.nodes.values():
            node.facts.pop("network", None)


@pytest.mark.parametrize("has_docker", [False, True])
def test_br_netfilter_is_loaded_and_other_bridges_need_allow(lab, has_docker):
    sysctls = lab.facts("worker-b")["sysctls"]
    for name in [name for name in sysctls if "bridge" in name]:
        del sysctls[name]
    if has_docker:
        lab.facts("worker-b", "firewall")["links"] += "9: docker0: <UP> mtu 1500\\    bridge \n"
    lab.fail(
        lambda path: (path["name"], path["sender"]) == ("dns", "worker-b"),
        detail="the answer came from 192.168.1.2",
    )
    (step,) = lab.plan().steps
    assert lab.only().key == "network.bridge-unfiltered:br_netfilter"
    assert step.summary.startswith("Load br_netfilter")
    assert "+ br_netfilter  (/etc/modules-load.d/kuberemedy.conf)" in step.diff
    assert ["docker0" in risk.reason for risk in step.risks] == [True] * has_docker


@pytest.mark.parametrize(("used", "severity"), [(900, None), (950, "warning"), (1000, "error")])
def test_conntrack(lab, used, severity):
    lab.facts("worker-c")["sysctls"].update({COUNT: used, MOST: 1000})
    plan = lab.plan()
    assert [each.severity for each in plan.findings] == ([severity] if severity else [])
    for step in plan.steps:
        assert step.summary == "Set net.netfilter.nf_conntrack_max=2000."
        assert "conntrack.maxPerCore" in step.cautions[0]


def test_network_manager_is_an_error_only_once_pods_are_cut_off(lab):
    lab.facts("worker-c")["managed"] = ["eth0"]
    assert lab.plan().findings == []
    lab.facts("worker-c")["managed"] += ["cali0a1b", "tunl0"]
    assert lab.only().severity == "warning"
    lab.fail(crosses("worker-c"))
    assert (lab.only().severity, lab.only().id) == ("error", "network.networkmanager")
    assert "unmanaged-devices=interface-name:cali*;interface-name:tunl0*" in lab.only().remedy


@pytest.mark.parametrize(("whole", "words"), [("/16", "so no pod"), ("/23", "given to other")])
def test_a_node_with_no_pod_range(lab, whole, words):
    blocks = {h: lab.object("Node", h)["spec"]["podCIDR"] for h in lab.snapshot.nodes}
    last = max(blocks, key=blocks.get)
    lab.object("Node", last)["spec"] = {}
    lab.facts(last)["pods"] = []
    lab.snapshot.nodes[last].probes.clear()
    programs = lab.facts("control-a", "firewall")["processes"]
    programs["kube-controller"]["cluster-cidr"] = "192.168.0.0" + whole
    assert (lab.only().key, words in lab.only().summary) == (f"network.pod-range:{last}", True)


def test_a_node_with_no_address_left(lab):
    block = lab.object("Node", "worker-c")["spec"]["podCIDR"]
    lab.facts("worker-c")["leases"] = [block.replace("0/24", str(n)) for n in range(2, 255)]
    assert lab.only().key == f"network.pod-range:{block}"


@pytest.mark.parametrize(
    ("services", "key", "severity"),
    [("10.0.0.0/8", "10.0.0.0/8", "warning"), ("192.168.0.0/20", "192.168.0.0/16", "error")],
)
def test_ranges_that_overlap(lab, services, key, severity):
    for flags in lab.facts("control-a", "firewall")["processes"].values():
        flags["service-cluster-ip-range"] = services
    assert (lab.only().key, lab.only().severity) == (f"network.ranges-overlap:{key}", severity)


def test_the_address_that_vagrant_gives_every_node(lab):
    for host in lab.snapshot.nodes:
        lab.facts(host, "firewall")["addresses"] += (
            "9: nat0    inet 10.0.2.15/24 scope global nat0\n"
        )
    assert lab.plan().findings == []
    lab.object("Node", "worker-c")["status"]["addresses"][0]["address"] = "10.0.2.15"
    assert (lab.only().key, lab.only().host) == ("network.node-address:10.0.2.15", "worker-c")
    assert "--node-ip=10.22.76.13" in lab.only().remedy


def test_a_kube_proxy_that_has_died_is_an_error_while_its_old_rules_work(lab):
    del lab.facts("worker-c", "firewall")["processes"]["kube-proxy"]
    assert lab.plan().findings == [], "it ran again when the probes were sent"
    for answer in lab.snapshot.nodes["worker-c"].probes.values():
        answer["has_proxy"] = False
    assert (lab.only().id, lab.only().host) == ("network.kube-proxy", "worker-c")


def test_a_plugins_own_policy_may_mean_a_drop(lab):
    lab.fail(crosses("worker-c"))
    assert (lab.only().key, lab.only().host) == ("network.dropped:pod-to-pod", "worker-c")
    policy = {"apiVersion": "crd.projectcalico.org/v1", "kind": "GlobalNetworkPolicy"}
    lab.snapshot.cluster.objects.append(policy | {"metadata": {"name": "deny"}})
    plan = lab.plan()
    assert (plan.findings, "GlobalNetworkPolicy deny may deny it" in str(plan.account)) == (
        [],
        True,
    )


def test_a_policy_that_allows_the_probe_is_no_excuse(lab):
    spec = {"podSelector": {}, "ingress": [{"from": [{"podSelector": {}}]}]}
    policy = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "spec": spec}
    lab.snapshot.cluster.objects.append(
        policy | {"metadata": {"name": "a", "namespace": "default"}}
    )
    lab.fail(crosses("worker-c"))
    assert lab.only().key == "network.dropped:pod-to-pod"


def test_a_later_file_that_says_otherwise_is_named(lab):
    facts = lab.facts("worker-c")
    facts["sysctls"]["net/ipv4/ip_forward"] = 0
    line = {"file": "/etc/sysctl.conf", "line": 7, "name": "net/ipv4/ip_forward", "value": 0}
    facts["sysctl_files"] = [line]
    lab.fail(crosses("worker-c"))
    (step,) = lab.plan().steps
    assert "/etc/sysctl.conf, line 7" in step.risks[0].reason
    assert "Remove that line" in step.cautions[0]
    assert (step.undo, step.proofs[0].probe["name"]) == ("timed", "pod-to-pod")


def test_a_service_whose_endpoints_answer_is_the_nodes_fault(lab):
    lab.fail(lambda path: (path["name"], path["sender"]) == ("dns", "worker-c"))
    assert (lab.only().key, lab.only().host) == ("network.service-fails:10.96.0.10", "worker-c")


def test_a_service_that_fails_with_its_endpoint_is_reported_once(lab):
    lab.fail(lambda path: path["name"].startswith("dns") and path["sender"] == "worker-c")
    assert lab.only().key == "network.dropped:udp/53"
    assert "an endpoint does not answer either" in str(lab.plan().account)


@pytest.mark.parametrize(
    ("group", "kind"),
    [
        ("crd.antrea.io", "ClusterNetworkPolicy"),
        ("crd.antrea.io", "NetworkPolicy"),
        ("policy.networking.k8s.io", "AdminNetworkPolicy"),
        ("policy.networking.k8s.io", "BaselineAdminNetworkPolicy"),
        ("policy.networking.k8s.io", "ClusterNetworkPolicy"),
    ],
)
def test_a_policy_of_another_kind_may_mean_a_drop(lab, group, kind):
    lab.fail(crosses("worker-c"))
    lab.add(f"{group}/v1", kind, "deny")
    plan = lab.plan()
    assert (plan.findings, f"{kind} deny may deny it" in str(plan.account)) == ([], True)


@pytest.mark.parametrize(
    ("name", "is_doubted"),
    [
        ("fqdnnetworkpolicies.networking.gke.io", True),
        ("securitygrouppolicies.vpcresources.k8s.aws", True),
        ("networkpolicies.crd.antrea.io", False),
        ("stagednetworkpolicies.crd.projectcalico.org", False),
        ("clusterpolicies.kyverno.io", False),
    ],
)
def test_a_kind_of_policy_that_is_not_read_leaves_a_drop_unjudged(lab, name, is_doubted):
    lab.fail(crosses("worker-c"))
    lab.add("apiextensions.k8s.io/v1", "CustomResourceDefinition", name)
    plan = lab.plan()
    assert (not plan.errors, name in str(plan.account)) == (is_doubted, is_doubted)


def test_a_policy_does_not_hide_a_missing_route(lab):
    spec = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}
    lab.add("networking.k8s.io/v1", "NetworkPolicy", "deny", spec=spec)
    lab.fail(crosses("worker-c"))
    assert lab.plan().findings == []
    lab.fail(
        lambda p: (
            (p["name"], p["sender"], p["receiver"]) == ("pod-to-pod", "worker-c", "control-a")
        ),
        gateway="10.22.76.1",
    )
    assert lab.only().key == "network.route-missing:192.168.0.0/24"


@pytest.mark.parametrize(
    ("left", "errors"),
    [
        ("", 3),
        ("cilium-abcde", 0),
        ("kube-router-a", 0),
        ("oauth2-proxy-a", 3),
        ("calico-node-a", 3),
    ],
)
def test_a_kube_proxy_that_was_removed_is_an_error_unless_something_replaces_it(lab, left, errors):
    for host, node in lab.snapshot.nodes.items():
        lab.snapshot.cluster.objects.remove(lab.object("Pod", "kube-proxy"))
        del lab.facts(host, "firewall")["processes"]["kube-proxy"]
        next(iter(node.probes.values()))["has_proxy"] = False
    lab.add("v1", "Pod", left or "other")
    assert [each.id for each in lab.plan().findings] == ["network.kube-proxy"] * errors
    lab.fail(lambda path: (path["name"], path["sender"]) == ("service", "worker-c"))
    assert lab.plan().errors[0].host == "worker-c"


def test_calico_replaces_kube_proxy_in_ebpf_mode(lab):
    for host, node in lab.snapshot.nodes.items():
        lab.snapshot.cluster.objects.remove(lab.object("Pod", "kube-proxy"))
        del lab.facts(host, "firewall")["processes"]["kube-proxy"]
        lab.facts(host, "firewall")["links"] += "90: bpfin.cali@bpfout.cali: <UP> mtu 1500\n"
        next(iter(node.probes.values()))["has_proxy"] = False
    assert lab.plan().findings == []


def test_a_node_with_no_route_to_the_services(lab):
    assert all(each["pod"] for each in lab.chosen("service"))
    lab.facts("worker-c", "firewall")["routes4"] += "unreachable 10.96.0.0/12 \n"
    (path,) = [each for each in lab.chosen("service") if not each["pod"]]
    lab.paths("worker-c").append(path | {"state": "failed", "detail": "no route to host"})
    assert (lab.only().key, lab.only().host) == ("network.route-missing:10.96.0.0/12", "worker-c")


def test_a_filter_that_allows_some_ports_between_pods_is_called_that(lab):
    lab.fail(crosses("worker-c"))
    assert "can use only some ports" in lab.only().summary
    lab.fail(lambda path: path["name"].startswith("dns") and path["sender"] == "worker-c")
    assert "cannot reach each other" in lab.only().summary


def test_full_sized_packets_that_could_not_be_tried_are_not_checked(lab):
    for path in lab.paths("worker-c"):
        path.pop("largest", None)
    assert "full-sized packets from worker-c" in str(lab.plan().account)


def test_forwarding_between_two_networks_on_one_device_needs_allow(lab):
    lab.facts("worker-c")["sysctls"]["net/ipv4/ip_forward"] = 0
    lab.fail(crosses("worker-c"))
    assert lab.plan().steps[0].risks == []
    lab.facts("worker-c", "firewall")["addresses"] += "2: eth0    inet 172.30.0.1/24 scope global\n"
    assert "10.22.76.0/23 and 172.30.0.0/24" in lab.plan().steps[0].risks[0].reason


def test_a_kube_proxy_that_is_stopped_or_has_missed_a_service(lab):
    for age, errors in ((60, 0), (900, 3)):
        made = datetime.fromtimestamp(lab.snapshot.cluster.read_at - age, UTC).isoformat()
        metadata = {"name": "shop", "creationTimestamp": made}
        lab.add("v1", "Service", "", metadata=metadata, spec={"clusterIP": "10.96.0.100"})
        assert [each.id for each in lab.plan().findings] == ["network.kube-proxy"] * errors
    for host in ("control-a", "worker-b"):
        lab.facts(host, "firewall")["addresses"] += "7: kube-ipvs0    inet 10.96.0.100/32\n"
    assert (lab.only().host, "Service default/shop" in lab.only().summary) == ("worker-c", True)
    next(iter(lab.snapshot.nodes["worker-c"].probes.values()))["is_proxy_stopped"] = True
    assert "stopped by a signal" in lab.only().summary


def test_a_service_that_is_kept_local_is_not_blamed_on_kube_proxy(lab):
    lab.object("Service", "kube-dns")["spec"]["internalTrafficPolicy"] = "Local"
    lab.fail(lambda path: (path["name"], path["sender"]) == ("dns", "worker-c"))
    assert "internalTrafficPolicy: Local" in lab.only().summary


def test_a_query_that_the_node_gets_through_does_not_excuse_that_of_its_pod(lab):
    (query,) = [each for each in lab.paths("worker-c") if each["name"] == "dns"]
    lab.paths("worker-c").append(query | {"pod": ""})
    lab.fail(lambda path: path is query)
    assert lab.only().key == "network.service-fails:10.96.0.10"


def test_pods_of_one_node_that_cannot_reach_each_other(lab):
    lab.fail(lambda p: p["name"].startswith("dns") and p["sender"] == "worker-b" and p["pod"])
    assert (lab.only().key, lab.only().host) == ("network.pods-unreachable:same-node", "worker-b")


def test_one_pod_of_two_that_its_node_cannot_reach(lab):
    lab.fail(lambda path: "192.168.1.3" in (path["pod"], path["destination"]))
    assert "1 pod of its own (192.168.1.3)" in lab.only().summary
    grids = (each["measured"] for each in measured.comparisons(lab.snapshot, None, ["network"]))
    (own,) = [each for each in grids if each.title == "node to its own pods"]
    assert [own.cells[n][n] for n in range(3)] == ["passes", "blocked", "passes"]


def test_a_route_by_way_of_a_third_node_loses_the_replies(lab):
    lab.fail(lambda path: (path["name"], path["receiver"]) == ("pod-to-pod", "worker-c"))
    for path in (each for each in lab.paths("worker-c") if each["name"] == "pod-to-pod"):
        path["gateway"] = "10.22.76.11" if path["receiver"] == "worker-b" else "10.22.76.12"
    found = {(each.id, each.host) for each in lab.plan().findings}
    assert found == {("network.route-missing", "worker-c")}


def test_a_pods_device_with_a_smaller_mtu_is_named(lab):
    wiring, device = lab.facts("worker-c", "firewall"), lab.facts("worker-c")["pods"][0]["device"]
    wiring["links"] = re.sub(rf"({device}.*? mtu )1500", r"\g<1>1200", wiring["links"])
    lab.fail(crosses("worker-c"), state="passed", detail="", largest=1204, lost_size=1500)
    assert (lab.only().host, f"{device} has the MTU 1200" in lab.only().remedy) == (
        "worker-c",
        True,
    )


@pytest.mark.parametrize(
    ("metadata", "spec", "errors"),
    [
        ({}, {}, 1),
        ({"deletionTimestamp": "2026-01-01T00:00:00Z"}, {}, 0),
        ({}, {"nodeName": "x"}, 0),
    ],
)
def test_two_pods_of_one_node_with_one_address(lab, metadata, spec, errors):
    pod = lab.object("Pod", "web-worker-c")
    twin = {"metadata": pod["metadata"] | {"name": "twin", **metadata}, "spec": pod["spec"] | spec}
    lab.snapshot.cluster.objects.append(pod | twin)
    key = f"network.pod-address-conflict:{pod['status']['podIP']}"
    assert [(each.key, each.host) for each in lab.plan().errors] == [(key, "worker-c")] * errors


def test_an_address_that_is_given_twice_explains_its_lost_packets(lab):
    pod = lab.object("Pod", "web-worker-c")
    lab.snapshot.cluster.objects.append(pod | {"metadata": pod["metadata"] | {"name": "twin"}})
    lab.fail(lambda path: pod["status"]["podIP"] in (path["pod"], path["destination"]))
    assert lab.only().id == "network.pod-address-conflict"
