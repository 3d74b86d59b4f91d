"""kubeadm's ClusterConfiguration, from which each upgrade writes the manifests again."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import yaml

from kuberemedy.core import limits
from kuberemedy.core.errors import InputError

KUBELET_CONFIG_CAUTION = (
    "`kubeadm upgrade` writes config.yaml from the ConfigMap kube-system/kubelet-config. If the"
    " fault is there too, correct it."
)
CONFIG_MAP = "the ConfigMap kube-system/kubeadm-config"


def is_configuration(text: str) -> bool:
    return bool(re.search(r"^[ \t]*kind: *[\"']?ClusterConfiguration", text, re.MULTILINE))


def section(text: str, *keys: str) -> Mapping[str, Any] | None:
    """Such as "apiServer", from a ClusterConfiguration, a part of one, or its ConfigMap."""
    with suppress(yaml.YAMLError, AttributeError, RecursionError, InputError):
        limits.check_yaml(text, "")
        for found in filter(None, yaml.load_all(text, yaml.BaseLoader)):
            if inner := found.get("data", {}).get("ClusterConfiguration"):
                return section(inner, *keys)
            for key in keys[:-1]:
                found = found.get(key, {})
            if isinstance(last := found.get(keys[-1]), dict):
                return last
    return None


def pairs(given: object) -> dict[str, str]:
    """extraArgs or extraEnvs: a mapping up to kubeadm's v1beta3, and a list from v1beta4."""
    if isinstance(given, list):
        items = (each for each in given if isinstance(each, dict))
        given = {item.get("name"): item.get("value", "") for item in items}
    return {str(k): str(v) for k, v in given.items()} if isinstance(given, dict) else {}
