"""Real packets between STAND-IN pods, which are namespaces wired by the real CNI plugins.

Plain listeners stand in for the kubelet and etcd. An API server with no kubelet shows that there
is no NetworkPolicy.
"""

import json
import re
import subprocess

import pytest
import yaml

from kuberemedy.core.snapshot import Snapshot
from kuberemedy.planning.analysis import make_plan
from lab import calico, coredns, network_faults, pod_networks
from lab.api_server import ApiServer, inside
from lab.boxes import Pod
from lab.network_faults import WEB, drop
from tests.support import wait_for
from tests.support.operator import Operator

pytestmark = pytest.mark.cluster
full = pytest.mark.full

OURS = "/etc/sysctl.d/zz-kuberemedy.conf"
FORWARDING = "network.forwarding-off:net.ipv4.ip_forward"
SETTINGS = "sysctl -a --pattern '^net.ipv[46].(conf|ip_forward)' 2>&-; ls /etc/sysctl.d; true"
ANTREAS_KIND = yaml.safe_load("""
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clusternetworkpolicies.crd.antrea.io}
spec:
  group: crd.antrea.io
  scope: Cluster
  names: {kind: ClusterNetworkPolicy, plural: clusternetworkpolicies}
  versions:
  - {name: v1beta1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
""")
ADVERTISE = """
import socket, struct
link = socket.socket(socket.AF_INET6, socket.SOCK_RAW, 58)
link.setsockopt(41, socket.IPV6_MULTICAST_HOPS, 255)
message = struct.pack("!BBHBBHII", 134, 0, 0, 64, 0, 1800, 0, 0)
link.sendto(message, ("ff02::1", 0, 0, socket.if_nametoindex("eth0")))
"""


class Net(Operator):
    def __init__(self, cli, lab, pods):
        self.cli, self.lab, self.pods = cli, lab, pods

    def run(self, verb, *more):
        only = () if verb in ("rollback", "status") else ("--only", "network")
        return super().run(verb, *only, *more)

    def works(self, source="worker-b", target="worker-c"):
        return self.pods[source].connect(self.pods[target].address, WEB, 2) == "open"

    def is_repaired_and_rolled_back(self, *allowed, **ends):
        before = {name: node.run(SETTINGS) for name, node in self.lab.nodes.items()}
        assert not self.works(**ends)
        fixed = self.fix(*allowed)
        assert self.works(**ends), fixed.out
        self.roll_back()
        assert {name: node.run(SETTINGS) for name, node in self.lab.nodes.items()} == before
        return fixed.out


def wired(lab, kind):
    pods = calico.wire_pods(lab, vxlan=True) if kind == "calico" else pod_networks.wire(lab, kind)
    for name, node in lab.nodes.items():
        node.listen(10250)
        pods[name].listen(WEB)
    return pods


def register(server, node, pod):
    """As a kubelet would."""
    containers = [{"name": "web", "image": "web"}]
    spec = {"nodeName": node.name, "containers": containers, "automountServiceAccountToken": False}
    named = {"apiVersion": "v1", "metadata": {"name": node.name}}
    addresses = [{"type": "InternalIP", "address": node.address}]
    server.apply(
        named | {"kind": "ServiceAccount", "metadata": {"name": "default"}},
        named | {"kind": "Node", "status": {"addresses": addresses}},
        named | {"kind": "Pod", "spec": spec},
    )
    status = json.dumps({"status": {"phase": "Running", "podIP": pod.address}})
    server.kubectl("patch", f"pod/{node.name}", "--subresource=status", "--patch", status)


@pytest.fixture
def on(cli, lab):
    return lambda kind: Net(cli, lab, wired(lab, kind))


@pytest.mark.parametrize(
    "kind", ["vxlan", *(pytest.param(k, marks=full) for k in ("routed", "bridged", "calico"))]
)
def test_a_healthy_network_is_quiet_with_icmp_blocked_and_packets_lost(on, kind):
    net = on(kind)
    drop(
        net.lab,
        "ip protocol icmp",
        "ip saddr != 10.22.76.2 ip daddr != 10.22.76.2 numgen inc mod 9 0",
    )
    report = net.run("diagnose", "--json").json
    assert [each for each in report["findings"] if each["severity"] != "info"] == []
    assert "control plane to kubelet" in str(report["checked"])
    assert "pod to pod" in str(report["checked"])


