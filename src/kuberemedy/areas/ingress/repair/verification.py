"""Plans the connection check for a port, and runs it after the change and the rollout."""

import time
from copy import copy
from dataclasses import dataclass, field, replace

from kuberemedy.areas.ingress.checks import connections
from kuberemedy.areas.ingress.checks.paths import TAKEN, Path
from kuberemedy.areas.ingress.model import fronts
from kuberemedy.areas.ingress.repair.planner import is_workload
from kuberemedy.areas.ingress.settings import Settings
from kuberemedy.core import storage
from kuberemedy.core.errors import KuberemedyError
from kuberemedy.core.plan import NOT_VERIFIED, Step
from kuberemedy.kube import changes, kinds, rollouts, server, services
from kuberemedy.kube.edits import Ref
from kuberemedy.kube.nodes import internal_addresses, node_addresses
from kuberemedy.kube.objects import Object, number, text
from kuberemedy.kube.server import Server
from kuberemedy.kube.workloads import protocol_of

KIND = "exposure"
_CONNECT_SECONDS = 4
# An address that answers on no port for this long counts as unreachable from here.
_REACH_SECONDS = 10
_CLOSING_SECONDS = 30
_MOST_NODES, _MOST_OTHER_PORTS = 3, 2
_MEANS = {
    "ssh": "an SSH key exchange, with no login",
    "tcp": "a connection",
    "routed": "a connection",
    "dns": "a DNS query",
    "udp": "a datagram",
}


@dataclass(frozen=True, kw_only=True)
class ConnectionCheck:
    """Where and how to check a port. Its fields are stored in plans."""

    hosts: list[str]
    port: int
    speaks: str
    seconds: int
    # If set, the port is that Service port's nodePort, which is known only once it is made.
    node_port_of: Ref | None = None
    protocol: str = "TCP"
    # Ports of the same address that worked before. If none answers, the address is unreachable.
    other_ports: list[int] = field(default_factory=list)
    needs_proxy_header: bool = False
    is_closing: bool = False
    # The port had another backend, which keeps answering until the controller reloads.
    is_taken_over: bool = False


class Exposer(changes.ObjectEditor):
    _old_answer = ""

    def perform(self, step: Step) -> None:
        api = server.current()
        check = storage.typed(step.proofs[0].probe, ConnectionCheck, "The step")
        self._old_answer = ""
        if check.is_taken_over and check.hosts:
            self._old_answer = _connect(api, check.hosts[0], _port(api, check), check.speaks)[1]
        super().perform(step)

    def verify(self, step: Step) -> str:
        api = server.current()
        check = storage.typed(step.proofs[0].probe, ConnectionCheck, "The step")
        for change in changes.changes_of(step.change):
            if is_workload(change.ref) and (idle := rollouts.wait(api, change.ref, check.seconds)):
                return f"{NOT_VERIFIED}: {idle}"
        if check.is_closing:
            return _verify_closed(api, check)
        if not check.hosts:
            return (
                f"{NOT_VERIFIED}: there is no address to connect to. Set kuberemedy_expose_address"
            )
        if check.needs_proxy_header and (api.relay or check.node_port_of):
            return f"{NOT_VERIFIED}: a connection from here would bypass the load balancer"
        give_up = time.monotonic() + min(_CLOSING_SECONDS, check.seconds)
        while (answer := _verify_open(api, check, _port(api, check))) == self._old_answer:
            if time.monotonic() > give_up or check.speaks != "ssh":
                return f"{NOT_VERIFIED}: the port answers exactly as the old backend did ({answer})"
            api.pause(1)
        return answer


def _port(api: Server, check: ConnectionCheck) -> int:
    if check.node_port_of is None:
        return check.port
    service = Object(api.get(check.node_port_of) or {})
    port = services.find_port(service, str(check.port), check.protocol)
    return number(port, "nodePort") or check.port


def _connect(api: Server, host: str, port: int, speaks: str) -> tuple[str, str]:
    answer = api.check_connection(
        {"host": host, "port": port, "speaks": speaks, "seconds": _CONNECT_SECONDS}
    )
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    origin = f" from {api.relay}" if api.relay else ""
    return answer["state"], f"{address}{origin}: {answer['detail']}"


def _verify_open(api: Server, check: ConnectionCheck, port: int) -> str:
    """A cloud load balancer takes minutes to open a port, so a failure counts only at the end."""
    api.tell(f"trying port {port} of {check.hosts[0]}, for up to {check.seconds} s")
    start, is_reachable = time.monotonic(), False
    while True:
        answers = []
        for host in check.hosts:
            answers.append(_connect(api, host, port, check.speaks))
            if answers[-1][0] in ("answered", "open"):
                return answers[-1][1]
        states, waited = {state for state, _ in answers}, time.monotonic() - start
        detail = next((text for state, text in answers if state != "silent"), answers[0][1])
        # With no other port to try, a refusal is the best sign that the address is reachable.
        signs = {"broken", "unrouted"} if check.other_ports else {"broken", "unrouted", "refused"}
        is_reachable = is_reachable or bool(states & signs) or _answers_elsewhere(api, check)
        if "unrouted" in states and waited >= min(_REACH_SECONDS, check.seconds):
            return f"{NOT_VERIFIED}: {detail}"
        is_mute = check.speaks == "udp" and states == {"silent"}
        if (is_mute or not is_reachable) and waited >= min(_REACH_SECONDS, check.seconds):
            why = (
                "a UDP service may not reply"
                if is_mute
                else "the address cannot be reached from here"
            )
            return f"{NOT_VERIFIED}: {why} ({detail})"
        if waited >= check.seconds:
            if states == {"silent"}:
                detail += ". The address is reachable, so look at its firewall or security group"
            raise KuberemedyError(f"the port did not work within {check.seconds} s. {detail}.")
        api.pause(1)


