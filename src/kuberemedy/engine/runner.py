"""Runs one of the collection's playbooks through ansible-runner, and follows its journal."""

import json
import os
import re
import shlex
import signal
import sys
import sysconfig
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kuberemedy.core import errors, storage
from kuberemedy.core.errors import CancelledError, InputError, PlaybookError
from kuberemedy.core.private_folder import private_folder
from kuberemedy.core.variables import PREFIX
from kuberemedy.engine import approval, discovery, route, stages, stalls
from kuberemedy.engine.folder import CANCEL, RunFolder
from kuberemedy.engine.journal import Event, EventKind
from kuberemedy.engine.options import Caller, Command, Options
from kuberemedy.inputs.discovery import Host
from kuberemedy.inputs.login import Login, without_secrets
from kuberemedy.kube import kubeconfig

_POLL_SECONDS = 0.03
_SECONDS_TO_END = 5
_LINES_KEPT = 2000
_CALLBACKS = "ANSIBLE_CALLBACK_PLUGINS"
# The user's environment outranks these, and so does their inventory.
_DEFAULTS = {
    "ANSIBLE_PIPELINING": "true",
    "ANSIBLE_INVENTORY_UNPARSED_FAILED": "true",
    "ANSIBLE_DISPLAY_SKIPPED_HOSTS": "false",
}
# The runner has Ansible ignore SIGHUP. If we were killed, it would hang on its dead terminal for
# ever, and keep the run's lock.
_END_WITH_US = """
import os, signal, sys
signal.signal(signal.SIGHUP, signal.SIG_DFL)
os.execvp(sys.argv[1], sys.argv[1:])
"""
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


@dataclass(frozen=True, kw_only=True)
class Target:
    """The live nodes, and how Ansible reaches them."""

    inventory: Sequence[str]
    limit: str | None = None
    forks: int | None = None
    become: bool = False
    become_password: str | None = field(default=None, repr=False)
    login: Login = field(default_factory=Login)
    # Given hosts that were found. It returns those that may be logged in to.
    choose_hosts: Callable[[list[Host]], list[Host]] | None = None

    @property
    def has_login(self) -> bool:
        given = (self.login.user, self.login.private_key, self.login.ssh_common_args)
        return self.become or any(given) or self.login.password is not None


@dataclass(frozen=True, kw_only=True)
class Listener:
    on_event: Callable[[Event], object] | None = None
    cancel: threading.Event | None = None
    # Given the folder in which the question lies.
    approve: Callable[[RunFolder], bool] | None = None


def run_playbook(
    command: Command,
    folder: RunFolder,
    target: Target,
    variables: Mapping[str, Any],
    listener: Listener,
    *,
    check: bool = False,
) -> None:
    """Leaves the result in the folder, or raises."""
    asks, chooses = listener.approve is not None, target.choose_hosts is not None
    caller = Caller(folder.id, os.getpid(), asks, target.limit, chooses, target.has_login)
    extra = {name: _literal(v) if name.startswith(PREFIX) else v for name, v in variables.items()}
    extra["_kuberemedy_caller"] = _literal(storage.plain(caller))
    with private_folder() as private:
        playbook = _Playbook(command, target, extra, private, check)
        if route.named(Options.read(variables)):
            playbook.environment[kubeconfig.WILL_BE_USED] = "true"
        _follow(playbook, folder, listener, discovery.Follower(folder, target.choose_hosts))
        if folder.has(stages.RESULT):
            return
        name, message = folder.find(stages.ERROR, tuple[str, str]) or ("", "")
        has_changed = folder.journal.of_kind(EventKind.APPLYING, EventKind.UNKNOWN)
        if name and not has_changed:
            raise getattr(errors, name, errors.KuberemedyError)(message)
        if has_changed:
            raise PlaybookError(
                f"Ansible stopped in the middle of run {folder.id}. Nodes undo whatever was not"
                " confirmed. `kuberemedy status -i INVENTORY` shows the state, and `fix` goes on."
                f" {message or playbook.last_errors()}"
            )
        if playbook.is_killed and not playbook.has_stalled:
            raise CancelledError("Cancelled. Nothing was changed.")
        problem = PlaybookError if folder.journal.events() else InputError
        raise problem(f"Ansible stopped, and nothing was changed. {playbook.last_errors()}")