def test_a_port_that_is_dropped_between_nodes_is_named_with_both_addresses(on, tmp_path):
    net = on("vxlan")
    drop(
        net.lab,
        "ip daddr 10.22.76.13 tcp dport 10250",
        "ip saddr 10.22.76.12 udp dport 4790",
        "tcp dport 2380",
    )
    for name in ("control-a", "worker-b"):
        net.lab[name].listen(2380)
    net.run("snapshot", "-o", "saved.json")
    found = {
        each["subject"]: each
        for each in net.cli("diagnose", "saved.json", "--only", "network", "--json").json[
            "findings"
        ]
    }
    kubelet, tunnel = found["tcp/10250"], found["udp/4790"]
    errors = {name for name, each in found.items() if each["severity"] == "error"}
    assert errors == {"tcp/10250", "tcp/2380", "udp/4790"}
    assert (kubelet["host"], tunnel["host"]) == ("worker-c", "worker-b")
    assert "control-a (10.22.76.11) and worker-c (10.22.76.13)" in kubelet["summary"]
    assert "both ends let it pass" in kubelet["evidence"][0]


@full
def test_forwarding_is_turned_on_and_kept(on):
    net = on("routed")
    node = net.lab["worker-b"]
    node.run("sysctl -w net.ipv4.ip_forward=0 net.ipv4.conf.lo.forwarding=1")
    net.sees(FORWARDING, "worker-b")
    assert "now answered" in net.is_repaired_and_rolled_back()
    assert not net.works()


@full
def test_an_explicit_value_and_a_second_network_need_allow(on):
    net = on("bridged")
    for node in net.lab.nodes.values():
        node.run("sysctl -w net.ipv4.ip_forward=0")
    node = net.lab["worker-b"]
    node.run("echo 'net.ipv4.conf.all.forwarding = 0' > /etc/sysctl.d/zzz-hardening.conf")
    net.lab["control-a"].run("ip link add eth1 up type veth; ip address add 172.30.0.1/24 dev eth1")
    held = net.run("fix", "--yes")
    assert held.code == 1
    assert "/etc/sysctl.d/zzz-hardening.conf, line 1" in held.out
    assert "forward packets between eth0 and eth1" in held.out
    assert not net.works()
    net.fix(FORWARDING)
    assert net.works()
    # As a boot reads them, but only this one setting.
    node.run(
        "sysctl -w net.ipv4.ip_forward=0; sysctl --system --pattern"
        " 'ipv4.(ip_forward|conf.all.forwarding)$'"
    )
    assert net.works()


@full
def test_a_repair_that_does_not_help_is_undone(on):
    net = on("routed")
    net.lab["worker-b"].run("sysctl -w net.ipv4.ip_forward=0")
    drop(net.lab, "ip saddr 10.244.0.0/16")
    said = net.run("fix", "--yes").out
    assert ("a probe failed" in said, "A second fault may lie behind" in said) == (True, True)
    assert net.lab["worker-b"].run(f"sysctl -n net.ipv4.ip_forward; [ ! -e {OURS} ]") == "0\n"


@full
@pytest.mark.parametrize("device", ["overlay0", "pods0"])
def test_forwarding_is_turned_on_for_one_device(on, device):
    net = on("vxlan")
    net.lab["worker-b"].run(f"sysctl -w net.ipv4.conf.{device}.forwarding=0")
    net.sees(f"network.forwarding-off:net.ipv4.conf.{device}.forwarding", "worker-b")
    net.is_repaired_and_rolled_back()


@full
def test_arp_ignore_is_lowered(on):
    net = on("routed")
    net.lab["worker-b"].run("sysctl -w net.ipv4.conf.all.arp_ignore=2; ip neighbour flush all")
    net.pods["worker-b"].run("ip neighbour flush all")
    net.sees("network.arp-ignored:net.ipv4.conf.all.arp_ignore", "worker-b")
    assert "ARP from pod 10.244.2.2" in net.fix().out
    net.pods["worker-b"].run("ip neighbour flush all")
    assert net.works()
    net.roll_back()
    for box in (net.lab["worker-b"], net.pods["worker-b"]):
        box.run("ip neighbour flush all")
    assert not net.works()


