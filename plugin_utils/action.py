"""What the action plugins share: variables in, and the core's errors out as Ansible's."""

import gc
import os
from collections.abc import Iterable, Mapping
from typing import Any, cast

from ansible.plugins.action import ActionBase
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.channel import ModuleChannel
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.core import plain, printable

from kuberemedy.core.errors import InputError, KuberemedyError
from kuberemedy.engine import single
from kuberemedy.engine.history import Run
from kuberemedy.engine.options import Command, Options, Request
from kuberemedy.output import render

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


class RemedyAction(ActionBase):
    _supports_check_mode = True

    def act(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        # This process is a fork for one task. Collecting in Ansible's objects would copy them all.
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        # The base class would connect here, to make a folder that only some calls need.
        try:
            result = self.act(task_vars or {})
        except KuberemedyError as error:
            result = {"failed": True, "msg": str(error)}
        # Ansible prints these two as they are, and all else as JSON.
        if "msg" in result:
            result["msg"] = printable(result["msg"])
        if "prepared" in result.get("diff", {}):
            result["diff"]["prepared"] = printable(result["diff"]["prepared"])
        return result

    def variables(self, source: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
        return {
            name: plain(self._templar.template(source[name])) for name in names if name in source
        }

    def require_hosts_in_step(self) -> None:
        """These strategies ignore run_once, and let one host run ahead. Mitogen has both too."""
        strategy = str(self._task.get_play().strategy)
        if strategy.endswith(("free", "host_pinned")):
            raise InputError(
                f"kuberemedy cannot work under the strategy {strategy}, since all hosts must do"
                " each task together. Nothing was changed. Set `strategy: linear` on the play,"
                " or ANSIBLE_STRATEGY=linear."
            )

    def host(self, task_vars: Mapping[str, Any]) -> str:
        return str(self._task.delegate_to or task_vars["inventory_hostname"])

    def request(
        self,
        task_vars: Mapping[str, Any],
        options: Options,
        groups: list[str],
        variables: dict[str, Any] | None = None,
    ) -> Request:
        """For a run within this one task. With no groups, the task's host is not read."""
        host = self.host(task_vars)
        return Request(
            command=Command.FIX,
            options=options,
            hosts={host: groups} if groups else {},
            selected=[host] if groups else [],
            play_hosts=[host],
            inventory=plain(task_vars.get("ansible_inventory_sources", [])),
            check=bool(self._task.check_mode),
            pid=self.playbook_pid(),
            variables=variables or {},
        )

    def fix(
        self, task_vars: dict[str, Any], request: Request, variables: dict[str, Any]
    ) -> tuple[Run, dict[str, Any]]:
        """A whole run in this task, and the part of the result that every such module gives."""
        channel = ModuleChannel(self, task_vars)
        with single.begun(request) as folder:
            run = cast("Run", single.complete(folder, lambda _: channel, variables))
        return run, {
            "changed": bool(run.steps) if request.check else run.changed,
            "cautions": [line for step in run.steps for line in step.cautions],
            "run": run.id if run.changes else None,
            "diff": {"prepared": render.diff(run.steps)} if run.steps else {},
        }

    @staticmethod
    def playbook_pid() -> int:
        """Each task runs in a child of the process that runs the playbook."""
        return os.getppid()
