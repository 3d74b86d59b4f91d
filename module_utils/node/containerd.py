"""containerd's settings, as containerd itself merges them."""

import glob
import re
from contextlib import suppress
from typing import Any, Dict, List

from ..agent.system import NodeError, own_process, run, started_at
from ..host import logs, runtime, services
from ..staticpod import kubelet
from . import places

Facts = Dict[str, Any]

_USUAL_CONFIG = "/etc/containerd/config.toml"
# As an item of a list, and not in the name of a table.
_CRI = r"""(?<!\.)(["'](?:io\.containerd\.grpc\.v1\.)?cri["'])(?![.\w])"""
_SECONDS = 5
_PATHS = re.compile(r"""["'](/[^"']+)""")


def describe() -> Facts:
    """The fields of kuberemedy.areas.node.model.facts.Containerd."""
    words = services.command(services.definition("containerd")[0])[0]
    config = kubelet.flag_in(words, "config") or kubelet.flag_in(words, "c") or _USUAL_CONFIG
    facts: Facts = {"config": config, "started": started_at(own_process("containerd"))}
    try:
        named = [] if config == _USUAL_CONFIG else ["--config", config]
        dump = run(["containerd", *named, "config", "dump"], seconds=_SECONDS)
    except NodeError as error:
        problem = "".join(logs.safe([str(error).partition("failed: ")[2]]))
        # From version 2 of its configuration, containerd refuses the plugin's short name.
        cri_off = places.find(_CRI, [config]) if "disabled plugin" in problem else []
        return dict(facts, problem=problem, cri_off=cri_off)
    imports = _PATHS.findall(_line(dump, "imports"))
    files = list(dict.fromkeys([config, *(p for each in imports for p in sorted(glob.glob(each)))]))
    default = _value(dump, "default_runtime_name") or "runc"
    options = _section(dump, r".*\.runtimes\.{}\.options".format(re.escape(default)))
    is_cri_off = re.search(_CRI, _line(dump, "disabled_plugins"))
    facts.update(
        version="".join(re.findall(r" v?(\d+\.\d+\.\d+)", run(["containerd", "--version"]))[:1]),
        socket=_value(_section(dump, "grpc"), "address") or runtime.USUAL_SOCKETS[0],
        root=_value(dump, "root"),
        cni_folder=_value(dump, "conf_dir"),
        cni_programs=_PATHS.findall(_line(dump, "bin_dir") + _line(dump, "bin_dirs")),
        sandbox_image=_value(dump, "sandbox_image") or _value(dump, "sandbox"),
        uses_systemd="true" in (_value(options, "SystemdCgroup"), _value(dump, "systemd_cgroup")),
        cri_off=places.find(_CRI, files) if is_cri_off else [],
        sandbox_places=places.find(r"""^\s*sandbox(?:_image)? *= *["']([^"']+)""", files),
        driver_places=places.find(r"\bSystemdCgroup *= *(\w+)", files),
    )
    with suppress(NodeError):
        facts["serves_cri"] = serves_cri(facts["socket"])
        facts["images"] = [name for name in _images(facts["socket"]) if _is_sandbox(name, facts)]
    return facts


def serves_cri(socket: str) -> bool:
    listed = _ctr(socket, "plugins", "ls")
    return bool(re.search(r"(?m)^io\.containerd\.grpc\.v1 +cri .* ok *$", listed))


def _images(socket: str) -> List[str]:
    return _ctr(socket, "--namespace", "k8s.io", "images", "ls", "--quiet").split()


def _is_sandbox(image: str, facts: Facts) -> bool:
    wanted = facts["sandbox_image"]
    is_named = wanted and image.endswith(wanted.rpartition("@")[2])
    return bool(is_named or re.search(r"/pause(-\w+)?:", image))


def _ctr(socket: str, *arguments: str) -> str:
    if not own_process("containerd"):
        raise NodeError("containerd is not running")
    return run(["ctr", "--address", socket, *arguments], seconds=_SECONDS)


def _section(dump: str, name: str) -> str:
    return "".join(re.findall(r"(?m)^ *\[{}\]\n((?:(?! *\[).*\n)*)".format(name), dump)[:1])


def _line(dump: str, key: str) -> str:
    return "".join(re.findall(r"(?m)^ *{} = (.*)".format(key), dump)[:1])


def _value(dump: str, key: str) -> str:
    return _line(dump, key).strip("\"'")
