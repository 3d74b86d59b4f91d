"""Finds why a node's kubelet or container runtime does not work, and plans the repair."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import replace

from kuberemedy.areas.node.checks import kubelet, login, pasted, runtime, services, surroundings
from kuberemedy.areas.node.model.facts import Facts
from kuberemedy.areas.node.model.machine import Fault, Machine
from kuberemedy.areas.node.repair import planner
from kuberemedy.core import grouping, resuming, storage
from kuberemedy.core.area import Area, Examination, Files, FileType, Needs, Nodes, Observer, Working
from kuberemedy.core.errors import NoRepairError
from kuberemedy.core.findings import Finding, Outcome
from kuberemedy.core.plan import Plan, Step, Unfixed
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.inputs import inventory
from kuberemedy.kube import etcd_members, health_facts, kinds, view
from kuberemedy.kube.objects import text

# With one of these errors, a kubelet starts no static pod.
_STOP_PODS = (
    "kubelet-",
    "runtime-",
    "cri-",
    "file-",
    "swap-",
    "cgroup-v",
    "static-pod",
    "resolv",
    "sandbox",
)


def examine(snapshot: Snapshot) -> Examination:
    result = Examination()
    if snapshot.nodes:
        _examine_nodes(snapshot, result)
    for document in (each for each in snapshot.documents if pasted.is_configuration(each.text)):
        name = posixpath.basename(document.name)
        result.findings += (fault.finding(name) for fault in pasted.check(document))
        result.checked.append(f"The syntax of {document.name}, and the fields that a start needs.")
        why = "only the node's own kubelet can judge them; give -i INVENTORY"
        result.account.append(Outcome("part", f"the other fields of {name}", "not-checked", why))
    return result


def _examine_nodes(snapshot: Snapshot, result: Examination) -> None:
    seen = {
        host: storage.typed(node.facts["node"], Facts, f"The node facts of {host}")
        for host, node in snapshot.nodes.items()
        if node.facts.get("node")
    }
    attempts = health_facts.of(snapshot.nodes)
    working = health_facts.servers_in_use(attempts)
    versions = [each.api_server for each in seen.values()]
    versions.append(snapshot.cluster.version if snapshot.cluster else "")
    servers, repairs = inventory.hosts_with(snapshot.nodes, "control-plane", "etcd"), []
    for host, facts in seen.items():
        faults = list(surroundings.disks(facts))
        if facts.kubelet and host in attempts and (attempt := attempts[host].kubelet):
            node = Machine(host, facts, facts.kubelet, attempt)
            faults += [*kubelet.check(node), *runtime.check(node)]
            faults += login.check(node, attempts[host].kubelets_server, working)
            faults += services.check(node, faults)
            faults += surroundings.versions(facts.kubelet.version, versions)
            objection = etcd_members.why_not_to_start(snapshot, host, servers)
            faults = [replace(f, remedy=objection) if objection and f.repair else f for f in faults]
            repairs.append((node, faults))
        else:
            name = f"the settings of the kubelet of {host}"
            result.account.append(Outcome("part", name, "not-checked", facts.unread))
        is_selected = snapshot.nodes[host].selected
        result.findings += (each.finding(host) for each in faults if is_selected or each.is_error)
    result.findings += _clocks(snapshot, seen)
    result.steps += _steps(snapshot, servers, repairs, result.unmended)
    if seen:
        result.checked.append(f"The services, settings, disks and clock of {grouping.hosts(seen)}.")


def _clocks(snapshot: Snapshot, seen: Mapping[str, Facts]) -> Iterator[Finding]:
    offsets = {h: t for h in seen if (t := snapshot.nodes[h].clock_offset) is not None}
    for host, fault in surroundings.clocks(offsets):
        yield replace(fault.finding(host), host=host or None)


def _steps(
    snapshot: Snapshot,
    servers: list[str],
    repairs: list[tuple[Machine, list[Fault]]],
    unfixed: list[Unfixed],
) -> list[Step]:
    nodes = snapshot.nodes
    cordoned = {
        each.name
        for each in view.of(snapshot).objects.of(kinds.NODE)
        if text(each.spec, "unschedulable") == "true"
    }
    steps = []
    for node, faults in repairs:
        if not (chosen := planner.due(node, faults)):
            continue
        around = planner.Situation(
            is_cordoned=node.kubelet.name in cordoned,
            etcd_objection=etcd_members.why_not_to_start(snapshot, node.host, servers),
            witnesses=sorted({node.host, *servers}),
        )
        try:
            steps.append(planner.step(node, chosen, faults, around))
        except NoRepairError as why:
            unfixed += (Unfixed(host=node.host, finding=f.key, reason=str(why)) for f in chosen)
    return resuming.first(_in_order(steps, servers), nodes, "node", "node", planner.SECONDS)


def _in_order(steps: list[Step], servers: list[str]) -> list[Step]:
    """Servers go one at a time. One worker goes first, and then the others side by side.

    A kubelet that exited for an unknown reason goes last, since a failure stops the steps after it.
    """
    doubtful = [step for step in steps if step.mends == [planner.KUBELET_DOWN]]
    workers = [step for step in steps if step.host not in servers and step not in doubtful]
    workers.sort(key=lambda step: bool(step.risks))
    return [
        *(step for step in steps if step.host in servers and step not in doubtful),
        *workers[:1],
        *(replace(step, phase=1) for step in workers[1:]),
        *doubtful,
    ]


def _needs(step: Step) -> list[Working]:
    """With rotation on, a kubelet whose certificate has expired exits."""
    return [Working("kubelet-login")] if "kubelet" in step.change.get("restart", ()) else []


def _obstacles(_: Snapshot, plan: Plan, needs: Needs) -> dict[str, list[str]]:
    stoppers = tuple(f"node.{start}" for start in _STOP_PODS)
    causes = grouping.index((f.host, f.key) for f in plan.errors if f.id.startswith(stoppers))
    return {
        step.id: causes.get(step.host, [planner.KUBELET_DOWN])
        for step in plan.steps
        if Working("kubelet") in needs.get(step.id, ())
    }


AREA = Area(
    nodes=Nodes((Observer("node"), Observer("etcd"))),
    files=Files(
        "a kubelet's configuration", (FileType(pasted.is_configuration, form="static-pod"),)
    ),
    examine=examine,
    looks_for="kubelet",
    needs=_needs,
    obstacles=_obstacles,
)
