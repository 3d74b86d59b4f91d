---
- name: See that the cluster works
  ansible.builtin.import_playbook: ../common/cluster_works.yml
