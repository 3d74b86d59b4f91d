"""An ingress controller on worker-b, behind a load balancer's address, and a Service for SSH.

The API server, Traefik, nginx and sshd are real. worker-c's sshd stands for the backend pod's, and
lab/stand_ins/ has the rest.
"""

import shlex
import subprocess
import time
from pathlib import Path
from typing import Any

from lab import programs
from lab.api_server import ApiServer
from lab.boxes import PYTHON, LabError, Pod
from lab.cluster import SUBNET, Lab

BALANCER = f"{SUBNET}.200"
_POD = "192.168.0.2"
_ECHO = """
import os, socket, sys
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("", 53))
if os.fork():
    sys.exit()
os.setsid()
os.closerange(0, 3)
while True:
    server.sendto(*server.recvfrom(512))
"""
_TRAEFIK_KINDS = (
    "IngressRoute", "IngressRouteTCP", "IngressRouteUDP", "Middleware", "MiddlewareTCP",
    "ServersTransport", "ServersTransportTCP", "TLSOption", "TLSStore", "TraefikService",
)  # fmt: skip
_GATEWAY_KINDS = {
    **{
        k: ["v1"] for k in ("GatewayClass", "Gateway", "HTTPRoute", "GRPCRoute", "BackendTLSPolicy")
    },
    **{k: ["v1", "v1alpha2"] for k in ("TCPRoute", "UDPRoute", "TLSRoute")},
    "ReferenceGrant": ["v1", "v1beta1"],
}

Json = dict[str, Any]


class Edge:
    def __init__(self, lab: Lab) -> None:
        self.lab, self.api = lab, ApiServer(lab)
        self.api.apply(*(named("v1", "Namespace", "", name) for name in ("edge", "lab")))
        self.api.apply(*self._backend("shell", "ssh", 2222, 22, "TCP"))
        self.api.apply(*self._backend("names", "dns", 53, 53, "UDP"))
        lab["worker-c"].python(_ECHO)
        node = lab["worker-b"]
        pod = Pod(node, _POD)
        node.run(
            f"""ip link add name pod up type veth peer name eth0 netns {pod.pid}
            ip address add 192.168.0.1/24 dev pod; ip address add {BALANCER}/32 dev eth0
            echo 1 > /proc/sys/net/ipv4/ip_forward; iptables -A INPUT -d {BALANCER} -j DROP"""
        )
        pod.run(
            f"ip address add {_POD}/24 dev eth0; ip link set eth0 up;"
            " ip route add default via 192.168.0.1"
        )
        # As a package of their own, so that they need nothing of the lab's.
        stand_ins = shlex.quote(str(Path(__file__).parent / "stand_ins"))
        arguments = [pod.pid, _POD, BALANCER, programs.path("traefik"), programs.path("nginx")]
        node.run(
            f"""mkdir -p /run/stand-ins/lab; cp -r {stand_ins} /run/stand-ins/lab; cd /run/stand-ins
            KUBECONFIG={self.api.kubeconfig} setsid {PYTHON} -m lab.stand_ins.node \\
              {shlex.join(map(str, arguments))} <&- >/var/log/edge.log 2>&1 &"""
        )

    def define_routes(self) -> None:
        define_routes(self.api)

    def run(self, *objects: Json) -> None:
        self.api.apply(*objects)
        self.wait()

    def wait(self) -> None:
        """Until the controller runs as its Deployment now says, and answers on port 443."""
        for _ in range(300):
            found = self.api.get("deployments", "-n", "edge")["items"][0]
            is_new = found["status"].get("observedGeneration") == found["metadata"]["generation"]
            if is_new and self.lab["control-a"].connect(BALANCER, 443) == "open":
                return
            time.sleep(0.2)
        raise LabError(f"The controller did not start: {self.log()}")

    def log(self) -> str:
        return self.lab["worker-b"].run("tail -n 30 /var/log/edge.log")

    def log_in(self, port: int = 22) -> str:
        return log_in(self.lab, port)

    def _backend(
        self, name: str, port_name: str, port: int, target: int, protocol: str
    ) -> list[Json]:
        service = named("v1", "Service", "lab", name)
        own = {"name": port_name, "protocol": protocol}
        service["spec"] = {
            "selector": {"app": name},
            "ports": [{**own, "port": port, "targetPort": target}],
        }
        endpoints = named("discovery.k8s.io/v1", "EndpointSlice", "lab", name)
        endpoints["metadata"]["labels"] = {"kubernetes.io/service-name": name}
        ready = {"addresses": [self.lab["worker-c"].address], "conditions": {"ready": True}}
        endpoints.update(addressType="IPv4", ports=[{**own, "port": target}], endpoints=[ready])
        return [service, endpoints]


def define_routes(api: ApiServer) -> None:
    api.define("traefik.io", {kind: ["v1alpha1"] for kind in _TRAEFIK_KINDS})
    api.define("gateway.networking.k8s.io", _GATEWAY_KINDS, cluster_wide="GatewayClass")


def log_in(lab: Lab, port: int = 22) -> str:
    """The name of the host that a real SSH login through the balancer reaches, if any."""
    folder = lab.folder
    options = ["-F", f"{folder}/ssh_config", "-i", f"{folder}/key", "-oConnectTimeout=3"]
    done = subprocess.run(
        [folder / "ssh", *options, "-oBatchMode=yes", f"-p{port}", f"root@{BALANCER}", "hostname"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    return done.stdout.strip()


def nginx(*arguments: str) -> list[Json]:
    words = ["/nginx-ingress-controller", *arguments]
    return _controller("images.test/ingress-nginx/controller:v1.15.1", words, 443)


def traefik(*arguments: str) -> list[Json]:
    quiet = ["--global.checkNewVersion=false", "--providers.providersThrottleDuration=100ms"]
    words = ["--entryPoints.websecure.address=:8443/tcp", *quiet, *arguments]
    return _controller("images.test/traefik:v3.7.1", words, 8443)


def ssh_is_not_exposed(lab: Lab) -> Edge:
    edge = Edge(lab)
    edge.run(*nginx())
    return edge


def _controller(image: str, arguments: list[str], https: int) -> list[Json]:
    own = {"name": "POD_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}
    ports = [{"name": "https", "containerPort": https}]
    container = {
        "name": "controller",
        "image": image,
        "args": arguments,
        "env": [own],
        "ports": ports,
    }
    template = {"metadata": {"labels": {"app": "door"}}, "spec": {"containers": [container]}}
    deployment = named("apps/v1", "Deployment", "edge", "door")
    deployment["spec"] = {"selector": {"matchLabels": {"app": "door"}}, "template": template}
    service = named("v1", "Service", "edge", "door")
    port = {"name": "https", "port": 443, "targetPort": "https"}
    service["spec"] = {"type": "LoadBalancer", "selector": {"app": "door"}, "ports": [port]}
    return [deployment, service]


def named(api_version: str, kind: str, namespace: str, name: str) -> Json:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}
