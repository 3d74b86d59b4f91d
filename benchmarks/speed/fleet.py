"""`diagnose` and `fix` on 25 lab nodes, beside `ansible -m ping` and a stock iptables loop.

Each command has 5 forks and pipelining, and starts with no connection open. Ten ports are blocked
on each node. The kernels, rules and sshd are real. Listeners stand in for the kubelet and BIRD.
"""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.measure import KUBEREMEDY, Row, Timing, median, timed
from lab import Lab, faults, why_unavailable

_NODES = 25
_MORE_PORTS = list(range(7001, 7009))
_PORTS = [faults.KUBELET, faults.BGP, *_MORE_PORTS]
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


class Fleet:
    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        faults.accept_below_drop(lab)
        self._broken = {name: node.run("iptables-save") for name, node in lab.nodes.items()}

    def ping(self) -> Timing:
        return self._cold("ansible", "all", "-m", "ping")

    def stock_loop(self) -> Timing:
        playbook = self.lab.folder / "stock.json"
        playbook.write_text(json.dumps(_STOCK_LOOP))
        timing = self._cold("ansible-playbook", playbook)
        self._break_again()
        return timing

    def diagnose(self) -> Timing:
        timing = self._cold("kuberemedy", "diagnose", "--only", "firewall", "--json", code=1)
        findings = json.loads(timing.output)["findings"]
        assert {f["host"] for f in findings if f["severity"] == "error"} == set(self.lab.nodes)
        return timing

    def fix(self) -> Timing:
        timing = self._cold("kuberemedy", "fix", "--only", "firewall", "--json", "--yes")
        states = [change["state"] for change in json.loads(timing.output)["changes"]]
        assert states == ["confirmed"] * len(self.lab.nodes)
        control, *workers = self.lab.nodes.values()
        assert all(control.connect(each.address, faults.KUBELET) == "open" for each in workers)
        self._break_again()
        return timing

    def _break_again(self) -> None:
        for name, node in self.lab.nodes.items():
            node.run("iptables-restore; rm -rf /var/lib/kuberemedy/*", stdin=self._broken[name])

    def _cold(self, program: str, *arguments: object, code: int = 0) -> Timing:
        folder = tempfile.mkdtemp(dir=self.lab.folder)
        inventory = self.lab.write_inventory(
            ansible_control_path_dir=folder,
            kuberemedy_extra_flows=[
                {"name": f"port-{port}", "ports": port} for port in _MORE_PORTS
            ],
        )
        return timed(
            [Path(KUBEREMEDY).with_name(program), *arguments, "-i", inventory, "--forks", 5],
            codes=[code],
            env={"ANSIBLE_PIPELINING": "true", "KUBEREMEDY_HOME": f"{folder}/state"},
        )


def groups(nodes: int) -> dict[str, list[str]]:
    workers = {f"worker-{number:02}": ["kube_node"] for number in range(1, nodes)}
    return {"control": ["kube_control_plane", "etcd"], **workers}


def rows(repeats: int) -> Iterator[Row]:
    if reason := why_unavailable():
        yield Row(f"{_NODES} nodes", f"not run: {reason}")
        return
    timings = defaultdict(list)
    with Lab(groups(_NODES)) as lab:
        fleet = Fleet(lab)
        # In turns, so that a change in the machine's load falls on all alike.
        for _ in range(repeats):
            for work in (fleet.ping, fleet.diagnose, fleet.stock_loop, fleet.fix):
                timings[work.__name__].append(work())
    seconds = {name: median(each).seconds for name, each in timings.items()}
    for ours, peer, name, most in (
        ("diagnose", "ping", "`ansible -m ping`", 1.5),
        ("fix", "stock_loop", "the stock loop", 0.7),
    ):
        ratio = seconds[ours] / seconds[peer]
        yield Row(
            f"Firewall `{ours}`, {_NODES} nodes",
            f"{seconds[ours]:.1f} s; {name} {seconds[peer]:.1f} s; {ratio:.2f} of it",
            f"at most {most} of it",
            ratio <= most,
        )
