"""Stands in for a program that cannot be asked, from the names in vocabulary.toml."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from kuberemedy.areas.control_plane.model.component import Component
from kuberemedy.areas.control_plane.model.facts import Answer
from kuberemedy.kube import refusals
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
    table, tag = _table(), re.search(r":v1\.(\d+)", own.container.image)
    minor, entry = int(tag[1]) if tag else 0, table[own.name]
    removed = {name: since for name, since in table["removed"].items() if 0 < since <= minor}
    known = known_flags(own)
    found, unknown = [], []
    values = {i for each in flags.find(own.arguments) for i in range(each.start + 1, each.end)}
    for index, argument in enumerate(own.arguments):
        name = argument.partition("=")[0].strip()
        if index in values or name in ("-v", *(f"--{each}" for each in known.flags)):
            continue
        if name[2:] in removed:
            found.append(
                Refusal(kind="flag", name=name, message=f"it was removed in 1.{removed[name[2:]]}")
            )
        elif name[2:] in table["removed"] and minor:
            continue
        elif (
            not name.startswith("--experimental-") and refusals.of_flag(name, known, ()).replacement
        ):
            found.append(Refusal(kind="flag", name=name, message="no version has a flag like that"))
        else:
            unknown.append(name)
    choices = {}
    for flag, listed in entry.get("choices", {}).items():
        given = [each for each in own.flags.get(flag, "").split(",") if each not in listed.split()]
        doubtful = [
            each
            for each in given
            if each
            and each not in removed
            and not refusals.of_choice(each, listed.split()).replacement
        ]
        unknown += (each for each in doubtful if each not in table["removed"] or not minor)
        choices[flag] = [*listed.split(), *doubtful]
    gates = [
        each.partition("=")[0] for each in own.flags.get("feature-gates", "").split(",") if each
    ]
    return Answer(known=Vocabulary(known.flags, [], choices), refusals=found), [*unknown, *gates]
