"""Calls the node agent over a task's connection."""

import signal
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError

from kuberemedy.run.calls import CallError, Message

from ..module_utils import envelope

_AGENT = "kuberemedy.k8s.node_agent"
_SOURCES = envelope.pack(
    {
        path.stem: path.read_text(encoding="utf-8")
        for path in Path(envelope.__file__).parent.glob("*.py")
    }
)


class _TimeUp(BaseException):
    """Not an Exception, or the ssh plugin would take it for a reason to retry."""


class ModuleChannel:
    def __init__(self, action: Any, task_vars: dict[str, Any]) -> None:
        self._action = action
        self._connection = action._connection
        self._task_vars = task_vars
        # What Ansible learnt on the way, such as the node's Python, for later tasks.
        self.facts: dict[str, Any] = {}

    @property
    def is_ssh(self) -> bool:
        return any(name in self._connection.transport for name in ("ssh", "paramiko"))

    def call(self, request: Message, *, seconds: float, new_connection: bool = False) -> Message:
        try:
            # A connection that a firewall cuts does not fail. It just never answers.
            with (
                _time_limit(seconds),
                self._using(new_connection),
                unlogged(self._connection) if request["operation"] == "api" else nullcontext(),
            ):
                result = execute(self._action, _AGENT, self._task_vars, request, sources=_SOURCES)
                self._action._remove_tmp_path(self._connection._shell.tmpdir)
        except _TimeUp:
            raise CallError(f"no answer in {seconds:.0f} s") from None
        except (AnsibleError, OSError) as error:
            raise CallError(_brief(str(error))) from None
        finally:
            self._connection._shell.tmpdir = None
        self.facts.update(result.get("ansible_facts", {}))
        return answer_in(result)

    @contextmanager
    def _using(self, new_connection: bool) -> Iterator[None]:
        """ControlPersist and ESTABLISHED rules hide a lock-out: only a new connection shows it."""
        if new_connection and self._connection.transport == "ssh":
            # -S outranks every ControlPath, and leaves the old connection open for an undo.
            # Mitogen keeps a login for each set of arguments, so these are unlike any before.
            own = f"-S none -o SendEnv=KUBEREMEDY_{uuid.uuid4().hex}"
            usual = self._connection.get_option("ssh_extra_args")
            self._log_in_with(f"{own} {usual or ''}")
            try:
                yield
            finally:
                self._log_in_with(usual)
            return
        if new_connection and self.is_ssh:
            self._connection.reset()
        yield

    def _log_in_with(self, extra_arguments: str | None) -> None:
        # This ends no login. It only makes the plugin read its options again.
        self._connection.close()
        self._connection.set_option("ssh_extra_args", extra_arguments)


def execute(
    action: Any, module: str, task_vars: dict[str, Any], request: Message, **more: str
) -> Any:
    arguments = {"request": envelope.pack(request), **more}
    return action._execute_module(module_name=module, module_args=arguments, task_vars=task_vars)


def answer_in(result: dict[str, Any]) -> Message:
    if "answer" not in result:
        causes = (result.get(key) for key in ("module_stderr", "module_stdout", "msg"))
        raise CallError(_brief(" ".join(str(cause) for cause in causes if cause)))
    return envelope.unpack(result["answer"])


@contextmanager
def unlogged(connection: Any) -> Iterator[None]:
    """For an answer that holds whole objects or files: at -vvv, the ssh plugin prints answers."""
    context = connection._play_context
    usual, context.no_log = context.no_log, True
    try:
        yield
    finally:
        context.no_log = usual


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    def time_up(*_: object) -> None:
        raise _TimeUp

    handler = signal.signal(signal.SIGALRM, time_up)
    tasks_own = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *tasks_own)
        signal.signal(signal.SIGALRM, handler)


def _brief(text: str) -> str:
    return " ".join(text.split())[-400:]
