"""Who writes a webhook configuration again, and the setting that lasts."""

from dataclasses import dataclass

from kuberemedy.kube import owners
from kuberemedy.kube.objects import Object, mappings, text

# On a configuration that was weakened: how, and which of its webhooks.
MARK = "kuberemedy/weakened"
_HANDS = ("kubectl", "helm", "kuberemedy", "before-first-apply")


@dataclass(frozen=True)
class Writer:
    advice: str = ""
    # It acts by itself, and not only at the next upgrade.
    is_controller: bool = False


def of(configuration: Object) -> Writer:
    owner = owners.of(configuration)
    if configuration.labels.get("webhook.kyverno.io/managed-by") or (
        configuration.name.startswith("kyverno-") and configuration.name.endswith("-webhook-cfg")
    ):
        return Writer(
            "A running Kyverno writes this configuration back. What lasts is the Helm value"
            " config.webhooks.namespaceSelector, to leave namespaces out, or"
            " features.forceFailurePolicyIgnore.enabled=true, to fail open.",
            is_controller=True,
        )
    if owner.reconciler:
        advice = f"{owner} writes this configuration back. Make the change in its source."
        return Writer(advice, is_controller=True)
    if owner:
        return Writer(f"The next upgrade of {owner} may undo it. Put it in the chart's values.")
    managers = [
        text(e, "manager") for e in mappings(configuration.body, "metadata", "managedFields")
    ]
    if others := [name for name in managers if not name.startswith(_HANDS)]:
        advice = f"{others[0]} has written this configuration, and may again. Set it there."
        return Writer(advice, is_controller=True)
    return Writer()
