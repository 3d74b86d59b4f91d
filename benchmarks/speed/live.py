"""Times commands on a lab's nodes.

Each command has 5 forks and pipelining, and starts with no connection open.
"""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from benchmarks.speed.measure import KUBEREMEDY, Timing, require, timed
from lab import Lab

PING = "`ansible -m ping`"
_FORKS = 5
# All at once, so that a closed port costs one wait, and not one for each node.
_OPEN_PORTS = """
import socket, sys
from concurrent.futures import ThreadPoolExecutor
def is_open(end):
    with socket.socket() as link:
        link.settimeout(1)
        return link.connect_ex((end.split(":")[0], int(end.split(":")[1]))) == 0
with ThreadPoolExecutor(250) as pool:
    print(sum(pool.map(is_open, sys.argv[1:])))
"""


def cold(lab: Lab, program: str, *arguments: object, code: int = 0, **variables: object) -> Timing:
    folder = tempfile.mkdtemp(dir=lab.folder)
    inventory = lab.write_inventory("hosts.json", ansible_control_path_dir=folder, **variables)
    return timed(
        [Path(KUBEREMEDY).with_name(program), *arguments, "-i", inventory, "--forks", _FORKS],
        codes=[code],
        env={"ANSIBLE_PIPELINING": "true", "KUBEREMEDY_HOME": f"{folder}/state"},
    )


def ping(lab: Lab) -> Timing:
    timing = cold(lab, "ansible", "all", "-m", "ping")
    require(timing.output.count('"pong"') == len(lab.nodes), "A node did not answer the ping.")
    return timing


def fix(lab: Lab, ports: Sequence[int], *arguments: str, **variables: object) -> Timing:
    with opening(lab, ports):
        words = ("fix", "--json", "--yes", *arguments)
        timing = cold(lab, "kuberemedy", *words, code=0, **variables)
    run = json.loads(timing.output)
    require({step["undo"] for step in run["steps"]} == {"timed"}, "A step had no undo timer.")
    doubtful = [c for c in run["changes"] if c["state"] != "confirmed" or not c["proofs"]]
    require(not doubtful, f"These changes were not verified: {doubtful}")
    return timing


@contextmanager
def opening(lab: Lab, ports: Sequence[int]) -> Iterator[None]:
    """The first node must reach these ports on no other node before, and on all of them after."""
    control, *workers = lab.nodes.values()
    ends = [f"{each.address}:{port}" for each in workers for port in ports]
    require(int(control.python(_OPEN_PORTS, *ends)) == 0, "A port is open before the repair.")
    yield
    require(int(control.python(_OPEN_PORTS, *ends)) == len(ends), "A port is still closed.")


@contextmanager
def rules_put_back(lab: Lab) -> Iterator[None]:
    saved = {node: node.run("iptables-save -t filter") for node in lab.nodes.values()}
    yield
    for node, rules in saved.items():
        node.run("iptables-restore; rm -rf /var/lib/kuberemedy/*", stdin=rules)
