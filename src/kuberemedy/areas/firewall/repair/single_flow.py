"""One flow into one host, as a run of the firewall area in which it is the only flow."""

from typing import Any

from kuberemedy.areas.firewall.checks.flows import blocked_key
from kuberemedy.areas.firewall.model import fields
from kuberemedy.areas.firewall.model.cluster import extra_flows, flows
from kuberemedy.areas.firewall.settings import ExtraFlow
from kuberemedy.core.errors import InputError

GROUPS = ["kube_control_plane"]


def variables(
    *,
    name: str,
    protocol: str,
    ports: list[str],
    sources: list[str],
    address: str | None,
    narrow: bool,
) -> tuple[dict[str, Any], list[str]]:
    """The run's variables, and what --allow would have to name."""
    try:
        families = {fields.network(source)[0] for source in sources}
    except ValueError as error:
        raise InputError(f"sources: {error}.") from None
    if len(families) != 1:
        raise InputError("sources takes one or more networks, all of one IP version.")
    family = families.pop()
    name = f"{name}-flow" if name in flows.PROBLEMS else name
    checked = extra_flows.extra_flow(
        ExtraFlow(name=name, protocol=protocol, ports=[*ports]), family
    )
    flow = {"name": name, "protocol": protocol, "ports": ports, "from": sources}
    given = {
        "kuberemedy_cni": "none",
        "kuberemedy_extra_flows": [flow],
        "kuberemedy_skip_flows": [*flows.PROBLEMS, *(n for n in flows.OPTIONAL if n != name)],
        "kuberemedy_narrow_moved_rules": narrow,
        "kuberemedy_node_address": address,
    }
    return given, [blocked_key(checked)]
