"""The node's side: reading a unit, and editing one line."""

import pytest
from ansible_collections.kuberemedy.k8s.plugins.module_utils.host import services
from ansible_collections.kuberemedy.k8s.plugins.module_utils.node import places


@pytest.mark.parametrize(
    ("text", "old", "new", "expected"),
    [
        ('A="--x=1 --y=2"\n', "--x", "", 'A="--y=2"\n'),
        ('A="--y=2 --x 1"\r\n', "--x", "", 'A="--y=2"\r\n'),
        ('A="--x"\n', "--x", "", 'A=""\n'),
        ('A="--x-y=1 --x=2"', "--x", "--z", 'A="--x-y=1 --z=2"'),
        ('Environment="A=--x=1" "B=--y"\n', "--x", "", 'Environment="A=" "B=--y"\n'),
        ('off = ["cri", "a"] # why\n', '"cri"', "", 'off = ["a"] # why\n'),
        ('off = ["a", "cri"]\n', '"cri"', "", 'off = ["a"]\n'),
        ("  --x=1 \\\n  --y=2\n", "--x", "", "  --y=2\n"),
        ("path: /a/b # not /a/b\n", "/a/b", "/c", "path: /c # not /a/b\n"),
    ],
)
def test_only_that_word_changes(text, old, new, expected):
    assert places.edited(text, [{"file": "f", "line": 1, "old": old, "new": new}]) == expected


def test_a_comment_is_no_place(tmp_path):
    (file := tmp_path / "flags").write_text('# --x=0\nA="--y" # --x\nB="--x=1 --token=SECRET"\n')
    assert places.of_word("--x", [str(file)]) == [{"file": str(file), "line": 3, "text": "--x"}]


def test_a_unit_as_kubespray_writes_it(tmp_path):
    (file := tmp_path / "kubelet.env").write_text('V="--v=2"\n# B="--no"\nB="--a=1 \\\n--b=2"\n')
    unit = f"Environment=V=--v=0 N=oak\nEnvironmentFile=-{file}\nExecStart=/old\nExecStart=\n"
    unit += "ExecStart=/usr/local/bin/kubelet \\\n\t\t$V \\\n\t\t$B $UNSET --name=${N}\n"
    words = ["/usr/local/bin/kubelet", "--v=2", "--a=1", "--b=2", "--name=oak"]
    assert services.command(unit) == (words, [str(file)])
