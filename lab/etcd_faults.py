"""Faults to put on the etcd of a real cluster."""

import re
import time
from itertools import count

from lab import kubelets
from lab.boxes import Box, LabError
from lab.cluster import Lab
from lab.etcd_service import EtcdService
from lab.kubeadm import ETCD_MANIFEST, Kubeadm

KEY, VALUE = "written-before", "still here"


def second_member_crashes(lab: Lab) -> Kubeadm:
    """One member that holds a key, and on worker-b a static pod that was meant to be the second."""
    cluster = Kubeadm(lab, api_servers=0)
    cluster.etcdctl(cluster.members[0], "put", KEY, VALUE)
    add_crashing_member(cluster, "worker-b")
    return cluster


def add_crashing_member(cluster: Kubeadm, name: str, *, certified: bool = True) -> None:
    """Nobody has added it to the cluster, and its list lacks its own peer URL."""
    node = cluster.lab[name]
    if certified:
        cluster.prepare_etcd_node(name)
    flags = {"initial-cluster": f"{name}=https://localhost:2380"}
    node.run("mkdir -p -m 700 /var/lib/etcd /var/lib/etcd/default.etcd")
    kubelets.write(node, ETCD_MANIFEST, cluster.etcd_manifest(name, flags), "600")
    wait_for_log(node, "initial-cluster has|no such file")


def add_member_that_lists_itself(cluster: Kubeadm, name: str) -> None:
    """It founds a cluster of its own, and calls itself healthy."""
    kubelets.write(cluster.lab[name], ETCD_MANIFEST, cluster.prepare_etcd_node(name), "600")
    cluster.wait_for_etcd(name)


def set_flag(node: Box, flag: str, value: str) -> None:
    text = re.sub(rf" *- --{flag}=.*\n", "", node.run(f"cat {ETCD_MANIFEST}"))
    text = text.replace("    - etcd\n", f"    - etcd\n    - --{flag}={value}\n")
    kubelets.write(node, ETCD_MANIFEST, text, "600")


def wipe(node: Box) -> None:
    """As when the node's disk is replaced. Its kubelet must not be a stuck one."""
    node.run(f"mv {ETCD_MANIFEST} /run/etcd.yaml")
    _wait(node, '[ -z "$(ls /var/lib/kubelet/pods)" ]')
    node.run(f"rm -r /var/lib/etcd/member; cp -p /run/etcd.yaml {ETCD_MANIFEST}")


def fill(cluster: Kubeadm | EtcdService, *, with_history: bool) -> None:
    """Writes until etcd refuses: one key again and again, or else a new key each time."""
    for number in count():
        key = "/registry/events/default/noisy" + ("" if with_history else str(number))
        is_written = cluster.etcdctl(cluster.members[0], "put", key, "x" * 100_000, check=False)
        if not is_written and "NOSPACE" in cluster.etcdctl(cluster.members[0], "alarm", "list"):
            return


def unplug(lab: Lab, name: str) -> None:
    """To all the others, the node is then as if it were powered off."""
    lab.switch.run(f"ip link set port{lab[name].address.rpartition('.')[2]} down")


def plug_in(lab: Lab, name: str) -> None:
    lab.switch.run(f"ip link set port{lab[name].address.rpartition('.')[2]} up")
    for box in (*lab.nodes.values(), lab.controller):
        box.run("ip neighbour flush all")


def readdress(node: Box, address: str) -> None:
    """The lab's inventory has the old address until it is written again."""
    routes = node.run("ip route show default").splitlines()
    node.run(f"ip address delete {node.address}/23 dev eth0; ip address add {address}/23 dev eth0")
    node.run("\n".join(f"ip route add {route}" for route in routes))
    node.address = address


def wait_for_log(node: Box, pattern: str) -> None:
    _wait(node, f"grep -qsE -e '{pattern}' /var/log/pods/*etcd*/*/*.log")


def _wait(node: Box, condition: str) -> None:
    give_up = time.monotonic() + 120
    while not node.run(f"if {condition}; then echo yes; fi"):
        if time.monotonic() > give_up:
            logs = node.run("tail -n 5 /var/log/pods/*/*/*.log", check=False)
            raise LabError(f"On {node.name}, `{condition}` never held:\n{logs}")
        time.sleep(0.2)
