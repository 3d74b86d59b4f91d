"""Works out the pod network from the nodes' routes and devices.

A plugin's name only adds what a node does not show: a WireGuard port, say, or the devices of a
node that has no pod yet. Pasted rules show no routes, so there the name decides more.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field

from kuberemedy.areas.firewall.model import describe, fields, marks, ranges
from kuberemedy.areas.firewall.model.cluster import pod_addresses
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.cluster.pod_addresses import ByFamily, distinct
from kuberemedy.areas.firewall.model.cluster.routes import Route, Tunnel
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.syntax import iptables_syntax
from kuberemedy.areas.firewall.settings import Mode, Plugin, Settings
from kuberemedy.core.wording import listed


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
_PLUGINS: dict[Plugin, _Habits] = {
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
_CALICO_LAYER = re.compile(r"^(?:raw|mangle|nat|filter)-(?=cali-)")
_CLUSTER_PROGRAMS = frozenset(["kubelet", "kube-proxy", "k3s", "k3s-agent", "k3s-server", "rke2"])
_BGP_SPEAKERS = frozenset(["bird", "bird6", "bgpd", "gobgpd"])
_NETWORK_CARDS = ("eth+", "eno+", "ens+", "enp+", "enx+", "bond+", "wl+")
ANY_POD_DEVICE = fields.interfaces_except("lo", "docker+", "br-+", *_NETWORK_CARDS)
_RANDOM_END = re.compile(r"[0-9a-f]{6,}$")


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


def detect(nodes: Sequence[Node], settings: Settings) -> Network:
    shown = [plugin for plugin in _PLUGINS if _is_shown(plugin, nodes)]
    plugin = settings.cni or next(iter(shown), None)
    if plugin == "none":
        return Network(plugin)
    if plugin is None and not (any(map(_runs_pods, nodes)) or _managers(nodes, in_cluster=True)):
        return Network(holds_a_cluster=False)
    habits = _PLUGINS[plugin] if plugin else None
    devices = [habits.gateway_device, *habits.tunnels] if habits else []
    pods = pod_addresses.by_family(settings.pod_cidr) or pod_addresses.of_pods(nodes, devices)
    network = _of_plugin(plugin, shown, nodes, pods, settings) if plugin else _unnamed(nodes, pods)
    network.services = pod_addresses.of_services(nodes)
    network.has_rules_per_pod = any(pod_addresses.with_own_rules(n, pods) for n in distinct(nodes))
    return network


def speaks_bgp(node: Node) -> bool:
    facts = node.facts
    has_its_routes = "proto bird" in facts.routes4 or "proto bird" in facts.routes6
    return has_its_routes or 179 in facts.listening or not _BGP_SPEAKERS.isdisjoint(facts.processes)


def forwards_for_pods(node: Node) -> bool:
    """Whether anything shows that the node has a pod network."""
    has_rules = any(chain.rules for chain in node.chains() if chain.hook == "FORWARD")
    has_plugin = bool(_managers([node], in_cluster=True) - {"Kubernetes"})
    return has_rules or has_plugin or _has_real_pods(node)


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


def _of_plugin(
    plugin: Plugin, shown: list[Plugin], nodes: Sequence[Node], pods: ByFamily, settings: Settings
) -> Network:
    habits = _PLUGINS[plugin]
    network = Network(plugin, pods=pods, node_addresses=_addresses(nodes), has_pods=True)
    # Canal carries traffic with flannel, and attaches pods to Calico's devices.
    network.pod_devices = (_PLUGINS["calico" if "calico" in shown else plugin].pod_device,)
    if not any(network.is_pod_device(name) for node in nodes for name in node.routing.links):
        network.pod_devices += _attached_devices(nodes, network)
    if habits.gateway_device and not _delivers_to(habits.pod_device, nodes):
        network.gateway_device = habits.gateway_device
    devices = {name: node for node in nodes for name in _named_tunnels(node, habits)}
    network.tunnels = tuple(devices)
    seen = _modes_shown(plugin, nodes, devices)
    # A live node without a tunnel device has no overlay. A paste shows no devices.
    is_seen_live = plugin in shown and any(node.facts.links for node in nodes)
    is_guess = not (settings.cni_modes or seen or is_seen_live)
    has_routes = _follow_routes(network, nodes, seen)
    if plugin == "calico" and _needs_bgp(
        nodes, seen, is_default=plugin in shown and not has_routes
    ):
        seen["bgp"] = 0
    for mode in settings.cni_modes or sorted(seen) or (habits.modes if is_guess else []):
        defaults = (port for its, port in habits.tunnels.values() if its == mode)
        network.modes[mode] = seen.get(mode) or next(defaults, 0)
    if not (network.tunnels or has_routes):
        network.tunnels = tuple(n for n, (m, _) in habits.tunnels.items() if m in network.modes)
    network.is_overlay_known |= bool(settings.cni_modes)
    network.assumptions.append(_assumption(network, is_guess))
    return network


def _follow_routes(network: Network, nodes: Sequence[Node], modes: dict[Mode, int]) -> bool:
    """Adds the tunnels that routes to other pods use, and drops idle ones. False with no route."""
    used = {
        name: node.routing.tunnels.get(name)
        for node in nodes
        for family in network.pods
        for name in devices_to_other_pods(node, network, family)
    }
    for name, tunnel in used.items():
        if tunnel and name not in network.tunnels:
            network.tunnels += (name,)
            if shown := _mode_of(tunnel):
                modes[shown[0]] = shown[1]
            else:
                network.is_overlay_known = False
    # In CrossSubnet mode the tunnel exists, but nodes of one subnet send nothing through it.
    # A node that was not read may be in another subnet, and eBPF needs no route.
    shows_all = all(node.ruleset for node in nodes) and not any(map(_has_ebpf, distinct(nodes)))
    if used and shows_all and used.keys().isdisjoint([*network.tunnels, network.gateway_device]):
        tunnels = (n.routing.tunnels.get(name) for n in nodes for name in network.tunnels)
        if not any(each and each.is_external for each in tunnels):
            modes.pop("vxlan", None)
            modes.pop("ipip", None)
    return bool(used)


def _needs_bgp(nodes: Sequence[Node], modes: dict[Mode, int], *, is_default: bool) -> bool:
    """Calico's default decides only where neither its programs nor its routes can be seen."""
    if any(map(speaks_bgp, nodes)):
        return True
    is_visible = any("calico-node" in node.facts.processes for node in nodes)
    return is_default and not is_visible and ("ipip" in modes or "vxlan" not in modes)


