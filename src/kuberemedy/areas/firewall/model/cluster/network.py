"""The pod network, and a node's routes into it."""

import re
from dataclasses import dataclass, field

from kuberemedy.areas.firewall.model import fields, marks, ranges
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.cluster.pod_addresses import ByFamily
from kuberemedy.areas.firewall.model.cluster.routes import Route
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.settings import Mode, Plugin

_CALICO_LAYER = re.compile(r"^(?:raw|mangle|nat|filter)-(?=cali-)")
_BGP_SPEAKERS = frozenset(["bird", "bird6", "bgpd", "gobgpd"])
_NETWORK_CARDS = ("eth+", "eno+", "ens+", "enp+", "enx+", "bond+", "wl+")
ANY_POD_DEVICE = fields.interfaces_except("lo", "docker+", "br-+", *_NETWORK_CARDS)


@dataclass
class Network:
    plugin: Plugin | None = None
    # Each mode, with its UDP port where it has one.
    modes: dict[Mode, int] = field(default_factory=dict)
    pods: ByFamily = field(default_factory=dict)
    services: ByFamily = field(default_factory=dict)
    # The pods' devices, which may be wildcards, and the devices that carry the overlay.
    pod_devices: tuple[str, ...] = ()
    tunnels: tuple[str, ...] = ()
    # The device that routes to a node's own pods lead to, if that is not the pods' own.
    gateway_device: str = ""
    # Every address of every node, with its family.
    node_addresses: frozenset[tuple[int, int]] = frozenset()
    assumptions: list[str] = field(default_factory=list)
    # Whether the pods' flows are checked.
    has_pods: bool = False
    holds_a_cluster: bool = True
    # Whether `modes` covers all the traffic that nodes send each other for their pods.
    is_overlay_known: bool = True
    # Whether `modes` are only the plugin's defaults.
    are_modes_assumed: bool = False
    # Whether the plugin writes rules for each running pod's address. No other address then counts.
    has_rules_per_pod: bool = False

    @property
    def pod_interfaces(self) -> Ranges:
        return fields.interfaces(*self.pod_devices) or ANY_POD_DEVICE

    def is_pod_device(self, name: str) -> bool:
        return any(
            name.startswith(each[:-1]) if each.endswith("+") else name == each
            for each in self.pod_devices
        )


def speaks_bgp(node: Node) -> bool:
    facts = node.facts
    has_its_routes = "proto bird" in facts.routes4 or "proto bird" in facts.routes6
    return has_its_routes or 179 in facts.listening or not _BGP_SPEAKERS.isdisjoint(facts.processes)


def iptables_name(chain: str) -> str:
    """Calico's nftables mode has one table, and puts iptables' table before each chain's name."""
    return _CALICO_LAYER.sub("", chain)


def local_routes(node: Node, network: Network, family: int) -> list[Route]:
    """The routes to this node's own pods, and the blackholes that hold their spare addresses."""
    return [route for route in node.routing.routes[family] if _is_local(route, network)]


def local_pods(node: Node, network: Network, family: int) -> Ranges:
    """The addresses that this node's pods have or will get. If no route shows them, all pods."""
    pods = network.pods.get(family, ())
    routed = ranges.union(route.to for route in local_routes(node, network, family))
    return ranges.intersect(pods, routed) or pods


def devices_to_other_pods(node: Node, network: Network, family: int) -> list[str]:
    """The devices on which the node's routes send packets to the pods of other nodes."""
    pods, tunnels = network.pods.get(family, ()), node.routing.tunnels
    direct: set[str] = set()
    by_router: set[str] = set()
    for route in node.routing.routes[family]:
        device, gateway = route.device, route.gateway
        if device is None or device in direct or _is_local(route, network):
            continue
        # A route to more than the pods, such as 10.0.0.0/8, shows no more than a default route.
        if ranges.subtract(route.to, pods):
            continue
        if device in tunnels or device in network.tunnels:
            direct.add(device)
        elif gateway:
            (direct if (family, gateway) in network.node_addresses else by_router).add(device)
    # The pods' network may also hold an office's, as Calico's default often does.
    return sorted(direct or by_router)


def _is_local(route: Route, network: Network) -> bool:
    if route.device is None:
        return True
    if route.gateway is None:
        return network.is_pod_device(route.device)
    # Cilium routes every node's block through its own address, which is in its own block.
    return route.device == network.gateway_device and ranges.contains(route.to, route.gateway)


def has_ebpf(node: Node) -> bool:
    return bool(node.ruleset and marks.set_before_netfilter(node.ruleset))
