"""What a certificate says when it is made again. It is for module_utils/host/openssl.py."""

import re
from collections.abc import Sequence
from ipaddress import ip_address
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.x509 import ExtendedKeyUsage
from cryptography.x509.oid import ExtendedKeyUsageOID

from kuberemedy.core.errors import NoRepairError
from kuberemedy.kube import x509
from kuberemedy.kube.x509 import Certificate

_USAGES = {
    ExtendedKeyUsageOID.SERVER_AUTH: "serverAuth",
    ExtendedKeyUsageOID.CLIENT_AUTH: "clientAuth",
}
_DNS_NAME = re.compile(r"[\w*][\w.-]*", re.ASCII)


def like(old: Certificate, more_names: Sequence[str]) -> dict[str, Any]:
    names = dict.fromkeys([*x509.dns_names(old), *x509.addresses(old), *more_names])
    parts = (f"/{a.rfc4514_attribute_name}={escaped(str(a.value))}" for a in old.subject)
    return {"subject": "".join(parts), "names": list(map(_name, names)), "usages": _usages(old)}


def escaped(value: str) -> str:
    return re.sub(r"([/+\\])", r"\\\1", value)


def _name(name: str) -> str:
    try:
        return f"IP:{ip_address(name)}"
    except ValueError:
        if not _DNS_NAME.fullmatch(name):
            raise NoRepairError(f"{name!r} cannot be a name in a certificate.") from None
        return f"DNS:{name}"


def _usages(old: Certificate) -> list[str]:
    listed = [each.value for each in old.extensions if isinstance(each.value, ExtendedKeyUsage)]
    allows_all = not listed or ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE in listed[0]
    kept = [name for oid, name in _USAGES.items() if allows_all or oid in listed[0]]
    return kept or ["clientAuth"]


def public_key(old: Certificate) -> str:
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return old.public_key().public_bytes(serialization.Encoding.PEM, form).decode()
