---
- name: See that the cluster's flows pass
  hosts: control-a
  gather_facts: false
  tasks:
    - name: Connect to each worker's kubelet and BGP port
      ansible.builtin.wait_for:
        host: "{{ hostvars[item[0]].ansible_host }}"
        port: "{{ item[1] }}"
        timeout: 3
      loop: "{{ groups.kube_node | product([10250, 179]) }}"

- name: Find no error left
  ansible.builtin.import_playbook: kuberemedy.k8s.diagnose
  vars:
    kuberemedy_fail_on_error: true
