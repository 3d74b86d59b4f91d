"""The sysctls that pods' traffic depends on. A name is its path under /proc/sys."""

import glob
import os
import re
from typing import Any, Dict, List

from ..agent.system import read

ROOT = "/proc/sys/"
_SINGLE = (
    "net/ipv4/ip_forward",
    "net/bridge/bridge-nf-call-iptables",
    "net/bridge/bridge-nf-call-ip6tables",
    "net/netfilter/nf_conntrack_count",
    "net/netfilter/nf_conntrack_max",
)
_BY_DEVICE = (
    "net/ipv4/conf/{}/forwarding",
    "net/ipv4/conf/{}/rp_filter",
    "net/ipv4/conf/{}/arp_ignore",
    "net/ipv6/conf/{}/forwarding",
    "net/ipv6/conf/{}/accept_ra",
)
_OF_INTEREST = re.compile(
    r"net/.*(?:forward|forwarding|rp_filter|arp_ignore|accept_ra|tables|conntrack_max)$"
)
# Of two files with one name, only that in the earlier folder is read.
_FOLDERS = ("/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib")
# `sysctl --system` reads the first after all the others, and ufw the second when it starts.
_LATER = ("/etc/sysctl.conf", "/etc/ufw/sysctl.conf")


def running() -> Dict[str, int]:
    """A device is left out where it has the value of `default`."""
    values = values_of(*_SINGLE)
    for pattern in _BY_DEVICE:
        own, kept = values_of(pattern.format("*")), [pattern.format(n) for n in ("all", "default")]
        values.update({n: v for n, v in own.items() if n in kept or v != own.get(kept[1])})
    return values


def values_of(*patterns: str) -> Dict[str, int]:
    texts = {path: read(path).strip() for each in patterns for path in glob.glob(ROOT + each)}
    return {path[len(ROOT) :]: int(text) for path, text in texts.items() if text.isdecimal()}


def in_files() -> List[Dict[str, Any]]:
    """The lines that set them, in the order in which they are read."""
    folders = (glob.glob(folder + "/sysctl.d/*.conf") for folder in reversed(_FOLDERS))
    by_name = {os.path.basename(path): path for paths in folders for path in paths}
    paths = [os.path.realpath(by_name[name]) for name in sorted(by_name)]
    found = []
    for path in [*(each for each in paths if each not in _LATER), *_LATER]:
        for number, line in enumerate(read(path).split("\n"), 1):
            setting = re.match(r"\s*-?\s*(net([./])[^\s=]+)\s*=\s*(\d+)", line)
            if setting:
                # With dots between its parts, a name has slashes for the dots in a device's name.
                swap = str.maketrans("./", "/.") if setting[2] == "." else {}
                name = setting[1].translate(swap)
                if _OF_INTEREST.match(name):
                    found.append(
                        {"file": path, "line": number, "name": name, "value": int(setting[3])}
                    )
    return found
