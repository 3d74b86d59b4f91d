"""One hop on the path from a client to a pod, and whether a connection gets past it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kuberemedy.core import wording
from kuberemedy.core.kinds import Kind
from kuberemedy.kube import pod_causes
from kuberemedy.kube.objects import Object, Objects

State = Literal["ok", "broken", "unknown", "warning", "note"]

_MARKS = {"ok": "✓", "broken": "✗", "unknown": "?", "warning": "!", "note": "·"}


@dataclass(frozen=True)
class Hop:
    name: str
    # A clause that names its objects, so that it can stand alone in a summary.
    text: str
    state: State = "ok"
    # The finding's id. An unknown hop without one is shown, and does not count against the path.
    id: str = ""
    remedy: str = ""
    # `fix` cannot continue until the user has dealt with this hop.
    stops: bool = False
    # The end of a pod's log, with its heading.
    log: tuple[str, ...] = ()


def fixable(name: str, finding: str, text: str, remedy: str = "") -> Hop:
    return Hop(name, text, "broken", finding, remedy)


def broken(name: str, finding: str, text: str, remedy: str) -> Hop:
    return Hop(name, text, "broken", finding, remedy, stops=True)


def warning(name: str, finding: str, text: str, remedy: str) -> Hop:
    return Hop(name, text, "warning", finding, remedy)


def unknown(name: str, text: str, remedy: str = "", *, stops: bool = False) -> Hop:
    return Hop(name, text, "unknown", "ingress.path-unchecked", remedy, stops)


def unread(name: str, what: str, objects: Objects, kind: Kind, *, stops: bool = False) -> Hop:
    return unknown(name, f"{what} was not read ({objects.why_unknown(kind)})", stops=stops)


def explained(hop: Hop, owners: Iterable[Object], objects: Objects) -> Hop:
    """With the reason why the pods of these workloads do not run, if anything shows it."""
    cause = pod_causes.of(owners, objects)
    if cause is None:
        return hop
    return replace(hop, text=f"{hop.text}: {cause}", remedy=cause.remedy, log=(*cause.evidence,))


def drawn(hops: Sequence[Hop]) -> list[str]:
    width = max((len(hop.name) for hop in hops), default=0)
    lines = [f"{_MARKS[hop.state]} {hop.name:<{width}}  {hop.text}" for hop in hops]
    return [*lines, *next((hop.log for hop in hops if hop.log), ())]


def listed(items: Iterable[object]) -> str:
    return wording.listed(items, 20) or "none"