def _unnamed(nodes: Sequence[Node], pods: ByFamily) -> Network:
    is_pasted = any(node.is_pasted for node in nodes)
    if is_pasted or not pods:
        has_pods = is_pasted and bool(pods or any(map(_forwards_through_a_plugin, nodes)))
        remark = "No network plugin was recognised. Set kuberemedy_cni to name it."
        return Network(pods=pods, has_pods=has_pods, is_overlay_known=False, assumptions=[remark])
    attached = Counter[tuple[str, Ranges]]()
    # Each device that carries pods' traffic to other nodes, with its details on one node.
    tunnels: list[tuple[str, Tunnel | None]] = []
    addresses = _addresses(nodes)
    for node in nodes:
        for family, device, route in _routes_to(node, pods):
            tunnel = node.routing.tunnels.get(device)
            if tunnel is None and route.gateway is None:
                attached[device, route.to] += 1
            elif tunnel or not _is_plain_hop(family, route, pods, addresses):
                tunnels.append((device, tunnel))
    # If bridges on several nodes have the same network, an unknown tunnel joins those bridges.
    tunnels += [(device, None) for (device, _), count in attached.items() if count > 1]
    modes = [_mode_of(tunnel) if tunnel else None for _, tunnel in tunnels]
    network = Network(
        modes=dict(sorted(dict(filter(None, modes)).items())),
        pods=pods,
        pod_devices=tuple(sorted({_RANDOM_END.sub("+", device) for device, _ in attached})),
        tunnels=tuple(sorted({device for device, _ in tunnels})),
        node_addresses=addresses,
        has_pods=True,
        is_overlay_known=all(modes),
    )
    if any(map(speaks_bgp, nodes)):
        network.modes["bgp"] = 0
    where = listed(describe.addresses(values, family, most=4) for family, values in pods.items())
    way = f"through {listed(network.tunnels)}" if network.tunnels else "with no overlay"
    network.assumptions = [f"Pods are in {where}, and the nodes' routes carry their traffic {way}."]
    return network


def _addresses(nodes: Sequence[Node]) -> frozenset[tuple[int, int]]:
    return frozenset((a.family, a.value) for node in nodes for a in node.routing.addresses)


