"""One journalled change to a webhook's namespaceSelector, made from the controller."""

from typing import Any

from ansible_collections.kuberemedy.k8s.plugins.plugin_utils import core
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.action import RemedyAction
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.channel import ModuleChannel

from kuberemedy.errors import InputError
from kuberemedy.hooks.repair import exclusion
from kuberemedy.run import cluster, connection, single
from kuberemedy.run.options import Options

_ARGUMENTS = {
    "name": {"type": "str", "required": True},
    "kind": {"type": "str", "default": "mutating", "choices": ["mutating", "validating"]},
    "webhooks": {"type": "list", "elements": "str", "default": []},
    "namespaces": {"type": "list", "elements": "str", "required": True},
    "state": {"type": "str", "default": "present", "choices": ["present", "absent"]},
    "by": {"type": "str", "default": "auto", "choices": ["auto", "name", "label"]},
    "label": {"type": "str"},
    "kubeconfig": {"type": "path"},
    "context": {"type": "str"},
}


class ActionModule(RemedyAction):
    def act(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        arguments = core.plain(self.validate_argument_spec(_ARGUMENTS)[1])
        access = {name: arguments.pop(name, None) for name in ("kubeconfig", "context")}
        options, wish = Options(only=["hooks"], **access), exclusion.Wish(**arguments)
        if not cluster.named(options):
            raise InputError("Give kubeconfig, or set KUBECONFIG on the controller.")
        with (
            single.begun(self.request(task_vars, options, [])) as folder,
            connection.connected(folder, ModuleChannel(self, task_vars)),
        ):
            step = exclusion.plan(wish, by := exclusion.way(wish))
            single.make(folder, step)
            selecting = exclusion.selecting(wish)
            result = {**single.result(folder, step), "by": by, "selected_by": selecting}
        return dict(core.text(result))
