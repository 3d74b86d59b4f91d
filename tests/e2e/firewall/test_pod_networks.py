"""Pod networks that the product has no name for, judged by the pods' own connections."""

import json

import pytest

from lab import Lab, calico, faults, images, pod_networks, proxies
from lab.api_server import ApiServer
from lab.boxes import PYTHON
from lab.cluster import SUBNET6
from lab.kubeadm import Kubeadm
from tests.support import wait_for
from tests.support.firewall.variants import full

pytestmark = pytest.mark.lab

TWO_NODES = {"control-a": ("kube_control_plane", "etcd"), "worker-b": ("kube_node",)}
SERVICE, API_SERVICE = "10.96.0.80", "10.96.0.1"


def run(cli, command, lab, *more):
    return cli(command, "-i", lab.inventory, "--only=firewall", "--json", *more)


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        ("vxlan", "nftables"),
        full("vxlan", "iptables"),
        full("routed", "iptables"),
        full("routed", "nftables"),
        full("bridged", "iptables"),
        full("bridged", "nftables"),
    ],
)
def test_a_default_deny_firewall_is_fixed_with_no_variable(cli, kind, mode):
    with Lab(TWO_NODES) as lab:
        pods, server = pod_networks.wire(lab, kind), ApiServer(lab)
        near, far = pods["control-a"], pods["worker-b"]
        near.listen(faults.WEB)
        far.listen(faults.WEB)
        proxies.add_service(server, SERVICE, near.address, faults.WEB)
        proxies.start_kube_proxy(server, mode, pod_networks.POD_CIDR)

        def traffic():
            return {
                near.connect(far.address, faults.WEB),
                far.connect(near.address, faults.WEB),
                far.connect(SERVICE, faults.WEB),
                far.connect(API_SERVICE, 443),
                near.connect(API_SERVICE, 443),
                lab["control-a"].connect(far.address, faults.WEB),
            }

        wait_for(lambda: traffic() == {"open"})
        healthy = run(cli, "diagnose", lab)
        assert (healthy.code, healthy.json["findings"]) == (0, [])

        faults.default_deny(lab)
        assert traffic() == {"dropped"}
        assert (run(cli, "fix", lab, "--yes").code, traffic()) == (0, {"open"})
        assert lab.controller.connect(lab["control-a"].address, 6443) == "dropped"
        assert near.connect(lab["control-a"].address, 10256) == "dropped"
        assert far.connect(lab["control-a"].address, 10256) == "dropped"

        # It is stopped first, so that it cannot write its rules again.
        wipe = "nft flush table ip kube-proxy" if mode == "nftables" else "iptables -t nat -F"
        wipe += " PREROUTING" if (kind, mode) == ("vxlan", "iptables") else ""
        lab["worker-b"].run(f"kill -STOP $(cat /run/kube-proxy.pid); {wipe}")
        assert far.connect(SERVICE, faults.WEB) != "open"
        errors = [f for f in run(cli, "diagnose", lab).json["findings"] if f["severity"] == "error"]
        assert [(f["host"], f["id"]) for f in errors] == [("worker-b", "firewall.chains-wiped")]


@pytest.mark.cluster
@pytest.mark.parametrize(("kind", "mode"), [("routed", "iptables"), full("vxlan", "nftables")])
def test_rules_that_stop_only_services_or_a_nodes_own_connections(cli, kind, mode):
    with Lab(TWO_NODES) as lab:
        pods, server = pod_networks.wire(lab, kind), ApiServer(lab)
        (control, worker), (near, far) = lab.nodes.values(), pods.values()
        for pod in (near, far):
            pod.listen(faults.WEB)
        proxies.add_service(server, SERVICE, near.address, faults.WEB)
        proxies.start_kube_proxy(server, mode, pod_networks.POD_CIDR)
        service, api = (far, SERVICE, faults.WEB), (worker, control.address, 6443)
        wait_for(lambda: far.connect(*service[1:]) == "open")

        def break_with(node, rule, connection, subject):
            node.run(f"iptables {rule}")
            assert connection[0].connect(*connection[1:]) != "open"
            plan = run(cli, "plan", lab).json
            errors = {f["subject"]: f for f in plan["findings"] if f["severity"] == "error"}
            assert rule.rpartition("-j ")[2].split()[0] in str(errors[subject]["evidence"]).replace(
                "CT --notrack", "NOTRACK"
            )
            return plan["steps"]

        for node, rule, connection, subject in (
            (worker, "-I PREROUTING -t raw -s 10.244.0.0/16 -j NOTRACK", service, "pods/services"),
            (worker, "-I FORWARD -m conntrack --ctstate DNAT -j DROP", service, "pods/services"),
            (
                control,
                "-I PREROUTING -t nat -p tcp --dport 6443 -j REDIRECT --to-ports 8443",
                api,
                "tcp/6443",
            ),
        ):
            assert break_with(node, rule, connection, subject) == []
            node.run(f"iptables {rule.replace('-I', '-D')}")

        own, other = (worker, far.address, faults.WEB), (near, far.address, faults.WEB)
        break_with(worker, "-A PREROUTING -t raw -d 10.96.0.0/12 -j DROP", service, "pods/services")
        break_with(worker, "-A OUTPUT -d 10.244.0.0/16 -j REJECT", own, "node-to-own-pods")
        worker.run("iptables -A FORWARD -p tcp -m multiport --ports 443,6443 -j ACCEPT")
        worker.run("iptables -A FORWARD -p udp --dport 53 -j ACCEPT")
        break_with(worker, "-A FORWARD -j DROP", other, "pod-to-pod")
        fixed = run(cli, "fix", lab, "--yes", "--allow=firewall.flow-blocked:node-to-own-pods")
        assert fixed.code == 0
        for source, *to in (service, own, other, (control, far.address, faults.WEB)):
            assert source.connect(*to) == "open"
        verified = {how for change in fixed.json["changes"] for how in change["proofs"].values()}
        assert not [how for how in verified if "model" in how]


