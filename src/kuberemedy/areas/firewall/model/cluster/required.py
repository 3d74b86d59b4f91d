"""Works out which flows a cluster needs, from what its nodes run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.cluster import api_endpoints, extra_flows, services
from kuberemedy.areas.firewall.model.cluster.flows import (
    API_SERVICE,
    BALANCER,
    BEHIND_INPUT,
    ENDPOINT,
    LOOPBACK,
    NEIGHBOURS,
    OPTIONAL,
    OVERLAYS,
    PROBLEMS,
    SERVICES,
    TO_OWN_PODS,
    TO_PODS,
    Flow,
    uses_ipvs,
    with_kubelet,
)
from kuberemedy.areas.firewall.model.cluster.network import (
    Network,
    devices_to_other_pods,
    has_ebpf,
    local_routes,
    speaks_bgp,
)
from kuberemedy.areas.firewall.model.cluster.nodes import K3S, Node
from kuberemedy.areas.firewall.model.fields import IPIP, TCP, UDP
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.settings import Settings
from kuberemedy.core import grouping
from kuberemedy.core.errors import InputError
from kuberemedy.core.findings import Severity
from kuberemedy.core.wording import listed

_ETCD_MANIFEST = "/etc/kubernetes/manifests/etcd.yaml"
_METALLB_PORT, VRRP = 7946, 112
# etcd's, and those on which the kubelet probes etcd, the controller manager and the scheduler.
_LOOPBACK_PORTS, LOCALHOST = (2379, 2381, 10257, 10259), 0x7F000001
_VRRP_GROUP = fields.networks(["224.0.0.18"], 4)


def of(nodes: Sequence[Node], network: Network, settings: Settings) -> list[Flow]:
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
            kubelets = with_kubelet(members)
            found += [between_pods(kubelets), *from_pods(found, kubelets, settings)]
            found += (*to_services(kubelets, network, family), *to_pods(kubelets, network, family))
        found += nodeports(members, settings, family)
        flows += [replace(flow, family=family) for flow in found]
    flows += [
        flow
        for extra in settings.extra_flows
        for flow in extra_flows.between(extra, nodes, families)
    ]
    return wanted(flows, settings)


def wanted(flows: list[Flow], settings: Settings) -> list[Flow]:
    extras = {extra.name for extra in settings.extra_flows}
    known = {*PROBLEMS, *OPTIONAL, *extras}
    if unknown := [name for name in settings.skip_flows if name not in known]:
        problem = f"kuberemedy_skip_flows names {unknown[0]!r}, which is not a flow"
        raise InputError(f"{problem}. The flows are {listed(sorted(known))}.")
    return [
        flow
        for flow in flows
        if (flow.receivers or flow.shared)
        and flow.name not in settings.skip_flows
        and not (flow.name in extras and flow.problem in (OPTIONAL.get(flow.name), BEHIND_INPUT))
    ]


def plugin_flows(nodes: Sequence[Node], network: Network) -> Iterator[Flow]:
    is_assumed = network.are_modes_assumed
    for mode, port in network.modes.items():
        if mode == "bgp":
            # Calico runs its speaker on every node, so a node that shows none will have one again.
            is_everywhere = network.plugin == "calico" or not any(map(speaks_bgp, nodes))
            ends = [node for node in nodes if is_everywhere or speaks_bgp(node) or not node.ruleset]
            yield Flow(mode, TCP, ranges.of(179), ends, ends, is_assumed=is_assumed)
        elif mode == "ipip":
            yield Flow(mode, IPIP, (), nodes, nodes, is_assumed=is_assumed)
        elif port:
            yield Flow(mode, UDP, ranges.of(port), nodes, nodes, is_assumed=is_assumed)
    if network.plugin == "cilium":
        yield Flow("cilium-health", TCP, ranges.of(4240), nodes, nodes)
    speakers = [node for node in nodes if _runs_metallb(node)]
    for protocol in (TCP, UDP) if speakers else ():
        yield _optional("metallb", protocol, ranges.of(_METALLB_PORT), speakers, speakers)


def to_services(nodes: Sequence[Node], network: Network, family: int) -> Iterator[Flow]:
    """IPVS takes a Service's packets in INPUT. Other modes translate first, then forward."""
    ipvs = {node: uses_ipvs(node, family) for node in nodes}
    if own := [node for node in nodes if ipvs[node]]:
        yield Flow(SERVICES, None, (), own, own, "pod-to-node", problem=BEHIND_INPUT)
    # An eBPF program translates a pod's packets before kube-proxy's rules see them.
    others = (n for n in nodes if not (ipvs[n] or network.plugin == "cilium" or has_ebpf(n)))
    if own := [node for node in others if services.samples(node, family)]:
        yield replace(_optional(SERVICES, None, (), own, own), kind="pod-to-service")
        api = services.samples(own[0], family)[0]
        if (api.protocol, api.port) == (TCP, 443) and not own[0].is_pasted:
            flow = _optional(API_SERVICE, TCP, ranges.of(443), own, ())
            yield replace(flow, shared=ranges.of(api.address), prefix="service/")


