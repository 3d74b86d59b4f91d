"""What pods can reach on a node after their fix. lab.calico stands in for Calico."""

import pytest

from kuberemedy import Cluster
from lab import Lab, calico, faults
from lab.cluster import SUBNET, SUBNET6
from tests.support import planned
from tests.support.firewall.firewalld import files

pytestmark = pytest.mark.lab

TWO_NODES = {"control-a": ["kube_control_plane", "etcd"], "worker-b": ["kube_node"]}
SSH, API, ETCD, METRICS = 22, 6443, 2379, 9100
PORTS = (SSH, API, ETCD, 2380, faults.KUBELET, METRICS, 8080, 8443)
FROM_PODS = f"family=ipv4 source address={calico.POD_CIDR}"
_OPEN_PORTS = """
import socket, sys, threading
def connect(port):
    try:
        socket.create_connection((sys.argv[1], int(port)), 0.9).close()
        sys.stdout.write(port + " ")
    except OSError:
        pass
for port in sys.argv[2:]:
    threading.Thread(target=connect, args=[port]).start()
"""
_PING = """
import socket, sys
raw = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)
raw.settimeout(1)
raw.sendto(bytes([8, 0, 0xF7, 0xFF, 0, 0, 0, 0]), (sys.argv[1], 0))
print(raw.recv(100)[20] == 0)
"""


@pytest.fixture
def lab():
    with Lab(TWO_NODES) as made:
        yield made


@pytest.fixture
def pods(lab):
    made = faults.calico_on_firewalld(lab, "nftables")
    for port in {*PORTS} - {SSH, faults.KUBELET}:
        lab["control-a"].listen(port)
    return made


def reach(pod, address):
    return {int(port) for port in pod.python(_OPEN_PORTS, address, *PORTS).split()}


def answers_ping(pod, address):
    return pod.python(_PING, address).strip() == "True"


def between(pods):
    return pods["worker-b"].connect(pods["control-a"].address, faults.WEB)


def configure(node, *settings):
    node.run("\n".join(f"firewall-cmd --permanent {each}" for each in settings))
    reload(node)


def reload(node):
    node.run("firewall-cmd --reload; sh -e /run/felix")


def state(node):
    return files(node), node.run("firewall-cmd --list-all-zones")


def ids(report):
    return {finding.id.removeprefix("firewall.") for finding in report.findings}


def cluster(lab, **variables):
    given = {f"kuberemedy_{name}": value for name, value in variables.items()}
    return Cluster(lab.inventory, only=["firewall"], variables=given)


def test_pods_are_forwarded_and_reach_only_what_they_need_or_had(lab, pods, cli):
    node, pod = lab["control-a"], pods["control-a"]
    before = state(node)
    assert reach(pod, node.address) == {SSH}
    answer = cli("fix", "-i", lab.inventory, "--only", "firewall", "--yes", "--json")
    assert answer.code == 0
    for _ in ("running", "after a reload"):
        assert (between(pods), reach(pod, node.address)) == ("open", {SSH, API})
        assert reach(pods["worker-b"], "192.168.1.0") == {SSH, API}
        assert answers_ping(pod, node.address)
        reload(node)
    steps = [step for step in answer.json["steps"] if step["host"] == "control-a"]
    effects = [line for step in steps if ":pod" in step["id"] for line in step["effect"]]
    assert [line for line in effects if line.startswith("Newly allowed")] == [
        "Newly allowed: all forwarded traffic from 192.168.0.0/16.",
        "Newly allowed: tcp/6443 from 192.168.0.0/16.",
    ]

    flows = [{"name": "metrics", "ports": METRICS, "from": "pods", "to": "control-a"}]
    later = cluster(lab, extra_flows=flows).fix()
    assert (later.exit_code, [step.id.split(":")[2] for step in later.steps]) == (0, ["metrics"])
    assert not {"not-lasting", "firewalld-drift", "pods-reach-every-port"} & ids(later)
    assert reach(pod, node.address) == {SSH, API, METRICS}

    for run in (later.id, answer.json["id"]):
        assert cluster(lab).rollback(run).exit_code == 0
    assert (state(node), reach(pod, node.address)) == (before, {SSH})


