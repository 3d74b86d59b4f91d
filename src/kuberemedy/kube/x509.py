"""Reads X.509 certificates, and checks them as Go's TLS client does."""

import base64
import ipaddress
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

Certificate = x509.Certificate

_PEM_BLOCK = re.compile(rb"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)
_MALFORMED = (
    ValueError,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)
_WARNING_PERIOD = timedelta(days=30)
# We have the controller's time. The program that checks the certificate has its node's.
_CLOCK_SKEW = timedelta(minutes=5)


def from_pem(pem: str | bytes) -> list[Certificate]:
    """Skips a certificate that does not parse, as Go does in a CA bundle."""
    found = []
    for block in _PEM_BLOCK.findall(pem.encode() if isinstance(pem, str) else pem):
        with suppress(*_MALFORMED):
            certificate = x509.load_pem_x509_certificate(block)
            # The library parses these parts only on first use.
            dns_names(certificate), common_name(certificate)
            found.append(certificate)
    return found


def from_base64(encoded: str) -> list[Certificate]:
    """Reads a value of a Secret, a caBundle or a kubeconfig."""
    try:
        return from_pem(base64.b64decode(encoded))
    except ValueError:
        return []


def to_base64(certificates: Sequence[Certificate]) -> str:
    return base64.b64encode(b"".join(c.public_bytes(Encoding.PEM) for c in certificates)).decode()


def common_name(certificate: Certificate) -> str:
    found = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    return str(found[0].value) if found else ""


def dns_names(certificate: Certificate) -> list[str]:
    return [name.lower() for name in _alternative_names(certificate, x509.DNSName)]


def addresses(certificate: Certificate) -> list[str]:
    return _alternative_names(certificate, x509.IPAddress)


def is_for(certificate: Certificate, host: str) -> bool:
    """`host` is a DNS name or an IP address. Go ignores the common name."""
    with suppress(ValueError):
        return str(ipaddress.ip_address(host)) in addresses(certificate)
    name = host.lower()
    return bool({name, f"*.{name.partition('.')[2]}"} & set(dns_names(certificate)))


def is_ca(certificate: Certificate) -> bool:
    values = (extension.value for extension in certificate.extensions)
    return any(isinstance(value, x509.BasicConstraints) and value.ca for value in values)


def allows_server_auth(certificate: Certificate) -> bool:
    """A certificate that lists no extended key usage allows every use."""
    usages = ExtendedKeyUsageOID
    return all(
        usages.SERVER_AUTH in extension.value or usages.ANY_EXTENDED_KEY_USAGE in extension.value
        for extension in certificate.extensions
        if isinstance(extension.value, x509.ExtendedKeyUsage)
    )


def trust_path(chain: Sequence[Certificate], roots: Sequence[Certificate]) -> list[Certificate]:
    """From the chain's first certificate to the root that expires last. Empty if untrusted."""
    leaf, *rest = chain
    if leaf in roots:
        return [leaf]
    for root in sorted(roots, key=lambda each: each.not_valid_after_utc, reverse=True):
        if _has_signed(root, leaf):
            return [leaf, root]
    for issuer in (each for each in rest if _has_signed(each, leaf)):
        if above := trust_path([issuer, *(each for each in rest if each != issuer)], roots):
            return [leaf, *above]
    return []


def share_a_key(some: Sequence[Certificate], others: Sequence[Certificate]) -> bool:
    """A CA that is renewed keeps its key."""
    return any(one.public_key() == other.public_key() for one in some for other in others)


def is_expired(certificate: Certificate, now: datetime) -> bool:
    return now > certificate.not_valid_after_utc


def why_invalid(certificate: Certificate, now: datetime) -> str:
    """Such as "expired on ...". Empty from notBefore to notAfter, both included, as in Go."""
    if is_expired(certificate, now):
        return f"expired on {expiry(certificate)}"
    if now + _CLOCK_SKEW < certificate.not_valid_before_utc:
        return f"is not valid before {_in_words(certificate.not_valid_before_utc)}"
    return ""


def best_of(bundle: Sequence[Certificate], now: datetime) -> Certificate:
    """A bundle works for as long as any CA in it is valid."""
    return max(bundle, key=lambda each: (not why_invalid(each, now), each.not_valid_after_utc))


def is_expiring(certificate: Certificate, now: datetime) -> bool:
    """In its last 30 days. A short-lived one is renewed later, so in its last quarter."""
    lifetime = certificate.not_valid_after_utc - certificate.not_valid_before_utc
    return certificate.not_valid_after_utc - now < min(_WARNING_PERIOD, lifetime / 4)


def expiry(certificate: Certificate) -> str:
    return _in_words(certificate.not_valid_after_utc)


def _in_words(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"


def _alternative_names(certificate: Certificate, kind: type[x509.GeneralName]) -> list[str]:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return []
    return [str(name.value) for name in names if isinstance(name, kind)]


def _has_signed(issuer: Certificate, certificate: Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True
