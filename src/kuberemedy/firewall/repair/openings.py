"""The text of the rules that a repair adds, in the order in which iptables prints them back."""

import re
from collections.abc import Sequence

from kuberemedy.firewall.cluster.checks import Blockage
from kuberemedy.firewall.model import fields, ranges
from kuberemedy.firewall.model.fields import DPORT, DST, SPORT, SRC
from kuberemedy.firewall.model.packets import Field, union
from kuberemedy.firewall.model.ranges import Ranges
from kuberemedy.firewall.model.ruleset import Rule
from kuberemedy.firewall.model.shadow import everything_matched
from kuberemedy.firewall.readers import options
from kuberemedy.firewall.repair.placement import CannotMendError
from kuberemedy.firewall.syntax import iptables_syntax

_LEADING_SOURCE = re.compile(r"(! )?-s \S+ ")


def new_rules(blockages: Sequence[Blockage], *, pods: Ranges, nodes: Ranges) -> list[str]:
    """Rules for just what is blocked. The blockages are of one flow and stage, at one rule.

    `nodes` are the networks that the operator gave for the nodes, if any.
    """
    leg, outcome, place = blockages[-1]
    flow, family = leg.flow, leg.flow.family
    blocked = union(blockage.outcome.packets for blockage in blockages)

    def addresses(field: Field) -> list[str]:
        is_pods = flow.kind != "node" and "FORWARD" in leg.hooks
        if field is not leg.peer_field and not is_pods:
            return [""]
        if field in leg.unstated and flow.kind == "pod-to-pod":
            raise CannotMendError("The pods' network is not known. Set kuberemedy_pod_cidr.")
        values = () if field in leg.unstated else blocked.values(field)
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
        return _address_options("-s" if field is SRC[family] else "-d", values, family)

    is_reply = leg.stage == "reply"
    services = [""] if flow.protocol is None else [f"-p {fields.protocol_name(flow.protocol)}"]
    if flow.ports and outcome.state.dnat:
        match = "-m conntrack --ctstate DNAT --ctorigdstport"
        services = [f"{services[0]} {match} {span}" for span in _spans(flow.ports)]
    elif flow.ports:
        match = f"-m {services[0][3:]} {'--sport' if is_reply else '--dport'}"
        ports = blocked.values(SPORT if is_reply else DPORT)
        services = [f"{services[0]} {match} {span}" for span in _spans(ports)]
    # The raw table comes before connection tracking.
    is_tracked = place.table.name != "raw" and not outcome.state.untracked
    state = "-m conntrack --ctstate ESTABLISHED" if leg.stage != "first" and is_tracked else ""
    label = f"kuberemedy: {flow.name}{' replies' * is_reply}"
    ending = f"-m comment --comment {iptables_syntax.quote(label)} -j ACCEPT"
    return [
        " ".join(filter(None, [source, destination, service, state, ending]))
        for source in addresses(SRC[family])
        for destination in addresses(DST[family])
        for service in services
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


def _address_options(option: str, values: Ranges, family: int) -> list[str]:
    if not values or not ranges.subtract(fields.ORDINARY_ADDRESSES[family], values):
        return [""]
    return [f"{option} {cidr}" for cidr in fields.cidrs(values, family)]


def _spans(ports: Ranges) -> list[str]:
    return fields.ports_text(ports, ":").split(",")
