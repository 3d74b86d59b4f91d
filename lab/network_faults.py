"""Faults of the network between a lab's nodes, and the cluster on which they are tried."""

import json

from lab import coredns, images, kubelets, pod_networks, programs
from lab.boxes import PYTHON, Box
from lab.cluster import Lab
from lab.kubeadm import Kubeadm

WEB = 8080
TUNNEL = "overlay0"

# It sends the tunnel's frames on as plain bytes, so a checksum that was left to it stays wrong.
_CARD = """
import socket, sys
ports = dict(each.split("=") for each in sys.argv[2:])
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
while True:
    frame, (device, _, kind, *_) = link.recvfrom(65535)
    is_tunnel = frame[23] == 17 and int.from_bytes(frame[36:38], "big") == int(sys.argv[1])
    if is_tunnel and kind != socket.PACKET_OUTGOING and device.startswith("port"):
        link.sendto(frame[:40] + bytes(2) + frame[42:], (ports[str(frame[33])], 0))
"""


def drop(lab: Lab, *matches: str) -> None:
    """The bridge drops what these nft expressions match, as a cloud's security group would."""
    rules = "".join(f"{each} drop\n" for each in matches)
    chain = f"chain between {{\ntype filter hook forward priority 0\n{rules}}}"
    lab.switch.run("nft -f -", stdin=f"flush ruleset\ntable bridge lab {{\n{chain}\n}}\n")


def spoil_checksums(lab: Lab) -> None:
    """A program on the bridge STANDS IN for a card that does not complete a tunnel's checksums."""
    port = pod_networks.VXLAN_PORT
    numbers = (node.address.rpartition(".")[2] for node in lab.nodes.values())
    ports = " ".join(f"{number}=port{number}" for number in numbers)
    lab.switch.run(
        f"""cat > {lab.folder}/card.py
        setsid {PYTHON} -IS {lab.folder}/card.py {port} {ports} <&- >&- 2>&- &
        echo $! > {lab.folder}/card.pid""",
        stdin=_CARD,
    )
    drop(lab, f"udp dport {port}")


def restore(lab: Lab) -> None:
    card = lab.folder / "card.pid"
    lab.switch.run(f"nft flush ruleset; [ ! -e {card} ] || {{ kill $(cat {card}); rm {card}; }}")


def forwarding_is_off(lab: Lab) -> None:
    """On worker-b. Each node has a STAND-IN pod at 10.244.N.2, and a web server in it."""
    for pod in pod_networks.wire(lab, "routed").values():
        pod.listen(WEB)
    lab["worker-b"].run("sysctl -w net.ipv4.ip_forward=0")


class Network:
    """A kubeadm cluster with kube-proxy, CoreDNS on worker-b, and a web server's pod on each node.

    The pods of worker-b are on a bridge, and the others are routed.
    """

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        servers = sum("kube_control_plane" in groups for groups in lab.groups.values())
        self.cluster = cluster = Kubeadm(lab, api_servers=servers, kube_proxy=True)
        self.blocks = {
            name: cluster.kubectl("get", f"node/{name}", "-ojsonpath={.spec.podCIDR}")[
                : -len(".0/24")
            ]
            for name in lab.nodes
        }
        self._use_a_bridge(lab["worker-b"])
        self.upstream = lab.add_outsider("upstream", 53)
        coredns.start_upstream(self.upstream)
        for name, node in lab.nodes.items():
            self.upstream.run(f"ip route add {self.blocks[name]}.0/24 via {node.address}")
        coredns.install(cluster, self.upstream, "worker-b")
        cluster.apply(*map(_web_server, lab.nodes))
        cluster.kubectl("wait", "--for=condition=Ready", "pods", "--all", "--timeout=120s")
        self.pods = {
            name: cluster.kubectl("get", f"pod/web-{name}", "-ojsonpath={.status.podIP}")
            for name in lab.nodes
        }

    def in_pod(self, name: str, command: str) -> str:
        """Through the node's runtime, so that it works while the API server cannot reach it."""
        label = f'labels."io.kubernetes.pod.name"==web-{name}'
        label += ',labels."io.cri-containerd.kind"==container'
        return self.lab[name].run(
            f"""for id in $(ctr -n k8s.io containers list -q '{label}'); do
              ctr -n k8s.io tasks exec --exec-id try$$ $id {command} 2>&1 </dev/null
            done""",
            check=False,
        )

    def reaches(self, source: str, target: str) -> bool:
        """By the pods' own traffic."""
        page = f"http://{self.pods[target]}:{WEB}/etc/hostname"
        return f"web-{target}" in self.in_pod(source, f"busybox timeout 2 wget -qO- {page}")

    def resolves(self, source: str) -> bool:
        ask = "busybox timeout 2 busybox nslookup -type=a kubernetes.default.svc.cluster.local"
        return "10.96.0.1\n" in self.in_pod(source, ask)

    def route(self, *, through_vxlan: bool) -> None:
        for name, node in self.lab.nodes.items():
            peers = [(self.blocks[n], self.lab[n].address) for n in self.lab.nodes if n != name]
            node.run(f"ip link delete {TUNNEL}", check=False)
            if through_vxlan:
                port = pod_networks.VXLAN_PORT
                node.run(pod_networks.tunnel(TUNNEL, port, self.blocks[name], peers))
            routes = pod_networks.routes(peers, TUNNEL if through_vxlan else "")
            node.run(routes.replace("route add", "route replace"))

    def _use_a_bridge(self, node: Box) -> None:
        own = f"{self.blocks[node.name]}.0/24"
        addresses = {"type": "host-local", "subnet": own, "routes": [{"dst": "0.0.0.0/0"}]}
        plugin = {"type": "bridge", "isGateway": True, "hairpinMode": True, "ipam": addresses}
        config = {"cniVersion": "1.0.0", "name": "lab", "plugins": [plugin]}
        node.run(f"cp {programs.path('bridge')} /usr/lib/cni/")
        kubelets.write(node, "/etc/cni/net.d/10-ptp.conflist", json.dumps(config))


def _web_server(node: str) -> dict[str, object]:
    container = {
        "name": "web",
        "image": images.pause().name,
        "command": ["httpd", "-f", "-p", str(WEB), "-h", "/"],
    }
    spec = {"nodeName": node, "containers": [container], "terminationGracePeriodSeconds": 0}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"web-{node}"}, "spec": spec}
