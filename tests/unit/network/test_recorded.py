"""Faults that no namespace can hold, written into facts that were recorded on the kubeadm lab."""

from dataclasses import replace

import pytest

from kuberemedy.core.snapshot import Snapshot
from kuberemedy.planning.analysis import make_plan
from tests.support import DATA

COUNT, MOST = "net/netfilter/nf_conntrack_count", "net/netfilter/nf_conntrack_max"


class Recording:
    def __init__(self):
        self.snapshot = Snapshot.load(DATA / "network/healthy.json")

    def facts(self, host, observer="network"):
        return self.snapshot.nodes[host].facts[observer]

    def object(self, kind, name):
        every = self.snapshot.cluster.objects
        return next(
            o for o in every if o["kind"] == kind and o["metadata"]["name"].startswith(name)
        )

    def fail(self, is_lost, **result):
        for node in self.snapshot.nodes.values():
            for path in (p for answer in node.probes.values() for p in answer["paths"]):
                if is_lost(path):
                    path.update({"state": "failed", "detail": "no answer"} | result)

    def plan(self):
        # The objects of a cluster that was examined once are cached.
        return make_plan(
            replace(self.snapshot, cluster=replace(self.snapshot.cluster)), ["network"]
        )

    def only(self):
        (finding,) = self.plan().findings
        return finding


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
