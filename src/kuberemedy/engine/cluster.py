"""Which nodes a run needs, and what it read from the API server.

A node reads the API server in the call that reads the node itself, so that costs no call.
"""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, replace

from kuberemedy.core import storage
from kuberemedy.core.area import Nodes
from kuberemedy.core.errors import InputError
from kuberemedy.core.findings import Finding
from kuberemedy.core.plan import Step
from kuberemedy.core.snapshot import ClusterState, Node
from kuberemedy.engine import route
from kuberemedy.engine.folder import RunFolder
from kuberemedy.engine.journal import EventKind
from kuberemedy.engine.options import Command, Options, Request
from kuberemedy.engine.route import Route, named
from kuberemedy.inputs import inventory
from kuberemedy.kube import identity, kinds, kubeconfig, kubeconfig_files, releases
from kuberemedy.kube.identity import Identity
from kuberemedy.kube.kubeconfig_files import Context
from kuberemedy.kube.objects import Json
from kuberemedy.kube.shared import api_reading
from kuberemedy.planning import areas

# Asked for their copy of the CA, in case the control plane cannot be reached.
_WORKERS_ASKED = 2
_READ_SECONDS = 300


@dataclass(frozen=True)
class Relay:
    """A control-plane node that has asked the API server, and how that went."""

    through: str
    server: str
    error: str | None = None
    # The node's own API server, if the cluster's endpoint did not answer.
    own_address: str = ""
    endpoint_error: str = ""


def wanted_of(groups: Iterable[str], options: Options) -> list[Nodes]:
    """What the chosen areas read on a node that is in these groups."""
    roles = inventory.roles(groups)
    wanted = (area.nodes for area in areas.every(options.only) if area.nodes)
    return [each for each in wanted if not each.roles or roles.intersection(each.roles)]


def hosts_of(groups: Json, command: Command, options: Options) -> dict[str, list[str]]:
    """The inventory's nodes. There may be none, if the run does not need any."""
    has_other_source = named(options) or options.offline
    is_from_a_journal = command.is_about_runs or command.follows_a_plan
    if not groups["all"] and (has_other_source or is_from_a_journal):
        return {}
    if not needs_nodes(options) and not inventory.roles(groups):
        return {}
    return inventory.cluster_hosts(groups)


def needs_nodes(options: Options) -> bool:
    has_other_source = named(options) or options.offline
    return not has_other_source or any(area.nodes for area in areas.every(options.only))


def scoped(request: Request) -> Request:
    """With only the nodes that the run needs, and the kubeconfig's server."""
    options, has_hosts = request.options, bool(request.hosts)
    if options.context and not named(options):
        raise InputError("A context needs a kubeconfig: give --kubeconfig, or set KUBECONFIG.")
    request = _with_needed_hosts(request)
    # With an inventory, a stale KUBECONFIG must not stop anyone from fixing the nodes.
    # It must not stop status from listing the journals either.
    is_given = options.kubeconfig or options.context
    if (paths := named(options)) and (is_given or not request.hosts) and _uses_the_api(request):
        try:
            request = replace(request, server=kubeconfig_files.load(paths, options.context).server)
        except InputError:
            if is_given or not request.command.lists_runs:
                raise
    if has_hosts and not request.is_from_kubeconfig:
        return request
    return replace(request, inventory=[request.server] if request.server else [])


def _with_needed_hosts(request: Request) -> Request:
    """Those that an area reads, and those that reach or identify the API server."""
    options, hosts = request.options, request.hosts
    examined = [host for host, groups in hosts.items() if wanted_of(groups, options)]
    helpers = _readers(request)
    if named(options):
        helpers += [host for host in hosts if host not in helpers][:_WORKERS_ASKED]
    if examined and not (_uses_the_api(request) or _compares(request)):
        helpers = []
    kept = {*examined, *helpers}
    selected = [host for host in request.selected if host in kept]
    return replace(
        request,
        hosts={host: groups for host, groups in hosts.items() if host in kept},
        # A limit is about the nodes that are changed, and a helper is not changed.
        selected=selected if examined else selected or helpers,
    )


def route_of(folder: RunFolder) -> Route:
    return route.of(folder) if _compares(folder.request) else Route()


def order(folder: RunFolder, host: str) -> Json:
    """What to add to the call that reads a node."""
    request = folder.request
    is_reader = _uses_the_api(request) and host in _readers(request)
    if _compares(request):
        # With no wants, it reads only which cluster its API server belongs to.
        return {"api": {"ca": True, **({"wants": []} if is_reader else {})}}
    return {"api": {"wants": wants(request)}} if is_reader else {}


def completed(folder: RunFolder, host: str, seen: Json, call: Callable[[Json], Json]) -> Json:
    """What a node read from the API server. If KUBECONFIG is not its cluster's, it reads now."""
    request, seen = folder.request, dict(seen)
    if "ca_keys" in seen:
        node = Identity(frozenset(seen.pop("ca_keys")), seen.get("uid", ""))
        verdict = route.learn(folder, host, node)
        if verdict == "same" or request.options.kubeconfig or not seen:
            return {}
        if wants(request) and "error" not in seen:
            seen = read_through(host, request, call)
    return seen