@pytest.mark.cluster
@pytest.mark.parametrize("kind", ["routed", full("vxlan")])
def test_faults_of_replies_source_nat_and_connection_tracking(cli, kind):
    with Lab(TWO_NODES) as lab:
        pods, server = pod_networks.wire(lab, kind), ApiServer(lab)
        (control, worker), (near, far) = lab.nodes.values(), pods.values()
        near.listen(443)
        worker.listen(10250)
        worker.run(f"ip route replace 10.96.0.0/12 via {control.address}")
        proxies.start_kube_proxy(server, "nftables", pod_networks.POD_CIDR)
        api, service = (worker, control.address, 6443), (worker, API_SERVICE, 443)
        between = far, near.address, 443
        wait_for(lambda: worker.connect(*service[1:]) == "open")

        def break_with(connection, *changes):
            for node in lab.nodes.values():
                node.run("iptables -P FORWARD ACCEPT; iptables -F")
                node.run("iptables -F -t raw; iptables -F -t nat")
            assert connection[0].connect(*connection[1:]) == "open"
            for node, rule in changes:
                node.run(f"iptables {rule}")
            assert connection[0].connect(*connection[1:]) != "open"

        def diagnosis(cause):
            found = run(cli, "diagnose", lab)
            return found.code, cause in str(found.json["findings"])

        def fixed(connection, *more):
            return run(cli, "fix", lab, "--yes", *more).code, connection[0].connect(*connection[1:])

        break_with(api, (worker, "-t nat -A POSTROUTING -p tcp -j SNAT --to-source 10.22.76.99"))
        assert diagnosis("which this node does not have") == (3, True)
        break_with(
            api,
            (control, "-t raw -A PREROUTING -p tcp --dport 6443 -j NOTRACK"),
            (control, "-A OUTPUT -m conntrack --ctstate INVALID -j DROP"),
        )
        assert diagnosis("in one direction only") == (1, True)
        break_with(
            between, (worker, "-t nat -A PREROUTING -p tcp --dport 443 -j REDIRECT --to-ports 8443")
        )
        assert diagnosis("'pod-to-pod'") == (1, True)
        break_with(service, (worker, "-t raw -A OUTPUT -d 10.96.0.0/12 -j DROP"))
        assert fixed(service, "--allow=firewall.flow-blocked:service/tcp/443") == (0, "open")
        break_with(
            between,
            (worker, "-A FORWARD -m conntrack --ctstate NEW -j ACCEPT"),
            (worker, "-A FORWARD -i eth0 -m conntrack --ctstate ESTABLISHED -j ACCEPT"),
            (worker, "-P FORWARD DROP"),
            (control, "-A FORWARD -m conntrack --ctstate NEW -j ACCEPT"),
            (control, "-P FORWARD DROP"),
        )
        assert (*fixed(between), far.connect(API_SERVICE, 443)) == (0, "open", "open")
        if kind == "routed":
            break_with(
                between,
                (worker, "-t nat -A POSTROUTING -o eth0 -j MASQUERADE"),
                (control, f"-A FORWARD -s {pod_networks.POD_CIDR} -j ACCEPT"),
                (control, "-P FORWARD DROP"),
            )
            assert fixed(between) == (0, "open")


