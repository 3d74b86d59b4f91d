"""What the API objects show: Nodes' conditions, and the leaders' Leases."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from kuberemedy.areas.health.checks.programs import stopped
from kuberemedy.core.findings import Finding, logged
from kuberemedy.core.kinds import Kind
from kuberemedy.kube import kinds
from kuberemedy.kube.health_facts import Facts
from kuberemedy.kube.nodes import internal_addresses
from kuberemedy.kube.objects import Object, condition, is_ready, mappings, moment, number, text

NODE = replace(kinds.NODE, fields=("spec.unschedulable", "status.addresses", "status.conditions"))
LEASE = Kind(
    "Lease",
    "leases",
    "coordination.k8s.io",
    fields=("spec.holderIdentity", "spec.leaseDurationSeconds", "spec.renewTime"),
    namespace="kube-system",
    is_optional=True,
)
LEADERS = {
    "kube-scheduler": "new pods stay Pending",
    "kube-controller-manager": "pods are not replaced, and a dead node still shows as Ready",
}
# Each of these puts a NoSchedule taint on a Node that is still Ready.
_PRESSURES = {
    "DiskPressure": "Free space on the disks of /var/lib/kubelet and of the runtime.",
    "MemoryPressure": "Find what uses the node's memory, and give it a limit.",
    "PIDPressure": "Find what starts so many processes on the node.",
    "NetworkUnavailable": "Check the network plugin's pod on this node, and its routes.",
}
# A standby takes over within one retry of the expiry.
_GRACE_SECONDS = 3
# An API server renews a Lease of its own every 10 s.
_WRITE_SECONDS = 40


def not_ready(node: Object, host: str) -> Iterator[Finding]:
    ready = condition(node.status, "Ready")
    if not ready or ready["status"] == "true":
        return
    why = text(ready, "message") or text(ready, "reason") or "it gives no reason"
    evidence = [
        f"{text(each, 'type')} is {text(each, 'status')} since"
        f" {text(each, 'lastTransitionTime') or 'an unknown time'}: {text(each, 'reason')}"
        for each in mappings(node.status, "conditions")
        if text(each, "type") == "Ready" or text(each, "status").lower() == "true"
    ]
    if text(node.spec, "unschedulable") == "true":
        evidence.append("It is cordoned, so it may be down on purpose.")
    yield Finding(
        id="health.node-not-ready",
        severity="error",
        host=host,
        subject=node.name,
        summary=f"Node {node.name} is NotReady, so its pods get no traffic: {why.rstrip('.')}.",
        evidence=evidence,
        remedy="Check its kubelet, its container runtime, and its connection to the API server.",
    )


def under_pressure(node: Object, host: str) -> Iterator[Finding]:
    """`not_ready` lists these conditions for a Node that is not Ready."""
    if not is_ready(node):
        return
    for name, remedy in _PRESSURES.items():
        if (found := condition(node.status, name)).get("status") == "true":
            evicts = "" if name == "NetworkUnavailable" else ", and its pods may be evicted"
            yield Finding(
                id="health.node-under-pressure",
                severity="error",
                host=host,
                subject=f"{node.name}/{name}",
                summary=f"Node {node.name} has {name}, so it takes no new pods{evicts}.",
                evidence=list(filter(None, [text(found, "message")])),
                remedy=remedy,
            )


def on_one_machine(nodes: Sequence[Object], seen: Mapping[str, Facts]) -> Iterator[Finding]:
    """A machine that has another node's address gets that node's traffic, and our logins too."""
    named = {a: node.name for node in filter(is_ready, nodes) for a in internal_addresses(node)}
    for host, own in seen.items():
        held = {named[address]: address for address in own.addresses if address in named}
        # A cloud provider may name a Node otherwise than its machine.
        login = own.kubelets_server.user.rpartition(":")[2] if own.kubelets_server else ""
        taken = [name for name in held if name.lower() != (login or own.hostname).lower()]
        if held.keys() - taken and taken:
            yield Finding(
                id="health.address-conflict",
                severity="error",
                host=host,
                subject=held[taken[0]],
                summary=f"The machine {own.hostname} has {held[taken[0]]}, the address of Node"
                f" {taken[0]}, so traffic for that node goes to the wrong machine.",
                remedy=f"Remove the address from {own.hostname}. If it is a virtual IP, give the"
                f" kubelet of {taken[0]} its own address in --node-ip.",
            )


def expired(leases: Sequence[Object], now: float, nodes: Mapping[str, Facts]) -> Iterator[Finding]:
    for lease in leases:
        renewed = _renewed(lease)
        if lease.name not in LEADERS or renewed is None:
            continue
        valid = (number(lease.spec, "leaseDurationSeconds") or 0) + _GRACE_SECONDS
        if now - renewed <= valid:
            continue
        holder = text(lease.spec, "holderIdentity").partition("_")[0]
        evidence = [
            f"It was last renewed at {datetime.fromtimestamp(renewed, UTC):%Y-%m-%d %H:%M:%S} UTC"
            + (f", by {holder}." if holder else ", when its holder released it.")
        ]
        yield _no_leader(lease.name, "its Lease has expired", evidence, nodes)


def stopped_everywhere(leases: Sequence[Object], nodes: Mapping[str, Facts]) -> Iterator[Finding]:
    """Where there is no Lease, the control-plane nodes' processes show the same."""
    control_plane = [facts for facts in nodes.values() if facts.api_server]
    for name in sorted(LEADERS.keys() - {lease.name for lease in leases}):
        if control_plane and all(name in facts.stopped for facts in control_plane):
            yield _no_leader(name, "no control-plane node that was read runs it", [], nodes)


