"""The one X.509 reader."""

import ipaddress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509 as library
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kuberemedy.kube import reissuing, x509

NOW = datetime(2026, 6, 1, tzinfo=UTC)


def issued(name, issuer=None, days=(-10, 300), names=(), usage=None):
    key, subject = ec.generate_private_key(ec.SECP256R1()), library.Name.from_rfc4514_string(name)
    signer, by = (issuer[0], issuer[1].subject) if issuer else (key, subject)
    span = (NOW + timedelta(days=each) for each in days)
    builder = library.CertificateBuilder(by, subject, key.public_key(), 1, *span)
    if names:
        builder = builder.add_extension(library.SubjectAlternativeName(names), False)
    if usage:
        builder = builder.add_extension(library.ExtendedKeyUsage([usage]), False)
    return key, builder.sign(signer, hashes.SHA256())


def test_both_ends_of_the_validity_period_are_valid():
    _, certificate = issued("CN=a", days=(0, 1))
    end = NOW + timedelta(days=1)
    assert x509.why_invalid(certificate, NOW) == x509.why_invalid(certificate, end) == ""
    late, early = end + timedelta(seconds=1), NOW - timedelta(minutes=6)
    assert x509.why_invalid(certificate, late) == "expired on 2026-06-02 00:00 UTC"
    assert x509.why_invalid(certificate, early) == "is not valid before 2026-06-01 00:00 UTC"


@pytest.mark.parametrize(
    ("days", "is_expiring"),
    [((-336, 29), True), ((-334, 31), False), ((-5, 3), False), ((-7, 1), True)],
)
def test_a_short_lived_certificate_is_warned_of_in_its_last_quarter(days, is_expiring):
    assert x509.is_expiring(issued("CN=a", days=days)[1], NOW) is is_expiring


def test_hosts_match_alternative_names_and_never_the_common_name():
    names = [library.DNSName("*.Example.org"), library.IPAddress(ipaddress.ip_address("fd00::1"))]
    _, certificate = issued("CN=a", names=[*names, library.DNSName("10.0.0.1")])
    hosts = ["a", "A.example.org", "a.b.example.org", "fd00:0::1", "10.0.0.1"]
    assert [h for h in hosts if x509.is_for(certificate, h)] == ["A.example.org", "fd00:0::1"]


def test_a_path_leads_from_the_leaf_through_each_signer():
    root = issued("CN=root")
    middle = issued("CN=middle", root)
    leaf, unrelated = issued("CN=leaf", middle)[1], issued("CN=leaf")[1]
    assert x509.trust_path([leaf, middle[1]], [root[1]]) == [leaf, middle[1], root[1]]
    assert x509.trust_path([leaf], [root[1]]) == []
    assert x509.trust_path([unrelated, middle[1]], [root[1]]) == []


def test_a_damaged_certificate_in_a_bundle_is_skipped():
    _, certificate = issued("CN=a")
    damaged = b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    bundle = damaged + certificate.public_bytes(serialization.Encoding.PEM)
    assert x509.from_pem(bundle) == [certificate]
    assert x509.from_base64(x509.to_base64([certificate])) == [certificate]
    assert x509.from_base64("A") == []


def test_a_certificate_for_any_use_is_renewed_for_servers_too():
    _, old = issued("CN=a", usage=library.ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE)
    assert reissuing.like(old, [])["usages"] == ["serverAuth", "clientAuth"]
