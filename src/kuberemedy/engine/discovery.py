"""The search for hosts, before a run begins: ask those that are known, and follow what they say."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from kuberemedy.core import storage
from kuberemedy.core.errors import CancelledError, InputError
from kuberemedy.core.findings import Finding
from kuberemedy.core.snapshot import Node
from kuberemedy.core.wording import count, listed
from kuberemedy.engine import cluster, history, route
from kuberemedy.engine.calls import CallError, Channel
from kuberemedy.engine.folder import CANCEL, RunFolder
from kuberemedy.engine.journal import Event, EventKind
from kuberemedy.engine.options import Caller, Command, Options
from kuberemedy.inputs import discovery, inventory
from kuberemedy.inputs.discovery import GROUPS, Host, Inventory, Mention, Seen
from kuberemedy.kube import kinds, kubeconfig, kubeconfig_files
from kuberemedy.kube.objects import Json
from kuberemedy.kube.shared import api_reading, cluster_ca
from kuberemedy.planning import analysis

_FOUND, _LISTING, _NEWS = "search-found", "search-listing", "search-news"
_QUESTION, _ANSWER = "search-question", "search-answer"
_CALL_SECONDS = 120
_WANTS = storage.plain(kinds.merged([kinds.NODE]))


@dataclass(frozen=True)
class Search:
    """What a finished search leaves for the run."""

    findings: list[Finding] = field(default_factory=list)
    is_from_kubeconfig: bool = False
    found_no_node: bool = False

    def findings_for(self, command: Command) -> list[Finding]:
        """A rollback that succeeds on the hosts that were read has not failed."""
        if not command.is_about_runs:
            return self.findings
        return [replace(f, unchecked=False) for f in self.findings if f.unchecked]


@dataclass(frozen=True)
class Turn:
    # The arguments of add_host.
    add: list[Json]
    identify: list[str] = field(default_factory=list)
    result: Inventory | None = None
    search: Search = field(default_factory=Search)


@dataclass(frozen=True)
class _Listing:
    """What the kubeconfig's API server said."""

    host: str = ""
    nodes: list[Json] | None = None
    error: str = ""


def is_needed(groups: Json, command: Command, options: Options, caller: Caller | None) -> bool:
    if options.offline or inventory.roles(name for name, hosts in groups.items() if hosts):
        return False
    if command is Command.INVENTORY:
        return bool(groups["all"] or route.named(options))
    if not cluster.needs_nodes(options):
        return False
    wants_nodes = options.accept_hosts or (caller and caller.has_login)
    return bool(groups["all"] or (route.named(options) and wants_nodes))


def identify(folder: RunFolder, host: str, channel: Channel) -> None:
    order = {"operation": "observe", "areas": ["inventory"], "api": {"wants": _WANTS}}
    try:
        answer = channel.call(order, seconds=_CALL_SECONDS)
    except CallError as error:
        answer = {"error": str(error)}
    if "error" in answer:
        folder.put(f"search-host-{host}", Seen(error=answer["error"]))
    else:
        nodes = _nodes_in(answer["api"])
        folder.put(f"search-host-{host}", {**answer["facts"]["inventory"], "nodes": nodes})


def next_turn(
    folder: RunFolder, addresses: Mapping[str, str], options: Options, caller: Caller | None
) -> Turn:
    """`addresses` has the inventory's hosts, with those that earlier turns added."""
    discovery.check_patterns(options.accept_hosts)
    found = {host.name: host for host in folder.find(_FOUND, list[Host]) or []}
    hosts = [found.get(n) or Host(name=n, address=address) for n, address in addresses.items()]
    if waiting := [host.name for host in hosts if not folder.has(f"search-host-{host.name}")]:
        folder.put(_NEWS, f"asking {listed(waiting, 5)} for the role in the cluster")
        return Turn([], waiting)
    seen = {host.name: folder.get(f"search-host-{host.name}", Seen) for host in hosts}
    read = [host for host in hosts if not seen[host.name].error]
    left_out = discovery.in_one_cluster(read, seen)
    read = [host for host in read if host.name not in left_out]
    listing = _listing(folder, options, hosts, [seen[host.name] for host in read])
    mentions = _mentions(read, seen, listing, options)
    refused = [host for name, host in found.items() if name not in addresses]
    new = _named_as_before(discovery.new_hosts([*hosts, *refused], seen, mentions))
    accepted = _accepted(folder, new, options, caller)
    folder.put(_FOUND, [*found.values(), *new])
    if accepted:
        folder.put(_NEWS, f"found {listed(accepted, 5)}")
        added = [{"name": host.name, "ansible_host": host.address} for host in accepted]
        return Turn(added, [host.name for host in accepted])
    hosts = [
        replace(host, roles=[], state="left-out", reason=left_out[host.name])
        if host.name in left_out
        else discovery.with_roles(host, seen[host.name], mentions)
        for host in hosts
    ]
    hosts += (replace(host, reason="it was not accepted") for host in (*refused, *new))
    return _last_turn(hosts, listing, options)


