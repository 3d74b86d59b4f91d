"""What a new certificate says. The order is for module_utils/certificates/leaves.py."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from kuberemedy.areas.certificates.model import uses
from kuberemedy.areas.certificates.model.holder import Holder, Leaf
from kuberemedy.core.errors import NoRepairError
from kuberemedy.kube import reissuing, x509
from kuberemedy.kube.x509 import Certificate

NODE_PREFIX = "system:node:"
_CURVES = {"secp256r1": "prime256v1"}


def node_name(node: Holder) -> str:
    """The name under which its kubelet logs in."""
    leaf = node.leaf(uses.KUBELET)
    name = x509.common_name(leaf.chain[0]) if leaf and leaf.chain else ""
    return name.removeprefix(NODE_PREFIX) if name.startswith(NODE_PREFIX) else node.facts.node_name


def of(node: Holder, leaf: Leaf, more_names: Sequence[str], now: datetime) -> dict[str, Any]:
    old, config = leaf.certificate, leaf.kubeconfig
    is_trusted = bool(leaf.chain and x509.trust_path(leaf.chain, node.bundle(leaf.use.ca)))
    keeps_key = is_trusted and leaf.stored.key == "matches"
    order = {
        "path": leaf.path,
        "fingerprint": old.fingerprint(hashes.SHA256()).hex() if old else "",
        "ca": leaf.use.ca,
        "public_key": reissuing.public_key(old) if old and keeps_key else "",
        "key_type": _key_type(old),
        "check": leaf.use.check,
        "url": _url(node, leaf),
        "transit": re.sub(r"\W+", "-", f"{node.host}-{leaf.name}"),
        "copies": _original(node, leaf) if leaf.use is uses.OPERATORS else "",
        "uses_store": leaf.path == uses.KUBELET
        and node.facts.rotates
        and not (config and config.file.endswith(".crt")),
        "replaces_ca": bool(config) and _trusts_another_ca(node, leaf, now),
    }
    if leaf.path == uses.KUBELET or old is None:
        # A node gets a node's identity, whatever it shows us.
        subject = f"/O=system:nodes/CN={reissuing.escaped(NODE_PREFIX + node_name(node))}"
        return order | {"subject": subject, "names": [], "usages": ["clientAuth"]}
    return order | reissuing.like(old, more_names)


def _key_type(old: Certificate | None) -> str:
    key = old.public_key() if old else None
    if isinstance(key, ec.EllipticCurvePublicKey):
        return _CURVES.get(key.curve.name, key.curve.name)
    return str(max(key.key_size if isinstance(key, rsa.RSAPublicKey) else 0, 2048))


def _url(node: Holder, leaf: Leaf) -> str:
    """Where the node itself finds the program that the certificate is tried on."""
    if leaf.path.endswith("/peer.crt"):
        named = x509.addresses(leaf.chain[0]) if leaf.chain else []
        host = next((each for each in named if each in node.facts.addresses), "127.0.0.1")
        return f"https://{f'[{host}]' if ':' in host else host}:2380"
    return f"https://127.0.0.1:{10250 if leaf.use.check == 'kubelet-client' else 2379}"


def _original(node: Holder, copy: Leaf) -> str:
    admin = node.leaf(uses.ADMIN)
    names = [x509.common_name(each.chain[0]) for each in (admin, copy) if each and each.chain]
    if (
        not node.is_server
        or len(names) != 2
        or len(set(names)) != 1
        or (copy.kubeconfig and copy.kubeconfig.file)
    ):
        raise NoRepairError(f"It is no copy of this node's {uses.ADMIN}. Ask for a new one.")
    return uses.ADMIN


def _trusts_another_ca(node: Holder, leaf: Leaf, now: datetime) -> bool:
    assert leaf.kubeconfig is not None
    trusted, served = x509.from_pem(leaf.kubeconfig.ca), x509.from_pem(leaf.kubeconfig.served)
    if not trusted:
        return False
    if x509.share_a_key(trusted, node.bundle(uses.CA)):
        return x509.is_expired(x509.best_of(trusted, now), now)
    presented = served or node.bundle(uses.API_SERVER)
    return not (presented and x509.trust_path(presented, trusted))
