"""The findings about webhooks."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from kuberemedy.areas.admission.checks.reporting import finding
from kuberemedy.areas.admission.checks.webhooks import writers
from kuberemedy.areas.admission.checks.webhooks.backends import Fault, is_old
from kuberemedy.areas.admission.checks.webhooks.health import (
    DEADLOCK,
    LEASES,
    SHORT_TIMEOUT,
    STUCK,
    Configuration,
    Health,
)
from kuberemedy.areas.admission.model.terminating import terminating
from kuberemedy.core import wording
from kuberemedy.core.findings import Finding, Severity
from kuberemedy.kube.objects import Objects, mappings, text, texts

_EXCLUDE = (
    "Exclude the namespaces of those pods from the webhook, with a namespaceSelector on"
    " kubernetes.io/metadata.name."
)
_KEEP_FINALIZERS = "Do not remove the finalizers, because that leaves the objects behind."
# By the topic of an impact: the finding's id, summary and remedy.
_PREDICTIONS = {
    "own": (
        "admission.webhook-gates-itself",
        "If {webhook} goes down, it {will} block {what}, and then it cannot restart.",
        _EXCLUDE,
    ),
    "peer": (
        "admission.webhooks-gate-each-other",
        "If {webhook} and {what} are down together, each webhook {will} block the other's pods.",
        _EXCLUDE,
    ),
    "system": (
        "admission.webhook-gates-system",
        "If {webhook} goes down, it {will} block {what}, which it needs in order to restart.",
        _EXCLUDE,
    ),
    "control": (
        "admission.webhook-gates-control-plane",
        "If {webhook} goes down, it {will} block {what}.",
        "In the webhook's rules, list only the resources that it checks, or set scope: Namespaced."
        " A namespaceSelector cannot exclude these requests.",
    ),
}
# By the state of a fault: the finding's id, severity, and what its summary says of the webhook.
_LESSER_FAULTS: dict[str, tuple[str, Severity, str]] = {
    "failing": ("admission.webhook-doubtful", "error", "has blocked pods for over 15 minutes"),
    "doubt": ("admission.webhook-doubtful", "warning", "may not answer"),
    "expiring": ("admission.certificate-expiring", "warning", "will stop working"),
    "fragile": ("admission.webhook-fragile", "warning", "fails closed and is not highly available"),
    "unchecked": ("admission.webhook-unchecked", "info", "was not fully checked"),
}


def findings(configuration: Configuration, objects: Objects) -> Iterator[Finding]:
    others = [each for each in configuration.webhooks if not each.blocks]
    if configuration.blocking:
        yield from _blocking(configuration, objects)
    if down := [each for each in others if each.outages]:
        yield _skipped(down)
    yield from _predictions(others)
    yield from _lesser_faults([each for each in others if not each.outages], objects)
    yield from _weakened(configuration, objects)


def stuck_namespaces(
    configurations: Sequence[Configuration], objects: Objects, now: datetime
) -> Iterator[Finding]:
    """Namespaces whose own status blames a policy, or a webhook that is not known to be down."""
    every = [each for configuration in configurations for each in configuration.webhooks]
    reported = [namespace for each in every if each.blocks for namespace in each.stuck_namespaces]
    calls = [f'calling webhook "{e.webhook.name}"' for e in every if e.webhook.fails_closed]
    for namespace in terminating(objects):
        messages = [
            text(each, "message")
            for each in mappings(namespace.status, "conditions")
            if text(each, "status") == "True"
            and re.search("webhook|AdmissionPolicy", text(each, "message"))
        ]
        status = "\n".join(messages)
        is_denied = re.search("denied (the )?request|conversion webhook", status)
        if namespace in reported or not (is_denied or any(call in status for call in calls)):
            continue
        # A call that failed may work by now, because the controller is slow to retry.
        since = text(namespace.body, "metadata", "deletionTimestamp")
        culprit = "webhook" if "webhook" in status else "policy"
        name = re.search(r"""(?:webhook "|Policy ')([^"']+)""", status)
        who = f"the {culprit} {name[1]}" if name else f"a {culprit}"
        yield finding(
            STUCK,
            "error" if is_denied or is_old(since, now) else "warning",
            f"Namespace/{namespace.name}",
            f"The namespace {namespace.name} is stuck in Terminating, because {who} blocks"
            " the deletion of its objects.",
            f"Fix that {culprit}, or make it allow the deletion. {_KEEP_FINALIZERS}",
            [message[:400] for message in messages],
        )


def _blocking(configuration: Configuration, objects: Objects) -> Iterator[Finding]:
    blocking = configuration.blocking
    faults = [fault for each in blocking for fault in each.outages]
    remedies = [*(f.remedy for f in faults), writers.of(configuration.object, objects).advice]
    summary = f"The {_named(blocking)} is down and blocks {_requests(blocking)}"
    if configuration.finding_id == DEADLOCK:
        pods = wording.listed((i.what for each in blocking for i in each.blocked_pods), 2)
        summary += f", so {pods} cannot start and the webhook cannot recover."
        remedies.insert(0, _EXCLUDE)
        evidence = _causes(faults)
    else:
        summary += f", because {faults[0].cause}."
        evidence = _causes(faults)[1:]
    summary = " ".join([summary, *[each.circle for each in blocking if each.circle][:1]])
    if objects.server:
        remedies.append("To unblock the cluster now, run `fix`.")
    evidence += _rules(blocking)
    evidence += (f"Blocked: {i.what}." for e in blocking for i in e.impacts if i.is_certain)
    evidence += next((fault.pod.evidence for fault in faults if fault.pod), [])
    yield _finding(configuration.finding_id, "error", blocking, summary, remedies, evidence)
    if objects.server and configuration.blocked_leases:
        summary = (
            f"The {_named(blocking)} blocks {wording.listed(configuration.blocked_leases)}, so"
            " controllers stop and nodes may become NotReady."
        )
        yield _finding(LEASES, "error", blocking, summary, ["Fix the webhook, or run `fix`."])
    for name in configuration.stuck_namespaces:
        stuck = finding(
            STUCK,
            "error",
            f"{configuration.subject}/{name}",
            f"The namespace {name} is stuck in Terminating, because the {_named(blocking)} is down"
            " and blocks the deletion of its objects.",
            f"Fix the webhook. {_KEEP_FINALIZERS}",
            _settings(blocking),
        )
        yield replace(stuck, may_follow=[configuration.finding_key])


def _skipped(down: Sequence[Health]) -> Finding:
    faults = [fault for each in down for fault in each.outages]
    if any(each.webhook.fails_closed for each in down):
        effect = "will block the first request that matches it"
    else:
        effect = "requests pass without its check"
    summary = f"The {_named(down)} is down and {effect}, because {faults[0].cause}."
    remedies, evidence = [fault.remedy for fault in faults], _causes(faults)[1:]
    return _finding("admission.webhook-skipped", "warning", down, summary, remedies, evidence)


def _predictions(webhooks: Sequence[Health]) -> Iterator[Finding]:
    """What these webhooks will block if they go down."""
    for topic, (name, summary, remedy) in _PREDICTIONS.items():
        if found := [e for e in webhooks if e.webhook.fails_closed and e.impacts_on(topic)]:
            impacts = [one for each in found for one in each.impacts_on(topic)]
            is_certain = any(each.is_certain for each in impacts)
            sentence = summary.format(
                webhook=f"the {_named(found)}",
                will="will" if is_certain else "may",
                what=wording.listed(each.what for each in impacts),
            )
            yield _finding(name, "warning" if is_certain else "info", found, sentence, [remedy])
    slow = [e for e in webhooks if e.webhook.fails_closed or e.webhook.timeout > SHORT_TIMEOUT]
    if found := [each for each in slow if any(i.is_certain for i in each.impacts_on("leases"))]:
        yield _finding(
            "admission.webhook-gates-leases",
            "warning",
            found,
            f"If the {_named(found)} stops answering, each Lease renewal will wait"
            f" {max(each.webhook.timeout for each in found)} s, so controllers may lose their"
            " leadership and nodes may become NotReady.",
            [
                "Remove leases from the webhook's rules, or exclude kube-system and"
                f" kube-node-lease. Set timeoutSeconds to {SHORT_TIMEOUT} or less."
                " failurePolicy Ignore does not shorten the wait."
            ],
            [f"Affected: {i.what}." for each in found for i in each.impacts_on("leases")],
        )


def _lesser_faults(up: Sequence[Health], objects: Objects) -> Iterator[Finding]:
    for state, (name, severity, verdict) in _LESSER_FAULTS.items():
        found = [each for each in up if each.faults_in(state)]
        if found and (objects.is_whole or state != "unchecked"):
            faults = [fault for each in found for fault in each.faults_in(state)]
            causes = "; ".join(dict.fromkeys(fault.cause for fault in faults))
            summary = f"The {_named(found)} {verdict}: {causes}."
            yield _finding(name, severity, found, summary, [fault.remedy for fault in faults])
    closed = [each for each in up if each.webhook.fails_closed and not each.is_idle]
    if closed and objects.is_whole:
        summary = f"If the {_named(closed)} goes down, it will block {_requests(closed)}."
        yield _finding(
            "admission.webhook-fails-closed", "info", closed, summary, [], _rules(closed)
        )


def _weakened(configuration: Configuration, objects: Objects) -> Iterator[Finding]:
    """Compares the annotations that a fix left with the settings that are in place."""
    item, subject = configuration.object, configuration.subject
    webhooks = [each.webhook for each in configuration.webhooks]
    terms = [t for w in webhooks for t in mappings(w.namespace_selector, "matchExpressions")]
    excluded = {v for t in terms if text(t, "operator") == "NotIn" for v in texts(t, "values")}
    failing_open = {each.name for each in webhooks if not each.fails_closed}
    remedy = "When the webhook works again, roll the fix back. `kuberemedy status` names the run."
    for how, setting, in_place in (
        ("open", "failurePolicy Ignore for", failing_open),
        ("namespaces", "the exclusion of", excluded),
    ):
        names = set(writers.marked(item, how))
        if kept := wording.listed(sorted(names & in_place)):
            summary = f"{item.kind} {item.name} is still weakened, by {setting} {kept}."
            yield finding("admission.webhook-weakened", "warning", subject, summary, remedy)
        if undone := wording.listed(sorted(names - in_place)):
            summary = f"Something rewrote {item.kind} {item.name}, and undid {setting} {undone}."
            advice = writers.of(item, objects).advice or remedy
            yield finding("admission.webhook-rewritten", "warning", subject, summary, advice)


def _finding(
    name: str,
    severity: Severity,
    about: Sequence[Health],
    summary: str,
    remedies: Iterable[str],
    evidence: Iterable[str] = (),
) -> Finding:
    item = about[0].webhook.configuration
    return finding(
        name,
        severity,
        f"{item.kind}/{item.name}",
        summary,
        " ".join(dict.fromkeys(filter(None, remedies))),
        dict.fromkeys([*evidence, *_settings(about)]),
        # One that fails open can block nothing.
        unchecked=name == "admission.webhook-unchecked"
        and any(each.webhook.fails_closed for each in about),
    )


def _named(found: Sequence[Health]) -> str:
    more = f" (and {len(found) - 1} more)" if len(found) > 1 else ""
    return f"webhook {found[0].webhook.name}{more}"


def _settings(found: Sequence[Health]) -> list[str]:
    return [
        f"{hook.name}: failurePolicy {'Fail' if hook.fails_closed else 'Ignore'},"
        f" timeoutSeconds {hook.timeout}, calls {hook.service.key if hook.service else 'a URL'}"
        for hook in (each.webhook for each in found)
    ]


def _causes(faults: Iterable[Fault]) -> list[str]:
    return list(dict.fromkeys(f"Cause: {fault.cause}." for fault in faults))


def _requests(found: Sequence[Health]) -> str:
    first, *rest = dict.fromkeys(str(rule) for each in found for rule in each.webhook.rules)
    return f"{first} (and {wording.count(len(rest), 'more rule')})" if rest else first


def _rules(found: Sequence[Health]) -> list[str]:
    rules = dict.fromkeys(str(rule) for each in found for rule in each.webhook.rules)
    return wording.first_lines((f"Rule: {r}, if its selectors match." for r in rules), 4)
