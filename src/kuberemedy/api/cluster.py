"""The commands, as methods."""

import os
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeVar

from kuberemedy.api.source import Cancel, FilePath, OnEvent, Source, listed, paths
from kuberemedy.core import variables
from kuberemedy.core.errors import InputError
from kuberemedy.core.findings import Report
from kuberemedy.core.plan import Plan
from kuberemedy.engine import (
    approval,
    history,
    leftovers,
    presence,
    readings,
    route,
    schedule,
    status,
)
from kuberemedy.engine.folder import RunFolder
from kuberemedy.engine.history import Run, Status
from kuberemedy.engine.options import Command, Options
from kuberemedy.engine.runner import Listener
from kuberemedy.inputs import redaction
from kuberemedy.inputs.discovery import Inventory
from kuberemedy.output import metrics
from kuberemedy.planning import analysis, areas, preflight, staleness

T = TypeVar("T")


class Cluster(Source):
    """A cluster: live through an inventory or a kubeconfig, or offline from files or a snapshot.

    >>> cluster = Cluster(inventory="hosts.ini")
    >>> run = cluster.apply(cluster.plan(cluster.diagnose()), on_event=print)
    >>> cluster.rollback(run.id)

    `on_event` is called in the caller's thread as things happen. Setting `cancel` stops a
    run, after undoing whatever is not yet confirmed.

    Hosts that are found, and were not named, are logged in to only if `accept_hosts` matches
    them, or if `approve_hosts` returns true for them.
    """

    def diagnose(self, *, on_event: OnEvent = None, cancel: Cancel = None) -> Report:
        """Reads the cluster, and changes nothing."""
        if self._files:
            options = Options.read(self._variables)
            plan = analysis.make_plan(self._offline(), options.only, options.silence)
        else:
            listener = Listener(on_event=on_event, cancel=cancel)
            plan = self._run(Command.DIAGNOSE, listener, Plan, result=readings.PLAN)
        report = analysis.report_of(plan)
        self._plans[id(report)] = plan
        weakref.finalize(report, self._plans.pop, id(report))
        return report

    def plan(
        self, report: Report | None = None, *, on_event: OnEvent = None, cancel: Cancel = None
    ) -> Plan:
        """The plan for a report of this cluster's, or for a new one. It changes nothing."""
        report = report or self.diagnose(on_event=on_event, cancel=cancel)
        if id(report) not in self._plans:
            raise InputError("plan() takes a report from the same Cluster's diagnose().")
        return self._plans[id(report)]

    def apply(
        self,
        plan: Plan,
        *,
        allow: str | Iterable[str] = (),
        undo_after: int | None = None,
        check: bool = False,
        approve: Callable[[Plan], bool] | None = None,
        on_event: OnEvent = None,
        cancel: Cancel = None,
    ) -> Run:
        """Makes and verifies the plan's steps. Raises StalePlanError if the nodes have changed."""
        staleness.require_applicable(plan)
        listener = Listener(on_event=on_event, cancel=cancel, approve=_asking(approve, Plan))
        options: dict[str, Any] = {"allow": listed(allow), "undo_after": undo_after}
        options["files"] = [os.path.abspath(path) for path in self._files]
        return self._run(Command.APPLY, listener, Run, check=check, plan=plan, **options)

    def fix(
        self,
        *,
        allow: str | Iterable[str] = (),
        undo_after: int | None = None,
        check: bool = False,
        approve: Callable[[Plan], bool] | None = None,
        on_event: OnEvent = None,
        cancel: Cancel = None,
    ) -> Run:
        """Diagnoses, plans and applies in one run. `approve` sees each plan before it is made."""
        options: dict[str, Any] = {"allow": listed(allow), "undo_after": undo_after}
        plan = self.plan() if self._files else None
        edits = plan and any(step.runs_on == "controller" for step in plan.steps)
        if plan and plan.files and (edits or leftovers.may_be_in(plan.files)):
            options.update(files=plan.files, offline=True)
        elif plan:
            held = schedule.permitted(plan.steps, listed(allow), ())[1]
            report = vars(analysis.report_of(replace(plan, tables=[])))
            unfixed = [*plan.unmended, *held]
            run = Run(id="", command="fix", steps=plan.steps, unmended=unfixed, **report)
            return history.naming_damage(run, [])
        listener = Listener(on_event=on_event, cancel=cancel, approve=_asking(approve, Plan))
        return self._run(Command.FIX, listener, Run, check=check, **options)

    def rollback(
        self,
        run_id: str | None = None,
        *,
        approve: Callable[[Run], bool] | None = None,
        on_event: OnEvent = None,
        cancel: Cancel = None,
    ) -> Run:
        """Undoes a run: by default, the latest whose changes are not yet rolled back."""
        listener = Listener(on_event=on_event, cancel=cancel, approve=_asking(approve, Run))
        return self._run(Command.ROLLBACK, listener, Run, run_id=run_id)

    def backup(
        self,
        folder: str | None = None,
        *,
        keep: int | None = None,
        on_event: OnEvent = None,
        cancel: Cancel = None,
    ) -> Report:
        """Saves a verified snapshot of etcd in that folder, on each member's own node."""
        listener = Listener(on_event=on_event, cancel=cancel)
        wanted: dict[str, Any] = {"etcd_backup_folder": folder, "etcd_backup_keep": keep}
        return self._run(Command.BACKUP, listener, Report, only=["etcd"], **wanted)

    def restore(
        self,
        snapshot: str,
        *,
        allow: str | Iterable[str] = (),
        check: bool = False,
        approve: Callable[[Plan], bool] | None = None,
        on_event: OnEvent = None,
        cancel: Cancel = None,
    ) -> Run:
        """Restores etcd from a snapshot on a member's node, given as PATH or HOST:PATH."""
        if not snapshot:
            raise InputError("restore needs the path of a snapshot.")
        listener = Listener(on_event=on_event, cancel=cancel, approve=_asking(approve, Plan))
        wanted: dict[str, Any] = {"etcd_restore": snapshot, "allow": listed(allow)}
        return self._run(Command.FIX, listener, Run, check=check, only=["etcd"], **wanted)

    def inventory(self, *, on_event: OnEvent = None, cancel: Cancel = None) -> Inventory:
        """The cluster's hosts and their roles, as every other method would find them."""
        return self._run(Command.INVENTORY, Listener(on_event=on_event, cancel=cancel), Inventory)

    def preflight(
        self,
        to: str | None = None,
        *,
        programs: FilePath | None = None,
        turn_on: Literal["firewalld", "ufw"] | None = None,
        rulesets: FilePath | Sequence[FilePath] | None = None,
        on_event: OnEvent = None,
        cancel: Cancel = None,
    ) -> Report:
        """What an upgrade `to` a version, or a new firewall, would break. It changes nothing."""
        asked: dict[str, Any] = {"upgrade_to": to, "turn_on": turn_on}
        asked["new_programs"] = programs and os.path.abspath(programs)
        asked["new_rules"] = [os.path.abspath(path) for path in paths(rulesets)]
        stated = {variables.PREFIX + name: value for name, value in asked.items() if value}
        options = Options.read({**self._variables, **stated})
        change = options.change
        if self._files:
            return preflight.report(self._offline(), change, options.only, options.silence)
        listener = Listener(on_event=on_event, cancel=cancel)
        return self._run(Command.PREFLIGHT, listener, Report, **asked)

    def metrics(self, path: FilePath, *, on_event: OnEvent = None, cancel: Cancel = None) -> Report:
        """Writes a diagnosis for Prometheus. If the diagnosis fails, the file says that."""
        with metrics.failure_recorded(path):
            report = self.diagnose(on_event=on_event, cancel=cancel)
        metrics.write(report, path)
        return report

    def status(self, *, on_event: OnEvent = None, cancel: Cancel = None) -> Status:
        """What runs have changed, and whether that is still in place where it can be seen."""
        has_server = route.named(Options.read(self._variables))
        wants_nodes = self._target.has_login or "kuberemedy_accept_hosts" in self._variables
        is_live = has_server and (wants_nodes or presence.areas_with_objects())
        if not (self._target.inventory or is_live):
            return status.of({}, [])
        return self._run(Command.STATUS, Listener(on_event=on_event, cancel=cancel), Status)

    def snapshot(
        self, path: FilePath, *, on_event: OnEvent = None, cancel: Cancel = None
    ) -> Report:
        """Saves what it reads, for `Cluster(files=path)`. Reports what it cannot read."""
        if self._files:
            redaction.redacted(self._offline(), areas.every()).save(path)
            return Report(findings=[], checked=[f"The snapshot is in {path}."])
        listener = Listener(on_event=on_event, cancel=cancel)
        return self._run(Command.SNAPSHOT, listener, Report, snapshot_file=os.path.abspath(path))

    def report(
        self,
        path: FilePath,
        *,
        run_id: str | None = None,
        format: Literal["html", "sarif"] | None = None,
        on_event: OnEvent = None,
        cancel: Cancel = None,
    ) -> Report:
        """Writes a diagnosis, or with `run_id` (or "last") what a run did, and returns it."""
        from kuberemedy.output.reports import contents, writing

        if run_id:
            found = contents.of_run(run_id)
        else:
            found = contents.of_snapshot(*self._read(on_event, cancel))
        writing.write(found, path, format)
        return found.result


def _asking(
    approve: Callable[[T], bool] | None, kind: type[T]
) -> Callable[[RunFolder], bool] | None:
    if approve is None:
        return None
    return lambda folder: bool(approve(folder.get(approval.QUESTION, kind)))
