"""Makes keys, requests and certificates with the node's own openssl."""

import os
import tempfile
import time
from typing import Any, Dict

from ..agent.system import NodeError, run

# As kubeadm does: a year, from a little before now, for the sake of clocks that are behind.
_DAYS, _BACKDATE_SECONDS = 365, 300
_CONFIG = """
[req]
distinguished_name = subject
[subject]
[ca]
default_ca = own
[own]
database = {folder}/index
serial = {folder}/serial
new_certs_dir = {folder}
default_md = sha256
policy = subject
x509_extensions = leaf
[leaf]
basicConstraints = critical, CA:FALSE
keyUsage = critical, digitalSignature, keyEncipherment
authorityKeyIdentifier = keyid, issuer
extendedKeyUsage = {usages}
"""


def new_key(like: str) -> str:
    """`like` is a curve's name, or the number of bits of an RSA key."""
    if like.isdigit():
        return run(["openssl", "genrsa", like])
    return run(["openssl", "ecparam", "-name", like, "-genkey", "-noout"])


def key_of(certificate: str) -> str:
    """As kubeadm names a key, or for a .pem file as Kubespray and cfssl do."""
    stem, ending = os.path.splitext(certificate)
    return stem + ("-key.pem" if ending == ".pem" else ".key")


def request(key: str) -> str:
    """It shows that the node has the key. The signer decides what the certificate says."""
    with _folder() as folder:
        options = ["-config", _put(folder, "config", _CONFIG.partition("[ca]")[0])]
        options += ["-key", _put(folder, "key", key), "-subj", "/CN=request"]
        return run(["openssl", "req", "-new", *options])


def sign(request: str, wanted: Dict[str, Any]) -> str:
    """`wanted` has the CA's file, and the certificate's subject, names and usages."""
    public_key = run(["openssl", "req", "-pubkey", "-noout"], request)
    if wanted["public_key"] and public_key.split() != wanted["public_key"].split():
        raise NodeError("the request is not for the key of {}".format(wanted["path"]))
    with _folder() as folder:
        config = _CONFIG.format(folder=folder, usages=", ".join(wanted["usages"]))
        if wanted["names"]:
            config += "subjectAltName = {}\n".format(", ".join(wanted["names"]))
        _put(folder, "index", "")
        _put(folder, "serial", "7" + os.urandom(8).hex()[1:])
        start = time.strftime("%y%m%d%H%M%SZ", time.gmtime(time.time() - _BACKDATE_SECONDS))
        options = ["-config", _put(folder, "config", config), "-in", _put(folder, "csr", request)]
        options += ["-cert", wanted["ca"], "-keyfile", key_of(wanted["ca"])]
        options += ["-subj", wanted["subject"], "-startdate", start, "-days", str(_DAYS)]
        return run(["openssl", "ca", "-batch", "-notext", "-preserveDN", "-utf8", *options])


def require_trusted(certificate: str, ca: str) -> None:
    """A signature alone is not enough: an expired CA signs too."""
    with _folder() as folder:
        options = ["-partial_chain", "-CApath", folder, "-CAfile", ca]
        said = run(["openssl", "verify", *options, _put(folder, "leaf", certificate)])
    if said.split()[1:] != ["OK"]:
        raise NodeError("the new certificate is not valid under {}: {}".format(ca, said.strip()))


def _folder() -> "tempfile.TemporaryDirectory[str]":
    # /run is in memory.
    return tempfile.TemporaryDirectory(dir="/run", prefix=".kuberemedy-")


def _put(folder: str, name: str, text: str) -> str:
    path = os.path.join(folder, name)
    with open(path, "w") as file:
        file.write(text)
    return path
