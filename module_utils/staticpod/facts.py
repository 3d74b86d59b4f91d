"""Reads a program's static pod manifests, and the files that they name, but no private key.

The controller parses the manifests. A node may have no YAML parser, so this code looks at every
path that a manifest might mean.
"""

import json
import os
import re
from contextlib import suppress
from typing import Any, Dict, Iterable, List, Set

from ..agent.system import read
from . import kubelet, manifest_files, placeholders
from .program import Program

Facts = Dict[str, Any]

PATH = re.compile(r"""(?<![\w/.:])/[\w.@+/-]+""")
_RUNS = r"""(?m)image["']?:\s*["']?\S*\b{0}|^\s*-\s+["']?(\S*/)?{0}["']?\s*$"""
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----\n?")
_IS_POD = re.compile(r"""^\s*["']?spec["']?:.*?\bcontainers["']?:""", re.M | re.S)
_IS_WORKLOAD = re.compile(r"""\b(template|items)["']?:""")
_MOST_BYTES = 1 << 20


def manifests_of(program: Program, files: Dict[str, str]) -> Dict[str, str]:
    return {
        path: text
        for path, text in files.items()
        if os.path.basename(path).startswith(program.name)
        or re.search(_RUNS.format(program.name), text)
    }


def describe(program: Program, manifests: Dict[str, str], paths: Iterable[str]) -> Facts:
    """The fields of kuberemedy.kube.staticpod.facts.PodFacts."""
    return {
        "manifests": {path: placeholders.redact(text, program) for path, text in manifests.items()},
        "digests": {path: manifest_files.digest(text) for path, text in manifests.items()},
        "changed": {path: os.stat(manifest_files.present(path)).st_mtime for path in manifests},
        "paths": {path: _describe_file(path) for path in sorted(paths)},
        "addresses": kubelet.node_addresses(),
        "node_name": kubelet.node_name(),
        "node_ip": kubelet.flag("node-ip"),
        "kubelet_runs": kubelet.pid() is not None,
        "pods": _pod_logs(program, "\n".join(manifests.values())),
    }


def mistyped(files: Dict[str, str]) -> Facts:
    """Pods with a wrong apiVersion or kind. The rest may hold secrets, so it stays on the node."""
    pods = {p: t for p, t in files.items() if _IS_POD.search(t) and not _IS_WORKLOAD.search(t)}
    headers = {path: _header(text) for path, text in pods.items()}
    return {
        path: header
        for path, header in headers.items()
        if header and header != {"apiVersion": "v1", "kind": "Pod"}
    }


def volumes(manifests: str) -> Set[str]:
    folders = _paths_at("path", manifests)
    parts = re.findall(r"""subPath["']?:\s*["']?([^\s"',}]+)""", manifests)
    return folders | {os.path.join(folder, part) for folder in folders for part in parts}


def on_host(paths: Iterable[str], manifests: str) -> Set[str]:
    """Where a container's paths may be on the host, if any mount may be of any volume."""
    folders, mounts = volumes(manifests), _paths_at("mountPath", manifests)
    return {
        os.path.normpath(os.path.join(folder, os.path.relpath(path, mount)))
        for path in set(paths)
        for mount in mounts
        if (path + "/").startswith(mount.rstrip("/") + "/")
        for folder in folders
    }


def is_small_file(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) < _MOST_BYTES


def _header(text: str) -> Dict[str, str]:
    """Empty unless the file is laid out in the usual way."""
    keys = ("apiVersion", "kind")
    if text.lstrip().startswith("{"):
        with suppress(ValueError):
            return {key: str(json.loads(text).get(key, ""))[:60] for key in keys}
    if not re.search(r"(?m)^spec:", text):
        return {}
    line = r"""(?m)^\ufeff?["']?{}["']? *:\s*(?:!!str +)?["']?([^\s"']{{0,60}})"""
    return {key: "".join(re.findall(line.format(key), text)[:1]) for key in keys}


def _paths_at(key: str, text: str) -> Set[str]:
    return set(re.findall(r"""\b{}["']?:\s*["']?(/[^\s"',}}]*)""".format(key), text))


def _describe_file(path: str) -> Facts:
    is_public = is_small_file(path) and not re.search(r"(\.|-)key(\.pem)?$", path)
    certificates = _CERTIFICATE.findall(read(path)) if is_public else []
    return {"exists": os.path.exists(path), "certificates": "".join(certificates)}


def _pod_logs(program: Program, manifests: str) -> List[Facts]:
    found = []
    for uid, name in kubelet.logged_pods().items():
        is_static = kubelet.is_hash(uid) or uid in manifests
        files = kubelet.log_files(uid) if is_static and program.name in name else []
        with suppress(OSError, IndexError):
            found.append(
                {
                    "uid": uid,
                    "name": name,
                    "created": os.stat(os.path.dirname(os.path.dirname(files[-1]))).st_mtime,
                    "last_logged": os.stat(files[-1]).st_mtime,
                    "logs": [placeholders.redact(kubelet.log_tail(f), program) for f in files[-2:]],
                }
            )
    return found
