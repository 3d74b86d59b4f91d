"""What the lab needs from the machine."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from lab.boxes import PATH, Box, LabError

# scripts/install-system-packages unpacks these here: installed, they would run on the machine.
CACHE = Path(__file__).parent.parent / ".cache"
UNPACKED_SSHD = CACHE / "sshd"
UNPACKED_FIREWALLS = CACHE / "firewalls"
_PROGRAMS = (
    "ip", "ipset", "iptables-legacy", "iptables-nft", "nft", "nsenter", "ssh", "ssh-keygen",
    "sudo", "unshare",
)  # fmt: skip


def sshd() -> Path | None:
    candidates = (Path("/usr/sbin/sshd"), UNPACKED_SSHD / "usr/sbin/sshd")
    return next((path for path in candidates if path.exists()), None)


@cache
def why_unavailable() -> str | None:
    if os.geteuid() != 0:
        return "the lab makes network namespaces, which needs root"
    missing = [name for name in _PROGRAMS if not shutil.which(name, path=PATH)]
    missing += ["sshd"] * (sshd() is None) + ["firewalld"] * (not UNPACKED_FIREWALLS.exists())
    if missing:
        return f"the lab needs {', '.join(missing)}; `make system-packages` provides them"
    try:
        box = Box("trial")
        try:
            box.run(
                "ip link add name a type veth peer name b; iptables-nft -A INPUT -j ACCEPT;"
                " mount -t tmpfs none /run; mkdir /run/u /run/w;"
                " mount -t overlay none -o lowerdir=/etc,upperdir=/run/u,workdir=/run/w /etc"
            )
        finally:
            box.close()
    except (LabError, OSError, subprocess.SubprocessError) as error:
        return f"this machine does not allow namespaces with their own firewall ({error})"
    return None
