"""Plans the step for a blocking webhook: a repair if one is known, else the least weakening."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kuberemedy.areas.admission.checks.webhooks import writers
from kuberemedy.areas.admission.checks.webhooks.health import (
    DEADLOCK,
    DOWN,
    LEASES,
    ORPHANED,
    SHORT_TIMEOUT,
    STUCK,
    Configuration,
)
from kuberemedy.areas.admission.model import kinds as own
from kuberemedy.areas.admission.model import trials
from kuberemedy.areas.admission.model.matching import Request, Webhook, webhooks_of
from kuberemedy.areas.admission.model.matching.requests import labels_of
from kuberemedy.areas.admission.model.trials import DryRunRequest
from kuberemedy.areas.admission.repair.webhooks.executor import KIND, Check
from kuberemedy.core import storage, wording
from kuberemedy.core.errors import InputError
from kuberemedy.core.plan import Risk, Step, Verification
from kuberemedy.kube import edits, kinds, owners, selectors, server
from kuberemedy.kube.edits import Edit, ObjectChange, Part, Ref
from kuberemedy.kube.objects import Object, Objects
from kuberemedy.kube.shared import api_reading
from kuberemedy.kube.webhooks import leave_out


@dataclass(frozen=True)
class Fix:
    summary: str
    changes: list[ObjectChange]
    # What the fix gives up, if anything.
    risk: str = ""
    trials: list[DryRunRequest | None] = field(default_factory=list)
    effect: str = ""


def step(configuration: Configuration, every: Sequence[Configuration], objects: Objects) -> Step:
    webhooks = [each.webhook for each in configuration.blocking]
    tried = [e.call.dry_run or trials.through(e.webhook, objects) for e in configuration.blocking]
    leases = [f"{LEASES}:{configuration.subject}"] if configuration.blocked_leases else []
    if configuration.finding_id == ORPHANED:
        ref = _ref(webhooks[0])
        risk = f"It deletes {ref}. If the product comes back, its webhooks will get no requests"
        removal = ObjectChange(ref, delete={"kind": ref.kind})
        fix = Fix(f"Save {ref}, and delete it.", [removal], risk, tried)
    # While Leases are blocked, no controller is left to start the pods.
    elif configuration.finding_id == DEADLOCK and _has_name_labels(objects) and not leases:
        fix = _excluding(configuration, objects)
    else:
        hanging = [each.webhook for each in configuration.blocking if each.call.hangs]
        fix = _repairing(configuration, every, objects, tried) or _failing_open(
            webhooks, tried, [each for each in hanging if each.timeout > SHORT_TIMEOUT]
        )
    stuck = [f"{STUCK}:{configuration.subject}/{name}" for name in configuration.stuck_namespaces]
    return _as_step(
        fix, configuration.object, [configuration.finding_key, *leases, *stuck], objects.uid
    )


def _as_step(fix: Fix, configuration: Object, finding_keys: list[str], cluster: str) -> Step:
    writer = writers.of(configuration)
    # Leases are renewed every 10 seconds. Until then, the cluster would still look broken.
    is_watched = writer.is_controller or any(key.startswith(LEASES) for key in finding_keys)
    check = Check([dry_run for dry_run in fix.trials if dry_run], writer.advice, is_watched)
    return Step(
        id=finding_keys[0],
        area="admission",
        kind=KIND,
        runs_on="controller",
        host="cluster",
        undo="compensated",
        summary=fix.summary,
        mends=finding_keys,
        precondition={"cluster": cluster},
        change={"objects": storage.plain(fix.changes), "check": storage.plain(check)},
        proofs=[
            Verification(description=f"requests get past {configuration.kind} {configuration.name}")
        ],
        risks=[Risk(finding_keys[0], fix.risk)] if fix.risk else [],
        diff=list(edits.diff(fix.changes)),
        effect=[fix.effect] if fix.effect else [],
        cautions=[writer.advice] if writer.advice else [],
    )


def _failing_open(
    webhooks: Sequence[Webhook], tried: list[DryRunRequest | None], slow: Sequence[Webhook] = ()
) -> Fix:
    """A webhook that fails open still holds each request until its time is up."""
    names = wording.listed(webhook.name for webhook in webhooks)
    made = [edit for webhook in webhooks for edit in _setting(webhook, ["failurePolicy"], "Ignore")]
    made += (edit for each in slow for edit in _setting(each, ["timeoutSeconds"], SHORT_TIMEOUT))
    made += _marked(webhooks[0], "open", [webhook.name for webhook in webhooks])
    sooner = f", after {SHORT_TIMEOUT} s" if slow else ""
    return Fix(
        f"Weaken {_ref(webhooks[0])}: let {names} fail open{sooner}.",
        [_change(webhooks[0], made)],
        f"Until the webhook is back, requests will pass without the checks of {names}",
        tried,
        "When the webhook works again, `kuberemedy rollback` restores failurePolicy Fail.",
    )


def _setting(webhook: Webhook, path: Sequence[Part], value: object) -> list[Edit]:
    whole: list[Part] = ["webhooks", {"name": webhook.name}, *path]
    return edits.setting(webhook.configuration.body, whole, value)


def _change(webhook: Webhook, made: list[Edit]) -> ObjectChange:
    return ObjectChange(_ref(webhook), made, heir=owners.manager(webhook.configuration))


def _excluding(configuration: Configuration, objects: Objects) -> Fix:
    deadlocked = [each for each in configuration.blocking if each.blocked_pods]
    names = sorted({pods.request.namespace for each in deadlocked for pods in each.blocked_pods})
    made, tried = [], []
    for each in deadlocked:
        made += leave_out(each.webhook.body, names)
        request = each.blocked_pods[0].request
        labels = labels_of(request.body)
        tried.append(trials.through(each.webhook, objects, [request.namespace], labels))
    first, listed = deadlocked[0].webhook, ", ".join(names)
    return Fix(
        f"Weaken {_ref(first)}: exclude {listed}, so that the blocked pods can start.",
        [_change(first, [*made, *_marked(first, "namespaces", names)])],
        f"The webhook will no longer check or change anything in {listed}",
        tried,
        "Other namespaces stay blocked until the webhook's pods are ready. Their controller may"
        " wait minutes before it retries: `kubectl rollout restart` makes it retry now. If the pods"
        " stay down, the next plan offers failurePolicy Ignore.",
    )


def _repairing(
    configuration: Configuration,
    every: Sequence[Configuration],
    objects: Objects,
    tried: list[DryRunRequest | None],
) -> Fix | None:
    """None unless the right value is known for every fault."""
    made: list[Edit] = []
    openings: dict[Ref, ObjectChange] = {}
    blocking = [each.webhook for other in every for each in other.blocking]
    for each in configuration.blocking:
        for fault in each.outages:
            if fault.ca_bundle:
                made += _setting(each.webhook, ["clientConfig", "caBundle"], fault.ca_bundle)
                continue
            if not fault.network_policy:
                return None
            policy = Object(fault.network_policy)
            request = Request.about("CREATE", kinds.NETWORK_POLICY, policy)
            if any(webhook.receives(request, objects).holds for webhook in blocking):
                return None
            ref = Ref.to(policy, kinds.NETWORK_POLICY)
            openings[ref] = ObjectChange(ref, create=policy.body)
    first = configuration.blocking[0].webhook
    sentences = [f"Create {ref} to let the API server in." for ref in openings]
    changes = list(openings.values())
    if made:
        sentences.insert(0, f"Set the caBundle of {_ref(first)} to the CA of its certificate.")
        changes.insert(0, _change(first, made))
    risk = "It opens a port that a NetworkPolicy keeps closed" if openings else ""
    return Fix(" ".join(sentences), changes, risk, tried)


def _has_name_labels(objects: Objects) -> bool:
    """Before Kubernetes 1.21, namespaces lack this label, so NotIn would exclude nothing."""
    return all(selectors.NAME_LABEL in each.labels for each in objects.of(kinds.NAMESPACE))


def _marked(webhook: Webhook, how: str, names: Sequence[str]) -> list[Edit]:
    key = f"{writers.MARK}-{how}"
    value = ",".join(dict.fromkeys([*writers.marked(webhook.configuration, how), *names]))
    return edits.setting(webhook.configuration.body, ["metadata", "annotations", key], value)


def _ref(webhook: Webhook) -> Ref:
    return Ref.to(webhook.configuration, webhook.kind)


def set_failure_policy(name: str, kind: str, webhooks: Sequence[str], policy: str) -> Step | None:
    """The step of the module webhook_failure_policy."""
    which, api = own.MUTATING if kind == "mutating" else own.VALIDATING, server.current()
    ref = Ref(f"{own.GROUP}/v1", which.kind, which.plural, "", name)
    if (body := api.get(ref)) is None:
        raise InputError(f"There is no {ref}.")
    configuration = Object(body)
    known = {each.name: each for each in webhooks_of(Objects().add([configuration]))}
    if unknown := sorted(set(webhooks) - set(known)):
        raise InputError(f"{ref} has no webhook {unknown[0]}. It has: {', '.join(known)}.")
    chosen = [known[each] for each in dict.fromkeys(webhooks or known)]
    wrong = [each for each in chosen if each.fails_closed != (policy == "Fail")]
    if not wrong:
        return None
    if policy == "Ignore":
        fix = _failing_open(wrong, [])
    else:
        made = [edit for each in wrong for edit in _setting(each, ["failurePolicy"], policy)]
        mark = f"{writers.MARK}-open"
        left = set(writers.marked(configuration, "open")) - {each.name for each in wrong}
        value = ",".join(sorted(left)) or None
        made += edits.setting(body, ["metadata", "annotations", mark], value)
        fix = Fix(f"Let {ref} fail closed.", [_change(wrong[0], made)])
    finding = f"{DOWN}:{which.kind}/{name}"
    return _as_step(fix, configuration, [finding], api_reading.identity(api.send))
