"""Faults to put on a real cluster's certificates. No clock is changed: they are signed anew."""

import base64
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from lab import control_plane_faults, kubelets
from lab.boxes import Box
from lab.cluster import Lab
from lab.kubeadm import Kubeadm

PKI = "/etc/kubernetes/pki"
KUBELET_CONF = "/etc/kubernetes/kubelet.conf"
STORE = "/var/lib/kubelet/pki/kubelet-client-current.pem"
_EMBEDDED = re.compile(r"(?<=client-certificate-data: )\S+")
_BLOCK = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----\n", re.DOTALL)


def read(node: Box, path: str) -> x509.Certificate:
    """From a PEM file, or from a kubeconfig."""
    text = node.run(f"cat {path}")
    if embedded := _EMBEDDED.search(text):
        return x509.load_pem_x509_certificate(base64.b64decode(embedded[0]))
    return x509.load_pem_x509_certificate(
        (node.run(f"cat {STORE}") if STORE in text else text).encode()
    )


def reissue(
    cluster: Kubeadm,
    name: str,
    path: str,
    *,
    days: float = -1,
    is_foreign: bool = False,
    without: Sequence[str] = (),
) -> None:
    """The same certificate, ending that many days from now, and without those names."""
    node = cluster.lab[name]
    old, end = read(node, path), datetime.now(UTC) + timedelta(days=days)
    builder = x509.CertificateBuilder(
        old.issuer,
        old.subject,
        old.public_key(),
        x509.random_serial_number(),
        end - timedelta(days=365),
        end,
    )
    for extension in old.extensions:
        value = extension.value
        if isinstance(value, x509.SubjectAlternativeName):
            value = x509.SubjectAlternativeName(n for n in value if str(n.value) not in without)
        builder = builder.add_extension(value, extension.critical)
    key = rsa.generate_private_key(65537, 2048) if is_foreign else _key_of(cluster, old.issuer)
    pem = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    path = STORE if STORE in node.run(f"cat {path}") else path
    text = node.run(f"cat {path}")
    text = _BLOCK.sub(pem.decode(), _EMBEDDED.sub(base64.b64encode(pem).decode(), text), count=1)
    node.run(f"cat > {path}", text)


def leaves(node: Box) -> list[str]:
    listed = node.run(f"ls {PKI}/*.crt {PKI}/etcd/*.crt /etc/kubernetes/*.conf", check=False)
    return [path for path in listed.split() if not path.endswith("ca.crt")]


def expire_everything(cluster: Kubeadm) -> None:
    """As after a year, and a reboot: no old connection is left."""
    for name, node in cluster.lab.nodes.items():
        for path in leaves(node):
            reissue(cluster, name, path)
    for node in cluster.lab.nodes.values():
        node.run("systemctl stop kubelet")
        control_plane_faults.kill(node, "etcd", *control_plane_faults.PROGRAMS)
    for node in cluster.lab.nodes.values():
        node.run("systemctl start kubelet")


def all_have_expired(lab: Lab) -> None:
    expire_everything(Kubeadm(lab))


def as_after_a_join(node: Box) -> None:
    """The lab's kubelets have their certificate embedded. Real ones rotate it, in a file."""
    text = node.run(f"cat {KUBELET_CONF}")
    pair = re.findall(r"client-(?:certificate|key)-data: (\S+)", text)
    dated = STORE.replace("current", "2020-01-01-00-00-00")
    kubelets.write(node, dated, "".join(base64.b64decode(each).decode() for each in pair), "600")
    text = re.sub(r"(client-(?:certificate|key))-data: \S+", rf"\1: {STORE}", text)
    kubelets.write(node, KUBELET_CONF, text, "600")
    node.run(f"ln -s {dated} {STORE}")
    node.run("echo 'rotateCertificates: true' >> /var/lib/kubelet/config.yaml")
    flag = "--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf"
    control_plane_faults.add_kubelet_flag(node, flag)


def _key_of(cluster: Kubeadm, issuer: x509.Name) -> rsa.RSAPrivateKey:
    first = cluster.lab[cluster.members[0]]
    for ca in ("ca", "etcd/ca", "front-proxy-ca"):
        if read(first, f"{PKI}/{ca}.crt").subject == issuer:
            key = serialization.load_pem_private_key(
                first.run(f"cat {PKI}/{ca}.key").encode(), None, unsafe_skip_rsa_key_validation=True
            )
            assert isinstance(key, rsa.RSAPrivateKey)
            return key
    raise LookupError(issuer)
