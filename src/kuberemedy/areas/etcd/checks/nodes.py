"""Nodes that could not be read, or that lack the member which they should have."""

from collections.abc import Iterator

from kuberemedy.areas.etcd.model.reading import Found
from kuberemedy.core.findings import Finding
from kuberemedy.kube.staticpod.checks import invalid
from kuberemedy.kube.staticpod.problems import Problem

_PUT_BACK = "Put etcd's manifest back, or start its service."


def check(found: Found, answered: set[str]) -> Iterator[Finding]:
    for host, errors in (*found.broken.items(), *found.ignored.items()):
        yield from (invalid("etcd.manifest-invalid", error).finding(host) for error in errors)
    for host in answered.intersection(found.unread):
        summary = f"etcd could not be checked here: {found.unread[host]}"
        yield Problem("etcd.unreadable", host, summary, [], "", is_unread=True).finding(host)
    is_down = not any(member.view for member in found.members)
    for host in found.lacking:
        if not (is_down and host in found.abandoned):
            summary = "This host is in the group etcd, but has no etcd process and no manifest."
            remedy = (
                f"{_PUT_BACK} If the host is not meant to be a member, take it out of the group."
            )
            yield Problem("etcd.not-found", host, summary, [], remedy, is_unread=True).finding(host)
    for host, facts in found.abandoned.items():
        if host not in found.broken and is_down:
            summary = "etcd is not running: the node has etcd's data, but no manifest for it."
            stores = list(facts.stores)
            yield Problem("etcd.not-working", host, summary, stores, _PUT_BACK).finding(host)
