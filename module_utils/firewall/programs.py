"""The cluster's programs that run on a node, with those settings that decide their flows."""

import glob
import re
from contextlib import suppress
from typing import Any, Dict, List
from urllib.parse import urlsplit

from ..agent.system import NodeError, network_namespace, process_ids, read, run

_PROGRAMS = frozenset([
    "bgpd", "bird", "bird6", "calico-node", "calico-typha", "cilium-agent", "etcd", "firewalld",
    "flanneld", "gobgpd", "k3s", "k3s-agent", "k3s-server", "keepalived", "kube-apiserver",
    "kube-controller", "kube-proxy", "kube-vip", "kubelet", "NetworkManager", "puppet", "rke2",
    "speaker",
])  # fmt: skip
# Only these settings are kept: a command line or a configuration file may hold a token.
_KEPT = (
    "node-ip|port|secure-port|https-listen-port|advertise-address|flannel-iface|cluster-cidr"
    "|service-cidr|service-cluster-ip-range|service-node-port-range"
)
_FLAG = re.compile(r"(?:^|[\0\s'\"])--({})[=\0\s'\"\\]+([\w.:,/-]+)".format(_KEPT))
_KEY = re.compile(r"^[\"']?({})[\"']?:(.*(?:\n\s*- .*)*)".format(_KEPT), re.MULTILINE)
_COMMENT = re.compile(r"(?:^|[ \t])#.*", re.MULTILINE)
_KUBECONFIGS = (
    "/etc/kubernetes/kubelet.conf",
    "/etc/kubernetes/bootstrap-kubelet.conf",
    "/var/lib/kubelet/kubeconfig",
    "/var/lib/k0s/kubelet.conf",
    "/etc/kubernetes/admin.conf",
)
_SERVER = re.compile(r"""\bserver"?:\s*["']?(https://[^\s"',]+)""")
_DNS_SECONDS = 3


def running() -> Dict[str, Dict[str, str]]:
    ours = (None, network_namespace("self"))
    found: Dict[str, Dict[str, str]] = {}
    for pid in process_ids():
        name = read("/proc/{}/comm".format(pid)).strip()
        if name in _PROGRAMS and network_namespace(pid) in ours:
            flags = found.setdefault(name, _configured(name, pid))
            flags.update(_FLAG.findall(read("/proc/{}/cmdline".format(pid))))
    return found


def _configured(name: str, pid: str) -> Dict[str, str]:
    """The settings that the program's command line does not show."""
    if name == "keepalived":
        # It often runs in a pod, with its own /etc.
        files = _texts("/proc/{}/root/etc/keepalived/**/*.conf".format(pid))
        return {"unicast": "yes"} if re.search(r"(?m)^\s*unicast_peer\b", "".join(files)) else {}
    product = name.partition("-")[0]
    if product not in ("k3s", "rke2"):
        return {}
    found = {}
    for pattern in ("/etc/rancher/{}/config.yaml", "/etc/rancher/{}/config.yaml.d/*.y*ml"):
        for text in _texts(pattern.format(product)):
            for key, value in _KEY.findall(text):
                found[key] = ",".join(re.findall(r"\w[\w.:/-]*", value))
    # k3s overwrites its command line, so only its unit still has the flags.
    for pattern in ("/etc/systemd/system/{}*.service", "/etc/systemd/system/{}*.service.d/*.conf"):
        for text in _texts(pattern.format(product)):
            found.update(_FLAG.findall(text))
    return found


def _texts(pattern: str) -> List[str]:
    return [_COMMENT.sub("", read(path)) for path in sorted(glob.glob(pattern, recursive=True))]


def api_endpoints() -> List[Dict[str, Any]]:
    """Where the node's kubeconfigs look for the API server. Nothing else of them is kept."""
    found = set()
    for path in _KUBECONFIGS:
        servers = set(_SERVER.findall(_COMMENT.sub("", read(path))))
        # A file with several clusters does not show here which of them is this one.
        if len(servers) == 1:
            with suppress(ValueError):
                url = urlsplit(servers.pop())
                found.add((url.hostname or "", url.port or 443))
    return [
        {"host": host, "port": port, "addresses": _addresses(host)} for host, port in sorted(found)
    ]


def _addresses(host: str) -> List[str]:
    if re.fullmatch(r"[\d.]+|.*:.*", host):
        return [host]
    try:
        # Python's own lookup has no time limit, and the firewall may block DNS too.
        answer = run(["getent", "ahosts", "--", host], seconds=_DNS_SECONDS)
    except NodeError:
        return []
    return sorted(set(re.findall(r"(?m)^[\da-f.:]+(?=\s)", answer)))
