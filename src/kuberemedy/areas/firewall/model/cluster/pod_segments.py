"""The segments between pods and Services, and those of pods where only the rules are known."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.cluster import pod_addresses, pod_paths, services
from kuberemedy.areas.firewall.model.cluster.flows import Flow
from kuberemedy.areas.firewall.model.cluster.network import Network
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.cluster.segments import (
    FORWARDED_TO,
    POD_SAMPLE,
    Endpoint,
    Segment,
    connection,
    crossing,
    devices,
    receiving,
)
from kuberemedy.areas.firewall.model.fields import DST, IN, OUT, SPORT, SRC
from kuberemedy.areas.firewall.model.packets import Field, union, where
from kuberemedy.areas.firewall.model.state import Host
from kuberemedy.areas.firewall.model.traffic import first_packets


def to_ipvs_services(flow: Flow, node: Node, host: Host, pods: Endpoint) -> Iterator[Segment]:
    """IPVS takes a Service's packets only after INPUT has accepted them."""
    family, by_port = flow.family, defaultdict[tuple[int, int], list[int]](list)
    for address, protocol, port in pod_addresses.service_ports(node, family):
        by_port[protocol, port].append(address)
    sent = union(
        first_packets(protocol, ranges.of(port)) & where(DST[family], ranges.of(*addresses))
        for (protocol, port), addresses in by_port.items()
    )
    known = pod_addresses.cluster_ips(node, family)
    if pods.addresses and (known or node.is_pasted):
        own = known or ranges.subtract(fields.ORDINARY_ADDRESSES[family], host.local_sources)
        host = replace(host, local_destinations=ranges.union([host.local_destinations or (), own]))
        hooks, packets = crossing(pods, Endpoint(own), family)
        packets &= sent or POD_SAMPLE
        unstated = (SPORT, IN, OUT, *(() if known else (DST[family],)))
        yield Segment(flow, "receiver", hooks, packets, receiving(host, pods), "first", unstated)


def to_translated_services(flow: Flow, node: Node, host: Host, pods: Endpoint) -> Iterator[Segment]:
    """The first packets for a few Services. kube-proxy's own rules then choose their endpoints."""
    for address, protocol, port in services.samples(node, flow.family) if pods.addresses else ():
        to = Endpoint(ranges.of(address), FORWARDED_TO)
        packets = crossing(pods, to, flow.family)[1] & first_packets(protocol, ranges.of(port))
        hooks, unstated = ("PREROUTING", "ROUTED"), (SPORT, IN, OUT)
        yield Segment(flow, "receiver", hooks, packets, host, unstated=unstated)


def to_pasted_servers(
    flow: Flow, node: Node, network: Network, host: Host, servers: Endpoint
) -> Iterator[Segment]:
    """The first packet from a pasted node's pods to an API server on another node."""
    pods, host = _pasted_pods(node, network, flow.family), replace(host, local_destinations=())
    for first in islice(connection(flow, "sender", host, pods, servers), 1):
        yield first.with_unstated(() if network.plugin else [SRC[flow.family]])


def _pasted_pods(node: Node, network: Network, family: int) -> Endpoint:
    every = network.pods.get(family) or fields.ORDINARY_ADDRESSES[family]
    own = pod_addresses.with_own_rules(node, network.pods).get(family, every)
    return Endpoint(own, network.pod_interfaces, pod_paths.way_back(network))


def of_pasted_pods(
    flow: Flow, node: Node, network: Network, host: Host, here: Endpoint
) -> Iterator[Segment]:
    """The first packets of a pods' flow, where only the node's rules are known."""
    family, known = flow.family, network.pods.get(flow.family, ())
    addresses = known or fields.ORDINARY_ADDRESSES[family]
    pods = _pasted_pods(node, network, family)
    remote = Endpoint(addresses, fields.interfaces(*network.tunnels) or devices(None))
    ends: tuple[Field, ...] = (SRC[family], DST[family])
    if flow.kind == "pod-to-service":
        found = [to_translated_services(flow, node, replace(host, local_destinations=()), pods)]
        ends = () if network.plugin else (SRC[family],)
    elif flow.kind == "node-to-own-pod":
        found = [connection(flow, "sender", host, here, pods)]
        ends = (SRC[family],) if network.plugin else ends
    elif flow.kind == "node-to-pod":
        host, servers = replace(host, local_destinations=()), Endpoint(flow.outside, devices(None))
        found, ends = [connection(flow, "receiver", host, servers, pods)], ()
    elif flow.is_to_services:
        found = [to_ipvs_services(flow, node, host, pods)]
        ends = () if known else (SRC[family],)
    elif flow.kind == "pod-to-node":
        found = [connection(flow, "receiver", host, pods, here)]
        # Which of the nodes' addresses is this node's own is never known.
        ends = (DST[family],) if known else ends
    else:
        host = replace(host, local_destinations=())
        found = [
            connection(flow, "receiver", host, remote, pods),
            connection(flow, "sender", host, pods, remote),
        ]
        # A plugin that we do not know may allow only the addresses of running pods.
        ends = () if known and network.plugin else ends
    return (s.with_unstated(ends) for each in found for s in each if s.stage == "first")
