"""Why a file that no area reads was skipped, and whether it may hide a fault."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from kuberemedy.core import limits
from kuberemedy.core.errors import InputError
from kuberemedy.core.snapshot import SkippedFile
from kuberemedy.core.text import decode
from kuberemedy.inputs import archives, instead

ONLY_IF_NAMED = "a hidden file or a README is read only if named"
UNRELATED = "not a kind of file that kuberemedy reads"

_PROSE = (".md", ".rst", ".adoc")
_FIREWALL_SUMMARY = re.compile(r"Status: active|To +Action +From|rich rules:")
_MORE_THAN_A_SUMMARY = re.compile(r"\*filter|-P INPUT |Chain INPUT |\bhook input |apiVersion")
_SUGGESTIVE_NAME = re.compile(
    r"tables|nft|rules|firewall|ufw|ipset|etcd|kubelet|manifests|bundle|dump"
)
_BUNDLED = re.compile(r"(?:^|/)cluster-resources/")
_CAPTURE = re.compile(r"ip6?tables|\bnft|ufw|\.rules$|rules\.v[46]$|etcd.*\.(?:log|ya?ml)$")
HEAD_BYTES, _MOST_MEMBERS = 256 * 1024, 500


def explained(name: str, head: bytes) -> SkippedFile:
    path = Path(name)
    if not head.strip() and _CAPTURE.search(path.name):
        why = "it is empty, or cannot be opened; if a command made it, run that as root"
        return SkippedFile(name, why, True)
    # Prose and scripts quote such output as examples.
    why = "" if path.suffix in _PROSE else why_not_judged(decode(head))
    return SkippedFile(name, why or UNRELATED, bool(why))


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
                texts = (decode(head_of(f)) for f in islice(files, _MOST_MEMBERS))
                why = "it is a link to another folder; name that folder too"
                yield SkippedFile(str(link), why, any(is_read(t) for t in texts if "\0" not in t))


def why_not_judged(text: str) -> str:
    """What to give instead of this text. Empty if the text is not about a cluster."""
    return instead.what_to_give(text[:HEAD_BYTES])


def head_of(path: Path, size: int = HEAD_BYTES) -> bytes:
    """Empty for a pipe, which can be read only once."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(size)
    return b""


def unpacked_nothing(name: str, why: str) -> SkippedFile:
    """For a file in a folder that cannot be unpacked. Only its name says what it may hold."""
    is_evidence = bool(_SUGGESTIVE_NAME.search(Path(name).name))
    return SkippedFile(name, why if is_evidence else UNRELATED, is_evidence)


def peeked(path: Path, is_read: Callable[[str], bool]) -> SkippedFile | None:
    """Why a packed file in a folder is not read. None for one compressed file that is.

    An archive there may be a backup, whose old manifests must not replace those beside it.
    """
    heads: dict[str, str] = {}
    try:
        with path.open("rb") as file:
            for each in islice(archives.members(file, archives.Budget(str(path))), _MOST_MEMBERS):
                heads[each.name] = decode(each.read(HEAD_BYTES))
                if each.size > limits.TEXT_BYTES:
                    break
    except (InputError, OSError) as error:
        if not heads:
            return unpacked_nothing(str(path), str(error))
    texts = (text for name, text in heads.items() if not name.endswith(".md") and "\0" not in text)
    is_chart = any(Path(name).name == "Chart.yaml" for name in heads)
    is_evidence = any(_BUNDLED.search(name) for name in heads) or any(
        is_read(text) or why_not_judged(text) for text in texts
    )
    if is_chart or not is_evidence:
        return SkippedFile(str(path), UNRELATED)
    if "" not in heads:
        return SkippedFile(str(path), "an archive is read only if named", True)
    if path.suffix and path.with_suffix("").is_file():
        return SkippedFile(str(path), f"{path.stem} is read in its place")
    return None
