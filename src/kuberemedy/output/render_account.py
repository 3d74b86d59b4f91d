"""What was and was not checked, as lines of text."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from kuberemedy.core import grouping
from kuberemedy.core.findings import Outcome, Report
from kuberemedy.core.wording import count

_MOST_FILES = 5
# With more files than this, the input is a bundle, and its long path is given only once.
_BUNDLE_FILES = 20
_PART = re.compile(r", (?=list \d+$|log of )")


def in_full(report: Report) -> Iterator[str]:
    yield from (f"Checked: {text}" for text in report.checked)
    yield from _absent(report.account)
    yield from (f"Not checked: {text}." for text in _not_checked(report.account))


def in_brief(report: Report) -> Iterator[str]:
    """At most three lines."""
    bundle, account = _in_a_bundle(report.account)
    places = [
        f"{preposition} {bundle if bundle and kind == 'file' else _named(names, 4)}"
        for kind, preposition in (("host", "on"), ("cluster", "at"), ("file", "in"))
        if (names := _checked(account, kind))
    ]
    if areas := _checked(account, "area"):
        yield f"Checked: {', '.join(filter(None, [*areas, ' and '.join(places)]))}."
    yield from _absent([each for each in account if each.kind != "part"])
    if gaps := list(_not_checked(account)):
        yield f"Not checked: {'; '.join(gaps)}."


def is_of_a_whole_cluster(report: Report) -> bool:
    """`health` does not count, since `--only` adds it to some areas."""
    areas = {each.name for each in report.account if each.kind == "area"} - {"health"}
    return _is_live(report.account) and len(areas) > 1


def is_empty(report: Report) -> bool:
    """Whether something was given, and no area checked any of it."""
    return bool(report.account) and not _checked(report.account, "area")


def _in_a_bundle(account: list[Outcome]) -> tuple[str, list[Outcome]]:
    """The bundle, if the files are one. Then those that ended alike are only counted."""
    files = [each for each in account if each.kind == "file"]
    if len(files) <= _BUNDLE_FILES or not (bundle := _folder_of([each.name for each in files])):
        return "", account
    counted = [
        replace(same[0], name=count(len(same), _noun(same[0].name, bundle)))
        if same[1:]
        else replace(same[0], name=same[0].name.removeprefix(bundle).lstrip("/, "))
        for same in grouping.by(files, lambda each: (each.state, each.reason))
    ]
    return bundle, [*(each for each in account if each.kind != "file"), *counted]


def _folder_of(names: Sequence[str]) -> str:
    """Or the one file that they all are parts of."""
    with suppress(ValueError):  # Some are absolute, and some are not.
        return os.path.commonpath([_PART.split(name)[0] for name in names])
    return ""


def _noun(name: str, folder: str) -> str:
    return "part" if _PART.match(name, len(folder)) else "file"


def _is_live(account: Sequence[Outcome]) -> bool:
    return any(each.kind in ("host", "cluster") for each in account)


def _absent(account: Sequence[Outcome]) -> Iterator[str]:
    # Nobody expects a ruleset to hold Helm hooks, so with files it is the files that are named.
    kinds = ("area", "host", "part", "file") if _is_live(account) else ("file",)
    absent = [each for each in account if each.state == "absent" and each.kind in kinds]
    if absent:
        yield f"Nothing to check: {'; '.join(_by_reason(absent))}."


def _not_checked(account: Sequence[Outcome]) -> Iterator[str]:
    return _by_reason([each for each in account if each.state == "not-checked"])


def _by_reason(outcomes: Sequence[Outcome]) -> Iterator[str]:
    for same in grouping.by(outcomes, lambda each: each.reason):
        # A host that is left out may be a node, so each is named.
        most = len(same) if same[0].kind in ("area", "host") else _MOST_FILES
        yield f"{_named([each.name for each in same], most)} ({same[0].reason})"


def _named(names: Sequence[str], most: int) -> str:
    """A bundle has hundreds of files, with long paths."""
    if len(names) > max(most, _MOST_FILES) and (folder := _folder_of(names)):
        return f"{len(names)} {_noun(names[0], folder)}s of {folder}"
    return grouping.hosts(names, most)


def _checked(account: Sequence[Outcome], kind: str) -> list[str]:
    return [each.name for each in account if (each.kind, each.state) == (kind, "checked")]
