"""Reads a certificate and its key, from files or from a kubeconfig. The key stays on the node."""

import base64
import os
import re
import ssl
import tempfile
from contextlib import contextmanager
from typing import Iterator, NamedTuple

from ..agent.system import read
from ..kube import api_relay

_BLOCK = r"-----BEGIN ([A-Z ]*{0})-----.+?-----END \1-----\n?"
_CERTIFICATE = re.compile(_BLOCK.format("CERTIFICATE"), re.DOTALL)
_KEY = re.compile(_BLOCK.format("PRIVATE KEY"), re.DOTALL)


class Pair(NamedTuple):
    certificate: str
    key: str

    def key_state(self) -> str:
        """`matches`, `differs` or `missing`. Empty if that cannot be told."""
        if not self.key:
            return "missing"
        try:
            with self.as_file() as path:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(path, password=lambda: "")
        except ssl.SSLError as error:
            return "differs" if re.search("MISMATCH|NO_CERTIFICATE_ASSIGNED", str(error)) else ""
        return "matches"

    @contextmanager
    def as_file(self) -> Iterator[str]:
        # /run is in memory.
        with tempfile.NamedTemporaryFile("w", dir="/run", prefix=".kuberemedy-") as file:
            file.write(self.certificate + "\n" + self.key)
            file.flush()
            yield file.name


def certificates_in(text: str) -> str:
    return "".join(found[0] for found in _CERTIFICATE.finditer(_ascii(text)))


def key_in(text: str) -> str:
    return "".join([found[0] for found in _KEY.finditer(_ascii(text))][:1])


def of_files(certificate: str, key: str) -> Pair:
    return Pair(certificates_in(read(certificate)), key_in(read(key)))


class Kubeconfig:
    """Raises UnreachableError where the file has more than one user or cluster to choose from."""

    def __init__(self, path: str) -> None:
        self.path, self.fields = path, api_relay.Server(path)

    def file_of(self, name: str) -> str:
        """Empty if the file's content is embedded, or is not given at all."""
        named = "" if self.fields.field(name + "-data") else self.fields.field(name)
        return named and os.path.join(os.path.dirname(self.path), named)

    def text_of(self, name: str) -> str:
        if self.file_of(name):
            return read(self.file_of(name))
        try:
            return base64.b64decode(self.fields.field(name + "-data")).decode()
        except ValueError:
            return ""

    @property
    def pair(self) -> Pair:
        certificate, key = self.text_of("client-certificate"), self.text_of("client-key")
        return Pair(certificates_in(certificate), key_in(key))


def _ascii(text: str) -> str:
    return text.encode("ascii", "ignore").decode()
