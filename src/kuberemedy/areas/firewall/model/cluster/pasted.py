"""Works out a node's flows when only its rules are given, in a file or a paste."""

import re
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from itertools import islice

from kuberemedy.areas.firewall.model import fields, ranges, shadow
from kuberemedy.areas.firewall.model.cluster import (
    extra_flows,
    flows,
    plugins,
    pod_segments,
    required,
    segments,
    services,
)
from kuberemedy.areas.firewall.model.cluster.checks import walked
from kuberemedy.areas.firewall.model.cluster.flows import Flow
from kuberemedy.areas.firewall.model.cluster.network import Network
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.cluster.segments import Endpoint, Segment
from kuberemedy.areas.firewall.model.fields import DPORT, DST, PROTOCOL, SRC, TCP, UDP
from kuberemedy.areas.firewall.model.packets import union, where
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.ruleset import NATIVE, Place, Rule, Ruleset, Table
from kuberemedy.areas.firewall.model.state import Host
from kuberemedy.areas.firewall.model.syntax import iptables_syntax
from kuberemedy.areas.firewall.settings import ExtraFlow, Settings
from kuberemedy.core.wording import listed

# The ports that only some nodes need. An ACCEPT that names one shows that this node does.
_BY_ROLE = {"api-server": 6443, "etcd-client": 2379, "etcd-peer": 2380, "rke2-supervisor": 9345}
_ETCD = ("etcd-client", "etcd-peer")
_SERVED_BY = {"control-plane": ("api-server",), "etcd": _ETCD, "worker": ()}
_MOST_PORTS_NAMED = 32
_MOST_TRIED = 5
_CLUSTER_MANAGERS = ("Calico", "Kubernetes")
_UFW_OUTWARD = re.compile(r"ufw6?-\w+-(?:output|forward)")
_NAMES_VRRP = re.compile(r"(?<!! )(?:-p|protocol|l4proto) (?:vrrp|112) ")


