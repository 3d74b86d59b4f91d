"""What every controller can say: where a listening port is routed, and how to change that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

from kuberemedy.areas.ingress.model import hops
from kuberemedy.areas.ingress.model.exposures import Port, Target
from kuberemedy.areas.ingress.model.hops import Hop
from kuberemedy.core.kinds import Kind
from kuberemedy.kube import edits, kinds, owners, workloads
from kuberemedy.kube.edits import Edit, ObjectChange, Part, Ref
from kuberemedy.kube.objects import Json, Object, Objects, number, text, texts
from kuberemedy.kube.workloads import Workload

NGINX_FLAGS = {"TCP": "tcp-services-configmap", "UDP": "udp-services-configmap"}
# A path in Helm's values, and its value. None removes the key.
Value = tuple[list[Part], object]


@dataclass
class Route:
    """A controller's own part of a path."""

    hops: list[Hop] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    # The object that names the targets, and its description.
    holder: Object | None = None
    source: str = ""
    # Whether it reads a PROXY header from the load balancer, and sends one to the backend.
    decodes: bool = False
    encodes: bool = False
    # It speaks TLS to the backend.
    encrypts: bool = False
    # It takes only some clients, or only TLS, so a plain connection from here shows nothing.
    is_selective: bool = False
    # What the controller itself reports. It counts if the objects show no fault.
    reported: list[Hop] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Goal:
    """The desired state of a listening port."""

    public: Port
    listen: Port
    target: Target
    decodes: bool
    encodes: bool


