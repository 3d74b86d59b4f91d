"""Breaks a three-node lab, and fixes it with the real command.

python -m lab.demo            real firewalls and packets, with STAND-INS for kubelets and pods
python -m lab.demo kubeadm    a real cluster, and no inventory
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping

from lab import Lab, calico, control_plane_faults, faults, images, programs, why_unavailable
from lab.kubeadm import Kubeadm

Checks = Mapping[str, Callable[[], object]]

_BELOW_THE_DROP = """
iptables -A INPUT -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
iptables -A INPUT -i lo -j ACCEPT
iptables -A INPUT -s 192.168.0.0/16 -j ACCEPT
iptables -A INPUT -p tcp -m multiport --dports 22,179,30000:32767 -j ACCEPT
iptables -A INPUT -j DROP
iptables -A INPUT -p tcp --dport 10250 -j ACCEPT
"""
_RECOVERY_SECONDS = 60


def main(kind: str = "") -> int:
    if reason := why_unavailable() or (kind and programs.why_unavailable()):
        print(f"No lab can be built: {reason}.\nHere is a diagnosis of a bundled example instead.")
        return 0 if _kuberemedy("diagnose", os.path.relpath(faults.EXAMPLE)) == 1 else 1
    with Lab() as lab:
        is_fixed = _on_kubeadm(lab) if kind else _on_stand_ins(lab)
    print("The lab is removed.")
    return 0 if is_fixed else 1


def _on_stand_ins(lab: Lab) -> bool:
    print("Three nodes, cut off from this machine. Their kubelets and pods are stand-ins.")
    pods, worker = calico.wire_pods(lab, vxlan=False), lab["worker-b"]
    for name, node in lab.nodes.items():
        node.listen(faults.KUBELET)
        pods[name].listen(faults.WEB)
    print("Two faults: an ACCEPT below a DROP on worker-b, and no IP forwarding on worker-c.")
    worker.run(_BELOW_THE_DROP)
    lab["worker-c"].run("sysctl -w net.ipv4.ip_forward=0")
    checks: Checks = {
        "control-a to worker-b's kubelet": (
            lambda: lab["control-a"].connect(worker.address, faults.KUBELET) == "open"
        ),
        "pod to pod": (
            lambda: pods["control-a"].connect(pods["worker-c"].address, faults.WEB) == "open"
        ),
    }
    is_fixed = _fix(lab, checks, str(lab.inventory))
    other = lab["worker-c"].connect(worker.address, faults.KUBELET)
    outsider = lab.controller.connect(worker.address, faults.KUBELET)
    print(f"That kubelet's port from another worker: {other}. From outside: {outsider}.")
    return is_fixed and other == outsider == "dropped"


def _on_kubeadm(lab: Lab) -> bool:
    print("Building a kubeadm cluster of three nodes, cut off from this machine.", flush=True)
    cluster, control = Kubeadm(lab, kube_proxy=True), lab["control-a"]
    for name in ("worker-b", "worker-c"):
        where = json.dumps({"spec": {"nodeName": name}})
        cluster.kubectl("run", name, f"--image={images.pause().name}", f"--overrides={where}")
    cluster.kubectl("wait", "--for=condition=Ready", "pods", "--all", "--timeout=120s")
    print("Three faults: a removed flag on the API server, an ACCEPT below a DROP on worker-b,")
    print("and containerd stopped on worker-c.", flush=True)
    lab["worker-b"].run(_BELOW_THE_DROP)
    lab["worker-c"].run("systemctl stop containerd")
    program = "kube-apiserver"
    text = control_plane_faults.manifest(control, program)
    control_plane_faults.install(
        control, program, control_plane_faults.with_flags(text, program, "--insecure-port=0")
    )

    def kubectl(words: str) -> Callable[[], str]:
        command = f"timeout 4 kubectl --kubeconfig=/etc/kubernetes/admin.conf {words}"
        return lambda: control.run(f"HOME=/run/home/root {command}", check=False)

    checks = {
        "kubectl get nodes": kubectl("get nodes"),
        **{f"exec on {n}": kubectl(f"exec {n} -- hostname") for n in ("worker-b", "worker-c")},
    }
    return _fix(lab, checks, ",".join(node.address for node in lab.nodes.values()))


def _fix(lab: Lab, checks: Checks, hosts: str) -> bool:
    was_broken = not any(_show("Before", checks, 0))
    code = _kuberemedy("fix", "-i", hosts, "--yes", **lab.environment())
    return all(_show("After", checks, _RECOVERY_SECONDS)) and was_broken and code == 0


def _show(when: str, checks: Checks, seconds: float) -> list[bool]:
    end = time.monotonic() + seconds
    while True:
        works = {name: bool(check()) for name, check in checks.items()}
        if all(works.values()) or time.monotonic() > end:
            break
        time.sleep(1)
    said = (f"{name} {'works' if is_fine else 'FAILS'}" for name, is_fine in works.items())
    print(f"{when}: {'; '.join(said)}.")
    return list(works.values())


def _kuberemedy(*arguments: str, **variables: str) -> int:
    """Its lines of progress are left out, unless it goes wrong."""
    print(f"\n$ kuberemedy {' '.join(arguments)}", flush=True)
    command = [sys.executable, "-m", "kuberemedy", *arguments]
    done = subprocess.run(
        command, env=os.environ | variables, stderr=subprocess.PIPE, text=True, check=False
    )
    print(done.stderr if done.returncode > 1 else "", flush=True)
    return done.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
