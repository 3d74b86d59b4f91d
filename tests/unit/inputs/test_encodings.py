"""Bytes become text in one place, and an edited file keeps its encoding."""

import pytest

from kuberemedy.core import text

RULES = '*filter\n:INPUT DROP [0:0]\n-A INPUT -m comment --comment "café 警告" -j ACCEPT\nCOMMIT\n'
COLOURED = "".join(f"\x1b[0;32m{line}\x1b[0m\n" for line in RULES.splitlines())
HARDENED = "a:\n" + "".join("\xa0" * depth + "b:\n" for depth in range(2, 20, 2))


@pytest.mark.parametrize("content", [RULES, COLOURED, HARDENED], ids=["plain", "colour", "nbsp"])
@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["no BOM", "BOM"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_utf_form_is_read_and_written_back(content, mark, encoding):
    data = (mark + content).encode(encoding)
    assert text.decode(data) == content
    assert text.encode_like(content + "#\n", data) == data + "#\n".encode(encoding)


@pytest.mark.parametrize("padding", [b"", b"\n"], ids=["odd or even", "the other"])
def test_a_byte_that_is_not_utf_8_is_kept(padding):
    data = RULES.encode("latin-1", "replace") + padding
    assert text.decode(data).startswith("*filter\n")
    assert text.encode_like(text.decode(data), data) == data


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_a_file_that_ends_within_a_character_is_read_up_to_there(encoding):
    assert text.decode(RULES.encode(encoding) + b"\n") == RULES + "\ufffd"


@pytest.mark.parametrize("start", [b"", b"\0\0\0\1", b"\1\0\2\0", b"\0\1", b"\xff\xfe"])
def test_a_binary_file_still_looks_binary(start):
    assert "\0" in text.decode(start + bytes(range(256)) + bytes(9))
