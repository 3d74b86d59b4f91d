"""Chooses the probe that verifies each repair, from a source that was really blocked."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from kuberemedy.areas.firewall.model import describe, fields, marks, ranges
from kuberemedy.areas.firewall.model.cluster import pod_chains, pod_paths, segments
from kuberemedy.areas.firewall.model.cluster.checks import (
    PASS_OR_BLOCK,
    Blockage,
    Check,
    is_denied_by_policy,
)
from kuberemedy.areas.firewall.model.cluster.flows import ENDPOINT, NEIGHBOURS, OVERLAYS, Flow
from kuberemedy.areas.firewall.model.cluster.network import Network
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.cluster.segments import Endpoint
from kuberemedy.areas.firewall.model.fields import DPORT, DST, PROTOCOL, SPORT
from kuberemedy.areas.firewall.model.packets import PacketSet, union, where
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.ruleset import Ruleset
from kuberemedy.areas.firewall.model.state import State
from kuberemedy.areas.firewall.model.traffic import first_packets
from kuberemedy.areas.firewall.model.verdict import judge
from kuberemedy.areas.firewall.model.walk import Walk
from kuberemedy.core.plan import Verification

_EVERY_PORT = ((1, DPORT.top),)
_PODS_TRIED = 3
_PEERS_TRIED = 10
# Raw sockets cannot forge a valid packet of these, and conntrack would call ours INVALID.
_NOT_PROBED = (fields.ICMP, fields.ICMPV6, fields.SCTP, 33, 47, 136)


class NodeAfter(NamedTuple):
    """A node after its steps."""

    ruleset: Ruleset | None
    # Each blocked flow, with the id of the step that fixes it, if one does.
    blocked: Mapping[Flow, tuple[Check, str | None]]
    # The node that the checks were made on: itself, or an equivalent one.
    examined: Node


class End(NamedTuple):
    node: Node
    address: int
    is_pod: bool = False
    # If it is neither the node nor a pod of it.
    name: str = ""

    def __str__(self) -> str:
        return self.name or (f"a pod on {self.node.name}" if self.is_pod else self.node.name)


class _Option(NamedTuple):
    probe: Verification
    needs: list[str]
    source: End
    target: End


class Verifier:
    def __init__(self, nodes: Mapping[Node, NodeAfter], network: Network) -> None:
        self._nodes = nodes
        self._network = network
        self._orders: dict[tuple[Flow, bool], dict[Node, None]] = {}
        self._peers: dict[tuple[Check, str], Ranges] = {}
        # Probes start from few nodes, and end on each in turn.
        self._rules_of = lru_cache(2 * _PEERS_TRIED)(self._real_rules)

    def probes(self, node: Node, checked: Check) -> Iterator[tuple[Verification, list[str]]]:
        """A verification for each direction that was blocked, with the steps that it needs."""
        special = self._through_balancers if checked.flow.balancers else self._to_no_node
        if found := list(special(node, checked)):
            yield from found
            return
        for role in dict.fromkeys(each.segment.role for each in checked.blockages):
            blockages = [each for each in checked.blockages if each.segment.role == role]
            options = []
            for option in self._options(node, checked, blockages):
                options.append(option)
                if not option.needs or len(options) == _PEERS_TRIED:
                    break
            if not options:
                way = "in" if role == "receiver" else "out"
                yield (
                    Verification(description=f"{checked.flow.name} {checked.flow.service} {way}"),
                    [],
                )
                continue
            # Two pods on one node would not test the path between nodes.
            is_pods = checked.flow.kind == "pod-to-pod"
            best = min(
                options, key=lambda o: (is_pods and o.source.node is o.target.node, len(o.needs))
            )
            yield best.probe, best.needs
            if is_pods and role == "receiver":
                yield from ((denial, []) for denial in self._denial(checked.flow, best))

    def _through_balancers(
        self, node: Node, checked: Check
    ) -> Iterator[tuple[Verification, list[str]]]:
        """We cannot send as a load balancer, and its address may be a guess. So we use it."""
        for front in checked.flow.balancers:
            steps = {
                user: [
                    step
                    for flow, (_, step) in self._nodes[user].blocked.items()
                    if flow.name == ENDPOINT
                ]
                for user in front.users
            }
            usable = [user for user in front.users if None not in steps[user]] or front.users
            user = min(usable, key=lambda each: len(steps[each]))
            probe = {"destination": front.host, "port": front.port, "arrives_here": False}
            text = f"a connection from {user.name} through the load balancer {front}"
            check = Verification(
                description=text, source=user.name, probe={**probe, "through_balancer": True}
            )
            yield check, list(filter(None, steps[user]))

    def _to_no_node(self, node: Node, checked: Check) -> Iterator[tuple[Verification, list[str]]]:
        """A packet for a Service or a load balancer. The new rule must count it."""
        flow, family = checked.flow, checked.flow.family
        if node.is_pasted or not (flow.is_to_services or not flow.receivers):
            return
        blocked = union(each.outcome.packets for each in checked.blockages)
        senders = [End(node, node.address[family])]
        if flow.is_to_services:
            # A datagram needs no answer, and the Service's pods may be behind another fault.
            blocked = blocked & where(PROTOCOL, ranges.of(fields.UDP)) or blocked
            senders = self._pods(node, family)
        elif checked.blockages[0].segment.stage != "first":
            return
        sample = blocked.sample()
        protocol, port, address = sample[PROTOCOL], sample.get(DPORT, 0), sample[DST[family]]
        if flow.kind == "pod-to-service":
            # The new rule is for every protocol, and comes before any NetworkPolicy.
            target = End(node, address, name="a Service")
            for source in senders[:1]:
                yield _probe(flow, source, target, fields.UDP, port, arrives_here=False), []
            return
        if not flow.is_to_services:
            way = node.routing.ways_to(ranges.of(address), family)[0]
            senders = [End(node, flow.source_of(node, way.source))]
        is_service = flow.is_to_services or flow.is_translated
        target = End(node, address, name="a Service" if is_service else "the load balancer")
        for source in senders if protocol not in _NOT_PROBED else ():
            if self._passes(flow, source, target, protocol, port):
                yield _probe(flow, source, target, protocol, port, arrives_here=False), []
                return

    def _denial(self, flow: Flow, allowed: _Option) -> Iterator[Verification]:
        """A connection between the same two pods that NetworkPolicy denies, if there is one."""
        source, target = allowed.source, allowed.target
        for node in dict.fromkeys([target.node, source.node]):
            walk = self._walk(node, flow, source, target, first_packets(fields.TCP, _EVERY_PORT))
            if walk is None:
                continue
            by_policy = union(o.packets for o in walk.outcomes if is_denied_by_policy(o))
            if denied := judge(walk, PASS_OR_BLOCK).certain[1] & by_policy:
                port = denied.sample()[DPORT]
                yield _probe(flow, source, target, fields.TCP, port, is_denied=True)
                return

    def _walk(
        self, node: Node, flow: Flow, source: End, target: End, packets: PacketSet
    ) -> Walk | None:
        """None if the node is not read, or has no route for it."""
        ruleset = self._rules_of(node)
        near, far = (_endpoint(node, end, flow.family, flow.kind) for end in (source, target))
        if ruleset is None or near is None or far is None:
            return None
        hooks, between = segments.crossing(near, far, flow.family)
        walk = Walk(ruleset, segments.host_of(node, flow.family))
        return walk.follow(between & packets, hooks, State(marks.on_arrival(ruleset, hooks)))

    def _real_rules(self, node: Node) -> Ruleset | None:
        """A probe is between real pods, so it meets their own chains."""
        ruleset, _, examined = self._nodes[node]
        if not (ruleset and examined.is_digested and pod_chains.are_in(ruleset)):
            return ruleset
        real = node.in_full().ruleset
        return pod_chains.restored(ruleset, real) if real else ruleset

    def _options(self, node: Node, checked: Check, blockages: list[Blockage]) -> Iterator[_Option]:
        flow, (segment, outcome, _) = checked.flow, blockages[0]
        sample = outcome.packets.sample()
        protocol = sample[PROTOCOL]
        field = SPORT if segment.stage == "reply" else DPORT
        port = sample.get(field, 0)
        if flow.is_to_pods and not flow.is_from_pods:
            port = outcome.packets.values(field)[-1][0]  # No pod's own rule names the highest.
        if protocol in _NOT_PROBED or node.is_pasted or flow.is_to_services:
            return
        is_receiver = segment.role == "receiver"
        if (checked, segment.role) not in self._peers:
            blocked = (b.outcome.packets.values(b.segment.peer_field) for b in blockages)
            self._peers[checked, segment.role] = ranges.union(blocked)
        peers = self._peers[checked, segment.role]
        for other in self._others(node, flow, is_receiver):
            needs = self._needs(node, other, flow, is_receiver)
            if needs is None or (other is node and flow.is_with_others):
                continue
            pair = (other, node) if is_receiver else (node, other)
            for source, target in self._ends(flow, *pair):
                peer = self._as_examined(node, source if is_receiver else target, flow.family)
                was_blocked = ranges.contains(peers, peer)
                if flow.is_from_pods and is_receiver and other is not node:
                    # A masqueraded pod arrives as its node.
                    seen_as = End(other, other.address[flow.family])
                    peer = self._as_examined(node, seen_as, flow.family)
                    was_blocked |= ranges.contains(peers, peer)
                if was_blocked and self._passes(flow, source, target, protocol, port):
                    probe = _probe(flow, source, target, protocol, port, arrives_here=is_receiver)
                    yield _Option(probe, needs, source, target)
                    break

    def _others(self, node: Node, flow: Flow, is_receiver: bool) -> Iterator[Node]:
        """Probing from few nodes keeps the calls few, and the control plane probes anyway."""
        if flow.stays_on_the_node:
            yield node
            return
        if (flow, is_receiver) not in self._orders:
            ends = flow.senders if is_receiver else flow.receivers
            in_order = sorted(ends, key=lambda each: "control-plane" not in each.roles)
            self._orders[flow, is_receiver] = dict.fromkeys(in_order)
        order = self._orders[flow, is_receiver]
        itself = [node] if node in order else []
        yield from itself if flow.kind == "pod-to-node" else ()
        yield from (each for each in order if each is not node)
        yield from itself if flow.kind != "pod-to-node" else ()

    def _as_examined(self, node: Node, end: End, family: int) -> int:
        """The address that plays this end's part for the node that was examined."""
        examined = self._nodes[node].examined
        if examined.name == node.name:
            return end.address
        counterpart = {node: examined, examined: node}.get(end.node, end.node)
        if counterpart is end.node:
            return end.address
        if not end.is_pod:
            return (
                counterpart.address[family]
                if end.address == end.node.address[family]
                else end.address
            )
        ours, theirs = (
            segments.own_pods(each, self._network, family) for each in (end.node, counterpart)
        )
        is_swapped = ours != theirs and ranges.contains(ours, end.address)
        return theirs[0][0] if is_swapped and theirs else end.address

    def _needs(self, node: Node, other: Node, flow: Flow, is_receiver: bool) -> list[str] | None:
        """The steps that the probe needs. None if the other end would still be blocked."""
        needs = []
        for end in dict.fromkeys([other, node]):
            for each, (checked, step) in self._nodes[end].blocked.items():
                blocks_far_end = any(
                    (b.segment.role == "receiver") != is_receiver for b in checked.blockages
                )
                is_carrier = (
                    flow.is_to_pods
                    and other is not node
                    and (each.kind == flow.kind or each.name in OVERLAYS)
                )
                is_carrier |= (each.name, flow.family) == (NEIGHBOURS, 6) and end is not node
                # A masqueraded pod arrives as its node, so it needs the node's flow too.
                is_same = (each.protocol, each.ports) == (flow.protocol, flow.ports) and (
                    each is flow or (flow.kind, each.kind) == ("pod-to-node", "node")
                )
                if is_carrier or (end is not node and is_same and blocks_far_end):
                    if step is None:
                        return None
                    needs.append(step)
                elif end is not node and each is flow and flow.name in OVERLAYS and step:
                    needs.append(step)  # An overlay works only if both ends are open.
        return needs

    def _ends(self, flow: Flow, sender: Node, receiver: Node) -> Iterator[tuple[End, End]]:
        family = flow.family
        targets = [End(receiver, flow.address_of(receiver))]
        if flow.shared:
            # Only the node that has a virtual IP now can be reached at it.
            own = ranges.union([receiver.routing.local(family), fields.MULTICAST[family]])
            targets = [End(receiver, low) for low, _ in ranges.intersect(flow.shared, own)]
        if flow.is_to_pods:
            targets = self._pods(receiver, family)
        for target in targets:
            if flow.is_to_pods and not flow.is_from_pods:
                route = sender.routing.route_to(target.address, family)
                yield End(sender, pod_paths.source_by(sender, route, family)), target
            elif not flow.is_between_nodes:
                yield from ((pod, target) for pod in self._pods(sender, family) if pod != target)
            elif sender is receiver:
                yield target, target
            else:
                way = segments.ways_to(sender, ranges.of(target.address), family)[0]
                yield End(sender, flow.source_of(sender, way.source)), target

    def _pods(self, node: Node, family: int) -> list[End]:
        if self._network.plugin == "cilium":
            return []  # Its policy is in eBPF, so we cannot tell which pods may talk.
        found = ranges.intersect(
            fields.networks(node.facts.pods, family), self._network.pods.get(family, ())
        )
        addresses = [value for low, high in found for value in range(low, high + 1)]
        return [End(node, address, is_pod=True) for address in addresses[:_PODS_TRIED]]

    def _passes(self, flow: Flow, source: End, target: End, protocol: int, port: int) -> bool:
        """A probe that NetworkPolicy denies, or that has no route, would undo a correct change."""
        for node in dict.fromkeys([source.node, target.node]):
            if self._nodes[node].ruleset is None:
                return False
            if flow.is_between_nodes or (flow.kind == "pod-to-node" and node is not source.node):
                continue
            walk = self._walk(node, flow, source, target, first_packets(protocol, ranges.of(port)))
            if walk is None:
                return False
            if union(o.packets for o in walk.outcomes) - judge(walk, PASS_OR_BLOCK).certain[0]:
                return False
        return True


