"""A flow: traffic that a cluster needs, and what breaks without it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from kuberemedy.areas.firewall.model import describe, fields, ranges
from kuberemedy.areas.firewall.model.cluster.api_endpoints import Front
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.cluster.routes import IPVS_DEVICE
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.settings import Settings
from kuberemedy.core.findings import Severity

# Under IPVS a Service's address is the node's own, so that flow is of the kind `pod-to-node`.
Kind = Literal[
    "node",
    "loopback",
    "nodeport",
    "pod-to-node",
    "pod-to-pod",
    "pod-to-service",
    "node-to-pod",
    "node-to-own-pod",
]
# Who is at one end of a flow. etcd's members count as the control plane.
Group = Literal["nodes", "control-plane", "named"]

NEIGHBOURS = "neighbour-discovery"
SERVICES, BALANCER, ENDPOINT = "pods-to-services", "load-balancer", "api-endpoint"
LOOPBACK, TO_PODS, TO_OWN_PODS = "loopback", "control-plane-to-pods", "node-to-own-pods"
API_SERVICE = "nodes-to-api-service"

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
    SERVICES: "Pods cannot reach Services, so DNS and calls between pods fail",
    API_SERVICE: "The node cannot reach the API server's Service ({}), so hostNetwork pods fail",
    TO_PODS: "The control plane cannot reach other nodes' pods, so webhooks and metrics APIs fail",
    TO_OWN_PODS: "The node cannot reach its own pods, so their readiness and liveness probes fail",
    BALANCER: "The load balancer cannot reach the API server ({}), so nodes will become NotReady",
    ENDPOINT: "Nodes cannot reach the API server's endpoint ({}), so they will become NotReady",
    LOOPBACK: "The control plane cannot reach itself at 127.0.0.1 ({}), so its pods keep failing",
    "metallb": "MetalLB's speakers cannot reach each other ({}), so Service IPs may be unreliable",
    "vrrp": "keepalived's messages are blocked ({}), so several nodes will take its virtual IP",
}
BEHIND_INPUT = "Pods cannot reach Services, which IPVS puts behind INPUT, so DNS and calls fail"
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
    # `unchecked` if it cannot be told whether the cluster needs it.
    severity: Severity | Literal["unchecked"] = "error"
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
    # Nothing shows that the cluster has it, but it is the network plugin's default.
    is_assumed: bool = False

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
        return self.is_from_pods and not self.is_to_pods and self.protocol is None

    @property
    def is_translated(self) -> bool:
        """Whether it arrives only if kube-proxy's rules give it another destination."""
        return self.kind == "pod-to-service" or self.prefix == "service/"

    @property
    def is_from_pods(self) -> bool:
        return self.kind.startswith("pod")

    @property
    def is_to_pods(self) -> bool:
        return self.kind.endswith("pod")

    @property
    def has_pods(self) -> bool:
        return self.is_from_pods or self.is_to_pods

    @property
    def is_between_nodes(self) -> bool:
        return self.kind in ("node", "loopback")

    @property
    def is_with_others(self) -> bool:
        return self.kind in ("node", "node-to-pod") and not self.with_itself

    @property
    def stays_on_the_node(self) -> bool:
        return self.kind in ("loopback", "node-to-own-pod")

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
        name = "services" if self.is_to_services else self.name
        if self.protocol is not None and not self.is_to_pods:
            name = fields.protocol_name(self.protocol)
        word = f"ip/{name}" if name.isdigit() else name
        word += f"/{fields.ports_text(self.ports).replace(',', '+')}" if self.ports else ""
        word += "/v6" if self.family == 6 else ""
        return f"pods/{word}" if self.is_from_pods and not self.is_to_pods else self.prefix + word

    @property
    def summary(self) -> str:
        problem = (self.problem or PROBLEMS[self.name]).format(self.service)
        return (
            f"{problem}, if the plugin has its default mode." if self.is_assumed else f"{problem}."
        )


def stated_networks(settings: Settings, family: int) -> dict[Group, Ranges]:
    return {
        "nodes": fields.networks(settings.node_cidrs, family),
        "control-plane": fields.networks(settings.control_plane_cidrs, family),
        "named": (),
    }


def uses_ipvs(node: Node, family: int) -> bool:
    tables = node.ruleset.tables_of(family) if node.ruleset else ()
    has_chains = any({"KUBE-NODE-PORT", "KUBE-IPVS-FILTER"} & t.chains.keys() for t in tables)
    return has_chains or IPVS_DEVICE in node.routing.links


def with_kubelet(nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if node.is_pasted or node.roles & {"control-plane", "worker"}]
