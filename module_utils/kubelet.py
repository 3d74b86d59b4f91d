"""What the kubelet does with static pods, as its files show it. No runtime's client is needed."""

import glob
import os
import re
from contextlib import suppress
from typing import Dict, List, Optional

from .system import NodeError, network_namespace, process_ids, read, run

_LOGS = "/var/log/pods"
_LOG_BYTES = 64 * 1024
# A static pod's UID is a hash of its manifest. The API server's UIDs have dashes.
_STATIC_UID = "[0-9a-f]{32}"
_PROGRAMS = ("kubelet", "kubelite", "hyperkube", "k3s-server", "k3s-agent")


def pid() -> Optional[str]:
    ours = (None, network_namespace("self"))
    for each in process_ids():
        if read("/proc/{}/comm".format(each)).strip() in _PROGRAMS:
            is_zombie = not read("/proc/{}/cmdline".format(each))
            if network_namespace(each) in ours and not is_zombie:
                return each
    return None


def flag(name: str) -> str:
    command = read("/proc/{}/cmdline".format(pid()))
    return "".join(re.findall(r"\0--{}[=\0]([^\0]*)".format(name), command)[-1:])


def restart() -> None:
    """Containers go on running."""
    try:
        run(["systemctl", "restart", "kubelet"])
    except NodeError as error:
        raise NodeError("the kubelet had to be restarted, and {}".format(error)) from None


def pod_uid_of(process: str) -> str:
    """Nothing, unless the process is in a static pod."""
    mounts = read("/proc/{}/mountinfo".format(process))
    found = re.search(r"/pods/({})/etc-hosts /etc/hosts ".format(_STATIC_UID), mounts)
    return found.group(1) if found else ""


def static_pods() -> Dict[str, str]:
    """Each UID with `NAMESPACE_NAME-NODE`, for as long as the pod's logs are kept."""
    names = os.listdir(_LOGS) if os.path.isdir(_LOGS) else []
    matches = (re.fullmatch(r"(.+)_({})".format(_STATIC_UID), name) for name in names)
    return {match.group(2): match.group(1) for match in matches if match}


def uids_of(pod: Dict[str, str]) -> List[str]:
    """`pod["logs"]` matches the names that `static_pods` gives."""
    return sorted(uid for uid, name in static_pods().items() if re.match(pod["logs"], name))


def is_kept(uid: str) -> bool:
    """The kubelet removes a pod's folder only once it has let the pod go."""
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


def log_tail(path: str) -> str:
    with suppress(OSError), open(path, "rb") as file:
        skipped = file.seek(max(file.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
        text = file.read(_LOG_BYTES).decode("utf-8", "replace")
        return text.partition("\n")[2] if skipped else text
    return ""
