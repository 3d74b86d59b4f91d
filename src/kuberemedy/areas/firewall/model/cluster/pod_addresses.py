"""Finds the addresses of pods and Services, in the nodes' settings, rules and routes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.cluster import services
from kuberemedy.areas.firewall.model.cluster.nodes import K3S, Node
from kuberemedy.areas.firewall.model.cluster.routes import IPVS_DEVICE, Route, overlap
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.readers.nft import render
from kuberemedy.areas.firewall.model.syntax import iptables_syntax
from kuberemedy.core.traffic import OTHER_ENGINE

ByFamily = dict[int, Ranges]

_IN_RULES = (
    re.compile(r"^-s (\S+) .*kubernetes forwarding conntrack pod source"),
    re.compile(r"^! -s (\S+) .*cluster [iI][pP].* -j KUBE-MARK-MASQ"),
    re.compile(r"^-[sd] (\S+) .*flanneld forward"),
    re.compile(r".*\bip6? saddr != (\S+) .*jump (?:KUBE-MARK-MASQ|mark-for-masquerade)"),
    re.compile(r"ip6? daddr @cluster-ips ip6? saddr != (\S+) "),
    re.compile(r"ip6? saddr (\S+) .*(?:short-circuit pod traffic|flanneld forward)"),
)
_FROM_NETWORK = re.compile(r"(?:-s|ip6? saddr) (\S+) .*(?:ACCEPT|accept)")
_ONE_ADDRESS = re.compile(r"(?:-[sd]|ip6? [sd]addr) ([\da-f.:]+)(?:/32|/128)? ")
_POOLS = re.compile(r"cali[46]0(all-ipam-pools|network-ip-pools|masq-ipam-pools)")
_NETWORK = re.compile(r"[\da-f.:]+/\d+")


def by_family(texts: Sequence[str]) -> ByFamily:
    return {f: values for f in (4, 6) if (values := fields.networks(texts, f))}


def distinct(nodes: Sequence[Node]) -> list[Node]:
    """One node for each ruleset."""
    return list({node.ruleset: node for node in nodes}.values())


def of_pods(nodes: Sequence[Node], devices: Sequence[str]) -> ByFamily:
    """The pod networks. A route on one of the plugin's `devices` leads to pods."""
    few = distinct(nodes)
    if pools := _first(map(_pools, few), (node.facts.flannel_networks for node in nodes)):
        return pools
    programs = ("kube-controller", "kube-proxy", *K3S)
    flags = ((node.flag("cluster-cidr", *programs) or "").split(",") for node in nodes)
    found = _first(flags, map(_in_rules, few))
    # A plugin may hand out other addresses than Kubernetes was told, as Cilium does by default.
    for family in (4, 6):
        plugins = _on_devices(nodes, family, devices)
        if routed := _routed(nodes, family, plugins):
            is_in_use = ranges.intersect(found.get(family, ()), routed)
            found[family] = ranges.union([found[family], plugins]) if is_in_use else routed
    return found


def of_services(nodes: Sequence[Node]) -> ByFamily:
    """The Services' network. If no flag gives it, the addresses that Services have now."""
    names = (("service-cluster-ip-range", "kube-apiserver"), ("service-cidr", *K3S))
    flags = ((node.flag(*each) or "").split(",") for node in nodes for each in names)
    return _first(flags) or {
        family: values
        for family in (4, 6)
        if (values := ranges.union(_in_use(node, family) for node in distinct(nodes)))
    }


def _in_use(node: Node, family: int) -> Ranges:
    translated = services.translated(node.ruleset, family) if node.ruleset else []
    return cluster_ips(node, family) or ranges.of(*(each.address for each in translated))


def service_ports(node: Node, family: int) -> list[tuple[int, int, int]]:
    """The address, protocol and port of each Service, from the ipset of kube-proxy's IPVS mode."""
    name = "KUBE-CLUSTER-IP" if family == 4 else "KUBE-6-CLUSTER-IP"
    ipset = node.ruleset.ipsets.get(name) if node.ruleset else None
    members = ipset.members if ipset else []
    found = (re.fullmatch(r"([\da-f.:]+),(tcp|udp|sctp):(\d+)", text) for text, _ in members)
    return [(fields.address(m[1]), fields.protocol(m[2]), int(m[3])) for m in found if m]


