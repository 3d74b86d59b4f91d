"""The flows that a cluster needs."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from kuberemedy.areas.firewall.model import describe, fields, ranges
from kuberemedy.areas.firewall.model.cluster import api_endpoints
from kuberemedy.areas.firewall.model.cluster.api_endpoints import Front
from kuberemedy.areas.firewall.model.cluster.network import Network, speaks_bgp
from kuberemedy.areas.firewall.model.cluster.nodes import K3S, Node
from kuberemedy.areas.firewall.model.cluster.routes import IPVS_DEVICE
from kuberemedy.areas.firewall.model.fields import IPIP, TCP, UDP
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.settings import ExtraFlow, Settings
from kuberemedy.core import grouping
from kuberemedy.core.errors import InputError
from kuberemedy.core.findings import Severity
from kuberemedy.core.wording import listed

Kind = Literal["node", "pod-to-node", "pod-to-pod", "nodeport"]
# Who is at one end of a flow. etcd's members count as the control plane.
Group = Literal["nodes", "control-plane", "named"]

NEIGHBOURS = "neighbour-discovery"
SERVICES, BALANCER, ENDPOINT = "pods-to-services", "load-balancer", "api-endpoint"
LOOPBACK = "loopback"

_OVERLAY_BLOCKED = "overlay is blocked ({}), so pods on different nodes cannot reach each other"
# What is broken while a flow is blocked. {} is the flow's protocol and port.
PROBLEMS = {
    "api-server": "Nodes cannot reach the API server ({}), so they will become NotReady",
    "kubelet": "The API server cannot reach the kubelet ({}), so kubectl logs and exec hang",
    "etcd-client": "The API server cannot reach etcd ({}), so API requests may fail",
    "etcd-peer": "etcd members cannot reach each other ({}), so etcd may lose its quorum",
    "rke2-supervisor": "Nodes cannot reach the RKE2 supervisor ({}), so they cannot join",
    "bgp": "New BGP sessions are blocked ({}), so Calico will lose its routes to other nodes' pods",
    "typha": "Calico cannot reach Typha ({}), so its policies and routes are not updated",
    "cilium-health": "Cilium's health checks are blocked ({}), so it reports nodes as unreachable",
    "ipip": f"The IP-in-IP {_OVERLAY_BLOCKED}",
    "vxlan": f"The VXLAN {_OVERLAY_BLOCKED}",
    "geneve": f"The Geneve {_OVERLAY_BLOCKED}",
    "wireguard": f"The WireGuard {_OVERLAY_BLOCKED}",
    NEIGHBOURS: "IPv6 neighbour discovery is blocked ({}), so no IPv6 packet reaches the node",
    "pod-to-pod": "Traffic between pods is blocked, so DNS and calls between pods fail",
    "pods-to-api-server": "Pods cannot reach the API server ({}), so CoreDNS and controllers fail",
    "pods-to-kubelet": "Pods cannot reach the kubelet ({}), so metrics-server fails if you run it",
    "nodeports": "NodePorts ({}) cannot be reached from outside the cluster",
}
# Flows that only some clusters have. An extra flow may have one of these names, and replaces it.
OPTIONAL = {
    SERVICES: "Pods cannot reach Services, which IPVS puts behind INPUT, so DNS and calls fail",
    BALANCER: "The load balancer cannot reach the API server ({}), so nodes will become NotReady",
    ENDPOINT: "Nodes cannot reach the API server's endpoint ({}), so they will become NotReady",
    LOOPBACK: "The control plane cannot reach itself at 127.0.0.1 ({}), so its pods keep failing",
    "metallb": "MetalLB's speakers cannot reach each other ({}), so Service IPs may be unreliable",
    "vrrp": "keepalived's messages are blocked ({}), so several nodes will take its virtual IP",
}
OVERLAYS = ("ipip", "vxlan", "geneve", "wireguard")
# The senders and the receivers, where those are not every node.
_GROUPS: dict[str, tuple[Group, Group]] = {
    "api-server": ("nodes", "control-plane"),
    "pods-to-api-server": ("nodes", "control-plane"),
    "rke2-supervisor": ("nodes", "control-plane"),
    "kubelet": ("control-plane", "nodes"),
    "etcd-client": ("control-plane", "control-plane"),
    "etcd-peer": ("control-plane", "control-plane"),
    "nodeports": ("named", "nodes"),
}
_ETCD_MANIFEST = "/etc/kubernetes/manifests/etcd.yaml"
_METALLB_PORT, _VRRP = 7946, 112
# etcd's, and those on which the kubelet probes etcd, the controller manager and the scheduler.
_LOOPBACK_PORTS, _LOCALHOST = (2379, 2381, 10257, 10259), 0x7F000001
_VRRP_GROUP = fields.networks(["224.0.0.18"], 4)
_FLOW_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,62}", re.ASCII)


@dataclass(frozen=True, eq=False)
class Flow:
    name: str
    # None for every protocol.
    protocol: int | None
    ports: Ranges
    senders: Sequence[Node]
    receivers: Sequence[Node]
    kind: Kind = "node"
    family: int = 4
    # Sources that are not nodes.
    outside: Ranges = ()
    severity: Severity = "error"
    # Whether a node that both sends and receives also talks to itself.
    with_itself: bool = False
    problem: str = field(default="", repr=False)
    # For an optional flow, or one from kuberemedy_extra_flows.
    named_groups: tuple[Group, Group] = ("nodes", "nodes")
    # The receivers that are reached at another address than the one the cluster knows them by.
    bound: Mapping[Node, int] = field(default_factory=dict, repr=False)
    # Where it is sent, if that is no receiver's own address: a virtual IP or a multicast group.
    shared: Ranges = ()
    # The load balancers that send it. Its repair is verified through them.
    balancers: Sequence[Front] = field(default=(), repr=False)
    # It keeps the subject apart from that of another flow to the same port.
    prefix: str = ""

    def address_of(self, receiver: Node) -> int:
        return self.bound.get(receiver, receiver.address[self.family])

    def source_of(self, sender: Node, by_route: int | None) -> int:
        """A tunnel sends from the address that it is bound to. All else goes by the route."""
        bound = self.bound.get(sender) if self.name in OVERLAYS else None
        return bound or by_route or sender.address[self.family]

    @cached_property
    def targets(self) -> Ranges:
        return self.shared or ranges.of(*map(self.address_of, self.receivers))

    @property
    def is_to_services(self) -> bool:
        return self.kind == "pod-to-node" and self.protocol is None

    @property
    def groups(self) -> tuple[Group, Group]:
        return _GROUPS.get(self.name, self.named_groups)

    @property
    def service(self) -> str:
        service = describe.service(self.protocol, self.ports)
        return f"{service} over IPv6" if self.family == 6 else service

    @property
    def subject(self) -> str:
        """One word, to be typed after --allow."""
        name = "services" if self.is_to_services else "pod-to-pod"
        name = name if self.protocol is None else fields.protocol_name(self.protocol)
        word = f"ip/{name}" if name.isdigit() else name
        word += f"/{fields.ports_text(self.ports).replace(',', '+')}" if self.ports else ""
        word += "/v6" if self.family == 6 else ""
        return f"pods/{word}" if self.kind == "pod-to-node" else self.prefix + word

    @property
    def summary(self) -> str:
        return (self.problem or PROBLEMS[self.name]).format(self.service) + "."


def required(nodes: Sequence[Node], network: Network, settings: Settings) -> list[Flow]:
    families = sorted({family for node in nodes for family in node.address})
    flows = []
    for family in families:
        members = [node for node in nodes if family in node.address]
        # The control plane uses each node's first address, even in a dual-stack cluster.
        first = [node for node in members if next(iter(node.address)) == family]
        found = [*_control_plane(first, settings, family), *_plugin(members, network, family)]
        found += _through_fronts(first, found, settings, family)
        found += (*_keepalived(members), *_loopback(members)) if family == 4 else ()
        if family == 6 and len(members) > 1:
            found.insert(0, Flow(NEIGHBOURS, fields.ICMPV6, (), members, members))
        if family in network.pods:
            kubelets = _kubelets(members)
            found += [between_pods(kubelets), *from_pods(found, kubelets, settings)]
            found += to_services(kubelets, family)
        found += nodeports(members, settings, family)
        flows += [replace(flow, family=family) for flow in found]
    flows += [flow for extra in settings.extra_flows for flow in _extra(extra, nodes, families)]
    return wanted(flows, settings)


def stated_networks(settings: Settings, family: int) -> dict[Group, Ranges]:
    return {
        "nodes": fields.networks(settings.node_cidrs, family),
        "control-plane": fields.networks(settings.control_plane_cidrs, family),
        "named": (),
    }


def wanted(flows: list[Flow], settings: Settings) -> list[Flow]:
    extras = {extra.name for extra in settings.extra_flows}
    known = {*PROBLEMS, *OPTIONAL, *extras}
    if unknown := [name for name in settings.skip_flows if name not in known]:
        problem = f"kuberemedy_skip_flows names {unknown[0]!r}, which is not a flow"
        raise InputError(f"{problem}. The flows are {listed(sorted(known))}.")
    replaced = {OPTIONAL[name] for name in extras.intersection(OPTIONAL)}
    return [
        flow
        for flow in flows
        if (flow.receivers or flow.shared)
        and flow.name not in settings.skip_flows
        and flow.problem not in replaced
    ]


def plugin_flows(nodes: Sequence[Node], network: Network) -> Iterator[Flow]:
    for mode, port in network.modes.items():
        if mode == "bgp":
            # Calico runs its speaker on every node, so a node that shows none will have one again.
            is_everywhere = network.plugin == "calico" or not any(map(speaks_bgp, nodes))
            ends = [node for node in nodes if is_everywhere or speaks_bgp(node) or not node.ruleset]
            yield Flow(mode, TCP, ranges.of(179), ends, ends)
        elif mode == "ipip":
            yield Flow(mode, IPIP, (), nodes, nodes)
        elif port:
            yield Flow(mode, UDP, ranges.of(port), nodes, nodes)
    if network.plugin == "cilium":
        yield Flow("cilium-health", TCP, ranges.of(4240), nodes, nodes)
    speakers = [node for node in nodes if _runs_metallb(node)]
    for protocol in (TCP, UDP) if speakers else ():
        yield _optional("metallb", protocol, ranges.of(_METALLB_PORT), speakers, speakers)


def to_services(nodes: Sequence[Node], family: int) -> Iterator[Flow]:
    """Only IPVS gives Services a path of their own. Other modes translate first, then forward."""
    if own := [node for node in nodes if uses_ipvs(node, family)]:
        yield replace(_optional(SERVICES, None, (), own, own), kind="pod-to-node")


def uses_ipvs(node: Node, family: int) -> bool:
    tables = node.ruleset.tables_of(family) if node.ruleset else ()
    has_chains = any({"KUBE-NODE-PORT", "KUBE-IPVS-FILTER"} & t.chains.keys() for t in tables)
    return has_chains or IPVS_DEVICE in node.routing.links


def nodeports(nodes: Sequence[Node], settings: Settings, family: int) -> Iterator[Flow]:
    flags = (node.flag("service-node-port-range", "kube-apiserver", *K3S) for node in nodes)
    ports = fields.ports(next(filter(None, flags), "30000-32767"))
    outside = fields.networks(settings.open_nodeports_to, family)
    severity: Severity = "error" if outside else "info"
    to = _kubelets(nodes)
    for protocol in (TCP, UDP):
        yield Flow("nodeports", protocol, ports, (), to, "nodeport", family, outside, severity)


def between_pods(nodes: Sequence[Node]) -> Flow:
    return Flow("pod-to-pod", None, (), nodes, nodes, "pod-to-pod")


def from_pods(flows: list[Flow], senders: Sequence[Node], settings: Settings) -> Iterator[Flow]:
    """Pods also call the API server and the kubelet."""
    for flow in flows:
        if flow.name in ("api-server", "kubelet"):
            is_required = flow.name == "api-server" or settings.open_kubelet_to_pods
            flow = replace(flow, name=f"pods-to-{flow.name}", kind="pod-to-node", senders=senders)
            yield flow if is_required else replace(flow, severity="warning")


def extra_flow(extra: ExtraFlow, family: int) -> Flow:
    """A flow from kuberemedy_extra_flows. The caller adds its senders and receivers."""
    if not _FLOW_NAME.fullmatch(extra.name) or extra.name in PROBLEMS:
        raise _bad_flow(extra, "its name must be new, with only letters, digits, '.', '_' and '-'")
    given = extra.ports if isinstance(extra.ports, list) else [extra.ports]
    try:
        protocol = fields.protocol(str(extra.protocol))
        ports = ranges.union(fields.ports(str(item)) for item in given if item != "")
    except ValueError as error:
        raise _bad_flow(extra, str(error)) from None
    if protocol == 0:
        raise _bad_flow(extra, "it must name one protocol")
    if bool(ports) != (protocol in (TCP, UDP, fields.SCTP)):
        raise _bad_flow(extra, "tcp, udp and sctp need ports, and other protocols have none")

    def group(names: str | list[str]) -> Group:
        return "nodes" if not names or "all" in as_list(names) else "named"

    protocol = fields.ICMPV6 if (protocol, family) == (fields.ICMP, 6) else protocol
    problem = f"The flow {extra.name} ({{}}) is blocked"
    groups = group(extra.sources), group(extra.destinations)
    flow = Flow(extra.name, protocol, ports, (), (), family=family)
    return replace(flow, problem=problem, named_groups=groups)


def extra_from_pods(flow: Flow, senders: Sequence[Node]) -> Flow:
    flow = replace(flow, kind="pod-to-node", senders=senders, outside=())
    return replace(flow, problem=f"{flow.problem} for pods", named_groups=("nodes", flow.groups[1]))


def as_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def _kubelets(nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if node.is_pasted or node.roles & {"control-plane", "worker"}]


def _running(nodes: Sequence[Node], program: str, port: int) -> list[Node]:
    return [n for n in nodes if program in n.facts.processes or port in n.facts.listening]


def _by_port(nodes: list[Node], port: Callable[[Node], object]) -> list[tuple[Ranges, list[Node]]]:
    groups = grouping.by(nodes, lambda node: str(port(node)))
    return [(fields.ports(str(port(group[0]))), group) for group in groups]


def _optional(
    name: str, protocol: int | None, ports: Ranges, senders: Sequence[Node], to: Sequence[Node]
) -> Flow:
    return Flow(name, protocol, ports, senders, to, problem=OPTIONAL[name])


def _runs_metallb(node: Node) -> bool:
    """Pasted rules show it only in what kube-proxy writes for its webhook's Service."""
    if node.is_pasted:
        texts = (text for c in node.chains() for text in (c.name, *(r.text for r in c.rules)))
        return any("metallb-webhook" in text or "metallb-system/" in text for text in texts)
    facts = node.facts
    # With its member list switched off, a speaker does not listen.
    return _METALLB_PORT in facts.listening or (
        "speaker" in facts.processes and not facts.listening
    )


