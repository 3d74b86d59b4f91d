"""The timeline command: a release's life under each version of Helm."""

from argparse import Namespace
from dataclasses import dataclass

from kuberemedy import render
from kuberemedy.cli.reading import snapshot_of
from kuberemedy.errors import InputError
from kuberemedy.findings import Report
from kuberemedy.hooks import area, comparison
from kuberemedy.hooks.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Timelines(Report):
    releases: list[comparison.Comparison]


def run(arguments: Namespace) -> tuple[Timelines, list[str]]:
    snapshot, unread = snapshot_of(arguments, "hooks")
    unread += [each for each in area.examine(snapshot).findings if each.id == "hooks.unread"]
    found = [comparison.of(name, subject) for name, subject in area.subjects(snapshot)]
    if not found:
        raise InputError(unread[0].summary if unread else "No release with a Helm hook was found.")
    judged = Settings.read(snapshot.variables).judged
    lines = [line for each in found for line in (*comparison.lines(each, judged), "")]
    result = Timelines(findings=unread, releases=found)
    return result, lines + render.result(result) if unread else lines[:-1]
