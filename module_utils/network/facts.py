"""Reads the node's network settings and its pods' networks. It changes nothing."""

import glob
import os
import re
import socket
import struct
from contextlib import suppress
from typing import Any, Dict, Iterator, List

from ..agent.pods import inside, pod_addresses
from ..agent.system import NodeError, imported, output_of, own_process, read, run, which
from ..host import resolvers
from ..staticpod import manifest_files
from . import dns, kernel, packets, sysctls

Facts = Dict[str, Any]

# The first that a pod does not listen on is probed: its kernel answers, and no program sees that.
_CLOSED_PORTS = range(61900, 62000)
_NETLINK_NETFILTER, _GET_RULES, _DUMP, _DONE = 12, 10 << 8 | 7, 0x301, (2, 3)
_REDIRECTS = re.compile(rb"REDIRECT|TPROXY|redir\0|tproxy\0")


def observe() -> Facts:
    pods = pod_addresses()
    ways, links = kernel.ways(pods), run(["ip", "-o", "-d", "link", "show"])
    facts = {
        "pods": [each for a, pid in pods.items() for each in _pod(a, pid, ways.get(a, {}))],
        "listeners": kernel.listeners(),
        "closed_port": _closed_port("self"),
        "sysctls": sysctls.running(),
        "sysctl_files": sysctls.in_files(),
        "offloading": list(_offloading(links)),
        "qdiscs": _qdiscs(links),
        "has_ethtool": bool(which("ethtool")),
        "managed": _held_by_network_manager(),
        "leases": [n for f in glob.glob("/var/lib/cni/networks/*") for n in _leases(f)],
        "dns_logs": dns.last_words(),
        **dns.of_the_kubelet(),
    }
    if any("plugin/loop" in line for line in dns.last_words().values()):
        with suppress(NodeError):
            facts["resolver"] = _resolver()
    return facts


def _pod(address: str, pid: str, way: Dict[str, str]) -> Iterator[Facts]:
    """Nothing if it has ended meanwhile."""

    def look() -> Facts:
        rules, mtu = _own_rules(pid), 0
        with suppress(OSError):
            # No packet goes to this address. It only selects the pod's default route.
            mtu = packets.route("2001:db8::1" if ":" in address else "192.0.2.1")[1]
        # The traffic of a virtual machine or a VPN does not end in this namespace.
        has_tunnel = re.search(r"(?m)^ *(?:tap|tun\d|wg)", read("/proc/{}/net/dev".format(pid)))
        is_redirected = bool(_REDIRECTS.search(rules) or has_tunnel)
        return {"mtu": mtu, "has_rules": bool(rules), "is_redirected": is_redirected}

    with suppress(OSError):
        own = dict(inside(pid, look), **dns.of_a_pod(pid), closed_port=_closed_port(pid))
        yield dict(own, address=address, device=way.get("device", ""))


def _own_rules(pid: str) -> bytes:
    """The firewall rules of the present namespace, in any form in which their targets show."""
    rules = b""
    if read("/proc/{}/net/ip_tables_names".format(pid)):
        with suppress(NodeError):
            saved = run(
                ["iptables-legacy-save" if which("iptables-legacy-save") else "iptables-save"]
            )
            rules = "".join(re.findall(r"(?m)^-A .*|^:\w+ DROP", saved)).encode("ascii", "ignore")
    kind = (socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER)
    with suppress(OSError), socket.socket(*kind) as link:
        link.settimeout(2)
        link.send(struct.pack("IHHII4x", 20, _GET_RULES, _DUMP, 1, 0))
        while True:
            answer = link.recv(1 << 16)
            while answer:
                length, message = struct.unpack_from("IH", answer)
                if message in _DONE:
                    return rules
                rules, answer = rules + answer[:length], answer[(length + 3) & ~3 :]
    return rules


def _closed_port(pid: str) -> int:
    return min(set(_CLOSED_PORTS).difference(kernel.listening(pid)), default=0)


def _qdiscs(links: str) -> Dict[str, str]:
    if not (re.search(" qdisc (tbf|netem) ", links) and which("tc")):
        return {}
    lines = re.finditer(r"qdisc (?:tbf|netem) \S+ dev (\S+) root.*", output_of(["tc", "qdisc"], 5))
    return {each[1]: each[0].strip() for each in lines}


def _offloading(links: str) -> Iterator[str]:
    for device in re.findall(r"(?m)^\d+: ([^\s:@]+).*\\\s+vxlan ", links):
        with suppress(OSError):
            if kernel.offloads_checksums(device):
                yield device


def _held_by_network_manager() -> List[str]:
    with suppress(NodeError):
        if own_process("NetworkManager"):
            rows = run(["nmcli", "--terse", "--fields", "DEVICE,STATE", "device"], seconds=5)
            return re.findall(r"(?m)^([^:\n]+):(?!unmanaged|.*externally)", rows)
    return []


def _leases(folder: str) -> List[str]:
    """The plugin host-local keeps a file for each address that it has given out."""
    return [os.path.basename(path) for path in glob.glob(glob.escape(folder) + "/[0-9]*.*.*.*")]


def _resolver() -> Facts:
    """The file that the kubelet gives to pods, where that is set, and the files that could be."""
    setup = imported("node.kubelet_setup").Setup()
    place = setup.settings().get("resolvConf", {"text": resolvers.USUAL[-1]})
    file = place.get("file") or setup.flag("config")
    is_editable = setup.program and ("line" in place or not read(file).lstrip().startswith("{"))
    return {
        "path": place["text"],
        "file": file if is_editable else "",
        "line": place.get("line", 0),
        "digest": manifest_files.digest(read(file)),
        "kubeconfig": setup.flag("kubeconfig"),
        "servers": resolvers.in_files([*resolvers.USUAL, place["text"]]),
    }
