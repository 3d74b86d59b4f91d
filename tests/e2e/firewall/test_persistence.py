"""A fix goes through whatever loads the rules, and is still there after its real reload."""

import pytest

from kuberemedy import Cluster
from lab import Lab, calico, faults, firewalls
from tests.support import BASICS, DROP_ALL, KUBELET_ACCEPT, kubelet, states, table
from tests.support.firewall.variants import full

pytestmark = pytest.mark.lab

SAVED = "# Ours.\n" + table(
    *BASICS, "# The rest.", "-A INPUT -j LOG", DROP_ALL, "-A INPUT -p tcp --dport 10250 -j ACCEPT"
)
NFT = """#!/usr/sbin/nft -f
flush ruleset
table inet filter {
	chain input {
		type filter hook input priority filter; policy drop;
		ct state established,related accept
		iif lo accept
		tcp dport 22 accept
		# The rest.
		log prefix "refused: "
	}
}
"""
INCOMPATIBLE = "firewall.table-incompatible"
IN_IPTABLES_TABLE = NFT.replace("inet", "ip").replace("chain input", "chain INPUT")


@pytest.fixture
def lab():
    with Lab({"control-a": ["kube_control_plane"], "worker-b": ["kube_node"]}) as made:
        for node in made.nodes.values():
            firewalls.install(node)
            node.listen(faults.KUBELET)
        yield made


def problems(report):
    of_native_rules = ("firewall.save-incomplete", INCOMPATIBLE)
    return [finding for finding in report.findings if finding.id not in of_native_rules]


def keep(node, service, path, text, load):
    node.run(
        f"""mkdir -p $(dirname {path}) /etc/systemd/system/multi-user.target.wants
        cat > {path}; chmod 640 {path}; {load}
        ln -sf /dev/zero /etc/systemd/system/multi-user.target.wants/{service}.service""",
        stdin=text,
    )


@pytest.mark.parametrize(
    ("service", "path", "text", "load"),
    [
        ("netfilter-persistent", "/etc/iptables/rules.v4", SAVED, "netfilter-persistent reload"),
        # A STAND-IN for iptables-services, which Debian lacks: the command that it runs.
        full(
            "iptables", "/etc/sysconfig/iptables", SAVED, "iptables-restore /etc/sysconfig/iptables"
        ),
        ("nftables", "/etc/nftables.conf", NFT, "nft -f /etc/nftables.conf"),
        full("nftables", "/etc/nftables.conf", IN_IPTABLES_TABLE, "nft -f /etc/nftables.conf"),
    ],
    ids=["netfilter-persistent", "iptables-services", "nftables", "nftables in iptables' table"],
)
def test_a_saved_file_is_edited_in_place_and_taken_back(lab, service, path, text, load):
    node = lab["worker-b"]
    keep(node, service, path, text, load)
    node.run("iptables -N KUBE-SERVICES; iptables -I INPUT -j KUBE-SERVICES")
    cluster = Cluster(lab.inventory)
    run = cluster.fix()
    # kube-proxy cannot use a table that holds native rules, and `fix` does not move those.
    left = [INCOMPATIBLE] if text is IN_IPTABLES_TABLE else []
    assert [finding.id for finding in run.errors] == left
    assert (run.exit_code, problems(run), run.steps[0].survives_reboot) == (len(left), [], True)
    edited = node.run(f"cat {path}")
    assert "KUBE" not in edited
    assert edited.rindex("10250") < edited.index("# The rest.")
    assert node.run(f"stat -c %a {path}") == "640\n"

    node.run(f"{load}; echo '# Added since.' >> {path}")
    assert (kubelet(lab), problems(cluster.diagnose())) == ("open", [])
    assert cluster.rollback().exit_code == 0
    assert (node.run(f"cat {path}"), kubelet(lab)) == (f"{text}# Added since.\n", "dropped")


@pytest.mark.full
def test_a_rollback_says_so_when_the_file_was_rewritten(lab):
    node = lab["worker-b"]
    keep(node, "nftables", "/etc/nftables.conf", NFT, "nft -f /etc/nftables.conf")
    Cluster(lab.inventory).fix()
    node.run("nft list ruleset > /etc/nftables.conf")
    (change,) = Cluster(lab.inventory).rollback().changes
    assert (change.state, "has been rewritten" in change.detail) == ("confirmed", True)
    assert kubelet(lab) == "open"


@pytest.mark.full
def test_ufw_with_routed_traffic(lab):
    pods = calico.wire_pods(lab)
    for node in lab.nodes.values():
        node.run("ufw allow 22/tcp; ufw default reject routed; ufw --force enable")
        calico.install_rules(node)
    pods["worker-b"].listen(faults.WEB)
    node = lab["worker-b"]
    before = node.run("cat /etc/ufw/*.rules")

    def reached():
        to_pod = [pods["control-a"].connect(pods["worker-b"].address, p) for p in (8080, 6379)]
        return [kubelet(lab), *to_pod]

    ranged = {"name": "range", "protocol": "udp", "ports": "7000-7010"}
    given = {"kuberemedy_cni_modes": ["bgp", "ipip"], "kuberemedy_extra_flows": [ranged]}
    cluster = Cluster(lab.inventory, variables=given)
    run = cluster.fix()
    assert (run.exit_code, {step.survives_reboot for step in run.steps}) == (0, {True})
    assert "ALLOW FWD   192.168.0.0/16" in node.run("ufw status")
    for each in lab.nodes.values():
        each.run("ufw reload")
    assert (reached(), cluster.diagnose().errors) == (["open", "open", "dropped"], [])
    assert cluster.rollback().exit_code == 0
    assert (node.run("cat /etc/ufw/*.rules"), kubelet(lab)) == (before, "dropped")


