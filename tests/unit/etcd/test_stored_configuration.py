import base64
from types import SimpleNamespace

import pytest
from ansible_collections.kuberemedy.k8s.plugins.module_utils.etcd import views

TEXT = "etcd:\n  local: {}\n".ljust(300, "#")
STORED = b"k8s\0\n\x14ClusterConfiguration\x12\xac\x02" + TEXT.encode() + b'\x1a\0"\0'


@pytest.mark.parametrize(
    ("value", "text"), [(STORED, TEXT), (b"k8s:enc:aescbc:v1:key:\x81\xfe", ""), (b"", "")]
)
def test_kubeadms_configuration_is_cut_out_of_its_protobuf(value, text):
    """The client STANDS IN for etcd."""
    client = SimpleNamespace(keys=lambda *_, **__: {"kvs": [{"value": base64.b64encode(value)}]})
    assert views.kubeadm_configuration(client) == text
