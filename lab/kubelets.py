"""Gives one node containerd and a kubelet."""

import json
import shlex
from pathlib import Path

import yaml

from lab import images, programs
from lab.boxes import Box
from lab.cluster import SUBNET

_ON_PATH = (
    "containerd", "containerd-shim-runc-v2", "ctr", "kubeadm", "kubectl", "kubelet", "runc",
)  # fmt: skip
_CNI_PLUGINS = ("host-local", "loopback", "ptp")

# With / read-only, a hostPath cannot leave a folder on the machine.
_FILES = """
mkdir -p /run/kube-usr/upper /run/kube-usr/work /run/units
mount -t overlay none -o lowerdir=/usr,upperdir=/run/kube-usr/upper,workdir=/run/kube-usr/work /usr
for folder in /tmp /var/tmp; do mount --rbind $folder $folder; done
mount -o remount,bind,ro /
mount --make-rshared /
for folder in /usr/bin /usr/sbin /usr/local/bin /usr/local/sbin; do
  for name in crictl etcd etcdctl etcdutl systemctl {names}; do rm -f $folder/$name; done
done
rm -rf /etc/kubernetes /etc/cni /etc/containerd /etc/resolv.conf /usr/lib/cni
mkdir -p /etc/kubernetes/manifests /etc/cni/net.d /usr/lib/cni
touch /etc/resolv.conf
echo '127.0.0.1 localhost' >> /etc/hosts
ip route add default via {gateway}
echo 1 > /proc/sys/net/ipv4/ip_forward
"""
# The kubelet would set these for the whole machine. It finds plain files that already please it.
_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}
_CONTAINERD = """
version = 2
disabled_plugins = [
  "io.containerd.internal.v1.opt",
  "io.containerd.snapshotter.v1.aufs",
  "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.devmapper",
  "io.containerd.snapshotter.v1.zfs",
]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni.bin_dir = "/usr/lib/cni"
"""
_KUBELET_UNIT = """
. /var/lib/kubelet/kubeadm-flags.env
kubeconfig=/etc/kubernetes/kubelet.conf
[ ! -e $kubeconfig ] || set -- --kubeconfig=$kubeconfig
exec /usr/bin/kubelet "$@" --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS
"""
KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "staticPodPath": "/etc/kubernetes/manifests",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "cgroupDriver": "cgroupfs",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "oomScoreAdj": 0,
    "resolvConf": "",
    "failSwapOn": False,
    "localStorageCapacityIsolation": False,
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "0%", "nodefs.available": "0%", "imagefs.available": "0%"},
    "featureGates": {"KubeletInUserNamespace": True},
}
_WITH_API_SERVER = {"authentication": {"x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"}}}
_STANDALONE = {
    "authentication": {"webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
}


def install(node: Box) -> None:
    """containerd is started, and the kubelet is not."""
    links = {f"/usr/bin/{name}": programs.path(name) for name in _ON_PATH}
    links |= {f"/usr/lib/cni/{name}": programs.path(name) for name in _CNI_PLUGINS}
    script = [_FILES.format(names=" ".join(_ON_PATH), gateway=f"{SUBNET}.1")]
    for number, (place, program) in enumerate(links.items()):
        # Bound first, since a program on the machine's PATH may be at a place that is cleared.
        held = f"/run/programs/{number}/{program.name}"
        bind = f"mount --bind -o ro {shlex.quote(str(program))} {held}"
        script.insert(0, f"install -D /dev/null {held}; {bind}")
        script.append(f"ln -s {held} {place}")
    for name, value in _SYSCTLS.items():
        file = f"/run/sysctl-{Path(name).name}"
        script.append(f"echo {value} > {file}; mount --bind {file} /proc/sys/{name}")
    node.run("\n".join(script))
    write(node, "/usr/bin/systemctl", Path(__file__).with_name("systemctl").read_text(), "755")
    write(node, "/etc/containerd/config.toml", _CONTAINERD.format(pause=images.pause().name))
    write(node, "/run/units/containerd", "exec /usr/bin/containerd")
    write(node, "/run/units/kubelet", _KUBELET_UNIT)
    node.run("systemctl start containerd")


def load(node: Box, image: images.Image) -> None:
    node.run(f"ctr -n k8s.io images import {shlex.quote(str(image.archive()))}")


def start(node: Box, *, standalone: bool) -> None:
    config = KUBELET_CONFIG | (_STANDALONE if standalone else _WITH_API_SERVER)
    write(node, "/var/lib/kubelet/config.yaml", yaml.safe_dump(config))
    flags = f"--node-ip={node.address} --housekeeping-interval=1m"
    write(node, "/var/lib/kubelet/kubeadm-flags.env", f'KUBELET_KUBEADM_ARGS="{flags}"\n')
    node.run("systemctl start kubelet")


def connect_pods(node: Box, own_network: str, others: dict[str, str]) -> None:
    """`others` has each other node's pod network, by that node's address."""
    addresses = {"type": "host-local", "subnet": own_network, "routes": [{"dst": "0.0.0.0/0"}]}
    config = {"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "ptp", "ipam": addresses}]}
    write(node, "/etc/cni/net.d/10-ptp.conflist", json.dumps(config))
    node.run("\n".join(f"ip route add {pods} via {address}" for address, pods in others.items()))


def write(node: Box, path: str, text: str, mode: str = "644") -> None:
    """In one step, and by way of a name that the kubelet ignores."""
    draft, final = shlex.quote(f"{Path(path).parent}/.draft"), shlex.quote(path)
    node.run(f"install -D -m {mode} /dev/stdin {draft}; mv {draft} {final}", stdin=text)
