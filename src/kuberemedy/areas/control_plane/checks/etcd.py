"""Whether --etcd-servers names a member that is alive."""

from collections.abc import Iterator, Mapping

from kuberemedy.areas.control_plane.model.component import Component
from kuberemedy.core.wording import listed
from kuberemedy.kube.etcd_members import Facts, Process
from kuberemedy.kube.go.urls import WILDCARDS, Url, urls_of
from kuberemedy.kube.staticpod import flags
from kuberemedy.kube.staticpod.pod import Edit
from kuberemedy.kube.staticpod.problems import Problem

FLAG = "etcd-servers"
_USUAL_URL = "https://127.0.0.1:2379"


def named(own: Component) -> list[str]:
    return [url for f in flags.find(own.arguments) if f.name == FLAG for url in f.value.split(",")]


def check(own: Component, members: Mapping[str, Facts]) -> Iterator[Problem]:
    """`members` has the nodes that are meant for etcd or the control plane."""
    local = members.get(own.host, Facts())
    every = [process for facts in members.values() for process in facts.processes]
    if own.is_settled or any(
        own.node.etcd.get(url, own.is_pasted) and not _is_misused(url, every) for url in named(own)
    ):
        yield from _former_members(own, every)
        return
    live = _of_local(local) or _of_cluster(every)
    # A member of its own that is down is etcd's fault, and is not left for another.
    own_urls = "\n".join([_USUAL_URL, *local.manifests.values()])
    is_own_down = (local.manifests or local.stores or local.processes) and not _of_local(local)
    if is_own_down and any(url in own_urls for url in named(own)):
        return
    remedy = "Start etcd, or set --etcd-servers to the client URLs of its members."
    yield own.problem(
        "control-plane.etcd-servers",
        f"--{FLAG}",
        f"finds no live etcd member in --{FLAG}",
        [
            f"{own.file}: --{FLAG}={','.join(named(own))}",
            *([f"alive: {listed(live)}"] if live else []),
        ],
        f"Set --{FLAG}={','.join(live)}." if live else remedy,
        Edit(flags={FLAG: ",".join(live)}) if live else None,
    )


def _former_members(own: Component, processes: list[Process]) -> Iterator[Problem]:
    """Addresses that do not answer, and that the cluster does not list."""
    live, urls = _of_cluster(processes), urls_of(named(own))
    entries = [entry for each in processes if each.view.healthy for entry in each.view.members]
    hosts = {url.host for e in entries for url in urls_of([*e.peer_urls, *(e.client_urls or ())])}
    others = [url for url in urls if url.host not in hosts and not url.is_loopback]
    gone = [str(url) for url in others if own.node.etcd.get(str(url)) is False]
    # Under other names than the cluster's own, a member that is only down cannot be told apart.
    if not (live and gone) or len(gone) < len(others):
        return
    kept = [url for url in named(own) if url not in gone]
    wanted = ",".join([*kept, *[url for url in live if url not in kept][: len(gone)]])
    yield Problem(
        "control-plane.etcd-servers",
        own.subject(f"--{FLAG}"),
        f"{own.name} has {listed(gone)} in --{FLAG}, where etcd no longer has a member, so its"
        " connections there fail.",
        [f"{own.file}: --{FLAG}={','.join(named(own))}", f"alive: {listed(live)}"],
        f"Set --{FLAG}={wanted}.",
        Edit(flags={FLAG: wanted}),
    )


def _is_misused(text: str, processes: list[Process]) -> bool:
    """A peer port, or plain HTTP on a TLS port, accepts the connection and is still wrong."""
    urls = urls_of([text])
    if not urls:
        return "://" in text
    entries = [entry for each in processes for entry in each.view.members]
    peers = {url.port for entry in entries for url in urls_of(entry.peer_urls)} or {2380}
    clients = [url for entry in entries for url in urls_of(entry.client_urls)]
    schemes = {url.scheme for url in clients if url.port == urls[0].port}
    is_metrics = any(urls[0] in _listeners(each, "listen-metrics-urls") for each in processes)
    return urls[0].port in peers or is_metrics or bool(schemes and urls[0].scheme not in schemes)


def _listeners(process: Process, flag: str) -> list[Url]:
    return list(urls_of(flags.values(process.arguments).get(flag, "").split(",")))


def _of_local(facts: Facts) -> list[str]:
    """kubeadm gives an API server the member of its own node, and no other."""
    healthy = [each for each in facts.processes if each.view.healthy]
    if len(healthy) != 1:
        return []
    view = healthy[0].view
    listening = [u for u in _listeners(healthy[0], "listen-client-urls") if u.host not in WILDCARDS]
    own = next((each.client_urls for each in view.members if each.id == view.member), None)
    return [str(url) for url in listening if url.is_loopback][:1] or own or []


def _of_cluster(processes: list[Process]) -> list[str]:
    views = [each.view for each in processes if each.view.healthy]
    if len({(view.cluster, *sorted(each.id for each in view.members)) for view in views}) != 1:
        return []
    alive = {view.member for view in views}
    entries = (each for each in views[0].members if each.id in alive and not each.learner)
    return [
        str(url) for each in entries for url in urls_of(each.client_urls) if not url.is_loopback
    ]