@pytest.mark.full
def test_the_ipv6_of_dual_stack_pods_is_fixed_with_no_variable(cli):
    with Lab(TWO_NODES) as lab:
        pods = pod_networks.wire(lab, "vxlan")
        (control, worker), (near, far) = lab.nodes.values(), pods.values()
        for node, pod, own, other in ((control, near, 1, 2), (worker, far, 2, 1)):
            node.run(
                f"""echo 1 > /proc/sys/net/ipv6/conf/all/forwarding
                ip address add fd00:244:{own}::1/64 dev pods0 nodad
                ip route add fd00:244:{other}::/64 via {SUBNET6}:{10 + other}"""
            )
            pod.run(
                f"""ip address add fd00:244:{own}::2/64 dev eth0 nodad
                ip route add default via fd00:244:{own}::1"""
            )
        far.listen(faults.WEB)

        def traffic():
            for box in (control, worker, near, far):
                box.run("ip -6 neighbour flush all")
            return near.connect("fd00:244:2::2", faults.WEB, 3)

        wait_for(lambda: traffic() == "open")
        assert run(cli, "diagnose", lab).json["findings"] == []
        control.run("ip6tables -A INPUT -i eth0 -j ACCEPT; ip6tables -P INPUT DROP")
        worker.run("ip6tables -P FORWARD DROP")
        assert traffic() != "open"
        assert (run(cli, "fix", lab, "--yes").code, traffic()) == (0, "open")


@pytest.mark.cluster
def test_a_control_plane_that_cannot_reach_itself_is_fixed(cli):
    with Lab(TWO_NODES) as lab:
        node = lab["control-a"]
        ApiServer(lab)
        node.run("iptables -A INPUT -s 127.0.0.0/8 -j DROP")
        assert node.connect("127.0.0.1", 2379) == "dropped"
        (step,) = run(cli, "plan", lab).json["steps"]
        assert step["mends"] == ["firewall.flow-blocked:loopback/tcp/2379"]
        fixed = run(cli, "fix", lab, "--yes", "--allow", step["mends"][0])
        assert (fixed.code, node.connect("127.0.0.1", 2379)) == (0, "open")


@pytest.mark.full
def test_calicos_cross_subnet_mode_is_fixed_on_the_wire(cli):
    """lab.calico stands in for Calico."""
    with Lab(TWO_NODES) as lab:
        pods = calico.wire_pods(lab, vxlan=True, cross_subnet=True)
        near, far = pods.values()
        far.listen(faults.WEB)
        far.listen(calico.DENIED_BY_POLICY)
        for node in lab.nodes.values():
            node.run(
                """iptables -A FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
                iptables -A FORWARD -i cali+ -j ACCEPT
                iptables -A FORWARD -i vxlan.calico -j ACCEPT; iptables -A FORWARD -j DROP"""
            )
            calico.install_rules(node)
        assert near.connect(far.address, faults.WEB) == "dropped"
        assert run(cli, "fix", lab, "--yes").code == 0
        assert near.connect(far.address, faults.WEB) == "open"
        assert near.connect(far.address, calico.DENIED_BY_POLICY) == "dropped"


@pytest.mark.full
@pytest.mark.kubeadm
def test_the_ptp_network_of_a_real_cluster_is_fixed_with_no_variable(cli):
    with Lab(TWO_NODES) as lab:
        cluster, addresses = Kubeadm(lab, kube_proxy=True), {}
        for name in lab.nodes:
            placed = "--overrides=" + json.dumps({"spec": {"nodeName": name}})
            serve = "/bin/busybox", "httpd", "-f", "-p", str(faults.WEB)
            cluster.kubectl("run", name, f"--image={images.pause().name}", placed, "--", *serve)
            cluster.kubectl("wait", "--for=condition=Ready", f"pod/{name}", "--timeout=180s")
            addresses[name] = cluster.kubectl("get", "pod", name, "-o=jsonpath={.status.podIP}")
        api = cluster.kubectl("get", "service", "kubernetes", "-o=jsonpath={.spec.clusterIP}")

        def connects(name, address, port):
            """From inside the pod's network, since `kubectl exec` may be blocked too."""
            program = f"import socket; socket.create_connection(('{address}', {port}), 2); print(1)"
            enter = "nsenter --net --target $(pgrep -of '^/bin/busybox httpd')"
            return bool(lab[name].run(f'{enter} {PYTHON} -c "{program}"', check=False))

        def traffic():
            pairs = (("control-a", "worker-b"), ("worker-b", "control-a"))
            between = {connects(a, addresses[b], faults.WEB) for a, b in pairs}
            return between | {connects(name, api, 443) for name in lab.nodes}

        wait_for(lambda: traffic() == {True})
        healthy = run(cli, "diagnose", lab)
        assert (healthy.code, healthy.json["findings"]) == (0, [])
        faults.default_deny(lab)
        assert traffic() == {False}
        assert (run(cli, "fix", lab, "--yes").code, traffic()) == (0, {True})
