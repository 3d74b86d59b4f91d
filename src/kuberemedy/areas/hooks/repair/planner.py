"""Chooses the changes of annotations that, by the model, fix a finding and cause no new one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from kuberemedy.areas.hooks.checks.problem import Change, Problem
from kuberemedy.areas.hooks.model import needs
from kuberemedy.areas.hooks.model.release import POLICY, Item, Key, Release
from kuberemedy.areas.hooks.model.scenarios import Subject
from kuberemedy.kube.objects import mapping

# An object, and which of the documents that define it.
Place = tuple[Key, int]
Wanted = dict[Place, dict[str, str]]
Check = Callable[[Subject], list[Problem]]

_MOST_ROUNDS, MOST_ONE_BY_ONE = 4, 8


@dataclass
class Choice:
    wanted: Wanted = field(default_factory=dict)
    # The findings that it fixes.
    fixes: list[str] = field(default_factory=list)
    # Those that stay.
    leaves: list[str] = field(default_factory=list)


def serious(problems: Iterable[Problem]) -> dict[str, Problem]:
    return {each.finding.key: each for each in problems if each.finding.severity != "info"}


def choose(
    subject: Subject, found: Sequence[Problem], check: Check, accepts: Callable[[Wanted], bool]
) -> Choice:
    wanted: Wanted = {}
    at_first = now = serious(found)
    current = subject
    names = sorted(at_first, key=lambda each: at_first[each].finding.severity != "error")
    fixable = [name for name in names if _is_fixable(at_first[name], subject)]
    # Each trial runs the whole model, so many findings are tried together, and halved on failure.
    batches = [fixable] if len(fixable) > MOST_ONE_BY_ONE else [[name] for name in names]
    while batches:
        batch = batches.pop(0)
        trial, tried, after, due = wanted, current, now, batch
        # One change can need another: if an account becomes a hook, its role must too.
        for _ in range(_MOST_ROUNDS):
            changes = [c for each in due if each in after for c in after[each].changes]
            if not changes or not all(_is_harmless(change, tried) for change in changes):
                break
            trial = {at: dict(values) for at, values in trial.items()}
            for item, annotation, value in changes:
                trial.setdefault(place(item, tried), {})[annotation] = value
            if not accepts(trial):
                break
            tried = edited(subject, trial)
            after = serious(check(tried))
            due = [each for each in after if each in batch or _is_worse(after[each], now)]
        if not due:
            wanted, current, now = trial, tried, after
        elif len(batch) > 1:
            batches[:0] = batch[: len(batch) // 2], batch[len(batch) // 2 :]
    return Choice(wanted, [name for name in at_first if name not in now], list(now))


def _is_fixable(problem: Problem, subject: Subject) -> bool:
    return bool(problem.changes) and all(_is_harmless(c, subject) for c in problem.changes)


def edited(subject: Subject, wanted: Wanted) -> Subject:
    def release(old: Release) -> Release:
        items = [_annotated(item, wanted.get(place_in(old, item), {})) for item in old.items]
        return Release(old.name, items)

    releases = [release(each) for each in subject.releases]
    return Subject(releases[0], releases[-1])


def place_in(release: Release, item: Item) -> Place:
    return item.key, release.makers(item.key).index(item)


def _is_harmless(change: Change, subject: Subject) -> bool:
    """A delete policy that is added, or just spelt right, makes Helm delete the object."""
    item, annotation, _ = change
    return annotation != POLICY or all(needs.is_safe_to_recreate(item, r) for r in subject.releases)


def place(item: Item, subject: Subject) -> Place:
    return next(place_in(each, item) for each in subject.releases if item in each.makers(item.key))


def _is_worse(problem: Problem, before: dict[str, Problem]) -> bool:
    old = before.get(problem.finding.key)
    return not old or (old.finding.severity, problem.finding.severity) == ("warning", "error")


def _annotated(item: Item, values: dict[str, str]) -> Item:
    if not values:
        return item
    metadata = mapping(item.object.body, "metadata")
    metadata = {**metadata, "annotations": {**mapping(metadata, "annotations"), **values}}
    return replace(
        item, object=replace(item.object, body={**item.object.body, "metadata": metadata})
    )
