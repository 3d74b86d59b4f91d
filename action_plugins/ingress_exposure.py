"""A whole journalled run, for one port."""

from typing import Any

from ansible_collections.kuberemedy.k8s.plugins.plugin_utils import core
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.action import RemedyAction
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.channel import ModuleChannel

from kuberemedy import render
from kuberemedy.ingress import single_port
from kuberemedy.run import cluster, single
from kuberemedy.run.options import Options

_ARGUMENTS = {
    "port": {"type": "int", "required": True},
    "protocol": {"type": "str", "default": "tcp", "choices": ["tcp", "udp"]},
    "service": {"type": "str"},
    "service_port": {"type": "str"},
    "state": {"type": "str", "default": "present", "choices": ["present", "absent"]},
    "controller": {"type": "str"},
    "source_ranges": {"type": "list", "elements": "str"},
    "allow": {"type": "list", "elements": "str", "default": []},
    "files": {"type": "list", "elements": "path", "default": []},
    "address": {"type": "str"},
    "probe": {"type": "str", "default": "auto", "choices": ["auto", "ssh", "tcp", "dns", "udp"]},
    "timeout": {"type": "int", "default": 300},
    "kubeconfig": {"type": "path"},
    "context": {"type": "str"},
}


class ActionModule(RemedyAction):
    def act(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        arguments = core.plain(self.validate_argument_spec(_ARGUMENTS)[1])
        variables, allow = single_port.variables(arguments)
        access = {name: arguments[name] for name in ("kubeconfig", "context", "files")}
        options = Options(only=["ingress"], allow=allow, **access)
        groups = [] if cluster.named(options) else ["kube_control_plane"]
        request = self.request(task_vars, options, groups, variables)
        run = single.fix(request, ModuleChannel(self, task_vars), {})
        port = f"{arguments['protocol']}/{arguments['port']}"
        problem = single_port.problem(run, port, check=request.check)
        proofs = [how for change in run.changes for how in change.proofs.values()]
        is_verified = bool(run.changed and not any(c.is_unverified for c in run.changes))
        said = " ".join([*(step.summary for step in run.steps), *(f"{how}." for how in proofs[:1])])
        result = {
            "changed": bool(run.steps) if request.check else run.changed,
            "failed": bool(problem),
            "msg": problem or said or "There is nothing to change.",
            "verified": is_verified,
            "path": [line for f in run.findings if f.subject == port for line in f.evidence],
            "cautions": [line for step in run.steps for line in step.cautions],
            "run": run.id if run.changes else None,
            "diff": {"prepared": render.diff(run.steps)} if run.steps else {},
        }
        return dict(core.text(result))
