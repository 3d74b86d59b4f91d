import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from lab import Lab, demo, kubelets, programs
from lab.kubeadm import ETCD_MANIFEST, Kubeadm
from tests.support import ROOT, wait_for

HOLD = """
from lab import Lab
with Lab() as lab:
    print(lab.folder, *(box.pid for box in lab.nodes.values()), flush=True)
    input()
"""
HOLD_A_CLUSTER = """
from lab import Lab
from lab.kubeadm import Kubeadm
with Lab({"only": ("kube_control_plane", "etcd")}) as lab:
    Kubeadm(lab, kube_proxy=True)
    print(lab.folder, lab["only"].pid, flush=True)
    input()
"""
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}


def processes_in(namespaces):
    def namespace(folder):
        try:
            return os.readlink(folder / "ns/net")
        except OSError:
            return None

    return [folder for folder in Path("/proc").glob("[0-9]*") if namespace(folder) in namespaces]


@pytest.mark.lab
def test_the_lab_is_gone_even_after_sigkill():
    with subprocess.Popen([sys.executable, "-c", HOLD], **PIPES) as holder:
        folder, *pids = holder.stdout.readline().split()
        namespaces = {os.readlink(f"/proc/{pid}/ns/net") for pid in pids}
        assert len(processes_in(namespaces)) > len(pids)
        holder.kill()
    wait_for(lambda: not processes_in(namespaces) and not Path(folder).exists())


def state_of_the_machine():
    settings = {}
    for path in [*Path("/proc/sys").rglob("*"), *Path("/sys/module").glob("nf_conntrack/*/*")]:
        with contextlib.suppress(OSError):
            if path.stat().st_mode & 0o200 and path.name != "ns_last_pid":
                settings[path] = path.read_bytes()
    folders = ("/", "/etc", "/opt", "/usr/bin", "/usr/lib", "/usr/libexec", "/var/lib", "/var/log")
    files = {path for folder in folders for path in Path(folder).iterdir()}
    return settings, files, Path("/proc/self/mountinfo").read_text()


def cgroups():
    return {folder for folder, _, _ in os.walk("/sys/fs/cgroup")}


@pytest.mark.kubeadm
def test_a_cluster_changes_nothing_on_the_machine_and_is_gone_even_after_sigkill():
    before = state_of_the_machine()
    with subprocess.Popen([sys.executable, "-c", HOLD_A_CLUSTER], **PIPES) as holder:
        folder, pid = holder.stdout.readline().split()
        name, network = Path(folder).name, {os.readlink(f"/proc/{pid}/ns/net")}
        in_cgroups = set()
        for process in processes_in(network):
            with contextlib.suppress(OSError):
                if name in (process / "cgroup").read_text():
                    in_cgroups.add((process / "comm").read_text().strip())
        assert in_cgroups >= {"containerd", "kubelet", "etcd", "kube-apiserver", "kube-proxy"}
        assert state_of_the_machine() == before
        holder.kill()
    wait_for(lambda: not processes_in(network) and not any(name in each for each in cgroups()))
    assert (state_of_the_machine(), Path(folder).exists()) == (before, False)


