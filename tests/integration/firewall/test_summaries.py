"""What ufw and firewall-cmd print, held against the rules that those programs really load."""

import shlex
from collections import Counter
from itertools import product
from xml.etree.ElementTree import fromstring

import pytest

from kuberemedy.areas.firewall.model.readers import firewalld_services, read_ruleset
from kuberemedy.areas.firewall.model.trace import Question, trace
from lab import firewalld, firewalls
from tests.support import planned
from tests.support.firewall.firewalld import BACKENDS
from tests.support.firewall.variants import first_by_default

pytestmark = pytest.mark.kernel

UFW = """
cd /etc/ufw/applications.d
printf '[Some App]\\ntitle=a\\ndescription=a\\nports=179/tcp|8472/udp\\n' > a
ufw deny from 10.0.0.9
ufw limit 22/tcp
ufw reject log from 10.1.0.0/16 to any port 2379
ufw allow 2379:2380/tcp comment 'etcd ALLOW on both'
ufw allow from 10.0.0.0/24 to 10.0.0.1 port 6443,10250 proto tcp
ufw allow in on cali+
ufw allow in on eth1 to any port 53
ufw allow from fd00::/64 to any port 10250
ufw allow proto esp from 10.0.0.2
ufw allow proto udp from any port 40000 to fd00::1
ufw deny out on eth1 to any port 6443
ufw allow out 6443/tcp
ufw route allow in on cali+ out on eth0 from 10.1.0.0/16
ufw allow from 10.1.0.0/16 to any app 'Some App'
ufw --force enable
"""
ZONES = [
    "--add-port=2379-2380/tcp",
    "--add-service=kube-worker",
    "--add-protocol=esp",
    "--add-interface=eth0",
    "--zone=trusted --add-source=10.1.0.0/16",
    "--zone=drop --add-source=10.0.0.9",
    "--zone=internal --add-interface=eth1",
    "--zone=internal --add-service=kube-apiserver",
    "--zone=internal --add-source-port=40000/udp",
    "--zone=block --add-interface=cali+",
    *(
        f"--add-rich-rule={shlex.quote(f'rule {rule}')}"
        for rule in (
            "family=ipv4 source address=10.0.0.2 port port=2380 protocol=tcp drop",
            "priority=-5 family=ipv4 source address=10.0.0.2 service name=etcd-server log accept",
            "priority=5 family=ipv4 source not address=10.0.0.0/24 service name=dns accept",
            "family=ipv6 source address=fd00::/64 port port=10250 protocol=tcp reject",
            "family=ipv4 source address=10.0.0.2 icmp-type name=echo-request drop",
            "family=ipv6 icmp-type name=echo-request reject",
            "family=ipv4 destination address=10.0.0.1 port port=179 protocol=tcp accept",
        )
    ),
]
PEERS = ["10.0.0.2", "10.0.0.9", "10.1.2.3", "203.0.113.5", "fd00::2"]
SERVICES = [
    *(("tcp", port) for port in ("22", "53", "179", "2379", "2380", "6443", "10250")),
    *(("udp", port) for port in ("53", "2379", "8472")),
    ("esp", None),
    ("icmp", None),
]


def compared(summary, *real, devices=("eth0", "eth1", "cali7"), peers=PEERS):
    """Counts each chain's verdicts. A verdict of the summary must be that of the real rules."""
    ours = read_ruleset([("summary", summary)])
    theirs = read_ruleset((f"real{number}", text) for number, text in enumerate(real))
    counts = Counter()
    chains = ("INPUT", "FORWARD", "OUTPUT")
    for chain, device, peer, (protocol, port) in product(chains, devices, peers, SERVICES):
        own, far = ("fd00::1", "fd00:1::5") if ":" in peer else ("10.0.0.1", "10.1.9.9")
        source, target, entry, way_out = {
            "INPUT": (peer, own, device, None),
            "FORWARD": (peer, far, device, "eth0"),
            "OUTPUT": (own, peer, None, device),
        }[chain]
        question = Question(
            chain=chain, proto=protocol, src=source, dst=target, dport=port,
            sport=port and "40000", in_interface=entry, out_interface=way_out, local=[own],
        )  # fmt: skip
        got, wanted = trace(ours, question).verdict, trace(theirs, question).verdict
        assert got in (wanted, "unknown"), question
        counts[chain, "same" if got == wanted else "open"] += 1
    return counts


