"""Tries the node's kubelet, container runtime and API server. It changes nothing."""

import glob
import os
import re
from contextlib import suppress
from typing import Any, Dict, List, Optional
from urllib.parse import urlsplit

from ..agent import sockets
from ..agent.system import NodeError, imported, own_process, process_status, read, wait_for
from ..host import logs, runtime
from ..kube import own_api_server
from ..staticpod import kubelet

Facts = Dict[str, Any]

# Each overrides those after it.
_KUBELET_SETTINGS = (
    "/var/lib/kubelet/kubeadm-flags.env",
    "/etc/kubernetes/kubelet.env",
    kubelet.USUAL_CONFIG,
    "/var/lib/kubelet/instance-config.yaml",
)
_ENDPOINT = re.compile(
    r"""(?m)^[^#\n]*(?:container-runtime-endpoint[= ]|containerRuntimeEndpoint"?:\s*)"""
    r"""["']?(?:unix://)?(/[^\s"',\\]+)"""
)
_SERVER = re.compile(r"""(?m)^[\s-]*"?server"?:\s*["']?(https?://[^\s"'@]+)["',\s]*$""")
# How long a kubelet may take from its start until it listens.
_START_SECONDS = 10
_STOPPED = "T"
_LEADERS = ("kube-scheduler", "kube-controller-manager")


def observe() -> Facts:
    joined = kubelet.kubeconfigs()
    facts: Facts = {"hostname": kubelet.node_name()}
    facts["is_joined"] = kubelet.is_joined()
    if facts["is_joined"] or kubelet.pid():
        facts["kubelet"] = _kubelet()
        facts["runtime"] = _runtime()
    if joined:
        facts["kubelets_server"] = _kubelets_server(joined[0])
        with suppress(NodeError):
            facts["addresses"] = kubelet.node_addresses()
    if own_api_server.is_held():
        facts["api_server"] = _api_server()
        facts["stopped"] = _stopped_programs()
        facts["struggling"] = {name: _last_errors(name) for name in _LEADERS if own_process(name)}
    return facts


def _kubelet() -> Facts:
    pid, problem = kubelet.pid(), ""
    if pid is None:
        problem = "it is not running"
    elif process_status(pid)[:1] == [_STOPPED]:
        problem = "its process is stopped by a signal"
    elif not wait_for(lambda: sockets.ports_of(pid) or not process_status(pid), _START_SECONDS):
        problem = "it runs, but does not finish starting"
    elif not sockets.ports_of(pid):
        problem = "it starts, and then exits"
    return dict(
        _logged(logs.of_unit("kubelet", "k3s*", "rke2-*") if problem else []), problem=problem
    )


def _runtime() -> Facts:
    flagged = kubelet.flag("container-runtime-endpoint").replace("unix://", "")
    files = [*kubelet.config_files(kubelet.running_arguments())[::-1], *_KUBELET_SETTINGS]
    stated = [flagged] if flagged else _ENDPOINT.findall("\n".join(map(read, files)))
    usual = runtime.USUAL_SOCKETS
    for path in stated[:1] or _existing(*usual) or usual[:1]:
        problem = runtime.why_no_answer(path)
        if not problem:
            return {"address": path}
    unit = "crio" if "crio" in path else "docker" if "docker" in path else "containerd"
    return dict(_logged(logs.of_unit(unit)), address=path, problem=problem)


def _kubelets_server(kubeconfig: str) -> Optional[Facts]:
    address = _server_in(kubeconfig)
    # A proxy in the kubelet's environment may reach what we cannot.
    is_proxied = "https_proxy=" in read("/proc/{}/environ".format(kubelet.pid())).lower()
    if not address or is_proxied or "proxy-url" in read(kubeconfig):
        return None
    if address.startswith("http:") and not address.endswith(":8080"):
        return {"address": address, "kubeconfig": kubeconfig, "problem": "it must be https"}
    facts: Facts = imported("kube.api_attempt").attempt(address, kubeconfig)
    name = facts.get("user", "").rpartition(":")[2]
    if name and name != kubelet.node_name().lower():
        # A cloud provider may name the Node otherwise, so only a refusal shows that they differ.
        facts["refusal"] = logs.matching(logs.of_unit("kubelet"), logs.WRONG_NODE_NAME)
    if name and not facts.get("refusal") and kubelet.pid():
        server = imported("kube.api_relay").Server(kubeconfig)
        facts.update(imported("host.lease").state(server, name))
        if facts.get("lease_problem"):
            facts["log"] = logs.last_lines(logs.of_unit("kubelet"))
    return facts


def _api_server() -> Facts:
    """This node's own, though its kubeconfig may name a load balancer."""
    address, path = own_api_server.address(), imported("kube.api_relay").kubeconfig_path()
    if path and not path.startswith("/etc/kubernetes/"):
        address = _server_in(path) or address  # k3s, RKE2 and k0s always name their own.
    elif urlsplit(address).hostname == own_api_server.LOOPBACK:
        path = None
    facts: Facts = imported("kube.api_attempt").attempt(address, path)
    facts["is_running"] = bool(own_process("kube-apiserver"))
    facts["lacks_manifest"] = _lacks_manifest("kube-apiserver")
    return dict(facts, **_logged(logs.of_pod("kube-apiserver") if facts["problem"] else []))


def _stopped_programs() -> Facts:
    """Only under kubeadm: elsewhere they may be parts of another program."""
    return {
        name: dict(_logged(logs.of_pod(name)), lacks_manifest=_lacks_manifest(name))
        for name in _LEADERS
        if _existing("/etc/kubernetes/{}.conf".format(name[len("kube-") :]))
        and not own_process(name)
    }


def _last_errors(name: str) -> List[str]:
    """One that cannot reach the API server, or is refused by it, still passes its health check."""
    line = logs.matching(logs.of_pod(name)[-5:], r"resource lock|lease lock|(?i:failed to watch)")
    return [line] if line else []


def _lacks_manifest(name: str) -> bool:
    folder = os.path.dirname(own_api_server.MANIFEST)
    return os.path.isdir(folder) and not _existing("{}/{}.*".format(folder, name))


def _server_in(kubeconfig: str) -> str:
    found = _SERVER.findall(read(kubeconfig))
    return str(found[0]) if len(found) == 1 else ""


def _existing(*patterns: str) -> List[str]:
    return [path for pattern in patterns for path in sorted(glob.glob(pattern))]


def _logged(log: List[str]) -> Facts:
    return {"log": logs.last_lines(log), "exit_reason": logs.why_it_exited(log)}
