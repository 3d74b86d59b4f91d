"""Reads what the etcd area needs from a node. It changes nothing, and reads no private key."""

import glob
import os
import re
from typing import Any, Dict, Set

from ..agent.system import NodeError, read
from ..staticpod import facts as pod_facts
from ..staticpod import manifest_files, placeholders
from ..staticpod.facts import PATH, is_small_file, on_host
from . import data, processes, views
from .program import ETCD

Facts = Dict[str, Any]

_CONFIG_FILE = re.compile(r"config[-_]file\W+?(?:value\W+?)?(/[\w.@+/-]+)", re.I)
_KUBELET_KUBECONFIGS = (
    "/etc/kubernetes/kubelet.conf",
    "/var/lib/rancher/*/agent/kubelet.kubeconfig",
)
_CONTROL_PLANE = re.compile(r"image.*\bkube-(apiserver|controller-manager|scheduler)")
_USUAL_DATA = "/var/lib/etcd"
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
    manifests = pod_facts.manifests_of(ETCD, files)
    running = [_describe_process(each) for each in processes.running()]
    text = "\n".join(manifests.values())
    configs = {p: read(p) for p in on_host(_CONFIG_FILE.findall(text), text) if is_small_file(p)}
    paths = on_host(PATH.findall("\n".join([text, *configs.values()])), text)
    # The control plane's own have an area of their own.
    others = {p: t for p, t in files.items() if p not in manifests and not _CONTROL_PLANE.search(t)}
    facts: Facts = {
        "stores": _stores(paths, text),
        "processes": [each for each in running if each],
        "is_joined": bool(files) or any(map(glob.glob, _KUBELET_KUBECONFIGS)),
        "mistyped": pod_facts.mistyped(others),
    }
    if not manifests:
        return facts
    facts.update(
        pod_facts.describe(ETCD, manifests, paths),
        configs={path: placeholders.redact(config, ETCD) for path, config in configs.items()},
        kubeadm={p: views.etcd_section(read(p)) for p in _KUBEADM_FILES if is_small_file(p)},
    )
    for folder in filter(os.path.isdir, paths):
        pages = data.database_extent(folder + "/member/snap/db")[1]
        facts["paths"][folder]["has_database"] = pages > _PAGES_OF_AN_EMPTY_DATABASE
    return facts


def _describe_process(process: processes.Process) -> Facts:
    found = {
        "arguments": placeholders.redact_arguments(process.arguments),
        "env": placeholders.redact_variables(process.env),
        "pod_uid": process.pod_uid,
        "store": data.store(process.wal_folder),
        "view": views.view(process),
    }
    # A process in a crash loop may have ended while it was read.
    return found if process.is_alive else {}


def _stores(paths: Set[str], manifests: str) -> Facts:
    """By WAL folder."""
    folders = {each for path in paths for each in (path, os.path.join(path, "member", "wal"))}
    for volume in {_USUAL_DATA, *pod_facts.volumes(manifests)} - {"/", "/proc", "/sys"}:
        folders.update(data.wal_folders(volume))
    found = {os.path.normpath(folder): data.store(folder) for folder in sorted(folders)}
    return {folder: store for folder, store in found.items() if store}
