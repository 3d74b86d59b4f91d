"""What the experiment needs to know of a fault. Nothing here asks kuberemedy what is so."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import ClassVar, Literal

from lab import Box, Lab
from lab.interruptions.controller import Command, Controller, Disk, Json, seen_from

State = Literal["old", "new", "between"]
# Whether a run has come so far.
Point = Callable[["Scenario", Command], object]
JOURNALS = "/var/lib/kuberemedy"


def event(kind: str, times: int = 1) -> Point:
    return lambda _, run: run.count(kind) >= times


def stage(name: str, times: int = 1) -> Point:
    """One that a node's step records in its work folder."""
    return lambda it, _: sum(name in each for each in it.on_nodes("*/progress.json")) >= times


class Scenario:
    area: ClassVar[str]
    groups: ClassVar[Mapping[str, Sequence[str]]] = {}
    backend: ClassVar[str] = "nft"
    # In the order in which a run passes them. Each lasts until the next.
    points: ClassVar[Mapping[str, Point]]
    interruptions: ClassVar[Sequence[str]]
    # A text in a planned change, and what someone puts in its place.
    forgery: ClassVar[tuple[str, str]]
    is_timed: ClassVar[bool] = False
    is_on_nodes: ClassVar[bool] = False
    undo_after: ClassVar[int] = 6
    code_when_fixed: ClassVar[int] = 0

    def __init__(self, lab: Lab, controller: Controller) -> None:
        self.lab, self.controller = lab, controller
        self.disks: list[Disk] = []
        # For every command that is live, and for those that plan and apply.
        self.access: list[object] = ["-i", controller.inventory]
        self.arguments: list[object] = ["--only", self.area]
        self.allow: list[str] = []

    def reset(self) -> None:
        """Puts the fault in place."""
        raise NotImplementedError

    def contents(self) -> dict[str, object]:
        """All that a change may touch, by the host or by a word of the step's id."""
        raise NotImplementedError

    def is_mended(self, part: str) -> bool:
        raise NotImplementedError

    def states(self, before: Mapping[str, object]) -> dict[str, State]:
        return {
            part: "old" if now == before[part] else "new" if self.is_mended(part) else "between"
            for part, now in self.contents().items()
        }

    def works(self) -> bool:
        """Whether the user has what they wanted."""
        return all(map(self.is_mended, self.contents()))

    def drift(self) -> None:
        """Someone changes what a plan rests on, and leaves the fault."""
        raise NotImplementedError

    def overwrite(self) -> None:
        """Someone changes what a fix has made."""
        raise NotImplementedError

    @contextmanager
    def watched(self) -> Iterator[list[str]]:
        """Gives what went wrong while the block ran."""
        yield []

    @contextmanager
    def without_api_server(self) -> Iterator[None]:
        raise NotImplementedError
        yield

    def busy_node(self) -> Box:
        raise NotImplementedError

    def clear_journals(self) -> None:
        for node in self.lab.nodes.values():
            node.run(f"rm -rf {JOURNALS}/* /run/kuberemedy")

    def on_nodes(self, pattern: str) -> list[Json]:
        """The files of the nodes' journals that have such a name."""
        found = []
        for node in self.lab.nodes.values():
            for path in seen_from(node, JOURNALS).glob(pattern):
                with suppress(OSError, ValueError):
                    found.append(json.loads(path.read_text()))
        return found
