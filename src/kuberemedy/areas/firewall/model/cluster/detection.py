"""Works out the pod network from the nodes' routes and devices.

A plugin's name only adds what a node does not show: a WireGuard port, say, or the devices of a
node that has no pod yet. Pasted rules show no routes, so there the name decides more.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

from kuberemedy.areas.firewall.model import describe, ranges
from kuberemedy.areas.firewall.model.cluster import plugins, pod_addresses
from kuberemedy.areas.firewall.model.cluster.network import (
    Network,
    devices_to_other_pods,
    has_ebpf,
    speaks_bgp,
)
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.cluster.pod_addresses import ByFamily, distinct
from kuberemedy.areas.firewall.model.cluster.routes import Route, Tunnel
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.settings import Mode, Plugin, Settings
from kuberemedy.core.wording import listed

_CLUSTER_PROGRAMS = frozenset(["kubelet", "kube-proxy", "k3s", "k3s-agent", "k3s-server", "rke2"])
_RANDOM_END = re.compile(r"[0-9a-f]{6,}$")


def detect(nodes: Sequence[Node], settings: Settings) -> Network:
    shown = [plugin for plugin in plugins.HABITS if plugins.is_shown(plugin, nodes)]
    plugin = settings.cni or next(iter(shown), None)
    if plugin == "none":
        return Network(plugin)
    if plugin is None and not (
        any(map(_runs_pods, nodes)) or plugins.managers(nodes, in_cluster=True)
    ):
        return Network(holds_a_cluster=False)
    habits = plugins.HABITS[plugin] if plugin else None
    devices = [habits.gateway_device, *habits.tunnels] if habits else []
    pods = pod_addresses.by_family(settings.pod_cidr) or pod_addresses.of_pods(nodes, devices)
    network = _of_plugin(plugin, shown, nodes, pods, settings) if plugin else _unnamed(nodes, pods)
    network.services = pod_addresses.of_services(nodes)
    network.has_rules_per_pod = any(pod_addresses.with_own_rules(n, pods) for n in distinct(nodes))
    return network


def of_fleet(nodes: list[Node], settings: Settings) -> tuple[list[Node], Network]:
    """Live nodes, each with its address in every IP version that pods use, and their network."""
    network = detect(nodes, settings)
    dual_stack = _with_second_family(nodes, network)
    return dual_stack, network if dual_stack == nodes else detect(dual_stack, settings)


def _with_second_family(nodes: Sequence[Node], network: Network) -> list[Node]:
    """The nodes, with the address that carries their pods' other IP version, where one shows it.

    That is the address of the node's tunnel, or the one that other nodes route its pods to.
    """
    found = list(nodes)
    for family, pods in network.pods.items():
        if all(family in node.address or not node.ruleset for node in nodes):
            continue
        routes = (route for node in nodes for route in node.routing.routes[family])
        hops = {route.gateway for route in routes if not ranges.subtract(route.to, pods)}
        for index, node in enumerate(found):
            tunnels = (t for name, t in node.routing.tunnels.items() if name in network.tunnels)
            own = [node.own_address(tunnel.local, family) for tunnel in tunnels]
            routed = (a for a in node.routing.addresses if a.family == family and a.value in hops)
            own += (a.value for a in routed if a.is_global and not ranges.contains(pods, a.value))
            if family not in node.address and (value := next(filter(None, own), None)):
                found[index] = replace(node, address={**node.address, family: value})
    return found


def forwards_for_pods(node: Node) -> bool:
    """Whether anything shows that the node has a pod network."""
    has_rules = any(chain.rules for chain in node.chains() if chain.hook == "FORWARD")
    has_plugin = bool(plugins.managers([node], in_cluster=True) - {"Kubernetes"})
    return has_rules or has_plugin or _has_real_pods(node)


def _of_plugin(
    plugin: Plugin, shown: list[Plugin], nodes: Sequence[Node], pods: ByFamily, settings: Settings
) -> Network:
    habits = plugins.HABITS[plugin]
    network = Network(plugin, pods=pods, node_addresses=_addresses(nodes), has_pods=True)
    # Canal carries traffic with flannel, and attaches pods to Calico's devices.
    network.pod_devices = (plugins.HABITS["calico" if "calico" in shown else plugin].pod_device,)
    if not any(network.is_pod_device(name) for node in nodes for name in node.routing.links):
        network.pod_devices += _attached_devices(nodes, network)
    if habits.gateway_device and not plugins.delivers_to(habits.pod_device, nodes):
        network.gateway_device = habits.gateway_device
    devices = {name: node for node in nodes for name in plugins.named_tunnels(node, habits)}
    network.tunnels = tuple(devices)
    seen = plugins.modes_shown(plugin, nodes, devices)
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
    network.are_modes_assumed = is_guess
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
    shows_all = all(node.ruleset for node in nodes) and not any(map(has_ebpf, distinct(nodes)))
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
        has_pods = is_pasted and bool(pods or any(map(plugins.forwards_for_one, nodes)))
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


def _runs_pods(node: Node) -> bool:
    runs_kubernetes = not _CLUSTER_PROGRAMS.isdisjoint(node.facts.processes)
    return node.is_pasted or runs_kubernetes or _has_real_pods(node)


def _assumption(network: Network, is_guess: bool) -> str:
    text = f"The network plugin is {network.plugin}, with {listed(network.modes) or 'no overlay'}"
    if is_guess:
        text += " (its default; set kuberemedy_cni_modes if that is wrong)"
    pods = listed(describe.addresses(values, family) for family, values in network.pods.items())
    return f"{text}, and pods are in {pods}." if pods else f"{text}."
