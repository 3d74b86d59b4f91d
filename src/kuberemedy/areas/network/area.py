"""Tries the cluster's paths with real packets, and explains the first hop that fails."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from kuberemedy.areas.network.checks import (
    addresses,
    between,
    dns,
    dns_loop,
    kernel,
    quality,
    services,
)
from kuberemedy.areas.network.checks.fault import Fault
from kuberemedy.areas.network.model import paths
from kuberemedy.areas.network.model.cluster import KINDS, NODE_VARIABLES, Cluster, Settings
from kuberemedy.areas.network.model.results import FUNCTION, TITLES, Result, Results, answers_in
from kuberemedy.areas.network.repair import planner
from kuberemedy.core import grouping, resuming, storage, variables
from kuberemedy.core.area import Area, Examination, Needs, Nodes, Observer, Working
from kuberemedy.core.findings import Finding, Outcome
from kuberemedy.core.plan import Plan, Step
from kuberemedy.core.probes import NodeProbe
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.core.traffic import Connection, Shared
from kuberemedy.core.wording import count, listed
from kuberemedy.kube import kinds, pod_roles
from kuberemedy.kube.objects import is_ready, mapping

# By one of our ids, the errors of other areas on the same node that say the same.
_SAID_BY = {
    "network.kube-proxy": ("firewall.chains-wiped", "health.kubelet-down", "health.runtime-down"),
    "network.service-fails": ("firewall.chains-wiped", "firewall.flow-blocked"),
    "network.node-address": ("node.address-lost", "control-plane.address-lost"),
}
_STOP_PODS = ("network.forwarding-off", "network.reverse-path", "network.arp-ignored")


def probes(snapshot: Snapshot) -> Iterator[NodeProbe]:
    cluster = Cluster(snapshot)
    chosen = paths.chosen(cluster)
    by_sender = grouping.index((path.sender, path) for path in chosen)
    # A node that only receives says whether its listeners and pods are still there.
    for host in {name for path in chosen for name in (path.sender, path.receiver) if name}:
        yield NodeProbe(host, FUNCTION, {"paths": storage.plain(by_sender.get(host, []))})


def measured(snapshot: Snapshot) -> list[Connection]:
    if not answers_in(snapshot):
        return []
    return list(dict.fromkeys(Results(Cluster(snapshot), snapshot).connections()))


def examine(snapshot: Snapshot, shared: Shared = Shared()) -> Examination:  # noqa: B008
    result, cluster = Examination(), Cluster(snapshot)
    results = Results(cluster, snapshot)
    now = (snapshot.cluster and snapshot.cluster.read_at) or snapshot.time.timestamp()
    faults, excused = _faults(results, shared, now)
    said = {(each.host, each.id) for each in shared.errors}
    faults = [f for f in faults if said.isdisjoint((f.host, i) for i in _SAID_BY.get(f.id, ()))]
    shown, replaced = _once_with_health(cluster, faults, {each.key for each in shared.errors})
    result.findings += (each.shown for each in shown)
    result.replaces += ((None, key) for key in replaced)
    for host, answer in results.answers.items():
        if answer.error:
            summary = f"The node could not send its probes: {answer.error}"
            result.findings.append(Finding.not_checked("network.not-probed", host, host, summary))

    hidden = {r for f in faults for r in f.paths if _is_hidden(results, shared, r)}
    selected = [name for name, node in snapshot.nodes.items() if node.selected]
    steps = list(planner.steps(cluster.hosts, faults, hidden, selected))
    for fault in (each for each in faults if each.id == dns_loop.LOOP):
        steps += planner.of_a_loop(cluster, fault)
        result.replaces.append((fault.host, "node.resolv-conf:resolvConf"))
    kind, seconds = planner.DNS_KIND, planner.DNS_SECONDS
    result.steps += resuming.first(steps, snapshot.nodes, "network", kind, seconds)
    _account(snapshot, results, faults, excused, result)
    return result


def _once_with_health(
    cluster: Cluster, faults: Sequence[Fault], errors: Collection[str]
) -> tuple[list[Fault], list[str]]:
    """One outage of DNS gets one finding. Returns ours that stay, and the keys of health's that go.

    An error of health names the cause, so it wins, except over a loop, which we can repair.
    """
    selector = mapping(cluster.dns_service.object.spec, "selector") if cluster.dns_service else {}
    keys = {
        f"health.system-pod-down:{each.object.kind}/{each.object.key}": bool(selector)
        and selector.items() <= each.labels.items()
        for role, each in pod_roles.of(cluster.objects)
        if role == pod_roles.DNS
    }
    # By whether the workload is behind the Service. Any other is a cache on the nodes.
    said = {keys[key] for key in errors if key in keys}
    has_loop = any(each.id == dns_loop.LOOP for each in faults)

    def stays(fault: Fault) -> bool:
        if fault.id == dns.DOWN:
            return has_loop or True not in said
        return not (False in said and any(each.name == "dns-cache" for each in fault.paths))

    def is_about_a_pod_that_is_down(fault: Fault) -> bool:
        pod = cluster.pods.get(fault.subject)
        return not (pod and pod.object and is_ready(pod.object))

    shown = list(filter(stays, faults))
    is_ours = has_loop or any(f.id == dns.DOWN and is_about_a_pod_that_is_down(f) for f in shown)
    return shown, [key for key, is_behind in keys.items() if is_behind and is_ours]


def _faults(
    results: Results, shared: Shared, now: float
) -> tuple[list[Fault], Mapping[Result, str]]:
    """Causes first. Only a failure that nothing explains is blamed on the network in between."""
    hosts, tried = results.cluster.hosts, (*results.passed, *results.failed)
    own = grouping.index((name, r) for r in tried for name in {r.sender, r.receiver})
    faults = [f for n, host in hosts.items() for f in kernel.check(results, host, own.get(n, []))]
    faults += addresses.check(results)
    faults += kernel.no_source_port(results.failed)
    faults += (f for host in hosts.values() for f in quality.throttling(host))

    def unexplained() -> list[Result]:
        explained = {each for fault in faults for each in fault.paths}
        return between.standing(results, [r for r in results.failed if r not in explained])

    # First the nodes on which a Service fails already.
    faults += sorted(services.proxies(results, unexplained(), now), key=lambda f: not f.paths)
    faults += dns.check(results, shared, now)
    left = [each for each in unexplained() if not _is_hidden(results, shared, each)]
    faults += (f for host in hosts.values() for f in kernel.network_manager(host, left))
    cut_off = {each.destination for each in left if each.name == "own-pod"}
    faults += dns.silent_pods(results, [each for each in left if each.destination not in cut_off])
    by_sender = grouping.index((each.sender, each) for each in left)
    for name, host in hosts.items():
        faults += dns.name_servers(results, host, by_sender.get(name, []))
    losses = between.losses(results, shared, unexplained())
    faults += (*losses.faults, *quality.sizes(results), *quality.partial_loss(results))
    if not (shared.errors or any(each.shown.severity == "error" for each in faults)):
        faults += services.dead_everywhere(results)
    return faults, results.excused | losses.excused


def _is_hidden(results: Results, shared: Shared, path: Result) -> bool:
    return between.prediction(results, shared, path).passage == "blocked"


def _account(
    snapshot: Snapshot,
    results: Results,
    faults: Sequence[Fault],
    excused: Mapping[Result, str],
    result: Examination,
) -> None:
    cluster = results.cluster

    def note(name: str, reason: str) -> None:
        result.account.append(Outcome("part", name, "not-checked", reason))

    if cluster.dns_service:
        result.checked.append(
            f"The ready pods of the DNS Service {cluster.dns_service.object.key}."
        )
    if members := [host for host in cluster.hosts.values() if host.pods or host.is_joined]:
        result.checked.append(f"The network settings of {grouping.hosts(h.name for h in members)}.")
    judged = [*results.passed, *(each for fault in faults for each in fault.paths)]
    if names := [title for name, title in TITLES.items() if any(r.name == name for r in judged)]:
        result.checked.append(
            f"With real packets, on {count(len(set(judged)), 'path')}: {listed(names)}."
        )
    if not cluster.hosts:
        if cluster.dns_service:
            missing = "the snapshot has no probes" if snapshot.nodes else "give -i INVENTORY"
            note("the network's paths", missing)
        return
    if not cluster.settings.probe_network:
        note("the network's paths", "kuberemedy_probe_network is false")
        return
    if not results.answers and paths.chosen(cluster):
        note("the network's paths", "the snapshot has no probes")
        return
    done = {(each.name, each.sender) for each in judged}
    open_ = [r for r in excused if (r.name, r.sender) not in done and r.name != "service-backend"]
    for same in grouping.by(open_, lambda each: (each.name, excused[each])):
        note(f"{TITLES[same[0].name]} from {listed((r.sender for r in same), 3)}", excused[same[0]])
    sized = grouping.by((r for r in results.passed if r.size), lambda r: (r.name, r.sender))
    if senders := [same[0].sender for same in sized if not any(r.largest for r in same)]:
        reason = "neither a large SYN nor a large ping is answered"
        note(f"full-sized packets from {listed(dict.fromkeys(senders), 3)}", reason)
    if members:
        _untried(results, {each.name for each in (*judged, *open_)}, note)


def _untried(results: Results, seen: Collection[str], note: Callable[[str, str], None]) -> None:
    cluster = results.cluster
    members = [host for host in cluster.hosts.values() if host.pods or host.is_joined]
    idle = [host for host in members if not any(map(paths.is_usable, host.pods))]
    for same in grouping.by(idle, lambda host: bool(host.pods)):
        reason = (
            "a mesh or a sandbox takes its pods' traffic" if same[0].pods else "no pod runs there"
        )
        note(f"pods' traffic on {listed((host.name for host in same), 3)}", reason)
    foreign = ((server, h.name) for h in members for server in dns.foreign_servers(cluster, h))
    for server, names in grouping.index(foreign).items():
        note(f"the name server {server} of pods on {listed(names, 3)}", "it is not the DNS Service")
    if len(members) > len(idle) and not paths.has_all_subnet_pairs(
        [h for h in members if h.address]
    ):
        note("some pairs of subnets", "there are too many")
    for name, service in (("service", cluster.api_service), ("dns", cluster.dns_service)):
        if name in seen:
            continue
        if not cluster.has(kinds.SERVICE, kinds.ENDPOINT_SLICE):
            note(TITLES[name], "the Services were not read")
        else:
            note(TITLES[name], "it has no ready endpoint" if service else "the cluster has none")


def _needs(step: Step) -> list[Working]:
    return [Working("kubelet")] if step.kind == planner.DNS_KIND else []


def _obstacles(_: Snapshot, plan: Plan, __: Needs) -> dict[str, list[str]]:
    """A firewall's repair that is verified between pods needs the nodes to carry those packets."""
    causes = [each.key for each in plan.errors if each.id in _STOP_PODS]
    return {
        step.id: causes
        for step in plan.steps
        if causes and step.area != "network"
        for probe in (each.probe or {} for each in step.proofs)
        if probe.get("from_pod") or probe.get("to_pod")
    }


AREA = Area(
    nodes=Nodes((Observer("network"), Observer("firewall")), variables=NODE_VARIABLES),
    kinds=KINDS,
    variables=variables.names_of(Settings),
    probes=probes,
    measured=measured,
    examine=examine,
    examine_with=examine,
    looks_for="kubelet, pod or DNS Service",
    needs=_needs,
    obstacles=_obstacles,
)
