---
- name: See that a leftover hook blocks the retry
  hosts: control-a
  gather_facts: false
  tasks:
    - name: Fail to install
      ansible.builtin.command: sh /run/helm install shop /run/shop --replace --timeout 2s
      changed_when: false
      register: retry
      failed_when: "'already exists' not in retry.stderr"