@pytest.mark.full
def test_the_old_zones_rules_are_carried_over_and_those_of_trusted_do_not_apply(lab, pods):
    node, pod, admin = lab["control-a"], pods["control-a"], lab.controller
    configure(
        node,
        f"--zone trusted --add-source {admin.address}",
        f"--zone trusted --add-port {ETCD}/tcp",
        "--zone trusted --add-interface eth7",
        "--zone trusted --add-rich-rule 'rule port port=8080 protocol=tcp reject'",
        "--add-port 8080/tcp",
        "--add-icmp-block echo-request",
        f"--add-forward-port port=8443:proto=tcp:toport=2380:toaddr={node.address}",
        "--add-rich-rule 'rule port port=10250 protocol=tcp accept limit value=50/s'",
        f"--add-rich-rule 'rule {FROM_PODS} port port=9200 protocol=tcp reject'",
    )
    node.run(f"firewall-cmd --add-port {METRICS}/tcp")
    kept, admins = {SSH, 8080, 8443, faults.KUBELET}, reach(admin, node.address)
    assert reach(pod, node.address) == {*kept, METRICS}

    assert cluster(lab).fix().exit_code == 0
    assert (between(pods), reach(pod, node.address)) == ("open", {*kept, API, METRICS})
    assert (reach(admin, node.address), answers_ping(pod, node.address)) == (admins, False)
    assert "50/s" in node.run("firewall-cmd --zone trusted --list-rich-rules")
    reload(node)
    assert (between(pods), reach(pod, node.address)) == ("open", {*kept, API})

    # The rule against this port was meant, and still is in the new zone.
    flows = [{"name": "search", "ports": 9200, "from": "pods", "to": "control-a"}]
    risks = [risk for step in cluster(lab, extra_flows=flows).plan().steps for risk in step.risks]
    assert [risk.allow for risk in risks] == ["firewall.flow-blocked:pods/tcp/9200"]


@pytest.mark.full
def test_pods_behind_a_trusted_interface_lose_nothing_and_the_others_gain_nothing(lab, pods):
    node = lab["control-a"]
    configure(node, "--zone trusted --add-interface cali+")
    assert cluster(lab).fix().exit_code == 0
    assert (between(pods), reach(pods["control-a"], node.address)) == ("open", {*PORTS})
    assert reach(pods["worker-b"], "192.168.1.0") == {SSH}


@pytest.mark.full
def test_each_of_several_pod_networks_is_closed_over_ipv6_too(lab, pods):
    for number, (name, node) in enumerate(lab.nodes.items(), 1):
        device, other = f"cali192168{number}5", 3 - number
        node.run(
            f"""echo 1 > /proc/sys/net/ipv6/conf/all/forwarding
            ip address add fe80::1/64 dev {device} nodad
            ip route add fd00:10:{number}::5 dev {device}
            ip route add blackhole fd00:10:{number}::/64
            ip route add fd00:10:{other}::/64 via {SUBNET6}:1{other}
            ip route add 10.244.{number}.5 dev {device}
            ip route add 10.244.{other}.0/24 via {SUBNET}.1{other}"""
        )
        pods[name].run(
            f"""ip address add fd00:10:{number}::5/128 dev eth0 nodad
            ip route add default via fe80::1 dev eth0
            ip address add 10.244.{number}.5/32 dev eth0
            ip route add 192.168.{number}.0 via 169.254.1.1 src 10.244.{number}.5"""
        )
    own = f"{{{{ ansible_host }}}},{SUBNET6}:{{{{ ansible_host.split('.')[-1] }}}}"
    networks = [calico.POD_CIDR, "10.244.0.0/16", "fd00:10::/32"]
    inventory = lab.write_inventory(kuberemedy_node_address=own, kuberemedy_pod_cidr=networks)
    run = Cluster(inventory, only=["firewall"]).fix()
    assert run.exit_code == 0, [change.detail for change in run.changes]
    reload(lab["control-a"])
    assert pods["worker-b"].connect("fd00:10:1::5", faults.WEB, 3) == "open"
    assert reach(pods["control-a"], f"{SUBNET6}:11") == {SSH}
    assert reach(pods["control-a"], "192.168.1.0") == {SSH, API}


