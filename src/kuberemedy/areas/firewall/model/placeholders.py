"""Placeholders in printed commands, for the addresses that pasted rules do not show."""

import re
from typing import NamedTuple

from kuberemedy.areas.firewall.model import fields
from kuberemedy.areas.firewall.model.cluster.segments import Segment
from kuberemedy.areas.firewall.model.packets import Field
from kuberemedy.areas.firewall.model.ranges import Ranges

# For each kind of peer: the placeholder's name, its meaning, and the variable that replaces it.
_KINDS = {
    "control-plane": (
        "CONTROL_PLANE_IP",
        "each control-plane node's address",
        "kuberemedy_control_plane_cidrs",
    ),
    "nodes": ("NODE_IP", "each other node's address", "kuberemedy_node_cidrs"),
    "named": ("PEER_IP", "each address that needs the flow", ""),
    "pods": ("POD_NETWORK", "each of the pods' networks", "kuberemedy_pod_cidr"),
    "services": ("SERVICE_NETWORK", "the Services' network, such as 10.96.0.0/12", ""),
    "itself": ("THIS_NODE_IP", "this node's address", ""),
}
_ANY = re.compile(r"<[A-Z_]+/\w+>")


class Placeholder(NamedTuple):
    text: str
    advice: str
    field: Field
    # Every address that it may stand for.
    candidates: Ranges


def of(segment: Segment, field: Field) -> Placeholder:
    own = "services" if segment.flow.is_to_services else "itself"
    kind = _peers(segment) if field is segment.peer_field else own
    name, meaning, variable = _KINDS[kind]
    # No tool takes this for a network. With the slash, iptables does not ask DNS about it.
    is_network = kind in ("pods", "services")
    text = f"<{name}/{'PREFIX' if is_network else fields.ADDRESS_BITS[segment.flow.family]}>"
    advice = f"Replace {text} with {meaning}"
    advice += "." if kind == own else ", and run the commands once for each."
    if variable:
        advice += f" Or add -e {variable}=CIDR."
    return Placeholder(text, advice, field, segment.packets.values(field))


def variable_for(segment: Segment) -> str:
    """The variable that gives the addresses of the segment's peers, if one does."""
    return _KINDS[_peers(segment)][2]


def is_in(text: str) -> bool:
    return bool(_ANY.search(text))


def _peers(segment: Segment) -> str:
    return "pods" if segment.are_peers_pods else segment.peer_group
