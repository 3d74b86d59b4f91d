"""The ingress area's filters. Each is documented in the YAML file of its name."""

from collections.abc import Callable
from typing import Any

from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.filters import for_jinja

from kuberemedy.ingress import filters


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            "ingress_findings": for_jinja(filters.findings),
            "tcp_services_entry": for_jinja(filters.entry),
            "tcp_services_to_gateway": for_jinja(filters.gateway_objects),
        }