@full
def test_a_strict_reverse_path_is_loosened_only_with_allow(on):
    net, key = on("vxlan"), "network.reverse-path:net.ipv4.conf.eth0.rp_filter"
    net.lab["worker-c"].run("ip route replace 10.244.2.0/24 via 10.22.76.12")
    net.lab["worker-c"].run(
        "sysctl -w net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.overlay0.rp_filter=0"
    )
    net.lab["worker-b"].run(
        "sysctl -w net.ipv4.conf.all.rp_filter=1 net.ipv4.conf.eth0.rp_filter=1"
    )
    net.sees(key, "worker-b")
    assert net.is_refused("will accept packets") == [key]
    net.is_repaired_and_rolled_back(key)


@full
def test_checksum_offload_is_turned_off(on):
    net = on("vxlan")
    network_faults.spoil_checksums(net.lab)
    net.sees("network.checksum-offload:overlay0", "control-a")
    net.is_repaired_and_rolled_back()
    assert not net.works()


@full
@pytest.mark.parametrize(
    ("kind", "fault", "key", "words"),
    [
        ("routed", "ip route delete 10.244.3.0/24", "route-missing:10.244.3.2", "worker-c"),
        ("routed", "ip link add docker0 up type bridge; ip route delete 10.244.3.0/24;"
         " ip address add 10.244.3.200/24 dev docker0", "ranges-overlap:10.244.3.0/24", "docker0"),
        ("vxlan", "ip link add nat0 up type veth; ip address add 10.0.2.15/24 dev nat0;"
         " ip link set overlay0 type vxlan local 10.0.2.15", "plugin-address:overlay0", "10.0.2."),
    ],
)  # fmt: skip
def test_a_fault_of_the_plugin_is_named(on, kind, fault, key, words):
    net = on(kind)
    net.lab["worker-b"].run(fault)
    for name in ("control-a", "worker-c") if kind == "vxlan" else ():
        net.lab[name].run("bridge fdb replace 66:00:00:00:00:02 dev overlay0 dst 10.0.2.15")
    assert not net.works()
    assert words in net.sees(f"network.{key}", "worker-b")["summary"]
    assert len([each for each in net.findings() if each["severity"] == "error"]) == 1


@full
@pytest.mark.parametrize(
    ("kind", "fault", "key", "words"),
    [
        ("routed", "ip route replace 10.244.3.0/24 via 10.22.76.99", "route-missing:10.244.3.2",
         "leads to 10.22.76.99"),
        ("routed", "ip route replace blackhole 10.244.3.0/24", "route-missing:10.244.3.2",
         "`blackhole 10.244.3.0/24`"),
        ("routed", "ip route add 10.244.0.0/16 via 10.22.76.1 table 52; ip rule add pref 5270"
         " lookup 52", "route-diverted:table/52", "5270: from all lookup 52"),
        ("routed", "ip route add 10.244.3.0/24 via 10.22.76.1 table 9; ip rule add from"
         " 10.244.2.0/24 lookup 9", "route-diverted:table/9", "from 10.244.2.0/24"),
        ("routed", "ip rule add pref 50 from 10.244.2.0/24 prohibit", "route-diverted:rule/50",
         "prohibit` discards"),
        ("routed", "ip neighbour replace 10.22.76.13 lladdr 02:00:00:00:00:99 dev eth0",
         "next-hop:10.22.76.13", "02:00:00:00:00:99"),
        ("vxlan", "ip neighbour replace 10.244.3.0 lladdr 66:00:00:00:00:09 dev overlay0",
         "next-hop:10.244.3.0", "worker-c has 66:00:00:00:00:03"),
        ("vxlan", "ip neighbour delete 10.244.3.0 dev overlay0", "next-hop:10.244.3.0",
         "no neighbour entry"),
        ("vxlan", "bridge fdb delete 66:00:00:00:00:03 dev overlay0", "next-hop:10.244.3.0",
         "no forwarding entry"),
        ("vxlan", "bridge fdb replace 66:00:00:00:00:03 dev overlay0 dst 10.22.76.99",
         "next-hop:10.244.3.0", "to 10.22.76.99, not to 10.22.76.13"),
    ],
)  # fmt: skip
def test_a_wrong_way_out_of_the_node_is_not_blamed_on_the_network(on, kind, fault, key, words):
    net = on(kind)
    net.lab["worker-b"].run(fault)
    assert not net.works()
    (error,) = [each for each in net.findings() if each["severity"] == "error"]
    assert (f"{error['id']}:{error['subject']}", error["host"]) == (f"network.{key}", "worker-b")
    assert words in error["summary"]


