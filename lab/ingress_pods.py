"""An ingress controller in a real pod of a kubeadm cluster, behind a load balancer's address.

nginx, the rollout, kube-proxy and sshd are real. lab/stand_ins/ingress_nginx.py STANDS IN for the
ingress-nginx controller, a route for the load balancer, and a node's sshd for the backend pod's.
"""

import json
import subprocess
from pathlib import Path

from lab import images, ingress, programs
from lab.api_server import ADMIN
from lab.boxes import PYTHON
from lab.cluster import Lab
from lab.ingress import BALANCER, Json, named
from lab.kubeadm import Kubeadm

_STREAMS = "lib/nginx/modules/ngx_stream_module.so"
_LIST_MODULES = """
import sys, encodings.idna, pkgutil, runpy
sys.modules["lab"] = lab = type(sys)("lab")
lab.__path__ = sys.argv[1:]
import lab.stand_ins.ingress_nginx
print(*filter(None, (getattr(each, "__file__", "") for each in sys.modules.values())), sep="\\n")
"""


def install(cluster: Kubeadm, front: str, back: str) -> None:
    """The controller edge/door runs on `front`. The Service lab/shell:2222 leads to `back`."""
    image = _image()
    cluster.load(image, front)
    access = cluster.lab[cluster.api_servers[0]].run(f"cat {ADMIN}")
    secret = {**named("v1", "Secret", "edge", "access"), "stringData": {"config": access}}
    deployment, service = ingress.nginx()
    pod = deployment["spec"]["template"]["spec"]
    volume = {"name": "access", "secret": {"secretName": "access"}}
    pod.update(nodeName=front, volumes=[volume], terminationGracePeriodSeconds=0)
    container = pod["containers"][0]
    container["env"].append({"name": "KUBECONFIG", "value": "/run/access/config"})
    container.update(
        image=image.name,
        volumeMounts=[{"name": "access", "mountPath": "/run/access"}],
        readinessProbe={"tcpSocket": {"port": 443}, "periodSeconds": 1},
    )
    spaces = [named("v1", "Namespace", "", name) for name in ("edge", "lab")]
    cluster.apply(*spaces, secret, deployment, service, *_shell(back))

    status = json.dumps({"status": {"loadBalancer": {"ingress": [{"ip": BALANCER}]}}})
    cluster.kubectl("patch", "-nedge", "service/door", "--subresource=status", "-p", status)


def route_balancer(lab: Lab, front: str) -> None:
    """Leads the balancer's address to a node, which drops what kube-proxy does not take."""
    lab.controller.run(f"ip route add {BALANCER} via {lab[front].address}")
    lab[front].run(f"ip route add blackhole {BALANCER}")


def _shell(node: str) -> list[Json]:
    labels = {"app": "shell"}
    container = {"name": "main", "image": images.pause().name, "ports": [{"containerPort": 22}]}
    pod = {"nodeName": node, "hostNetwork": True, "containers": [container]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    port = {"name": "ssh", "port": 2222, "targetPort": 22}
    return [
        {
            **named("apps/v1", "Deployment", "lab", "shell"),
            "spec": {"selector": {"matchLabels": labels}, "template": template},
        },
        {**named("v1", "Service", "lab", "shell"), "spec": {"selector": labels, "ports": [port]}},
    ]


def _image() -> images.Image:
    """With as much of Python as the stand-in imports."""
    nginx, here = programs.path("nginx"), Path(__file__).parent
    listing = [PYTHON, "-BSc", _LIST_MODULES, str(here)]
    modules = subprocess.run(listing, capture_output=True, text=True, check=True).stdout
    files = {
        PYTHON: Path(PYTHON),
        "/nginx/sbin/nginx": nginx,
        f"/nginx/{_STREAMS}": nginx.parent.parent / _STREAMS,
        "/nginx-ingress-controller": here / "stand_ins/nginx-ingress-controller",
    }
    for name in sorted(modules.splitlines()):
        files[name.replace(str(here), "/lab")] = Path(name)
    return images.Image("ingress-nginx/controller:v1.15.1", files, links={"/python": PYTHON})
