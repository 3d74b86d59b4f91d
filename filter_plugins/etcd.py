"""The etcd area's filters. Each is documented in the YAML file of its name."""

from collections.abc import Callable
from typing import Any

from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.filters import for_jinja

from kuberemedy.etcd import filters


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"etcd_check": for_jinja(filters.check), "etcd_flags": for_jinja(filters.settings)}
