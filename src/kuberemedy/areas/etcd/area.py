"""Examines the etcd members in a snapshot: the findings, and the steps that fix them."""

import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from kuberemedy.areas.etcd import backups
from kuberemedy.areas.etcd.checks import cluster, next_upgrade, nodes, recoveries, running
from kuberemedy.areas.etcd.checks.diagnosis import Context, diagnose
from kuberemedy.areas.etcd.model import pasted_units, probes, reading
from kuberemedy.areas.etcd.model.etcd import Etcd
from kuberemedy.areas.etcd.model.facts import Stated
from kuberemedy.areas.etcd.model.logs.explanation import explain, looks_like_log, own_lines
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.partitions import Topology, clusters, survey
from kuberemedy.areas.etcd.repair import manifest_edits, whole
from kuberemedy.areas.etcd.repair.planner import Planner
from kuberemedy.areas.etcd.settings import EtcdOptions
from kuberemedy.core import storage, variables
from kuberemedy.core.area import (
    Area,
    Backups,
    Examination,
    Files,
    FileType,
    Needs,
    Nodes,
    Observer,
    Port,
    Working,
)
from kuberemedy.core.errors import InputError, NoRepairError
from kuberemedy.core.findings import Outcome
from kuberemedy.core.plan import Plan, Step
from kuberemedy.core.snapshot import Document, Snapshot
from kuberemedy.core.wording import listed
from kuberemedy.kube import kubeadm
from kuberemedy.kube.staticpod import pod_files
from kuberemedy.kube.staticpod.problems import Problem

_NEED_NO_PEER = ("reclaim", "cancel", "resume", "refresh", "finish")
_OUTSIDE_THE_CLUSTER = ("etcd.split-brain", "etcd.not-joined", "etcd.member-returned")


def examine(snapshot: Snapshot) -> Examination:
    options, result = EtcdOptions.read(snapshot.variables), Examination()
    if snapshot.nodes:
        _examine_nodes(snapshot, options, result)
    elif options.etcd_restore:
        raise InputError("A restore of etcd needs an inventory (-i): it works on the nodes.")
    if snapshot.documents:
        _examine_pasted(snapshot, options, result)
    return result


def _read(snapshot: Snapshot, options: EtcdOptions) -> tuple[reading.Found, list[Etcd]]:
    every, found = snapshot.nodes, reading.from_nodes(snapshot.nodes)
    if options.etcd_keep and options.etcd_keep not in every:
        raise InputError(f"kuberemedy_etcd_keep names {options.etcd_keep}, which is not a node.")
    unread = [host for host in found.unread if reading.is_for_etcd(every[host])]
    # A member may be on any node, so only a run that found one can do without the workers.
    if not any(member.view or member.store for member in found.members):
        unread += [host for host in found.unread if every[host].selected and host not in unread]
    abandoned = {host: list(facts.stores.values()) for host, facts in found.abandoned.items()}
    one = partial(Etcd, snapshot=snapshot, facts=found.facts, unread=unread, options=options)
    groups = clusters(found.members) or [[]]
    return found, [one(members=g, topology=survey(g, abandoned, options.etcd_keep)) for g in groups]


def _clusters(snapshot: Snapshot) -> list[Etcd]:
    return _read(snapshot, EtcdOptions.read(snapshot.variables))[1] if snapshot.nodes else []


def _examine_nodes(snapshot: Snapshot, options: EtcdOptions, result: Examination) -> None:
    every, (found, etcds) = snapshot.nodes, _read(snapshot, options)
    result.findings += nodes.check(found, {h for h, node in every.items() if not node.error})
    paused = {h: c for h, n in every.items() for c in n.changes if c.is_paused and c.area == "etcd"}
    of_clusters = [(etcd, list(cluster.check(etcd))) for etcd in etcds]
    for etcd, problems in of_clusters:
        topology, members = etcd.topology, etcd.members
        context = Context(topology, snapshot.time, options.upgrade_target)
        result.findings += (problem.finding(None) for problem in problems)
        stored = {kubeadm.CONFIG_MAP: topology.real.view.kubeadm} if topology.real else {}
        planner = Planner(context, options.etcd_wait, etcd.unread, paused)
        _examine(members, planner, stored, result, partial(recoveries.with_snapshots, etcd))
        result.account += _not_checked(etcd)
    whole.plan(of_clusters, paused, result)
    if found.members:
        hosts = list(dict.fromkeys(member.host for member in found.members))
        result.witnesses += hosts
        what = "members and health"
        if any(member.file for member in found.members):
            what = f"flags, data, probes, certificates, {what}"
        result.checked.append(f"etcd on {', '.join(hosts)}: {what}.")


