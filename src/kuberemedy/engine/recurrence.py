"""Diagnoses again, to see whether the fault that a change fixed is back, or would be."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from kuberemedy.core.errors import KuberemedyError
from kuberemedy.core.findings import Finding
from kuberemedy.core.plan import Plan
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.engine import leftovers
from kuberemedy.engine.damage import FIRST_PLAN
from kuberemedy.engine.folder import RunFolder
from kuberemedy.engine.history import Change
from kuberemedy.engine.leftovers import Leftover
from kuberemedy.inputs import sources
from kuberemedy.kube import changes
from kuberemedy.planning import analysis, areas


def first_plan(run_id: str) -> Plan | None:
    """None if a module or another controller made the run."""
    with suppress(KuberemedyError):
        return Plan.load(RunFolder(run_id).path / FIRST_PLAN)
    return None


class Diagnoser:
    """Each run is judged with its own variables, such as the port that it had to expose."""

    def __init__(self, read: Callable[[], Snapshot] | None) -> None:
        self._read = read and cache(read)
        self._first_plan = cache(first_plan)
        self._findings: dict[str, list[Finding] | None] = {}

    def faults(self, run_id: str, change: Change) -> list[Finding] | None:
        """What is wrong now with the things that the change fixed. None if that is unknown."""
        area = next((n for key in change.fixes if (n := key.split(".")[0]) in areas.MODULES), None)
        if area is None:
            return None
        plan, left = self._first_plan(run_id), leftovers.find(RunFolder(run_id), change.id)
        files = plan.files if plan and left and not left.step.is_of_a_cluster else []
        variables = plan.variables if plan else {}
        key = json.dumps([area, bool(left), files, variables], sort_keys=True)
        if key not in self._findings:
            self._findings[key] = None
            with suppress(KuberemedyError):
                if snapshot := self._snapshot(files, left, plan):
                    self._findings[key] = analysis.make_plan(snapshot, [area]).findings
        if (every := self._findings[key]) is None:
            return None
        own = [f for f in every if left or f.host in (None, change.host)]
        subjects = {key.partition(":")[2] for key in change.fixes}
        same = [f for f in own if f.subject in subjects and f.id.startswith(f"{area}.")]
        found = [
            f for f in same if not f.unchecked and (f.severity == "error" or f.key in change.fixes)
        ]
        is_unread = any(f.unchecked and (f in same or "unread" in f.id) for f in own)
        return found or (None if is_unread or plan is None else [])

    def _snapshot(
        self, files: list[str], left: Leftover | None, plan: Plan | None
    ) -> Snapshot | None:
        variables = plan.variables if plan else {}
        if files:
            return sources.from_paths(files, variables, areas.every())
        if self._read is None or (left and not left.step.is_of_a_cluster):
            return None
        now = self._read()
        if left and (now.cluster is None or now.cluster.error):
            return None
        return replace(now, variables={**now.variables, **variables})


def with_undone(snapshot: Snapshot, undos: Sequence[Leftover]) -> Snapshot:
    """As the cluster will be once these changes to API objects are undone."""
    if snapshot.cluster is None:
        return snapshot
    objects = snapshot.cluster.objects
    for left in undos:
        objects = changes.undone(objects, left.undo["inverse"])
    return replace(snapshot, cluster=replace(snapshot.cluster, objects=objects))