def _last_turn(hosts: list[Host], listing: _Listing, options: Options) -> Turn:
    nodes = [host for host in hosts if host.roles and host.state != "not-accepted"]
    named = [host for host in hosts if not host.source]
    if named and all(host.state == "left-out" for host in hosts):
        raise InputError(
            f"No host of the inventory is a node: {listed((h.name for h in named), 5)}. None has a"
            " kubelet, an API server or etcd. Name a node, or put the hosts in the groups"
            " control_plane, workers and etcd."
        )
    unread = {h.name: Node(groups=[], error=h.reason) for h in hosts if h.state == "unreadable"}
    about_hosts = list(analysis.node_findings(unread))
    notes = [] if options.accept_hosts == ["none"] else list(_notes(hosts, listing))
    # The run itself reports the nodes that it cannot read.
    no_role = [each for each in about_hosts if each.host not in {host.name for host in nodes}]
    return Turn(
        [{"name": host.name, "groups": [GROUPS[role] for role in host.roles]} for host in nodes],
        result=Inventory(findings=[*about_hosts, *notes], hosts=hosts),
        search=Search([*no_role, *notes], not named, not nodes),
    )


def _notes(hosts: Sequence[Host], listing: _Listing) -> Iterator[Finding]:
    if others := [host for host in hosts if host.state == "not-accepted"]:
        names = listed((host.name for host in others), 5)
        summary = (
            f"Nothing was checked on {count(len(others), 'host')} of the cluster that you did not"
            f" name: {names}."
        )
        remedy = (
            "To log in, add --accept-hosts all, or a network such as --accept-hosts 10.0.0.0/24."
            " In a playbook, set kuberemedy_accept_hosts."
        )
        finding = Finding.not_checked("input.hosts-not-read", None, "hosts", summary, remedy)
        yield replace(finding, evidence=list(map(str, others)))
    if listing.nodes is None and (listing.error or any(host.state == "read" for host in hosts)):
        yield Finding(
            id="input.nodes-not-listed",
            severity="info",
            host=None,
            subject="nodes",
            summary="No API server listed the Nodes at the start, so there may be more hosts.",
            evidence=[listing.error] if listing.error else [],
            remedy="Run again when the API server works, or name the other hosts with -i.",
        )


def _mentions(
    read: Sequence[Host], seen: Mapping[str, Seen], listing: _Listing, options: Options
) -> list[Mention]:
    found = [*discovery.of_nodes(listing.nodes or [], options.address_type)]
    found += discovery.of_files(read, seen)
    if listing.nodes is None and not any(seen[host.name].has_api_server for host in read):
        found += discovery.of_endpoint(listing.host, "the kubeconfig's server")
        for host in read:
            for address in seen[host.name].endpoints:
                found += discovery.of_endpoint(address, f"the kubelet's server on {host.name}")
    return found


def _listing(
    folder: RunFolder, options: Options, hosts: Sequence[Host], seen: Sequence[Seen]
) -> _Listing:
    """A node's own API server is certainly this cluster's. A kubeconfig may be another's."""
    if own := [each.nodes for each in seen if each.nodes is not None]:
        return _Listing(nodes=own[0])
    if not folder.has(_LISTING):
        folder.put(_LISTING, _by_kubeconfig(options, bool(hosts), seen))
    return folder.get(_LISTING, _Listing)


def _by_kubeconfig(options: Options, has_hosts: bool, seen: Sequence[Seen]) -> _Listing:
    if not (paths := route.named(options)):
        return _Listing()
    try:
        context = kubeconfig_files.load(paths, options.context)
    except InputError:
        if has_hosts:
            return _Listing()  # The run says what is wrong with it.
        raise
    theirs = {key for each in seen for key in each.ca_keys}
    is_ours = theirs & set(cluster_ca.by_key(context.ca)) or (options.kubeconfig and not theirs)
    if has_hosts and not is_ours:
        return _Listing()
    with closing(kubeconfig.Client(context)) as client:
        state = api_reading.read_cluster(client.send, _WANTS, _CALL_SECONDS)
    error = state.get("error") or state["unread"].get(kinds.NODE.resource, "")
    return _Listing(urlsplit(context.url).hostname or "", _nodes_in(state), error)


def _nodes_in(state: Json) -> list[Json] | None:
    return None if state.get("unread") else state.get("objects")


def _named_as_before(hosts: list[Host]) -> list[Host]:
    """While the API server was down, a run may have known only the address. Its undo needs that."""
    used = (
        {n for run in RunFolder.recent() for n in run.journal.begun.get("nodes", ())}
        if hosts
        else ()
    )
    return [replace(host, name=host.address) if host.address in used else host for host in hosts]


def _accepted(
    folder: RunFolder, new: list[Host], options: Options, caller: Caller | None
) -> list[Host]:
    """Patterns are the whole answer. With none, and nobody to ask, no host is accepted."""
    if options.accept_hosts or not (new and caller and caller.asks_about_hosts):
        return [host for host in new if discovery.is_accepted(host, options.accept_hosts)]
    folder.file(_ANSWER).unlink(missing_ok=True)
    folder.put(_QUESTION, new)
    while not folder.has(_ANSWER):
        if folder.has(CANCEL) or not history.process_start(caller.pid):
            raise CancelledError("Cancelled. Nothing was changed.")
        time.sleep(0.05)
    return folder.get(_ANSWER, list[Host])


class Follower:
    """The caller's side. There is no journal yet, since no run has begun."""

    def __init__(self, folder: RunFolder, choose: Callable[[list[Host]], list[Host]] | None):
        self._folder, self._choose, self._news = folder, choose, ""

    def follow(self, on_event: Callable[[Event], object] | None) -> None:
        news = self._folder.find(_NEWS, str)
        if news and news != self._news and on_event:
            self._news = news
            on_event(Event(kind=EventKind.WAITING, time=storage.now(), message=news))
        if self._choose and (hosts := self._folder.find(_QUESTION, list[Host])):
            self._folder.file(_QUESTION).unlink()
            self._folder.put(_ANSWER, self._choose(hosts))