def _answers_elsewhere(api: Server, check: ConnectionCheck) -> bool:
    pairs = ((host, port) for host in check.hosts for port in check.other_ports)
    return any(_connect(api, host, port, "connect")[0] == "open" for host, port in pairs)


def _verify_closed(api: Server, check: ConnectionCheck) -> str:
    if not check.hosts:
        return "the objects no longer have the port, and there is no address to check"
    give_up = time.monotonic() + min(_CLOSING_SECONDS, check.seconds)
    while True:
        state, detail = _connect(api, check.hosts[0], check.port, check.speaks)
        if state in ("refused", "silent"):
            return f"the objects no longer have the port. {detail}"
        if time.monotonic() > give_up:
            # It may be the node's own sshd. Opening the port again would help nobody.
            return f"{NOT_VERIFIED}: the port is removed, but something still answers ({detail})"
        api.pause(1)


def check_for(path: Path, settings: Settings) -> ConnectionCheck:
    front, balancer = path.front, path.balancer
    stated, stated_port = settings.address()
    hosts = [stated] if stated else balancer.addresses[:_MOST_NODES] if balancer else []
    service = balancer.service if balancer and front.way == "service" else None
    reach = fronts.reach(service) if service else 0
    by_node_port = (reach > 0 and not hosts) or (reach == 1 and not stated_port)
    if not hosts and (by_node_port or front.way.startswith("host")):
        hosts = _nodes(path, only_its_own=not by_node_port)
    node_port = number(front.port, "nodePort") if by_node_port else None
    awaits_node_port, goal = by_node_port and not node_port, path.goal
    decodes = bool(goal and goal.decodes and path.controller.sets_proxy)
    return ConnectionCheck(
        hosts=hosts,
        port=stated_port or node_port or front.public.number,
        protocol=front.public.protocol,
        node_port_of=Ref.to(service, kinds.SERVICE) if service and awaits_node_port else None,
        speaks=_speaks(path, settings),
        seconds=settings.expose_timeout,
        other_ports=[] if stated_port else _other_ports(path, service, by_node_port),
        needs_proxy_header=decodes and not stated,
        is_closing=goal is None,
        is_taken_over=any(hop.id == TAKEN for hop in path.hops),
    )


def with_probes(path: Path, settings: Settings) -> Path:
    """Only a port whose objects look right is tried, and only as a real client would."""
    route, objects = path.route, path.controller.objects
    faults = [hop for hop in path.having("broken") if hop not in route.reported]
    if not objects.server or faults or not route.targets or route.is_selective:
        return path
    check = check_for(replace(path, wanted=route.targets[0]), settings)
    # A load balancer's PROXY header is missing if a connection does not pass through it.
    is_sent_a_header = route.decodes and path.controller.sets_proxy
    if not check.hosts or check.node_port_of or check.speaks == "udp" or is_sent_a_header:
        return path
    others = (connections.probe(check.hosts[0], port, "connect") for port in check.other_ports)
    # A copy keeps what has been worked out.
    tried = copy(path)
    tried.probes = [connections.probe(check.hosts[0], check.port, check.speaks), *others]
    return tried


def described(check: ConnectionCheck) -> str:
    port = "the nodePort" if check.node_port_of else f"port {check.port}"
    where = f"{port} of {check.hosts[0]}" if check.hosts else f"{port}, if it has an address"
    outcome = ", which must fail" if check.is_closing else ""
    return f"the rollout, then {_MEANS[check.speaks]}, to {where}{outcome}"


def _other_ports(path: Path, service: Object | None, by_node_port: bool) -> list[int]:
    workload, front = path.controller.workload, path.front
    if service:
        ports, key = services.ports(service), "nodePort" if by_node_port else "port"
    else:
        ports, key = workload.ports if workload and not path.balancer else [], "hostPort"
    numbers = [number(p, key) for p in ports if protocol_of(p) == "TCP" and p is not front.port]
    if front.way == "gateway":
        numbers += sorted(path.controller.reserved())
    return [each for each in numbers if each][:_MOST_OTHER_PORTS]


def _speaks(path: Path, settings: Settings) -> str:
    is_udp = path.front.public.protocol == "UDP"
    if settings.expose_probe in (("dns", "udp") if is_udp else ("ssh", "tcp")):
        return settings.expose_probe
    if is_udp:
        return "dns" if path.speaks == "DNS" else "udp"
    if path.speaks == "SSH":
        return "ssh"
    return "routed" if path.controller.serves_http_unrouted else "tcp"


def _nodes(path: Path, *, only_its_own: bool) -> list[str]:
    """Node addresses. It prefers nodes that run the controller, and external addresses."""
    objects, workload = path.controller.objects, path.controller.workload
    assert workload is not None
    pods = objects.labelled(kinds.POD, workload.object.namespace, workload.labels)
    running = {text(pod.spec, "nodeName") for pod in pods}
    nodes = sorted(objects.of(kinds.NODE), key=lambda node: node.name not in running)
    # On any other node, the port may be that of the node's own sshd.
    if only_its_own and (running or path.front.public.number == 22):
        nodes = [node for node in nodes if node.name in running]
    found: list[str] = []
    for node in nodes[:_MOST_NODES]:
        found += (node_addresses(node, "ExternalIP") or internal_addresses(node))[:1]
    return found
