"""What goes wrong in the scenarios of a release's life."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kuberemedy.areas.hooks.checks import provision
from kuberemedy.areas.hooks.checks.problem import (
    Change,
    Problem,
    deleted_before_creation,
    if_judged,
    problem,
)
from kuberemedy.areas.hooks.model import needs, scenarios, timeline, versions
from kuberemedy.areas.hooks.model.life import Event
from kuberemedy.areas.hooks.model.release import DEFINITION, POLICY, Item, Key
from kuberemedy.areas.hooks.model.scenarios import Scenario, Subject
from kuberemedy.areas.hooks.model.versions import Helm
from kuberemedy.core import grouping
from kuberemedy.core.findings import Severity
from kuberemedy.core.wording import listed, plural

# What a leftover does to the next Helm command.
_LEFTOVER_EFFECTS = {
    "exists": 'will fail with "already exists"',
    "skips": "will skip the hook if its last run succeeded",
    "stale": "will fail at once if the hook's last run failed",
}
_FAMILIES = {
    "hangs": "need",
    "doubts": "need",
    "starved": "starved",
    "deadlock": "deadlock",
    **dict.fromkeys(_LEFTOVER_EFFECTS, "leftover"),
}


class _Occurrence(NamedTuple):
    scenario: Scenario
    event: Event


class _Group:
    """All occurrences of one kind of fault at one object, the most serious first."""

    def __init__(self, occurrences: list[_Occurrence], judged: Sequence[Helm]) -> None:
        def rank(each: _Occurrence) -> tuple[bool, ...]:
            case, is_doubt = each.scenario, each.event.verb == "doubts"
            return case.helm not in judged, is_doubt, not case.is_normal, bool(case.accident)

        self.all = sorted(occurrences, key=rank)
        self.scenario, self.event = self.all[0]
        alike = [each for each in self.all if rank(each)[1:] == rank(self.all[0])[1:]]
        self.versions = [each.scenario.helm for each in alike]
        self.phases = listed(each.event.phase for each in alike)
        self.missing = list(dict.fromkeys(key for each in alike for key in each.event.missing))
        assert self.event.item
        self.item: Item = self.event.item
        is_sure = self.scenario.is_normal and self.event.verb != "doubts"
        severity: Severity = "error" if is_sure else "warning"
        self.severity = if_judged([self.scenario.helm], judged, severity)

    def problem(
        self,
        identifier: str,
        prediction: str,
        remedy: str,
        evidence: list[str],
        changes: Iterable[Change] = (),
    ) -> Problem:
        """`prediction` is what the scenario's last command will do."""
        own = [event for scenario, event in self.all if scenario is self.scenario]
        last = [event for event in own if event.phase == self.event.phase][-1]
        lines = timeline.titled(self.scenario.helm, timeline.of_scenario(self.scenario, last))
        is_leftover = self.event.verb in _LEFTOVER_EFFECTS
        return problem(
            identifier,
            self.severity,
            self.item,
            f"{self.scenario.opening} {prediction}.",
            remedy,
            evidence=evidence,
            on=() if is_leftover else self.versions,
            details=[*_left_behind(self), *lines] if is_leftover else lines,
            changes=changes,
        )

    @property
    def hooks(self) -> str:
        return f"the {plural(len(self.missing), 'hook')} {listed(self.missing)}"

    @property
    def effect(self) -> str:
        assert self.event.need
        return f"Without {plural(len(self.missing), 'it', 'them')}, {self.event.need.effect}."


def problems(
    subject: Subject, judged: Sequence[Helm], faultless: set[object] | None = None
) -> Iterator[Problem]:
    """A cluster has many releases of one chart. `faultless` remembers those of the same shape."""
    shape = None if faultless is None else _shape(subject)
    if faultless and shape in faultless:
        return
    seen = grouping.index(
        ((_FAMILIES[event.verb], event.item.key), _Occurrence(scenario, event))
        for helm in versions.ALL
        for scenario in scenarios.every(subject, helm, goes_on=True)
        for event in scenario.last.events
        if event.item and event.verb in _FAMILIES
    )
    if not seen and faultless is not None:
        faultless.add(shape)
    groups = {name: _Group(occurrences, judged) for name, occurrences in seen.items()}
    only_on_helm_2 = []
    for (family, key), group in groups.items():
        if family == "need":
            yield _need(group, subject)
        elif family == "starved":
            yield _starved(group)
        elif family == "deadlock":
            if not _is_starved(group, groups.get(("starved", key))):
                yield _deadlock(group)
        elif group.severity != "info" or any(s.helm.has_default_policy for s, _ in group.all):
            yield _leftover(group, subject)
        else:
            only_on_helm_2.append(group)
    if only_on_helm_2:
        yield _without_policy(only_on_helm_2)


