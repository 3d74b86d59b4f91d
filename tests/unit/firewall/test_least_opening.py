"""A repair that needs no --allow newly allows what is needed, from those who need it."""

import json
import random
from itertools import product

import pytest

from kuberemedy.areas.firewall.model.readers import read_ruleset
from kuberemedy.areas.firewall.model.syntax import chain_edits
from kuberemedy.areas.firewall.model.trace import Question, trace
from kuberemedy.core import storage
from kuberemedy.core.snapshot import Node
from tests.support import (
    BASICS,
    DATA,
    DROP_ALL,
    KUBELET_ACCEPT,
    added,
    fleet,
    native,
    node,
    planned,
    table,
)
from tests.support.firewall.fleets import CALICO, worker
from tests.support.firewall.variants import full

PODS, POD = "192.168.0.0/16", "192.168.9.9"
OWN, PEER, WORKER, OUTSIDER = "10.0.0.1", "10.0.0.2", "10.0.0.5", "10.0.0.99"
NEEDED_FROM = {
    179: {PEER, WORKER},
    2379: {PEER},
    2380: {PEER},
    3306: set(),
    6443: {PEER, WORKER, POD},
    10250: {PEER},
}
MASQUERADE = table(f"-A POSTROUTING -s {PODS} -j MASQUERADE", name="nat")


def cluster(rules="", **facts):
    return {
        "own": node(1, "kube_control_plane", "etcd", rules=rules, **facts),
        "peer": node(2, "kube_control_plane", "etcd"),
        "worker": node(5, "kube_node"),
    }


def accepts(chance, chain):
    for _ in range(chance.randint(0, 3)):
        ports = ",".join(map(str, sorted(chance.sample([*NEEDED_FROM], chance.randint(1, 3)))))
        source = chance.choice(["", "", "-s 10.0.0.0/24 ", "-s 10.0.0.0/8 ", f"-s {PEER}/32 "])
        yield f"-A {chain} {source}-p tcp -m multiport --dports {ports} -j ACCEPT"


def closed_by_iptables(chance):
    chain = chance.choice(["INPUT", "BOTH"])
    jumps = ["-A INPUT -j BOTH", "-A FORWARD -j BOTH"] if chain == "BOTH" else []
    rules = [*list(accepts(chance, chain))[:1], f"-A {chain} -j DROP", *accepts(chance, chain)]
    return table(*BASICS, *jumps, *rules)


def closed_by_ufw(chance):
    allowed = "".join(f"{rule}\n" for rule in list(accepts(chance, "ufw-user-input"))[:1])
    text = (DATA / "samples/ufw-default.save").read_text()
    return text.replace("-A ufw-user-limit -m", f"{allowed}-A ufw-user-limit -m")


def closed_by_nft(chance):
    port, hook = chance.choice([*NEEDED_FROM]), chance.choice(["input", "prerouting"])
    rules = ["iif lo accept", "ct state established accept", "drop", f"tcp dport {port} accept"]
    return native(*rules, hook=hook)


def edited(text, steps):
    """The text after the steps' edits, made here and not by the planner's model."""
    lines = text.split("\n")
    for edit in (edit for step in steps for edit in step.change["edits"]):
        if edit["tool"] == "nft":
            lines.insert(lines.index("drop"), edit["rule"])
            continue
        start = f"-A {edit['chain']} "
        old = [chain_edits.Line(x.removeprefix(start)) for x in lines if x.startswith(start)]
        new = [start + line.rule for line in chain_edits.perform(old, edit)[0]]
        lines = [line for line in lines if not line.startswith(start)]
        lines[lines.index("COMMIT") : lines.index("COMMIT")] = new
    return "\n".join(lines)


def passing(text):
    ruleset, found = read_ruleset([("rules", text)]), set()
    for source, port, target in product(
        [PEER, WORKER, POD, OUTSIDER], NEEDED_FROM, [OWN, "10.7.0.1"]
    ):
        packet = {"proto": "tcp", "src": source, "dst": target, "dport": str(port)}
        way = {"chain": "INPUT"} if target == OWN else {"chain": "FORWARD", "out_interface": "eth1"}
        question = Question(**packet, **way, in_interface="eth0", local=[OWN])
        if trace(ruleset, question).verdict == "accept":
            found.add((source, target, port))
    return found


@pytest.mark.parametrize(
    ("closed", "seed"),
    [
        (closed, seed) if seed < by_default else full(closed, seed)
        for closed, seeds, by_default in [
            (closed_by_iptables, 24, 6),
            (closed_by_ufw, 5, 2),
            (closed_by_nft, 5, 2),
        ]
        for seed in range(seeds)
    ],
)
def test_default_repairs_allow_all_that_is_needed_and_no_more(closed, seed):
    chance = random.Random(seed)
    text = closed(chance)
    nodes = cluster(nftables=[text]) if closed is closed_by_nft else cluster(text)
    plan = planned(nodes, **CALICO, **chance.choice([{}, {"node_cidrs": "10.0.0.0/29"}]))
    assert plan.steps
    assert [step.id for step in plan.steps if step.risks] == []
    needed = {(source, OWN, port) for port, sources in NEEDED_FROM.items() for source in sources}
    before = passing(text)
    assert passing(edited(text, plan.steps)) == before | needed


def test_a_dead_rule_for_several_ports_does_not_open_etcd_to_the_workers():
    dead = "-A INPUT -p tcp -m multiport --dports 2379,2380,6443 -j ACCEPT"
    plan = planned(cluster(table(*BASICS, KUBELET_ACCEPT, DROP_ALL, dead)), cni="none")
    assert [step.effect[0] for step in plan.steps] == [
        f"Newly allowed: tcp/6443 from {PEER} and {WORKER}.",
        f"Newly allowed: tcp/2379-2380 from {PEER}.",
    ]