@pytest.mark.full
@pytest.mark.kubeadm
@pytest.mark.parametrize("version", programs.ETCD_VERSIONS)
def test_etcd_runs_as_kubeadm_leaves_it(version):
    with Lab({"first": ("etcd",), "second": ("etcd",), "spare": ()}) as lab:
        cluster = Kubeadm(lab, etcd=version, api_servers=0)
        cluster.etcdctl("first", "put", "key", "value")
        assert cluster.etcdctl("second", "get", "key") == "key\nvalue\n"
        members = json.loads(cluster.etcdctl("second", "member", "list", "-w", "json"))["members"]
        assert {m["name"] for m in members if not m.get("isLearner")} == {"first", "second"}
        assert "initial-cluster-state" not in lab["first"].run(f"cat {ETCD_MANIFEST}")
        assert "initial-cluster-state=existing" in lab["second"].run(f"cat {ETCD_MANIFEST}")

        def ssh(script):
            login = ["-F", lab.folder / "ssh_config", "-i", lab.folder / "key"]
            command = [lab.folder / "ssh", *login, f"root@{lab['second'].address}", script]
            return subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True)

        assert ssh("command -v etcdctl; ls /proc/$(pidof etcd)/root/var/lib/etcd") == "member\n"
        kubelet, etcd = ssh("pidof kubelet"), ssh("pidof etcd")
        assert ssh("systemctl restart kubelet; systemctl is-active kubelet") == "active\n"
        wait_for(lambda: ssh("pidof kubelet; :") not in ("", kubelet))
        assert ssh("pidof etcd") == etcd

        manifest = cluster.prepare_etcd_node("spare")
        assert lab["spare"].run("find /etc/kubernetes/manifests/* /var/lib/etcd", check=False) == ""
        for probe in set(re.findall(r"path: (/livez|/readyz|/health)", manifest)) or ["/none"]:
            fetch = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).status)"
            assert lab["first"].python(fetch, f"http://127.0.0.1:2381{probe}") == "200\n"
        kubelets.write(lab["spare"], ETCD_MANIFEST, manifest)
        cluster.wait_for_etcd("spare")
        assert cluster.etcdctl("spare", "get", "key") == ""


@pytest.mark.full
@pytest.mark.kubeadm
def test_a_stuck_kubelet_starts_the_new_pod_beside_the_old_one():
    with Lab({"only": ("etcd",)}) as lab:
        cluster, node = Kubeadm(lab, api_servers=0, stuck_kubelets=True), lab["only"]
        old = node.run("pidof etcd").strip()
        kubelets.write(node, ETCD_MANIFEST, cluster.etcd_manifest("only", {"snapshot-count": "7"}))
        node.run("systemctl restart kubelet")
        logs = "cat /var/log/pods/*/etcd/*.log"
        wait_for(lambda: "address already in use" in node.run(logs, check=False))
        assert "--snapshot-count=10000" in node.run(f"cat /proc/{old}/cmdline")


@pytest.mark.full
@pytest.mark.kubeadm
def test_each_of_two_api_servers_has_kubeadms_configuration():
    with Lab(dict.fromkeys(("first", "second"), ("kube_control_plane", "etcd"))) as lab:
        cluster = Kubeadm(lab, etcd="3.4", api_servers=2)
        for node in lab.nodes.values():
            server = f"--server=https://{node.address}:6443"
            found = cluster.kubectl(server, "-n=kube-system", "get", "cm/kubeadm-config", "-o=yaml")
            assert "imageTag: 3.4." in found


def test_missing_programs_are_named(monkeypatch, tmp_path):
    monkeypatch.setattr(programs, "_FETCHED", tmp_path)
    monkeypatch.setattr(programs.shutil, "which", lambda *_, **__: None)
    reason = programs.why_unavailable.__wrapped__()
    assert all(word in reason for word in ("kubelet", "etcd 3.5", "make programs", "micromamba"))


@pytest.mark.lab
def test_the_demo(capfd):
    assert demo.main() == 0
    lines = capfd.readouterr().out.splitlines()
    assert "After: control-a to worker-b's kubelet works; pod to pod works." in lines
    assert len(lines) <= 40


@pytest.mark.kubeadm
@pytest.mark.full
def test_the_demo_on_kubeadm(capfd):
    assert demo.main("kubeadm") == 0
    assert "After: kubectl get nodes works" in capfd.readouterr().out


def test_the_demo_without_namespaces_says_why_and_diagnoses_the_example(monkeypatch, capfd):
    monkeypatch.setattr(demo, "why_unavailable", lambda: "it needs root")
    assert demo.main() == 0
    output = capfd.readouterr().out
    assert ("it needs root" in output, "tcp/10250" in output) == (True, True)
