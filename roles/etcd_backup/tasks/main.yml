---
- name: Back up etcd
  ansible.builtin.import_role:
    name: kuberemedy.k8s.engine
    tasks_from: look
  vars:
    engine_command: backup
    engine_only: [etcd]
  tags: [kuberemedy, kuberemedy_etcd_backup]