def test_the_nodes_network_is_opened_only_for_what_every_node_sends():
    plan = planned(cluster(table(*BASICS, DROP_ALL)), cni="none", node_cidrs="10.0.0.0/24")
    sources = {step.mends[0].partition("/")[2]: added(step)[0].split()[1] for step in plan.steps}
    assert sources == {
        "6443": "10.0.0.0/24",
        **dict.fromkeys(["10250", "2379", "2380"], f"{PEER}/32"),
    }


def test_a_rule_that_is_wider_but_private_needs_allow():
    rules = table(*BASICS, DROP_ALL, KUBELET_ACCEPT.replace("-p", "-s 10.0.0.0/8 -p", 1))
    (step,) = planned(fleet(worker=rules), narrow_moved_rules=False).steps
    assert [risk.reason for risk in step.risks] == ["It allows more than kubelet needs."]


def scattered(count, network):
    """Workers with a gap after each address, in a /16. BGP is closed on all of them."""
    text = table(*BASICS, KUBELET_ACCEPT, DROP_ALL)
    plain = json.dumps(storage.plain(worker(77, text))).replace("10.0.0.77/24", "10.0.0.77/16")
    plain = plain.replace("10.0.0.0/24", "10.0.0.0/16")
    nodes = {
        f"w{n}": json.loads(
            plain.replace("10.0.0.77", f"10.0.{n // 100}.{n % 100 * 2 + 2}").replace(
                "10.0.", f"{network}."
            )
        )
        for n in range(count)
    }
    return storage.typed(nodes, dict[str, Node], "nodes")


@pytest.mark.parametrize(
    ("count", "network", "rules", "risks"),
    [(41, "10.0", 41, 0), (260, "10.0", 1, 1), full(260, "203.0", 260, 0)],
)
def test_scattered_addresses_keep_a_rule_each_or_need_allow(count, network, rules, risks):
    plan = planned(scattered(count, network), **CALICO)
    assert {(len(added(step)), len(step.risks)) for step in plan.steps} == {(rules, risks)}


@pytest.mark.parametrize("nat", ["", MASQUERADE], ids=["routed", "masqueraded"])
def test_pods_to_kubelet_is_still_reported_and_its_fix_opens_it(nat):
    text = table(*BASICS, "-A INPUT -i cali+ -j ACCEPT", DROP_ALL, KUBELET_ACCEPT)
    variables = {**CALICO, "skip_flows": "bgp"}

    def plan(rules, **more):
        return planned(fleet(worker=rules + nat, control=nat, other=nat), **variables, **more)

    fixed = edited(text, plan(text).steps)
    (finding,) = plan(fixed).findings
    assert (finding.severity, finding.subject, plan(fixed).steps) == (
        "warning",
        "pods/tcp/10250",
        [],
    )
    assert "-e kuberemedy_open_kubelet_to_pods=true" in finding.remedy
    (step,) = plan(fixed, open_kubelet_to_pods=True).steps
    assert step.effect[0] == f"Newly allowed: tcp/10250 from {'10.0.0.3' if nat else PODS}."
    assert plan(edited(fixed, [step])).findings == []


@pytest.mark.parametrize("variables", [{}, {"node_cidrs": "10.0.0.0/24"}])
def test_pasted_rules_get_a_placeholder_for_whoever_is_not_known(variables):
    dead = "-A INPUT -p tcp -m multiport --dports 2379,2380,6443,10250 -j ACCEPT"
    plan = planned(table(*BASICS, DROP_ALL, dead), **CALICO, **variables)
    nodes = variables.get("node_cidrs", "<NODE_IP/32>")
    assert {step.effect[0].removeprefix("Newly allowed: ") for step in plan.steps} == {
        *(f"tcp/{port} from <CONTROL_PLANE_IP/32>." for port in (2379, 2380, 10250)),
        *(f"tcp/{port} from {nodes}." for port in (179, 6443)),
        f"tcp/6443 from {PODS}.",
    }
    assert "from any address" not in json.dumps(storage.plain(plan))


def test_a_pasted_rule_for_the_control_plane_alone_is_no_error():
    rules = table(*BASICS, KUBELET_ACCEPT.replace("-p", f"-s {PEER} -p", 1), DROP_ALL)
    (finding,) = planned(rules, cni="none", node_cidrs="10.0.0.0/24", node_roles="worker").findings
    assert (finding.unchecked, "kuberemedy_control_plane_cidrs" in finding.remedy) == (True, True)
    assert planned(rules, cni="none", control_plane_cidrs=PEER).exit_code == 0


def test_an_accept_above_the_kubelets_own_drop_names_the_nodes_address():
    rules = table(
        "-A INPUT ! -i lo -p tcp -m tcp --dport 6443 -j DROP",
        "-A INPUT -j KUBE-FIREWALL",
        "-A KUBE-FIREWALL ! -s 127.0.0.0/8 -d 127.0.0.0/8"
        " -m conntrack ! --ctstate RELATED,ESTABLISHED,DNAT -j DROP",
    )
    plan = planned(cluster(rules), pod_cidr=PODS)
    assert plan.unmended == []
    assert {"deliberate" in risk.reason for step in plan.steps for risk in step.risks} == {True}
    assert {f"-d {OWN}/32" in rule for step in plan.steps for rule in added(step)} == {True}
