"""Paths that work, and are slow or lose packets: the large ones, or some of all."""

import math
import re
from collections.abc import Iterator
from statistics import median

from kuberemedy.areas.network.checks.fault import Fault
from kuberemedy.areas.network.model.hosts import Host
from kuberemedy.areas.network.model.results import BETWEEN_NODES, Results, at_one_end
from kuberemedy.core.wording import first_lines

_NOTED_LOSS, _HARMFUL_LOSS = 10, 33
_NOTED_MBITS, _HARMFUL_MBITS = 100, 1
_RATE = re.compile(r" rate (\d+(?:\.\d+)?)([KM]?)bit")
_PER_MBIT = {"": 1_000_000, "K": 1000, "M": 1}
_OVERHEADS = {"vxlan": 50, "geneve": 50, "ipip": 20, "wireguard": 60}
_WHERE_THE_MTU_IS = (
    "Calico: veth_mtu in calico-config, or mtu in the Installation. Cilium: MTU. flannel: it"
    " follows the node's device. Then restart the plugin's pods, and all other pods."
)


def throttling(host: Host) -> Iterator[Fault]:
    """A probe is too small to notice it. Limits on pods' own devices are their owners' choice."""
    qdisc = host.facts.qdiscs.get(host.device, "")
    mbits = float(rate[1]) / _PER_MBIT[rate[2]] if (rate := _RATE.search(qdisc)) else math.inf
    if mbits < _NOTED_MBITS or re.search(r" (delay|loss|corrupt)\b", qdisc):
        yield Fault(
            "network.throttled",
            host.device,
            f"A qdisc holds back all that the node sends on {host.device}, so its connections are"
            " slow or time out.",
            [qdisc],
            f"If that is not meant, run `tc qdisc delete dev {host.device} root`.",
            host.name,
            is_error=mbits < _HARMFUL_MBITS,
        )


def partial_loss(results: Results) -> Iterator[Fault]:
    lossy = sorted((r for r in results.passed if r.loss >= _NOTED_LOSS), key=lambda r: -r.loss)
    for worst in lossy[:1]:
        common = at_one_end(lossy)
        yield Fault(
            "network.packet-loss",
            "pod-to-pod",
            f"{worst.loss}% of the packets between the pods of {worst.sender} and {worst.receiver}"
            " get no answer, so connections stall and lookups time out.",
            first_lines((f"{each}: {each.loss} of 100 lost" for each in lossy), 4),
            "On both nodes, read the counters in `ip -s link` and `tc -s qdisc`. If they show no"
            " drops, ask whoever owns the network between the nodes.",
            min(common) if len(common) == 1 else None,
            is_error=False,
            is_note=median(each.loss for each in lossy) < _HARMFUL_LOSS,
        )


def sizes(results: Results) -> Iterator[Fault]:
    lost = sorted((each for each in results.passed if each.lost_size), key=lambda r: r.largest)
    of_nodes = [each for each in lost if each.name in BETWEEN_NODES]
    of_pods = [each for each in lost if each.name not in BETWEEN_NODES]
    if lost:
        first = (of_nodes or of_pods)[0]
        host = results.ends(first)[0]
        common = at_one_end(lost)
        # A round figure is never too large, and a bridge lets four bytes more pass than its MTU.
        fitting = first.largest // 10 * 10
        remedy = f"Set the pods' MTU to {fitting} or less. {_WHERE_THE_MTU_IS}"
        ends = (results.cluster.pods.get(each) for each in (first.pod, first.destination))
        for pod in filter(None, ends):
            mtu = results.cluster.hosts[pod.host].link(pod.seen.device).mtu
            if 0 <= first.largest - mtu <= 4 and mtu < pod.seen.mtu:
                common = {pod.host}
                remedy = (
                    f"On {pod.host}, {pod.seen.device} has the MTU {mtu}, and the pod {pod.address}"
                    f" behind it has {pod.seen.mtu}. Make them the same, or delete the pod."
                )
        if of_nodes:
            overhead = max(
                (
                    _OVERHEADS.get(link.kind, 0)
                    for n, link in host.links.items()
                    if n != host.device
                ),
                default=0,
            )
            remedy = (
                f"Make the network between the nodes carry {first.lost_size} bytes. Or set the MTU"
                f" of {first.device} to {fitting}, and the pods' to {fitting - overhead}."
            )
        lines = (f"{r}: {r.largest} bytes pass, and {r.lost_size} do not" for r in (first, *lost))
        yield Fault(
            "network.mtu",
            "nodes" if of_nodes else "pods",
            f"Packets of more than {first.largest} bytes are lost between"
            f" {'' if of_nodes else 'the pods of '}{first.sender} and"
            f" {first.receiver or first.destination}, where the MTU is {first.lost_size}, so"
            " connections open and then hang.",
            first_lines(dict.fromkeys(lines), 4),
            remedy,
            first.receiver if first.receiver in common else min(common, default=None),
        )
    elif told := [r for r in results.passed if r.pod and 0 < r.largest < r.size]:
        first = min(told, key=lambda each: each.largest)
        yield Fault(
            "network.mtu",
            "pods",
            f"The pods' MTU is {first.size}, but the path carries only {first.largest} bytes. ICMP"
            " tells the pods so, and their connections work.",
            [],
            f"Set the pods' MTU to {first.largest}. {_WHERE_THE_MTU_IS}",
            None,
            is_error=False,
            is_note=True,
        )
