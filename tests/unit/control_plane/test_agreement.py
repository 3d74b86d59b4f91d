import pytest

from kuberemedy.core.snapshot import Node, Snapshot
from kuberemedy.planning.analysis import make_plan
from lab.control_plane_faults import MANIFESTS, with_flags
from tests.support import DATA

API, PKI = "kube-apiserver", "/etc/kubernetes/pki"


def node(signs="k1", accepts=("k1",), encrypts=(), change=("", "")):
    text = (DATA / f"control_plane/{API}.yaml").read_text().replace(*change)
    text = with_flags(text, API, f"--encryption-provider-config={PKI}/e.yaml") if encrypts else text
    keys = {f"{PKI}/sa.key": [signs], f"{PKI}/sa.pub": accepts, f"{PKI}/e.yaml": encrypts}
    own = {"components": {API: {"manifests": {f"{MANIFESTS}/{API}.yaml": text}}}}
    facts = {**own, "fingerprints": keys, "etcd": {"https://127.0.0.1:2379": True}}
    return Node(groups=["kube_control_plane"], facts={"control_plane": facts})


@pytest.mark.parametrize(
    ("nodes", "blamed", "flag"),
    [
        ([node(), node(), node()], "", ""),
        ([node("k2", ["k1", "k2"]), node("k1", ["k2", "k1"])], "", ""),
        ([node(), node("k2", ["k2"]), node()], "b", "service-account-key-file"),
        ([node(), node(), node("k1", ["k2"])], "c", "service-account-key-file"),
        ([node("k2")], "a", "service-account-key-file"),
        (
            [node(change=("10.96.0.0", "10.80.0.0")), node(), node()],
            "a",
            "service-cluster-ip-range",
        ),
        ([node(), node(change=("cluster.local", "other"))], "ab", "service-account-issuer"),
        ([node(encrypts=["e1", "e2"]), node(encrypts=["e2", "e1"])], "", ""),
        ([node(encrypts=["e1"]), node(encrypts=["e1"]), node()], "c", "encryption-provider-config"),
    ],
)
def test_the_odd_node_is_blamed_and_a_rotation_is_no_fault(nodes, blamed, flag):
    plan = make_plan(
        Snapshot(taken="", nodes=dict(zip("abc", nodes, strict=False))), ["control-plane"]
    )
    assert [(each.host, each.subject) for each in plan.errors] == [
        (h, f"{API}/--{flag}") for h in blamed
    ]


def test_on_one_node_the_two_files_are_named():
    (error,) = make_plan(Snapshot(taken="", nodes={"a": node("k2")}), ["control-plane"]).errors
    assert error.summary.startswith(f"{PKI}/sa.pub does not hold the public key of {PKI}/sa.key")
