"""The settings of a node's kernel that stop pods' traffic."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kuberemedy.areas.network.checks.fault import Fault, Repair, Setting, dotted
from kuberemedy.areas.network.model import paths
from kuberemedy.areas.network.model.cluster import ranges_of
from kuberemedy.areas.network.model.hosts import PLUGIN_DEVICE, Host, family_of, sysctl
from kuberemedy.areas.network.model.results import Result, Results
from kuberemedy.core import grouping
from kuberemedy.core.wording import listed

_NEARLY_FULL, _FULL = 0.9, 0.99
_COUNT, _MAX = "net/netfilter/nf_conntrack_count", "net/netfilter/nf_conntrack_max"


def check(results: Results, host: Host, own: Sequence[Result]) -> Iterator[Fault]:
    """`own` has the probes from and to the node that passed or failed."""
    failed = [each for each in own if each.state == "failed"]
    families = {family_of(pod.address) for pod in host.pods}
    if not families and host.runs("kubelet", "k3s") and _has_pod_routes(results, host):
        families = {each.version for each in ranges_of(host.node)}
    for family in sorted(families):
        alike = [each for each in own if family_of(each.destination) == family]
        yield from _forwarding(host, family, alike)
        yield from _bridge(host, family, alike)
    of_ipv4 = [each for each in failed if family_of(each.destination) == 4]
    yield from _reverse_path(results, host, of_ipv4)
    yield from _arp(host, of_ipv4)
    yield from _offload(host, own)
    yield from _conntrack(host, failed)
    yield from _loopback(host, failed)


def _has_pod_routes(results: Results, host: Host) -> bool:
    routed = {to for to, via, _ in host.routes if via}
    return any(str(each) in routed for each in results.cluster.pod_ranges)


def _pods_in(host: Host, result: Result) -> list[str]:
    """The node's devices that lead to the pods at the path's ends."""
    return [p.seen.device for p in host.pods if p.address in (result.pod, result.destination)]


def _is_forwarded(host: Host, result: Result) -> bool:
    devices = _pods_in(host, result)
    return bool(devices) and (result.sender != result.receiver or len(set(devices)) > 1)


def _forwarding(host: Host, family: int, own: Sequence[Result]) -> Iterator[Fault]:
    crossing = [each for each in own if _is_forwarded(host, each)]
    # A query to a Service may have been answered on this node.
    through = [each for each in crossing if each.state == "passed" and each.name == "pod-to-pod"]
    failed = [each for each in crossing if each.state == "failed"]
    outer = {each.device for each in host.outer_addresses if each.subnet.version == family}
    subnets = {a.subnet for a in host.outer_addresses if a.subnet.version == family}
    joined = outer if len(outer) > 1 else {str(each) for each in subnets if each.num_addresses > 1}
    risk = (
        f"The node will also forward packets between {listed(sorted(joined))}, for anyone on those"
        " networks, unless its firewall drops them"
    )
    risk = risk if len(joined) > 1 else ""
    name = "net/ipv4/ip_forward" if family == 4 else sysctl(6, "all", "forwarding")
    if host.facts.sysctls.get(name) == 0 and not through:
        # A node that forwards ignores router advertisements, and drops their routes at once.
        advertised = re.findall(r" dev (\S+) proto ra\b", host.wiring.routes6)
        devices = sorted({*outer, *advertised}) if family == 6 else []
        listening = [each for each in devices if host.by_device(6, each, "accept_ra") == 1]
        settings = [Setting(sysctl(6, device, "accept_ra"), 1, 2) for device in listening]
        yield _setting(
            "network.forwarding-off",
            host,
            f"Forwarding is off ({dotted(name)}=0), so the node's pods cannot reach other nodes.",
            Repair(settings=[*settings, Setting(name, 0, 1)], risk=risk),
            failed,
        )
    elif family == 4 and host.facts.sysctls.get(name):
        inner = {pod.seen.device for pod in host.pods} - {""}
        sent = (r for r in crossing if r.sender == host.name != r.receiver)
        used = {each.device for each in sent} - {""}
        for device in sorted(inner | (used or {host.device} - {""})):
            is_on_path = [
                each
                for each in failed
                if device in _pods_in(host, each)
                or (device not in inner and each.sender != each.receiver)
            ]
            has_passed = any(device in (r.device, *_pods_in(host, r)) for r in through)
            is_proved = device in inner or is_on_path
            if host.by_device(4, device, "forwarding") == 0 and is_proved and not has_passed:
                name = sysctl(4, device, "forwarding")
                setting = Setting(name, 0, 1, _saved_as(host, device, name))
                yield _setting(
                    "network.forwarding-off",
                    host,
                    f"Forwarding is off for {device} ({dotted(name)}=0), so pods' packets that"
                    " arrive on it go no further.",
                    Repair(settings=[setting], risk=risk if device in outer else ""),
                    is_on_path,
                )


def _saved_as(host: Host, device: str, name: str) -> str:
    is_a_pods = host.link(device).kind == "veth" and all(
        device != each.device for each in host.outer_addresses
    )
    return "" if is_a_pods else name


def _bridge(host: Host, family: int, own: Sequence[Result]) -> Iterator[Fault]:
    if not (paths.ignores_bridge(host, family) and family in host.service_families):
        return
    name = f"net/bridge/bridge-nf-call-{'iptables' if family == 4 else 'ip6tables'}"
    was, bridges = host.facts.sysctls.get(name), {pod.seen.device for pod in host.pods}
    others = [n for n, link in host.links.items() if link.kind == "bridge" and n not in bridges]
    asked = [r for r in own if r.name == "dns" and r.pod and r.sender == host.name]
    failed = [each for each in asked if each.detail.startswith("the answer came")]
    # kube-proxy can masquerade all traffic to Services, so that no answer crosses the bridge.
    has_local = any(r.name == "dns-backend" and r.sender == r.receiver for r in own)
    if has_local and asked and all(each.state == "passed" for each in asked):
        return
    cause = "The module br_netfilter is not loaded" if was is None else f"{dotted(name)} is 0"
    risk = f"The node's firewall will also filter what crosses {listed(others)}" if others else ""
    fault = _setting(
        "network.bridge-unfiltered",
        host,
        f"{cause}, so a pod on {listed(sorted(bridges))} gets no answer from a Service whose pod is"
        " on the same node.",
        Repair(settings=[Setting(name, was, 1)], module="br_netfilter", risk=risk),
        failed,
    )
    yield replace(fault, subject="br_netfilter") if was is None else fault


def _reverse_path(results: Results, host: Host, failed: Sequence[Result]) -> Iterator[Fault]:
    """A strict check drops a packet if the route back to its source uses another device."""

    def is_strict(device: str) -> bool:
        return host.strictest(device, "rp_filter") == 1

    strays = grouping.index((d, r) for r in failed if (d := _stray_arrival(results, host, r)))
    found = [
        (device, [device], sysctl(4, device, "rp_filter"), own)
        for device, own in strays.items()
        if is_strict(device)
    ]
    # Cilium's pods send on their own devices, and the routes to them use cilium_host.
    own = [each for each in failed if "cilium_host" in _pods_in(host, each)]
    if own and (devices := [n for n in host.links if n.startswith("lxc") and is_strict(n)]):
        found.append(("lxc*", devices, sysctl(4, "lxc*", "rp_filter"), own))
    for label, devices, pattern, own in found:
        settings = [
            Setting(sysctl(4, d, "rp_filter"), host.by_device(4, d, "rp_filter"), 2, pattern)
            for d in devices
        ]
        risk = f"{label} will accept packets whose source the node reaches by another device"
        fault = _setting(
            "network.reverse-path",
            host,
            f"A strict rp_filter on {label} drops the cluster's packets, because the route back to"
            " their source uses another device.",
            Repair(settings=settings, risk=risk),
            own,
        )
        yield replace(fault, subject=dotted(sysctl(4, label, "rp_filter")))


def _stray_arrival(results: Results, host: Host, result: Result) -> str:
    """The device on which the other end's packets arrive, if the route back uses another."""
    sender, receiver = results.ends(result)
    if receiver is None or receiver is sender or not result.source:
        return ""
    other = sender if host is receiver else receiver
    here, there = result.source, result.destination
    here, there = (there, here) if host is receiver else (here, there)
    (gateway, device), (_, back) = other.route_to(here), host.route_to(there)
    if other.tunnel_behind(device) == device:
        arrival = device if device in host.links else ""
    else:
        arrival = own.device if (own := host.holding(gateway) or host.holding(here)) else ""
    return arrival if back and arrival not in (back, "lo") and "cilium" not in back else ""


