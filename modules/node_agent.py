#!/usr/bin/python

DOCUMENTATION = r"""
module: node_agent
short_description: Make one call of a run to one node (private)
version_added: 0.1.0
author: The kuberemedy maintainers
description:
  - This is private to the collection's own playbooks and roles, and may change in any release.
options:
  run:
    description: The run's id.
    type: str
    required: true
  call:
    description: What to do on the node.
    type: str
    required: true
    choices: [observe, claim, apply, probe, settle]
  host:
    description: The node that the task is delegated to.
    type: str
    required: true
  wave:
    description: The wave that the call belongs to.
    type: str
"""

EXAMPLES = r"""
- name: Use the role instead
  ansible.builtin.include_role:
    name: kuberemedy.k8s.firewall
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import agent, envelope


def main() -> None:
    # The action plugin turns the documented options into one request.
    request = {"type": "str", "required": True, "no_log": True}
    module = AnsibleModule({"request": request}, supports_check_mode=True)
    answer = agent.answer(envelope.unpack(module.params["request"]))
    module.exit_json(answer=envelope.pack(answer))


if __name__ == "__main__":
    main()
