---
- name: Repair kubelets and container runtimes
  ansible.builtin.import_role:
    name: kuberemedy.k8s.engine
    tasks_from: change
  vars:
    engine_command: fix
    engine_only: [node]
  tags: [kuberemedy, kuberemedy_node]
