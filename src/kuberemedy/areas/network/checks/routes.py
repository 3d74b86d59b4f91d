"""Why a node's packets for pods leave the wrong way: a rule, a route, or the next hop's entry."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import product

from kuberemedy.areas.network.checks.fault import Fault
from kuberemedy.areas.network.model.cluster import ranges_of
from kuberemedy.areas.network.model.hosts import PLUGIN_DEVICE, Host, is_in
from kuberemedy.areas.network.model.paths import subnet_of
from kuberemedy.areas.network.model.results import BETWEEN_NODES, Result, Results, tunnel_address
from kuberemedy.core import grouping
from kuberemedy.core.traffic import OTHER_ENGINE
from kuberemedy.core.wording import count, listed

_CUT_OFF = "so pods on the two nodes cannot reach each other"


def check(results: Results, explained: Collection[Result]) -> Iterator[Fault]:
    # A policy may have dropped these too, but it does not make a route wrong.
    denied = dict.fromkeys(r for r in results.denied if r.receiver and _is_direct(results, r))
    works = {(r.sender, r.destination) for r in results.passed if r.pod and r.kind == "closed"}
    failed = [
        each
        for each in (*results.failed, *denied)
        if each not in explained and not (each.device and (each.sender, each.destination) in works)
    ]
    failed += _detours(results, [r for r in results.failed if r not in explained])
    involved = grouping.index((name, r) for r in results.failed for name in {r.sender, r.receiver})
    for name, own in grouping.index((r.sender, r) for r in failed).items():
        host, both_ways = results.cluster.hosts[name], involved.get(name, [])
        certain = [each for each in own if each not in denied]
        if diverted := [each for each in certain if _is_diverted(host, each)]:
            yield _rule(host, diverted, both_ways)
            continue
        yield from _to_services(results, host, own)
        yield from _of_pods(host, both_ways)
        # The node has looked up the next hop of these, and not that of a query.
        own.sort(key=lambda each: each.kind != "closed")
        to_pods = (r for r in own if r.destination in results.cluster.pods or r.name == "overlay")
        for same in grouping.by(to_pods, lambda each: (each.receiver, each.device, each.gateway)):
            other = results.cluster.hosts[same[0].receiver]
            back = (r for r in both_ways if r.sender == other.name and r.name not in BETWEEN_NODES)
            yield from _route(results, host, other, [*same, *back]) if other is not host else ()
        for same in grouping.by(certain, lambda each: each.receiver):
            yield from _next_hop(results, host, same, both_ways)


def own_pods(host: Host, failed: Sequence[Result]) -> Fault:
    """The node does not reach some pods of its own, and no sysctl explains it."""
    first, pods = failed[0], list(dict.fromkeys(each.destination for each in failed))
    link, unused = host.link(first.device), host.links.keys() - {p.seen.device for p in host.pods}
    holding = (a.device for a in host.addresses if is_in(first.destination, [a.subnet]))
    veths = [n for n, each in host.links.items() if each.kind == "veth" and n != host.device]
    loose = [n for n in veths if n in unused and " master " not in host.link(n).text]
    remedy = f"Delete the pod at {listed(pods, 3)}, so that the network plugin connects a new one."
    if down := [n for n in (*holding, *veths) if host.link(n).is_down][:1]:
        why, remedy = f"{down[0]} is down", f"Run `ip link set {down[0]} up`."
    elif stale := _stale_bridge(host, first.destination, veths):
        why = f"the bridge {stale} has no address in the pods' range"
        own = [f"{a.text}/{a.subnet.prefixlen}" for a in host.addresses if a.device == stale]
        why += f", but {listed(own)}" if own else ""
        remedy = (
            f"Run `ip link delete {stale}`, and delete the node's pods. The plugin makes it anew."
        )
    elif not first.device or ("default", first.gateway, first.device) in host.routes:
        why = "it has no route to that address"
    elif link.kind == "bridge" and loose:
        why = f"the bridge {first.device} has lost {listed(loose, 3)}"
    else:
        why = f"nothing answers on {first.device}"
    return Fault(
        "network.pods-unreachable",
        host.name,
        f"The node cannot reach {count(len(pods), 'pod')} of its own ({listed(pods, 3)}), so health"
        f" checks and traffic fail there: {why}.",
        [],
        f"{remedy} If that does not help, restart the plugin's pod on the node.",
        host.name,
        failed,
    )


def within_a_node(host: Host, failed: Sequence[Result]) -> Fault:
    isolated = [name for name, link in host.links.items() if " isolated on" in link.text]
    why = "Look at `bridge link`, ebtables, and tc or eBPF filters on the pods' devices."
    remedy = f"For {listed(isolated, 3)}, run `bridge link set dev DEVICE isolated off`."
    return Fault(
        "network.pods-unreachable",
        "same-node",
        f"Pods on this node cannot reach each other ({failed[0].pod} to {failed[0].destination})"
        + (", because their bridge ports are isolated." if isolated else "."),
        [],
        remedy if isolated else why,
        host.name,
        failed,
    )


def _to_services(results: Results, host: Host, failed: Sequence[Result]) -> Iterator[Fault]:
    """A node looks for a route before kube-proxy's rules change the address. A pod does not."""
    lost = [r for r in failed if r.name == "service" and not (r.pod or r.device)]
    if lost and host.service_families:
        address = lost[0].destination
        whole = next((r for r in results.cluster.service_ranges if is_in(address, [r])), address)
        route = host.discards(address)
        state = f"The route `{route}` discards packets for" if route else "The node has no route to"
        yield Fault(
            "network.route-missing",
            str(whole),
            f"{state} the Services ({whole}), so pods on the host's network cannot use them.",
            [],
            f"Run `ip route replace {whole} dev {host.device}`, and keep that route at boot.",
            host.name,
            lost,
        )


