"""Addresses and ranges. They belong to the plugin or to the cloud, so none has a repair."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, product

from kuberemedy.areas.network.checks import routes
from kuberemedy.areas.network.checks.fault import Fault
from kuberemedy.areas.network.model.cluster import Cluster, ranges_of
from kuberemedy.areas.network.model.hosts import Host, Network, is_in
from kuberemedy.areas.network.model.results import BETWEEN_NODES, Result, Results, tunnel_address
from kuberemedy.core import grouping
from kuberemedy.core.wording import count, listed
from kuberemedy.kube import kinds
from kuberemedy.kube.nodes import internal_addresses
from kuberemedy.kube.objects import is_ready, text

_PLUGIN_SETTING = {
    "flannel": "Give flanneld --iface={device} (k3s: --flannel-iface={device})",
    "calico": "Set Calico's IP_AUTODETECTION_METHOD to kubernetes-internal-ip",
}
# host-local gives out neither a range's first and last address, nor the gateway's.
_RESERVED = 3


def check(results: Results) -> Iterator[Fault]:
    cluster = results.cluster
    overlaps = [*_overlaps(results), *_given_twice(results)]
    yield from overlaps
    explained = {each for fault in overlaps for each in fault.paths}
    yield from routes.check(results, explained)
    involved = grouping.index((h, r) for r in results.failed for h in {r.sender, r.receiver})
    for host in cluster.hosts.values():
        yield from _node_address(results, host, involved.get(host.name, []))
        yield from _plugin_address(results, host, involved.get(host.name, []))
        yield from _addresses_left(host)
    yield from _pod_ranges(cluster)


def _node_address(results: Results, host: Host, failed: Sequence[Result]) -> Iterator[Fault]:
    cluster, address = results.cluster, next(iter(internal_addresses(host.node)), "")
    lost = [r for r in failed if r.name == "kubelet" and r.destination == address]
    senders = [cluster.hosts[each.sender] for each in lost]
    near = [each.subnet for sender in senders for each in sender.outer_addresses]
    better = [
        a.text for a in host.outer_addresses if a.text not in cluster.shared and is_in(a.text, near)
    ]
    if address in cluster.shared and cluster.holders.get(host.address) is host:
        others = [h for h in cluster.hosts.values() if h is not host and h.holding(address)]
        # The API server reaches the kubelet on its own node at any address.
        if not any("control-plane" in each.roles for each in others):
            return
        problem, right = f"which {others[0].name} has too", host.address
    elif lost and not host.holding(address):
        problem, right = "which the node does not have", host.address
    elif lost and better and not is_in(address, near) and not lost[0].answers_ping:
        own = host.holding(address)
        problem, right = f"on {own.device if own else ''}, which the others do not reach", better[0]
    else:
        return
    yield Fault(
        "network.node-address",
        address,
        f"The Node's InternalIP is {address}, {problem}, so kubectl logs and exec fail for its"
        " pods.",
        [],
        f"Give the kubelet --node-ip={right} (kubeadm: in KUBELET_EXTRA_ARGS), and restart it."
        " Then restart the network plugin's pod on the node.",
        host.name,
        lost,
    )


def _plugin_address(results: Results, host: Host, failed: Sequence[Result]) -> Iterator[Fault]:
    cluster = results.cluster

    def is_astray(result: Result, device: str) -> bool:
        sender, receiver = results.ends(result)
        other = (receiver or sender) if host is sender else sender
        address = tunnel_address(host, device)
        if address == host.address or address in cluster.shared or not host.holding(address):
            return address != host.address
        near = [each.subnet for each in other.outer_addresses]
        return is_in(host.address, near) and not is_in(address, near)

    tunnelled = grouping.index(
        (results.ends(each)[0].tunnel_behind(each.device), each) for each in failed
    )
    for device, own in tunnelled.items():
        if device in host.links and (lost := [each for each in own if is_astray(each, device)]):
            advice = (words for name, words in _PLUGIN_SETTING.items() if name in device)
            setting = next(advice, "Make the network plugin use {device}")
            yield Fault(
                "network.plugin-address",
                device,
                f"The tunnel {device} uses the address {tunnel_address(host, device)}, at which the"
                " other nodes do not reach this one, so its pods are cut off.",
                [f"the node's address is {host.address}, on {host.device}"],
                f"{setting.format(device=host.device)}, and restart the plugin's pod on the node.",
                host.name,
                lost,
            )


def _overlaps(results: Results) -> Iterator[Fault]:
    cluster, hosts = results.cluster, results.cluster.hosts.values()
    of_nodes = {own.subnet for host in hosts if (own := host.holding(host.address))}
    of_nodes = {each for each in of_nodes if each.num_addresses > 1}
    of_services = cluster.service_ranges
    # A plugin may ignore the range that Kubernetes was given, or take the cloud's addresses.
    blocks = [
        r for h in hosts for r in ranges_of(h.node) if any(is_in(p.address, [r]) for p in h.pods)
    ]
    used = (
        [p for p in cluster.pods if is_in(p, blocks) or not is_in(p, of_nodes)]
        if cluster.cluster_ranges
        else []
    )
    of_pods = {r for r in cluster.cluster_ranges if any(is_in(p, [r]) for p in used)} or set(blocks)
    named = {"pod range": of_pods, "Service range": of_services, "nodes' network": of_nodes}
    for (name, some), (other_name, others) in combinations(named.items(), 2):
        for one, other in product(sorted(some, key=str), sorted(others, key=str)):
            if one.version == other.version and one.overlaps(other):
                common: Network = max(one, other, key=lambda each: each.prefixlen)
                failed = [
                    r
                    for r in results.failed
                    if is_in(r.destination, [common]) or is_in(r.pod, [common])
                ]
                failed = [r for r in failed if r.name not in (*BETWEEN_NODES, "service-backend")]
                is_hit = failed or (name == "pod range" and any(is_in(p, [common]) for p in used))
                yield Fault(
                    "network.ranges-overlap",
                    str(one),
                    f"The {name} {one} overlaps the {other_name} {other}, so packets for {common}"
                    f" {'go' if is_hit else 'can go'} to the wrong place.",
                    [],
                    f"Move the {name} to addresses that nothing else uses. With kubeadm these are"
                    " podSubnet and serviceSubnet; the plugin's own pool must match the first.",
                    None,
                    failed,
                    is_error=bool(is_hit),
                )


def _addresses_left(host: Host) -> Iterator[Fault]:
    for block in (each for each in ranges_of(host.node) if each.version == 4):
        taken = sum(is_in(each, [block]) for each in host.facts.leases)
        if taken and taken >= block.num_addresses - _RESERVED:
            yield Fault(
                "network.pod-range",
                str(block),
                f"Every address of the node's pod range {block} is taken, so no new pod can start.",
                [f"{taken} are given out, for {count(len(host.pods), 'pod')} on the node"],
                "If few pods run, the addresses have leaked: drain the node, and remove their"
                " files from /var/lib/cni/networks. Otherwise lower the kubelet's maxPods.",
                host.name,
            )


def _given_twice(results: Results) -> Iterator[Fault]:
    """Only on one node, and in the pod range: some plugins let separate networks overlap."""
    cluster = results.cluster
    hosts = {host.node.name: host.name for host in cluster.hosts.values() if host.node}
    placed = grouping.index(
        ((text(pod.spec, "nodeName"), text(pod.status, "podIP")), pod)
        for pod in cluster.objects.of(kinds.POD)
        if is_ready(pod) and pod.spec.get("hostNetwork") is not True
        if not text(pod.body, "metadata", "deletionTimestamp")
    )
    for (node, address), pods in placed.items():
        if len(pods) > 1 and is_in(address, cluster.pod_ranges):
            yield Fault(
                "network.pod-address-conflict",
                address,
                f"The pods {listed((pod.key for pod in pods), 3)} have the same address, {address},"
                " so traffic for one goes to another.",
                [],
                "The plugin has lost its record of the addresses in use, such as the files in"
                " /var/lib/cni/networks. Drain the node, so that all its pods get new addresses.",
                hosts.get(node, node),
                [each for each in results.failed if address in (each.pod, each.destination)],
            )


def _pod_ranges(cluster: Cluster) -> Iterator[Fault]:
    """Only for a plugin that takes its addresses from the Node."""
    hosts = [host for host in cluster.hosts.values() if host.node]
    placed = [
        is_in(pod.address, ranges_of(h.node)) for h in hosts if ranges_of(h.node) for pod in h.pods
    ]
    names = (pod.name for pod in cluster.objects.of(kinds.POD))
    if not ((placed and all(placed)) or any(name.startswith("kube-flannel") for name in names)):
        return
    given = [each for node in cluster.objects.of(kinds.NODE) for each in ranges_of(node)]
    sizes = Counter[Network]()
    for whole, block in product(cluster.cluster_ranges, given):
        sizes[whole] += block.num_addresses if is_in(str(block[0]), [whole]) else 0
    full = [whole for whole, size in sizes.items() if size >= whole.num_addresses]
    for host in (each for each in hosts if not ranges_of(each.node) and not each.pods):
        assert host.node is not None
        why = f", because all of {listed(full)} is given to other nodes" if full else ""
        yield Fault(
            "network.pod-range",
            host.node.name,
            f"Node {host.node.name} has no pod range (spec.podCIDR){why}, so no pod can start on"
            " it.",
            [],
            "Widen --cluster-cidr of kube-controller-manager and the plugin's network, or delete"
            " Nodes that are gone."
            if full
            else "kube-controller-manager must run, with --allocate-node-cidrs=true and a"
            " --cluster-cidr that is the plugin's network.",
            host.name,
        )
