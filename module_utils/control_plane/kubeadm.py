"""The parts of kubeadm's configuration from which an upgrade writes these three manifests."""

import re
from contextlib import suppress
from typing import Dict

from ..agent.system import own_process, read
from ..kube import api_relay, own_api_server, redaction
from ..kube.api_reading import UnreachableError

# Kubespray upgrades from this file.
_FILE = "/etc/kubernetes/kubeadm-config.yaml"
_CONFIG_MAP = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config"
_SECTION = re.compile(r"(?m)^(?:apiServer|controllerManager|scheduler):.*\n(?:[ \t].*\n)*")
_VARIABLES = re.compile(r"(?m)^( +)extraEnvs:.*\n(?:\1[ -].*\n)*")
_SECONDS = 3


def configurations() -> Dict[str, str]:
    """By where each comes from. The ConfigMap's name is empty."""
    found = {_FILE: read(_FILE)}
    path = api_relay.kubeconfig_path()
    if path and own_process("kube-apiserver"):
        with suppress(UnreachableError):
            server = api_relay.Server(path)
            server.address = own_api_server.address()
            data = server.send("GET", _CONFIG_MAP, None, _SECONDS).body.get("data", {})
            found[""] = data.get("ClusterConfiguration", "")
    return {
        source: redaction.of_text(_VARIABLES.sub("", "".join(_SECTION.findall(text + "\n"))))
        for source, text in found.items()
        if text
    }
