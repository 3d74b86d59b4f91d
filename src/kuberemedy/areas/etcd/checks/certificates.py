"""Certificates that have expired, lack the member's address, or come from another CA."""

from collections.abc import Iterator
from datetime import datetime

from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.startup.settings import PEER_URLS
from kuberemedy.areas.etcd.repair import by_hand
from kuberemedy.kube import x509
from kuberemedy.kube.staticpod.problems import Problem

# For each certificate: its listeners, the URLs that it must cover, its CA, and kubeadm's name.
USES = {
    "cert-file": ("listen-client-urls", "advertise-client-urls", "trusted-ca-file", "etcd-server"),
    "peer-cert-file": ("listen-peer-urls", PEER_URLS, "peer-trusted-ca-file", "etcd-peer"),
}


def check(member: Member, now: datetime, peers: list[Member]) -> Iterator[Problem]:
    """`peers` are the running members of the cluster that it is in, or is meant to join."""
    for flag, (listeners, advertised, ca_flag, name) in USES.items():
        chain, cas = chain_in(member, flag), chain_in(member, ca_flag)
        if not chain or not any(url.is_secure for url in member.settings.urls(listeners)):
            continue
        renew = f"Run `kuberemedy fix`, or `kubeadm certs renew {name}` on {member.host}."
        yield from _expiry(member, flag, chain[:1], now, renew)
        if cas and (flag == "cert-file" or cas != chain_in(member, "trusted-ca-file")):
            rotate = "Rotate etcd's CA, and then every certificate that it signed."
            yield from _expiry(member, ca_flag, cas, now, rotate)
        yield from _addresses(member, flag, advertised, chain[0], peers)
    yield from _trust(member, peers)


def _expiry(
    member: Member, flag: str, bundle: list[x509.Certificate], now: datetime, remedy: str
) -> Iterator[Problem]:
    best = x509.best_of(bundle, now)
    invalid = x509.why_invalid(best, now)
    if invalid:
        state = f"{invalid}, so new connections to etcd fail"
        remedy = remedy if x509.is_expired(best, now) else "Check the nodes' clocks."
    elif x509.is_expiring(best, now):
        state = f"expires on {x509.expiry(best)}, and new connections to etcd will then fail"
    else:
        return
    yield Problem(
        "etcd.certificate-expiry",
        f"--{flag}",
        f"The certificate in --{flag} {state}.",
        [f"{member.settings.value(flag)}: {best.subject.rfc4514_string()}"],
        remedy,
        is_fatal=bool(invalid),
    )


def _addresses(
    member: Member, flag: str, advertised: str, leaf: x509.Certificate, peers: list[Member]
) -> Iterator[Problem]:
    urls = [url for url in member.settings.urls(advertised) if url.is_secure]
    missing = [url.host for url in urls if not x509.is_for(leaf, url.address or url.host)]
    if not missing:
        return
    is_refused = flag == "peer-cert-file" and bool(peers)
    effect = "the other members refuse it" if is_refused else "clients that call there will fail"
    names = ", ".join([*x509.dns_names(leaf), *x509.addresses(leaf)]) or "no address"
    yield Problem(
        "etcd.certificate-lacks-address",
        f"--{flag}",
        f"The certificate in --{flag} is not valid for {', '.join(missing)} from --{advertised},"
        f" so {effect}.",
        [f"{member.settings.value(flag)} is for {names}"],
        by_hand.certificates(member, peers[0].host if peers else None),
        is_fatal=is_refused,
    )


def _trust(member: Member, peers: list[Member]) -> Iterator[Problem]:
    chain = chain_in(member, "peer-cert-file")
    trusted = {peer.host: chain_in(peer, "peer-trusted-ca-file") for peer in peers}
    refusing = [
        h for h, cas in trusted.items() if chain and cas and not x509.trust_path(chain, cas)
    ]
    if refusing:
        yield Problem(
            "etcd.certificate-untrusted",
            "--peer-cert-file",
            f"The certificate in --peer-cert-file is not signed by the CA on {', '.join(refusing)},"
            " so etcd there refuses this member.",
            [f"its issuer is {chain[0].issuer.rfc4514_string()}"],
            by_hand.certificates(member, refusing[0]),
        )


def chain_in(member: Member, flag: str) -> list[x509.Certificate]:
    known = member.file_at(member.settings.value(flag))
    return x509.from_pem(known.certificates) if known else []
