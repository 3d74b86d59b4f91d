"""A member whose node no longer has the address that the member is known by."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import or_

from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.partitions import Partition
from kuberemedy.areas.etcd.model.startup.settings import PEER_URLS
from kuberemedy.kube.go.urls import Url, address_of, joined
from kuberemedy.kube.staticpod.pod import Edit
from kuberemedy.kube.staticpod.problems import Problem

_LISTENERS = (
    "listen-peer-urls",
    "listen-client-urls",
    "listen-client-http-urls",
    "listen-metrics-urls",
)
_FLAGS = (*_LISTENERS, PEER_URLS, "advertise-client-urls")


def check(member: Member, real: Partition | None) -> Iterator[Problem]:
    settings, facts = member.settings, member.facts
    if not (member.store and settings.is_valid(*_FLAGS)):
        return
    lost = {u.address for u in settings.urls(PEER_URLS) if member.surroundings.is_local(u) is False}
    bound = {url.address for flag in _LISTENERS for url in settings.urls(flag)}
    entry = next((each for each in (real.listed if real else ()) if each.id == member.id), None)
    # Behind NAT, a member that listens on every address may advertise one that it does not have.
    is_cut_off = real and entry and len(real.listed) > 1 and not real.is_available(entry)
    for old in sorted(filter(None, lost if is_cut_off else lost & bound))[:1]:
        new = address_of(facts.sources.get(old, ""))
        if new is None or Url("http", new, 0).is_loopback or new in lost:
            continue
        yield Problem(
            "etcd.address-changed",
            member.host,
            f"etcd is set up for the address {old}, which {member.host} no longer has, so the other"
            " members cannot reach it, and it cannot start.",
            [*settings.quoted(PEER_URLS, "listen-peer-urls"), f"the node now has {new}"],
            f"Give the node {old} again. If it keeps {new}, `kuberemedy fix` changes the member's"
            " flags, certificates and peer URL.",
            _edit(member, old, new),
        )


def _edit(member: Member, old: str, new: str) -> Edit:
    settings = member.settings
    edits = []
    for flag in _FLAGS:
        urls = [replace(u, host=new) if u.address == old else u for u in settings.urls(flag)]
        if urls != settings.urls(flag):
            edits.append(settings.edit(flag, joined(urls)))
    if settings.is_set("initial-cluster") and settings.is_known("initial-cluster"):
        listed = settings.value("initial-cluster")
        for url in (each for each in settings.urls(PEER_URLS) if each.address == old):
            listed = listed.replace(str(url), str(replace(url, host=new)))
        edits.append(settings.edit("initial-cluster", listed))
    return reduce(or_, filter(None, edits), Edit())
