"""What the action plugins share: variables in, and the core's errors out as Ansible's."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from ansible.plugins.action import ActionBase
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.core import plain, printable

from kuberemedy.errors import KuberemedyError


class RemedyAction(ActionBase):
    _supports_check_mode = True

    def act(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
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

    @staticmethod
    def playbook_pid() -> int:
        """Each task runs in a child of the process that runs the playbook."""
        return os.getppid()