def _shape(subject: Subject) -> tuple[object, ...]:
    """All that the scenarios depend on, with each name replaced by its place in the alphabet."""
    items = [(item, release) for release in subject.releases for item in release.items]
    names = {name: n for n, name in enumerate(sorted({item.key.name for item, _ in items}))}
    spaces = {name: n for n, name in enumerate(sorted({item.key.namespace for item, _ in items}))}

    def place(key: Key) -> tuple[str, int, int]:
        return key.kind, spaces[key.namespace], names[key.name]

    return tuple(
        (
            release is subject.first,
            place(item.key),
            tuple(
                sorted(pair for pair in item.annotations.items() if pair[0].startswith("helm.sh/"))
            ),
            (bool(item.unquoted), bool(item.object.name), item.object.spec.get("replicas") == 0),
            tuple(
                (
                    need.is_certain,
                    *(
                        tuple(tuple(place(m.key) for m in release.makers(k)) for k in way)
                        for way in need.ways
                    ),
                )
                for need in needs.of(item, release)
            ),
        )
        for item, release in items
    )


def _is_starved(deadlock: _Group, starved: _Group | None) -> bool:
    lacking = {each.event.missing for each in starved.all} if starved else set()
    return all(e.missing in lacking and e.missing[0].kind != "Job" for _, e in deadlock.all)


def _need(group: _Group, subject: Subject) -> Problem:
    will, verb = ("will", "needs") if group.event.verb == "hangs" else ("may", "may need")
    prediction = (
        f"{will} fail, because the hook {group.item.key} {verb} {listed(group.missing)}, which"
        f" will not exist in {group.phases}"
    )
    events = [event for scenario, event in group.all if scenario.helm == group.scenario.helm]
    advice, changes = provision.of(group.item, events, subject, group.scenario.helm)
    if group.event.phase in ("pre-delete", "post-delete"):
        advice.append("If `helm uninstall` hangs on this hook now, run it again with --no-hooks.")
    remedy = "\n".join(advice)
    return group.problem("hooks.need-missing", prediction, remedy, [group.effect], changes)


def _starved(group: _Group) -> Problem:
    prediction = (
        f"will leave {group.item.key} unable to start, because it needs {group.hooks}, which will"
        " not exist when Helm has finished"
    )
    if group.severity == "error" and all(key.kind == "Job" for key in group.missing):
        group.severity = "warning"
    remedy = _make_ordinary(group)
    return group.problem("hooks.workload-starved", prediction, remedy, [group.effect])


def _deadlock(group: _Group) -> Problem:
    prediction = f"will hang, because {group.item.key} and {group.hooks} wait for each other"
    phase = f"post-{group.scenario.last.operation}"
    evidence = [f"With --wait or --atomic, {phase} starts only when all pods are ready."]
    remedy = _make_ordinary(group)
    if any(key.kind == "Job" for key in group.missing):
        remedy += " If a Job must run at each upgrade, put {{ .Release.Revision }} in its name."
    return group.problem("hooks.wait-deadlock", prediction, remedy, evidence)


def _make_ordinary(group: _Group) -> str:
    result = plural(len(group.missing), "an ordinary resource", "ordinary resources")
    return f"Make {listed(group.missing)} {result}: remove the helm.sh/hook annotations."


def _leftover(group: _Group, subject: Subject) -> Problem:
    item, change = group.item, deleted_before_creation(group.item)
    effect = _LEFTOVER_EFFECTS[group.event.verb]
    prediction = f"{effect}, because Helm does not delete the old {item.key}"
    evidence = [
        f"On {versions.named(affected)}, the command {effect}."
        for verb, effect in _LEFTOVER_EFFECTS.items()
        if (affected := [scenario.helm for scenario, event in group.all if event.verb == verb])
    ]
    is_fixable = item.is_hook and needs.is_safe_to_recreate(item, subject.later)
    if not item.is_hook:
        remedy = "A hook has the same name. Rename one, or give the hook the policy hook-succeeded."
    elif item.key.kind == DEFINITION:
        remedy = "Helm never deletes a definition. Move it to crds/, without the annotations."
    elif not is_fixable:
        remedy = (
            "Make it an ordinary resource. The policy before-hook-creation could lose its data."
        )
    else:
        remedy = f"Set {POLICY}: {change[2]}."
        if POLICY in item.annotations:
            remedy += " Helm uses before-hook-creation by default only if no policy is set."
    changes = [change] if is_fixable else []
    return group.problem("hooks.retry-blocked", prediction, remedy, evidence, changes)


def _left_behind(group: _Group) -> Iterator[str]:
    """What a failed run leaves, which is where the versions differ."""
    alike: dict[tuple[Key, ...], list[Helm]] = {}
    for scenario, _ in group.all:
        if scenario.accident and scenario.title == group.scenario.title:
            failed = next(attempt for attempt in reversed(scenario.earlier) if attempt.stop)
            alike.setdefault(tuple(failed.left), []).append(scenario.helm)
    account = needs.account(group.item)
    for left, helms in alike.items():
        yield f"On {versions.named(helms)}, the failed run leaves {listed(left)}."
        if account not in left and any(account in others for others in alike):
            yield f'  A new pod then fails: serviceaccount "{account.name}" not found.'


def _without_policy(groups: list[_Group]) -> Problem:
    hooks = listed(group.item.key for group in groups)
    prediction = f'will fail on Helm 2 with "already exists", because of the old {hooks}'
    remedy = f"If you use Helm 2, set {POLICY}: before-hook-creation on each hook."
    evidence = ["Helm 2 has no default delete policy."]
    return groups[0].problem("hooks.no-policy", prediction, remedy, evidence)
