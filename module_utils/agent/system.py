"""Programs, files and processes on a node."""

import fcntl
import glob
import importlib
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from typing import Any, Callable, Iterator, List, Optional

# sudo and non-login shells often leave the sbin folders out. k3s brings its own iptables.
_MORE_FOLDERS = "/usr/local/sbin:/usr/sbin:/sbin:/usr/bin:/bin"
_BUNDLED_FOLDERS = "/var/lib/rancher/k3s/data/current/bin/aux"
_COMMAND_SECONDS = 60
_POLL_SECONDS = 0.3
# It has a name in `time` only from Python 3.7 on.
_CLOCK_BOOTTIME = 7
# With one of these, a program is only being asked something, perhaps by another observer.
_ONLY_ASKED = {"--help", "--version", "--healthz-port=-1"}


class NodeError(Exception):
    """Its message is shown to the operator as it is."""


class TimedOutError(NodeError):
    """A program was stopped because it took too long."""


class PausedError(NodeError):
    """A change cannot be undone from here. It rests in a safe state, and the next run goes on."""


class TakenOverError(NodeError):
    """Someone else has changed what an unfinished change works on, so it is left to them."""


def imported(name: str) -> Any:
    """A node compiles each module anew for each call, so the large ones wait until needed."""
    return importlib.import_module(".." + name, __package__)


def require_root() -> None:
    if os.geteuid() != 0:
        raise NodeError("root is needed: log in as root, or use become (-b, or ansible_become)")


def which(program: str) -> Optional[str]:
    folders = [os.environ.get("PATH", ""), _MORE_FOLDERS, _BUNDLED_FOLDERS]
    return shutil.which(program, path=":".join(filter(None, folders)))


def run(
    command: List[str],
    stdin: str = "",
    with_warnings: bool = False,
    seconds: float = _COMMAND_SECONDS,
) -> str:
    done = _finished(command, stdin, seconds)
    if done.returncode:
        complaint = " ".join(done.stderr.decode("utf-8", "replace").split())
        raise NodeError("`{}` failed: {}".format(" ".join(command), complaint))
    output = done.stdout + (done.stderr if with_warnings else b"")
    return output.decode("utf-8", "surrogateescape")


def output_of(command: List[str], seconds: float, stdin: str = "") -> str:
    """All that a program prints, whatever its exit code."""
    done = _finished(command, stdin, seconds)
    return (done.stdout + done.stderr).decode("utf-8", "replace")


def _finished(
    command: List[str], stdin: str, seconds: float
) -> "subprocess.CompletedProcess[bytes]":
    program = which(command[0])
    if program is None:
        raise NodeError("{} is not installed".format(command[0]))
    try:
        return subprocess.run(
            [program, *command[1:]],
            input=stdin.encode("utf-8", "surrogateescape"),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=dict(os.environ, LC_ALL="C"),
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise TimedOutError("{} did not end in {} s".format(command[0], seconds)) from None
    except OSError as error:
        raise NodeError("{} did not run: {}".format(command[0], error)) from None


def read(path: str) -> str:
    """A file's text, or nothing: processes end and files vanish while we look."""
    try:
        with open(path, "rb") as file:
            return file.read().decode("utf-8", "surrogateescape")
    except OSError:
        return ""


def write(path: str, content: bytes, new_mode: int = 0o644) -> None:
    """Whole or not at all, through any link, with the old file's owner, mode and SELinux label."""
    path = os.path.realpath(path)
    descriptor, draft = tempfile.mkstemp(dir=os.path.dirname(path), prefix=".kuberemedy-")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        if os.path.exists(path):
            # The folder's default ACL would let in users that the old file kept out.
            with suppress(OSError):
                os.removexattr(draft, "system.posix_acl_access")
        os.chmod(draft, new_mode)
        with suppress(FileNotFoundError):
            os.chown(draft, os.stat(path).st_uid, os.stat(path).st_gid)
            shutil.copystat(path, draft)
            os.utime(draft)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)


def sync_folder(path: str) -> None:
    """Makes a rename in the folder survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def locked_folder(path: str) -> Iterator[None]:
    """Waits for the folder's lock, which ends with the block or with the process."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def wait_for(condition: Callable[[], object], seconds: float) -> bool:
    give_up = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > give_up:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def boot_id() -> str:
    return read("/proc/sys/kernel/random/boot_id").strip()


def is_enabled(service: str) -> bool:
    """Whether the service starts at boot."""
    unit = "/etc/systemd/system/{}" + service + ".service"
    if os.path.realpath(unit.format("")) == os.devnull:
        return False
    links = [unit.format("*.wants/"), unit.format("*.requires/"), "/etc/rc[S23].d/S??" + service]
    return any(glob.glob(link) for link in links)


def process_ids() -> Iterator[str]:
    return (name for name in os.listdir("/proc") if name.isdigit())


def own_process(*programs: str) -> Optional[str]:
    """The node's own. A pod may run another cluster's."""
    ours = (None, network_namespace("self"))
    # The kernel keeps 15 characters of a name. A zombie has no command line.
    names = [program[:15] for program in programs]
    for pid in process_ids():
        is_named = read("/proc/{}/comm".format(pid)).strip() in names
        words = read("/proc/{}/cmdline".format(pid)).split("\0") if is_named else []
        if any(words) and network_namespace(pid) in ours and _ONLY_ASKED.isdisjoint(words):
            return pid
    return None


def process_status(pid: str) -> List[str]:
    """The fields of its `stat` that follow the name. There are none if it has gone."""
    return read("/proc/{}/stat".format(pid)).rpartition(")")[2].split()


def started_at(pid: Optional[str]) -> float:
    """When a process started, by the node's clock. 0 if there is none."""
    status = process_status(pid) if pid else []
    if not status:
        return 0
    boot = time.time() - time.clock_gettime(_CLOCK_BOOTTIME)
    return boot + int(status[19]) / os.sysconf("SC_CLK_TCK")


def network_namespace(pid: str) -> Optional[str]:
    try:
        return os.readlink("/proc/{}/ns/net".format(pid))
    except OSError:
        return None


def ssh_connection() -> Optional[str]:
    """The addresses and ports of the SSH connection that started us. sudo hides the variable."""
    pid = "self"
    while pid not in ("", "0"):
        for variable in read("/proc/{}/environ".format(pid)).split("\0"):
            if variable.startswith("SSH_CONNECTION="):
                return variable.partition("=")[2]
        status = process_status(pid)
        pid = status[1] if status else ""
    return None
