"""Real firewalld, on both backends. lab.calico stands in for Calico."""

import pytest

from kuberemedy import Cluster
from lab import Lab, calico, faults, firewalld
from tests.support import kubelet, states
from tests.support.firewall.firewalld import BACKENDS, MARK_ACCEPT, TYPO, files, others_rules
from tests.support.firewall.variants import first_by_default, full

pytestmark = pytest.mark.lab
on_both_backends = pytest.mark.parametrize("backend", first_by_default(BACKENDS))

TWO_NODES = {"control-a": ["kube_control_plane"], "worker-b": ["kube_node"]}
CIRCULATING = [f"-s {calico.POD_CIDR} -j ACCEPT", f"-d {calico.POD_CIDR} -j ACCEPT", MARK_ACCEPT]


@pytest.fixture
def lab():
    with Lab(TWO_NODES) as made:
        yield made


def worker_with_firewalld(lab, backend, *settings):
    node = lab["worker-b"]
    firewalld.start(node, backend)
    node.listen(faults.KUBELET)
    for setting in settings:
        node.run(f"firewall-cmd {setting}; firewall-cmd --permanent {setting}")
    return node


def between_pods(pods, port=faults.WEB):
    return pods["control-a"].connect(pods["worker-b"].address, port, 0.5)


def ids(report):
    return {finding.id.removeprefix("firewall.") for finding in report.findings}


def reload(lab):
    for node in lab.nodes.values():
        node.run("firewall-cmd --reload; sh -e /run/felix")


@pytest.mark.parametrize("backend", BACKENDS)
def test_pods_are_fixed_with_policy_and_calicos_chains_intact(lab, backend):
    pods, node = faults.calico_on_firewalld(lab, backend), lab["worker-b"]
    stored, calicos = files(node), others_rules(node)
    cluster = Cluster(lab.inventory)
    report = cluster.diagnose()
    assert ("calico-accept-stranded" in ids(report)) == (backend == "iptables")
    run = cluster.apply(cluster.plan(report))
    assert run.exit_code == 0
    assert not {"not-lasting", "firewalld-drift"} & ids(run)
    verified = {what: how for change in run.changes for what, how in change.proofs.items()}
    assert {how for what, how in verified.items() if "denies" in what} == {"it never arrived"}
    assert (between_pods(pods), between_pods(pods, calico.DENIED_BY_POLICY)) == ("open", "dropped")
    assert lab.controller.connect(node.address, faults.KUBELET) != "open"
    assert cluster.rollback().exit_code == 0
    assert (files(node), others_rules(node)) == (stored, calicos)
    assert between_pods(pods) != "open"


@pytest.mark.full
def test_the_circulating_rules_are_ineffective_on_nftables_and_the_real_fix_follows(lab):
    pods = faults.calico_on_firewalld(lab, "nftables")
    for node in lab.nodes.values():
        add = "firewall-cmd --permanent --direct --add-rule ipv4 filter FORWARD_direct 0"
        node.run("\n".join(f"{add} {rule}" for rule in CIRCULATING))
        node.run("firewall-cmd --reload")
    wiped = Cluster(lab.inventory).plan()
    assert "chains-wiped" in ids(wiped)
    assert not any("pod" in step.id for step in wiped.steps)

    reload(lab)
    assert between_pods(pods) != "open"
    run = Cluster(lab.inventory).fix()
    idle = [f for f in run.findings if f.id == "firewall.direct-rule-ineffective"]
    assert [len(finding.evidence) for finding in idle] == [3, 3]
    assert (run.exit_code, between_pods(pods)) == (0, "open")


def test_the_pod_networks_direct_rules_on_request(lab):
    pods = faults.calico_on_firewalld(lab, "iptables")
    cluster = Cluster(
        lab.inventory, only="firewall", variables={"kuberemedy_firewalld_accept_pod_network": True}
    )
    run = cluster.fix()
    assert any("anyone's packets" in line for step in run.steps for line in step.effect)
    assert any("NetworkPolicy holds only" in line for step in run.steps for line in step.effect)
    reload(lab)
    stored = lab["worker-b"].run(
        "firewall-cmd --permanent --direct --get-rules ipv4 filter FORWARD"
    )
    assert sorted(stored.splitlines()) == sorted(f"0 {rule}" for rule in CIRCULATING)
    assert (between_pods(pods), between_pods(pods, calico.DENIED_BY_POLICY)) == ("open", "dropped")


@pytest.mark.full
def test_a_policy_that_exists_is_used_and_opens_no_port_of_the_node(lab):
    pods = faults.calico_on_firewalld(lab, "nftables")
    for node in lab.nodes.values():
        node.run(
            "firewall-cmd --permanent --new-policy through; for side in ingress egress; do"
            " firewall-cmd --permanent --policy through --add-$side-zone ANY; done;"
            " firewall-cmd --permanent --new-zone pod-network;"
            " firewall-cmd --permanent --zone pod-network --add-source 192.168.0.0/16"
        )
        node.listen(faults.BGP)
    reload(lab)
    run = Cluster(lab.inventory).fix()
    assert (run.exit_code, between_pods(pods), "not-lasting" in ids(run)) == (0, "open", False)
    assert "trusted" not in lab["worker-b"].run("firewall-cmd --get-active-zones")
    assert pods["worker-b"].connect(lab["worker-b"].address, faults.BGP) != "open"


