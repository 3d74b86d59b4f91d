DOCUMENTATION = r"""
name: nodes
short_description: The hosts of a Kubernetes cluster, from one node or from a kubeconfig
version_added: 0.1.0
author: The kuberemedy maintainers
description:
  - Gives the hosts that C(kuberemedy inventory) prints, in the groups C(kube_control_plane),
    C(kube_node) and C(etcd). It logs in to each host, and needs root there.
  - The name of the file must end in C(kuberemedy.yml) or C(kuberemedy.yaml).
  - It uses the options C(-u), C(--private-key), C(--ssh-common-args) and C(-b) of the command line.
    It cannot use a password that is typed at a prompt.
options:
  plugin:
    description: The name of this plugin.
    type: str
    required: true
    choices: [kuberemedy.k8s.nodes]
  hosts:
    description: The hosts to start from. One control-plane node is enough.
    type: list
    elements: str
    default: []
  kubeconfig:
    description: A kubeconfig whose Node objects name the hosts. The default is E(KUBECONFIG).
    type: path
  context:
    description: The kubeconfig's context, if not its current one.
    type: str
  accept_hosts:
    description:
      - Which hosts may be logged in to, of those that are found and are not in O(hosts).
      - Each is V(all), V(none), a network, or a name or an address in which C(*) matches any text.
      - A host that is not accepted is left out, with a warning.
    type: list
    elements: str
    default: []
  address_type:
    description: Which address of a Node object to log in to.
    type: str
    choices: [InternalIP, ExternalIP, Hostname]
    default: InternalIP
  vars:
    description: Variables for every host, such as C(ansible_user). The search uses them too.
    type: dict
    default: {}
"""

EXAMPLES = r"""
# prod.kuberemedy.yml
plugin: kuberemedy.k8s.nodes
hosts: [10.0.0.11]
accept_hosts: [10.0.0.0/24]
vars:
  ansible_user: ops
  ansible_become: true
"""

from typing import Any

from ansible import context
from ansible.errors import AnsibleParserError
from ansible.plugins.inventory import BaseInventoryPlugin
from ansible_collections.kuberemedy.k8s.plugins.plugin_utils import core

from kuberemedy import Cluster, KuberemedyError, Login
from kuberemedy.inputs.discovery import GROUPS, Inventory


class InventoryModule(BaseInventoryPlugin):
    NAME = "kuberemedy.k8s.nodes"

    def verify_file(self, path: str) -> bool:
        return super().verify_file(path) and path.endswith(("kuberemedy.yml", "kuberemedy.yaml"))

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        super().parse(inventory, loader, path, cache)
        self._read_config_data(path)
        try:
            found = self._search()
        except KuberemedyError as error:
            raise AnsibleParserError(core.printable(str(error))) from None
        for finding in found.findings:
            about = f"{finding.host}: " if finding.host else ""
            self.display.warning(core.printable(about + finding.summary))
        for host in (each for each in found.hosts if each.state != "not-accepted"):
            for role in host.roles:
                inventory.add_host(host.name, group=inventory.add_group(GROUPS[role]))
                for name, value in {
                    **self.get_option("vars"),
                    "ansible_host": host.address,
                }.items():
                    inventory.set_variable(host.name, name, value)

    def _search(self) -> Inventory:
        names = ("hosts", "kubeconfig", "context", "accept_hosts", "address_type", "vars")
        given = core.plain({name: self.get_option(name) for name in names})
        typed = context.CLIARGS
        return Cluster(
            ",".join([*given["hosts"], ""]) or None,
            kubeconfig=given["kubeconfig"],
            context=given["context"],
            accept_hosts=given["accept_hosts"],
            variables={**given["vars"], "kuberemedy_address_type": given["address_type"]},
            become=bool(typed.get("become")),
            login=Login(
                user=typed.get("remote_user"),
                private_key=typed.get("private_key_file"),
                ssh_common_args=typed.get("ssh_common_args"),
            ),
        ).inventory()
