"""The collection's filters. Each is documented in the YAML file of its name."""

from collections.abc import Callable
from typing import Any

from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.filters import for_jinja

# Each filter's function, under the package kuberemedy.
FUNCTIONS = {
    "admission_findings": "areas.admission.filters.findings",
    "certificate_expiry": "areas.certificates.filters.expiry",
    "control_plane_findings": "areas.control_plane.filters.findings",
    "etcd_check": "areas.etcd.filters.check",
    "etcd_flags": "areas.etcd.filters.settings",
    "firewalld_drift": "areas.firewall.firewalld_filters.drift",
    "firewalld_zone_of": "areas.firewall.firewalld_filters.zone_of",
    "hook_findings": "areas.hooks.filters.findings",
    "hook_order": "areas.hooks.filters.order",
    "hook_timeline": "areas.hooks.filters.timeline",
    "ingress_findings": "areas.ingress.filters.findings",
    "iptables_parse": "areas.firewall.filters.parse",
    "iptables_shadowed": "areas.firewall.filters.shadowed",
    "iptables_trace": "areas.firewall.filters.trace",
    "kyverno_ha_values": "areas.admission.filters.high_availability",
    "protection_coverage": "areas.admission.filters.coverage",
    "protection_policy": "areas.admission.filters.policy",
    "required_flows": "areas.firewall.filters.required_flows",
    "static_pod_flags": "kube.staticpod.single_edit.flags_of",
    "tcp_services_entry": "areas.ingress.filters.entry",
    "tcp_services_to_gateway": "areas.ingress.filters.gateway_objects",
}


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {name: for_jinja(function) for name, function in FUNCTIONS.items()}