def _is_plain_hop(family: int, route: Route, pods: ByFamily, nodes: Set[tuple[int, int]]) -> bool:
    """Whether the route leads to another node over a second network card."""
    return (family, route.gateway) in nodes and not ranges.contains(
        pods[family], route.gateway or 0
    )


def _attached_devices(nodes: Sequence[Node], network: Network) -> tuple[str, ...]:
    """The devices of running pods, where they have other names than the plugin's usual one."""
    found = {
        _RANDOM_END.sub("+", route.device)
        for node in nodes
        for family, pods in network.pods.items()
        for route in pod_addresses.routes_to_running(node, family)
        if route.device and route.device not in node.routing.tunnels
        if not (ranges.subtract(route.to, pods) or network.is_pod_device(route.device))
    }
    return tuple(sorted(found))


def _routes_to(node: Node, pods: ByFamily) -> Iterator[tuple[int, str, Route]]:
    for family, addresses in pods.items():
        for route in pod_addresses.off_the_wire(node, family, node.routing.routes[family]):
            if route.device and not ranges.subtract(route.to, addresses):
                yield family, route.device, route


def _mode_of(tunnel: Tunnel) -> tuple[Mode, int] | None:
    """None if the tunnel does not show which protocol and port it uses."""
    if tunnel.kind == "ipip":
        return "ipip", 0
    return ("geneve" if tunnel.kind == "geneve" else "vxlan", tunnel.port) if tunnel.port else None


def _has_real_pods(node: Node) -> bool:
    return any(pod_addresses.routes_to_running(node, family) for family in (4, 6))


def _has_ebpf(node: Node) -> bool:
    return bool(node.ruleset and marks.set_before_netfilter(node.ruleset))


def _runs_pods(node: Node) -> bool:
    runs_kubernetes = not _CLUSTER_PROGRAMS.isdisjoint(node.facts.processes)
    return node.is_pasted or runs_kubernetes or _has_real_pods(node)


def _managers(nodes: Sequence[Node], *, in_cluster: bool = False) -> set[str]:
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


def _forwards_through_a_plugin(node: Node) -> bool:
    texts = (
        rule.text for chain in node.chains() if chain.hook == "FORWARD" for rule in chain.rules
    )
    others = iptables_syntax.HOST_PROGRAMS - {"a CNI plugin"}
    return any(iptables_syntax.rule_manager(text) not in (None, *others) for text in texts)


def _delivers_to(device: str, nodes: Sequence[Node]) -> bool:
    """Whether Cilium's rules show that it has a route to each pod (endpoint routes)."""
    texts = (text for node in distinct(nodes) for text in _rule_texts(node, "CILIUM_FORWARD"))
    return any(f"-o {device} " in text for text in texts)


def _assumption(network: Network, is_guess: bool) -> str:
    text = f"The network plugin is {network.plugin}, with {listed(network.modes) or 'no overlay'}"
    if is_guess:
        text += " (its default; set kuberemedy_cni_modes if that is wrong)"
    pods = listed(describe.addresses(values, family) for family, values in network.pods.items())
    return f"{text}, and pods are in {pods}." if pods else f"{text}."


def _named_tunnels(node: Node, habits: _Habits) -> Iterator[str]:
    for device in habits.tunnels:
        # The ipip module makes tunl0 in every namespace. Calico gives it an address.
        is_unused = device == "tunl0" and node.routing.address_on(device, 4) is None
        if device in node.routing.links and not is_unused:
            yield device
    if node.is_pasted:
        named = {word for rule in _rule_texts(node) for word in rule.replace('"', " ").split()}
        yield from (device for device in habits.tunnels if device in named and device != "tunl0")


def _is_shown(plugin: Plugin, nodes: Sequence[Node]) -> bool:
    habits = _PLUGINS[plugin]
    # Every device of a plugin begins with its name, or with Calico's short form of it.
    stem = "cali" if plugin == "calico" else plugin
    return (
        any(habits.program in node.facts.processes for node in nodes)
        or (plugin == "flannel" and any(node.facts.flannel_networks for node in nodes))
        or any(link.startswith(stem) for node in nodes for link in node.routing.links)
        or plugin in map(str.lower, _managers(nodes))
        or any(any(_named_tunnels(node, habits)) for node in nodes)
    )


def _modes_shown(
    plugin: Plugin, nodes: Sequence[Node], devices: dict[str, Node]
) -> dict[Mode, int]:
    seen: dict[Mode, int] = {}
    for device, node in devices.items():
        mode, port = _PLUGINS[plugin].tunnels[device]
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
