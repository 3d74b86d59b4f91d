"""Checks the CRDs, policies and ConfigMap against the release of Kyverno's image."""

import re
from collections.abc import Iterator

from kuberemedy.areas.admission.checks.reporting import finding
from kuberemedy.areas.admission.model import kinds as own
from kuberemedy.areas.admission.model.kyverno.installations import Controller, Installation
from kuberemedy.areas.admission.model.kyverno.setup import Setup
from kuberemedy.core import wording
from kuberemedy.core.findings import Finding
from kuberemedy.core.kinds import Kind
from kuberemedy.kube import definitions
from kuberemedy.kube.kinds import DEFINITION
from kuberemedy.kube.objects import Objects

# The kinds that the admission controller watches: from which release, and in which version.
_WATCHED = (
    (own.CLUSTER_POLICY, (1, 0), "v1"),
    (own.POLICY, (1, 2), "v1"),
    (own.VALIDATING_POLICY, (1, 14), "v1alpha1"),
    (own.VALIDATING_POLICY, (1, 16), "v1beta1"),
    (own.NAMESPACED_POLICY, (1, 16), "v1beta1"),
)
_REPLACED = {
    "validationFailureAction": "each rule's validate.failureAction",
    "validationFailureActionOverrides": "each rule's validate.failureActionOverrides",
    "failurePolicy": "webhookConfiguration.failurePolicy",
    "webhookTimeoutSeconds": "webhookConfiguration.timeoutSeconds",
    "mutateExistingOnPolicyUpdate": "each rule's mutate.mutateExistingOnPolicyUpdate",
    "generateExisting": "each rule's generate.generateExisting",
    "generateExistingOnPolicyUpdate": "each rule's generate.generateExisting",
}


def findings(installation: Installation) -> Iterator[Finding]:
    controller = installation.controller("admission")
    yield from _ignored_configuration(installation)
    if controller and controller.version:
        yield from _definitions(installation, controller, controller.version)
    yield from _deprecated(installation, controller.version if controller else None)


def _ignored_configuration(installation: Installation) -> Iterator[Finding]:
    """`webhooks` in Kyverno's ConfigMap is a list up to 1.13.0, and one object after that."""
    setup = installation.objects.derived(Setup)
    config_map = setup.config_map
    if not config_map or config_map.namespace != installation.namespace:
        return
    if broken := wording.listed(f"`{key}`" for key in setup.broken_entries):
        summary = f"Kyverno ignores {broken} in {config_map}, because it cannot parse that as JSON."
        remedy = "Write it as JSON, or set it through the Helm values under `config`."
        yield finding("admission.kyverno-config-ignored", "warning", config_map, summary, remedy)
    elif setup.misreads_webhooks:
        has, wants = ("one object", "a list") if setup.wants_a_list else ("a list", "one object")
        yield finding(
            "admission.kyverno-config-ignored",
            "warning",
            config_map,
            f"Kyverno ignores the exclusions in {config_map}, because `webhooks` is {has} and this"
            f" release can only parse {wants}.",
            f"Write the Helm value config.webhooks as {wants}.",
        )


def _definitions(
    installation: Installation, controller: Controller, version: tuple[int, int]
) -> Iterator[Finding]:
    name, item = "admission.kyverno-crds", controller.object
    wanted = {kind: needed for kind, since, needed in _WATCHED if version >= since}
    answers = {kind: _serves(installation.objects, kind, needed) for kind, needed in wanted.items()}
    runs = f"{item} runs Kyverno {version[0]}.{version[1]}"
    remedy = "Upgrade with the chart of that release, so that the CRDs match the image."
    labels = {**controller.workload.labels, **item.labels}
    chart = re.fullmatch(r"kyverno-(3\.(\d{1,3})\..*)", labels.get("helm.sh/chart", ""))
    if lacking := [f"{k.resource} {wanted[k]}" for k, has in answers.items() if has is False]:
        summary = f"{runs}, which needs CRDs that the cluster lacks: {wording.listed(lacking)}."
        yield finding(name, installation.severity, item, summary, remedy)
    elif chart and int(chart[2]) + 10 != version[1]:
        summary = f"{runs}, but its chart label {chart[1]} is for 1.{int(chart[2]) + 10}"
        if None in answers.values():
            summary += ", so its CRDs (which were not all read) may not match the image."
            yield finding(name, "warning", item, summary, remedy, unchecked=True)
        else:
            summary += ", though the policy CRDs that it needs are all served."
            yield finding(name, "info", item, summary, remedy)


def _serves(objects: Objects, kind: Kind, version: str) -> bool | None:
    if objects.server:
        if kind.resource in objects.unread:
            return None
        # Only the preferred version is known, which is the most mature one.
        preferred = objects.served.get(kind.resource, "")
        return bool(preferred) and ("alpha" not in preferred or "alpha" in version)
    # CRDs come only from files. A live cluster says what it serves, and these CRDs are megabytes.
    if definition := objects.get(DEFINITION, "", kind.resource):
        return version in definitions.served(definition)
    # Files that hold the oldest CRD are assumed to hold them all.
    return False if objects.is_whole and objects.get(DEFINITION, "", own.POLICY.resource) else None


def _deprecated(installation: Installation, version: tuple[int, int] | None) -> Iterator[Finding]:
    name = "admission.kyverno-deprecated"
    old = [each for each in installation.policies if each.group == own.CLUSTER_POLICY.group]
    if not old or (version and version < (1, 13)):
        return
    users = {key: [each.name for each in old if each.spec.get(key)] for key in _REPLACED}
    used = {f"spec.{key}": (key, names) for key, names in users.items() if names}
    evidence = [
        f"Replace {field} with {_REPLACED[key]} in {wording.listed(names, 8)}."
        for field, (key, names) in used.items()
    ]
    if not version or version >= (1, 17):
        summary = (
            "The kinds ClusterPolicy and Policy are deprecated, and Kyverno 1.20 will probably not"
            f" enforce {wording.listed((f'{each.kind} {each.name}' for each in old), 8)}."
        )
        remedy = "Move them to ValidatingPolicy and the other new kinds before you upgrade to 1.20."
        yield finding(name, "warning", old[0], summary, remedy, evidence)
    elif used:
        summary = f"Kyverno has deprecated {wording.listed(used)}, which policies still use."
        remedy = "Replace the fields now. Kyverno plans to stop enforcing these kinds in 1.20."
        yield finding(name, "info", old[0], summary, remedy, evidence)