@full
def test_a_node_that_cannot_reach_its_pod_says_why(on):
    net = on("bridged")
    server, node = ApiServer(net.lab), net.lab["worker-b"]
    with inside(net.lab.controller):
        for name, pod in net.pods.items():
            register(server, net.lab[name], pod)

        def cause(box, fault, repair):
            box.run(fault)
            found = net.findings("--kubeconfig", server.kubeconfig)
            box.run(repair)
            (error,) = [each for each in found if each["id"].startswith("network.")]
            assert (error["id"], error["host"]) == ("network.pods-unreachable", "worker-b")
            return error["summary"]

        port = node.run("ip -o link show master pods0").split()[1].partition("@")[0]
        link, address = f"ip link set {port}", "ip address flush pods0; ip address add dev pods0"
        assert "pods0 is down" in cause(node, "ip link set pods0 down", "ip link set pods0 up")
        assert "but 10.244.7.1/24" in cause(
            node, f"{address} 10.244.7.1/24", f"{address} 10.244.2.1/24"
        )
        assert f"has lost {port}" in cause(node, f"{link} nomaster", f"{link} master pods0")
        assert "no default route" in cause(net.pods["worker-b"], "ip route delete default", ":")


@full
@pytest.mark.parametrize("kind", ["routed", "bridged"])
def test_two_pods_of_one_node_are_tried(on, kind):
    net = on(kind)
    server, node = ApiServer(net.lab), net.lab["worker-b"]
    second = pod_networks.add(node, "10.244.2", 3, kind)

    def errors():
        found = net.findings("--kubeconfig", server.kubeconfig)
        return [f for f in found if f["id"].startswith("network.")]

    with inside(net.lab.controller):
        assert errors() == []
        if kind == "routed":
            node.run("sysctl -w net.ipv4.ip_forward=0")
        for port in re.findall(r"(veth\w+)@", node.run("ip link")) if kind == "bridged" else ():
            node.run(f"bridge link set dev {port} isolated on")
        assert second.connect("10.244.2.2", WEB, 1) != "open"
        (error,) = errors()
    assert ("Forwarding is off" if kind == "routed" else "are isolated") in error["summary"]


@full
def test_a_name_server_that_answers_with_an_error_does_not_pass(on):
    """Real CoreDNS, which knows no name."""
    net = on("routed")
    coredns.start_upstream(net.pods["worker-c"])
    query = "destination=10.244.3.2 port=53 kind=dns from_pod=10.244.2.2"
    command = ["ansible", "-i", net.lab.inventory, "worker-b", "-m", "kuberemedy.k8s.network_probe"]

    def said():
        return subprocess.run([*command, "-a", query], capture_output=True, text=True, check=True)

    wait_for(lambda: '"detail": "the answer is NXDOMAIN"' in said().stdout, 20)


@full
def test_heavy_loss_is_a_warning_with_its_rate(on):
    net = on("routed")
    drop(net.lab, "ip daddr 10.244.3.2 numgen random mod 100 < 45")
    found = []
    # Now and then every first packet passes, and nothing is measured.
    wait_for(lambda: found.extend(f for f in net.findings() if "loss" in f["id"]) or found, 90)
    assert (found[0]["severity"], "worker-c" in found[0]["summary"]) == ("warning", True)
    assert 33 <= int(found[0]["summary"].partition("%")[0]) <= 65


@full
@pytest.mark.parametrize(
    ("match", "subject", "size"),
    [("udp dport 4790 ip length > 1400", "pods", 1350),
     ("ip saddr != 10.22.76.2 ip daddr != 10.22.76.2 ip length > 1377", "nodes", 1377)],
)  # fmt: skip
def test_the_size_that_passes_is_measured(on, match, subject, size):
    net = on("vxlan")
    drop(net.lab, match)
    first = net.first_error()
    assert (first["id"], first["subject"]) == ("network.mtu", subject)
    assert f"more than {size} bytes" in first["summary"]


@full
def test_pods_behind_a_mesh_get_no_packet_and_the_variable_stops_all(on):
    net = on("routed")
    mesh = net.pods["worker-c"]
    mesh.run("iptables -t nat -A PREROUTING -p tcp -j REDIRECT --to-ports 15006")
    report = net.run("diagnose", "--json").json
    assert (report["findings"], "a mesh" in str(report["account"])) == ([], True)
    assert "[0:0] -A PREROUTING" in mesh.run("iptables-save -c -t nat")
    drop(net.lab, "tcp dport 10250")
    off = net.run("diagnose", "-e", "kuberemedy_probe_network=false")
    assert (off.code, "kuberemedy_probe_network is false" in off.out) == (0, True)


