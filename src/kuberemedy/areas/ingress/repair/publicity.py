"""Where everyone can reach a listening port. An unknown address counts as public."""

from collections.abc import Iterator

from kuberemedy.areas.ingress.model import discovery, fronts
from kuberemedy.areas.ingress.model.addresses import is_limited, is_private
from kuberemedy.areas.ingress.model.balancers import Balancer
from kuberemedy.areas.ingress.model.controllers.base import Controller
from kuberemedy.areas.ingress.model.controllers.nginx import Nginx
from kuberemedy.areas.ingress.model.fronts import Front
from kuberemedy.kube import kinds
from kuberemedy.kube.nodes import node_addresses
from kuberemedy.kube.objects import Objects, text, texts


def public_address(controller: Controller, front: Front, source_ranges: list[str]) -> str:
    """The first public way in, if any. `source_ranges` will be set on the front's Service."""
    ways = [(controller, front)]
    readers = (controller, *sharers(controller, front.listen.protocol))
    for each in readers:
        ways += [(each, other) for other in fronts.existing(each) if other.listen == front.listen]
    found = [
        where
        for each, way in ways
        for where in _places(each, way, source_ranges if way.service == front.service else [])
    ]
    if any(each.workload and each.workload.on_host_network for each in readers):
        found.append(_on_nodes(controller.objects))
    return next(filter(None, found), "")


def sharers(controller: Controller, protocol: str) -> list[Nginx]:
    """The other controllers that read its entries."""
    own = controller.named_config_map(protocol) if isinstance(controller, Nginx) else ""
    others = discovery.find(controller.objects).controllers if own else []
    return [
        each
        for each in others
        if isinstance(each, Nginx) and each.object != controller.object
        if each.named_config_map(protocol) == own
    ]


def _places(controller: Controller, front: Front, source_ranges: list[str]) -> Iterator[str]:
    if fronts.gets_host_port(controller, front):
        yield _on_nodes(controller.objects)
    if front.service is None or front.way not in ("service", "gateway"):
        return
    balancer = Balancer(front.service, controller.objects)
    # Source ranges do not cover these.
    is_open = not all(map(is_private, texts(front.service.spec, "externalIPs")))
    is_narrow = is_limited(source_ranges or balancer.source_ranges)
    if is_open or (balancer.is_cloud and balancer.is_public and not is_narrow):
        yield f"the public address of {front.service}"
    if text(front.service.spec, "type") == "NodePort":
        yield _on_nodes(controller.objects)


def _on_nodes(objects: Objects) -> str:
    nodes = objects.of(kinds.NODE)
    if not nodes and not (objects.server and objects.has_all(kinds.NODE)):
        return "the nodes' addresses, which were not read"
    public = (
        node.name
        for node in nodes
        for each in node_addresses(node, "InternalIP", "ExternalIP")
        if not is_private(each)
    )
    return next((f"the public address of the node {name}" for name in public), "")
