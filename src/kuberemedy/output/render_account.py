"""What was and was not checked, as lines of text."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from kuberemedy.core import grouping
from kuberemedy.core.findings import Outcome, Report

_MOST_FILES = 5


def in_full(report: Report) -> Iterator[str]:
    yield from (f"Checked: {text}" for text in report.checked)
    yield from _absent(report.account)
    yield from (f"Not checked: {text}." for text in _not_checked(report.account))


def in_brief(report: Report) -> Iterator[str]:
    """At most three lines."""
    account = report.account
    places = [
        f"{preposition} {_named(names, 4)}"
        for kind, preposition in (("host", "on"), ("cluster", "at"), ("file", "in"))
        if (names := _checked(account, kind))
    ]
    if areas := _checked(account, "area"):
        yield f"Checked: {', '.join(filter(None, [*areas, ' and '.join(places)]))}."
    yield from _absent([each for each in account if each.kind != "part"])
    if gaps := list(_not_checked(account)):
        yield f"Not checked: {'; '.join(gaps)}."


def is_of_a_whole_cluster(report: Report) -> bool:
    return _is_live(report.account) and sum(each.kind == "area" for each in report.account) > 1


def is_empty(report: Report) -> bool:
    """Whether something was given, and no area checked any of it."""
    return bool(report.account) and not _checked(report.account, "area")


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
    if len(names) > max(most, _MOST_FILES):
        with suppress(ValueError):  # Some are absolute, and some are not.
            if folder := os.path.commonpath([os.path.dirname(name) for name in names]):
                return f"{len(names)} files of {folder}"
    return grouping.hosts(names, most)


def _checked(account: Sequence[Outcome], kind: str) -> list[str]:
    return [each.name for each in account if (each.kind, each.state) == (kind, "checked")]
