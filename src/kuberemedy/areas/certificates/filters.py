"""The certificates area's filter, on plain data."""

import re
from datetime import UTC, datetime
from typing import Any

from kuberemedy.core.errors import InputError
from kuberemedy.kube import x509

_EMBEDDED = re.compile(r"""(?:client-certificate|certificate-authority)-data"?: *["']?([\w+/=]+)""")


def expiry(text: object) -> list[dict[str, Any]]:
    if not isinstance(text, str):
        raise InputError("certificate_expiry takes text.")
    found = [
        *x509.from_pem(text),
        *(c for d in _EMBEDDED.findall(text) for c in x509.from_base64(d)),
    ]
    if not found:
        raise InputError("The text holds no certificate, as PEM or embedded in a kubeconfig.")
    return [
        {
            "subject": each.subject.rfc4514_string(),
            "names": [*x509.dns_names(each), *x509.addresses(each)],
            "is_ca": x509.is_ca(each),
            "not_after": each.not_valid_after_utc.isoformat(),
            "days_left": (each.not_valid_after_utc - datetime.now(UTC)).days,
        }
        for each in sorted(dict.fromkeys(found), key=lambda each: each.not_valid_after_utc)
    ]
