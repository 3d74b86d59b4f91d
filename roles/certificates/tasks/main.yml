---
- name: Renew expired certificates
  ansible.builtin.import_role:
    name: kuberemedy.k8s.engine
    tasks_from: change
  vars:
    engine_command: fix
    engine_only: [certificates]
  tags: [kuberemedy, kuberemedy_certificates]
