"""kubeadm's stored configuration, and the manifests that kubeadm would write from it."""

import glob
import re
import tempfile
from contextlib import suppress
from typing import Dict
from urllib.parse import urlsplit

from ..agent.system import NodeError, own_process, read, run
from ..etcd import processes as etcd
from ..etcd import views
from ..etcd.client import EtcdError
from ..kube import api_relay, own_api_server, redaction
from ..kube.api_reading import UnreachableError

# Kubespray upgrades from this file.
_FILE = "/etc/kubernetes/kubeadm-config.yaml"
_CONFIG_MAP = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config"
_SECTION = re.compile(r"(?m)^(?:apiServer|controllerManager|scheduler):.*\n(?:[ \t].*\n)*")
_VARIABLES = re.compile(r"(?m)^( +)extraEnvs:.*\n(?:\1[ -].*\n)*")
_OF_THIS_NODE = """
---
apiVersion: {}
kind: InitConfiguration
localAPIEndpoint: {{advertiseAddress: "{}", bindPort: {}}}
nodeRegistration: {{criSocket: "unix:///unused.sock"}}
"""
_SECONDS = 3


def sections() -> Dict[str, str]:
    """Those of the three components, by where each comes from. The ConfigMap's name is empty."""
    found = {_FILE: read(_FILE), "": _from_the_api_server()}
    return {
        source: redaction.of_text(_VARIABLES.sub("", "".join(_SECTION.findall(text + "\n"))))
        for source, text in found.items()
        if text
    }


def manifest(program: str) -> str:
    """kubeadm writes it into a folder of ours, as a dry run."""
    stored = _from_the_api_server() or _from_etcd()
    if not stored:
        raise NodeError("neither the API server nor etcd gave kubeadm's configuration")
    # kubeadm gives the scheduler the address of the node's own API server.
    own = urlsplit("".join(re.findall(r"server: (\S+)", read("/etc/kubernetes/scheduler.conf"))))
    version = "".join(re.findall(r"(?m)^apiVersion: (\S+)", stored))
    text = stored + _OF_THIS_NODE.format(version, own.hostname, own.port or 6443)
    with tempfile.TemporaryDirectory(dir="/run", prefix=".kuberemedy-") as folder:
        phase = ["init", "phase", "control-plane", program[len("kube-") :], "--dry-run"]
        command = ["env", "KUBEADM_INIT_DRYRUN_DIR=" + folder, "kubeadm", *phase]
        run([*command, "--config", "/dev/stdin"], text)
        written = glob.glob("{}/**/{}.yaml".format(folder, program), recursive=True)
        if not written:
            raise NodeError("this kubeadm writes no manifest in a dry run")
        return read(written[0])


def _from_the_api_server() -> str:
    path = api_relay.kubeconfig_path()
    if path and own_process("kube-apiserver"):
        with suppress(UnreachableError):
            server = api_relay.Server(path)
            server.address = own_api_server.address()
            data = server.send("GET", _CONFIG_MAP, None, _SECONDS).body.get("data", {})
            return str(data.get("ClusterConfiguration", ""))
    return ""


def _from_etcd() -> str:
    for process in etcd.running():
        with suppress(EtcdError):
            stored = views.kubeadm_configuration(process.client())
            if stored:
                return stored
    return ""
