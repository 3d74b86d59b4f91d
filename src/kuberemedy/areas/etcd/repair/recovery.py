"""The steps of a recovery: stop the old cluster, found a new one on the source, join the others.

Until the source has switched, an interrupted recovery is cancelled. After that it is finished.
"""

import hashlib
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from kuberemedy.areas.etcd.checks.diagnosis import Context, in_manifest
from kuberemedy.areas.etcd.checks.recoveries import Unfinished
from kuberemedy.areas.etcd.model import probes
from kuberemedy.areas.etcd.model.etcd import Etcd
from kuberemedy.areas.etcd.model.facts import Listed
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.member_states import State
from kuberemedy.areas.etcd.model.reading import is_for_etcd
from kuberemedy.areas.etcd.repair import choices, cluster_steps
from kuberemedy.core import storage
from kuberemedy.core.errors import NoRepairError
from kuberemedy.core.plan import Risk, Step
from kuberemedy.core.wording import count, listed
from kuberemedy.kube.staticpod import steps as static_pod

_API_SERVER, _POWERED_OFF = "kube-apiserver", "etcd.powered-off"
# More than any cluster writes between a backup and its restore.
_BUMP = 10**9
_FINAL = "it is part of a recovery of etcd, which `kuberemedy fix` finishes or cancels"


@dataclass(frozen=True, kw_only=True)
class Start:
    about: str
    key: str
    summary: str
    risks: list[Risk]
    # The members that the operator declares to be so.
    powered_off: list[Listed]
    # Empty if the source's own data is used.
    snapshot: dict[str, str] = field(default_factory=dict)
    least_revision: int = 0


def powered_off(entry: Listed) -> Risk:
    reason = f"{entry} cannot be reached. It must be powered off, or there may be two clusters"
    return Risk(f"{_POWERED_OFF}:{entry}", reason)


def emptied(host: str) -> Risk:
    return Risk(f"etcd.data-lost:{host}", f"{host} is taken to have no etcd data left")


def require_all_stoppable(etcd: Etcd) -> None:
    """Whatever could bring the old cluster back must be stopped first."""
    for member in etcd.members:
        _require_stoppable(member)
    if alive := etcd.unread_but_alive:
        raise NoRepairError(f"{listed(alive)} answers over SSH, but could not be read.")
    partitions = etcd.topology.partitions
    for partition in partitions:
        states = etcd.states(partition)
        for entry in partition.listed:
            if states[entry.id] == State("running"):
                raise NoRepairError(
                    f"{entry} runs on a node that was not read. Add it to the inventory."
                )
    for host in (each for each in etcd.facts if each not in etcd.hosts):
        stores = etcd.facts[host].stores.items()
        is_meant = is_for_etcd(etcd.snapshot.nodes[host])
        for wal, store in stores:
            if any(p.lists(store) for p in partitions) or (is_meant and not partitions):
                raise NoRepairError(
                    f"{host} has etcd's data in {wal}, but no manifest or service. Put that back,"
                    " so that it takes part, or move the data away."
                )


def _require_stoppable(member: Member) -> None:
    try:
        choices.require_editable(member)
        if member.strays or member.is_beside_broken_file:
            raise NoRepairError("Another file in its manifests' folder must be moved away first.")
        if not member.data or member.settings.value("wal-dir"):
            raise NoRepairError("Its data is inside its container, or it has --wal-dir.")
    except NoRepairError as why:
        text = f"etcd on {member.host} cannot take part in a recovery. {why}"
        raise NoRepairError(text) from None


