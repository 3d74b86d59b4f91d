"""Reads a node's certificates and kubeconfigs, and what its programs really serve.

It changes nothing. Of a private key, it says only whether the key matches.
"""

import glob
import os
import pwd
import re
from contextlib import suppress
from typing import Any, Dict, Iterator, List

from ..agent.system import NodeError, own_process, read, started_at, which
from ..host import components, logs, openssl, tls
from ..kube import own_api_server
from ..kube.api_reading import UnreachableError
from ..staticpod import kubelet
from ..staticpod.facts import is_small_file
from . import pairs

Facts = Dict[str, Any]

# Those of kubeadm, the kubelet, Kubespray, and k3s and RKE2.
_FILES = (
    "/etc/kubernetes/pki/*.crt",
    "/etc/kubernetes/pki/etcd/*.crt",
    "/var/lib/kubelet/pki/kubelet.crt",
    "/var/lib/kubelet/pki/kubelet-*-current.pem",
    "/etc/kubernetes/ssl/*.crt",
    "/etc/kubernetes/ssl/etcd/*.crt",
    "/etc/ssl/etcd/ssl/*.pem",
    "/var/lib/rancher/*/server/tls/*.crt",
    "/var/lib/rancher/*/server/tls/*/*.crt",
    "/var/lib/rancher/*/agent/*.crt",
)
_KUBECONFIGS = (
    *map(
        "/etc/kubernetes/{}.conf".format,
        ("admin", "super-admin", "controller-manager", "scheduler", "kubelet"),
    ),
    "/etc/rancher/k3s/k3s.yaml",
    "/etc/rancher/rke2/rke2.yaml",
)
_USERS = ("kubelet", "etcd", *components.PORTS)
_FOR_KUBELETS = (
    "/etc/kubernetes/pki/apiserver-kubelet-client.crt",
    "/etc/kubernetes/pki/apiserver-kubelet-client.key",
)
_REFUSED = r"Unauthorized|provide credentials"
# For this name, an API server presents the certificate that it made for itself when it started.
_LOOPBACK = "apiserver-loopback-client"


def observe() -> Facts:
    # Kubespray's `pki` is a link to `ssl`. The first name of a file wins.
    paths = [path for pattern in _FILES for path in sorted(glob.glob(pattern))]
    paths = list({os.path.realpath(path): path for path in reversed(paths)}.values())[::-1]
    files = {p: _file(p) for p in paths if is_small_file(p) and not p.endswith("-key.pem")}
    named = filter(is_small_file, [*_KUBECONFIGS, *_operators_kubeconfigs()])
    facts: Facts = {"files": files, "kubeconfigs": {path: _kubeconfig(path) for path in named}}
    if not (files or facts["kubeconfigs"]):
        return {}
    configs = [each for each in facts["kubeconfigs"].values() if each.get("server")]
    presented = {url: tls.served(url) for url in {each["server"] for each in configs}}
    for each in configs:
        each["served"] = presented[each["server"]]
    manifest = read(own_api_server.MANIFEST)
    started = {name: started_at(own_process(name)) for name in _USERS}
    if started[components.API_SERVER]:
        address = own_api_server.address()
        facts.update(served=tls.served(address), loopback=tls.served(address, _LOOPBACK))
        with suppress(NodeError):
            facts["kubelet_status"] = tls.status("https://127.0.0.1:10250/healthz", _FOR_KUBELETS)
    with suppress(NodeError):
        facts["addresses"] = kubelet.node_addresses()
    return dict(
        facts,
        started=started,
        refusals=dict(_refusals(facts["kubeconfigs"], started)),
        api_server=own_api_server.address() if manifest else "",
        service_range="".join(re.findall(r"service-cluster-ip-range=([\w.:/,]+)", manifest)[-1:]),
        named_files=_named_by_manifests(),
        node_name=kubelet.node_name().lower(),
        rotates=_rotates(),
        has_openssl=bool(which("openssl")),
    )


def _file(path: str) -> Facts:
    pair = pairs.of_files(path, path if path.endswith("-current.pem") else openssl.key_of(path))
    return {"pem": pair.certificate, "key": pair.key_state(), "changed": os.stat(path).st_mtime}


def _kubeconfig(path: str) -> Facts:
    try:
        config = pairs.Kubeconfig(path)
        names = ("client-certificate", "client-certificate-data")
        return {
            "server": re.sub(r"//.*@", "//", config.fields.address),
            "server_name": config.fields.field("tls-server-name"),
            "ca": pairs.certificates_in(config.text_of("certificate-authority")),
            "has_certificate": any(map(config.fields.field, names)),
            "file": config.file_of("client-certificate"),
            "pem": config.pair.certificate,
            "key": config.pair.key_state(),
            "changed": os.stat(path).st_mtime,
        }
    except UnreachableError as error:
        return {"problem": str(error)}


def _operators_kubeconfigs() -> Iterator[str]:
    """Root's, and that of the user who logged in."""
    for name in dict.fromkeys(["root", os.environ.get("SUDO_USER", "root")]):
        with suppress(KeyError):
            yield os.path.join(pwd.getpwnam(name).pw_dir, ".kube/config")


def _refusals(kubeconfigs: Facts, started: Dict[str, float]) -> Iterator[Any]:
    """For a program that is older than its kubeconfig: a recent line that shows a refused login."""
    for name in ("kubelet", "kube-controller-manager", "kube-scheduler"):
        config = kubeconfigs.get("/etc/kubernetes/{}.conf".format(name.replace("kube-", "")), {})
        if 0 < started[name] < config.get("changed", 0):
            log = logs.of_unit(name) if name == "kubelet" else logs.of_pod(name)
            yield name, logs.matching(log[-20:], _REFUSED)


def _named_by_manifests() -> List[str]:
    folder = os.path.dirname(own_api_server.MANIFEST)
    text = "\n".join(map(read, filter(is_small_file, glob.glob(folder + "/*"))))
    return sorted(set(re.findall(r"=(/etc/kubernetes/[\w./-]+\.crt)\b", text)))


def _rotates() -> bool:
    arguments = kubelet.running_arguments()
    usual = ["/etc/kubernetes/kubelet-config.yaml", kubelet.USUAL_CONFIG]
    text = "\n".join(map(read, kubelet.config_files(arguments) or usual))
    stated = re.findall(r"""(?m)^\s*"?rotateCertificates"?: *(\w+)""", text)
    stated += re.findall(r"(?m)^--rotate-certificates=?(.*)", "\n".join(arguments))
    return stated[-1:] in (["true"], [""])
