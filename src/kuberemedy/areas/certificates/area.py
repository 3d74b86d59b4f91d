"""Finds the certificates that fail or soon will, and plans their renewal."""

from collections.abc import Iterator
from dataclasses import dataclass

from kuberemedy.areas.certificates.checks import processes, trust, validity
from kuberemedy.areas.certificates.model import uses
from kuberemedy.areas.certificates.model.facts import Facts
from kuberemedy.areas.certificates.model.holder import Fault, Holder
from kuberemedy.areas.certificates.repair import planner
from kuberemedy.core import grouping, resuming, storage, variables
from kuberemedy.core.area import Area, Examination, Needs, Nodes, Observer, Working
from kuberemedy.core.findings import EXPIRY_TABLE, Finding, Outcome, Table
from kuberemedy.core.plan import Plan
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.core.wording import count
from kuberemedy.inputs import inventory
from kuberemedy.kube import etcd_members, health_facts, kinds, view, x509

_STORE = "/var/lib/kubelet/pki/kubelet-client"


@dataclass(frozen=True)
class _Options:
    renew_expiring: bool = False


def examine(snapshot: Snapshot) -> Examination:
    result, now, nodes = Examination(), snapshot.time, holders(snapshot)
    options = variables.read(_Options, snapshot.variables)
    servers, cluster = [each for each in nodes if each.is_server], snapshot.cluster
    is_refused = cluster and not cluster.through and "is not trusted" in (cluster.error or "")
    endpoint = cluster.server if cluster and is_refused else ""
    faults = {}
    for node in nodes:
        faults[node] = [*validity.check(node, now), *trust.check(node, servers, now)]
        faults[node] += [*trust.names(node, nodes, endpoint), *processes.check(node, now)]
        found = [
            *(each.finding(node.host) for each in faults[node]),
            *processes.rotation(node, now),
        ]
        result.findings += (each for each in found if node.selected or each.severity == "error")
        result.account += (
            Outcome("part", f"{path} on {node.host}", "not-checked", config.problem)
            for path, config in node.facts.kubeconfigs.items()
            if config.problem
        )
    steps, result.unmended = _planner(snapshot, nodes, options).plan(faults)
    result.steps = resuming.first(
        steps, snapshot.nodes, "certificates", "certificates", planner.SECONDS
    )
    if holding := [each for each in nodes if each.leaves or each.authorities]:
        total = count(
            sum(len(each.leaves) + len(each.authorities) for each in holding), "certificate"
        )
        result.checked.append(f"{total} on {grouping.hosts(each.host for each in holding)}.")
    if cluster and cluster.certificate:
        result.findings += _of_the_operator(snapshot)
        result.checked.append("The client certificate in your kubeconfig.")
    if rows := list(_expiries(snapshot, nodes)):
        columns = ["host", "path", "expires"]
        title = "When the certificates expire"
        result.tables.append(Table(id=EXPIRY_TABLE, title=title, columns=columns, rows=rows))
    return result


def _expiries(snapshot: Snapshot, nodes: list[Holder]) -> Iterator[dict[str, str]]:
    """The first to expire comes first."""
    own = snapshot.cluster.certificate if snapshot.cluster else ""
    found = [("", "kubeconfig", each) for each in x509.from_pem(own)[:1]]
    for node in nodes:
        found += ((node.host, leaf.path, leaf.chain[0]) for leaf in node.leaves if leaf.chain)
        for path in node.authorities:
            found.append((node.host, path, x509.best_of(node.bundle(path), snapshot.time)))
        for each in x509.from_pem(node.facts.loopback)[:1]:
            found.append((node.host, "apiserver-loopback-client", each))
    for host, path, each in sorted(found, key=lambda row: row[2].not_valid_after_utc):
        yield {"host": host, "path": path, "expires": each.not_valid_after_utc.isoformat()}


def holders(snapshot: Snapshot) -> list[Holder]:
    servers = inventory.hosts_with(snapshot.nodes, "control-plane")
    return [
        Holder(
            host,
            storage.typed(node.facts["certificates"], Facts, f"The certificate facts of {host}"),
            host in servers,
            node.clock_offset,
            node.selected,
        )
        for host, node in snapshot.nodes.items()
        if node.facts.get("certificates")
    ]


def _planner(snapshot: Snapshot, nodes: list[Holder], options: _Options) -> planner.Planner:
    objects, every = view.of(snapshot).objects, snapshot.nodes
    is_known = objects.server and objects.has_all(kinds.NODE) and not snapshot.may_mix_clusters
    servers = inventory.hosts_with(every, "control-plane", "etcd")
    down = [h for h, f in health_facts.of(every).items() if f.kubelet and f.kubelet.problem]
    return planner.Planner(
        nodes,
        snapshot.time,
        {each.name for each in objects.of(kinds.NODE)} if is_known else None,
        options.renew_expiring,
        objections={host: etcd_members.why_not_to_start(snapshot, host, servers) for host in down},
        stopped=down,
    )


def _of_the_operator(snapshot: Snapshot) -> Iterator[Finding]:
    assert snapshot.cluster is not None
    for own in x509.from_pem(snapshot.cluster.certificate)[:1]:
        if x509.is_expiring(own, snapshot.time):
            is_over = x509.is_expired(own, snapshot.time)
            state = (
                "expired on {}, so kubectl fails"
                if is_over
                else "expires on {}, and kubectl will then fail"
            )
            yield Fault(
                "certificates.expired" if is_over else "certificates.expiring",
                "kubeconfig",
                f"The client certificate in your kubeconfig {state.format(x509.expiry(own))}.",
                [f"context {snapshot.cluster.context}, user {x509.common_name(own)}"],
                f"Get a new one. If it is a copy of {uses.ADMIN}, copy that file again.",
                is_error=is_over,
            ).finding(None)


def _obstacles(snapshot: Snapshot, plan: Plan, needs: Needs) -> dict[str, list[str]]:
    errors = [each for each in plan.errors if each.id.startswith("certificates.") and each.host]

    def naming(*paths: str) -> list[str]:
        return [
            f.key for f in errors if any(p in x for p in paths for x in (f.subject, *f.evidence))
        ]

    wanted = {
        Working("kubelet-login"): naming(uses.KUBELET, _STORE, uses.KUBELET_SERVING),
        Working("api-server-certificates"): naming(
            uses.API_SERVER, "etcd-client.crt", "etcd/server.crt"
        ),
    }
    return {
        step: [k for need, keys in wanted.items() if need in own for k in keys]
        for step, own in needs.items()
    }


AREA = Area(
    nodes=Nodes((Observer("certificates"), Observer("etcd"))),
    variables=variables.names_of(_Options),
    examine=examine,
    looks_for="certificate",
    obstacles=_obstacles,
)