def test_ufw_itself_can_delete_the_rule_and_a_deny_is_overridden_only_if_allowed(lab):
    node = lab["worker-b"]
    node.run("ufw allow 22/tcp; ufw deny 10250; ufw --force enable")
    assert Cluster(lab.inventory, only="firewall").fix().changes == []
    assert (
        Cluster(lab.inventory, only="firewall")
        .fix(allow="firewall.flow-blocked:tcp/10250")
        .exit_code
        == 0
    )
    node.run("ufw allow 80/tcp; ufw reload")
    assert kubelet(lab) == "open"
    node.run("ufw delete allow from 10.22.76.11 to any port 10250 proto tcp")
    assert kubelet(lab) == "dropped"


@pytest.mark.full
def test_a_rule_that_ufw_has_respelled_is_still_rolled_back(lab):
    node = lab["worker-b"]
    node.run("ufw allow 22/tcp; ufw --force enable")
    Cluster(lab.inventory).fix()
    node.run("ufw allow from 10.22.76.11 to any port 10250 proto tcp")
    assert Cluster(lab.inventory).rollback().exit_code == 0
    assert "10250" not in node.run("cat /etc/ufw/user.rules; iptables-save")


@pytest.mark.full
def test_ufws_chains_that_were_also_saved_whole_get_the_rule_too(lab):
    node = lab["worker-b"]
    node.run("ufw allow 22/tcp; ufw --force enable")
    keep(node, "netfilter-persistent", "/etc/iptables/rules.v4", node.run("iptables-save"), ":")
    assert Cluster(lab.inventory).fix().findings == []
    node.run("netfilter-persistent reload")
    assert kubelet(lab) == "open"


def test_a_flushed_ufw_will_block_again(lab):
    lab["worker-b"].run("ufw --force enable; iptables -P INPUT ACCEPT; iptables -F; iptables -X")
    (finding,) = Cluster(lab.inventory).diagnose().findings
    assert (finding.id, finding.subject) == ("firewall.not-lasting", "tcp/10250")


def test_a_fix_made_by_hand_and_not_saved_is_a_finding(lab):
    node = lab["worker-b"]
    keep(
        node, "netfilter-persistent", "/etc/iptables/rules.v4", SAVED, "netfilter-persistent start"
    )
    node.run(f"iptables {KUBELET_ACCEPT.replace('-A', '-I')}")
    lost = [
        f
        for f in Cluster(lab.inventory, only="firewall").diagnose().findings
        if f.id == "firewall.not-lasting"
    ]
    assert [(f.subject, "/etc/iptables/rules.v4" in f.summary) for f in lost] == [
        ("tcp/10250", True)
    ]


def test_puppets_file_is_left_alone_and_the_resource_is_printed(lab):
    node, path = lab["worker-b"], "/etc/iptables/rules.v4"
    keep(
        node, "netfilter-persistent", path, faults.EXAMPLE.read_text(), "netfilter-persistent start"
    )
    run = Cluster(lab.inventory, only="firewall").fix()
    assert (run.exit_code, kubelet(lab)) == (0, "open")
    assert node.run(f"cat {path}") == faults.EXAMPLE.read_text()
    assert run.steps[0].details[-1].startswith("firewall { '979 kubelet ")
    assert "Puppet" in run.steps[0].cautions[-1]
    assert "firewall.not-lasting" in {finding.id for finding in run.findings}


@pytest.mark.full
def test_with_no_known_owner_the_fix_is_reported_as_ending_at_a_reboot(lab):
    keep(lab["worker-b"], "nftables", "/etc/nftables.conf", "flush ruleset\n", ":")
    lab["worker-b"].run("iptables-restore", stdin=SAVED)
    run = Cluster(lab.inventory).fix()
    assert [(f.id, f.subject) for f in run.findings] == [("firewall.not-lasting", run.id)]


def test_a_fix_that_cannot_be_saved_is_undone(lab):
    node = lab["worker-b"]
    keep(
        node, "netfilter-persistent", "/etc/iptables/rules.v4", SAVED, "netfilter-persistent start"
    )
    node.run("mount --bind -o ro /etc/iptables /etc/iptables")
    before = node.rules()
    run = Cluster(lab.inventory, only="firewall").fix()
    assert (states(run), node.rules()) == ({"worker-b": "undone"}, before)
    assert "Read-only" in run.changes[0].detail


def test_one_flow_is_fixed_in_every_layer_that_blocks_it(lab):
    node = lab["worker-b"]
    node.run("nft -f -", stdin=NFT)
    for backend in ("nft", "legacy"):
        node.run(f"iptables-{backend}-restore", stdin=table(*BASICS, DROP_ALL))
    run = Cluster(lab.inventory, only="firewall").fix()
    assert (run.exit_code, len(run.steps[0].change["edits"]), kubelet(lab)) == (0, 3, "open")
