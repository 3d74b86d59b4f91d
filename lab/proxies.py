"""A real kube-proxy on each node, and a real HAProxy in front of the API server."""

from typing import Literal

from lab import programs
from lab.api_server import ApiServer
from lab.boxes import Box

Mode = Literal["iptables", "nftables"]

_LISTINGS = {"iptables": "iptables-save -t nat", "nftables": "nft list table ip kube-proxy"}
# With these, kube-proxy changes nothing that belongs to the whole machine.
_LEAVE_THE_MACHINE = (
    "--oom-score-adj=0 --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0"
    " --conntrack-tcp-timeout-close-wait=0"
)
_HAPROXY = """
defaults
  mode tcp
  timeout connect 1s
  timeout client 1m
  timeout server 1m
  retries 0
listen api
  bind {address}:6443
  server api {server}:6443 check inter 500 rise 1 fall 1
"""


def add_service(server: ApiServer, address: str, pod: str, port: int) -> None:
    """A Service at that address, with the pod as its endpoint. No controller runs to make one."""
    ports = [{"port": port, "protocol": "TCP"}]
    server.apply(
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": "web"},
            "spec": {"clusterIP": address, "ports": ports},
        },
        {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": "web", "labels": {"kubernetes.io/service-name": "web"}},
            "addressType": "IPv4",
            "endpoints": [{"addresses": [pod]}],
            "ports": [{"name": "", **ports[0]}],
        },
    )


def start_kube_proxy(server: ApiServer, mode: Mode, pod_cidr: str) -> None:
    """Returns when every node has the rules for the API server's own Service."""
    nodes = server.lab.nodes
    server.apply(
        *(
            {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": name},
                "status": {"addresses": [{"type": "InternalIP", "address": node.address}]},
            }
            for name, node in nodes.items()
        )
    )
    for node in nodes.values():
        node.run(
            f"""cat > /run/kube-proxy.conf
            setsid {programs.path("kube-proxy")} --kubeconfig=/run/kube-proxy.conf \\
              --proxy-mode={mode} --cluster-cidr={pod_cidr} {_LEAVE_THE_MACHINE} \\
              <&- >/var/log/kube-proxy.log 2>&1 & echo $! > /run/kube-proxy.pid""",
            stdin=server.kubeconfig.read_text(),
        )
    for node in nodes.values():
        node.run(
            f"""until {_LISTINGS[mode]} 2>&- | grep -q {server.node.address}; do
              kill -0 $(cat /run/kube-proxy.pid) || {{ tail /var/log/kube-proxy.log >&2; exit 1; }}
              sleep 0.2
            done"""
        )


def start_haproxy(box: Box, address: str, server: Box) -> None:
    """It listens on an address of the box, and connects from the box's first one."""
    program = programs.path("haproxy")
    libraries = ":".join(map(str, program.parent.parent.glob("lib/*-linux-*")))
    box.run(
        f"cat > /run/haproxy.cfg; LD_LIBRARY_PATH={libraries} {program} -D -f /run/haproxy.cfg",
        stdin=_HAPROXY.format(address=address, server=server.address),
    )
