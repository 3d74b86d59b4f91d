"""Sorts nodes into equivalence classes, so that one analysis serves a whole class.

Two nodes are equivalent if they differ only in their own addresses, and no rule or flow can tell
those addresses apart. Swapping the addresses then turns one node's analysis into the other's.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import msgspec

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.cluster import (
    counters,
    diversions,
    pod_paths,
    segments,
    services,
)
from kuberemedy.areas.firewall.model.cluster.flows import Flow, stated_networks, uses_ipvs
from kuberemedy.areas.firewall.model.cluster.network import Network, local_pods
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.cluster.partitions import AddressPartition, named_by
from kuberemedy.areas.firewall.model.cluster.pod_addresses import distinct
from kuberemedy.areas.firewall.model.cluster.routes import Way
from kuberemedy.areas.firewall.model.fields import DPORT, DST
from kuberemedy.areas.firewall.model.packets import ALL, PacketSet, union, where
from kuberemedy.areas.firewall.model.persistence import firewalld_boot, saved_files
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.ruleset import Ruleset
from kuberemedy.areas.firewall.settings import Settings
from kuberemedy.core import grouping
from kuberemedy.core.errors import InputError

Partitions = Sequence[AddressPartition]


class _Own(NamedTuple):
    """A node's own addresses, in one family."""

    address: int
    # Its other addresses, each with whether it is in the node's pod network, as a tunnel's is.
    others: list[tuple[int, bool]]
    broadcasts: list[int]
    pods: Ranges
    has_every_pod: bool

    @classmethod
    def of(cls, node: Node, network: Network, family: int) -> "_Own":
        host, pods = segments.host_of(node, family), local_pods(node, network, family)
        own = node.address[family]
        return cls(
            own,
            [(a, ranges.contains(pods, a)) for a in _each(host.local_sources) if a != own],
            list(_each(host.broadcasts)),
            ranges.subtract(pods, host.local_sources),
            pods == network.pods.get(family),
        )

    def key(self, for_node: Partitions, for_pods: Partitions) -> Hashable:
        """It is equal for two nodes if the partitions cannot tell their addresses apart."""

        def part(address: int) -> tuple[int, ...]:
            return tuple([each.of(address) for each in for_node])

        return (
            part(self.address),
            tuple(sorted((part(address), is_pods) for address, is_pods in self.others)),
            tuple(sorted(map(part, self.broadcasts))),
            tuple(each.of_all(self.pods) for each in for_pods),
            self.has_every_pod,
        )


