"""Faults of the cluster's DNS, written into facts that were recorded on the kubeadm lab."""

import pytest
from ansible_collections.kuberemedy.k8s.plugins.module_utils.host import resolvers
from ansible_collections.kuberemedy.k8s.plugins.module_utils.network import dns

from tests.support.kube.pods import crashing, owned, pod, workload
from tests.support.network import Recording

LABELS = {"k8s-app": "kube-dns"}
POD, SERVICE = "192.168.1.2", "10.96.0.10"
LOOP = "[FATAL] plugin/loop: Loop (127.0.0.1:1 -> :53) detected"


@pytest.fixture
def lab():
    return Recording()


def is_query(path):
    return path["kind"] == "dns"


@pytest.mark.parametrize("reply", ["NXDOMAIN", "SERVFAIL", "REFUSED"])
def test_an_error_for_the_name_of_the_api_server_is_no_answer(lab, reply):
    lab.fail(is_query, state="passed", detail="", reply=reply)
    assert lab.only().key == "network.dns-wrong-answer:cluster.local"
    assert f"{POD} answers {reply} for kubernetes.default.svc.cluster.local" in lab.only().summary
    for host in lab.snapshot.nodes:
        lab.facts(host)["domain"] = ""
    assert lab.plan().findings == [], "the name was only a guess"


def test_a_server_may_refuse_nodes_and_answer_pods(lab):
    lab.fail(lambda path: is_query(path) and not path["pod"], state="passed", reply="REFUSED")
    assert lab.plan().findings == []


@pytest.mark.parametrize("is_in_a_pod", [False, True])
@pytest.mark.parametrize(
    ("server", "words"),
    [
        ("10.96.0.53", "which no Service has"),
        ("10.96.0.1", "Service default/kubernetes has no port udp/53"),
        ("169.254.20.10", "which the node does not have"),
    ],
)
def test_a_name_server_at_which_nothing_can_answer(lab, server, words, is_in_a_pod):
    facts = lab.facts("worker-c")
    facts["cluster_dns"] = [SERVICE if is_in_a_pod else server]
    facts["pods"][0].update(name_servers=[server if is_in_a_pod else SERVICE], domain="a")
    found = lab.only()
    assert (found.key, found.host) == (f"network.dns-address:{server}", "worker-c")
    assert (found.severity, words in found.summary) == ("error", True)
    assert (f"clusterDNS to {SERVICE}" in found.remedy) == (not is_in_a_pod and server < "169")


def test_a_dns_service_that_was_deleted(lab):
    lab.snapshot.cluster.objects.remove(lab.object("Service", "kube-dns"))
    for host in lab.snapshot.nodes:
        lab.facts(host)["cluster_dns"] = [SERVICE]
    errors = lab.plan().errors
    assert {each.key for each in errors} == {f"network.dns-address:{SERVICE}"}
    assert "Create the DNS Service again" in errors[0].remedy


def test_dns_is_down_even_if_its_pod_has_just_started(lab):
    lab.object("Pod", "coredns")["metadata"]["creationTimestamp"] = lab.snapshot.taken
    for each in lab.object("EndpointSlice", "kube-dns")["endpoints"]:
        each["conditions"] = {"ready": False}
    assert "network.dns-down:kube-dns" in [each.key for each in lab.plan().errors]


def test_a_nat_rule_that_takes_the_queries_away_is_named(lab):
    rules = "type nat hook prerouting priority -101;\nudp dport 53 dnat to 10.22.76.13:5399"
    table = f"table ip site {{\nchain early {{\n{rules}\n}}\n}}\n"
    lab.facts("worker-c", "firewall")["nftables"].append(table)
    lab.fail(lambda path: is_query(path) and path["sender"] == "worker-c" and path["pod"])
    (found,) = lab.plan().errors
    assert (found.host, "A NAT rule" in found.summary) == ("worker-c", True)
    assert "10.22.76.13:5399" in found.evidence[0]


