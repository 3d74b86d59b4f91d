"""Joins the connections that one area has tried with what another area's rules predict."""

from collections.abc import Iterable, Sequence

from kuberemedy.core.snapshot import Snapshot
from kuberemedy.core.traffic import Connection, Prediction
from kuberemedy.planning import areas


def measured(snapshot: Snapshot, names: Iterable[str]) -> list[Connection]:
    return [each for a in map(areas.load, names) if a.measured for each in a.measured(snapshot)]


def predicted(snapshot: Snapshot, asked: Sequence[Connection]) -> dict[Connection, Prediction]:
    """Every area is asked, also one that --only leaves out."""
    found = dict.fromkeys(asked, Prediction())
    for area in areas.every() if asked else ():
        found.update(area.predict(snapshot, asked) if area.predict else {})
    return found
