"""Made-up certificates, dated from now."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Pair:
    def __init__(self, name, ca=None, days=300, names=()):
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name.from_rfc4514_string(f"CN={name}")
        end, signer = datetime.now(UTC) + timedelta(days), ca or self
        dates = min(end, datetime.now(UTC)) - timedelta(365), end
        builder = x509.CertificateBuilder(signer.name, self.name, self.key.public_key(), 1, *dates)
        builder = builder.add_extension(x509.BasicConstraints(ca is None, None), critical=True)
        if names:
            alternatives = x509.SubjectAlternativeName(map(x509.DNSName, names))
            builder = builder.add_extension(alternatives, critical=False)
        pem = serialization.Encoding.PEM
        self.pem = builder.sign(signer.key, hashes.SHA256()).public_bytes(pem).decode()
        form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        self.key_pem = self.key.private_bytes(pem, *form).decode()
