---
- name: See that nothing answers on the load balancer's port 22
  hosts: control-a
  gather_facts: false
  tasks:
    - name: Fail to connect
      ansible.builtin.wait_for:
        host: 10.22.76.200
        port: 22
        state: stopped
        connect_timeout: 1
        timeout: 10
