"""Reads an etcd that systemd runs: its unit, its environment files, and its log."""

import glob
import os
import re
import socket
from contextlib import suppress
from typing import Any, Dict, List

from ..agent.system import NodeError, read, run, which
from ..host import logs, services
from ..staticpod import placeholders
from ..staticpod.facts import is_small_file
from .program import ETCD

Facts = Dict[str, Any]

_FOLDERS = ("/etc", "/run", "/lib", "/usr/lib", "/usr/local/lib")
# Not etcdctl, and not a script such as etcd-backup.
_SERVER = re.compile(r"""(?:^|[\s"'/])etcd(?:-\d[\d.]*)?(?:$|\s+["']?[-$])""")
_PROGRAM = re.compile(r"etcd(-\d[\d.]*)?")


def every() -> List[Facts]:
    files = (path for top in _FOLDERS for path in glob.glob(top + "/systemd/system/*etcd*.service"))
    # A link is another name for a unit, or masks one.
    units = {
        os.path.basename(path)[: -len(".service")] for path in files if not os.path.islink(path)
    }
    return [found for found in map(_describe, sorted(units)) if found]


def log_of(unit: str) -> str:
    return placeholders.redact("\n".join(logs.of_unit(unit)), ETCD)


def _describe(unit: str) -> Facts:
    written, unit_files = services.definition(unit)
    text = services.with_specifiers(written, unit, socket.gethostname())
    words, variable_files = services.command(text)
    if not _SERVER.search(" ".join(words)) or words[1:2] in (["gateway"], ["grpc-proxy"]):
        return {}
    variables = services.environment(text)[0]
    folder = "".join(services.setting(text, "WorkingDirectory")[-1:]).lstrip("-") or "/"
    version = _version(words[0])
    paths = [*unit_files, *filter(is_small_file, variable_files)]
    # With no --data-dir, the data is in the working folder.
    launch = [*words, *map("=".join, variables.items()), *glob.glob(os.path.join(folder, "*.etcd"))]
    return {
        **services.state(unit),
        "unit": unit,
        "unit_files": unit_files,
        "texts": {path: placeholders.redact(read(path), ETCD) for path in paths},
        "missing": [
            p
            for p in services.setting(text, "EnvironmentFile")
            if p.startswith("/") and not glob.glob(p)
        ],
        "lacks_program": which(words[0]) is None,
        "user": "".join(services.setting(text, "User")[-1:]),
        "hostname": socket.gethostname(),
        "working_dir": folder,
        "version": version,
        "is_started": services.is_started(unit),
        "log": log_of(unit),
        "launch": "\n".join(launch),
    }


def _version(program: str) -> str:
    """Empty unless the program is etcd itself. A script of that name may start a container."""
    path = which(program)
    with suppress(NodeError, OSError), open(path or "", "rb") as file:
        if _PROGRAM.fullmatch(os.path.basename(program)) and file.read(4) == b"\x7fELF":
            return "".join(re.findall(r"etcd Version: (\S+)", run([program, "--version"])))
    return ""
