import json

import pytest
from ansible_collections.kuberemedy.k8s.plugins.module_utils.node import facts


@pytest.mark.parametrize(
    ("config", "missing"),
    [
        ({"plugins": [{"type": "ptp"}, {"type": "portmap"}]}, ["portmap"]),
        ({"type": "bridge", "ipam": {"type": "built-in"}}, ["bridge"]),
        ({"type": "ptp"}, []),
        ({"plugins": None}, []),
        ([], []),
    ],
)
def test_the_programs_that_a_cni_file_names_must_exist(tmp_path, config, missing):
    (tmp_path / "10-a.conflist").write_text(json.dumps(config))
    (tmp_path / "ptp").touch()
    found = facts._cni(str(tmp_path), ["/absent", str(tmp_path)])
    assert found["missing"] == [f"/absent/{name}" for name in missing]
