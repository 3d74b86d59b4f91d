"""Who rewrites a webhook configuration, and where a persistent change belongs."""

from dataclasses import dataclass

from kuberemedy.areas.admission.model.kyverno.setup import Setup
from kuberemedy.kube import kinds, owners
from kuberemedy.kube.objects import Object, Objects

# The prefix of the annotations that say how a fix weakened a configuration.
MARK = "kuberemedy/weakened"
_MANUAL_MANAGERS = ("kubectl", "helm", "kuberemedy", "before-first-apply")


@dataclass(frozen=True)
class Writer:
    # A saved plan holds this text in its change, so rewording it makes that plan stale.
    advice: str = ""
    # It rewrites the configuration by itself, and not only at the next upgrade.
    is_controller: bool = False


def marked(configuration: Object, how: str) -> list[str]:
    """The webhooks or namespaces that an earlier fix has listed in its annotation."""
    return list(filter(None, configuration.annotations.get(f"{MARK}-{how}", "").split(",")))


def of(configuration: Object, objects: Objects | None = None) -> Writer:
    owner = owners.of(configuration)
    if configuration.labels.get("webhook.kyverno.io/managed-by") or (
        configuration.name.startswith("kyverno-") and configuration.name.endswith("-webhook-cfg")
    ):
        advice = f"A running Kyverno writes this configuration back. {_kyverno_values(objects)}"
        return Writer(advice, is_controller=True)
    if owner.reconciler:
        advice = f"{owner} writes this configuration back. Make the change in its source."
        return Writer(advice, is_controller=True)
    if owner:
        return Writer(f"The next upgrade of {owner} may undo it. Put it in the chart's values.")
    managers = owners.managers(configuration)
    if others := [name for name in managers if not name.startswith(_MANUAL_MANAGERS)]:
        advice = f"{others[0]} has written this configuration, and may again. Set it there."
        return Writer(advice, is_controller=True)
    return Writer()


def live_owner(configuration: Object, objects: Objects) -> str:
    """The tool that still manages it. A Helm release does so while its record exists."""
    (namespace, name), owner = owners.release_of(configuration), owners.of(configuration)
    labels = {"owner": "helm", "name": name}
    is_installed = name and any(
        objects.labelled(kind, namespace, labels) for kind in (kinds.SECRET, kinds.CONFIG_MAP)
    )
    return str(owner) if owner.reconciler or is_installed else ""


def _kyverno_values(objects: Objects | None) -> str:
    version = objects.derived(Setup).version if objects else None
    selector, is_old = "config.webhooks.namespaceSelector", version and version < (1, 10)
    if objects and objects.derived(Setup).wants_a_list:
        selector = "config.webhooks[0].namespaceSelector"
    elif not version:
        selector += " (up to Kyverno 1.13.0, config.webhooks is a list)"
    fail_open = (
        "--forceFailurePolicyIgnore=true in extraArgs"
        if is_old
        else "features.forceFailurePolicyIgnore.enabled=true"
    )
    return f"To leave namespaces out, set the Helm value {selector}. To fail open, set {fail_open}."