def _arp(host: Host, failed: Sequence[Result]) -> Iterator[Fault]:
    unanswered = [each for each in failed if each.kind == "arp"]
    if unanswered:
        devices = [p.seen.device for p in host.pods if family_of(p.address) == 4 and p.seen.device]
        own = [*unanswered, *(r for r in failed if r.kind != "arp" and _pods_in(host, r))]
        settings = [
            Setting(name, was, 1, _saved_as(host, device, name))
            for device in dict.fromkeys([*devices, "default", "all"])
            if (was := host.by_device(4, device, "arp_ignore") or 0) >= 2
            for name in [sysctl(4, device, "arp_ignore")]
        ]
        yield _setting(
            "network.arp-ignored",
            host,
            f"{dotted(settings[-1].name)} is {settings[-1].was}, so the node does not answer its"
            " pods' ARP requests, and they lose their way out.",
            Repair(settings=settings),
            own,
        )


def _offload(host: Host, own: Sequence[Result]) -> Iterator[Fault]:
    sent = [each for each in own if each.sender == host.name]
    for device in host.facts.offloading:
        tunnelled = [each for each in sent if host.tunnel_behind(each.device) == device]
        failed = [
            r
            for r in tunnelled
            if r.kind == "closed" and r.answers_unaided and r.detail == "no answer"
        ]
        what = "TCP and UDP through it are lost"
        if failed:
            failed += (r for r in sent if r.kind == "dns" and r.state == "failed")
        else:
            # Only packets that kube-proxy has marked are broken: those from a node to a Service.
            by_state = grouping.index(((r.state, bool(r.pod)), r) for r in sent if r.name == "dns")
            backends = [each for each in sent if each.name == "dns-backend"]
            if ("passed", True) in by_state and all(
                each.state == "passed" and each in tunnelled for each in backends
            ):
                failed, what = by_state.get(("failed", False), []), "the node cannot use Services"
        if failed:
            yield Fault(
                "network.checksum-offload",
                device,
                f"{device} leaves checksums to a network card that gets them wrong, so {what}.",
                [],
                f"Run `ethtool -K {device} tx-checksum-ip-generic off`, and keep it so at boot.",
                host.name,
                failed,
                repair=Repair(offload=device),
            )


