"""The Python API. Live work goes through the playbooks, so it behaves as they do."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from kuberemedy.core import variables
from kuberemedy.core.errors import InputError
from kuberemedy.core.findings import Report
from kuberemedy.core.plan import Plan
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.engine import (
    approval,
    history,
    leftovers,
    presence,
    readings,
    route,
    schedule,
    stages,
    status,
)
from kuberemedy.engine.folder import RunFolder
from kuberemedy.engine.history import Run, Status
from kuberemedy.engine.journal import Event
from kuberemedy.engine.options import Command, Options, Request
from kuberemedy.engine.runner import Listener, Target, run_playbook
from kuberemedy.inputs import inventory, redaction, sources
from kuberemedy.inputs.discovery import Host, Inventory
from kuberemedy.inputs.login import Login
from kuberemedy.output import metrics
from kuberemedy.planning import analysis, areas, preflight, staleness

T = TypeVar("T")
FilePath = str | os.PathLike[str]
OnEvent = Callable[[Event], object] | None
Cancel = threading.Event | None


class Cluster:
    """A cluster: live through an inventory or a kubeconfig, or offline from files or a snapshot.

    >>> cluster = Cluster(inventory="hosts.ini")
    >>> run = cluster.apply(cluster.plan(cluster.diagnose()), on_event=print)
    >>> cluster.rollback(run.id)

    `on_event` is called in the caller's thread as things happen. Setting `cancel` stops a
    run, after undoing whatever is not yet confirmed.

    Hosts that are found, and were not named, are logged in to only if `accept_hosts` matches
    them, or if `approve_hosts` returns true for them.
    """

    def __init__(
        self,
        inventory: FilePath | Sequence[FilePath] | None = None,
        *,
        kubeconfig: FilePath | None = None,
        context: str | None = None,
        expose: str | Iterable[str] = (),
        unexpose: str | Iterable[str] = (),
        as_cluster: bool = False,
        files: FilePath | Sequence[FilePath] | None = None,
        node_facts: FilePath | None = None,
        limit: str | None = None,
        only: str | Iterable[str] = (),
        forks: int | None = None,
        timeout: int | None = None,
        variables: Mapping[str, Any] | None = None,
        become: bool = False,
        become_password: str | None = None,
        login: Login | None = None,
        accept_hosts: str | Iterable[str] = (),
        approve_hosts: Callable[[list[Host]], bool] | None = None,
    ) -> None:
        self._files = _paths(files)
        self._node_facts = node_facts
        self._target = Target(
            inventory=[_inventory_source(path) for path in _paths(inventory)],
            limit=limit,
            forks=forks,
            become=become,
            become_password=become_password,
            login=login or Login(),
            choose_hosts=_remembering(approve_hosts) if approve_hosts else None,
        )
        self._variables = _checked(variables or {})
        if only:
            self._variables["kuberemedy_only"] = areas.names(_listed(only))
        self._plans: dict[int, Plan] = {}
        stated = {
            "kubeconfig": kubeconfig and os.path.abspath(kubeconfig),
            "context": context,
            "expose": _listed(expose),
            "unexpose": _listed(unexpose),
            "as_cluster": as_cluster,
            "accept_hosts": [each.strip() for s in _listed(accept_hosts) for each in s.split(",")],
        }
        self._variables.update({f"kuberemedy_{n}": v for n, v in stated.items() if v})
        if timeout is not None:
            self._variables["kuberemedy_timeout"] = timeout
        for name in ("expose", "unexpose"):
            if only and stated[name]:
                _require_its_area(name, areas.names(_listed(only)))
        is_live = inventory or context or self._variables.get("kuberemedy_kubeconfig")
        if as_cluster and (is_live or not self._files):
            raise InputError("--as-cluster goes with files alone.")
        if self._files and is_live:
            sources.require_cluster_sources(self._files, areas.every())
            self._variables["kuberemedy_files"] = [os.path.abspath(f) for f in self._files]
            self._files = []
        if self._files and self._target.login.vaulted_files:
            raise InputError("Ansible reads vaulted variables, so they go with a live cluster.")
        if node_facts and not self._files:
            raise InputError("Node facts go with files. A live node reports its own.")
        if kubeconfig and not Path(kubeconfig).is_file():
            raise InputError(f"There is no kubeconfig {kubeconfig}.")
        if forks is not None and forks < 1:
            raise InputError("forks must be 1 or more.")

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
        options: dict[str, Any] = {"allow": _listed(allow), "undo_after": undo_after}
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
        options: dict[str, Any] = {"allow": _listed(allow), "undo_after": undo_after}
        plan = self.plan() if self._files else None
        edits = plan and any(step.runs_on == "controller" for step in plan.steps)
        if plan and plan.files and (edits or leftovers.may_be_in(plan.files)):
            options.update(files=plan.files, offline=True)
        elif plan:
            held = schedule.permitted(plan.steps, _listed(allow), ())[1]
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
        wanted: dict[str, Any] = {"etcd_restore": snapshot, "allow": _listed(allow)}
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
        asked["new_rules"] = [os.path.abspath(path) for path in _paths(rulesets)]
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

    def _read(self, on_event: OnEvent = None, cancel: Cancel = None) -> tuple[Snapshot, Options]:
        """The options may be the inventory's, such as its silences."""
        if self._files:
            return self._offline(), Options.read(self._variables)
        listener = Listener(on_event=on_event, cancel=cancel)
        with tempfile.TemporaryDirectory(prefix="kuberemedy-") as private:
            path = os.path.join(private, "snapshot.json")
            request = self._run(Command.SNAPSHOT, listener, Request, "request", snapshot_file=path)
            return Snapshot.load(path), request.options

    def _offline(self) -> Snapshot:
        known = {name for area in areas.every() for name in area.variables}
        given = {name: value for name, value in self._variables.items() if name in known}
        snapshot = sources.from_paths(self._files, given, areas.every())
        if self._node_facts:
            snapshot = replace(snapshot, node_facts=sources.read_node_facts(self._node_facts))
        if not self._target.limit:
            return snapshot
        groups = {name: node.groups for name, node in snapshot.nodes.items()}
        chosen = inventory.matching(self._target.limit, groups)
        nodes = {name: replace(n, selected=name in chosen) for name, n in snapshot.nodes.items()}
        return replace(snapshot, nodes=nodes)

    def _run(
        self,
        command: Command,
        listener: Listener,
        kind: type[T],
        result: str = stages.RESULT,
        *,
        check: bool = False,
        plan: Plan | None = None,
        **options: Any,
    ) -> T:
        """Runs the command's playbook, and returns what it left in the run's folder."""
        given = dict(self._variables)
        given.update({variables.PREFIX + n: v for n, v in options.items() if v not in (None, [])})
        self._require_a_source(command, Options.read(given), plan)
        folder = RunFolder.create()
        try:
            if plan:
                given["kuberemedy_plan_file"] = str(folder.path / "plan.json")
                plan.save(folder.path / "plan.json")
            run_playbook(command, folder, self._target, given, listener, check=check)
            return folder.get(result, kind)
        finally:
            folder.tidy()

    def _require_a_source(self, command: Command, options: Options, plan: Plan | None) -> None:
        is_of_files = options.offline or (plan and plan.files and not plan.server)
        if self._target.inventory or is_of_files or command.undoes:
            return
        if not route.named(options):
            raise InputError(f"{command} needs -i INVENTORY or --kubeconfig FILE.")
        finds_nodes = self._target.has_login or options.accept_hosts
        if not (finds_nodes or any(area.kinds for area in areas.every(options.only))):
            raise InputError(
                f"{command} needs an inventory (-i), or a login (-u): nodes are read over SSH."
            )


