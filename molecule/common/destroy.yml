---
- name: Remove the lab
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Remove the inventory, with which the lab ends
      ansible.builtin.file:
        path: "{{ molecule_ephemeral_directory }}/inventory/lab.json"
        state: absent
