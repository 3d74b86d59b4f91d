"""A diagnosis of all areas on 25 lab nodes, beside `ansible -m ping`.

Three nodes are a kubeadm cluster, with kube-proxy, CoreDNS and pods. The other 22 STAND IN for
workers: each has sshd, and a listener on the kubelet's port.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.measure import KUBEREMEDY, Row, Timing, median, timed
from lab import Lab, faults, programs, why_unavailable
from lab.network_faults import Network

_STAND_INS, _MOST = 22, 2.5


def rows(repeats: int) -> Iterator[Row]:
    work = "`diagnose` of all areas, 25 nodes"
    if reason := why_unavailable() or programs.why_unavailable():
        yield Row(work, f"not run: {reason}")
        return
    with Lab() as lab:
        Network(lab)
        lab.groups = dict(lab.groups)
        for number in range(100, 100 + _STAND_INS):
            name = f"stand-in-{number}"
            lab.nodes[name], lab.groups[name] = lab.add_outsider(name, number), ["kube_node"]
            lab[name].listen(faults.KUBELET)
        # In turns, so that a change in the machine's load falls on both alike.
        pairs = [
            (_cold(lab, "ansible", "all", "-m", "ping"), _diagnose(lab)) for _ in range(repeats)
        ]
    ping, ours = (median(list(each)).seconds for each in zip(*pairs, strict=True))
    measured = f"{ours:.1f} s; `ansible -m ping` {ping:.1f} s; {ours / ping:.2f} of it"
    yield Row(work, measured, f"at most {_MOST} of it", ours / ping <= _MOST)


def _diagnose(lab: Lab) -> Timing:
    timing = _cold(lab, "kuberemedy", "diagnose", "--json")
    report = json.loads(timing.output)
    assert sum(e["kind"] == "host" and e["state"] == "checked" for e in report["account"]) == 25
    assert any("pod to pod" in each and "the DNS Service" in each for each in report["checked"])
    return timing


def _cold(lab: Lab, program: str, *arguments: object) -> Timing:
    folder = tempfile.mkdtemp(dir=lab.folder)
    inventory = lab.write_inventory(ansible_control_path_dir=folder)
    return timed(
        [Path(KUBEREMEDY).with_name(program), *arguments, "-i", inventory, "--forks", 5],
        codes=[0],
        env={"ANSIBLE_PIPELINING": "true", "KUBEREMEDY_HOME": f"{folder}/state"},
    )
