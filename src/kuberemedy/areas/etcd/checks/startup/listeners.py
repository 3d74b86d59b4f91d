"""Addresses that etcd cannot listen on."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from kuberemedy.areas.etcd.model.startup.releases import Trait
from kuberemedy.areas.etcd.model.startup.settings import PEER_URLS, Settings, Surroundings
from kuberemedy.core.wording import listed
from kuberemedy.kube.go.urls import Url, joined
from kuberemedy.kube.staticpod.pod import Edit
from kuberemedy.kube.staticpod.problems import Problem

_ID = "etcd.listen-address"
_CLIENTS = ("listen-client-urls", "listen-client-http-urls")
_FLAGS = ("listen-peer-urls", *_CLIENTS, "listen-metrics-urls")
_ADVERTISED = ("advertise-client-urls", PEER_URLS)


def check(settings: Settings, surroundings: Surroundings) -> Iterator[Problem]:
    usable: list[tuple[str, Url]] = []
    for flag in filter(settings.is_valid, _FLAGS):
        urls = [url for url in settings.urls(flag) if not url.is_socket]
        wrong = {url: why for url in urls if (why := _unusable(settings, surroundings, url))}
        usable += [(flag, url) for url in urls if url not in wrong]
        if wrong:
            yield _cannot_bind(settings, surroundings, flag, wrong)
        elif surroundings.addresses is None:
            yield from _suspect(settings, surroundings, flag, urls)
    clashes = {
        (first[0], second[0]): (first[1], second[1])
        for first, second in combinations(usable, 2)
        if _clash(settings, *first, *second)
    }
    for flags, pair in clashes.items():
        yield _shared_port(settings, surroundings, flags, pair)


def _unusable(settings: Settings, surroundings: Surroundings, url: Url) -> str:
    if url.port > 65535:
        return f"{url.port} is not a port"
    if _bound(url) is None and Trait.BINDS_ADDRESSES_ONLY.of(settings.version):
        return f"{url.host} is a name, not an address" if url.host else f"{url} has no address"
    if surroundings.is_local(url) is False:
        return f"{url.host} is not an address of this node"
    return ""


def _bound(url: Url) -> str | None:
    return "127.0.0.1" if url.host == "localhost" else url.address


def _cannot_bind(
    settings: Settings, surroundings: Surroundings, flag: str, wrong: dict[Url, str]
) -> Problem:
    fix, evidence = _fix(settings, surroundings, flag), settings.quoted(flag)
    if surroundings.addresses is not None:
        evidence.append(f"the node has {', '.join(surroundings.addresses) or 'no address'}")
    summary = f"etcd cannot listen on {settings.named(flag)}, and exits: {listed(wrong.values())}."
    remedy = _remedy(flag, fix, "Use an address of this node, and a port from 1 to 65535.")
    return Problem(_ID, settings.subject(flag), summary, evidence, remedy, fix)


def _suspect(
    settings: Settings, surroundings: Surroundings, flag: str, urls: list[Url]
) -> Iterator[Problem]:
    """Without the node's addresses, only one that the member does not advertise stands out."""
    advertised = [url for name in _ADVERTISED for url in settings.urls(name)]
    if not settings.is_valid(*_ADVERTISED) or any(_bound(url) is None for url in advertised):
        return
    own = {url.address for url in advertised}
    odd = [
        u.host for u in urls if u.address and u.address not in own and not surroundings.is_local(u)
    ]
    if odd:
        summary = f"{settings.named(flag)} has an address that the member does not advertise"
        remedy = "Compare it with `ip address` on the node."
        fault = settings.problem(_ID, [flag, *_ADVERTISED], f"{summary}, so etcd may exit.", remedy)
        yield replace(fault, depends_on=f"whether the node has {listed(odd)}")


def _clash(settings: Settings, flag: str, url: Url, other_flag: str, other: Url) -> bool:
    if url.port != other.port or url.port == 0:
        return False
    if url.host == other.host and flag in _CLIENTS and other_flag in _CLIENTS:
        # One client listener serves both schemes.
        return flag != other_flag
    merges = Trait.MERGES_REPEATED_URLS.of(settings.version) and not settings.config_file
    if (merges and (flag, url) == (other_flag, other)) or settings.is_on("socket-reuse-port"):
        return False
    is_same = (_bound(url) or url.host) == (_bound(other) or other.host)
    return is_same or url.is_wildcard or other.is_wildcard


def _shared_port(
    settings: Settings, surroundings: Surroundings, flags: tuple[str, str], urls: tuple[Url, Url]
) -> Problem:
    fix = _fix(settings, surroundings, flags[0]) if flags[0] == flags[1] else None
    summary = (
        f"In {listed(map(settings.named, flags))}, {urls[0]} and {urls[1]} need the same port, so"
        ' etcd exits with "address already in use".'
    )
    remedy = _remedy(flags[0], fix, "Give each listener a port of its own.")
    return Problem(_ID, settings.subject(flags[1]), summary, settings.quoted(*flags), remedy, fix)


def _remedy(flag: str, fix: Edit | None, otherwise: str) -> str:
    return (
        f"Set --{flag}={next(iter((fix.flags | fix.env | fix.keys).values()))}."
        if fix
        else otherwise
    )


def _fix(settings: Settings, surroundings: Surroundings, flag: str) -> Edit | None:
    """Fixes all that is wrong in the flag at once, so that its faults share one fix."""
    own = _own_address(settings, surroundings, flag)
    urls = []
    for url in settings.urls(flag):
        if not url.is_socket and _unusable(settings, surroundings, url):
            if own is None or url.port > 65535:
                return None
            url = replace(url, host=own)
        urls.append(url)
    kept: list[Url] = []
    for url in sorted(urls, key=lambda url: not url.is_wildcard):
        clashing = [other for other in kept if _clash(settings, flag, url, flag, other)]
        if any(other.scheme != url.scheme for other in clashing):
            return None
        if not clashing:
            kept.append(url)
    return settings.edit(flag, joined(kept))


def _own_address(settings: Settings, surroundings: Surroundings, flag: str) -> str | None:
    for advertised in _ADVERTISED[::-1] if flag == "listen-peer-urls" else _ADVERTISED:
        urls = [url for url in settings.urls(advertised) if settings.is_set(advertised)]
        hosts = {
            url.host
            for url in urls
            if url.address and not url.is_wildcard and surroundings.is_local(url) is not False
        }
        if len(hosts) == 1:
            return hosts.pop()
        # Others would still call an address that the node does not have.
        if hosts or any(url.address for url in urls):
            return None
    return None
