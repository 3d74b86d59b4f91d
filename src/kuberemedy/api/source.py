"""What a Cluster reads, checked once, and the way in which a command runs against it."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from kuberemedy.core import variables
from kuberemedy.core.errors import InputError
from kuberemedy.core.plan import Plan
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.engine import (
    route,
    stages,
)
from kuberemedy.engine.folder import RunFolder
from kuberemedy.engine.journal import Event
from kuberemedy.engine.options import Command, Options, Request
from kuberemedy.engine.runner import Listener, Target, run_playbook
from kuberemedy.inputs import inventory, sources
from kuberemedy.inputs.discovery import Host
from kuberemedy.inputs.login import Login
from kuberemedy.planning import areas

T = TypeVar("T")
FilePath = str | os.PathLike[str]
OnEvent = Callable[[Event], object] | None
Cancel = threading.Event | None


class Source:
    """The half of Cluster that knows no command."""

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
        self._files = paths(files)
        self._node_facts = node_facts
        self._target = Target(
            inventory=[_inventory_source(path) for path in paths(inventory)],
            limit=limit,
            forks=forks,
            become=become,
            become_password=become_password,
            login=login or Login(),
            choose_hosts=_remembering(approve_hosts) if approve_hosts else None,
        )
        self._variables = _checked(variables or {})
        if only:
            self._variables["kuberemedy_only"] = areas.names(listed(only))
        # By the id of each report that diagnose() has returned.
        self._plans: dict[int, Plan] = {}
        stated = {
            "kubeconfig": kubeconfig and os.path.abspath(kubeconfig),
            "context": context,
            "expose": listed(expose),
            "unexpose": listed(unexpose),
            "as_cluster": as_cluster,
            "accept_hosts": [each.strip() for s in listed(accept_hosts) for each in s.split(",")],
        }
        self._variables.update({f"kuberemedy_{n}": v for n, v in stated.items() if v})
        if timeout is not None:
            self._variables["kuberemedy_timeout"] = timeout
        for name in ("expose", "unexpose"):
            if only and stated[name]:
                _require_its_area(name, areas.names(listed(only)))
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


def paths(value: FilePath | Sequence[FilePath] | None) -> list[FilePath]:
    return [value] if isinstance(value, str | os.PathLike) else list(value or ())


def listed(value: str | Iterable[str]) -> list[str]:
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
