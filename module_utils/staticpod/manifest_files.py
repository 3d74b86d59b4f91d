"""The kubelet's folder of static pod manifests: finding it, reading it, replacing a file in it."""

import hashlib
import os
import re
import tempfile
import time
from typing import Dict, List, Optional

from ..agent.system import NodeError, locked_folder, process_ids, read, sync_folder, write
from . import kubelet

_USUAL_FOLDERS = (
    "/etc/kubernetes/manifests",
    "/var/lib/rancher/rke2/agent/pod-manifests",
    "/var/lib/rancher/k3s/agent/pod-manifests",
)
_STATIC_POD_PATH = re.compile(
    r"""(?:^|[{,])[ \t]*["']?staticPodPath["']?[ \t]*:\s*"""
    r"""(?:"([^"\n]*)"|'([^'\n]*)'|([^\s,}#]+)(?![^\s,}])(?<!:))""",
    re.MULTILINE,
)
# The kubelet's own limit for a file.
_MOST_FILE_BYTES = 10 * 1024 * 1024
_MOST_FOLDER_BYTES = 32 * 1024 * 1024


def digest(text: str) -> str:
    return hashlib.sha256(encoded(text)).hexdigest()


def parked(path: str) -> str:
    """The kubelet skips a name with a leading dot."""
    return os.path.join(os.path.dirname(path), ".kuberemedy-" + os.path.basename(path))


def is_parked(path: str) -> bool:
    return os.path.lexists(parked(path)) and not os.path.lexists(path)


def present(path: str) -> str:
    return parked(path) if is_parked(path) else path


def park(path: str) -> None:
    """Stops the pod, and keeps it stopped through a reboot."""
    if os.path.lexists(path):
        os.rename(path, parked(path))
        sync_folder(os.path.dirname(path))


def unpark(path: str) -> None:
    if is_parked(path):
        os.rename(parked(path), path)
        sync_folder(os.path.dirname(path))


def manifests_folder() -> str:
    """Where the running kubelet looks, or else the first usual place that exists."""
    for pid in process_ids():
        arguments = read("/proc/{}/cmdline".format(pid)).split("\0")
        if os.path.basename(arguments[0]) == "kubelet":
            folder = configured_folder(arguments, os.path.realpath("/proc/{}/cwd".format(pid)))
            if folder:
                return folder
    return next(filter(os.path.isdir, _USUAL_FOLDERS), _USUAL_FOLDERS[0])


def configured_folder(arguments: List[str], working_dir: str) -> Optional[str]:
    """The flag overrides the drop-ins, and they override the configuration file."""
    folder = None
    for file in kubelet.config_files(arguments, working_dir):
        for spellings in _STATIC_POD_PATH.findall(re.sub(r"(?m)(^|\s)#.*", "", read(file))):
            value, base = "".join(spellings), os.path.dirname(file)
            folder = os.path.normpath(os.path.join(base, value)) if value else None
    flagged = kubelet.flag_in(arguments, "pod-manifest-path")
    return os.path.normpath(os.path.join(working_dir, flagged)) if flagged else folder


def read_folder(folder: str) -> Dict[str, str]:
    """The files that the kubelet would read. Its path may also name a single file."""
    if os.path.isfile(folder):
        paths = [folder]
    else:
        try:
            names = sorted(os.listdir(folder))
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise NodeError("{} cannot be read: {}".format(folder, error.strerror)) from None
        paths = [os.path.join(folder, name) for name in names if not name.startswith(".")]
    texts, total = {}, 0
    for path in filter(os.path.isfile, paths):
        if os.path.getsize(path) < _MOST_FILE_BYTES:
            texts[path] = _read(path)
            total += len(texts[path])
        if total > _MOST_FOLDER_BYTES:
            raise NodeError("{} holds too much to be a folder of manifests".format(folder))
    return texts


def replace(path: str, text: str, sha256: str, backup_folder: str) -> str:
    """Replaces the file if it still has this checksum, and gives the path of its backup."""
    check_backup_folder(path, backup_folder)
    folder = os.path.dirname(os.path.realpath(path))
    try:
        # Two runs at once must not both pass the check.
        with locked_folder(folder):
            old = _read(path)
            if digest(old) != sha256:
                raise NodeError("{} has changed since it was read".format(path))
            backup = _back_up(os.path.basename(path), old, backup_folder)
            write(path, encoded(text))
            sync_folder(folder)
    except OSError as error:
        raise NodeError("{} could not be replaced: {}".format(path, error)) from None
    if _read(path) != text:
        raise NodeError(
            "{} does not read back as it was written. The old one is {}".format(path, backup)
        )
    return backup


def check_backup_folder(path: str, backup_folder: str) -> None:
    manifests = os.path.realpath(os.path.dirname(path))
    if os.path.commonpath([manifests, os.path.realpath(backup_folder)]) == manifests:
        raise NodeError(
            "backups cannot go in {}: the kubelet would take one in {} for a manifest".format(
                backup_folder, manifests
            )
        )


def _back_up(name: str, text: str, folder: str) -> str:
    os.makedirs(folder, mode=0o700, exist_ok=True)
    prefix = "{}.{}.".format(name, time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()))
    descriptor, backup = tempfile.mkstemp(dir=folder, prefix=prefix)
    with open(descriptor, "wb") as file:
        file.write(encoded(text))
        file.flush()
        os.fsync(descriptor)
    sync_folder(folder)
    return backup


def _read(path: str) -> str:
    """Unlike `read`, this never takes an unreadable file for an empty one."""
    try:
        with open(path, "rb") as file:
            return file.read().decode("utf-8", "surrogateescape")
    except OSError as error:
        raise NodeError("{} cannot be read: {}".format(path, error.strerror)) from None


def encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
