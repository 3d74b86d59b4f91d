"""The collection's filters. Each is documented in the YAML file of its name."""

from collections.abc import Callable
from typing import Any

from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.filters import for_jinja

# Each filter's function, under the package kuberemedy.
_FUNCTIONS = {
    "admission_findings": "admission.filters.findings",
    "etcd_check": "etcd.filters.check",
    "etcd_flags": "etcd.filters.settings",
    "firewalld_drift": "firewall.firewalld.filters.drift",
    "firewalld_zone_of": "firewall.firewalld.filters.zone_of",
    "hook_findings": "hooks.filters.findings",
    "hook_order": "hooks.filters.order",
    "hook_timeline": "hooks.filters.timeline",
    "ingress_findings": "ingress.filters.findings",
    "iptables_parse": "firewall.filters.parse",
    "iptables_shadowed": "firewall.filters.shadowed",
    "iptables_trace": "firewall.filters.trace",
    "kyverno_ha_values": "admission.filters.high_availability",
    "protection_coverage": "admission.filters.coverage",
    "protection_policy": "admission.filters.policy",
    "required_flows": "firewall.filters.required_flows",
    "static_pod_flags": "staticpod.single_edit.flags_of",
    "tcp_services_entry": "ingress.filters.entry",
    "tcp_services_to_gateway": "ingress.filters.gateway_objects",
}


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {name: for_jinja(function) for name, function in _FUNCTIONS.items()}
