"""Reads what the kubelet and the container runtime need in order to start. It changes nothing."""

import glob
import json
import os
import re
from contextlib import suppress
from typing import Any, Dict, List

from ..agent.system import NodeError, read, started_at, which
from ..host import logs, resolvers, runtime, services
from ..kube import own_api_server
from ..staticpod import kubelet, manifest_files
from . import containerd, places
from .kubelet_setup import Setup

Facts = Dict[str, Any]

_USUAL_CA = "/etc/kubernetes/pki/ca.crt"
_USUAL_MANIFESTS = os.path.dirname(own_api_server.MANIFEST)
# These distributions start a kubelet and a runtime of their own.
_BUILT_IN = ("/var/lib/rancher/*/agent/kubelet.kubeconfig", "/var/lib/k0s/kubelet.conf")
_FOLDERS = ("/var/lib/kubelet", "/var/lib/etcd", "/var/log", "/etc/kubernetes", "/var/lib/rancher")
_NO_SANDBOX_IMAGE = r"(?i)(?:get|pull) sandbox image"


def observe() -> Facts:
    if not kubelet.is_joined():
        return {}
    facts: Facts = {"disks": _disks(_FOLDERS), "read_only": _read_only(kubelet.flag("root-dir"))}
    try:
        setup = Setup()
        if not setup.program or any(map(glob.glob, _BUILT_IN)):
            return dict(facts, unread="no service starts a program named kubelet there")
        facts["kubelet"] = _kubelet(setup)
        facts.update(_surroundings(setup, facts["kubelet"]["settings"]))
    except (NodeError, OSError) as error:
        return {"disks": facts["disks"], "unread": str(error)}
    return facts


def _kubelet(setup: Setup) -> Facts:
    kubeconfig = setup.flag("kubeconfig")
    return dict(
        setup.dry_run(),
        version=setup.version(),
        config=setup.flag("config"),
        is_json=read(setup.flag("config")).lstrip().startswith("{"),
        kubeconfig=kubeconfig if os.path.exists(kubeconfig) else "",
        settings=setup.settings(),
        servers=places.find(r"^\s*server: *(https?://[^\s@]+)\s*$", [kubeconfig]),
        started=started_at(kubelet.pid()),
        name=(setup.flag("hostname-override") or os.uname().nodename).lower(),
    )


def _surroundings(setup: Setup, settings: Dict[str, Facts]) -> Facts:
    def stated(key: str) -> List[str]:
        value = settings.get(key, {}).get("text", "")
        return [value.replace("unix://", "")] if value else []

    own = containerd.describe() if which("containerd") else {}
    sockets = {*stated("containerRuntimeEndpoint"), own.get("socket") or runtime.USUAL_SOCKETS[0]}
    base = os.path.dirname(setup.flag("config"))
    folders = {
        each: os.path.join(base, each) for each in [*stated("staticPodPath"), _USUAL_MANIFESTS]
    }
    units = ["kubelet", *(name for name in ("containerd", "crio", "dockerd") if which(name))]
    edited = [*setup.flag_files, *setup.config_files, "/etc/fstab", own.get("config", "")]
    edited.append(setup.flag("kubeconfig"))
    edited += (p["file"] for key in own if key.endswith(("_places", "_off")) for p in own[key])
    named = [p for key in ("clientCAFile", "tlsCertFile", "tlsPrivateKeyFile") for p in stated(key)]
    named += filter(None, map(setup.flag, ("kubeconfig", "bootstrap-kubeconfig")))
    named += [_USUAL_CA, kubelet.USUAL_CONFIG]
    return {
        "exists": {path: os.path.exists(os.path.join(base, path)) for path in named},
        "containerd": own or None,
        "units": {name: services.state(name) for name in units},
        "sockets": {path: _socket(path) for path in sockets},
        "resolvers": resolvers.in_files([*resolvers.USUAL, *stated("resolvConf")]),
        "manifests": {name: _manifests(path) for name, path in folders.items()},
        "files": {path: _file(path) for path in edited if os.path.isfile(path)},
        "swap": [row.split()[0] for row in read("/proc/swaps").splitlines()[1:]],
        "swap_places": places.find(r"^\s*(\S+)\s+\S+\s+swap\s", ["/etc/fstab"]),
        "has_cgroup_v2": os.path.exists("/sys/fs/cgroup/cgroup.controllers"),
        "has_systemd": os.path.isdir("/run/systemd/system"),
        "installed": which("kubelet") or "",
        "has_ctr": bool(which("ctr")),
        "cni": _cni(own.get("cni_folder") or "/etc/cni/net.d", own.get("cni_programs", [])),
        "disks": _disks([*_FOLDERS, setup.flag("root-dir"), own.get("root", "")]),
        "read_only": _read_only(setup.flag("root-dir"), own.get("root", "")),
        "addresses": kubelet.node_addresses(),
        "api_server": "".join(re.findall(r"image:.*:(v[\d.]+)", read(own_api_server.MANIFEST))[:1]),
        "pull_failure": _pull_failure(own),
    }


def _socket(path: str) -> Facts:
    return {"path": os.path.realpath(path), "problem": runtime.why_no_answer(path)}


def _file(path: str) -> Facts:
    return {"digest": manifest_files.digest(read(path)), "changed": os.stat(path).st_mtime}


def _manifests(path: str) -> List[str]:
    with suppress(NodeError):
        files = manifest_files.read_folder(path)
        return [os.path.basename(name) for name, text in files.items() if "containers" in text]
    return []


def _cni(folder: str, programs: List[str]) -> Facts:
    """The runtime reads only the first file."""
    names = (glob.glob(glob.escape(folder) + "/*" + end) for end in (".conf", ".conflist", ".json"))
    first = min((name for some in names for name in some), default="")
    try:
        config = json.loads(read(first) if first else "{}")
    except ValueError as error:
        return {"folder": folder, "file": first, "problem": str(error)}
    plugins = config.get("plugins", [config]) if isinstance(config, dict) else []
    wanted = (
        (p.get("type") for p in plugins if isinstance(p, dict)) if isinstance(plugins, list) else ()
    )
    missing = [
        os.path.join(programs[0], name)
        for name in wanted
        if programs and isinstance(name, str)
        if not any(os.path.isfile(os.path.join(each, name)) for each in programs)
    ]
    return {"folder": folder, "file": first, "missing": missing}


def _disks(folders: Any) -> List[Facts]:
    """Each file system once, under the first of these folders that is on it."""
    found: Dict[int, Facts] = {}
    for folder in filter(os.path.isdir, folders):
        room = os.statvfs(folder)
        disk = {"size": room.f_blocks * room.f_frsize, "free": room.f_bavail * room.f_frsize}
        disk.update(inodes=room.f_files, free_inodes=room.f_favail)
        found.setdefault(os.stat(folder).st_dev, dict(disk, folders=[]))["folders"].append(folder)
    return list(found.values())


def _read_only(root: str, *others: str) -> List[str]:
    """Of the folders in which each new pod needs to write."""
    folders = (os.path.join(root or _FOLDERS[0], "pods"), "/var/log/pods", *others)
    return [f for f in filter(os.path.isdir, folders) if os.statvfs(f).f_flag & os.ST_RDONLY]


def _pull_failure(own: Facts) -> str:
    wanted = own.get("sandbox_image", "")
    if "images" not in own or any(name.endswith(wanted) for name in own["images"]):
        return ""
    found = (
        logs.matching(logs.of_unit(unit), _NO_SANDBOX_IMAGE) for unit in ("containerd", "kubelet")
    )
    return next(filter(None, found), "")
