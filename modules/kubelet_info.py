#!/usr/bin/python

DOCUMENTATION = r"""
module: kubelet_info
short_description: Ask the installed kubelet whether it would start
version_added: 0.1.0
author: The kuberemedy maintainers
description:
  - Gives the kubelet the flags and the configuration that its service would give it now, in a way
    that makes it exit after it has checked them. The running kubelet is not touched.
  - Use it after you have upgraded the package or edited a file, and before you restart the service.
extends_documentation_fragment:
  - kuberemedy.k8s.attributes.info
"""

EXAMPLES = r"""
- name: Ask the kubelet
  kuberemedy.k8s.kubelet_info:
  become: true
  register: kubelet

- name: Stop before a restart that would fail
  ansible.builtin.assert:
    that: kubelet.refusals | length == 0
    fail_msg: "{{ kubelet.refusals | map(attribute='message') }}"
"""

RETURN = r"""
version:
  description: The installed kubelet's version.
  returned: success
  type: str
refusals:
  description:
    - What it would exit on, each with its C(message).
    - A flag or a feature gate also has its C(name), and the C(places) that set it.
  returned: success
  type: list
  elements: dict
ignored:
  description: The fields that it does not know, each with C(file), C(line) and C(text).
  returned: success
  type: list
  elements: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.agent.system import NodeError, require_root
from ..module_utils.node.kubelet_setup import Setup


def main() -> None:
    module = AnsibleModule({}, supports_check_mode=True)
    try:
        require_root()
        setup = Setup()
        if not setup.program:
            raise NodeError("no service on this host starts a program named kubelet")
        said, version = setup.dry_run(), setup.version()
    except (NodeError, OSError) as error:
        module.fail_json(msg=str(error))
    ignored = said.get("ignored", [])
    module.exit_json(changed=False, version=version, refusals=said["refusals"], ignored=ignored)


if __name__ == "__main__":
    main()