@dataclass(eq=False)
class Controller:
    objects: Objects
    # The workload, or the Gateway.
    object: Object
    container: Json = field(default_factory=dict)

    product: ClassVar[str]
    # The name of its chart, where we can write that chart's values.
    chart: ClassVar[str] = ""
    # Its entries set the PROXY protocol, so `fix` can change that. The header is then required.
    sets_proxy: ClassVar[bool] = False
    why_not_fixed: ClassVar[str] = ""
    # Where its chart's values have loadBalancerSourceRanges.
    ranges_value: ClassVar[tuple[str, ...]] = ()

    def __str__(self) -> str:
        return f"{self.object} ({self.product})"

    @cached_property
    def workload(self) -> Workload | None:
        return Workload(self.object)

    @cached_property
    def words(self) -> list[str]:
        return self.workload.words(self.container) if self.workload else []

    @property
    def written_words(self) -> list[str]:
        """The command line, before any expansion."""
        return [*texts(self.container, "command"), *texts(self.container, "args")]

    @cached_property
    def flags(self) -> dict[str, str]:
        return workloads.flags(self.words)

    @property
    def owner(self) -> owners.Owner:
        return owners.of((self.workload or self).object)

    @property
    def serves_http_unrouted(self) -> bool:
        """Whether a port with no route still accepts a connection."""
        return False

    def listeners(self) -> list[Json]:
        """For a controller that lists its ports with a name, a protocol and a number."""
        return []

    def listener(self, listen: Port) -> Json | None:
        return next((each for each in self.listeners() if _listener_port(each) == listen), None)

    def ports(self) -> list[Port]:
        """The TCP and UDP ports that it is configured to listen on."""
        return [p for p in map(_listener_port, self.listeners()) if p.protocol in ("TCP", "UDP")]

    def route(self, listen: Port, wanted: Target | None) -> Route:
        raise NotImplementedError

    def faults(self) -> Iterator[Hop]:
        """The faults that break every port."""
        for flag in NGINX_FLAGS.values():
            if flag in self.flags:
                yield self.foreign_flag(f"--{flag}", "ingress-nginx")

    def foreign_flag(self, flag: str, product: str) -> Hop:
        message = f"{self.object} is {self.product}, and exits on {product}'s flag {flag}"
        return hops.broken("flag", "ingress.foreign-flag", message, f"Remove the flag {flag}.")

    def reserved(self) -> set[int]:
        """The ports that it listens on for itself."""
        return set()

    def listen_port(self, public: Port) -> Port:
        """Where to listen for a port that is not published yet."""
        return public

    def port_name(self, public: Port) -> str:
        return public.name

    def opening(self, goal: Goal, route: Route) -> list[ObjectChange]:
        raise NotImplementedError

    def closing(self, listen: Port, route: Route, *, keep_flag: bool) -> list[ObjectChange]:
        raise NotImplementedError

    def values(self, listen: Port, goal: Goal | None, route: Route) -> list[Value]:
        """The chart's values that open this port or, with no goal, close it."""
        return []

    def is_charted(self, kind: str) -> bool:
        """Whether its chart renders that kind of object. Routes are the user's own."""
        return kind in ("ConfigMap", "Deployment", "DaemonSet", "Service", "NetworkPolicy")

    def change(self, item: Object, kind: Kind, made: Sequence[Edit]) -> list[ObjectChange]:
        heir = owners.manager(item)
        return [ObjectChange(Ref.to(item, kind), list(made), heir=heir)] if made else []

    def in_container(self, *path: Part) -> list[Part]:
        assert self.workload is not None
        name = {"name": text(self.container, "name")}
        return [*self.workload.spec_path, "containers", name, *path]

    def change_workload(self, made: Sequence[Edit]) -> list[ObjectChange]:
        if not made:
            return []
        assert self.workload is not None
        item = self.workload.object
        return self.change(item, next(k for k in kinds.WORKLOADS if k.kind == item.kind), made)

    def without(self, words: Sequence[str]) -> list[ObjectChange]:
        return self.change_workload([e for w in words for e in self.argument(w, present=False)])

    def argument(self, word: str, *, present: bool = True) -> list[Edit]:
        assert self.workload is not None
        is_in_command = word in texts(self.container, "command") or (
            present and len(texts(self.container, "command")) > 1 and "args" not in self.container
        )
        path = self.in_container("command" if is_in_command else "args", {"=": word})
        return edits.setting(self.workload.object.body, path, word if present else None)

    @property
    def runs_a_script(self) -> bool:
        """If so, a flag cannot simply be added."""
        return len(self.written_words) != len(self.words)

    def is_same(self, one: Target, other: Target, protocol: str) -> bool:
        """A Service's port may be given by its number or by its name."""
        port = one.port_in(self.objects, protocol)
        is_one_port = port is not None and port is other.port_in(self.objects, protocol)
        return one == other or (one.service == other.service and is_one_port)

    def port_number(self, target: Target, protocol: str) -> int | str:
        port = text(target.port_in(self.objects, protocol), "port") or target.port
        return int(port) if port.isdigit() else port

    def watches(self, name: str, namespaces: str, setting: str) -> Iterator[Hop]:
        if namespaces and name not in [each.strip() for each in namespaces.split(",")]:
            message = (
                f"{self.object} has {setting}={namespaces}, so it ignores the namespace {name}"
            )
            remedy = f"Remove {setting}, or move the objects into {namespaces}."
            yield hops.broken("watch", "ingress.namespace-not-watched", message, remedy)

    def lacks_kind(self, kind: Kind) -> bool:
        objects = self.objects
        return bool(objects.server) and kind.resource not in (*objects.served, *objects.unread)

    def no_route(self, kind: Kind, message: str) -> Hop:
        """A missing route, which `fix` can create if it really does not exist."""
        if self.objects.server and not self.objects.has_all(kind):
            return hops.unknown("route", f"{kind.resource} could not be read", stops=True)
        if self.objects.is_whole:
            return hops.fixable("route", "ingress.entry-missing", message)
        remedy = "If the files hold the whole cluster, add --as-cluster."
        return hops.unknown("route", f"in the given files, {message}", remedy)


def _listener_port(listener: Json) -> Port:
    return Port(text(listener, "protocol"), number(listener, "port") or 0)


def oldest(routes: Sequence[Object]) -> Object:
    """Of several routes for one listener, the one that gets the traffic."""
    return min(routes, key=lambda o: (text(o.body, "metadata", "creationTimestamp"), o.key))


def new_object(api_version: str, kind: Kind, namespace: str, name: str, spec: Json) -> ObjectChange:
    metadata = {"name": name, "namespace": namespace}
    body = {"apiVersion": api_version, "kind": kind.kind, "metadata": metadata, "spec": spec}
    return ObjectChange(Ref(api_version, kind.kind, kind.plural, namespace, name), create=body)


def removal(item: Object, kind: Kind) -> ObjectChange:
    return ObjectChange(Ref.to(item, kind), delete={"spec": item.spec})
