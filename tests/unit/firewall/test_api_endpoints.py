"""The way to the API server through a load balancer or a virtual IP, and from the operator."""

from dataclasses import replace
from pathlib import PurePath
from types import SimpleNamespace

import pytest
from ansible_collections.kuberemedy.k8s.plugins.module_utils.firewall import programs

from kuberemedy.areas.firewall.model.cluster import api_endpoints
from kuberemedy.core.snapshot import ClusterState, Snapshot
from kuberemedy.planning.analysis import make_plan
from tests.support import BASICS, DROP_ALL, added, errors, fleet, node, planned, table

BALANCER, BLOCKED = "10.0.0.50", ("control", "load-balancer/tcp/6443")
FROM_NODES = "-A INPUT -m iprange --src-range 10.0.0.1-10.0.0.9 -j ACCEPT"
ONLY_NODES = table(*BASICS, FROM_NODES, DROP_ALL)


def endpoint(address, port=6443):
    return [{"host": "api.example", "port": port, "addresses": [address] if address else []}]


def behind(rules=ONLY_NODES, *, state="failed", clients=(), listening=(6443,), more=None, **given):
    """The nodes, with the results that their probes would have."""
    nodes = fleet(control=rules, api_endpoints=endpoint(BALANCER), listening=[*listening], **given)
    nodes |= more or {}
    for probe in api_endpoints.probes(Snapshot(taken="", nodes=nodes)):
        answer = {"state": state, "detail": "it closed the connection"}
        is_handshake = "address" in probe.parameters
        nodes[probe.host].probes[probe.key] = answer if is_handshake else {"clients": [*clients]}
    return nodes


def test_a_load_balancer_that_fails_is_allowed_and_verified_through_itself():
    plan = planned(behind())
    ((check,),) = (step.proofs for step in plan.steps)
    assert (errors(plan), plan.steps[0].risks) == ([BLOCKED], [])
    assert added(plan.steps[0])[0].startswith(f"-s {BALANCER}/32 -p tcp -m tcp --dport 6443 ")
    assert (check.source, check.probe["destination"]) == ("worker", BALANCER)


def test_one_that_works_is_required_only_if_its_own_address_is_seen():
    assert planned(behind(state="passed")).findings == []
    assert errors(planned(behind(state="passed", clients=[BALANCER]))) == [BLOCKED]


def test_with_several_servers_one_answer_does_not_show_that_all_are_reached():
    second = {"second": node(4, "kube_control_plane")}
    plan = planned(behind(state="passed", more=second))
    assert any("load balancer" in o.name and o.state == "not-checked" for o in plan.account)


def test_the_variable_replaces_the_guess():
    (step,) = planned(behind(), load_balancer_cidrs="10.8.0.0/28").steps
    assert step.effect[0] == "Newly allowed: tcp/6443 from 10.8.0.0/28."


def test_a_failure_that_no_flow_explains_is_an_error_with_or_without_a_likely_cause():
    rules = table(*BASICS, "-A INPUT -s 10.0.0.0/24 -j ACCEPT", DROP_ALL)
    assert [each.id for each in planned(behind(rules)).errors] == ["firewall.load-balancer-fails"]
    (found,) = planned(behind("")).findings
    assert (found.id, found.host, found.severity) == ("firewall.load-balancer-fails", None, "error")
    assert planned(behind("", listening=())).findings == []


@pytest.mark.parametrize(("cut_off", "named"), [("other", ["other"]), ("control", [])])
def test_a_load_balancer_that_fails_for_one_worker_is_an_error(cut_off, named):
    nodes = behind("", state="passed")
    for result in (each for each in nodes[cut_off].probes.values() if "state" in each):
        result["state"] = "failed"
    assert [each.summary.split()[0] for each in planned(nodes).errors] == named


def test_it_waits_for_an_api_server_that_could_answer():
    plan = planned(behind(listening=()))
    assert (errors(plan), plan.steps) == ([BLOCKED], [])
    assert "does not listen" in plan.unmended[0].reason


def test_the_way_out_to_the_load_balancer_counts():
    plan = planned(behind("", worker=table(f"-A OUTPUT -d {BALANCER} -j DROP")))
    assert errors(plan) == [("worker", "endpoint/tcp/6443")]
    assert plan.steps[0].proofs[0].probe["destination"] == BALANCER


@pytest.mark.parametrize("address", ["10.0.0.1", "127.0.0.1"])
def test_a_servers_own_address_or_a_local_proxy_adds_nothing(address):
    nodes = fleet(control=ONLY_NODES, api_endpoints=endpoint(address))
    assert [*api_endpoints.probes(Snapshot(taken="", nodes=nodes))] == planned(nodes).findings == []


def test_a_name_that_does_not_resolve_is_not_checked():
    plan = planned(fleet(api_endpoints=endpoint("")))
    assert any("api.example" in o.name and o.state == "not-checked" for o in plan.account)


