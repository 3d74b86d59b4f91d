---
- name: Repair the network settings of the nodes
  ansible.builtin.import_role:
    name: kuberemedy.k8s.engine
    tasks_from: change
  vars:
    engine_command: fix
    engine_only: [network]
  tags: [kuberemedy, kuberemedy_network]
