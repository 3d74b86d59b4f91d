"""The model's events as lines of text."""

from dataclasses import replace
from functools import lru_cache
from itertools import groupby

from kuberemedy.areas.hooks.model.life import RESOURCES, Attempt, Event, Life
from kuberemedy.areas.hooks.model.release import BEFORE, RUNNERS, Release
from kuberemedy.areas.hooks.model.scenarios import Scenario
from kuberemedy.areas.hooks.model.versions import OPERATIONS, Helm
from kuberemedy.core.wording import first_lines, listed

_MOST_NAMES, _MOST_LINES = 6, 12
_SENTENCES = {
    "runs": "runs {}",
    "fails": "✗ {} fails",
    "times out": "✗ {} takes longer than --timeout, and finishes later",
    "is interrupted": "✗ Helm is killed while {} runs",
    "exists": "✗ {} already exists",
    "skips": "! sees that the old {} has finished, and does not run it again",
    "stale": "✗ sees that the old {} has failed, and fails too",
    "races": "✗ {} is still being deleted when Helm creates it again",
    "loses": "! applies over {}, which is still being deleted, and is then gone",
    "refused": "✗ {} is refused: an annotation is not a string",
}


def titled(helm: Helm, lines: list[str]) -> list[str]:
    return [f"Timeline on Helm {helm}:", *(f"  {line}" for line in lines)]


@lru_cache(maxsize=32)
def of_phase(release: Release, helm: Helm, phase: str) -> list[str]:
    """The titled timeline of the operation that has this phase."""
    wanted = next((name for name, pair in OPERATIONS.items() if phase in pair), "test")
    life = Life(release, helm)
    attempts = [life.run(each, goes_on=True) for each in dict.fromkeys(["install", wanted])]
    return titled(helm, of_attempt(attempts[-1]))


def of_scenario(scenario: Scenario, until: Event | None = None) -> list[str]:
    """Earlier operations get one line, unless they failed."""
    lines = []
    for attempt in scenario.earlier:
        if scenario.accident and attempt.stop and attempt.stop.verb == scenario.accident.mishap:
            lines += of_attempt(attempt)
        else:
            lines.append(f"helm {attempt.operation}")
        lines.append(f"  leaves {listed(attempt.left, _MOST_NAMES) or 'no hook'}")
    return lines + of_attempt(scenario.last, until)


def of_attempt(attempt: Attempt, until: Event | None = None) -> list[str]:
    events = attempt.events
    if until:
        events = events[: max(i for i, e in enumerate(events) if e is until) + 1]
    # A Job's own line says that it was made.
    events = [
        e
        for e in events
        if e.verb not in ("creates", "applies over") or not e.item or e.item.key.kind not in RUNNERS
    ]
    # Any other hook's own line says that it was deleted first.
    made_anew = {(e.phase, e.item) for e in events if e.detail == BEFORE}
    events = [
        replace(e, detail="after deleting the old one")
        if e.verb == "creates" and (e.phase, e.item) in made_anew
        else e
        for e in events
        if e.detail != BEFORE or not e.item or e.item.key.kind in RUNNERS
    ]
    lines = [f"helm {attempt.operation}"]
    for (phase, *_), alike in groupby(events, lambda e: (e.phase, e.verb, e.detail)):
        label = "" if phase == RESOURCES else phase
        lines += (f"  {label:<14}{sentence}" for sentence in _sentences(list(alike)))
    return lines


def _sentences(alike: list[Event]) -> list[str]:
    first, keys = alike[0], [event.item.key for event in alike if event.item]
    if first.verb == "resources":
        return [f"{first.detail} the ordinary resources"]
    if first.need:
        mark = "!" if first.verb == "doubts" else "✗"
        lines = (
            f"{mark} {event.item.key} lacks {listed(event.missing)}: {event.need.effect}"
            for event in alike
            if event.item and event.need
        )
        return list(dict.fromkeys(lines))
    if first.verb in _SENTENCES:
        return first_lines((_SENTENCES[first.verb].format(key) for key in keys), _MOST_LINES)
    detail = f" ({first.detail})" if first.detail else ""
    return [f"{first.verb} {listed(keys, _MOST_NAMES)}{detail}"]
