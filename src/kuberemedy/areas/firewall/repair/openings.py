"""What a repair allows, and the text of its rules, word for word as iptables will print them."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

from kuberemedy.areas.firewall.model import blocking, describe, fields, placeholders, ranges
from kuberemedy.areas.firewall.model.actions import Meaning
from kuberemedy.areas.firewall.model.cluster.checks import Blockage
from kuberemedy.areas.firewall.model.cluster.flows import NEIGHBOURS
from kuberemedy.areas.firewall.model.cluster.segments import Segment
from kuberemedy.areas.firewall.model.conditions import Header
from kuberemedy.areas.firewall.model.fields import DPORT, DST, SPORT, SRC
from kuberemedy.areas.firewall.model.firewalld.rich_rules import Match
from kuberemedy.areas.firewall.model.packets import Field, PacketSet, union
from kuberemedy.areas.firewall.model.placeholders import Placeholder
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.readers import nft
from kuberemedy.areas.firewall.model.readers.options import split
from kuberemedy.areas.firewall.model.readers.rules import make_rule
from kuberemedy.areas.firewall.model.ruleset import CONNTRACK_PRIORITY, Rule, Table
from kuberemedy.areas.firewall.model.shadow import everything_matched
from kuberemedy.areas.firewall.model.syntax import chain_edits, iptables_syntax
from kuberemedy.areas.firewall.repair.need import Addresses
from kuberemedy.areas.firewall.repair.placement import CannotRepairError

# `original` is the destination port as it was sent, before DNAT.
PortKind = Literal["dport", "sport", "original"]

# A rule for each node, on each node, would grow with the square of the fleet.
_MOST_NETWORKS = 256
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
    # Those that stand in `source` and `destination`.
    placeholders: tuple[Placeholder, ...] = ()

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
            return self._read(self._native_text(table), lambda t: nft.make_native_rule(t, table))
        return self.iptables_rule(self.iptables_text())

    def iptables_rule(self, text: str) -> Rule:
        """The rule for a text that is one way to write this opening."""
        return self._read(text, lambda each: make_rule(each, ()))

    def _read(self, text: str, reader: Callable[[str], Rule]) -> Rule:
        """In the model, a placeholder matches every address that may be put in its place."""
        if not self.placeholders:
            return reader(text)
        readable = text
        for each in self.placeholders:
            readable = readable.replace(each.text, "0.0.0.0/0" if self.family == 4 else "::/0")
        rule = reader(readable)
        tests = (Header(each.field, each.candidates) for each in self.placeholders)
        meaning = Meaning((*tests, *rule.meaning.conditions), *rule.meaning[1:])
        return replace(rule, text=text, interpret=lambda: meaning)

    def described(self) -> str:
        """In the words of `describe.traffic`."""
        is_reply = self.port_kind == "sport"
        ports = fields.ports(self.ports) if self.ports and not is_reply else ()
        words = ["established"] if self.is_established else []
        words.append(describe.service(self.protocol, ports))
        words += ["from", self.short(self.source) or "this node"]
        words += ["port", self.ports] if is_reply else []
        words += ["to", self.short(self.destination)] if self.destination else []
        return " ".join(words)

    def rich_match(self) -> Match:
        if not self.is_plain or not (self.source or self.destination or self.protocol):
            raise CannotRepairError("No rich rule of firewalld can match only this flow.")
        return Match(self.family, self.source, self.destination, self.protocol, self.ports)

    def iptables_matches(self) -> str:
        name = "" if self.protocol is None else fields.protocol_name(self.protocol)
        port = f"-m {name} --{self.port_kind}"
        if self.port_kind == "original":
            port = "-m conntrack --ctstate DNAT --ctorigdstport"
        options = {
            "-s": self.source,
            "-d": self.destination,
            "-p": name,
            port: self.ports.replace("-", ":"),
            "-m icmp6 --icmpv6-type": self.icmp_type,
            "-m conntrack --ctstate": "ESTABLISHED" if self.is_established else "",
        }
        return option_text(options)

    def iptables_text(self) -> str:
        comment = f"-m comment --comment {iptables_syntax.quote(self.label)}"
        return f"{self.iptables_matches()} {comment} -j ACCEPT".lstrip()

    def _native_text(self, table: Table) -> str:
        ip = "ip" if self.family == 4 else "ip6"
        name = "" if self.protocol is None else fields.protocol_name(self.protocol)
        options: dict[str, object] = {}
        if not (self.source or self.destination) and table.family is None:
            is_netdev = table.nft_family == "netdev"
            options["meta"] = f"protocol {ip}" if is_netdev else f"nfproto ipv{self.family}"
        options[f"{ip} saddr"] = self.short(self.source)
        options[f"{ip} daddr"] = self.short(self.destination)
        if self.ports and self.port_kind != "original":
            options[f"{name} {self.port_kind}"] = self.ports
        else:
            options |= {"meta l4proto": name, "ct status dnat ct original proto-dst": self.ports}
        options["icmpv6 type"] = self.icmp_type
        options["ct state"] = "established" if self.is_established else ""
        return f'{option_text(options)} counter accept comment "{self.unique_label}"'.lstrip()


def option_text(options: Mapping[str, object]) -> str:
    """Each option that has a value, followed by that value."""
    return " ".join(f"{option} {value}" for option, value in options.items() if value)


def needed(
    blockages: Sequence[Blockage], known: Addresses, *, names_both_ends: bool = False
) -> list[Opening]:
    """Openings for just the blocked packets. The blockages are of one flow, stage and rule."""
    segment, outcome, _ = blockages[-1]
    flow, family = segment.flow, segment.flow.family
    blocked = union(blockage.outcome.packets for blockage in blockages)
    if flow.name == NEIGHBOURS:
        # From any address: the routers need it too.
        any_message = Opening(f"kuberemedy: {flow.name}", family, protocol=flow.protocol)
        return [replace(any_message, icmp_type=kind) for kind in fields.NEIGHBOUR_MESSAGES]

    is_pods = not flow.is_between_nodes and "FORWARD" in segment.hooks
    # After DNAT, the destination is no longer the one that was sent to.
    is_both = is_pods or flow.is_to_services or (names_both_ends and not outcome.state.dnat)
    named = [end for end in (SRC[family], DST[family]) if is_both or end is segment.peer_field]
    unknown = {
        end: placeholders.of(segment, end) for end in named if known.is_unknown(segment, end)
    }
    if unknown and flow.kind == "pod-to-pod":
        raise CannotRepairError("The pod network is not known. Set kuberemedy_pod_cidr.")

    def addresses(field: Field) -> list[str]:
        if field in unknown:
            return [unknown[field].text]
        return _networks(segment, field, blocked, known) if field in named else [""]

    is_reply = segment.stage == "reply"
    kind: PortKind = "sport" if is_reply else "dport"
    ports = blocked.values(SPORT if is_reply else DPORT) if flow.ports else ()
    if flow.ports and outcome.state.dnat:
        kind, ports = "original", flow.ports
    base = blocking.base_chain(outcome)
    is_early = base.hook in ("PREROUTING", "OUTPUT") and base.priority < CONNTRACK_PRIORITY
    is_tracked = not (is_early or base.hook == "INGRESS" or outcome.state.untracked)
    label = f"kuberemedy: {flow.name} replies" if is_reply else f"kuberemedy: {flow.name}"
    is_established = segment.stage != "first" and is_tracked
    common = Opening(
        label,
        family,
        protocol=flow.protocol,
        port_kind=kind,
        is_established=is_established,
        placeholders=tuple(unknown.values()),
    )
    return [
        replace(common, source=source, destination=destination, ports=span)
        for source in addresses(SRC[family])
        for destination in addresses(DST[family])
        for span in fields.ports_text(ports).split(",")
    ]


def narrowed(rule: Rule, wanted: Sequence[Opening], family: int) -> list[str]:
    """The operator's rule, limited to the wanted sources. Empty if it cannot be limited."""
    if any(each.placeholders for each in wanted):
        return []  # Those commands are run once for each address, and a rule moves only once.
    if not all(each.source for each in wanted):
        return [rule.text]
    sources = everything_matched(rule, family).values(SRC[family])
    kept = ranges.intersect(sources, fields.networks((each.source for each in wanted), family))
    if kept == sources:
        return [rule.text]
    leading = _LEADING_SOURCE.match(rule.text)
    rest = rule.text[leading.end() if leading else 0 :]
    if any(option.name == "-s" for option in split(rest).basic):
        return []
    return [f"-s {cidr} {rest}" for cidr in fields.cidrs(kept, family)]


def _networks(segment: Segment, field: Field, blocked: PacketSet, known: Addresses) -> list[str]:
    flow, family = segment.flow, segment.flow.family
    values = segment.peers_in(blocked) if field is segment.peer_field else blocked.values(field)
    with_own = ranges.union([values, segment.host.local_sources])
    if field is segment.peer_field and flow.outside and not ranges.subtract(flow.outside, with_own):
        values = ranges.union([values, flow.outside])
    values = known.with_future_peers(segment, field, values)
    if not ranges.subtract(fields.ORDINARY_ADDRESSES[family], values):
        return [""]
    return fields.cidrs(_summarised(values, known.subnets[family], family), family)


def _summarised(values: Ranges, subnets: Collection[tuple[int, int]], family: int) -> Ranges:
    """If the addresses would take too many rules, gives their subnets. That needs --allow."""
    if not any(islice(ranges.prefixes(values, SRC[family].top), _MOST_NETWORKS, None)):
        return values
    return ranges.merge([*values, *(s for s in subnets if ranges.subtract((s,), values) != (s,))])
