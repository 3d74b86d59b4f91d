"""A kubeadm cluster with real kube-proxy and CoreDNS. The pods' own traffic is the judge."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from kuberemedy.core.snapshot import Snapshot
from lab import Lab, coredns, kubelets, network_faults
from lab.network_faults import Network, drop
from tests.support import wait_for
from tests.support.operator import Operator

pytestmark = pytest.mark.kubeadm
full = pytest.mark.full

CONFIG, FLAGS = "/var/lib/kubelet/config.yaml", "/var/lib/kubelet/kubeadm-flags.env"
SYSTEM = ("--namespace", "kube-system")
DNS_PODS = (*SYSTEM, "pods", "-lk8s-app=kube-dns")
NEWEST_DNS_LOG = "$(ls -t /var/log/pods/*coredns*/*/*.log | head -n 1)"
DENY = {
    "apiVersion": "networking.k8s.io/v1",
    "kind": "NetworkPolicy",
    "metadata": {"name": "deny"},
    "spec": {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]},
}


@pytest.fixture(scope="module")
def network():
    with Lab() as lab:
        yield Network(lab)


@pytest.fixture
def net(network):
    yield network
    network_faults.restore(network.lab)
    network.route(through_vxlan=False)


@pytest.fixture
def operator(cli, net):
    return Operator(cli, net.cluster)


@contextmanager
def broken(node, fault, repair):
    node.run(fault)
    try:
        yield
    finally:
        node.run(repair)


@contextmanager
def denied(net):
    """The bridge STANDS IN for a plugin that enforces the policy where netfilter does not see."""
    net.cluster.apply(DENY)
    pods = ", ".join(net.pods.values())
    drop(net.lab, f"ip saddr {{ {pods} }}", f"ip daddr {{ {pods} }}")
    try:
        yield
    finally:
        net.cluster.kubectl("delete", "networkpolicy/deny")
        network_faults.restore(net.lab)


def complaints(operator):
    return [each for each in operator.findings() if each["severity"] != "info"]


def restart_dns(net, *, is_ready=True):
    net.cluster.kubectl("delete", *DNS_PODS)
    if is_ready:
        wait_for(lambda: net.resolves("worker-c"), 90)


def test_a_healthy_cluster_is_quiet_and_its_report_shows_each_path(operator, net):
    wait_for(lambda: net.resolves("worker-c"), 30)
    assert net.reaches("worker-b", "worker-c")
    operator.run("snapshot", "-o", "saved.json")
    (pod,) = Snapshot.load("saved.json").nodes["worker-c"].facts["network"]["pods"]
    assert (pod["name_servers"], pod["domain"]) == ([coredns.ADDRESS], "cluster.local")
    answer = operator.cli("diagnose", "saved.json", "-v")
    assert (answer.code, "warning" in answer.out) == (0, False), answer.out
    operator.cli("report", "saved.json", "-o", "report.html")
    page = Path("report.html").read_text().partition('id="measured"')[2].partition("</section>")[0]
    for title in ("to kubelet", "to API server", "pod to pod", "Service kubernetes", "DNS Service"):
        assert (title in answer.out, title in page) == (True, True), title
    assert ("by the rules" in page, 'td class="blocked"' in page) == (True, False)
    with denied(net):
        assert not net.reaches("worker-b", "worker-c")
        answer = operator.run("diagnose")
    assert (answer.code, "NetworkPolicy default/deny may deny it" in answer.out) == (0, True)


def test_forwarding_is_fixed_and_rolled_back(operator, net):
    setting = "sysctl -w net.ipv4.ip_forward="
    with broken(net.lab["worker-c"], f"{setting}0", f"{setting}1"):
        operator.sees("network.forwarding-off:net.ipv4.ip_forward", "worker-c")
        operator.fix()
        assert (net.reaches("worker-c", "worker-b"), net.resolves("worker-c")) == (True, True)
        assert operator.run("status").code == 0
        operator.roll_back()
        assert not net.reaches("worker-c", "worker-b")


@full
def test_forwarding_is_fixed_on_every_node_at_once(operator, net):
    setting = "sysctl -w net.ipv4.ip_forward="
    with ExitStack() as stack:
        for node in net.lab.nodes.values():
            stack.enter_context(broken(node, f"{setting}0", f"{setting}1"))
        found = {each["id"] for each in complaints(operator)}
        assert found - {"network.dns-upstream"} == {"network.forwarding-off"}
        operator.fix()
        assert (net.reaches("control-a", "worker-c"), net.resolves("worker-c")) == (True, True)
        operator.roll_back()


@full
def test_a_bridge_is_filtered_again(operator, net):
    setting = "net.bridge.bridge-nf-call-iptables"
    with broken(net.lab["worker-b"], f"sysctl -w {setting}=0", f"sysctl -w {setting}=1"):
        assert not net.resolves("worker-b")
        operator.sees(f"network.bridge-unfiltered:{setting}", "worker-b")
        assert "now answered" in operator.fix().out
        assert net.resolves("worker-b")
        operator.roll_back()
        assert not net.resolves("worker-b")


@full
def test_br_netfilter_is_loaded(operator, net):
    """An empty folder STANDS IN for a kernel without the module, and a script for modprobe."""
    node, folder = net.lab["worker-b"], "/proc/sys/net/bridge"
    load = f"umount {folder}; echo 1 > {folder}/bridge-nf-call-iptables"
    node.run("rm -f /usr/sbin/modprobe /usr/bin/modprobe")
    kubelets.write(
        node, "/usr/sbin/modprobe", f"#!/bin/sh\n[ $1 = br_netfilter ] && {load}\n", "755"
    )
    unload = f"echo 0 > {folder}/bridge-nf-call-iptables; mount -t tmpfs none {folder}"
    with broken(node, unload, f"umount {folder} || :; echo 1 | tee {folder}/bridge-nf-call-*"):
        operator.sees("network.bridge-unfiltered:br_netfilter", "worker-b")
        operator.fix()
        assert net.resolves("worker-b")
        assert node.run("tail -n 1 /etc/modules-load.d/kuberemedy.conf") == "br_netfilter\n"
        operator.roll_back()
        assert not net.resolves("worker-b")
        node.run("[ ! -e /etc/modules-load.d/kuberemedy.conf ]")


@full
@pytest.mark.parametrize("fault", ["device", "arp", "reverse-path", "offload"])
def test_another_setting_is_fixed_and_rolled_back(operator, net, fault):
    node, conf = net.lab["worker-c"], "net.ipv4.conf"
    net.route(through_vxlan=True)
    script, inverse, key = {
        "device": (
            f"sysctl -w {conf}.overlay0.forwarding=0",
            ":",
            f"forwarding-off:{conf}.overlay0.forwarding",
        ),
        "arp": (
            f"sysctl -w {conf}.all.arp_ignore=2",
            f"sysctl -w {conf}.all.arp_ignore=0",
            f"arp-ignored:{conf}.all.arp_ignore",
        ),
        "reverse-path": (
            f"sysctl -w {conf}.overlay0.rp_filter=1;"
            f" ip route replace {net.blocks['worker-b']}.0/24 via {net.lab['worker-b'].address}",
            ":",
            f"reverse-path:{conf}.overlay0.rp_filter",
        ),
        "offload": (":", ":", "checksum-offload:overlay0"),
    }[fault]
    if fault == "offload":
        network_faults.spoil_checksums(net.lab)

    def works():
        """Whenever the node asks for the pod's address, the pod learns the node's for a while."""
        node.run("nsenter --net --target $(pidof httpd) ip neighbour flush all")
        return net.reaches("worker-c", "worker-b")

    with broken(node, script, inverse):
        wait_for(lambda: not works(), 10)
        operator.sees(f"network.{key}", "control-a" if fault == "offload" else "worker-c")
        operator.fix(*([f"network.{key}"] if fault == "reverse-path" else []))
        assert works()
        operator.roll_back()
        wait_for(lambda: not works(), 10)


@full
@pytest.mark.parametrize(
    ("match", "is_vxlan", "key", "host"),
    [
        ("ip daddr 10.22.76.13 tcp dport 10250", False, "dropped:tcp/10250", "worker-c"),
        ("ip saddr 10.22.76.13 tcp dport 6443", False, "dropped:tcp/6443", "worker-c"),
        ("udp dport 4790", True, "dropped:udp/4790", None),
        ("ip saddr 192.168.0.0/16 ip daddr 192.168.0.0/16", False, "dropped:pod-to-pod", None),
        ("ip daddr 192.168.0.0/16 udp dport 53", False, "dropped:udp/53", "worker-b"),
        ("ip daddr 192.168.0.0/16 tcp dport 53", False, "dropped:tcp/53", "worker-b"),
        ("udp dport 4790 ip length > 1400", True, "mtu:pods", None),
    ],
)
def test_a_fault_on_the_bridge_between_nodes_is_the_first_error(
    operator, net, match, is_vxlan, key, host
):
    net.route(through_vxlan=is_vxlan)
    drop(net.lab, match)
    operator.sees(f"network.{key}", host)


@full
def test_a_missing_route_and_an_overlapping_network_are_named(operator, net):
    node, block = net.lab["worker-c"], net.blocks["worker-b"]
    node.run(f"ip route delete {block}.0/24")
    operator.sees(f"network.route-missing:{block}.0/24", "worker-c")
    docker = f"ip link add docker0 up type bridge; ip address add {block}.200/24 dev docker0"
    with broken(node, docker, "ip link delete docker0"):
        operator.sees(f"network.ranges-overlap:{block}.0/24", "worker-c")


@full
def test_a_tunnel_on_the_wrong_address_is_named(operator, net):
    net.route(through_vxlan=True)
    mac = f"66:00:00:00:00:{int(net.blocks['worker-c'].rpartition('.')[2]):02x}"
    for name in ("control-a", "worker-b"):
        net.lab[name].run(f"bridge fdb replace {mac} dev overlay0 dst 10.0.2.15")
    nat = "ip link add nat0 up type veth; ip address add 10.0.2.15/24 dev nat0"
    moved = f"{nat}; ip link set overlay0 type vxlan local 10.0.2.15"
    with broken(net.lab["worker-c"], moved, "ip link delete nat0"):
        assert not net.reaches("worker-c", "worker-b")
        operator.sees("network.plugin-address:overlay0", "worker-c")


@full
def test_a_node_on_the_wrong_address_is_named(operator, net):
    node = net.lab["worker-c"]

    def moved(old, new):
        return f"sed -i 's/--node-ip={old}/--node-ip={new}/' {FLAGS}; systemctl restart kubelet"

    def is_at(address):
        return address in net.cluster.kubectl("get", "node/worker-c", "-owide")

    nat = "ip link add nat0 up type veth; ip address add 10.0.2.15/24 dev nat0; "
    back = f"{moved('10.0.2.15', node.address)}; ip link delete nat0"
    with broken(node, nat + moved(node.address, "10.0.2.15"), back):
        wait_for(lambda: is_at("10.0.2.15"), 60)
        first = operator.sees("network.node-address:10.0.2.15", "worker-c")
        assert f"--node-ip={node.address}" in first["remedy"]
    wait_for(lambda: is_at(node.address), 60)


@full
def test_a_kube_proxy_that_is_gone_is_named(operator, net):
    def place(selector):
        patch = f'{{"spec":{{"template":{{"spec":{{"nodeSelector":{{"absent":{selector}}}}}}}}}}}'
        net.cluster.kubectl(*SYSTEM, "patch", "daemonset/kube-proxy", "--patch", patch)

    node = net.lab["worker-c"]
    place('"true"')
    try:
        wait_for(lambda: not node.run("pidof kube-proxy", check=False), 60)
        node.run("iptables -t nat -F; iptables -t nat -X")
        assert not net.resolves("worker-c")
        operator.sees("network.kube-proxy:kube-proxy", "worker-c")
    finally:
        place("null")
        wait_for(lambda: net.resolves("worker-c"), 90)


@full
def test_dns_with_no_pod_or_a_dead_upstream_is_named(operator, net):
    drop(net.lab, f"ip daddr {net.upstream.address}")
    operator.sees(f"network.dns-upstream:{net.upstream.address}", None)
    network_faults.restore(net.lab)
    net.cluster.kubectl(*SYSTEM, "scale", "deployment/coredns", "--replicas=0")
    try:
        wait_for(lambda: not net.cluster.kubectl("get", *DNS_PODS), 60)
        operator.sees("network.dns-down:kube-dns", None)
    finally:
        net.cluster.kubectl(*SYSTEM, "scale", "deployment/coredns", "--replicas=1")
        wait_for(lambda: net.resolves("worker-c"), 90)


@full
def test_a_kubelet_with_the_wrong_dns_address_and_domain_is_named(operator, net):
    def changed(*pairs):
        edits = ";".join(f"s/{old}/{new}/" for old, new in pairs)
        return f"sed -i '{edits}' {CONFIG}; systemctl restart kubelet"

    pairs = (coredns.ADDRESS, "10.96.0.53"), ("cluster.local", "corp.local")
    with broken(net.lab["worker-c"], changed(*pairs), changed(*map(reversed, pairs))):
        assert {(f["id"], f["subject"], f["host"]) for f in complaints(operator)} == {
            ("network.dns-address", "10.96.0.53", "worker-c"),
            ("network.dns-wrong-answer", "corp.local", "worker-c"),
        }


@full
def test_a_stopped_kube_proxy_and_a_missing_plugin_are_named(operator, net):
    ptp = "/usr/lib/cni/ptp"
    fault = f"kill -STOP $(pidof kube-proxy); mv {ptp} {ptp}.old"
    with broken(net.lab["worker-c"], fault, f"kill -CONT $(pidof kube-proxy); mv {ptp}.old {ptp}"):
        assert {(each["id"], each["subject"]) for each in complaints(operator)} == {
            ("network.kube-proxy", "kube-proxy"),
            ("node.cni-config", ptp),
        }


def test_a_loop_is_ended_by_the_right_resolver_file(operator, net):
    node = net.lab["worker-b"]
    good = node.run(f"cat {CONFIG}")
    node.run("echo 'nameserver 127.0.0.53' > /etc/resolv.conf")
    kubelets.write(node, CONFIG, bad := good.replace(coredns.RESOLVER, "/etc/resolv.conf"))
    node.run("systemctl restart kubelet")
    restart_dns(net, is_ready=False)
    wait_for(lambda: node.run("grep -rl plugin/loop /var/log/pods", check=False), 90)
    assert [(each["id"], each["host"]) for each in complaints(operator)] == [
        ("network.dns-loop", "worker-b")
    ]
    operator.fix()
    assert node.run(f"cat {CONFIG}") == good
    wait_for(lambda: net.resolves("worker-c"), 30)
    operator.roll_back()
    assert node.run(f"cat {CONFIG}") == bad
    # The kubelet has started the pod anew, and it has found the loop again.
    wait_for(lambda: node.run(f"grep plugin/loop {NEWEST_DNS_LOG}", check=False), 60)
    assert not net.resolves("worker-c")
    kubelets.write(node, CONFIG, good)
    node.run("systemctl restart kubelet")
    restart_dns(net)


@full
@pytest.mark.parametrize("is_busy", [False, True])
@pytest.mark.parametrize("is_denied", [False, True])
def test_twenty_runs_on_a_healthy_cluster_give_no_error(operator, net, is_busy, is_denied):
    operator.waits_until_healthy(60)
    spin = [sys.executable, "-c", "while True: pass"]
    with ExitStack() as stack:
        for busy in [subprocess.Popen(spin) for _ in range(os.cpu_count()) if is_busy]:
            stack.callback(busy.wait)
            stack.callback(busy.kill)
        if is_denied:
            stack.enter_context(denied(net))
        assert [complaints(operator) for _ in range(5)] == [[]] * 5


def test_a_kube_proxy_and_a_dns_that_are_refused_by_the_api_server_are_named(operator, net):
    kubectl, names = net.cluster.kubectl, ("kubeadm:node-proxier", "system:coredns")
    proxy = (*SYSTEM, "pods", "-lk8s-app=kube-proxy", "--field-selector=spec.nodeName=worker-c")
    bindings = kubectl("get", "clusterrolebindings", *names, "-ojson")

    def refused():
        return {(f["id"], f["host"]) for f in complaints(operator) if "forbid" in str(f)}

    kubectl("delete", "clusterrolebindings", *names)
    try:
        kubectl("delete", *proxy)
        restart_dns(net, is_ready=False)
        wait_for(lambda: refused() >= {("network.kube-proxy", "worker-c")}, 60)
        wait_for(lambda: refused() >= {("network.dns-down", None)}, 30)
    finally:
        kubectl("create", "-f-", stdin=bindings)
        kubectl("delete", *proxy)
        restart_dns(net)
    wait_for(lambda: not complaints(operator), 90)


@full
def test_a_dns_pod_that_is_ready_and_cut_off_from_the_api_server_is_named(operator, net):
    node, server = net.lab["worker-b"], net.lab["control-a"].address
    pod = net.cluster.kubectl("get", *DNS_PODS, "-ojsonpath={.items[0].status.podIP}")
    rule = f"FORWARD -s {pod} -d {server} -p tcp -j REJECT --reject-with icmp-host-unreachable"
    kill = "nsenter -n -t $(pidof coredns) ss -K dport 443"
    with broken(node, f"iptables -I {rule}; {kill}", f"iptables -D {rule}"):
        assert net.resolves("worker-c")
        wait_for(lambda: "network.dns-stale" in {f["id"] for f in complaints(operator)}, 120)
    assert complaints(operator) == []
