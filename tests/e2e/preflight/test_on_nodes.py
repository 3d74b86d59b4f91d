"""Each prediction is judged by doing it: the new program is run, and the firewall is turned on."""

import json
import re
from pathlib import Path

import pytest

from kuberemedy import Cluster
from kuberemedy.output import render_preflight
from lab import Lab, calico, faults, firewalld, firewalls, programs
from lab.api_server import ApiServer
from tests.support import BASICS, DROP_ALL, kubelet, native, playbook, table

TWO_NODES = {"control-a": ("kube_control_plane",), "worker-b": ("kube_node",)}
KUBELET_CONFIG = """apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {NodeSwap: false, GracefulNodeShutdown: true}
"""


@pytest.fixture
def pair():
    """Calico's rules and the listeners are stand-ins. The pods' packets are real."""
    with Lab(TWO_NODES) as lab:
        pods = calico.wire_pods(lab, vxlan=True)
        for name, node in lab.nodes.items():
            calico.install_rules(node)
            node.listen(faults.KUBELET)
            pods[name].listen(faults.WEB)
            pods[name].listen(calico.DENIED_BY_POLICY)
        lab["control-a"].listen(faults.API_SERVER)
        yield lab, pods


def blocked(report):
    assert {each.id for each in report.errors} <= {"preflight.flow-blocked"}, report.errors
    return {(each.host, each.subject) for each in report.errors}


def run_the_printed_commands(lab, report):
    text = "\n".join(render_preflight.lines(report))
    for hosts, commands in re.findall(
        r"Add these first, in this order, on (.+):\n((?:  .+\n)+)", text
    ):
        for host in hosts.split(", "):
            lab[host].run(commands)


def what_passes(lab, pods):
    here, there, server = pods["worker-b"], pods["control-a"], lab["control-a"].address
    return {
        "kubelet": kubelet(lab),
        "api-server": lab["worker-b"].connect(server, faults.API_SERVER),
        "pods-to-api-server": here.connect(server, faults.API_SERVER),
        "pod-to-pod": here.connect(there.address, faults.WEB),
        "control-plane-to-pods": lab["control-a"].connect(here.address, faults.WEB),
        "ssh": lab.controller.connect(server, 22),
        "denied by policy": here.connect(there.address, calico.DENIED_BY_POLICY),
    }


@pytest.mark.lab
@pytest.mark.parametrize(
    "firewall",
    ["ufw", "firewalld nftables", pytest.param("firewalld iptables", marks=pytest.mark.full)],
)
def test_with_the_printed_rules_the_real_firewall_blocks_no_flow(pair, firewall):
    (lab, pods), (service, _, backend) = pair, firewall.partition(" ")
    cluster, before = Cluster(lab.inventory), what_passes(*pair)
    assert list(before.values()) == ["open"] * 6 + ["dropped"]
    for node in lab.nodes.values():
        firewalld.install(node, backend) if backend else firewalls.install(node)
    report = cluster.preflight(turn_on=service)
    expected = {("worker-b", "tcp/10250"), ("control-a", "tcp/6443")}
    assert expected <= blocked(report)
    assert (("worker-b", "tcp/22") in blocked(report)) == (service == "ufw")
    run_the_printed_commands(lab, report)
    assert blocked(cluster.preflight(turn_on=service)) == set()
    for node in lab.nodes.values():
        firewalld.start(node, backend) if backend else node.run("ufw --force enable")
        if backend:
            calico.install_rules(node)  # firewalld flushes them, and Calico would write them again.
    assert what_passes(lab, pods) == before
    assert lab.controller.connect(lab["worker-b"].address, faults.KUBELET) != "open"


@pytest.mark.lab
@pytest.mark.full
def test_a_ruleset_for_some_nodes(pair, cli):
    lab, _ = pair
    assert cli("snapshot", "-i", lab.inventory, "--only=firewall", "-o", "saved.json").code == 0
    cluster = Cluster(files="saved.json", limit="kube_node")
    assert cluster.preflight(turn_on="firewalld").exit_code == 3
    ssh = "ct state established,related accept", "iif lo accept", "tcp dport 22 accept"
    for text, load in (
        (table(*BASICS, DROP_ALL), "iptables-restore --noflush"),
        (native(*ssh, "counter drop"), "nft -f -"),
    ):
        Path("new").write_text(text)
        report = cluster.preflight(rulesets="new")
        assert ("worker-b", "tcp/10250") in blocked(report)
        assert {host for host, _ in blocked(report)} == {"worker-b"}
        lines = (x for f in report.errors for x in f.remedy.splitlines() if x[0] != "#")
        last = DROP_ALL if "iptables" in load else "counter drop"
        Path("new").write_text(text.replace(last, "\n".join([*lines, last])))
        assert blocked(cluster.preflight(rulesets="new")) == set()
        lab["worker-b"].run(load, Path("new").read_text())
        assert list(what_passes(*pair).values()) == ["open"] * 6 + ["dropped"]


@pytest.mark.cluster
def test_the_table_and_the_new_programs_agree_with_what_those_programs_do():
    """The node has the kubelet of 1.33, and kubeadm's own manifest. Neither of them runs."""
    new = programs.path("kubelet")
    with Lab({"control-a": ("kube_control_plane",)}) as lab, programs.preferring("kube-1.33"):
        api, old = ApiServer(lab), programs.path("kubelet").parent
        phase = f"{old}/kubeadm init phase"
        api.node.run(
            f"""{phase} control-plane scheduler --config /run/kubeadm.yaml
            {phase} kubeconfig scheduler --config /run/kubeadm.yaml
            {phase} upload-config kubeadm --config /run/kubeadm.yaml
            sed -i '/- kube-scheduler$/a\\    - --feature-gates=ElasticIndexedJob=true' \\
              /etc/kubernetes/manifests/kube-scheduler.yaml
            mount --bind {old} /usr/local/bin; mkdir -p /var/lib/kubelet; cd /var/lib/kubelet
            cat >config.yaml
            echo 'KUBELET_KUBEADM_ARGS="--register-schedulable=true --v=2"' >kubeadm-flags.env""",
            KUBELET_CONFIG,
        )
        expected = {
            "preflight.flag-removed:kubelet/--register-schedulable",
            "preflight.gate-refused:kubelet/NodeSwap",
            "preflight.gate-refused:kube-scheduler/ElasticIndexedJob",
            "preflight.edit-lost:kube-scheduler/--feature-gates",
        }
        only = ["node", "control-plane"]
        asked = Cluster(lab.inventory, only=only).preflight("1.34", programs=new.parent)
        assert {each.key for each in asked.findings if "preflight" in each.id} == expected
        given = json.dumps({"kuberemedy_upgrade_to": "1.34", "kuberemedy_only": only})
        _, output, result = playbook("kuberemedy.k8s.preflight", lab.inventory, "-e", given)
        assert {
            f"preflight.{key}" for key in re.findall(r"\[preflight\.(\S+)\]", output)
        } == expected
        assert result["exit_code"] == 1
        refusal = api.node.run(f"{new} --register-schedulable=true --version 2>&1", check=False)
        assert "unknown flag" in refusal
