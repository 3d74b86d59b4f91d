"""The filters for static pods. Each is documented in the YAML file of its name."""

from collections.abc import Callable
from typing import Any

from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.filters import for_jinja

from kuberemedy.staticpod import single_edit


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"static_pod_flags": for_jinja(single_edit.flags_of)}
