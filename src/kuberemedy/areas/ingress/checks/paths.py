"""Follows one port from the load balancer to the pod."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from kuberemedy.areas.ingress.checks import backends, connections, security_groups
from kuberemedy.areas.ingress.checks.backends import Backend
from kuberemedy.areas.ingress.model import fronts, hops
from kuberemedy.areas.ingress.model.balancers import Balancer
from kuberemedy.areas.ingress.model.controllers.base import Controller, Goal, Route
from kuberemedy.areas.ingress.model.controllers.nginx import Nginx
from kuberemedy.areas.ingress.model.exposures import Port, Target
from kuberemedy.areas.ingress.model.fronts import Front, gets_host_port
from kuberemedy.areas.ingress.model.hops import Hop, State
from kuberemedy.core.probes import ApiProbe
from kuberemedy.kube import kinds, netpol
from kuberemedy.kube.netpol import Peer
from kuberemedy.kube.nodes import node_addresses
from kuberemedy.kube.objects import Json, Object, mappings, number, text, texts
from kuberemedy.kube.workloads import Workload

TAKEN, SOURCE_RANGES = "ingress.port-taken", "ingress.source-ranges"
SSH = Port("TCP", 22)
TAKEN_OVER = "ingress.node-ssh-taken-over"
_SSH_HOP = "nodes' SSH"
_SSH_REMEDY = "Use another port, such as 2222, or an address that no node has."


@dataclass
class Path:
    controller: Controller
    front: Front
    # The Service that it should be routed to. None if it is only checked as it is.
    wanted: Target | None = None
    groups: list[Json] | None = None
    source_ranges: list[str] = field(default_factory=list)
    # The connections that were tried.
    probes: list[ApiProbe] = field(default_factory=list)

    @cached_property
    def route(self) -> Route:
        return self.controller.route(self.front.listen, self.wanted)

    @cached_property
    def balancer(self) -> Balancer | None:
        service = self.front.service if self.front.way in ("service", "gateway") else None
        return Balancer(service, self.controller.objects) if service else None

    @property
    def targets(self) -> list[Target]:
        return [self.wanted] if self.wanted else self.route.targets

    @cached_property
    def speaks(self) -> str:
        found = [self.backend(each) for each in self.targets]
        numbers = [*(each.port for each in self.targets), self.front.public.number]
        port = found[0].port or found[0].by_target_port() if found else None
        return backends.speaks(port, *numbers)

    @property
    def hops(self) -> list[Hop]:
        found = self._as_seen(self._by_the_objects)
        return [*found, *self._limits(found)]

    @cached_property
    def _by_the_objects(self) -> list[Hop]:
        controller, front = self.controller, self.front
        found = [*self._outside(), *fronts.examine(controller, front)]
        found += _node_ssh(controller, front)
        found += self._into_the_controller()
        found += [
            *controller.faults(),
            *fronts.readiness(controller, front),
            *self.route.hops,
            *self._destination(),
            *self._proxy_protocol(),
            *self._encryption(),
        ]
        workload = controller.workload
        source = Peer.of(workload) if workload else Peer(workload=Workload(controller.object))
        named_by = "the requested exposure" if self.wanted else self.route.source
        for target in self.targets:
            found += self.backend(target).examine(source, named_by)
        if not any(hop.state == "broken" for hop in found):
            found += self.route.reported[:1]
        return found

    def _as_seen(self, found: list[Hop]) -> list[Hop]:
        seen = list(
            connections.seen(self.probes, self.controller.objects, may_be_http=not self.speaks)
        )
        if seen and seen[0].state == "ok":
            # What the controller last reported may be out of date.
            found = [hop for hop in found if hop not in self.route.reported]
        return [*found, *seen]

    def having(self, *states: State) -> list[Hop]:
        return [hop for hop in self.hops if hop.state in states and hop.id]

    @property
    def goal(self) -> Goal | None:
        if self.wanted is None:
            return None
        return Goal(
            public=self.front.public,
            listen=self.front.listen,
            target=self.wanted,
            decodes=bool(self._proxy_annotation) or (self.route.decodes and self._may_get_a_header),
            encodes=self.route.encodes and self.speaks != "SSH" and not self._has_other_backend,
        )

    @property
    def needs_source_ranges(self) -> bool:
        present = self.balancer.source_ranges if self.balancer else self.source_ranges
        return bool(self.source_ranges) and set(self.source_ranges) != set(present)

    @cached_property
    def port_list(self) -> Object | None:
        """The policy that lists the controller's public ports, if it lacks this one."""
        verdict = self._ingress_verdict
        listing = (
            policy
            for policy in (verdict.policies if verdict and verdict.allowed is False else ())
            if any(r.get("ports") and not r.get("from") for r in mappings(policy.spec, "ingress"))
        )
        return next(listing, None)

    @cached_property
    def _ingress_verdict(self) -> netpol.Verdict | None:
        workload, listen = self.controller.workload, self.front.listen
        if workload is None:
            return None
        ranges = self.source_ranges or (self.balancer.source_ranges if self.balancer else [])
        client, objects = Peer(addresses=ranges), self.controller.objects
        return netpol.check(objects, client, Peer.of(workload), listen.protocol, listen.number)

    @property
    def _proxy_annotation(self) -> str | None:
        return self.balancer.proxy_annotation(self.front.public) if self.balancer else None

    @property
    def _may_get_a_header(self) -> bool:
        """Whether a proxy that no annotation shows may be sending a PROXY header."""
        if self.balancer is None or not self.balancer.is_cloud:
            return True
        if self.balancer.is_aws or not isinstance(self.controller, Nginx):
            return False
        return self.controller.setting("use-proxy-protocol") in ("true", None)

    @property
    def _has_other_backend(self) -> bool:
        names = {each.service for each in self.route.targets}
        return bool(self.wanted and names and self.wanted.service not in names)

    def backend(self, target: Target) -> Backend:
        return Backend(self.controller.objects, target, self.front.public.protocol)

    def _outside(self) -> Iterator[Hop]:
        balancer, front = self.balancer, self.front
        name = text(front.port, "name") or self.controller.port_name(front.public)
        if balancer:
            yield from balancer.examine(front.public, name, is_plain=self.speaks == "SSH")
        if self.source_ranges and not (balancer and balancer.is_cloud and front.way == "service"):
            message = (
                f"{self.controller.object} has no LoadBalancer Service to set source ranges on"
            )
            remedy = "Unset kuberemedy_source_ranges, and limit the sources elsewhere."
            yield hops.broken("balancer", SOURCE_RANGES, message, remedy)
        elif balancer and self.needs_source_ranges:
            message = f"{balancer.service} is not limited to {hops.listed(self.source_ranges)}"
            yield hops.fixable("balancer", SOURCE_RANGES, message)
        if front.way != "service" or (front.service and fronts.reach(front.service)):
            yield from security_groups.examine(self.groups, front, balancer)

    def _into_the_controller(self) -> Iterator[Hop]:
        if self._ingress_verdict and self._ingress_verdict.policies:
            way = f"from outside to {self.controller.object} on {self.front.listen}"
            hop = backends.policy_hop(self.controller.objects, self._ingress_verdict, way)
            yield replace(hop, stops=False, remedy="") if self.port_list else hop

    def _destination(self) -> Iterator[Hop]:
        route, wanted, protocol = self.route, self.wanted, self.front.public.protocol
        if route.holder and not route.targets and not any(h.state == "broken" for h in route.hops):
            message = f"{route.source} names no backend"
            yield hops.broken("route", "ingress.entry-invalid", message, "Add a backend to it.")
        if not wanted or not route.targets:
            return
        if any(self.controller.is_same(each, wanted, protocol) for each in route.targets):
            return
        found = self.backend(route.targets[0])
        message = f"{route.source} routes to {found.target}, not to {wanted}"
        if self._has_other_backend:
            is_dead = found.service is None and self.controller.objects.is_whole
            finding = "ingress.entry-wrong" if is_dead else TAKEN
            if isinstance(self.controller, Nginx):
                yield hops.fixable("entry", finding, message)
            else:
                yield hops.broken(
                    "route", TAKEN, message, "Use another port, or --unexpose it first."
                )
        elif found.service is None and found.target.port.isdigit() != wanted.port.isdigit():
            yield hops.unknown("entry", f"{message}, which may be the same port", stops=True)
        else:
            if found.by_target_port():
                message += f" ({found.target.port} is the targetPort, not the Service's port)"
            yield hops.fixable("entry", "ingress.entry-wrong", message)

    def _limits(self, found: list[Hop]) -> Iterator[Hop]:
        """Limits that remain even when the path works."""
        controller, front = self.controller, self.front
        if self.wanted and front.way == "service" and front.service:
            reach = fronts.reach(front.service)
            if reach < 2 and not front.is_asked_by_node_port:
                only = "only on its nodePort" if reach else "only inside the cluster"
                message = f"{front.service} is not a LoadBalancer, so {front.public} works {only}"
                remedy = "Connect there, or put a load balancer in front of the Service."
                yield hops.warning("service", "ingress.port-not-outside", message, remedy)
        is_whole = not any(hop.state == "broken" for hop in found)
        if is_whole and self.speaks == "SSH" and isinstance(controller, Nginx):
            yield from controller.idle_limit()

    def _proxy_protocol(self) -> Iterator[Hop]:
        """Whether each hop expects what the hop before it sends ahead of the client's data."""
        route, controller, annotation = self.route, self.controller, self._proxy_annotation
        source, name = route.source or str(controller.object), "ingress.proxy-mismatch"

        def fault(message: str, in_an_entry: str, elsewhere: str = "") -> Hop:
            if controller.sets_proxy:
                return hops.fixable("PROXY", name, message, in_an_entry)
            return hops.broken("PROXY", name, message, elsewhere)

        ports = (self.backend(target).port for target in self.targets)
        backend_decodes = any("proxy" in backends.words_of(port) for port in ports)
        if annotation and not route.decodes and not backend_decodes:
            sends = f"{self.front.service} sends a PROXY header ({annotation})"
            if controller.workload is None:
                yield hops.unknown("PROXY", f"{sends}, and {controller.object} may not decode it")
            elif route.holder or not controller.sets_proxy:
                enable = "Enable proxyProtocol for that port, and trust the load balancer."
                message = f"{sends}, and {source} does not decode it"
                yield fault(message, "End the entry with one :PROXY.", enable)
        elif route.decodes and controller.sets_proxy and not annotation:
            message = f"{source} requires a PROXY header, but nothing seems to send one"
            remedy = "Remove the first PROXY, unless a proxy in front sends the header."
            is_certain = not self._may_get_a_header
            yield (
                fault(message, remedy)
                if is_certain
                else hops.warning("PROXY", name, message, remedy)
            )
        if route.encodes and self.speaks == "SSH":
            message = f"{source} sends a PROXY header to sshd, which then disconnects"
            yield fault(
                message,
                "Remove the second PROXY.",
                "Remove proxyProtocol from the backend or its transport.",
            )
        elif route.encodes and not backend_decodes:
            message = f"{source} sends a PROXY header, so the backend must expect one"
            yield Hop("PROXY", message, "note", "ingress.proxy-sent")

    def _encryption(self) -> Iterator[Hop]:
        route = self.route
        source = route.source or str(self.controller.object)
        if self.speaks == "SSH" and route.encrypts:
            message = f"{source} speaks TLS to sshd, which then disconnects"
            yield hops.broken(
                "tls", "ingress.entry-invalid", message, "Remove `tls` from the backend."
            )
        if self.speaks in backends.PLAIN_AT_FIRST and any(hop.name == "tls" for hop in route.hops):
            yield backends.never_tls(source, self.speaks)


