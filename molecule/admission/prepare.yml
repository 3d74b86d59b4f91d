---
- name: See that the dead webhook blocks pods
  hosts: control-a
  gather_facts: false
  tasks:
    - name: Fail to make a pod
      ansible.builtin.command: sh /run/admin run web --image=images.test/web:1 --dry-run=server
      changed_when: false
      register: made
      failed_when: "'failed calling webhook' not in made.stderr"
