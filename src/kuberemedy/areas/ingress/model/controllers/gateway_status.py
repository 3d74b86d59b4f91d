"""What a controller has written about a Gateway, a listener or a route."""

from collections.abc import Iterator

from kuberemedy.areas.ingress.model import hops
from kuberemedy.areas.ingress.model.hops import Hop
from kuberemedy.kube.objects import Json, Object, Objects, condition, mappings, number, text

_ID = "ingress.gateway-not-ready"
# By the type of a condition: the status that is a fault, and what it says.
_FAULTS = {
    "Accepted": ("false", "is not accepted"),
    "Conflicted": ("true", "has a conflict"),
    "ResolvedRefs": ("false", "refers to something that cannot be used"),
    "Programmed": ("false", "is not programmed"),
}


def refusals(hop: str, item: Object, status: Json, *types: str) -> Iterator[Hop]:
    generation = number(item.body, "metadata", "generation")
    for name in types or ("Accepted",):
        each, (bad, words) = condition(status, name), _FAULTS[name]
        if each.get("status") == bad and number(each, "observedGeneration") in (None, generation):
            message = f"{item} {words} ({text(each, 'reason')}): {text(each, 'message')}"
            remedy = f"Correct what the {name} condition of {item} reports."
            yield hops.broken(hop, _ID, message.rstrip(". :"), remedy)


def of_a_path(
    gateway: Object,
    holder: Object,
    listener: Json,
    route: Object,
    states: list[Json],
    objects: Objects,
) -> Iterator[Hop]:
    """`holder` has the listener, and `states` are the route's for it."""
    accepted = condition(gateway.status, "Accepted")
    # A manifest has no status, and a server gives each object a uid.
    is_stored = objects.server and text(gateway.body, "metadata", "uid")
    if accepted.get("status") == "unknown" or (is_stored and not accepted):
        name = text(gateway.spec, "gatewayClassName")
        remedy = f"Check that the controller of the GatewayClass {name} runs, and read its log."
        yield hops.broken("gateway", _ID, f"no controller has accepted {gateway}", remedy)
        return
    own = (e for e in mappings(holder.status, "listeners") if e.get("name") == listener.get("name"))
    yield from refusals("listener", holder, next(own, {}), "Conflicted", "Programmed")
    # Without an address, it still answers on its nodePort.
    if text(condition(gateway.status, "Programmed"), "reason") != "AddressNotAssigned":
        yield from refusals("gateway", gateway, gateway.status, "Programmed")
    for each in states:
        yield from refusals("route", route, each, "ResolvedRefs")
    if accepted and not states and text(route.body, "metadata", "uid"):
        remedy = f"Check that the controller of {gateway} supports {route.kind}, and read its log."
        yield hops.broken("route", _ID, f"no controller has accepted {route}", remedy)