@pytest.mark.parametrize(
    ("rule", "found"),
    [
        ("ip daddr 10.22.76.53 drop", ("network.dns-upstream-blocked", "worker-b")),
        ("ip daddr 10.22.76.54 drop", ("network.dns-upstream", None)),
    ],
)
def test_a_rule_between_coredns_and_its_upstream_is_named(lab, rule, found):
    rules = f"type filter hook forward priority 0;\n{rule}"
    table = f"table ip site {{\nchain out {{\n{rules}\n}}\n}}\n"
    lab.facts("worker-b", "firewall")["nftables"].append(table)
    lab.fail(lambda path: path["name"] == "upstream", upstreams=["10.22.76.53"])
    assert [(each.id, each.host) for each in lab.plan().errors] == [found]


def test_a_node_with_no_free_source_port_is_not_blamed_on_the_network(lab):
    def is_from_the_node(path):
        return path["sender"] == "worker-c" and not path["pod"]

    lab.fail(is_from_the_node, detail="cannot assign requested address", source="")
    assert [(f.id, f.host) for f in lab.plan().errors] == [("network.ports-exhausted", "worker-c")]


def test_a_name_server_outside_the_cluster_is_not_asked(lab):
    lab.facts("worker-c")["cluster_dns"] = ["192.0.2.53"]
    plan = lab.plan()
    assert (plan.findings, lab.chosen("dns-cache")) == ([], [])
    assert "the name server 192.0.2.53 of pods on worker-c" in str(plan.account)


def test_a_cache_on_the_node_is_asked(lab):
    lab.facts("worker-c")["cluster_dns"] = ["169.254.20.10"]
    device = "9: nodelocaldns    inet 169.254.20.10/32 scope global nodelocaldns\n"
    lab.facts("worker-c", "firewall")["addresses"] += device
    (path,) = lab.chosen("dns-cache")
    lab.paths("worker-c").append(path | {"state": "passed"})
    assert lab.plan().findings == []
    lab.fail(lambda each: each["name"] == "dns-cache")
    assert lab.only().key == "network.dns-address:169.254.20.10"


def test_port_53_is_tried_over_tcp_too(lab):
    for path in lab.chosen("dns-tcp-backend"):
        lab.paths(path["sender"]).append(
            path | {"state": "passed", "device": "eth0", "gateway": "10.22.76.12"}
        )
    lab.fail(lambda path: path["name"] == "dns-tcp-backend" and path["sender"] == "worker-c")
    assert lab.only().key == "network.dropped:tcp/53"
    lab.fail(lambda path: is_query(path) and path["sender"] == "worker-c")
    assert lab.only().key == "network.dropped:udp/53"


def test_a_service_with_the_wrong_port_or_selector_is_blamed_and_not_its_pod(lab):
    lab.fail(is_query, port=5353)
    assert lab.only().remedy == "Set the Service's targetPort to 53."
    lab = Recording()
    lab.object("Service", "kube-dns")["spec"]["selector"] = {"k8s-app": "coredns"}
    lab.object("EndpointSlice", "kube-dns")["endpoints"] = []
    assert lab.only().remedy.startswith("Correct the Service's selector. It has k8s-app=coredns")


@pytest.mark.parametrize("has_replica", [False, True])
@pytest.mark.parametrize("is_listed_as_ready", [False, True])
def test_one_outage_gets_one_finding(lab, is_listed_as_ready, has_replica):
    """The EndpointSlice lags behind the pod, and a replica on a dead node stays Ready."""
    own, objects = lab.object("Pod", "coredns"), lab.snapshot.cluster.objects
    down = owned(pod("kube-system/" + own["metadata"]["name"], LABELS, crashing()))
    down["spec"]["nodeName"] = "worker-b"
    down["status"] |= {"phase": "Running", "podIP": POD}
    objects[objects.index(own)] = down
    objects.append(workload("kube-system/coredns", LABELS))
    if has_replica:
        ready = [{"type": "Ready", "status": "True"}]
        objects.append(owned(pod("kube-system/coredns-b", LABELS, conditions=ready)))
    (endpoint,) = lab.object("EndpointSlice", "kube-dns")["endpoints"]
    endpoint["conditions"] = {"ready": is_listed_as_ready}
    lab.fail(is_query)
    for host in () if is_listed_as_ready else lab.snapshot.nodes:
        lab.paths(host)[:] = [path for path in lab.paths(host) if not is_query(path)]
    wanted = "network.dns-down" if has_replica else "health.system-pod-down"
    assert (lab.only().id, lab.only().severity) == (wanted, "error")


