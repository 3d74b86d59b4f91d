"""One leaf certificate on the node, wherever it is kept: in two files, or in a kubeconfig.

`order` comes from kuberemedy.areas.certificates.repair.orders.
"""

import base64
import hashlib
import os
import re
import ssl
import time
from typing import Any, Dict

from ..agent.system import NodeError, read
from ..host.file_work import FileWork
from ..kube.api_reading import UnreachableError
from . import pairs
from .pairs import Pair

# The kubelet keeps its rotating pair behind this link.
STORE = "/var/lib/kubelet/pki/kubelet-client-current.pem"


class Leaf:
    def __init__(self, order: Dict[str, Any]) -> None:
        self.order, self.path = order, order["path"]
        self.is_kubeconfig = not self.path.endswith(".crt")
        self._key_file = os.path.splitext(self.path)[0] + ".key"

    @property
    def pair(self) -> Pair:
        return (
            self._config().pair if self.is_kubeconfig else pairs.of_files(self.path, self._key_file)
        )

    def require_unchanged(self) -> None:
        if fingerprint(self.pair.certificate) != self.order["fingerprint"]:
            raise NodeError("{} has changed since it was read".format(self.path))

    def install(self, pair: Pair, work: FileWork) -> None:
        if not self.is_kubeconfig:
            chain = self.pair.certificate.partition("-----END CERTIFICATE-----")[2].lstrip()
            whole = pair.certificate + ("" if chain in pair.certificate else chain)
            _put_files(Pair(whole, pair.key), self.path, self._key_file, work)
            return
        config, fields = self._config(), {}
        certificate, key = config.file_of("client-certificate"), config.file_of("client-key")
        if self.order["uses_store"]:
            if not os.path.lexists(STORE):
                stamp = time.strftime("%Y-%m-%d-%H-%M-%S")
                os.makedirs(os.path.dirname(STORE), exist_ok=True)
                work.link(STORE, STORE.replace("current", stamp))
            certificate = key = fields["client-certificate"] = fields["client-key"] = STORE
        if certificate and key:
            _put_files(pair, certificate, key, work)
        else:
            fields["client-certificate-data"] = _encoded(pair.certificate)
            fields["client-key-data"] = _encoded(pair.key)
        if self.order["replaces_ca"]:
            fields["certificate-authority-data"] = _encoded(read(self.order["ca"]))
        text = read(self.path)
        for name, value in fields.items():
            text = _with_field(text, config, name, value)
        if text != read(self.path):
            work.put(self.path, text)

    def _config(self) -> pairs.Kubeconfig:
        try:
            return pairs.Kubeconfig(self.path)
        except UnreachableError as error:
            raise NodeError(str(error)) from None


def fingerprint(pem: str) -> str:
    """Of the first certificate. Empty if there is none."""
    first = "".join(pem.partition("-----END CERTIFICATE-----")[:2]).strip()
    try:
        return hashlib.sha256(ssl.PEM_cert_to_DER_cert(first)).hexdigest()
    except ValueError:
        return ""


def _put_files(pair: Pair, certificate: str, key: str, work: FileWork) -> None:
    if certificate == key:
        work.put(certificate, pair.certificate + pair.key)
        return
    if pairs.key_in(read(key)) != pair.key:
        work.put(key, pair.key)
    work.put(certificate, pair.certificate)


def _with_field(text: str, config: pairs.Kubeconfig, name: str, value: str) -> str:
    """It takes the place of the same field, whether that was given as a file or as data."""
    stem = re.sub("-data$", "", name)
    old = config.fields.field(stem + "-data") or config.fields.field(stem)
    pattern = r"""(?m){}(?:-data)?("?:[ \t]*["']?){}(?=["'](?!\w)|\s*(?:#|$))""".format(
        stem, re.escape(old)
    )
    changed, count = re.subn(pattern, lambda at: name + re.sub(":$", ": ", at[1]) + value, text)
    if not count:
        raise NodeError("{} has no {} to replace".format(config.path, stem))
    return changed


def _encoded(pem: str) -> str:
    return base64.b64encode(pem.encode()).decode()
