"""Examines the Helm hooks of charts, manifests, logs and live releases."""

from collections.abc import Iterator
from dataclasses import replace

from kuberemedy.areas.hooks import checks, figures
from kuberemedy.areas.hooks.checks import failures, running, stuck
from kuberemedy.areas.hooks.checks.problem import finding
from kuberemedy.areas.hooks.model import comparison, inputs, kinds, logs, records, versions
from kuberemedy.areas.hooks.model.inputs import Input
from kuberemedy.areas.hooks.model.records import Record
from kuberemedy.areas.hooks.model.release import EVENTS, words_in
from kuberemedy.areas.hooks.model.scenarios import Subject
from kuberemedy.areas.hooks.repair import editing, exclusion, pending, removal, templates
from kuberemedy.areas.hooks.settings import Settings
from kuberemedy.core import variables
from kuberemedy.core.area import Area, Examination, Files, FileType
from kuberemedy.core.figures import Figures
from kuberemedy.core.findings import Finding, Severity
from kuberemedy.core.probes import ApiProbe
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.core.wording import count, listed
from kuberemedy.kube import charts, manifests, pod_causes, view
from kuberemedy.kube.objects import Objects


def examine(snapshot: Snapshot) -> Examination:
    settings, result = Settings.read(snapshot.variables), Examination()
    judged, cluster = settings.judged, view.of(snapshot).objects
    result.findings += _of_files(snapshot)
    modelled = []
    for given in inputs.of(snapshot, settings.namespace):
        found = checks.every(given.subject, judged, cluster if cluster.is_whole else Objects())
        result.findings += (each.finding for each in found)
        result.findings += _of_source(given, settings)
        result.findings += _as_an_upgrade(
            given, {each.finding.key for each in found}, cluster, settings
        )
        if found or any(release.hooks for release in given.subject.releases):
            modelled.append((given.name, given.subject))
            are_files = not any(each.name.endswith(logs.PART) for each in given.documents)
            editing.plan(given, found, settings, bool(snapshot.files) and are_files, result)
            if chart := given.chart:
                result.assumptions.append(
                    f"{given.name} is installed as {chart.release} in {chart.namespace}. It was"
                    " rendered without a cluster, so `lookup` finds nothing."
                )
        elif given.chart:
            result.checked.append(f"The chart {given.name}: with these values it has no hooks.")
    result.checked += (
        f"The Helm log {each.name}." for each in snapshot.documents if logs.recognises(each.text)
    )
    result.findings += running.findings(cluster, _only_in(settings, cluster))
    if cluster.is_whole:
        modelled += _of_cluster(snapshot, cluster, settings, result)
    result.checked += (_verdict(name, subject, settings) for name, subject in modelled)
    return result


def _probes(snapshot: Snapshot) -> Iterator[ApiProbe]:
    cluster = view.of(snapshot).objects
    settings = Settings.read(snapshot.variables)
    yield from running.probes(cluster, _only_in(settings, cluster))
    for record in (each for each in _chosen(records.of(cluster), settings) if each.is_stuck):
        yield from pod_causes.log_probes(stuck.workloads_of(record, cluster), cluster)


def _only_in(settings: Settings, cluster: Objects) -> str | None:
    """The namespace of the release that was asked about, if one was."""
    chosen = _chosen(records.of(cluster), settings) if settings.release else []
    return chosen[0].namespace if len(chosen) == 1 else settings.namespace


def subjects(snapshot: Snapshot) -> list[tuple[str, Subject]]:
    """Each release that has hooks, with its name."""
    settings = Settings.read(snapshot.variables)
    found = [(given.name, given.subject) for given in inputs.of(snapshot, settings.namespace)]
    for record in _chosen(records.of(view.of(snapshot).objects), settings):
        found += [(str(record), subject)] if (subject := record.subject()) else []
    return [(name, subject) for name, subject in found if subject.later.hooks]


def _illustrate(snapshot: Snapshot) -> Figures:
    helm = Settings.read(snapshot.variables).judged[-1]
    return Figures(timelines=[figures.timeline(*each, helm) for each in subjects(snapshot)])


def _chosen(found: list[Record], settings: Settings) -> list[Record]:
    named = [each for each in found if settings.release in (None, each.name)]
    return [r for r in named if settings.namespace in (None, r.namespace, r.latest.namespace)]


def _of_cluster(
    snapshot: Snapshot, cluster: Objects, settings: Settings, result: Examination
) -> list[tuple[str, Subject]]:
    known, modelled = records.of(cluster), []
    inspector = stuck.Inspector(cluster, settings.judged, snapshot.taken, result)
    chosen = _chosen(known, settings)
    faultless: set[object] = set()
    for record in chosen:
        inspector.release(record)
        if record.hooks and (subject := record.subject()):
            modelled.append((f"the release {record}", subject))
            found = checks.every(subject, settings.judged, cluster, faultless)
            result.findings += (_of_a_release(each.finding, record) for each in found)
        elif record.hooks or "hooks" not in record.summary:
            result.findings.append(_unread_release(record, snapshot))
    if chosen:
        result.checked.append(f"Helm releases ({len(chosen)}).")
    if not (settings.release and chosen) and (seen := inspector.orphans(known, settings.namespace)):
        result.checked.append(f"Helm hooks that no release owns ({len(seen)}).")
    if settings.release and not chosen and not (snapshot.charts or snapshot.documents):
        summary = f"The release {settings.release} was not found, so its hooks were not checked."
        remedy = f"The cluster's releases are: {listed(known) or 'none'}."
        result.findings.append(_unread(settings.release, summary, remedy))
    return modelled


