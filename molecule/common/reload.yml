---
- name: Reload firewalld, as an operator might
  hosts: all
  gather_facts: false
  tasks:
    - name: Reload it, and let the stand-in for Calico sync again
      ansible.builtin.command: "{{ item }}"
      loop:
        - firewall-cmd --reload
        - sh -e /run/felix
      changed_when: true