def read_through(host: str, request: Request, call: Callable[[Json], Json]) -> Json:
    answer = call({"operation": "observe", "areas": [], "api": {"wants": wants(request)}})
    return answer.get("api") or {"server": host, "error": answer.get("error", "no answer")}


def keep(folder: RunFolder, host: str, seen: Json | None) -> None:
    if seen:
        seen = {**seen, "through": host}
        folder.put(f"cluster-{host}", seen)
        folder.put(f"relay-{host}", storage.typed(seen, Relay, "What the node read"))


def state(folder: RunFolder, variables: Json) -> ClusterState | None:
    request, way = folder.request, route_of(folder)
    if not wants(request):
        return None
    found: ClusterState | None = None
    if way.context:
        found = _read(way.context, wants(request))
        found = replace(found, is_needed=way.is_trusted or _is_asked_for(request, variables))
        if found.uid:
            # The uid may show that the kubeconfig only shares its CA with this cluster.
            route.keep_uid(folder, found.uid)
    if not route_of(folder).context:
        node = _best_relay(folder)
        found = folder.get(f"cluster-{node.through}", ClusterState) if node else None
    if found and not found.error and not folder.has("cluster-logged"):
        folder.put("cluster-logged", True)
        folder.journal.write(EventKind.CLUSTER, f"the cluster is {found}")
    if found and found.error and found.error.endswith("(HTTP 401)"):
        return replace(found, error=f"it refused the login: {found.error}")
    return found


def findings(folder: RunFolder) -> list[Finding]:
    """What was wrong with the way to the nodes and to the API server."""
    way = route_of(folder)
    found = [*folder.request.search_findings, *([way.warning] if way.warning else [])]
    node = relay_of(folder)
    if node and node.endpoint_error and not folder.request.command.is_about_runs:
        found.append(identity.endpoint_down(node.server, node.through, node.endpoint_error))
    return found


def held_back(folder: RunFolder, steps: Iterable[Step]) -> dict[str, str]:
    """By step id, why the step may not be made."""
    on_objects = [step.id for step in steps if step.is_of_a_cluster]
    is_barred = on_objects and not route_of(folder).is_trusted
    return dict.fromkeys(on_objects, f"{identity.NEEDS_KUBECONFIG}.") if is_barred else {}


def examined(folder: RunFolder, nodes: dict[str, Node]) -> dict[str, Node]:
    """Without the nodes that were called only to reach the API server, unless none reached it."""
    options = folder.request.options
    readers = [] if route_of(folder).context else _readers(folder.request)
    is_reached = relay(folder) is not None
    return {
        host: node
        for host, node in nodes.items()
        if wanted_of(node.groups, options) or (host in readers and not (is_reached and node.error))
    }


def to_read_again(folder: RunFolder) -> list[str]:
    """Once a node is fixed, an API server that was down may be back."""
    node = _best_relay(folder)
    return _readers(folder.request) if node and (node.error or node.endpoint_error) else []


def relay_of(folder: RunFolder) -> Relay | None:
    node = _best_relay(folder)
    return node if node and not node.error else None


def relay(folder: RunFolder) -> str | None:
    return node.through if (node := relay_of(folder)) else None


def wants(request: Request) -> list[Json]:
    return list(storage.plain(kinds.merged(areas.kinds(request.options.only))))


def _uses_the_api(request: Request) -> bool:
    return request.command.undoes or any(area.kinds for area in areas.every(request.options.only))


def _compares(request: Request) -> bool:
    """A kubeconfig that the user gave is compared with the inventory even if it is not used."""
    options = request.options
    is_given = options.kubeconfig or options.context
    return bool(
        named(options) and (is_given or request.command.lists_runs or _uses_the_api(request))
    )


def _read(context: Context, asked: list[Json]) -> ClusterState:
    with closing(kubeconfig.Client(context)) as client:
        wanted = [{**want, "outline": releases.outline} for want in asked]
        seen = api_reading.read_cluster(client.send, wanted, _READ_SECONDS)
    own = kubeconfig_files.client_certificate(context.user)
    return ClusterState(**seen, server=context.server, context=context.name, certificate=own)


def _readers(request: Request) -> list[str]:
    return [] if request.options.offline else route.control_plane(request)


def _best_relay(folder: RunFolder) -> Relay | None:
    if route_of(folder).context:
        return None
    found = (folder.find(f"relay-{host}", Relay) for host in _readers(folder.request))
    return min(
        filter(None, found),
        key=lambda each: (bool(each.error), bool(each.endpoint_error)),
        default=None,
    )


def _is_asked_for(request: Request, variables: Json) -> bool:
    """Whether the user asked about API objects, or we only found a KUBECONFIG."""
    options = request.options
    chosen = areas.every(options.only)
    is_desired = any(variables.get(n) for area in chosen if area.kinds for n in area.variables)
    return bool(options.only or options.context or is_desired)