def _of_pods(host: Host, failed: Sequence[Result]) -> Iterator[Fault]:
    """A pod's MTU is read from its default route, so one with no MTU has no such route."""
    stuck = {r.pod for r in failed if r.detail == "network is unreachable"}
    for pod in (each for each in host.pods if each.address in stuck and not each.seen.mtu):
        name = pod.object.key if pod.object else f"at {pod.address}"
        yield Fault(
            "network.pods-unreachable",
            pod.address,
            f"The pod {name} has no default route, so it reaches nothing beyond its node.",
            [],
            "Delete the pod. If a new one has no route either, add the route 0.0.0.0/0 to `ipam` in"
            " the plugin's file in /etc/cni/net.d.",
            host.name,
            [r for r in failed if pod.address in (r.pod, r.destination)],
        )


def _stale_bridge(host: Host, pod: str, veths: Sequence[str]) -> str:
    """As after a node has joined again and got another range."""
    if any(is_in(pod, [each.subnet]) for each in host.addresses):
        return ""
    masters = (m for name in veths for m in re.findall(r" master (\S+)", host.link(name).text))
    bridges = (each for each in masters if host.link(each).kind == "bridge")
    return next((each for each in bridges if not OTHER_ENGINE.match(each)), "")


def _detours(results: Results, failed: Sequence[Result]) -> Iterator[Result]:
    """By way of a third node a request may pass, and a reply not: that node saw no request."""
    lost = {(each.receiver, each.sender) for each in failed if each.name == "pod-to-pod"}
    for each in results.passed:
        holder = results.cluster.holders.get(each.gateway)
        is_astray = each.name == "pod-to-pod" and holder and holder.name != each.receiver
        if is_astray and (each.sender, each.receiver) in lost:
            yield each


def _is_direct(results: Results, result: Result) -> bool:
    """Between subnets, a router may hold the routes that the node lacks."""
    sender, receiver = results.ends(result)
    return not result.device or subnet_of(sender) == subnet_of(receiver or sender)


def _is_diverted(host: Host, result: Result) -> bool:
    """Plugins have tables of their own, for WireGuard or for a pod's way to the default gateway."""
    if result.rule and "lookup " not in result.rule:
        return True
    if not result.rule or PLUGIN_DEVICE.match(result.device) or result.device.endswith(".cali"):
        return False
    main = host.route_to(result.destination)
    is_specific = bool(main[1]) and ("default", *main) not in host.routes
    # Where pods have addresses of the nodes' subnet, a rule chooses the card that each sends by.
    is_by_card = result.pod and is_in(result.destination, (a.subnet for a in host.outer_addresses))
    return is_specific and not is_by_card and main != (result.gateway, result.device)


def _rule(host: Host, diverted: Sequence[Result], both_ways: Sequence[Result]) -> Fault:
    first, table = diverted[0], diverted[0].rule.rpartition(" ")[2]
    way = f"to {first.gateway} on {first.device}" if first.gateway else f"to {first.device}"
    are_nodes = any(each.name in BETWEEN_NODES for each in diverted)
    paths = [*diverted, *(r for r in both_ways if are_nodes or r.name not in BETWEEN_NODES)]
    effect = f"so {'nodes' if are_nodes else 'pods'} are not reached"
    if "lookup " not in first.rule:
        number = first.rule.partition(":")[0]
        summary = (
            f"The routing rule `{first.rule}` discards packets for {first.destination}, {effect}."
        )
        remedy = f"Run `ip rule delete pref {number}`, and find what added the rule."
        return Fault(
            "network.route-diverted", f"rule/{number}", summary, [], remedy, host.name, paths
        )
    return Fault(
        "network.route-diverted",
        f"table/{table}",
        f"The routing rule `{first.rule}` sends packets for {first.destination} {way}, {effect}.",
        [f"the route in the main table, by {host.route_to(first.destination)[1]}, is not used"],
        f"A VPN often adds such a rule. Take the cluster's ranges out of `ip route show table"
        f" {table}`, or add an earlier rule for each: `ip rule add pref 100 to RANGE lookup main`.",
        host.name,
        paths,
    )