@full
def test_lost_pod_traffic_is_an_error_only_where_no_policy_can_mean_it(on):
    net = on("routed")
    drop(net.lab, "ip saddr 10.244.0.0/16")
    unknown = net.run("diagnose")
    assert (unknown.code, "a NetworkPolicy may deny it" in unknown.out) == (0, True)
    server = ApiServer(net.lab)
    with inside(net.lab.controller):
        found = net.findings("--kubeconfig", server.kubeconfig)
        assert [(f["id"], f["subject"]) for f in found if f["id"].startswith("network.")] == [
            ("network.dropped", "pod-to-pod")
        ]
        server.apply(ANTREAS_KIND)
        server.kubectl("wait", "--for=condition=Established", "crd", "--all")
        policy = {"apiVersion": "crd.antrea.io/v1beta1", "kind": "ClusterNetworkPolicy"}
        server.apply(policy | {"metadata": {"name": "deny"}})
        said = net.run("diagnose", "--kubeconfig", server.kubeconfig).out
    assert ("network.dropped" in said, "ClusterNetworkPolicy deny may" in said) == (False, True)


def test_a_probe_that_passes_outweighs_the_rules(cli, on):
    """The rules of one reading are put beside the probes of another, as if eBPF went round them."""
    net = on("routed")
    rules = "iptables -A INPUT -p tcp --dport 10250 -j DROP"
    net.lab["worker-b"].run(rules)
    net.lab["worker-c"].run(rules)
    both = ("-i", net.lab.inventory, "--only", "firewall,network")
    assert cli("snapshot", *both, "-o", "blocked.json").code == 0
    net.lab["worker-b"].run("iptables -F INPUT")
    assert cli("snapshot", *both, "-o", "open.json").code == 0
    blocked, passing = Snapshot.load("blocked.json"), Snapshot.load("open.json")
    passing.nodes["worker-b"].facts.update(blocked.nodes["worker-b"].facts)
    for snapshot, hosts in ((blocked, ["worker-b", "worker-c"]), (passing, ["worker-c"])):
        plan = make_plan(snapshot, ["firewall", "network"])
        assert [(f.host, f.key) for f in plan.errors] == [
            (host, "firewall.flow-blocked:tcp/10250") for host in hosts
        ]
        assert [step.host for step in plan.steps] == hosts


@full
def test_the_firewalls_repair_waits_for_forwarding(cli, on):
    net = on("routed")
    net.lab["worker-b"].run("sysctl -w net.ipv4.ip_forward=0; iptables -P FORWARD DROP")
    more = ("--only", "firewall", "-e", f"kuberemedy_pod_cidr={pod_networks.POD_CIDR}")
    answer = net.run("fix", "--yes", *more, "--allow", "firewall.flow-blocked:pod-to-pod")
    assert net.works(), answer.out


@full
def test_ipv6_forwarding_keeps_the_advertised_route(cli, lab):
    pods = {}
    for number, (name, node) in enumerate(lab.nodes.items(), 11):
        pods[name] = pod = Pod(node, f"fd00:{number}::2")
        node.run(
            f"""ip link add pod0 up type veth peer name eth0 netns {pod.pid}
            ip address add fd00:{number}::1/64 dev pod0 nodad
            sysctl -w net.ipv6.conf.all.forwarding={int(name != "worker-b")}"""
        )
        pod.run(
            f"""ip link set eth0 up; ip address add {pod.address}/64 dev eth0 nodad
            ip route add default via fd00:{number}::1"""
        )
        pod.listen(WEB)
        for other in {11, 12, 13} - {number}:
            node.run(f"ip route add fd00:{other}::/64 via fd00:76::{other}")
    net, node = Net(cli, lab, pods), lab["worker-b"]
    wait_for(lambda: "tentative" not in lab.controller.run("ip -6 address"), 10)
    lab.controller.python(ADVERTISE)
    wait_for(lambda: "proto ra" in node.run("ip -6 route show default"), 10)
    net.sees("network.forwarding-off:net.ipv6.conf.all.forwarding", "worker-b")
    net.fix()
    assert net.works()
    assert "proto ra" in node.run("ip -6 route show default")
    assert node.run(f"cat {OURS}").splitlines()[1:] == [
        "-net.ipv6.conf.eth0.accept_ra = 2",
        "net.ipv6.conf.all.forwarding = 1",
    ]
