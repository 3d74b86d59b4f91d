#!/usr/bin/python

DOCUMENTATION = r"""
module: etcd_backup
short_description: Save a verified snapshot of the etcd that runs on a node
version_added: 0.1.0
author: The kuberemedy maintainers
description:
  - Needs no etcdctl. The member may be a static pod or a service.
  - The file is read back and checked against etcd's hash before any older one is removed.
  - A snapshot holds every Secret. Only root can read it, and it does not leave the node.
attributes:
  check_mode:
    description: Can run in check mode, and predict a change.
    support: full
  diff_mode:
    description: Returns what has changed, in diff mode.
    support: none
options:
  folder:
    description: An absolute path on the node. Only root may be able to write in it.
    type: str
    default: /var/backups/etcd
  keep:
    description: How many of this member's snapshots to keep. Other files are left alone.
    type: int
    default: 7
"""

EXAMPLES = r"""
- name: Back up etcd before an upgrade
  kuberemedy.k8s.etcd_backup:
    keep: 3
  become: true
  register: backup

- name: Say where the snapshot is
  ansible.builtin.debug:
    msg: "{{ backup.snapshots | map(attribute='path') }}"
"""

RETURN = r"""
snapshots:
  description: >-
    One for each member on the node, with its C(path), C(size) and C(revision), and the older
    files that were C(removed). It is empty in check mode.
  returned: success
  type: list
  elements: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.agent.system import NodeError, require_root
from ..module_utils.etcd_recovery import backups


def main() -> None:
    module = AnsibleModule(
        {
            "folder": {"type": "str", "default": "/var/backups/etcd"},
            "keep": {"type": "int", "default": 7},
        },
        supports_check_mode=True,
    )
    try:
        require_root()
        members = backups.members()
        saved = [] if module.check_mode else [backups.save(m, **module.params) for m in members]
    except (NodeError, OSError) as error:
        module.fail_json(msg=str(error))
    if not all(each.pop("is_sound") for each in saved):
        text = "The snapshot may be behind or wrong: the member has no leader, or the alarm CORRUPT"
        module.fail_json(msg=text, changed=True, snapshots=saved)
    module.exit_json(changed=True, snapshots=saved)


if __name__ == "__main__":
    main()
