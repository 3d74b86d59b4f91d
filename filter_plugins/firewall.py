"""The firewall area's filters. Each is documented in the YAML file of its name."""

from collections.abc import Callable
from typing import Any

from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.filters import for_jinja

from kuberemedy.firewall import filters
from kuberemedy.firewall.firewalld import filters as firewalld


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            "firewalld_drift": for_jinja(firewalld.drift),
            "firewalld_zone_of": for_jinja(firewalld.zone_of),
            "iptables_parse": for_jinja(filters.parse),
            "iptables_shadowed": for_jinja(filters.shadowed),
            "iptables_trace": for_jinja(filters.trace),
            "required_flows": for_jinja(filters.required_flows),
        }
