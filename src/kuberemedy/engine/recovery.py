"""A symptom can outlast its cause, so a run that removed a cause waits for the symptom to end."""

from collections.abc import Mapping, Sequence

from kuberemedy.core.findings import Finding
from kuberemedy.core.plan import Step
from kuberemedy.core.snapshot import Node
from kuberemedy.inputs import inventory
from kuberemedy.planning import catalogue
from kuberemedy.planning.silencing import is_like

# A kubelet reports every 10 s, and starts a container that has crashed a few times within 80 s.
SECONDS = 120
PAUSE_SECONDS = 3


def awaited(
    errors: Sequence[Finding], made: Sequence[Step], nodes: Mapping[str, Node]
) -> list[Finding]:
    """The errors that may end by themselves, now that these steps are made."""
    entries = catalogue.entries()
    lagging = (each for each in entries.values() if each.lags and not each.is_last_resort)
    causes = [pattern for entry in lagging for pattern in entry.causes()]
    live = [step for step in made if not step.is_of_files] if errors else []
    fixed = {key for step in live for key in step.mends}
    # A step that shows on other nodes restarts what they depend on.
    may_recover = any(step.shows_on for step in live) or any(
        is_like(key, pattern) for key in fixed for pattern in causes
    )
    unread = {name for name, node in nodes.items() if node.error}
    passing: list[Finding] = []
    staying: list[Finding] = []
    for error in errors if may_recover else ():
        lags = error.id in entries and entries[error.id].lags and error.host not in unread
        (passing if lags else staying).append(error)
    while explained := [e for e in passing if any(_explains(cause, e) for cause in staying)]:
        passing, staying = [e for e in passing if e not in explained], explained
    return passing


def witnesses(symptoms: Sequence[Finding], nodes: Mapping[str, Node]) -> list[str]:
    """The nodes to read again. A control-plane node reports for the API server."""
    hosts = {symptom.host for symptom in symptoms}
    return [
        name
        for name, node in nodes.items()
        if not node.error and (name in hosts or "control-plane" in inventory.roles(node.groups))
    ]


def _explains(cause: Finding, symptom: Finding) -> bool:
    is_near = symptom.host is None or cause.host in (None, symptom.host)
    return is_near and cause.key in symptom.may_follow