def cluster_ips(node: Node, family: int) -> Ranges:
    """The Services' addresses that IPVS has made the node's own."""
    if ports := service_ports(node, family):
        return ranges.of(*(address for address, _, _ in ports))
    own = (a for a in node.routing.addresses if (a.device, a.family) == (IPVS_DEVICE, family))
    return ranges.of(*(each.value for each in own if each.is_global))


def with_own_rules(node: Node, pods: ByFamily) -> ByFamily:
    """The pods for which a policy controller, such as that of k3s, has written a rule."""
    texts = (
        rule.text
        for table in node.tables
        for chain in table.chains.values()
        if table.is_filter(chain) and _is_plugins(chain.name)
        for rule in chain.rules
    )
    named: dict[int, list[Ranges]] = {4: [], 6: []}
    for found in filter(None, map(_ONE_ADDRESS.match, texts)):
        # A listing may show a host's name in place of its address.
        with suppress(ValueError):
            family, address = fields.network(found[1])
            named[family].append(address)
    return {f: own for f in pods if (own := ranges.intersect(ranges.union(named[f]), pods[f]))}


def routes_to_running(node: Node, family: int) -> list[Route]:
    """The route to each of the node's running pods."""
    pods = fields.networks(node.facts.pods, family)
    routes = (node.routing.route_to(a, family) for low, high in pods for a in range(low, high + 1))
    attached = (r for r in routes if r and not r.is_default and r.gateway is None)
    return off_the_wire(node, family, attached)


def off_the_wire(node: Node, family: int, routes: Iterable[Route]) -> list[Route]:
    """Those whose device is neither the node's main device nor another container engine's."""
    main = node.main_device(family)
    on_others = (route for route in routes if route.device not in (None, main))
    return [route for route in on_others if not OTHER_ENGINE.match(str(route.device))]


def _is_plugins(chain: str) -> bool:
    manager = iptables_syntax.chain_manager(chain)
    if manager == "Kubernetes":
        return chain.startswith("KUBE-ROUTER-")
    # Calico tells pods apart by their devices. An address in its rules is from a NetworkPolicy.
    return manager not in (None, "Calico", *iptables_syntax.HOST_PROGRAMS)


def _first(*sources: Iterable[Iterable[str]]) -> ByFamily:
    """From the first kind of source that any node has."""
    for source in sources:
        texts = {text for of_node in source for text in of_node}
        if found := sorted(text for text in texts if _NETWORK.fullmatch(text)):
            return by_family(found)
    return {}


def _pools(node: Node) -> Iterator[str]:
    for ipset in node.ruleset.ipsets.values() if node.ruleset else ():
        yield from (net for net, _ in ipset.members) if _POOLS.fullmatch(ipset.name) else ()
    for table in node.tables:
        sets = (each for name, each in table.sets.items() if _POOLS.fullmatch(name))
        yield from (render.described(element) for each in sets for element in each.elements)


def _in_rules(node: Node) -> Iterator[str]:
    for table in node.tables:
        for chain in table.chains.values():
            manager = table.manager or iptables_syntax.chain_manager(chain.name)
            is_flannels = manager == "flannel" and table.is_filter(chain)
            signs = (_FROM_NETWORK,) if is_flannels else _IN_RULES
            matches = (sign.match(rule.text) for rule in chain.rules for sign in signs)
            yield from (found[1] for found in matches if found)


def _on_devices(nodes: Sequence[Node], family: int, devices: Sequence[str]) -> Ranges:
    routes = (route for node in nodes for route in node.routing.routes[family])
    blocks = {route.to for route in routes if route.device in devices and not route.is_default}
    return ranges.intersect(ranges.union(blocks), fields.ORDINARY_ADDRESSES[family])


def _routed(nodes: Sequence[Node], family: int, known: Ranges) -> Ranges:
    """The networks of running pods, and the networks of that size that are routed to nodes."""
    own = (route.to for node in nodes for route in routes_to_running(node, family))
    attached = ranges.union([known, *own])
    addresses = {node.address.get(family) for node in nodes} - {None}
    blocks = {
        route.to
        for node in nodes
        for route in node.routing.routes[family]
        if not route.is_default
        and (route.gateway in addresses or route.device in node.routing.tunnels)
    }
    sizes = {ranges.size(block) for block in blocks if overlap(attached, *block[0])}
    return ranges.union([attached, *(block for block in blocks if ranges.size(block) in sizes)])