def _keepalived(nodes: Sequence[Node]) -> Iterator[Flow]:
    peers = [node for node in nodes if "keepalived" in node.facts.processes]
    is_unicast = any(node.flag("unicast", "keepalived") for node in peers)
    flow = _optional("vrrp", _VRRP, (), peers, peers)
    if len(peers) > 1:
        yield replace(flow, shared=() if is_unicast else _VRRP_GROUP, named_groups=("named",) * 2)


def _loopback(nodes: Sequence[Node]) -> Iterator[Flow]:
    servers = [node for node in nodes if "kube-apiserver" in node.facts.processes]
    for port in _LOOPBACK_PORTS:
        own = [node for node in servers if port in node.facts.listening]
        flow = replace(_optional(LOOPBACK, TCP, ranges.of(port), own, own), prefix=f"{LOOPBACK}/")
        bound = dict.fromkeys(own, _LOCALHOST)
        yield replace(flow, bound=bound, with_itself=True, named_groups=("named", "named"))


def _through_fronts(
    nodes: Sequence[Node], found: Sequence[Flow], settings: Settings, family: int
) -> list[Flow]:
    """The way from nodes to what their kubeconfigs name, and from there to the API servers."""
    direct = [replace(flow, family=family) for flow in found if flow.name == "api-server"]
    own = {(flow.address_of(n), flow.ports[0][0]) for flow in direct for n in flow.receivers}
    fronts = [f for f in api_endpoints.fronts(nodes, family) if (f.address, f.port) not in own]
    flows = []
    for same in grouping.by(fronts, lambda front: front.port):
        users = list(dict.fromkeys(user for front in same for user in front.users))
        holders = list(dict.fromkeys(node for front in same for node in front.holders))
        flow = _optional(ENDPOINT, TCP, ranges.of(same[0].port), users, holders)
        shared = ranges.of(*(front.address for front in same))
        flows.append(replace(flow, shared=shared, with_itself=True, prefix="endpoint/"))
    balancers = [front for front in fronts if not front.holders]
    servers = [node for flow in direct for node in flow.receivers]
    outside = fields.networks(settings.load_balancer_cidrs, family)
    if not settings.load_balancer_cidrs:
        outside = api_endpoints.sources(balancers, servers)
    for each in direct if outside else ():
        flow = _optional(BALANCER, TCP, each.ports, (), each.receivers)
        flow = replace(flow, named_groups=("named", "control-plane"), prefix=f"{BALANCER}/")
        flows.append(replace(flow, outside=outside, bound=each.bound, balancers=balancers))
    return flows


