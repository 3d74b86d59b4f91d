"""Recognises Calico, flannel and Cilium, and knows what a node does not show of them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kuberemedy.areas.firewall.model.cluster.network import iptables_name
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.cluster.pod_addresses import distinct
from kuberemedy.areas.firewall.model.syntax import iptables_syntax
from kuberemedy.areas.firewall.settings import Mode, Plugin


@dataclass(frozen=True)
class _Habits:
    """What a plugin does unless it is set up otherwise."""

    program: str
    pod_device: str
    modes: list[Mode]
    # Its tunnel devices, each with the mode that it shows and its UDP port.
    tunnels: dict[str, tuple[Mode, int]]
    # The device that routes lead to, if that is not the pod's own.
    gateway_device: str = ""


# Where a node shows several, the first is the one that carries the traffic.
HABITS: dict[Plugin, _Habits] = {
    "cilium": _Habits(
        "cilium-agent",
        "lxc+",
        ["vxlan"],
        {
            "cilium_vxlan": ("vxlan", 8472),
            "cilium_geneve": ("geneve", 6081),
            "cilium_wg0": ("wireguard", 51871),
        },
        "cilium_host",
    ),
    "flannel": _Habits(
        "flanneld",
        "cni0",
        ["vxlan"],
        {
            "flannel.1": ("vxlan", 8472),
            "flannel.4096": ("vxlan", 4789),
            "flannel-v6.1": ("vxlan", 8472),
            "flannel-wg": ("wireguard", 51820),
            "flannel-wg-v6": ("wireguard", 51821),
            "flannel.ipip": ("ipip", 0),
        },
    ),
    "calico": _Habits(
        "calico-node",
        "cali+",
        ["bgp", "ipip"],
        {
            "vxlan.calico": ("vxlan", 4789),
            "vxlan-v6.calico": ("vxlan", 4789),
            "wireguard.cali": ("wireguard", 51820),
            "wg-v6.cali": ("wireguard", 51821),
            "tunl0": ("ipip", 0),
        },
    ),
}
_CALICO_RULE_SIGNS: dict[Mode, re.Pattern[str]] = {
    "ipip": re.compile(r"Allow IPIP packets|^(?:meta l4proto|ip protocol) (?:ipencap|ipv4|4) "),
    "vxlan": re.compile(r"all-vxlan-net"),
    "wireguard": re.compile(r"Allow incoming IPv\d Wireguard"),
}


def managers(nodes: Sequence[Node], *, in_cluster: bool = False) -> set[str]:
    """The programs that have chains or tables on the nodes."""
    few = distinct(nodes)
    names = (iptables_name(chain.name) for node in few for chain in node.chains())
    found = {
        *map(iptables_syntax.chain_manager, names),
        *(t.manager for n in few for t in n.tables),
    }
    if in_cluster:
        found -= {"firewalld", "a running program", *iptables_syntax.HOST_PROGRAMS}
    return set(filter(None, found))


def forwards_for_one(node: Node) -> bool:
    texts = (
        rule.text for chain in node.chains() if chain.hook == "FORWARD" for rule in chain.rules
    )
    others = iptables_syntax.HOST_PROGRAMS - {"a CNI plugin"}
    return any(iptables_syntax.rule_manager(text) not in (None, *others) for text in texts)


def delivers_to(device: str, nodes: Sequence[Node]) -> bool:
    """Whether Cilium's rules show that it has a route to each pod (endpoint routes)."""
    texts = (text for node in distinct(nodes) for text in _rule_texts(node, "CILIUM_FORWARD"))
    return any(f"-o {device} " in text for text in texts)


def named_tunnels(node: Node, habits: _Habits) -> Iterator[str]:
    for device in habits.tunnels:
        # The ipip module makes tunl0 in every namespace. Calico gives it an address.
        is_unused = device == "tunl0" and node.routing.address_on(device, 4) is None
        if device in node.routing.links and not is_unused:
            yield device
    if node.is_pasted:
        named = {word for rule in _rule_texts(node) for word in rule.replace('"', " ").split()}
        yield from (device for device in habits.tunnels if device in named and device != "tunl0")


def is_shown(plugin: Plugin, nodes: Sequence[Node]) -> bool:
    habits = HABITS[plugin]
    # Every device of a plugin begins with its name, or with Calico's short form of it.
    stem = "cali" if plugin == "calico" else plugin
    return (
        any(habits.program in node.facts.processes for node in nodes)
        or (plugin == "flannel" and any(node.facts.flannel_networks for node in nodes))
        or any(link.startswith(stem) for node in nodes for link in node.routing.links)
        or plugin in map(str.lower, managers(nodes))
        or any(any(named_tunnels(node, habits)) for node in nodes)
    )


def modes_shown(plugin: Plugin, nodes: Sequence[Node], devices: dict[str, Node]) -> dict[Mode, int]:
    seen: dict[Mode, int] = {}
    for device, node in devices.items():
        mode, port = HABITS[plugin].tunnels[device]
        shown = re.search(r"\bdstport ([1-9]\d*)", node.routing.links.get(device, ""))
        seen.setdefault(mode, int(shown[1]) if shown else port)
    if plugin == "calico":
        for text in {text for node in distinct(nodes) for text in _rule_texts(node, "cali-INPUT")}:
            for mode, sign in _CALICO_RULE_SIGNS.items():
                if sign.search(text):
                    configured = re.search(r"dports? (?:\{ )?(\d+)", text)
                    seen.setdefault(mode, int(configured[1]) if configured else 0)
    return seen


def _rule_texts(node: Node, only_chain: str | None = None) -> Iterator[str]:
    for chain in node.chains():
        if only_chain in (None, iptables_name(chain.name)):
            yield from (rule.text for rule in chain.rules)
