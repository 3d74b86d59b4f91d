"""Hooks that work today, but by luck or at a cost."""

import re
from collections.abc import Iterator, Sequence

from kuberemedy.areas.hooks.checks.problem import Problem, if_judged, problem
from kuberemedy.areas.hooks.model import commands, needs, timeline, versions
from kuberemedy.areas.hooks.model.release import (
    BEFORE,
    CLAIM,
    HOLDS_DATA,
    RUNNERS,
    SUCCEEDED,
    WEIGHT,
    Item,
    Release,
)
from kuberemedy.areas.hooks.model.versions import Helm
from kuberemedy.core.wording import listed, plural
from kuberemedy.kube.objects import Json, mapping, mappings, text

_SERVES = (
    "Deployment", "DaemonSet", "Service", "Ingress", "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
)  # fmt: skip
_ENDLESS = re.compile(
    r"sleep (inf|infinity)\b|tail (-\S+ )*-[fF]\b|while (true|:)(?!.*(break|exit))"
)
SIDECAR = re.compile(r"proxy|sidecar|envoy|fluent|vault-agent|daprd|redis|nginx")
_QUITS = re.compile(r"quitquitquit|/shutdown|pkill|\bkill |scuttle|linkerd-await")
_VAULT = "vault.hashicorp.com/agent-inject"
_INJECTED = {
    "sidecar.istio.io/inject": "true",
    "linkerd.io/inject": "enabled",
    "dapr.io/enabled": "true",
    _VAULT: "true",
}
_CLAIM_BY_VERSION = (
    "Helm 3 before 3.14 fails, because it does not wait until the old claim is gone.",
    "Later versions replace the claim without a warning, or time out if a pod uses it.",
    "Helm 4 without --wait reports success, and the claim is then gone.",
)


def problems(release: Release, judged: Sequence[Helm]) -> Iterator[Problem]:
    runners = [hook for hook in release.hooks if hook.key.kind in RUNNERS]
    for runner in runners:
        yield from _order(runner, release, judged)
        yield from _sidecar(runner)
    for hook in release.hooks:
        yield from _recreated(hook, release, judged)
    yield from _labelling(runners)


def _order(runner: Item, release: Release, judged: Sequence[Helm]) -> Iterator[Problem]:
    lucky: dict[Item, str] = {}
    for phase in runner.events:
        order = release.phase(phase, judged[-1])
        for hook in order[: order.index(runner)] if runner in order else ():
            if hook.weight == runner.weight and needs.uses(runner, hook.key, release):
                lucky.setdefault(hook, phase)
    if not lucky:
        return
    by_name = [hook for hook in lucky if hook.key.name != runner.key.name]
    affected = [helm for helm in versions.ALL if by_name or not helm.breaks_ties]
    needed = listed(hook.key for hook in by_name or lucky)
    summary = (
        f"If a hook is renamed, {runner.key} can hang, because only alphabetical order makes"
        f" Helm create {needed} before it."
        if by_name
        else f"On {versions.named(affected)}, {runner.key} can hang, because it has the same weight"
        f" and name as {needed}, which it needs."
    )
    yield problem(
        "hooks.order-by-accident",
        if_judged(affected, judged, "warning"),
        runner,
        summary,
        f"Give {listed(hook.key for hook in lucky)} a weight below {runner.weight}.",
        evidence=[f"In {listed(lucky.values())}, they all have the weight {runner.weight}."],
        on=affected,
        details=timeline.of_phase(release, judged[-1], next(iter(lucky.values()))),
        changes=[(hook, WEIGHT, str(runner.weight - 1)) for hook in lucky],
    )


def _recreated(hook: Item, release: Release, judged: Sequence[Helm]) -> Iterator[Problem]:
    phases = hook.repeated_events
    affected = [
        helm
        for helm in versions.ALL
        if hook.is_deleted(helm, BEFORE) and not hook.is_deleted(helm, SUCCEEDED)
        if not hook.is_dropped(helm)
    ]
    if not phases or not affected or not (cost := _cost_of_recreating(hook, release)):
        return
    shown = next((helm for helm in reversed(judged) if helm in affected), affected[-1])
    yield problem(
        "hooks.recreated",
        if_judged(affected, judged, "warning"),
        hook,
        f"Helm will delete and recreate {hook.key} in every {listed(phases)}, so {cost}.",
        "Make it an ordinary resource. If it is already installed, first label it"
        " app.kubernetes.io/managed-by=Helm, and annotate it with meta.helm.sh/release-name and"
        " meta.helm.sh/release-namespace, so that Helm adopts it.",
        evidence=_CLAIM_BY_VERSION if hook.key.kind == CLAIM else (),
        on=affected,
        details=timeline.of_phase(release, shown, phases[0]),
    )