@pytest.mark.full
def test_the_commands_for_pasted_rules_do_the_same(lab, pods):
    node, pod = lab["control-a"], pods["control-a"]
    configure(node, f"--add-port {API}/tcp")
    before = node.run("firewall-cmd --list-all-zones")
    for each in lab.nodes.values():
        pasted = each.run("iptables-save; nft list table inet firewalld")
        variables = {"cni_modes": ["vxlan"], "node_cidrs": f"{SUBNET}.0/24"}
        variables["control_plane_cidrs"] = node.address
        steps = planned(pasted, pod_cidr=calico.POD_CIDR, **variables).steps
        assert not any(step.risks for step in steps)
        each.run("\n".join(line for step in steps for line in step.commands))
        if each is node:
            undo = [line for step in steps[::-1] for line in step.undo_commands]
    assert (between(pods), reach(pod, node.address)) == ("open", {SSH, API})
    node.run("\n".join(undo))
    assert node.run("firewall-cmd --list-all-zones") == before


@pytest.mark.full
def test_an_earlier_releases_fix_is_reported_with_commands_that_close_the_ports(lab, pods):
    node, pod = lab["control-a"], pods["control-a"]
    assert cluster(lab).fix().exit_code == 0
    # What that release left: the source alone, and a journal that says so.
    node.run(
        """firewall-cmd --zone trusted --list-rich-rules | while read -r rule; do
          firewall-cmd --zone trusted --remove-rich-rule "$rule"; done
        sed -i "s/, and keep the node's closed ports closed to it//" \\
          $(find /var/lib/kuberemedy -name '*.json')"""
    )
    assert reach(pod, node.address) == {*PORTS}
    (found,) = [f for f in cluster(lab).diagnose().findings if f.id.endswith("every-port")]
    assert (found.host, found.subject) == ("control-a", calico.POD_CIDR)
    node.run("\n".join(found.remedy.splitlines()[1:]))
    assert (between(pods), reach(pod, node.address)) == ("open", {API, faults.KUBELET})
    assert "pods-reach-every-port" not in ids(cluster(lab).diagnose())


@pytest.mark.full
@pytest.mark.parametrize("backend", ["nftables", "iptables"])
def test_without_an_overlay_the_control_plane_reaches_pods_and_no_closed_port(lab, backend):
    pod = faults.calico_on_firewalld(lab, backend, vxlan=False)["worker-b"]
    control, worker = lab.nodes.values()
    worker.listen(METRICS)
    before = state(worker)
    assert control.connect(pod.address, faults.WEB) != "open"
    run = cluster(lab).fix()
    assert run.exit_code == 0
    for _ in ("running", "after a reload"):
        assert control.connect(pod.address, faults.WEB) == "open"
        assert control.connect(pod.address, calico.DENIED_BY_POLICY) != "open"
        assert reach(control, worker.address) == {SSH, faults.KUBELET}
        reload(worker)
    assert not {"not-lasting", "firewalld-drift", "pods-reach-every-port"} & ids(run)

    flows = [{"name": "metrics", "ports": METRICS, "from": "control-a", "to": "worker-b"}]
    later = cluster(lab, extra_flows=flows).fix()
    assert (later.exit_code, reach(control, worker.address)) == (0, {SSH, faults.KUBELET, METRICS})
    for each in (later, run):
        assert cluster(lab).rollback(each.id).exit_code == 0
    assert state(worker) == before
