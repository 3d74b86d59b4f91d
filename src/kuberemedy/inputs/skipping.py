"""Why a file that no area reads was skipped, and whether it may hide a fault."""

import bz2
import gzip
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from kuberemedy.core import limits
from kuberemedy.core.snapshot import SkippedFile
from kuberemedy.core.text import decode

PACKED = "it is compressed or an archive; unpack it"
ONLY_IF_NAMED = "a hidden file or a README is read only if named"
_UNRELATED = "not a kind of file that kuberemedy reads"

# What people save during an outage, in a form that lacks what a diagnosis needs.
_SUMMARIES = {
    r"^[> \t]*Status: inactive\s*$|^Added user rules \(see 'ufw status'": (
        "it does not show which rules are loaded; give the output of `iptables-save`"
    ),
    r"^[ \t]*(?:icmp-block-inversion|ingress-zones): "
    r"|<zone\b[^>]{0,99}>\s*<(?:short|service|port)": (
        "a firewalld policy or a zone's file does not show all rules; give the output of"
        " `nft list ruleset` and of `iptables-save`"
    ),
    r"^NAME(?:SPACE +NAME)? +(?:READY +STATUS|STATUS +ROLES)\b": (
        "kubectl's table leaves out most fields; give the output of `kubectl get -o yaml`"
    ),
    r"^https?://\S+:2379 is unhealthy|\bID +\| +STATUS +\| +NAME +\| +PEER ADDRS": (
        "etcdctl's output is not read; give etcd's manifest and log"
    ),
    r"\A.{0,300}(?:\(you must be root\)|(?:tables[\w-]*|nft|sudo): (?:command )?not found)"
    r"|\A(?:sudo: a (?:password|terminal) is required|ssh: (?:connect to|Could not resolve))": (
        "the command that made it failed; run it again, as root"
    ),
    r"(?i:\A(?=[\s\S]*?^kind: *\w)(?=[\s\S]*?^apiversion: *\w))": (
        "Kubernetes would refuse it; check the capitals in `apiVersion`, `kind` and the kind's name"
    ),
}
_PROSE = (".md", ".rst", ".adoc")
_FIREWALL_SUMMARY = re.compile(r"Status: active|To +Action +From|rich rules:")
_MORE_THAN_A_SUMMARY = re.compile(r"\*filter|-P INPUT |Chain INPUT |\bhook input |apiVersion")
_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
# zstd, 7-Zip and LZ4, which Python cannot open.
_CLOSED = (b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"\x04\x22\x4d\x18")
_SUGGESTIVE_NAME = re.compile(r"tables|nft|rules|firewall|ufw|ipset|etcd|kubelet|manifests")
_CAPTURE = re.compile(r"ip6?tables|\bnft|ufw|\.rules$|rules\.v[46]$|etcd.*\.(?:log|ya?ml)$")
_HEAD_BYTES, _MOST_MEMBERS = 256 * 1024, 500
_DAMAGE = (OSError, EOFError, RuntimeError, ValueError, zlib.error, lzma.LZMAError)


def explained(path: Path, is_read: Callable[[str], bool]) -> SkippedFile:
    """`is_read` says whether an area would read a text."""
    head = _head(path, _HEAD_BYTES)
    if is_packed(path):
        if _packs_evidence(path, head, is_read):
            return SkippedFile(str(path), PACKED, True)
        return SkippedFile(str(path), _UNRELATED)
    if not head.strip() and _CAPTURE.search(path.name):
        why = "it is empty, or cannot be opened; if a command made it, run that as root"
        return SkippedFile(str(path), why, True)
    # Prose and scripts quote such output as examples.
    why = "" if path.suffix in _PROSE else why_not_judged(decode(head))
    return SkippedFile(str(path), why or _UNRELATED, bool(why))


def is_example(path: Path, text: str) -> bool:
    """Whether it is a page, such as a runbook, that only quotes ufw's or firewalld's summary."""
    is_quoted = path.suffix in _PROSE and _FIREWALL_SUMMARY.search(text)
    return bool(is_quoted) and not _MORE_THAN_A_SUMMARY.search(text)


def links_in(folder: Path, is_read: Callable[[str], bool]) -> Iterator[SkippedFile]:
    """The links that are broken, or that point to a folder outside this one. None is followed."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name[0] != "."]
        for link in (Path(parent, name) for name in sorted([*folders, *names])):
            if not link.is_symlink() or link.is_file():
                continue
            if not link.is_dir():
                is_evidence = bool(_CAPTURE.search(link.name))
                yield SkippedFile(str(link), "it is a link that leads to no file", is_evidence)
            elif not link.resolve().is_relative_to(folder.resolve()):
                files = (Path(at, name) for at, _, within in os.walk(link) for name in within)
                texts = (decode(_head(f, _HEAD_BYTES)) for f in islice(files, _MOST_MEMBERS))
                why = "it is a link to another folder; name that folder too"
                yield SkippedFile(str(link), why, any(is_read(t) for t in texts if "\0" not in t))


def is_packed(path: Path) -> bool:
    head = _head(path, 262)
    return head.startswith((*_OPENERS, *_CLOSED, b"PK\3\4")) or head[257:] == b"ustar"


def why_not_judged(text: str) -> str:
    """What to give instead of this text. Empty if the text is not about a cluster."""
    head = text[:_HEAD_BYTES]
    return next((why for sign, why in _SUMMARIES.items() if re.search(sign, head, re.M)), "")


def _head(path: Path, size: int) -> bytes:
    """Empty for a pipe, which can be read only once."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(size)
    return b""


def _packs_evidence(path: Path, head: bytes, is_read: Callable[[str], bool]) -> bool:
    members: dict[str, str] = {}
    with suppress(*_DAMAGE, tarfile.TarError, zipfile.BadZipFile):
        for name, content in islice(_members(path, head), _MOST_MEMBERS):
            members[name] = decode(content)
    if any(Path(name).name == "Chart.yaml" for name in members):
        return False  # A packaged chart is read only if it is named.
    if not members:
        return bool(_SUGGESTIVE_NAME.search(path.name))
    texts = (text for name, text in members.items() if not name.endswith(".md"))
    return any(is_read(text) or why_not_judged(text) for text in texts if "\0" not in text)


def _members(path: Path, head: bytes) -> Iterator[tuple[str, bytes]]:
    if head.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                with archive.open(name) as member:
                    yield name, member.read(_HEAD_BYTES)
    elif tarfile.is_tarfile(path):
        with tarfile.open(path) as tar:
            for info in tar:
                if info.isfile() and (content := tar.extractfile(info)):
                    yield info.name, content.read(_HEAD_BYTES)
                if info.offset_data + info.size > limits.TEXT_BYTES:
                    return
    else:
        for opener in (each for magic, each in _OPENERS.items() if head.startswith(magic)):
            with opener(path, "rb") as stream:
                yield path.stem, stream.read(_HEAD_BYTES)
