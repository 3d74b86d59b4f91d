"""What the filter plugins share: plain data in and out, and the core's errors as Ansible's."""

from collections.abc import Callable
from typing import Any

from ansible.errors import AnsibleFilterError
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils import core

from kuberemedy.errors import KuberemedyError


def for_jinja(analysis: Callable[..., object]) -> Callable[..., Any]:
    def run(value: object, **options: object) -> Any:
        try:
            return core.as_data(core.text(analysis(core.plain(value), **core.plain(options))))
        except KuberemedyError as error:
            raise AnsibleFilterError(core.printable(str(error))) from None

    return run
