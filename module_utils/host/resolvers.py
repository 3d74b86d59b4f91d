"""Reads a resolv.conf as the kubelet does."""

import os
import re
from typing import Dict, Iterable, List

from ..agent.system import read

# Under systemd-resolved, only the first lists real name servers.
USUAL = ("/run/systemd/resolve/resolv.conf", "/etc/resolv.conf")


def name_servers(text: str) -> List[str]:
    return re.findall(r"(?m)^[ \t]*nameserver[ \t]+([^\s#;]+)", text)


def in_files(paths: Iterable[str]) -> Dict[str, List[str]]:
    """Each file that exists, with its name servers."""
    return {path: name_servers(read(path)) for path in filter(os.path.isfile, paths)}