def _examine_pasted(snapshot: Snapshot, options: EtcdOptions, result: Examination) -> None:
    stated = storage.typed(snapshot.node_facts, Stated, "The file of node facts")
    found = reading.from_documents(snapshot.documents, stated)
    result.findings += nodes.check(found, set(found.unread))
    configurations = {}
    for document in snapshot.documents:
        if kubeadm.is_configuration(document.text):
            configurations[document.name] = document.text
        elif looks_like_log(document.text) and not pod_files.is_manifest(Member, document.text):
            name = posixpath.basename(document.name)
            result.findings.append(running.pasted_log(name, explain(document.text)))
    if configurations and not found.members and not result.findings:
        raise InputError("kubeadm's configuration is checked with etcd's manifest. Give that too.")
    context = Context(Topology([], None), snapshot.time, options.upgrade_target)
    _examine(found.members, Planner(context, options.etcd_wait), configurations, result)
    if found.members:
        names = ", ".join(member.file or member.host for member in found.members)
        result.checked.append(f"etcd's flags, mounts and probes in {names}.")
        unknown = {
            "the node's addresses": stated.addresses,
            "whether it has a WAL": stated.etcd.has_wal,
            "the cluster's members": stated.etcd.members,
        }
        name, reason = "etcd's certificates and health", "files do not show them"
        result.account.append(Outcome("part", name, "not-checked", reason))
        if lacking := listed((what for what, value in unknown.items() if value is None), last="or"):
            result.assumptions.append(f"Without --node-facts, files do not show {lacking}.")


def _examine(
    members: Sequence[Member],
    planner: Planner,
    stored: Mapping[str, str],
    result: Examination,
    explained: Callable[[Problem], Problem] = lambda each: each,
) -> None:
    problems = {m: list(map(explained, diagnose(m, planner.context))) for m in members}
    for member in members:
        fixed = member
        if member.container and any(each.fix for each in problems[member]):
            with suppress(NoRepairError):
                fixed = manifest_edits.fixed(member, planner.context, with_bootstrap=False)
        for source, text in {**stored, **member.facts.kubeadm}.items():
            problems[member] += next_upgrade.check(fixed, source, text)
        # An error outside the limit is not fixed, but the cluster has it all the same.
        shown = (each for each in problems[member] if member.selected or each.is_error)
        result.findings += [p.finding(member.host) for p in shown]
    planned, unfixed = planner.plan(problems)
    result.steps += planned
    result.unmended += unfixed


def _not_checked(etcd: Etcd) -> Iterator[Outcome]:
    real, members, why = etcd.topology.real, etcd.members, {}
    states = etcd.states(real) if real else {}
    if hosts := listed(
        m.host for m in members if not m.container or (m.unit and m.container.doubt)
    ):
        why[f"etcd's flags on {hosts}"] = "no manifest or unit there shows them"
    for entry in real.listed if real else ():
        if not states[entry.id].host:
            why[f"etcd member {entry}"] = "its node was not read, so only its peer port was tried"
    by_kubeadm = any(member.is_kubeadms for member in members)
    if by_kubeadm and real and not real.view.kubeadm:
        why["etcd in the next kubeadm upgrade"] = "kubeadm's configuration was not found in etcd"
    return (Outcome("part", name, "not-checked", reason) for name, reason in why.items())


def _needs(step: Step) -> list[Port]:
    """A member that starts must connect to its peers again. One that joins is their client too."""
    ports = (2380, 2379) if step.change.get("action") == "join" else (2380,)
    is_due = step.runs_on == "node" and step.change.get("action") not in _NEED_NO_PEER
    return [Port("tcp", port) for port in ports] if is_due else []


def _obstacles(_: Snapshot, plan: Plan, needs: Needs) -> dict[str, list[str]]:
    """An API server must not start on a member that has left the real cluster."""
    keys = [each.key for each in plan.errors if each.id in _OUTSIDE_THE_CLUSTER]
    return {step: keys for step, own in needs.items() if Working("etcd") in own}


# Each is redacted as a node would redact it. kubeadm's configuration is an object like any other.
_FILES = Files(
    "etcd's static pod manifest, unit, environment file, configuration file or log",
    (
        FileType(partial(pod_files.is_manifest, Member), Member.redact, "static-pod"),
        FileType(kubeadm.is_configuration),
        FileType(lambda text: bool(pod_files.excerpts(Member, Document("", text)))),
        FileType(reading.is_config_file, Member.redact),
        FileType(pasted_units.is_unit, Member.redact),
        FileType(pasted_units.is_environment_file, Member.redact),
        FileType(looks_like_log, lambda text: Member.redact(own_lines(text)), "log"),
    ),
    split=partial(pod_files.split, Member),
)

AREA = Area(
    # A member may be on any node, whatever the inventory says.
    nodes=Nodes((Observer("etcd"),)),
    files=_FILES,
    variables=variables.names_of(EtcdOptions),
    probes=lambda snapshot: (each for etcd in _clusters(snapshot) for each in probes.wanted(etcd)),
    examine=examine,
    backups=Backups(
        lambda snapshot: backups.wanted(_clusters(snapshot)),
        lambda snapshot, check: backups.report(_clusters(snapshot), check=check),
    ),
    looks_for="etcd member",
    needs=_needs,
    obstacles=_obstacles,
)
