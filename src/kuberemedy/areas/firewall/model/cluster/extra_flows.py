"""The flows that the operator adds in kuberemedy_extra_flows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.cluster.flows import PROBLEMS, Flow, Group, with_kubelet
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.fields import TCP, UDP
from kuberemedy.areas.firewall.settings import ExtraFlow
from kuberemedy.core.errors import InputError

_FLOW_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,62}", re.ASCII)


def extra_flow(extra: ExtraFlow, family: int) -> Flow:
    """A flow from kuberemedy_extra_flows. The caller adds its senders and receivers."""
    if not _FLOW_NAME.fullmatch(extra.name) or extra.name in PROBLEMS:
        raise _bad_flow(extra, "its name must be new, with only letters, digits, '.', '_' and '-'")
    given = extra.ports if isinstance(extra.ports, list) else [extra.ports]
    try:
        protocol = fields.protocol(str(extra.protocol))
        ports = ranges.union(fields.ports(str(item)) for item in given if item != "")
    except ValueError as error:
        raise _bad_flow(extra, str(error)) from None
    if protocol == 0:
        raise _bad_flow(extra, "it must name one protocol")
    if bool(ports) != (protocol in (TCP, UDP, fields.SCTP)):
        raise _bad_flow(extra, "tcp, udp and sctp need ports, and other protocols have none")

    def group(names: str | list[str]) -> Group:
        return "nodes" if not names or "all" in as_list(names) else "named"

    protocol = fields.ICMPV6 if (protocol, family) == (fields.ICMP, 6) else protocol
    problem = f"The flow {extra.name} ({{}}) is blocked"
    groups = group(extra.sources), group(extra.destinations)
    flow = Flow(extra.name, protocol, ports, (), (), family=family)
    return replace(flow, problem=problem, named_groups=groups)


def extra_from_pods(flow: Flow, senders: Sequence[Node]) -> Flow:
    flow = replace(flow, kind="pod-to-node", senders=senders, outside=())
    return replace(flow, problem=f"{flow.problem} for pods", named_groups=("nodes", flow.groups[1]))


def as_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def between(extra: ExtraFlow, nodes: Sequence[Node], families: list[int]) -> Iterator[Flow]:
    by_family = {family: extra_flow(extra, family) for family in (4, 6)}
    sources, destinations = as_list(extra.sources), as_list(extra.destinations)
    senders, others = _resolve([name for name in sources if name != "pods"], nodes)
    receivers, unknown = _resolve(destinations, nodes)
    if unknown:
        raise _bad_flow(extra, f"{unknown[0]!r} in `to` is not a node, or a group of nodes")
    try:
        foreign = [text for text in others if fields.network(text)[0] not in families]
    except ValueError as error:
        raise _bad_flow(extra, f"{error}, a node, a group of nodes or `pods`") from None
    if foreign and families:
        raise _bad_flow(extra, f"no node has a cluster address of the IP version of {foreign[0]}")
    for family in families:
        able = [node for node in nodes if family in node.address]
        flow = replace(
            by_family[family],
            senders=[node for node in able if node in senders or not sources],
            receivers=[node for node in able if node in receivers or not destinations],
            outside=fields.networks(others, family),
        )
        yield flow
        if "pods" in sources:
            yield extra_from_pods(flow, with_kubelet(able))


def _resolve(names: list[str], nodes: Sequence[Node]) -> tuple[set[Node], list[str]]:
    found = {name: [n for n in nodes if name in (n.name, "all", *n.groups)] for name in names}
    return {n for each in found.values() for n in each}, [x for x in names if not found[x]]


def _bad_flow(extra: ExtraFlow, problem: str) -> InputError:
    return InputError(f"The flow {extra.name!r} is not valid: {problem}.")