class Equivalence:
    def __init__(
        self, nodes: Sequence[Node], network: Network, flows: Sequence[Flow], settings: Settings
    ) -> None:
        self._nodes, self._network, self._flows = nodes, network, flows
        self._ends = [set(ends) for flow in flows for ends in (flow.senders, flow.receivers)]
        self._own = {n: {f: _Own.of(n, network, f) for f in n.address} for n in nodes if n.ruleset}
        self._routes: dict[Node, list[Hashable]] = defaultdict(list)
        self._named: dict[Hashable, AddressPartition] = {}
        families = sorted({family for node in nodes for family in node.address})
        self._partition = {
            f: AddressPartition([*stated_networks(settings, f).values(), *self._survey(f)])
            for f in families
        }

    def classes(self) -> list[list[Node]]:
        """Every node is in one class. A node that could not be read is alone in its class."""
        found = []
        for same in grouping.by(self._nodes, lambda n: self._setup(n) if n.ruleset else n):
            found += self._by_address(same) if len(same) > 1 else [same]
        return found

    def equivalent_to(
        self, node: Node, others: Sequence[Node], named: Mapping[int, AddressPartition]
    ) -> list[Node]:
        """The other nodes of its class that these partitions also cannot tell from the node."""

        def key(each: Node) -> Hashable:
            return tuple(own.key([named[f]], [named[f]]) for f, own in self._own[each].items())

        return grouping.by([node, *others], key)[0][1:]

    def tells_apart(self, node: Node, pairs: Sequence[tuple[int, int]]) -> bool:
        """Whether a rule or a flow differs for a stand-in and the IPv4 address that it replaces."""
        if not (pairs and node.ruleset and 4 in node.address):
            return bool(pairs)
        saved = (text for each in node.facts.saved for text in each.texts.values())
        key = node.ruleset, repr(node.facts.firewalld), *map(counters.undated, saved)
        if key not in self._named:
            named = {each for ruleset in _rulesets(node) for each in named_by(ruleset, 4, ALL)}
            self._named[key] = AddressPartition(named - {ranges.of(each) for each, _ in pairs})
        partitions = (self._partition[4], self._named[key], self._in_use)
        return any(each.of(a) != each.of(b) for each in partitions for a, b in pairs)

    @cached_property
    def _in_use(self) -> AddressPartition:
        """The addresses that the nodes have on any device, and the networks that they route."""
        local = ranges.union(node.routing.local(4) for node in self._nodes)
        routes = (r for node in self._nodes for r in node.routing.routes[4] if not r.is_default)
        return AddressPartition([local, ranges.union(route.to for route in routes)])

    def _survey(self, family: int) -> Iterator[Ranges]:
        """Records how each node reaches its peers, and yields the address sets of all flows."""
        nodes = [node for node in self._nodes if family in node.address]
        flows = [flow for flow in self._flows if flow.family == family]
        peers = segments.addresses_of(nodes, family)
        ways = {node: node.routing.ways_to(peers, family) for node in nodes}
        sources = ranges.of(*(w.source for each in ways.values() for w in each if w.source))
        wider = ranges.union([peers, sources, *(f.outside for f in flows if f.kind == "node")])
        if wider != peers:
            peers, ways = wider, {node: node.routing.ways_to(wider, family) for node in nodes}
        for node, own in ways.items():
            self._routes[node] += (_relative(way, peers, node.address[family]) for way in own)
            yield from (way.to for way in own if way.to is not peers)
        for flow in flows:
            yield segments.addresses_of(flow.senders, family)
            yield segments.addresses_of(flow.receivers, family)
            yield flow.outside
        yield from (peers, self._network.pods.get(family, ()), fields.ORDINARY_ADDRESSES[family])

    def _setup(self, node: Node) -> Hashable:
        """Everything but the node's addresses. A new fact counts unless it is blanked here."""
        facts, links = node.facts, node.routing.links
        saved = [
            replace(each, texts={path: counters.undated(text) for path, text in each.texts.items()})
            for each in facts.saved
        ]
        rest = replace(
            facts,
            dumps=[],
            ipsets="",
            nftables=[],
            addresses="",
            links="",
            routes4="",
            routes6="",
            listening=[],
            pods=[],
            ssh_server=[],
            processes={name: {} for name in sorted(facts.processes)},
            saved=saved,
        )
        # A step's id has its node's name, which no finding shows.
        own = f":{node.name}:"
        not_persistent = [
            (each.run, [(i.replace(own, "::", 1), text) for i, text in each.steps.items()])
            for each in node.changes
            if each.ends_at_reboot
        ]
        return (
            node.ruleset,
            node.is_digested,
            repr(msgspec.to_builtins((rest, not_persistent, node.trusted_networks))),
            tuple(node in ends for ends in self._ends),
            tuple(self._routes[node]),
            tuple((family, node.main_device(family)) for family in node.address),
            _layout(node, self._network, self._flows),
            any(name.startswith("cali") for name in links),
        )

    def _by_address(self, same: list[Node]) -> list[list[Node]]:
        rulesets = list(_rulesets(same[0]))

        def partitions(family: int, flows: Iterable[Flow]) -> Partitions:
            sent = union(self._sent(flow) for flow in flows if flow.family == family)
            named = (each for ruleset in rulesets for each in named_by(ruleset, family, sent))
            return [self._partition[family], AddressPartition(named)]

        of_pods = [flow for flow in self._flows if flow.has_pods]
        views = {f: (partitions(f, self._flows), partitions(f, of_pods)) for f in same[0].address}
        return grouping.by(
            same, lambda node: tuple(own.key(*views[f]) for f, own in self._own[node].items())
        )

    def _sent(self, flow: Flow) -> PacketSet:
        """A superset of the first packets that the flow's check and its repair follow."""
        family = flow.family
        if flow.kind == "pod-to-service":
            sampled = (s for n in distinct(flow.senders) for s in services.samples(n, family))
            return where(DST[family], ranges.of(*(each.address for each in sampled)))
        if flow.is_translated:
            return where(DST[family], flow.shared)
        if flow.protocol is None or flow.is_to_pods:
            to = self._network.services if flow.is_to_services else self._network.pods
            return where(DST[family], to.get(family, ()))
        packets = where(fields.PROTOCOL, ranges.of(flow.protocol))
        if flow.kind == "nodeport":
            # We check the ports that kube-proxy's rules name, even outside the NodePort range.
            to_nodes = where(DST[family], segments.addresses_of(flow.receivers, family))
            return packets & (to_nodes | where(DPORT, flow.ports))
        return packets & where(DPORT, flow.ports) if flow.ports else packets


def _layout(node: Node, network: Network, flows: Sequence[Flow]) -> Hashable:
    """What decides a node's segments, apart from its addresses and its routes to other nodes."""
    routing, found = node.routing, list[Hashable]()
    for family, address in node.address.items():
        found.append(pod_paths.of(node, network, family) if family in network.pods else None)
        found += (routing.arrival_device(address, family), uses_ipvs(node, family))
        found.append(network.has_rules_per_pod and segments.own_pods(node, network, family))
    for flow in (each for each in flows if each.family in node.address):
        if flow.kind == "node-to-pod" and node in flow.senders:
            found += (to.devices for _, to in pod_paths.to_other_pods(node, network, flow))
        if flow.kind == "pod-to-service":
            found.append(services.samples(node, flow.family))
        if flow.kind == "node" and (flow.bound or flow.shared):
            targets = flow.targets
            ways = segments.ways_to(node, targets, flow.family)
            found += ((way.to is targets or way.to, way.device) for way in ways)
            found.append(routing.device_of(flow.address_of(node), flow.family))
            found.append(ranges.intersect(flow.shared, routing.local(flow.family)))
        if flow.balancers:
            found.append(flow.ports[0][0] in node.facts.listening)
    if node.ruleset and (named := diversions.ports_named(node.ruleset)):
        sampled = ranges.of(*(s.port for f in node.address for s in services.samples(node, f)))
        ports = ranges.union([named, sampled, *(f.ports for f in flows if f.kind != "nodeport")])
        found.append(ranges.intersect(ports, ranges.of(*node.facts.listening)))
    return tuple(found)


def _rulesets(node: Node) -> Iterator[Ruleset]:
    """The node's rules now, and after a reboot. A file that fails to load fails on each node."""
    assert node.ruleset is not None
    yield node.ruleset
    for files in saved_files.in_use(node):
        with suppress(InputError):
            yield saved_files.loaded(files, node.ruleset)[0]
    for family in node.address if node.facts.firewalld.state != "absent" else ():
        with suppress(InputError, ValueError):
            yield firewalld_boot.loaded(firewalld_boot.stored_on(node), node.ruleset, [family])


def _relative(way: Way, peers: Ranges, own: int) -> Hashable:
    return () if way.to is peers else way.to, way.device, way.source != own and way.source


def _each(addresses: Ranges) -> Iterator[int]:
    return (value for low, high in addresses for value in range(low, high + 1))
