---
- name: Repair the control plane
  ansible.builtin.import_role:
    name: kuberemedy.k8s.engine
    tasks_from: change
  vars:
    engine_command: fix
    engine_only: [control-plane]
  tags: [kuberemedy, kuberemedy_control_plane]