def begin(etcd: Etcd, source: Member, start: Start) -> list[Step]:
    """Raises NoRepairError."""
    context = Context(etcd.topology, etcd.snapshot.time)
    for error in (e for e in in_manifest(source, context) if e.is_error and not e.is_bootstrap):
        if error.id not in ("etcd.data-elsewhere", "etcd.data-deleted"):
            raise NoRepairError(f"etcd would not start on {source.host}. Fix {error.key} first.")
    record = _record(etcd, source, start)
    step = partial(cluster_steps.step, etcd, final=_FINAL, group=f"etcd-recovery-{record['id']}")
    order = _on_the_source(etcd, source, start) | {"recovery": record}
    stops = [
        step(
            host,
            "stop",
            record["id"],
            {"recovery": record, "programs": programs},
            summary=f"Stop {listed(each['program'] for each in programs)}.",
            verifies="they are stopped, also through a reboot",
            phase=2,
        )
        for host in etcd.facts
        if (programs := _programs(etcd, host))
    ]
    checking = "Check the disk's room, etcd's programs and the lost members."
    then = "Then the other members join it, and" if len(etcd.members) > 1 else "Then"
    return [
        step(
            source.host,
            "prepare",
            record["id"],
            order,
            summary="Unpack the snapshot beside etcd's data." if start.snapshot else checking,
            verifies="the recovery can begin",
            phase=1,
        ),
        *stops,
        step(
            source.host,
            "switch",
            record["id"],
            order,
            summary=start.summary,
            verifies="etcd runs alone on the new data, and is healthy",
            phase=3,
            mends=[start.key],
            risks=start.risks,
            effect=[
                f"{then} any control plane and kubelets are restarted.",
                "The old data is set aside, and kept. Undo: none, once the new cluster works.",
            ],
            cautions=_cautions(etcd, source, start),
        ),
    ]


def cancel(etcd: Etcd, recovery: Unfinished) -> list[Step]:
    """The source goes last, since only its record shows that nothing was switched."""
    return [
        cluster_steps.step(
            etcd,
            host,
            "cancel",
            record.id,
            {"id": record.id},
            summary="Cancel the recovery of etcd, and start what it had stopped.",
            verifies="the node is as it was",
            final="a recovery that was cancelled can only be begun anew",
            mends=[recovery.problem.key] if record.is_source else [],
            group=f"etcd-cancel-{record.id}",
            phase=1 + record.is_source,
        )
        for host, record in recovery.records.items()
    ]


def finish(etcd: Etcd, recovery: Unfinished, of_members: Sequence[Step]) -> list[Step]:
    """The source's API server goes first, so that the cluster works while the others join."""
    name, keys = recovery.record.id, [recovery.problem.key]
    founded = {"cluster": recovery.record.cluster, "revision": recovery.record.revision}
    step = partial(cluster_steps.step, etcd, final=_FINAL)

    def resuming(host: str, needs: list[str]) -> Step:
        summary = "Restart the control plane and the kubelet, so that they drop their caches."
        if not etcd.facts[host].is_joined:
            summary = "End this node's part in the recovery."
        verifies = "any API server on the node is ready, and the other programs run"
        more = {"summary": summary, "verifies": verifies, "needs": needs, "mends": keys}
        return step(host, "resume", name, {"id": name, "founded": founded}, **more)

    waiting = {host: record for host, record in recovery.records.items() if record.is_waiting}
    found = [resuming(host, []) for host, record in waiting.items() if "etcd" not in record.stopped]
    found.sort(key=lambda each: each.host != recovery.source)
    if recovery.source and recovery.stage == "switched":
        group = f"etcd-finish-{name}"
        found += (
            step(
                host,
                "refresh",
                name,
                {},
                summary="Restart the kubelet, so that it drops its cache.",
                verifies="it runs again",
                group=group,
                phase=1,
                locks=[],
                shows_on=[host],
            )
            for host, facts in etcd.facts.items()
            if facts.is_joined and host not in recovery.records
        )
        summary, verifies = "Record the recovery of etcd.", "it is recorded"
        more = {"summary": summary, "verifies": verifies, "group": group, "phase": 2}
        found.append(step(recovery.source, "finish", name, {"id": name}, **more, mends=keys))
    # The source may have stopped since, and everything else needs it.
    found[:0] = (each for each in of_members if each.host == recovery.source)
    for own in (each for each in of_members if each.host != recovery.source):
        is_joining = own.change.get("is_held") and own.host in waiting
        found += [own, resuming(own.host, [own.id])] if is_joining else [own]
    return found


