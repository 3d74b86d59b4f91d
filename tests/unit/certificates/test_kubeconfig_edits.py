import pytest
from ansible_collections.kuberemedy.k8s.plugins.module_utils.certificates import leaves, pairs

START = "server: https://a\nusers:\n- user:\n    "


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("client-key-data: b2xk\n", "client-key-data: bmV3\n"),
        ("client-key-data: b2xk # ours\r\n", "client-key-data: bmV3 # ours\r\n"),
        ("client-key: /a.key\n", "client-key-data: bmV3\n"),
        ('"client-key-data": "b2xk",\n', '"client-key-data": "bmV3",\n'),
        ("client-key-data: \nkind: Config\n", "client-key-data: bmV3\nkind: Config\n"),
        ("client-key-data:\n", "client-key-data: bmV3\n"),
        ('client-key-data: ""\n', 'client-key-data: "bmV3"\n'),
    ],
)
def test_a_key_takes_the_old_ones_place(tmp_path, old, new):
    (file := tmp_path / "kubelet.conf").write_text(START + old)
    config = pairs.Kubeconfig(str(file))
    assert leaves._with_field(START + old, config, "client-key-data", "bmV3") == START + new
