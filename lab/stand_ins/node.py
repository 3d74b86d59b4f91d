"""Stands in for the kubelet, the Deployment controller, kube-proxy and a cloud's load balancer.

It runs the one Deployment of the namespace `edge` in a network namespace, with that Deployment's
arguments, and forwards the ports of its LoadBalancer Service. All else to that address is dropped.

    python -m lab.stand_ins.node POD_PID POD_ADDRESS BALANCER_ADDRESS TRAEFIK NGINX
"""

import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

from lab.stand_ins.client import call

_DEPLOYMENTS = "/apis/apps/v1/namespaces/edge/deployments"
_SERVICES = "/api/v1/namespaces/edge/services"


class Node:
    def __init__(self, pod_pid: str, pod: str, balancer: str, traefik: str, nginx: str) -> None:
        self._entry = ["nsenter", f"--net=/proc/{pod_pid}/ns/net"]
        self._pod, self._balancer, self._traefik, self._nginx = pod, balancer, traefik, nginx
        self._process: subprocess.Popen[bytes] | None = None
        self._running: object = None
        self._rules = ""

    def step(self) -> None:
        deployment = next(iter(call(_DEPLOYMENTS)["items"]), None)
        template = deployment and deployment["spec"]["template"]
        if template != self._running:
            self._restart(template)
        if deployment:
            self._forward(template)
            is_up = int(self._process is not None and self._process.poll() is None)
            status = {
                "observedGeneration": deployment["metadata"]["generation"],
                "replicas": 1,
                "updatedReplicas": 1,
                "readyReplicas": is_up,
                "availableReplicas": is_up,
            }
            if any(deployment["status"].get(key, 0) != value for key, value in status.items()):
                call(f"{_DEPLOYMENTS}/{deployment['metadata']['name']}/status", {"status": status})

    def _restart(self, template: Any) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        self._process, self._running = None, template
        if template:
            container = template["spec"]["containers"][0]
            words = [word.replace("$(POD_NAMESPACE)", "edge") for word in container["args"]]
            controller = [sys.executable, "-m", "lab.stand_ins.ingress_nginx", self._nginx]
            program = [self._traefik] if "traefik" in container["image"] else controller
            # In a process namespace of its own, so that all of it ends together.
            alone = ["unshare", "--pid", "--fork", "--kill-child"]
            time.sleep(0.2)
            self._process = subprocess.Popen([*self._entry, *alone, *program, *words])
            time.sleep(0.5)

    def _forward(self, template: Any) -> None:
        declared = template["spec"]["containers"][0].get("ports", [])
        named = {port.get("name"): port["containerPort"] for port in declared}
        rules = []
        for service in call(_SERVICES)["items"]:
            spec, name = service["spec"], service["metadata"]["name"]
            is_ours = spec.get("selector", {}).items() <= template["metadata"]["labels"].items()
            if spec["type"] != "LoadBalancer" or not is_ours:
                continue
            if not service["status"]["loadBalancer"]:
                status = {"loadBalancer": {"ingress": [{"ip": self._balancer}]}}
                call(f"{_SERVICES}/{name}/status", {"status": status})
            rules += [
                f"-A PREROUTING -s {source} -d {self._balancer} -p {port['protocol']}"
                f" --dport {port['port']} -j DNAT --to {self._pod}:{target}"
                for port in spec["ports"]
                if isinstance(target := named.get(port["targetPort"], port["targetPort"]), int)
                for source in spec.get("loadBalancerSourceRanges") or ["0.0.0.0/0"]
            ]
        outward = f"-A POSTROUTING -s {self._pod} -j MASQUERADE"
        if (table := "\n".join(["*nat", *rules, outward, "COMMIT", ""])) != self._rules:
            subprocess.run(["iptables-restore"], input=table, text=True, check=True)
            self._rules = table


if __name__ == "__main__":
    node = Node(*sys.argv[1:])
    while True:
        # A test may stop the API server.
        with suppress(OSError):
            node.step()
        time.sleep(0.3)