def _conntrack(host: Host, failed: Sequence[Result]) -> Iterator[Fault]:
    used, most = (host.facts.sysctls.get(name, 0) for name in (_COUNT, _MAX))
    if most and used > _NEARLY_FULL * most:
        is_full = used >= _FULL * most
        caution = (
            "kube-proxy sets this value when it starts. Also raise conntrack.maxPerCore or"
            f" conntrack.min in its configuration, so that they give {2 * most}."
        )
        fault = _setting(
            "network.conntrack-full",
            host,
            f"The conntrack table holds {used} of {most} connections (nf_conntrack_max), so new"
            f" ones {'are' if is_full else 'will soon be'} dropped.",
            Repair(
                settings=[Setting(_MAX, most, 2 * most)],
                caution=caution if host.runs("kube-proxy", "k3s") else "",
            ),
            failed if is_full else [],
        )
        yield replace(fault, is_error=is_full)


def _loopback(host: Host, failed: Sequence[Result]) -> Iterator[Fault]:
    if host.link("lo").is_down:
        yield Fault(
            "network.loopback-down",
            "lo",
            "The device lo is down, so the node cannot reach its own addresses, as its health"
            " checks and its control plane must.",
            [],
            "Run `ip link set lo up`.",
            host.name,
            [each for each in failed if not each.pod and host.has(each.destination)],
        )


def network_manager(host: Host, unexplained: Sequence[Result]) -> Iterator[Fault]:
    inner = {pod.seen.device for pod in host.pods if host.link(pod.seen.device).kind == "veth"}
    held = [d for d in host.facts.managed if d != "cni0" and (PLUGIN_DEVICE.match(d) or d in inner)]
    if held:
        failed = [
            r for r in unexplained if r.kind == "closed" and host.name in (r.sender, r.receiver)
        ]
        stems = sorted({(PLUGIN_DEVICE.match(device) or [device[:4]])[0] for device in held})
        yield Fault(
            "network.networkmanager",
            "NetworkManager",
            f"NetworkManager manages the plugin's {listed(held, 3)}, so it can remove the routes"
            " and addresses that pods need.",
            [],
            "In /etc/NetworkManager/conf.d/kubernetes.conf, under [keyfile], set unmanaged-devices="
            f"{';'.join(f'interface-name:{stem}*' for stem in stems)}. Then run `systemctl reload"
            " NetworkManager`, and restart the plugin's pod on the node.",
            host.name,
            failed,
            is_error=bool(failed),
        )


def _setting(id: str, host: Host, summary: str, repair: Repair, failed: Sequence[Result]) -> Fault:
    """Its subject is the last of the settings."""
    is_missing = repair.module and repair.settings[-1].was is None
    load = f"Load {repair.module}, and set" if is_missing else "Set"
    remedy = f"{load} {listed(repair.settings, 4)}, now and in /etc/sysctl.d."
    subject = dotted(repair.settings[-1].name)
    return Fault(id, subject, summary, [], remedy, host.name, failed, repair=repair)


def no_source_port(failed: Sequence[Result]) -> Iterator[Fault]:
    """With a route to the destination, this is the only reason for that error."""
    unsent = (r for r in failed if r.detail == "cannot assign requested address" and not r.pod)
    for same in grouping.by((r for r in unsent if ":" not in r.destination), lambda r: r.sender):
        yield Fault(
            "network.ports-exhausted",
            "net.ipv4.ip_local_port_range",
            "The node has no free source port, so it cannot open new connections.",
            [],
            "See what holds the ports with `ss -s` and `ss -tanp`. Check the sysctls"
            " net.ipv4.ip_local_port_range and net.ipv4.ip_local_reserved_ports.",
            same[0].sender,
            same,
        )