def _record(etcd: Etcd, source: Member, start: Start) -> dict[str, Any]:
    earlier = [record for facts in etcd.facts.values() for record in facts.recoveries]
    clusters = {store.cluster for member in etcd.members if (store := member.store)}
    clusters |= {partition.view.cluster for partition in etcd.topology.partitions}
    clusters |= {cluster for each in earlier for cluster in (each.cluster, *each.replaces)}
    replaces = sorted(clusters - {""})
    name = hashlib.sha256(repr((replaces, start.snapshot)).encode()).hexdigest()[:12]
    record = {"id": name, "about": start.about, "source": source.host, "replaces": replaces}
    return {**record, "snapshot": start.snapshot}


def _on_the_source(etcd: Etcd, source: Member, start: Start) -> dict[str, Any]:
    revisions = [record.revision for facts in etcd.facts.values() for record in facts.recoveries]
    revisions += (view.revision or 0 for each in etcd.topology.partitions for view in each.views)
    entries = [entry for partition in etcd.topology.partitions for entry in partition.listed]
    others = {str(entry): entry.peer_urls for entry in entries if entry.id != source.id}
    others |= {member.host: member.peer_urls for member in etcd.members if member is not source}
    pod = static_pod.order(source, source, etcd.options.etcd_wait)
    return {
        **probes.programs(source, etcd.options.etcd_wait),
        "starter": source.starter,
        "pod": pod["pod"],
        "probes": pod["probes"],
        "name": source.settings.name,
        "peer_urls": source.peer_urls,
        "data": source.data,
        "wal": source.wal,
        "store": storage.plain(source.store),
        # Also past the bump of an earlier recovery, which the snapshot may be older than.
        "bump": (round(max(revisions, default=0) / _BUMP) + 1) * _BUMP,
        "least_revision": start.least_revision,
        "others": others,
        "powered_off": {str(entry): entry.peer_urls for entry in start.powered_off},
    }


def _programs(etcd: Etcd, host: str) -> list[dict[str, Any]]:
    """For module_utils/etcd/starters.py, in the order in which they are stopped."""
    api, wait = etcd.facts[host].api_server, etcd.options.etcd_wait
    if "" in api.units:
        raise NoRepairError(f"The API server on {host} is no static pod and no service. Stop it.")
    starters = [*({"manifest": path} for path in api.manifests), *({"unit": u} for u in api.units)]
    pod = {"logs": f"kube-system_{_API_SERVER}-", "uids": []}
    found: list[dict[str, Any]] = [
        {"program": _API_SERVER, "starter": each, "pod": pod} for each in starters
    ]
    for member in (each for each in etcd.members if each.host == host):
        own = {"program": "etcd", "starter": member.starter, "was_running": member.view is not None}
        found.append({**own, "pod": static_pod.order(member, member, wait)["pod"]})
    return [{**each, "wait": wait} for each in found]


def _cautions(etcd: Etcd, source: Member, start: Start) -> list[str]:
    real, cautions = etcd.topology.real, []
    states = etcd.states(real) if real else {}
    lost = [e for e in (real.listed if real else ()) if states[e.id].name == "unseen"]
    if names := listed(sorted(map(str, [*lost, *start.powered_off])), last="or"):
        how = f"move {posixpath.basename(source.file)} out of the manifests' folder"
        how = f"disable the service {source.unit}" if source.unit else how
        cautions.append(
            f"Before {names} is ever powered on again, take it off the network. Then {how} there:"
            " it holds the old cluster. If it returns anyway, `kuberemedy fix` recognises it."
        )
    if names and len(etcd.members) < 3:
        left = count(len(etcd.members), "voter")
        cautions.append(f"The new cluster has {left}, and survives no failure. Add members.")
    if source.version and not source.version.can_bump_revision:
        cautions.append(
            f"etcd {source.version} cannot bump the revision, so restart every other pod that"
            " watches the API server, such as operators and the network plugin."
        )
    return cautions
