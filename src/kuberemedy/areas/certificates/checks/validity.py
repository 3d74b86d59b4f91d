"""Certificates that have expired, soon will, or cannot be used with their key."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from kuberemedy.areas.certificates.model import uses
from kuberemedy.areas.certificates.model.holder import Fault, Holder, Leaf
from kuberemedy.areas.certificates.repair import by_hand
from kuberemedy.core import grouping
from kuberemedy.core.wording import count
from kuberemedy.kube import x509

NOT_EXPIRED = "It has not expired yet"


def check(node: Holder, now: datetime) -> Iterator[Fault]:
    for path in node.authorities:
        yield from _of_a_ca(node, path, now)
    for same in grouping.by(
        node.leaves, lambda leaf: (by_hand.of_leaves([leaf]), leaf.use.is_needed)
    ):
        yield from _expiry([leaf for leaf in same if leaf.certificate], now)
    for leaf in (each for each in node.leaves if each.use.is_needed):
        yield from _of_the_pair(node, leaf, now)
    yield from _self_signed(node, now)


def _of_a_ca(node: Holder, path: str, now: datetime) -> Iterator[Fault]:
    ca = x509.best_of(node.bundle(path), now)
    if x509.is_expiring(ca, now):
        is_over = x509.is_expired(ca, now)
        state = (
            "expired on {}, so nothing that it signed is"
            if is_over
            else "expires on {}, and nothing that it signed will then be"
        )
        summary = f"The CA {path} {state.format(x509.expiry(ca))} trusted."
        remedy = by_hand.of_a_ca(path)
        yield Fault("certificates.ca-expired", path, summary, [], remedy, is_error=is_over)
    if node.facts.files[path].key == "differs":
        yield Fault(
            "certificates.key-mismatch",
            path,
            f"The CA {path} does not match its private key, so nothing can be signed with it.",
            [],
            "Copy the CA and its key from another control-plane node, or from a backup.",
        )


def _expiry(leaves: Sequence[Leaf], now: datetime) -> Iterator[Fault]:
    ending = [leaf for leaf in leaves if x509.is_expiring(leaf.chain[0], now)]
    expired = [leaf for leaf in ending if x509.is_expired(leaf.chain[0], now)]
    for due in filter(None, [expired, [leaf for leaf in ending if leaf not in expired]]):
        first, is_over = due[0], due is expired
        date = min(leaf.chain[0].not_valid_after_utc for leaf in due)
        what = f"{first.name} and {count(len(due) - 1, 'other certificate')}"
        what = what if len(due) > 1 else f"The certificate {first.name}"
        if is_over:
            state = f"{'has' if len(due) == 1 else 'have'} expired, so {first.use.effect}"
        else:
            state = f"will expire from {date:%Y-%m-%d} on, and then {first.use.effect}"
        remedy = by_hand.of_leaves(due)
        if first.use.ca and not is_over:
            remedy = "Run `kuberemedy fix` with `-e kuberemedy_renew_expiring=true`."
        yield Fault(
            "certificates.expired" if is_over else "certificates.expiring",
            first.name,
            f"{what} {state}.",
            [f"{leaf.path}: valid until {x509.expiry(leaf.chain[0])}" for leaf in due],
            remedy,
            is_error=is_over and first.use.is_needed,
            renew=due if first.use.ca else [],
            risk="" if is_over else NOT_EXPIRED,
        )


def _of_the_pair(node: Holder, leaf: Leaf, now: datetime) -> Iterator[Fault]:
    name, effect, config = leaf.name, leaf.use.effect, leaf.kubeconfig
    if leaf.certificate is None:
        where = config.file if config and config.file else leaf.path
        is_kubelets = leaf.path == uses.KUBELET
        remedy = (
            "Restore it from a backup. Or move it and its key away, and run `kubeadm init phase"
            " certs all`."
        )
        if leaf.path in node.facts.named_files:
            effect = f"{'etcd' if '/etcd/' in leaf.path else 'the API server'} cannot start"
        if config:
            remedy = (
                "Restore it from a backup, or make it again with `kubeadm init phase kubeconfig`."
            )
        yield Fault(
            "certificates.missing",
            name,
            f"There is no certificate for {name}, so {effect}.",
            [f"{where} is missing, or holds no certificate"],
            by_hand.FIX if is_kubelets else remedy,
            renew=[leaf] if is_kubelets else [],
        )
        return
    if (invalid := x509.why_invalid(leaf.certificate, now)) and not x509.is_expired(
        leaf.certificate, now
    ):
        summary = f"The certificate {name} {invalid}, so {effect}."
        remedy = "Check the clocks. If they are right now, renew it with `kubeadm certs renew`."
        yield Fault("certificates.not-yet-valid", name, summary, [], remedy)
    if leaf.stored.key == "differs" or (leaf.stored.key == "missing" and leaf.use.ca):
        state = "has no" if leaf.stored.key == "missing" else "does not match its"
        yield Fault(
            "certificates.key-mismatch",
            name,
            f"The certificate {name} {state} private key, so {effect}.",
            [leaf.path],
            by_hand.of_leaves([leaf]),
            renew=[leaf] if leaf.use.ca else [],
        )


def _self_signed(node: Holder, now: datetime) -> Iterator[Fault]:
    """The kubelet makes this once, and never again while the file is there."""
    path = uses.KUBELET_SERVING
    stored, own = node.facts.files.get(path), node.bundle(path)
    if stored is None or uses.KUBELET_ROTATED_SERVING in node.facts.files:
        return
    if not own or stored.key in ("missing", "differs"):
        # A kubelet that runs has read the pair already, or uses another.
        if node.facts.started.get("kubelet"):
            return
        id, state = "key-mismatch" if own else "missing", "is empty, or does not match its key"
        fault = Fault(f"certificates.{id}", path, f"{path} {state}, so the kubelet exits.", [], "")
    elif x509.is_expired(own[0], now):
        fault = Fault(
            "certificates.expired",
            path,
            "The kubelet's serving certificate has expired, so clients that verify it will fail.",
            [f"{path}: valid until {x509.expiry(own[0])}"],
            "",
            is_error=False,
            risk="The API server does not verify it by default, and this restarts the kubelet",
        )
    else:
        return
    if own and "-ca@" not in own[0].issuer.rfc4514_string():
        yield replace(fault, remedy=by_hand.of_leaves([Leaf("", uses.OTHER, stored)]))
    else:
        remedy = "Move it and its key away, and restart the kubelet, which makes a new pair."
        pair = [path, path.replace(".crt", ".key")]
        yield replace(fault, remedy=remedy, restart=["kubelet"], remove=pair)
