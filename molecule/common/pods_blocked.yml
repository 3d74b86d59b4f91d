---
- name: See that pods cannot talk, though Calico's chains are there
  hosts: worker-b
  gather_facts: false
  tasks:
    - name: Fail to connect from this node's pod to worker-c's
      ansible.builtin.wait_for:
        host: 192.168.3.5
        port: 8080
        state: stopped
        connect_timeout: 1
        timeout: 3
      vars:
        ansible_python_interpreter: /run/pod-python

    - name: Find Calico's jump
      ansible.builtin.command: iptables -C FORWARD -m comment --comment cali:forward -j cali-FORWARD
      changed_when: false
