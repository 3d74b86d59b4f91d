"""Reads what the etcd area needs from a node. It changes nothing, and reads no private key."""

import glob
import os
import re
import shutil
import socket
from contextlib import suppress
from typing import Any, Dict, Optional, Set

from ..agent.system import NodeError, read
from ..host import components, openssl
from ..staticpod import facts as pod_facts
from ..staticpod import kubelet, manifest_files, placeholders
from ..staticpod.facts import PATH, is_small_file, on_host
from ..staticpod.program import Program
from . import data, processes, service, views
from .program import ETCD
from .recoveries import Recovery

Facts = Dict[str, Any]

_CONFIG_FILE = re.compile(r"config[-_]file\W+?(?:value\W+?)?(/[\w.@+/-]+)", re.I)
_MOUNT_POINT = re.compile(r"(?m)^[ \t]*[^#\s]\S*[ \t]+(/[^\s/]\S*?)/?[ \t](?!.*noauto)")
_ADDRESS_IN_A_URL = re.compile(r"//(?:(\d+(?:\.\d+){3})|\[([\da-fA-F:]+)\]):")
_KUBELET_KUBECONFIGS = (
    "/etc/kubernetes/kubelet.conf",
    "/var/lib/rancher/*/agent/kubelet.kubeconfig",
)
_CONTROL_PLANE = re.compile(r"image.*\bkube-(apiserver|controller-manager|scheduler)")
_KUBEADM_FILES = ("/etc/kubernetes/kubeadm-config.yaml",)
# etcd makes an empty database before it looks at its list of members.
_PAGES_OF_AN_EMPTY_DATABASE = 8


def observe() -> Facts:
    try:
        return _observe()
    except (NodeError, OSError) as error:
        return {"problem": str(error)}


def stores_of(manifests: str) -> Facts:
    return _stores(on_host(PATH.findall(manifests), manifests), manifests)


def _observe() -> Facts:
    files = manifest_files.read_folder(manifest_files.manifests_folder())
    recoveries = [recovery.describe() for recovery in Recovery.every()]
    names = (name for each in recoveries for name in each["held"] if name.startswith("/"))
    held = {path: read(manifest_files.parked(path)) for path in names}
    manifests = pod_facts.manifests_of(ETCD, {**files, **held})
    services = service.every()
    running = [_describe_process(each) for each in processes.running()]
    text = "\n".join(manifests.values())
    launches = "\n".join(each.pop("launch") for each in services)
    named = {*on_host(_CONFIG_FILE.findall(text), text), *_CONFIG_FILE.findall(launches)}
    configs = {path: read(path) for path in named if is_small_file(path)}
    paths = on_host(PATH.findall("\n".join([text, *configs.values()])), text)
    paths.update(PATH.findall("\n".join([launches, *configs.values()])) if services else ())
    # The control plane's own have an area of their own.
    others = {p: t for p, t in files.items() if p not in manifests and not _CONTROL_PLANE.search(t)}
    facts: Facts = {
        "stores": _stores(paths, text),
        "processes": [each for each in running if each],
        "is_joined": bool(files) or any(map(glob.glob, _KUBELET_KUBECONFIGS)),
        "mistyped": pod_facts.mistyped(others),
        "recoveries": recoveries,
        "api_server": _api_server(files),
        "k3s": _k3s(),
    }
    if not (manifests or services):
        # They show whether a member that does not answer is this node's.
        with suppress(NodeError):
            facts["addresses"] = kubelet.node_addresses()
        return facts
    facts.update(
        pod_facts.describe(ETCD, manifests, paths),
        services=services,
        unmounted=[
            path for path in _MOUNT_POINT.findall(read("/etc/fstab")) if _is_unmounted(path)
        ],
        configs={path: placeholders.redact(config, ETCD) for path, config in configs.items()},
        kubeadm={p: views.etcd_section(read(p)) for p in _KUBEADM_FILES if is_small_file(p)},
        sources=_sources("\n".join([text, launches, *configs.values()])),
    )
    facts["wals"] = {wal: _history(wal, bool(facts["processes"])) for wal in facts["stores"]}
    for path in (*configs, *(path for each in services for path in each["texts"])):
        facts["digests"][path] = manifest_files.digest(read(path))
    for path, found in facts["paths"].items():
        if os.path.isdir(path):
            pages = data.database_extent(path + "/member/snap/db")[1]
            found.update(has_database=pages > _PAGES_OF_AN_EMPTY_DATABASE)
            found.update(free=shutil.disk_usage(path).free)
        elif found["certificates"]:
            found.update(has_key=os.path.isfile(openssl.key_of(path)))
    return facts


def _describe_process(process: processes.Process) -> Facts:
    found = {
        "arguments": placeholders.redact_arguments(process.arguments),
        "env": placeholders.redact_variables(process.env),
        "pod_uid": process.pod_uid,
        "unit": process.unit,
        "store": data.store(process.wal_folder),
        "view": views.compared(process, views.view(process)),
    }
    # A process in a crash loop may have ended while it was read.
    return found if process.is_alive else {}


def _is_unmounted(path: str) -> bool:
    # `ismount` misses a bind mount within one file system.
    return " {} ".format(os.path.realpath(path)) not in read("/proc/self/mounts")


def _history(wal: str, is_running: bool) -> Facts:
    with suppress(OSError, KeyError, ValueError):
        files = glob.glob(os.path.join(glob.escape(wal), "*.wal"))
        return {
            # The folder above changes only when etcd first makes its WAL there.
            "begun": os.path.getmtime(os.path.dirname(wal)),
            "written": max(map(os.path.getmtime, files)),
            "committed": 0 if is_running else data.log_position(wal, 1 << 20)["committed"],
        }
    return {}


def _api_server(files: Dict[str, str]) -> Facts:
    """Its manifests, and the service of each of its processes that is in no pod."""
    program = Program(components.API_SERVER)
    named = [p for p in pod_facts.manifests_of(program, files) if program.name in files[p]]
    units = [each.unit for each in components.running(program.name) if not each.pod_uid]
    return {"manifests": named, "units": units}


def _k3s() -> Optional[Facts]:
    for process in processes.in_k3s():
        # Its arguments are those of k3s, and may hold the cluster's token.
        found: Facts = dict(_describe_process(process), arguments=[], env={})
        return {"process": found, "peer_urls": process.setting("initial-advertise-peer-urls")}
    store = data.store("/var/lib/rancher/k3s/server/db/etcd/member/wal")
    return store and {"store": store, "log": service.log_of("k3s")}


def _sources(text: str) -> Dict[str, str]:
    """For each address in a URL, the one that this node would send from. Nothing is sent."""
    found: Dict[str, str] = {}
    for four, six in set(_ADDRESS_IN_A_URL.findall(text)):
        family = socket.AF_INET6 if six else socket.AF_INET
        with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as route:
            route.connect((four or six, 1))
            found[four or six] = route.getsockname()[0]
    return found


def _stores(paths: Set[str], manifests: str) -> Facts:
    """By WAL folder."""
    folders = {each for path in paths for each in (path, os.path.join(path, "member", "wal"))}
    for volume in {data.USUAL_FOLDER, *pod_facts.volumes(manifests)} - {"/", "/proc", "/sys"}:
        folders.update(data.wal_folders(volume))
    found = {os.path.normpath(folder): data.store(folder) for folder in sorted(folders)}
    return {folder: store for folder, store in found.items() if store}
