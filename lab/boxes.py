"""A box is a set of namespaces in which commands run."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
# The system's own, since a user other than root may not be able to read ours.
PYTHON = "/usr/bin/python3" if Path("/usr/bin/python3").exists() else sys.executable

_CONNECT = """
import socket, sys
try:
    socket.create_connection((sys.argv[1], int(sys.argv[2])), float(sys.argv[3]))
    print("open")
except socket.timeout:
    print("dropped")
except ConnectionRefusedError:
    print("refused")
except OSError:
    print("rejected")
"""
_LISTEN = """
import os, socket, sys
server = socket.create_server(("", int(sys.argv[1])), family=socket.AF_INET6, dualstack_ipv6=True)
if os.fork():
    sys.exit()
os.setsid()
os.closerange(0, 3)
while True:
    server.accept()[0].close()
"""
_PRIVATE_FILES = """
for folder in /run /var/lib /var/log; do mount -t tmpfs -o mode=755 none $folder; done
mkdir -p /run/etc/upper /run/etc/work
mount -t overlay none -o lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work /etc
"""


class LabError(Exception):
    pass


class Box:
    """Its first process reads a pipe from us. When that closes, the kernel ends all the others."""

    _has_private_files = False

    def __init__(self, name: str, address: str = "") -> None:
        self.name = name
        self.address = address
        namespaces = ["--net", "--mount", "--uts", "--pid", "--mount-proc"]
        self._process = subprocess.Popen(
            ["unshare", *namespaces, "--fork", "--kill-child", "sh", "-c", "echo; cat; :"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={"PATH": PATH},
            cwd="/",
            start_new_session=True,
        )
        assert self._process.stdout is not None
        if complaint := self._process.stdout.readline().strip():
            self.close()
            raise LabError(complaint.decode())
        self.pid = self._process.pid
        self.run("ip link set lo up")

    def entry(self, *kinds: str) -> list[str]:
        """The command prefix that enters the box. It fails rather than run on the machine."""
        files = {"net": "net", "mount": "mnt", "uts": "uts", "pid": "pid_for_children"}
        is_own = os.readlink(f"/proc/{self.pid}/ns/net") != os.readlink("/proc/self/ns/net")
        if self._process.poll() is not None or not is_own:
            raise LabError(f"{self.name} has no network of its own")
        return ["nsenter", *(f"--{k}=/proc/{self.pid}/ns/{files[k]}" for k in kinds or files)]

    def run(self, script: str, stdin: str = "", *, check: bool = True) -> str:
        done = subprocess.run(
            [*self.entry(), "sh", "-ec", script],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            env={"PATH": PATH},
            timeout=300,
            check=False,
        )
        if check and done.returncode:
            raise LabError(f"On {self.name}, `{script}` failed: {done.stderr.strip()}")
        return done.stdout

    def make_files_private(self) -> None:
        """What it then writes in /etc, /run and /var goes to memory, and vanishes with it."""
        if not self._has_private_files:
            self.run(_PRIVATE_FILES)
            self._has_private_files = True

    def python(self, program: str, *arguments: object, stdin: str = "") -> str:
        return self.run(shlex.join([PYTHON, "-IS", "-c", program, *map(str, arguments)]), stdin)

    def listen(self, port: int) -> None:
        self.python(_LISTEN, port)

    def connect(self, address: str, port: int, seconds: float = 1) -> str:
        """`open`, `dropped`, `refused` or `rejected`."""
        return self.python(_CONNECT, address, port, seconds).strip()

    def rules(self, program: str = "iptables") -> list[str]:
        """The whole ruleset, without the counters and dates that change by themselves."""
        lines = self.run(f"{program}-save").splitlines()
        return [
            line.partition(" [")[0] if line[0] == ":" else line for line in lines if line[0] != "#"
        ]

    def close(self) -> None:
        if self._process.returncode is None:
            self._process.communicate(timeout=30)


class Pod(Box):
    """A network namespace inside a node, held by a process that the node can see."""

    def __init__(self, node: Box, address: str) -> None:
        self.name, self.address, self._node = f"pod {address}", address, node
        self.pid = int(node.run("setsid unshare --net sleep infinity <&- >&- 2>&- & echo $!"))
        own = f'[ "$(readlink /proc/{self.pid}/ns/net)" != "$(readlink /proc/self/ns/net)" ]'
        node.run(f"until {own}; do sleep 0.01; done")
        self.run("ip link set lo up")

    def entry(self, *kinds: str) -> list[str]:
        return [*self._node.entry(), "nsenter", f"--net=/proc/{self.pid}/ns/net"]
