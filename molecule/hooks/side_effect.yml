---
- name: Remove the Job that the retry made
  hosts: control-a
  gather_facts: false
  roles:
    - role: kuberemedy.k8s.hooks
      kuberemedy_allow: ["hooks.leftover:Job/default/migrate"]

- name: Roll that back
  ansible.builtin.import_playbook: kuberemedy.k8s.rollback

- name: See that it is in the way again
  ansible.builtin.import_playbook: prepare.yml
