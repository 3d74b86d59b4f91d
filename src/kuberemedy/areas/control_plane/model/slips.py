"""Slips of the hand in a manifest's YAML that have one reading, and the text without them."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher

from kuberemedy.kube.spelling import closest
from kuberemedy.kube.staticpod import validation
from kuberemedy.kube.staticpod.document import ManifestError, parse
from kuberemedy.kube.yaml.strings import set_scalar
from kuberemedy.kube.yaml.tree import Node

_FLAG_LINE = re.compile(r"(?m)^([ \t]*-?[ \t]*)(--\w[^\r\n]*)(\r?)$")
_NEXT_FLAG = re.compile(r" +(?:- *)?(?=--\w[\w-]*(?![^=\s]))")
_MOST_SLIPS = 20


@dataclass(frozen=True)
class Slip:
    subject: str
    line: int | None
    # What is wrong, as a clause.
    cause: str
    remedy: str
    # It changes the arguments that the program gets.
    is_in_a_flag: bool = False


def corrected(text: str, program: str) -> tuple[str, list[Slip]]:
    text, found = _with_a_line_for_each_flag(text)
    with suppress(ManifestError):
        while len(found) < _MOST_SLIPS and (first := next(_in_the_tree(text, program), None)):
            text = first[0]
            found.append(first[1])
    return text, found


def _with_a_line_for_each_flag(text: str) -> tuple[str, list[Slip]]:
    """YAML refuses a flag with another indent, or takes it for more of the flag above."""
    leads = Counter(each[1] for each in _FLAG_LINE.finditer(text)).most_common(1)
    if not (leads and re.fullmatch(" *- +", leads[0][0]) and _has_a_misplaced_flag(text)):
        return text, []
    lead, found = leads[0][0], []

    def aligned(line: re.Match[str]) -> str:
        flags = [line[2]] if " #" in line[2] else _NEXT_FLAG.split(line[2])
        for flag in flags if line[1] != lead else flags[1:]:
            name, number = flag.partition("=")[0], text.count("\n", 0, line.start()) + 1
            cause = f"{name} is not written as an item of the list of flags"
            remedy = f"Give {name} a line of its own, with the same indent and dash as the others."
            found.append(Slip(name, number, cause, remedy, is_in_a_flag=True))
        return "\n".join(lead + flag + line[3] for flag in flags)

    return _FLAG_LINE.sub(aligned, text), found


def _has_a_misplaced_flag(text: str) -> bool:
    try:
        containers = parse("", text)["spec"]["containers"].items
    except ManifestError:
        return True
    words = [word.text for c in containers for key in ("command", "args") for word in c[key].items]
    is_script = "-c" in words
    return not is_script and any(w.startswith("---") or _NEXT_FLAG.search(w) for w in words)


def _in_the_tree(text: str, program: str) -> Iterator[tuple[str, Slip]]:
    """Each with the text in which that one is corrected."""
    root = parse("", text)
    for node, written, meant in validation.misspelt_fields(root):
        line = text.count("\n", 0, node.key_start) + 1
        rest = text[node.key_start :].replace(written, meant, 1)
        slip = Slip(
            written, line, f"the field `{written}:` is misspelt", f"Write it as `{meant}:`."
        )
        yield text[: node.key_start] + rest, slip
    for node, what, right in _values(root, program):
        if node.text and right and node.text != right:
            cause = f"the {what} is {node.text} instead of {right}"
            slip = Slip(node.text, node.line, cause, f"Write it as {right}.")
            yield set_scalar(text, node, right), slip


def _values(root: Node, program: str) -> Iterator[tuple[Node, str, str | None]]:
    """Values that can be mistyped, each with its name and with what it must be."""
    spec = root["spec"]
    if spec["containers"].items:
        yield root["kind"], "kind", "Pod"
        yield root["apiVersion"], "apiVersion", "v1"
    for node in spec.walk():
        for key, choices in validation.CHOICES.items():
            yield node[key], key, closest(node[key].text, choices.split())
    folders = {each["name"].text: each["hostPath"]["path"].text for each in spec["volumes"].items}
    for container in spec["containers"].items:
        words = container["command"].items + container["args"].items
        if container["command"].items and program in container["image"].text:
            directory, command = posixpath.split(words[0].text)
            is_versioned = re.fullmatch(rf"{program}-[\d.]+", command)
            if SequenceMatcher(None, command, program).ratio() > 0.8 and not is_versioned:
                yield words[0], "command", posixpath.join(directory, program)
        for mount in container["volumeMounts"].items:
            name, path = mount["name"], mount["mountPath"]
            yield name, "name in a volumeMount", closest(name.text, folders)
            folder = folders.get(name.text, "")
            if _is_used(folder, words) and not _is_used(path.text, words):
                yield path, "mountPath", closest(path.text, [folder])


def _is_used(path: str, words: list[Node]) -> bool:
    return bool(path) and any(f"={path.rstrip('/')}/" in f"{each.text}/" for each in words)