class PastedNode:
    """A pasted node's flows: their first packets, and between nodes also the replies."""

    def __init__(self, node: Node, network: Network, settings: Settings) -> None:
        assert node.ruleset is not None
        self._node, self._ruleset = node, node.ruleset
        self._network, self._settings = network, settings
        families = {family for table in node.ruleset.tables for family in table.families}
        # The IPv6 rules of a node that also shows IPv4 ones matter only to a dual-stack cluster.
        cidrs = (*settings.node_cidrs, *settings.control_plane_cidrs)
        stated = {fields.network(cidr)[0] for cidr in cidrs} | set(network.pods)
        self.families = sorted(families & stated or {min(families, default=4)})
        self._ports = {**_BY_ROLE, "api-server": settings.api_port or _BY_ROLE["api-server"]}
        accepted, stated_roles = _ports_accepted_by_name(node.ruleset), settings.node_roles
        named = {name for name, port in self._ports.items() if ranges.contains(accepted, port)}
        self._served = {name for role in stated_roles for name in _SERVED_BY[role]}
        # A missing ACCEPT may be the fault, so it does not show that the node lacks the role.
        self._possible: set[str] = set()
        if not stated_roles or "control-plane" in stated_roles:
            self._served |= named
            self._possible = {"api-server", *_ETCD} - self._served

    def segments(self) -> list[Segment]:
        is_open = not self._settings.node_roles
        return [
            replace(segment, is_tentative=True)
            if is_open and (segment.stage == "reply" or flow.kind == "loopback")
            else segment
            for family in self.families
            for flow in required.wanted(list(self._flows(family)), self._settings)
            for segment in self._segments(replace(flow, family=family))
        ]

    def segments_of_open_roles(self) -> list[Segment]:
        """What the node must also let in if it has a role that its rules do not show."""
        other = copy(self)
        other._served = self._served | self._possible
        names = self._possible | {f"pods-to-{name}" for name in self._possible}
        found = (s for s in other.segments() if s.flow.name in names and s.role == "receiver")
        return [
            segment
            for segment in found
            if segment.stage == "first" and not self._lets_someone_in(segment)
        ]

    def _lets_someone_in(self, segment: Segment) -> bool:
        """A short cut: if the senders are not known, the flow is open if any of them passes."""
        if segment.peer_field not in segment.unstated:
            return False
        family = segment.flow.family
        matched = (shadow.everything_matched(rule, family) for _, rule in _accepts(self._ruleset))
        for packets in islice(filter(segment.packets.meets, matched), _MOST_TRIED):
            outcomes = walked(self._ruleset, segment, segment.packets & packets).outcomes
            if any(each.verdict == "accept" and not each.state.dnat for each in outcomes):
                return True
        return False

    def assumptions(self) -> Iterator[str]:
        yield "The rules are from a Kubernetes node, and its kubelet listens on tcp/10250."
        if self._settings.node_roles:
            yield f"The node's roles are {listed(self._settings.node_roles)}, as stated."
        elif roles := [name for name in _BY_ROLE if name in self._served]:
            yield f"The node serves {listed(roles)}, because its rules name the ports."
        else:
            yield (
                "The node's role is not known, so errors are those of a worker. State it with"
                " -e kuberemedy_node_roles=ROLE."
            )
        if not self._settings.node_cidrs:
            yield (
                "The nodes' addresses are not known, so a flow counts as blocked only if it is"
                " blocked from every address. Give them with -e kuberemedy_node_cidrs=CIDR."
            )
        elif not self._settings.control_plane_cidrs:
            yield (
                "The control plane's addresses are not known, so its flows count as blocked only"
                " if they are blocked from every node. Give the addresses with"
                " -e kuberemedy_control_plane_cidrs=CIDR."
            )
        listed_alone = (t for t in self._ruleset.tables if t.backend not in (NATIVE, "firewalld"))
        given = {family for table in listed_alone for family in table.families}
        for family in given.difference(self.families):
            yield (
                f"The cluster does not use IPv{family}, so those rules were not checked. To check"
                f" them, add an IPv{family} network to kuberemedy_node_cidrs."
            )
        yield from self._ruleset.assumed_empty()

    @property
    def lacks_filter_table(self) -> bool:
        """Without a filter table or a native table, the input says nothing about any flow."""
        tables = (t for family in self.families for t in self._ruleset.tables_of(family))
        return not (self._ruleset.gaps or any(t.is_native or t.name == "filter" for t in tables))

    def _flows(self, family: int) -> Iterator[Flow]:
        me = [self._node]
        if family == 6:
            yield Flow(flows.NEIGHBOURS, fields.ICMPV6, (), me, me)
        as_server = me if "api-server" in self._served else []
        served = [Flow("kubelet", TCP, ranges.of(10250), as_server, me)]
        for name, port in self._ports.items():
            if name in self._served:
                senders = me if name in ("api-server", "etcd-peer") else []
                served.append(Flow(name, TCP, ranges.of(port), senders, me))
        yield from served
        if not as_server:
            served.append(Flow("api-server", TCP, ranges.of(self._ports["api-server"]), me, me))
            yield served[-1]
        elif family == 4:
            yield required.loopback(me, 2379 if "etcd-client" in self._served else 10257)
        if family == 4 and any(_NAMES_VRRP.search(r.text) for _, r in _accepts(self._ruleset)):
            # The rules do not show whether keepalived sends to its multicast group.
            yield replace(required.vrrp(me), severity="warning")
        for flow in required.plugin_flows(me, self._network):
            if (flow.name, family) != ("ipip", 6):
                yield replace(flow, severity="unchecked") if self._may_be_unused(flow) else flow
        if self._network.has_pods:
            yield required.between_pods(me)
        if family in self._network.pods or (self._network.has_pods and not self._network.pods):
            yield from required.from_pods(served, me, self._settings)
            yield from self._of_services_and_pods(family)
        yield from required.nodeports(me, self._settings, family)
        for extra in self._settings.extra_flows:
            yield from self._extra(extra, family)

    def _may_be_unused(self, flow: Flow) -> bool:
        """Whether it is only the default overlay, and the rules open the port of another one."""
        plugin = self._network.plugin
        if not (flow.is_assumed and flow.name in flows.OVERLAYS and plugin):
            return False
        ports = ranges.of(*(port for _, port in plugins.HABITS[plugin].tunnels.values() if port))
        accepted = ranges.intersect(_ports_accepted_by_name(self._ruleset, UDP), ports)
        return bool(accepted) and not ranges.intersect(accepted, flow.ports)

    def _of_services_and_pods(self, family: int) -> Iterator[Flow]:
        me, network = [self._node], self._network
        for flow in required.to_services(me, network, family):
            if flow.kind == "pod-to-node" or family in network.pods:
                yield flow
        if family in network.pods:
            yield from required.to_pods(me, network, family)
            servers = flows.stated_networks(self._settings, family)["control-plane"]
            # Through a tunnel, the control plane sends from an address of the pod network.
            if servers and network.plugin and not network.tunnels:
                yield replace(required.from_control_plane([], me), outside=servers)

    def _extra(self, extra: ExtraFlow, family: int) -> Iterator[Flow]:
        sources, me = extra_flows.as_list(extra.sources), [self._node]
        cidrs = [each for each in sources if re.fullmatch(r"[\d.]+(/\d+)?|.*:.*", each)]
        outside = fields.networks(cidrs, family)
        flow = replace(extra_flows.extra_flow(extra, family), receivers=me, outside=outside)
        if sources != ["pods"]:
            yield flow
        if "pods" in sources:
            yield extra_flows.extra_from_pods(flow, me)

    def _segments(self, flow: Flow) -> Iterator[Segment]:
        family = flow.family
        both_ends = SRC[family], DST[family]
        pods = self._network.pods.get(family, ())
        anywhere = ranges.subtract(fields.ORDINARY_ADDRESSES[family], pods)
        stated = flows.stated_networks(self._settings, family)
        nodes = stated["nodes"] or anywhere
        host = Host(family, (), nodes, reverse_path_holds=True)
        here, main = Endpoint(nodes), segments.BETWEEN_NODES
        if flow.name == "pods-to-api-server":
            yield from self._to_other_servers(flow, host, stated["control-plane"], nodes)
            if "api-server" not in self._served:
                return
        if flow.kind == "loopback":
            own = ranges.of(required.LOCALHOST)
            yield from (s for s in segments.over_loopback(flow, host, own) if s.stage == "first")
            return
        if flow.has_pods:
            yield from pod_segments.of_pasted_pods(flow, self._node, self._network, host, here)
            return
        if flow.kind == "nodeport":
            cluster = ranges.union([pods, stated["nodes"]])
            yield from segments.nodeport_segment(flow, self._node, host, cluster)
            return
        if flow.name == flows.NEIGHBOURS:
            for segment in segments.neighbours(flow, host, nodes, Endpoint(nodes, main)):
                yield segment.with_unstated(both_ends)
            return
        yield from self._between_nodes(flow, host, nodes)

    def _to_other_servers(
        self, flow: Flow, host: Host, stated: Ranges, nodes: Ranges
    ) -> Iterator[Segment]:
        named = services.api_servers(self._node, flow.family) or stated
        # The only API server may be this node, and then no packet for it is forwarded.
        is_elsewhere = ranges.size(named) > 1 or "api-server" not in self._served
        if is_elsewhere and flow.family in self._network.pods:
            to = Endpoint(named or nodes, segments.BETWEEN_NODES)
            sent = pod_segments.to_pasted_servers(flow, self._node, self._network, host, to)
            yield from (each.with_unstated(() if named else [DST[flow.family]]) for each in sent)

    def _between_nodes(self, flow: Flow, host: Host, nodes: Ranges) -> Iterator[Segment]:
        family, here, main = flow.family, Endpoint(flow.shared or nodes), segments.BETWEEN_NODES
        stated = flows.stated_networks(self._settings, family)
        both_ends = SRC[family], DST[family]
        # For each role: the client, the server, and whether the peers' addresses are known.
        pairs: dict[segments.Role, tuple[Endpoint, Endpoint, bool]] = {}
        clients, servers = flow.outside or stated[flow.groups[0]], stated[flow.groups[1]]
        if flow.name != "api-server" or flow.name in self._served:
            pairs["receiver"] = Endpoint(clients or nodes, main), here, bool(clients)
        if flow.senders and not flow.shared:
            pairs["sender"] = here, Endpoint(servers or nodes, main), bool(servers)
        # Which of the nodes' addresses is this node's own is never known.
        own_end = {segments.INBOUND: [DST[family]], segments.OUTBOUND: [SRC[family]]}
        for role, (client, server, is_known) in pairs.items():
            for each in islice(segments.connection(flow, role, host, client, server), 2):
                segment = each.with_unstated(own_end.get(each.hooks, []) if is_known else both_ends)
                if each.stage == "first" or is_known or not self._lets_a_stranger_in(segment):
                    yield segment

    def _lets_a_stranger_in(self, segment: Segment) -> bool:
        """If so, the rules are taken to accept the replies of every peer that is not known."""
        family, packets = segment.flow.family, segment.packets
        for end in (SRC[family], DST[family]):
            packets &= where(end, ranges.of(packets.values(end)[0][0]))
        return any(o.verdict == "accept" for o in walked(self._ruleset, segment, packets).outcomes)


def _accepts(ruleset: Ruleset) -> Iterator[tuple[Table, Rule]]:
    """The operator's ACCEPTs that incoming packets may meet."""
    for table in ruleset.tables:
        for chain in table.chains.values():
            is_managed = (
                iptables_syntax.chain_manager(chain.name) or table.manager in _CLUSTER_MANAGERS
            )
            is_outward = chain.hook in ("OUTPUT", "FORWARD") or _UFW_OUTWARD.match(chain.name)
            if is_managed or not table.is_filter(chain) or is_outward:
                continue
            for position, rule in enumerate(chain.rules, 1):
                if shadow.verdict_of(Place(table, chain.name, position)) == "accept":
                    yield table, rule


def _ports_accepted_by_name(ruleset: Ruleset, protocol: int = TCP) -> Ranges:
    named = []
    for table, rule in _accepts(ruleset):
        matched = union(shadow.everything_matched(rule, f) for f in table.families)
        if matched.values(PROTOCOL) in (ranges.of(protocol), ranges.of(TCP, UDP)):
            named += [s for s in matched.values(DPORT) if s[1] - s[0] < _MOST_PORTS_NAMED]
    return ranges.merge(named)
