"""Who outside the cluster can reach the API server: a load balancer, and the operator."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from kuberemedy.areas.firewall.checks.evidence import cite, finding, on_node
from kuberemedy.areas.firewall.model import fields
from kuberemedy.areas.firewall.model.cluster import api_endpoints, segments
from kuberemedy.areas.firewall.model.cluster.api_endpoints import Front
from kuberemedy.areas.firewall.model.cluster.checks import Blockage, Check, check
from kuberemedy.areas.firewall.model.cluster.flows import BALANCER, ENDPOINT, Flow
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.ruleset import Ruleset
from kuberemedy.areas.firewall.settings import Settings
from kuberemedy.core.area import Examination
from kuberemedy.core.findings import Finding, Outcome
from kuberemedy.core.snapshot import ClusterState
from kuberemedy.core.wording import listed

_VARIABLE = "kuberemedy_load_balancer_cidrs"


def examine(
    checks: Mapping[Node, Sequence[Check]],
    cluster: ClusterState | None,
    settings: Settings,
    result: Examination,
) -> None:
    """Adds what the required flows do not show."""
    flows = {each.flow for own in checks.values() for each in own}
    servers = {n: f for f in flows if f.name == "api-server" for n in f.receivers if n in checks}
    servers = {node: servers[node] for node in checks if node in servers}
    for node, flow in servers.items():
        result.findings += (on_node(node, each) for each in _kubectl(node, flow, cluster))
    if BALANCER in settings.skip_flows:
        return
    names = {e.host for node in checks for e in node.facts.api_endpoints if not e.addresses}
    reason = f"a node could not resolve its name; set {_VARIABLE}"
    for name in sorted(names) if not settings.load_balancer_cidrs else ():
        result.account.append(Outcome("part", f"the load balancer {name}", "not-checked", reason))
    is_explained = any(
        each.blockages and each.flow.name in (BALANCER, ENDPOINT, "api-server")
        for own in checks.values()
        for each in own
    )
    for family in sorted({flow.family for flow in servers.values()}):
        for front in (f for f in api_endpoints.fronts(list(checks), family) if not f.holders):
            if front.failures and not is_explained:
                found = [] if front.works else list(_still_failing(front, servers))
                result.findings += found or _failing_elsewhere(front, servers)
            is_known = settings.load_balancer_cidrs or front.is_seen_on(list(servers))
            if front.works and len(servers) > 1 and not is_known:
                name = f"the way from the load balancer {front} to each API server"
                reason = f"one answers, but its source address is not known; set {_VARIABLE}"
                result.account.append(Outcome("part", name, "not-checked", reason))


def operator_cautions(node: Node, flow: Flow, after: Ruleset) -> Iterator[str]:
    """For a repair that opens the API server to the cluster, and so not to the operator."""
    if _blocked_for_operator(node, flow, after):
        yield (
            f"kubectl on your own machine ({node.facts.ssh_client}) will still be unable to connect"
            f" to {flow.service} on the node. If it must, {_extra_flow(node, flow)}"
        )


def _kubectl(node: Node, flow: Flow, cluster: ClusterState | None) -> Iterator[Finding]:
    """Only if the operator's own kubeconfig names this node, and has failed."""
    if not (cluster and cluster.error and not cluster.through and node.ruleset):
        return
    try:
        host = urlsplit(cluster.server).hostname or ""
    except ValueError:
        return
    is_named = host.partition(".")[0] == node.name or node.own_address(host, flow.family)
    if is_named and (blockages := _blocked_for_operator(node, flow, node.ruleset)):
        yield finding(
            "firewall.kubectl-blocked",
            flow.subject,
            f"The firewall blocks your own machine ({node.facts.ssh_client}) from the API server"
            f" ({flow.service}), so your kubectl cannot connect.",
            f"To allow it, {_extra_flow(node, flow)}",
            [cite(node, blockages[0].place)],
        )


def _extra_flow(node: Node, flow: Flow) -> str:
    ports, source = fields.ports_text(flow.ports), node.facts.ssh_client
    entry = f'{{name: kubectl, ports: {ports}, from: "{source}", to: {node.name}}}'
    return f"add {entry} to kuberemedy_extra_flows, and run `fix`."


def _blocked_for_operator(node: Node, flow: Flow, ruleset: Ruleset) -> list[Blockage]:
    with suppress(ValueError):
        return _blocked(node, flow, ruleset, fields.networks([node.facts.ssh_client], flow.family))
    return []


def _still_failing(front: Front, servers: Mapping[Node, Flow]) -> Iterator[Finding]:
    """No required flow is blocked. But the load balancer may send from another address."""
    for node, flow in servers.items():
        if node.ruleset and flow.ports[0][0] in node.facts.listening:
            anyone = fields.ORDINARY_ADDRESSES[flow.family]
            if blockages := _blocked(node, flow, node.ruleset, anyone):
                found = finding(
                    "firewall.load-balancer-fails",
                    str(front),
                    f"Nodes cannot reach the API server through the load balancer {front}, so they"
                    " will become NotReady.",
                    f"Set {_VARIABLE} to the addresses that it sends from, and run `fix`. If those"
                    " are allowed already, check the load balancer itself.",
                    [
                        f"A connection through it failed: {next(iter(front.failures.values()))}.",
                        cite(node, blockages[-1].place, f"blocks {flow.service} for some sources"),
                    ],
                    "error",
                )
                yield on_node(node, found)


def _failing_elsewhere(front: Front, servers: Mapping[Node, Flow]) -> Iterator[Finding]:
    """No node's firewall is the cause. With no API server, the load balancer is not either."""
    if any(flow.ports[0][0] in node.facts.listening for node, flow in servers.items()):
        who = listed([node.name for node in front.failures]) if front.works else "Nodes"
        yield finding(
            "firewall.load-balancer-fails",
            str(front),
            f"{who} cannot reach the API server through the load balancer {front}, and will become"
            " NotReady.",
            "The nodes' firewalls allow it. Check the load balancer: its own firewall, its listener"
            " and the health of its backends. Then check the network between it and the nodes.",
            [f"A connection from {n.name} failed: {why}." for n, why in front.failures.items()],
            "error",
        )


def _blocked(node: Node, flow: Flow, ruleset: Ruleset, sources: Ranges) -> list[Blockage]:
    found = segments.from_outside(flow, node, sources, flow.address_of(node))
    return check(ruleset, found).blockages if found else []
