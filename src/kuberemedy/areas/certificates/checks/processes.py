"""Programs that hold an old certificate in memory, and kubelets that will not get a new one."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from kuberemedy.areas.certificates.model import uses
from kuberemedy.areas.certificates.model.holder import Fault, Holder, Leaf
from kuberemedy.core.findings import Finding
from kuberemedy.kube import x509

API_SERVER = "kube-apiserver"
# An API server looks at its files at least once a minute.
_RELOAD_SECONDS = 70
_USUAL_LIFETIME = timedelta(days=365)
_BACKDATED = timedelta(minutes=5)
_ROTATION_WARNING = timedelta(days=90)
_RESTART = "Restart {}. `kuberemedy fix` does that, one node at a time."
_OUTAGE = "This node's API server will be down while it restarts"


def check(node: Holder, now: datetime) -> Iterator[Fault]:
    for leaf in node.leaves:
        if leaf.use.restarts and leaf.certificate and not x509.why_invalid(leaf.certificate, now):
            yield from _not_reloaded(node, leaf)
    yield from _served(node, now)
    yield from _loopback(node, now)


def _not_reloaded(node: Holder, leaf: Leaf) -> Iterator[Fault]:
    program, config, certificate = leaf.use.restarts, leaf.kubeconfig, leaf.chain[0]
    started, refusal = node.facts.started.get(program, 0), node.facts.refusals.get(program)
    if not config or not 0 < started < config.changed - 1 or (config.file and not refusal):
        return
    # kubeadm dates a certificate five minutes back. Older versions give it the start of its CA.
    issued = (
        certificate.not_valid_before_utc + _BACKDATED,
        certificate.not_valid_after_utc - _USUAL_LIFETIME,
    )
    if refusal or any(started < each.timestamp() < config.changed + 60 for each in issued):
        effect = leaf.use.effect if refusal else "it will fail when that expires"
        yield Fault(
            "certificates.not-reloaded",
            program,
            f"{program} still uses the certificate that {leaf.name} had before, so {effect}.",
            [refusal or f"{leaf.path} has changed since the process started"],
            _RESTART.format(program),
            is_error=bool(refusal),
            restart=[program],
            risk="" if refusal else f"It works now, and this restarts {program}",
        )


def _served(node: Holder, now: datetime) -> Iterator[Fault]:
    leaf, served = node.leaf(uses.API_SERVER), x509.from_pem(node.facts.served)
    if not (leaf and leaf.chain and served and uses.API_SERVER in node.facts.named_files):
        return
    is_settled = now.timestamp() + (node.clock_offset or 0) - leaf.stored.changed > _RELOAD_SECONDS
    is_usable = leaf.stored.key == "matches" and not x509.why_invalid(leaf.chain[0], now)
    if served[0] != leaf.chain[0] and is_settled and is_usable:
        invalid = x509.why_invalid(served[0], now)
        effect = f"which {invalid}" if invalid else "and not the one in its file"
        yield Fault(
            "certificates.not-reloaded",
            API_SERVER,
            f"The API server still presents an old certificate, {effect}.",
            [f"{leaf.path}: valid until {x509.expiry(leaf.chain[0])}"],
            _RESTART.format(API_SERVER),
            is_error=bool(invalid),
            restart=[API_SERVER],
            risk="" if invalid else _OUTAGE,
        )


def _loopback(node: Holder, now: datetime) -> Iterator[Fault]:
    own = x509.from_pem(node.facts.loopback)[:1]
    if own and "loopback" in x509.common_name(own[0]) and x509.is_expiring(own[0], now):
        is_over = x509.is_expired(own[0], now)
        state = (
            "expired on {}, so its requests to itself fail"
            if is_over
            else "expires on {}, and its requests to itself will then fail"
        )
        yield Fault(
            "certificates.expired" if is_over else "certificates.expiring",
            "apiserver-loopback-client",
            "The certificate that the API server made for itself when it started"
            f" {state.format(x509.expiry(own[0]))}.",
            [],
            _RESTART.format(API_SERVER),
            is_error=is_over,
            restart=[API_SERVER] if node.facts.api_server else [],
            risk="" if is_over else _OUTAGE,
        )


def rotation(node: Holder, now: datetime) -> Iterator[Finding]:
    leaf = node.leaf(uses.KUBELET)
    if not (leaf and leaf.kubeconfig and leaf.chain) or x509.is_expired(leaf.chain[0], now):
        return
    causes = [] if node.facts.rotates else ["rotateCertificates is not true in its configuration"]
    causes += [] if leaf.kubeconfig.file else [f"{leaf.path} embeds the certificate"]
    if causes:
        is_near = leaf.chain[0].not_valid_after_utc - now < _ROTATION_WARNING
        fault = Fault(
            "certificates.kubelet-not-rotating",
            leaf.name,
            "The kubelet will never use a renewed client certificate by itself, so the node will"
            " be NotReady after its certificate expires.",
            [*causes, f"valid until {x509.expiry(leaf.chain[0])}"],
            "Set `rotateCertificates: true`, and restart the kubelet. Then, in kubelet.conf, set"
            " client-certificate and client-key to"
            " /var/lib/kubelet/pki/kubelet-client-current.pem.",
        )
        yield replace(fault.finding(node.host), severity="warning" if is_near else "info")
