"""What the kubelet does with static pods, as its files show it. No runtime's client is needed."""

import glob
import os
import re
import socket
from contextlib import suppress
from typing import Any, Dict, List, Mapping, Optional

from ..agent.system import NodeError, own_process, read, run
from ..host import services

USUAL_CONFIG = "/var/lib/kubelet/config.yaml"
_LOGS = "/var/log/pods"
_LOG_BYTES = 64 * 1024
_PROGRAMS = ("kubelet", "kubelite", "hyperkube", "k3s", "k3s-server", "k3s-agent")
# A node has one of these once it has joined a cluster, and none after a reset.
_KUBECONFIGS = (
    "/etc/kubernetes/kubelet.conf",
    "/etc/kubernetes/bootstrap-kubelet.conf",
    "/var/lib/kubelet/kubeconfig",
    "/var/lib/rancher/*/agent/kubelet.kubeconfig",
    "/var/lib/k0s/kubelet.conf",
)


def kubeconfigs() -> List[str]:
    return [path for pattern in _KUBECONFIGS for path in sorted(glob.glob(pattern))]


def is_joined() -> bool:
    signs = (USUAL_CONFIG, "/var/lib/kubelet/pods/*")
    return bool(kubeconfigs()) or any(map(glob.glob, signs))


def pid() -> Optional[str]:
    return own_process(*_PROGRAMS)


def running_arguments() -> List[str]:
    return read("/proc/{}/cmdline".format(pid())).split("\0")


def flag(name: str) -> str:
    return flag_in(running_arguments(), name)


def flag_in(arguments: List[str], name: str) -> str:
    """Its last value. The kubelet also takes `_` for `-` in a name, and etcd a single dash."""
    value = ""
    for argument, following in zip(arguments, [*arguments[1:], ""]):
        written, has_value, rest = argument.partition("=")
        if written.replace("_", "-") in ("-" + name, "--" + name):
            value = rest if has_value else following
    return value


def config_files(arguments: List[str], working_dir: str = "") -> List[str]:
    """The configuration and its drop-ins. Each overrides those before it."""
    config, drop_ins = flag_in(arguments, "config"), flag_in(arguments, "config-dir")
    files = [os.path.join(working_dir, config)] if config else []
    if drop_ins:
        pattern = glob.escape(os.path.join(working_dir, drop_ins)) + "/**/*.conf"
        files += sorted(glob.glob(pattern, recursive=True), key=lambda path: path.split("/"))
    return files


def node_name() -> str:
    return flag("hostname-override") or socket.gethostname()


def node_addresses() -> List[str]:
    return re.findall(r" inet6? ([\w.:]+)", run(["ip", "-o", "address", "show"]))


def restart() -> None:
    """Containers go on running."""
    try:
        services.control("restart", "kubelet")
    except NodeError as error:
        raise NodeError("the kubelet had to be restarted, and {}".format(error)) from None


def pod_uid_of(process: str) -> str:
    mounts = read("/proc/{}/mountinfo".format(process))
    return "".join(re.findall(r"/pods/([\w-]+)/etc-hosts /etc/hosts ", mounts)[:1])


def is_hash(uid: str) -> bool:
    """A static pod's UID is a hash, unless its manifest sets one. Other UIDs have dashes."""
    return bool(re.fullmatch("[0-9a-f]{32}", uid))


def logged_pods() -> Dict[str, str]:
    """Each UID with `NAMESPACE_NAME`, for as long as the pod's logs are kept."""
    names = os.listdir(_LOGS) if os.path.isdir(_LOGS) else []
    return {name.rpartition("_")[2]: name.rpartition("_")[0] for name in names}


def uids_of(pod: Mapping[str, Any]) -> List[str]:
    """`pod["logs"]` matches the names of a static pod, and `pod["uids"]` are those it states."""
    return sorted(
        uid
        for uid, name in logged_pods().items()
        if uid in pod["uids"] or (is_hash(uid) and re.match(pod["logs"], name))
    )


def is_kept(uid: str) -> bool:
    """The kubelet removes a pod's folder only after it has dropped the pod."""
    return os.path.isdir(os.path.join(flag("root-dir") or "/var/lib/kubelet", "pods", uid))


def log_files(uid: str) -> List[str]:
    """Oldest first. Each start of a container has its own."""
    times = {}
    for path in glob.glob("{}/*_{}/*/*.log".format(_LOGS, uid)):
        with suppress(OSError):
            times[path] = os.stat(path).st_mtime
    return sorted(times, key=lambda path: times[path])


def starts(uid: str) -> int:
    numbers = (os.path.basename(path).partition(".")[0] for path in log_files(uid))
    return max((int(number) + 1 for number in numbers if number.isdigit()), default=0)


def log_lines(path: str) -> List[str]:
    """The last lines of a container's log, without the prefix that the runtime adds."""
    return re.sub(r"(?m)^\S+ std(?:out|err) [FP] ", "", log_tail(path)).splitlines()


def log_tail(path: str) -> str:
    with suppress(OSError), open(path, "rb") as file:
        skipped = file.seek(max(file.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
        text = file.read(_LOG_BYTES).decode("utf-8", "replace")
        return text.partition("\n")[2] if skipped else text
    return ""
