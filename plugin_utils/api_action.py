"""What the modules that work on an API server share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ansible_collections.kuberemedy.k8s.plugins.plugin_utils import core
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.action import RemedyAction
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.channel import ModuleChannel

from kuberemedy.core.errors import InputError, KuberemedyError
from kuberemedy.core.findings import Finding
from kuberemedy.core.plan import Step
from kuberemedy.engine import calls, cluster, connection, route, single
from kuberemedy.engine.folder import RunFolder
from kuberemedy.engine.history import Change
from kuberemedy.engine.options import Options, Request
from kuberemedy.inputs import inventory
from kuberemedy.kube import identity
from kuberemedy.output import render, render_history

_ACCESS = {"kubeconfig": {"type": "path"}, "context": {"type": "str"}}


class ApiAction(RemedyAction):
    def arguments(self, own: dict[str, Any], area: str) -> tuple[dict[str, Any], Options]:
        """The task's own arguments, and the options that say which cluster it means."""
        given = core.plain(self.validate_argument_spec({**own, **_ACCESS})[1])
        access = {name: given.pop(name) for name in _ACCESS}
        return given, Options(only=[area], **access)

    def api_request(
        self, task_vars: dict[str, Any], options: Options, variables: dict[str, Any] | None = None
    ) -> Request:
        """The task's host is taken for a control-plane node, unless it is only the controller."""
        if len(task_vars.get("ansible_play_hosts_all", ())) > 1:
            # A slow host would repeat a change to the cluster after a later task took it back.
            self.require_hosts_in_step()
        groups = core.plain(task_vars.get("groups", {}))
        nodes = [h for name, hosts in groups.items() if inventory.roles([name]) for h in hosts]
        host = self.host(task_vars)
        is_local = host in route.LOCALHOST or self._connection.transport.endswith("local")
        if not (route.named(options) and is_local and host not in nodes):
            return self.request(task_vars, options, ["kube_control_plane"], variables)
        # One task cannot ask the other hosts, so with any nodes KUBECONFIG stays unverified.
        request = self.request(task_vars, options, [], variables)
        return replace(request, play_hosts=nodes or ["localhost"])

    @contextmanager
    def begun(self, task_vars: dict[str, Any], options: Options) -> Iterator[RunFolder]:
        """A run that has read the task's host, with its API server connected."""
        channel = ModuleChannel(self, task_vars)
        with single.begun(self.api_request(task_vars, options)) as folder:
            for host in folder.request.hosts:
                calls.observe(folder, host, channel, {})
            self.warn(cluster.findings(folder))
            with connection.connected(folder, channel):
                yield folder

    @contextmanager
    def on_controller(self, task_vars: dict[str, Any], options: Options) -> Iterator[RunFolder]:
        """The same for a module that works with a kubeconfig alone."""
        if not route.named(options):
            raise InputError("Give kubeconfig, or set KUBECONFIG on the controller.")
        with self.begun(task_vars, options) as folder:
            way = cluster.route_of(folder)
            if way.warning and not way.context:
                raise InputError(f"{_line(way.warning)} Give this cluster's kubeconfig.")
            yield folder

    def make(self, folder: RunFolder, step: Step | None) -> tuple[Change | None, dict[str, Any]]:
        """Makes the step, except in check mode. Gives the module's result, or raises."""
        change = single.make(folder, step) if step and not folder.request.check else None
        if change and change.state != "confirmed":
            raise KuberemedyError("\n".join(render_history.changes([change])))
        return change, {
            "changed": bool(step),
            "msg": step.summary if step else "There is nothing to change.",
            "cautions": step.cautions if step else [],
            "run": folder.id if change else None,
            "diff": {"prepared": render.diff([step])} if step else {},
        }

    def warn(self, findings: list[Finding]) -> None:
        for finding in findings:
            if finding.id in (identity.IGNORED, identity.UNVERIFIED):
                self._display.warning(core.printable(_line(finding)))


def _line(finding: Finding) -> str:
    return " ".join([finding.summary, *finding.evidence])