def _node_ssh(controller: Controller, front: Front) -> Iterator[Hop]:
    """Whether port 22 would collide with the nodes' own sshd, or capture their SSH traffic."""
    workload = controller.workload
    if workload and workload.on_host_network and front.listen == SSH:
        message = (
            f"{workload.object} has hostNetwork, and the node's sshd already listens on port 22"
        )
        yield hops.broken(_SSH_HOP, "ingress.node-ssh-collision", message, _SSH_REMEDY)
    elif how := _ssh_takeover(controller, front):
        message = f"{how}, so SSH to a node will reach the pod instead of the node"
        yield hops.warning(_SSH_HOP, TAKEN_OVER, message, _SSH_REMEDY)


def _ssh_takeover(controller: Controller, front: Front) -> str:
    workload, objects = controller.workload, controller.objects
    ports = workload.ports if workload else []
    declared = [each for each in ports if number(each, "containerPort") == front.listen.number]
    has_it = front.public.protocol == "TCP" and any(number(p, "hostPort") == 22 for p in declared)
    if has_it or (front.public == SSH and not declared and gets_host_port(controller, front)):
        return f"{controller.object} uses hostPort 22 on each node that it runs on"
    if front.public != SSH or front.service is None:
        return ""
    service, balancer = front.service, Balancer(front.service, objects)
    nodes = objects.of(kinds.NODE)
    owned = {address: node.name for node in nodes for address in node_addresses(node)}
    for address in (*balancer.addresses, text(service.spec, "loadBalancerIP")):
        if address and address in owned:
            return f"{service} takes port 22 on {address}, the address of the node {owned[address]}"
    is_k3s = any(text(node.spec, "providerID").startswith("k3s:") for node in nodes)
    if is_k3s and balancer.is_cloud and not balancer.addresses:
        return f"the ServiceLB of k3s gives {service} port 22 of every node"
    if not nodes and (external := texts(service.spec, "externalIPs")):
        return f"{service} takes port 22 on {external[0]}, which may be a node's own address"
    return ""
