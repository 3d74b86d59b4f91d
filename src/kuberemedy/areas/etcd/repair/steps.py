"""Writes a repair as a step: the order for module_utils/etcd/steps.py, and its description."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from kuberemedy.areas.etcd.checks.certificates import USES, chain_in
from kuberemedy.areas.etcd.model.facts import Listed
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.partitions import Partition
from kuberemedy.areas.etcd.repair import by_hand as advice
from kuberemedy.areas.etcd.repair import manifest_edits
from kuberemedy.areas.etcd.repair.choices import Repair
from kuberemedy.core import resuming, storage
from kuberemedy.core.errors import NoRepairError
from kuberemedy.core.plan import Step, Verification
from kuberemedy.core.snapshot import NodeChange
from kuberemedy.core.wording import listed, sentence
from kuberemedy.kube import reissuing, x509
from kuberemedy.kube.go.urls import urls_of
from kuberemedy.kube.staticpod import steps as static_pod

# Why each of these repairs cannot be rolled back after it is verified.
_FINAL = {
    "join": "it is a voter now, and its old manifest or data could cost the quorum",
    "seat": "it is a voter now, and the cluster has no quorum without it",
    "carry": "its data has moved, and the old manifest would start without it",
    "move": "the other members call it at its new address now",
    "repoint": "the old manifest would start without the data",
}
_RUNS = Verification(description="etcd runs with the new settings, and is healthy")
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
    is_join, file = repair.kind == "join", _edited_file(before, after)
    order = _order(repair, real, wait, file)
    if is_join:
        order |= _join_order(repair, real, file)
    elif repair.kind == "move":
        order |= _move_order(repair, real)
    digests = {path: before.facts.digests[path] for path in (file, *before.strays)}
    return _step(
        id=f"etcd:{before.host}:{repair.kind}:{posixpath.basename(before.file)}",
        runs_on="node",
        host=before.host,
        undo="resumable" if repair.kind in _FINAL else "compensated",
        summary=_summary(repair, real),
        mends=fixes,
        precondition={"files": digests},
        change=order,
        proofs=[_RUNS, _AGREE] if is_join else [_RUNS],
        risks=repair.risks,
        effect=_effect(repair),
        diff=static_pod.diff(*(replace(each, text=each.texts[file]) for each in (before, after))),
        cautions=_cautions(repair, voters),
        most_seconds=most_seconds(wait),
        shows_on=hosts,
        locks=hosts,
    )


def resumption(host: str, change: NodeChange, wait: int, hosts: list[str]) -> Step:
    return resuming.resumption(host, change, "etcd", most_seconds(wait), hosts, _RUNS.description)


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


def most_seconds(wait: int) -> int:
    """Starting, catching up, being healthy and an undo each get the wait. Data may be copied."""
    return 4 * wait + 900


def _edited_file(before: Member, after: Member) -> str:
    """One, so that an edit is whole or not made at all."""
    changed = [path for path, text in before.texts.items() if after.texts.get(path, text) != text]
    if len(changed) > 1 or (before.strays and changed and changed != [before.file]):
        raise NoRepairError(f"{listed([*changed, *before.strays])} need a change. Make it by hand.")
    return (changed or [before.file])[0]


def _order(repair: Repair, real: Partition | None, wait: int, file: str) -> dict[str, Any]:
    before, after = repair.before, repair.after
    is_the_pods = file == before.file and not before.unit
    expected = after.store.cluster if after.store else None
    if real and repair.kind in ("seat", "carry"):
        expected = real.view.cluster
    return {
        **static_pod.order(before, after, wait, _FINAL.get(repair.kind, "")),
        **({} if is_the_pods else {"starter": before.starter}),
        "manifest": file,
        "text": after.texts[file],
        "action": repair.kind if repair.kind in ("join", "move") else "restart",
        "data": after.data,
        "wal": after.wal,
        "store": storage.plain(after.store),
        "expected_cluster": expected,
        "may_lack_quorum": real is None or not real.has_quorum,
        "snapshot": repair.kind in ("carry", "repoint") and before.view is not None,
        "carry": repair.kind == "carry",
        "changes_store": _changes_store(repair),
        "founds_cluster": repair.kind == "found",
    }


def _changes_store(repair: Repair) -> bool:
    return repair.kind in ("join", "repoint") and repair.before.view is not None


def _access(member: Member, cluster: str, voters: Sequence[Listed]) -> dict[str, Any]:
    """How its node reaches the voters, whether its own etcd runs or not."""

    def on_host(flag: str) -> str:
        return member.on_host(member.settings.value(flag)) or ""

    ca = on_host("trusted-ca-file") or on_host("peer-trusted-ca-file")
    client = posixpath.join(posixpath.dirname(ca), "healthcheck-client")
    identities = [
        [f"{client}.crt", f"{client}.key"] if ca else [""],
        *([on_host(f"{peer}cert-file"), on_host(f"{peer}key-file")] for peer in ("peer-", "")),
    ]
    return {
        "cluster": {"id": cluster, "voters": storage.plain(voters)},
        "tls": {"ca": ca, "identities": [pair for pair in identities if all(pair)]},
        "peer_urls": member.peer_urls,
    }


def _from_afar(entry: Listed) -> Listed:
    urls = [str(url) for url in urls_of(entry.client_urls) if not url.is_loopback]
    return replace(entry, client_urls=urls)


def _join_order(repair: Repair, real: Partition | None, file: str) -> dict[str, Any]:
    assert real is not None
    before, after = repair.before, repair.after
    voters = [_from_afar(entry) for entry in real.voters if entry is not repair.entry]
    fallback = manifest_edits.fallback(before)
    return {
        **_access(after, real.view.cluster, voters),
        "name": after.settings.name,
        "list": after.settings.value("initial-cluster"),
        "replaces": [repair.entry.id] if repair.entry else [],
        "must_be_idle": before.view is not None and before.view.work == 0,
        "own_snapshot": before.view is not None and before.as_it_runs.data is None,
        "was_running": before.view is not None,
        "is_held": before.is_held,
        "fallback": fallback and fallback.texts[file],
    }


def _move_order(repair: Repair, real: Partition | None) -> dict[str, Any]:
    after = repair.after
    assert after.store is not None
    urls = list(map(str, after.settings.urls("advertise-client-urls")))
    own = Listed(id=after.store.member, name=after.settings.name, client_urls=urls)
    others = [_from_afar(each) for each in (real.voters if real else ()) if each.id != own.id]
    access = _access(after, after.store.cluster, [*others, own])
    return {**access, "certificates": _certificates(after), "may_lack_quorum": False}


def _certificates(member: Member) -> list[dict[str, Any]]:
    """For module_utils/host/openssl.py: those that lack an address which the member advertises."""
    settings, found = member.settings, dict[str, dict[str, Any]]()
    hosts = [
        url.host for _, flag, *_ in USES.values() for url in settings.urls(flag) if url.is_secure
    ]
    for flag, (_, advertised, ca_flag, _) in USES.items():
        chain, ca = chain_in(member, flag), member.on_host(settings.value(ca_flag)) or ""
        urls = [url for url in settings.urls(advertised) if url.is_secure]
        if not chain or all(x509.is_for(chain[0], url.address or url.host) for url in urls):
            continue
        known = member.facts.paths.get(ca)
        if not (known and known.has_key and x509.trust_path(chain, chain_in(member, ca_flag)[:1])):
            raise NoRepairError(
                f"The certificate in --{flag} lacks the new address, and this node has no key of"
                f" its CA. {advice.certificates(member, None)}"
            )
        path = member.on_host(settings.value(flag)) or ""
        key = member.on_host(settings.value(flag.replace("cert", "key")))
        found[path] = {"path": path, "key": key, "ca": ca, **reissuing.like(chain[0], hosts)}
        found[path]["public_key"] = reissuing.public_key(chain[0])
    return list(found.values())


def _summary(repair: Repair, real: Partition | None) -> str:
    before, after = repair.before, repair.after
    if repair.kind == "join" and real:
        return f"Join {before.host} to the cluster of {real.hosts}: as a learner, then as a voter."
    parts = []
    if before.strays:
        parts.append(f"move {listed(map(posixpath.basename, before.strays))} out of the folder")
    if before.texts != after.texts:
        parts.append(f"edit {posixpath.basename(_edited_file(before, after))}")
    if repair.kind == "move" and _certificates(after):
        parts.append("add the address to its certificates")
    starts = {
        "carry": f"restart etcd with its data moved to {after.data}",
        "repoint": f"start etcd on the data in {after.data}",
        "move": f"restart etcd, listed at {listed(after.peer_urls)}",
        "found": "start etcd as a new cluster",
        "seat": "start etcd as the voter that the cluster is waiting for",
    }
    return sentence(
        listed(
            [
                *parts,
                starts.get(repair.kind, "restart etcd" if parts or before.view else "start etcd"),
            ]
        )
    )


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
    return ["Undo: if etcd does not start, the old settings are put back."]


def _cautions(repair: Repair, voters: int) -> list[str]:
    cautions = []
    if repair.kind in ("join", "seat") and voters == 2 and not repair.before.is_held:
        cautions.append("With only two voters, all writes will stop if either fails. Add a third.")
    if repair.kind == "move" and "kubeadm" in repair.before.text:
        cautions.append(
            "The API server and the kubelet have settings of their own for the address."
        )
    if _changes_store(repair):
        cautions.append(
            "If the node has a static API server, its control plane is restarted. Restart any other"
            " API server that used this member, since it has cached the old data."
        )
    return cautions
