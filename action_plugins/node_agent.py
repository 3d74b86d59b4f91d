"""The controller's half of one call to one node."""

from typing import Any

import msgspec
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils import core
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.action import RemedyAction
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.channel import ModuleChannel
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.delegation import aim_at_delegate

from kuberemedy.core.snapshot import Node
from kuberemedy.engine import calls, discovery
from kuberemedy.engine.folder import RunFolder
from kuberemedy.engine.journal import Event
from kuberemedy.engine.options import Request
from kuberemedy.engine.waves import Call, Wave
from kuberemedy.planning import areas

_VARIABLES = [name for area in areas.every() for name in area.all_variables]
# msgspec studies a class when it first meets it. Here it does so once, and not in each fork.
msgspec.json.Decoder(tuple[Request, Wave, Node, Event])


class ActionModule(RemedyAction):
    def act(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        arguments = core.plain(self._task.args)
        folder = RunFolder(arguments["run"])
        with folder.at_work():
            return self._call(folder, arguments, task_vars)

    def _call(
        self, folder: RunFolder, arguments: dict[str, Any], task_vars: dict[str, Any]
    ) -> dict[str, Any]:
        host = arguments["host"]
        aim_at_delegate(self, task_vars)
        if arguments["call"] == "identify":
            channel = ModuleChannel(self, task_vars)
            discovery.identify(folder, host, channel)
            return {"changed": False, "ansible_facts": channel.facts}
        channel = ModuleChannel(self, task_vars, folder)
        if arguments["call"] == "observe":
            is_own = host == task_vars["inventory_hostname"]
            source = task_vars if is_own else task_vars["hostvars"][host]
            calls.observe(folder, host, channel, self.variables(source, _VARIABLES))
            return {"changed": False, "ansible_facts": channel.facts}
        if arguments["call"] == "try":
            calls.try_probes(folder, host, channel)
            return {"changed": False}
        wave = folder.get(arguments["wave"], Wave)
        return {"changed": calls.make(Call(arguments["call"]), folder, wave, host, channel)}
