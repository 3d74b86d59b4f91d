"""`diagnose` and `fix` of all areas on 25 and on 100 live nodes, beside `ansible -m ping`.

Three nodes are a kubeadm cluster, with kube-proxy, CoreDNS and pods. The others STAND IN for
workers: each has sshd, a firewall of its own, and a listener on the kubelet's port.
"""

import copy
import json
from collections.abc import Iterator
from functools import partial
from itertools import islice

from benchmarks.speed import live
from benchmarks.speed.measure import Row, Timing, compared, in_turns, require
from lab import Lab, faults, programs, why_unavailable
from lab.network_faults import Network

_FEW, _MANY = 25, 100
_MOST_PINGS, _MOST_GROWTH = 2.5, 5
_FIRST_ADDRESS = 100


def rows(repeats: int) -> Iterator[Row]:
    if reason := why_unavailable() or programs.why_unavailable():
        yield Row(f"{_MANY} live nodes", f"not run: {reason}")
        return
    with Lab() as lab:
        network = Network(lab)
        add_stand_ins(lab, _MANY)
        few = first(lab, _FEW)
        for part in (few, lab):
            ping, ours = in_turns(repeats, partial(live.ping, part), partial(_diagnose, part))
            work = f"`diagnose` of all areas, {len(part.nodes)} live nodes"
            yield compared(work, ours, live.PING, ping, _MOST_PINGS)
        faults.accept_below_drop_in_a_cluster(network.cluster)
        small, large = in_turns(repeats, partial(_fix, few), partial(_fix, lab))
        work = f"`fix` of all areas, {_MANY} live nodes"
        yield compared(work, large, f"{_FEW} of them", small, _MOST_GROWTH)


def add_stand_ins(lab: Lab, nodes: int) -> None:
    groups = dict(lab.groups)
    for number in range(_FIRST_ADDRESS, _FIRST_ADDRESS + nodes - len(lab.nodes)):
        name = f"stand-in-{number}"
        lab.nodes[name], groups[name] = lab.add_outsider(name, number), ["kube_node"]
        lab[name].listen(faults.KUBELET)
    lab.groups = groups
    # All namespaces share one limit on learnt neighbours, usually 1,024. These do not count.
    boxes = [lab.controller, *lab.nodes.values()]
    cards = {box.address: box.run("ip -brief link show eth0").split()[2] for box in boxes}
    for box in boxes:
        others = (each for each in cards.items() if each[0] != box.address)
        entries = "".join(f"neighbour replace {a} lladdr {card} dev eth0\n" for a, card in others)
        box.run("ip -batch -", stdin=entries)


def first(lab: Lab, nodes: int) -> Lab:
    """The same lab, with only its first nodes in the inventory."""
    part = copy.copy(lab)
    part.nodes = dict(islice(lab.nodes.items(), nodes))
    part.groups = {name: lab.groups[name] for name in part.nodes}
    return part


def _diagnose(lab: Lab) -> Timing:
    timing = live.cold(lab, "kuberemedy", "diagnose", "--json")
    report = json.loads(timing.output)
    hosts = {e["name"] for e in report["account"] if (e["kind"], e["state"]) == ("host", "checked")}
    require(hosts == set(lab.nodes), f"Only these were checked: {hosts}")
    alarms = [each for each in report["findings"] if each["severity"] != "info"]
    require(not alarms, f"The cluster is healthy, but: {alarms}")
    paths = ("control plane to kubelet", "pod to pod", "the DNS Service")
    is_probed = any(all(path in line for path in paths) for line in report["checked"])
    require(is_probed, f"Paths were not probed: {report['checked']}")
    return timing


def _fix(lab: Lab) -> Timing:
    with live.rules_put_back(lab):
        return live.fix(lab, [faults.KUBELET])
