"""Overlays, pods and IPv6, with real packets. lab.calico stands in for Calico."""

import pytest

from kuberemedy import Cluster
from lab import calico
from lab.cluster import SUBNET6
from tests.support import BASICS, DROP_ALL, all_rules, native, states, table
from tests.support.firewall.variants import full

pytestmark = pytest.mark.lab

NODE_PORTS = "-A INPUT -p tcp -m multiport --dports 179,2379,2380,6443,10250 -j ACCEPT"


def load(lab, *rules):
    for node in lab.nodes.values():
        node.run("iptables-restore", stdin=table(*BASICS, NODE_PORTS, *rules))
        calico.install_rules(node)


def verifications(run):
    return {what: how for change in run.changes for what, how in change.proofs.items()}


def test_a_blocked_overlay_is_opened_at_both_ends_first(lab):
    load(lab, DROP_ALL)
    pods = calico.wire_pods(lab, vxlan=True)
    # Calico accepts its overlay in iptables. That does not help in another table.
    closed = native("policy drop;", "meta l4proto tcp accept")
    for node in lab.nodes.values():
        node.run("nft -f -", stdin=closed)
    pods["worker-c"].listen(80)
    assert pods["worker-b"].connect(pods["worker-c"].address, 80) == "dropped"
    run = Cluster(lab.inventory).fix()
    assert run.exit_code == 0
    assert [change.id for change in run.changes].count(run.changes[0].id) == 2
    assert set(verifications(run).values()) == {"the probe was seen to arrive"}
    assert pods["worker-b"].connect(pods["worker-c"].address, 80) == "open"


def test_pod_traffic_is_verified_from_a_pod(lab):
    for node in lab.nodes.values():
        node.run("iptables -P FORWARD DROP")
    pods = calico.wire_pods(lab)
    pods["worker-c"].listen(80)
    assert pods["worker-b"].connect(pods["worker-c"].address, 80) == "dropped"
    run = Cluster(lab.inventory, variables={"kuberemedy_pod_cidr": calico.POD_CIDR}).fix()
    assert run.exit_code == 0
    assert any("from a pod on" in what for what in verifications(run))
    assert pods["worker-b"].connect(pods["worker-c"].address, 80) == "open"
    assert ":FORWARD DROP" in lab["worker-b"].rules()


@pytest.mark.full
def test_ip_in_ip_is_verified_with_raw_packets(lab):
    load(lab, DROP_ALL)
    run = Cluster(lab.inventory, variables={"kuberemedy_cni_modes": ["bgp", "ipip"]}).fix()
    assert run.exit_code == 0
    assert all("IP protocol 4" in what for what in verifications(run))
    assert set(verifications(run).values()) == {"the probe was seen to arrive"}


@pytest.mark.full
def test_the_senders_own_output_chain(lab):
    lab["worker-b"].listen(10250)
    lab["control-a"].run(
        "iptables-restore",
        stdin=table(
            "-A OUTPUT -o lo -j ACCEPT",
            "-A OUTPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT",
            "-A OUTPUT -j REJECT",
        ),
    )
    run = Cluster(lab.inventory).fix()
    assert (run.exit_code, states(run)) == (0, {"control-a": "confirmed"})
    assert lab["control-a"].connect(lab["worker-b"].address, 10250) == "open"


@pytest.mark.full
@pytest.mark.parametrize(
    "first", [full(["-A INPUT -p ipv6-icmp -j ACCEPT"]), []], ids=["", "no ICMP"]
)
def test_ipv6(lab, first):
    address = f"{SUBNET6}:12"
    rules = table(*first, *BASICS, DROP_ALL)
    lab["worker-b"].run("ip6tables-restore", stdin=rules)
    lab["worker-b"].listen(10250)
    before = all_rules(lab, "ip6tables")
    own = f"{SUBNET6}:{{{{ ansible_host.split('.')[-1] }}}}"
    cluster = Cluster(lab.write_inventory(kuberemedy_node_address=own))
    assert lab["control-a"].connect(address, 10250) == "dropped"
    assert cluster.fix().exit_code == 0
    assert lab["control-a"].connect(address, 10250) == "open"
    cluster.rollback()
    assert all_rules(lab, "ip6tables") == before
