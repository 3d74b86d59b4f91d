"""The addresses that the manifests give this node, and that it does not have."""

import glob
import ipaddress
import os
import re
import ssl
from contextlib import suppress
from typing import Dict, List

from ..agent.system import read
from ..host import tls
from ..staticpod import kubelet
from ..staticpod.facts import is_small_file

_OWN = re.compile(r"""(?:--(?:advertise|bind)-address[= ]|\bhost["']?: *["']?)([\da-fA-F.:]+)""")
_HOLDERS = (
    "/etc/kubernetes/*",
    "/etc/kubernetes/manifests/*",
    "/etc/kubernetes/pki/*.crt",
    "/etc/kubernetes/pki/etcd/*.crt",
    "/var/lib/kubelet/*",
    "/etc/default/kubelet",
    "/etc/sysconfig/kubelet",
    "/etc/systemd/system/kubelet.service.d/*",
    "/etc/etcd.env",
    "/etc/hosts",
    "/root/.kube/config",
    "/home/*/.kube/config",
)
_IP_ADDRESS_TAG = 0x87


def lost(manifests: str) -> Dict[str, List[str]]:
    """Each with the files that hold it. A virtual or public address that answers is not lost."""
    own = set(map(ipaddress.ip_address, kubelet.node_addresses()))
    port = int("".join(re.findall(r"secure-port\W+(\d+)", manifests)[:1]) or 6443)
    found = {}
    for text in set(_OWN.findall(manifests)):
        with suppress(ValueError):
            address = ipaddress.ip_address(text)
            is_here = address in own or address.is_loopback or address.is_unspecified
            if not (is_here or tls.accepts_connections(text, port)):
                paths = (path for pattern in _HOLDERS for path in sorted(glob.glob(pattern)))
                found[text] = [path for path in paths if _holds(path, text, address.packed)]
    return found


def _holds(path: str, address: str, packed: bytes) -> bool:
    text = read(path) if is_small_file(path) else ""
    if os.path.splitext(path)[1] == ".crt":
        with suppress(ValueError):
            return bytes([_IP_ADDRESS_TAG, len(packed)]) + packed in ssl.PEM_cert_to_DER_cert(text)
    return bool(re.search(r"(?<![\w.]){}(?![\w.])".format(re.escape(address)), text))