@pytest.mark.parametrize("program", ["kube-vip", "keepalived"])
def test_a_virtual_ip_is_checked_on_every_node_that_may_take_it(program):
    accepts = (
        "-A INPUT -p tcp -m multiport --dports 6443,10250 -j ACCEPT",
        "-A INPUT -p 112 -j ACCEPT",
    )
    facts = {"rules": table(*BASICS, *accepts, DROP_ALL), "processes": {program: {}}}
    held = f"2: eth0    inet {BALANCER}/32 scope global eth0\n"
    nodes = {
        "a": node(1, "kube_control_plane", addresses=held, **facts),
        "b": node(2, "kube_control_plane", **facts),
        "w": node(3, "kube_node", api_endpoints=endpoint(BALANCER, 8443)),
    }
    plan = planned(nodes)
    assert errors(plan) == [("a", "endpoint/tcp/8443"), ("b", "endpoint/tcp/8443")]
    assert [(bool(step.proofs[0].probe), step.risks) for step in plan.steps] == [
        (True, []),
        (False, []),
    ]


def test_the_operator_is_told_when_kubectl_stays_locked_out():
    (step,) = [
        each
        for each in planned(fleet(control=table(*BASICS, DROP_ALL), ssh_client="10.7.0.9")).steps
        if "api-server" in each.id
    ]
    assert "kubectl on your own machine (10.7.0.9)" in step.cautions[-1]
    after = Snapshot(taken="", nodes=fleet(control=ONLY_NODES, ssh_client="10.7.0.9"))
    failed = ClusterState(server="https://10.0.0.1:6443", context="mine", error="timed out")
    assert make_plan(after).findings == []
    found = make_plan(replace(after, cluster=failed)).findings
    assert "firewall.kubectl-blocked" in {each.id for each in found}


def on_disk(monkeypatch, files):
    monkeypatch.setattr(programs, "read", lambda path: files.get(path, ""))
    monkeypatch.setattr(programs, "process_ids", lambda: ["7"])
    monkeypatch.setattr(programs, "network_namespace", lambda _: None)

    def matching(pattern, recursive):
        return [path for path in files if PurePath(path).match(pattern)]

    monkeypatch.setattr(programs, "glob", SimpleNamespace(glob=matching))


def test_the_settings_of_k3s_come_from_its_files_and_never_its_token(monkeypatch):
    unit = "ExecStart=/usr/local/bin/k3s \\\n  server \\\n\t'--flannel-iface' \\\n\t'eth1' \\\n"
    config = (
        'token: secret\n#cluster-cidr: 10.1.0.0/16\nnode-ip:\n  - "10.1.0.2" # a\n  - fd00::2\n'
    )
    files = {
        "/proc/7/comm": "k3s-server\n",
        "/etc/rancher/k3s/config.yaml": config + "https-listen-port: 1\n",
        "/etc/rancher/k3s/config.yaml.d/port.yaml": "https-listen-port: 7443\n",
        "/etc/systemd/system/k3s.service": unit + "\t'--token=secret'\n",
    }
    on_disk(monkeypatch, files)
    flags = {"node-ip": "10.1.0.2,fd00::2", "https-listen-port": "7443", "flannel-iface": "eth1"}
    assert programs.running() == {"k3s-server": flags}


def test_only_the_server_of_a_kubeconfig_is_kept(monkeypatch):
    text = "clusters:\n- cluster:\n    server: https://[fd00::9]:8443\nusers:\n- token: secret\n"
    on_disk(monkeypatch, {"/etc/kubernetes/kubelet.conf": text})
    assert programs.api_endpoints() == [{"host": "fd00::9", "port": 8443, "addresses": ["fd00::9"]}]


def test_a_load_balancer_over_ipv6():
    def one(number, group, rules=""):
        own = {"kuberemedy_node_address": f"fd00::{number}"}
        made = node(number, group, variables=own, api_endpoints=endpoint("fd00::50"))
        dump = {"family": 6, "backend": "nft", "program": "ip6tables-nft", "text": rules}
        made.facts["firewall"]["dumps"].append(dump)
        return made

    rules = table("-A INPUT -s fd00::50/128 -p tcp --dport 6443 -j DROP")
    plan = planned({"a": one(1, "kube_control_plane", rules), "b": one(2, "kube_node")})
    assert errors(plan) == [("a", "load-balancer/tcp/6443/v6")]


def test_a_load_balancers_connections_are_looked_for_at_the_port_of_k3s():
    processes = {"k3s-server": {"https-listen-port": "7443"}}
    nodes = fleet(api_endpoints=endpoint(BALANCER), processes=processes)
    sent = api_endpoints.probes(Snapshot(taken="", nodes=nodes))
    assert [each.parameters["port"] for each in sent if "among" in each.parameters] == [7443]
