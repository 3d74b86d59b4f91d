"""Paths that fail with no fault in any setting."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from kuberemedy.areas.network.checks import routes, services
from kuberemedy.areas.network.checks.fault import Fault
from kuberemedy.areas.network.model.paths import subnet_of
from kuberemedy.areas.network.model.results import BETWEEN_NODES, Result, Results, at_one_end
from kuberemedy.core import grouping
from kuberemedy.core.traffic import Connection, Prediction, Shared
from kuberemedy.core.wording import count, listed

_PODS_CUT_OFF = "pods on different nodes cannot reach each other"
_EFFECTS = {
    "kubelet": "kubectl logs and exec hang",
    "api-server": "the node cannot use the API server",
    "etcd-peer": "etcd may lose its quorum",
    "service-backend": "pods cannot use the API server",
    "dns-backend": "pods' lookups fail or are slow",
    "dns-tcp-backend": "lookups fail if the answer is too large for UDP",
    "dns-cache": "pods cannot look up any name",
}


@dataclass
class Losses:
    """The failures that no setting explains."""

    faults: list[Fault] = field(default_factory=list)
    # Those that are no error, each with the reason.
    excused: dict[Result, str] = field(default_factory=dict)


def prediction(results: Results, shared: Shared, result: Result) -> Prediction:
    """For the packet itself, and for the tunnel's packet around it."""
    both = filter(None, (results.outer(result), result.connection))
    found = [shared.predictions.get(each, Prediction("passes")) for each in both]
    return min(found, key=lambda each: ("blocked", "unknown", "passes").index(each.passage))


def standing(results: Results, failed: Sequence[Result]) -> list[Result]:
    """Without those that another probe outweighs, such as one from a second pod."""

    def way(result: Result) -> tuple[object, ...]:
        if result.name in ("overlay", "pod-to-pod"):
            return result.sender, result.receiver, ":" in result.destination
        return result.name, result.sender, result.destination

    # The overlay may work while pods' packets are lost, but not the other way round.
    # Likewise a node may get through where its pods do not.
    passed = [each for each in results.passed if each.name != "overlay"]
    works = {(way(r), is_pod) for r in passed for is_pod in {False, bool(r.pod)}}
    served = {each.sender for each in results.passed if each.name == "service"}
    return [
        each
        for each in failed
        if (way(each), bool(each.pod)) not in works
        and not (each.name == "overlay" and each.answers_ping)
        and not (each.name == "service-backend" and (each.sender in served or not each.pod))
    ]


def losses(results: Results, shared: Shared, failed: Sequence[Result]) -> Losses:
    found, blamed = Losses(), []
    reported = {each.host for each in shared.errors if each.id.startswith("firewall.")}
    shut = {each.host for each in shared.errors if each.key == "firewall.flow-blocked:pod-to-pod"}
    reached = {(each.destination, each.port) for each in results.passed}
    by_rules: list[tuple[Prediction, Result]] = []
    has_proxy = services.has_proxy(results.cluster)
    for each in (r for r in failed if r.name in ("service", "dns")):
        reason = "an endpoint does not answer either" if has_proxy else "no kube-proxy was found"
        found.excused[each] = results.doubt(each) or reason
    for each in (r for r in failed if r.name not in ("service", "dns", "upstream")):
        verdict = prediction(results, shared, each)
        doubt = "" if each.name in BETWEEN_NODES else results.doubt(each)
        outer = results.outer(each)
        is_needed = each.name in BETWEEN_NODES or (
            outer and shared.predictions.get(outer, Prediction()).passage == "blocked"
        )
        is_needed = is_needed or bool(each.name.startswith("dns-") and each.pod and not doubt)
        if verdict.passage == "blocked" and is_needed and verdict.host not in reported:
            by_rules.append((verdict, each))
        elif verdict.passage == "blocked":
            found.excused[each] = f"the firewall of {verdict.host} drops the probe"
        elif each.name.startswith("dns-") and shut & {each.sender, each.receiver}:
            found.excused[each] = "a node's firewall blocks pods' traffic"
        elif doubt or (each.name == "overlay" and verdict.passage == "unknown"):
            found.excused[each] = doubt or "a node's firewall may drop the probe"
        elif not each.receiver and (each.destination, each.port) not in reached:
            found.excused[each] = f"no node reaches {each.destination}, which is no node"
        else:
            blamed.append(each)
    for same in grouping.by(by_rules, lambda p: (p[0].host, _packets(results, p[1])[0])):
        (verdict, first), subject = same[0], _packets(results, same[0][1])[0]
        effect = _EFFECTS.get(first.name, _PODS_CUT_OFF)
        summary = f"The node's own firewall drops {subject}, so {effect}."
        remedy = "Run `kuberemedy fix --only firewall`."
        if first.name in ("dns-tcp-backend", "dns-cache"):
            remedy = f"Above that rule, allow {subject} from the pods to {first.destination}."
        if verdict.is_diverted:
            summary = f"A NAT rule of this node sends {subject} elsewhere, so {effect}."
            remedy = f"Remove that rule, or make it leave out {first.destination}."
        paths = [each for _, each in same]
        found.faults.append(
            Fault("network.dropped", subject, summary, [verdict.rule], remedy, verdict.host, paths)
        )
    found.faults += _dropped(results, shared, blamed)
    return found


