"""The certificates that would stop an upgrade, or that it would leave to expire."""

from collections.abc import Iterator

from kuberemedy.areas.certificates.area import holders
from kuberemedy.areas.certificates.model import uses
from kuberemedy.areas.certificates.model.holder import Holder
from kuberemedy.core import grouping
from kuberemedy.core.area import Examination
from kuberemedy.core.findings import Fault
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.kube import x509
from kuberemedy.kube.preflight import Target

_DAYS_OF_A_RENEWAL = 365


def upgrade(snapshot: Snapshot, _: Target) -> Examination:
    result = Examination()
    servers = [node for node in holders(snapshot) if node.is_server and node.authorities]
    for node in servers:
        result.findings += (each.finding(node.host) for each in _of_the_cas(node, snapshot))
    if servers:
        hosts = grouping.hosts(node.host for node in servers)
        result.checked.append(f"Whether the CAs on {hosts} can renew the certificates.")
    return result


def _of_the_cas(node: Holder, snapshot: Snapshot) -> Iterator[Fault]:
    """`kubeadm upgrade` renews the certificates, and many clusters rely on that."""
    for path in (p for p in node.authorities if p in (uses.CA, uses.ETCD_CA, uses.FRONT_PROXY_CA)):
        ca = x509.best_of(node.bundle(path), snapshot.time)
        signed = [leaf.chain[0] for leaf in node.leaves if leaf.use.ca == path and leaf.chain]
        if signed and node.facts.files[path].key == "missing":
            first = min(signed, key=lambda each: each.not_valid_after_utc)
            summary = (
                f"The key of {path} is not on the node, so the upgrade will renew nothing that it"
                f" signed. The first of those expires on {x509.expiry(first)}."
            )
            remedy = "Have them signed by whoever holds the key, before that date."
        elif signed and 0 <= (ca.not_valid_after_utc - snapshot.time).days < _DAYS_OF_A_RENEWAL:
            summary = (
                f"The upgrade will not renew the CA {path}, so the renewed certificates will stop"
                f" working with it on {x509.expiry(ca)}."
            )
            remedy = "Renew the CA before that date."
        else:
            continue
        yield Fault("preflight.not-renewed", path, summary, [], remedy, is_error=False)
