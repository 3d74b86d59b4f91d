"""The nodes, their pods and the two Services that are tried, as one snapshot shows them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from kuberemedy.areas.network.model.facts import Facts, Namespace, Wiring
from kuberemedy.areas.network.model.hosts import (
    PLUGIN_DEVICE,
    Host,
    Network,
    Pod,
    is_in,
    networks,
)
from kuberemedy.core import storage, variables
from kuberemedy.core.kinds import Kind
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.core.traffic import OTHER_ENGINE
from kuberemedy.inputs import inventory
from kuberemedy.kube import health_facts, kinds, services, view
from kuberemedy.kube.nodes import internal_addresses
from kuberemedy.kube.objects import Object, Objects, mappings, number, text, texts

_OF_A_POD = (
    *kinds.under("spec", "hostNetwork nodeName runtimeClassName containers.ports"),
    *kinds.under("status", "conditions phase podIP podIPs"),
)
_OF_A_SERVICE = "clusterIP clusterIPs internalTrafficPolicy ports selector"
KINDS = (
    replace(kinds.NODE, fields=("spec.podCIDR", "spec.podCIDRs", "status.addresses")),
    replace(kinds.POD, fields=_OF_A_POD),
    replace(kinds.SERVICE, fields=kinds.under("spec", _OF_A_SERVICE)),
    replace(kinds.NAMESPACE, fields=("kind",)),
    kinds.ENDPOINT_SLICE,
    kinds.NETWORK_POLICY,
    *kinds.PLUGIN_POLICIES,
    replace(kinds.DEFINITION, fields=("spec.names",)),
)
NODE_VARIABLES = ("kuberemedy_node_address", "ip", "ansible_host")


@dataclass(frozen=True)
class Settings:
    probe_network: bool = True
    skip_flows: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Service:
    object: Object
    address: str
    port: int
    endpoints: list[services.Endpoint]

    @property
    def ready(self) -> list[services.Endpoint]:
        return [each for each in self.endpoints if each.is_ready and each.port]


class Cluster:
    def __init__(self, snapshot: Snapshot) -> None:
        self.settings = variables.read(Settings, snapshot.variables)
        self.health = health_facts.of(snapshot.nodes)
        self.hosts = {each.name: each for each in self._read(snapshot)}
        self.objects = view.of(snapshot).objects if snapshot.cluster else Objects()
        held = Counter(t for host in self.hosts.values() for t in {a.text for a in host.addresses})
        # Several nodes have these, as they have Docker's or Vagrant's.
        self.shared = {address for address, times in held.items() if times > 1}
        self.holders = {
            each.text: host
            for host in self.hosts.values()
            for each in host.addresses
            if each.text not in self.shared
        }
        self._match_nodes()
        for name, host in self.hosts.items():
            host.address = self._address(host, snapshot.nodes[name].variables)
        self._find_pods()
        self.pods = {pod.address: pod for host in self.hosts.values() for pod in host.pods}

    def has(self, *wanted: Kind) -> bool:
        """Whether all objects of these kinds were read."""
        objects = self.objects
        return objects.has_all(*wanted) and all(k.resource in objects.served for k in wanted)

    def host_at(self, address: str) -> Host | None:
        pod = self.pods.get(address)
        return self.hosts[pod.host] if pod else self.holders.get(address)

    @cached_property
    def api_service(self) -> Service | None:
        return self._service(self.objects.get(kinds.SERVICE, "default", "kubernetes"), "TCP")

    @cached_property
    def dns_service(self) -> Service | None:
        named = self.objects.get(kinds.SERVICE, "kube-system", "kube-dns")
        labelled = self.objects.labelled(kinds.SERVICE, "kube-system", {"k8s-app": "kube-dns"})
        found = (self._service(each, "UDP") for each in (named, *labelled))
        return next(filter(None, found), None)

    @cached_property
    def cluster_ranges(self) -> list[Network]:
        """The pod networks that the programs were told of."""
        hosts = self.hosts.values()
        stated = (t for h in hosts for t in (*h.wiring.flannel_networks, *h.flags("cluster-cidr")))
        return list(dict.fromkeys(each for t in stated for each in networks(t)))

    @cached_property
    def pod_ranges(self) -> list[Network]:
        of_nodes = (each for node in self.objects.of(kinds.NODE) for each in ranges_of(node))
        return [*self.cluster_ranges, *of_nodes]

    @cached_property
    def service_ranges(self) -> set[Network]:
        names = ("service-cluster-ip-range", "service-cidr")
        return {n for host in self.hosts.values() for t in host.flags(*names) for n in networks(t)}

    @cached_property
    def service_at(self) -> dict[str, Object]:
        """By each of their addresses."""
        return {a: each for each in self.objects.of(kinds.SERVICE) for a in addresses_of(each)}

    def domain(self, host: Host) -> str:
        """Of the Services' names. Empty if neither the kubelet's files nor a pod shows it."""
        server = [self.dns_service.address] if self.dns_service else None
        used = (pod.seen.domain for pod in host.pods if pod.seen.name_servers == server)
        return host.facts.domain or next(filter(None, used), "")

    def query(self, host: Host) -> str:
        return f"kubernetes.default.svc.{self.domain(host) or 'cluster.local'}"

    def has_route(self, host: Host, address: str) -> bool:
        """Whether a route other than the default one leads there through a gateway."""
        return is_in(address, (each for to, via, _ in host.routes if via for each in networks(to)))

    def _read(self, snapshot: Snapshot) -> Iterator[Host]:
        for name, node in snapshot.nodes.items():
            if "network" in node.facts:
                what = f"What {name} reported"
                yield Host(
                    name,
                    inventory.roles(node.groups),
                    storage.typed(node.facts["network"], Facts, what),
                    storage.typed(node.facts.get("firewall", {}), Wiring, what),
                    is_joined=name in self.health and self.health[name].is_joined,
                )

    def _match_nodes(self) -> None:
        named = {own.hostname.lower(): self.hosts.get(name) for name, own in self.health.items()}
        for node in self.objects.of(kinds.NODE):
            holders = (self.holders.get(each) for each in internal_addresses(node))
            if host := named.get(node.name) or next(filter(None, holders), None):
                host.node = node
        if self.hosts and self.objects.of(kinds.NODE):
            # Otherwise the kubeconfig is another cluster's.
            self.objects = self.objects if any(h.node for h in self.hosts.values()) else Objects()

    def _address(self, host: Host, own: dict[str, object]) -> str:
        defaults = [device for to, _, device in host.routes if to == "default"]
        stated = [
            *internal_addresses(host.node),
            *host.flags("node-ip"),
            own.get("kuberemedy_node_address"),
            own.get("ip"),
            *(each.text for device in defaults for each in host.addresses if each.device == device),
            own.get("ansible_host", host.name),
            *(each.text for each in host.addresses if not PLUGIN_DEVICE.match(each.device)),
        ]
        parts = (part.strip("[]' ") for each in stated for part in str(each).split(","))
        return next((part for part in parts if self.holders.get(part) is host), "")

    def _find_pods(self) -> None:
        listed = {
            (text(pod.spec, "nodeName"), address): pod
            for pod in self.objects.of(kinds.POD)
            if text(pod.status, "phase") == "Running" and pod.spec.get("hostNetwork") is not True
            for address in _addresses(pod)
        }
        times = Counter(each.address for host in self.hosts.values() for each in host.facts.pods)
        for host in self.hosts.values():
            for seen in host.facts.pods:
                pod = listed.get((host.node.name if host.node else "", seen.address))
                if pod or (not listed and times[seen.address] == 1 and self._is_pod(host, seen)):
                    host.pods.append(Pod(host.name, seen, pod))

    def _is_pod(self, host: Host, seen: Namespace) -> bool:
        """For when the API server does not say: it is in a pod range, or nodes route to it."""
        if OTHER_ENGINE.match(seen.device) or host.link(seen.device).kind not in ("veth", "bridge"):
            return False
        others = (each for each in self.hosts.values() if each is not host)
        is_in_range = is_in(seen.address, self.pod_ranges)
        return is_in_range or any(self.has_route(each, seen.address) for each in others)

    def _service(self, found: Object | None, protocol: str) -> Service | None:
        if found and self.has(kinds.ENDPOINT_SLICE) and networks(text(found.spec, "clusterIP")):
            for port in services.ports(found):
                if (text(port, "protocol") or "TCP") == protocol:
                    address = text(found.spec, "clusterIP")
                    every = services.endpoints(found, port, self.objects) or []
                    alike = [each for each in every if (":" in each.address) == (":" in address)]
                    return Service(found, address, number(port, "port") or 0, alike)
        return None


def addresses_of(service: Object) -> set[str]:
    return {text(service.spec, "clusterIP"), *texts(service.spec, "clusterIPs")}


def ranges_of(node: Object | None) -> tuple[Network, ...]:
    spec = node.spec if node else {}
    return networks(",".join(texts(spec, "podCIDRs")) or text(spec, "podCIDR"))


def _addresses(pod: Object) -> set[str]:
    return {text(pod.status, "podIP"), *(text(e, "ip") for e in mappings(pod.status, "podIPs"))}
