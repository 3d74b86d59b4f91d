"""One journalled change to a webhook's failurePolicy, made from the controller."""

from typing import Any

from ansible_collections.kuberemedy.k8s.plugins.plugin_utils import core
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.action import RemedyAction
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.channel import ModuleChannel

from kuberemedy import render
from kuberemedy.admission.wedges import single
from kuberemedy.errors import InputError, KuberemedyError
from kuberemedy.plan import Step
from kuberemedy.run import cluster, connection, controller_steps, history, stages
from kuberemedy.run.folder import RunFolder
from kuberemedy.run.options import Options, Request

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
        request = Request(
            command="fix",
            options=options,
            hosts={},
            selected=[],
            play_hosts=[str(task_vars["inventory_hostname"])],
            pid=self.playbook_pid(),
        )
        folder = stages.begin(request)
        try:
            with connection.connected(folder, ModuleChannel(self, task_vars)):
                step = single.plan(**arguments)
                is_made = step is not None and not self._task.check_mode
                if step and is_made:
                    _make(folder, step)
        finally:
            folder.tidy()
        result = {
            "changed": bool(step),
            "msg": step.summary if step else "There is nothing to change.",
            "cautions": step.cautions if step else [],
            "run": folder.id if is_made else None,
            "diff": {"prepared": render.diff([step])} if step else {},
        }
        return dict(core.text(result))


def _make(folder: RunFolder, step: Step) -> None:
    is_made = controller_steps.perform(folder, f"{folder.id}.0001", step)
    folder.journal.write("ended", "run finished", sync=True, state="finished")
    if not is_made:
        changes = history.changes_in(folder.journal.events()).values()
        raise KuberemedyError("\n".join(render.changes(changes)))
