"""The hooks area's filters. Each is documented in the YAML file of its name."""

from collections.abc import Callable
from typing import Any

from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.filters import for_jinja

from kuberemedy.hooks import filters


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            "hook_findings": for_jinja(filters.findings),
            "hook_order": for_jinja(filters.order),
            "hook_timeline": for_jinja(filters.timeline),
        }