def _literal(value: object) -> object:
    """Ansible evaluates extra variables as templates, unless they are marked like this."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str):
        return {"__ansible_unsafe": value}
    if isinstance(value, Mapping):
        return {key: _literal(item) for key, item in value.items()}
    return [_literal(item) for item in value] if isinstance(value, list | tuple) else value


class _Playbook(threading.Thread):
    def __init__(
        self, command: str, target: Target, extra: Mapping[str, Any], private: Path, check: bool
    ) -> None:
        import ansible_runner  # It takes a fifth of a second, and offline work never needs it.

        super().__init__(daemon=True)
        self.is_killed = self.has_stalled = False
        self._failure = ""
        extra_file = private / "variables.json"
        extra_file.write_text(json.dumps(extra, default=str))
        # With no inventory of ours, Ansible would take the machine's default one.
        (private / "no-hosts.yml").write_text("all: {}\n")
        inventories = target.inventory or [str(private / "no-hosts.yml")]
        arguments = [word for path in inventories for word in ("-i", path)]
        arguments += target.login.arguments(target.become_password)
        switches = {"--check": check, "--become": target.become}
        arguments += ["-e", f"@{extra_file}", *(name for name, is_on in switches.items() if is_on)]
        # Without our own scripts folder on PATH, an environment that is not activated fails.
        folders = [str(Path(sys.executable).parent), sysconfig.get_path("scripts")]
        environment = {name: os.environ.get(name, value) for name, value in _DEFAULTS.items()}
        environment["PATH"] = os.pathsep.join([*folders, os.environ.get("PATH", "")])
        config = ansible_runner.RunnerConfig(
            private_data_dir=str(private),
            project_dir=os.getcwd(),
            playbook=f"kuberemedy.k8s.{command}",
            cmdline=shlex.join(arguments),
            forks=target.forks,
            envvars=environment,
            passwords=target.login.answers(target.become_password),
            settings={"pexpect_timeout": 0.1, "suppress_output_file": True},
            quiet=True,
            fact_cache_type=None,
            omit_event_data=True,
        )
        config.prepare()
        config.command = [sys.executable, "-IS", "-c", _END_WITH_US, *config.command]
        # We follow the journal. The runner's own events would cost more than the calls to nodes.
        config.env["ANSIBLE_STDOUT_CALLBACK"] = "ansible.builtin.default"
        # Ansible would still import the callback that sends them, which is slow.
        config.env[_CALLBACKS] = os.environ.get(_CALLBACKS, str(private))
        # The runner turns host key checking off. That is for the user's own settings to say.
        if "ANSIBLE_HOST_KEY_CHECKING" not in os.environ:
            config.env.pop("ANSIBLE_HOST_KEY_CHECKING", None)
        self.environment: dict[str, str] = config.env
        self._output: deque[str] = deque(maxlen=_LINES_KEPT)
        self._runner = ansible_runner.Runner(
            config,
            cancel_callback=lambda: self.is_killed,
            # It writes no file for an event that the handler answers with None.
            event_handler=lambda event: self._output.append(event.get("stdout", "")),
        )

    def run(self) -> None:
        try:
            self._runner.run()
        except Exception as error:
            self._failure = str(error)

    def end_stalled(self, pid: int) -> None:
        self.has_stalled = True
        self._failure = "It had stalled, as it may when one of its workers is killed."
        # On this signal Ansible ends its workers too.
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
        self.join(_SECONDS_TO_END)
        self.is_killed = True

    def last_errors(self) -> str:
        text = "\n".join(self._output)
        lines = [line.strip() for line in _COLOUR.sub("", text).splitlines() if line.strip()]
        errors_seen = [
            x for x in lines if re.search(r"ERROR|fatal:|Failed to parse|Unable to parse", x)
        ]
        return self._failure or without_secrets(
            "\n".join(dict.fromkeys((errors_seen or lines)[-6:]))
        )


def _follow(
    playbook: _Playbook, folder: RunFolder, listener: Listener, search: discovery.Follower
) -> None:
    """Calls the listener in the caller's own thread. If it raises, the run is cancelled first."""
    playbook.start()
    try:
        _relay(playbook, folder, listener, search)
    except BaseException:
        _cancel(playbook, folder)
        try:
            playbook.join()
        finally:
            playbook.is_killed = True
        raise


def _relay(
    playbook: _Playbook, folder: RunFolder, listener: Listener, search: discovery.Follower
) -> None:
    relayed, is_running, watch = 0, True, stalls.Watch(folder)
    while is_running:
        playbook.join(_POLL_SECONDS)
        is_running = playbook.is_alive()
        if is_running and not playbook.is_killed and (pid := watch.stalled_process(_POLL_SECONDS)):
            playbook.end_stalled(pid)
        if listener.cancel and listener.cancel.is_set() and not folder.has(CANCEL):
            _cancel(playbook, folder)
        if not (relayed or playbook.is_killed):
            search.follow(listener.on_event)
        events = folder.journal.events()[relayed:]
        relayed += len(events)
        for event in events:
            if event.kind == EventKind.ASKING and listener.approve:
                folder.put(approval.ANSWER, not folder.has(CANCEL) and listener.approve(folder))
            elif listener.on_event:
                listener.on_event(event)


def _cancel(playbook: _Playbook, folder: RunFolder) -> None:
    """Once a change may have begun, the playbook is left to undo it and end by itself."""
    folder.cancel()
    may_be_changing = (EventKind.PLANNED, EventKind.APPLYING, EventKind.UNKNOWN, EventKind.ASKING)
    playbook.is_killed = not folder.journal.of_kind(*may_be_changing)
