"""The findings and the steps for one exposure: a step for the cluster, and one for the files."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from shlex import quote

from kuberemedy.areas.ingress.checks import reporting
from kuberemedy.areas.ingress.checks.paths import Path
from kuberemedy.areas.ingress.checks.reporting import finding
from kuberemedy.areas.ingress.model import discovery, fronts, hops, values
from kuberemedy.areas.ingress.model.controllers.base import Controller
from kuberemedy.areas.ingress.model.exposures import Exposure, Port
from kuberemedy.areas.ingress.repair import planner, verification
from kuberemedy.areas.ingress.repair.planner import Fix
from kuberemedy.areas.ingress.repair.sources import Placement, Sources
from kuberemedy.areas.ingress.settings import Settings
from kuberemedy.core import storage, wording
from kuberemedy.core.area import Examination
from kuberemedy.core.findings import Finding
from kuberemedy.core.plan import Step, Unfixed, Verification
from kuberemedy.kube import edits, files, owners
from kuberemedy.kube.objects import Json, Objects
from kuberemedy.kube.yaml import editing

AREA = "ingress"
_SOURCE_BEHIND = "ingress.source-behind"


@dataclass(frozen=True)
class Planner:
    settings: Settings
    sources: Sources
    groups: list[Json] | None

    @property
    def objects(self) -> Objects:
        return self.sources.view.objects

    def plan(self, exposure: Exposure, controller: Controller, result: Examination) -> Path:
        path = self._path(exposure, controller)
        path = verification.with_probes(path, self.settings) if exposure.target else path
        fix = self._fix(path, needs_pods=bool(self.objects.server))
        if earlier := self._sharing_its_listener(exposure, path):
            fix = Fix(refusal=f"It needs the same listener as {earlier}. Fix one port at a time.")
        placement = self._place(exposure, path, fix)
        found = list(self._findings(exposure, path, fix, placement))
        result.findings += found
        due = [f for f in found if f.severity == "error" or f.id == _SOURCE_BEHIND]
        if not due and self.objects.server and any(hop.stops for hop in path.hops):
            due = [each for each in found if each.unchecked]
        keys = [each.key for each in due]
        steps = []
        if fix.changes and self.objects.server:
            steps.append(self._live_step(path, fix, placement, keys))
        is_whole = bool(self.objects.server) or not placement.left or bool(placement.values)
        if placement.files and is_whole:
            steps.append(self._file_step(path, fix, placement, keys, steps))
        result.steps += steps
        if not steps:
            reason = fix.refusal or placement.problem or self._why_no_file(placement)
            result.unmended += [Unfixed(host=None, finding=key, reason=reason) for key in keys]
        return path

    def _path(self, exposure: Exposure, controller: Controller) -> Path:
        front = fronts.for_public(controller, exposure.port)
        ranges = self.settings.source_ranges if exposure.target else []
        return Path(controller, front, exposure.target, self.groups, ranges)

    def _sharing_its_listener(self, exposure: Exposure, path: Path) -> Port | None:
        """Each step is planned from the same objects, so it cannot build on an earlier step."""
        earlier = takewhile(lambda other: other != exposure, self.settings.exposures())
        paths = (self._path(other, path.controller) for other in earlier)
        alike = (each for each in paths if each.front.listen == path.front.listen)
        due = (each for each in alike if self._fix(each, needs_pods=False).changes)
        return next((each.front.public for each in due), None)

    def _fix(self, path: Path, *, needs_pods: bool) -> Fix:
        if path.wanted:
            return planner.opening(path, needs_pods=needs_pods)
        if not planner.is_exposed(path):
            return Fix(values=path.controller.values(path.front.listen, None, path.route))
        protocols = {each.port.protocol for each in self.settings.exposures() if each.target}
        return planner.closing(path, keep_flag=path.front.public.protocol in protocols)

    def _place(self, exposure: Exposure, path: Path, fix: Fix) -> Placement:
        """The manifests may differ from the cluster, so their changes are planned separately."""
        controller, editable = path.controller, self.sources.editable()
        if fix.refusal:
            return Placement()
        if self.objects.server and editable:
            objects = self.objects.overlaid(editable)
            alike = discovery.named(discovery.find(objects), discovery.name_of(controller))
            if alike:
                fix = self._fix(self._path(exposure, alike[0]), needs_pods=False)
        return self.sources.place(controller, fix, path.wanted.service if path.wanted else "")

    def _findings(
        self, exposure: Exposure, path: Path, fix: Fix, placement: Placement
    ) -> Iterator[Finding]:
        port, remedy = str(exposure.port), list(self._remedy(path, fix, placement))
        is_right = not path.having("broken") if exposure.target else not planner.is_exposed(path)
        if exposure.target:
            yield from reporting.of_path(path, remedy)
        elif not is_right:
            goal = wording.listed(path.route.targets) or "nothing"
            message = f"{port} is still open on {path.controller.object.key}, and routes to {goal}"
            yield finding("ingress.still-exposed", "broken", port, message, "\n".join(remedy))
        if is_right and placement.files and not (fix.changes and not self.objects.server):
            names = hops.listed(each.path for each in placement.files)
            message = f"{port} is different in {names}, so the next upgrade or apply will undo it"
            advice = "Run `fix`, which edits the files."
            yield finding(_SOURCE_BEHIND, "warning", port, message, advice, placement.diff())

    def _remedy(self, path: Path, fix: Fix, placement: Placement) -> Iterator[str]:
        if not fix.changes:
            return
        can_fix = self.objects.server or (placement.files and not placement.left)
        yield "`fix` makes these changes:" if can_fix else "These changes are needed:"
        yield from edits.diff(fix.changes)
        yield from self._persistence(path, fix, placement)
        for risk in fix.risks:
            yield f"{risk.reason.rstrip('.')}. It needs --allow {quote(risk.allow)}"

    def _persistence(self, path: Path, fix: Fix, placement: Placement) -> Iterator[str]:
        """What the user must do so that the next upgrade or sync keeps the change."""
        owner = path.controller.owner
        touched = {str(change.ref) for change in placement.left}
        others = [(o, owners.of(o)) for o in self.objects.every() if str(o) in touched]
        yield from filter(None, (fix.kept, placement.problem))
        has_values_file = placement.values and not placement.problem
        if owner.release and fix.values and placement.left and not has_values_file:
            yield f"Add these values to the Helm release {owner.release}, or upgrades undo this:"
            yield from (f"    {line}" for line in values.printed(fix.values))
            yield "Give `fix` the values file, and it edits that too. --set is not persistent."
        elif owned := [f"{item} belongs to {its}" for item, its in others if its]:
            yield f"{owned[0]}. Make the same change in its source, or give `fix` that file."
        if owner.reconciler:
            yield f"{owner.reconciler} will revert the objects, unless you commit the change."

    def _why_no_file(self, placement: Placement) -> str:
        if placement.values and not placement.left:
            return f"{placement.values.file} is already correct. Render or upgrade from it."
        if placement.left:
            return (
                f"No editable file holds {placement.left[0].ref}. Give its manifest, its Helm"
                " values, or --kubeconfig. `diagnose` prints the change."
            )
        return "No safe change is known. The finding says what to do."

    def _summary(self, path: Path) -> str:
        port = f"{path.front.public} of {path.controller.object.key}"
        return f"Route {port} to {path.wanted}" if path.wanted else f"Close {port}"

    def _live_step(self, path: Path, fix: Fix, placement: Placement, keys: list[str]) -> Step:
        check = verification.check_for(path, self.settings)
        restarted = (each.ref for each in fix.changes if planner.is_workload(each.ref))
        effect = [f"The pods of {ref} restart, which ends open connections." for ref in restarted]
        if others := planner.also_enabled(path):
            effect.append(f"The flag also enables {hops.listed(others)}.")
        return Step(
            id=f"{AREA}:{path.front.public}",
            area=AREA,
            kind=verification.KIND,
            runs_on="controller",
            host=self.objects.server,
            undo="compensated",
            summary=f"{self._summary(path)}.",
            mends=keys,
            precondition={"cluster": self.objects.uid},
            change={"objects": storage.plain(fix.changes)},
            proofs=[
                Verification(description=verification.described(check), probe=storage.plain(check))
            ],
            risks=fix.risks,
            effect=effect,
            details=["If verification fails, each field is restored automatically."],
            diff=list(edits.diff(fix.changes)),
            cautions=list(self._persistence(path, fix, placement)),
        )

    def _file_step(
        self, path: Path, fix: Fix, placement: Placement, keys: list[str], live: list[Step]
    ) -> Step:
        is_live = bool(self.objects.server)
        cautions = [] if is_live else ["No cluster is changed. Upgrade or apply from the files."]
        if placement.left and not is_live:
            made = "---\n".join(editing.dump(c.create) for c in placement.left if c.create)
            cautions.append("No given file can hold this part, so apply it yourself:")
            cautions += [*made.splitlines(), *edits.diff(c for c in placement.left if c.edits)]
        return Step(
            id=f"{AREA}:{path.front.public}:files",
            area=AREA,
            kind=files.KIND,
            runs_on="controller",
            host=", ".join(each.path for each in placement.files),
            undo="compensated",
            summary=f"{self._summary(path)}, in the files.",
            mends=[] if live else keys,
            precondition={},
            change=files.change_of(placement.files, is_live=is_live),
            proofs=[Verification(description="reading the files again")],
            risks=[] if is_live else fix.risks,
            needs=[step.id for step in live],
            details=["Comments and all other lines stay as they are."],
            diff=placement.diff(),
            cautions=cautions,
        )
