"""Reads the manifests of the API server, the scheduler and the controller manager, and tries each.

It changes nothing. Of a private key, only the digest of its public key leaves the node.
"""

import glob
import os
import re
from contextlib import suppress
from typing import Any, Dict, List
from urllib.parse import urlsplit

from ..agent import sockets
from ..agent.system import NodeError, read, started_at
from ..host import components, logs, tls
from ..kube import own_api_server
from ..staticpod import facts as pod_facts
from ..staticpod import manifest_files, placeholders
from ..staticpod.program import Program
from . import addresses, kubeadm, shared_keys

Facts = Dict[str, Any]

_USUAL_FOLDER = os.path.dirname(own_api_server.MANIFEST)
# By program, a file that kubeadm writes for it.
_SIGNS = {
    "kube-apiserver": "/etc/kubernetes/pki/apiserver.crt",
    "kube-controller-manager": "/etc/kubernetes/controller-manager.conf",
    "kube-scheduler": "/etc/kubernetes/scheduler.conf",
}
# Where people put a manifest to stop its pod, and where `kubeadm upgrade` keeps the old one.
_PARKING = (
    _USUAL_FOLDER + "/.{}*",
    *(folder + "/{}*" for folder in ("/etc/kubernetes", "/etc/kubernetes/*", "/root", "/tmp")),
    "/etc/kubernetes/tmp/*/{}*",
)
_MOST_NEIGHBOURS = 200
# A container that exits has a log of its own. For these, only the kubelet's has the reason.
_NO_POD = r"(?:process manifest file|Error syncing pod|Failed to admit pod)(?!.*CrashLoop).*"


def observe() -> Facts:
    try:
        return _observe()
    except (NodeError, OSError) as error:
        return {"problem": str(error)}


def _observe() -> Facts:
    # If the kubelet looks in the wrong folder, the manifests are still the ones to check.
    for folder in (manifest_files.manifests_folder(), _USUAL_FOLDER):
        files = manifest_files.read_folder(folder)
        found = {name: pod_facts.manifests_of(Program(name), files) for name in components.PORTS}
        if any(found.values()):
            break
    is_kubeadms = all(map(os.path.exists, _SIGNS.values()))
    if not (any(found.values()) or is_kubeadms):
        return {}
    text = "\n".join(each for manifests in found.values() for each in manifests.values())
    return {
        "folder": folder,
        "components": {
            name: _component(name, manifests)
            for name, manifests in found.items()
            if manifests or os.path.exists(_SIGNS[name])
        },
        "etcd": {url: _answers(url) for url in _etcd_urls(text)},
        "fingerprints": shared_keys.fingerprints(text),
        "lost_addresses": addresses.lost(text),
        "kubeadm": kubeadm.sections(),
    }


def _component(name: str, manifests: Dict[str, str]) -> Facts:
    program, text = Program(name), "\n".join(manifests.values())
    running = [
        {
            "arguments": placeholders.redact_arguments(each.arguments),
            "pod_uid": each.pod_uid,
            "started": started_at(each.pid),
            "problem": components.why_unhealthy(name, each),
        }
        for each in components.running(name)
    ]
    is_up = any(not each["problem"] for each in running)
    log = [] if is_up else logs.of_pod(name)
    named = set(pod_facts.PATH.findall(text))
    paths = {*named, *pod_facts.on_host(named, text)}
    ports = {components.PORTS[name], *map(int, re.findall(r"secure-port\W+(\d{1,5})\b", text))}
    facts = pod_facts.describe(program, manifests, ())
    return dict(
        facts,
        pods=[dict(pod, logs=[]) for pod in facts["pods"]],
        processes=running,
        log=logs.last_lines(log),
        exit_reason=logs.why_it_exited(log),
        kubelet_says="" if running else logs.matching(logs.of_unit("kubelet"), _NO_POD + name),
        files={path: _kind_of(path) for path in paths},
        neighbours={path: _neighbours(path) for path in paths if not os.path.exists(path)},
        listeners={} if is_up else {str(port): _listener(port) for port in ports},
        copies={} if manifests else _copies(program),
    )


def _kind_of(path: str) -> str:
    if os.path.isfile(path):
        return "file" if os.path.getsize(path) else "empty"
    return "folder" if os.path.isdir(path) else "other" if os.path.exists(path) else "absent"


def _neighbours(path: str) -> List[str]:
    with suppress(OSError):
        return sorted(os.listdir(os.path.dirname(path)))[:_MOST_NEIGHBOURS]
    return []


def _listener(port: int) -> Facts:
    pid = sockets.holder(port)
    return {"pid": pid, "name": read("/proc/{}/comm".format(pid)).strip()} if pid else {}


def _copies(program: Program) -> Facts:
    """Anyone may write in /tmp, so only root's own files count."""
    found = {}
    for path in (path for pattern in _PARKING for path in glob.glob(pattern.format(program.name))):
        status = os.lstat(path)
        is_roots = status.st_uid == 0 and not status.st_mode & 0o022 and not os.path.islink(path)
        if is_roots and pod_facts.is_small_file(path) and "containers" in read(path):
            found[path] = {
                "text": placeholders.redact(read(path), program),
                "digest": manifest_files.digest(read(path)),
                "changed": status.st_mtime,
            }
    return found


def _etcd_urls(manifests: str) -> List[str]:
    listed = re.findall(r"""--etcd-servers[=\s"',-]+([^\s"']+)""", manifests)
    return sorted({url for each in listed for url in each.split(",") if url and "@" not in url})


def _answers(url: str) -> bool:
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else "//" + url)
        if parts.scheme.startswith("unix"):
            return os.path.exists(parts.path)
        return tls.accepts_connections(parts.hostname or "", parts.port or 0)
    return False
