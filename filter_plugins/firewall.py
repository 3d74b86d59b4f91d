"""The firewall area's filters. Each is documented in the YAML file of its name."""

from collections.abc import Callable
from typing import Any

from ansible.errors import AnsibleFilterError
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils import core

from kuberemedy.errors import KuberemedyError
from kuberemedy.firewall import filters
from kuberemedy.firewall.firewalld import filters as firewalld


def _for_jinja(analysis: Callable[..., object]) -> Callable[..., Any]:
    def run(value: object, **options: object) -> Any:
        try:
            return core.text(analysis(core.plain(value), **core.plain(options)))
        except KuberemedyError as error:
            raise AnsibleFilterError(str(error)) from None

    return run


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            "firewalld_drift": _for_jinja(firewalld.drift),
            "firewalld_zone_of": _for_jinja(firewalld.zone_of),
            "iptables_parse": _for_jinja(filters.parse),
            "iptables_shadowed": _for_jinja(filters.shadowed),
            "iptables_trace": _for_jinja(filters.trace),
            "required_flows": _for_jinja(filters.required_flows),
        }