def _as_an_upgrade(
    given: Input, reported: set[str], cluster: Objects, settings: Settings
) -> Iterator[Finding]:
    """What the chart's hooks will lack, if it replaces the revision that is deployed."""
    for record in _chosen(records.of(cluster), settings) if settings.release else ():
        if deployed := record.deployed():
            later = given.subject.later
            for each in failures.problems(Subject(deployed, later), settings.judged):
                is_new = each.item in later.hooks and each.finding.key not in reported
                if is_new and each.finding.id == "hooks.need-missing":
                    summary = f"As an upgrade of {record}: {each.finding.summary}"
                    yield replace(each.finding, summary=summary)


def _of_a_release(found: Finding, record: Record) -> Finding:
    """A release that is deployed got past the error, perhaps with help that left no trace."""
    is_past = record.status in ("deployed", "uninstalled") and found.severity == "error"
    return replace(
        found,
        severity="warning" if is_past else found.severity,
        subject=f"{record}/{found.subject}",
        summary=f"Release {record}: {found.summary}",
    )


def _unread_release(record: Record, snapshot: Snapshot) -> Finding:
    if record.hooks and snapshot.cluster and snapshot.cluster.through:
        summary = (
            f"Only the status and the leftover hooks of the release {record} were checked, because"
            " its manifests may hold secrets and do not leave the node."
        )
        remedy = "Add --kubeconfig FILE to check its manifests too."
        is_asked = record.is_stuck or Settings.read(snapshot.variables).release == record.name
        return replace(_unread(str(record), summary, remedy), severity="info", unchecked=is_asked)
    summary = f"Helm's record of the release {record} cannot be decoded, so it was not checked."
    return _unread(str(record), summary)


def _of_files(snapshot: Snapshot) -> Iterator[Finding]:
    for document in snapshot.documents:
        if logs.recognises(document.text):
            yield from logs.findings(document)
        elif EVENTS in document.text and not inputs.is_readable(document):
            summary = f"{document.name} is a template, so its hooks were not checked."
            remedy = "Give the chart's folder, or the output of `helm template`."
            yield _unread(document.name, summary, remedy)
    for chart in (chart for chart in snapshot.charts if chart.error):
        remedy = "Name the chart itself, with --values FILE if it needs them."
        yield _unread(chart.path, chart.error or "", remedy)


def _of_source(given: Input, settings: Settings) -> Iterator[Finding]:
    """Unknown events that no rendered document shows."""
    if not given.chart:
        return
    for events in given.chart.skipped:
        summary = (
            f"Helm 3 and later will never create one object of {given.name}, because {events!r}"
            " has an unknown hook event."
        )
        yield _unknown_event("error", events, summary)
    rendered = {h.annotations[EVENTS] for r in given.subject.releases for h in r.hooks}
    for name, content in given.chart.templates.items():
        for line, events in templates.events_in(content):
            unknown = [e for e in words_in(events) if e not in settings.judged[-1].events]
            if unknown and events not in rendered:
                summary = (
                    f"If other values enable the hook in {name}, line {line},"
                    f" {versions.named(settings.judged)} will never create it, because"
                    f" Helm does not know {listed(unknown)} as a hook event."
                )
                yield _unknown_event("info", f"{name}:{line}", summary)


def _unknown_event(severity: Severity, subject: str, summary: str) -> Finding:
    remedy = f"Correct the {EVENTS} annotation in the chart's templates."
    return finding("hooks.event-unknown", severity, subject, summary, remedy)


def _unread(subject: str, summary: str, remedy: str = "") -> Finding:
    return Finding.not_checked("hooks.unread", None, subject, summary, remedy)


def _verdict(name: str, subject: Subject, settings: Settings) -> str:
    fine = comparison.installing(subject)
    return (
        f"The {count(len(subject.first.hooks), 'hook')} of {name}, for"
        f" {versions.named(settings.judged)}. The model predicts that it installs on"
        f" {versions.named(fine) if fine else 'no Helm version'}."
    )


AREA = Area(
    kinds=(*kinds.WANTED, *kinds.USERS, *pod_causes.KINDS),
    files=Files(
        "a Helm chart, its rendering, or the log of `helm --debug`",
        (
            FileType(logs.recognises, logs.redacted),
            FileType(lambda text: EVENTS in text and bool(manifests.kinds_in(text)), form="chart"),
            FileType(lambda content: bool(manifests.kinds_in(content))),
        ),
        split=logs.split,
    ),
    variables=tuple(dict.fromkeys([*variables.names_of(Settings), *charts.VARIABLES])),
    probes=_probes,
    examine=examine,
    looks_for="Helm release or hook",
    may_be_absent=True,
    illustrate=_illustrate,
    executors={
        editing.KIND: editing.Editor(),
        pending.KIND: pending.Marker(),
        removal.KIND: removal.Remover(),
        exclusion.KIND: exclusion.Excluder(),
    },
)
