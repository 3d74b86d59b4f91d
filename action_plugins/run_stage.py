"""The controller's stages of a run."""

import gc
from contextlib import suppress
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.loader import lookup_loader
from ansible.utils.display import Display
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils import core
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.action import RemedyAction
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.channel import ModuleChannel
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.delegation import aim_at_delegate

from kuberemedy.core import storage, variables
from kuberemedy.core.errors import InputError, KuberemedyError
from kuberemedy.core.wording import first_lines
from kuberemedy.engine import (
    cluster,
    connection,
    controller_steps,
    discovery,
    handover,
    readings,
    rollback,
    rounds,
    stages,
)
from kuberemedy.engine.folder import RunFolder
from kuberemedy.engine.history import Run
from kuberemedy.engine.options import Caller, Command, Options, Request, assign
from kuberemedy.engine.waves import Call, Wave
from kuberemedy.inputs.discovery import Inventory
from kuberemedy.kube import kubeconfig
from kuberemedy.output import (
    metrics,
    render,
    render_history,
    render_inventory,
    render_preflight,
    terminal,
)
from kuberemedy.planning import areas

# Loaded before Ansible forks, so that no task has to import an area again.
_API_VARIABLES = [name for area in areas.every() if area.kinds for name in area.variables]
kubeconfig.preload()
# All this stays in use. Ansible need not look for garbage in it, nor free it when it exits.
gc.freeze()


