---
- name: Build the lab
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Start the nodes, with the scenario's fault
      ansible.builtin.command:
        argv:
          - "{{ ansible_playbook_python }}"
          - -m
          - lab.serve
          - start
          - "{{ molecule_ephemeral_directory }}/inventory"
          - "{{ lookup('env', 'MOLECULE_SCENARIO_NAME') }}"
        chdir: "{{ playbook_dir }}/../.."
      changed_when: true
