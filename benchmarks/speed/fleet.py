"""The firewall's `diagnose` and `fix` on 25 lab nodes, beside `ansible -m ping` and a stock loop.

Ten ports are blocked on each node. The kernels, rules and sshd are real. Listeners STAND IN for
the kubelet, BIRD and the other eight programs.
"""

import json
from collections.abc import Iterator
from functools import partial

from benchmarks.speed import live
from benchmarks.speed.measure import Row, Timing, compared, in_turns, require
from lab import Lab, faults, why_unavailable

_NODES = 25
_MOST_PINGS, _MOST_LOOPS = 1.2, 0.38
_MORE_PORTS = list(range(7001, 7009))
_PORTS = [faults.KUBELET, faults.BGP, *_MORE_PORTS]
_FLOWS = [{"name": f"port-{port}", "ports": port} for port in _MORE_PORTS]
_STOCK_LOOP = [
    {
        "hosts": "all",
        "gather_facts": False,
        "tasks": [
            {
                "ansible.builtin.iptables": {
                    "chain": "INPUT",
                    "action": "insert",
                    "protocol": "tcp",
                    "source": "10.22.76.0/23",
                    "destination_port": "{{ item }}",
                    "jump": "ACCEPT",
                },
                "loop": list(map(str, _PORTS)),
            }
        ],
    }
]


def rows(repeats: int) -> Iterator[Row]:
    if reason := why_unavailable():
        yield Row(f"{_NODES} nodes", f"not run: {reason}")
        return
    workers = {f"worker-{number:02}": ["kube_node"] for number in range(1, _NODES)}
    with Lab({"control": ["kube_control_plane", "etcd"], **workers}) as lab:
        faults.accept_below_drop(lab)
        for node in lab.nodes.values():
            for port in _MORE_PORTS:
                node.listen(port)
        works = (partial(work, lab) for work in (live.ping, _diagnose, _stock_loop, _fix))
        ping, diagnose, stock_loop, fix = in_turns(repeats, *works)
    yield compared(f"Firewall `diagnose`, {_NODES} nodes", diagnose, live.PING, ping, _MOST_PINGS)
    yield compared(f"Firewall `fix`, {_NODES} nodes", fix, "the loop", stock_loop, _MOST_LOOPS)


def _diagnose(lab: Lab) -> Timing:
    words = ("diagnose", "--only", "firewall", "--json")
    timing = live.cold(lab, "kuberemedy", *words, code=1, kuberemedy_extra_flows=_FLOWS)
    errors = [f for f in json.loads(timing.output)["findings"] if f["severity"] == "error"]
    found = {(each["host"], each["subject"]) for each in errors}
    expected = {(name, f"tcp/{port}") for name in lab.nodes for port in _PORTS}
    # Only the API server calls a kubelet, and it reaches its own node's over loopback.
    expected.remove(("control", f"tcp/{faults.KUBELET}"))
    require(found == expected, f"These errors are missing, or too many: {found ^ expected}")
    return timing


def _stock_loop(lab: Lab) -> Timing:
    playbook = lab.folder / "stock.json"
    playbook.write_text(json.dumps(_STOCK_LOOP))
    with live.rules_put_back(lab), live.opening(lab, _PORTS):
        return live.cold(lab, "ansible-playbook", playbook)


def _fix(lab: Lab) -> Timing:
    with live.rules_put_back(lab):
        return live.fix(lab, _PORTS, "--only", "firewall", kuberemedy_extra_flows=_FLOWS)