class ActionModule(RemedyAction):
    _requires_connection = False

    def act(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        arguments = core.plain(self._task.args)
        given = self.variables(task_vars, ["_kuberemedy_caller"]).get("_kuberemedy_caller")
        caller = storage.typed(given, Caller, "The caller") if given else None
        run_id = arguments.get("run") or (caller and caller.run)
        try:
            self.require_hosts_in_step()
            if arguments["stage"] == "check":
                return {}
            if arguments["stage"] == "metrics":
                return {"metrics": metrics.text(None, self._metrics_file(task_vars))}
            if arguments["stage"] == "find":
                return self._find(arguments, task_vars, caller)
            if arguments["stage"] == "begin":
                return self._begin(arguments, task_vars, caller)
            folder = RunFolder(arguments["run"])
            aim_at_delegate(self, task_vars)
            arguments["other_batches"] = self._other_batches(task_vars)
            channel = ModuleChannel(self, task_vars, folder)
            with folder.at_work(), connection.connected(folder, channel):
                return _STAGES[arguments["stage"]](folder, arguments)
        except KuberemedyError as error:
            if caller:
                # The error may be that the disk is full.
                with suppress(KuberemedyError):
                    RunFolder(caller.run).put(stages.ERROR, (type(error).__name__, str(error)))
            elif run_id:
                RunFolder(run_id).tidy()
            raise

    def _metrics_file(self, task_vars: dict[str, Any]) -> str:
        path = Options.read(self.variables(task_vars, ["kuberemedy_metrics_file"])).metrics_file
        if not (path and path.endswith(".prom")):
            raise InputError("metrics needs the variable kuberemedy_metrics_file, named *.prom.")
        return path

    def _find(
        self, arguments: dict[str, Any], task_vars: dict[str, Any], caller: Caller | None
    ) -> dict[str, Any]:
        command, groups = Command(arguments["command"]), core.plain(task_vars["groups"])
        options = Options.read(self.variables(task_vars, variables.names_of(Options)))
        is_needed = arguments.get("run") or discovery.is_needed(groups, command, options, caller)
        if not (is_needed or command is Command.INVENTORY):
            return {"is_over": True}
        addresses = {host: self._address(host, task_vars) for host in groups["all"]}
        if not is_needed:
            return {"is_over": True, **_handed_over(Inventory.of_groups(groups, addresses), caller)}
        run = arguments.get("run") or (caller.run if caller else RunFolder.create().id)
        try:
            turn = discovery.next_turn(RunFolder(run), addresses, options, caller)
        except KuberemedyError:
            if not caller:
                RunFolder(run).tidy()
            raise
        # Only the hosts of a play are called side by side.
        pauses = bool(turn.add and arguments.get("pauses"))
        calls = assign([] if pauses else turn.identify, core.plain(task_vars["ansible_play_batch"]))
        answer = {"is_over": False, "add": turn.add, "identify": calls, "search": {"run": run}}
        if turn.result:
            answer["search"] = core.text(storage.plain(turn.search))
            if command is Command.INVENTORY:
                answer.update(_handed_over(turn.result, caller))
            if not caller:
                RunFolder(run).tidy()
        return answer

    def _begin(
        self, arguments: dict[str, Any], task_vars: dict[str, Any], caller: Caller | None
    ) -> dict[str, Any]:
        command = Command(arguments["command"])
        groups = core.plain(task_vars["groups"])
        given = self.variables(task_vars, variables.names_of(Options))
        if arguments.get("only"):
            given["kuberemedy_only"] = arguments["only"]
        given.setdefault("kuberemedy_handover", "awx_job_id" in task_vars)
        options = Options.read(given)
        left = core.plain(task_vars["hostvars"]["localhost"].get("engine_search", {}))
        search = storage.typed(left, discovery.Search, "The search for hosts")
        hosts = {} if search.found_no_node else cluster.hosts_of(groups, command, options)
        play_hosts = core.plain(task_vars["ansible_play_batch"])
        selected = set(play_hosts)
        if caller and caller.limit:
            lookup = lookup_loader.get(
                "ansible.builtin.inventory_hostnames", loader=self._loader, templar=self._templar
            )
            selected &= set(lookup.run([caller.limit], variables={"groups": groups}))
        request = Request(
            command=command,
            options=options,
            hosts=hosts,
            selected=[host for host in hosts if host in selected],
            play_hosts=play_hosts,
            inventory=core.plain(task_vars.get("ansible_inventory_sources", [])),
            left_out={h: self._address(h, task_vars) for h in groups["all"] if h not in hosts},
            forks=int(task_vars.get("ansible_forks", 5)),
            check=bool(self._task.check_mode),
            caller=caller,
            pid=self.playbook_pid(),
            variables=self.variables(task_vars, _API_VARIABLES),
            search_findings=search.findings_for(command),
            is_from_kubeconfig=search.is_from_kubeconfig,
        )
        folder = stages.begin(request, self._play_in_batches())
        return {"run": folder.id, "observe": request.assign(list(folder.request.hosts))}

    def _play_in_batches(self) -> str:
        play = self._task.get_play()
        return str(play._uuid) if play.serial else ""

    def _other_batches(self, task_vars: dict[str, Any]) -> set[str]:
        every = task_vars["ansible_play_hosts_all"] if self._play_in_batches() else []
        return set(core.plain(every)) - set(core.plain(task_vars["ansible_play_batch"]))

    def _address(self, host: str, task_vars: dict[str, Any]) -> str:
        """A host that is no node may lack variables, and that must not stop the run."""
        with suppress(AnsibleError):
            given = self.variables(task_vars["hostvars"][host], ["ansible_host"])
            return str(given.get("ansible_host", host))
        return host


def _handed_over(found: Inventory, caller: Caller | None) -> dict[str, Any]:
    if caller:
        RunFolder(caller.run).put(stages.RESULT, found)
        return {}
    lines = [terminal.printable(line) for line in render_inventory.lines(found)]
    return {"lines": lines, "statistics": core.text({"kuberemedy": storage.document(found)})}


def _locate(folder: RunFolder, _: dict[str, Any]) -> dict[str, Any]:
    probing = folder.request.assign(readings.to_probe(folder))
    return {"host": cluster.relay(folder) or "", "probing": probing}


def _decide(folder: RunFolder, _: dict[str, Any]) -> dict[str, Any]:
    assign = folder.request.assign
    waves = stages.decide(folder)
    tasks = {name: _as_tasks(folder.request, wave) for name, wave in waves.items()}
    # The command and the API get them from the journal.
    chosen = None if folder.request.caller else folder.find(rollback.CHOSEN, Run)
    warnings = render_history.warnings(chosen) if chosen and waves else []
    return {
        "waves": _waves_by_host(folder.request, tasks),
        "tasks": tasks,
        "observe": assign(stages.to_read_after(folder, waves.values())),
        "notices": [terminal.printable(line) for line in warnings],
    }


def _waves_by_host(request: Request, tasks: dict[str, Any]) -> dict[str, list[str]]:
    """Each host goes along until its last wave. Leaving out earlier ones would mix up the order."""
    names, found = list(tasks), {}
    for number, wave in enumerate(tasks.values(), 1):
        is_for_any_host = wave["on_controller"] or wave["claim"]
        hosts = request.play_hosts if is_for_any_host else wave["callers"]
        found.update(dict.fromkeys(hosts, names[:number]))
    return found


def _as_tasks(request: Request, wave: Wave) -> dict[str, Any]:
    """For each call, the nodes that each host of the play calls. Claims go one at a time."""
    calls = {c.value: request.assign(hosts) for c, hosts in wave.calls.items() if c != Call.CLAIM}
    callers = sorted(set().union(*calls.values()), key=request.play_hosts.index)
    return {
        "on_controller": wave.is_on_controller,
        "title": terminal.printable(wave.title),
        "claim": [host for host in wave.claims if host in request.hosts],
        "callers": callers,
        "last_visited": callers[-1] if callers else request.play_hosts[0],
        "only_first_probes": calls[Call.PROBE].keys() <= set(callers[:1]),
        **calls,
    }


def _perform(folder: RunFolder, arguments: dict[str, Any]) -> dict[str, Any]:
    return {"changed": controller_steps.perform(folder, folder.get(arguments["wave"], Wave))}


def _review(folder: RunFolder, _: dict[str, Any]) -> dict[str, Any]:
    hosts = rounds.review(folder)
    observe = folder.request.assign(hosts or [])
    return {"run": folder.id, "again": hosts is not None, "observe": observe}


def _finish(folder: RunFolder, arguments: dict[str, Any]) -> dict[str, Any]:
    request = folder.request
    result = stages.finish(folder)
    if request.caller:
        return {"is_reported": True, "failures": {}}
    shown = render_preflight.lines if request.command is Command.PREFLIGHT else render.result
    lines = [terminal.printable(line) for line in shown(result, verbose=Display().verbosity > 0)]
    statistics = {"kuberemedy": storage.document(result)}
    if request.options.handover:
        statistics, warnings = handover.statistics(result, request.pid)
        lines = [*handover.few(lines), *map(terminal.printable, warnings)]
    failures = stages.failures_of(request, result, arguments["other_batches"])
    steps = result.steps if isinstance(result, Run) else []
    path = request.options.metrics_file
    return {
        **({"metrics": metrics.text(result, path)} if path else {}),
        "changed": request.check and bool(steps),
        "diff": {"prepared": core.text(render.diff(steps))} if steps else {},
        "is_reported": False,
        "failures": {
            host: [terminal.printable(line) for line in first_lines(dict.fromkeys(reasons), 5)]
            for host, reasons in failures.items()
        },
        "lines": lines,
        "statistics": core.text(statistics),
    }


_STAGES = {
    "locate": _locate,
    "decide": _decide,
    "perform": _perform,
    "review": _review,
    "finish": _finish,
}
