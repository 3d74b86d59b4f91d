"""What a repair lets through, and its rules' text, in the order in which iptables prints it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

from kuberemedy.firewall.cluster.checks import Blockage
from kuberemedy.firewall.cluster.flows import NEIGHBOURS
from kuberemedy.firewall.model import fields, ranges
from kuberemedy.firewall.model.fields import DPORT, DST, SPORT, SRC
from kuberemedy.firewall.model.packets import Field, union
from kuberemedy.firewall.model.ranges import Ranges
from kuberemedy.firewall.model.ruleset import CONNTRACK_PRIORITY, Rule, Table
from kuberemedy.firewall.model.shadow import everything_matched
from kuberemedy.firewall.readers import nft, options
from kuberemedy.firewall.readers.rules import make_rule
from kuberemedy.firewall.repair import placement
from kuberemedy.firewall.repair.placement import CannotMendError
from kuberemedy.firewall.syntax import chain_edits, iptables_syntax

# `original` is the destination port as it was sent, before DNAT.
PortKind = Literal["dport", "sport", "original"]

# A rule for each node, on each node, would grow with the square of the fleet.
MOST_NETWORKS = 32
_LEADING_SOURCE = re.compile(r"(! )?-s \S+ ")


@dataclass(frozen=True)
class Opening:
    """What one ACCEPT matches. An empty network or range is any."""

    label: str
    family: int
    source: str = ""
    destination: str = ""
    protocol: int | None = None
    ports: str = ""
    port_kind: PortKind = "dport"
    is_established: bool = False
    icmp_type: int | None = None

    @property
    def is_plain(self) -> bool:
        return self.port_kind == "dport" and not self.is_established and self.icmp_type is None

    @property
    def unique_label(self) -> str:
        return f"{self.label} {chain_edits.digest(self.iptables_text())[:6]}"

    def short(self, network: str) -> str:
        return network.removesuffix(f"/{fields.ADDRESS_BITS[self.family]}")

    def rule(self, table: Table) -> Rule:
        if table.takes_native_rules:
            return nft.make_native_rule(self._native_text(table), table)
        return make_rule(self.iptables_text(), ())

    def iptables_matches(self) -> str:
        words = [
            f"-s {self.source}" * bool(self.source),
            f"-d {self.destination}" * bool(self.destination),
        ]
        if self.protocol is not None:
            name, span = fields.protocol_name(self.protocol), self.ports.replace("-", ":")
            match = f"-m {name} --{self.port_kind}"
            if self.port_kind == "original":
                match = "-m conntrack --ctstate DNAT --ctorigdstport"
            words += [f"-p {name}", f"{match} {span}" * bool(span)]
        words.append(f"-m icmp6 --icmpv6-type {self.icmp_type}" * bool(self.icmp_type))
        words.append("-m conntrack --ctstate ESTABLISHED" * self.is_established)
        return " ".join(filter(None, words))

    def iptables_text(self) -> str:
        comment = f"-m comment --comment {iptables_syntax.quote(self.label)}"
        return f"{self.iptables_matches()} {comment} -j ACCEPT".lstrip()

    def _native_text(self, table: Table) -> str:
        ip = "ip" if self.family == 4 else "ip6"
        sides = (("saddr", self.source), ("daddr", self.destination))
        words = [f"{ip} {side} {self.short(network)}" for side, network in sides if network]
        if not words and table.family is None:
            words = [
                f"meta protocol {ip}"
                if table.nft_family == "netdev"
                else f"meta nfproto ipv{self.family}"
            ]
        if self.protocol is not None:
            name = fields.protocol_name(self.protocol)
            if self.ports and self.port_kind != "original":
                words.append(f"{name} {self.port_kind} {self.ports}")
            else:
                words.append(f"meta l4proto {name}")
                words += [f"ct status dnat ct original proto-dst {self.ports}"] * bool(self.ports)
        words += [f"icmpv6 type {self.icmp_type}"] * bool(self.icmp_type)
        words += ["ct state established"] * self.is_established
        return " ".join([*words, f'counter accept comment "{self.unique_label}"'])


def gathered(values: Ranges, subnets: Collection[tuple[int, int]], family: int) -> Ranges:
    """Addresses too scattered for a rule each, with the rest of the subnets that they are on."""
    if not any(islice(ranges.prefixes(values, SRC[family].top), MOST_NETWORKS, None)):
        return values
    return ranges.merge([*values, *(s for s in subnets if ranges.subtract((s,), values) != (s,))])


def needed(
    blockages: Sequence[Blockage],
    *,
    pods: Ranges,
    nodes: Ranges,
    subnets: Collection[tuple[int, int]],
) -> list[Opening]:
    """Just what is blocked. The blockages are of one flow and stage, at one rule.

    `nodes` are the networks that the operator gave for the nodes, if any.
    """
    leg, outcome, _ = blockages[-1]
    flow, family = leg.flow, leg.flow.family
    blocked = union(blockage.outcome.packets for blockage in blockages)
    if flow.name == NEIGHBOURS:
        # From any address: the routers need it too.
        any_message = Opening(f"kuberemedy: {flow.name}", family, protocol=flow.protocol)
        return [replace(any_message, icmp_type=kind) for kind in fields.NEIGHBOUR_MESSAGES]

    def addresses(field: Field) -> list[str]:
        is_pods = flow.kind != "node" and "FORWARD" in leg.hooks
        if field is not leg.peer_field and not is_pods:
            return [""]
        if field in leg.unstated and flow.kind == "pod-to-pod":
            raise CannotMendError("The pods' network is not known. Set kuberemedy_pod_cidr.")
        values = leg.peers_in(blocked) if field is leg.peer_field else blocked.values(field)
        values = () if field in leg.unstated else values
        if flow.kind == "pod-to-pod" or (
            flow.kind == "pod-to-node" and ranges.intersect(values, pods)
        ):
            values = pods  # A node is given new blocks of pod addresses as it needs them.
        elif flow.outside and not ranges.subtract(
            flow.outside, ranges.union([values, leg.host.local_sources])
        ):
            values = ranges.union([values, flow.outside])
        # A stated network that holds a blocked node is opened whole, for the nodes to come.
        values = ranges.union([values, tuple(n for n in nodes if ranges.intersect((n,), values))])
        return _networks(gathered(values, subnets, family), family)

    is_reply = leg.stage == "reply"
    kind: PortKind = "sport" if is_reply else "dport"
    ports = blocked.values(SPORT if is_reply else DPORT) if flow.ports else ()
    if flow.ports and outcome.state.dnat:
        kind, ports = "original", flow.ports
    base = placement.base_chain(outcome)
    is_early = base.hook in ("PREROUTING", "OUTPUT") and base.priority < CONNTRACK_PRIORITY
    is_tracked = not (is_early or base.hook == "INGRESS" or outcome.state.untracked)
    label = f"kuberemedy: {flow.name}{' replies' * is_reply}"
    is_established = leg.stage != "first" and is_tracked
    return [
        Opening(label, family, source, destination, flow.protocol, span, kind, is_established)
        for source in addresses(SRC[family])
        for destination in addresses(DST[family])
        for span in fields.ports_text(ports).split(",")
    ]


def narrowed(rule: Rule, cluster: Ranges, family: int) -> list[str]:
    """The operator's rule, for those of its sources that are the cluster's; or nothing."""
    sources = everything_matched(rule, family).values(SRC[family])
    if not cluster or not ranges.subtract(sources, cluster):
        return [rule.text]
    leading = _LEADING_SOURCE.match(rule.text)
    rest = rule.text[leading.end() if leading else 0 :]
    if any(option.name == "-s" for option in options.split(rest).basic):
        return []
    return [f"-s {c} {rest}" for c in fields.cidrs(ranges.intersect(sources, cluster), family)]


def _networks(values: Ranges, family: int) -> list[str]:
    if not values or not ranges.subtract(fields.ORDINARY_ADDRESSES[family], values):
        return [""]
    return fields.cidrs(values, family)
