"""The name servers that pods are given, and what the logs of the node's DNS pods say.

Of a log, only lines about our own queries and about an exit leave the node.
"""

import os
import re
from contextlib import suppress
from typing import Any, Dict, List

from ..agent.system import read
from ..host import resolvers
from ..staticpod import kubelet

_OWN_FAILURE = re.compile(
    r"plugin/errors: \d+ (?:\. NS|localhost\. A): .*(?:->|dial |no next plugin)"
)
_LAST_WORDS = re.compile(r"\[FATAL\]|Error during parsing|^plugin/\w+: |^panic: |plugin/ready: ")
_ADDRESS = re.compile(r"\d+(?:\.\d+){3}|[\da-f]*:[\da-f:]*:[\da-f]+")
# In YAML or JSON. A list is in brackets, or on lines that begin with a dash.
_FIELD = r"""\b{}["']?[ \t]*:(\s*\[[^\]]*|(?:\s*\n[ \t]*-.*)+|[^\n,}}]*)"""


def of_the_kubelet() -> Dict[str, Any]:
    """What it gives to new pods."""
    arguments = kubelet.running_arguments()
    files = kubelet.config_files(arguments) if kubelet.pid() else [kubelet.USUAL_CONFIG]
    flags = {"clusterDomain": "cluster-domain", "clusterDNS": "cluster-dns"}
    return settings_in("\n".join(map(read, files)), {k: kubelet.flag(v) for k, v in flags.items()})


def settings_in(text: str, flags: Dict[str, str]) -> Dict[str, Any]:
    bare = re.sub(r"(?m)(^|[ \t])#.*", "", "\n".join(text.splitlines()))

    def value(key: str) -> str:
        stated = re.findall(_FIELD.format(key), bare)
        return flags.get(key) or "".join(stated[-1:])

    domain = value("clusterDomain").strip(" \t\"'.")
    return {
        "domain": domain if re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*", domain, re.ASCII) else "",
        "cluster_dns": _ADDRESS.findall(value("clusterDNS").lower()),
    }


def of_a_pod(pid: str) -> Dict[str, Any]:
    """A pod that uses the cluster's DNS searches the Services' domain."""
    path, text = "/proc/{}/root/etc/resolv.conf".format(pid), ""
    # The file is the pod's own, so it may be a pipe, a link or very long.
    if os.path.isfile(path):
        with suppress(OSError), open(os.open(path, os.O_NONBLOCK | os.O_NOFOLLOW), "rb", 0) as file:
            text = (file.read(4096) or b"").decode("ascii", "replace")
    domains = re.findall(r"(?m)^search\b.*?[ \t]svc\.([\w-]{1,63}(?:\.[\w-]{1,63})*)", text)
    servers = list(filter(_ADDRESS.fullmatch, resolvers.name_servers(text)))
    return {"name_servers": servers[:3], "domain": "".join(domains[-1:])}


def log_of(pod: str) -> List[str]:
    """Of the last start of that pod in kube-system."""
    uids = [uid for uid, name in kubelet.logged_pods().items() if name == "kube-system_" + pod]
    files = [path for uid in uids for path in kubelet.log_files(uid)]
    return kubelet.log_lines(files[-1]) if files else []


def failures(pod: str) -> List[str]:
    return list(filter(_OWN_FAILURE.search, log_of(pod)))


def last_words() -> Dict[str, str]:
    """By pod, the last line that says why it has exited, or is not ready."""
    names = (name.partition("kube-system_")[2] for name in kubelet.logged_pods().values())
    said = {name: list(filter(_LAST_WORDS.search, log_of(name))) for name in names if "dns" in name}
    return {name: lines[-1][:300] for name, lines in said.items() if lines}
