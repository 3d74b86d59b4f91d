"""Checks whether the cluster works. What does not work is an error, even with no known cause."""

from collections.abc import Iterator, Mapping

from kuberemedy.areas.health.checks import (
    conditions,
    idle_deployments,
    kubelet_access,
    logs,
    new_pods,
    programs,
    system_pods,
)
from kuberemedy.areas.health.checks.conditions import LEASE, NODE
from kuberemedy.core import grouping
from kuberemedy.core.area import Area, Examination, Files, FileType, Nodes, Observer
from kuberemedy.core.findings import Finding, Outcome
from kuberemedy.core.probes import ApiProbe
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.core.wording import count, listed
from kuberemedy.inputs import inventory
from kuberemedy.kube import health_facts, manifests, view
from kuberemedy.kube.health_facts import Facts
from kuberemedy.kube.nodes import node_addresses
from kuberemedy.kube.objects import Object, condition


def probes(snapshot: Snapshot) -> list[ApiProbe]:
    objects = view.of(snapshot).objects
    logs_of_pods = system_pods.probes(objects, has_nodes=bool(snapshot.nodes))
    return [*logs_of_pods, *kubelet_access.probes(objects).values()]


def examine(snapshot: Snapshot) -> Examination:
    result, seen = Examination(), health_facts.of(snapshot.nodes)
    for log in (each for each in snapshot.documents if logs.is_log(each.text)):
        result.findings.append(logs.explain(log))
    objects = view.of(snapshot).objects
    hosts = _hosts_by_name(snapshot, seen)
    registered = {node: _host_of(node, hosts) for node in objects.of(NODE)}
    _of_kubelets(seen, set(registered.values()), result)
    kubelet_access.examine(objects, registered, result)
    _of_api_servers(snapshot, seen, result)
    _of_nodes(snapshot, registered, result)
    result.findings += conditions.on_one_machine(list(registered), seen)
    result.findings += system_pods.findings(objects, has_nodes=bool(snapshot.nodes))
    result.findings += idle_deployments.findings(objects)
    result.findings += new_pods.findings(objects, registered)
    if objects.server and objects.has_all(NODE) and not snapshot.may_mix_clusters:
        result.findings += _unregistered(seen, registered)
    cluster, leases = snapshot.cluster, objects.of(LEASE, LEASE.namespace)
    if cluster and not cluster.error:
        result.checked.append(f"The API server {cluster} answers.")
        result.findings += conditions.expired(leases, cluster.read_at, seen)
        result.findings += conditions.not_writing(leases, cluster.read_at)
        if held := [lease.name for lease in leases if lease.name in conditions.LEADERS]:
            result.checked.append(f"The Lease of {listed(held)}.")
    elif result.checked and snapshot.nodes:
        reason = "no API server was read"
        result.account.append(Outcome("part", "Nodes and Leases", "not-checked", reason))
    # Without an API server they always stop, so that needs no finding of its own.
    if not any(each.api_server and each.api_server.problem for each in seen.values()):
        result.findings += conditions.stopped_everywhere(leases, seen)
    return result


def _of_kubelets(
    seen: Mapping[str, Facts], registered: set[str | None], result: Examination
) -> None:
    joined = {h: f for h, f in seen.items() if f.kubelet and (f.is_joined or h in registered)}
    servers = [each.api_server for each in seen.values() if each.api_server]
    are_all_down = bool(servers) and all(each.problem for each in servers)
    working = health_facts.servers_in_use(joined)
    for host, own in joined.items():
        result.findings += programs.of_the_kubelet(host, own)
        if (used := own.kubelets_server) and used.problem:
            local = own.api_server
            is_local_and_down = local and local.problem and local.address == used.address
            # An API server that is down has its own finding, which each node would only repeat.
            if used.status or not (are_all_down or is_local_and_down):
                result.findings.append(programs.of_the_kubelets_server(host, used, working))
    unread = ((_lease_unread(own), host) for host, own in joined.items())
    for why, hosts in grouping.index(each for each in unread if each[0]).items():
        name = f"the kubelet's Lease on {listed(hosts, 3)}"
        result.account.append(Outcome("part", name, "not-checked", why))
    if joined:
        result.checked.append(f"The kubelet and the container runtime of {grouping.hosts(joined)}.")
    result.account += (
        Outcome("part", f"the kubelet of {host}", "absent", "the node has not joined a cluster")
        for host in seen
        if host not in joined and joined
    )


def _lease_unread(own: Facts) -> str:
    """A kubelet that is down or cut off has an error already."""
    used = own.kubelets_server
    if (own.kubelet and own.kubelet.problem) or (used and (used.problem or used.refusal)):
        return ""
    if used is None:
        return "the kubelet uses a proxy, or its kubeconfig was not found"
    return used.lease_unread or ("" if used.user else used.untried or "its login names no Node")


