"""The API server, the scheduler or the controller manager, on one node."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

from ansible_collections.kuberemedy.k8s.plugins.module_utils.host.components import PORTS
from ansible_collections.kuberemedy.k8s.plugins.module_utils.staticpod import placeholders
from ansible_collections.kuberemedy.k8s.plugins.module_utils.staticpod.program import Program

from kuberemedy.areas.control_plane.model.facts import Answer, ComponentFacts, Facts, Process
from kuberemedy.areas.control_plane.model.slips import Slip, corrected
from kuberemedy.core.probes import NodeProbe
from kuberemedy.kube.staticpod import flags
from kuberemedy.kube.staticpod.folder import name_rank
from kuberemedy.kube.staticpod.instance import Instance
from kuberemedy.kube.staticpod.manifest import ManifestError, read_manifest
from kuberemedy.kube.staticpod.pod import Edit
from kuberemedy.kube.staticpod.problems import Problem

API_SERVER = "kube-apiserver"


@dataclass(frozen=True, eq=False, kw_only=True)
class Component(Instance):
    # Its section in kubeadm's configuration, and what fails while it is down.
    section: ClassVar[str]
    effect: ClassVar[str]

    facts: ComponentFacts
    node: Facts
    is_pasted: bool = False
    # With slips, `text` has them corrected, and `written` is the file as it is.
    slips: Sequence[Slip] = ()
    written: str = ""
    # As it is written, the kubelet does not start the program from it.
    is_refused: bool = False
    # The manifest that kubeadm would write. It is asked for only if something is wrong.
    regenerated: Answer = field(default_factory=Answer)

    @property
    def name(self) -> str:
        return self.program.name

    @property
    def arguments(self) -> list[str]:
        return self.container.arguments if self.container else []

    @cached_property
    def flags(self) -> dict[str, str]:
        return flags.values(self.arguments)

    @cached_property
    def usual_flags(self) -> dict[str, str]:
        with suppress(ManifestError):
            if usual := self.container_in(read_manifest("", self.regenerated.text)):
                return flags.values(usual.arguments)
        return {}

    @property
    def as_written(self) -> Self:
        return replace(self, text=self.written) if self.slips else self

    @property
    def port(self) -> str:
        return self.flags.get("secure-port", str(PORTS[self.name]))

    @cached_property
    def process(self) -> Process | None:
        """A healthy one, if there is one."""
        uids = {*self.stated_uids, *(pod.uid for pod in self.pods)}
        own = [p for p in self.facts.processes if p.pod_uid in uids or "-" not in p.pod_uid]
        return min(own, key=lambda each: bool(each.problem), default=None)

    @property
    def is_up(self) -> bool:
        return self.process is not None and not self.process.problem

    @cached_property
    def is_settled(self) -> bool:
        """It works, with the arguments that its manifest has."""
        wanted = {"arguments": self.arguments, "env": {}}
        own = self.process
        return own is not None and self.is_up and placeholders.matches(own.arguments, {}, wanted)

    @property
    def is_doomed(self) -> bool:
        """It is down, or the kubelet will end it as soon as the kubelet runs again."""
        return not self.is_up or not (self.is_settled or self.facts.kubelet_runs)

    def question(self, arguments: list[str]) -> NodeProbe:
        assert self.container is not None
        program = self.container.program or self.name
        asked = {"image": self.container.image, "program": program, "arguments": arguments}
        return NodeProbe(self.host, "control_plane.probes.ask", asked)

    @property
    def regeneration(self) -> NodeProbe:
        return NodeProbe(self.host, "control_plane.probes.regenerate", {"program": self.name})

    def problem(
        self,
        id: str,
        about: str,
        cause: str,
        evidence: list[str],
        remedy: str,
        fix: Edit | None = None,
    ) -> Problem:
        """A fault with which the program exits. `cause` goes on from its name."""
        effect = (
            f"so it exits, and {self.effect}"
            if self.is_doomed
            else "so it will exit at its next start"
        )
        summary = f"{self.name} {cause}, {effect}."
        problem = Problem(id, self.subject(about), summary, evidence, remedy, fix)
        return replace(problem, is_fatal=self.is_doomed, stops_next_start=True)

    def subject(self, about: str) -> str:
        return f"{self.name}/{about}"


class ApiServer(Component):
    program, section, effect = Program(API_SERVER), "apiServer", "requests to this node fail"


class ControllerManager(Component):
    program, section = Program("kube-controller-manager"), "controllerManager"
    effect = "this node cannot replace pods"


class Scheduler(Component):
    program, section = Program("kube-scheduler"), "scheduler"
    effect = "this node cannot schedule pods"


# The others need the API server, so it comes first.
KINDS: tuple[type[Component], ...] = (ApiServer, ControllerManager, Scheduler)


def on(
    host: str, node: Facts, *, selected: bool = True, is_pasted: bool = False
) -> Iterator[tuple[Component, list[ManifestError]]]:
    """Each that the node should run, with its invalid files. One with no manifest has no `file`."""
    for kind in (each for each in KINDS if each.program.name in node.components):
        blank = kind(
            host=host,
            facts=node.components[kind.program.name],
            node=node,
            selected=selected,
            is_pasted=is_pasted,
        )
        own, broken = _read(blank)
        names = [p for p in blank.facts.manifests if posixpath.basename(p) == f"{blank.name}.yaml"]
        if not own.file and not broken and names:
            broken = [ManifestError(names[0], None, f"no container in it runs {blank.name}")]
        yield _without_slips(blank, is_refused=not own.file) or (own, broken)


def _read(blank: Component) -> tuple[Component, list[ManifestError]]:
    found, broken = blank.with_each_manifest()
    # A second scheduler is a workload, and not the control plane's own.
    return min(found, key=lambda each: name_rank(each.file, blank.name), default=blank), broken


def _without_slips(
    blank: Component, *, is_refused: bool
) -> tuple[Component, list[ManifestError]] | None:
    """So that the faults behind a slip are found with it, and one restart fixes them all."""
    texts = blank.facts.manifests
    file = min(texts, key=lambda path: name_rank(path, blank.name), default="")
    text, slips = corrected(texts.get(file, ""), blank.name)
    if not slips:
        return None
    facts = replace(blank.facts, manifests={**texts, file: text})
    own, broken = _read(replace(blank, facts=facts, is_refused=is_refused))
    return (replace(own, slips=slips, written=texts[file]), broken) if own.file == file else None