def _endpoint(node: Node, end: End, family: int, kind: str) -> Endpoint | None:
    if end.node is node and not end.is_pod:
        return Endpoint(ranges.of(end.address))
    route = node.routing.route_to(end.address, family)
    if kind == "pod-to-pod" and (route is None or route.is_default or route.device is None):
        return None
    return segments.behind_its_route(node, end.address, family)


def _probe(
    flow: Flow,
    source: End,
    target: End,
    protocol: int,
    port: int,
    *,
    arrives_here: bool = True,
    is_denied: bool = False,
) -> Verification:
    has_port = protocol in fields.PORT_PROTOCOLS
    service = describe.service(protocol, ranges.of(port) if has_port else ())
    sender, receiver = (fields.address_text(end.address, flow.family) for end in (source, target))
    text = f"{service} from {source} ({sender}) to {target} ({receiver})"
    probe = {
        "protocol": protocol,
        "port": port if has_port else None,
        "source": sender,
        "destination": receiver,
        "from_pod": source.is_pod,
        "to_pod": target.is_pod,
        "arrives_here": arrives_here,
    }
    if is_denied:
        text, probe["is_denied"] = f"{text}, which NetworkPolicy denies", True
    description = text if arrives_here else f"{text}, outbound"
    return Verification(description=description, source=source.node.name, probe=probe)
