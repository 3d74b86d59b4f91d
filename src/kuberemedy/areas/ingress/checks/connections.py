"""Connects to each port whose objects look right, and believes what it sees."""

from collections.abc import Iterator

from kuberemedy.areas.ingress.model import hops
from kuberemedy.areas.ingress.model.hops import Hop
from kuberemedy.core.probes import ApiProbe
from kuberemedy.kube.objects import Objects

NAME = "connection"
_SECONDS = 3


def probe(host: str, port: int, speaks: str) -> ApiProbe:
    order = {"host": host, "port": port, "speaks": speaks, "seconds": _SECONDS}
    return ApiProbe("CONNECT", f"{host}:{port}", order)


def seen(probes: list[ApiProbe], objects: Objects, *, may_be_http: bool) -> Iterator[Hop]:
    """The first probe is for the port. The others show whether its address can be reached."""
    answers = [objects.answers.get(each.key) for each in probes]
    if not answers or not answers[0]:
        return
    state, _, detail = answers[0].message.partition(": ")
    said = f"on {probes[0].path}, {detail}"
    is_reached = any(each and each.message.startswith("open") for each in answers[1:])
    if state in ("answered", "open"):
        yield Hop(NAME, said)
    elif state == "unrouted" and may_be_http:
        # Any server that is written in Go has the same page.
        yield Hop(NAME, f"on {probes[0].path}, Traefik or the backend answered 404", "unknown")
    elif state in ("broken", "unrouted") or (state == "refused" and is_reached):
        remedy = "The objects look right, so read the logs of the controller and of the backend."
        yield hops.broken(NAME, "ingress.connection-fails", said, remedy)
    else:
        # A firewall may admit only the real clients.
        yield Hop(NAME, f"it cannot be tried from here: {said}", "unknown")
