"""Examines webhooks, Kyverno installations, and protection from deletion."""

from dataclasses import replace

from kuberemedy.areas.admission.checks import extensions, namespaces, policy_errors, protection
from kuberemedy.areas.admission.checks.kyverno import (
    availability,
    network,
    quota,
    releases,
    renewal,
)
from kuberemedy.areas.admission.checks.webhooks import backends, errors, health, reporting
from kuberemedy.areas.admission.model import calls, kinds
from kuberemedy.areas.admission.model.kyverno import installations
from kuberemedy.areas.admission.model.matching import webhooks_of
from kuberemedy.areas.admission.model.protection.coverage import Coverage
from kuberemedy.areas.admission.model.protection.targets import Catalogue
from kuberemedy.areas.admission.repair import api_services
from kuberemedy.areas.admission.repair.protection import executor as protection_executor
from kuberemedy.areas.admission.repair.protection import planner as protection_planner
from kuberemedy.areas.admission.repair.webhooks import executor as webhook_executor
from kuberemedy.areas.admission.repair.webhooks import obstacles
from kuberemedy.areas.admission.repair.webhooks import planner as webhook_planner
from kuberemedy.areas.admission.settings import Settings
from kuberemedy.core import variables, wording
from kuberemedy.core.area import Area, Examination, Files, FileType
from kuberemedy.core.findings import Outcome
from kuberemedy.core.plan import Unfixed
from kuberemedy.core.probes import ApiProbe
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.kube import manifests, pod_causes, view
from kuberemedy.kube.objects import Objects


def examine(snapshot: Snapshot) -> Examination:
    result = Examination()
    for document in (each for each in snapshot.documents if errors.recognises(each.text)):
        result.findings += errors.findings(document, _answering(snapshot))
        result.checked.append(f"The webhook error in {document.name}.")
    if not (snapshot.cluster and snapshot.cluster.error):
        objects = view.of(snapshot).objects
        # Webhooks come first, because a blocking webhook would refuse the other steps.
        _examine_webhooks(snapshot, objects, result)
        _examine_extensions(snapshot, objects, result)
        result.findings += policy_errors.findings(objects)
        for each in installations.of(objects):
            for check in (availability, quota, network, releases):
                result.findings += check.findings(each)
            result.findings += renewal.findings(each, snapshot.time)
            result.checked.append(f"Kyverno in {each.namespace}.")
        _examine_protection(snapshot, objects, result)
    return result


def examine_protection(snapshot: Snapshot) -> Examination:
    result = Examination()
    _examine_protection(snapshot, view.of(snapshot).objects, result)
    return result


def probes(snapshot: Snapshot) -> list[ApiProbe]:
    objects = view.of(snapshot).objects
    behind = (backends.Backend.of(each, objects).workloads for each in webhooks_of(objects))
    return [
        *calls.probes(objects),
        *(ApiProbe("DELETE", path) for path in _coverage(snapshot, objects).to_try()),
        *namespaces.probes(objects),
        *extensions.probes(objects),
        *pod_causes.log_probes(extensions.servers(objects), objects),
        *pod_causes.log_probes((each.object for found in behind for each in found), objects),
    ]


def _answering(snapshot: Snapshot) -> set[str]:
    objects = view.of(snapshot).objects
    return {w.name for w in webhooks_of(objects) if calls.of(w, objects).state == "answers"}


def _examine_webhooks(snapshot: Snapshot, objects: Objects, result: Examination) -> None:
    configurations = health.of(objects, snapshot.time)
    for each in configurations:
        result.findings += reporting.findings(each, objects)
        if each.blocking and objects.server:
            result.steps.append(webhook_planner.step(each, configurations, objects))
        elif each.blocking:
            reason = "A webhook can be fixed only in a live cluster. Give --kubeconfig."
            result.unmended.append(Unfixed(host=None, finding=each.finding_key, reason=reason))
    result.account += (
        Outcome(
            "part", f"a call of the webhook {each.webhook.name}", "not-checked", each.call.detail
        )
        for one in (configurations if objects.server else ())
        for each in one.webhooks
        if each.webhook.fails_closed and each.call.state not in ("answers", "fails")
    )
    result.findings += reporting.stuck_namespaces(configurations, objects, snapshot.time)
    if count := sum(len(each.webhooks) for each in configurations):
        result.checked.append(f"Admission webhooks ({count}).")
        if not objects.is_whole:
            reason = "the files are not a whole cluster"
            result.account.append(Outcome("part", "the webhooks' backends", "not-checked", reason))
            result.assumptions.append(f"The webhooks' backends were not checked: {reason}.")


def _examine_extensions(snapshot: Snapshot, objects: Objects, result: Examination) -> None:
    dead, conversions = list(extensions.dead_apis(objects)), list(extensions.conversions(objects))
    result.findings += [*(each.finding for each in dead), *conversions]
    result.steps += (api_services.step(d, objects) for d in dead if d.is_orphan and objects.server)
    blamed = set()
    for place, found in enumerate(result.findings):
        if found.id == health.STUCK:
            blamed.add(name := found.subject.rpartition("/")[2])
            evidence = [*found.evidence, *namespaces.also_holding(name, objects, dead)]
            result.findings[place] = replace(found, evidence=evidence)
    stuck = namespaces.findings(objects, dead, snapshot.time)
    result.findings += (each for each in stuck if each.subject.partition("/")[2] not in blamed)
    for place, found in enumerate(result.findings):
        if found.id == health.STUCK:
            keys = namespaces.unconverted(found.subject.rpartition("/")[2], objects, conversions)
            result.findings[place] = replace(found, may_follow=[*found.may_follow, *keys])
    if count := len(extensions.aggregated(objects)):
        result.checked.append(f"Aggregated APIs ({count}).")


def _examine_protection(snapshot: Snapshot, objects: Objects, result: Examination) -> None:
    coverage, state = _coverage(snapshot, objects), snapshot.cluster
    answers = state.dry_runs if state else {}
    rows = list(coverage.rows({key.removeprefix("DELETE "): each for key, each in answers.items()}))
    result.findings += protection.findings(coverage, rows)
    if not rows:
        if count := len(coverage.guards):
            result.checked.append(f"Admission policies ({count}): none protects an object.")
        return
    result.tables.append(protection.table(rows))
    if Settings.read(snapshot.variables).protect_form == "native":
        protection_planner.close_gaps(rows, objects, state.version if state else "", result)
    else:
        reason = "`fix` does not apply a Kyverno policy. The role protect_core prints it."
        result.unmended += protection_planner.unfixed((r for r in rows if not r.is_absent), reason)
    result.checked.append(f"Protection from deletion ({wording.count(len(rows), 'object')}).")
    result.assumptions += protection.assumptions(coverage)


def _coverage(snapshot: Snapshot, objects: Objects) -> Coverage:
    return Coverage(objects, Settings.read(snapshot.variables).requested(Catalogue(objects)))


AREA = Area(
    kinds=kinds.WANTED,
    files=Files(
        "webhook configurations, admission policies, Kyverno's objects, or a webhook's error",
        (
            FileType(lambda content: bool(manifests.kinds_in(content))),
            FileType(errors.recognises, errors.redacted),
        ),
    ),
    variables=(*variables.names_of(Settings), *view.VARIABLES),
    probes=probes,
    examine=examine,
    looks_for="webhook or admission policy",
    may_be_absent=True,
    executors={
        webhook_executor.KIND: webhook_executor.WebhookExecutor(),
        api_services.KIND: api_services.Remover(),
        protection_executor.KIND: protection_executor.ProtectionExecutor(),
    },
    obstacles=obstacles.of,
)