def to_pods(nodes: Sequence[Node], network: Network, family: int) -> Iterator[Flow]:
    """A control plane with no route into the pod network uses a proxy, such as Konnectivity."""
    pods = network.pods[family]
    hosts = [
        node
        for node in nodes
        if node.is_pasted
        or any(ranges.intersect(r.to, pods) for r in local_routes(node, network, family))
    ]
    yield replace(_optional(TO_OWN_PODS, TCP, (), hosts, hosts), kind="node-to-own-pod")
    servers = [
        node
        for node in nodes
        if "control-plane" in node.roles
        if node in hosts or devices_to_other_pods(node, network, family)
    ]
    if servers and len(nodes) > 1:
        yield from_control_plane(servers, nodes)


def from_control_plane(servers: Sequence[Node], nodes: Sequence[Node]) -> Flow:
    flow = _optional(TO_PODS, TCP, (), servers, nodes)
    return replace(flow, kind="node-to-pod", named_groups=("control-plane", "nodes"))


def nodeports(nodes: Sequence[Node], settings: Settings, family: int) -> Iterator[Flow]:
    flags = (node.flag("service-node-port-range", "kube-apiserver", *K3S) for node in nodes)
    ports = fields.ports(next(filter(None, flags), "30000-32767"))
    outside = fields.networks(settings.open_nodeports_to, family)
    severity: Severity = "error" if outside else "info"
    to = with_kubelet(nodes)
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
    """Pasted rules show it in what kube-proxy writes for its webhook, or in a comment."""
    if node.is_pasted:
        texts = (text for c in node.chains() for text in (c.name, *(r.text for r in c.rules)))
        return any("metallb" in text.lower() for text in texts)
    facts = node.facts
    # With its member list switched off, a speaker does not listen.
    return _METALLB_PORT in facts.listening or (
        "speaker" in facts.processes and not facts.listening
    )


def vrrp(peers: Sequence[Node], *, is_unicast: bool = False) -> Flow:
    flow = _optional("vrrp", VRRP, (), peers, peers)
    return replace(flow, shared=() if is_unicast else _VRRP_GROUP, named_groups=("named",) * 2)


def loopback(nodes: Sequence[Node], port: int) -> Flow:
    flow = replace(_optional(LOOPBACK, TCP, ranges.of(port), nodes, nodes), prefix=f"{LOOPBACK}/")
    flow = replace(flow, kind="loopback", bound=dict.fromkeys(nodes, LOCALHOST))
    return replace(flow, with_itself=True, named_groups=("named", "named"))


def _keepalived(nodes: Sequence[Node]) -> Iterator[Flow]:
    peers = [node for node in nodes if "keepalived" in node.facts.processes]
    if len(peers) > 1:
        yield vrrp(peers, is_unicast=any(node.flag("unicast", "keepalived") for node in peers))


def _loopback(nodes: Sequence[Node]) -> Iterator[Flow]:
    servers = [node for node in nodes if "kube-apiserver" in node.facts.processes]
    for port in _LOOPBACK_PORTS:
        yield loopback([node for node in servers if port in node.facts.listening], port)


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
    kubelets = with_kubelet(nodes)
    servers = [node for node in nodes if "control-plane" in node.roles]

    for ports, group in _by_port(
        servers, lambda n: api_endpoints.api_port(n.facts.processes, settings)
    ):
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
    kubelets = with_kubelet(nodes)

    def tunnel_address(node: Node) -> str:
        tunnels = node.routing.tunnels
        return ",".join(tunnels[name].local for name in network.tunnels if name in tunnels)

    # In a dual-stack cluster, the second IP version may be routed while the first is tunnelled.
    is_second = all(next(iter(node.address)) != family for node in nodes)
    used = {d for n in kubelets if is_second for d in devices_to_other_pods(n, network, family)}
    is_routed = bool(used) and used.isdisjoint([*network.tunnels, network.gateway_device])
    for flow in plugin_flows(kubelets, network):
        if (is_routed and flow.name in ("vxlan", "geneve")) or (
            is_second and flow.name == "metallb"
        ):
            continue
        if flow.name in OVERLAYS:
            flow = replace(flow, bound=_bound(kubelets, family, tunnel_address))
        if family == 4:
            yield flow
        elif flow.name == "wireguard" and network.plugin != "cilium":
            yield replace(flow, ports=ranges.of(51821))
        elif flow.name != "ipip":
            yield flow
    if network.has_pods and not is_second:
        typhas = _running(kubelets, "calico-typha", 5473)
        yield Flow("typha", TCP, ranges.of(5473), kubelets, typhas, with_itself=True)
