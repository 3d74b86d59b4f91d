"""Fingerprints of the keys that all control-plane nodes must share."""

import hashlib
import re
from contextlib import suppress
from typing import Dict, List

from ..agent.system import NodeError, read, run
from ..staticpod.facts import is_small_file, on_host

_KEY_FILES = re.compile(r"--service-account-[\w-]*key-file[= ](/[\w./@+-]+)")
_ENCRYPTION_FILES = re.compile(r"--encryption-provider-config[= ](/[\w./@+-]+)")
_BLOCK = re.compile(r"-----BEGIN ([A-Z ]+)-----.+?-----END \1-----\n?", re.DOTALL)
_TO_PUBLIC_KEY = {
    "CERTIFICATE": ["x509", "-pubkey", "-noout"],
    "RSA PUBLIC KEY": ["rsa", "-RSAPublicKey_in", "-pubout"],
}


def fingerprints(manifests: str) -> Dict[str, List[str]]:
    """By the path on the host. A file that cannot be read is left out."""
    found = {}
    for path in filter(is_small_file, on_host(_KEY_FILES.findall(manifests), manifests)):
        with suppress(NodeError):
            keys = (_public_key(block[1], block[0]) for block in _BLOCK.finditer(read(path)))
            found[path] = sorted(_fingerprint("".join(key.split())) for key in keys if key)
    for path in filter(is_small_file, on_host(_ENCRYPTION_FILES.findall(manifests), manifests)):
        secrets = re.findall(r"""\bsecret["']?: *["']?([\w+/=]+)""", read(path))
        found[path] = list(map(_fingerprint, secrets))
    return found


def _public_key(label: str, block: str) -> str:
    if label == "PUBLIC KEY":
        return block
    if label.endswith("PARAMETERS"):
        return ""
    command = _TO_PUBLIC_KEY.get(label, ["pkey", "-pubout", "-passin", "pass:"])
    return run(["openssl", *command], block)


def _fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]
