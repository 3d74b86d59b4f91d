"""The admission area's filters. Each is documented in the YAML file of its name."""

from collections.abc import Callable
from typing import Any

from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.filters import for_jinja

from kuberemedy.admission import filters


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            "admission_findings": for_jinja(filters.findings),
            "kyverno_ha_values": for_jinja(filters.high_availability),
            "protection_coverage": for_jinja(filters.coverage),
            "protection_policy": for_jinja(filters.policy),
        }