def _dropped(results: Results, shared: Shared, failed: Sequence[Result]) -> Iterator[Fault]:
    local = grouping.index((r.sender, r) for r in failed if r.name == "own-pod")
    hosts = results.cluster.hosts
    yield from (routes.own_pods(hosts[name], own) for name, own in local.items())
    rest = [
        r for r in failed if r.name in BETWEEN_NODES or not local.keys() & {r.sender, r.receiver}
    ]
    within = grouping.index((r.sender, r) for r in rest if _is_between_own_pods(results, r))
    yield from (routes.within_a_node(hosts[name], own) for name, own in within.items())
    rest = [each for each in rest if each not in within.get(each.sender, ())]
    # A query between two nodes adds nothing if their pods or the nodes themselves are cut off.
    apart = {frozenset((r.sender, r.receiver)) for r in rest if not r.name.endswith("-backend")}
    is_overlay_lost = any(results.outer(r) and r.kind == "closed" for r in rest)
    rest = [
        r
        for r in rest
        if not r.name.endswith("-backend")
        or not (
            frozenset((r.sender, r.receiver)) in apart or (is_overlay_lost and results.outer(r))
        )
    ]
    for same in grouping.by(rest, lambda each: _packets(results, each)[0]):
        yield _between(results, shared, same, at_one_end(rest))


def _is_between_own_pods(results: Results, result: Result) -> bool:
    is_local = result.sender == result.receiver and bool(result.pod)
    return is_local and result.destination in results.cluster.pods


def _packets(results: Results, result: Result) -> tuple[str, Connection]:
    """What whoever owns the network between the nodes would have to allow."""
    outer = results.outer(result)
    if outer and result.kind == "closed" and not outer.has_passed:
        return (f"udp/{outer.port}" if outer.port else "ipip"), outer
    return ("pod-to-pod" if result.kind == "closed" else result.service), result.connection


