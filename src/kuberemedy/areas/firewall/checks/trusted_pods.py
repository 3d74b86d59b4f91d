"""Finds nodes where an earlier release trusted the pods' network, and closed no port."""

from collections.abc import Iterator, Sequence
from shlex import quote

from kuberemedy.areas.firewall.checks.evidence import finding
from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.cluster.checks import Check
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.fields import DST, IN, SRC
from kuberemedy.areas.firewall.model.firewalld import layout, pod_access, rich_rules
from kuberemedy.areas.firewall.model.firewalld.config import Zone
from kuberemedy.areas.firewall.model.firewalld.layout import TRUSTED
from kuberemedy.areas.firewall.model.firewalld.rich_rules import Match
from kuberemedy.areas.firewall.model.packets import where
from kuberemedy.areas.firewall.model.ruleset import Table
from kuberemedy.areas.firewall.model.traffic import first_packets
from kuberemedy.core.findings import Finding

_ADVICE = (
    "Run these commands. They leave only the cluster's own ports open to pods, and need no reload."
    " If pods use another port, such as a metrics exporter's, add an accept for it too."
)


def examine(node: Node, checks: Sequence[Check]) -> Iterator[Finding]:
    running = node.facts.firewalld.runtime
    trusted = running.zones.get(TRUSTED, Zone()).sources if running else []
    table = next((t for t in node.tables if t.is_native and layout.is_firewallds(t)), None)
    if not (table and layout.has_priorities(table)):
        return
    for network, run in node.trusted_networks.items():
        if network in trusted and _is_open(table, network):
            summary = f"Pods ({network}) can reach every port of this node."
            remedy = "\n".join([_ADVICE, *_commands(checks, network)])
            evidence = [f"Run {run} made {network} a source of firewalld's zone {TRUSTED}."]
            yield finding("firewall.pods-reach-every-port", network, summary, remedy, evidence)


def _is_open(table: Table, network: str) -> bool:
    """Whether the zone's target still accepts what no rule names."""
    family, addresses = fields.network(network)
    sent = where(SRC[family], addresses) & where(IN, fields.interfaces_except("lo"))
    for outcome in pod_access.outcomes_in(table, sent & first_packets(fields.TCP), family, "INPUT"):
        owner = layout.owner_of(outcome.place.chain) if outcome.place else None
        if outcome.verdict == "accept" and not (owner and owner.part):
            return True
    return False


def _commands(checks: Sequence[Check], network: str) -> Iterator[str]:
    family = fields.network(network)[0]
    served = (
        each.flow for each in checks if any(segment.role == "receiver" for segment in each.segments)
    )
    needed = [Match(family, network, protocol=fields.ICMP_OF[family])]
    needed += (
        Match(family, network, protocol=flow.protocol, ports=span)
        for flow in served
        if (flow.kind, flow.family) == ("pod-to-node", family) and not flow.is_to_services
        for span in fields.ports_text(flow.ports).split(",")
    )
    to_node = (each for each in checks if each.flow.kind == "pod-to-node")
    to_services = (s for c in to_node for s in c.segments if c.flow.is_to_services)
    addresses = (s.packets.values(DST[family]) for s in to_services if s.flow.family == family)
    needed += (Match(family, network, to) for to in fields.cidrs(ranges.union(addresses), family))
    rules = [*(each.rule("accept") for each in needed), rich_rules.closing_rule(network, family)]
    options = " ".join(f"--add-rich-rule={quote(rule)}" for rule in rules)
    yield from (f"firewall-cmd{scope} --zone={TRUSTED} {options}" for scope in ("", " --permanent"))
