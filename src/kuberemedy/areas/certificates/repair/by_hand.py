"""The steps for what kuberemedy does not renew."""

import posixpath
from collections.abc import Sequence

from kuberemedy.areas.certificates.model import uses
from kuberemedy.areas.certificates.model.holder import Leaf

FIX = "`kuberemedy fix` makes a new one, and keeps the old files."


def of_leaves(leaves: Sequence[Leaf]) -> str:
    path = leaves[0].path
    if leaves[0].use.ca:
        return FIX if len(leaves) == 1 else FIX.replace("a new one", "new ones")
    if "/rancher/" in path:
        name = path.partition("/rancher/")[2].partition("/")[0]
        return (
            f"Restart the node's {name} service, which renews its certificates as it starts. Do the"
            " servers first, one at a time."
        )
    if path.startswith("/etc/ssl/etcd/"):
        return "Run Kubespray's cluster.yml with `-e force_etcd_cert_refresh=true`."
    if path == uses.KUBELET_ROTATED_SERVING:
        return "Approve the kubelet's request with `kubectl certificate approve NAME`."
    return "Replace it with a new one from the same CA."


def of_a_ca(path: str) -> str:
    if not path.startswith(f"{uses.PKI}/"):
        return (
            "Rotate the CA with the tool that made the cluster. For k3s and RKE2 that is"
            " `certificate rotate-ca`."
        )
    key = path.removesuffix(".crt") + ".key"
    return "\n".join(
        [
            "Extend the CA with its own key, so that all that it has signed stays valid.",
            f"1. On one control-plane node: cp -p {path} {path}.old && openssl x509 -in {path}.old"
            f" -signkey {key} -days 3650 -out {path}",
            f"2. Copy the new {posixpath.basename(path)} to each node that has {path}.",
            "3. Run `kuberemedy fix`. It renews what has expired, and updates the kubeconfigs.",
            "4. Restart each kubelet and static pod, one node at a time, and then the other pods.",
        ]
    )


def with_an_external_ca(leaves: Sequence[Leaf], ca: str) -> str:
    names = " ".join(leaf.name for leaf in leaves)
    return (
        f"No node that was read has the key of {ca}, so the CA is external, and nothing was"
        " changed. On the node, run `kubeadm certs generate-csr --kubeconfig-dir /root/new"
        " --cert-dir /root/new/pki --config KUBEADM_CONFIG`. Have your CA sign the requests for"
        f" {names}. Install each with its new key, and restart the kubelet and the static pods."
    )