def _between(
    results: Results, shared: Shared, failed: Sequence[Result], suspects: set[str]
) -> Fault:
    first, (subject, sent) = failed[0], _packets(results, failed[0])
    pairs = list(dict.fromkeys(tuple(sorted((r.sender, r.receiver))) for r in failed))
    common = suspects or at_one_end(failed)
    suspect = first.sender if first.name in ("api-server", "service-backend") else first.receiver
    one = suspect if suspect in common else min(common, default=None)
    more = f" (and between {count(len(pairs) - 1, 'more pair')})" if pairs[1:] else ""
    far = f"{first.receiver} ({sent.destination})" if first.receiver else sent.destination
    ends = f"{first.sender} ({sent.source}) and {far}"
    is_judged = all(prediction(results, shared, each).passage == "passes" for each in failed)
    evidence = [
        "The firewall rules of both ends let it pass, so something between them drops it."
        if is_judged
        else "The firewall rules could not be judged for it, so they may be the cause."
    ]
    hosts = results.cluster.hosts
    subnets = {frozenset(subnet_of(hosts[h]) for h in pair if h) for pair in pairs}
    if len(subnets) == 1 and len(both := sorted(*subnets)) == 2 and not one:
        evidence.append(f"It fails only between the subnets {listed(both)}.")
    elif one and pairs[1:]:
        evidence.append(f"Every path that fails begins or ends at {one}.")
    if first.answers_ping:
        evidence.append("Ping passes, so the filter is on the protocol or the port.")
    if sent != first.connection:
        evidence.append(f"The probes below go through the tunnel {first.device}, as {subject}.")
    is_one_way = first.name in ("kubelet", "api-server")
    way = "from {} to {}" if is_one_way else "between {} and {}, both ways"
    remedy = (
        f"Ask whoever owns that network to allow {subject}"
        f" {way.format(sent.source, sent.destination)}."
        " Look at security groups, network ACLs and routers, and at tc or eBPF filters on the"
        " nodes."
    )
    if subject == "pod-to-pod":
        remedy = (
            "The network between the nodes must carry packets with pods' addresses. In a cloud,"
            " turn off the source/destination check (AWS), or allow IP forwarding or the address"
            " pairs. Allow the pod range in the security group, and check the route table. Or use"
            " an overlay."
        )
    queries = (each for each in results.passed if each.name == "dns-backend" and each.pod)
    crossed = {frozenset((each.sender, each.receiver)) for each in queries}
    is_by_port = subject == "pod-to-pod" and any(frozenset(pair) in crossed for pair in pairs)
    if is_by_port:
        evidence.append("Pods on these nodes reach the DNS pods, so some ports are allowed.")
        remedy = (
            "Kubernetes expects every port to be open between pods. Allow the whole pod range in"
            " the security group or the router, and restrict pods with NetworkPolicies."
        )
    if silent := [r for r in failed if r.has_silent_hop and r.gateway]:
        hop = silent[0]
        evidence.append(f"{hop.gateway} does not answer the ARP requests of {hop.sender}.")
        remedy = (
            f"{hop.sender} does not reach {hop.gateway} at all. Check the link and the VLAN of"
            f" {hop.device}, and whether the switch keeps the two apart."
        )
    evidence += list(filter(None, (_other_holder(results, each) for each in failed)))[:1]
    what = "Pods' traffic" if subject == "pod-to-pod" else subject
    # These distributions reach the kubelet through a tunnel that it opens itself.
    is_spare = first.name == "kubelet" and hosts[first.sender].runs("k3s", "rke2")
    effect = "metrics-server fails" if is_spare else _EFFECTS.get(first.name, _PODS_CUT_OFF)
    effect = "pods on different nodes can use only some ports" if is_by_port else effect
    if all(each.name == "pod-to-pod" and not each.pod for each in failed):
        effect = f"programs on {first.sender} cannot reach pods, such as webhooks"
    return Fault(
        "network.dropped",
        subject,
        f"{what} is dropped between {ends}{more}, so {effect}.",
        evidence,
        remedy,
        one,
        failed,
        is_error=not is_spare,
    )


def _other_holder(results: Results, result: Result) -> str:
    """Only a hint, since some clouds answer every ARP request themselves."""
    hop = result.gateway or result.destination
    holder = results.cluster.holders.get(hop)
    own = holder.holding(hop) if holder else None
    if holder and own and result.mac and holder.link(own.device).mac not in ("", result.mac):
        return (
            f"For {result.sender}, {hop} is at {result.mac}, which is not the MAC address of"
            f" {holder.name}. Another machine may have the same IP address."
        )
    return ""