def _cost_of_recreating(hook: Item, release: Release) -> str:
    users = listed(each.key for each in release.resources if needs.uses(each, hook.key, release))
    if hook.key.kind in RUNNERS:
        return ""
    if hook.key.kind in HOLDS_DATA:
        return "its data can be lost"
    if hook.key.kind in _SERVES:
        return "it will be down for a while"
    if users and hook.key.kind == "ServiceAccount":
        return f"the tokens in the running pods of {users} will stop working"
    if users:
        return f"any generated value in it will change for {users}, and no rollback restores that"
    is_custom = "." in hook.object.group and not hook.object.group.endswith(".k8s.io")
    return "its operator may delete everything that it created for it" if is_custom else ""


def _sidecar(runner: Item) -> Iterator[Problem]:
    containers = mappings(needs.pod_of(runner), "containers")
    if any(_QUITS.search(commands.line(each)) for each in containers):
        return
    endless = [f"the container {text(c, 'name')}" for c in containers if _is_endless(c, containers)]
    metadata = mapping(mapping(runner.object.spec, "template") or runner.object.body, "metadata")
    marks = {**mapping(metadata, "labels"), **mapping(metadata, "annotations")}
    if text(marks, "vault.hashicorp.com/agent-pre-populate-only") == "true":
        marks.pop(_VAULT, None)
    endless += [f"the sidecar from {k}" for k, v in _INJECTED.items() if text(marks, k) == v]
    if runner.object.spec.get("suspend") is True:
        summary = f"{runner.key} is suspended, so Helm will hang in {listed(runner.events)}."
        yield problem("hooks.never-ends", "warning", runner, summary, "Remove `suspend: true`.")
    elif endless:
        summary = (
            f"If {listed(endless, last='or')} never exits, {runner.key} will not finish, and Helm"
            f" will hang in {listed(runner.events)} until --timeout."
        )
        remedy = (
            "Move a sidecar to initContainers with restartPolicy: Always (Kubernetes 1.29 and"
            " later), or turn sidecar injection off for this pod."
        )
        affected = [helm for helm in versions.ALL if runner.key.kind in helm.waits_for]
        yield problem("hooks.never-ends", "warning", runner, summary, remedy, on=affected)


def _is_endless(container: Json, all_of_them: list[Json]) -> bool:
    looks = f"{text(container, 'name')} {text(container, 'image').rpartition('/')[2]}"
    is_helper = len(all_of_them) > 1 and SIDECAR.search(looks)
    return bool(is_helper or _ENDLESS.search(commands.line(container).replace("\n", " ")))


def _labelling(runners: list[Item]) -> Iterator[Problem]:
    found = {runner: spaces for runner in runners if (spaces := _labelled(runner))}
    if not found:
        return
    namespaces = list(dict.fromkeys(name for each in found.values() for name in each))
    summary = (
        f"{listed(runner.key for runner in found)} only {plural(len(found), 'labels', 'label')} the"
        f" {plural(len(namespaces), 'namespace')} {listed(namespaces)}, which needs no hook if the"
        " purpose is to skip a webhook."
    )
    remedy = (
        "On Kubernetes 1.21 or later, remove these hooks and their RBAC, and give the webhook this"
        " namespaceSelector:\n"
        "  matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values:"
        f" [{', '.join(namespaces)}]}}]\n"
        "The module kuberemedy.k8s.webhook_exclusion does this in a cluster, also before 1.21."
    )
    yield problem("hooks.only-labels-namespace", "info", next(iter(found)), summary, remedy, on=())


def _labelled(runner: Item) -> list[str]:
    """The namespaces, if labelling them is all that it does."""
    containers = needs.containers(runner)
    calls = [call for each in containers for call in commands.calls(each)]
    statements = [s for each in containers for s in commands.statements(each)]
    others = [
        s for s in statements if not re.search(r"kubectl |^(\S*sh -\w+ )?(set|echo|true)\b", s)
    ]
    is_all = all(c.resource == "namespaces" and c.command in ("label", "get") for c in calls)
    if others or not is_all or not all(any(commands.calls(each)) for each in containers):
        return []
    operands = [word for call in calls if call.command == "label" for word in call.operands]
    if any(word.startswith("pod-security.") for word in operands):
        return []
    return [word for word in operands if "=" not in word and not word.endswith("-")]
