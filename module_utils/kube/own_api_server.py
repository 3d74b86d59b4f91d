"""Where this node's own API server listens. Its kubeconfig may name a load balancer instead."""

import glob
import re

from ..agent.system import own_process, read

MANIFEST = "/etc/kubernetes/manifests/kube-apiserver.yaml"
# kubeadm's certificate does not name it, so it serves only to try the port.
LOOPBACK = "127.0.0.1"
_CERTIFICATES = (
    "/etc/kubernetes/pki/apiserver.crt",
    "/etc/kubernetes/ssl/apiserver.crt",
    "/var/lib/rancher/*/server/tls/serving-kube-apiserver.crt",
    "/var/lib/k0s/pki/server.crt",
)
_K3S_SETTINGS = (
    "/etc/rancher/*/config.yaml",
    "/etc/rancher/*/config.yaml.d/*",
    "/etc/systemd/system/k3s.service",
)


def is_held() -> bool:
    """Whether this node has one, running or not."""
    # A k3s or RKE2 server for etcd alone has the certificate too.
    settings = "\n".join(read(path) for each in _K3S_SETTINGS for path in glob.glob(each))
    if re.search(r"(?m)^[^#\n]*disable-apiserver(?!\W+false)", settings):
        return False
    return any(map(glob.glob, (MANIFEST, *_CERTIFICATES))) or bool(own_process("kube-apiserver"))


def address() -> str:
    pid = own_process("kube-apiserver")
    text = read("/proc/{}/cmdline".format(pid) if pid else MANIFEST)
    flags = dict(re.findall(r"--([\w-]+-address|secure-port)[=\0]([\w.:]+)", text))
    hosts = (flags.get(name, "0.0.0.0") for name in ("bind-address", "advertise-address"))
    host = next((each for each in hosts if each not in ("0.0.0.0", "::")), LOOPBACK)
    host = "[{}]".format(host) if ":" in host else host
    return "https://{}:{}".format(host, flags.get("secure-port", "6443"))