@pytest.mark.parametrize("defaults", ["", "reject incoming, deny outgoing, allow routed"])
def test_ufw_status(box, defaults):
    firewalls.install(box)
    box.run("mkdir -p /etc/ufw/applications.d; echo 1 > /proc/sys/net/ipv4/ip_forward")
    box.run("".join(f"ufw default {each}\n" for each in defaults.split(", ") if each) + UFW)
    real = box.run("iptables-save"), box.run("ip6tables-save")
    verbose = compared(box.run("ufw status verbose"), *real)
    assert (verbose["INPUT", "open"], verbose["OUTPUT", "open"]) == (0, 0)
    assert verbose["FORWARD", "same"]
    for form in () if defaults else ("", "numbered"):
        # These forms do not show the profile's ports.
        counts = compared(box.run(f"ufw status {form}"), *real)
        assert 0 < counts["INPUT", "open"] < counts["INPUT", "same"] / 5


def test_the_command_printed_for_ufw_status_fixes_the_node(box):
    firewalls.install(box)
    box.run("ufw deny 10250/tcp; ufw --force enable")
    given = {"control_plane_cidrs": "10.0.0.2", "node_roles": "worker"}
    (step,) = planned(box.run("ufw status"), **given).steps
    box.run("\n".join(step.commands))
    assert planned(box.run("iptables-save"), **given).errors == []
    assert planned(box.run("ufw status"), **given).errors == []


@pytest.mark.parametrize("stated", [{"control_plane_cidrs": "10.0.0.2"}, {}])
def test_an_allow_below_a_deny_is_overtaken_and_kept(box, stated):
    firewalls.install(box)
    box.run("ufw deny from 10.0.0.0/8; ufw allow from 10.0.0.2 to any port 10250 proto tcp")
    box.run("ufw --force enable")
    before, live = box.run("ufw status"), {"control_plane_cidrs": "10.0.0.3", **stated}
    (step,) = planned(before, node_roles="worker", **stated).steps

    def run(commands):
        box.run("\n".join(commands).replace("<CONTROL_PLANE_IP/32>", "10.0.0.3"))

    run(step.commands)
    assert planned(box.run("iptables-save"), node_roles="worker", **live).errors == []
    run(step.undo_commands)
    assert box.run("ufw status") == before


@pytest.mark.parametrize("backend", first_by_default(BACKENDS))
def test_firewalld_zones(box, backend):
    firewalld.start(box, backend)
    box.run("\n".join(f"firewall-cmd {options}" for options in ZONES))
    programs = (
        ["nft list ruleset"] if backend == "nftables" else ["iptables-save", "ip6tables-save"]
    )
    real = list(map(box.run, programs))
    counts = compared(box.run("firewall-cmd --list-all-zones"), *real)
    assert (counts["INPUT", "open"], counts["OUTPUT", "open"]) == (0, 0)
    assert counts["FORWARD", "same"]
    one_zone = box.run("firewall-cmd --list-all")
    in_that_zone = {"devices": ["eth0", "eth2"], "peers": ["10.0.0.2", "203.0.113.5", "fd00::2"]}
    assert compared(one_zone, *real, **in_that_zone)["INPUT", "open"] == 0

    given = {"node_cidrs": "10.0.0.4/31", "node_roles": "control-plane", "skip_flows": "kubelet"}
    (step,) = planned(one_zone, **given).steps
    box.run("\n".join(step.commands))
    assert planned(box.run("firewall-cmd --list-all"), **given).errors == []


def test_the_ports_of_firewallds_services(box):
    firewalls.install(box)

    def ports(name):
        service = fromstring(box.run(f"cat /usr/lib/firewalld/services/{name}.xml"))
        own = {f"{each.get('port')}/{each.get('protocol')}" for each in service.iter("port")}
        return own.union(*(ports(each.get("service")) for each in service.iter("include")))

    known = {name: set(text.split()) for name, text in firewalld_services.PORTS.items()}
    assert known == {name: ports(name) for name in known}
