---
- name: See that pods on different nodes can talk, as far as policy allows
  hosts: worker-b
  gather_facts: false
  vars:
    ansible_python_interpreter: /run/pod-python
  tasks:
    - name: Connect to the allowed port, and fail to connect to the denied one
      ansible.builtin.wait_for:
        host: 192.168.3.5
        port: "{{ item.port }}"
        state: "{{ item.state }}"
        connect_timeout: 1
        timeout: 3
      loop:
        - { port: 8080, state: started }
        - { port: 6379, state: stopped }

- name: Find no error left
  ansible.builtin.import_playbook: kuberemedy.k8s.diagnose
  vars:
    kuberemedy_fail_on_error: true
