---
- name: See that the kubelet is blocked
  hosts: control-a
  gather_facts: false
  tasks:
    - name: Fail to connect
      ansible.builtin.wait_for:
        host: "{{ hostvars['worker-b'].ansible_host }}"
        port: 10250
        state: stopped
        connect_timeout: 1
        timeout: 3
