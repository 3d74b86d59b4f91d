"""Calls the node agent over a task's connection."""

import math
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from typing import Any

from ansible.errors import AnsibleError
from ansible.utils.display import Display

from kuberemedy.core.errors import KuberemedyError
from kuberemedy.engine import node_code
from kuberemedy.engine.calls import CallError, Message
from kuberemedy.engine.folder import RunFolder
from kuberemedy.engine.journal import EventKind
from kuberemedy.engine.options import DEFAULT_TIMEOUT, Options
from kuberemedy.engine.patience import Patience
from kuberemedy.output import terminal

from ..module_utils.agent import envelope
from . import liveness

_AGENT = "kuberemedy.k8s.node_agent"
_TIMEOUT = "kuberemedy_timeout"
_RESET_SECONDS = 1

# Made before Ansible forks, so that no task has to make it again.
_CODE = {name: node_code.packed(name) for name in node_code.with_imports(node_code.packages())}


class ModuleChannel:
    def __init__(self, action: Any, task_vars: dict[str, Any], folder: RunFolder | None = None):
        """The run in `folder` logs which node it is waiting for."""
        self._action = action
        self._connection = action._connection
        self._task_vars = task_vars
        self._folder = folder
        # What Ansible learnt on the way, such as the node's Python, for later tasks.
        self.facts: dict[str, Any] = {}

    @property
    def is_ssh(self) -> bool:
        return any(name in self._connection.transport for name in ("ssh", "paramiko"))

    def call(self, request: Message, *, seconds: float, new_connection: bool = False) -> Message:
        """The node does nothing until it has the code of the changes in its journal."""
        names = self._packages | node_code.used_by(request)
        if "steps" in request:
            self._remember(names)
        while True:
            sent = node_code.with_imports(names)
            answer = self.call_module(
                _AGENT,
                {**request, "not_sent": sorted(_CODE.keys() - sent)},
                seconds=seconds,
                new_connection=new_connection,
                is_logged=request["operation"] != "api",
                sources={name: _CODE[name] for name in sorted(sent)},
            )
            if "needs" not in answer:
                return answer
            if sent.issuperset(needed := node_code.with_imports(answer["needs"])):
                raise CallError(f"it asked for unknown code: {_brief(str(answer['needs']))}")
            names |= needed
            self._remember(names)

    @cached_property
    def _packages(self) -> set[str]:
        """Those that the node's journal needs, as far as the run knows. An undo takes one call."""
        return (self._folder and self._folder.find(self._note, set[str])) or set()

    def _remember(self, names: set[str]) -> None:
        self._packages |= names
        if self._folder:
            with suppress(KuberemedyError):
                self._folder.put(self._note, sorted(self._packages))

    @property
    def _note(self) -> str:
        return f"packages-{self._action.host(self._task_vars)}"

    def call_module(
        self,
        module: str,
        request: Message,
        *,
        seconds: float,
        new_connection: bool = False,
        is_logged: bool = False,
        **more: object,
    ) -> Message:
        arguments = {"request": envelope.pack(request), **more}
        patience = Patience(seconds=seconds, timeout=self._timeout, now=time.monotonic())
        echo = liveness.Echo(self._connection) if self._is_openssh else None
        try:
            # A connection that a firewall cuts does not fail. It just never answers.
            with (
                self._using(new_connection),
                liveness.watched(patience, echo, self._report),
                nullcontext() if is_logged else _unlogged(self._connection),
            ):
                result = self._action._execute_module(
                    module_name=module, module_args=arguments, task_vars=self._task_vars
                )
                self._action._remove_tmp_path(self._connection._shell.tmpdir)
        except (liveness.TimeUp, AnsibleError, OSError) as error:
            if patience.is_silent and not new_connection:
                self._drop_connection()
            is_costly = bool(patience.verdict) or patience.has_said_silent
            raise CallError(patience.verdict or _brief(str(error)), is_silent=is_costly) from None
        finally:
            self._connection._shell.tmpdir = None
        self.facts.update(result.get("ansible_facts", {}))
        return _answer_in(result)

    @property
    def _is_openssh(self) -> bool:
        """Mitogen's plugin has the same name."""
        return bool(self._connection.transport == "ssh")

    @cached_property
    def _timeout(self) -> int:
        """The node's own. Where it is given, it is Ansible's limit for a login too."""
        delegates = self._task_vars.get("ansible_delegated_vars", {})
        source = delegates.get(self._action._task.delegate_to) or self._task_vars
        given = Options.read(self._action.variables(source, [_TIMEOUT])).timeout
        if given and self._is_openssh:
            self._connection.set_option("timeout", given)
        return given or DEFAULT_TIMEOUT

    def _report(self, message: str) -> None:
        host = self._action.host(self._task_vars)
        if self._folder:
            with suppress(KuberemedyError):
                self._folder.journal.write(EventKind.SLOW, message, host)
        Display().display(terminal.printable(f"{host}: {message}"))

    def _drop_connection(self) -> None:
        """Or the next run would wait on the same dead connection, though the node is back."""
        patience = Patience(seconds=_RESET_SECONDS, timeout=self._timeout, now=time.monotonic())
        with (
            suppress(liveness.TimeUp, AnsibleError, OSError),
            liveness.watched(patience, None, self._report),
        ):
            self._connection.reset()

    @contextmanager
    def _using(self, new_connection: bool) -> Iterator[None]:
        """ControlPersist and ESTABLISHED rules hide a lock-out: only a new connection shows it."""
        if not self._is_openssh:
            if new_connection and self.is_ssh:
                self._connection.reset()
            yield
            return
        usual = self._connection.get_option("ssh_extra_args")
        # -S outranks every ControlPath, and leaves the old connection open for an undo.
        # Mitogen keeps a login for each set of arguments, so these are unlike any before.
        own = f"-S none -o SendEnv=KUBEREMEDY_{uuid.uuid4().hex}" if new_connection else ""
        # The echo cannot check a connection that it does not share. ssh's own check can.
        alive = f"-o ServerAliveInterval={math.ceil(self._timeout / 3)}"
        self._log_in_with(f"{own} {usual or ''} {alive}")
        try:
            yield
        finally:
            self._log_in_with(usual)

    def _log_in_with(self, extra_arguments: str | None) -> None:
        # This ends no login. It only makes the plugin read its options again.
        self._connection.close()
        self._connection.set_option("ssh_extra_args", extra_arguments)


def _answer_in(result: dict[str, Any]) -> Message:
    if "answer" not in result:
        causes = (result.get(key) for key in ("module_stderr", "module_stdout", "msg"))
        raise CallError(_brief(" ".join(str(cause) for cause in causes if cause)))
    return envelope.unpack(result["answer"])


@contextmanager
def _unlogged(connection: Any) -> Iterator[None]:
    """For an answer that holds whole objects or files: at -vvv, the ssh plugin prints answers."""
    context = connection._play_context
    usual, context.no_log = context.no_log, True
    try:
        yield
    finally:
        context.no_log = usual


def _brief(text: str) -> str:
    return " ".join(text.split())[-400:]
