"""The API server, the scheduler and the controller manager, as static pods."""

import glob
import os
from typing import List

from ..agent import sockets
from ..agent.system import NodeError, own_process
from ..kube import api_attempt, own_api_server
from ..staticpod import kubelet, processes
from ..staticpod.processes import Process
from ..staticpod.program import Program
from . import tls

API_SERVER = "kube-apiserver"
# Each with the port on which it listens by default.
PORTS = {API_SERVER: 6443, "kube-controller-manager": 10257, "kube-scheduler": 10259}


def running(name: str) -> List[Process]:
    return processes.running(Program(name), Process)


def is_any_backing_off() -> bool:
    """The kubelet waits up to five minutes to start a crashed pod again. A restart ends that."""
    folder = os.path.dirname(own_api_server.MANIFEST)
    pods = [name for name in ("etcd", *PORTS) if glob.glob("{}/{}.*".format(folder, name))]
    return not all(map(own_process, pods))


def address_of(name: str, arguments: List[str]) -> str:
    """Where the node itself reaches it."""
    host = kubelet.flag_in(arguments, "bind-address")
    host = "127.0.0.1" if host in ("", "0.0.0.0", "::") else host
    port = kubelet.flag_in(arguments, "secure-port") or PORTS[name]
    return "https://{}:{}".format("[{}]".format(host) if ":" in host else host, port)


def is_healthy(name: str) -> bool:
    return name in PORTS and any(not why_unhealthy(name, each) for each in running(name))


def why_unhealthy(name: str, process: Process) -> str:
    address = address_of(name, process.arguments)
    if address.endswith(":0"):
        return ""
    if not sockets.ports_of(process.pid):
        return "it runs, but does not listen"
    if name == API_SERVER:
        return api_attempt.readiness(address)
    try:
        status = tls.status(address + "/healthz")
    except NodeError as error:
        return str(error)
    return "its health check gives HTTP {}".format(status) if status >= 500 else ""
