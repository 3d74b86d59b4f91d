"""The text of one file, decoded and cleaned. It imports little, so that `trace` starts quickly."""

import os
import re
import sys
from collections.abc import Callable

from kuberemedy.core import storage
from kuberemedy.core.snapshot import Document
from kuberemedy.core.text import decode
from kuberemedy.inputs import pastes

STANDARD_INPUT = "standard input"
_LIST_END = re.compile(r"\nkind: List\n(metadata:.*\n(  .*\n)*)?\s*\Z")
_JSON_LIST = re.compile(r'\{\n +"(?:kind": "\w+List"|apiVersion": "v1",\n +"items")')
_OWN_FORMAT = re.compile(r'\s*\{.*?"format":\s*"(kuberemedy\.\w+)"', re.DOTALL)


def read_document(path: str | os.PathLike[str]) -> Document:
    """If the file is a paste that holds several things, the first of them."""
    name, data = read_input(path)
    if b"\0" in data[:512] or not data[:32].isascii():
        from kuberemedy.inputs import archives

        data = archives.decompressed(data, name) if archives.is_packed(data) else data
    return parts_of(name, data, is_log=lambda _: False)[0]


def read_input(path: str | os.PathLike[str]) -> tuple[str, bytes]:
    """Its name and its content."""
    if str(path) == "-":
        return STANDARD_INPUT, storage.read_stream(sys.stdin.buffer, STANDARD_INPUT)
    return str(path), storage.read_bytes(path)


def parts_of(
    name: str, data: bytes, is_log: Callable[[str], bool], *, may_be_pasted: bool = True
) -> list[Document]:
    """`is_log` recognises the logs that must keep the journal's prefixes."""
    whole = Document(name, decode(data))
    if is_own_format(whole.text) or "\0" in whole.text[:4096]:
        return [whole]
    if not may_be_pasted and "\n" in whole.text:
        from kuberemedy.kube import manifests

        manifests.require_indentation(whole.text, name)
        return [whole]
    return [
        Document(f"{name}, part {number}" if number > 1 else name, text, text != whole.text)
        for number, text in enumerate(pastes.parts(whole.text, name, is_log), 1)
    ]


def is_own_format(text: str) -> bool:
    """Whether it is a snapshot or a plan."""
    return bool(_OWN_FORMAT.match(text))


def is_kubectl_list(text: str) -> bool:
    """Whether all of it is the output of `kubectl get`, which may be too long to search."""
    if _JSON_LIST.match(text):
        return text.find("\n}") == len(text.rstrip()) - 2
    return text.startswith("apiVersion: v1\nitems:\n") and bool(_LIST_END.search(text[-200:]))
