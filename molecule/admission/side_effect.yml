---
- name: Roll the fix back
  ansible.builtin.import_playbook: kuberemedy.k8s.rollback

- name: See that the webhook fails closed again
  ansible.builtin.import_playbook: prepare.yml