@pytest.mark.parametrize(
    ("given", "is_repaired"), [("127.0.0.53", True), (SERVICE, True), ("10.22.76.53", False)]
)
def test_a_loop_is_repaired_only_if_the_pods_resolver_file_causes_it(lab, given, is_repaired):
    facts, good = lab.facts("worker-b"), "/run/systemd/resolve/resolv.conf"
    facts["dns_logs"] = {lab.object("Pod", "coredns")["metadata"]["name"]: LOOP}
    next(each for each in facts["pods"] if each["address"] == POD)["name_servers"] = [given]
    servers = {good: ["10.22.76.53"], "/etc/resolv.conf": [given]}
    facts["resolver"] = {"path": "/etc/resolv.conf", "file": "config.yaml", "line": 3}
    facts["resolver"] |= {"digest": "", "kubeconfig": "", "servers": servers}
    assert lab.only().id == "network.dns-loop"
    assert [good in step.summary for step in lab.plan().steps] == [True] * is_repaired
    assert lab.only().remedy.startswith("Correct `forward`") != is_repaired


@pytest.mark.parametrize(
    "text",
    [
        "clusterDNS:\n- 10.96.0.10\nclusterDomain: a.local\naddress: 0.0.0.0\n",
        "clusterDomain: 'a.local.' # b.local\r\nclusterDNS:\r\n\r\n  - '10.96.0.10'\r\n",
        "clusterDNS: [10.96.0.10]\nclusterDomain: a.local\n# clusterDomain: b.local\n",
        "clusterDomain: a.local\rclusterDNS:\r- 10.96.0.10\raddress: 0.0.0.0\r",
        '{"clusterDNS":["10.96.0.10"],"clusterDomain":"a.local","address":"0.0.0.0"}',
        "clusterDNS: [10.0.0.1]\nclusterDomain: a.local\n\nclusterDNS:\n# new\n- 10.96.0.10\n",
    ],
)
def test_the_kubelets_settings_are_read_in_any_layout(text):
    assert dns.settings_in(text, {}) == {"domain": "a.local", "cluster_dns": [SERVICE]}
    assert dns.settings_in(text, {"clusterDNS": "fd00::a,10.0.0.2"})["cluster_dns"][0] == "fd00::a"


def test_an_empty_setting_does_not_take_the_next_line():
    text = 'clusterDomain: ""\nclusterDNS:\naddress: 10.0.0.1\n'
    assert dns.settings_in(text, {}) == {"domain": "", "cluster_dns": []}


def test_name_servers_are_read_as_the_kubelet_reads_them():
    text = "# nameserver 10.0.0.1\r\n  nameserver\t127.0.0.53\r\nnameserver ::1 # local\n"
    assert resolvers.name_servers(text) == ["127.0.0.53", "::1"]


def test_a_corefile_that_forwards_nothing_is_a_warning(lab):
    line = "[ERROR] plugin/errors: 2 . NS: plugin/loop: no next plugin found"
    lab.fail(lambda path: path["name"] == "upstream", detail="SERVFAIL", log=[line])
    assert (lab.only().id, lab.only().severity) == ("network.dns-upstream", "warning")
    assert "forward ." in lab.only().remedy


@pytest.mark.parametrize(
    ("reference", "key"),
    [
        ({"kind": "Pod", "name": "coredns-old"}, "network.dns-down:kube-dns"),
        ({}, f"network.service-fails:{SERVICE}"),
    ],
)
def test_a_dns_service_whose_endpoint_is_on_no_node_is_an_error(lab, reference, key):
    lab.object("Pod", "coredns")["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
    (endpoint,) = lab.object("EndpointSlice", "kube-dns")["endpoints"]
    endpoint.update(addresses=["192.168.1.99"], targetRef=reference)
    lab.fail(lambda path: path["name"] == "dns")
    lab.fail(lambda path: path["destination"] == POD, destination="192.168.1.99", receiver="")
    assert lab.only().key == key
