"""Files laid out as k3s, RKE2 and Kubespray lay them out. None of those programs runs here."""

import pytest

from lab import Lab, kubelets
from tests.support.certificates import Pair

pytestmark = pytest.mark.lab


def test_each_gets_its_own_advice_and_no_key_enters_the_snapshot(cli, tmp_path):
    ca = Pair("ca", days=3000)
    expired, good = Pair("old", ca, -1), Pair("new", ca)
    files = {
        "/var/lib/rancher/k3s/server/tls/serving-kube-apiserver.crt": expired.pem + ca.pem,
        "/var/lib/rancher/k3s/server/tls/temporary-certs/old.crt": expired.pem,
        "/var/lib/rancher/rke2/agent/client-kubelet.crt": good.pem,
        "/var/lib/rancher/rke2/agent/client-kubelet.key": expired.key_pem,
        "/etc/ssl/etcd/ssl/member-oak.pem": expired.pem,
        "/etc/ssl/etcd/ssl/member-oak-key.pem": expired.key_pem,
        "/etc/ssl/etcd/ssl/member-gone.pem": expired.pem,
        "/etc/kubernetes/pki/apiserver-old.crt": expired.pem + expired.key_pem,
    }
    with Lab({"oak": ["kube_control_plane"]}) as lab:
        for path, text in files.items():
            kubelets.write(lab["oak"], path, text)
        cli("snapshot", "-i", lab.inventory, "-o", "s.json")
    assert "PRIVATE" not in (tmp_path / "s.json").read_text()
    plan = cli("plan", "s.json", "--json").json
    advice = {
        (each["id"], each["subject"].rpartition("/")[2]): each["remedy"]
        for each in plan["findings"]
        if each["id"].startswith("certificates.")
    }
    assert (len(advice), plan["steps"]) == (3, [])
    assert "k3s service" in advice["certificates.expired", "serving-kube-apiserver.crt"]
    assert "rke2 service" in advice["certificates.key-mismatch", "client-kubelet.crt"]
    assert "Kubespray" in advice["certificates.expired", "member-oak.pem"]
