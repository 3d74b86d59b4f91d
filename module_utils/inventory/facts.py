"""What this host is in a cluster, and which other hosts its files name. It changes nothing."""

import glob
import os
import re
import socket
from contextlib import suppress
from typing import Any, Dict, List

from ..agent.system import NodeError, is_enabled, own_process, read
from ..etcd import data, processes
from ..kube import cluster_ca, own_api_server
from ..staticpod import kubelet, manifest_files
from . import members

Facts = Dict[str, Any]

_EMBEDDED_DATA = "/var/lib/rancher/*/server/db/etcd"
# Those of Kubespray, Debian and Red Hat, for an etcd that systemd runs.
_ETCD_SETTINGS = ("/etc/etcd.env", "/etc/default/etcd", "/etc/etcd/etcd.conf")
_RUNS_ETCD = re.compile(r"(?m)^[^#\n]*image\W.*\betcd\b")
# Only the host is kept: a URL may hold a password.
_HOST = re.compile(r"https?://(?:[^/@\s,]*@)?(?:\[([\w:.]+)\]|([\w.-]+))")


def observe() -> Facts:
    files: Dict[str, str] = {}
    with suppress(NodeError, OSError):
        files = manifest_files.read_folder(manifest_files.manifests_folder())
    kubeconfigs = "\n".join(map(read, [*kubelet.kubeconfigs(), "/etc/kubernetes/admin.conf"]))
    api_server = read("/proc/{}/cmdline".format(own_process("kube-apiserver")))
    facts: Facts = {
        "names": [kubelet.node_name().lower(), socket.gethostname().lower()],
        "is_joined": kubelet.is_joined() or bool(kubelet.pid()),
        "has_api_server": own_api_server.is_held(),
        "ca_keys": cluster_ca.of_node(),
        "endpoints": _hosts(" ".join(_values("server", kubeconfigs))),
        "etcd_servers": _hosts(
            " ".join(_values("etcd-servers", api_server or read(own_api_server.MANIFEST)))
        ),
    }
    with suppress(NodeError):
        facts["addresses"] = kubelet.node_addresses()
    return dict(facts, **_etcd([text for text in files.values() if _RUNS_ETCD.search(text)]))


def _etcd(manifests: List[str]) -> Facts:
    running = processes.running()
    is_service = is_enabled("etcd")
    settings = "\n".join([*manifests, *map(read, _ETCD_SETTINGS if is_service else ())])
    embedded = glob.glob(_EMBEDDED_DATA)
    volumes = [*_values("data-dir", settings), *_values("path", settings), data.USUAL_FOLDER]
    wals = (wal for each in volumes if each.strip("/") for wal in data.wal_folders(each))
    folders = [
        *(os.path.join(process.data_folder, "member") for process in running),
        *(os.path.join(folder, "member") for folder in embedded),
        *map(os.path.dirname, wals),
    ]
    stored = (members.in_database(os.path.join(folder, "snap", "db")) for folder in folders)
    # This flag is as it was when the member joined: it lacks later members, and keeps removed ones.
    flags = [process.setting("initial-cluster") for process in running]
    pairs = ",".join([*flags, *_values("initial-cluster", settings)]).split(",")
    first = [{"name": name, "urls": [url]} for name, _, url in (p.partition("=") for p in pairs)]
    return {
        "runs_etcd": bool(running or manifests or is_service or embedded),
        "has_etcd_data": bool(folders),
        "members": [
            {"name": member["name"], "addresses": _hosts(" ".join(member["urls"]))}
            for member in next(filter(None, stored), first)
        ],
    }


def _values(name: str, text: str) -> List[str]:
    """Of a flag, a key or a variable. The file may be broken, so it is not parsed."""
    pattern = r"""(?im)^[^#\n]*?(?<![a-z]){}["']?[=:]\s*["']?([^\s"']+)"""
    return re.findall(pattern.format(name.replace("-", "[-_]")), text.replace("\0", "\n"))


def _hosts(text: str) -> List[str]:
    return sorted({(six or other).lower() for six, other in _HOST.findall(text)})