def _of_api_servers(snapshot: Snapshot, seen: Mapping[str, Facts], result: Examination) -> None:
    tried = []
    for host, own in seen.items():
        server = own.api_server
        is_meant = "control-plane" in inventory.roles(snapshot.nodes[host].groups)
        # On another node, a certificate alone may be a stray copy.
        if server and (is_meant or server.is_running):
            result.findings += programs.of_the_api_server(host, server)
            tried.append(host)
            if not (server.problem or server.status):
                why = server.untried or "the node has no administrator's kubeconfig for it"
                name = f"the login to the API server of {host}"
                result.account.append(Outcome("part", name, "not-checked", why))
        elif is_meant and own.is_joined:
            name = f"the API server of {host}"
            result.account.append(Outcome("part", name, "absent", "none is installed there"))
    if tried:
        result.checked.append(f"The API server of {grouping.hosts(tried)}, from its own node.")


def _of_nodes(
    snapshot: Snapshot, registered: Mapping[Object, str | None], result: Examination
) -> None:
    for node, host in registered.items():
        result.findings += conditions.not_ready(node, host or node.name)
        result.findings += conditions.under_pressure(node, host or node.name)
        if host in snapshot.left_out:
            result.findings.append(_left_out(host, node))
        elif host is None and snapshot.nodes and snapshot.cluster:
            reason = "not in the inventory, so only its Node object was read"
            result.account.append(Outcome("host", node.name, "not-checked", reason))
    missed = [node.name for node, host in registered.items() if host is None]
    if missed and any(each.id == "input.nodes-not-listed" for each in snapshot.access):
        summary = f"Nothing was checked on {listed(missed, 5)}: no API server listed them at first."
        remedy = "Run the command again, which will now find them."
        finding = Finding.not_checked("input.hosts-not-read", None, "nodes", summary, remedy)
        result.findings.append(finding)
    if checked := [node for node in registered if condition(node.status, "Ready")]:
        result.checked.append(f"The Ready condition of {count(len(checked), 'Node')}.")


def _unregistered(
    seen: Mapping[str, Facts], registered: Mapping[Object, str | None]
) -> Iterator[Finding]:
    # A cloud provider may give a Node any name, but not any address.
    unmatched = (node for node, host in registered.items() if host is None)
    addresses = {each for node in unmatched for each in node_addresses(node)}
    known = set(registered.values())
    for host, own in seen.items():
        is_logged_in = own.kubelets_server and not own.kubelets_server.problem
        if is_logged_in and host not in known and not addresses.intersection(own.addresses):
            yield Finding(
                id="health.node-missing",
                severity="error",
                host=host,
                subject=host,
                summary="This node has joined, but has no Node object, so it gets no pods.",
                remedy="Restart the kubelet, which registers its Node only when it starts. If the"
                " node was removed on purpose, take it out of the inventory.",
            )


def _left_out(host: str, node: Object) -> Finding:
    return Finding(
        id="health.node-left-out",
        severity="warning",
        host=host,
        subject=host,
        summary=f"This host is Node {node.name} of the cluster, but was not read: it is in no"
        " inventory group that kuberemedy knows.",
        remedy="Make its group a child of kube_node or kube_control_plane.",
        unchecked=True,
    )


def _hosts_by_name(snapshot: Snapshot, seen: Mapping[str, Facts]) -> dict[str, str]:
    """Each name and address of each inventory host. Later ones are more reliable."""
    addresses = {h: str(n.variables.get("ansible_host", h)) for h, n in snapshot.nodes.items()}
    addresses |= snapshot.left_out if snapshot.nodes else {}
    names = [(host.partition(".")[0], host) for host in addresses if not host[0].isdigit()]
    names += [(address, host) for host, address in addresses.items()]
    names += [(host, host) for host in addresses]
    names += [(own.hostname, host) for host, own in seen.items()]
    return {name.lower(): host for name, host in names}


def _host_of(node: Object, hosts: Mapping[str, str]) -> str | None:
    names = [node.name, *node_addresses(node)]
    return next((hosts[name.lower()] for name in names if name.lower() in hosts), None)


AREA = Area(
    nodes=Nodes((Observer("health"),)),
    kinds=(LEASE, NODE, *system_pods.KINDS, *new_pods.KINDS, *kubelet_access.KINDS),
    files=Files(
        "Node objects; a log of the kubelet, containerd, CoreDNS or the control plane; an error"
        " from kubectl",
        (
            FileType(lambda text: NODE.kind in manifests.kinds_in(text)),
            FileType(logs.is_log, logs.redacted, "log"),
        ),
    ),
    variables=view.VARIABLES,
    probes=probes,
    examine=examine,
    looks_for="kubelet, API server or Node",
)
