---
argument_specs:
  main:
    short_description: Save a verified snapshot of etcd on each member's node
    description:
      - A snapshot holds every Secret. Only root can read it, and it does not leave its node.
      - A host fails if its member's snapshot could not be saved.
      - The result is the custom statistic C(kuberemedy).
    options:
      kuberemedy_etcd_backup_folder:
        description: The folder on the nodes. The default is C(/var/backups/etcd).
        type: str
      kuberemedy_etcd_backup_keep:
        description: How many snapshots to keep of each member. The default is 7.
        type: int
    examples: |
      - name: Back up etcd
        hosts: etcd
        become: true
        gather_facts: false
        roles:
          - role: kuberemedy.k8s.etcd_backup
            vars:
              kuberemedy_etcd_backup_keep: 14
