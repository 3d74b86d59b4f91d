"""Groups what is the same on several hosts, so that it is shown once."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from kuberemedy.core.findings import Finding
from kuberemedy.core.plan import Step, Unfixed
from kuberemedy.core.wording import count, listed

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

MOST_HOSTS = 8


def index(pairs: Iterable[tuple[K, T]]) -> dict[K, list[T]]:
    """The values of each key, in their order."""
    groups: dict[K, list[T]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def by(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    return list(index((key(item), item) for item in items).values())


def findings(every: Iterable[Finding]) -> list[list[Finding]]:
    return by(every, lambda finding: (finding.key, finding.summary, finding.severity))


def steps(every: Iterable[Step]) -> list[list[Step]]:
    return by(
        every,
        lambda s: (s.summary, *s.diff, *s.effect, *s.risks, s.lasting, *s.cautions, *s.commands),
    )


def unfixed(every: Iterable[Unfixed]) -> list[list[Unfixed]]:
    return by(every, lambda item: (item.finding, item.reason))


def hosts(names: Iterable[str | None], most: int = MOST_HOSTS) -> str:
    named = [name for name in dict.fromkeys(names) if name] or ["cluster"]
    shown = ", ".join(named[:most])
    return f"{shown} and {len(named) - most} more" if len(named) > most else shown


def places(every: Sequence[Step]) -> str:
    """For example "2 hosts and API objects". The controller's steps have a label for a host."""
    nodes = {step.host for step in every if step.runs_on != "controller"}
    named = {
        count(len(nodes), "host"): bool(nodes),
        "API objects": any(step.is_of_a_cluster for step in every),
        "files": any(step.is_of_files for step in every),
    }
    return listed(name for name, is_there in named.items() if is_there)


def texts(pairs: Iterable[tuple[str | None, str]]) -> list[tuple[str, str]]:
    """Takes (host, text) pairs. Gives each text once, after the hosts that have it."""
    groups = by(pairs, lambda pair: pair[1])
    return [(hosts(host for host, _ in same), same[0][1]) for same in groups]
