---
- name: Roll the fix back
  ansible.builtin.import_playbook: kuberemedy.k8s.rollback

- name: See that it is gone
  ansible.builtin.import_playbook: prepare.yml
