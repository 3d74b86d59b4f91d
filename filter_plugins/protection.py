"""The filters on protection from deletion. Each is documented in the YAML file of its name."""

from collections.abc import Callable
from typing import Any

from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.filters import for_jinja

from kuberemedy.admission.protection import single


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            "protection_coverage": for_jinja(single.coverage),
            "protection_policy": for_jinja(single.policy),
        }
