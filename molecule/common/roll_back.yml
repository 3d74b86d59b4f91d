---
- name: Roll the fix back
  ansible.builtin.import_playbook: kuberemedy.k8s.rollback

- name: See that it is gone
  ansible.builtin.import_playbook: pods_blocked.yml

- name: Reload
  ansible.builtin.import_playbook: reload.yml

- name: See that it is gone from the permanent configuration too
  ansible.builtin.import_playbook: pods_blocked.yml