def _paths(value: FilePath | Sequence[FilePath] | None) -> list[FilePath]:
    return [value] if isinstance(value, str | os.PathLike) else list(value or ())


def _listed(value: str | Iterable[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def _inventory_source(path: FilePath) -> str:
    if Path(path).exists():
        return os.path.abspath(path)
    if "," in str(path):
        return str(path)
    raise InputError(f"There is no inventory {path}.")


def _require_its_area(option: str, chosen: list[str]) -> None:
    readers = [n for n in areas.names() if variables.PREFIX + option in areas.load(n).variables]
    if set(readers).isdisjoint(chosen):
        raise InputError(f"--{option} needs the {readers[0]} area, which --only leaves out.")


def _checked(given: Mapping[str, Any]) -> dict[str, Any]:
    known = {*variables.names_of(Options)}
    unknown = [name for name in given if name.startswith(variables.PREFIX) and name not in known]
    # Loading the areas takes longer than anything else before Ansible starts.
    for area in areas.every() if unknown else ():
        known.update(area.all_variables)
    if unknown := [name for name in unknown if name not in known]:
        ours = sorted(name for name in known if name.startswith(variables.PREFIX))
        raise InputError(f"There is no variable {unknown[0]}. There are: {', '.join(ours)}.")
    return dict(given)


def _remembering(approve: Callable[[list[Host]], bool]) -> Callable[[list[Host]], list[Host]]:
    """A Cluster asks about each address once, however many runs it makes."""
    answers: dict[str, bool] = {}

    def choose(hosts: list[Host]) -> list[Host]:
        if new := [host for host in hosts if host.address not in answers]:
            answers.update(dict.fromkeys((host.address for host in new), bool(approve(new))))
        return [host for host in hosts if answers[host.address]]

    return choose


def _asking(
    approve: Callable[[T], bool] | None, kind: type[T]
) -> Callable[[RunFolder], bool] | None:
    if approve is None:
        return None
    return lambda folder: bool(approve(folder.get(approval.QUESTION, kind)))
