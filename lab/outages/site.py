"""The cluster that the outages are made on, and how it is put back between them.

Kubernetes, etcd, containerd, kube-proxy, CoreDNS, nginx, Helm and the firewalls are real.
lab/ingress_pods.py names the stand-ins for ingress-nginx and its load balancer.
"""

import json
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lab import Lab, firewalld, firewalls, ingress_pods, network_faults, programs
from lab.api_server import ADMIN
from lab.boxes import Box
from lab.ingress import named
from lab.network_faults import Network

_CONTROL, _WORKER = ("kube_control_plane", "etcd"), ("kube_node",)
WORKERS = ("worker-b", "worker-c")
EXPOSURE = "tcp/22=lab/shell:2222"
KEY, VALUE = "/benchmark/written-before", "still here"
TCP_SERVICES = "--tcp-services-configmap=edge/tcp-services"
# Whatever has this label is deleted by `restore`.
LABELS = {"benchmark": "temporary"}

_KINDS = (
    "validatingwebhookconfigurations,validatingadmissionpolicybindings,"
    "validatingadmissionpolicies,apiservices"
)
_FILES = (
    "etc/kubernetes etc/containerd etc/cni etc/resolv.conf"
    " var/lib/kubelet/config.yaml var/lib/kubelet/kubeadm-flags.env"
)
_SAVE = f"""
mkdir /run/healthy; cd /; cp -a --parents {_FILES} /run/healthy
for tool in iptables ip6tables; do $tool-save -t filter > /run/healthy/$tool; done
sysctl net.ipv4.conf.eth0.forwarding net.bridge.bridge-nf-call-iptables > /run/healthy/sysctl.conf
"""
# A kubelet that starts with no API server would leave a changed pod's old process running.
_RESTORE = f"""
kill -CONT $(pidof kubelet kube-proxy) || :
rm -rf /var/lib/kuberemedy /var/lib/filler /etc/kubernetes/kuberemedy /etc/*/*kuberemedy.conf
mount -o remount,size=50% /var/lib
for tool in iptables ip6tables; do
  echo '*filter\\n:INPUT ACCEPT\\n:FORWARD ACCEPT\\n:OUTPUT ACCEPT\\nCOMMIT' | $tool-restore
  $tool-restore < /run/healthy/$tool
done
nft list tables | grep ' inet ' | sed 's/^/delete /' | nft -f -
sysctl -qp /run/healthy/sysctl.conf
verb=start
for file in $(for root in / /run/healthy; do cd $root; find {_FILES} -type f; done | sort -u); do
  cmp -s /$file /run/healthy/$file && continue
  verb=restart; systemctl stop kubelet
  case $file in */etcd.yaml) kill -9 $(pidof kube-apiserver) || :;; esac
  case $file in */manifests/*) kill -9 $(pidof $(basename $file .yaml)) || :;; esac
  if [ -e /run/healthy/$file ]; then cp -p /run/healthy/$file /etc/draft; mv /etc/draft /$file
  else rm /$file; fi
done
systemctl is-active -q containerd || verb=restart
systemctl $verb containerd kubelet
# A kubelet exits if containerd is not yet ready, and the stand-in for systemd does not restart it.
[ $verb = start ] || for _ in 1 2 3; do sleep 1; systemctl start kubelet; done
"""


class Site:
    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        for name in WORKERS:
            firewalls.install(lab[name])
        self.network = Network(lab)
        self.cluster = self.network.cluster
        self.control = lab[self.cluster.api_servers[0]]
        self._undos: list[Callable[[], object]] = []
        ingress_pods.route_balancer(lab, "worker-b")
        ingress_pods.install(self.cluster, front="worker-b", back="worker-c")
        self.expose_ssh()
        self.cluster.etcdctl(self.control.name, "put", KEY, VALUE)

    def __getitem__(self, name: str) -> Box:
        return self.lab[name]

    def kubectl(self, words: str, stdin: object = "", seconds: float = 10) -> str:
        """As the administrator, on the first control-plane node."""
        command = f"timeout {seconds} {programs.path('kubectl')} --kubeconfig={ADMIN} {words}"
        text = stdin if isinstance(stdin, str) else json.dumps(stdin)
        return self.control.run(f"HOME=/run/home/root {command}", text)

    def patch(self, what: str, patch: object) -> None:
        self.kubectl(f"patch {what} --patch {shlex.quote(json.dumps(patch))}")

    def expose_ssh(self) -> None:
        entries = named("v1", "ConfigMap", "edge", "tcp-services")
        self.cluster.apply({**entries, "data": {"22": "lab/shell:2222"}})
        self.patch("-nedge service/door", {"spec": {"ports": [{"name": "ssh", "port": 22}]}})
        self.run_controller_with(TCP_SERVICES)

    def run_controller_with(self, *flags: str) -> None:
        container = {"name": "controller", "args": ["/nginx-ingress-controller", *flags]}
        pod = {"spec": {"containers": [container]}}
        self.patch("-nedge deployment/door", {"spec": {"template": pod}})
        self.kubectl("rollout status -nedge deployment/door", seconds=120)

    def afterwards(self, undo: Callable[[], object]) -> None:
        """For what `restore` does not put back by itself. The API server answers by then."""
        self._undos.append(undo)

    def save(self) -> None:
        for node in self.lab.nodes.values():
            node.run(_SAVE)

    def restore_nodes(self) -> None:
        network_faults.restore(self.lab)
        self.network.route(through_vxlan=False)
        for name in WORKERS:
            firewalld.stop(self[name])
            self[name].run("! grep -q ENABLED=yes /etc/ufw/ufw.conf || ufw --force reset")
        for node in self.lab.nodes.values():
            node.run(_RESTORE)

    def restore_objects(self) -> None:
        self.kubectl(f"delete {_KINDS} -lbenchmark", seconds=60)
        while self._undos:
            self._undos.pop()()
        self.kubectl("delete deployments,services -lbenchmark", seconds=60)
        self.kubectl("delete namespaces -lbenchmark --wait=false")


@contextmanager
def built(control_planes: int) -> Iterator[Site]:
    groups = {f"control-{letter}": _CONTROL for letter in "abc"[:control_planes]}
    with Lab({**groups, **dict.fromkeys(WORKERS, _WORKER)}) as lab:
        yield Site(lab)
