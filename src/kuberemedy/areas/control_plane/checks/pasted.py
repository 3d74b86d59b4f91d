"""Stands in for a program that cannot be asked, from the names in vocabulary.toml."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from kuberemedy.areas.control_plane.model.component import Component
from kuberemedy.areas.control_plane.model.facts import Answer
from kuberemedy.kube import preflight, refusals
from kuberemedy.kube.refusals import Refusal, Vocabulary
from kuberemedy.kube.staticpod import flags


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads((Path(__file__).parents[1] / "model/vocabulary.toml").read_text("utf-8"))


def known_flags(own: Component) -> Vocabulary:
    return Vocabulary([*_table()["common"]["flags"].split(), *_table()[own.name]["flags"].split()])


def answer(own: Component) -> tuple[Answer, list[str]]:
    """What is certainly refused, and the names that only the real program could judge."""
    assert own.container is not None
    tag, known = re.search(r":v1\.(\d+)", own.container.image), known_flags(own)
    removed = preflight.removals(own.name) | preflight.removals("plugins")
    # By name, whether this version has lost it. With no version in the image's tag, that is open.
    is_gone = {name: int(tag[1]) >= since for name, since in removed.items() if tag}
    found, unknown, choices = [], [], {}
    for name in _unlisted_flags(own, known):
        is_typo = "experimental-" not in name and refusals.of_flag(name, known, ()).replacement
        if is_gone.get(name[2:], is_typo):
            since = removed.get(name[2:])
            why = f"it was removed in 1.{since}" if since else "no version accepts it in that form"
            found.append(Refusal(kind="flag", name=name, message=why))
        elif name[2:] not in is_gone:
            unknown.append(name)
    for flag, listed in _table()[own.name].get("choices", {}).items():
        choices[flag] = listed.split()
        for item in sorted(set(own.flags.get(flag, "").split(",")) - {"", *choices[flag]}):
            if not is_gone.get(item, refusals.of_choice(item, choices[flag]).replacement):
                choices[flag].append(item)
                unknown += [] if item in is_gone else [item]
    gates = [each.partition("=")[0] for each in own.flags.get("feature-gates", "").split(",")]
    said = Answer(known=Vocabulary(known.flags, [], choices), refusals=found)
    return said, [*unknown, *filter(None, gates)]


def _unlisted_flags(own: Component, known: Vocabulary) -> list[str]:
    values = {i for each in flags.find(own.arguments) for i in range(each.start + 1, each.end)}
    names = (a.partition("=")[0].strip() for i, a in enumerate(own.arguments) if i not in values)
    listed = {"-v", *(f"--{each}" for each in known.flags)}
    return [name for name in names if name not in listed]