def _bound(
    nodes: Sequence[Node], family: int, setting: Callable[[Node], str | None]
) -> dict[Node, int]:
    """The nodes on which a program uses another of their addresses."""
    own = {node: node.own_address(setting(node), family) for node in nodes}
    found = {n: value for n, value in own.items() if value and value != n.address[family]}
    # Under Vagrant every node has 10.0.2.15, and no packet for it leaves a node.
    return found if len(set(found.values())) == len(found) else {}


def _control_plane(nodes: Sequence[Node], settings: Settings, family: int) -> Iterator[Flow]:
    kubelets = _kubelets(nodes)
    servers = [node for node in nodes if "control-plane" in node.roles]

    for ports, group in _by_port(servers, lambda node: api_endpoints.api_port(node, settings)):
        bound = _bound(group, family, lambda n: n.flag("advertise-address", "kube-apiserver", *K3S))
        yield Flow("api-server", TCP, ports, kubelets, group, with_itself=True, bound=bound)
    for ports, group in _by_port(kubelets, lambda node: node.flag("port", "kubelet") or 10250):
        yield Flow("kubelet", TCP, ports, servers, group, with_itself=True)
    known = {node for node in nodes if "etcd" in node.roles} or {*_running(servers, "etcd", 2380)}
    # A member that was added by hand may be in no group yet.
    members = [node for node in nodes if node in known or _ETCD_MANIFEST in node.facts.files]
    yield Flow("etcd-client", TCP, ranges.of(2379), servers, members, with_itself=True)
    yield Flow("etcd-peer", TCP, ranges.of(2380), members, members)
    if any("rke2" in n.facts.processes or "rke2_servers" in n.groups for n in nodes):
        yield Flow("rke2-supervisor", TCP, ranges.of(9345), kubelets, servers)


