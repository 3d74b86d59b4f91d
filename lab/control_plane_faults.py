"""Faults to put on a real cluster's kubelets and static pods."""

import time

from lab import kubelets
from lab.boxes import Box, LabError
from lab.cluster import Lab
from lab.kubeadm import Kubeadm

PROGRAMS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
MANIFESTS = "/etc/kubernetes/manifests"
KUBELET_FLAGS = "/var/lib/kubelet/kubeadm-flags.env"


def api_server_has_a_removed_flag(lab: Lab) -> None:
    node, name = lab[Kubeadm(lab).api_servers[0]], PROGRAMS[0]
    install(node, name, with_flags(manifest(node, name), name, "--insecure-port=0"))


def kubelet_has_a_removed_flag(lab: Lab) -> None:
    Kubeadm(lab)
    add_kubelet_flag(lab["worker-b"], "--network-plugin=cni")


def add_kubelet_flag(node: Box, flag: str) -> None:
    node.run(f"sed -i 's|=\"|=\"{flag} |' {KUBELET_FLAGS}; systemctl restart kubelet")


def manifest(node: Box, program: str) -> str:
    return node.run(f"cat {MANIFESTS}/{program}.yaml")


def with_flags(text: str, program: str, *flags: str) -> str:
    added = "".join(f"    - {flag}\n" for flag in flags)
    return text.replace(f"    - {program}\n", f"    - {program}\n{added}")


def install(node: Box, program: str, text: str, name: str = "") -> None:
    """Returns when the old process has gone, and the kubelet has made the new pod."""
    pods = f"ls -d /var/log/pods/*_{program}-*"
    before, old = set(node.run(pods, check=False).split()), pids(node, program)
    kubelets.write(node, f"{MANIFESTS}/{name or f'{program}.yaml'}", text, "600")
    give_up, is_killed = time.monotonic() + 120, False
    while set(node.run(pods, check=False).split()) <= before or old & pids(node, program):
        time.sleep(1)
        if old and not is_killed:
            # An API server would wait half a minute for its watchers.
            node.run(f"kill -9 {' '.join(old)}", check=False)
            is_killed = True
        if time.monotonic() > give_up:
            raise LabError(f"The kubelet of {node.name} did not replace {program}")
    time.sleep(1.5)


def pids(node: Box, program: str) -> set[str]:
    return set(
        node.run(f"grep -lx {program[:15]} /proc/[0-9]*/comm | cut -d/ -f3", check=False).split()
    )


def kill(node: Box, *programs: str) -> None:
    if found := [pid for program in programs for pid in pids(node, program)]:
        node.run(f"kill -9 {' '.join(found)}", check=False)
