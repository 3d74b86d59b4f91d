"""Makes a delegated task reach the node that it names."""

from typing import Any

from ansible import constants


def aim_at_delegate(action: Any, task_vars: dict[str, Any]) -> None:
    """Ansible fills in a delegate's variables with the `inventory_hostname` of the task's host.

    With `ansible_host: "{{ inventory_hostname }}.example.com"`, one node would answer for another.
    """
    host, connection = action._task.delegate_to, action._connection
    given = task_vars.get("ansible_delegated_vars", {}).get(host)
    if not given or given["inventory_hostname"] == host:
        return
    as_ansible, as_meant = (
        action._templar.copy_with_new_env(available_variables=dict(given, inventory_hostname=name))
        for name in (given["inventory_hostname"], host)
    )
    plugins = {"connection": connection, "become": connection.become, "shell": connection._shell}
    for kind, plugin in plugins.items():
        for option, value in _set_by_variables(kind, plugin, given).items():
            if (meant := as_meant.template(value)) != as_ansible.template(value):
                plugin.set_option(option, meant)


def _set_by_variables(kind: str, plugin: Any, variables: dict[str, Any]) -> dict[str, Any]:
    """Of the variables that can set an option, the last one wins."""
    if plugin is None:
        return {}
    options = constants.config.get_configuration_definitions(kind, plugin._load_name)
    return {
        option: variables[each["name"]]
        for option, definition in options.items()
        for each in definition.get("vars", ())
        if each["name"] in variables
    }