def _plugin(nodes: Sequence[Node], network: Network, family: int) -> Iterator[Flow]:
    if network.pods and family not in network.pods:
        return
    kubelets = _kubelets(nodes)

    def tunnel_address(node: Node) -> str:
        tunnels = node.routing.tunnels
        return ",".join(tunnels[name].local for name in network.tunnels if name in tunnels)

    for flow in plugin_flows(kubelets, network):
        if flow.name in OVERLAYS:
            flow = replace(flow, bound=_bound(kubelets, family, tunnel_address))
        if family == 4:
            yield flow
        elif flow.name == "wireguard" and network.plugin != "cilium":
            yield replace(flow, ports=ranges.of(51821))
        elif flow.name != "ipip":
            yield flow
    if network.has_pods:
        typhas = _running(kubelets, "calico-typha", 5473)
        yield Flow("typha", TCP, ranges.of(5473), kubelets, typhas, with_itself=True)


def _extra(extra: ExtraFlow, nodes: Sequence[Node], families: list[int]) -> Iterator[Flow]:
    by_family = {family: extra_flow(extra, family) for family in (4, 6)}
    sources, destinations = as_list(extra.sources), as_list(extra.destinations)
    senders, others = _resolve([name for name in sources if name != "pods"], nodes)
    receivers, unknown = _resolve(destinations, nodes)
    if unknown:
        raise _bad_flow(extra, f"{unknown[0]!r} in `to` is not a node, or a group of nodes")
    try:
        foreign = [text for text in others if fields.network(text)[0] not in families]
    except ValueError as error:
        raise _bad_flow(extra, f"{error}, a node, a group of nodes or `pods`") from None
    if foreign and families:
        raise _bad_flow(extra, f"no node has a cluster address of the IP version of {foreign[0]}")
    for family in families:
        able = [node for node in nodes if family in node.address]
        flow = replace(
            by_family[family],
            senders=[node for node in able if node in senders or not sources],
            receivers=[node for node in able if node in receivers or not destinations],
            outside=fields.networks(others, family),
        )
        yield flow
        if "pods" in sources:
            yield extra_from_pods(flow, _kubelets(able))


def _resolve(names: list[str], nodes: Sequence[Node]) -> tuple[set[Node], list[str]]:
    found = {name: [n for n in nodes if name in (n.name, "all", *n.groups)] for name in names}
    return {n for each in found.values() for n in each}, [x for x in names if not found[x]]


def _bad_flow(extra: ExtraFlow, problem: str) -> InputError:
    return InputError(f"The flow {extra.name!r} is not valid: {problem}.")
