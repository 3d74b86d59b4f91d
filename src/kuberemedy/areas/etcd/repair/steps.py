"""Writes a repair as a step: the order for module_utils/etcd/steps.py, and its description."""

import posixpath
from functools import partial
from typing import Any

from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.partitions import Partition
from kuberemedy.areas.etcd.repair import manifest_edits
from kuberemedy.areas.etcd.repair.choices import Repair
from kuberemedy.core import resuming, storage
from kuberemedy.core.plan import Step, Verification
from kuberemedy.core.snapshot import NodeChange
from kuberemedy.core.wording import listed
from kuberemedy.kube.go.urls import urls_of
from kuberemedy.kube.staticpod import steps as static_pod

# Why each of these repairs cannot be rolled back after it is verified.
_FINAL = {
    "join": "it is a voter now, and its old manifest or data could cost the quorum",
    "seat": "it is a voter now, and the cluster has no quorum without it",
    "carry": "its data has moved, and the old manifest would start without it",
    "repoint": "the old manifest would start without the data",
}
_RUNS = Verification(description="the kubelet runs the new arguments, and etcd is healthy")
_AGREE = Verification(description="all voters give one list of members, and hold the same keys")
_step = partial(Step, area="etcd", kind="etcd")


def write(
    repair: Repair,
    fixes: list[str],
    real: Partition | None,
    wait: int,
    hosts: list[str],
    voters: int,
) -> Step:
    """`voters` is how many the cluster has after this step."""
    before, after = repair.before, repair.after
    is_join = repair.kind == "join"
    return _step(
        id=f"etcd:{before.host}:{repair.kind}:{posixpath.basename(before.file)}",
        runs_on="node",
        host=before.host,
        undo="resumable" if repair.kind in _FINAL else "compensated",
        summary=_summary(repair, real),
        mends=fixes,
        precondition=static_pod.precondition(before),
        change={**_order(repair, real, wait), **(_join_order(repair, real) if is_join else {})},
        proofs=[_RUNS, _AGREE] if is_join else [_RUNS],
        risks=repair.risks,
        effect=_effect(repair),
        diff=static_pod.diff(before, after),
        cautions=_cautions(repair, voters),
        most_seconds=_most_seconds(wait),
        shows_on=hosts,
        locks=hosts,
    )


def resumption(host: str, change: NodeChange, wait: int, hosts: list[str]) -> Step:
    return resuming.resumption(host, change, "etcd", _most_seconds(wait), hosts, _RUNS.description)


def by_hand(before: Member, after: Member, fixes: list[str]) -> Step:
    """For a pasted manifest."""
    return _step(
        id=f"etcd:{before.host}:by-hand:{before.file}",
        runs_on="hand",
        host=before.host,
        undo="compensated",
        summary=_summary(Repair("restart", before, after), None),
        mends=fixes,
        precondition={},
        change={},
        proofs=[],
        diff=static_pod.diff(before, after),
        cautions=[
            "etcd restarts, so first check that the other members keep the quorum. If nothing"
            " happens in a minute, restart the kubelet."
        ],
        commands=static_pod.commands(before, after),
        undo_commands=static_pod.undo_commands(before),
    )


def _most_seconds(wait: int) -> int:
    """Starting, catching up, being healthy and an undo each get the wait. Data may be copied."""
    return 4 * wait + 900


def _order(repair: Repair, real: Partition | None, wait: int) -> dict[str, Any]:
    before, after = repair.before, repair.after
    expected = after.store.cluster if after.store else None
    if real and repair.kind in ("seat", "carry"):
        expected = real.view.cluster
    return {
        **static_pod.order(before, after, wait, _FINAL.get(repair.kind, "")),
        "action": "join" if repair.kind == "join" else "restart",
        "data": after.data,
        "wal": after.wal,
        "store": storage.plain(after.store),
        "expected_cluster": expected,
        "may_lack_quorum": real is None or not real.has_quorum,
        "snapshot": repair.kind in ("carry", "repoint") and before.view is not None,
        "carry": repair.kind == "carry",
        "founds_cluster": repair.kind == "found",
    }


def _join_order(repair: Repair, real: Partition | None) -> dict[str, Any]:
    assert real is not None
    before, after = repair.before, repair.after

    def on_host(flag: str) -> str:
        return after.on_host(after.settings.value(flag)) or ""

    ca = on_host("trusted-ca-file") or on_host("peer-trusted-ca-file")
    client = posixpath.join(posixpath.dirname(ca), "healthcheck-client")
    identities = [
        [f"{client}.crt", f"{client}.key"] if ca else [""],
        *([on_host(f"{peer}cert-file"), on_host(f"{peer}key-file")] for peer in ("peer-", "")),
    ]
    voters = [
        {
            **storage.plain(entry),
            "client_urls": [str(u) for u in urls_of(entry.client_urls) if not u.is_loopback],
        }
        for entry in real.voters
        if entry is not repair.entry
    ]
    return {
        "cluster": {"id": real.view.cluster, "voters": voters},
        "tls": {"ca": ca, "identities": [pair for pair in identities if all(pair)]},
        "name": after.settings.name,
        "peer_urls": after.peer_urls,
        "list": after.settings.value("initial-cluster"),
        "replaces": [repair.entry.id] if repair.entry else [],
        "must_be_idle": before.view is not None and before.view.work == 0,
        "own_snapshot": before.view is not None and before.as_it_runs.data is None,
        "was_running": before.view is not None,
        "fallback": manifest_edits.fallback(before),
    }


def _summary(repair: Repair, real: Partition | None) -> str:
    before, after = repair.before, repair.after
    if repair.kind == "join" and real:
        return f"Join {before.host} to the cluster of {real.hosts}: as a learner, then as a voter."
    parts = []
    if before.strays:
        parts.append(f"move {listed(map(posixpath.basename, before.strays))} out of the folder")
    if before.text != after.text:
        parts.append(f"edit {posixpath.basename(before.file)}")
    starts = {
        "carry": f"restart etcd with its data moved to {after.data}",
        "repoint": f"start etcd on the data in {after.data}",
        "found": "start etcd as a new cluster",
        "seat": "start etcd as the voter that the cluster is waiting for",
    }
    sentence = listed([*parts, starts.get(repair.kind, "restart etcd")])
    return f"{sentence[0].upper()}{sentence[1:]}."


def _effect(repair: Repair) -> list[str]:
    if repair.kind == "join":
        return [
            "First a snapshot of the cluster is taken and verified. Any old data is set aside.",
            "Undo: until it is promoted, the learner is removed. After that there is no undo.",
        ]
    if repair.kind == "carry":
        return [
            "First a snapshot is taken and verified. etcd is paused while its files are copied.",
            "Undo: there is none after the files are copied.",
        ]
    return ["Undo: if etcd does not start, the old manifest is put back."]


def _cautions(repair: Repair, voters: int) -> list[str]:
    cautions = []
    if repair.kind in ("join", "seat") and voters == 2:
        cautions.append("With only two voters, all writes will stop if either fails. Add a third.")
    if repair.kind in ("join", "repoint") and repair.before.view:
        cautions.append(
            "An API server that used this member has cached its old data: restart it afterwards."
        )
    return cautions