@on_both_backends
def test_the_port_goes_in_the_zone_that_applies(lab, backend):
    node = worker_with_firewalld(
        lab,
        backend,
        f"--zone internal --add-source {lab['control-a'].address}",
        "--zone public --add-port 10250/tcp",
    )
    cluster = Cluster(lab.inventory, only="firewall")
    (wrong,) = [f for f in cluster.diagnose().findings if f.id == "firewall.port-in-wrong-zone"]
    assert "zone public, but not in the zone internal" in wrong.summary
    assert (cluster.fix().exit_code, kubelet(lab)) == (0, "open")
    assert "10250" in node.run("firewall-cmd --permanent --zone internal --list-rich-rules")


RICH_DROP = "--add-rich-rule 'rule port port=10250 protocol=tcp drop'"
DROP_ZONE = "--zone drop --add-source 10.22.76.11"
DIRECT_DROP = "--direct --add-rule ipv4 filter INPUT 0 -p tcp --dport 10250 -j DROP"


@pytest.mark.parametrize(
    ("backend", "block"),
    [
        ("nftables", RICH_DROP),
        ("iptables", DIRECT_DROP),
        full("iptables", RICH_DROP),
        full("nftables", DIRECT_DROP),
        *(full(backend, DROP_ZONE) for backend in BACKENDS),
    ],
)
def test_a_deliberate_block_is_overridden_through_firewalld_and_only_if_allowed(
    lab, backend, block
):
    node = worker_with_firewalld(lab, backend, block)
    cluster = Cluster(lab.inventory, only="firewall")
    assert cluster.plan().steps[0].risks
    assert cluster.fix(allow="firewall.flow-blocked:tcp/10250").exit_code == 0
    node.run("firewall-cmd --reload")
    assert kubelet(lab) == "open"


@on_both_backends
def test_a_fix_that_was_not_made_permanent_is_a_finding(lab, backend):
    worker_with_firewalld(lab, backend).run("firewall-cmd --add-port 10250/tcp")
    report = Cluster(lab.inventory).diagnose()
    assert (report.exit_code, ids(report)) == (0, {"not-lasting", "firewalld-drift"})


@pytest.mark.full
def test_a_zone_that_applies_only_for_now_is_not_said_to_survive(lab):
    node = worker_with_firewalld(lab, "nftables")
    node.run(f"firewall-cmd --zone internal --add-source {lab['control-a'].address}")
    (step,) = Cluster(lab.inventory).plan().steps
    assert (step.survives_reboot, "still blocks" in step.cautions[0]) == (False, True)


@pytest.mark.full
def test_a_stopped_firewalld_blocks_nothing_but_warns_if_it_is_enabled(lab):
    node = lab["worker-b"]
    firewalld.install(node)
    assert Cluster(lab.inventory).diagnose().findings == []
    node.run(
        "cd /etc/systemd/system; mkdir -p multi-user.target.wants;"
        " ln -s /usr/lib/systemd/system/firewalld.service multi-user.target.wants"
    )
    (warning,) = Cluster(lab.inventory).diagnose().findings
    assert (warning.id, warning.subject) == ("firewall.firewalld-will-block", "tcp/10250")


@pytest.mark.full
def test_a_mistyped_stored_rule_is_found_and_a_failed_firewalld_is_not_changed(lab):
    node = worker_with_firewalld(lab, "nftables")
    node.run(f"firewall-cmd --permanent --direct --add-rule ipv4 filter INPUT 0 {TYPO}")
    assert "direct-rule-invalid" in ids(Cluster(lab.inventory).diagnose())
    node.run("firewall-cmd --reload", check=False)
    run = Cluster(lab.inventory).fix()
    assert (run.changes, "unreadable" in ids(run), run.exit_code != 0) == ([], True, True)


@pytest.mark.full
def test_a_firewalld_that_does_not_answer_is_not_healthy(lab):
    node = worker_with_firewalld(lab, "nftables", "--add-port 10250/tcp")
    node.run("kill -STOP $(cat /run/firewalld.pid)")
    report = Cluster(lab.inventory).diagnose()
    assert (report.exit_code, ids(report)) == (3, {"unreadable"})


def test_nothing_permanent_is_written_before_verification_and_a_failed_one_is_undone(lab):
    node = worker_with_firewalld(lab, "nftables")
    lab["control-a"].run(f"ip neighbour replace {node.address} lladdr 02:00:00:00:00:99 dev eth0")
    stored, during = files(node), []

    def look(event):
        if event.kind == "armed":
            during.append(files(node))

    assert states(Cluster(lab.inventory, only="firewall").fix(on_event=look)) == {
        "worker-b": "undone"
    }
    assert during == [stored]
    assert (files(node), node.run("firewall-cmd --list-rich-rules").strip()) == (stored, "")
