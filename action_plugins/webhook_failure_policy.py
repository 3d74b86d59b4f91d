"""One journalled change to a webhook's failurePolicy, made from the controller."""

from typing import Any

from ansible_collections.kuberemedy.k8s.plugins.plugin_utils import core
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.action import RemedyAction
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.channel import ModuleChannel

from kuberemedy.admission.wedges.single import plan
from kuberemedy.errors import InputError
from kuberemedy.run import cluster, connection, single
from kuberemedy.run.options import Options

_ARGUMENTS = {
    "name": {"type": "str", "required": True},
    "kind": {"type": "str", "default": "validating", "choices": ["mutating", "validating"]},
    "webhooks": {"type": "list", "elements": "str", "default": []},
    "policy": {"type": "str", "required": True, "choices": ["Fail", "Ignore"]},
    "kubeconfig": {"type": "path"},
    "context": {"type": "str"},
}


class ActionModule(RemedyAction):
    def act(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        arguments = core.plain(self.validate_argument_spec(_ARGUMENTS)[1])
        access = {name: arguments.pop(name, None) for name in ("kubeconfig", "context")}
        options = Options(only=["admission"], **access)
        if not cluster.named(options):
            raise InputError("Give kubeconfig, or set KUBECONFIG on the controller.")
        with (
            single.begun(self.request(task_vars, options, [])) as folder,
            connection.connected(folder, ModuleChannel(self, task_vars)),
        ):
            single.make(folder, step := plan(**arguments))
            return dict(core.text(single.result(folder, step)))