def _no_leader(name: str, why: str, evidence: list[str], nodes: Mapping[str, Facts]) -> Finding:
    remedy = (
        f"On a control-plane node, check /etc/kubernetes/manifests/{name}.yaml, and read"
        f" /var/log/pods/kube-system_{name}-*."
    )
    for host, facts in nodes.items():
        if attempt := facts.stopped.get(name):
            evidence = [*evidence, *stopped(name, host, attempt), *logged(attempt.log)]
        elif lines := facts.struggling.get(name):
            evidence = [*evidence, f"It runs on {host}, and its requests fail: {lines[-1]}"]
            remedy = (
                "The API server may have just restarted. Look again in a minute."
                if _has_come_back(facts, lines[-1])
                else "Check the server and the user in /etc/kubernetes/"
                f"{name.removeprefix('kube-')}.conf on {host}. After a change, restart {name}."
            )
    return Finding(
        id="health.lease-expired",
        severity="error",
        host=None,
        subject=name,
        summary=f"No {name} is active, so {LEADERS[name]}: {why}.",
        evidence=evidence,
        remedy=remedy,
    )


def _has_come_back(facts: Facts, failure: str) -> bool:
    """Just after its start, an API server refuses connections, and then forbids every request."""
    if re.search("Unauthorized|x509", failure):
        return False
    known = [each.address for each in (facts.api_server, facts.kubelets_server) if each]
    return "https://" not in failure or any(address in failure for address in known)


def not_writing(leases: Sequence[Object], now: float) -> Iterator[Finding]:
    """Each API server renews a Lease of its own. If none does, nothing can be written."""
    own = (each for each in leases if each.name.startswith(("apiserver-", "kube-apiserver-")))
    newest = max(filter(None, map(_renewed, own)), default=now)
    if now - newest > _WRITE_SECONDS:
        yield Finding(
            id="health.writes-failing",
            severity="error",
            host=None,
            subject="kube-apiserver",
            summary="The API server answers reads, but writes fail: no API server could renew its"
            " own Lease.",
            evidence=[f"The last renewal was {now - newest:.0f} s before this reading."],
            remedy="Check etcd for an alarm or a lost quorum: diagnose with -i INVENTORY. Also look"
            " for a webhook that intercepts Leases.",
        )


def _renewed(lease: Object) -> float | None:
    renewed = moment(lease.spec, "renewTime")
    return renewed.timestamp() if renewed else None