def _route(results: Results, host: Host, other: Host, failed: Sequence[Result]) -> Iterator[Fault]:
    cluster, first = results.cluster, failed[0]
    address, holder = first.destination, cluster.holders.get(first.gateway)
    # Some clouds give pods addresses of the nodes' own subnets, which need no route.
    if is_in(address, (each.subnet for each in other.outer_addresses)):
        return
    local = [a for a in host.outer_addresses if a.device == first.device and not first.gateway]
    if covering := [each for each in local if is_in(address, [each.subnet])]:
        yield Fault(
            "network.ranges-overlap",
            str(covering[0].subnet),
            f"The network {covering[0].subnet} on {first.device} overlaps the pods' range, so"
            f" packets for the pods of {other.name} go to {first.device}.",
            [],
            f"Move {first.device} to a range outside the pod network. For Docker, set `bip` and"
            " `default-address-pools` in /etc/docker/daemon.json.",
            host.name,
            failed,
        )
        return
    block = next((r for r in ranges_of(other.node) if is_in(address, [r])), address)
    pods, evidence = f"the pods of {other.name} ({block})", []
    is_default = ("default", first.gateway, first.device) in host.routes
    is_plain = bool(first.gateway) and not host.tunnel_behind(first.device)
    if is_plain and holder and holder is not other:
        state = f"The route to {pods} leads to {holder.name}"
    elif is_plain and not (holder or is_default) and _is_stale(results, other, first):
        state = f"The route to {pods} leads to {first.gateway}, and not to {other.address}"
    elif not first.device and (discarding := host.discards(address)):
        state = f"The route `{discarding}` discards packets for {pods}"
    elif not first.device or (is_default and not holder and _uses_routes(results, first)):
        down = [n for n, link in host.links.items() if link.is_down and host.tunnel_behind(n)]
        down = [each.device for each in host.addresses if each.device in down]
        state = f"{down[0]} is down, and the node" if down else "The node"
        state += f" has no route to {pods}"
        evidence = [f"its packets take the default route, by {first.device}"] if is_default else []
    else:
        return
    yield Fault(
        "network.route-missing",
        str(block),
        f"{state}, {_CUT_OFF}.",
        evidence,
        f"Restart the network plugin's pod on {host.name}, and read its log. With BGP, check"
        f" the session with {other}. If you keep the routes yourself, route {block} to"
        f" {other.address}.",
        host.name,
        failed,
    )


def _is_stale(results: Results, other: Host, result: Result) -> bool:
    """A gateway that is no node may be a router. Not if it is silent, or if others go direct."""
    hosts = results.cluster.hosts.values()
    ways = (host.route_to(result.destination)[0] for host in hosts)
    return result.has_silent_hop or (_is_direct(results, result) and any(map(other.holding, ways)))


def _uses_routes(results: Results, result: Result) -> bool:
    """Where no node has routes to pods, the cloud's router may have them."""
    cluster = results.cluster
    ends = [each for each in (result.destination, result.source) if each in cluster.pods]
    sender = cluster.hosts[result.sender]
    has_tunnel = any(sender.tunnel_behind(each.device) for each in sender.addresses)
    return has_tunnel or any(
        cluster.has_route(*each) for each in product(cluster.hosts.values(), ends)
    )


def _next_hop(
    results: Results, host: Host, failed: Sequence[Result], both_ways: Sequence[Result]
) -> Iterator[Fault]:
    """The route is right, and the entry that says where its gateway is, is not."""
    for each in (r for r in failed if r.neighbour and r.receiver not in ("", host.name)):
        other, hop = results.cluster.hosts[each.receiver], each.gateway or each.destination
        if not (own := other.holding(hop)):
            continue
        link, mac = host.link(each.device), other.link(own.device).mac
        # Such a tunnel knows only the entries that the plugin writes.
        is_told = link.kind == "vxlan" and "nolearning" in link.details
        is_told &= not (link.option("remote") or link.option("group") or "external" in link.details)
        right = tunnel_address(other, own.device)
        # Behind NAT a node is reached at an address that it does not have.
        is_near = is_in(each.remote, (a.subnet for a in other.outer_addresses))
        remedy = f"Restart the network plugin's pod on {host.name}, which writes these entries."
        if each.neighbour == "PERMANENT" and mac and each.mac != mac:
            state = f"gives {hop} the MAC address {each.mac}, but {other.name} has {mac}"
            delete = f"Run `ip neighbour delete {hop} dev {each.device}`, and find what added it."
            state, remedy = f"A permanent neighbour entry {state}", remedy if is_told else delete
        elif is_told and not each.mac:
            state = f"{each.device} has no neighbour entry for {hop}, on {other.name}"
        elif is_told and each.remote == "none":
            state = f"{each.device} has no forwarding entry (`bridge fdb`) for {other.name}"
        elif is_told and is_near and not other.holding(each.remote):
            state = f"{each.device} sends packets for {other.name} to {each.remote}, not to {right}"
        else:
            continue
        between = [r for r in both_ways if other.name in (r.sender, r.receiver)]
        paths = [each, *(r for r in between if not (is_told and r.name in BETWEEN_NODES))]
        yield Fault("network.next-hop", hop, f"{state}, {_CUT_OFF}.", [], remedy, host.name, paths)
        return
