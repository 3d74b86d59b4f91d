"""Pod traffic that no required flow covers. It counts as unchecked if the rules could block it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kuberemedy.areas.firewall.checks.evidence import cite, finding
from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.cluster import detection, network, segments
from kuberemedy.areas.firewall.model.cluster.checks import Check, check
from kuberemedy.areas.firewall.model.cluster.flows import NEIGHBOURS, Flow
from kuberemedy.areas.firewall.model.cluster.network import Network
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.cluster.segments import Endpoint, Segment
from kuberemedy.areas.firewall.model.fields import DPORT, DST, IN, IPIP, OUT, SPORT, SRC, TCP, UDP
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.state import Host
from kuberemedy.areas.firewall.model.syntax import iptables_syntax
from kuberemedy.areas.firewall.model.traffic import first_packets
from kuberemedy.core.findings import Finding

_MOST_CITED = 4
_MANY_RULES = 1000
_NAME_IT = "If it is Calico, flannel or Cilium, set kuberemedy_cni. Otherwise, put"
_EVERY_PORT = ((1, DPORT.top),)
_ANY_OVERLAY = (
    first_packets(TCP, _EVERY_PORT) | first_packets(UDP, _EVERY_PORT) | first_packets(IPIP)
)


def unchecked(
    node: Node, checks: Sequence[Check], found: Network, nodes: dict[int, Ranges]
) -> Iterator[Finding]:
    """`nodes` has the nodes' addresses in each family that this node was checked in, if known."""
    if found.plugin == "none" or not found.holds_a_cluster:
        return
    checked = {each.flow.family for each in checks if each.flow.kind == "pod-to-pod"}
    if found.plugin is None or not found.is_overlay_known:
        families = {*nodes, *found.pods} if node.is_pasted else {*nodes}
        forwarded = [_forwarded(family, found) for family in families - checked]
        has_pods = bool(found.plugin) or detection.forwards_for_pods(node)
        is_hidden = has_pods and not found.is_overlay_known
        between = [_between(node, family, nodes[family]) for family in nodes if is_hidden]
        tries = ([*forwarded, *each] for each in _cheapest_first(node, between))
        if evidence := next(filter(None, (_blockers(node, each) for each in tries)), None):
            what = "tunnel" if found.plugin else "plugin"
            advice = "Put" if found.plugin else _NAME_IT
            yield finding(
                "firewall.plugin-unknown",
                "kuberemedy_cni",
                f"The network {what} is not recognised, and these rules may block its traffic.",
                f"{advice} its ports in kuberemedy_extra_flows, test a connection between pods,"
                " and set kuberemedy_cni=none.",
                evidence,
                "unchecked",
            )
    if not node.is_pasted:
        for family in found.pods.keys() - nodes.keys():
            if evidence := _blockers(node, [_forwarded(family, found), _neighbours(family)]):
                yield finding(
                    "firewall.flow-undecided",
                    _flow(family).subject,
                    f"These rules may block the pods' IPv{family} traffic, which was not checked"
                    f" because the node has no known IPv{family} address.",
                    "Set kuberemedy_node_address to the node's address of each IP version.",
                    evidence,
                    "unchecked",
                )


def _flow(family: int) -> Flow:
    return Flow("pod-to-pod", None, (), (), (), "pod-to-pod", family)


def _forwarded(family: int, found: Network) -> list[Segment]:
    pods = Endpoint(
        found.pods.get(family) or fields.ORDINARY_ADDRESSES[family], network.ANY_POD_DEVICE
    )
    host = Host(family, local_destinations=(), reverse_path_holds=True)
    return list(segments.connection(_flow(family), "receiver", host, pods, pods))


def _neighbours(family: int) -> list[Segment]:
    anyone = fields.ORDINARY_ADDRESSES[6]
    flow = Flow(NEIGHBOURS, fields.ICMPV6, (), (), (), family=6)
    peers, host = Endpoint(anyone, segments.BETWEEN_NODES), Host(6, reverse_path_holds=True)
    found = segments.neighbours(flow, host, anyone, peers) if family == 6 else ()
    return [each.with_unstated([SRC[6], DST[6]]) for each in found]


def _between(node: Node, family: int, nodes: Ranges) -> list[Segment]:
    """Anything from and to the other nodes. Without their addresses, from and to anyone."""
    host = segments.host_of(node, family) if node.address else Host(family, reverse_path_holds=True)
    peers = nodes or fields.ORDINARY_ADDRESSES[family]
    here = Endpoint(ranges.of(node.address[family]) if node.address else peers)
    others = [
        Endpoint(way.to, segments.devices(way.device))
        for way in node.routing.ways_to(ranges.subtract(peers, host.local_sources), family)
    ]
    unstated = (SPORT, IN, OUT, SRC[family], DST[family])
    ways = (
        segments.crossing(*pair, family) for far in others for pair in ((far, here), (here, far))
    )
    return [
        Segment(_flow(family), "receiver", hooks, packets & _ANY_OVERLAY, host, unstated=unstated)
        for hooks, packets in ways
    ]


def _cheapest_first(node: Node, between: list[list[Segment]]) -> Iterator[list[list[Segment]]]:
    """Trying every port takes a time that grows with the square of the rules. IPIP has none."""
    own = (chain for chain in node.chains() if not iptables_syntax.chain_manager(chain.name))
    if sum(len(chain.rules) for chain in own) > _MANY_RULES:
        tunnel = first_packets(IPIP)
        yield [[replace(s, packets=s.packets & tunnel) for s in each] for each in between]
    yield between


def _blockers(node: Node, tried: list[list[Segment]]) -> list[str]:
    assert node.ruleset is not None
    places = []
    for result in (check(node.ruleset, each) for each in tried if each):
        places += [each.place for each in result.blockages]
        for each in result.uncertainties:
            places += each.blockers or [doubt.place for doubt in each.doubts]
    return [cite(node, place) for place in list(dict.fromkeys(places))[:_MOST_CITED]]
