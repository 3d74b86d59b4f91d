"""One journalled change to the policy that protects objects from deletion."""

from typing import Any

from ansible_collections.kuberemedy.k8s.plugins.plugin_utils import core
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.action import RemedyAction
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.channel import ModuleChannel

from kuberemedy import render
from kuberemedy.admission.protection import single
from kuberemedy.admission.protection.settings import Settings
from kuberemedy.errors import InputError, KuberemedyError
from kuberemedy.plan import Step
from kuberemedy.run import calls, cluster, connection, controller_steps, history, stages
from kuberemedy.run.folder import RunFolder
from kuberemedy.run.history import Change
from kuberemedy.run.options import Options, Request
from kuberemedy.snapshot import ClusterState

_ARGUMENTS = {
    "objects": {"type": "list", "elements": "str", "default": []},
    "core": {"type": "bool", "default": True},
    "state": {"type": "str", "default": "present", "choices": ["present", "absent"]},
    "form": {"type": "str", "default": "native", "choices": ["native", "kyverno"]},
    "kubeconfig": {"type": "path"},
    "context": {"type": "str"},
}


class ActionModule(RemedyAction):
    def act(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        arguments = core.plain(self.validate_argument_spec(_ARGUMENTS)[1])
        settings = Settings(protect_core=arguments["core"], protect=arguments["objects"])
        is_present = arguments["state"] == "present"
        if arguments["form"] == "kyverno" and not is_present:
            raise InputError("The Kyverno form is only written out, so there is none to remove.")
        host = str(self._task.delegate_to or task_vars["inventory_hostname"])
        access = {name: arguments[name] for name in ("kubeconfig", "context")}
        options, channel = Options(only=["admission"], **access), ModuleChannel(self, task_vars)
        request = Request(
            command="fix",
            options=options,
            hosts={} if cluster.named(options) else {host: ["kube_control_plane"]},
            selected=[host],
            play_hosts=[host],
            inventory=core.plain(task_vars.get("ansible_inventory_sources", [])),
            pid=self.playbook_pid(),
        )
        folder = stages.begin(request)
        try:
            state = _read(folder, channel)
            if arguments["form"] == "kyverno":
                return _for_kyverno(state, settings)
            step, change = single.plan(state, settings, is_present=is_present), None
            if step and not self._task.check_mode:
                with connection.connected(folder, channel):
                    change = _make(folder, step)
        finally:
            folder.tidy()
        proofs = [f"Proof: {how}." for how in change.proofs.values()] if change else []
        result = {
            "changed": bool(step),
            "msg": " ".join([step.summary, *proofs]) if step else "There is nothing to change.",
            "verified": bool(change and not change.is_unverified),
            "cautions": step.cautions if step else [],
            "run": folder.id if change else None,
            "diff": {"prepared": render.diff([step])} if step else {},
        }
        return dict(core.text(result))


def _read(folder: RunFolder, channel: ModuleChannel) -> ClusterState:
    for host in folder.request.hosts:
        calls.observe(folder, host, channel, {})
    if state := cluster.state(folder, {}):
        return state
    raise InputError("Give kubeconfig, or run this with become on a control-plane node.")


def _for_kyverno(state: ClusterState, settings: Settings) -> dict[str, Any]:
    manifests, uncovered = single.for_kyverno(state, settings)
    said = f"Kyverno cannot cover {len(uncovered)} of the objects. " * bool(uncovered)
    message = f"{said}Nothing was applied. The policy protects only while Kyverno is asked."
    result = {"changed": False, "msg": message, "manifests": manifests, "uncovered": uncovered}
    return dict(core.text(result))


def _make(folder: RunFolder, step: Step) -> Change:
    is_made = controller_steps.perform(folder, f"{folder.id}.0001", step)
    folder.journal.write("ended", "run finished", sync=True, state="finished")
    changes = list(history.changes_in(folder.journal.events()).values())
    if not is_made:
        raise KuberemedyError("\n".join(render.changes(changes)))
    return changes[0]
