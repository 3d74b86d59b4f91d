"""What the modules that work on an API server share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ansible_collections.kuberemedy.k8s.plugins.plugin_utils import core
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.action import RemedyAction
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils.channel import ModuleChannel

from kuberemedy.errors import InputError
from kuberemedy.run import cluster, connection, single
from kuberemedy.run.folder import RunFolder
from kuberemedy.run.options import Options

_ACCESS = {"kubeconfig": {"type": "path"}, "context": {"type": "str"}}


class ApiAction(RemedyAction):
    def arguments(self, own: dict[str, Any], area: str) -> tuple[dict[str, Any], Options]:
        """The task's own arguments, and the options that say which cluster it means."""
        given = core.plain(self.validate_argument_spec({**own, **_ACCESS})[1])
        access = {name: given.pop(name) for name in _ACCESS}
        return given, Options(only=[area], **access)

    @staticmethod
    def groups(options: Options) -> list[str]:
        """With no kubeconfig, the task's host is taken for a control-plane node."""
        return [] if cluster.named(options) else ["kube_control_plane"]

    @contextmanager
    def on_controller(self, task_vars: dict[str, Any], options: Options) -> Iterator[RunFolder]:
        """A run that reads no node, with its API server connected."""
        if not cluster.named(options):
            raise InputError("Give kubeconfig, or set KUBECONFIG on the controller.")
        with (
            single.begun(self.request(task_vars, options, [])) as folder,
            connection.connected(folder, ModuleChannel(self, task_vars)),
        ):
            yield folder
